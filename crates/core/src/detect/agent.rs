//! The notices that an agent's report comes to.

use super::{platform::azure, polled};
use crate::{
    model::{
        agent::{AgentState, MachineEvent, Topic},
        node::NodeView,
        notice::{AGENT_SOURCE, Cause, Notice, Origin},
    },
    policy::{Action, Policy},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long before it takes an instance back EC2 warns.
pub const EC2_WARNING: SignedDuration = secs(120);
/// A machine that still runs this long after its time has outlived the event. EC2 goes on showing the time of a
/// termination that failed.
const OUTLIVED_AFTER: SignedDuration = secs(60);

/// What the report says now. An id holds the time of the event's first sight, so it is never used for another.
pub fn notices(state: &AgentState, node: &NodeView, policy: &Policy) -> Vec<Notice> {
    let events = state.events.iter().filter(|_| state.is_about(&node.machine));
    let notices = events.filter_map(|event| notice(event).filter(|notice| !is_over(notice, event, node)));
    notices.filter(|notice| policy.settings(notice.cause, &node.labels).action != Action::Ignore).collect()
}

/// The notices to add to, or withdraw from, those `recorded`. Only a good read withdraws one.
pub fn changes(
    state: &AgentState,
    node: &NodeView,
    policy: &Policy,
    recorded: &[Notice],
    now: Timestamp,
) -> Vec<Notice> {
    if !state.is_about(&node.machine) {
        return Vec::new();
    }
    let mut current = notices(state, node, policy);
    // The queue goes on telling of a window when the agent is gone, so its notice takes the place of the agent's.
    for notice in current.iter_mut().filter(|notice| notice.cause == Cause::Maintenance) {
        notice.withdrawn = recorded.iter().any(|it| it.origin() == Origin::Queue && it.has_the_window_of(notice));
    }
    let is_unread = |notice: &Notice| state.unread.iter().any(|it| notice.id.starts_with(&id_prefix(it.topic)));
    let has_ceased = |notice: &Notice| {
        let stands = current.iter().find(|it| is_same_event(it, notice)).map(|it| !it.withdrawn);
        notice.origin() == Origin::Agent && !stands.unwrap_or_else(|| is_unread(notice))
    };
    // An agent that has lost its report sees the same event anew, and that must not put the deadline off.
    let is_known = |notice: &Notice, it: &Notice| it.id == notice.id || (!it.withdrawn && is_same_event(it, notice));
    let is_news = |notice: &Notice| !notice.withdrawn && !recorded.iter().any(|known| is_known(notice, known));
    let mut changes = polled::changes(&current, recorded, has_ceased, is_news, now);
    // When an event moves on to its next stage, the drain must not be without a notice in between.
    changes.sort_by_key(|notice| notice.withdrawn);
    changes
}

fn id_prefix(topic: Topic) -> String {
    format!("{AGENT_SOURCE}/{topic}/")
}

fn is_same_event(one: &Notice, other: &Notice) -> bool {
    one.id.rsplit_once('/').zip(other.id.rsplit_once('/')).is_some_and(|(one, other)| one.0 == other.0)
}

/// `None` for an event that leaves the machine running.
fn notice(event: &MachineEvent) -> Option<Notice> {
    let MachineEvent { topic, action, status, at, until, .. } = event;
    let ahead_by = secs(event.clock_ahead_seconds.unwrap_or(0).into());
    let seen = event.seen_at.plus(ahead_by);
    let (second, first_sight) = (at.map_or(0, Timestamp::as_second), event.seen_at.as_millisecond());
    let id = format!("{}{action}/{status}/{second}/{first_sight}", id_prefix(*topic));
    let new = |cause, summary: &str| Notice::new(&id, cause, AGENT_SOURCE, seen, summary);
    // Without a time from the cloud, the notice counts from the first sight. A late one gives only the latest it can be.
    let in_time = |notice: Notice, lead: SignedDuration| match (at, event.seen_late) {
        (Some(at), _) => notice.by(*at),
        (None, false) => notice.by(seen.plus(lead)),
        (None, true) => notice.probably_by(seen.plus(lead)),
    };
    let lead = secs(event.notice_seconds.unwrap_or(0).into());
    let notice = match (topic, action.as_str()) {
        (Topic::Ec2Spot, _) => {
            let is_final = matches!(action.as_str(), "terminate" | "stop");
            let lead = if action == "hibernate" { SignedDuration::ZERO } else { EC2_WARNING };
            let warning = new(Cause::Interruption, &format!("EC2 spot interruption ({action})"));
            let time = at.map_or(seen, |at| at.minus(lead).min(seen));
            in_time(Notice { time, resumable: !is_final, ..warning }, lead)
        }
        (Topic::Ec2Rebalance, _) => {
            let advice = new(Cause::Rebalance, "EC2 recommends rebalancing: an interruption is likely");
            Notice { time: at.map_or(seen, |at| at.min(seen)), ..advice }
        }
        (Topic::Ec2Maintenance, _) => {
            let window = new(Cause::Maintenance, &format!("EC2 has scheduled {action}"));
            // Network and power maintenance may only disturb the machine.
            Notice { deadline: *at, until: *until, inferred: at.is_some() && action == "system-maintenance", ..window }
        }
        (Topic::Ec2Lifecycle, "Terminated") => new(Cause::ScaleIn, "Auto Scaling is removing the instance"),
        (Topic::Ec2Lifecycle, "Warmed:Stopped" | "Warmed:Hibernated" | "Warmed:Running" | "Warmed:Terminated") => {
            let leaving = new(Cause::ScaleIn, "Auto Scaling is putting the instance into its warm pool");
            Notice { resumable: action == "Warmed:Hibernated", ..leaving }
        }
        (Topic::GcePreempted, _) => in_time(new(Cause::Interruption, "GCE preempted the instance"), lead),
        (Topic::GceMaintenanceEvent, "TERMINATE_ON_HOST_MAINTENANCE") => {
            in_time(new(Cause::Maintenance, "GCE will stop the instance for host maintenance"), lead)
        }
        (Topic::GceUpcomingMaintenance, _) => {
            // Maintenance that is under way has a start, but the stop may come much later.
            let inferred = at.is_some() && status == "ONGOING";
            Notice { deadline: *at, until: *until, inferred, ..new(Cause::Maintenance, "GCE host maintenance") }
        }
        (Topic::AzureEvents, _) => {
            let summary = format!("Azure reports: {action} {status}");
            azure::scheduled_event(action, status, *at, seen, |cause, _| new(cause, &summary))
        }
        (Topic::Ec2Lifecycle | Topic::GceMaintenanceEvent, _) => return None,
    };
    Some(notice.on_our_clock(ahead_by))
}

/// A cloud still shows an event for a while to the machine that has come back from it.
fn is_over(notice: &Notice, event: &MachineEvent, node: &NodeView) -> bool {
    let had_passed = |time: Option<Timestamp>| time.filter(|time| *time < event.seen_at);
    match notice.cause {
        Cause::Maintenance if notice.deadline.is_none() => event.seen_late && event.status == "Started",
        Cause::Maintenance => {
            had_passed(notice.until).is_some()
                || had_passed(notice.deadline).is_some_and(|at| node.ready.since > Some(at))
        }
        _ => had_passed(notice.deadline.map(|at| at.plus(OUTLIVED_AFTER))).is_some(),
    }
}
