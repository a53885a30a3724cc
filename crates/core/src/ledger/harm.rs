//! What a drain cost the people who run the workloads: outages and lost work, each with its cause and a fix.

use std::{cmp::Reverse, collections::BTreeMap};

use super::advice::{FIX_FOR_A_BARE_POD, FIX_FOR_A_FAILED_JOB, FIX_FOR_LOST_PROGRESS, fix_for};
use crate::{
    model::{
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::Code,
        status::Status,
        workload::Obstacle,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::{
        periods::Periods,
        text::{count, span},
        time::secs,
    },
};

/// From the worst. The names are part of `report`'s JSON and of the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
pub enum HarmKind {
    JobFailed,
    Outage,
    /// A Job lost a pod that was at work, and ran another.
    StartedOver,
    /// The same for a pod that runs once and has another kind of owner, which may or may not run it again.
    Interrupted,
    /// A pod had no owner to make another.
    NotRecreated,
    /// A pod was killed before its own grace had ended.
    CutShort,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Harm {
    pub kind: HarmKind,
    pub namespace: String,
    pub workload: String,
    /// How often it happened. An outage that several drains share counts once.
    pub times: usize,
    pub outages: Periods,
    /// When it may have been down too.
    pub unseen: Periods,
    /// Nobody has seen its last outage end.
    pub is_left_down: bool,
    pub cause: String,
    pub fix: String,
}

/// All that one drain did, in no order.
pub fn of(status: &Status) -> impl Iterator<Item = Harm> {
    let of_workloads = status.workloads.iter().filter_map(|entry| of_workload(entry, status));
    of_workloads.chain(status.pods.iter().filter_map(of_pod))
}

/// Leaves one for each workload and kind, the worst first.
pub fn sum(harms: impl IntoIterator<Item = Harm>) -> Vec<Harm> {
    let mut sums = BTreeMap::<_, Harm>::new();
    for harm in harms {
        let key = (harm.kind, harm.namespace.clone(), harm.workload.clone());
        let sum = match sums.remove(&key) {
            Some(earlier) => earlier.and(harm),
            None => harm,
        };
        sums.insert(key, sum);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|harm| (harm.kind, Reverse((harm.outages.total(), harm.times))));
    sums
}

pub fn of_workload(entry: &WorkloadEntry, status: &Status) -> Option<Harm> {
    let is_own = |pod: &&PodEntry| pod.belongs_to(&entry.namespace, &entry.workload);
    let pods = || status.pods.iter().filter(is_own);
    let lost_its_pod =
        || format!("its pod {}", if pods().any(has_died) { "went with its machine" } else { "had to stop" });
    let (kind, cause, fix) = match entry.outcome {
        WorkloadOutcome::JobFailed => (
            HarmKind::JobFailed,
            format!("{}, and the Job allowed no further failure", lost_its_pod()),
            FIX_FOR_A_FAILED_JOB,
        ),
        WorkloadOutcome::StartedOver => {
            (HarmKind::StartedOver, lost_its_pod() + " before it had finished", FIX_FOR_LOST_PROGRESS)
        }
        WorkloadOutcome::Down => {
            let (cause, fix) = why_down(entry, pods().collect());
            match &entry.waited_for {
                Some(what) => (HarmKind::Outage, format!("{cause}; {what}"), fix),
                None => (HarmKind::Outage, cause, fix),
            }
        }
        WorkloadOutcome::Unknown | WorkloadOutcome::OutageAvoided | WorkloadOutcome::Unharmed => return None,
    };
    Some(Harm {
        times: entry.outages.with(&entry.unseen).iter().len().min(entry.outages.iter().len()).max(1),
        outages: entry.outages.clone(),
        unseen: entry.unseen.clone(),
        is_left_down: entry.is_left_down(),
        ..Harm::new(kind, &entry.namespace, entry.workload.clone(), cause, fix)
    })
}

fn why_down(entry: &WorkloadEntry, pods: Vec<&PodEntry>) -> (String, &'static str) {
    let explained = pods.iter().find_map(|pod| Some((pod.not_replaced_because.as_ref()?, pod.obstacle())));
    let with_a_peer = Obstacle::StatefulSet.fix();
    match explained {
        Some((why, obstacle)) => {
            (format!("it could not be replaced first: {why}"), obstacle.unwrap_or(Obstacle::TimedOut).fix())
        }
        None if pods.iter().any(|pod| has_died(pod)) => {
            ("its node died, and it had no Ready pod on another".to_owned(), with_a_peer)
        }
        None if entry.workload.starts_with("StatefulSet/") => {
            (Obstacle::StatefulSet.describe().to_owned(), with_a_peer)
        }
        None => ("its last Ready pod stopped before another was Ready".to_owned(), with_a_peer),
    }
}

fn has_died(pod: &PodEntry) -> bool {
    let is_silent = matches!(pod.code(), Some(Code::NodeSilent | Code::NoProof | Code::KubeletSilent));
    is_silent
        || pod.code() == Some(Code::WentWithMachine)
        || (pod.outcome == Some(Outcome::Lost) && pod.grace_given <= Some(0))
}

/// What a pod's own entry shows, once that has an outcome.
pub fn of_pod(pod: &PodEntry) -> Option<Harm> {
    pod.outcome.filter(|outcome| *outcome != Outcome::Stuck)?;
    let was_at_work = !matches!(pod.code(), Some(Code::NeverStarted | Code::NotRunning | Code::EndedByItself));
    let was_taken = was_at_work && pod.action != Some(PodAction::AlreadyTerminating);
    let harm = |kind, cause: &str, fix: &str| {
        Some(Harm::new(kind, &pod.namespace, pod.workload_or_itself(), cause.to_owned(), fix))
    };
    match (pod.workload_ref(), pod.code()) {
        (None, _) if was_taken => {
            harm(HarmKind::NotRecreated, "it has no controller to make another", FIX_FOR_A_BARE_POD)
        }
        // Its workload's entry tells of that.
        (Some(workload), _) if workload.is_job() => None,
        (Some(_), _) if was_taken && pod.runs_once => harm(
            HarmKind::Interrupted,
            "its pod runs once, and had to stop before it had finished",
            FIX_FOR_LOST_PROGRESS,
        ),
        (_, Some(Code::GraceCut | Code::ShutdownGraceUsedUp)) => harm(HarmKind::CutShort, &pod.reason, fix_for(pod)?),
        (_, Some(Code::WentWithMachine)) => harm(
            HarmKind::CutShort,
            "its machine went before it could be asked to stop",
            "if it must stop cleanly, keep it off nodes that can go without notice",
        ),
        _ => None,
    }
}

impl Harm {
    fn new(kind: HarmKind, namespace: &str, workload: String, cause: String, fix: &str) -> Self {
        let (outages, unseen, is_left_down) = Default::default();
        Self {
            kind,
            namespace: namespace.to_owned(),
            workload,
            times: 1,
            outages,
            unseen,
            is_left_down,
            cause,
            fix: fix.to_owned(),
        }
    }

    /// The cause is that of the longer outage.
    fn and(self, other: Self) -> Self {
        let outages = self.outages.with(&other.outages);
        let unseen = self.unseen.with(&other.unseen).without(&outages);
        let times = match self.kind {
            // An outage that a change of leader has cut in two is still one.
            HarmKind::Outage => outages.with(&unseen).iter().filter(|it| !outages.within(*it).is_empty()).count(),
            HarmKind::JobFailed => 1,
            _ => self.times + other.times,
        };
        let is_left_down =
            if other.outages.last() > self.outages.last() { other.is_left_down } else { self.is_left_down };
        let main = if other.outages.total() > self.outages.total() { other } else { self };
        Self { times, outages, unseen, is_left_down, ..main }
    }

    /// Such as "was down for 63 s".
    pub fn what(&self) -> String {
        let again = if self.times > 1 { format!(" {} times", self.times) } else { String::new() };
        match self.kind {
            HarmKind::JobFailed => "failed for good".to_owned(),
            HarmKind::Outage => {
                let length = span(secs(self.outages.seconds()));
                let in_all =
                    if self.times > 1 { format!("{again}, for {length} in all") } else { format!(" for {length}") };
                let unseen = (!self.unseen.is_empty())
                    .then(|| format!(", and perhaps {} more", span(secs(self.unseen.seconds()))));
                let left = if self.is_left_down { ", and was not seen to come back" } else { "" };
                format!("was down{in_all}{}{left}", unseen.unwrap_or_default())
            }
            HarmKind::StartedOver => format!("started over{again}"),
            HarmKind::Interrupted => format!("had {} interrupted", count(self.times, "pod")),
            HarmKind::NotRecreated => "is gone for good".to_owned(),
            HarmKind::CutShort => format!("had {} killed before its grace ended", count(self.times, "pod")),
        }
    }

    pub fn headline(&self) -> String {
        format!("{}/{} {}", self.namespace, self.workload, self.what())
    }
}
