//! Node heartbeats, and when their absence counts as silence.

use std::collections::{HashMap, HashSet};

use crate::time::{SignedDuration, Timestamp, secs};

/// Kubelets renew every 10 s.
pub const SUSPECT_AFTER: SignedDuration = secs(15);
/// After a gap or the brake, kubelets get as long to come back as Kubernetes gives them by default.
pub const SETTLE_AFTER: SignedDuration = secs(50);
/// The leader renews its own Lease every second; a watch that shows no renewal for this long has a gap.
pub const WATCH_GAP: SignedDuration = secs(4);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pulse {
    /// The Lease's `renewTime`. It is on the kubelet's clock, so it mostly serves to tell heartbeats apart.
    pub heartbeat: Option<Timestamp>,
    /// When Lifeboat last saw it change.
    pub heard_at: Option<Timestamp>,
    /// A heartbeat would have been seen.
    pub watch_live: bool,
    pub silent: bool,
    /// Silent for long enough to act on without proof.
    pub settled: bool,
}

#[derive(Debug, Default)]
pub struct Pulses {
    nodes: HashMap<String, Heard>,
    unreachable: HashSet<String>,
    /// The unbroken stretch for which the watch is known to have been live.
    live: Option<(Timestamp, Timestamp)>,
    brake_released: Option<Timestamp>,
}

#[derive(Debug)]
struct Heard {
    heartbeat: Timestamp,
    at: Timestamp,
    witnessed: bool,
}

impl Pulses {
    /// Notes a node Lease, and says whether it is a new heartbeat.
    pub fn observe(&mut self, node: &str, heartbeat: Timestamp, now: Timestamp) -> bool {
        match self.nodes.get_mut(node) {
            Some(heard) if heard.heartbeat == heartbeat => return false,
            Some(heard) => *heard = Heard { heartbeat, at: now, witnessed: true },
            None => drop(self.nodes.insert(node.to_owned(), Heard { heartbeat, at: now, witnessed: false })),
        }
        true
    }

    /// Notes whether Kubernetes has given up on a node whose kubelet once reported.
    pub fn set_unreachable(&mut self, node: &str, is_unreachable: bool) {
        _ = if is_unreachable { self.unreachable.insert(node.to_owned()) } else { self.unreachable.remove(node) };
    }

    /// Lifeboat's own Lease renewal came back through the watch that carries the node Leases.
    pub fn watch_is_live(&mut self, now: Timestamp) {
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
        self.nodes.retain(|node, heard| keep(node, heard.at));
    }

    pub fn of(&self, node: &str, now: Timestamp) -> Pulse {
        let watch_live = self.is_live(now);
        let (since, until) = self.live.filter(|_| watch_live).unwrap_or((now, now));
        let afresh = since.max(self.brake_released.unwrap_or(since));
        let has_had_its_time = until.duration_since(afresh) >= SETTLE_AFTER;
        let Some(heard) = self.nodes.get(node) else {
            // A kubelet makes its Lease up to 10 s after its Node, and can die in between.
            let silent = self.unreachable.contains(node) && until.duration_since(since) >= SUSPECT_AFTER;
            return Pulse { watch_live, silent, settled: silent && has_had_its_time, ..Pulse::default() };
        };
        let silent = watch_live && until.duration_since(since.max(heard.at)) >= SUSPECT_AFTER;
        Pulse {
            heartbeat: Some(heard.heartbeat),
            heard_at: heard.witnessed.then_some(heard.at),
            watch_live,
            silent,
            settled: silent && (heard.at > afresh || has_had_its_time),
        }
    }
}
