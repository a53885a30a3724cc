//! A witness that is wrong frees no pod, and one that is right is not missed.

use lifeboat_testbed::{cloud::fence::FenceWebhook, fleet::NODE_LEASES};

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
        assert_has(text(&is_not_forced(&bed, node).await?["status"]["message"]), "it never knew it or its peers");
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
async fn a_404_and_next_weeks_maintenance_leave_a_heartbeating_node_alone() -> Result<()> {
    let (bed, gcp) = on_gcp(&["victim", "peer"]).await?;
    run_pods(&bed, [pod("app", "victim")]).await?;
    misreport(&bed, "victim", Some(Power::Terminated));
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;
    // No reading can be proof until the leader's first renewal has come back.
    pause(3.0).await;

    let window = json!({"windowStartTime": from_now(7 * 86400), "windowEndTime": from_now(8 * 86400)});
    gcp.publish(log_entry(&bed, "upcoming-maintenance", "victim").with(json!({"protoPayload": {"metadata": window}})))
        .await?;
    until("it is recorded", async || bed.records("victim").await.is_ok_and(|all| !all.is_empty())).await?;
    pause(5.0).await;

    assert_eq!((bed.is_marked("victim").await, bed.fleet.asked_on("victim")), (false, 0));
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

    bed.fleet.stop_kubelet("victim");
    drop(first);
    let _second = launch().leading().await?;

    assert_has(text(&is_not_forced(&bed, "victim").await?["status"]["message"]), "it was reported so while it ran");
    Ok(())
}

#[tokio::test]
async fn distrust_is_announced_and_ends_with_a_reading_of_on() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    misreport(&bed, "victim", Some(Power::Stopped));
    let lifeboat = bed.lifeboat().leading().await?;

    assert_has(&bed.event("victim", "WitnessDistrusted").await?, "ec2 reports the machine off or absent");
    lifeboat.metric_reaches("distrusted_machines", 1.0).await?;
    misreport(&bed, "victim", None);
    lifeboat.metric_reaches("distrusted_machines", 0.0).await
}

#[tokio::test]
async fn a_reclaimed_instance_that_reads_stopped_is_off_only_if_its_warning_said_stop() -> Result<()> {
    let nodes = [("frozen", "spot-hibernate", Power::SpotHibernated), ("off", "spot-stop", Power::SpotStopped)];
    let bed = Testbed::with_nodes(&["frozen", "off", "unwarned"]).await?;
    run_pods(&bed, ["frozen", "off", "unwarned"].map(|node| pod(node, node).grace(600).annotated(UNKILLABLE, true)))
        .await?;
    let _lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;

    bed.fleet.set_power("unwarned", Power::SpotHibernated);
    for (node, sample, power) in nodes {
        bed.aws.send(&notices::aws(sample, &bed.fleet.instance_id(node), from_now(0)));
        grace_given(&bed, node).await?;
        bed.fleet.set_power(node, power);
    }

    assert_eq!(bed.record_in("off", "Completed").await?["status"]["ending"], "MachineOff");
    is_not_forced(&bed, "frozen").await?;
    is_not_forced(&bed, "unwarned").await.map(drop)
}

#[tokio::test]
async fn news_of_the_old_instance_leaves_the_machine_that_took_over_its_node_alone() -> Result<()> {
    let bed = Testbed::with_nodes(&["taken"]).await?;
    run_pods(&bed, [pod("newcomer", "taken")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    doctor_says(&bed, "ok    EC2 power readings").await?;
    bed.fleet.reboot("taken").await?;
    pause(4.0).await;

    misreport(&bed, "taken", Some(Power::Terminated));
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("taken")));
    queue_is_empty(&bed).await?;
    pause(2.0).await;

    assert_eq!((bed.is_marked("taken").await, bed.fleet.asked_on("taken")), (false, 0));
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

#[tokio::test]
async fn a_node_that_comes_to_name_another_stopped_instance_keeps_its_running_pod() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    bed.fleet.place(&["victim"], 1, [stateful_set("db").grace(600).stops_in(600)]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    // The instance that its providerID names is running, so nothing shows yet that it is another.
    doctor_says(&bed, "ok    EC2 power readings").await?;
    pause(6.0).await;

    misreport(&bed, "victim", Some(Power::Stopped));
    let stopped = notices::terminated(&bed.fleet.instance_id("victim")).replace("terminated", "stopped");
    bed.aws.send(&stopped);

    queue_is_empty(&bed).await?;
    pause(16.0).await;
    assert_eq!((bed.fleet.first("db").gone_at, is_tainted(&bed, "victim").await?), (None, false));
    Ok(())
}

#[tokio::test]
async fn a_machine_that_takes_a_terminated_ones_name_and_has_no_lease_yet_is_not_proven_off() -> Result<()> {
    let bed = Testbed::with_nodes(&["taken", "other"]).await?;
    run_pods(&bed, [pod("app", "taken")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    doctor_says(&bed, "ok    EC2 power readings").await?;
    pause(5.0).await;
    bed.fleet.set_power("taken", Power::Terminated);
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("taken")));
    bed.delete(&format!("{NODES}/taken")).await?;
    bed.delete(&format!("{NODE_LEASES}/taken")).await?;
    pause(3.0).await;

    let machine = ec2_machine(|machine| machine.kubelet_runs = false);
    let spec = json!({"providerID": format!("aws:///us-east-1a/{}", machine.instance_id)});
    bed.fleet.lock().machines.insert("newcomer".to_owned(), machine);
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", from_now(0))});
    let status = json!({"conditions": [ready], "nodeInfo": {"bootID": "another"}});
    bed.apply(cluster_object("v1", "Node", "taken", spec).with(json!({"status": status}))).await?;
    pause(16.0).await;

    let uid = bed.node("taken").await?["metadata"]["uid"].take();
    let is_its_own = |record: &Value| ["spec", "status"].iter().any(|part| record[part]["machine"]["nodeUID"] == uid);
    let is_proven = |record: &Value| is_its_own(record) && !record["status"]["proof"].is_null();
    assert_eq!(
        (bed.records("taken").await?.into_iter().find(is_proven), is_tainted(&bed, "taken").await?),
        (None, false)
    );
    Ok(())
}
