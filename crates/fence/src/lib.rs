//! The fence webhook: a power provider for machines that no cloud knows. `docs/fence-webhook.md` is the contract.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use lifeboat_core::proof::{PowerReport, PowerState, Witness};
use lifeboat_provider::{Error, Power, Subject};
use reqwest::{Certificate, Client, StatusCode, redirect};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_IN_FLIGHT: usize = 32;
const MOST_ANSWER_BYTES: usize = 16 * 1024;

pub struct Webhook {
    client: Client,
    url: Url,
    token_file: PathBuf,
    room: Semaphore,
}

#[derive(Deserialize)]
struct Answer {
    node: String,
    state: State,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    On,
    Off,
    Unknown,
}

#[async_trait]
impl Power for Webhook {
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

    async fn turn_off(&self, subject: &Subject) -> Result<(), Error> {
        self.post("off", subject).await.map(drop)
    }
}

impl Webhook {
    pub fn new(url: &str, token_file: PathBuf, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let url = Url::parse(url).context("--fence-webhook-url is not a URL")?;
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        // Whoever can forge an answer can have a live node's pods force-deleted.
        ensure!(
            url.scheme() == "https" || (url.scheme() == "http" && loopback),
            "--fence-webhook-url must use https, except on loopback"
        );
        std::fs::read(&token_file).with_context(|| format!("cannot read {}", token_file.display()))?;
        let mut client = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).no_proxy();
        if let Some(path) = ca_file {
            let bundle = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            client = client.tls_certs_only(Certificate::from_pem_bundle(&bundle)?);
        }
        Ok(Self { client: client.build()?, url, token_file, room: Semaphore::new(MOST_IN_FLIGHT) })
    }

    async fn state(&self, subject: &Subject) -> Result<PowerReport, Error> {
        let answer: Answer = serde_json::from_slice(&self.post("state", subject).await?)
            .map_err(|error| Error::failed(format!("the fence webhook's answer is not valid: {error}")))?;
        if answer.node != subject.node {
            return Err(Error::failed(format!(
                "the fence webhook answered for {:?}, not {}",
                answer.node, subject.node
            )));
        }
        let state = match answer.state {
            State::On => PowerState::On,
            State::Off => PowerState::Stopped,
            State::Unknown => PowerState::Unknown,
        };
        Ok(PowerReport { state, ..PowerReport::default() })
    }

    async fn post(&self, action: &str, subject: &Subject) -> Result<Vec<u8>, Error> {
        let room = tokio::time::timeout(TIMEOUT, self.room.acquire()).await;
        let _permit = room.map_err(|_| Error::failed("too many fence webhook calls are waiting"))?;
        // Read each time, so that a rotated Secret takes effect.
        let token = tokio::fs::read_to_string(&self.token_file).await;
        let token = token.map_err(|error| Error::failed(format!("cannot read the fence webhook's token: {error}")))?;
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{action}", self.url.path().trim_end_matches('/')));
        let body = json!({"node": subject.node, "providerID": subject.provider_id, "bootID": subject.boot_id});
        let failed = |error: reqwest::Error| Error::from_chain(&error.without_url());
        let mut response = self.client.post(url).bearer_auth(token.trim()).json(&body).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Err(Error::Denied("the fence webhook refused the token: check its Secret".to_owned()));
            }
            status if !status.is_success() => {
                return Err(Error::failed(format!("the fence webhook answered {status}")));
            }
            _ => {}
        }
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            answer.extend(chunk);
            if answer.len() > MOST_ANSWER_BYTES {
                return Err(Error::failed("the fence webhook's answer is too large"));
            }
        }
        Ok(answer)
    }
}
