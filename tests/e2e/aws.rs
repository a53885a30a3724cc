//! AWS's signals beyond the spot warning and lifecycle hooks.

use crate::prelude::*;

#[tokio::test]
async fn each_warning_leads_to_what_the_policy_says_and_a_replay_to_nothing() -> Result<()> {
    let nodes = ["stop", "capacity", "reserved", "hibernate", "advised", "cordoned", "ignored", "restarted"];
    let bed = Testbed::with_nodes(&nodes).await?;
    run_pods(&bed, nodes.map(|node| pod(node, node))).await?;
    let policy = "
rules:
  - {causes: [Rebalance], action: cordon, nodeSelector: {matchLabels: {kubernetes.io/hostname: cordoned}}}
  - action: ignore
    nodeSelector:
      matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [ignored]}]";
    let lifeboat = bed.lifeboat().policy(policy)?.leading().await?;
    let message = |sample, node| notices::aws(sample, &bed.fleet.instance_id(node), from_now(-2));
    let replayed = message("spot-stop", "restarted");
    bed.fleet.set_power("restarted", Power::Stopped);
    bed.fleet.start_kubelet("restarted").await?;
    pause(1.0).await;

    for body in [
        replayed,
        message("spot-stop", "stop"),
        message("spot-hibernate", "hibernate"),
        message("capacity-reservation-interruption", "capacity")
            .replace("2026-03-02T12:02:00Z", &from_now(120).to_string()),
        message("capacity-block-expiration", "reserved").replace("2026-03-02T12:40:00Z", &from_now(2400).to_string()),
        message("rebalance", "advised"),
        message("rebalance", "cordoned"),
        message("spot-terminate", "ignored"),
    ] {
        bed.aws.send(&body);
    }

    for node in &nodes[..3] {
        assert_eq!(outcomes(&bed.record_in(node, "Drained").await?, "Stopped"), 1, "{node}");
    }
    waits_for(&bed, "hibernate", "hibernate", "its machine only hibernates").await?;
    bed.record_in("cordoned", "Cordoned").await?;
    assert_has(&bed.event("advised", "NoticeReported").await?, "Rebalance: EC2 recommends");
    queue_is_empty(&bed).await?;
    assert_eq!(lifeboat.metric(r#"notices_total{source="sqs",result="stale"}"#).await, 1.0);
    for node in &nodes[3..] {
        let is_marked = ["hibernate", "cordoned"].contains(node);
        assert_eq!((bed.fleet.asked_on(node), bed.is_held_back(node).await), (0, is_marked), "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn a_capacity_block_takes_an_ultraserver_half_an_hour_before_another_instance() -> Result<()> {
    let bed = Testbed::with_nodes(&["reserved", "reserved-ultraserver"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let end = from_now(2400);

    let warning = notices::aws("capacity-block-expiration", "", from_now(0));
    bed.aws.send(&warning.replace("2026-03-02T12:40:00Z", &end.to_string()));

    for (node, minutes) in [("reserved", 30), ("reserved-ultraserver", 60)] {
        let record = bed.record_in(node, "Drained").await?;
        assert_eq!(end.duration_since(time(&record["spec"]["notices"][0]["deadline"])).as_mins(), minutes, "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn maintenance_goes_one_node_at_a_time_and_a_withdrawal_leaves_no_mark_in_any_order() -> Result<()> {
    let nodes = ["a", "b", "c", "reordered"];
    let bed = Testbed::with_nodes(&nodes).await?;
    run_pods(&bed, nodes.map(|node| pod(node, node).stops_in(3)).into_iter().chain([shut_budget("c")])).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let ids = nodes.map(|node| bed.fleet.instance_id(node));
    let (far, near) = (Some(from_now(14 * 24 * 3600)), Some(from_now(7000)));

    bed.aws.send(&notices::health(&ids[..3], from_now(-60), far));
    for node in &nodes[..3] {
        assert_has(text(&bed.record_in(node, "Pending").await?["status"]["message"]), "begins at");
        assert!(!bed.is_held_back(node).await);
    }
    // Of two nodes with one deadline, either may be first. `c` would hold the queue, so it hears after them.
    bed.aws.send(&notices::health(&ids[..2], from_now(-50), near));
    bed.record_in("a", "Drained").await?;
    bed.record_in("b", "Drained").await?;
    bed.aws.send(&notices::health(&ids[..3], from_now(-50), near));
    waits_for(&bed, "c", "c", "held by budget").await?;
    let [a, b] = ["a", "b"].map(|app| bed.fleet.first(app));
    assert!(a.asked_at.max(b.asked_at) > a.gone_at.min(b.gone_at) && a.gone_at.min(b.gone_at).is_some());

    // The last node hears of the withdrawal first, and the others hear the schedule once more.
    bed.aws.send(&notices::health(&ids, from_now(-10), None));
    for node in nodes {
        assert_eq!(bed.record_in(node, "Cancelled").await?["status"]["ending"], "Withdrawn");
    }
    bed.aws.send(&notices::health(&ids, from_now(-50), near));
    queue_is_empty(&bed).await?;
    for node in nodes {
        unmarked(&bed, node).await?;
        assert_eq!(bed.records(node).await?.len(), 1);
    }
    assert_eq!(bed.fleet.asked_on("c") + bed.fleet.asked_on("reordered"), 0);
    Ok(())
}

#[tokio::test]
async fn a_warning_from_before_a_known_start_waits_for_a_failing_cloud_however_near_its_deadline() -> Result<()> {
    let bed = Testbed::with_nodes(&[]).await?;
    bed.fleet.add("restarted", ec2_machine(|machine| machine.started_at = from_now(0))).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    lifeboat.logs(r#"working provider="ec2""#).await?;
    bed.aws.calls.set_fault("DescribeInstances", Some(Fault::Error));

    bed.aws.send(&notices::aws("spot-stop", &bed.fleet.instance_id("restarted"), from_now(-60)));

    assert_has(&lifeboat.logs("cause=Interruption").await?, "result=Deferred");
    Ok(())
}
