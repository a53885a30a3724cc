//! Whether the API server asks the eviction guard, and gets an answer. The guard fails open, so nothing else would show a gap.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    ResourceExt,
    api::{EvictParams, ListParams, PostParams},
};
use lifeboat_cluster::{kube::Kube, objects};
use reqwest::Url;

use super::{CheckResult, CheckStatus};
use crate::guard::{PROBE, PROBE_ANSWER, token};

const CHECK: &str = "eviction guard";
pub const WEBHOOK: &str = "evictions.lifeboat.sh";

pub async fn check(kube: &Kube) -> anyhow::Result<CheckResult> {
    let ours = |found: MutatingWebhookConfiguration| {
        let name = found.name_any();
        found.webhooks.into_iter().flatten().find(|webhook| webhook.name == WEBHOOK).map(|webhook| (name, webhook))
    };
    let is_trusted = |it: &MutatingWebhook| it.client_config.ca_bundle.as_ref().is_some_and(|ca| !ca.0.is_empty());
    Ok(match kube.list(&kube.all(), ListParams::default(), ours).await?.pop() {
        Some((name, webhook)) if !is_trusted(&webhook) => {
            let fix =
                "run the chart's hooks or `lifeboat guard-certificate`, or see why cert-manager has injected none";
            CheckResult::new(
                CHECK,
                CheckStatus::Failed,
                format!("{name} has no caBundle, so every eviction passes"),
                fix,
            )
        }
        Some((name, webhook)) if !has_token(&webhook) => {
            let detail = format!("{name} has no token in its path, so every eviction passes");
            CheckResult::new(
                CHECK,
                CheckStatus::Failed,
                detail,
                "run the chart's hooks or `lifeboat guard-certificate`",
            )
        }
        Some((name, webhook)) => probe(kube, &name, webhook).await?,
        None => {
            let detail = format!("the leader serves it, but no mutating webhook called {WEBHOOK} is registered");
            CheckResult::new(CHECK, CheckStatus::Failed, detail, "set the chart's evictionGuard.enabled")
        }
    })
}

/// Admission comes before the API server looks for the pod, so a 404 means that the guard was not heard.
async fn probe(kube: &Kube, name: &str, webhook: MutatingWebhook) -> anyhow::Result<CheckResult> {
    let selector = objects::selector(webhook.namespace_selector.unwrap_or_default());
    let covered = |it: Namespace| {
        (it.metadata.deletion_timestamp.is_none() && selector.matches(&it.labels().iter().collect()))
            .then(|| it.name_any())
    };
    let Some(namespace) = kube.list(&kube.all(), ListParams::default(), covered).await?.into_iter().next() else {
        let detail = format!("the namespaceSelector of {name} matches no namespace, so every eviction passes");
        return Ok(CheckResult::new(CHECK, CheckStatus::Warning, detail, "correct evictionGuard.namespaceSelector"));
    };
    let dry_run = EvictParams { post_options: PostParams { dry_run: true, field_manager: None }, delete_options: None };
    Ok(match kube.write(kube.within::<Pod>(&namespace).evict(PROBE, &dry_run)).await {
        Err(failure) if failure.to_string().contains(PROBE_ANSWER) => {
            CheckResult::ok(CHECK, format!("{name} is registered, and answered a dry-run eviction"))
        }
        Err(failure) if !failure.is_not_found() => return Err(failure.into()),
        _ => {
            let detail =
                format!("{name} is registered, but did not answer a dry-run eviction, so every eviction passes");
            let fix = "open the guard's port to the API server. With an overlay network, set hostNetwork. Just after an \
                       install, wait two minutes for the pods to get their certificate";
            CheckResult::new(CHECK, CheckStatus::Failed, detail, fix)
        }
    })
}

/// The API server ignores an answer in which a validating webhook changes the eviction, and lets the pod go.
pub async fn left_behind(kube: &Kube) -> anyhow::Result<Vec<CheckResult>> {
    let finding = |found: ValidatingWebhookConfiguration| {
        let name = found.name_any();
        let detail = format!("{name} registers it as a validating webhook, which cannot hold every eviction");
        let fix = format!("kubectl delete validatingwebhookconfiguration {name}");
        let is_ours = found.webhooks.iter().flatten().any(|webhook| webhook.name == WEBHOOK);
        is_ours.then(|| CheckResult::new(CHECK, CheckStatus::Warning, detail, &fix))
    };
    Ok(kube.list(&kube.all(), ListParams::default(), finding).await?)
}

fn has_token(webhook: &MutatingWebhook) -> bool {
    let client = &webhook.client_config;
    let url = client.url.as_deref().and_then(|url| Url::parse(url).ok());
    let path = client.service.as_ref().and_then(|service| service.path.as_deref()).or(url.as_ref().map(Url::path));
    path.and_then(token::in_path).is_some()
}
