//! What a replica remembers of each caller's last try to evict a pod.
//!
//! `kubectl drain` and Cluster Autoscaler try again by the pod's name alone. Once the pod has gone, their next try would
//! reach a StatefulSet's new pod, on a node that they never meant to drain.

use std::collections::BTreeMap;

use lifeboat_core::{
    guard::Eviction,
    model::pod::PodView,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// It is many times a drainer's pause, since most of its tries may have gone to other replicas.
const REMEMBERED_FOR: SignedDuration = secs(120);

#[derive(Default)]
pub struct Callers {
    /// By namespace, pod name and user.
    tries: BTreeMap<(String, String, String), LastTry>,
}

struct LastTry {
    uid: String,
    at: Timestamp,
    will_come_back: bool,
}

impl Callers {
    /// The UID of the pod that this caller is trying again to evict, if they are.
    pub fn refused_uid(&self, eviction: &Eviction, now: Timestamp) -> Option<&str> {
        let last = self.tries.get(&key(eviction))?;
        (last.will_come_back && last.is_recent(now)).then_some(&last.uid)
    }

    /// Returns whether it is this caller's first try for the pod.
    pub fn tried(&mut self, eviction: &Eviction, pod: &PodView, will_come_back: bool, now: Timestamp) -> bool {
        self.tries.retain(|_, last| last.is_recent(now));
        let earlier = self.tries.insert(key(eviction), LastTry { uid: pod.uid.clone(), at: now, will_come_back });
        earlier.is_none_or(|earlier| earlier.uid != pod.uid)
    }
}

impl LastTry {
    fn is_recent(&self, now: Timestamp) -> bool {
        now < self.at.plus(REMEMBERED_FOR)
    }
}

fn key(eviction: &Eviction) -> (String, String, String) {
    (eviction.namespace.clone(), eviction.name.clone(), eviction.user.clone())
}
