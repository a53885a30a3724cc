//! A cluster as a release left it, under this build.

use lifeboat_testbed::{
    availability::Availability,
    guard::{self, Guard},
};

use crate::{
    prelude::*,
    released::{
        cluster::{self, shifted},
        stored, stored_records,
    },
};

const RESERVING: &[&str] = &["--set=policy.rules[0].reserveCapacity=true"];

async fn create(bed: &Testbed, record: &Value) -> Result<()> {
    bed.apply(record.clone()).await?;
    bed.patch(&format!("{}/status", path_of(record)), json!({"status": record["status"]})).await
}

/// Waits until the leader has drained a new node that is warned. By then it has also planned the drains that it found.
async fn has_taken_over(bed: &Testbed) -> Result<()> {
    bed.fleet.add_all(&["newcomer"], Platform::Ec2).await?;
    bed.warn("newcomer", 120);
    bed.record_in("newcomer", "Drained").await.map(drop)
}

#[tokio::test]
async fn the_crd_keeps_every_field_of_a_stored_record() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    for record in stored_records() {
        create(&bed, &record).await?;
        let kept = bed.get(&path_of(&record)).await?;
        assert_eq!((&kept["spec"], &kept["status"]), (&record["spec"], &record["status"]));
        bed.delete(&path_of(&record)).await?;
    }
    Ok(())
}

/// Commit 003c0a2 had renewed a hook, evicted one pod, been refused another and detached a third.
#[tokio::test]
async fn a_drain_behind_a_hook_is_finished() -> Result<()> {
    let (record, bed) = (stored("record-in-mid-drain"), Testbed::with_nodes(&[]).await?);
    let instance = text(&record["spec"]["notices"][0]["hook"]["instance"]).to_owned();
    bed.fleet.add("victim", ec2_machine(|machine| machine.instance_id.clone_from(&instance))).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    run_pods(&bed, [pod("held", "victim"), shut_budget("held")]).await?;
    bed.aws.begin_hook("asg-terminate-direct", &instance);
    bed.aws.purge();

    let (age, node) = (from_now(0).duration_since(time(&record["status"]["startedAt"])), bed.node("victim").await?);
    let (mut record, marks) = (shifted(&record, age)?, shifted(&stored("marks-in-mid-drain"), age)?);
    let (web, held) = (bed.fleet.first("web"), bed.fleet.first("held"));
    let boot = json!({"bootID": node["status"]["nodeInfo"]["bootID"], "nodeUID": node["metadata"]["uid"]});
    record = record.with(json!({"spec": {"machine": boot}}));
    for (index, pod) in [(0, &held), (2, &web)] {
        let entry = &mut record["status"]["pods"][index];
        (entry["name"], entry["uid"]) = (json!(pod.name), json!(pod.uid));
    }
    bed.patch(&format!("{NODES}/victim"), marks["node"].clone()).await?;
    bed.patch(&format!("{PODS}/{}", web.name), marks["pod"].clone()).await?;
    create(&bed, &record).await?;

    let _lifeboat = bed.lifeboat().leading().await?;
    bed.fleet.add_all(&["spare"], Platform::Ec2).await?;
    open_budget(&bed, "held").await?;

    completed(&bed, &instance).await?;
    let finished = bed.record_in("victim", "Drained").await?;
    assert_eq!((outcomes(&finished, "Stopped"), entry(&finished, "quick")), (3, entry(&record, "quick")));
    bed.delete(&path_of(&record)).await?;
    unmarked(&bed, "victim").await
}

/// `web` is detached and has no room for its replacement. A budget holds `db`, which has a placeholder.
#[tokio::test]
async fn a_pod_that_was_detached_by_label_serves_until_its_replacement_does() -> Result<()> {
    let bed = cluster::restore("detached-by-label", RESERVING, &[]).await?;
    bed.apply(service("web")).await?;
    let availability = Availability::watch(&bed, 1).await?;
    let _lifeboat = bed.lifeboat().policy("rules: [{reserveCapacity: true}]")?.leading().await?;
    open_budget(&bed, "db").await?;
    grace_given(&bed, "db").await?;

    join_pool(&bed, "spare", "web").await?;

    let record = bed.record_in("victim", "Drained").await?;
    assert_eq!(outcomes(&record, "Stopped"), 3, "{:#}", record["status"]);
    assert_eq!(availability.went_down(), [""; 0]);
    until("the placeholder is gone", async || bed.list(OWN_PODS).await.is_ok_and(|pods| pods.is_empty())).await?;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_was_detached_by_label_is_handed_back_when_its_drain_is_cancelled() -> Result<()> {
    let bed = cluster::restore("detached-by-label", RESERVING, &[]).await?;
    let pod = bed.fleet.history(|pod| pod.detached).remove(0);
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.delete(&path_of(&bed.records("victim").await?[0])).await?;

    let has_its_owner = |pod: Value| pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet";
    until("its ReplicaSet has it again", async || bed.pod(&pod.name).await.is_ok_and(has_its_owner)).await?;
    detached(&bed, 0).await?;
    assert_eq!(bed.fleet.lock().pods[&pod.uid].asked_at, None);
    unmarked(&bed, "victim").await
}

#[tokio::test]
async fn a_pod_that_has_a_holder_serves_until_its_replacement_does() -> Result<()> {
    let bed = cluster::restore("detached-by-holder", &["--set=rbac.rollouts=true"], &[]).await?;
    bed.apply(service("web")).await?;
    let availability = Availability::watch(&bed, 1).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    has_taken_over(&bed).await?;

    join_pool(&bed, "spare", "web").await?;

    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 1);
    assert_eq!(availability.went_down(), [""; 0]);
    nothing_is_held(&bed).await
}

/// Someone asked once to evict `web`, with 7 s of grace.
#[tokio::test]
async fn an_eviction_that_the_guard_held_is_completed_once_the_pod_is_replaced() -> Result<()> {
    let bed = cluster::restore("guarded", guard::ENABLED, &[]).await?;
    bed.apply(service("web")).await?;
    let (availability, pod) = (Availability::watch(&bed, 1).await?, bed.fleet.history(|pod| pod.detached).remove(0));
    let _lifeboat = Guard::start(&bed, "{}").await?;

    join_pool(&bed, "spare", "web").await?;

    assert_has(&bed.event(&pod.name, "EvictedForCaller").await?, "evicted for admin, with 7 s of grace");
    nothing_is_held(&bed).await?;
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

/// The limit is 2. The turn of `a` has ended. Those of `b` and of `c`, whose Node is gone and whose record is closed, wait
/// for pods that have nowhere to go. `d` and `e` wait for a turn. No node is ever rebooted.
#[tokio::test]
async fn a_roll_that_is_halfway_goes_on_as_it_began() -> Result<()> {
    let bed = cluster::restore("roll", &[], &[]).await?;
    let turn_of = async |node| anyhow::Ok(bed.records(node).await?[0]["status"]["turn"].clone());
    let ended = turn_of("a").await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    has_taken_over(&bed).await?;

    let room_came_at = from_now(0);
    for pool in ["b", "c"] {
        let node = format!("new-{pool}");
        bed.fleet.add_all(&[&node], Platform::Ec2).await?;
        join_pool(&bed, &node, pool).await?;
    }

    for node in ["b", "c", "d", "e"] {
        let has_ended = async || turn_of(node).await.is_ok_and(|turn| turn["endedAt"].is_string());
        until(&format!("the turn of {node} has ended"), has_ended).await?;
    }
    assert!(time(&turn_of("d").await?["takenAt"]) > room_came_at, "the stored turns did not hold the queue");
    assert_eq!((turn_of("a").await?, bed.fleet.asked_on("d"), bed.fleet.asked_on("e")), (ended, 1, 1));
    Ok(())
}

/// One drain had begun when the pause came, and another was asked for during it.
#[tokio::test]
async fn a_pause_holds_its_drains_until_it_is_lifted() -> Result<()> {
    let bed = cluster::restore("paused", &[], &[]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    has_taken_over(&bed).await?;
    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some()), 0);

    bed.cli(&["resume"]).await?.success()?;

    for node in ["begun", "waiting"] {
        assert_eq!(outcomes(&bed.record_in(node, "Drained").await?, "Stopped"), 1);
    }
    Ok(())
}

/// The last leader had a warning for a machine without a Node, and distrusted the cloud about `misread`.
#[tokio::test]
async fn what_the_last_leader_noted_still_counts() -> Result<()> {
    let bed = cluster::restore("leaders-notes", &[], &["misread", "dead"]).await?;
    bed.fleet.change("misread", |machine| machine.misreported_as = Some(Power::Stopped));
    let lease = bed.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat").await?;
    let notes: Value = serde_json::from_str(text(&lease["metadata"]["annotations"]["lifeboat.sh/notes"]))?;
    let warned = text(&notes["earlyNotices"][0]["machine"]).to_owned();
    let _lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;

    bed.fleet.add("late", ec2_machine(|machine| machine.instance_id = warned)).await?;

    bed.record_in("late", "Drained").await?;
    is_not_forced(&bed, "misread").await.map(drop)
}

/// `dead` was proven off. The drain of `signalled` was cancelled by deleting its record, and its signal still stands.
#[tokio::test]
async fn a_dead_node_stays_marked_until_it_is_back_and_a_cancelled_drain_stays_cancelled() -> Result<()> {
    let bed = cluster::restore("leaders-notes", &[], &["dead"]).await?;
    bed.fleet.set_power("dead", Power::Stopped);
    let _lifeboat = bed.lifeboat().leading().await?;
    has_taken_over(&bed).await?;
    assert!(is_tainted(&bed, "dead").await?);

    bed.fleet.start_kubelet("dead").await?;

    unmarked(&bed, "dead").await?;
    assert!(!bed.is_marked("signalled").await && bed.records("signalled").await?.len() == 1);
    Ok(())
}

#[tokio::test]
async fn the_last_leaders_notes_move_to_a_lease_of_their_own() -> Result<()> {
    let bed = cluster::restore("leaders-notes", &[], &["misread", "dead"]).await?;
    bed.fleet.change("misread", |machine| machine.misreported_as = Some(Power::Stopped));
    let notes_on = async |name: &str| -> Result<Value> {
        let lease = bed.get(&format!("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/{name}")).await?;
        Ok(lease["metadata"]["annotations"]["lifeboat.sh/notes"].clone())
    };
    let before: Value = serde_json::from_str(text(&notes_on("lifeboat").await?))?;

    let _lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;

    let after: Value = serde_json::from_str(text(&notes_on("lifeboat-notes").await?))?;
    assert_eq!(after["earlyNotices"], before["earlyNotices"]);
    assert!(after["distrusted"].to_string().contains("misread"), "{after}");
    assert_eq!(notes_on("lifeboat").await?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_replica_leads_though_a_quota_leaves_no_room_for_the_lease_of_the_notes() -> Result<()> {
    let bed = cluster::restore("leaders-notes", &[], &["dead"]).await?;
    let hard = json!({"hard": {"count/leases.coordination.k8s.io": "0"}});
    let metadata = json!({"name": "full", "namespace": "lifeboat"});
    bed.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": hard})).await?;
    let has_counted = |quota: Value| quota["status"]["used"].is_object();
    let quota = "/api/v1/namespaces/lifeboat/resourcequotas/full";
    until("the quota applies", async || bed.get(quota).await.is_ok_and(has_counted)).await?;

    let _lifeboat = bed.lifeboat().leading().await?;

    assert!(bed.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat-notes").await.is_err());
    Ok(())
}
