//! AWS Health events, which schedule, reschedule and withdraw maintenance for several instances at once.

use jiff::fmt::rfc2822::DateTimeParser;
use lifeboat_core::{
    model::notice::{Cause, Notice},
    util::time::Timestamp,
};
use lifeboat_provider::message::{Message, Signal, Target, Undecodable, optional_time, plausible, shaped};
use serde::Deserialize;
use serde_json::Value;

use crate::decode::{SOURCE, instance_id};

/// The words in an event's code that say that the machine goes down. Network and power maintenance may only disturb it.
const STOPS_THE_MACHINE: [&str; 4] = ["RETIREMENT", "STOP", "REBOOT", "TERMINAT"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    event_arn: String,
    event_type_code: String,
    status_code: Option<String>,
    #[serde(default)]
    start_time: Value,
    #[serde(default)]
    end_time: Value,
    #[serde(default)]
    last_updated_time: Value,
    #[serde(default)]
    affected_entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    entity_value: String,
    status: Option<String>,
    #[serde(default)]
    last_updated_time: Value,
}

pub(crate) fn decode(detail: &Value, sent: Timestamp) -> Result<Message, Undecodable> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(Message::Ignored("a Health event that schedules no change to EC2".to_owned()));
    }
    let detail: Detail = shaped(detail, "Health event")?;
    // The time comes from the event itself, so that the copy from a backup region counts as a duplicate.
    let updated = date(&detail.last_updated_time).unwrap_or(sent);
    let (deadline, until) = (date(&detail.start_time), date(&detail.end_time));
    let inferred = deadline.is_some() && !STOPS_THE_MACHINE.iter().any(|word| detail.event_type_code.contains(word));
    let id = format!("health/{}", detail.event_arn.rsplit('/').next().unwrap_or_default());
    let mut signals = Vec::new();
    for entity in &detail.affected_entities {
        let Ok(instance) = instance_id(entity.entity_value.rsplit('/').next().unwrap_or_default()) else { continue };
        let time = date(&entity.last_updated_time).map_or(updated, |own| own.max(updated));
        let withdrawn = detail.status_code.as_deref() == Some("closed") || entity.status.as_deref() == Some("RESOLVED");
        let notice = Notice::new(&id, Cause::Maintenance, SOURCE, time, &detail.event_type_code);
        signals.push(Signal::new(Target::Machine(instance), Notice { deadline, inferred, until, withdrawn, ..notice }));
    }
    Ok(if signals.is_empty() {
        Message::Ignored("a Health event without instances".into())
    } else {
        Message::Signals(signals)
    })
}

// AWS's own examples have wrong weekdays. An event whose date cannot be read still counts, without that date.
fn date(value: &Value) -> Option<Timestamp> {
    let parsed = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value.as_str()?);
    parsed.ok().and_then(|time| plausible(time).ok()).or_else(|| optional_time(value))
}
