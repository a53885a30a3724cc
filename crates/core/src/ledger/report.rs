//! Adds up the records of a period: which drains there were, and what they did to each workload.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use serde::Serialize;

use super::advice::fix_for;
use crate::{
    model::{
        notice::Cause,
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::Code,
        status::Status,
    },
    util::time::{Shift, SignedDuration, Timestamp},
};

/// Lifeboat removes the closed records that it made itself after this long, and the oldest beyond this many.
pub const KEEP_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
pub const MOST_KEPT: usize = 2000;

#[derive(Clone, Debug)]
pub struct ReportedRecord {
    node: String,
    created: Timestamp,
    is_lifeboats_own: bool,
    status: Status,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub since: Timestamp,
    pub oldest_record: Option<Timestamp>,
    /// Set if the period begins before this time, from which on no record has been removed for its age.
    pub complete_since: Option<Timestamp>,
    pub total: Tally,
    pub causes: BTreeMap<Cause, Tally>,
    /// Nodes without a pool are under the empty name.
    pub pools: BTreeMap<String, Tally>,
    /// Those that suffered most come first.
    pub workloads: Vec<WorkloadReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub drains: usize,
    /// Those that have an outcome, which a pod that is still leaving has not.
    pub pods: usize,
    pub stopped: usize,
    pub overran: usize,
    pub lost: usize,
    pub stuck: usize,
    /// Pods whose end Lifeboat did not see. They count neither as stopped nor as harmed.
    pub unknown: usize,
    /// Pods that were deleted in spite of a budget or another hold.
    pub overridden: usize,
    /// Pods that left before their replacement was Ready.
    pub not_replaced: usize,
    /// Pods that overran, were lost, stuck, overridden or not replaced, or that ran out of memory as they stopped.
    pub harmed: usize,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    pub namespace: String,
    pub workload: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// What its latest pod asked for.
    pub grace_seconds: i64,
    /// The longest that a pod was seen to take, from the request to its last container's end.
    pub stop_seconds: Option<i64>,
    /// That pod was killed, so it needs longer still.
    pub was_killed: bool,
    pub fixes: Vec<String>,
}

impl ReportedRecord {
    pub fn new(node: String, created: Timestamp, is_lifeboats_own: bool, status: Status) -> Self {
        Self { node, created, is_lifeboats_own, status }
    }
}

impl Report {
    /// Covers the drains that began at `since` or later.
    pub fn of(records: &[ReportedRecord], since: Timestamp, now: Timestamp) -> Self {
        let mut report = Self {
            since,
            oldest_record: records.iter().map(|record| record.created).min(),
            complete_since: Some(complete_since(records, now)).filter(|at| *at > since),
            ..Self::default()
        };
        let mut drains: Vec<_> = records.iter().filter(|record| record.status.started_at >= Some(since)).collect();
        // A node's records share one status while they are open. The last to close has the most of it.
        drains.sort_by_key(|it| Reverse((it.status.started_at, &it.node, it.status.finished_at.unwrap_or(now))));
        drains.dedup_by(|one, other| one.node == other.node && one.status.started_at == other.status.started_at);

        let (mut counted, mut workloads) = (HashSet::new(), BTreeMap::new());
        for ReportedRecord { node, status, .. } in drains {
            // A pod that one drain left behind can be in a later one too.
            let pods: Vec<_> =
                status.pods.iter().filter(|pod| pod.outcome.is_some() && counted.insert(&pod.uid)).collect();
            let pool = report.pools.entry(status.pool.clone().unwrap_or_default()).or_default();
            let cause = report.causes.entry(status.cause.unwrap_or(Cause::Manual)).or_default();
            for tally in [&mut report.total, pool, cause] {
                tally.drains += 1;
                pods.iter().for_each(|pod| tally.count(pod));
            }
            let mut touched = HashSet::new();
            for pod in pods {
                let key = (&pod.namespace, pod.workload.clone().unwrap_or_else(|| format!("Pod/{}", pod.name)));
                let is_first = touched.insert(key.clone());
                let workload =
                    workloads.entry(key).or_insert_with_key(|key| WorkloadReport::new(key, pod.grace_wanted));
                workload.tally.drains += usize::from(is_first);
                workload.count(pod, node);
            }
        }
        report.workloads = workloads.into_values().collect();
        report.workloads.sort_by_key(|it| Reverse((it.tally.harmed, it.stop_seconds)));
        report
    }
}

fn complete_since(records: &[ReportedRecord], now: Timestamp) -> Timestamp {
    let closed = records.iter().filter(|record| record.is_lifeboats_own).filter_map(|it| it.status.finished_at);
    let by_number = closed.clone().min().filter(|_| closed.count() >= MOST_KEPT);
    by_number.into_iter().fold(now.minus(KEEP_FOR), Timestamp::max)
}

/// Records from before `Unknown` have a guess in its place, and only their reason code says so.
fn outcome(pod: &PodEntry) -> Option<Outcome> {
    let is_unseen = matches!(pod.code(), Some(Code::LeftUnseen | Code::EndNotSeen | Code::RequestNotSeen));
    if is_unseen { Some(Outcome::Unknown) } else { pod.outcome }
}

fn is_harmed(pod: &PodEntry) -> bool {
    !matches!(outcome(pod), Some(Outcome::Stopped | Outcome::Unknown))
        || pod.action == Some(PodAction::Overridden)
        || pod.unreplaced
        || pod.code() == Some(Code::OutOfMemory)
}

impl Tally {
    fn count(&mut self, pod: &PodEntry) {
        self.pods += 1;
        match outcome(pod) {
            Some(Outcome::Stopped) => self.stopped += 1,
            Some(Outcome::Overran) => self.overran += 1,
            Some(Outcome::Lost) => self.lost += 1,
            Some(Outcome::Stuck) => self.stuck += 1,
            Some(Outcome::Unknown) | None => self.unknown += 1,
        }
        self.overridden += usize::from(pod.action == Some(PodAction::Overridden));
        self.not_replaced += usize::from(pod.unreplaced);
        self.harmed += usize::from(is_harmed(pod));
    }
}

impl WorkloadReport {
    fn new((namespace, workload): &(&String, String), grace_seconds: i64) -> Self {
        Self { namespace: namespace.to_string(), workload: workload.clone(), grace_seconds, ..Self::default() }
    }

    fn count(&mut self, pod: &PodEntry, node: &str) {
        self.tally.count(pod);
        if let Some((seconds, was_killed)) = time_to_stop(pod)
            && (Some(seconds), was_killed) > (self.stop_seconds, self.was_killed)
        {
            self.stop_seconds = Some(seconds);
            self.was_killed = was_killed;
        }
        let for_the_rest = || match pod.outcome {
            Some(Outcome::Lost) if pod.grace_given.is_some_and(|given| given > 0) => {
                "make it stop faster, or keep it off machines with short notice".to_owned()
            }
            Some(Outcome::Lost) => {
                "its machine went before it could be asked to stop: run a replica on another node".to_owned()
            }
            _ if pod.unreplaced => "keep room for its replacement, make it start faster, or add a replica".to_owned(),
            _ => format!("see what held it: lifeboat explain {node}"),
        };
        let fix = is_harmed(pod).then(|| fix_for(pod, node).unwrap_or_else(for_the_rest));
        self.fixes.extend(fix.filter(|fix| !self.fixes.contains(fix)));
    }
}

/// In whole seconds, with whether it was killed. `None` unless its kubelet reported an end that the request led to.
fn time_to_stop(pod: &PodEntry) -> Option<(i64, bool)> {
    let state = pod.final_state.as_ref()?;
    if state.never_started || state.by_shutdown || matches!(pod.code(), Some(Code::NotRunning | Code::OutOfMemory)) {
        return None;
    }
    match outcome(pod)? {
        Outcome::Overran => Some((pod.grace_given?, true)),
        Outcome::Stopped => {
            Some((pod.ended_at()?.duration_since(pod.asked_at?).as_secs_f64().ceil().max(1.0) as i64, false))
        }
        Outcome::Lost | Outcome::Stuck | Outcome::Unknown => None,
    }
}
