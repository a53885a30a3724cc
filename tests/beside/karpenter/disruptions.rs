//! The ways in which an on-demand node of Karpenter's comes to be drained.

use lifeboat_testbed::api::DEPLOYMENTS;

use super::{
    cluster::{Karpenter, Pool},
    filling,
};
use crate::{comparison::*, prelude::*};

/// It takes up room until it is deleted. It has no Service, so its end is no downtime.
fn ballast(name: &str, cpus: u32) -> Value {
    deployment(name, 1).needing_cpus(cpus)
}

async fn with_sizes(sizes: &'static [u32]) -> Result<Karpenter> {
    Karpenter::start(testbed_for_guard().await?, Pool { sizes, ..Pool::default() }).await
}

#[tokio::test]
async fn consolidation_onto_another_node_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_sizes(&[64]).await?;
        let _lifeboat = side.guard(&cluster).await?;
        deploy(&cluster, [ballast("ballast-0", 35), ballast("ballast-1", 35)]).await?;
        deploy(&cluster, [single_replica("web-0", 25), single_replica("web-1", 25)].concat()).await?;
        cluster.end_setup(2).await?;
        let trial = Trial::begin(&cluster).await?;

        cluster.delete(&format!("{DEPLOYMENTS}/ballast-0")).await?;
        cluster.delete(&format!("{DEPLOYMENTS}/ballast-1")).await?;

        trial.end_after_a_node_goes().await
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[tokio::test]
async fn consolidation_onto_a_smaller_node_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_sizes(&[16, 32, 64]).await?;
        let _lifeboat = side.guard(&cluster).await?;
        deploy(&cluster, [ballast("ballast", 40)]).await?;
        deploy(&cluster, single_replica("web", 10)).await?;
        cluster.end_setup(1).await?;
        let trial = Trial::begin(&cluster).await?;

        cluster.delete(&format!("{DEPLOYMENTS}/ballast")).await?;

        trial.end_after_a_node_goes().await
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[tokio::test]
async fn drift_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_sizes(&[64]).await?;
        let _lifeboat = side.guard(&cluster).await?;
        deploy(&cluster, filling(1)).await?;
        cluster.end_setup(1).await?;
        let trial = Trial::begin(&cluster).await?;

        cluster.change_pool(json!({"template": {"metadata": {"labels": {"image": "new"}}}})).await?;

        trial.end_after_a_node_goes().await
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[tokio::test]
async fn expiry_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| {
        let pool = Pool { expire_after: "40s", ..Pool::default() };
        let cluster = Karpenter::start(testbed_for_guard().await?, pool).await?;
        let _lifeboat = side.guard(&cluster).await?;
        deploy(&cluster, filling(1)).await?;
        cluster.end_setup(1).await?;
        // Later nodes do not expire. That change must not have the first one replaced for drift.
        let budgets = json!([{"nodes": "10%"}, {"nodes": "0", "reasons": ["Drifted"]}]);
        let lasting = json!({"template": {"spec": {"expireAfter": "Never"}}, "disruption": {"budgets": budgets}});
        cluster.change_pool(lasting).await?;

        Trial::begin(&cluster).await?.end_after_a_node_goes().await
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Crash {
    Never,
    AndRestart,
    ForGood,
}

/// On full nodes, a node that is bought twice sets off consolidation, which drains the next node, and so on.
async fn delete_one_of_three_claims(side: Side, crash: Crash) -> Result<Outcome> {
    let cluster = with_sizes(&[64]).await?;
    let mut lifeboat = side.guard(&cluster).await?;
    deploy(&cluster, filling(3)).await?;
    let victim = cluster.end_setup(3).await?;
    let trial = Trial::begin(&cluster).await?;

    cluster.delete_claim_of(&victim).await?;
    if crash != Crash::Never
        && let Some((guard, replica)) = &mut lifeboat
    {
        until("both replacements exist", async || trial.pods_created() >= 2).await?;
        // The guard fails open, so an eviction that Karpenter began before it saw the pod's annotation would pass. The
        // replacements need 15 s more, which is longer than Karpenter waits between tries.
        pause(5.0).await;
        replica.signal("KILL")?;
        ensure!(cluster.fleet.asked_on(&victim) == 0, "Lifeboat was not killed in mid-attempt");
        if crash == Crash::AndRestart {
            pause(5.0).await;
            *replica = guard.lifeboat(&cluster).leading().await?;
        }
    }

    trial.end_after_a_node_goes().await
}

#[tokio::test]
async fn a_deleted_claim_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| delete_one_of_three_claims(side, Crash::Never).await).await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[tokio::test]
async fn a_deleted_claim_takes_nothing_down_when_lifeboat_is_killed_and_restarted() -> Result<()> {
    let (without, with) = compare(async |side| delete_one_of_three_claims(side, Crash::AndRestart).await).await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

/// Nobody evicts the old pods, so Karpenter does once their annotation has run out. It buys room for them first, as for
/// any pod that it evicts, and then removes that node again.
#[tokio::test]
async fn the_cluster_comes_to_rest_with_as_many_nodes_when_lifeboat_is_killed_for_good() -> Result<()> {
    let (without, with) = compare(async |side| delete_one_of_three_claims(side, Crash::ForGood).await).await?;
    assert_eq!((with.went_down.len(), with.nodes, with.pods_moved), (0, without.nodes, without.pods_moved));
    with.assert_ended_cleanly();
    Ok(())
}

#[tokio::test]
async fn the_guard_frees_a_drain_that_a_budget_would_hold_for_ever() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_sizes(&[64]).await?;
        let _lifeboat = side.guard(&cluster).await?;
        deploy(&cluster, single_replica("web", 40)).await?;
        cluster.apply(budget("web", "web", json!({"minAvailable": 1}))).await?;
        let victim = cluster.end_setup(1).await?;
        let trial = Trial::begin(&cluster).await?;

        cluster.delete_claim_of(&victim).await?;

        if side == Side::With {
            return trial.end_after_a_node_goes().await;
        }
        pause(90.0).await;
        trial.outcome(None).await
    })
    .await?;
    assert_eq!(without.pods_moved, 0, "the budget does not hold the drain without Lifeboat");
    assert_eq!((with.went_down.len(), with.nodes_launched, with.pods_moved), (0, 1, 1));
    with.assert_ended_cleanly();
    Ok(())
}

/// Once the big pod has left, the node is underutilized, and Karpenter would drain it while the small pod is still held.
#[tokio::test]
async fn with_the_guard_off_karpenter_leaves_a_pod_that_lifeboat_is_replacing() -> Result<()> {
    let (without, with) = compare(async |side| {
        let bed = Testbed::start(Options::default()).await?;
        let cluster = Karpenter::start(bed, Pool { sizes: &[16, 32, 64], ..Pool::default() }).await?;
        let _lifeboat = if side == Side::With { Some(cluster.lifeboat().leading().await?) } else { None };
        deploy(&cluster, single_replica("big", 50)).await?;
        let [small, service] = single_replica("small", 10);
        deploy(&cluster, [small.annotated(START_SECONDS, 80), service]).await?;
        let victim = cluster.end_setup(1).await?;
        let trial = Trial::begin(&cluster).await?;

        match side {
            Side::Without => drop(cluster.plane.run("kubectl", &["drain", &victim]).await?.success()?),
            Side::With => cluster.apply(node_drain("retire", &victim)).await?,
        }

        trial.end_after_a_node_goes().await
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}
