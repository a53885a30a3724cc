//! A spot warning that Karpenter hears too. Its AWS provider answers one by deleting the NodeClaim, which the kwok provider
//! cannot, so the tests do that for it.

use std::time::Duration;

use lifeboat_testbed::{fleet::Power, guard::Guard};

use super::{
    cluster::{Karpenter, Pool},
    filling,
};
use crate::{comparison::*, prelude::*};

const NOTICE_SECONDS: u32 = 120;

/// A spot node, `victim`, whose two pods need nearly all of their 30 s of grace.
async fn with_spot_node() -> Result<Karpenter> {
    let pool = Pool { capacity_type: "spot", ..Pool::default() };
    let cluster = Karpenter::start(testbed_for_guard().await?, pool).await?;
    let slow_to_stop = |object: Value| if object["kind"] == "Deployment" { object.stops_in(29) } else { object };
    cluster.deploy_on_ec2("victim", filling(1).map(slow_to_stop)).await?;
    cluster.end_setup(1).await?;
    Ok(cluster)
}

/// Warns the node, deletes its NodeClaim, and takes the machine away when the notice has run out.
async fn reclaim(cluster: &Karpenter) -> Result<Outcome> {
    let trial = Trial::begin(cluster).await?;
    cluster.warn("victim", NOTICE_SECONDS.into());
    cluster.delete_claim_of("victim").await?;
    let take_the_machine = async {
        tokio::time::sleep_until((trial.began + Duration::from_secs(NOTICE_SECONDS.into())).into()).await;
        cluster.fleet.set_power("victim", Power::Terminated);
        std::future::pending().await
    };
    let mut outcome = tokio::select! {
        outcome = trial.end_after_a_node_goes() => outcome?,
        never = take_the_machine => never,
    };
    outcome.nodes_launched += cluster.launches_under_way().await?;
    Ok(outcome)
}

#[tokio::test]
async fn a_warning_that_both_hear_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_spot_node().await?;
        let lifeboat = side.guard(&cluster).await?;

        let outcome = reclaim(&cluster).await?;

        ensure!(lifeboat.is_none() || !cluster.records("victim").await?.is_empty(), "Lifeboat did not hear of it");
        Ok(outcome)
    })
    .await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

#[tokio::test]
async fn a_pod_has_its_grace_when_only_karpenter_hears_and_the_new_node_is_late() -> Result<()> {
    let (without, with) = compare(async |side| {
        let cluster = with_spot_node().await?;
        cluster.set_launch_time(&format!("{NOTICE_SECONDS}s")).await?;
        let mut _lifeboat = None;
        if side == Side::With {
            let guard = Guard::new(&cluster).await?;
            let replica = guard.lifeboat(&cluster).cloud(Vec::new()).leading().await?;
            guard.register(&cluster, &replica).await?;
            _lifeboat = Some(replica);
        }

        reclaim(&cluster).await
    })
    .await?;
    with.assert_cost_no_more_than(&without);
    assert!(with.downtime < without.downtime, "the pods did not serve for as long as they could");
    Ok(())
}
