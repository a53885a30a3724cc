//! `lifeboat check` as a gate in CI: what it fails on, and how much it prints.

use std::collections::BTreeSet;

use crate::prelude::*;

async fn exit_code(bed: &Testbed, flags: &[&str]) -> Result<Option<i32>> {
    Ok(bed.cli(&[&["check"], flags].concat()).await?.code)
}

fn with_tmp(workload: Value) -> Value {
    let container = json!({"name": "app", "image": "app", "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}]});
    workload.with_spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}], "containers": [container]}))
}

fn spread(app: &str, key: &str, replicas: usize) -> Value {
    let selector = json!({"matchLabels": {"app": app}});
    let rule =
        json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    deployment(app, replicas).with_spec(json!({"topologySpreadConstraints": [rule]}))
}

#[tokio::test]
async fn notes_fail_nothing_unless_they_are_asked_to() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b", "c"]).await?;
    bed.fleet.place(&["a", "b", "c"], 3, [with_tmp(spread("web", "kubernetes.io/hostname", 3))]).await?;

    let quiet = bed.cli(&["check", "--notice=30s"]).await?.success()?;
    assert!(words(&quiet).contains("1 with notes only") && !quiet.contains("LocalData"), "{quiet}");
    assert_has(&bed.cli(&["check", "--notice=30s", "--all"]).await?.success()?, "note LocalData");
    assert_eq!(exit_code(&bed, &["--fail-on=Downtime,localdata"]).await?, Some(3));
    assert_eq!(exit_code(&bed, &["--fail-on=Outage"]).await?, Some(2));
    Ok(())
}

#[tokio::test]
async fn a_workload_or_its_pods_can_accept_the_risks_that_they_name() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    bed.fleet
        .place(&["a"], 2, [stateful_set("db"), brittle_job("etl").annotated("lifeboat.sh/accept", "LostWork")])
        .await?;
    let accepting = async |kinds: &str| {
        let change = json!({"metadata": {"annotations": {"lifeboat.sh/accept": kinds}}});
        bed.patch("/apis/apps/v1/namespaces/default/statefulsets/db", change).await?;
        bed.cli(&["check"]).await
    };

    assert_eq!(accepting("LocalData, Downtime").await?.code, Some(0));
    let mistyped = accepting("Downtim").await?;
    assert!(
        mistyped.code == Some(3) && mistyped.stderr.contains("has Downtim in its annotation"),
        "{}",
        mistyped.stderr
    );
    Ok(())
}

#[tokio::test]
async fn the_selected_nodes_go_together_or_one_at_a_time() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b", "c"]).await?;
    bed.fleet.place(&["c"], 1, [stateful_set("elsewhere")]).await?;
    let both = spread("db", "kubernetes.io/hostname", 2).with(json!({"kind": "StatefulSet"})).in_pool("spot");
    tokio::try_join!(join_pool(&bed, "a", "spot"), join_pool(&bed, "b", "spot"))?;
    bed.fleet.place(&["a", "b"], 2, [both]).await?;

    assert_eq!(exit_code(&bed, &["-l=pool=spot"]).await?, Some(3));
    assert_eq!(exit_code(&bed, &["-l=pool=spot", "--one-at-a-time"]).await?, Some(0));
    Ok(())
}

/// Those that are all on the node that goes, with 25 pods in all.
fn workloads_of_the_victim() -> Vec<Value> {
    let single = |name: &str| deployment(name, 1).grace(5);
    let rolling = |name, limits: Value| single(name).with(json!({"spec": {"strategy": {"rollingUpdate": limits}}}));
    let harmed = [
        stateful_set("db"),
        stateful_set("queue").grace(600),
        stateful_set("held").grace(40),
        recreating(single("cart")),
        recreating(with_tmp(single("cron"))),
        rolling("no-surge", json!({"maxSurge": 0, "maxUnavailable": 1})),
        single("opts-out").annotated("lifeboat.sh/replace-first", false),
        single("on-a-disk").claiming("data"),
        brittle_job("etl"),
        job("training").grace(1).stops_in(600),
        pod("by-hand", "victim"),
    ];
    let spared = [
        single("api"),
        single("slow-to-start").annotated(START_SECONDS, 5),
        single("strict"),
        single("slow-to-stop").grace(600),
        single("large").needing_cpus(8),
        single("deaf").stops_in(600),
        with_tmp(single("scratch")),
        rolling("allows-a-gap", json!({"maxUnavailable": 1})),
        single("min-ready").with(json!({"spec": {"minReadySeconds": 2}})),
        single("with-a-sidecar").with_deaf_sidecar(),
        deployment("pair", 2).grace(5),
        deployment("budgeted-pair", 2).grace(5),
    ];
    let budgets = [
        shut_budget("held"),
        budget("strict", "strict", json!({"minAvailable": 1})),
        budget("pair", "budgeted-pair", json!({"minAvailable": 1})),
    ];
    harmed
        .map(|it| it.annotated(START_SECONDS, 3))
        .into_iter()
        .chain(spared)
        .chain(budgets)
        .chain(volume("data"))
        .collect()
}

#[tokio::test]
async fn on_a_varied_cluster_the_errors_fit_a_screen_and_are_the_workloads_that_a_drain_harms() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "b", "c"]).await?;
    let everywhere = [with_tmp(spread("web", "kubernetes.io/hostname", 3)), daemon_set("agent")];
    bed.fleet.place(&["victim", "b", "c"], 6, everywhere).await?;
    bed.fleet.place(&["b"], 2, [stateful_set("elsewhere"), brittle_job("not-here")]).await?;
    bed.fleet.place(&["victim"], 25, workloads_of_the_victim()).await?;
    budgets_are_current(&bed).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let names = |rows: &Value, keep: fn(&&Value) -> bool| -> BTreeSet<String> {
        items(rows).iter().filter(keep).map(|it| text(&it["workload"]).to_owned()).collect()
    };

    let screen = bed.cli(&["check", "victim", "--notice=60s"]).await?.stdout;
    let found: Value = serde_json::from_str(&bed.cli(&["check", "victim", "--notice=60s", "-o=json"]).await?.stdout)?;
    let notice =
        json!({"id": "1", "cause": "Interruption", "source": "sqs", "time": from_now(0), "deadline": from_now(60)});
    bed.apply(node_drain("warned", "victim").with(json!({"spec": {"notices": [notice]}}))).await?;

    println!("{screen}");
    assert!(screen.lines().count() < 40);
    // `web` cannot be whole while the node is one of its domains.
    bed.record_in("victim", "Drained").await?;
    bed.delete(&format!("{NODES}/victim")).await?;
    costs_are_known(&bed, "victim", 23).await?;
    let report: Value = serde_json::from_str(&bed.cli(&["report", "-o=json"]).await?.success()?)?;
    println!("{}", bed.cli(&["report", "--all"]).await?.success()?);
    let errors = names(&found["workloads"], |it| it["severity"] == "error");
    assert_eq!((errors.len(), &errors), (11, &names(&report["harm"], |_| true)));
    Ok(())
}
