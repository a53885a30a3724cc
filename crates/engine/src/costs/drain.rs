//! The workloads' entries of one drain, from the first pod that it touches until they are all written.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    ledger::{
        following::{Following, MOST_WORKLOAD_ENTRIES, TouchedPods, workload_to_follow},
        harm::{self, Harm},
    },
    model::{
        heartbeat::OVERDUE_AFTER,
        pod_entry::PodEntry,
        reads::{Answer, Answers, Read},
        status::{Phase, Status},
        workload::WorkloadRef,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::{
        periods::Period,
        time::{Shift, Timestamp},
    },
};

use super::workloads::{FollowedWorkload, FollowedWorkloads};
use crate::{
    context::{Context, DrainAccount},
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        announcement::{About, Announcement, EventReason, Severity},
        reply::{Fault, FaultKind},
        request::{RecordRef, Request},
    },
    reads::lookups::MaxAge,
};

const WRITE_SPACING: Duration = Duration::from_secs(1);
/// An outage that goes on is written this often. What a leader has not written when it dies is not seen.
const GROWTH_SPACING: Duration = Duration::from_secs(5);
/// That nothing has happened is written this often.
const QUIET_SPACING: Duration = Duration::from_secs(20);
/// A Job that cannot be read for this long has the outcome `Unknown`.
const JOB_PATIENCE: Duration = Duration::from_secs(30);

pub struct FollowedDrain {
    pub node: String,
    pub status: Arc<Status>,
    pub notice: String,
    pub notified: Notified,
    /// The indices of each workload's pods in the status.
    pods_of: BTreeMap<WorkloadRef, Vec<usize>>,
    has_new_status: bool,
    /// In the order of the record. A workload that is touched again after it was whole gets another.
    entries: Vec<FollowedEntry>,
    /// The UIDs of the pods whose own harm has been told, or that had left before this leader came.
    told_of: BTreeSet<String>,
    pub records: Vec<RecordRef>,
    /// The UIDs of the records that have `written`.
    up_to_date: BTreeSet<String>,
    written: Arc<Vec<WorkloadEntry>>,
    written_at: Duration,
    write: Call,
    /// The UID of the record that `write` is for.
    writing_to: String,
}

/// What the webhook has been told of a drain.
#[derive(Clone, Copy, PartialEq)]
pub enum Notified {
    Nothing,
    /// Its storm is this leader's, or will be when the drain is over.
    Start,
    End,
}

struct FollowedEntry {
    key: WorkloadRef,
    following: Following,
    /// From when an answer about its Job counts.
    job_asked_at: Option<Duration>,
}

impl FollowedDrain {
    pub fn new(mut account: DrainAccount) -> Self {
        let stored = account.stored.take().unwrap_or_default();
        let resume = |entry: &WorkloadEntry| {
            let is_own = |pod: &&PodEntry| pod.belongs_to(&entry.namespace, &entry.workload);
            let key = account.status.pods.iter().filter(is_own).find_map(workload_to_follow);
            // Its pods' entries may not have been written, and without them there is nothing to follow.
            let following = Following::resume(WorkloadEntry { done: entry.done || key.is_none(), ..entry.clone() });
            let key = key.unwrap_or_else(|| WorkloadRef::labelled(&entry.namespace, &entry.workload));
            FollowedEntry { key, following, job_asked_at: None }
        };
        let was_over = is_over(&stored) && stored.workloads.iter().all(|entry| entry.done);
        let notified = match stored.pods.is_empty() {
            _ if account.status.evicted_by.is_some() || was_over => Notified::End,
            true => Notified::Nothing,
            false => Notified::Start,
        };
        let mut drain = Self {
            node: account.node.clone(),
            status: account.status.clone(),
            notice: account.notice.clone(),
            notified,
            pods_of: BTreeMap::new(),
            has_new_status: true,
            entries: stored.workloads.iter().map(resume).collect(),
            told_of: stored.pods.iter().filter(|pod| harm::of_pod(pod).is_some()).map(|pod| pod.uid.clone()).collect(),
            records: Vec::new(),
            up_to_date: account.records.iter().take(1).map(|record| record.uid.clone()).collect(),
            written: Arc::new(stored.workloads),
            written_at: Duration::ZERO,
            write: Call::default(),
            writing_to: String::new(),
        };
        drain.take(account);
        drain
    }

    pub fn take(&mut self, account: DrainAccount) {
        for record in account.records {
            if !self.records.contains(&record) {
                self.records.push(record);
            }
        }
        self.status = account.status;
        self.has_new_status = true;
        self.pods_of.clear();
        for (index, pod) in self.status.pods.iter().enumerate() {
            if let Some(key) = workload_to_follow(pod) {
                self.pods_of.entry(key).or_default().push(index);
            }
        }
    }

    pub fn touches(&self, workload: &WorkloadRef) -> bool {
        self.pods_of.contains_key(workload)
    }

    pub fn is_following(&self) -> bool {
        self.entries.iter().any(|it| !it.following.entry.done)
    }

    /// No more pods will leave, unless something changes.
    pub fn is_over(&self) -> bool {
        is_over(&self.status)
    }

    pub fn can_be_forgotten(&self) -> bool {
        let is_written = self.written.iter().all(|entry| entry.done) && self.written.len() == self.entries.len();
        self.status.finished_at.is_some()
            && self.notified == Notified::End
            && is_written
            && self.next_record().is_none()
    }

    /// The drain's status, with the workloads as they stand.
    pub fn whole_status(&self) -> Status {
        Status { workloads: self.current_entries(), ..Status::clone(&self.status) }
    }

    /// Begins an entry for each workload that the drain has newly touched, and keeps the others followed.
    pub fn find_touches(&mut self, workloads: &mut FollowedWorkloads, cx: &mut Context) {
        let (now, lost_since) = (cx.effects.now.wall, self.lost_since(cx));
        let has_new_status = std::mem::take(&mut self.has_new_status);
        if has_new_status {
            self.tell_of_pods(cx);
        }
        let may_be_lost = lost_since.is_some() && self.status.pods.iter().any(|pod| pod.gone_at.is_none());
        if !has_new_status && !may_be_lost && !self.is_following() {
            return;
        }
        let last_of: BTreeMap<_, _> =
            self.entries.iter().enumerate().map(|(index, it)| (it.key.clone(), index)).collect();
        for (key, pods) in &self.pods_of {
            let touched = touched(&self.node, &self.status, pods, lost_since);
            match last_of.get(key).map(|index| &mut self.entries[*index].following) {
                Some(following) if !following.entry.done => following.reach_back(&touched),
                last => {
                    let since = touched.first_touch(last.map(|it| it.entry.period().to));
                    let Some(since) = since.filter(|_| self.entries.len() < MOST_WORKLOAD_ENTRIES) else { continue };
                    self.entries.push(FollowedEntry {
                        key: key.clone(),
                        following: Following::begin(key, since),
                        job_asked_at: None,
                    });
                }
            }
            if !key.is_job() {
                touched.tell(&mut workloads.want(key, now).log);
            }
        }
    }

    pub fn update(&mut self, workloads: &mut FollowedWorkloads, cx: &mut Context) {
        let (now, lost_since, leading_since) = (cx.effects.now.wall, self.lost_since(cx), workloads.leading_since);
        for followed in self.entries.iter_mut().filter(|it| !it.following.entry.done) {
            let pods = self.pods_of.get(&followed.key).map_or(&[][..], Vec::as_slice);
            let touched = touched(&self.node, &self.status, pods, lost_since);
            let is_news = match workloads.get(&followed.key) {
                Some(workload) => {
                    followed.following.update(&touched, &workload.log, now);
                    let entry = &followed.following.entry;
                    count_downtime(entry, workload, leading_since, cx);
                    let is_notable = matches!(entry.outcome, WorkloadOutcome::Down | WorkloadOutcome::OutageAvoided);
                    entry.done && is_notable && workload.is_news(entry.period())
                }
                None if pods.is_empty() => std::mem::replace(&mut followed.following.entry.done, true),
                None => {
                    followed.ask_its_job(&touched, cx)
                        && (followed.following.entry.outcome != WorkloadOutcome::JobFailed
                            || workloads.failed_jobs.insert(followed.key.clone()))
                }
            };
            if let Some(pod) = touched.pods.first().filter(|_| is_news) {
                tell_of_workload(&followed.following.entry, pod, &touched, cx);
            }
        }
        self.write(cx);
    }

    /// A reboot from before the drain began has cost the drain's pods nothing.
    fn lost_since(&self, cx: &Context) -> Option<Timestamp> {
        let by_proof = self.status.proof.as_ref().and_then(|proof| proof.heartbeat);
        let is_of_this_drain =
            |at: &Timestamp| self.status.started_at <= Some(at.plus(OVERDUE_AFTER)) || cx.signs_of(&self.node).is_quiet;
        cx.signs_of(&self.node).lost_since().filter(is_of_this_drain).or(by_proof)
    }

    fn tell_of_pods(&mut self, cx: &mut Context) {
        for pod in self.status.pods.iter().filter(|pod| pod.outcome.is_some()) {
            if let Some(harm) = harm::of_pod(pod).filter(|_| self.told_of.insert(pod.uid.clone())) {
                tell_of_harm(&harm, pod, &self.node, cx);
            }
        }
    }

    fn current_entries(&self) -> Vec<WorkloadEntry> {
        self.entries.iter().map(|it| it.following.entry.clone()).collect()
    }

    fn next_record(&self) -> Option<&RecordRef> {
        self.records.iter().find(|record| !self.up_to_date.contains(&record.uid)).filter(|_| !self.written.is_empty())
    }

    fn write(&mut self, cx: &mut Context) {
        if self.write.is_busy() {
            return;
        }
        let (steady, is_leaving) = (cx.effects.now.steady, cx.effects.outbox.is_leaving());
        let pairs = || self.entries.iter().map(|it| &it.following.entry).zip(self.written.iter());
        let has_news =
            self.entries.len() != self.written.len() || pairs().any(|(entry, written)| is_news(entry, written));
        let has_grown =
            || pairs().any(|(entry, written)| (&entry.outages, &entry.unseen) != (&written.outages, &written.unseen));
        let spacing = match has_news {
            true => Some(WRITE_SPACING),
            false if has_grown() => Some(GROWTH_SPACING),
            false => pairs().any(|(entry, written)| entry != written).then_some(QUIET_SPACING),
        };
        // A leader that hands over has no time to wait, and writes once.
        let spacing = spacing.map(|spacing| if is_leaving { spacing / 10 } else { spacing });
        if spacing.is_some_and(|spacing| {
            self.written.is_empty() || cx.effects.reached(&Part::Costs, self.written_at + spacing)
        }) {
            self.written = Arc::new(self.current_entries());
            self.written_at = steady;
            self.up_to_date.clear();
        }
        if let Some(record) = self.next_record().cloned().filter(|_| self.write.is_ready(&Part::Costs, cx.effects)) {
            self.writing_to.clone_from(&record.uid);
            let request = Request::WriteWorkloads { record, workloads: self.written.clone() };
            self.write.begin(cx.effects.submit(Part::Costs, request, Class::Background));
        }
    }

    /// Returns whether the reply was for this drain.
    pub fn written(&mut self, id: RequestId, fault: Option<&Fault>, cx: &mut Context) -> bool {
        if !self.write.end(id, if fault.is_some() { WRITE_SPACING } else { Duration::ZERO }, cx.effects) {
            return false;
        }
        if let Some(fault) = fault.filter(|fault| fault.kind != FaultKind::Gone) {
            cx.effects.complain("status", format!("cannot write what a drain cost into its record: {}", fault.message));
        }
        // What is refused would be refused again.
        if fault.is_none_or(|fault| matches!(fault.kind, FaultKind::Gone | FaultKind::Refused | FaultKind::Denied)) {
            self.up_to_date.insert(std::mem::take(&mut self.writing_to));
        }
        true
    }
}

impl FollowedEntry {
    /// Returns whether that has ended the entry.
    fn ask_its_job(&mut self, touched: &TouchedPods, cx: &mut Context) -> bool {
        let now = cx.effects.now;
        if touched.job_is_due_at().is_some_and(|at| now.wall < at) {
            return false;
        }
        let (asked_since, key) =
            (*self.job_asked_at.get_or_insert(now.steady), (self.key.namespace.clone(), self.key.name.clone()));
        let job = match Answers::new(&cx.shared.reads.since(asked_since)).job(key.clone()) {
            Answer::Known(job) => *job,
            _ if now.steady >= asked_since + JOB_PATIENCE => None,
            Answer::NotYet | Answer::Failed(_) => {
                let max_age = MaxAge { asked_since, refresh_after: JOB_PATIENCE };
                cx.shared.reads.want(&Read::Job(key), max_age, &Part::Costs, cx.effects);
                return false;
            }
        };
        self.following.conclude_job(touched, job, now.wall);
        true
    }
}

fn is_over(status: &Status) -> bool {
    let has_nothing_to_free = status.phase == Some(Phase::NeedsFence) && !status.needs_a_fence();
    status.is_final() || matches!(status.phase, Some(Phase::Drained | Phase::Stuck)) || has_nothing_to_free
}

fn touched<'a>(node: &'a str, status: &'a Status, pods: &[usize], lost_since: Option<Timestamp>) -> TouchedPods<'a> {
    TouchedPods { node, status, pods: pods.iter().map(|index| &status.pods[*index]).collect(), lost_since }
}

/// Whether the entry has changed by more than the passing of time.
fn is_news(entry: &WorkloadEntry, written: &WorkloadEntry) -> bool {
    let news = |it: &WorkloadEntry| {
        (it.outcome, it.done, it.fewest_ready, it.whole_at, it.outages.iter().len(), it.is_left_down())
    };
    news(entry) != news(written)
}

fn count_downtime(entry: &WorkloadEntry, workload: &mut FollowedWorkload, leading_since: Timestamp, cx: &mut Context) {
    // An earlier leader has counted its own part.
    let certain = Period::new(leading_since, if entry.done { Timestamp::MAX } else { entry.seen_until });
    let new = entry.outages.within(certain).without(&workload.counted);
    if !new.is_empty() {
        workload.counted = workload.counted.with(&new);
        let (namespace, workload) = (entry.namespace.clone(), entry.workload.clone());
        cx.effects.announce(Announcement::Downtime { namespace, workload, length: new.total() });
    }
}

fn tell_of_workload(entry: &WorkloadEntry, pod: &PodEntry, touched: &TouchedPods, cx: &mut Context) {
    if let Some(harm) = harm::of_workload(entry, touched.status) {
        tell_of_harm(&harm, pod, touched.node, cx);
    } else if entry.outcome == WorkloadOutcome::OutageAvoided {
        cx.effects.announce(Announcement::OutageAvoided);
        let message = format!(
            "{} stayed up while node {} lost its last Ready pod, because that was replaced first",
            entry.full_name(),
            touched.node
        );
        cx.effects.event(About::pod(pod), Severity::Normal, EventReason::OutageAvoided, &message);
    }
}

/// The Event is in the workload's own namespace, so its team can read it without any right to the records.
fn tell_of_harm(harm: &Harm, pod: &PodEntry, node: &str, cx: &mut Context) {
    let Harm { kind, namespace, workload, cause, fix, .. } = harm.clone();
    let message = format!("{} when node {node} was drained: {cause}. Fix: {fix}", harm.headline());
    cx.effects.event(About::pod(pod), Severity::Warning, EventReason::WorkloadHarmed, &message);
    cx.effects.announce(Announcement::Harmed { kind, namespace, workload, message });
}
