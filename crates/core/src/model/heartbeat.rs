//! Node heartbeats, and when their absence counts as silence.

use std::collections::{BTreeMap, HashMap};

use super::{
    node::{NodeView, Truth},
    notice::Notice,
};
use crate::util::time::{Shift, SignedDuration, Timestamp, secs};

/// Kubelets renew every 10 s. Force needs this much silence, whatever a witness says, since the witness may be reading
/// another machine.
pub const OVERDUE_AFTER: SignedDuration = secs(12);
/// Without a witness's word, a heartbeat that is only a little late must not count.
pub const SUSPECT_AFTER: SignedDuration = secs(15);
/// After a gap or the brake, kubelets get as long to come back as Kubernetes gives them by default.
pub const SETTLE_AFTER: SignedDuration = secs(50);
/// The leader renews its own Lease every second; a watch that shows no renewal for this long has a gap.
pub const WATCH_GAP: SignedDuration = secs(4);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Liveness {
    /// The Lease's `renewTime`. It is on the kubelet's clock, so it mostly serves to tell heartbeats apart.
    pub heartbeat: Option<Timestamp>,
    /// A heartbeat would have been seen.
    pub watch_live: bool,
    /// Quiet for long enough to believe a witness. A silent node is always overdue.
    pub overdue: bool,
    pub silent: bool,
    /// Silent for long enough to act on without proof.
    pub settled: bool,
}

/// A Node with its signs of life, as something that a notice or a power reading may be about.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub view: &'a NodeView,
    /// This is false for a Node that was deleted a moment ago.
    pub exists: bool,
    pub liveness: Liveness,
    /// When Lifeboat saw its boot id change.
    pub rebooted_at: Option<Timestamp>,
    /// When its machine started, as an earlier reading of this boot had it.
    pub started_at: Option<Timestamp>,
}

impl Liveness {
    /// Whether the node has failed. One that has registered and is not Ready yet has taken nothing from its pool, so it
    /// is not down.
    pub fn is_down(self, node: &NodeView) -> bool {
        let has_been_ready = node.ready.since > Some(node.created.plus(secs(2)));
        self.silent
            || node.unreachable_since().is_some()
            || node.is_still_marked_off(self.heartbeat)
            || (node.ready.status == Truth::False && has_been_ready)
    }
}

impl<'a> Candidate<'a> {
    pub fn new(view: &'a NodeView, exists: bool, liveness: Liveness, rebooted_at: Option<Timestamp>) -> Self {
        Self { view, exists, liveness, rebooted_at, started_at: None }
    }

    /// The Node exists, and neither Kubernetes nor Lifeboat has stopped hearing from it.
    pub fn is_heard(&self) -> bool {
        self.exists && !self.liveness.silent && self.view.ready.status != Truth::Unknown
    }

    /// Whether the notice names another instance than this Node's.
    pub fn is_another_than(&self, notice: &Notice) -> bool {
        notice.names_another_than(&self.view.machine)
    }

    /// When it last rebooted or became Ready.
    pub(crate) fn came_up_at(&self) -> Option<Timestamp> {
        self.view.ready.since.filter(|_| self.view.ready.status == Truth::True).max(self.rebooted_at)
    }
}

#[derive(Debug, Default)]
pub struct Heartbeats {
    nodes: HashMap<String, Signs>,
    /// The unbroken stretch for which the watch is known to have been live.
    live: Option<(Timestamp, Timestamp)>,
    /// When the last renewal that has come back was sent. The watch has shown every heartbeat up to then.
    caught_up_to: Timestamp,
    brake_released: Option<Timestamp>,
}

/// The signs of life under one node's name.
#[derive(Clone, Copy, Debug, Default)]
struct Signs {
    heartbeat: Option<Timestamp>,
    /// The heartbeat has changed since the present Node was first seen.
    has_renewed: bool,
    /// When Lifeboat last saw a heartbeat, a new Node or a new boot.
    last_at: Timestamp,
    /// When the present Node, or the last one, was created.
    created: Timestamp,
    has_node: bool,
    /// Kubernetes has given up on a kubelet that once reported.
    is_unreachable: bool,
}

impl Signs {
    /// A Lease can outlast its Node. What an earlier machine of the name last said is not the newcomer's silence.
    fn own_heartbeat(self) -> Option<Timestamp> {
        self.heartbeat.filter(|at| self.has_renewed || *at >= self.created)
    }
}

impl Heartbeats {
    /// Notes a node Lease, and says whether it is a new heartbeat.
    pub fn observe(&mut self, node: &str, heartbeat: Timestamp, now: Timestamp) -> bool {
        let signs = self.nodes.entry(node.to_owned()).or_default();
        let before = signs.heartbeat.replace(heartbeat);
        if before == Some(heartbeat) {
            return false;
        }
        signs.has_renewed |= before.is_some();
        signs.last_at = now;
        true
    }

    /// A kubelet registers its Node, or reports a new boot, before it renews its Lease. Both show that it is alive.
    pub fn observe_node(&mut self, node: &NodeView, has_rebooted: bool, now: Timestamp) {
        let signs = self.nodes.entry(node.name.clone()).or_default();
        let is_new = !signs.has_node || signs.created != node.created;
        if is_new || has_rebooted {
            signs.last_at = now;
        }
        signs.has_renewed &= !is_new;
        signs.created = node.created;
        signs.has_node = true;
        signs.is_unreachable = node.unreachable_since().is_some() && node.machine.boot_id.is_some();
    }

    pub fn observe_deletion(&mut self, node: &str, now: Timestamp) {
        let Some(signs) = self.nodes.get_mut(node).filter(|signs| signs.has_node) else { return };
        if signs.own_heartbeat().is_none() {
            signs.last_at = now;
        }
        signs.has_node = false;
        signs.is_unreachable = false;
    }

    /// Lifeboat's own Lease renewal came back through the watch that carries the node Leases.
    pub fn watch_is_live(&mut self, sent_at: Timestamp, now: Timestamp) {
        self.caught_up_to = sent_at.min(now);
        let since = self.live.filter(|_| self.is_live(now)).map_or(now, |(since, _)| since);
        self.live = Some((since, now));
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.live.is_some_and(|(_, until)| now.duration_since(until).abs() <= WATCH_GAP)
    }

    pub fn brake_released(&mut self, now: Timestamp) {
        self.brake_released = Some(now);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, Timestamp) -> bool) {
        self.nodes.retain(|node, signs| keep(node, signs.last_at));
    }

    /// Whether nothing speaks for the node's last heartbeat being recent. Unlike an overdue heartbeat, this is no sign
    /// that the node has failed: it also holds until a new leader sees a kubelet with a wrong clock renew its Lease.
    pub fn may_be_stale(&self, node: &str, now: Timestamp) -> bool {
        let signs = self.nodes.get(node).copied().unwrap_or_default();
        let is_recent = |at: Timestamp| now.duration_since(at).abs() < OVERDUE_AFTER;
        signs
            .own_heartbeat()
            .is_some_and(|stamp| !(is_recent(stamp) || (signs.has_renewed && is_recent(signs.last_at))))
    }

    /// When the node's last heartbeat came. One from before this replica watched is known only by its own stamp.
    pub fn last_heard(&self, node: &str) -> Option<Timestamp> {
        let signs = self.nodes.get(node)?;
        signs.own_heartbeat().map(|stamp| if signs.has_renewed { signs.last_at } else { stamp.min(signs.last_at) })
    }

    /// The nodes whose heartbeat is overdue. In a large cluster, this costs far less than asking for each by name.
    pub fn overdue(&self, now: Timestamp) -> BTreeMap<&str, Liveness> {
        // Nearly all have been heard lately, and one comparison shows that.
        let heard_by = self.caught_up_to.minus(OVERDUE_AFTER);
        let quiet = self.nodes.iter().filter(|(_, signs)| signs.last_at <= heard_by);
        quiet.map(|(node, signs)| (node.as_str(), self.liveness(*signs, now))).filter(|(_, it)| it.overdue).collect()
    }

    pub fn of(&self, node: &str, now: Timestamp) -> Liveness {
        self.liveness(self.nodes.get(node).copied().unwrap_or_default(), now)
    }

    fn liveness(&self, signs: Signs, now: Timestamp) -> Liveness {
        let watch_live = self.is_live(now);
        let (since, until) = self.live.filter(|_| watch_live).unwrap_or((now, now));
        let afresh = since.max(self.brake_released.unwrap_or(since));
        let has_had_its_time = until.duration_since(afresh) >= SETTLE_AFTER;
        let (heartbeat, quiet_for) =
            (signs.own_heartbeat(), self.caught_up_to.duration_since(since.max(signs.last_at)));
        // A kubelet makes its Lease up to 10 s after its Node. Until then, only Kubernetes can say that it has died.
        let can_tell = watch_live && (heartbeat.is_some() || signs.is_unreachable);
        let silent = can_tell && quiet_for >= SUSPECT_AFTER;
        Liveness {
            heartbeat,
            watch_live,
            overdue: (can_tell || (watch_live && !signs.has_node)) && quiet_for >= OVERDUE_AFTER,
            silent,
            settled: silent && ((heartbeat.is_some() && signs.last_at > afresh) || has_had_its_time),
        }
    }
}
