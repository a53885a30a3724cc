//! Turns a Cloud Audit Logs entry into a notice.

use lifeboat_core::{
    detect::{platform::gcp::LONGEST_GRACEFUL_STOP, signals::INFERRED_NOTICE},
    model::notice::{Cause, Notice},
    util::time::{Shift, Timestamp, secs},
};
use lifeboat_provider::message::{
    self, Message, Signal, Target, Undecodable, identifier, optional_time, plausible, shaped,
};
use serde::Deserialize;
use serde_json::Value;

pub const SOURCE: &str = "pubsub";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEntry {
    proto_payload: Payload,
    resource: Resource,
    #[serde(default)]
    timestamp: Value,
    #[serde(default)]
    receive_timestamp: Value,
    #[serde(default)]
    operation: Operation,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    method_name: String,
    resource_name: String,
    #[serde(default)]
    status: OperationStatus,
    metadata: Option<MaintenanceWindow>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OperationStatus {
    code: i64,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MaintenanceWindow {
    maintenance_status: Value,
    window_start_time: Value,
    window_end_time: Value,
}

#[derive(Deserialize)]
struct Resource {
    labels: ResourceLabels,
}

#[derive(Deserialize)]
struct ResourceLabels {
    project_id: String,
    zone: String,
    instance_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    id: Option<String>,
    last: bool,
}

pub fn decode(data: &[u8]) -> Result<Message, Undecodable> {
    decode_sent_at(data, Timestamp::now())
}

/// `sent` stands in for a time that the entry lacks.
pub(crate) fn decode_sent_at(data: &[u8], sent: Timestamp) -> Result<Message, Undecodable> {
    let body = message::parse(data)?;
    if let Some(drill) = message::drill(&body, SOURCE) {
        return drill;
    }
    let entry: LogEntry = shaped(&body, "Compute Engine audit-log entry")?;
    let ResourceLabels { project_id, zone, instance_id } = &entry.resource.labels;
    // The project in `resourceName` may be a number, which no providerID has.
    let name = entry.proto_payload.resource_name.rsplit('/').next().unwrap_or_default();
    let target = Target::Machine(identifier(&format!("gce://{project_id}/{zone}/{name}"), 256)?);
    let full_method = entry.proto_payload.method_name.as_str();
    let unknown = || Undecodable::new(format!("unknown method {full_method:?}"));
    let (_, method) = full_method.split_once("compute.instances.").ok_or_else(unknown)?;
    let stamped = optional_time(&entry.timestamp);
    let logged = stamped.or(optional_time(&entry.receive_timestamp)).unwrap_or(sent);
    let begun = entry.operation.begun().map_or(logged, |begun| begun.min(logged));
    let id = entry.operation.id.clone().filter(|id| !id.is_empty());
    let id = id.unwrap_or_else(|| format!("{method}/{}", logged.as_millisecond()));
    let shutdown = |time, summary| Notice::new(&id, Cause::Shutdown, SOURCE, time, summary);
    // These say that stopping has begun, and not when it ends.
    let under_way =
        |time, summary| Notice { until: Some(begun.plus(LONGEST_GRACEFUL_STOP)), ..shutdown(time, summary) };
    let mut spot_deadline = None;
    let notice = match method {
        "preempted" => {
            let notice = Notice::new(&id, Cause::Interruption, SOURCE, begun, "GCE preempted the instance");
            Notice { inferred: stamped.or(entry.operation.begun()).is_none(), ..notice.by(begun.plus(secs(30))) }
        }
        "hostError" => shutdown(begun, "the instance's host failed").probably_by(logged),
        "terminateOnHostMaintenance" => shutdown(begun, "GCE stopped the instance for maintenance").probably_by(logged),
        "guestTerminate" => shutdown(begun, "the guest powered itself off").probably_by(logged),
        "repair.recreateInstance" => {
            shutdown(begun, "its instance group is re-creating the instance").probably_by(begun.plus(INFERRED_NOTICE))
        }
        "instanceManagerHaltForRestart" => under_way(begun, "its instance group is halting the instance"),
        "deferredStop" | "deferredDelete" => under_way(begun, "the instance reached its run limit"),
        // Its deadline is on the instance, and comes with the next power reading.
        "gracefulShutdown" => under_way(logged, "GCE began a graceful stop"),
        "stop" | "delete" | "suspend" => {
            let notice =
                Notice { resumable: method == "suspend", ..shutdown(logged, &format!("GCE {method} request")) };
            spot_deadline = (!entry.operation.last).then(|| begun.plus(secs(30)));
            notice.probably_by(if entry.operation.last { logged } else { begun.plus(secs(120)) })
        }
        "upcomingMaintenance" => maintenance(&entry.proto_payload, logged)?,
        "automaticRestart" | "migrateOnHostMaintenance" | "reset" | "start" | "resume" => {
            return Ok(Message::Ignored(format!("{method} leaves the instance running")));
        }
        _ => return Err(unknown()),
    };
    let failed = entry.proto_payload.status.code != 0;
    let notice = Notice {
        withdrawn: notice.withdrawn || failed,
        // A failure must outrank the entry that began the operation.
        time: if failed { logged } else { notice.time },
        instance_id: instance_id.as_deref().filter(|id| !id.is_empty()).map(|id| identifier(id, 64)).transpose()?,
        ..notice
    };
    let unless_it_migrates = notice.cause == Cause::Maintenance;
    Ok(Message::Signals(vec![Signal { target, notice, spot_deadline, unless_it_migrates }]))
}

// An instance has one window at a time, and each entry about it is an operation of its own.
fn maintenance(payload: &Payload, logged: Timestamp) -> Result<Notice, Undecodable> {
    let notice = Notice::new("gce-maintenance", Cause::Maintenance, SOURCE, logged, "GCE host maintenance");
    let has_completed = payload.status.message.starts_with("Maintenance window has completed");
    match &payload.metadata {
        _ if has_completed => Ok(Notice { withdrawn: true, ..notice }),
        Some(window) => {
            let (deadline, until) = (optional_time(&window.window_start_time), optional_time(&window.window_end_time));
            // Maintenance that is under way has a start, but the stop may come much later.
            let inferred = deadline.is_some() && window.maintenance_status == "ONGOING";
            Ok(Notice { deadline, until, inferred, ..notice })
        }
        None => Err(Undecodable::new("an upcomingMaintenance entry without a window")),
    }
}

impl Operation {
    /// Operation ids embed their start in epoch milliseconds. That is undocumented, so an odd value is passed over.
    fn begun(&self) -> Option<Timestamp> {
        let digits = self.id.as_ref()?.split('-').nth(1).filter(|digits| digits.len() == 13)?;
        plausible(Timestamp::from_millisecond(digits.parse().ok()?).ok()?).ok()
    }
}
