//! What pods and other controllers are told of a drain, and that all of it is undone.

use crate::prelude::*;

async fn with_a_held_pod() -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("held", "victim"), shut_budget("held")]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    Ok((bed, lifeboat))
}

/// The pod's annotations, once they give this cause.
async fn told(bed: &Testbed, cause: impl Into<Value>) -> Result<Value> {
    let cause = cause.into();
    let find = async || {
        Some(bed.pod("held").await.ok()?["metadata"]["annotations"].take())
            .filter(|it| it["lifeboat.sh/cause"] == cause)
    };
    eventually(&format!("the pod is told of {cause}"), 60, find).await
}

/// Waits until the Node's lifecycle conditions are just these, each as `Type=Status`.
async fn conditions_are(bed: &Testbed, wanted: &[&str]) -> Result<()> {
    let is_so = |node: Value| {
        let all = items(&node["status"]["conditions"])
            .iter()
            .map(|it| format!("{}={}", text(&it["type"]), text(&it["status"])));
        let mut found: Vec<_> = all.filter(|it| it.starts_with("Drain") || it.starts_with("Maintenance")).collect();
        found.sort();
        found == wanted
    };
    until(&format!("the conditions are {wanted:?}"), async || bed.node("victim").await.is_ok_and(is_so)).await
}

#[tokio::test]
async fn a_pod_gets_the_cause_the_deadline_and_one_event() -> Result<()> {
    let (bed, _lifeboat) = with_a_held_pod().await?;
    bed.warn("victim", 120);

    let annotations = told(&bed, "Interruption").await?;

    let deadline = bed.record_in("victim", "Draining").await?["status"]["deadline"].take();
    assert_eq!(time(&annotations["lifeboat.sh/deadline"]).as_second(), time(&deadline).as_second());
    assert_has(&bed.event("held", "DisruptionNotice").await?, "The cause is Interruption");
    assert_eq!(bed.events("held", "DisruptionNotice").await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn maintenance_is_told_days_ahead_and_taken_back_with_its_notice() -> Result<()> {
    let (bed, _lifeboat) = with_a_held_pod().await?;
    let instances = [bed.fleet.instance_id("victim")];
    bed.aws.send(&notices::health(&instances, from_now(0), Some(from_now(3 * 86_400))));
    told(&bed, "Maintenance").await?;
    conditions_are(&bed, &["MaintenancePlanned=True"]).await?;

    bed.aws.send(&notices::health(&instances, from_now(5), None));

    assert_eq!(told(&bed, Value::Null).await?["lifeboat.sh/deadline"], Value::Null);
    conditions_are(&bed, &[]).await?;
    unmarked(&bed, "victim").await
}

#[tokio::test]
async fn advice_to_rebalance_is_told_though_nothing_is_drained() -> Result<()> {
    let (bed, _lifeboat) = with_a_held_pod().await?;
    bed.aws.send(&notices::aws("rebalance", &bed.fleet.instance_id("victim"), from_now(0)));
    assert_eq!(told(&bed, "Rebalance").await?["lifeboat.sh/deadline"], Value::Null);
    bed.record_in("victim", "Reported").await.map(drop)
}

#[tokio::test]
async fn the_conditions_follow_a_drain_to_its_end() -> Result<()> {
    let (bed, _lifeboat) = with_a_held_pod().await?;
    bed.apply(node_drain("work", "victim")).await?;
    conditions_are(&bed, &["DrainInProgress=True", "Drained=False"]).await?;
    open_budget(&bed, "held").await?;
    conditions_are(&bed, &["DrainInProgress=False", "Drained=True"]).await?;
    bed.cli(&["cancel", "victim"]).await?.success()?;
    conditions_are(&bed, &[]).await
}

#[tokio::test]
async fn someone_elses_condition_outlasts_the_drain() -> Result<()> {
    let (bed, _lifeboat) = with_a_held_pod().await?;
    ails(&bed, "victim", "DrainInProgress", "True", "KubectlDrainStarted").await?;
    bed.apply(node_drain("work", "victim")).await?;
    conditions_are(&bed, &["DrainInProgress=True", "Drained=False"]).await?;
    bed.cli(&["cancel", "victim"]).await?.success()?;
    conditions_are(&bed, &["DrainInProgress=True"]).await
}

#[tokio::test]
async fn release_undoes_all_of_it_without_a_controller() -> Result<()> {
    let (bed, lifeboat) = with_a_held_pod().await?;
    bed.apply(node_drain("work", "victim")).await?;
    told(&bed, "Manual").await?;
    drop(lifeboat);

    bed.cli(&["release", "--all"]).await?.success()?;

    told(&bed, Value::Null).await?;
    conditions_are(&bed, &[]).await?;
    unmarked(&bed, "victim").await
}
