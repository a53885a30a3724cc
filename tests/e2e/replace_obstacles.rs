//! What stands in the way of a replacement, as the real scheduler, quotas and admission control show it.

use lifeboat_testbed::availability::Availability;

use crate::prelude::*;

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

/// Has the API server refuse these operations on the pods of `default`, except for those of the tests' own account.
async fn freeze_pods(bed: &Testbed, operations: &[&str]) -> Result<()> {
    const GROUP: &str = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": operations, "resources": ["pods"]});
    let allowed = "request.userInfo.username == 'admin' && !request.dryRun";
    let check = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": allowed, "message": "images must be signed"}],
    });
    bed.apply(cluster_object(GROUP, "ValidatingAdmissionPolicy", "signed", check)).await?;
    let binding = json!({"policyName": "signed", "validationActions": ["Deny"]});
    bed.apply(cluster_object(GROUP, "ValidatingAdmissionPolicyBinding", "signed", binding)).await?;
    let probe = format!("{PODS}/{}?dryRun=All", bed.fleet.first("web").name);
    let change = json!({"metadata": {"labels": {"probe": "yes"}}});
    until("the policy is enforced", async || bed.patch(&probe, change.clone()).await.is_err()).await
}

#[tokio::test]
async fn a_pod_that_keeps_its_replacement_out_of_its_zone_is_evicted() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apart = json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}});
    bed.fleet.place(&["victim"], 1, [deployment("web", 1).with_spec(apart)]).await?;

    assert_has(&why_not_replaced(&bed, "web").await?, "while the old one is there");
    moves_off(&bed, "web", "victim").await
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

    assert_has(&bed.cli(&["check", "victim"]).await?.stdout, "set maxUnavailable to 0");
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
async fn single_replicas_take_turns_in_a_quota_that_has_room_for_one() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let apps = ["one", "two", "three", "four"];
    bed.fleet.place(&["victim"], 4, apps.map(|app| [deployment(app, 1), service(app)]).concat()).await?;
    with_quota(&bed, json!({"hard": {"pods": "5"}})).await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 4).await?, bed.lifeboat().leading().await?);
    assert_has(&bed.cli(&["check", "victim"]).await?.stdout, "lacks room for all the replacements");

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
