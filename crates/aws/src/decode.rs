//! Turns an SQS message body into notices.

use lifeboat_core::{
    detect::agent::EC2_WARNING,
    model::notice::{Cause, Hook, Notice},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};
use lifeboat_provider::message::{self, Message, Signal, Target, Undecodable, identifier, optional_time, shaped};
use serde::Deserialize;
use serde_json::Value;

use crate::health;

pub const SOURCE: &str = "sqs";

/// How long before a Capacity Block's end EC2 begins to terminate its instances.
const BLOCK_TERMINATIONS: SignedDuration = secs(30 * 60);
const ULTRASERVER_TERMINATIONS: SignedDuration = secs(60 * 60);
/// How long before those terminations the block's warning comes.
const BLOCK_WARNING: SignedDuration = secs(10 * 60);

#[derive(Clone, Debug, PartialEq)]
pub enum Decoded {
    Message(Message),
    /// The notice is for every instance in a Capacity Block, as [`for_instance_type`] makes it.
    Reservation {
        id: String,
        notice: Box<Notice>,
    },
}

pub fn decode(body: &[u8]) -> Result<Decoded, Undecodable> {
    decode_sent_at(body, Timestamp::now())
}

/// `sent` stands in for a time that the message lacks.
pub(crate) fn decode_sent_at(body: &[u8], sent: Timestamp) -> Result<Decoded, Undecodable> {
    let mut body = message::parse(body)?;
    if let (Some("Notification"), Some(inner)) = (body["Type"].as_str(), body["Message"].as_str()) {
        body = message::parse(inner.as_bytes())?;
    }
    if let Some(drill) = message::drill(&body, SOURCE) {
        return drill.map(Decoded::Message);
    }
    if body["Event"] == "autoscaling:TEST_NOTIFICATION" {
        return Ok(Decoded::Message(Message::Ignored("Auto Scaling's test notification".to_owned())));
    }
    if body.get("LifecycleTransition").is_some() {
        return lifecycle(&body, optional_time(&body["Time"]).unwrap_or(sent)).map(Decoded::Message);
    }
    event(&shaped(&body, "EventBridge event")?, sent)
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Event {
    source: String,
    detail_type: String,
    #[serde(default)]
    time: Value,
    detail: Value,
}

fn event(event: &Event, sent: Timestamp) -> Result<Decoded, Undecodable> {
    let (stated_time, detail) = (optional_time(&event.time), &event.detail);
    let time = stated_time.unwrap_or(sent);
    let field = |name: &str| detail[name].as_str().ok_or_else(|| Undecodable::new(format!("no `detail.{name}`")));
    // The time is part of the id, since a rule that fires twice gives one event two envelope ids.
    let notice = |kind: &str, cause, summary: &str| {
        Notice::new(&format!("{kind}/{}", time.as_second()), cause, SOURCE, time, summary)
    };
    let notice = match (event.source.as_str(), event.detail_type.as_str()) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
            let action = field("instance-action").unwrap_or("action not stated");
            let warning = notice("spot", Cause::Interruption, &format!("EC2 spot interruption ({action})"));
            let warning = Notice { resumable: !matches!(action, "terminate" | "stop"), ..warning };
            match (stated_time, action) {
                (Some(time), "terminate" | "stop") => warning.by(time.plus(EC2_WARNING)),
                (Some(time), "hibernate") => warning.by(time),
                _ => warning.probably_by(time.plus(EC2_WARNING)),
            }
        }
        (
            "aws.ec2",
            "EC2 Capacity Reservation Instance Interruption Warning"
            | "EC2 Interruptible Capacity Reservation Instance Interruption Warning",
        ) => {
            let warning = notice("reservation", Cause::Interruption, "EC2 is taking reserved capacity back");
            by_or_probably(warning, optional_time(&detail["instance-termination-time"]), time.plus(EC2_WARNING))
        }
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => {
            notice("rebalance", Cause::Rebalance, "EC2 recommends rebalancing: an interruption is likely")
        }
        ("aws.ec2", "EC2 Instance State-change Notification") => match field("state")? {
            // A message is not a reading, so it overrides no budget until EC2 confirms it.
            state @ ("stopping" | "shutting-down" | "stopped" | "terminated") => {
                notice(state, Cause::Shutdown, &format!("EC2 reports the instance {state}")).probably_by(time)
            }
            state => return Ok(Decoded::Message(Message::Ignored(format!("the instance is {state}")))),
        },
        ("aws.ec2", "Capacity Block Expiration Warning" | "Capacity Block Reservation Expiration Warning") => {
            let end = optional_time(&detail["end-date"]);
            // Any other block is warned 40 minutes before its end. So this covers new types of UltraServer too.
            let is_ultraserver = |end: Timestamp| time <= end.minus(ULTRASERVER_TERMINATIONS);
            let deadline = end
                .map(|end| end.minus(if is_ultraserver(end) { ULTRASERVER_TERMINATIONS } else { BLOCK_TERMINATIONS }));
            let id = identifier(field("capacity-reservation-id")?, 64)?;
            let notice = Notice::new(&id, Cause::Maintenance, SOURCE, time, "the EC2 Capacity Block expires");
            let notice = by_or_probably(Notice { until: end, ..notice }, deadline, time.plus(BLOCK_WARNING));
            return Ok(Decoded::Reservation { id, notice: Box::new(notice) });
        }
        ("aws.health", "AWS Health Event") => return health::decode(detail, time).map(Decoded::Message),
        ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action" | "EC2 Instance-launch Lifecycle Action") => {
            return lifecycle(detail, time).map(Decoded::Message);
        }
        ("aws.arc-zonal-shift", _) => {
            return Ok(Decoded::Message(Message::Ignored("a zonal shift stops no machine".to_owned())));
        }
        (source, kind) => return Err(Undecodable::new(format!("unknown event type {kind:?} from {source:?}"))),
    };
    let target = Target::Machine(instance_id(field("instance-id")?)?);
    Ok(Decoded::Message(Message::Signals(vec![Signal::new(target, notice)])))
}

/// A Capacity Block's notice for one of its instances. The warning does not say whether the block is of UltraServers,
/// and AWS's pages differ on whether it then comes earlier, so the type of the instance counts as well.
pub fn for_instance_type(block: &Notice, instance_type: &str) -> Notice {
    let family = instance_type.split('.').next().unwrap_or_default();
    // Such as p6e-gb200 and trn2u.
    let is_ultraserver = family.starts_with("p6e-") || (family.starts_with("trn") && family.ends_with('u'));
    match block.until {
        Some(end) if is_ultraserver => block.clone().by(end.minus(ULTRASERVER_TERMINATIONS)),
        _ => block.clone(),
    }
}

fn by_or_probably(notice: Notice, stated: Option<Timestamp>, guess: Timestamp) -> Notice {
    match stated {
        Some(deadline) => notice.by(deadline),
        None => notice.probably_by(guess),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LifecycleAction {
    lifecycle_transition: String,
    #[serde(rename = "EC2InstanceId")]
    instance: String,
    auto_scaling_group_name: String,
    lifecycle_hook_name: String,
    lifecycle_action_token: Option<String>,
    destination: Option<String>,
}

fn lifecycle(fields: &Value, time: Timestamp) -> Result<Message, Undecodable> {
    let action: LifecycleAction = shaped(fields, "lifecycle action")?;
    let hook = Hook {
        group: identifier(&action.auto_scaling_group_name, 255)?,
        name: identifier(&action.lifecycle_hook_name, 255)?,
        instance: instance_id(&action.instance)?,
        token: action.lifecycle_action_token.map(|token| identifier(&token, 255)).transpose()?,
    };
    match action.lifecycle_transition.as_str() {
        "autoscaling:EC2_INSTANCE_LAUNCHING" => {
            Ok(Message::Launch { hook, time, joins_cluster: action.destination.as_deref() != Some("WarmPool") })
        }
        "autoscaling:EC2_INSTANCE_TERMINATING" => {
            let id = format!("hook/{}", hook.token.as_ref().unwrap_or(&hook.name));
            let summary = format!("Auto Scaling group {} is removing the instance", hook.group);
            // The message does not give the hook's timeout.
            let notice = Notice::new(&id, Cause::ScaleIn, SOURCE, time, &summary);
            let target = Target::Machine(hook.instance.clone());
            Ok(Message::Signals(vec![Signal::new(target, Notice { hook: Some(hook), ..notice })]))
        }
        other => Err(Undecodable::new(format!("unknown lifecycle transition {other:?}"))),
    }
}

pub(crate) fn instance_id(text: &str) -> Result<String, Undecodable> {
    let digits = text.strip_prefix("i-").filter(|rest| (1..=40).contains(&rest.len()));
    let valid = digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    valid.then(|| text.to_owned()).ok_or_else(|| Undecodable::new(format!("{text:?} is not an instance id")))
}
