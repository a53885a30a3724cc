//! The eviction guard, where admission control, a busy API server or a slow replacement stands in its way.

use lifeboat_testbed::{
    admission::HungWebhooks,
    availability::Availability,
    guard::{ENABLED, Guard},
};

use crate::prelude::*;

/// With the name of the pod of `web`, which is on `victim`.
async fn with_one(web: Value) -> Result<(Testbed, String)> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 1, [web, service("web")]).await?;
    let pod = bed.fleet.first("web").name;
    Ok((bed, pod))
}

#[tokio::test]
async fn a_pod_whose_eviction_a_policy_refuses_is_not_replaced() -> Result<()> {
    let (bed, pod) = with_one(deployment("web", 1)).await?;
    admit_only(&bed, ("pods/eviction", &["CREATE"]), "false", "no rebalancing here").await?;
    let dry_run = json!({"dryRun": ["All"]});
    until("the policy is enforced", async || bed.evict("default", &pod, dry_run.clone()).await.is_err()).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    assert!(bed.evict("default", &pod, json!({})).await.is_err());

    assert_has(&bed.event(&pod, "GuardGaveUp").await?, "no rebalancing here");
    assert_eq!(bed.fleet.count(|_| true), 1);
    Ok(())
}

#[tokio::test]
async fn the_last_pod_is_kept_though_it_cannot_be_marked_if_a_new_one_would_be_refused() -> Result<()> {
    let (bed, pod) = with_one(deployment("web", 1)).await?;
    freeze_pods(&bed, &["CREATE", "UPDATE"]).await?;
    bed.cordon("victim", true).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    let refusal = bed.evict("default", &pod, json!({})).await.expect_err("the guard keeps it");

    assert_has(&format!("{refusal:#}"), "a new pod in its place would be refused");
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_is_ready_at_the_timeout_is_kept() -> Result<()> {
    let web = deployment("web", 1).annotated(START_SECONDS, 2).with(json!({"spec": {"minReadySeconds": 60}}));
    let (bed, _) = with_one(web).await?;
    let (_lifeboat, availability) =
        (Guard::start(&bed, "guardTimeout: 15s").await?, Availability::watch(&bed, 1).await?);

    bed.plane.run("kubectl", &["drain", "victim", "--timeout=60s"]).await?.success()?;

    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_guards_reads_have_seats_in_the_api_server_that_no_drainer_shares() -> Result<()> {
    const SERVED: &str = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="lifeboat-reads",priority_level="lifeboat-reads"}"#;
    let (bed, pod) = with_one(deployment("web", 1)).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    let before = bed.metric(SERVED).await?;

    bed.evict("default", &pod, json!({})).await?;

    until("a read is served at that level", async || bed.metric(SERVED).await.is_ok_and(|served| served > before)).await
}

#[tokio::test]
async fn a_pod_whose_mark_outlasts_its_review_is_replaced_all_the_same() -> Result<()> {
    let (bed, pod) = with_one(deployment("web", 1)).await?;
    bed.cordon("victim", true).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    let (webhooks, path) = (HungWebhooks::install(&bed, &[(3, &["pods"])]).await?, format!("{PODS}/{pod}?dryRun=All"));
    webhooks.catch(async || bed.patch(&path, json!({"metadata": {"labels": {"probe": "1"}}})).await).await?;

    bed.plane.run("kubectl", &["drain", "victim", "--timeout=90s"]).await?.success()?;

    assert_has(&bed.event(&pod, "EvictedForCaller").await?, "its replacement is Ready");
    Ok(())
}
