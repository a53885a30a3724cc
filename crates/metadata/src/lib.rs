//! Reads the notices that a cloud gives inside a machine, from its metadata service. It passes on the cloud's own words, and
//! `lifeboat_core::detect::agent` says what they mean.

mod azure;
mod ec2;
#[cfg(test)]
#[path = "../../../tests/fuzz.rs"]
mod fuzz;
mod gce;
mod service;
#[cfg(test)]
mod tests;

use std::time::Duration;

use lifeboat_core::model::{
    agent::{MachineEvent, Topic},
    provider_id::Cloud,
};
use lifeboat_provider::{Error, clock::DatedReply};
use parking_lot::Mutex;

use crate::service::Service;

/// The same address on all three clouds.
pub const DEFAULT_ENDPOINT: &str = "http://169.254.169.254";

pub struct Metadata {
    service: Service,
    /// How long after its first announcement Compute Engine preempts this machine. No key of the service tells.
    preemption_notice_seconds: u16,
    /// EC2's session token, or the machine's name on Azure. Either is asked for once.
    remembered: Mutex<Option<String>>,
}

/// What a cloud is asked, and how often.
///
/// Compute Engine can also hold a request until its answer changes. One such request that hangs would cost a whole notice,
/// so it is polled like the others.
pub fn topics(cloud: Cloud) -> Vec<(Topic, Duration)> {
    let every = Duration::from_millis;
    match cloud {
        Cloud::Aws => vec![
            (Topic::Ec2Spot, every(1000)),
            (Topic::Ec2Lifecycle, every(1000)),
            (Topic::Ec2Rebalance, every(1000)),
            (Topic::Ec2Maintenance, every(5000)),
        ],
        Cloud::Gcp => vec![
            (Topic::GcePreempted, every(500)),
            (Topic::GceMaintenanceEvent, every(1000)),
            (Topic::GceUpcomingMaintenance, every(5000)),
        ],
        // All the programs on a machine share five requests a second.
        Cloud::Azure => vec![(Topic::AzureEvents, every(1000))],
    }
}

impl Metadata {
    /// Makes no call.
    pub fn new(endpoint: &str, preemption_notice_seconds: u16) -> anyhow::Result<Self> {
        Ok(Self { service: Service::new(endpoint)?, preemption_notice_seconds, remembered: Mutex::default() })
    }

    /// Azure switches its events on at the first request, which can take longer than any other read is given.
    pub async fn switch_on(&self, cloud: Cloud) {
        if cloud == Cloud::Azure {
            azure::switch_on(&self.service).await;
        }
    }

    /// What the service announces on one topic now, and the date of its reply.
    pub async fn read(&self, topic: Topic) -> Result<(Vec<MachineEvent>, Option<DatedReply>), Error> {
        let Self { service, remembered, .. } = self;
        let reply = match topic {
            Topic::Ec2Spot => ec2::get(service, remembered, "spot/instance-action").await?,
            Topic::Ec2Rebalance => ec2::get(service, remembered, "events/recommendations/rebalance").await?,
            Topic::Ec2Maintenance => ec2::get(service, remembered, "events/maintenance/scheduled").await?,
            Topic::Ec2Lifecycle => ec2::get(service, remembered, "autoscaling/target-lifecycle-state").await?,
            Topic::GcePreempted => gce::get(service, "preempted").await?,
            Topic::GceMaintenanceEvent => gce::get(service, "maintenance-event").await?,
            Topic::GceUpcomingMaintenance => gce::get(service, "upcoming-maintenance?alt=json").await?,
            Topic::AzureEvents => azure::get_events(service).await?,
        };
        let events = match topic {
            Topic::Ec2Spot => ec2::spot(&reply),
            Topic::Ec2Rebalance => ec2::rebalance(&reply),
            Topic::Ec2Maintenance => ec2::maintenance(&reply),
            Topic::Ec2Lifecycle => ec2::lifecycle(&reply),
            Topic::GcePreempted => gce::preempted(&reply, self.preemption_notice_seconds),
            Topic::GceMaintenanceEvent => gce::maintenance_event(&reply),
            Topic::GceUpcomingMaintenance => gce::unless_it_migrates(service, gce::upcoming(&reply)?).await,
            Topic::AzureEvents => azure::events(&reply, &azure::name(service, remembered).await?),
        };
        Ok((events?, reply.date))
    }
}
