//! Compute Engine as a power provider.

use std::{num::NonZeroU32, time::Duration};

use async_trait::async_trait;
use futures::future::try_join_all;
use google_cloud_compute_v1::{
    client::Instances,
    model::{
        Instance,
        instance::Status,
        scheduling::{OnHostMaintenance, ProvisioningModel},
    },
};
use google_cloud_gax::retry_policy::NeverRetry;
use lifeboat_core::{
    model::status::Witness,
    proof::{PowerReport, PowerState},
    util::time::{Shift, Timestamp, secs},
};
use lifeboat_provider::{
    Abilities, Error, Power, Subject,
    clock::DatedReply,
    message::{plausible, timestamp},
};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    clock::{CLOCK, DateReader},
    credentials::credentials_for,
};

/// A reading counts as proof for 10 s, so even a slow answer is of use until about then.
const TIMEOUT: Duration = Duration::from_secs(9);
const MOST_IN_FLIGHT: usize = 32;
/// The autoscaler and the disk driver draw on the same quota, and are needed most when many nodes die.
const READS_PER_MINUTE: u32 = 750;

pub struct Compute {
    client: Instances,
    room: Semaphore,
    dates: DateReader,
}

#[async_trait]
impl Power for Compute {
    fn name(&self) -> &'static str {
        "gce"
    }

    fn witness(&self) -> Witness {
        Witness::Cloud
    }

    fn latest_reply(&self) -> Option<DatedReply> {
        CLOCK.latest()
    }

    // Each call reads one instance, so that Lifeboat needs no permission to list them.
    fn batch(&self, subject: &Subject) -> Option<String> {
        locate(subject).ok().and(subject.provider_id.clone())
    }

    fn abilities(&self) -> Abilities {
        Abilities { reads_per_minute: NonZeroU32::new(READS_PER_MINUTE), ..Abilities::default() }
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        let readings = try_join_all(batch.iter().map(|subject| self.get(subject)));
        tokio::join!(readings, self.dates.refresh()).0
    }

    async fn cut_power(&self, subject: &Subject) -> Result<(), Error> {
        let [project, zone, name] = locate(subject)?;
        let request = self.client.stop().set_project(project).set_zone(zone).set_instance(name);
        // Without this, an instance with a local SSD refuses to stop.
        let result = self.call(request.set_discard_local_ssd(true).send()).await?;
        let operation = result.map_err(|error| describe("compute.instances.stop", &error))?;
        operation.to_result().map(drop).map_err(|error| Error::failed(format!("compute.instances.stop: {error}")))
    }
}

impl Compute {
    pub async fn new(endpoint: Option<&str>) -> anyhow::Result<Self> {
        let endpoint = endpoint.unwrap_or("https://compute.googleapis.com");
        let builder = Instances::builder().with_endpoint(endpoint).with_credentials(credentials_for(endpoint)?);
        // The caller asks again with its own backoff, and wants each answer fresh.
        let client = builder.with_retry_policy(NeverRetry).build().await?;
        Ok(Self { client, room: Semaphore::new(MOST_IN_FLIGHT), dates: DateReader::new(endpoint)? })
    }

    async fn get(&self, subject: &Subject) -> Result<PowerReport, Error> {
        let [project, zone, name] = locate(subject)?;
        match self.call(self.client.get().set_project(project).set_zone(zone).set_instance(name).send()).await? {
            Ok(instance) => Ok(report(&instance)),
            Err(error) if is_missing(&error, name) => Ok(PowerReport::absent(PowerState::Destroyed)),
            Err(error) => Err(describe("compute.instances.get", &error)),
        }
    }

    async fn call<T>(&self, call: impl Future<Output = T>) -> Result<T, Error> {
        let bounded = async {
            let _permit = self.room.acquire().await;
            call.await
        };
        timeout(TIMEOUT, bounded).await.map_err(|_| Error::failed("Compute Engine did not answer in time"))
    }
}

fn locate(subject: &Subject) -> Result<[&str; 3], Error> {
    let path = subject.provider_id.as_deref().and_then(|id| id.strip_prefix("gce://")).unwrap_or_default();
    // A kubelet can choose its own providerID, and these go into a request's path. An old project's id has a domain.
    let is_name = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    };
    let parts: Option<[&str; 3]> = path.split('/').collect::<Vec<_>>().try_into().ok();
    parts.filter(|parts| parts.iter().all(is_name)).ok_or_else(|| Error::failed("not a Compute Engine instance"))
}

/// A 404 for the project, or from something in between, says nothing about the instance.
fn is_missing(error: &google_cloud_compute_v1::Error, name: &str) -> bool {
    error.http_status_code() == Some(404)
        && error.status().is_some_and(|status| status.message.contains(&format!("/instances/{name}'")))
}

fn describe(permission: &str, error: &google_cloud_compute_v1::Error) -> Error {
    // Compute also answers 403 when a rate limit is exceeded.
    if error.http_status_code() == Some(403) && error.to_string().contains(permission) {
        return Error::Denied(format!("Google refused {permission}: grant it to Lifeboat's service account"));
    }
    Error::failed(format!("{permission}: {error}"))
}

fn end_of_graceful_stop(instance: &Instance) -> Option<Timestamp> {
    let details = instance.resource_status.as_ref()?.shutdown_details.as_ref()?;
    let requested = timestamp(details.request_timestamp.as_ref()?).ok()?;
    plausible(requested.plus(secs(details.max_duration.as_ref()?.seconds?))).ok()
}

fn report(instance: &Instance) -> PowerReport {
    let scheduling = instance.scheduling.as_ref();
    PowerReport {
        state: match instance.status {
            Some(Status::Terminated | Status::Stopped | Status::Deprovisioning) => PowerState::Stopped,
            Some(Status::Suspended | Status::Suspending) => PowerState::Frozen,
            Some(Status::Stopping) => PowerState::Stopping,
            Some(Status::Running | Status::Pending | Status::Provisioning | Status::Staging) => PowerState::On,
            // PENDING_STOP is among these: a graceful stop can last an hour, so it confirms no guess of an earlier end.
            _ => PowerState::Unknown,
        },
        instance_id: instance.id.map(|id| id.to_string()),
        started_at: instance.last_start_timestamp.as_ref().and_then(|time| time.parse().ok()),
        spot: scheduling
            .is_some_and(|s| s.preemptible == Some(true) || s.provisioning_model == Some(ProvisioningModel::Spot)),
        live_migrates: scheduling.is_some_and(|s| s.on_host_maintenance == Some(OnHostMaintenance::Migrate)),
        stops_by: end_of_graceful_stop(instance).filter(|_| instance.status == Some(Status::PendingStop)),
        ..PowerReport::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_edit_of_a_provider_id_leads_a_request_elsewhere() {
        crate::fuzz::edits_of(
            &["gce://shop/us-central1-a/gke-shop-1", "gce://example.com:shop/europe-west1-b/node"],
            |id| {
                let subject = Subject { provider_id: Some(id.to_owned()), ..Subject::default() };
                let Ok(parts) = locate(&subject) else { return false };
                assert!(
                    parts.iter().all(|part| !["", ".", ".."].contains(part) && !part.contains(['?', '#', '%', '\\']))
                );
                true
            },
        );
    }
}
