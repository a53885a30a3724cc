//! Lifecycle hooks: only ours are touched, and none is held for nothing.

use std::time::Duration;

use crate::{dead_nodes::attach_volumes, prelude::*};

const TERMINATE: &str = "asg-terminate-eventbridge";

fn scale_in(bed: &Testbed, node: &str) -> String {
    bed.aws.begin_named_hook(TERMINATE, &bed.fleet.instance_id(node), "lifeboat", 0)
}

/// A machine that has no Node here. Returns its instance id.
fn stranger(bed: &Testbed, name: &str, cluster: &'static str) -> String {
    bed.fleet.lock().machines.insert(name.into(), ec2_machine(|machine| machine.cluster = cluster));
    bed.fleet.instance_id(name)
}

#[track_caller]
fn assert_untouched(bed: &Testbed, hook: &str) {
    let state = bed.aws.hook(hook);
    assert!(state.completed.is_none() && state.heartbeats == 0, "{hook}: {state:?}");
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
    Ok(())
}

#[tokio::test]
async fn hooks_are_completed_only_when_they_are_ours() -> Result<()> {
    let bed = Testbed::with_nodes(&["direct", "sns", "warm", "unlisted", "hurried"]).await?;
    run_pods(&bed, [pod("held", "hurried"), shut_budget("held")]).await?;
    let machines =
        [("tagged", true), ("untagged", false), ("joining", true), ("warming", true)].map(|(name, tagged)| {
            let mut machine = Machine::new(Platform::Ec2);
            (machine.tagged, machine.cluster) = (tagged, if tagged { "demo" } else { "other" });
            bed.fleet.lock().machines.insert(name.into(), machine.clone());
            machine
        });
    let _lifeboat = bed.lifeboat().policy("hooks: {names: [demo-drain, demo-launch]}")?.leading().await?;
    let id = |name| bed.fleet.instance_id(name);
    let untagged = bed.aws.begin_named_hook("asg-terminate-direct", &id("untagged"), "demo-drain", 0);
    let unlisted = bed.aws.begin_named_hook("asg-terminate-direct", &id("unlisted"), "theirs", 0);
    for (node, sample) in [
        ("direct", "asg-terminate-direct"),
        ("sns", "asg-terminate-sns"),
        ("warm", "asg-terminate-to-warm-pool"),
        ("hurried", "asg-terminate-eventbridge"),
        ("tagged", "asg-terminate-direct"),
        ("joining", "asg-launch-eventbridge"),
        ("warming", "asg-launch-direct-warm-pool"),
    ] {
        bed.aws.begin_hook(sample, &id(node));
    }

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
    assert_untouched(&bed, &untagged);
    assert_untouched(&bed, &unlisted);
    Ok(())
}

#[tokio::test]
async fn a_timeout_that_cannot_be_read_cuts_nothing() -> Result<()> {
    let bed = Testbed::with_nodes(&["denied", "failing"]).await?;
    let pods =
        ["denied", "failing"].map(|node| [pod(node, node).grace(3600), pod(&format!("held-{node}"), node).app("held")]);
    run_pods(&bed, pods.concat().into_iter().chain([shut_budget("held")])).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    for (node, fault) in [("denied", Fault::Denied), ("failing", Fault::Error)] {
        bed.aws.calls.set_fault("DescribeLifecycleHooks", Some(fault));
        let hook = bed.aws.begin_named_hook(TERMINATE, &bed.fleet.instance_id(node), "lifeboat", 600);

        assert_eq!(grace_given(&bed, node).await?, 3600);
        let record = waits_for(&bed, node, "held", "held by budget").await?;
        assert_eq!((&record["status"]["deadline"], bed.aws.hook(&hook).completed), (&Value::Null, None));
    }
    Ok(())
}

#[tokio::test]
async fn with_nths_role_hooks_are_completed_and_each_missing_permission_is_logged_once() -> Result<()> {
    let bed = Testbed::with_nodes(&["one", "two"]).await?;
    run_pods(&bed, ["one", "two"].map(|node| pod(node, node))).await?;
    let missing = ["RecordLifecycleActionHeartbeat", "DescribeLifecycleHooks"];
    missing.iter().for_each(|action| bed.aws.calls.set_fault(action, Some(Fault::Denied)));
    let lifeboat = bed.lifeboat().leading().await?;

    for node in ["one", "two"] {
        bed.aws.begin_hook("asg-terminate-direct", &bed.fleet.instance_id(node));
        completed(&bed, &bed.fleet.instance_id(node)).await?;
    }

    for action in missing {
        assert_eq!(lifeboat.log().matches(&format!("AWS refused autoscaling:{action}")).count(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_waits_for_load_balancers_only_where_the_cluster_has_one() -> Result<()> {
    let bed = Testbed::with_nodes(&["plain", "balanced"]).await?;
    bed.apply(service("internal")).await?;
    let policy = "balancerDelay: 1h\nrules: [{nodeSelector: {matchLabels: {kubernetes.io/hostname: balanced}}, balancerDelay: 8s}]";
    let _lifeboat = bed.lifeboat().policy(policy)?.leading().await?;
    completed(&bed, &scale_in(&bed, "plain")).await?;

    bed.apply(service("public").with(json!({"spec": {"type": "LoadBalancer"}}))).await?;
    let began = std::time::Instant::now();
    let at = completed(&bed, &scale_in(&bed, "balanced")).await?;

    assert!(at - began >= Duration::from_secs(8));
    Ok(())
}

#[tokio::test]
async fn by_default_a_hook_waits_15_s_for_load_balancers() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    bed.apply(service("public").with(json!({"spec": {"type": "NodePort"}}))).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let began = std::time::Instant::now();
    assert!(completed(&bed, &scale_in(&bed, "victim")).await? - began >= Duration::from_secs(15));
    Ok(())
}

#[tokio::test]
async fn another_clusters_hook_is_left_alone_though_it_shares_nths_tag() -> Result<()> {
    let bed = Testbed::with_nodes(&["node"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    let theirs = bed.aws.begin_named_hook(TERMINATE, &stranger(&bed, "theirs", "other"), "lifeboat", 0);
    let ours = bed.aws.begin_named_hook(TERMINATE, &stranger(&bed, "never-joined", "demo"), "drain", 0);

    completed(&bed, &ours).await?;
    queue_is_empty(&bed).await?;
    assert_untouched(&bed, &theirs);
    doctor_says(&bed, "warn  lifecycle hook: left lifeboat of group other-nodes alone").await.map(drop)
}

#[tokio::test]
async fn a_node_that_is_named_by_its_private_dns_name_is_drained_before_its_hook_ends() -> Result<()> {
    let bed = Testbed::with_nodes(&[]).await?;
    bed.fleet.add("ip-10-0-0-7", ec2_machine(|machine| machine.provider_id = Some("k3s://ip-10-0-0-7".into()))).await?;
    run_pods(&bed, [pod("app", "ip-10-0-0-7").stops_in(2)]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    let at = completed(&bed, &scale_in(&bed, "ip-10-0-0-7")).await?;

    assert!(bed.fleet.first("app").asked_at.is_some_and(|asked| asked < at));
    Ok(())
}

#[tokio::test]
async fn the_age_of_a_held_hook_is_a_metric() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("held", "victim"), shut_budget("held")]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.aws.begin_named_hook(TERMINATE, &bed.fleet.instance_id("victim"), "lifeboat", 100);
    until("the metric shows it", async || lifeboat.metric("hook_held_seconds").await >= 100.0).await?;
    open_budget(&bed, "held").await?;
    lifeboat.metric_reaches("hook_held_seconds", 0.0).await
}
