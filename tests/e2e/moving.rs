//! No pod is left behind, and none is moved in a way that takes its service down.

use crate::prelude::*;

/// The only node holds these single replicas, which are detached and wait for replacements that have nowhere to go.
async fn stranded(apps: &[&str], others: impl IntoIterator<Item = Value>) -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    bed.fleet.place(&["victim"], apps.len(), apps.iter().map(|app| deployment(app, 1)).chain(others)).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    for app in apps {
        waits_for(&bed, "victim", app, "serving until").await?;
    }
    Ok((bed, lifeboat))
}

#[tokio::test]
async fn twenty_pods_that_arrive_as_the_drain_begins_are_all_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Herd", "name": "herd", "uid": "1", "controller": true});

    bed.warn("victim", 120);
    for pod in pods("victim", 20) {
        bed.apply(pod.with(json!({"metadata": {"ownerReferences": [owner]}}))).await?;
        pause(0.04).await;
    }

    until("all are asked", async || bed.fleet.asked_on("victim") == 20).await
}

#[tokio::test]
async fn a_deployment_that_cannot_be_read_is_read_again_before_its_only_pod_moves() -> Result<()> {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lifeboat";
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    let rules = bed.get(ROLE).await?["rules"].clone();
    let without: Vec<_> = items(&rules).iter().filter(|rule| !rule.to_string().contains("deployments")).collect();
    bed.patch(ROLE, json!({"rules": without})).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply(node_drain("drain", "victim")).await?;
    waits_for(&bed, "victim", "web", "its Deployment could not be read").await?;
    bed.patch(ROLE, json!({"rules": rules})).await?;

    assert!(entry(&bed.record_in("victim", "Drained").await?, "web")["detachedAt"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_pod_that_leaves_before_its_replacement_is_not_called_replaced() -> Result<()> {
    let (bed, _lifeboat) = stranded(&["web"], []).await?;
    waits_for(&bed, "victim", "web", "cannot be scheduled: 0/1 nodes are available").await?;
    bed.patch(&format!("{RECORDS}/drain"), json!({"spec": {"deadline": from_now(5)}})).await?;
    bed.record_in("victim", "Drained").await?;

    let timeline = bed.cli(&["explain", "victim"]).await?.success()?;

    assert!(
        timeline.contains("no replacement was seen Ready") && !timeline.contains("    replaced first"),
        "{timeline}"
    );
    Ok(())
}

#[tokio::test]
async fn a_release_removes_a_detached_pod_whose_deployment_is_gone_whatever_its_budget_says() -> Result<()> {
    let (bed, lifeboat) = stranded(&["web"], [budget("web", "web", json!({"minAvailable": 1}))]).await?;
    drop(lifeboat);
    bed.delete(&format!("{DEPLOYMENTS}/web")).await?;
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    until("its ReplicaSet is gone", async || bed.list(sets).await.is_ok_and(|sets| sets.is_empty())).await?;

    bed.cli(&["release", "victim"]).await?.success()?;

    assert_eq!(grace_given(&bed, "web").await?, 30);
    Ok(())
}

#[tokio::test]
async fn cluster_critical_pods_go_after_applications_and_before_node_critical_ones() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let critical = |name, class| pod(name, "victim").stops_in(2).with_spec(json!({"priorityClassName": class}));
    let app = pod("app", "victim").stops_in(2);
    run_pods(&bed, [app, critical("mount", "system-cluster-critical"), critical("cni", "system-node-critical")])
        .await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 120);
    bed.record_in("victim", "Drained").await?;

    let [app, mount, cni] = ["app", "mount", "cni"].map(|name| bed.fleet.first(name));
    assert!(mount.asked_at > app.gone_at && cni.asked_at > mount.gone_at);
    Ok(())
}

#[tokio::test]
async fn do_not_disrupt_with_a_duration_holds_a_pod_for_that_long_after_its_start() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let held = |name| pod(name, "victim").annotated("karpenter.sh/do-not-disrupt", "30m");
    run_pods(&bed, [held("young"), held("ageing")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let started = from_now(8 - 1800);
    bed.patch(&format!("{PODS}/ageing/status"), json!({"status": {"startTime": format!("{started:.0}")}})).await?;

    bed.apply(node_drain("drain", "victim")).await?;
    grace_given(&bed, "ageing").await?;

    assert!(from_now(1).duration_since(started).as_secs() >= 1800);
    waits_for(&bed, "victim", "young", "held by annotation karpenter.sh/do-not-disrupt until").await.map(drop)
}
