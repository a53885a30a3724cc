//! `lifeboat guard-certificate`: gives the guard a certificate and a token, and has the API server use them.
//!
//! The chart runs it as a hook. A certificate or a token that the chart made itself would differ in every rendering, so
//! a GitOps tool would never find the installation in sync.

use anyhow::{Context, ensure};
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::{Secret, Service},
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use lifeboat_cluster::kube::Kube;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use reqwest::Url;
use serde_json::{Value, json};

use super::doctor::WEBHOOK;
use crate::{
    cli::GuardCertificateArgs,
    guard::token,
    terminal::{Exit, say},
};

const INJECTED_BY_CERT_MANAGER: &str = "cert-manager.io/inject-ca-from";

pub async fn ensure(kube: &Kube, args: GuardCertificateArgs) -> anyhow::Result<Exit> {
    let GuardCertificateArgs { namespace, name, token_only } = args;
    let (secrets, configurations) = (kube.within::<Secret>(&namespace), kube.all::<MutatingWebhookConfiguration>());
    let configuration = kube.get(&configurations, &name).await?;
    let is_injected = |it: &MutatingWebhookConfiguration| it.annotations().contains_key(INJECTED_BY_CERT_MANAGER);
    // The flag is for the time before the webhook exists.
    let token_only = token_only || configuration.as_ref().is_some_and(is_injected);
    // cert-manager makes its Secret anew when it is deleted, and would lose a token that was kept there.
    let secret_name = if token_only { format!("{name}-token") } else { name.clone() };
    let secret = match kube.get(&secrets, &secret_name).await? {
        Some(secret) => secret,
        None => {
            let mut secret =
                if token_only { Secret::default() } else { certificate(&format!("{name}.{namespace}.svc"))? };
            secret.metadata.name = Some(secret_name.clone());
            secret.data.get_or_insert_default().insert(token::FILE.to_owned(), ByteString(token::generate()?.into()));
            let secret = kube.write(secrets.create(&PostParams::default(), &secret)).await?;
            say(format!("created secret/{secret_name}"));
            secret
        }
    };
    let file = |name: &str| secret.data.as_ref()?.get(name);
    let trusted = file("ca.crt").or(file("tls.crt")).filter(|_| !token_only);
    ensure!(token_only || trusted.is_some(), "secret/{name} has no tls.crt: delete it, and run this again");
    let token = match file(token::FILE).and_then(|file| token::in_file(&file.0)) {
        Some(token) => token,
        None => add_token(kube, &secrets, &secret).await?,
    };
    // The API server would quote the token in its refusal.
    ensure!(
        fits_a_path(&token),
        "the token of secret/{secret_name} may have only lower-case letters, digits and inner dashes, 253 at most: \
         remove that key, and run this again"
    );
    // Helm knows nothing of the Secret, so Kubernetes is to remove it with the guard. The Service is the better owner,
    // since an upgrade or a rollback may replace the webhook with one of another kind.
    let service = kube.get(&kube.within::<Service>(&namespace), &name).await?;
    let params = PatchParams::default();
    if let Some(owner) = service.and_then(|it| it.owner_ref(&())).or_else(|| configuration.as_ref()?.owner_ref(&())) {
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        kube.write(secrets.patch_metadata(&secret_name, &params, &Patch::Merge(owned))).await?;
    }
    let Some(configuration) = configuration else {
        say(format!("mutatingwebhookconfiguration/{name} does not exist yet: run this again once it does"));
        return Ok(Exit::Fine);
    };
    let webhooks = configuration.webhooks.iter().flatten().map(|webhook| pointed_at(webhook, &token, trusted));
    let change = json!({"webhooks": webhooks.collect::<anyhow::Result<Vec<_>>>()?});
    kube.write(configurations.patch(&name, &params, &Patch::Strategic(change))).await?;
    say(format!("mutatingwebhookconfiguration/{name} trusts secret/{secret_name}"));
    delete_validating_webhook(kube, &name).await?;
    Ok(Exit::Fine)
}

/// An earlier release registered the guard as a validating webhook, which would have each eviction judged twice.
async fn delete_validating_webhook(kube: &Kube, name: &str) -> anyhow::Result<()> {
    let configurations = kube.all::<ValidatingWebhookConfiguration>();
    let webhooks = kube.get(&configurations, name).await?.and_then(|it| it.webhooks).unwrap_or_default();
    if matches!(&webhooks[..], [only] if only.name == WEBHOOK) {
        kube.write(configurations.delete(name, &DeleteParams::default())).await?;
        say(format!("deleted validatingwebhookconfiguration/{name}"));
    }
    Ok(())
}

/// The patch names the Secret's version, so that two runs at once cannot each go on with a token of their own.
async fn add_token(kube: &Kube, secrets: &Api<Secret>, secret: &Secret) -> anyhow::Result<String> {
    let (name, token) = (secret.name_any(), token::generate()?);
    let change =
        json!({"metadata": {"resourceVersion": secret.resource_version()}, "stringData": {token::FILE: token}});
    kube.write(secrets.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(change))).await?;
    say(format!("added a token to secret/{name}"));
    Ok(token)
}

fn fits_a_path(token: &str) -> bool {
    token.len() <= 253
        && token.trim_matches('-') == token
        && token.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The patch for one webhook. It has a URL in place of a Service where Lifeboat runs outside the cluster.
fn pointed_at(webhook: &MutatingWebhook, token: &str, trusted: Option<&ByteString>) -> anyhow::Result<Value> {
    let mut client = match &webhook.client_config.url {
        Some(url) => {
            let mut url = Url::parse(url).with_context(|| format!("the URL of webhook {}", webhook.name))?;
            url.set_path(&token::path(token));
            json!({"url": url.as_str()})
        }
        None => json!({"service": {"path": token::path(token)}}),
    };
    if let Some(trusted) = trusted {
        client["caBundle"] = json!(trusted);
    }
    Ok(json!({"name": webhook.name, "clientConfig": client}))
}

/// It signs itself and does not expire. Only this one webhook trusts it, and an expiry would turn the guard off unseen.
fn certificate(host: &str) -> anyhow::Result<Secret> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.to_owned()])?);
    params.distinguished_name.push(DnType::CommonName, "Lifeboat eviction guard");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let files = [("tls.crt", params.self_signed(&key)?.pem()), ("tls.key", key.serialize_pem())];
    let data = files.map(|(file, pem)| (file.to_owned(), ByteString(pem.into_bytes())));
    Ok(Secret { type_: Some("kubernetes.io/tls".to_owned()), data: Some(data.into()), ..Secret::default() })
}
