//! What the leader remembers of each pod that is being replaced first. Drains and the guard both keep it here, so that one
//! can take over from the other, and so that their replacements share a namespace's quota.
//!
//! It imports only `io`.

use std::collections::BTreeMap;

use lifeboat_core::{
    model::{pod::PodView, pod_entry::PodEntry, workload::WorkloadRef},
    replace::{FailedChange, PodChange, QuotaLoans, Tries},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

use crate::io::reply::{Fault, FaultKind, Reply};

/// A quota counts a pod as it is admitted, so this is only the time that a ReplicaSet needs to make one.
const TAKEN_WITHIN: SignedDuration = SignedDuration::from_millis(1500);
/// A quota's status shows within this time that a pod has gone.
const QUOTA_LAG: SignedDuration = secs(3);
/// Pods that wait for room in a quota look at least this often for one that has given its room back.
const REMEMBERED_FOR: SignedDuration = secs(60);

#[derive(Default)]
pub struct Replacements {
    /// By namespace and UID.
    pods: BTreeMap<String, BTreeMap<String, Remembered>>,
    /// A pod has not taken the room in a quota that was set aside for it, so another one can.
    pub has_freed_room: bool,
}

#[derive(Default)]
struct Remembered {
    tries: Tries,
    /// As the last write left them. A watch can show the pod as it was before that.
    written: Option<DetachMarks>,
    /// Since when its replacement may take room in the quota beside it.
    borrowed_at: Option<Timestamp>,
    /// Its workload, if it is evicted for lack of room in the quota, or an earlier leader may have done that.
    owed_room: Option<WorkloadRef>,
    gone_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Default)]
struct DetachMarks {
    detached_at: Option<Timestamp>,
    awaits_ready: Option<usize>,
    renewed_at: Option<Timestamp>,
}

impl Replacements {
    pub fn tries(&self, pod: &PodView) -> Tries {
        self.pods.get(&pod.namespace).and_then(|pods| pods.get(&pod.uid)).map(|it| it.tries.clone()).unwrap_or_default()
    }

    pub fn loans_beside(&self, pod: &PodView, read_at: Timestamp) -> QuotaLoans {
        let mut loans = QuotaLoans::default();
        for (_, other) in self.pods.get(&pod.namespace).into_iter().flatten().filter(|(uid, _)| **uid != pod.uid) {
            loans.owed_to.extend(other.owed_room.clone());
            loans.is_any_leaving |= other.owed_room.is_some() && other.gone_at.is_none();
            let Some(borrowed_at) = other.borrowed_at else { continue };
            loans.unseen += usize::from(other.gone_at.is_none() && read_at < borrowed_at.plus(TAKEN_WITHIN));
            loans.is_any_out |= other.gone_at.is_none_or(|at| read_at < at.plus(QUOTA_LAG));
            loans.returned_at = loans.returned_at.max(other.gone_at);
        }
        loans
    }

    /// Takes in a pod from a watch, and corrects it where a write has overtaken that.
    pub fn see(&mut self, pod: &mut PodView) {
        if pod.detached_at.is_none() && self.find(pod).is_none() {
            return;
        }
        let remembered = self.entry(pod);
        remembered.written.take_if(|written| written.is_shown_by(pod));
        if let Some(written) = remembered.written {
            written.apply_to(pod);
        }
        if pod.detached_at.is_some() || !remembered.tries.is_being_detached {
            remembered.borrowed_at = pod.detached_at;
        }
        if pod.detached_at.is_some() && remembered.tries.detaching_since.take().is_some() {
            remembered.tries.failure = None;
        }
    }

    /// Brings a view up to date with the last write, which another part may have made.
    pub fn correct(&mut self, pod: &mut PodView) {
        if let Some(written) = self.find(pod).and_then(|remembered| remembered.written) {
            written.apply_to(pod);
        }
    }

    /// The pod needs a replacement, whether or not that can begin yet.
    pub fn is_needed_for(&mut self, pod: &PodView, now: Timestamp) {
        self.entry(pod).tries.since.get_or_insert(now);
    }

    pub fn leaves_without_room(&mut self, pod: &PodView) {
        self.entry(pod).owed_room = pod.replicator();
    }

    /// Its eviction was refused, so it frees no room.
    pub fn stays(&mut self, pod: &PodView) {
        self.has_freed_room |= self.find(pod).is_some_and(|remembered| remembered.owed_room.take().is_some());
    }

    /// Takes in a pod that an earlier leader may have evicted for lack of room.
    pub fn recall(&mut self, entry: &PodEntry) {
        let has_left = entry.asked_at.or(entry.gone_at).is_some() && (entry.detached_at.is_none() || entry.unreplaced);
        let workload = entry.workload.as_ref().map(|label| WorkloadRef::labelled(&entry.namespace, label));
        // A Rollout's pod names its ReplicaSet.
        if let Some(workload) = workload.filter(|it| has_left && matches!(&*it.kind, "Deployment" | "ReplicaSet")) {
            let remembered = self.entry_of(&entry.namespace, &entry.uid);
            remembered.owed_room = Some(workload);
            remembered.gone_at = entry.gone_at;
        }
    }

    pub fn submitted(&mut self, pod: &PodView, change: &PodChange, now: Timestamp) {
        let Remembered { tries, borrowed_at, owed_room, .. } = self.entry(pod);
        *owed_room = None;
        match change {
            PodChange::Detach { .. } => {
                tries.since.get_or_insert(now);
                tries.detaching_since.get_or_insert(now);
                tries.is_being_detached = true;
                tries.abandoned = None;
                *borrowed_at = Some(now);
            }
            PodChange::HandBack(obstacle) => _ = tries.abandoned.get_or_insert((now, *obstacle)),
            PodChange::Renew(_) => {}
        }
    }

    /// `result` is `None` if the request was taken back before it was sent.
    pub fn replied(
        &mut self,
        pod: &mut PodView,
        change: &PodChange,
        result: Option<&Result<Reply, Fault>>,
        now: Timestamp,
    ) {
        let remembered = self.entry(pod);
        remembered.tries.is_being_detached = false;
        match result {
            Some(Ok(reply)) => {
                // Any other reply says that the pod is not detached, or no longer.
                let accepted_at = if let Reply::Accepted { at, .. } = reply { Some(*at) } else { None };
                let written = accepted_at.map(|at| DetachMarks::after(change, pod, at)).unwrap_or_default();
                remembered.written = Some(written).filter(|it| !it.is_shown_by(pod));
                written.apply_to(pod);
                remembered.tries.failure = None;
                remembered.tries.detaching_since = None;
            }
            Some(Err(Fault { kind, message })) => {
                let is_refusal = matches!(kind, FaultKind::Refused | FaultKind::Denied);
                let asked_at = remembered.tries.detaching_since.unwrap_or(now);
                remembered.tries.failure =
                    Some(FailedChange { asked_at, at: now, message: message.clone(), is_refusal });
                remembered.tries.detaching_since.take_if(|_| is_refusal);
            }
            None => {}
        }
        let had_room = std::mem::replace(&mut remembered.borrowed_at, pod.detached_at).is_some();
        self.has_freed_room |= had_room && pod.detached_at.is_none();
    }

    /// The attempt was called off, so a later one begins afresh.
    pub fn handed_back(&mut self, pod: &mut PodView) {
        let written = DetachMarks::default();
        *self.entry(pod) = Remembered { written: pod.detached_at.map(|_| written), ..Remembered::default() };
        written.apply_to(pod);
    }

    pub fn gone(&mut self, pod: &PodView, now: Timestamp) {
        if let Some(remembered) = self.find(pod) {
            remembered.gone_at.get_or_insert(now);
        }
    }

    /// Nobody watches the pod any longer.
    pub fn forget(&mut self, pod: &PodView) {
        self.pods.get_mut(&pod.namespace).map(|pods| pods.remove(&pod.uid));
    }

    pub fn forget_the_old(&mut self, now: Timestamp) {
        self.pods.retain(|_, pods| {
            pods.retain(|_, it| it.gone_at.is_none_or(|at| now < at.plus(REMEMBERED_FOR)));
            !pods.is_empty()
        });
    }

    fn find(&mut self, pod: &PodView) -> Option<&mut Remembered> {
        self.pods.get_mut(&pod.namespace)?.get_mut(&pod.uid)
    }

    fn entry(&mut self, pod: &PodView) -> &mut Remembered {
        self.entry_of(&pod.namespace, &pod.uid)
    }

    fn entry_of(&mut self, namespace: &str, uid: &str) -> &mut Remembered {
        self.pods.entry(namespace.to_owned()).or_default().entry(uid.to_owned()).or_default()
    }
}

impl DetachMarks {
    fn after(change: &PodChange, pod: &PodView, at: Timestamp) -> Self {
        match change {
            PodChange::Detach { awaits_ready, .. } => {
                Self { detached_at: Some(at), awaits_ready: Some(*awaits_ready), renewed_at: None }
            }
            PodChange::Renew(_) => {
                Self { detached_at: pod.detached_at, awaits_ready: pod.awaits_ready, renewed_at: Some(at) }
            }
            PodChange::HandBack(_) => Self::default(),
        }
    }

    fn is_shown_by(self, pod: &PodView) -> bool {
        match self.detached_at {
            // Someone may have deleted its holder since, and a renewal then finds nothing to write.
            Some(_) if self.renewed_at.is_some() => pod.detached_at.is_none() || pod.renewed_at >= self.renewed_at,
            Some(_) => pod.detached_at >= self.detached_at,
            None => pod.detached_at.is_none(),
        }
    }

    fn apply_to(self, pod: &mut PodView) {
        pod.detached_at = self.detached_at;
        pod.awaits_ready = self.awaits_ready;
        pod.renewed_at = self.renewed_at;
    }
}
