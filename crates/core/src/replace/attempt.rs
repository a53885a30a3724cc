//! What is known of one attempt to replace a pod first, and what can come next.

use super::quota::QuotaLoans;
use crate::{
    model::{
        pod::{BudgetView, PodView},
        reads::Answer,
        workload::{Obstacle, Owner, WorkloadState},
    },
    policy::Policy,
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// How long a replacement is waited for where no timeout is set, if the workload serves without the old pod.
pub(super) const USUAL_TIMEOUT: SignedDuration = secs(300);
/// Autoscalers leave a detached pod alone for this long after each renewal. If Lifeboat dies, they then go on without it.
const PROTECTED_FOR: SignedDuration = secs(120);

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub now: Timestamp,
    pub pod: &'a PodView,
    /// It is Ready, and its kubelet is heard.
    pub is_serving: bool,
    /// What the caller knows to stand against replacing it.
    pub ruled_out_by: Option<Obstacle>,
    /// The budget that refuses its eviction now.
    pub shut_budget: Option<&'a BudgetView>,
    /// Something else refuses its eviction, and a deadline will override that.
    pub will_be_overridden: bool,
    /// Its node stays, so the room that it takes there could be its replacement's.
    pub leaves_usable_room: bool,
    /// Another pod of its workload has been placed on its cordoned node since it was detached, and may be waited for no
    /// longer.
    pub has_replacement_here: bool,
    /// What is to become of a node, its own included.
    pub outlook_of: &'a dyn Fn(&str) -> Outlook,
    /// Whether a node's machine is known to run until a stated time.
    pub has_deadline: &'a dyn Fn(&str) -> bool,
    pub balancer_delay: SignedDuration,
    /// How long its replacement is waited for, if a limit was set.
    pub timeout: Option<SignedDuration>,
    /// A machine is kept running for the pod, so the timeout holds even if no new pod can be made.
    pub holds_a_machine: bool,
    /// When the pod has to be asked to stop, whatever has become of its replacement.
    pub ends_at: Option<Timestamp>,
    pub tries: &'a Tries,
    /// What the other attempts in its namespace have of the quota, beside a reading of it from this time.
    pub loans: &'a dyn Fn(Timestamp) -> QuotaLoans,
}

/// What a leader remembers of an attempt. A new leader begins without it, and finds the same things out again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tries {
    /// When the pod first needed a replacement.
    pub since: Option<Timestamp>,
    /// When the first of the requests to detach it was made, until one has been answered.
    pub detaching_since: Option<Timestamp>,
    /// Such a request is under way.
    pub is_being_detached: bool,
    pub failure: Option<FailedChange>,
    /// When and why it was to be handed back.
    pub abandoned: Option<(Timestamp, Obstacle)>,
}

/// The last change to the pod, if that did not go through.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedChange {
    pub asked_at: Timestamp,
    pub at: Timestamp,
    pub message: String,
    /// It would be refused again.
    pub is_refusal: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// A read has not come back, or has failed and will be made again.
    Reading {
        what: &'static str,
        has_failed: bool,
    },
    /// The pod can be evicted as it is.
    NotNeeded,
    /// This and the next two have the time at which to ask again, if nothing changes before.
    Send(PodChange, Option<Timestamp>),
    Wait(Waits, Option<Timestamp>),
    /// Its replacement is in service, so it can be evicted.
    Replaced(Option<Timestamp>),
    /// It is detached, and its workload has been deleted or scaled to 0 since.
    Unwanted,
    /// It has to go without a replacement.
    Cannot(Obstacle),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Waits {
    /// With what keeps that from being Ready.
    ForReplacement(Option<String>),
    /// For other pods' replacements to give their room in the quota back.
    ForQuota,
    /// Its workload's other pods go first, and it stays until one of them is Ready again.
    ForItsPeers,
    /// Its replacement is available, and load balancers get until this time to begin using it.
    ForBalancers(Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodChange {
    /// Give it to a holder.
    Detach { owner: Box<Owner>, awaits_ready: usize, protection: Protection },
    /// Write its marks again.
    Renew(Protection),
    /// Give it back to its own controller.
    HandBack(Obstacle),
}

/// The values of the annotations that keep autoscalers from buying room for a detached pod as well as for its replacement.
/// Each runs out by itself, and is `None` where a user has set that annotation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Protection {
    /// Karpenter counts it from the pod's start, and does not evict the pod meanwhile either.
    pub do_not_disrupt: Option<SignedDuration>,
    /// Cluster Autoscaler counts it from the pod's creation.
    pub scale_up_delay: Option<SignedDuration>,
}

impl Next {
    pub(super) fn reading<T>(answer: &Answer<T>, what: &'static str) -> Self {
        Self::Reading { what, has_failed: answer.is_failed() }
    }
}

impl Waits {
    /// What keeps the replacement from coming, in words, if that is known.
    pub fn cause(&self) -> Option<String> {
        match self {
            Self::ForReplacement(cause) => cause.clone(),
            Self::ForQuota => Some("other pods' replacements have all the room in the namespace's quota".to_owned()),
            Self::ForItsPeers => Some("no other pod of its workload is Ready again".to_owned()),
            Self::ForBalancers(_) => None,
        }
    }
}

impl Obstacle {
    /// Whether the pod, or the policy for its workload or its node, says not to replace it first.
    pub fn opting_out(pod: &PodView, policy: &Policy, is_allowed_on_its_node: bool) -> Option<Self> {
        if pod.replace_first == Some(false) {
            return Some(Self::PodOptsOut);
        }
        (!is_allowed_on_its_node || policy.pod_settings(pod).replace_first == Some(false))
            .then_some(Self::PolicyOptsOut)
    }
}

impl Tries {
    /// The obstacle in words, with what the API server said where that is the cause.
    pub fn explain(&self, obstacle: Obstacle) -> String {
        let is_its_cause = matches!(obstacle, Obstacle::DetachRefused | Obstacle::DetachUnanswered);
        match self.failure.as_ref().filter(|_| is_its_cause) {
            Some(failure) => format!("{}: {}", obstacle.describe(), failure.message),
            None => obstacle.describe().to_owned(),
        }
    }
}

impl Attempt<'_> {
    pub(super) fn is_refused(&self) -> bool {
        self.shut_budget.is_some() || self.will_be_overridden
    }

    pub(super) fn owner_in_words(&self) -> &'static str {
        if self.pod.is_owned_by("Deployment") { "its Deployment" } else { "its owner" }
    }

    /// Whether a pod on this node ends the wait. One on the pod's own node does only where nobody drains that.
    pub(super) fn keeps_serving(&self, node: &str) -> bool {
        let outlook = (self.outlook_of)(node);
        if node == self.pod.node { outlook.stays() } else { outlook.keeps_serving() }
    }

    pub(super) fn is_on_a_node_that_stays(&self) -> bool {
        (self.outlook_of)(&self.pod.node).stays()
    }

    pub(super) fn has_reached(&self, moment: Option<Timestamp>) -> bool {
        moment.is_some_and(|at| self.now >= at)
    }

    /// When the wait for a replacement ends.
    pub(super) fn times_out_at(&self, workload: &WorkloadState) -> Option<Timestamp> {
        // The usual timeout is a guess, so it takes a workload's last serving pod only where a machine is kept for it.
        let may_guess = self.holds_a_machine || workload.is_ready_on(|node| self.keeps_serving(node));
        self.timeout.or(may_guess.then_some(USUAL_TIMEOUT)).map(|timeout| self.since().plus(timeout))
    }

    /// A replacement has all its time, however long the pod waited to be detached.
    pub(super) fn since(&self) -> Timestamp {
        self.pod.detached_at.or(self.tries.since).unwrap_or(self.now)
    }

    pub(super) fn protection(&self) -> Protection {
        let until = self.now.plus(PROTECTED_FOR).min(self.ends_at.unwrap_or(Timestamp::MAX));
        let counted_from = |start| secs(until.duration_since(start).as_secs().max(1));
        Protection {
            do_not_disrupt: self.pod.protectable_from.map(counted_from),
            scale_up_delay: (!self.pod.has_own_scale_up_delay).then(|| counted_from(self.pod.created)),
        }
    }

    /// When a change that failed may be sent again, if that is still to come.
    pub(super) fn retries_at(&self) -> Option<Timestamp> {
        let again = |it: &FailedChange| it.at.plus(secs(if it.is_refusal { 15 } else { 1 }));
        self.tries.failure.as_ref().map(again).filter(|at| *at > self.now)
    }

    /// A wait that is looked at again at the first of these moments that is still to come.
    pub(super) fn wait(&self, waits: Waits, moments: impl IntoIterator<Item = Option<Timestamp>>) -> Next {
        Next::Wait(waits, moments.into_iter().flatten().filter(|at| *at > self.now).min())
    }
}
