//! When each pod of one workload served, as far as a leader could see. Every drain that touches the workload reads this one
//! log, so that they all tell of the same outage.
//!
//! Kubernetes shows a pod as Ready for most of a minute after its machine has died. So from a node's last heartbeat on, its
//! pods only *may* have served, until the node is heard again or is known to be down.

use std::collections::BTreeMap;

use crate::{
    model::{
        heartbeat::{OVERDUE_AFTER, SUSPECT_AFTER},
        pod_entry::PodEntry,
        workload::{Obstacle, ReadyPod, WorkloadState},
    },
    util::{
        periods::{Period, Periods},
        text,
        time::{Shift, SignedDuration, Timestamp, secs},
    },
};

/// Kubernetes stamps whole seconds, so a change that arrives sooner than this after its stamp has not been held up.
const ON_TIME: SignedDuration = SignedDuration::from_millis(1200);
const HALF_A_SECOND: SignedDuration = SignedDuration::from_millis(500);
/// An older stamp is more likely from a wrong clock than from a watch that lags.
const LONGEST_LAG: SignedDuration = secs(15);
/// No pod comes and goes again within this time, so a first reading also tells of the moments before it.
const READING_REACHES_BACK: SignedDuration = secs(3);
/// A kubelet that has restarted has reported on all its pods by then.
const REPORTED_WITHIN: SignedDuration = secs(60);

/// What says whether the pods on a node can serve.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeSigns {
    /// It is `None` for a node that has no Lease.
    pub heard_at: Option<Timestamp>,
    /// Its heartbeat is overdue.
    pub is_quiet: bool,
    /// Its kubelet stops the pods one after another from then on, and may be late to say so.
    pub shutdown_at: Option<Timestamp>,
    /// When Kubernetes gave it up, or its machine was proven off.
    pub down_at: Option<Timestamp>,
    pub rebooted_at: Option<Timestamp>,
}

pub type SignsOf<'a> = &'a dyn Fn(&str) -> NodeSigns;

#[derive(Debug)]
pub struct ServingLog {
    /// No leader is known to have watched before this.
    leading_since: Timestamp,
    runs: Vec<ServingRun>,
    latest: Option<LatestReading>,
    first_read_at: Option<Timestamp>,
    /// Before this, a pod may have served that no reading and no drain has told of.
    is_complete_from: Timestamp,
    /// When the readings could not be trusted to show every Ready pod.
    blind: Periods,
    reviewed_at: Timestamp,
    /// From each of these times until the next.
    counts: Vec<(Timestamp, ServingCount)>,
}

/// One stretch in which a pod was Ready and not stopping.
#[derive(Debug)]
struct ServingRun {
    pod: String,
    node: String,
    /// It is `None` if a drain told of the pod, and no reading had shown it.
    from: Option<Timestamp>,
    /// When a drain saw it Ready, if that told of it before any reading did.
    told_of_at: Option<Timestamp>,
    to: Option<Timestamp>,
    /// A reading has ended it, so a later one that lists the pod is news. A withdrawn pod can be Ready again at once.
    is_seen_to_end: bool,
    /// Until when its kubelet is known to have been alive.
    heard_at: Option<Timestamp>,
    unsure: Periods,
    is_on_a_quiet_node: bool,
}

#[derive(Debug)]
struct LatestReading {
    ready: Vec<ReadyPod>,
    unlisted: usize,
    replicas: Option<usize>,
    unwanted_since: Option<Timestamp>,
    last_stopped_at: Option<Timestamp>,
    is_partial: bool,
    /// Since when it has had no pod, if its owner cannot be read. That may have been deleted.
    perhaps_unwanted_since: Option<Timestamp>,
    waits_for: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
struct ServingCount {
    surely: isize,
    perhaps: isize,
}

/// What the log says of some period.
#[derive(Debug, Default)]
pub struct ServingFigures {
    pub outages: Periods,
    pub unseen: Periods,
    pub fewest_ready: Option<usize>,
}

impl NodeSigns {
    /// Since when the pods that were on it may have been lost, if they may.
    pub fn lost_since(self) -> Option<Timestamp> {
        let before_the_reboot = self.rebooted_at.map(|at| at.minus(OVERDUE_AFTER));
        [self.heard_at.filter(|_| self.is_quiet), self.shutdown_at, self.down_at]
            .into_iter()
            .flatten()
            .min()
            .or(before_the_reboot)
    }

    /// When a pod that has been Ready since this time ceased to serve, whatever its status says.
    fn ended(self, ready_since: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let is_of_the_old_boot =
            |at: &Timestamp| now < at.plus(REPORTED_WITHIN) && ready_since < Some(at.minus(secs(2)));
        self.down_at.or(self.rebooted_at.filter(is_of_the_old_boot))
    }
}

impl ServingLog {
    pub fn new(leading_since: Timestamp, now: Timestamp) -> Self {
        let (runs, latest, first_read_at, blind, counts) = Default::default();
        let (is_complete_from, reviewed_at) = (Timestamp::MAX, now);
        Self { leading_since, runs, latest, first_read_at, is_complete_from, blind, reviewed_at, counts }
    }

    pub fn has_reading(&self) -> bool {
        self.latest.is_some()
    }

    /// Takes a drain's word that a pod served until it left. A pod is evicted before its workload is read.
    pub fn note(&mut self, pod: &PodEntry, node: &str) {
        let withdrawn_at = pod.withdrawn_at.map(|at| at.plus(HALF_A_SECOND));
        let left_at = pod.asked_at.or(pod.gone_at).map(|at| withdrawn_at.map_or(at, |before| before.min(at)));
        let began_before = |run: &&mut ServingRun| run.from < left_at.or(Some(Timestamp::MAX));
        match self.runs.iter_mut().filter(|run| run.is_of(&pod.name, node)).find(began_before) {
            Some(run) if run.from.is_none() => run.to = left_at.into_iter().chain(self.first_read_at).min(),
            Some(_) => {}
            None => {
                // The drain has seen it Ready as it took it, and cannot say since when.
                let asked_at = left_at.filter(|_| pod.ready && pod.asked_at.is_some());
                let taken_at = asked_at
                    .map_or(Timestamp::MAX, |at| pod.detached_at.unwrap_or(at).min(at).minus(READING_REACHES_BACK));
                let unsure = Period::new(Timestamp::MIN, taken_at).into();
                let to = left_at.into_iter().chain(self.first_read_at).min();
                self.runs.push(ServingRun {
                    to,
                    unsure,
                    told_of_at: pod.ready.then(|| taken_at.min(self.reviewed_at.minus(READING_REACHES_BACK))),
                    ..ServingRun::new(&pod.name, node, None)
                });
            }
        }
    }

    /// Its kubelet has reported how the pod ended, and so was alive for as long as the pod served.
    pub fn confirm(&mut self, (pod, node): (&str, &str)) {
        for run in self.runs.iter_mut().filter(|run| run.is_of(pod, node) && !run.is_on_a_quiet_node) {
            run.heard_at = run.heard_at.max(run.to);
        }
    }

    /// Takes in the workload as its watch has just shown it.
    pub fn see(&mut self, workload: &WorkloadState, now: Timestamp, signs_of: SignsOf) {
        self.note_blindness(false, now);
        let earlier = self.latest.take();
        let was_empty_since = earlier.as_ref().and_then(|it| it.perhaps_unwanted_since);
        let is_first = earlier.is_none();
        let stopped_at =
            workload.last_stopped_at.filter(|at| earlier.as_ref().is_none_or(|it| it.last_stopped_at < Some(*at)));
        let has_no_pods = workload.ready.is_empty() && workload.unready.is_empty() && workload.stopping == 0;
        let is_held_up = workload.is_unschedulable || workload.refused_by.is_some();
        let detached = workload.detached.iter().filter_map(|pod| pod.ready.as_ref());
        self.latest = Some(LatestReading {
            ready: workload.ready.iter().chain(detached).cloned().collect(),
            unlisted: workload.unlisted,
            replicas: workload.replicas(),
            unwanted_since: (workload.replicas() == Some(0))
                .then(|| earlier.and_then(|it| it.unwanted_since).unwrap_or(now)),
            last_stopped_at: workload.last_stopped_at,
            // A Rollout in mid-update has pods in another ReplicaSet.
            is_partial: workload.obstacle == Some(Obstacle::RolloutIsUpdating),
            perhaps_unwanted_since: (workload.replicas().is_none() && has_no_pods)
                .then(|| was_empty_since.unwrap_or(if is_first { Timestamp::MIN } else { now })),
            waits_for: workload.waits_for.as_ref().filter(|_| is_held_up).map(|what| text::line(what, 200)),
        });
        if is_first {
            // A pod that no drain has told of may have been the last to stop.
            let by_another = stopped_at.filter(|at| self.runs.iter().all(|run| run.to < Some(*at)));
            self.is_complete_from = by_another.map_or(Timestamp::MIN, |at| at.plus(secs(1)).min(now));
        }
        self.update_runs(stopped_at, now, signs_of);
        self.first_read_at.get_or_insert(now);
    }

    /// Brings the log up to date with the nodes. `is_watch_live` says whether the API server's watches keep up.
    pub fn review(&mut self, now: Timestamp, is_watch_live: bool, signs_of: SignsOf) {
        self.note_blindness(!is_watch_live, now);
        self.update_runs(None, now, signs_of);
        let mut changes = BTreeMap::from([(Timestamp::MIN, ServingCount::default())]);
        for run in &self.runs {
            let whole = Period::new(run.from.unwrap_or(Timestamp::MIN), run.to.unwrap_or(Timestamp::MAX));
            for (at, step) in [(whole.from, 1), (whole.to.max(whole.from), -1)] {
                changes.entry(at).or_default().perhaps += step;
            }
            let mut unsure = run.unsure.clone();
            if run.is_on_a_quiet_node {
                unsure.add(Period::new(run.heard_at.unwrap_or(Timestamp::MIN), Timestamp::MAX));
            }
            for sure in Periods::from(whole).without(&unsure).iter() {
                changes.entry(sure.from).or_default().surely += 1;
                changes.entry(sure.to).or_default().surely -= 1;
            }
        }
        let unlisted = self.latest.as_ref().map_or(0, |it| it.unlisted.cast_signed());
        let mut count = ServingCount { surely: unlisted, perhaps: unlisted };
        let add = |(at, change): (Timestamp, ServingCount)| {
            count = ServingCount { surely: count.surely + change.surely, perhaps: count.perhaps + change.perhaps };
            (at, count)
        };
        self.counts = changes.into_iter().map(add).collect();
    }

    fn note_blindness(&mut self, is_cut_off: bool, now: Timestamp) {
        let since = std::mem::replace(&mut self.reviewed_at, now);
        if let Some(latest) = self.latest.as_ref().filter(|it| is_cut_off || it.is_partial) {
            let from = if latest.is_partial && Some(since) == self.first_read_at { Timestamp::MIN } else { since };
            self.blind.add(Period::new(from, now));
        }
    }

    /// `stopped_at` is the stamp of a request to stop that has just come to light.
    fn update_runs(&mut self, stopped_at: Option<Timestamp>, now: Timestamp, signs_of: SignsOf) {
        let is_late = |stamp: &Timestamp| (ON_TIME..LONGEST_LAG).contains(&now.duration_since(*stamp));
        let ready = self.latest.iter().flat_map(|it| &it.ready);
        let mut ready: BTreeMap<_, _> = ready.map(|pod| ((&*pod.name, &*pod.node), pod.since)).collect();
        // The watch keeps its order, so a pod did not stop before the one that was seen to become Ready first.
        let last_gain = self.runs.iter().filter_map(|run| run.from).max().unwrap_or(Timestamp::MIN);
        let lost_at = stopped_at.filter(is_late).map_or(now, |at| at.plus(HALF_A_SECOND).max(last_gain));
        let mut begun = Vec::new();
        for run in self.runs.iter_mut().filter(|run| run.to.is_none_or(|to| run.heard_at < Some(to))) {
            let signs = signs_of(&run.node);
            let listed = ready.get(&(&*run.pod, &*run.node)).copied();
            if let Some(since) = listed.filter(|_| run.from.is_none() && run.to.is_none()) {
                run.from = Some(since.filter(|at| *at <= now).unwrap_or(Timestamp::MIN));
                run.unsure = Periods::default();
            }
            let ended_at =
                signs.ended(listed.flatten().or(run.from), now).filter(|at| run.to.is_none_or(|to| *at < to));
            if let Some(at) = ended_at.filter(|at| Some(*at) == signs.rebooted_at) {
                run.unsure.add(Period::new(at.minus(OVERDUE_AFTER), at));
            }
            let is_gone = self.latest.is_some() && listed.is_none();
            run.is_seen_to_end |= is_gone;
            run.to = ended_at.or(run.to).or(is_gone.then_some(lost_at));
            run.hear(signs, now);
        }
        for run in self.runs.iter().filter(|run| run.to.is_none()) {
            ready.remove(&(&*run.pod, &*run.node));
        }
        for ((pod, node), since) in ready {
            let signs = signs_of(node);
            let last = self.runs.iter().filter(|run| run.is_of(pod, node)).max_by_key(|run| run.to);
            let last_end = last.and_then(|run| run.to);
            // The reading may be from just before a stop that its drain has told of.
            let is_outdated = last.is_some_and(|run| !run.is_seen_to_end)
                && last_end.is_some_and(|at| since < Some(at) && now < at.plus(READING_REACHES_BACK));
            let ended_at = signs.ended(since, now);
            let from = match self.first_read_at {
                None if last_end.is_none() => since.filter(|at| *at <= now).unwrap_or(Timestamp::MIN),
                _ if is_outdated || ended_at.is_some() => continue,
                None => since.filter(|at| Some(*at) >= last_end && *at <= now).unwrap_or(now),
                Some(_) => since.filter(is_late).filter(|at| Some(*at) >= last_end).unwrap_or(now),
            };
            let mut run = ServingRun { to: ended_at, ..ServingRun::new(pod, node, Some(from)) };
            run.hear(signs, now);
            begun.push(run);
        }
        self.runs.append(&mut begun);
    }

    /// These are as of the last [`review`](Self::review).
    pub fn figures(&self, period: Period) -> ServingFigures {
        let unwatched = self.unwatched();
        let (mut none, mut unsure, mut fewest) = (Vec::new(), Vec::new(), None);
        for (part, count) in self.counts_within(period) {
            let is_seen = !Periods::from(part).without(&unwatched).is_empty();
            if is_seen && (count.perhaps == 0 || count.surely > 0) {
                fewest = fewest.into_iter().chain([count.perhaps.unsigned_abs()]).min();
            }
            none.extend((count.perhaps == 0).then_some(part));
            unsure.extend((count.surely == 0).then_some(part));
        }
        let outages = Periods::from_iter(none).without(&unwatched);
        ServingFigures { unseen: Periods::from_iter(unsure).without(&outages), outages, fewest_ready: fewest }
    }

    /// When a pod may have served of which the log does not know.
    fn unwatched(&self) -> Periods {
        let told_of = || self.runs.iter().filter_map(|run| run.told_of_at);
        // While drains know of as many Ready pods as the workload wants, it has no other.
        let all_known_from =
            told_of().min().filter(|_| self.replicas().is_some_and(|replicas| told_of().count() >= replicas));
        let read_from = match self.first_read_at {
            Some(at) => at.minus(READING_REACHES_BACK).min(all_known_from.unwrap_or(Timestamp::MAX)),
            None => Timestamp::MAX,
        };
        let watched_from = read_from.max(self.is_complete_from).max(self.leading_since);
        let unwanted =
            self.latest.iter().filter_map(|it| it.perhaps_unwanted_since).map(|at| Period::new(at, Timestamp::MAX));
        self.blind.iter().chain(unwanted).chain([Period::new(Timestamp::MIN, watched_from)]).collect()
    }

    fn counts_within(&self, period: Period) -> impl Iterator<Item = (Period, ServingCount)> {
        let ends = self.counts.iter().skip(1).map(|(at, _)| *at).chain([Timestamp::MAX]);
        let parts = self
            .counts
            .iter()
            .zip(ends)
            .map(move |((from, count), to)| (Period::new(*from, to).within(period), *count));
        parts.filter(|(part, _)| !part.is_empty())
    }

    /// How many pods were Ready just before this time.
    pub fn ready_before(&self, at: Timestamp) -> usize {
        self.counts.iter().rfind(|(from, _)| *from < at).map_or(0, |(_, count)| count.perhaps.unsigned_abs())
    }

    /// The first moment from this one on at which so many pods surely served.
    pub fn first_with(&self, pods: usize, since: Timestamp) -> Option<Timestamp> {
        let mut counts = self.counts_within(Period::new(since, Timestamp::MAX));
        counts.find(|(_, count)| count.surely.unsigned_abs() >= pods).map(|(part, _)| part.from)
    }

    /// When the pod last served. It is `None` while it still may.
    pub fn last_served(&self, (pod, node): (&str, &str), before: Timestamp) -> Option<Timestamp> {
        let mut own = self.runs.iter().filter(|run| run.is_of(pod, node) && run.from < Some(before));
        own.try_fold(Timestamp::MIN, |last, run| Some(last.max(run.to?)))
    }

    /// Whether one and the same pod served from before this period until after it.
    pub fn has_one_throughout(&self, period: Period) -> bool {
        // A pod that became Ready just after the period began can have a stamp from before, since that has whole seconds.
        self.runs
            .iter()
            .any(|run| run.from <= Some(period.from.minus(secs(1))) && run.to.is_none_or(|to| to > period.to))
    }

    /// Up to when no late news of a node's death can change the figures.
    pub fn certain_until(&self, now: Timestamp) -> Timestamp {
        let is_open = |run: &&ServingRun| !run.is_on_a_quiet_node && run.to.is_none_or(|to| run.heard_at < Some(to));
        let unconfirmed = self.runs.iter().filter(is_open).filter_map(|run| run.heard_at.max(run.from)).min();
        // A heartbeat that does not come makes its node quiet, which a new leader needs a while to tell.
        let can_tell = now >= self.leading_since.plus(SUSPECT_AFTER * 2);
        unconfirmed.map_or(now, |at| if can_tell { at.max(now.minus(SUSPECT_AFTER * 2)) } else { at }).min(now)
    }

    pub fn replicas(&self) -> Option<usize> {
        self.latest.as_ref()?.replicas
    }

    /// When it was first seen deleted or scaled to 0. From then on, it is meant to have no pod.
    pub fn unwanted_since(&self) -> Option<Timestamp> {
        let since = self.latest.as_ref()?.unwanted_since?;
        Some(if Some(since) == self.first_read_at { Timestamp::MIN } else { since })
    }

    pub fn waits_for(&self) -> Option<&String> {
        self.latest.as_ref()?.waits_for.as_ref()
    }

    /// A pod that keeps failing its probes would make it grow without end.
    pub fn is_full(&self) -> bool {
        self.runs.len() > 2000
    }
}

impl ServingRun {
    fn new(pod: &str, node: &str, from: Option<Timestamp>) -> Self {
        let (told_of_at, to, is_seen_to_end, heard_at, unsure, is_on_a_quiet_node) = Default::default();
        Self {
            pod: pod.to_owned(),
            node: node.to_owned(),
            from,
            told_of_at,
            to,
            is_seen_to_end,
            heard_at,
            unsure,
            is_on_a_quiet_node,
        }
    }

    fn is_of(&self, pod: &str, node: &str) -> bool {
        self.pod == pod && self.node == node
    }

    fn hear(&mut self, signs: NodeSigns, now: Timestamp) {
        if let Some(at) = signs.shutdown_at {
            self.unsure.add(Period::new(at, now.plus(READING_REACHES_BACK)));
        }
        // Nothing speaks against a node that has no Lease, until Kubernetes gives it up.
        let heard_at = signs.heard_at.or((!signs.is_quiet).then_some(now));
        if let Some((before, at)) = self.heard_at.zip(heard_at).filter(|(before, at)| *at > before.plus(OVERDUE_AFTER))
        {
            self.unsure.add(Period::new(before, at));
        }
        self.is_on_a_quiet_node = signs.is_quiet || (self.is_on_a_quiet_node && heard_at <= self.heard_at);
        self.heard_at = self.heard_at.max(heard_at);
    }
}
