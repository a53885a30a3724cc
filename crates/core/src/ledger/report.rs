//! Adds up the records of a period: which drains there were, and what they did to each workload.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use serde::{Serialize, Serializer};

use super::{
    advice::fix_for,
    following::workload_to_follow,
    harm::{self, Harm, HarmKind},
};
use crate::{
    model::{
        notice::Cause,
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::Code,
        status::Status,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::{
        periods::{Period, Periods},
        time::{Shift, SignedDuration, Timestamp},
    },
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

/// Which drains a report covers: those that began in the period, and of them only the pods of one namespace, if given.
#[derive(Clone, Copy)]
pub struct ReportScope<'a> {
    pub period: Period,
    pub namespace: Option<&'a str>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The worst comes first.
    #[serde(serialize_with = "serialize_harm")]
    pub harm: Vec<Harm>,
    /// Added up over the workloads.
    pub down_seconds: i64,
    pub outages_avoided: usize,
    pub oldest_record: Option<Timestamp>,
    /// Set if the period begins before this time, from which on no record has been removed for its age.
    pub complete_since: Option<Timestamp>,
    pub total: Tally,
    pub causes: BTreeMap<Cause, Tally>,
    /// Nodes without a pool are under the empty name.
    pub pools: BTreeMap<String, Tally>,
    /// Those that were harmed come first, the worst of them first.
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
    /// Pods whose leaving cost their workload an outage or some work.
    pub harmed: usize,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    pub namespace: String,
    pub workload: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub down_seconds: i64,
    /// The fewest pods that it was seen to have Ready during a drain.
    pub fewest_ready: Option<i32>,
    pub outages_avoided: usize,
    /// For some time, Lifeboat could not tell whether it was up, or what became of its Job.
    pub partly_unseen: bool,
    /// When it would have been down, had its pods not been replaced first.
    #[serde(skip)]
    saved: Periods,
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
    pub fn of(records: &[ReportedRecord], scope: ReportScope, now: Timestamp) -> Self {
        let Period { from: since, to: until } = scope.period;
        let mut report = Self {
            since,
            until,
            oldest_record: records.iter().map(|record| record.created).min(),
            complete_since: Some(complete_since(records, now)).filter(|at| *at > since),
            ..Self::default()
        };
        let is_in_period = |it: &&ReportedRecord| it.status.started_at.is_some_and(|at| (since..=until).contains(&at));
        let mut drains: Vec<_> = records.iter().filter(is_in_period).collect();
        // A node's records share one status while they are open. The last to close has the most of it.
        drains.sort_by_key(|it| Reverse((it.status.started_at, &it.node, it.status.finished_at.unwrap_or(now))));
        drains.dedup_by(|one, other| one.node == other.node && one.status.started_at == other.status.started_at);
        let is_shown = |namespace: &str| scope.namespace.is_none_or(|wanted| wanted == namespace);
        let (mut counted, mut workloads, mut harms) = (HashSet::new(), BTreeMap::new(), Vec::new());
        for ReportedRecord { status, .. } in drains {
            let own = || status.pods.iter().filter(|pod| is_shown(&pod.namespace));
            if scope.namespace.is_some() && own().next().is_none() {
                continue;
            }
            // A pod that one drain left behind can be in a later one too.
            let pods: Vec<_> = own().filter(|pod| pod.outcome.is_some() && counted.insert(&pod.uid)).collect();
            let entries = || status.workloads.iter().filter(|entry| is_shown(&entry.namespace));
            let of_workloads: Vec<_> = entries().filter_map(|entry| harm::of_workload(entry, status)).collect();
            let has_hurt = |pod: &PodEntry| {
                let is_its_own = |it: &Harm| pod.belongs_to(&it.namespace, &it.workload);
                of_workloads.iter().any(is_its_own) || harm::of_pod(pod).is_some()
            };
            let pods: Vec<_> = pods.into_iter().map(|pod| (pod, has_hurt(pod))).collect();
            let pool = report.pools.entry(status.pool.clone().unwrap_or_default()).or_default();
            let cause = report.causes.entry(status.cause.unwrap_or(Cause::Manual)).or_default();
            for tally in [&mut report.total, pool, cause] {
                tally.drains += 1;
                pods.iter().for_each(|(pod, has_hurt)| tally.count(pod, *has_hurt));
            }
            harms.extend(pods.iter().filter_map(|(pod, _)| harm::of_pod(pod)).chain(of_workloads));
            count_workloads(status, &pods, entries(), &mut workloads);
        }
        report.harm = harm::sum(harms);
        report.add_workloads(workloads);
        report
    }

    fn add_workloads(&mut self, mut workloads: BTreeMap<(&String, String), WorkloadReport>) {
        let mut ranks = BTreeMap::new();
        for (rank, harm) in self.harm.iter().enumerate() {
            let key = (&harm.namespace, harm.workload.clone());
            ranks.entry(key).or_insert(rank);
        }
        for (key, workload) in &mut workloads {
            let own = ranks.get(key).map_or(&[][..], |rank| &self.harm[*rank..]);
            let own: Vec<_> = own.iter().filter(|it| (&it.namespace, &it.workload) == (key.0, &key.1)).collect();
            let outages =
                own.iter().find(|it| it.kind == HarmKind::Outage).map(|it| it.outages.clone()).unwrap_or_default();
            workload.down_seconds = outages.seconds();
            workload.outages_avoided = workload.saved.iter().filter(|it| outages.within(*it).is_empty()).count();
            workload.fixes.retain(|fix| own.iter().all(|it| it.fix != *fix));
            workload.fixes.splice(..0, own.iter().map(|it| it.fix.clone()));
            self.down_seconds += workload.down_seconds;
            self.outages_avoided += workload.outages_avoided;
        }
        let mut workloads: Vec<_> = workloads.into_iter().map(|(key, it)| (ranks.get(&key).copied(), it)).collect();
        workloads.sort_by_key(|(rank, it)| (rank.unwrap_or(usize::MAX), Reverse(it.stop_seconds)));
        self.workloads = workloads.into_iter().map(|(_, workload)| workload).collect();
    }
}

/// Adds one drain. Each of its `pods` comes with whether its leaving did harm.
fn count_workloads<'a>(
    status: &Status,
    pods: &[(&'a PodEntry, bool)],
    entries: impl Iterator<Item = &'a WorkloadEntry>,
    workloads: &mut BTreeMap<(&'a String, String), WorkloadReport>,
) {
    let mut touched = HashSet::new();
    for (pod, has_hurt) in pods {
        let key = (&pod.namespace, pod.workload_or_itself());
        let is_first = touched.insert(key.clone());
        let workload = workloads.entry(key).or_insert_with_key(|key| WorkloadReport::new(key, pod.grace_wanted));
        workload.tally.drains += usize::from(is_first);
        workload.count(pod, *has_hurt);
        // An earlier release did not follow workloads, and a leader can die before it has written what it saw.
        let has_no_entry = || !status.workloads.iter().any(|it| pod.belongs_to(&it.namespace, &it.workload));
        let may_have_counted = pod.ready || status.workloads.is_empty();
        workload.partly_unseen |= may_have_counted
            && pod.code() != Some(Code::EndedByItself)
            && has_no_entry()
            && workload_to_follow(pod).is_some();
    }
    for entry in entries {
        let key = (&entry.namespace, entry.workload.clone());
        let workload = workloads.entry(key).or_insert_with_key(|key| WorkloadReport::new(key, 0));
        workload.fewest_ready = workload.fewest_ready.into_iter().chain(entry.fewest_ready).min();
        workload.partly_unseen |= entry.outcome == WorkloadOutcome::Unknown || !entry.unseen.is_empty();
        if entry.outcome == WorkloadOutcome::OutageAvoided {
            workload.saved.add(entry.period());
        }
    }
}

fn serialize_harm<S: Serializer>(harms: &[Harm], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct HarmRow<'a> {
        kind: &'static str,
        namespace: &'a str,
        workload: &'a str,
        times: usize,
        down_seconds: i64,
        unseen_seconds: i64,
        cause: &'a str,
        fix: &'a str,
    }
    serializer.collect_seq(harms.iter().map(|harm| HarmRow {
        kind: harm.kind.into(),
        namespace: &harm.namespace,
        workload: &harm.workload,
        times: harm.times,
        down_seconds: harm.outages.seconds(),
        unseen_seconds: harm.unseen.seconds(),
        cause: &harm.cause,
        fix: &harm.fix,
    }))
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

impl Tally {
    fn count(&mut self, pod: &PodEntry, has_hurt: bool) {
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
        self.harmed += usize::from(has_hurt);
    }
}

impl WorkloadReport {
    fn new((namespace, workload): &(&String, String), grace_seconds: i64) -> Self {
        Self { namespace: namespace.to_string(), workload: workload.clone(), grace_seconds, ..Self::default() }
    }

    fn count(&mut self, pod: &PodEntry, has_hurt: bool) {
        self.tally.count(pod, has_hurt);
        if let Some((seconds, was_killed)) = time_to_stop(pod)
            && (Some(seconds), was_killed) > (self.stop_seconds, self.was_killed)
        {
            self.stop_seconds = Some(seconds);
            self.was_killed = was_killed;
        }
        self.fixes.extend(fix_for(pod).map(str::to_owned).filter(|fix| !self.fixes.contains(fix)));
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
