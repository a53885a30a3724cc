//! Compute Engine, and the marks that GKE puts on a Node.

use crate::{
    model::{
        node::NodeView,
        notice::{Cause, NODE_SOURCE, Notice},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// The longest that Google lets a graceful stop take.
pub const LONGEST_GRACEFUL_STOP: SignedDuration = secs(3600);

const TERMINATION: &str = "cloud.google.com/impending-node-termination";
const WINDOW_STARTED: &str = "cloud.google.com/maintenance-window-started";
const MAINTENANCE: &str = "cloud.google.com/active-node-maintenance";
const SCHEDULED: &str = "cloud.google.com/scheduled-maintenance-time";
/// The node labels that carry signals.
pub const LABELS: [&str; 2] = [MAINTENANCE, SCHEDULED];

pub(super) fn signals(node: &NodeView, now: Timestamp) -> Vec<Notice> {
    let boot = node.machine.boot_id.as_deref().unwrap_or_default();
    let notice = |id: &str, cause, text| Notice::new(&format!("{id}/{boot}"), cause, NODE_SOURCE, now, text);
    // These say that stopping has begun, and not when it ends. GKE can leave its marks on a healthy node, so they lapse.
    let begun = |id, cause, text| Notice { until: Some(now.plus(LONGEST_GRACEFUL_STOP)), ..notice(id, cause, text) };
    let mut notices = Vec::new();
    if node.has_taint(TERMINATION) {
        notices.push(begun("gke-termination", Cause::Shutdown, "GKE marked the node for termination"));
    }
    if node.has_taint(WINDOW_STARTED) || node.labels.get(MAINTENANCE).is_some_and(|state| state == "ONGOING") {
        notices.push(begun("gke-maintenance", Cause::Maintenance, "GKE host maintenance has begun"));
    }
    if let Some(start) = node.labels.get(SCHEDULED).and_then(|at| Timestamp::from_second(at.parse().ok()?).ok()) {
        let id = format!("gke-scheduled/{}", start.as_second());
        // A label that outlasts its window must not drain the machine that came back.
        let ahead = notice(&id, Cause::Maintenance, "GKE scheduled host maintenance").by(start);
        notices.push(Notice { withdrawn: start < now, ..ahead });
    }
    notices
}
