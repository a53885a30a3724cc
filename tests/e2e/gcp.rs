//! Google Cloud: the Node's own signals, Pub/Sub and Compute.

use crate::prelude::*;

#[tokio::test]
async fn the_kubelets_signal_drains_45_pods_and_pubsub_confirms_it() -> Result<()> {
    let (bed, gcp) = on_gcp(&["victim", "tainted", "labelled", "scheduled"]).await?;
    run_pods(&bed, pods("victim", 44).chain([pod("held", "victim"), shut_budget("held")])).await?;
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;

    bed.fleet.set_condition("victim", "Ready", "False", "node is shutting down").await?;
    until("44 pods are gone", async || bed.fleet.count(|pod| pod.gone_at.is_some()) == 44).await?;
    let record = waits_for(&bed, "victim", "held", "held by budget").await?;
    assert_eq!(
        (text(&record["status"]["cause"]), text(&entry(&record, "held")["reason"])),
        ("Shutdown", "held by budget held")
    );
    assert_eq!(bed.fleet.first("victim-0").grace, Some(30));
    gcp.publish(log_entry(&bed, "preempted", "victim")).await?;
    let record = bed.record_in("victim", "Drained").await?;
    assert_eq!((outcomes(&record, "Stopped"), text(&record["status"]["cause"])), (45, "Interruption"));

    let taint = json!({"key": "cloud.google.com/impending-node-termination", "effect": "NoSchedule"});
    bed.patch(&format!("{NODES}/tainted"), json!({"spec": {"taints": [taint]}})).await?;
    let label = |key: &str, value: Value| json!({"metadata": {"labels": {format!("cloud.google.com/{key}"): value}}});
    bed.patch(&format!("{NODES}/labelled"), label("active-node-maintenance", json!("ONGOING"))).await?;
    bed.patch(
        &format!("{NODES}/scheduled"),
        label("scheduled-maintenance-time", json!(from_now(86400).as_second().to_string())),
    )
    .await?;
    assert_eq!(bed.record_in("tainted", "Drained").await?["status"]["cause"], "Shutdown");
    assert_eq!(bed.record_in("labelled", "Drained").await?["status"]["cause"], "Maintenance");
    bed.record_in("scheduled", "Pending").await?;
    bed.patch(&format!("{NODES}/labelled"), label("active-node-maintenance", Value::Null)).await?;
    unmarked(&bed, "labelled").await?;
    Ok(())
}

#[tokio::test]
async fn a_late_preemption_frees_the_old_machines_pods_and_leaves_a_new_machine_alone() -> Result<()> {
    let nodes = ["off", "deleted", "replaced", "restarted", "rejoined"];
    let (bed, gcp) = on_gcp(&nodes).await?;
    run_pods(&bed, nodes.map(|node| pod(node, node).app("db").grace(600)).into_iter().chain([shut_budget("db")]))
        .await?;
    let _lifeboat = bed.lifeboat().cloud(gcp.environment()).policy("brake: {percent: 100}")?.leading().await?;
    let entries = nodes.map(|node| log_entry(&bed, "preempted", node));
    nodes.iter().for_each(|node| bed.fleet.set_power(node, Power::Stopped));
    pause(2.0).await;

    bed.fleet.set_power("deleted", Power::Terminated);
    bed.fleet.replace_machine("replaced");
    bed.fleet.set_power("restarted", Power::On);
    bed.fleet.replace_machine("rejoined");
    bed.delete(&format!("{NODES}/rejoined")).await?;
    bed.fleet.add("rejoined", bed.fleet.machine("rejoined")).await?;
    run_pods(&bed, [pod("newcomer", "rejoined")]).await?;
    for entry in entries {
        gcp.publish(entry).await?;
    }

    for (node, ending) in
        nodes.into_iter().zip(["MachineOff", "MachineOff", "MachineReplaced", "MachineReplaced", "MachineReplaced"])
    {
        let record = bed.record_in(node, "Completed").await?;
        assert_eq!(
            (text(&record["status"]["ending"]), text(&entry(&record, node)["outcome"])),
            (ending, "Lost"),
            "{node}"
        );
        until("its pod is gone", async || bed.pod(node).await.is_err()).await?;
    }
    assert_eq!(bed.fleet.first("newcomer").asked_at, None);
    assert!(nodes[2..].iter().all(|node| !bed.fleet.lock().cordoned_at.contains_key(*node)));
    Ok(())
}

#[tokio::test]
async fn operations_and_maintenance_give_the_same_result_in_any_order() -> Result<()> {
    let nodes = ["in-order", "reversed", "window", "migrates", "suspended", "lost-project"];
    let (bed, gcp) = on_gcp(&nodes).await?;
    run_pods(&bed, nodes.map(|node| pod(node, node).app("db").stops_in(600)).into_iter().chain([shut_budget("db")]))
        .await?;
    bed.fleet.change("migrates", |machine| machine.live_migrates = true);
    let lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;
    let begun = from_now(-1);
    let operation = |sample, node, later| notices::gcp(sample, node, &bed.fleet.instance_id(node), begun, later);

    gcp.publish(operation("delete-first", "in-order", 0)).await?;
    gcp.publish(operation("delete-failed", "reversed", 1)).await?;
    waits_for(&bed, "in-order", "in-order", "held by budget").await?;
    bed.record_in("reversed", "Cancelled").await?;
    for _ in 0..2 {
        gcp.publish(operation("delete-failed", "in-order", 1)).await?;
        gcp.publish(operation("delete-first", "reversed", 0)).await?;
    }
    let window =
        json!({"protoPayload": {"metadata": {"windowStartTime": from_now(3600), "windowEndTime": from_now(7200)}}});
    for node in ["window", "migrates"] {
        gcp.publish(log_entry(&bed, "upcoming-maintenance", node).with(window.clone())).await?;
    }
    waits_for(&bed, "window", "window", "held by budget").await?;
    gcp.publish(log_entry(&bed, "upcoming-maintenance-completed", "window")).await?;

    for node in &nodes[..3] {
        bed.record_in(node, "Cancelled").await?;
        unmarked(&bed, node).await?;
    }
    lifeboat.metric_reaches(r#"notices_total{source="pubsub",result="duplicate"}"#, 3.0).await?;
    assert_eq!((bed.list(RECORDS).await?.len(), bed.fleet.count(|pod| pod.asked_at.is_some())), (3, 0));

    bed.fleet.set_power("suspended", Power::Hibernated);
    bed.fleet.change("lost-project", |machine| (machine.hidden, machine.kubelet_runs) = (true, false));
    for node in &nodes[4..] {
        gcp.publish(log_entry(&bed, "host-error", node)).await?;
    }
    for node in &nodes[4..] {
        bed.record_in(node, "NeedsFence").await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_source_failing_shows_and_leaves_the_other_working() -> Result<()> {
    let (bed, mut gcp) = on_gcp(&["gce", "sick"]).await?;
    bed.fleet.add_all(&["ec2"], Platform::Ec2).await?;
    let missing = ["--pubsub-subscription=projects/demo-project/subscriptions/typo"];
    let mistaken = bed.lifeboat().cloud(gcp.environment()).flags(&missing).leading().await?;
    mistaken.logs("does not exist: check --pubsub-subscription").await?;
    mistaken.signal("TERM")?;
    let policy = "unhealthyConditions: [{type: Broken, status: 'True', for: 0}]\nrules: [{repair: true}]";
    let lifeboat =
        bed.lifeboat().cloud([gcp.environment(), bed.aws.environment()].concat()).policy(policy)?.leading().await?;
    lifeboat.metric_reaches("source_up", 2.0).await?;

    gcp.stop_pubsub();
    lifeboat.logs("is unreachable").await?;
    assert_eq!(lifeboat.metric(r#"source_up{source="pubsub"}"#).await, 0.0);
    bed.warn("ec2", 120);
    bed.record_in("ec2", "Drained").await?;

    bed.aws.calls.set_fault("ReceiveMessage", Some(Fault::Hang));
    gcp.start_pubsub(&bed).await?;
    gcp.publish("not json").await?;
    gcp.publish(log_entry(&bed, "stop-first", "gce")).await?;
    bed.record_in("gce", "Drained").await?;
    lifeboat.metric_reaches(r#"source_up{source="pubsub"}"#, 1.0).await?;
    assert_eq!(lifeboat.metric(r#"notices_total{source="pubsub",result="undecodable"}"#).await, 1.0);

    bed.fleet.set_condition("sick", "Broken", "True", "").await?;
    assert_eq!(bed.record_in("sick", "Completed").await?["status"]["ending"], "MachineOff");
    assert_eq!(gcp.calls.count("stop"), 1);
    Ok(())
}

#[tokio::test]
async fn a_server_that_accepts_connections_and_ends_every_call_in_unavailable_is_down() -> Result<()> {
    let (bed, gcp) = on_gcp(&["a"]).await?;
    let address = format!("127.0.0.1:{}", lifeboat_testbed::process::free_port());
    let outage = bed.plane.spawn("pstest", std::slice::from_ref(&address))?;
    until("it listens", async || outage.log().contains("unavailable")).await?;

    let lifeboat = bed.lifeboat().cloud(gcp.environment()).variable("PUBSUB_EMULATOR_HOST", &address).leading().await?;

    assert_has(&doctor_says(&bed, "the service is having an outage").await?.stdout, "FAIL  subscription");
    assert_eq!(lifeboat.metric("source_up").await, 0.0);
    Ok(())
}
