//! A guess cuts no grace, and overrides no budget.

use crate::prelude::*;

/// A pod that asks for this grace, and one that a budget holds.
async fn populate(bed: &Testbed, grace: u32) -> Result<()> {
    run_pods(bed, [pod("long", "victim").grace(grace), pod("held", "victim").grace(30), shut_budget("held")]).await
}

/// The record, once the held pod has been refused and has had time to be overridden.
async fn budget_holds(bed: &Testbed) -> Result<Value> {
    waits_for(bed, "victim", "held", "held by budget").await?;
    pause(3.0).await;
    assert_eq!(bed.fleet.first("held").asked_at, None);
    waits_for(bed, "victim", "held", "held by budget").await
}

#[tokio::test]
async fn a_graceful_stop_takes_its_deadline_from_the_instance() -> Result<()> {
    let (bed, gcp) = on_gcp(&["victim"]).await?;
    populate(&bed, 1800).await?;
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;

    let begun = from_now(-100);
    bed.fleet.change("victim", |machine| machine.stopping_since = Some(begun));
    gcp.publish(notices::gcp("stop-first", "victim", &bed.fleet.instance_id("victim"), begun, 0)).await?;

    assert_eq!(grace_given(&bed, "long").await?, 1800);
    assert_eq!(time(&budget_holds(&bed).await?["status"]["deadline"]).duration_since(begun).as_secs(), 3600);
    Ok(())
}
