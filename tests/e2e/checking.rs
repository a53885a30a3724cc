//! `lifeboat check`, against what the API server and the scheduler really hold.

use lifeboat_testbed::rollouts::{self, rollout};

use crate::prelude::*;

/// Each workload at risk, with the kinds of its risks. Nearly every workload here has the note `Overlap`, which is left out.
fn risks(output: &Output) -> Result<Vec<String>> {
    let report: Value = serde_json::from_str(&output.stdout).map_err(|_| anyhow::anyhow!("{}", output.stderr))?;
    let with_kinds = |it: &Value| {
        let kinds: Vec<_> =
            items(&it["risks"]).iter().map(|risk| text(&risk["kind"])).filter(|kind| *kind != "Overlap").collect();
        (!kinds.is_empty()).then(|| format!("{} {}", text(&it["workload"]), kinds.join(",")))
    };
    Ok(items(&report["workloads"]).iter().filter_map(with_kinds).collect())
}

#[tokio::test]
async fn check_lists_what_would_break_by_workload_and_changes_nothing() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "clean"]).await?;
    let open = json!({"minAvailable": 0});
    let workloads = [
        deployment("fine", 1).grace(5),
        deployment("rescued", 1).grace(5),
        deployment("recreate", 1).grace(5).with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        stateful_set("slow").grace(300),
        stateful_set("shut").grace(5),
        stateful_set("double").grace(5),
    ];
    let never = json!({"maxUnavailable": 0});
    let budgets = [
        budget("shut", "shut", never.clone()),
        budget("rescued", "rescued", never),
        budget("one", "double", open.clone()),
        budget("two", "double", open),
    ];
    bed.fleet.place(&["node"], 6, workloads).await?;
    run_pods(&bed, budgets.into_iter().chain([pod("bare", "node").grace(5)])).await?;
    // More than one page of pods.
    bed.apply_all((0..260).map(|index| pod(&format!("a-{index}"), "unknown"))).await?;
    bed.fleet.lock().cordoned_at.clear();

    let output = bed.cli(&["check", "--notice", "30s", "-o", "json"]).await?;
    assert_eq!(output.code, Some(3));
    let expected = [
        "Deployment/recreate Downtime",
        "Pod/bare BarePod",
        "StatefulSet/double Downtime,SeveralBudgets",
        "StatefulSet/shut Downtime,BudgetNeverOpens",
        "StatefulSet/slow Downtime,GraceCut",
    ];
    assert_eq!(risks(&output)?, expected);
    assert_has(&bed.cli(&["check", "node", "--all"]).await?.stdout, "asks for 300 s of grace and can get 115 s");
    assert_has(&bed.cli(&["check", "clean"]).await?.success()?, "0 workloads at risk");
    assert!(bed.list(RECORDS).await?.is_empty() && !bed.is_marked("node").await);
    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some() || pod.detached), 0);
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_check_finds_no_room_for_is_one_that_the_scheduler_cannot_place() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    join_pool(&bed, "node", "old").await?;
    let shy = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "resident"}}});
    let [disk, claim] = volume("zonal");
    let in_old =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["old"]}]}]});
    let tolerant = |it: Value| it.with_spec(json!({"tolerations": [{"key": "team", "operator": "Exists"}]}));
    let workloads = [
        deployment("fits", 1).needing_cpus(2),
        deployment("large", 1).needing_cpus(40),
        deployment("pinned", 1).in_pool("old"),
        deployment("shy", 1).with_spec(
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [shy]}}}),
        ),
        stateful_set("zonal").claiming("zonal"),
    ];
    run_pods(
        &bed,
        [
            pod("resident", "spare").needing_cpus(30),
            disk.with(json!({"spec": {"nodeAffinity": {"required": in_old}}})),
            claim,
        ],
    )
    .await?;
    bed.fleet.place(&["node"], 6, workloads.map(tolerant).into_iter().chain([deployment("intolerant", 1)])).await?;
    bed.patch(&format!("{NODES}/spare"), json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}))
        .await?;

    let found = risks(&bed.cli(&["check", "node", "-o", "json"]).await?)?;

    let homeless =
        ["Deployment/intolerant", "Deployment/large", "Deployment/pinned", "Deployment/shy", "StatefulSet/zonal"];
    assert_eq!(found, homeless.map(|workload| format!("{workload} Downtime,NoRoom")));
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("node", 120);
    moves_off(&bed, "fits", "node").await?;
    let refused = async || {
        bed.list(PODS).await.is_ok_and(|all| json!(all).to_string().matches(r#""Unschedulable""#).count() == 5)
    };
    until("the scheduler has refused the five others", refused).await
}

#[tokio::test]
async fn a_node_at_its_limit_of_volumes_has_no_room_for_check_or_for_the_scheduler() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    let driver = json!({"name": "disk.testbed.example", "nodeID": "spare", "allocatable": {"count": 1}});
    bed.apply(cluster_object("storage.k8s.io/v1", "CSINode", "spare", json!({"drivers": [driver]}))).await?;
    // A claim that comes before its volume is bound only at the controller's next pass.
    for object in volume("resident").into_iter().chain(volume("db")) {
        bed.apply(object).await?;
    }
    run_pods(&bed, [pod("resident", "spare").claiming("resident")]).await?;
    bed.fleet.place(&["node"], 1, [stateful_set("db").claiming("db")]).await?;

    let said = bed.cli(&["check", "node", "-o", "json", &person(&bed, "drain").await?]).await?.stdout;

    assert_has(&said, "1 node with too little room for volumes of disk.testbed.example");
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("node", 120);
    let refused = async || bed.pod("db-0").await.is_ok_and(|it| it.to_string().contains("exceed max volume count"));
    until("the scheduler has refused it", refused).await
}

#[tokio::test]
async fn a_replacement_that_check_expects_to_preempt_is_one_that_the_scheduler_makes_room_for() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}});
    bed.apply(class.with(json!({"value": 100}))).await?;
    run_pods(&bed, [pod("filler", "spare").needing_cpus(60)]).await?;
    let web = deployment("web", 1).needing_cpus(10).with_spec(json!({"priorityClassName": "high"}));
    bed.fleet.place(&["node"], 1, [web]).await?;

    assert_eq!(risks(&bed.cli(&["check", "node", "-o", "json"]).await?)?, ["Deployment/web NoRoom"]);

    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("node", 120);
    moves_off(&bed, "web", "node").await
}

#[tokio::test]
async fn a_selector_takes_its_nodes_at_once() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b", "spare"]).await?;
    bed.fleet.place(&["a", "b"], 2, [spread_stateful_set("db", 2)]).await?;
    join_pool(&bed, "a", "spot").await?;
    join_pool(&bed, "b", "spot").await?;

    assert_eq!(risks(&bed.cli(&["check", "-o", "json"]).await?)?, [""; 0]);
    assert_eq!(risks(&bed.cli(&["check", "-l", "pool=spot", "-o", "json"]).await?)?, ["StatefulSet/db Downtime"]);
    Ok(())
}

#[tokio::test]
async fn a_slow_start_local_data_and_a_jobs_work_are_risks() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    let cache =
        deployment("cache", 1).claiming("none").with_spec(json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
    let workloads =
        [deployment("slow", 1).annotated(START_SECONDS, 16).grace(10), cache.grace(5), job("batch").grace(5)];
    bed.fleet.place(&["node"], 3, workloads).await?;

    let found = risks(&bed.cli(&["check", "node", "--notice", "30s", "-o", "json"]).await?)?;

    assert_eq!(found, ["Deployment/cache LocalData", "Deployment/slow Downtime,SlowStart", "Job/batch LostWork"]);
    Ok(())
}

#[tokio::test]
async fn someone_who_may_not_list_deployments_gets_the_same_answer() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    let recreate = deployment("recreate", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    bed.fleet
        .place(&["node"], 25, (1..25).map(|index| deployment(&format!("web-{index}"), 1)).chain([recreate]))
        .await?;

    for user in ["--context=testbed".to_owned(), person(&bed, "drain").await?] {
        assert_eq!(risks(&bed.cli(&["check", "-o", "json", &user]).await?)?, ["Deployment/recreate Downtime"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_rollout_is_judged_by_the_controllers_rights_and_not_by_the_users() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(&["node", "spare"], Platform::Ec2).await?;
    bed.fleet.place(&["node"], 1, rollouts::stand_in(&bed, rollout("web", 1)).await?).await?;
    assert_has(&bed.cli(&["check", "node"]).await?.success()?, "Other workloads: 1 not");

    let install =
        ["install", "lifeboat", "charts/lifeboat", "-n", NAMESPACE, "--set=replicas=0,fullnameOverride=lifeboat"];
    bed.plane.run("helm", &[&install[..], &["--set=nameOverride=drainer"]].concat()).await?.success()?;
    assert!(bed.cli(&["check", "node"]).await?.success()?.starts_with("0 workloads at risk"));

    lifeboat_testbed::chart::revoke(&bed, "rollouts").await?;
    assert_has(&bed.cli(&["check", "node"]).await?.stdout, "Downtime");
    Ok(())
}

#[tokio::test]
async fn a_gpu_that_no_node_lists_is_a_doubt_and_no_lack_of_room() -> Result<()> {
    let bed = Testbed::with_nodes(&["node", "spare"]).await?;
    let gpu = json!({"containers": [{"name": "app", "image": "app", "resources": {"limits": {"example.com/gpu": 1}}}]});
    // A kubelet admits such a pod only where a DRA driver serves the resource.
    bed.fleet
        .place(&["node"], 1, [deployment("train", 1).with_spec(gpu).with_spec(json!({"nodeName": "node"}))])
        .await?;

    let output = bed.cli(&["check", "node", "--all"]).await?;

    assert_has(&words(&output.stdout), "a device that a DRA driver may serve");
    assert!(!output.stdout.contains("NoRoom"), "{}", output.stdout);
    Ok(())
}
