//! Which workloads a drain has touched, for how long each is followed, and what its entry then says.

use super::serving::ServingLog;
use crate::{
    model::{
        heartbeat::SUSPECT_AFTER,
        pod_entry::{Outcome, PodAction, PodEntry},
        reads::JobView,
        reason::Code,
        status::Status,
        workload::WorkloadRef,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::{
        periods::{Period, Periods},
        time::{Shift, SignedDuration, Timestamp, secs, to_millisecond},
    },
};

/// How long a workload is followed after the last of its pods has left the node.
pub const FOLLOWED_FOR: SignedDuration = secs(600);
/// These two keep a record small.
pub const MOST_WORKLOAD_ENTRIES: usize = 300;
const MOST_PERIODS: usize = 6;
/// A pod that was asked to stop earlier than this before the drain began was stopped for another reason.
const PART_OF_THE_DRAIN: SignedDuration = secs(30);
/// The Job controller has counted a pod by then.
const COUNTED_WITHIN: SignedDuration = secs(3);

/// One workload's pods in one drain.
pub struct TouchedPods<'a> {
    pub node: &'a str,
    pub status: &'a Status,
    pub pods: Vec<&'a PodEntry>,
    /// Since when the node's pods may have been lost with it.
    pub lost_since: Option<Timestamp>,
}

/// An entry that is still being written.
#[derive(Clone, Debug)]
pub struct Following {
    pub entry: WorkloadEntry,
    /// What an earlier leader had seen for certain.
    inherited: Option<Box<WorkloadEntry>>,
}

/// The workload that is followed for this pod. A pod that runs once has none, unless a Job owns it.
pub fn workload_to_follow(pod: &PodEntry) -> Option<WorkloadRef> {
    let workload = pod.workload_ref().filter(|it| it.kind != "NodeDrain" && (it.is_job() || !pod.runs_once))?;
    // With its version, it shares its watch with a replacement.
    let api_version = matches!(&*workload.kind, "Deployment" | "ReplicaSet").then(|| "apps/v1".to_owned());
    Some(WorkloadRef { api_version, ..workload })
}

impl TouchedPods<'_> {
    /// The first moment after `after` at which the drain took something from the workload.
    pub fn first_touch(&self, after: Option<Timestamp>) -> Option<Timestamp> {
        let moments = self.pods.iter().filter(|pod| self.counts(pod)).flat_map(|pod| self.moments(pod));
        moments.map(to_millisecond).filter(|at| Some(*at) > after).min()
    }

    /// Tells the log of the pods that served, since they may be gone by the time that the workload is read.
    pub fn tell(&self, log: &mut ServingLog) {
        for pod in self.touched().filter(|pod| self.counts(pod)) {
            log.note(pod, self.node);
            if matches!(pod.outcome, Some(Outcome::Stopped | Outcome::Overran)) {
                log.confirm((&pod.name, self.node));
            }
        }
    }

    /// From when its Job can be asked what the drain did to it.
    pub fn job_is_due_at(&self) -> Option<Timestamp> {
        let ends_at = |pod: &&PodEntry| {
            let grace_ends = pod.asked_at.map(|at| at.plus(secs(pod.grace_given.unwrap_or(pod.grace_wanted))));
            [pod.gone_at, grace_ends, self.status.finished_at].into_iter().flatten().min()
        };
        self.touched().filter_map(|pod| ends_at(&pod)).max().map(|at| at.plus(COUNTED_WITHIN))
    }

    /// Whether the workload lost anything with it. Kubernetes takes `Ready` from every pod of a node that it gives up.
    fn counts(&self, pod: &PodEntry) -> bool {
        match pod.runs_once {
            true => !(pod.code() == Some(Code::EndedByItself) && pod.has_ended_cleanly()),
            false => {
                let was_ready_until = |at: Timestamp| pod.unready_since.is_none_or(|since| since >= at.minus(secs(2)));
                pod.ready
                    || (self.lost_at(pod).is_some_and(was_ready_until)
                        && pod.code() != Some(Code::NeverStarted)
                        && !pod.late)
            }
        }
    }

    fn lost_at(&self, pod: &PodEntry) -> Option<Timestamp> {
        let is_after = |end: Option<Timestamp>, at: &Timestamp| end.is_some_and(|end| end < *at);
        self.lost_since
            .filter(|at| ![pod.asked_at, pod.gone_at, self.status.finished_at].iter().any(|end| is_after(*end, at)))
    }

    fn moments(&self, pod: &PodEntry) -> impl Iterator<Item = Timestamp> + use<> {
        let is_soon_after =
            |at: &Timestamp| self.status.started_at.is_some_and(|start| start <= at.plus(PART_OF_THE_DRAIN));
        let is_of_the_drain = |at: &Timestamp| pod.action != Some(PodAction::AlreadyTerminating) || is_soon_after(at);
        // A Job may be running well behind a silent kubelet, and so has lost nothing until the pod is taken from it.
        let is_lost = !pod.runs_once || pod.outcome == Some(Outcome::Lost);
        let left_at = pod.asked_at.or(pod.gone_at).filter(is_of_the_drain);
        [pod.detached_at, left_at, self.lost_at(pod).filter(|_| is_lost)].into_iter().flatten()
    }

    fn touched(&self) -> impl Iterator<Item = &PodEntry> {
        self.pods.iter().copied().filter(|pod| self.moments(pod).next().is_some())
    }

    /// When the drain had done with the pods that it has touched. It is `None` while one of them is still to go.
    fn left_at(&self, log: &ServingLog, since: Timestamp) -> Option<Timestamp> {
        self.touched().try_fold(since, |latest, pod| {
            let left_at = match pod.asked_at.or(pod.gone_at) {
                Some(at) => log.last_served((&pod.name, self.node), at)?.max(at),
                // A pause has handed it back.
                None if self.status.is_paused() && self.lost_at(pod).is_none() => since,
                None => self.status.finished_at?,
            };
            Some(latest.max(left_at))
        })
    }

    fn was_replaced_first(&self) -> bool {
        self.pods.iter().any(|pod| pod.detached_at.is_some() && pod.asked_at.is_some() && !pod.unreplaced)
    }
}

impl Following {
    pub fn begin(workload: &WorkloadRef, since: Timestamp) -> Self {
        let (namespace, workload) = (workload.namespace.clone(), workload.label());
        Self {
            entry: WorkloadEntry { namespace, workload, since, seen_until: since, ..Default::default() },
            inherited: None,
        }
    }

    pub fn resume(entry: WorkloadEntry) -> Self {
        Self { inherited: (!entry.done).then(|| Box::new(entry.clone())), entry }
    }

    /// That a node has died comes to light only later, so a workload may have lost a pod before its entry began.
    pub fn reach_back(&mut self, touched: &TouchedPods) {
        let since =
            touched.first_touch(Some(self.entry.since.minus(SUSPECT_AFTER * 2))).filter(|_| self.inherited.is_none());
        let lost_since = since.filter(|at| Some(*at) == touched.lost_since.map(to_millisecond));
        self.entry.since = self.entry.since.min(lost_since.unwrap_or(Timestamp::MAX));
    }

    /// Brings the entry up to date. `log` has just been reviewed.
    pub fn update(&mut self, touched: &TouchedPods, log: &ServingLog, now: Timestamp) {
        let entry = &mut self.entry;
        let own_from = self.inherited.as_ref().map_or(entry.since, |earlier| earlier.seen_until);
        let count = |pods: usize| i32::try_from(pods).unwrap_or(i32::MAX);
        if log.has_reading() {
            let inherited = self.inherited.as_ref().and_then(|earlier| earlier.ready_before);
            entry.ready_before = inherited.or(Some(count(log.ready_before(entry.since).max(1))));
        }
        let wanted =
            entry.ready_before.map(|ready| usize::try_from(ready).unwrap_or(1)).into_iter().chain(log.replicas()).min();
        let left_at = touched.left_at(log, entry.since);
        let whole_at = left_at.zip(wanted).filter(|_| log.has_reading());
        let whole_at = whole_at.and_then(|(left_at, pods)| log.first_with(pods, left_at)).filter(|at| *at <= now);
        let ends = [whole_at, left_at.map(|at| at.plus(FOLLOWED_FOR)), log.unwanted_since()];
        let end = ends.into_iter().flatten().min().filter(|at| *at <= now).map(|at| at.max(own_from));

        let period = Period::new(own_from, end.unwrap_or(now));
        let figures = log.figures(period);
        let with_inherited = |own: &Periods, of: fn(&WorkloadEntry) -> &Periods| -> Periods {
            let inherited = self
                .inherited
                .iter()
                .flat_map(|it| of(it).iter().map(|old| old.within(Period::new(it.since, own_from))));
            let rounded = own.iter().map(|it| Period::new(to_millisecond(it.from), to_millisecond(it.to)));
            inherited.chain(rounded).collect()
        };
        entry.outages = with_inherited(&figures.outages, |it| &it.outages);
        entry.unseen = with_inherited(&figures.unseen, |it| &it.unseen);
        entry.down_seconds = entry.outages.seconds();
        let at_the_end = whole_at.map(|at| log.ready_before(at.plus(SignedDuration::from_nanos(1))));
        let fewest = figures.fewest_ready.into_iter().chain(at_the_end).map(count);
        entry.fewest_ready = fewest.chain(self.inherited.as_ref().and_then(|it| it.fewest_ready)).min();
        entry.whole_at = whole_at.filter(|_| log.unwanted_since().is_none()).map(to_millisecond);
        entry.seen_until = to_millisecond(log.certain_until(now).clamp(own_from.min(period.to), period.to));
        entry.done = end.is_some_and(|at| log.certain_until(now) >= at)
            || entry.outages.iter().len() + entry.unseen.iter().len() >= MOST_PERIODS
            || log.is_full();
        if entry.is_left_down() && log.waits_for().is_some() {
            entry.waited_for = log.waits_for().cloned();
        }
        let was_alone = left_at.is_some_and(|at| !log.has_one_throughout(Period::new(entry.since, at)));
        entry.outcome = if !entry.outages.is_empty() {
            WorkloadOutcome::Down
        } else if !entry.unseen.is_empty() || !log.has_reading() {
            WorkloadOutcome::Unknown
        } else if was_alone && touched.was_replaced_first() {
            WorkloadOutcome::OutageAvoided
        } else {
            WorkloadOutcome::Unharmed
        };
    }

    /// Ends the entry of a Job, which is `None` if that could not be read.
    pub fn conclude_job(&mut self, touched: &TouchedPods, job: Option<JobView>, now: Timestamp) {
        let has_worked = |pod: &PodEntry| pod.final_state.as_ref().map_or(pod.ready, |state| !state.never_started);
        // A pod that exits with 0 when it is told to stop counts as a success, and is not run again.
        // A Job that is read long afterwards may have been completed by another pod.
        let is_timely = |pod: &PodEntry| {
            pod.asked_at.is_none_or(|at| now <= at.plus(secs(pod.grace_wanted)).plus(PART_OF_THE_DRAIN))
        };
        let has_succeeded = |pod: &PodEntry, job: JobView| {
            pod.has_ended_cleanly() && (!job.has_lost_a_pod || (job.is_complete && is_timely(pod)))
        };
        // A new leader may put the drain's start later than the one that began this entry did.
        let asked_since = touched.pods.iter().copied().filter(|pod| pod.asked_at >= Some(self.entry.since));
        let mut taken = touched.touched().chain(asked_since);
        self.entry.outcome = match job {
            None => WorkloadOutcome::Unknown,
            Some(job) if job.has_failed => WorkloadOutcome::JobFailed,
            Some(job) if taken.any(|pod| has_worked(pod) && !has_succeeded(pod, job)) => WorkloadOutcome::StartedOver,
            Some(_) => WorkloadOutcome::Unharmed,
        };
        self.entry.seen_until = to_millisecond(now);
        self.entry.done = true;
    }
}
