//! EC2's instance metadata service, version 2.

use lifeboat_core::model::agent::{MachineEvent, Topic};
use lifeboat_provider::Error;
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;

use crate::service::{Reply, Service, date};

/// The longest that EC2 allows.
const TOKEN_SECONDS: u32 = 21_600;
/// The lifecycle states in which the instance stays, or goes on running outside its group.
const STAYS: [&str; 3] = ["InService", "Detached", "Standby"];

/// Gets a token first if there is none, or if the one there is has run out.
pub async fn get(service: &Service, token: &Mutex<Option<String>>, key: &str) -> Result<Reply, Error> {
    let path = format!("/latest/meta-data/{key}");
    let with =
        async |token: &str| service.call(Method::GET, &path, |it| it.header("X-aws-ec2-metadata-token", token)).await;
    let known = token.lock().clone();
    if let Some(known) = known {
        let reply = with(&known).await?;
        if reply.status != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
    }
    let lasting = |request: RequestBuilder| {
        request.header("X-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS).header("content-length", 0)
    };
    let granted = service.call(Method::PUT, "/latest/api/token", lasting).await?;
    let fresh = granted.word()?;
    *token.lock() = Some(fresh.to_owned());
    with(fresh).await
}

pub fn spot(reply: &Reply) -> Result<Vec<MachineEvent>, Error> {
    unless_quiet(reply, || {
        let warning = reply.json()?;
        let (action, at) = (warning["action"].as_str(), date(&warning["time"]));
        if action.is_none() && at.is_none() {
            return Err(reply.wrong("the answer has neither an action nor a time"));
        }
        Ok(vec![MachineEvent { at, ..MachineEvent::new(Topic::Ec2Spot, action.unwrap_or("action not stated")) }])
    })
}

pub fn rebalance(reply: &Reply) -> Result<Vec<MachineEvent>, Error> {
    unless_quiet(reply, || {
        let advice = reply.json()?;
        let time = advice.get("noticeTime").ok_or_else(|| reply.wrong("the answer has no noticeTime"))?;
        Ok(vec![MachineEvent { at: date(time), ..MachineEvent::new(Topic::Ec2Rebalance, "") }])
    })
}

pub fn maintenance(reply: &Reply) -> Result<Vec<MachineEvent>, Error> {
    unless_quiet(reply, || {
        let listed = reply.json()?;
        let listed = listed.as_array().ok_or_else(|| reply.wrong("the answer is not a list"))?;
        // A finished event is listed for another week.
        let is_ahead = |it: &&Value| {
            let is_marked = |mark| it["Description"].as_str().is_some_and(|text| text.starts_with(mark));
            !matches!(it["State"].as_str(), Some("canceled" | "completed"))
                && !is_marked("[Completed]")
                && !is_marked("[Canceled]")
        };
        // Without its date, maintenance that is weeks away would drain the node now.
        let event = |it: &Value| {
            let (at, until) = (Some(date(&it["NotBefore"])?), date(&it["NotAfter"]));
            Some(MachineEvent { at, until, ..MachineEvent::new(Topic::Ec2Maintenance, it["Code"].as_str()?) })
        };
        let events: Option<_> = listed.iter().filter(is_ahead).map(event).collect();
        events.ok_or_else(|| reply.wrong("an event has no Code, or no NotBefore that can be read"))
    })
}

pub fn lifecycle(reply: &Reply) -> Result<Vec<MachineEvent>, Error> {
    unless_quiet(reply, || match reply.word()? {
        state if STAYS.contains(&state) => Ok(Vec::new()),
        state if state == "Terminated" || state.starts_with("Warmed:") => {
            Ok(vec![MachineEvent::new(Topic::Ec2Lifecycle, state)])
        }
        _ => Err(reply.wrong("the answer is no lifecycle state")),
    })
}

fn unless_quiet(
    reply: &Reply,
    parse: impl FnOnce() -> Result<Vec<MachineEvent>, Error>,
) -> Result<Vec<MachineEvent>, Error> {
    if reply.is_not_found() { Ok(Vec::new()) } else { parse() }
}
