//! A pod leaves its Services before it is evicted, by the real budget and EndpointSlice controllers.

use std::time::Duration;

use lifeboat_testbed::{
    admission::HungWebhooks,
    guard::{ENABLED, Guard},
};

use crate::prelude::*;

const SLICES: &str =
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=kubernetes.io/service-name=web";
/// It outlasts a test's steps, and ends before the simulated kubelet writes `Ready` back.
const SLOWLY: &str = "rules: [{withdrawFor: 9}]";

/// `web` has one pod on `spare`, and the rest on `victim`. Returns the name of the first of those.
async fn spread(web: Value, replicas: usize, others: &[Value]) -> Result<(Testbed, String)> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["spare"], 1, [web].into_iter().chain(others.iter().cloned())).await?;
    bed.cordon("spare", true).await?;
    pause(0.5).await;
    bed.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"replicas": replicas}})).await?;
    bed.fleet.serving(replicas - 1, |pod| pod.node == "victim").await?;
    bed.cordon("spare", false).await?;
    let is_counted = |budget: &Value| budget["status"]["currentHealthy"] == replicas;
    until("the budgets count all", async || bed.list(BUDGETS).await.is_ok_and(|all| all.iter().all(is_counted)))
        .await?;
    let name = bed.fleet.history(|pod| pod.node == "victim")[0].name.clone();
    Ok((bed, name))
}

async fn one_of_two() -> Result<(Testbed, String)> {
    spread(deployment("web", 1), 2, &[service("web")]).await
}

async fn is_sent_to(bed: &Testbed, pod: &str) -> Option<bool> {
    let slices = bed.list(SLICES).await.ok()?;
    let mut endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
    endpoints.find(|endpoint| endpoint["targetRef"]["name"] == pod)?["conditions"]["ready"].as_bool()
}

/// For each pod that was on `victim`, how long it had been withdrawn when it was asked to stop.
async fn withdrawn_for(bed: &Testbed) -> Result<Vec<Option<Duration>>> {
    until("its pods are asked to stop", async || {
        bed.fleet.count(|it| it.node == "victim" && it.asked_at.is_none()) == 0
    })
    .await?;
    Ok(bed
        .fleet
        .history(|pod| pod.node == "victim")
        .iter()
        .map(|it| Some(it.asked_at? - *it.withdrawals.last()?))
        .collect())
}

#[tokio::test]
async fn its_endpoint_is_not_ready_while_the_pod_still_runs() -> Result<()> {
    let (bed, pod) = one_of_two().await?;
    let _lifeboat = bed.lifeboat().policy(SLOWLY)?.leading().await?;
    until("it is sent to", async || is_sent_to(&bed, &pod).await == Some(true)).await?;

    bed.apply(node_drain("work", "victim")).await?;

    until("it is no longer sent to", async || is_sent_to(&bed, &pod).await == Some(false)).await?;
    assert_eq!(bed.pod(&pod).await?["metadata"]["deletionTimestamp"], Value::Null);
    assert!(entry(&bed.record_in("victim", "Drained").await?, &pod)["withdrawnAt"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_pod_that_a_service_tells_from_its_peers_is_evicted_at_once() -> Result<()> {
    let leaders = service("leader").with(json!({"spec": {"selector": {"app": "web", "role": "leader"}}}));
    let (bed, pod) = spread(deployment("web", 1), 2, &[service("web"), leaders]).await?;
    bed.patch(&format!("{PODS}/{pod}"), json!({"metadata": {"labels": {"role": "leader"}}})).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply(node_drain("work", "victim")).await?;

    assert_eq!(withdrawn_for(&bed).await?, [None]);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_drain_restores_the_condition_before_the_kubelet_would() -> Result<()> {
    let (bed, pod) = one_of_two().await?;
    let _lifeboat = bed.lifeboat().policy(SLOWLY)?.leading().await?;
    bed.apply(node_drain("work", "victim")).await?;
    until("it is withdrawn", async || bed.fleet.count(|it| it.is_withdrawn) == 1).await?;

    bed.delete(&format!("{RECORDS}/work")).await?;

    assert_is_restored_by_lifeboat(&bed, &pod).await
}

#[tokio::test]
async fn it_does_so_though_the_pod_changes_between_the_read_and_the_write() -> Result<()> {
    let (bed, pod) = one_of_two().await?;
    let (hung, path) = (HungWebhooks::install(&bed, &[(30, &["pods/status"])]).await?, format!("{PODS}/{pod}"));
    let probe = json!({"status": {"message": "probe"}});
    hung.catch(async || bed.patch(&format!("{path}/status?dryRun=All"), probe.clone()).await).await?;
    let _lifeboat = bed.lifeboat().policy(SLOWLY)?.leading().await?;
    bed.apply(node_drain("work", "victim")).await?;
    let is_withdrawn = until("it is withdrawn", async || bed.fleet.count(|it| it.is_withdrawn) == 1);
    let let_through = async { while hung.hold_next().await.is_ok() {} };
    tokio::select! { result = is_withdrawn => result?, () = let_through => {} }

    bed.delete(&format!("{RECORDS}/work")).await?;
    let restoration = hung.hold_next().await?;
    bed.patch(&path, json!({"metadata": {"annotations": {"changed": "meanwhile"}}})).await?;
    drop((hung, restoration));

    assert_is_restored_by_lifeboat(&bed, &pod).await
}

async fn assert_is_restored_by_lifeboat(bed: &Testbed, pod: &str) -> Result<()> {
    until("it is sent to again", async || {
        is_sent_to(bed, pod).await == Some(true) && bed.fleet.count(|it| it.is_withdrawn) == 0
    })
    .await?;
    let status = bed.pod(pod).await?["status"].take();
    // The simulated kubelet gives a reason whenever it writes.
    let ready = items(&status["conditions"]).iter().find(|it| it["type"] == "Ready").map(|it| &it["reason"]);
    assert_eq!(ready, Some(&Value::Null), "{status:#}");
    Ok(())
}

#[tokio::test]
async fn pods_under_one_budget_are_each_withdrawn_and_never_two_at_once() -> Result<()> {
    for by_kubectl in [false, true] {
        let one_at_a_time = budget("web", "web", json!({"maxUnavailable": 1}));
        let (bed, _) = spread(deployment("web", 1), 3, &[service("web"), one_at_a_time]).await?;
        let _lifeboat = Guard::start(&bed, "{}").await?;

        match by_kubectl {
            true => drop(bed.plane.run("kubectl", &["drain", "victim", "--timeout=100s"]).await?.success()?),
            false => bed.apply(node_drain("work", "victim")).await?,
        }

        assert!(withdrawn_for(&bed).await?.iter().all(Option::is_some));
        let mut old = bed.fleet.history(|pod| pod.node == "victim");
        old.sort_by_key(|pod| pod.asked_at);
        assert!(old[0].asked_at < old[1].withdrawals.first().copied(), "by kubectl: {by_kubectl}");
    }
    Ok(())
}

#[tokio::test]
async fn the_guard_tells_the_drainer_what_it_does() -> Result<()> {
    let (bed, pod) = one_of_two().await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    let drain = bed.plane.run("kubectl", &["drain", "victim", "--timeout=100s"]).await?;

    assert_has(&drain.stderr, &format!("Lifeboat is taking pod default/{pod} out of its Services first"));
    drain.success().map(drop)
}

#[tokio::test]
async fn a_pod_is_evicted_at_once_where_a_withdrawal_is_of_no_use() -> Result<()> {
    let hook = json!({"name": "app", "image": "app", "lifecycle": {"preStop": {"sleep": {"seconds": 5}}}});
    let regardless = service("web").with(json!({"spec": {"publishNotReadyAddresses": true}}));
    for (web, service) in [
        (deployment("web", 1).with_spec(json!({"containers": [hook]})), service("web")),
        (deployment("web", 1), regardless),
    ] {
        let (bed, _) = spread(web, 2, &[service]).await?;
        let _lifeboat = bed.lifeboat().leading().await?;
        bed.apply(node_drain("work", "victim")).await?;
        assert_eq!(withdrawn_for(&bed).await?, [None]);
    }
    Ok(())
}

#[tokio::test]
async fn the_patch_that_check_gives_for_a_balancer_applies_and_ends_the_note() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let annotations = json!({"cloud.google.com/neg-status": "{}"});
    let behind_a_group = service("web").with(json!({"metadata": {"annotations": annotations}}));
    bed.fleet.place(&["victim"], 1, [deployment("web", 1), behind_a_group]).await?;
    let notes = async || anyhow::Ok(bed.cli(&["check", "--all"]).await?.stdout);
    let screen = notes().await?;
    let command = screen.lines().find(|line| line.trim().starts_with("kubectl")).unwrap_or_else(|| panic!("{screen}"));

    let (words, patch) = command.trim().split_once(" -p ").expect("a patch");
    let arguments: Vec<_> = words.split(' ').skip(1).chain(["-p", patch.trim_matches('\'')]).collect();
    bed.plane.run("kubectl", &arguments).await?.success()?;

    let spec = bed.get(&format!("{DEPLOYMENTS}/web")).await?["spec"]["template"]["spec"].take();
    assert_eq!(
        (&spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"], &spec["terminationGracePeriodSeconds"]),
        (&json!(60), &json!(90))
    );
    until("the note has gone", async || notes().await.is_ok_and(|it| !it.contains("FailedRequests"))).await
}
