//! Replace first, with the real Deployment, disruption and EndpointSlice controllers.

use lifeboat_testbed::availability::Availability;

use crate::prelude::*;

fn slow_starting(name: &str, replicas: usize) -> Value {
    deployment(name, replicas).annotated(START_SECONDS, 3)
}

/// Every pod has an owner and none carries Lifeboat's label.
async fn no_pod_leaked(bed: &Testbed) -> Result<()> {
    let is_owned = |pod: &Value| {
        pod["metadata"]["ownerReferences"].is_array() && !pod["metadata"].to_string().contains("lifeboat.sh/detached")
    };
    until("no pod is left over", async || bed.list(PODS).await.is_ok_and(|pods| pods.iter().all(is_owned))).await?;
    Ok(())
}

#[tokio::test]
async fn services_keep_a_ready_endpoint_and_no_budget_is_overridden() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b", "spare"]).await?;
    let apps = ["single", "all", "min", "max"];
    let budgets =
        [budget("min", "min", json!({"minAvailable": 1})), budget("max", "max", json!({"maxUnavailable": 0}))];
    let deployments = apps.into_iter().zip([1, 4, 1, 2]).map(|(app, replicas)| slow_starting(app, replicas));
    let control = slow_starting("control", 1).annotated("lifeboat.sh/replace-first", false);
    bed.fleet
        .place(&["a", "b"], 9, deployments.chain(budgets).chain([control, service("control")]).chain(apps.map(service)))
        .await?;
    let availability = Availability::watch(&bed, 5).await?;
    let lifeboat = bed.lifeboat().leading().await?;

    bed.warn("a", 120);
    bed.warn("b", 120);
    for node in ["a", "b"] {
        let record = bed.record_in(node, "Drained").await?;
        assert!(
            items(&record["status"]["pods"])
                .iter()
                .all(|pod| pod["action"] == "Evicted" && pod["outcome"] == "Stopped")
        );
    }

    bed.fleet.serving(9, |pod| pod.node == "spare").await?;
    assert_eq!(availability.went_down(), ["control"]);
    assert_eq!(lifeboat.metric("budget_overrides_total").await, 0.0);
    assert!(bed.list(DEPLOYMENTS).await?.iter().all(|deployment| deployment["metadata"]["generation"] == 1));
    no_pod_leaked(&bed).await
}

#[tokio::test]
async fn a_replacement_that_cannot_come_holds_the_pod_no_longer_than_it_may() -> Result<()> {
    let bed = Testbed::with_nodes(&["timed", "doomed", "spare"]).await?;

    let no_surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
    for node in ["timed", "doomed"] {
        join_pool(&bed, node, node).await?;
    }
    let pinned = deployment("pinned", 1).grace(5).in_pool("doomed");
    let in_shop = json!({"metadata": {"namespace": "shop"}});
    bed.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).await?;
    bed.apply(object("v1", "ResourceQuota", "full", json!({"hard": {"pods": "1"}})).with(in_shop.clone())).await?;
    let quota = async || {
        bed.get("/api/v1/namespaces/shop/resourcequotas/full").await.is_ok_and(|q| q["status"]["used"].is_object())
    };
    until("the quota is counted", quota).await?;
    let never = [
        deployment("quota", 1).with(in_shop),
        deployment("no-surge", 1).with(no_surge),
        deployment("writer", 1).claiming("data"),
    ];
    bed.fleet
        .place(&["timed"], 4, volume("data").into_iter().chain(never).chain([deployment("apart", 1).in_pool("timed")]))
        .await?;
    bed.fleet.place(&["doomed"], 1, [pinned]).await?;
    let _lifeboat = bed.lifeboat().policy("rules: [{causes: [Manual], replaceTimeout: 8s}]")?.leading().await?;

    bed.apply(node_drain("timed", "timed")).await?;
    bed.warn("doomed", 30);
    waits_for(&bed, "doomed", "pinned", "serving until its replacement is Ready").await?;
    assert!(
        !bed.node("doomed").await?["metadata"]["labels"].to_string().contains("exclude-from"),
        "it holds the last Ready pod"
    );
    let (timed, doomed) = (bed.record_in("timed", "Drained").await?, bed.record_in("doomed", "Drained").await?);

    for app in ["quota", "no-surge", "writer"] {
        assert_eq!(entry(&timed, app)["detachedAt"], Value::Null, "{app}");
        assert!(entry(&timed, app)["notReplacedBecause"].is_string(), "{app}");
    }
    assert!(
        time(&entry(&timed, "apart")["askedAt"]).duration_since(time(&entry(&timed, "apart")["detachedAt"])).as_secs()
            >= 8
    );
    assert!(
        time(&doomed["status"]["deadline"]).duration_since(time(&entry(&doomed, "pinned")["askedAt"])).as_secs() <= 10
    );
    assert_eq!(entry(&doomed, "pinned")["action"], "Evicted");
    bed.fleet.serving(3, |pod| pod.node == "spare").await?;
    no_pod_leaked(&bed).await
}

#[tokio::test]
async fn a_rollout_a_scale_down_a_deletion_and_a_dead_leader_leak_no_pod() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let deployments = [("rolled", 1), ("shrunk", 3), ("zeroed", 1), ("deleted", 1), ("plain", 1)];
    let services = ["rolled", "shrunk", "plain"].map(service);
    bed.fleet
        .place(
            &["victim"],
            7,
            deployments.map(|(app, replicas)| slow_starting(app, replicas)).into_iter().chain(services),
        )
        .await?;
    let availability = Availability::watch(&bed, 3).await?;
    bed.cordon("spare", true).await?;
    let (leader, _standby) = (bed.lifeboat().leading().await?, bed.lifeboat().ready().await?);
    bed.apply(node_drain("drain", "victim")).await?;
    detached(&bed, 7).await?;

    drop(leader);
    bed.patch(
        &format!("{DEPLOYMENTS}/rolled"),
        json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}),
    )
    .await?;
    bed.patch(&format!("{DEPLOYMENTS}/shrunk"), json!({"spec": {"replicas": 1}})).await?;
    bed.patch(&format!("{DEPLOYMENTS}/zeroed"), json!({"spec": {"replicas": 0}})).await?;
    bed.delete(&format!("{DEPLOYMENTS}/deleted")).await?;
    detached(&bed, 5).await?;
    bed.cordon("spare", false).await?;

    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 7);
    until("three pods are left", async || bed.list(PODS).await.is_ok_and(|pods| pods.len() == 3)).await?;
    assert!(availability.went_down().is_empty());
    no_pod_leaked(&bed).await
}

#[tokio::test]
async fn a_cancelled_or_released_drain_hands_pods_back_or_evicts_an_orphan() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    bed.fleet.place(&["victim"], 2, [deployment("kept", 1), deployment("orphan", 1)]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    let original = bed.fleet.first("kept");
    let is_back = async || {
        let pods = bed.list(&format!("{PODS}?labelSelector=app=kept")).await.unwrap_or_default();
        pods.len() == 1
            && pods[0]["metadata"]["uid"] == original.uid
            && pods[0]["metadata"]["ownerReferences"].is_array()
    };
    // Replacements never start, so each ReplicaSet keeps the pod that serves.
    for app in ["kept", "orphan"] {
        bed.patch(&format!("{DEPLOYMENTS}/{app}"), json!({"spec": {"paused": true}})).await?;
    }
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    for set in bed.list(sets).await? {
        let stalled = json!({"spec": {"template": {"metadata": {"annotations": {START_SECONDS: "3600"}}}}});
        bed.patch(&format!("{sets}/{}", text(&set["metadata"]["name"])), stalled).await?;
    }
    bed.apply(node_drain("first", "victim")).await?;
    detached(&bed, 2).await?;
    bed.delete(&format!("{RECORDS}/first")).await?;
    detached(&bed, 0).await?;
    until("the pod is handed back", is_back).await?;
    unmarked(&bed, "victim").await?;

    bed.apply(node_drain("second", "victim")).await?;
    detached(&bed, 2).await?;
    drop(lifeboat);
    bed.delete(&format!("{DEPLOYMENTS}/orphan")).await?;
    until("its ReplicaSet is gone", async || bed.list(sets).await.is_ok_and(|sets| sets.len() == 1)).await?;
    let released = bed.cli(&["release", "--all"]).await?.success()?;

    assert_has(&released, "closed nodedrain/second\nreleased node/victim\n");
    assert!(!bed.is_marked("victim").await);
    until("the pod is handed back", is_back).await?;
    assert_eq!(bed.record_in("victim", "Cancelled").await?["status"]["ending"], "Released");
    assert_eq!(bed.cli(&["release", "victim"]).await?.success()?, "Nothing to release.\n");
    no_pod_leaked(&bed).await
}

#[tokio::test]
async fn a_detached_pod_keeps_its_labels_and_autoscalers_away_until_it_is_handed_back() -> Result<()> {
    const HOLD: &str = "karpenter.sh/do-not-disrupt";
    const DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
    let bed = Testbed::with_nodes(&["victim"]).await?;
    bed.fleet
        .place(&["victim"], 2, [slow_starting("plain", 1), slow_starting("own", 1).annotated(HOLD, "false")])
        .await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let metadata = async |app: &str| anyhow::Ok(bed.pod(&bed.fleet.first(app).name).await?["metadata"].clone());
    let before = [metadata("plain").await?, metadata("own").await?];

    bed.apply(node_drain("drain", "victim")).await?;
    detached(&bed, 2).await?;

    let (plain, own) = (metadata("plain").await?, metadata("own").await?);
    assert_eq!(plain["labels"]["pod-template-hash"], before[0]["labels"]["pod-template-hash"]);
    assert!(items(&plain["ownerReferences"]).iter().any(|it| it["kind"] == "PodHolder" && it["controller"] == true));
    for key in [HOLD, DELAY] {
        let seconds: u64 = text(&plain["annotations"][key]).trim_end_matches('s').parse()?;
        assert!((120..600).contains(&seconds), "{key} is {seconds} s");
    }
    assert_eq!(own["annotations"][HOLD], "false");

    bed.delete(&format!("{RECORDS}/drain")).await?;
    nothing_is_held(&bed).await?;
    no_pod_is_told(&bed).await?;

    for (app, before) in ["plain", "own"].into_iter().zip(before) {
        let after = metadata(app).await?;
        assert_eq!([&after["labels"], &after["annotations"]], [&before["labels"], &before["annotations"]]);
    }
    Ok(())
}

#[tokio::test]
async fn the_attempt_outlasts_the_deletion_of_its_holder_and_of_its_deployment_alone() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apps = ["unheld", "orphaned"];
    let objects = apps.map(|app| [deployment(app, 1), service(app), budget(app, app, json!({"minAvailable": 1}))]);
    bed.fleet.place(&["victim"], 2, objects.concat()).await?;
    let availability = Availability::watch(&bed, 2).await?;
    bed.cordon("spare", true).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    detached(&bed, 2).await?;

    let pod = bed.fleet.first("unheld");
    bed.plane.run("kubectl", &["delete", "podholder", &pod.uid]).await?.success()?;
    bed.plane.run("kubectl", &["delete", "deployment", "orphaned", "--cascade=orphan"]).await?.success()?;
    until("it is detached again", async || bed.events(&pod.name, "ReplacingFirst").await.len() == 2).await?;
    bed.cordon("spare", false).await?;

    let record = bed.record_in("victim", "Drained").await?;
    assert_eq!(apps.map(|app| &entry(&record, app)["action"]), ["Evicted"; 2]);
    assert_eq!(availability.went_down(), [""; 0]);
    Ok(())
}
