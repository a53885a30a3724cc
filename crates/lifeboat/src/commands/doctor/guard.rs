//! Whether the API server is set to ask the eviction guard. The guard fails open, so nothing else would show a gap.

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration};
use kube::{ResourceExt, api::ListParams};
use lifeboat_cluster::kube::Kube;
use reqwest::Url;

use super::{CheckResult, CheckStatus};
use crate::guard::token;

const CHECK: &str = "eviction guard";
const WEBHOOK: &str = "evictions.lifeboat.sh";

pub async fn check(kube: &Kube) -> anyhow::Result<CheckResult> {
    let ours = |found: ValidatingWebhookConfiguration| {
        let name = found.name_any();
        found.webhooks.into_iter().flatten().find(|webhook| webhook.name == WEBHOOK).map(|webhook| (name, webhook))
    };
    let is_trusted = |it: &ValidatingWebhook| it.client_config.ca_bundle.as_ref().is_some_and(|ca| !ca.0.is_empty());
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
            let detail = format!("the leader serves it, but no webhook called {WEBHOOK} is registered");
            CheckResult::new(CHECK, CheckStatus::Failed, detail, "set the chart's evictionGuard.enabled")
        }
    })
}

fn has_token(webhook: &ValidatingWebhook) -> bool {
    let client = &webhook.client_config;
    let url = client.url.as_deref().and_then(|url| Url::parse(url).ok());
    let path = client.service.as_ref().and_then(|service| service.path.as_deref()).or(url.as_ref().map(Url::path));
    path.and_then(token::in_path).is_some()
}
