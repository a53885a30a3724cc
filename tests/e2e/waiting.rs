//! What a turn waits for, and who is told when the wait does not end.

use crate::prelude::*;

const RETIRE: [&str; 6] = ["drain", "a", "b", "--max-unavailable=1", "--retire", "--no-wait"];

fn pinned_to(node: &str) -> Value {
    json!({"nodeSelector": {"kubernetes.io/hostname": node}})
}

/// Its pods are Ready only once someone says that they lead.
fn gated(workload: Value) -> Value {
    workload.with_spec(json!({"readinessGates": [{"conditionType": "example.com/leads"}]}))
}

async fn leads(bed: &Testbed, app: &str, node: &str) -> Result<()> {
    let find = async || bed.fleet.history(|pod| pod.app == app && pod.node == node && pod.running).pop();
    let name = eventually(&format!("{app} runs on {node}"), 60, find).await?.name;
    let status = json!({"status": {"conditions": [{"type": "example.com/leads", "status": "True"}]}});
    bed.patch_lists(&format!("{PODS}/{name}/status"), status).await?;
    bed.fleet.serving(1, |pod| pod.name == name).await
}

/// One replica runs on `a` and one on `c`, and only the first is Ready.
async fn leader_and_standby(strategy: Value) -> Result<Testbed> {
    let bed = Testbed::with_nodes(&["a", "c"]).await?;
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "pair"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    bed.apply(gated(deployment("pair", 2)).with_spec(apart).with(json!({"spec": {"strategy": strategy}}))).await?;
    leads(&bed, "pair", "a").await?;
    bed.fleet.add_all(&["b"], Platform::Ec2).await.map(|()| bed)
}

async fn someone_is_told(bed: &Testbed, lifeboat: &Replica, sink: &Sink, node: &str, part: &str) -> Result<()> {
    assert_has(&bed.event(node, "TurnBlocked").await?, part);
    notified(sink, part).await?;
    lifeboat.metric_reaches("blocked_turns", 1.0).await?;
    until("status exits with 3", async || bed.cli(&["status"]).await.is_ok_and(|it| it.code == Some(3))).await
}

#[tokio::test]
async fn a_turn_ends_when_the_replication_controller_that_it_waits_for_is_deleted() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    let spec = json!({"replicas": 1, "template": {"spec": {"containers": [{"name": "app", "image": "app"}]}}});
    let old = object("v1", "ReplicationController", "old", spec).app("old").with_spec(pinned_to("a"));
    bed.fleet.place(&["a"], 1, [old]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.cli(&RETIRE).await?.success()?;
    blocked(&bed, "a", "WorkloadNotReady", "ReplicationController/old has 0 of 1 pods Ready").await?;

    bed.plane.run("kubectl", &["delete", "replicationcontroller", "old"]).await?.success()?;

    bed.record_in("b", "Drained").await.map(drop)
}

#[tokio::test]
async fn a_turn_counts_the_pods_of_an_owner_of_an_unknown_kind() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Herd", "name": "herd", "uid": "1", "controller": true});
    run_pods(&bed, [pod("member", "a").with(json!({"metadata": {"ownerReferences": [owner]}}))]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.cli(&RETIRE).await?.success()?;

    blocked(&bed, "a", "WorkloadNotReady", "Herd/herd has 0 of 1 pods Ready").await
}

#[tokio::test]
async fn the_node_of_a_leader_whose_standby_is_never_ready_gets_its_turn() -> Result<()> {
    let bed = leader_and_standby(json!({"type": "Recreate"})).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.cli(&RETIRE).await?.success()?;

    bed.record_in("a", "Drained").await?;
    leads(&bed, "pair", "c").await?;
    bed.record_in("b", "Drained").await.map(drop)
}

#[tokio::test]
async fn someone_is_told_of_a_roll_that_waits_for_a_workload_which_was_never_whole() -> Result<()> {
    let (bed, sink) = (leader_and_standby(json!({"type": "RollingUpdate"})).await?, Sink::start().await?);
    let lifeboat = bed.lifeboat().variable("LIFEBOAT_WEBHOOK_URL", &sink.server.url).leading().await?;

    bed.cli(&["drain", "a", "--max-unavailable=1", "--no-wait"]).await?.success()?;

    someone_is_told(&bed, &lifeboat, &sink, "a", "default/Deployment/pair with no Ready pod").await
}

#[tokio::test]
async fn pause_and_status_name_a_pod_that_has_left_the_only_node_that_can_run_it() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    bed.fleet.place(&["a"], 1, [stateful_set("db").with_spec(pinned_to("a"))]).await?;
    run_pods(&bed, [pod("held", "a"), shut_budget("held")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.cli(&["drain", "a", "--no-wait"]).await?.success()?;
    let is_pending = |pod: Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    until("its successor is Pending", async || bed.pod("db-0").await.is_ok_and(is_pending)).await?;

    let paused = bed.cli(&["pause"]).await?;

    assert_has(&paused.stdout, "default/db-0 left a and is Pending");
    assert_has(&bed.cli(&["status"]).await?.stdout, "default/db-0");
    Ok(())
}
