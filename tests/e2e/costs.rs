//! What drains cost, in the record, in `report` and `explain`, in the metrics and in the notifications.

use lifeboat_testbed::guard::{ENABLED, Guard};

use crate::prelude::*;

async fn json_of(bed: &Testbed, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&bed.cli(&[arguments, &["-o=json"]].concat()).await?.success()?)?)
}

/// From when the app's first pod was asked to stop until its second was Ready, by the pods' own fields.
async fn true_downtime(bed: &Testbed, record: &Value, app: &str) -> Result<f64> {
    let pod = bed.list(&format!("{PODS}?labelSelector=app={app}")).await?.remove(0);
    let ready = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "Ready").expect("it is Ready");
    Ok(time(&ready["lastTransitionTime"]).duration_since(time(&entry(record, app)["askedAt"])).as_secs_f64())
}

#[tokio::test]
async fn after_a_storm_the_report_the_metrics_and_one_notification_name_who_was_harmed() -> Result<()> {
    let (bed, sink) = (Testbed::with_nodes(&["a", "b", "spare"]).await?, Sink::start().await?);
    bed.fleet.place(&["spare"], 2, [deployment("web", 2).annotated(START_SECONDS, 3)]).await?;
    bed.cordon("spare", true).await?;
    bed.cordon("b", true).await?;
    bed.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"replicas": 3}})).await?;
    bed.fleet.serving(3, |pod| pod.app == "web").await?;
    bed.cordon("b", false).await?;
    bed.fleet.place(&["a"], 2, [brittle_job("etl"), stateful_set("db").annotated(START_SECONDS, 14)]).await?;
    bed.fleet
        .place(&["b"], 2, [recreating(deployment("cart", 1)).annotated(START_SECONDS, 4), deployment("single", 1)])
        .await?;
    bed.cordon("spare", false).await?;
    let lifeboat = bed.lifeboat().variable("LIFEBOAT_WEBHOOK_URL", &sink.server.url).leading().await?;

    bed.warn("a", 20);
    bed.warn("b", 120);

    let (record, _) = tokio::try_join!(costs_are_known(&bed, "a", 3), costs_are_known(&bed, "b", 2))?;
    let report = json_of(&bed, &["report"]).await?;
    println!("{}", bed.cli(&["report"]).await?.success()?);
    let harm: Vec<_> = items(&report["harm"]).iter().map(|it| [text(&it["kind"]), text(&it["workload"])]).collect();
    assert_eq!(harm, [["JobFailed", "Job/etl"], ["Outage", "StatefulSet/db"], ["Outage", "Deployment/cart"]]);
    let recorded = report["harm"][1]["downSeconds"].as_f64().unwrap_or_default();
    assert!((recorded - true_downtime(&bed, &record, "db").await?).abs() <= 2.0, "{report:#}");
    let web = items(&report["workloads"]).iter().find(|it| it["workload"] == "Deployment/web").expect("it was moved");
    assert_eq!([&web["harmed"], &web["fewestReady"], &report["outagesAvoided"]], [0, 2, 1]);
    let counted = lifeboat.metric("downtime_seconds_total").await;
    assert!((counted - report["downSeconds"].as_f64().unwrap_or_default()).abs() <= 1.0, "{counted} {report:#}");
    assert_eq!(lifeboat.metric("outages_avoided_total").await, 1.0);
    assert_has(
        &notified(&sink, "Drained 2 nodes").await?,
        "Harmed: default/Job/etl failed for good; default/StatefulSet/db was down",
    );
    assert_eq!(sink.received.lock().len(), 2);
    Ok(())
}

#[tokio::test]
async fn explain_and_report_tell_of_an_outage_that_the_guard_avoided() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).annotated(START_SECONDS, 3)]).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    bed.plane.run("kubectl", &["drain", "victim"]).await?.success()?;

    costs_are_known(&bed, "victim", 1).await?;
    let page = words(&bed.cli(&["explain", "victim"]).await?.success()?);
    assert_has(&page, "admin evicted pods");
    assert_has(&page, "Outages avoided default/Deployment/web");
    assert_eq!(json_of(&bed, &["report"]).await?["outagesAvoided"], 1);
    assert!(!bed.node("victim").await?["metadata"].to_string().contains("lifeboat.sh"), "the record is no drain");
    Ok(())
}

/// The node `a` has been drained of `db-0` and `cache-0`.
async fn drained() -> Result<(Testbed, Replica, Value)> {
    let bed = Testbed::with_nodes(&["a", "spare"]).await?;
    bed.fleet.place(&["a"], 2, [stateful_set("db"), stateful_set("cache")]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.warn("a", 120);
    costs_are_known(&bed, "a", 2).await.map(|record| (bed, lifeboat, record))
}

#[tokio::test]
async fn explain_takes_a_record_an_instance_or_a_pod() -> Result<()> {
    let (bed, _lifeboat, record) = drained().await?;
    let pods = async |name: &str| {
        anyhow::Ok(items(&json_of(&bed, &["explain", name]).await?["items"][0]["status"]["pods"]).len())
    };

    for name in ["a", "node/a", text(&record["metadata"]["name"]), &bed.fleet.instance_id("a")] {
        assert_eq!(pods(name).await?, 2, "{name}");
    }
    for name in ["db-0", "pod/db-0", "default/db-0"] {
        assert_eq!(pods(name).await?, 1, "{name}");
    }
    assert_has(&bed.cli(&["explain", "other/db-0"]).await?.stderr, "no record");
    Ok(())
}

#[tokio::test]
async fn report_keeps_to_a_namespace_and_ends_at_until() -> Result<()> {
    let (bed, _lifeboat, _) = drained().await?;
    let drains = async |flag: &str| anyhow::Ok(json_of(&bed, &["report", flag]).await?["total"]["drains"].clone());

    let soon = format!("--until={}", from_now(60));
    for (flag, expected) in [("-n=default", 1), ("-n=other", 0), ("--until=1h", 0), (&soon, 1)] {
        assert_eq!(drains(flag).await?, expected, "{flag}");
    }
    assert_has(&bed.cli(&["report", "--since=1h", "--until=2h"]).await?.stderr, "is not before");
    Ok(())
}

#[tokio::test]
async fn records_can_be_selected_by_node_and_phase() -> Result<()> {
    let (bed, _lifeboat, _) = drained().await?;
    bed.record_in("a", "Drained").await?;
    let found = async |phase| bed.list(&format!("{RECORDS}?fieldSelector=spec.nodeName=a,status.phase={phase}")).await;
    assert_eq!([found("Drained").await?.len(), found("Draining").await?.len()], [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_dead_node_is_not_blamed_for_a_workload_that_was_down_before() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "spare"]).await?;
    bed.fleet.place(&["a"], 1, [stateful_set("db")]).await?;
    bed.cordon("spare", true).await?;
    bed.apply(stateful_set("broken").annotated(START_SECONDS, 3600)).await?;
    let long_ago = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": format!("{:.0}", from_now(-3600))}]}});
    until("it runs", async || bed.fleet.count(|pod| pod.app == "broken" && pod.node == "a") == 1).await?;
    bed.fleet.stop_kubelet("a");
    bed.patch_lists(&format!("{PODS}/broken-0/status"), long_ago).await?;
    bed.cordon("spare", false).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.fleet.set_power("a", Power::Terminated);

    bed.record_in("a", "Completed").await?;
    let record = costs_are_known(&bed, "a", 1).await?;
    assert_eq!(record["status"]["workloads"][0]["workload"], "StatefulSet/db");
    assert!(entry(&record, "broken")["unreadySince"].is_string());
    Ok(())
}
