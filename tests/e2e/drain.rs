//! The drain rules.

use lifeboat_testbed::cloud::moto::Moto;

use crate::prelude::*;

/// The API server's count of pod lists that it read from etcd and not from its cache.
async fn pod_scans(bed: &Testbed) -> Result<String> {
    let metrics = bed.text("/metrics").await?;
    let is_count = |line: &&str| line.starts_with("apiserver_storage_list_total") && line.contains("pods\"");
    Ok(metrics.lines().find(is_count).expect("the server counts them").to_owned())
}

#[tokio::test]
async fn a_spot_warning_on_moto_drains_110_pods_and_leaves_what_should_stay() -> Result<()> {
    let bed = Testbed::with_nodes(&["other"]).await?;
    let moto = Moto::start(&bed).await?;
    moto.add_node(&bed, "victim").await?;
    let mirror = pod("static", "victim").annotated("kubernetes.io/config.mirror", "hash");
    run_pods(&bed, pods("victim", 110).chain([mirror, pod("bystander", "other"), daemon_set("agent")])).await?;
    bed.fleet.serving(2, |pod| pod.app == "agent").await?;
    let _lifeboat = bed.lifeboat().cloud(moto.environment()).leading().await?;

    let warning = notices::spot_warning(&bed.fleet.instance_id("victim"), 120);
    moto.send(&warning).await?;
    let record = bed.record_in("victim", "Drained").await?;

    assert_eq!(outcomes(&record, "Stopped"), 110);
    let issued = time(&serde_json::from_str::<Value>(&warning)?["time"]);
    assert_eq!(time(&record["status"]["deadline"]).duration_since(issued).as_secs(), 120);
    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some()), 110, "static, DaemonSet and other nodes' pods stay");

    bed.fleet.set_power("victim", Power::Terminated);
    moto.terminate(&bed.fleet.instance_id("victim")).await?;
    moto.send(&notices::terminated(&bed.fleet.instance_id("victim"))).await?;
    assert_eq!(bed.record_in("victim", "Completed").await?["status"]["ending"], "MachineOff");
    Ok(())
}

/// Warns a node that has these pods, and waits until it is drained.
async fn drained(pods: impl IntoIterator<Item = Value>) -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, pods).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 120);
    bed.record_in("victim", "Drained").await?;
    Ok((bed, lifeboat))
}

/// Such a list would make a drain's cost follow the cluster's pod count.
#[tokio::test]
async fn a_drain_reads_no_pod_list_from_etcd() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, pods("victim", 3)).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let scans_before = pod_scans(&bed).await?;

    bed.warn("victim", 120);
    bed.record_in("victim", "Drained").await?;

    assert_eq!(pod_scans(&bed).await?, scans_before);
    Ok(())
}

#[tokio::test]
async fn a_critical_pod_is_asked_once_the_others_have_gone() -> Result<()> {
    let critical = pod("critical", "victim").with_spec(json!({"priorityClassName": "system-node-critical"}));
    let (bed, _lifeboat) = drained([critical, pod("slowest", "victim").stops_in(3)]).await?;

    assert!(bed.fleet.first("critical").asked_at > bed.fleet.first("slowest").gone_at);
    Ok(())
}

#[tokio::test]
async fn a_drained_node_is_cordoned_and_out_of_the_load_balancers() -> Result<()> {
    let (bed, _lifeboat) = drained(pods("victim", 3)).await?;

    let node = bed.node("victim").await?;
    assert_eq!(node["spec"]["unschedulable"], true);
    assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"], "lifeboat");
    Ok(())
}

#[tokio::test]
async fn kubectl_shows_the_drain() -> Result<()> {
    let (bed, _lifeboat) = drained(pods("victim", 3)).await?;

    assert_eq!(bed.event("victim", "DrainFinished").await?, "3 pods: 3 stopped");
    let described = bed.plane.run("kubectl", &["describe", "node", "victim"]).await?.success()?;
    assert_has(&described, "Interruption: EC2 spot interruption (terminate); deadline 20");
    assert_has(&described, "DrainFinished");
    let table = bed.plane.run("kubectl", &["get", "nodedrains"]).await?.success()?;
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..8], ["NAME", "NODE", "CAUSE", "PHASE", "PODS", "LEFT", "DEADLINE", "AGE"]);
    assert_eq!(words[9..13], ["victim", "Interruption", "Drained", "0"]);
    Ok(())
}

#[tokio::test]
async fn the_one_slow_pod_of_thirty_is_the_only_one_named() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    bed.fleet.place(&["victim"], 1, [stateful_set("slow").grace(3).stops_in(60)]).await?;
    run_pods(&bed, pods("victim", 29).map(|pod| pod.stops_in(1))).await?;
    let lifeboat = bed.lifeboat().flags(&["--log-format=json"]).leading().await?;

    bed.warn("victim", 120);
    let record = bed.record_in("victim", "Drained").await?;

    assert_eq!((outcomes(&record, "Stopped"), outcomes(&record, "Overran")), (29, 1));
    assert_eq!(entry(&record, "slow-0")["outcome"], "Overran");
    assert_eq!(entry(&record, "slow-0")["workload"], "StatefulSet/slow");
    assert_eq!(bed.event("victim", "DrainFinished").await?, "30 pods: 29 stopped, 1 overran (default/slow-0)");
    assert_has(&bed.event("slow-0", "GraceOverrun").await?, "killed after its full 3 s of grace");
    assert_has(&bed.event("slow", "GraceOverrun").await?, "pod slow-0 on node victim");
    let lines: Vec<Value> = lifeboat.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let logged = |outcome: &'static str| lines.iter().filter(move |line| line["outcome"] == outcome);
    assert_eq!(logged("Stopped").count(), 29);
    assert_eq!(logged("Overran").map(|line| text(&line["pod"])).collect::<Vec<_>>(), ["slow-0"]);
    let series = r#"workload_problems_total{namespace="default",workload="StatefulSet/slow",outcome="Overran"}"#;
    assert_eq!(lifeboat.metric(series).await, 1.0);
    // The StatefulSet made another slow-0.
    bed.fleet.serving(1, |pod| pod.name == "slow-0" && pod.node == "other").await?;
    Ok(())
}

#[tokio::test]
async fn held_pods_leave_when_their_budget_opens_or_else_at_their_last_safe_moment() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    admit_only(&bed, ("pods/eviction", &["CREATE"]), "request.name != 'guarded'", "not now").await?;
    let held = ["opens", "shut", "double", "guarded"].map(|name| pod(name, "victim").grace(10));
    let annotated = pod("annotated", "victim").annotated("karpenter.sh/do-not-disrupt", true);
    let open = json!({"minAvailable": 0});
    let budgets = [
        shut_budget("opens"),
        shut_budget("shut"),
        budget("one", "double", open.clone()),
        budget("two", "double", open),
    ];
    run_pods(&bed, held.into_iter().chain(budgets).chain([annotated])).await?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}});
    until("the policy is enforced", async || {
        bed.post(&format!("{PODS}/guarded/eviction?dryRun=All"), &probe).await.is_err()
    })
    .await?;
    let lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 40);
    waits_for(&bed, "victim", "opens", "held by budget opens until").await?;
    bed.patch(&format!("{BUDGETS}/opens"), json!({"spec": {"minAvailable": 0}})).await?;
    let record = bed.record_in("victim", "Drained").await?;

    let before_deadline =
        |name| time(&record["status"]["deadline"]).duration_since(time(&entry(&record, name)["askedAt"])).as_secs_f64();
    for name in ["opens", "annotated"] {
        assert_eq!(entry(&record, name)["action"], "Evicted");
        assert!(before_deadline(name) > 15.0);
    }
    for (name, holder) in [("shut", "budget shut"), ("double", "budgets one and two"), ("guarded", "not now")] {
        assert_eq!(entry(&record, name)["action"], "Overridden");
        assert_has(text(&entry(&record, name)["blockedBy"]), holder);
        assert!(before_deadline(name) <= 15.0, "the margin and the pod's grace");
        assert_eq!(bed.fleet.first(name).grace, Some(10));
        assert_has(&bed.event(name, "BudgetOverridden").await?, holder);
    }
    assert_eq!(lifeboat.metric("budget_overrides_total").await, 3.0);
    Ok(())
}

#[tokio::test]
async fn writes_outlast_hung_admission_webhooks_that_the_api_server_ignores() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("web", "victim"), budget("web", "web", json!({"minAvailable": 0}))]).await?;
    // They are called in turn: a cordon takes 10 s, and an eviction 15 s.
    let hung = HungWebhooks::install(&bed, &[(10, &["nodes", "pods/eviction"]), (5, &["pods/eviction"])]).await?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
    hung.catch(async || bed.post(&format!("{PODS}/web/eviction?dryRun=All"), &probe).await).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 120);
    let record = bed.record_in("victim", "Drained").await?;

    assert_eq!(entry(&record, "web")["action"], "Evicted");
    assert_eq!(bed.node("victim").await?["spec"]["unschedulable"], true);
    Ok(())
}

#[tokio::test]
async fn the_first_request_carries_a_grace_that_fits_and_is_never_zero() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "late"]).await?;
    let graces = [("zero", "victim", 0), ("hour", "victim", 3600), ("own", "victim", 30), ("floor", "late", 3600)];
    run_pods(&bed, graces.map(|(name, node, grace)| pod(name, node).grace(grace).stops_in(1))).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 120);
    bed.warn("late", 2);
    let record = bed.record_in("victim", "Drained").await?;
    bed.record_in("late", "Drained").await?;

    let grace = |name| bed.fleet.first(name).grace.unwrap();
    assert_eq!((grace("zero"), grace("own"), grace("floor")), (1, 30, 10));
    assert!((60..=115).contains(&grace("hour")), "{}", grace("hour"));
    assert_eq!(entry(&record, "hour")["graceWanted"], 3600);
    assert_eq!(entry(&record, "hour")["graceGiven"], grace("hour"));
    Ok(())
}

#[tokio::test]
async fn a_pod_recreated_under_the_same_name_is_untouched() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    run_pods(&bed, [pod("twin", "victim").grace(10), shut_budget("twin")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 25);
    let record = waits_for(&bed, "victim", "twin", "held by budget").await?;

    bed.delete(&format!("{PODS}/twin")).await?;
    until("the first twin is gone", async || bed.pod("twin").await.is_err()).await?;
    run_pods(&bed, [pod("twin", "other")]).await?;
    until("the deadline has passed", async || from_now(0) > time(&record["status"]["deadline"])).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(bed.fleet.asked_on("other"), 0);
    assert!(!bed.pod("twin").await?.to_string().contains("DisruptionTarget"));
    Ok(())
}

#[tokio::test]
async fn an_eviction_in_flight_spares_a_newcomer_of_the_same_name() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    run_pods(&bed, [pod("twin", "victim")]).await?;
    let hung = HungWebhooks::install(&bed, &[(30, &["pods/eviction"])]).await?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "twin"}});
    hung.catch(async || bed.post(&format!("{PODS}/twin/eviction?dryRun=All"), &probe).await).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 120);

    let eviction = hung.hold_next().await?;
    bed.delete(&format!("{PODS}/twin")).await?;
    until("the first twin is gone", async || bed.pod("twin").await.is_err()).await?;
    run_pods(&bed, [pod("twin", "other").stops_in(30)]).await?;
    drop(eviction);

    bed.record_in("victim", "Drained").await?;
    assert_eq!(bed.pod("twin").await?["metadata"]["deletionTimestamp"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn late_pods_are_drained_but_not_chased_and_a_finalizer_is_named() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let clinging = deployment("clinging", 1).annotated("lifeboat.sh/replace-first", false);
    bed.fleet.place(&["victim"], 1, [clinging.with_spec(json!({"tolerations": [{"operator": "Exists"}]}))]).await?;
    run_pods(&bed, [pod("kept", "victim").with(json!({"metadata": {"finalizers": ["example.com/keep"]}}))]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    // Creation times are whole seconds, so a pod from the drain's first second would count as late itself.
    pause(1.0).await;
    bed.apply(node_drain("by-hand", "victim")).await?;
    bed.record_in("victim", "Stuck").await?;

    bed.apply(pod("late", "victim")).await?;
    until("the late pod is gone", async || bed.fleet.count(|pod| pod.name == "late" && pod.gone_at.is_some()) == 1)
        .await?;
    let is_done = |record: &Value| outcomes(record, "Stopped") == 2 && record["status"]["phase"] == "Stuck";
    let record =
        eventually("it is recorded", 60, async || bed.records("victim").await.ok()?.pop().filter(is_done)).await?;

    assert_eq!(entry(&record, "late")["action"], "Evicted");
    assert_eq!(entry(&record, "kept")["outcome"], "Stuck");
    assert_eq!(entry(&record, "kept")["reason"], "held by finalizer example.com/keep");
    assert_eq!(bed.fleet.count(|pod| pod.app == "clinging"), 2);
    assert_has(&record.to_string(), "it tolerates the cordon, so its replacement was placed on this node again");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_drain_leaves_no_mark_and_is_not_revived() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "cordoned", "unseen"]).await?;
    let nodes = ["victim", "cordoned", "unseen"];
    run_pods(&bed, nodes.map(|node| pod(node, node).app("held")).into_iter().chain([shut_budget("held")])).await?;
    bed.cordon("cordoned", true).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    let warnings = nodes.map(|node| bed.warn(node, 120));
    let mut records = Vec::new();
    for node in nodes {
        records.push(path_of(&waits_for(&bed, node, node, "held by budget").await?));
    }

    bed.delete(&records[0]).await?;
    bed.delete(&records[1]).await?;
    unmarked(&bed, "victim").await?;
    bed.event("cordoned", "NodeReleased").await?;
    // The last one is deleted while no controller runs, and every message comes again.
    lifeboat.signal("TERM")?;
    lifeboat.logs("handed over").await?;
    bed.delete(&records[2]).await?;
    warnings.iter().for_each(|warning| bed.aws.send(warning));
    let successor = bed.lifeboat().leading().await?;
    successor.metric_reaches(r#"notices_total{source="sqs",result="duplicate"}"#, 3.0).await?;

    unmarked(&bed, "unseen").await?;
    assert!(!bed.is_marked("victim").await);
    let cordoned = bed.node("cordoned").await?;
    assert_eq!(cordoned["spec"]["unschedulable"], true, "someone else's cordon stays");
    assert!(!cordoned["metadata"]["annotations"].to_string().contains("lifeboat"));
    assert!(bed.list(RECORDS).await?.iter().all(|record| record["status"]["phase"] == "Cancelled"));
    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some()), 0);
    Ok(())
}

#[tokio::test]
async fn a_record_written_by_hand_is_validated_and_never_overrides_without_a_deadline() -> Result<()> {
    let bed = Testbed::with_nodes(&["worker"]).await?;
    let annotated = pod("annotated", "worker").annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", false);
    run_pods(&bed, [pod("free", "worker"), pod("held", "worker"), annotated, shut_budget("held")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    for spec in [json!({"nodeName": ""}), json!({"deadline": "tomorrow"}), json!({"deadline": "9999-12-31T23:59:59Z"})]
    {
        assert!(bed.apply(node_drain("bad", "worker").with(json!({"spec": spec}))).await.is_err(), "{spec}");
    }
    bed.apply_all([node_drain("first", "worker"), node_drain("typo", "wroker")]).await?;
    waits_for(&bed, "worker", "held", "held by budget held").await?;
    waits_for(&bed, "worker", "annotated", "held by annotation cluster-autoscaler").await?;
    assert!(bed.patch(&format!("{RECORDS}/first"), json!({"spec": {"nodeName": "other"}})).await.is_err());
    assert_eq!(bed.record_in("wroker", "Cancelled").await?["status"]["ending"], "NoSuchNode");
    assert_eq!(bed.fleet.asked_on("worker"), 1);

    // The oldest record acts for both, under the second one's deadline.
    bed.apply(node_drain("second", "worker").with(json!({"spec": {"deadline": from_now(12)}}))).await?;
    let drained = |records: Vec<Value>| records.iter().all(|record| record["status"]["phase"] == "Drained");
    until("both are drained", async || bed.records("worker").await.is_ok_and(drained)).await?;
    assert_eq!(entry(&bed.get(&format!("{RECORDS}/first")).await?, "held")["action"], "Overridden");

    bed.delete(&format!("{RECORDS}/first")).await?;
    pause(2.0).await;
    assert!(bed.is_marked("worker").await);
    bed.delete(&format!("{RECORDS}/second")).await?;
    unmarked(&bed, "worker").await?;
    Ok(())
}

#[tokio::test]
async fn a_machine_that_outlives_its_deadline_is_released() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let _lifeboat = bed.lifeboat().policy("rules: [{releaseAfter: 5}]")?.leading().await?;
    bed.warn("victim", 8);
    bed.record_in("victim", "Drained").await?;
    assert_eq!(bed.record_in("victim", "Completed").await?["status"]["ending"], "Outlived");
    unmarked(&bed, "victim").await
}

#[tokio::test]
async fn a_dry_run_reports_and_changes_nothing() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    // With the right to write, so that only the binary stands in the way.
    bed.apply_all(render_chart(&[]).await?.into_iter().filter(|object| object["kind"] != "Deployment")).await?;
    let leases = json!({"rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]});
    bed.patch("/apis/rbac.authorization.k8s.io/v1/namespaces/lifeboat/roles/lifeboat", leases).await?;
    bed.fleet.add_all(&["victim", "hooked", "dead"], Platform::Ec2).await?;
    bed.fleet.place(&["victim"], 1, [deployment("single", 1)]).await?;
    run_pods(&bed, [pod("free", "victim"), pod("held", "victim"), pod("lost", "dead"), shut_budget("held")]).await?;
    let dry = bed.lifeboat().variable("LIFEBOAT_DRY_RUN", "true").leading().await?;
    let _live = bed.lifeboat().cloud(Vec::new()).leading().await?;

    bed.warn("victim", 120);
    bed.aws.begin_hook("asg-terminate-direct", &bed.fleet.instance_id("hooked"));
    bed.fleet.set_power("dead", Power::Terminated);
    let record = bed.record_in("victim", "Reported").await?;
    bed.record_in("hooked", "Reported").await?;
    assert_eq!(entry(&bed.record_in("dead", "Reported").await?, "lost")["reason"], "would be force-deleted");

    assert_eq!(entry(&record, "free")["reason"], "would be evicted with 30 s of grace");
    assert_eq!(entry(&record, "single")["reason"], "would be replaced first");
    assert_has(text(&entry(&record, "held")["reason"]), "would wait: held by budget held until");
    assert_has(&bed.event("victim", "DryRun").await?, "would cordon the node and move 3 pods");
    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some() || pod.detached), 0);
    assert!(bed.fleet.lock().cordoned_at.iter().all(|(node, _)| node != "victim"));
    assert!(!bed.is_marked("hooked").await && !bed.is_marked("dead").await);
    assert_eq!(
        bed.aws.calls.count("CompleteLifecycleAction") + bed.aws.calls.count("RecordLifecycleActionHeartbeat"),
        0
    );
    assert_eq!(dry.metric("leader").await, 1.0);
    Ok(())
}

#[tokio::test]
async fn only_lifeboats_own_old_and_surplus_records_are_removed() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let finished = |name: &str, manager: &str, age: i64| {
        let digest = json!({"node": "gone", "finishedAt": from_now(-age)}).to_string();
        let labels = json!({"lifeboat.sh/finished": "true", "app.kubernetes.io/managed-by": manager});
        node_drain(name, "gone")
            .with(json!({"metadata": {"labels": labels, "annotations": {"lifeboat.sh/digest": digest}}}))
    };
    let eight_days = 8 * 24 * 3600;
    bed.apply_all([finished("expired", "lifeboat", eight_days), finished("by-hand", "kubectl", eight_days)]).await?;
    bed.apply_all([finished("oldest", "lifeboat", 7200)]).await?;
    let exists = async |name: &str| bed.get(&format!("{RECORDS}/{name}")).await.is_ok();
    let _lifeboat = bed.lifeboat().leading().await?;
    until("the expired record is gone", async || !exists("expired").await).await?;
    assert!(exists("oldest").await);

    bed.apply_all((0..2000).map(|index| finished(&format!("recent-{index}"), "lifeboat", 60))).await?;
    until("the oldest record is gone", async || !exists("oldest").await).await?;
    assert!(exists("by-hand").await && exists("recent-0").await);
    Ok(())
}
