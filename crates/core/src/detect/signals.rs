//! Notices that Lifeboat reads off a Node and its Lease.

use super::{platform, polled};
use crate::{
    model::{
        heartbeat::Liveness,
        node::{NodeView, Truth},
        notice::{Cause, NODE_SOURCE, Notice, Origin, READING_SOURCE},
    },
    policy::{Action, ConditionEffect, Policy},
    proof::{PowerState, trust::RatedReading},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// The shortest notice that a cloud gives.
pub const INFERRED_NOTICE: SignedDuration = secs(30);

/// What the Node itself says now. Ids are stable for as long as the signal lasts.
pub fn announced(node: &NodeView, policy: &Policy, now: Timestamp) -> Vec<Notice> {
    let boot = node.machine.boot_id.as_deref().unwrap_or_default();
    let notice =
        |id: &str, cause, time, text: &str| Notice::new(&format!("{id}/{boot}"), cause, NODE_SOURCE, time, text);
    let mut notices = Vec::new();
    if node.shutting_down {
        let text = "the kubelet reports that the node is shutting down";
        notices.push(notice("kubelet-shutdown", Cause::Shutdown, now, text));
    }
    notices.extend(platform::signals(node, now));
    for (condition, effect) in policy.effects_on(node) {
        let since = condition.since.unwrap_or(now);
        if matches!(effect, ConditionEffect::After(lasting) if now < since.plus(lasting)) {
            continue;
        }
        let informational = effect == ConditionEffect::Reported;
        let prefix = if informational { "ailing" } else { "unhealthy" };
        let id = format!("{prefix}/{}/{}", condition.kind, since.as_second());
        let reason = if condition.reason.is_empty() { String::new() } else { format!(" ({})", condition.reason) };
        let text = format!("{} is {:?}{reason}", condition.kind, condition.status);
        notices.push(Notice { informational, ..notice(&id, Cause::Unhealthy, now, &text) });
    }
    notices.retain(|notice| policy.settings(notice.cause, &node.labels).action != Action::Ignore);
    notices
}

/// The ids of the signals that are on the Node now, with the id that each unhealthy condition has whenever it began.
pub fn standing(node: &NodeView, policy: &Policy, now: Timestamp) -> Vec<String> {
    let boot = node.machine.boot_id.as_deref().unwrap_or_default();
    let is_ignored = policy.settings(Cause::Unhealthy, &node.labels).action == Action::Ignore;
    let unhealthy = policy.effects_on(node).filter(|(_, effect)| *effect != ConditionEffect::Reported && !is_ignored);
    let conditions = unhealthy.map(|(condition, _)| format!("unhealthy/{}/{boot}", condition.kind));
    announced(node, policy, now).into_iter().map(|notice| notice.id).chain(conditions).collect()
}

/// A dead kubelet's conditions are overwritten, so a signal has ceased only if it is missing while the kubelet speaks.
pub fn is_speaking(node: &NodeView, liveness: Liveness) -> bool {
    !liveness.silent && node.ready.status != Truth::Unknown
}

/// The notice to add or withdraw when a cloud states the end of a stop that is under way, or calls that stop off.
pub fn stated_stop(rated: &RatedReading, recorded: &[Notice]) -> Option<Notice> {
    let (asked_at, report) = (rated.reading.asked_at, &rated.reading.report);
    let known = recorded.iter().find(|notice| notice.origin().states_the_end_of_a_stop() && !notice.withdrawn);
    let notice = Notice::new("stated-stop", Cause::Shutdown, READING_SOURCE, asked_at, "the instance is stopping");
    match (report.stops_by, known) {
        (_, Some(known)) if known.time >= asked_at || known.deadline == report.stops_by => None,
        (Some(deadline), _) => Some(notice.by(deadline)),
        (None, Some(_)) if report.state == PowerState::On => Some(Notice { withdrawn: true, ..notice }),
        (None, _) => None,
    }
}

/// The notice for the stretch of silence that follows `heartbeat`.
pub fn silence(heartbeat: Option<Timestamp>, source: &str, now: Timestamp) -> Notice {
    let id = format!("{}{source}", silence_prefix(heartbeat));
    Notice::new(&id, Cause::Unreachable, source, now, "the node's heartbeats stopped")
}

/// The notice for a machine that repair powered off just before its drain was cancelled. The person cancelled the drain of
/// a machine that might have come back, and Lifeboat must not leave pods on one that it has switched off itself.
pub fn powered_off(heartbeat: Option<Timestamp>, now: Timestamp) -> Notice {
    let id = format!("{}repair", silence_prefix(heartbeat));
    Notice::new(
        &id,
        Cause::Unreachable,
        NODE_SOURCE,
        now,
        "repair powered the machine off before its drain was cancelled",
    )
}

fn silence_prefix(heartbeat: Option<Timestamp>) -> String {
    format!("silence/{}/", heartbeat.map_or(0, Timestamp::as_microsecond))
}

/// Kubernetes and Lifeboat both find the node unreachable, and the policy's delay has passed.
pub fn is_given_up(node: &NodeView, liveness: Liveness, policy: &Policy, now: Timestamp) -> bool {
    let delay = policy.unreachable_delay.0;
    liveness.settled && node.unreachable_since().is_some_and(|since| delay.is_zero() || now >= since.plus(delay))
}

/// The notices to add to, or withdraw from, those `recorded`. `dead` says that silence has become a reason to act.
pub fn changes(
    node: &NodeView,
    liveness: Liveness,
    policy: &Policy,
    dead: bool,
    recorded: &[Notice],
    now: Timestamp,
) -> Vec<Notice> {
    let mut current = announced(node, policy, now);
    if dead && policy.settings(Cause::Unreachable, &node.labels).action != Action::Ignore {
        current.push(silence(liveness.heartbeat, NODE_SOURCE, now));
    }
    let (speaking, standing) = (is_speaking(node, liveness), standing(node, policy, now));
    let signal_id = |notice: &Notice| notice.condition_id().unwrap_or_else(|| notice.id.clone());
    let has_ceased = |notice: &Notice| match notice.cause {
        Cause::Unreachable => {
            liveness.heartbeat.is_some() && !notice.id.starts_with(&silence_prefix(liveness.heartbeat))
        }
        _ => notice.origin() == Origin::Node && speaking && !standing.contains(&signal_id(notice)),
    };
    let is_news = |signal: &Notice| {
        !signal.withdrawn && recorded.iter().all(|known| known.withdrawn || signal_id(known) != signal_id(signal))
    };
    polled::changes(&current, recorded, has_ceased, is_news, now)
}
