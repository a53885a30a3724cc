//! A witness that is wrong frees no pod, and one that is right is not missed.

use lifeboat_testbed::cloud::fence::FenceWebhook;

use crate::prelude::*;

fn misreport(bed: &Testbed, node: &str, power: Option<Power>) {
    bed.fleet.change(node, |machine| machine.misreported_as = power);
}

#[tokio::test]
async fn machines_that_compute_never_knew_are_not_forced_when_they_fall_silent() -> Result<()> {
    let nodes = ["a", "b", "c", "d", "e"];
    let (bed, gcp) = on_gcp(&nodes).await?;
    run_pods(&bed, nodes.map(|node| pod(node, node))).await?;
    for node in nodes {
        misreport(&bed, node, Some(Power::Terminated));
        bed.fleet.stop_kubelet(node);
    }

    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).policy(NO_BRAKE)?.leading().await?;

    for node in nodes {
        assert_has(text(&is_not_forced(&bed, node).await?["status"]["message"]), "may be asking the wrong account");
    }
    Ok(())
}

#[tokio::test]
async fn doctor_fails_on_a_wrong_provider_id_while_the_nodes_are_healthy() -> Result<()> {
    let (bed, gcp) = on_gcp(&["a", "b", "fine"]).await?;
    ["a", "b"].iter().for_each(|node| misreport(&bed, node, Some(Power::Terminated)));
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;
    let line = "FAIL  Compute power readings: it does not know the machine of node a and 1 other node";
    assert_eq!(doctor_says(&bed, line).await?.code, Some(3));
    Ok(())
}

#[tokio::test]
async fn doctor_fails_on_a_wrong_project_of_any_node() -> Result<()> {
    let (bed, gcp) = on_gcp(&["a", "b", "c", "d", "e", "f", "g", "elsewhere"]).await?;
    bed.fleet.change("elsewhere", |machine| machine.hidden = true);
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;
    let said = doctor_says(&bed, "(it cannot read node elsewhere)").await?;
    assert_has(&said.stdout, "FAIL  Compute power readings: ");
    assert_has(&said.stdout, "'projects/demo-project' was not found");
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_called_a_heartbeating_node_off_is_distrusted_by_the_next_leader_too() -> Result<()> {
    let bed = with_metal_nodes(&["victim", "other"]).await?;
    misreport(&bed, "victim", Some(Power::Stopped));
    let webhook = FenceWebhook::start(&bed, &["victim", "other"]).await?;
    let launch = || bed.lifeboat().cloud(Vec::new()).flags(&webhook.flags);
    let first = launch().leading().await?;
    doctor_says(&bed, "FAIL  fence-webhook: it is distrusted for node victim").await?;
    first.metric_reaches("distrusted_machines", 1.0).await?;

    bed.fleet.stop_kubelet("victim");
    drop(first);
    let _second = launch().leading().await?;

    assert_has(
        text(&is_not_forced(&bed, "victim").await?["status"]["message"]),
        "so it was earlier while its node sent heartbeats",
    );
    Ok(())
}

#[tokio::test]
async fn the_fence_webhook_refuses_another_machines_plug() -> Result<()> {
    let bed = with_metal_nodes(&["victim", "neighbour"]).await?;
    let webhook = FenceWebhook::wired(&bed, &[("victim", "neighbour"), ("neighbour", "victim")], 0.0).await?;
    let policy = "rules: [{repair: true, repairAfter: 0}]";
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).flags(&webhook.flags).policy(policy)?.leading().await?;
    doctor_says(&bed, "FAIL  fence-webhook: the fence webhook answered 409 Conflict: the inventory has the UUID")
        .await?;

    bed.fleet.stop_kubelet("victim");

    is_not_forced(&bed, "victim").await?;
    assert_eq!(bed.fleet.machine("neighbour").power, Power::On);
    Ok(())
}

#[tokio::test]
async fn a_slow_fence_device_gives_proof() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let webhook = FenceWebhook::wired(&bed, &[("victim", "victim")], 2.5).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).flags(&webhook.flags).leading().await?;
    bed.fleet.set_power("victim", Power::Stopped);
    assert_eq!(outcomes(&bed.record_in("victim", "Completed").await?, "Lost"), 1);
    Ok(())
}

#[tokio::test]
async fn an_instance_that_a_service_manages_is_freed() -> Result<()> {
    let bed = Testbed::with_nodes(&[]).await?;
    bed.fleet.add("victim", ec2_machine(|machine| machine.service_managed = true)).await?;
    run_pods(&bed, [pod("app", "victim")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.fleet.set_power("victim", Power::Terminated);
    assert_eq!(outcomes(&bed.record_in("victim", "Completed").await?, "Lost"), 1);
    Ok(())
}

#[tokio::test]
async fn a_stopped_machine_is_freed_though_its_node_cannot_be_tainted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    bed.fleet.place(&["victim"], 1, [stateful_set("db")]).await?;
    refuse_node_changes(&bed, "victim").await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.fleet.set_power("victim", Power::Stopped);

    let record = bed.record_in("victim", "Completed").await?;
    assert_eq!(entry(&record, "db-0")["action"], "ForceDeleted");
    assert_has(text(&record["status"]["message"]), "its volumes may lag");
    Ok(())
}
