//! The chart's whole life under each platform's admission rules, as far as our control plane can be given them.

use std::collections::BTreeSet;

use anyhow::Context;
use lifeboat_testbed::{guard::CONFIGURATION, process};

use crate::prelude::*;

const ALL_ON: &str = "--set=agent.enabled=true,evictionGuard.enabled=true";

async fn cluster(platform: Platform, api_server_flags: &'static [&'static str]) -> Result<Testbed> {
    let bed = Testbed::start(Options { chart: false, api_server_flags, ..Options::default() }).await?;
    bed.fleet.add_all(&["a", "b"], platform).await?;
    let open = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    bed.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), open).await.map(|()| bed)
}

async fn helm(bed: &Testbed, arguments: &[&str]) -> Result<String> {
    let arguments = [arguments, &["--namespace", NAMESPACE, "--timeout=120s"]].concat();
    running_hooks(bed, bed.plane.run("helm", &arguments)).await
}

/// Waits for a command. Meanwhile, in a kubelet's place, it runs each pod of Helm's hooks with that pod's account.
pub async fn running_hooks(bed: &Testbed, command: impl Future<Output = Result<Output>>) -> Result<String> {
    let run_hooks = async {
        loop {
            let pods =
                bed.list(&format!("{OWN_PODS}?labelSelector=job-name&fieldSelector=status.phase=Running")).await?;
            for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
                let mut command =
                    bed.command(&Vec::from_iter(items(&pod["spec"]["containers"][0]["args"]).iter().map(text)));
                let account = text(&pod["spec"]["serviceAccountName"]);
                command.env("KUBECONFIG", bed.plane.kubeconfig_for(NAMESPACE, account, bed.plane.port).await?);
                process::run(command).await?.success()?;
                let status = format!("{OWN_PODS}/{}/status", text(&pod["metadata"]["name"]));
                bed.patch(&status, json!({"status": {"phase": "Succeeded"}})).await?;
            }
            pause(0.2).await;
        }
    };
    tokio::select! {
        output = command => output?.success(),
        failure = run_hooks => failure,
    }
}

/// Waits until both replicas run as the Deployment now says, and so many agents.
async fn runs(bed: &Testbed, agents: usize) -> Result<()> {
    let is_rolled_out = |it: Value| {
        let status = &it["status"];
        status["observedGeneration"] == it["metadata"]["generation"]
            && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == 2)
    };
    let running =
        || bed.fleet.count(|pod| pod.name.starts_with("lifeboat-agent") && pod.ready && pod.asked_at.is_none());
    let deployment = async || bed.get("/apis/apps/v1/namespaces/lifeboat/deployments/lifeboat").await;
    let waited =
        until("its pods run", async || deployment().await.is_ok_and(is_rolled_out) && running() == agents).await;
    waited.context(bed.plane.run("kubectl", &["get", "events", "--namespace", NAMESPACE]).await?.stdout)
}

/// Installs it plain, turns everything on and off, rolls back to on, and uninstalls. `platform` acts while all is on.
async fn lives(bed: &Testbed, values: &[&str], platform: impl AsyncFn() -> Result<()>) -> Result<()> {
    let upgrade = [&["upgrade", "--install", "lifeboat", "charts/lifeboat"], values].concat();
    helm(bed, &upgrade).await?;
    runs(bed, 0).await?;
    helm(bed, &[&upgrade[..], &[ALL_ON]].concat()).await?;
    runs(bed, 2).await?;
    platform().await?;
    helm(bed, &[&upgrade[..], &["--reset-values"]].concat()).await?;
    runs(bed, 0).await?;

    helm(bed, &["rollback", "lifeboat", "2"]).await?;
    runs(bed, 2).await?;
    assert!(bed.get(CONFIGURATION).await?["webhooks"][0]["clientConfig"]["caBundle"].is_string());

    helm(bed, &["uninstall", "lifeboat"]).await?;
    let kinds = "clusterroles,clusterrolebindings,validatingadmissionpolicies,mutatingwebhookconfigurations,resourcequotas,daemonsets";
    let left = bed.plane.run("kubectl", &["get", kinds, "--all-namespaces", "--output=name"]).await?.success()?;
    assert!(!left.contains("lifeboat"), "{left}");
    Ok(())
}

#[tokio::test]
async fn gke_admits_critical_pods_only_under_a_quota() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    let version = "apiserver.config.k8s.io/v1";
    let limit = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": [{"resource": "pods", "matchScopes": [scope]}]});
    let plugins = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota", "configuration": limit}]});
    let file = folder.path().join("admission.json");
    std::fs::write(&file, plugins.to_string())?;
    let flag = format!("--admission-control-config-file={}", file.display());
    let bed = cluster(Platform::Gce, vec![&*flag.leak()].leak()).await?;

    lives(&bed, &[], async || Ok(())).await
}

#[tokio::test]
async fn openshift_chooses_each_pods_user_and_checks_who_sets_an_owner() -> Result<()> {
    let bed = cluster(Platform::Ec2, &["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]).await?;
    let (plural, schema) = ("securitycontextconstraints", json!({"openAPIV3Schema": {"type": "object"}}));
    let names = json!({"kind": "SecurityContextConstraints", "plural": plural});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": "security.openshift.io", "scope": "Cluster", "names": names, "versions": versions});
    let name = format!("{plural}.security.openshift.io");
    bed.apply(cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, spec)).await?;
    let may_use = "authorizer.serviceAccount(object.metadata.namespace, object.spec.serviceAccountName)\
        .group('security.openshift.io').resource('securitycontextconstraints').name('hostnetwork-v2').check('use').allowed()";
    let rule = format!(
        "!object.spec.?securityContext.?runAsUser.hasValue() && (!object.spec.?hostNetwork.orValue(false) || {may_use})"
    );
    admit_only(&bed, ("pods", &["CREATE"]), &rule, "no security context constraint admits it").await?;
    let probe = pod("probe", "a").with_spec(json!({"securityContext": {"runAsUser": 1}}));
    until("it is enforced", async || bed.post(&format!("{PODS}?dryRun=All"), &probe).await.is_err()).await?;

    lives(&bed, &[], async || Ok(())).await
}

#[tokio::test]
async fn aks_rewrites_webhooks_and_wants_each_service_to_have_its_own_selector() -> Result<()> {
    let bed = cluster(Platform::Azure, &[]).await?;
    let platform = async || {
        let services = bed.list(&format!("/api/v1/namespaces/{NAMESPACE}/services")).await?;
        assert_eq!(BTreeSet::from_iter(services.iter().map(|it| it["spec"]["selector"].to_string())).len(), 2);
        if bed.get(CONFIGURATION).await?["metadata"]["annotations"]["admissions.enforcer/disabled"] != "true" {
            let rewrite = json!([{"op": "replace", "path": "/webhooks/0/namespaceSelector", "value": {"matchLabels": {"aks": "no"}}}]);
            let path = format!("{CONFIGURATION}?fieldManager=admissionsenforcer");
            bed.send("PATCH", &path, "application/json-patch+json", &rewrite).await?;
        }
        helm(&bed, &["upgrade", "lifeboat", "charts/lifeboat", "--reuse-values"]).await.map(drop)
    };

    lives(&bed, &[], platform).await
}

#[tokio::test]
async fn eks_with_an_overlay_needs_the_hosts_network_though_it_has_no_node_to_spare() -> Result<()> {
    let bed = cluster(Platform::Ec2, &[]).await?;
    let avoids_the_kubelets_port = async || {
        assert_has(&rendered_arguments(&bed).await?.join(" "), "--guard-listen=[::]:10270");
        Ok(())
    };
    lives(&bed, &["--set=hostNetwork=true"], avoids_the_kubelets_port).await
}

#[tokio::test]
async fn a_namespace_that_forbids_the_hosts_network_fails_the_install_at_once() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, controllers: false, ..Options::default() }).await?;
    for value in ["--set=agent.enabled=true", "--set=hostNetwork=true"] {
        let error = helm(&bed, &["install", "lifeboat", "charts/lifeboat", value]).await.expect_err(value);
        assert_has(&format!("{error:#}"), "which the Pod Security level restricted of the namespace lifeboat forbids");
    }
    Ok(())
}

#[tokio::test]
async fn where_a_nodes_labels_and_taints_may_not_change_a_dead_node_is_cordoned_all_the_same() -> Result<()> {
    let bed = Testbed::with_nodes(&["dead", "other"]).await?;
    run_pods(&bed, [pod("app", "dead")]).await?;
    let is_kept =
        "object.metadata.labels == oldObject.metadata.labels && object.spec.?taints == oldObject.spec.?taints";
    let rule = format!("(request.userInfo.username == 'admin' && !request.dryRun) || ({is_kept})");
    admit_only(&bed, ("nodes", &["UPDATE"]), &rule, "a Node's labels and taints may not change").await?;
    let (probe, change) = (format!("{NODES}/dead?dryRun=All"), json!({"metadata": {"labels": {"probe": "yes"}}}));
    until("it is enforced", async || bed.patch(&probe, change.clone()).await.is_err()).await?;
    let _lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;

    bed.fleet.set_power("dead", Power::Stopped);

    until("it is cordoned", async || bed.node("dead").await.is_ok_and(|it| it["spec"]["unschedulable"] == true))
        .await?;
    until("its pod is freed", async || bed.fleet.first("app").gone_at.is_some()).await?;
    bed.fleet.reboot("dead").await?;
    unmarked(&bed, "dead").await
}
