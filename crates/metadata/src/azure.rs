//! Azure's scheduled events. None is ever acknowledged, since that would start it early for every machine that it lists.

use std::time::Duration;

use lifeboat_core::model::agent::{MachineEvent, Topic};
use lifeboat_provider::Error;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;

use crate::service::{Reply, Service, date};

const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const NAME: &str = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";
/// Azure gives the first request two minutes.
const FIRST_TIMEOUT: Duration = Duration::from_secs(130);

/// The reads that go on beside this one say whether it worked.
pub async fn switch_on(service: &Service) {
    let _ = service.call(Method::GET, EVENTS, |it| it.header("Metadata", "true").timeout(FIRST_TIMEOUT)).await;
}

pub async fn get_events(service: &Service) -> Result<Reply, Error> {
    service.call(Method::GET, EVENTS, |request| request.header("Metadata", "true")).await
}

pub async fn name(service: &Service, remembered: &Mutex<Option<String>>) -> Result<String, Error> {
    if let Some(name) = remembered.lock().clone() {
        return Ok(name);
    }
    let reply = service.call(Method::GET, NAME, |request| request.header("Metadata", "true")).await?;
    Ok(remembered.lock().insert(reply.word()?.to_owned()).clone())
}

/// Every machine of a placement group sees the events of the others, so only those that list `machine` are kept.
pub fn events(reply: &Reply, machine: &str) -> Result<Vec<MachineEvent>, Error> {
    let document = reply.json()?;
    let listed = document["Events"].as_array().ok_or_else(|| reply.wrong("the answer has no list of Events"))?;
    let is_own = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(machine));
    let own = |it: &Value| {
        if !it["Resources"].as_array()?.iter().any(is_own) {
            return Some(None);
        }
        let event = MachineEvent::new(Topic::AzureEvents, it["EventType"].as_str()?);
        Some(Some(MachineEvent { at: date(&it["NotBefore"]), ..event.with_status(it["EventStatus"].as_str()?) }))
    };
    let read: Vec<_> = listed.iter().map(own).collect();
    let events: Vec<_> = read.iter().flatten().flatten().cloned().collect();
    // An entry that cannot be read must not hide one that can. Alone, it may be the event that was there before.
    if events.is_empty() && read.contains(&None) {
        return Err(reply.wrong("an event has no Resources, EventType or EventStatus"));
    }
    Ok(events)
}
