//! AWS Health events, which schedule, reschedule and withdraw maintenance for several instances at once.

use jiff::fmt::rfc2822::DateTimeParser;
use lifeboat_core::{
    notice::{Cause, Notice},
    time::Timestamp,
};
use lifeboat_provider::message::{Message, Signal, Target, Undecodable, plausible, shaped};
use serde::Deserialize;
use serde_json::Value;

use crate::decode::{SOURCE, instance_id};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    event_arn: String,
    event_type_code: String,
    status_code: Option<String>,
    start_time: String,
    end_time: Option<String>,
    last_updated_time: Option<String>,
    #[serde(default)]
    affected_entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    entity_value: String,
    status: Option<String>,
    last_updated_time: Option<String>,
}

pub(crate) fn decode(detail: &Value, sent: Timestamp) -> Result<Message, Undecodable> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(Message::Ignored("a Health event that schedules no change to EC2".to_owned()));
    }
    let detail: Detail = shaped(detail, "Health event")?;
    let optional = |text: &Option<String>| text.as_deref().map(date).transpose();
    // The event's own clock, so that the copy from a backup region counts as a duplicate.
    let updated = optional(&detail.last_updated_time)?.unwrap_or(sent);
    let (start, until) = (date(&detail.start_time)?, optional(&detail.end_time)?);
    let id = format!("health/{}", detail.event_arn.rsplit('/').next().unwrap_or_default());
    let mut signals = Vec::new();
    for entity in &detail.affected_entities {
        let Ok(instance) = instance_id(entity.entity_value.rsplit('/').next().unwrap_or_default()) else { continue };
        let time = optional(&entity.last_updated_time)?.map_or(updated, |own| own.max(updated));
        let withdrawn = detail.status_code.as_deref() == Some("closed") || entity.status.as_deref() == Some("RESOLVED");
        let notice = Notice::new(&id, Cause::Maintenance, SOURCE, time, &detail.event_type_code).by(start);
        signals.push(Signal::new(Target::Machine(instance), Notice { until, withdrawn, ..notice }));
    }
    Ok(if signals.is_empty() {
        Message::Ignored("a Health event without instances".into())
    } else {
        Message::Signals(signals)
    })
}

// AWS's own examples have wrong weekdays.
fn date(text: &str) -> Result<Timestamp, Undecodable> {
    let parsed = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text);
    plausible(parsed.map_err(|error| Undecodable::new(format!("bad date {text:?}: {error}")))?)
}
