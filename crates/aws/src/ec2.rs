//! EC2 as a power provider.

use std::collections::BTreeMap;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_ec2::{
    Client,
    error::ProvideErrorMetadata,
    types::{Filter, Instance, InstanceLifecycleType, InstanceStateName},
};
use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    hook,
    model::{provider_id::provider_key, status::Witness},
    proof::{PowerReport, PowerState},
    util::time::Timestamp,
};
use lifeboat_provider::{Error, Power, Subject, clock::DatedReply};

use crate::{
    clock::{CLOCK, ReadDates, RetryExpired},
    describe,
};

const MOST_FILTER_VALUES: usize = 200;
/// A server that always names a next page must not keep a listing going for ever.
pub(crate) const MOST_PAGES: usize = 50;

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

    fn latest_reply(&self) -> Option<DatedReply> {
        CLOCK.latest()
    }

    // A batch is one zone, since an outage fails every call that names one of the zone's instances.
    fn batch(&self, subject: &Subject) -> Option<String> {
        let id = instance_id(subject)?;
        Some(subject.provider_id.as_ref()?.strip_suffix(id)?.to_owned())
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        let ids = batch.iter().map(|subject| instance_id(subject).unwrap_or_default());
        // An absent instance may be new, or in another account or region: that proves nothing.
        self.for_each_id(ids, |found| found.map_or_else(|| PowerReport::absent(PowerState::Unknown), observe)).await
    }

    async fn statuses(&self) -> Result<BTreeMap<String, MachineStatus>, Error> {
        crate::status::read(&self.0).await
    }

    async fn cut_power(&self, subject: &Subject) -> Result<(), Error> {
        let id = instance_id(subject).ok_or_else(|| Error::failed("not an EC2 instance"))?;
        let Err(error) = self.0.stop_instances().instance_ids(id).force(true).skip_os_shutdown(true).send().await
        else {
            return Ok(());
        };
        let found = self.describe("instance-id", [id]).await.unwrap_or_default();
        if found.iter().any(|it| it.operator().and_then(|operator| operator.managed()) == Some(true)) {
            let why = "EC2 lets nobody stop an instance that EKS Auto Mode manages: leave its repair to Auto Mode";
            return Err(Error::Denied(why.to_owned()));
        }
        // A one-time spot instance cannot be stopped, and is disposable by its nature.
        if error.code() != Some("UnsupportedOperation") || !found.iter().any(is_spot) {
            return Err(describe("ec2:StopInstances", &error));
        }
        let terminated = self.0.terminate_instances().instance_ids(id).skip_os_shutdown(true).send().await;
        terminated.map(drop).map_err(|error| describe("ec2:TerminateInstances", &error))
    }
}

impl Ec2 {
    pub(crate) fn new(config: &SdkConfig) -> Self {
        let config = aws_sdk_ec2::config::Builder::from(config).interceptor(ReadDates).retry_classifier(RetryExpired);
        Self(Client::from_conf(config.build()))
    }

    /// What `convert` makes of each instance, in the order of `ids`.
    pub(crate) async fn for_each_id<'a, T>(
        &self,
        ids: impl Iterator<Item = &'a str>,
        convert: impl Fn(Option<&Instance>) -> T,
    ) -> Result<Vec<T>, Error> {
        let (ids, mut converted): (Vec<_>, _) = (ids.collect(), Vec::new());
        for ids in ids.chunks(MOST_FILTER_VALUES) {
            let found = self.describe("instance-id", ids.to_vec()).await?;
            converted.extend(ids.iter().map(|id| convert(found.iter().find(|one| one.instance_id() == Some(id)))));
        }
        Ok(converted)
    }

    /// The id and the type of each instance.
    pub(crate) async fn in_reservation(&self, reservation: &str) -> Result<Vec<(String, String)>, Error> {
        let found = self.describe("capacity-reservation-id", [reservation]).await?;
        let type_of = |instance: &Instance| instance.instance_type().map(ToString::to_string).unwrap_or_default();
        Ok(found.iter().filter_map(|instance| Some((instance.instance_id.clone()?, type_of(instance)))).collect())
    }

    // Instances are chosen with a filter, since one unknown id in `InstanceIds` fails the whole call.
    async fn describe(&self, filter: &str, values: impl IntoIterator<Item = &str>) -> Result<Vec<Instance>, Error> {
        let values = values.into_iter().map(str::to_owned).collect();
        let filter = Filter::builder().name(filter).set_values(Some(values)).build();
        // Instances that a service manages, such as those of EKS Auto Mode, are otherwise hidden.
        let request = self.0.describe_instances().filters(filter).include_managed_resources(true);
        // By default, the paginator takes a repeated token for the last page, and the list would look complete.
        let mut pages = request.max_results(1000).into_paginator().stop_on_duplicate_token(false).send();
        let mut instances = Vec::new();
        for _ in 0..=MOST_PAGES {
            let Some(page) = pages.next().await else { return Ok(instances) };
            let page = page.map_err(|error| describe("ec2:DescribeInstances", &error))?;
            instances.extend(page.reservations.into_iter().flatten().flat_map(|group| group.instances).flatten());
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

pub(crate) fn describe_for_hooks(instance: Option<&Instance>, managed_tag: &str) -> hook::Instance {
    let Some(instance) = instance else { return hook::Instance::default() };
    let tags = || instance.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())));
    let affiliation = |(key, value): (&str, &str)| match key {
        "aws:autoscaling:groupName" => Some(hook::group_affiliation(value)),
        "aws:eks:cluster-name" | "eks:cluster-name" | "KubernetesCluster" => Some(format!("cluster/{value}")),
        _ => key.strip_prefix("kubernetes.io/cluster/").map(|name| format!("cluster/{name}")),
    };
    hook::Instance {
        private_dns_name: instance.private_dns_name().unwrap_or_default().to_owned(),
        has_managed_tag: tags().any(|(key, _)| key == managed_tag),
        affiliations: tags().filter_map(affiliation).collect(),
    }
}

fn observe(instance: &Instance) -> PowerReport {
    // A hibernated instance reads `stopped`. So one that is able to hibernate counts as off only after a plain
    // shutdown. A spot instance can hibernate without being configured for it, and only its warning tells.
    let can_hibernate = instance.hibernation_options().and_then(|options| options.configured()) == Some(true);
    let reason = instance.state_reason().and_then(|reason| reason.code()).unwrap_or_default();
    let was_shut_down = reason.ends_with("InitiatedShutdown");
    let was_reclaimed = reason == "Server.SpotInstanceShutdown" || (is_spot(instance) && reason.is_empty());
    let state = match instance.state().and_then(|state| state.name()) {
        Some(InstanceStateName::Pending | InstanceStateName::Running) => PowerState::On,
        Some(InstanceStateName::Stopping | InstanceStateName::ShuttingDown) => PowerState::Stopping,
        Some(InstanceStateName::Stopped) if reason.contains("Hibernate") => PowerState::Frozen,
        Some(InstanceStateName::Stopped) if can_hibernate && !was_shut_down && !was_reclaimed => PowerState::Frozen,
        Some(InstanceStateName::Stopped) => PowerState::Stopped,
        Some(InstanceStateName::Terminated) => PowerState::Destroyed,
        _ => PowerState::Unknown,
    };
    let started_at = instance.launch_time().and_then(|time| Timestamp::from_second(time.secs()).ok());
    let may_be_frozen = state == PowerState::Stopped && was_reclaimed;
    PowerReport { state, started_at, spot: is_spot(instance), may_be_frozen, ..PowerReport::default() }
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::types::{HibernationOptions, InstanceState, StateReason};

    use super::*;

    #[test]
    fn a_stopped_instance_is_off_for_certain_only_if_it_cannot_have_hibernated() {
        use PowerState::{Frozen, Stopped};
        for (reason, is_spot, can_hibernate, expected) in [
            ("Client.UserInitiatedShutdown", false, true, (Stopped, false)),
            ("Client.UserInitiatedShutdown", true, false, (Stopped, false)),
            ("Client.UserInitiatedHibernate", false, true, (Frozen, false)),
            ("", false, true, (Frozen, false)),
            ("", false, false, (Stopped, false)),
            ("Server.SpotInstanceShutdown", true, false, (Stopped, true)),
            ("Server.SpotInstanceShutdown", true, true, (Stopped, true)),
            ("", true, false, (Stopped, true)),
        ] {
            let instance = Instance::builder()
                .state(InstanceState::builder().name(InstanceStateName::Stopped).build())
                .state_reason(StateReason::builder().code(reason).build())
                .hibernation_options(HibernationOptions::builder().configured(can_hibernate).build())
                .set_instance_lifecycle(is_spot.then_some(InstanceLifecycleType::Spot));
            let report = observe(&instance.build());
            assert_eq!((report.state, report.may_be_frozen), expected, "{reason:?}, {is_spot}, {can_hibernate}");
        }
    }
}
