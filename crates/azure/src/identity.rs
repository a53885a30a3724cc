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
/// While the old token is good, a renewal may hold a reading up for this long, and is tried again after the pause.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);

pub struct WorkloadIdentity {
    token_url: Url,
    client_id: String,
    token_file: PathBuf,
    scope: String,
    cached: Mutex<Option<Token>>,
}

struct Token {
    value: String,
    renew_at: Instant,
    expires_at: Instant,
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

    /// A token is renewed at half its life. If Entra ID fails then, the old one serves until it expires.
    pub async fn token(&self, client: &Client) -> Result<String, Error> {
        let mut cached = self.cached.lock().await;
        let Some(token) = cached.as_mut().filter(|token| Instant::now() < token.expires_at) else {
            return Ok(cached.insert(self.fetch(client).await?).value.clone());
        };
        if Instant::now() >= token.renew_at {
            token.renew_at = Instant::now() + RENEWAL_PAUSE;
            if let Ok(Ok(fresh)) = tokio::time::timeout(RENEWAL_TIMEOUT, self.fetch(client)).await {
                *token = fresh;
            }
        }
        Ok(token.value.clone())
    }

    async fn fetch(&self, client: &Client) -> Result<Token, Error> {
        let asked_at = Instant::now();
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
        Ok(Token { value: token.to_owned(), renew_at: asked_at + lasts / 2, expires_at: asked_at + lasts })
    }
}
