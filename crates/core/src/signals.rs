//! Notices that Lifeboat reads off a Node and its Lease.

use crate::{
    node::NodeView,
    notice::{Cause, NODE_SOURCE, Notice},
    policy::{Action, Policy, Truth},
    pulse::Pulse,
    time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long a machine is assumed to last once it says that it is shutting down.
pub const INFERRED_NOTICE: SignedDuration = secs(30);

const GKE_TERMINATION: &str = "cloud.google.com/impending-node-termination";
const GKE_WINDOW_STARTED: &str = "cloud.google.com/maintenance-window-started";
const GKE_MAINTENANCE: &str = "cloud.google.com/active-node-maintenance";
const GKE_SCHEDULED: &str = "cloud.google.com/scheduled-maintenance-time";
/// The node labels that carry signals.
pub const LABELS: [&str; 2] = [GKE_MAINTENANCE, GKE_SCHEDULED];

/// What the Node itself says now. Ids are stable for as long as the signal lasts.
pub fn announced(node: &NodeView, policy: &Policy, now: Timestamp) -> Vec<Notice> {
    let boot = node.machine.boot_id.as_deref().unwrap_or_default();
    let notice =
        |id: &str, cause, time, text: &str| Notice::new(&format!("{id}/{boot}"), cause, NODE_SOURCE, time, text);
    let shutdown = |id, text| notice(id, Cause::Shutdown, now, text).probably_by(now.plus(INFERRED_NOTICE));
    let mut notices = Vec::new();
    if node.shutting_down {
        notices.push(shutdown("kubelet-shutdown", "the kubelet reports that the node is shutting down"));
    }
    if node.has_taint(GKE_TERMINATION) {
        notices.push(shutdown("gke-termination", "GKE marked the node for termination"));
    }
    if node.has_taint(GKE_WINDOW_STARTED) || node.labels.get(GKE_MAINTENANCE).is_some_and(|state| state == "ONGOING") {
        // Twelve minutes have been seen between the mark and the stop.
        let begun = notice("gke-maintenance", Cause::Maintenance, now, "GKE host maintenance has begun");
        notices.push(begun.probably_by(now.plus(secs(600))));
    }
    if let Some(start) = node.labels.get(GKE_SCHEDULED).and_then(|at| Timestamp::from_second(at.parse().ok()?).ok()) {
        let id = format!("gke-scheduled/{}", start.as_second());
        // A label that outlasts its window must not drain the machine that came back.
        let ahead = notice(&id, Cause::Maintenance, now, "GKE scheduled host maintenance").by(start);
        notices.push(Notice { withdrawn: start < now, ..ahead });
    }
    for ailment in &node.ailments {
        let since = ailment.since.unwrap_or(now);
        let due = policy.unhealthy_conditions.iter().any(|named| {
            named.kind == ailment.kind && named.status == ailment.status && now >= since.plus(named.lasting.0)
        });
        if due {
            let id = format!("unhealthy/{}/{}", ailment.kind, since.as_second());
            notices.push(notice(&id, Cause::Unhealthy, now, &format!("{} is {:?}", ailment.kind, ailment.status)));
        }
    }
    notices.retain(|notice| policy.settings(notice.cause, &node.labels).action != Action::Ignore);
    notices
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
    // A dead kubelet's conditions are overwritten, which withdraws nothing.
    let speaking = !pulse.silent && node.ready.status != Truth::Unknown;
    let has_ceased = |notice: &Notice| match notice.cause {
        Cause::Unreachable => pulse.heartbeat.is_some() && !notice.id.starts_with(&silence_prefix(pulse.heartbeat)),
        _ => notice.source == NODE_SOURCE && speaking && current.iter().all(|signal| signal.id != notice.id),
    };
    let after = |notice: &Notice| now.max(notice.time.plus(SignedDuration::from_millis(1)));
    let mut changes: Vec<_> = recorded
        .iter()
        .filter(|notice| !notice.withdrawn && has_ceased(notice))
        .map(|notice| Notice { withdrawn: true, time: after(notice), ..notice.clone() })
        .collect();
    current.retain(|signal| !signal.withdrawn && recorded.iter().all(|n| n.withdrawn || n.id != signal.id));
    changes.append(&mut current);
    changes
}
