//! Azure Resource Manager as a power provider. AKS's notices need no credential, so `lifeboat_core` reads those.

mod allowance;
#[cfg(test)]
#[path = "../../../tests/fuzz.rs"]
mod fuzz;
mod identity;
mod machine;

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use lifeboat_core::{
    model::status::Witness,
    proof::PowerReport,
    util::{text, uuid::SystemUuid},
};
use lifeboat_provider::{
    Abilities, Error, Power, Subject,
    clock::{CloudClock, DatedReply},
    http,
};
use parking_lot::Mutex;
use reqwest::{Client, Method, StatusCode, redirect};
use serde_json::Value;
use url::Url;

use crate::{allowance::Allowance, identity::WorkloadIdentity};

/// The version that Azure's own cloud controller asks for, so every cloud that runs Kubernetes has it.
const API_VERSION: &str = "api-version=2025-04-01";
/// A principal may read 25 times a second, and all the readers of a region's scale sets share 2,000 reads a minute. The
/// disk driver needs its share most in the very outage that makes Lifeboat read.
const READS_PER_MINUTE: u32 = 600;
/// A reading counts as proof for 10 s, so a later answer would be of no use.
const TIMEOUT: Duration = Duration::from_secs(9);
const MOST_ANSWER_BYTES: usize = 512 * 1024;

pub struct ResourceManager {
    client: Client,
    endpoint: Url,
    identity: Option<WorkloadIdentity>,
    allowance: Mutex<Allowance>,
    clock: CloudClock,
}

enum ManagerReply {
    Found(Value),
    /// A 404, with the code of Azure's error.
    NotFound(String),
}

#[async_trait]
impl Power for ResourceManager {
    fn name(&self) -> &'static str {
        "azure"
    }

    fn witness(&self) -> Witness {
        Witness::Cloud
    }

    fn latest_reply(&self) -> Option<DatedReply> {
        self.clock.latest()
    }

    fn abilities(&self) -> Abilities {
        Abilities { has_few_reads: true, can_power_on: true, reads_per_minute: NonZeroU32::new(READS_PER_MINUTE) }
    }

    fn batch(&self, subject: &Subject) -> Option<String> {
        locate(subject).ok().map(str::to_lowercase)
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        let observe = async |subject: &Subject| match self.get(locate(subject)?).await? {
            ManagerReply::Found(found) => Ok(machine::observe(&found)),
            ManagerReply::NotFound(code) => Ok(machine::absent(&code)),
        };
        try_join_all(batch.iter().map(observe)).await
    }

    async fn cut_power(&self, subject: &Subject) -> Result<(), Error> {
        self.change_power(subject, "/powerOff?skipShutdown=true", "powerOff/action").await
    }

    async fn restore_power(&self, subject: &Subject) -> Result<(), Error> {
        self.change_power(subject, "/start", "start/action").await
    }
}

impl ResourceManager {
    /// Makes no call: a token is fetched on first use. Only an endpoint on loopback can do without one.
    pub fn new(endpoint: Option<&str>) -> anyhow::Result<Self> {
        let endpoint =
            Url::parse(endpoint.unwrap_or("https://management.azure.com")).context("--azure-endpoint is not a URL")?;
        ensure!(http::is_private(&endpoint), "--azure-endpoint must use https, except on loopback");
        let identity = WorkloadIdentity::from_environment(&endpoint)?;
        ensure!(
            identity.is_some() || endpoint.scheme() == "http",
            "--azure needs workload identity, and AZURE_FEDERATED_TOKEN_FILE is not set: see docs/install-aks.md"
        );
        let client = Client::builder().redirect(redirect::Policy::none()).build()?;
        let allowance = Mutex::new(Allowance::new(Instant::now()));
        Ok(Self { client, endpoint, identity, allowance, clock: CloudClock::new() })
    }

    async fn change_power(&self, subject: &Subject, action: &str, permission: &str) -> Result<(), Error> {
        let path = locate(subject)?;
        let ManagerReply::Found(found) = self.get(path).await? else { return Ok(()) };
        // A scale set gives a deleted machine's id to a new one.
        let uuids =
            [found["properties"]["vmId"].as_str(), subject.system_uuid.as_deref()].map(|it| SystemUuid::parse(it?));
        if matches!(uuids, [Some(machines), Some(nodes)] if machines != nodes) {
            return Err(Error::failed("the machine's vmId is not the node's system UUID, so its power is left alone"));
        }
        self.call(Method::POST, path, action, permission).await.map(drop)
    }

    async fn get(&self, path: &str) -> Result<ManagerReply, Error> {
        if !self.allowance.lock().take(&path.to_lowercase(), Instant::now()) {
            return Err(Error::failed("the machine has been read as often as Azure allows for now"));
        }
        self.call(Method::GET, path, "?$expand=instanceView", "read").await
    }

    async fn call(&self, method: Method, path: &str, rest: &str, permission: &str) -> Result<ManagerReply, Error> {
        let call = async {
            let joint = if rest.contains('?') { '&' } else { '?' };
            let url = format!("{}{path}{rest}{joint}{API_VERSION}", self.endpoint.origin().ascii_serialization());
            let mut request = self.client.request(method, url).header("content-length", 0);
            if let Some(identity) = &self.identity {
                request = request.bearer_auth(identity.token(&self.client).await?);
            }
            let sent = Instant::now();
            let response = request.send().await.map_err(http::failed)?;
            self.clock.note(http::date(&response), sent);
            let status = response.status();
            if status == StatusCode::TOO_MANY_REQUESTS {
                let seconds = response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
                self.allowance.lock().hold_off(
                    &path.to_lowercase(),
                    Duration::from_secs(seconds.unwrap_or(60).min(600)),
                    Instant::now(),
                );
            }
            let answer: Value =
                serde_json::from_slice(&http::body(response, MOST_ANSWER_BYTES, "Azure").await?).unwrap_or_default();
            let [code, message] = ["code", "message"].map(|key| answer["error"][key].as_str().unwrap_or_default());
            match status {
                _ if status.is_success() => Ok(ManagerReply::Found(answer)),
                StatusCode::NOT_FOUND => Ok(ManagerReply::NotFound(code.to_owned())),
                StatusCode::FORBIDDEN => {
                    Err(Error::Denied(format!("Azure refused virtualMachines/{permission}: {}", remedy(code, message))))
                }
                _ => Err(Error::failed(format!("Azure answered {status}: {code}: {message}"))),
            }
        };
        tokio::time::timeout(TIMEOUT, call).await.map_err(|_| Error::failed("Azure did not answer in time"))?
    }
}

/// What to do about a 403. Only one of its causes is a right that the role lacks.
fn remedy(code: &str, message: &str) -> String {
    match code {
        _ if code.contains("DenyAssignment") || message.contains("deny assignment") => {
            "a deny assignment forbids it, as in a locked node resource group, and no role can allow it".to_owned()
        }
        "" | "AuthorizationFailed" | "LinkedAuthorizationFailed" => "add it to Lifeboat's role".to_owned(),
        _ => text::line(&format!("{code}: {message}"), 300),
    }
}

fn locate(subject: &Subject) -> Result<&str, Error> {
    subject.provider_id.as_deref().and_then(machine::path).ok_or_else(|| Error::failed("not an Azure virtual machine"))
}
