//! Whether the API server is set to ask the eviction guard. The guard fails open, so nothing else would show a gap.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_cluster::kube::Kube;
use reqwest::Url;

use super::{CheckResult, CheckStatus};
use crate::guard::token;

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
        Some((name, _)) => CheckResult::ok(CHECK, format!("{name} is registered")),
        None => {
            let detail = format!("the leader serves it, but no mutating webhook called {WEBHOOK} is registered");
            CheckResult::new(CHECK, CheckStatus::Failed, detail, "set the chart's evictionGuard.enabled")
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
