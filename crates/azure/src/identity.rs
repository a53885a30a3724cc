//! Workload identity: the pod's service account token is exchanged for one that Resource Manager takes.
//!
//! `azure_identity` 1.0 makes the same request, but does not fit. It refuses to be built while the token's file is
//! missing, takes no authority on loopback without TLS, and passes on Entra ID's error text without removing the token.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use lifeboat_provider::{Error, http};
use reqwest::Client;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

const MOST_ANSWER_BYTES: usize = 64 * 1024;

pub struct WorkloadIdentity {
    token_url: Url,
    client_id: String,
    token_file: PathBuf,
    scope: String,
    /// The token, and when to get another.
    cached: Mutex<Option<(String, Instant)>>,
}

impl WorkloadIdentity {
    /// From the variables that AKS's webhook sets. `None` if it has set none.
    pub fn from_environment(endpoint: &Url) -> anyhow::Result<Option<Self>> {
        let variable = |name| {
            std::env::var(name).ok().filter(|value| !value.is_empty()).with_context(|| format!("{name} is not set"))
        };
        let Ok(token_file) = variable("AZURE_FEDERATED_TOKEN_FILE") else { return Ok(None) };
        let authority =
            variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|_| "https://login.microsoftonline.com".to_owned());
        let token_url =
            format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), variable("AZURE_TENANT_ID")?);
        let token_url = Url::parse(&token_url).context("AZURE_AUTHORITY_HOST is not a URL")?;
        ensure!(http::is_private(&token_url), "AZURE_AUTHORITY_HOST must use https");
        let scope = format!("{}/.default", endpoint.origin().ascii_serialization());
        Ok(Some(Self {
            token_url,
            client_id: variable("AZURE_CLIENT_ID")?,
            token_file: token_file.into(),
            scope,
            cached: Mutex::default(),
        }))
    }

    pub async fn token(&self, client: &Client) -> Result<String, Error> {
        let mut cached = self.cached.lock().await;
        if let Some((token, _)) = cached.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let assertion = tokio::fs::read_to_string(&self.token_file).await;
        let assertion =
            assertion.map_err(|error| Error::failed(format!("cannot read AZURE_FEDERATED_TOKEN_FILE: {error}")))?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("scope", &self.scope),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", assertion.trim()),
        ];
        let response = client.post(self.token_url.clone()).form(&form).send().await.map_err(http::failed)?;
        let status = response.status();
        let answer: Value =
            serde_json::from_slice(&http::body(response, MOST_ANSWER_BYTES, "Entra ID").await?).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str() else {
            let why = answer["error_description"].as_str().unwrap_or_default().replace(assertion.trim(), "…");
            return Err(Error::failed(format!("Entra ID gave no token ({status}): {why}")));
        };
        let lasts = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(0).min(24 * 3600));
        *cached = Some((token.to_owned(), Instant::now() + lasts / 2));
        Ok(token.to_owned())
    }
}
