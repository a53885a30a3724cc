//! EC2 as a power provider.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_ec2::{
    Client,
    error::ProvideErrorMetadata,
    types::{Filter, Instance, InstanceLifecycleType, InstanceStateName},
};
use lifeboat_core::{
    node::provider_key,
    proof::{PowerReport, PowerState, Witness},
    time::Timestamp,
};
use lifeboat_provider::{Error, Power, Subject};

use crate::describe;

const MOST_FILTER_VALUES: usize = 200;
/// Ends a listing whose pages never do.
const MOST_PAGES: usize = 50;

#[derive(Clone)]
pub struct Ec2(Client);

#[async_trait]
impl Power for Ec2 {
    fn name(&self) -> &'static str {
        "ec2"
    }

    fn witness(&self) -> Witness {
        Witness::Cloud
    }

    // By zone, since an outage fails every call that names one of the zone's instances.
    fn batch(&self, subject: &Subject) -> Option<String> {
        let id = instance_id(subject)?;
        Some(subject.provider_id.as_ref()?.strip_suffix(id)?.to_owned())
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        let mut reports = Vec::new();
        for subjects in batch.chunks(MOST_FILTER_VALUES) {
            let found = self.describe("instance-id", subjects.iter().filter_map(instance_id)).await?;
            let find = |subject| found.iter().find(|instance| instance.instance_id() == instance_id(subject));
            // An absent instance may be new, or in another account or region: that proves nothing.
            reports.extend(subjects.iter().map(|subject| find(subject).map(report).unwrap_or_default()));
        }
        Ok(reports)
    }

    async fn turn_off(&self, subject: &Subject) -> Result<(), Error> {
        let id = instance_id(subject).ok_or_else(|| Error::failed("not an EC2 instance"))?;
        let Err(error) = self.0.stop_instances().instance_ids(id).force(true).skip_os_shutdown(true).send().await
        else {
            return Ok(());
        };
        // A one-time spot instance cannot be stopped, and is disposable by its nature.
        if error.code() != Some("UnsupportedOperation")
            || !self.describe("instance-id", [id]).await?.iter().any(is_spot)
        {
            return Err(describe("ec2:StopInstances", &error));
        }
        let terminated = self.0.terminate_instances().instance_ids(id).skip_os_shutdown(true).send().await;
        terminated.map(drop).map_err(|error| describe("ec2:TerminateInstances", &error))
    }
}

impl Ec2 {
    pub(crate) fn new(config: &SdkConfig) -> Self {
        Self(Client::new(config))
    }

    pub(crate) async fn has_tag(&self, instance: &str, key: &str) -> Result<bool, Error> {
        let found = self.describe("instance-id", [instance]).await?;
        Ok(found.iter().flat_map(Instance::tags).any(|tag| tag.key() == Some(key)))
    }

    pub(crate) async fn in_reservation(&self, reservation: &str) -> Result<Vec<String>, Error> {
        let found = self.describe("capacity-reservation-id", [reservation]).await?;
        Ok(found.into_iter().filter_map(|instance| instance.instance_id).collect())
    }

    // A filter, since one unknown id in `InstanceIds` fails the whole call.
    async fn describe(&self, filter: &str, values: impl IntoIterator<Item = &str>) -> Result<Vec<Instance>, Error> {
        let values = values.into_iter().map(str::to_owned).collect();
        let request =
            self.0.describe_instances().filters(Filter::builder().name(filter).set_values(Some(values)).build());
        let (mut instances, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = request.clone().max_results(1000).set_next_token(token).send().await;
            let page = page.map_err(|error| describe("ec2:DescribeInstances", &error))?;
            instances.extend(page.reservations.into_iter().flatten().flat_map(|group| group.instances).flatten());
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(instances);
            }
        }
        Err(Error::failed("ec2:DescribeInstances: too many pages"))
    }
}

fn instance_id(subject: &Subject) -> Option<&str> {
    let provider_id = subject.provider_id.as_deref()?;
    Some(provider_key(provider_id)).filter(|key| *key != provider_id)
}

fn is_spot(instance: &Instance) -> bool {
    instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot)
}

fn report(instance: &Instance) -> PowerReport {
    // A hibernated instance reads `stopped`, and a spot hibernation has no reason code of its own. So an instance that
    // is able to hibernate counts as off only when the reason is a plain shutdown.
    let can_hibernate = instance.hibernation_options().and_then(|options| options.configured()) == Some(true);
    let reason = instance.state_reason().and_then(|reason| reason.code()).unwrap_or_default();
    let state = match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Pending | InstanceStateName::Running) => PowerState::On,
        Some(InstanceStateName::Stopping | InstanceStateName::ShuttingDown) => PowerState::Stopping,
        Some(InstanceStateName::Stopped) if reason.contains("Hibernate") => PowerState::Frozen,
        Some(InstanceStateName::Stopped) if can_hibernate && !reason.ends_with("InitiatedShutdown") => {
            PowerState::Frozen
        }
        Some(InstanceStateName::Stopped) => PowerState::Stopped,
        Some(InstanceStateName::Terminated) => PowerState::Destroyed,
        _ => PowerState::Unknown,
    };
    let started_at = instance.launch_time().and_then(|time| Timestamp::from_second(time.secs()).ok());
    PowerReport { state, started_at, spot: is_spot(instance), ..PowerReport::default() }
}
