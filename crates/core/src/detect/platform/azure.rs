//! Azure, and the conditions in which AKS passes on a machine's scheduled events.

use jiff::fmt::rfc2822::DateTimeParser;

use crate::{
    model::{
        node::{Advisory, NodeView, Truth},
        notice::{Cause, NODE_SOURCE, Notice},
        provider_id::AZURE_SCHEME,
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Both can carry any of the messages, so only the message tells.
pub const CONDITIONS: [&str; 2] = ["VMEventScheduled", "PreemptionScheduled"];
/// A machine that runs on for this long after its event was due has outlived it.
const EVENT_LASTS: SignedDuration = secs(600);

/// Azure's cloud controller takes the out-of-service taint off a Node that reads as Ready, each time that it changes.
pub fn resists_the_taint(node: &NodeView) -> bool {
    let is_azure = node.machine.provider_id.as_ref().is_some_and(|id| id.starts_with(AZURE_SCHEME));
    is_azure && node.ready.status == Truth::True
}

pub(super) fn signals(node: &NodeView, now: Timestamp) -> Vec<Notice> {
    let mut notices: Vec<_> = node.advisories.iter().map(|advisory| notice(node, advisory, now)).collect();
    notices.dedup_by(|one, other| one.id == other.id);
    notices
}

/// A message begins like `Preempt Scheduled: Mon, 16 Mar 2026 08:00:00 GMT.`, where the date may be missing.
fn notice(node: &NodeView, advisory: &Advisory, now: Timestamp) -> Notice {
    let head = advisory.message.split('.').next().unwrap_or_default();
    let (what, date) = head.split_once(':').unwrap_or((head, ""));
    let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(date.trim()).ok();
    let (kind, status) = what.trim().split_once(' ').unwrap_or_default();
    let new = |cause, id: &str| {
        let id = format!("aks/{id}/{}", node.machine.boot_id.as_deref().unwrap_or_default());
        Notice::new(&id, cause, NODE_SOURCE, now, &format!("AKS reports: {}", head.trim()))
    };
    let notice = scheduled_event(kind, status, date, now, new);
    if notice.cause == Cause::Rebalance {
        return notice;
    }
    let stated = date.filter(|_| status == "Scheduled");
    let due = stated.or(advisory.reported_at).unwrap_or(now);
    // Nobody clears the condition of a machine that has gone, so it can still be there when the machine is back.
    let came_back =
        node.ready.since.is_some_and(|since| since > due && advisory.reported_at.is_some_and(|at| at < since));
    let is_over = now > due.plus(EVENT_LASTS) || (notice.cause == Cause::Maintenance && stated.is_some() && now > due);
    Notice { withdrawn: came_back || is_over, ..notice }
}

/// What one of Azure's scheduled events comes to. `new` makes a notice from a cause, and a name for this stage of the event.
pub(in crate::detect) fn scheduled_event(
    kind: &str,
    status: &str,
    date: Option<Timestamp>,
    now: Timestamp,
    new: impl Fn(Cause, &str) -> Notice,
) -> Notice {
    let reported = |id| Notice { informational: true, ..new(Cause::Rebalance, id) };
    let cause = match kind {
        "Preempt" => Cause::Interruption,
        "Terminate" => Cause::Shutdown,
        "Redeploy" | "Reboot" => Cause::Maintenance,
        "SpotRebalanceRecommendation" => return new(Cause::Rebalance, "advice"),
        "Freeze" => return reported("freeze"),
        _ => return reported("unknown"),
    };
    match (status, date) {
        ("Scheduled", Some(date)) => new(cause, &format!("{kind}/{}", date.as_second())).by(date),
        // Without a date that can be read, the machine is going all the same.
        ("Started" | "Scheduled", _) => {
            let deadline = (cause == Cause::Interruption && status == "Started").then_some(now);
            Notice { deadline, until: Some(now.plus(EVENT_LASTS)), ..new(cause, &format!("{kind}/{status}")) }
        }
        _ => reported("unknown"),
    }
}
