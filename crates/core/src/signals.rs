//! Notices that Lifeboat reads off a Node and its Lease.

pub use crate::platform::{
    azure::CONDITIONS,
    gcp::{LABELS, LONGEST_GRACEFUL_STOP},
};
use crate::{
    health::Ailment,
    node::NodeView,
    notice::{Cause, NODE_SOURCE, Notice, READING_SOURCE},
    platform,
    policy::{Action, Policy, Truth},
    proof::PowerState,
    pulse::Pulse,
    time::{Shift, SignedDuration, Timestamp, secs},
    witness::Testimony,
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
    for (condition, ailment) in node.ailments_under(policy) {
        let (since, informational) = (condition.since.unwrap_or(now), ailment == Ailment::Reported);
        if !matches!(ailment, Ailment::After(lasting) if now < since.plus(lasting)) {
            let id = format!(
                "{}/{}/{}",
                if informational { "ailing" } else { "unhealthy" },
                condition.kind,
                since.as_second()
            );
            let reason = node.ailment_reasons.get(&condition.kind).filter(|reason| !reason.is_empty());
            let text = format!(
                "{} is {:?}{}",
                condition.kind,
                condition.status,
                reason.map(|it| format!(" ({it})")).unwrap_or_default()
            );
            notices.push(Notice { informational, ..notice(&id, Cause::Unhealthy, now, &text) });
        }
    }
    notices.retain(|notice| policy.settings(notice.cause, &node.labels).action != Action::Ignore);
    notices
}

/// The id of a condition's notice, less the time at which the condition began. A replica that has just started can
/// find a later time there than the last leader did, though the condition has stood throughout.
pub(crate) fn condition_id(notice_id: &str) -> Option<String> {
    let mut parts = notice_id.strip_prefix("unhealthy/")?.rsplitn(3, '/');
    let (boot, _since, kind) = (parts.next()?, parts.next()?, parts.next()?);
    Some(format!("unhealthy/{kind}/{boot}"))
}

/// The ids of the signals that are on the Node now, with the [`condition_id`] of each unhealthy condition.
pub fn standing(node: &NodeView, policy: &Policy, now: Timestamp) -> Vec<String> {
    let boot = node.machine.boot_id.as_deref().unwrap_or_default();
    let is_ignored = policy.settings(Cause::Unhealthy, &node.labels).action == Action::Ignore;
    let unhealthy = node.ailments_under(policy).filter(|(_, ailment)| *ailment != Ailment::Reported && !is_ignored);
    let conditions = unhealthy.map(|(condition, _)| format!("unhealthy/{}/{boot}", condition.kind));
    announced(node, policy, now).into_iter().map(|notice| notice.id).chain(conditions).collect()
}

/// A dead kubelet's conditions are overwritten, so a signal has ceased only if it is missing while the kubelet speaks.
pub fn is_speaking(node: &NodeView, pulse: Pulse) -> bool {
    !pulse.silent && node.ready.status != Truth::Unknown
}

/// The notice to add or withdraw when a cloud states the end of a stop that is under way, or calls that stop off.
pub fn stated_stop(testimony: &Testimony, recorded: &[Notice]) -> Option<Notice> {
    let (asked_at, report) = (testimony.reading.asked_at, &testimony.reading.report);
    let known = recorded.iter().find(|notice| notice.source == READING_SOURCE && !notice.withdrawn);
    let notice = Notice::new("stated-stop", Cause::Shutdown, READING_SOURCE, asked_at, "the instance is stopping");
    match (testimony.reading.report.stops_by, known) {
        (_, Some(known)) if known.time >= asked_at || known.deadline == testimony.reading.report.stops_by => None,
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

fn silence_prefix(heartbeat: Option<Timestamp>) -> String {
    format!("silence/{}/", heartbeat.map_or(0, Timestamp::as_microsecond))
}

/// Kubernetes and Lifeboat both find the node unreachable, and the policy's delay has passed.
pub fn is_given_up(node: &NodeView, pulse: Pulse, policy: &Policy, now: Timestamp) -> bool {
    let delay = policy.unreachable_delay.0;
    pulse.settled && node.unreachable_since().is_some_and(|since| delay.is_zero() || now >= since.plus(delay))
}

/// The notices to add to, or withdraw from, those `recorded`. `dead` says that silence has become a reason to act.
pub fn changes(
    node: &NodeView,
    pulse: Pulse,
    policy: &Policy,
    dead: bool,
    recorded: &[Notice],
    now: Timestamp,
) -> Vec<Notice> {
    let mut current = announced(node, policy, now);
    if dead && policy.settings(Cause::Unreachable, &node.labels).action != Action::Ignore {
        current.push(silence(pulse.heartbeat, NODE_SOURCE, now));
    }
    let (speaking, standing) = (is_speaking(node, pulse), standing(node, policy, now));
    let signal_id = |notice: &Notice| condition_id(&notice.id).unwrap_or_else(|| notice.id.clone());
    let has_ceased = |notice: &Notice| match notice.cause {
        Cause::Unreachable => pulse.heartbeat.is_some() && !notice.id.starts_with(&silence_prefix(pulse.heartbeat)),
        _ => notice.source == NODE_SOURCE && speaking && !standing.contains(&signal_id(notice)),
    };
    let after = |notice: &Notice| now.max(notice.time.plus(SignedDuration::from_millis(1)));
    let mut changes: Vec<_> = recorded
        .iter()
        .filter(|notice| !notice.withdrawn && has_ceased(notice))
        .map(|notice| Notice { withdrawn: true, time: after(notice), ..notice.clone() })
        .collect();
    current.retain(|signal| {
        !signal.withdrawn && recorded.iter().all(|n| n.withdrawn || signal_id(n) != signal_id(signal))
    });
    changes.append(&mut current);
    changes
}
