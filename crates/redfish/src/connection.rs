//! Requests to one BMC. Every one carries the password, so none follows a redirect or a link to another address.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lifeboat_provider::{Error, http};
use reqwest::{Client, StatusCode, redirect};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use crate::{inventory::InventoryEntry, trust::Verifier};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A BMC locks an account after a few wrong passwords, and people need that account too.
const AFTER_A_WRONG_PASSWORD: Duration = Duration::from_secs(600);
const MOST_ANSWER_BYTES: usize = 512 * 1024;

pub struct BmcClient {
    pub entry: InventoryEntry,
    client: Client,
    verifier: Arc<Verifier>,
    /// The password that was refused last, and when. The lock also keeps a BMC to one request at a time.
    refused: Mutex<Option<(String, Instant)>>,
}

impl BmcClient {
    pub fn new(entry: InventoryEntry) -> anyhow::Result<Self> {
        let (tls, verifier) = entry.trust.client_config()?;
        let client = Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()).no_proxy();
        // A BMC has few connections to give, and some reset one that is used a second time.
        let client = client.timeout(TIMEOUT).pool_max_idle_per_host(0).build()?;
        Ok(Self { entry, client, verifier, refused: Mutex::default() })
    }

    /// A `GET`, or a `POST` if there is a body. `link` is a path, or a URL that the BMC gave.
    pub async fn call(&self, link: &str, body: Option<Value>) -> Result<Value, Error> {
        let is_here = |url: &Url| url.origin() == self.entry.url.origin() && url.username().is_empty();
        let url = self
            .entry
            .url
            .join(link)
            .ok()
            .filter(is_here)
            .ok_or_else(|| Error::failed("it links to another address"))?;
        let waited = tokio::time::timeout(TIMEOUT, self.refused.lock()).await;
        let mut refused = waited.map_err(|_| Error::failed("it is still busy with earlier requests"))?;
        // Read each time, so that a rotated Secret takes effect.
        let password = tokio::fs::read_to_string(&self.entry.password_file).await;
        let password = password.map_err(|error| Error::failed(format!("cannot read its passwordFile: {error}")))?;
        let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        let wrong = || {
            Error::Denied(
                "it refused the password; Lifeboat tries again in 10 minutes, or when the file changes".into(),
            )
        };
        if refused.as_ref().is_some_and(|(which, at)| which == password && at.elapsed() < AFTER_A_WRONG_PASSWORD) {
            return Err(wrong());
        }
        let request =
            body.map_or_else(|| self.client.get(url.clone()), |body| self.client.post(url.clone()).json(&body));
        let request =
            request.header("accept", "application/json").header("odata-version", "4.0").header("connection", "close");
        let response =
            request.basic_auth(&self.entry.username, Some(password)).send().await.map_err(|it| self.unsent(it))?;
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            *refused = Some((password.to_owned(), Instant::now()));
            return Err(wrong());
        }
        let answer =
            serde_json::from_slice(&http::body(response, MOST_ANSWER_BYTES, "the BMC").await?).unwrap_or_default();
        if status.is_success() { Ok(answer) } else { Err(refusal(status, &answer, password)) }
    }

    fn unsent(&self, error: reqwest::Error) -> Error {
        match self.verifier.refused.lock().take() {
            Some(presented) => Error::Denied(format!("its certificate is not trusted; its sha256 is {presented}")),
            None => http::failed(error),
        }
    }
}

/// Only the message's id is passed on, since its text can quote the request.
fn refusal(status: StatusCode, answer: &Value, password: &str) -> Error {
    let detail = &answer["error"]["@Message.ExtendedInfo"][0];
    // Old iLO firmware spells the key differently.
    let id = detail["MessageId"].as_str().or(detail["MessageID"].as_str()).and_then(|id| id.rsplit('.').next());
    let id = id.filter(|id| id.len() <= 64 && id.chars().all(|c| c.is_ascii_alphanumeric()) && !id.contains(password));
    let advice = match (status.as_u16(), id.unwrap_or_default()) {
        (300..400, _) => "; Lifeboat follows no redirect, so give the inventory the address that it leads to",
        (_, "RAC0218") => "; its table of logins is full",
        (_, "SYS518" | "SWC0700") => "; it is not ready yet",
        (_, "OemLicenseNotPassed") => "; it needs a licence for Redfish",
        (403, _) => "; give the account the Operator role",
        (404, _) => "; Redfish may be turned off",
        _ => "",
    };
    Error::failed(format!("it answered {status}{}{advice}", id.map(|id| format!(" ({id})")).unwrap_or_default()))
}
