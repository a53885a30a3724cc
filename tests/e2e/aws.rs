//! AWS's signals beyond the spot warning.

use crate::{dead_nodes::attach_volumes, prelude::*};

async fn completed(bed: &Testbed, instance: &str) -> Result<std::time::Instant> {
    let (at, result) = eventually("the hook is completed", 120, async || bed.aws.hook(instance).completed).await?;
    assert_eq!(result, "CONTINUE");
    Ok(at)
}

#[tokio::test]
async fn a_hook_is_held_across_a_leader_change_and_completed_after_pods_and_volumes() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    *bed.aws.hook_timeout.lock() = 30;
    run_pods(&bed, volume("data").into_iter().chain([pod("slow", "victim").grace(600).stops_in(40).claiming("data")]))
        .await?;
    let attachment = attach_volumes(&bed, "victim", "data").await?;
    let (leader, _standby) = (bed.lifeboat().leading().await?, bed.lifeboat().ready().await?);
    let instance = bed.fleet.instance_id("victim");

    bed.aws.begin_hook("asg-terminate-eventbridge", &instance);
    until("the pod is asked", async || bed.fleet.asked_on("victim") == 1).await?;
    assert_eq!(bed.fleet.first("slow").grace, Some(600), "heartbeats can hold the hook for 3,000 s");
    queue_is_empty(&bed).await?;
    drop(leader);
    let record = bed.record_in("victim", "Drained").await?;

    assert_eq!((text(&record["status"]["cause"]), outcomes(&record, "Stopped")), ("ScaleIn", 1));
    pause(3.0).await;
    assert!(bed.aws.hook(&instance).completed.is_none() && bed.aws.hook(&instance).heartbeats >= 3);
    bed.patch(&format!("{NODES}/victim/status"), json!({"status": {"volumesInUse": null}})).await?;
    completed(&bed, &instance).await?;
    assert!(bed.get(&attachment).await.is_err());
    nothing_was_forced_alive(&bed)
}

#[tokio::test]
async fn hooks_are_completed_only_when_they_are_ours() -> Result<()> {
    let bed = Testbed::with_nodes(&["direct", "sns", "warm", "unlisted", "hurried"]).await?;
    run_pods(&bed, [pod("held", "hurried"), shut_budget("held")]).await?;
    let machines =
        [("tagged", true), ("untagged", false), ("joining", true), ("warming", true)].map(|(name, tagged)| {
            let mut machine = Machine::new(Platform::Ec2);
            machine.tagged = tagged;
            bed.fleet.lock().machines.insert(name.into(), machine.clone());
            machine
        });
    let _lifeboat = bed.lifeboat().policy("hooks: {names: [demo-drain, demo-launch]}")?.leading().await?;
    let id = |name| bed.fleet.instance_id(name);
    for (node, sample) in [
        ("direct", "asg-terminate-direct"),
        ("sns", "asg-terminate-sns"),
        ("warm", "asg-terminate-to-warm-pool"),
        ("hurried", "asg-terminate-eventbridge"),
        ("tagged", "asg-terminate-direct"),
        ("untagged", "asg-terminate-direct"),
        ("joining", "asg-launch-eventbridge"),
        ("warming", "asg-launch-direct-warm-pool"),
    ] {
        bed.aws.begin_hook(sample, &id(node));
    }
    let theirs = bed.aws.hook(&id("untagged"));
    bed.aws.hooks.lock().insert(id("unlisted"), theirs);
    bed.aws.send(&notices::aws("asg-terminate-direct", &id("unlisted"), from_now(0)).replace("demo-drain", "theirs"));

    for node in ["direct", "sns", "warm", "tagged", "warming"] {
        completed(&bed, &id(node)).await?;
    }
    bed.record_in("unlisted", "Drained").await?;
    let relaxed = waits_for(&bed, "hurried", "held", "held by budget").await?;
    assert!(time(&relaxed["status"]["deadline"]) > from_now(29_000));
    assert!(bed.aws.hook(&id("joining")).completed.is_none());

    bed.warn("hurried", 20);
    bed.fleet.add("joining", machines[2].clone()).await?;
    completed(&bed, &id("joining")).await?;
    completed(&bed, &id("hurried")).await?;
    assert_eq!(entry(&bed.record_in("hurried", "Drained").await?, "held")["action"], "Overridden");
    queue_is_empty(&bed).await?;
    for node in ["untagged", "unlisted"] {
        assert!(bed.aws.hook(&id(node)).completed.is_none() && bed.aws.hook(&id(node)).heartbeats == 0);
    }
    nothing_was_forced_alive(&bed)
}

#[tokio::test]
async fn with_nths_role_a_drain_works_to_the_hooks_timeout_and_says_so_once() -> Result<()> {
    let bed = Testbed::with_nodes(&["known", "unknown", "again"]).await?;
    run_pods(&bed, ["known", "unknown", "again"].map(|node| pod(node, node).grace(3600))).await?;
    *bed.aws.hook_timeout.lock() = 100;
    bed.aws.calls.set_fault("RecordLifecycleActionHeartbeat", Some(Fault::Denied));
    let lifeboat = bed.lifeboat().leading().await?;

    for (node, timeout) in [("known", 100), ("unknown", 300), ("again", 300)] {
        bed.aws.begin_hook("asg-terminate-direct", &bed.fleet.instance_id(node));
        completed(&bed, &bed.fleet.instance_id(node)).await?;
        assert!((timeout - 40..=timeout - 5).contains(&bed.fleet.first(node).grace.unwrap()), "{node}");
        bed.aws.calls.set_fault("DescribeLifecycleHooks", Some(Fault::Denied));
    }
    for action in ["RecordLifecycleActionHeartbeat", "DescribeLifecycleHooks"] {
        assert_eq!(lifeboat.log().matches(&format!("AWS refused autoscaling:{action}")).count(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn each_warning_leads_to_what_the_policy_says_and_a_replay_to_nothing() -> Result<()> {
    let nodes = ["stop", "hibernate", "capacity", "reserved", "advised", "cordoned", "ignored", "restarted"];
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

    for node in &nodes[..4] {
        assert_eq!(outcomes(&bed.record_in(node, "Drained").await?, "Stopped"), 1, "{node}");
    }
    bed.record_in("cordoned", "Cordoned").await?;
    assert_has(&bed.event("advised", "NoticeReported").await?, "Rebalance: EC2 recommends");
    queue_is_empty(&bed).await?;
    assert_eq!(lifeboat.metric(r#"notices_total{source="sqs",result="stale"}"#).await, 1.0);
    for node in &nodes[4..] {
        assert_eq!((bed.fleet.asked_on(node), bed.is_marked(node).await), (0, *node == "cordoned"), "{node}");
    }
    nothing_was_forced_alive(&bed)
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
        assert!(!bed.is_marked(node).await);
    }
    bed.aws.send(&notices::health(&ids[..3], from_now(-50), near));
    waits_for(&bed, "c", "c", "held by budget").await?;
    assert!(bed.fleet.first("b").asked_at > bed.fleet.first("a").gone_at && bed.fleet.first("a").gone_at.is_some());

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
    nothing_was_forced_alive(&bed)
}
