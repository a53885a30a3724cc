//! What stands in the way of a replacement, as the real scheduler, quotas and admission control show it.

use lifeboat_testbed::availability::Availability;

use crate::prelude::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";

/// Drains `victim` of one workload, and returns why its pod was not replaced first.
async fn why_not_replaced(bed: &Testbed, app: &str) -> Result<String> {
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    let record = bed.record_in("victim", "Drained").await?;
    let why = text(&entry(&record, app)["notReplacedBecause"]).to_owned();
    assert_has(&bed.event(&bed.fleet.first(app).name, "NotReplacedFirst").await?, &why);
    Ok(why)
}

async fn with_quota(bed: &Testbed, spec: Value) -> Result<()> {
    bed.apply(object("v1", "ResourceQuota", "tight", spec)).await?;
    let path = "/api/v1/namespaces/default/resourcequotas/tight";
    until("the quota is counted", async || bed.get(path).await.is_ok_and(|it| it["status"]["used"].is_object())).await
}

/// A required rule about the pods of `web`. `kind` is `podAffinity` or `podAntiAffinity`.
fn rule_about_itself(kind: &str, topology_key: &str) -> Value {
    let term = json!({"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": "web"}}});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[tokio::test]
async fn a_pod_that_keeps_its_replacement_out_of_its_zone_is_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apart = rule_about_itself("podAntiAffinity", ZONE);
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with_spec(apart)]).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "while the old one is there");
    moves_off(&bed, "web", "victim").await
}

/// The pod's end does not make the scheduler try the replacement again, whoever evicts. That happens within 5 minutes.
#[tokio::test]
async fn a_pod_that_draws_its_replacement_to_its_own_node_is_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let together = rule_about_itself("podAffinity", HOSTNAME);
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with_spec(together)]).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "while the old one is there");
    Ok(())
}

#[tokio::test]
async fn replicas_that_keep_to_a_zone_each_stay_up_when_both_their_nodes_go() -> Result<()> {
    let bed = Testbed::with_nodes(&["a1", "b1", "a2", "b2"]).await?;
    for node in ["b1", "b2"] {
        bed.patch(&format!("{NODES}/{node}"), json!({"metadata": {"labels": {ZONE: "b"}}})).await?;
    }
    let web = deployment("web", 2).with_spec(rule_about_itself("podAntiAffinity", ZONE));
    bed.fleet.place(&["a1", "b1"], 2, [web.stops_in(3).annotated(START_SECONDS, 2), service("web")]).await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 1).await?, bed.lifeboat().leading().await?);

    bed.warn("a1", 120);
    bed.warn("b1", 120);

    bed.record_in("a1", "Drained").await?;
    bed.record_in("b1", "Drained").await?;
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_a_budget_needs_waits_for_a_node_that_its_peers_leave_free() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    let web = deployment("web", 2).with_spec(rule_about_itself("podAntiAffinity", HOSTNAME));
    bed.fleet.place(&["victim", "other"], 2, [web, budget("web", "web", json!({"minAvailable": 2}))]).await?;
    budgets_are_current(&bed).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    waits_for(&bed, "victim", "web", "cannot be scheduled").await?;

    bed.fleet.add_all(&["new"], Platform::Ec2).await?;

    bed.record_in("victim", "Drained").await.map(drop)
}

#[tokio::test]
async fn a_pod_that_is_tied_to_its_node_is_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let tied = json!({"nodeSelector": {"kubernetes.io/hostname": "victim"}});
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with_spec(tied)]).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "only on this node");
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_replacement_runs_and_is_not_ready_goes_if_its_rollout_allows_a_gap() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let gap = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}});
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with(gap)]).await?;
    // Nobody opens this gate, so every later pod runs and is never Ready.
    let gated = json!({"spec": {"template": {"spec": {"readinessGates": [{"conditionType": "example.com/leader"}]}}}});
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    bed.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"paused": true}})).await?;
    bed.patch(&format!("{sets}/{}", text(&bed.list(sets).await?[0]["metadata"]["name"])), gated).await?;

    assert_has(&bed.cli(&["check", "victim", "--fail-on=MayBeDown"]).await?.stdout, "set maxUnavailable to 0");
    assert_has(&why_not_replaced(&bed, "web").await?, "may hold a lock");
    Ok(())
}

#[tokio::test]
async fn a_quota_that_no_reading_shows_to_be_full_has_the_pod_handed_back_and_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    with_quota(&bed, json!({"hard": {"pods": "1"}, "scopes": ["NotTerminating"]})).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "quota is full");
    moves_off(&bed, "web", "victim").await
}

#[tokio::test]
async fn a_full_quota_is_noticed_though_a_paused_deployment_does_not_report_it() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    bed.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"paused": true}})).await?;
    with_quota(&bed, json!({"hard": {"pods": "1"}, "scopes": ["NotTerminating"]})).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "quota is full");
    Ok(())
}

#[tokio::test]
async fn a_quota_that_holds_up_an_update_does_not_keep_the_old_pod_from_being_replaced() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let web = |cpus| deployment("web", 1).needing_cpus(cpus).annotated(START_SECONDS, 2);
    bed.fleet.place(&["victim"], 1, [web(1), service("web")]).await?;
    with_quota(&bed, json!({"hard": {"requests.cpu": "4"}})).await?;
    let path = format!("{DEPLOYMENTS}/web");
    bed.patch(&path, web(8)).await?;
    until("the update is refused", async || {
        bed.get(&path).await.is_ok_and(|it| it.to_string().contains("exceeded quota"))
    })
    .await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 1).await?, bed.lifeboat().leading().await?);

    bed.apply(node_drain("drain", "victim")).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_too_large_for_the_quota_does_not_take_small_ones_down_with_it() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apps = [("large", 6), ("one", 1), ("two", 1), ("three", 1)];
    let objects =
        apps.map(|(app, cpus)| [deployment(app, 1).needing_cpus(cpus).annotated(START_SECONDS, 2), service(app)]);
    bed.fleet.place(&["victim"], 4, objects.concat()).await?;
    with_quota(&bed, json!({"hard": {"requests.cpu": "10"}})).await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 4).await?, bed.lifeboat().leading().await?);

    bed.apply(node_drain("drain", "victim")).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(availability.went_down(), ["large"]);
    Ok(())
}

#[tokio::test]
async fn single_replicas_take_turns_in_a_quota_that_has_room_for_one() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apps = ["one", "two", "three", "four"];
    bed.fleet.place(&["victim"], 4, apps.map(|app| [deployment(app, 1), service(app)]).concat()).await?;
    with_quota(&bed, json!({"hard": {"pods": "5"}})).await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 4).await?, bed.lifeboat().leading().await?);
    assert_has(&bed.cli(&["check", "victim", "--all", "-o=json"]).await?.stdout, "lacks room for all the replacements");

    bed.apply(node_drain("drain", "victim")).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_last_pod_is_kept_under_a_policy_that_refuses_new_pods_too() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    freeze_pods(&bed, &["CREATE", "UPDATE"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply(node_drain("drain", "victim")).await?;

    let record = waits_for(&bed, "victim", "web", "a new pod would be refused").await?;
    assert_has(text(&entry(&record, "web")["reason"]), "images must be signed");
    assert_eq!(bed.fleet.first("web").asked_at, None);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_may_not_be_changed_is_evicted_if_a_new_one_would_be_admitted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    freeze_pods(&bed, &["UPDATE"]).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "images must be signed");
    Ok(())
}

#[tokio::test]
async fn the_old_pod_stays_for_its_replacements_min_ready_seconds() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with(json!({"spec": {"minReadySeconds": 8}}))]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply(node_drain("drain", "victim")).await?;

    let record = bed.record_in("victim", "Drained").await?;
    let pod = entry(&record, "web");
    assert!(time(&pod["askedAt"]).duration_since(time(&pod["detachedAt"])).as_secs() >= 8, "{pod}");
    Ok(())
}

#[tokio::test]
async fn a_budget_opens_though_the_holders_kind_was_installed_only_a_moment_ago() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.plane.run("kubectl", &["delete", "crd", "podholders.lifeboat.sh"]).await?.success()?;
    let strict = budget("web", "web", json!({"maxUnavailable": 0}));
    bed.fleet.place(&["victim"], 1, [deployment("web", 1), strict]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    // The controller manager learns anew every 30 s which kinds there are.
    pause(31.0).await;
    let crds = bed.plane.write("crds.yaml", &bed.cli(&["crd"]).await?.success()?)?;
    bed.plane.run("kubectl", &["apply", "--server-side", "--force-conflicts", "-f", &crds]).await?.success()?;
    until("the kind is served", async || bed.list(HOLDERS).await.is_ok()).await?;

    bed.apply(node_drain("drain", "victim")).await?;

    assert_eq!(entry(&bed.record_in("victim", "Drained").await?, "web")["notReplacedBecause"], Value::Null);
    Ok(())
}
