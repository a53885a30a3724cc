//! The node of a pod that someone wants to evict, and how long it leaves the guard to hold that pod.

use crate::{
    detect::signals,
    model::{
        heartbeat::Liveness,
        node::NodeView,
        notice::{Cause, Notice},
        pod::{GuardMark, PodView},
        provider_id::{AZURE_SCHEME, GCE_SCHEME, is_from_a_cloud},
    },
    policy::{Policy, Settings},
    schedule::{Outlook, is_urgent},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// From a cloud's notice until another handler has it, and has begun its drain.
const HANDLERS_DELAY: SignedDuration = secs(5);

/// What a pod of which nothing is known needs of its machine's time: the usual grace, the margin, and a drainer's pause.
const USUAL_NEED: SignedDuration = secs(45);

#[derive(Clone)]
pub struct Site<'a> {
    pub node: &'a NodeView,
    pub liveness: Liveness,
    /// Those of its open records.
    pub notices: Vec<&'a Notice>,
    /// When someone else was seen to cordon it, or to taint it for a drain.
    pub drained_since: Option<Timestamp>,
    /// The schemes of the `providerID`s for which Lifeboat has a source of notices.
    pub heard_clouds: &'a [&'static str],
    /// An agent would relay a notice inside its machine.
    pub has_agent: bool,
}

impl Site<'_> {
    /// To the policy's rules, someone else's drain is a manual one.
    pub(super) fn settings(&self, policy: &Policy) -> Settings {
        policy.settings(Cause::Manual, &self.node.labels)
    }

    pub(super) fn outlook(&self, policy: &Policy, now: Timestamp) -> Outlook {
        Outlook::of(Some(self.node), self.liveness, self.notices.iter().copied(), policy, now)
    }

    /// The node is dead, or its machine may go at any moment.
    pub(super) fn leaves_no_time(&self, policy: &Policy, now: Timestamp) -> bool {
        Outlook::without_notices(self.node, self.liveness) == Outlook::Urgent
            || self.deadlines(policy, now).contains(&None)
    }

    /// Whether nothing says, or has to be taken to say, that its machine goes soon.
    pub fn can_wait(&self, policy: &Policy, now: Timestamp) -> bool {
        let assumed = self.assumed_deadline(&GuardMark { since: now, ..GuardMark::default() });
        let mut deadlines = self.deadlines(policy, now).into_iter().flatten().chain(assumed);
        !self.leaves_no_time(policy, now) && deadlines.all(|at| now < at.minus(USUAL_NEED))
    }

    /// The last moment at which the pod can be evicted and still have all its grace, if its machine has a deadline.
    pub(super) fn last_moment(
        &self,
        pod: &PodView,
        mark: &GuardMark,
        policy: &Policy,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let deadline = self.deadlines(policy, now).into_iter().flatten().chain(self.assumed_deadline(mark)).min()?;
        Some(deadline.minus(self.settings(policy).margin).minus(secs(mark.grace.unwrap_or(pod.grace))))
    }

    /// When the guard lets go of a pod. Its timeout begins once the pod has had its time to finish.
    pub(super) fn times_out_at(&self, pod: &PodView, mark: &GuardMark, policy: &Policy, now: Timestamp) -> Timestamp {
        let to_finish = policy.pod_settings(pod).finish_first.unwrap_or_default();
        mark.times_out_at(self.settings(policy).guard_timeout, now).plus(to_finish)
    }

    /// Until when the pod is left to finish its work, unless that time is over.
    pub fn finishes_by(&self, pod: &PodView, mark: &GuardMark, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let asked_for = mark.times_out_at(policy.pod_settings(pod).finish_first.filter(|_| pod.is_working())?, now);
        let until = self.last_moment(pod, mark, policy, now).map_or(asked_for, |at| at.min(asked_for));
        // The review that set the mark may have had a clock that is a little ahead.
        (now < until && mark.since < until).then_some(until)
    }

    /// One for each urgent notice, which is `None` if the notice states none.
    fn deadlines(&self, policy: &Policy, now: Timestamp) -> Vec<Option<Timestamp>> {
        let announced = signals::announced(self.node, policy, now);
        let notices = self.notices.iter().copied().chain(&announced);
        let urgent = notices.filter(|notice| !notice.withdrawn && !notice.drill && is_urgent(notice, now));
        urgent.map(|notice| notice.deadline.filter(|_| !notice.inferred && notice.hook.is_none())).collect()
    }

    /// Another handler's drain of a spot machine looks like any other. If Lifeboat would not have heard of a notice, it
    /// has to take it that there was one.
    fn assumed_deadline(&self, mark: &GuardMark) -> Option<Timestamp> {
        let id = self.node.machine.provider_id.as_deref().unwrap_or_default();
        let is_heard = self.heard_clouds.iter().any(|scheme| id.starts_with(scheme) || !is_from_a_cloud(id));
        if !self.node.is_spot
            || is_heard
            || self.has_agent
            || Outlook::without_notices(self.node, self.liveness).stays()
        {
            return None;
        }
        let notice = secs(if id.starts_with(GCE_SCHEME) || id.starts_with(AZURE_SCHEME) { 30 } else { 120 });
        // A machine that has outlasted its notice since it was cordoned was not cordoned for one.
        let began = self.drained_since.filter(|at| (*at..at.plus(notice)).contains(&mark.since));
        Some(began.unwrap_or(mark.since).plus(notice).minus(HANDLERS_DELAY))
    }
}
