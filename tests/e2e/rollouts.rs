//! Replace first by a holder, with a stand-in for Argo's controller. `make test-beside` runs the real one.

use lifeboat_testbed::{
    availability::Availability,
    chart::revoke,
    rollouts::{self, REPLICA_SETS, controlled_by, rollout},
};

use crate::prelude::*;

/// Puts these Rollouts on the node `victim`, which is the only one of the pool `web`.
async fn with_rollouts(all: &[Value]) -> Result<Testbed> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    join_pool(&bed, "victim", "web").await?;
    for one in all {
        bed.fleet.place(&["victim"], 1, rollouts::stand_in(&bed, one.clone()).await?).await?;
    }
    Ok(bed)
}

async fn drain(bed: &Testbed) -> Result<Replica> {
    let lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("by-hand", "victim")).await.map(|()| lifeboat)
}

#[tokio::test]
async fn a_rollouts_only_pod_serves_until_its_replacement_does_and_then_passes_its_budget() -> Result<()> {
    let bed = with_rollouts(&[rollout("web", 1).annotated(START_SECONDS, 3)]).await?;
    bed.apply(budget("web", "web", json!({"maxUnavailable": 0}))).await?;
    let availability = Availability::watch(&bed, 1).await?;

    let _lifeboat = drain(&bed).await?;

    assert_eq!(entry(&bed.record_in("victim", "Drained").await?, "web")["action"], "Evicted");
    assert_eq!(availability.went_down(), [""; 0]);
    nothing_is_held(&bed).await
}

#[tokio::test]
async fn a_rollout_with_no_surge_or_in_mid_update_is_only_evicted() -> Result<()> {
    let no_surge = rollout("no-surge", 1).with(json!({"spec": {"strategy": {"canary": {"maxSurge": 0}}}}));
    let updating = rollout("updating", 1).with(json!({"status": {"currentPodHash": "new"}}));
    let bed = with_rollouts(&[no_surge, updating]).await?;

    let _lifeboat = drain(&bed).await?;

    let record = bed.record_in("victim", "Drained").await?;
    assert!(items(&record["status"]["pods"]).iter().all(|pod| pod["detachedAt"].is_null()), "{record:#}");
    Ok(())
}

#[tokio::test]
async fn without_the_rights_a_rollouts_pod_is_evicted_and_no_error_is_counted() -> Result<()> {
    let bed = with_rollouts(&[rollout("web", 1)]).await?;
    revoke(&bed, "rollouts").await?;

    let lifeboat = drain(&bed).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(lifeboat.metric(r#"api_errors_total{kind="forbidden"}"#).await, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_drain_gives_the_pod_back_to_its_replica_set() -> Result<()> {
    let bed = with_rollouts(&[rollout("web", 1).in_pool("web").annotated(START_SECONDS, 10)]).await?;
    let pod = bed.fleet.first("web").name;
    let before = bed.pod(&pod).await?;
    let _lifeboat = drain(&bed).await?;
    detached(&bed, 1).await?;

    bed.cli(&["cancel", "victim"]).await?.success()?;

    nothing_is_held(&bed).await?;
    no_pod_is_told(&bed).await?;
    let after = bed.pod(&pod).await?;
    for field in ["ownerReferences", "labels", "annotations", "deletionTimestamp"] {
        assert_eq!(after["metadata"][field], before["metadata"][field], "{field}");
    }
    Ok(())
}

#[tokio::test]
async fn pods_that_an_autoscaler_adds_meanwhile_are_not_waited_for() -> Result<()> {
    // The spare node has room for one pod of each.
    let bed = with_rollouts(&[rollout("canary", 1).in_pool("web").needing_cpus(40)]).await?;
    let large =
        json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"memory": "200Gi"}}}]});
    bed.fleet.place(&["victim"], 1, [deployment("plain", 1).in_pool("web").with_spec(large)]).await?;
    let _lifeboat = drain(&bed).await?;
    detached(&bed, 2).await?;

    for path in [format!("{REPLICA_SETS}/canary-abc"), format!("{DEPLOYMENTS}/plain")] {
        bed.patch(&path, json!({"spec": {"replicas": 4}})).await?;
    }
    join_pool(&bed, "spare", "web").await?;

    let record = bed.record_in("victim", "Drained").await?;
    assert!(items(&record["status"]["pods"]).iter().all(|pod| pod["unreplaced"].is_null()), "{record:#}");
    Ok(())
}

#[tokio::test]
async fn another_owner_with_a_scale_subresource_opts_in_by_annotation() -> Result<()> {
    let values = &["--set=rbac.otherOwners[0].apiGroup=example.com", "--set=rbac.otherOwners[0].resource=clones"];
    let bed = Testbed::with_values(&["victim", "spare"], values).await?;
    rollouts::define(&bed, "example.com", "Clone").await?;
    let clone = object("example.com/v1alpha1", "Clone", "web", json!({"replicas": 1}));
    let owner = controlled_by(&bed.post("/apis/example.com/v1alpha1/namespaces/default/clones", &clone).await?);
    let cloned = |name, node| {
        pod(name, node)
            .annotated("lifeboat.sh/replace-first", true)
            .with(json!({"metadata": {"ownerReferences": [owner]}}))
    };
    run_pods(&bed, [cloned("old", "victim")]).await?;
    let _lifeboat = drain(&bed).await?;
    waits_for(&bed, "victim", "old", "serving until its replacement is Ready").await?;

    run_pods(&bed, [cloned("new", "spare")]).await?;

    assert_eq!(entry(&bed.record_in("victim", "Drained").await?, "old")["unreplaced"], Value::Null);
    Ok(())
}
