//! The fence webhook: a power provider for machines that no cloud knows. `docs/reference/fence-webhook.md` is the contract.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use lifeboat_core::{
    model::status::Witness,
    proof::{PowerReport, PowerState},
};
use lifeboat_provider::{Error, Power, Subject, http};
use reqwest::{Certificate, Client, StatusCode, redirect};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OnceCell, Semaphore};
use url::Url;

/// BMCs are slow, but a reading is proof for only 10 s from the moment that it was asked for.
const STATE_TIMEOUT: Duration = Duration::from_secs(9);
/// Cutting the power takes a BMC two calls.
const OFF_TIMEOUT: Duration = Duration::from_secs(20);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_IN_FLIGHT: usize = 32;
const MOST_ANSWER_BYTES: usize = 16 * 1024;

pub struct FenceWebhook {
    /// It is made once the file with the authorities is good.
    client: OnceCell<Client>,
    url: Url,
    token_file: PathBuf,
    ca_file: Option<PathBuf>,
    room: Semaphore,
}

#[derive(Deserialize)]
struct StateReply {
    node: String,
    state: ReportedState,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ReportedState {
    On,
    Off,
    Unknown,
}

#[async_trait]
impl Power for FenceWebhook {
    fn name(&self) -> &'static str {
        "fence-webhook"
    }

    fn witness(&self) -> Witness {
        Witness::Webhook
    }

    // One dead BMC must not hide the others' answers.
    fn batch(&self, subject: &Subject) -> Option<String> {
        Some(subject.node.clone())
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        try_join_all(batch.iter().map(|subject| self.state(subject))).await
    }

    async fn cut_power(&self, subject: &Subject) -> Result<(), Error> {
        self.post("off", subject, OFF_TIMEOUT).await.map(drop)
    }
}

impl FenceWebhook {
    pub fn new(url: &str, token_file: PathBuf, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let url = Url::parse(url).context("--fence-webhook-url is not a URL")?;
        // Whoever can forge an answer can have a live node's pods force-deleted.
        ensure!(http::is_private(&url), "--fence-webhook-url must use https, except on loopback");
        Ok(Self { client: OnceCell::new(), url, token_file, ca_file, room: Semaphore::new(MOST_IN_FLIGHT) })
    }

    /// The client and the token, or what is wrong with their files.
    pub async fn credentials(&self) -> Result<(&Client, String), Error> {
        let read = async {
            // Read each time, so that a rotated Secret takes effect.
            let about = || format!("cannot read the fence webhook's token from {}", self.token_file.display());
            let token = tokio::fs::read_to_string(&self.token_file).await.with_context(about)?;
            ensure!(!token.trim().is_empty(), "{}: it is empty", about());
            Ok((self.client.get_or_try_init(|| self.connect()).await?, token))
        };
        read.await.map_err(|error| Error::failed(format!("{error:#}")))
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        let client = Client::builder().redirect(redirect::Policy::none()).no_proxy();
        let Some(path) = &self.ca_file else { return Ok(client.build()?) };
        let trusting = async {
            let authorities = Certificate::from_pem_bundle(&tokio::fs::read(path).await?)?;
            ensure!(!authorities.is_empty(), "it holds no PEM certificate");
            Ok(client.tls_certs_only(authorities).build()?)
        };
        trusting.await.with_context(|| format!("cannot read the fence webhook's authorities from {}", path.display()))
    }

    async fn state(&self, subject: &Subject) -> Result<PowerReport, Error> {
        let answer: StateReply = serde_json::from_slice(&self.post("state", subject, STATE_TIMEOUT).await?)
            .map_err(|error| Error::failed(format!("the fence webhook's answer is not valid: {error}")))?;
        if answer.node != subject.node {
            return Err(Error::failed(format!(
                "the fence webhook answered for {:?}, not {}",
                answer.node, subject.node
            )));
        }
        let state = match answer.state {
            ReportedState::On => PowerState::On,
            ReportedState::Off => PowerState::Stopped,
            ReportedState::Unknown => PowerState::Unknown,
        };
        Ok(PowerReport { state, ..PowerReport::default() })
    }

    async fn post(&self, action: &str, subject: &Subject, limit: Duration) -> Result<Vec<u8>, Error> {
        let room = tokio::time::timeout(QUEUE_TIMEOUT, self.room.acquire()).await;
        let _permit = room.map_err(|_| Error::failed("too many fence webhook calls are waiting"))?;
        let (client, token) = self.credentials().await?;
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{action}", self.url.path().trim_end_matches('/')));
        let Subject { node, provider_id, boot_id, system_uuid } = subject;
        let body = json!({"node": node, "providerID": provider_id, "bootID": boot_id, "systemUUID": system_uuid});
        let request = client.post(url).timeout(limit).bearer_auth(token.trim()).json(&body);
        let response = request.send().await.map_err(http::failed)?;
        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(Error::Denied("the fence webhook refused the token: check its Secret".to_owned()));
        }
        let answer = http::body(response, MOST_ANSWER_BYTES, "the fence webhook").await?;
        if status.is_success() {
            return Ok(answer);
        }
        let cause =
            serde_json::from_slice(&answer).map(|ErrorReply { error }| format!(": {error}")).unwrap_or_default();
        Err(Error::failed(format!("the fence webhook answered {status}{}", cause.replace(token.trim(), "…"))))
    }
}
