//! EC2's status checks and scheduled events.

use std::collections::BTreeMap;

use aws_sdk_ec2::{
    Client,
    primitives::DateTime,
    types::{EventCode, Filter, InstanceStatus, InstanceStatusEvent, InstanceStatusSummary, SummaryStatus},
};
use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    model::notice::{Cause, Notice, STATUS_SOURCE},
    util::time::Timestamp,
};
use lifeboat_provider::{Error, message::plausible};

use crate::{describe, ec2::MOST_PAGES};

/// Different filters must all match, so each takes a call of its own.
const FILTERS: [(&str, &[&str]); 4] = [
    ("system-status.status", &["impaired"]),
    ("instance-status.status", &["impaired"]),
    ("attached-ebs-status.status", &["impaired"]),
    ("event.code", &["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"]),
];

/// The instances that fail a check or have maintenance ahead, by instance id.
pub async fn read(client: &Client) -> Result<BTreeMap<String, MachineStatus>, Error> {
    let mut statuses = BTreeMap::new();
    for (name, values) in FILTERS {
        let filter = Filter::builder().name(name).set_values(Some(values.iter().map(ToString::to_string).collect()));
        // An instance keeps its events while it is stopped.
        let request = client.describe_instance_status().filters(filter.build()).include_all_instances(true);
        // Instances that a service manages, such as those of EKS Auto Mode, are otherwise hidden.
        let mut pages = request.include_managed_resources(true).max_results(1000).into_paginator().send();
        for _ in 0..MOST_PAGES {
            let Some(page) = pages.next().await else { break };
            let page = page.map_err(|error| describe("ec2:DescribeInstanceStatus", &error))?;
            let listed = page.instance_statuses().iter().filter_map(|it| Some((it.instance_id.clone()?, status(it))));
            statuses.extend(listed.filter(|(_, status)| *status != MachineStatus::default()));
        }
    }
    Ok(statuses)
}

/// A check without a time is passed over: nothing would say for how long it has failed.
fn status(instance: &InstanceStatus) -> MachineStatus {
    let failed = |name: &str, summary: Option<&InstanceStatusSummary>| {
        let details = summary.filter(|it| it.status() == Some(&SummaryStatus::Impaired))?.details();
        Some((name.to_owned(), details.iter().filter_map(|it| time(it.impaired_since())).min()?))
    };
    let volumes = instance.attached_ebs_status().filter(|it| it.status() == Some(&SummaryStatus::Impaired));
    let volumes = volumes.and_then(|it| it.details().iter().filter_map(|it| time(it.impaired_since())).min());
    let checks = [failed("system", instance.system_status()), failed("instance", instance.instance_status())];
    MachineStatus {
        failed_checks: checks.into_iter().flatten().collect(),
        warnings: Vec::from_iter(volumes.map(|since| ("attached EBS".to_owned(), since))),
        maintenance: instance.events().iter().filter_map(maintenance).collect(),
        ..MachineStatus::default()
    }
}

fn maintenance(event: &InstanceStatusEvent) -> Option<Notice> {
    // A finished event is listed for another week.
    if ["[Completed]", "[Canceled]"].iter().any(|mark| event.description().is_some_and(|it| it.starts_with(mark))) {
        return None;
    }
    let (code, start) = (event.code()?, time(event.not_before())?);
    let id = format!("status/{}/{}", event.instance_event_id().unwrap_or(code.as_str()), start.as_second());
    let notice =
        Notice::new(&id, Cause::Maintenance, STATUS_SOURCE, start, &format!("EC2 has scheduled {}", code.as_str()))
            .by(start);
    // Network and power maintenance may only disturb the machine.
    Some(Notice { inferred: *code == EventCode::SystemMaintenance, until: time(event.not_after()), ..notice })
}

fn time(time: Option<&DateTime>) -> Option<Timestamp> {
    plausible(Timestamp::from_second(time?.secs()).ok()?).ok()
}
