//! Compute Engine's metadata server.

use lifeboat_core::model::agent::{MachineEvent, Topic};
use lifeboat_provider::{Error, message};
use reqwest::Method;

use crate::service::{Reply, Service, date};

/// How long before it stops a machine for host maintenance Compute Engine says so.
const MAINTENANCE_NOTICE_SECONDS: u16 = 3600;

pub async fn get(service: &Service, key: &str) -> Result<Reply, Error> {
    let path = format!("/computeMetadata/v1/instance/{key}");
    service.call(Method::GET, &path, |request| request.header("Metadata-Flavor", "Google")).await
}

pub fn preempted(reply: &Reply, notice_seconds: u16) -> Result<Vec<MachineEvent>, Error> {
    if reply.is_not_found() {
        return Err(reply.wrong("not found; GKE shows this key only to a pod on the host's network"));
    }
    let event = MachineEvent { notice_seconds: Some(notice_seconds), ..MachineEvent::new(Topic::GcePreempted, "") };
    match reply.word()? {
        "TRUE" => Ok(vec![event]),
        "FALSE" => Ok(Vec::new()),
        _ => Err(reply.wrong("the answer is neither TRUE nor FALSE")),
    }
}

pub fn maintenance_event(reply: &Reply) -> Result<Vec<MachineEvent>, Error> {
    match reply.word()? {
        "NONE" | "MIGRATE_ON_HOST_MAINTENANCE" => Ok(Vec::new()),
        action @ "TERMINATE_ON_HOST_MAINTENANCE" => {
            let event = MachineEvent::new(Topic::GceMaintenanceEvent, action);
            Ok(vec![MachineEvent { notice_seconds: Some(MAINTENANCE_NOTICE_SECONDS), ..event }])
        }
        _ => Err(reply.wrong("the answer is no maintenance event")),
    }
}

pub fn upcoming(reply: &Reply) -> Result<Option<MachineEvent>, Error> {
    let has_had_none = message::parse(&reply.body)
        .is_ok_and(|body| body["error"].as_str().is_some_and(|error| error.to_lowercase().contains("no notification")));
    // A machine type that gets no advance notice lacks the key.
    if has_had_none || reply.is_not_found() || reply.word().is_ok_and(|word| word.trim_matches('"') == "NONE") {
        return Ok(None);
    }
    let window = reply.json()?;
    // Google's pages spell the fields in both ways.
    let field = |camel: &str, snake: &str| window.get(camel).unwrap_or(&window[snake]);
    let at = date(field("windowStartTime", "window_start_time"));
    let at = at.ok_or_else(|| reply.wrong("the answer has no windowStartTime that can be read"))?;
    let status = field("maintenanceStatus", "maintenance_status").as_str().unwrap_or_default();
    let event = MachineEvent::new(Topic::GceUpcomingMaintenance, "").with_status(status);
    Ok(Some(MachineEvent { at: Some(at), until: date(field("windowEndTime", "window_end_time")), ..event }))
}

/// A machine that is migrated live hears of its window too, and does not stop.
pub async fn unless_it_migrates(service: &Service, window: Option<MachineEvent>) -> Result<Vec<MachineEvent>, Error> {
    let Some(window) = window else { return Ok(Vec::new()) };
    let reply = get(service, "scheduling/on-host-maintenance").await?;
    Ok(if !reply.is_not_found() && reply.word()? == "MIGRATE" { Vec::new() } else { vec![window] })
}
