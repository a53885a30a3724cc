//! The eviction guard, against the real `kubectl drain` and the real admission chain.

use lifeboat_testbed::{
    availability::Availability,
    guard::{ENABLED, Guard},
    proxy::Proxy,
    rollouts::{self, rollout},
};

use crate::prelude::*;

const HELD: &str = "Lifeboat is replacing pod";

/// A single replica, one under `minAvailable: 1` and a Rollout, all on the node `victim`.
async fn three_workloads() -> Result<(Testbed, Availability)> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    let slow = |workload: Value| workload.annotated(START_SECONDS, 3);
    let canary = rollouts::stand_in(&bed, slow(rollout("canary", 1))).await?;
    let strict = budget("strict", "strict", json!({"minAvailable": 1}));
    let plain = ["single", "strict"].into_iter().flat_map(|app| [slow(deployment(app, 1)), service(app)]);
    bed.fleet.place(&["victim"], 3, plain.chain(canary).chain([strict])).await?;
    budgets_are_current(&bed).await?;
    let availability = Availability::watch(&bed, 3).await?;
    Ok((bed, availability))
}

/// A single replica whose replacement has nowhere to go once `victim` is cordoned, until `spare` joins its pool.
async fn without_room() -> Result<(Testbed, String)> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    join_pool(&bed, "victim", "web").await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).in_pool("web")]).await?;
    bed.cordon("victim", true).await?;
    let pod = bed.fleet.first("web").name;
    Ok((bed, pod))
}

async fn kubectl_drain(bed: &Testbed, flags: &[&str]) -> Result<Output> {
    bed.plane.run("kubectl", &[&["drain", "victim"], flags].concat()).await
}

/// The refusal of an eviction, or an empty text.
async fn refusal(bed: &Testbed, pod: &str) -> String {
    bed.evict("default", pod, json!({})).await.err().map(|error| format!("{error:#}")).unwrap_or_default()
}

#[tokio::test]
async fn kubectl_drain_finishes_and_no_service_goes_down() -> Result<()> {
    let (bed, availability) = three_workloads().await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    let drain = kubectl_drain(&bed, &["--timeout=150s"]).await?;

    assert_has(&drain.stderr, "because budget strict has no replica to spare");
    drain.success()?;
    assert_eq!(availability.went_down(), [""; 0]);
    nothing_is_held(&bed).await?;
    Ok(())
}

#[tokio::test]
async fn without_the_guard_the_same_drain_takes_two_down_and_blocks_on_the_third() -> Result<()> {
    let (bed, availability) = three_workloads().await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    let drain = kubectl_drain(&bed, &["--timeout=10s"]).await?;

    assert_eq!((drain.code, bed.fleet.first("strict").asked_at), (Some(1), None));
    until("two have gone down", async || availability.went_down() == ["canary", "single"]).await
}

#[tokio::test]
async fn a_standby_holds_an_eviction_that_is_sent_once_and_the_leader_completes_it() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let _leader = Guard::new(&bed).await?.lifeboat(&bed).leading().await?;
    let guard = Guard::new(&bed).await?;
    let standby = guard.lifeboat(&bed).ready().await?;
    guard.register(&bed, &standby).await?;

    let answer = bed.evict("default", &pod, json!({"gracePeriodSeconds": 7})).await;
    detached(&bed, 1).await?;
    join_pool(&bed, "spare", "web").await?;

    assert_has(&format!("{answer:?}"), "code: 429");
    assert_has(&bed.event(&pod, "EvictedForCaller").await?, "evicted for admin, with 7 s of grace");
    assert_eq!(bed.fleet.count(|pod| pod.node == "spare" && pod.ready), 1);
    Ok(())
}

#[tokio::test]
async fn two_replicas_on_the_drained_node_do_not_vouch_for_each_other() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 2, [deployment("web", 2).annotated(START_SECONDS, 3), service("web")]).await?;
    let (_lifeboat, availability) = (Guard::start(&bed, "{}").await?, Availability::watch(&bed, 1).await?);

    kubectl_drain(&bed, &["--timeout=150s"]).await?.success()?;

    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn every_other_eviction_passes_at_once() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    let others = [
        deployment("twins", 2),
        stateful_set("db"),
        deployment("recreate", 1).with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        deployment("opted-out", 1).annotated("lifeboat.sh/replace-first", false),
        deployment("writer", 1).claiming("data"),
        deployment("dns", 1).with(json!({"metadata": {"namespace": "kube-system"}})),
        pod("bare", "victim"),
    ];
    bed.fleet.place(&["victim"], 8, volume("data").into_iter().chain(others)).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    for pod in ["twins", "db", "recreate", "opted-out", "writer", "dns", "bare"].map(|app| bed.fleet.first(app)) {
        bed.evict(&pod.namespace, &pod.name, json!({})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_of_kubectl_drain_changes_no_pod() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let (_lifeboat, before) = (Guard::start(&bed, "{}").await?, bed.pod(&pod).await?);

    kubectl_drain(&bed, &["--dry-run=server", "--timeout=60s"]).await?.success()?;

    assert_eq!(bed.pod(&pod).await?["metadata"]["labels"], before["metadata"]["labels"]);
    Ok(())
}

#[tokio::test]
async fn without_room_the_pod_is_handed_back_at_the_timeout_and_its_eviction_passes() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let _lifeboat = Guard::start(&bed, "guardTimeout: 15s").await?;

    assert_has(&refusal(&bed, &pod).await, HELD);

    assert_has(&bed.event(&pod, "GuardGaveUp").await?, "cannot be scheduled");
    nothing_is_held(&bed).await?;
    assert_eq!(bed.fleet.first("web").asked_at, None);
    kubectl_drain(&bed, &["--timeout=60s"]).await?.success().map(drop)
}

#[tokio::test]
async fn a_pause_hands_the_pod_back_and_lets_its_eviction_pass() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    assert_has(&refusal(&bed, &pod).await, HELD);
    detached(&bed, 1).await?;

    bed.cli(&["pause"]).await?.success()?;

    nothing_is_held(&bed).await?;
    assert_eq!(refusal(&bed, &pod).await, "");
    Ok(())
}

#[tokio::test]
async fn a_pod_on_a_warned_node_is_held_only_while_it_can_still_have_its_grace() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    bed.warn("victim", 600);
    detached(&bed, 1).await?;

    assert_has(&refusal(&bed, &pod).await, HELD);
    bed.patch(&format!("{PODS}/{pod}"), json!({"metadata": {"labels": {"lifeboat.sh/guarded": null}}})).await?;
    bed.evict("default", &pod, json!({"gracePeriodSeconds": 600})).await
}

#[tokio::test]
async fn on_a_node_that_stays_the_caller_sees_success_and_the_pod_goes_once_it_is_replaced() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    let workloads = ["plain", "asking"].map(|app| [deployment(app, 1).annotated(START_SECONDS, 3), service(app)]);
    bed.fleet.place(&["victim"], 2, workloads.concat()).await?;
    let (_lifeboat, availability) = (Guard::start(&bed, "{}").await?, Availability::watch(&bed, 2).await?);
    let [plain, asking] = ["plain", "asking"].map(|app| bed.fleet.first(app).name);

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": plain}});
    bed.post(&format!("{PODS}/{plain}/eviction"), &eviction).await?;
    bed.evict("default", &asking, json!({"gracePeriodSeconds": 7})).await?;

    assert_eq!([grace_given(&bed, "plain").await?, grace_given(&bed, "asking").await?], [30, 7]);
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn of_two_replicas_that_are_evicted_at_one_moment_one_stays() -> Result<()> {
    let bed = Testbed::with_values(&["a", "b"], ENABLED).await?;
    let apps = ["one", "two", "three", "four", "five"];
    let workloads = apps.map(|app| [deployment(app, 2).annotated(START_SECONDS, 3), service(app)]);
    bed.fleet.place(&["a", "b"], 10, workloads.concat()).await?;
    let (_lifeboat, availability) = (Guard::start(&bed, "{}").await?, Availability::watch(&bed, 5).await?);
    let pods = bed.fleet.history(|_| true);

    futures::future::try_join_all(pods.iter().map(|pod| bed.evict("default", &pod.name, json!({})))).await?;

    until("all ten are asked to stop", async || bed.fleet.count(|pod| pod.asked_at.is_some()) == 10).await?;
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn an_eviction_that_cannot_be_judged_in_time_is_refused_on_a_node_that_is_being_drained() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    let hung = HungWebhooks::install(&bed, &[(10, &["pods"])]).await?;
    let label = json!({"metadata": {"labels": {"probe": "yes"}}});
    hung.catch(async || bed.patch(&format!("{PODS}/{pod}?dryRun=All"), label.clone()).await).await?;

    assert_has(&refusal(&bed, &pod).await, "Lifeboat cannot tell yet");
    Ok(())
}

#[tokio::test]
async fn with_both_replicas_killed_the_drain_ends_as_without_lifeboat_and_nothing_is_left() -> Result<()> {
    let bed = Testbed::with_values(&["victim"], ENABLED).await?;
    let (canary, strict) = (rollout("canary", 1), budget("strict", "strict", json!({"minAvailable": 1})));
    let (canary, held) =
        (rollouts::stand_in(&bed, canary).await?, rollouts::stand_in(&bed, rollout("strict", 1)).await?);
    bed.fleet.place(&["victim"], 3, canary.into_iter().chain(held).chain([deployment("single", 1), strict])).await?;
    budgets_are_current(&bed).await?;
    let (guard, leader) = Guard::start(&bed, "{}").await?;
    let standby = Guard::new(&bed).await?.lifeboat(&bed).ready().await?;
    bed.cordon("victim", true).await?;
    for app in ["single", "canary", "strict"] {
        assert_has(&refusal(&bed, &bed.fleet.first(app).name).await, HELD);
    }
    detached(&bed, 3).await?;

    drop((leader, standby));
    let drain = kubectl_drain(&bed, &["--timeout=10s"]).await?;

    assert_has(&drain.stderr, "would violate the pod's disruption budget");
    until("the two without a budget are evicted", async || bed.fleet.asked_on("victim") == 2).await?;
    let _again = guard.lifeboat(&bed).policy("guardTimeout: 5s")?.leading().await?;
    nothing_is_held(&bed).await?;
    assert_eq!(bed.fleet.first("strict").asked_at, None);
    Ok(())
}

#[tokio::test]
async fn a_release_takes_the_guards_mark_off_and_hands_the_pod_back() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let lifeboat = Guard::start(&bed, "{}").await?;
    assert_has(&refusal(&bed, &pod).await, HELD);
    detached(&bed, 1).await?;
    drop(lifeboat);

    bed.cli(&["release", "--all"]).await?.success()?;

    let metadata = &bed.pod(&pod).await?["metadata"];
    assert!(!json!([metadata["labels"], metadata["annotations"]]).to_string().contains("lifeboat.sh"), "{metadata:#}");
    Ok(())
}

#[tokio::test]
async fn a_connection_that_died_while_it_was_idle_lets_no_eviction_through() -> Result<()> {
    let (bed, pod) = without_room().await?;
    let (guard, proxy) = (Guard::new(&bed).await?, Proxy::start(bed.plane.port).await?);
    let lifeboat = guard.lifeboat(&bed).through(proxy.port).leading().await?;
    guard.register(&bed, &lifeboat).await?;
    // The guard opens its own connections for its first review.
    let doomed = Proxy::start(bed.plane.port).await?;
    proxy.route_to(vec![doomed.port]);
    assert_has(&refusal(&bed, &pod).await, HELD);
    proxy.route_to(vec![bed.plane.port]);

    doomed.cut();

    assert_has(&refusal(&bed, &pod).await, HELD);
    Ok(())
}
