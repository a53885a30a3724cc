//! A record says what happened, and whatever ends it gives the node and its pods back.

use crate::prelude::*;

#[tokio::test]
async fn a_pod_that_stops_after_65_of_its_110_seconds_has_stopped() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    // The kubelet's last delete shows only for a moment, so there are many pods in which to see it.
    run_pods(&bed, pods("a", 30).map(|pod| pod.grace(110).stops_in(65))).await?;
    let lifeboat = bed.lifeboat().leading().await?;

    bed.apply(node_drain("work", "a")).await?;

    let record = bed.record_in("a", "Drained").await?;
    lifeboat.metric_reaches("pod_outcomes_total", 30.0).await?;
    let counted = lifeboat.metric(r#"pod_outcomes_total{outcome="Stopped"}"#).await;
    assert_eq!((outcomes(&record, "Stopped"), counted), (30, 30.0));
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_end_no_leader_saw_is_unknown_and_is_no_success() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    run_pods(&bed, [pod("app", "a").stops_in(6)]).await?;
    let first = bed.lifeboat().leading().await?;
    bed.apply(node_drain("work", "a")).await?;
    let is_noted = |all: Vec<Value>| all[0]["status"]["pods"][0]["askedAt"].is_string();
    until("the request is recorded", async || bed.records("a").await.is_ok_and(is_noted)).await?;

    drop(first);
    until("the pod has gone", async || bed.fleet.first("app").gone_at.is_some()).await?;
    let _second = bed.lifeboat().leading().await?;

    assert_eq!(entry(&bed.record_in("a", "Drained").await?, "app")["outcome"], "Unknown");
    let report: Value = serde_json::from_str(&bed.cli(&["report", "-o", "json"]).await?.stdout)?;
    assert_eq!(json!([report["total"]["stopped"], report["total"]["unknown"]]), json!([0, 1]));
    Ok(())
}

#[tokio::test]
async fn deleting_a_record_whose_deadline_has_ten_digits_after_the_second_releases_its_node() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("work", "a")).await?;
    let path = path_of(&bed.record_in("a", "Drained").await?);

    bed.patch(&path, json!({"spec": {"deadline": "2099-01-01T00:00:00.1234567891Z"}})).await?;
    bed.delete(&path).await?;

    unmarked(&bed, "a").await
}

#[tokio::test]
async fn a_cancelled_drain_of_an_unhealthy_node_stays_cancelled_when_its_record_is_old() -> Result<()> {
    const POLICY: &str = "healthPresets: [eks-node-agent]\nbrake: {percent: 100}";
    let bed = Testbed::with_nodes(&["sick", "other"]).await?;
    run_pods(&bed, [pod("held", "sick"), shut_budget("held")]).await?;
    let first = bed.lifeboat().policy(POLICY)?.leading().await?;
    ails(&bed, "sick", "ContainerRuntimeReady", "False", "RuntimeNotRunning").await?;
    assert_has(&bed.event("sick", "DrainStarted").await?, "(RuntimeNotRunning)");
    waits_for(&bed, "sick", "held", "held by budget").await?;
    bed.cli(&["cancel", "sick"]).await?.success()?;
    let cancelled = path_of(&bed.record_in("sick", "Cancelled").await?);
    // The oldest records are removed first, so this newer one shows when the leader has come past the other.
    bed.warn("other", 120);
    bed.record_in("other", "Drained").await?;
    bed.cli(&["release", "other"]).await?.success()?;
    let ordinary = path_of(&bed.record_in("other", "Cancelled").await?);
    unmarked(&bed, "sick").await?;
    first.signal("TERM")?;

    for (path, days) in [(&cancelled, 9), (&ordinary, 8)] {
        let stored = bed.get(path).await?["metadata"]["annotations"]["lifeboat.sh/digest"].take();
        let digest = serde_json::from_str::<Value>(text(&stored))?.with(json!({"finishedAt": from_now(-days * 86400)}));
        bed.patch(path, json!({"metadata": {"annotations": {"lifeboat.sh/digest": digest.to_string()}}})).await?;
    }
    let _second = bed.lifeboat().policy(POLICY)?.leading().await?;

    until("the old records are removed", async || bed.get(&ordinary).await.is_err()).await?;
    pause(5.0).await;
    assert!(!bed.is_marked("sick").await);
    Ok(())
}
