//! Dead nodes never hold a pod, and live ones are never forced.

use std::time::Duration;

use lifeboat_testbed::cloud::fence::{FenceWebhook, TOKEN};

use crate::prelude::*;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

/// Attaches what the controller manager asks for, as a CSI driver would.
pub async fn attach_volumes(bed: &Testbed, node: &str, volume: &str) -> Result<String> {
    let on_node =
        async || bed.list(ATTACHMENTS).await.ok()?.into_iter().find(|found| found["spec"]["nodeName"] == node);
    let attachment = eventually(&format!("a volume is to be attached to {node}"), 120, on_node).await?;
    let path = format!("{ATTACHMENTS}/{}", text(&attachment["metadata"]["name"]));
    bed.patch(&format!("{path}/status"), json!({"status": {"attached": true}})).await?;
    let in_use = json!({"status": {"volumesInUse": [format!("kubernetes.io/csi/disk.testbed.example^{volume}")]}});
    bed.patch(&format!("{NODES}/{node}/status"), in_use).await?;
    until("the Node lists it", async || bed.node(node).await.is_ok_and(|n| n["status"]["volumesAttached"].is_array()))
        .await?;
    Ok(path)
}

#[tokio::test]
async fn a_machine_that_dies_mid_drain_with_its_node_deleted_loses_no_pod_from_the_record() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "sudden", "other"]).await?;
    run_pods(&bed, pods("victim", 45).map(|pod| pod.grace(100).stops_in(100)).chain(pods("sudden", 2))).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 120);
    until("all are asked", async || bed.fleet.asked_on("victim") == 45).await?;
    pause(3.0).await;

    for node in ["victim", "sudden"] {
        bed.fleet.set_power(node, Power::Terminated);
        bed.delete(&format!("{NODES}/{node}")).await?;
    }
    let record = bed.record_in("victim", "Completed").await?;

    assert_eq!(outcomes(&record, "Lost"), 45);
    assert!(items(&record["status"]["pods"]).iter().all(|pod| pod["action"] == "ForceDeleted"));
    assert_eq!(outcomes(&bed.record_in("sudden", "Completed").await?, "Lost"), 2);
    assert!(bed.list(PODS).await?.is_empty());
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("victim")));
    queue_is_empty(&bed).await?;
    assert_eq!(bed.records("victim").await?.len(), 1, "late news of the machine starts no other drain");
    assert_has(&bed.event("victim", "DrainFinished").await?, "45 pods: 45 lost");
    assert_has(
        &bed.cli(&["explain", "victim"]).await?.success()?,
        "still there when the machine went; removed after proof",
    );
    Ok(())
}

#[tokio::test]
async fn a_force_gives_way_to_the_pod_collector_whose_delete_would_hit_the_replacement() -> Result<()> {
    // The real collector waits for the node to be marked unreachable, so the test can play its part.
    let bed = Testbed::start(Options { node_grace: Duration::from_secs(600), ..Options::default() }).await?;
    bed.fleet.add_all(&["victim", "other"], Platform::Ec2).await?;
    bed.fleet.place(&["victim"], 1, [stateful_set("db")]).await?;
    let (path, hung) = (format!("{PODS}/db-0"), HungWebhooks::install(&bed, &[(30, &["pods"])]).await?);
    let (dry_run, label) = (format!("{path}?dryRun=All"), json!({"metadata": {"labels": {"probe": "yes"}}}));
    hung.catch(async || bed.patch(&dry_run, label.clone()).await).await?;
    bed.fleet.set_power("victim", Power::Terminated);
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("victim")));
    let force = hung.hold_next().await?;
    bed.patch(&format!("{path}/status"), json!({"status": {"phase": "Failed"}})).await?;
    drop((force, hung));
    waits_for(&bed, "victim", "db-0", "it has ended, and Kubernetes is about to remove it").await?;
    bed.send("DELETE", &path, "application/json", &json!({"gracePeriodSeconds": 0})).await?;

    let record = bed.record_in("victim", "Completed").await?;
    assert_ne!(entry(&record, "db-0")["action"], "ForceDeleted");
    assert_eq!(entry(&record, "db-0")["outcome"], "Lost");
    moves_off(&bed, "db", "victim").await?;
    Ok(())
}

#[tokio::test]
async fn a_machine_that_stops_unannounced_is_freed_and_cleaned_when_it_returns() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    let workloads = [
        stateful_set("db").grace(3600).claiming("data"),
        stateful_set("leaving").grace(3600).stops_in(3600),
        job("batch"),
    ];
    bed.fleet.place(&["victim"], 3, volume("data").into_iter().chain(workloads).chain([shut_budget("db")])).await?;
    let attachment = attach_volumes(&bed, "victim", "data").await?;
    bed.delete(&format!("{PODS}/leaving-0")).await?;
    let theirs = json!({"key": "example.com/theirs", "effect": "PreferNoSchedule"});
    let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "theirs"});
    bed.patch(&format!("{NODES}/victim"), json!({"metadata": {"labels": labels}, "spec": {"taints": [theirs]}}))
        .await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.fleet.set_power("victim", Power::Stopped);
    for app in ["db", "leaving", "batch"] {
        moves_off(&bed, app, "victim").await?;
    }
    let record = bed.record_in("victim", "Completed").await?;

    assert_eq!((outcomes(&record, "Lost"), &record["status"]["cause"]), (3, &json!("Unreachable")));
    assert_eq!(record["status"]["proof"]["witness"], "Cloud");
    assert!(is_tainted(&bed, "victim").await?);
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("victim")));
    queue_is_empty(&bed).await?;
    assert_eq!(bed.records("victim").await?.len(), 1, "late news of the machine starts no other drain");
    until("the volume is released", async || bed.get(&attachment).await.is_err()).await?;
    attach_volumes(&bed, "other", "data").await?;
    assert_eq!(bed.get("/apis/batch/v1/namespaces/default/jobs/batch").await?["status"]["failed"], Value::Null);

    bed.fleet.start_kubelet("victim").await?;
    bed.event("victim", "NodeReleased").await?;
    let node = bed.node("victim").await?;
    assert!(!is_tainted(&bed, "victim").await? && node["spec"]["unschedulable"] != true);
    assert!(items(&node["spec"]["taints"]).contains(&theirs));
    assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"], "theirs");
    Ok(())
}

#[tokio::test]
async fn without_proof_only_safe_pods_move_until_repair_powers_the_machine_off() -> Result<()> {
    let bed = Testbed::with_nodes(&["silent", "a", "b"]).await?;
    let patient = json!({"tolerations": [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 900}]});
    let moving = [
        deployment("web", 1),
        deployment("budgeted", 1),
        job("opted").annotated("lifeboat.sh/move-without-proof", true),
    ];
    let staying = [
        stateful_set("db").grace(0),
        job("batch"),
        deployment("recreate", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        deployment("writer", 1).claiming("data"),
        deployment("patient", 1).with_spec(patient),
    ];
    let budgets = [budget("budgeted", "budgeted", json!({"minAvailable": 1}))];
    bed.fleet.place(&["silent"], 8, volume("data").into_iter().chain(moving).chain(staying).chain(budgets)).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    pause(5.0).await;

    bed.fleet.stop_kubelet("silent");
    // Kubernetes calls the pod unready only as it gives the node up. An eviction in the moment before the budget has
    // counted that would pass, with no need to detach the pod.
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    bed.patch_lists(&format!("{PODS}/{}/status", bed.fleet.first("budgeted").name), unready).await?;
    let is_short = async || bed.list(BUDGETS).await.is_ok_and(|all| all[0]["status"]["currentHealthy"] == 0);
    until("the budget has counted the pod as unready", is_short).await?;
    moves_off(&bed, "web", "silent").await?;
    moves_off(&bed, "budgeted", "silent").await?;
    assert_has(
        &bed.event("silent", "NeedsFence").await?,
        &format!("--force --instance-ids {}", bed.fleet.instance_id("silent")),
    );
    until("three pods are asked", async || bed.fleet.asked_on("silent") == 3).await?;
    let record = waits_for(&bed, "silent", "budgeted", "its kubelet is silent").await?;

    assert!(bed.fleet.first("budgeted").detached);
    assert_eq!(entry(&record, "budgeted")["action"], "Evicted");
    for app in ["db", "batch", "recreate", "writer", "patient"] {
        assert_eq!((bed.fleet.first(app).asked_at, &entry(&record, app)["outcome"]), (None, &json!("Stuck")), "{app}");
    }
    assert!(!is_tainted(&bed, "silent").await? && bed.aws.calls.count("StopInstances") == 0);
    lifeboat.metric_reaches("nodes_needing_fence", 1.0).await?;

    lifeboat.signal("TERM")?;
    let repairing =
        bed.lifeboat().policy("rules: [{causes: [Unreachable], repair: true, repairAfter: 1s}]")?.leading().await?;
    moves_off(&bed, "db", "silent").await?;
    assert_eq!(bed.fleet.machine("silent").power, Power::Stopped);
    assert_eq!(outcomes(&bed.record_in("silent", "Completed").await?, "Lost"), 8);
    assert_eq!(repairing.metric("repairs_total").await, 1.0);
    Ok(())
}

/// A node that no cloud knows, under a policy that leaves it to an operator.
async fn on_metal() -> Result<(Testbed, Replica)> {
    let bed = Testbed::start(Options::default()).await?;
    bed.fleet.add_all(&["metal", "other"], Platform::Metal).await?;
    let scratch = json!({"volumes": [{"name": "scratch", "hostPath": {"path": "/scratch"}}]});
    bed.fleet.place(&["metal"], 2, [stateful_set("db").with_spec(scratch), deployment("web", 1)]).await?;
    let lifeboat = bed.lifeboat().cloud(Vec::new()).policy("unreachableDelay: 1h")?.leading().await?;
    Ok((bed, lifeboat))
}

async fn switch_off(bed: &Testbed, node: &str) -> Result<()> {
    bed.fleet.set_power(node, Power::Stopped);
    until("it is unreachable", async || bed.fleet.lock().unreachable_at.contains_key(node)).await
}

#[tokio::test]
async fn a_node_that_heartbeats_cannot_be_fenced() -> Result<()> {
    let (bed, _lifeboat) = on_metal().await?;

    let refused = bed.cli(&["fence", "metal", "--yes", &person(&bed, "fence").await?]).await?;

    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, "metal still heartbeats");
    Ok(())
}

#[tokio::test]
async fn a_fence_without_the_role_or_a_confirmation_changes_nothing() -> Result<()> {
    let (bed, _lifeboat) = on_metal().await?;
    let (drainer, fencer) = (person(&bed, "drain").await?, person(&bed, "fence").await?);
    switch_off(&bed, "metal").await?;

    assert_has(&bed.cli(&["fence", "metal", "--yes", &drainer]).await?.stderr, "needs the lifeboat-fence role");
    assert_has(&bed.cli(&["fence", "metal", &fencer]).await?.stderr, "repeat with --yes");
    pause(2.0).await;
    assert!(bed.list(RECORDS).await?.is_empty() && !bed.is_marked("metal").await, "the policy's delay has not passed");
    Ok(())
}

#[tokio::test]
async fn an_operator_with_the_fence_role_frees_a_node_that_no_cloud_knows() -> Result<()> {
    let (bed, _lifeboat) = on_metal().await?;
    let fencer = person(&bed, "fence").await?;
    switch_off(&bed, "metal").await?;

    let fenced = bed.cli(&["fence", "metal", "--yes", &fencer]).await?;
    assert_has(&fenced.stderr, "default/db-0 has a local volume");
    assert_has(&fenced.success()?, "2 lost");
    moves_off(&bed, "db", "metal").await?;
    let status = &bed.record_in("metal", "Completed").await?["status"];
    assert_eq!(
        (text(&status["proof"]["witness"]), text(&status["fence"]["by"])),
        ("Operator", "system:serviceaccount:default:fence")
    );
    Ok(())
}

#[tokio::test]
async fn the_fence_webhook_gives_proof_and_repairs_under_the_cap() -> Result<()> {
    let bed = Testbed::start(Options::default()).await?;
    let nodes = ["off", "hung-1", "hung-2", "other"];
    bed.fleet.add_all(&nodes, Platform::Metal).await?;
    for node in &nodes[..3] {
        bed.fleet.place(&[node], 1, [stateful_set(node)]).await?;
        // Keeps the other victims' pods off it.
        bed.cordon(node, true).await?;
    }
    let webhook = FenceWebhook::start(&bed, &nodes).await?;
    let wrong = format!("--fence-webhook-token-file={}", bed.plane.write("wrong-token", "wrong")?);
    bed.lifeboat()
        .cloud(Vec::new())
        .flags(&[&webhook.flags[0], &wrong])
        .spawn()
        .await?
        .logs("refused the token")
        .await?;
    let policy =
        format!("{NO_BRAKE}maxRepairsPerHour: 1\nrules: [{{causes: [Unreachable], repair: true, repairAfter: 0}}]");
    let lifeboat = bed
        .lifeboat()
        .cloud(Vec::new())
        .flags(&webhook.flags)
        .flags(&["--log-level=debug"])
        .policy(&policy)?
        .leading()
        .await?;
    pause(5.0).await;

    bed.fleet.set_power("off", Power::Stopped);
    bed.fleet.stop_kubelet("hung-1");
    moves_off(&bed, "off", "off").await?;
    assert_eq!(bed.record_in("off", "Completed").await?["status"]["proof"]["witness"], "Webhook");
    bed.fleet.stop_kubelet("hung-2");
    moves_off(&bed, "hung-1", "hung-1").await?;

    assert_has(
        text(&bed.record_in("hung-2", "NeedsFence").await?["status"]["message"]),
        "reads the machine as running",
    );
    let capped = |records: Vec<Value>| text(&records[0]["status"]["message"]).contains("hourly cap");
    until("the record names the cap", async || bed.records("hung-2").await.is_ok_and(capped)).await?;
    assert_eq!((bed.fleet.machine("hung-1").power, bed.fleet.machine("hung-2").power), (Power::Stopped, Power::On));
    assert!(!lifeboat.log().contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn nothing_short_of_proof_leads_to_force() -> Result<()> {
    let nodes = ["untrue", "elsewhere", "hibernated", "restarts", "unreadable"];
    let bed = Testbed::with_nodes(&nodes).await?;
    let pods = nodes.map(|node| pod(node, node).app("db").grace(600).stops_in(600));
    run_pods(&bed, pods.into_iter().chain([shut_budget("db")])).await?;
    let lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;
    pause(5.0).await;

    bed.fleet.change("elsewhere", |machine| (machine.hidden, machine.kubelet_runs) = (true, false));
    bed.fleet.set_power("hibernated", Power::Hibernated);
    bed.fleet.change("restarts", |machine| machine.restarts_when_read = true);
    bed.fleet.set_power("restarts", Power::Stopped);
    for node in ["untrue", "elsewhere"] {
        bed.aws.send(&notices::terminated(&bed.fleet.instance_id(node)));
    }
    for node in ["elsewhere", "hibernated", "restarts"] {
        bed.record_in(node, "NeedsFence").await?;
    }
    bed.aws.calls.set_fault("DescribeInstances", Some(Fault::Error));
    bed.fleet.set_power("unreadable", Power::Terminated);
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id("unreadable")));
    lifeboat.logs("RequestLimitExceeded").await?;
    bed.aws.calls.set_fault("DescribeInstances", Some(Fault::Hang));
    lifeboat.logs("timeout").await?;
    bed.record_in("unreadable", "NeedsFence").await?;

    for node in nodes {
        assert!(bed.pod(node).await.is_ok() && !is_tainted(&bed, node).await?, "{node}");
    }
    assert_eq!(bed.fleet.asked_on("untrue"), 0, "a message alone overrides no budget");
    bed.aws.calls.set_fault("DescribeInstances", None);
    assert_eq!(outcomes(&bed.record_in("unreadable", "Completed").await?, "Lost"), 1);
    Ok(())
}

#[tokio::test]
async fn the_brake_shows_in_an_event_and_in_the_metrics() -> Result<()> {
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let bed = Testbed::with_nodes(&nodes).await?;
    let lifeboat = bed.lifeboat().leading().await?;

    nodes[..4].iter().for_each(|node| bed.fleet.stop_kubelet(node));

    lifeboat.metric_reaches("brake_engaged", 1.0).await?;
    lifeboat.metric_reaches("silent_nodes", 4.0).await?;
    bed.event("lifeboat", "BrakeEngaged").await.map(drop)
}

/// The kubelet of `hung` has stopped, and EC2 reads its machine as running. Its one pod waits for proof.
async fn hung_node() -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_nodes(&["hung", "other"]).await?;
    run_pods(&bed, [pod("db", "hung")]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.fleet.stop_kubelet("hung");
    bed.record_in("hung", "NeedsFence").await?;
    Ok((bed, lifeboat))
}

#[tokio::test]
async fn fence_says_so_when_the_cloud_reads_the_machine_as_on() -> Result<()> {
    let (bed, _lifeboat) = hung_node().await?;

    let refused = bed.cli(&["fence", "hung", "--yes", &person(&bed, "fence").await?]).await?;

    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, "reads the machine of hung as on");
    Ok(())
}

#[tokio::test]
async fn a_fence_that_overrules_a_wrong_witness_frees_each_pod_and_counts_it_once() -> Result<()> {
    let (bed, lifeboat) = hung_node().await?;
    bed.fleet.change("hung", |machine| machine.misreported_as = Some(Power::On));
    bed.fleet.set_power("hung", Power::Stopped);

    let fenced = bed.cli(&["fence", "hung", "--yes", "--overrule-witness", "--reason=unplugged"]).await?.success()?;

    assert_has(&fenced, "the machine is off; 1 pod: 1 lost");
    assert_has(&bed.event("hung", "ProvenOff").await?, "fenced by admin (unplugged)");
    assert_eq!(lifeboat.metric("pod_outcomes_total").await, 1.0);
    Ok(())
}
