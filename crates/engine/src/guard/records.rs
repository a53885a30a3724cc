//! The record of someone else's drain, from the first eviction that the guard holds on a node. It is closed from its start,
//! so that no leader takes it for a drain to carry out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    guard::WhyEvicted,
    ledger::{self, Departure},
    model::{
        node::Machine,
        notice::{Cause, Notice},
        pod::{GuardMark, PodView},
        pod_entry::PodEntry,
        reason::Reason,
        receipts::{Digest, record_name},
        status::{Ending, Status},
    },
    schedule::Outlook,
    util::{
        text,
        time::{Shift, SignedDuration, Timestamp, secs},
    },
};

use crate::{
    context::{Context, DrainAccount},
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        Change, Output, RequestId,
        reply::{Fault, FaultKind, Reply},
        request::{RecordRef, Request, Watched},
        stored::RecordView,
    },
    node::status::FollowedRecord,
};

/// Drainers evict in rounds, such as one for each priority. A node on which nothing has happened for this long is done with.
const ENDS_AFTER: SignedDuration = secs(60);
/// A pod that has not gone this long after its grace is not waited for.
const OVERSTAYS_AFTER: SignedDuration = secs(60);
const MOST_PODS: usize = 300;
const GUARD_SOURCE: &str = "guard";
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct GuardRecords(Vec<GuardRecord>);

struct GuardRecord {
    name: String,
    node: String,
    machine: Machine,
    status: Arc<Status>,
    /// The status as the records and the costs last got it.
    published: Arc<Status>,
    watch: Option<RequestId>,
    /// Whether each pod of the node was Ready when it was last seen unasked, by UID.
    was_ready: BTreeMap<String, bool>,
    /// The UIDs of the pods whose evictions the guard holds.
    held: BTreeSet<String>,
    /// The pods that have been seen since the watch last listed them.
    found: BTreeSet<String>,
    /// All the pods of the node, once the watch has listed them.
    present: Option<BTreeSet<String>>,
    changed_at: Timestamp,
    creation: Call,
    record: Option<FollowedRecord>,
    /// What an earlier leader wrote under the same name.
    stored: Option<Box<Status>>,
    is_refused: bool,
}

impl GuardRecords {
    /// The guard holds this pod's eviction, and no drain of Lifeboat's moves the pod.
    pub fn holds(&mut self, pod: &PodView, mark: &GuardMark, cx: &mut Context) {
        let index = self.0.iter().position(|it| it.node == pod.node && it.takes(pod)).unwrap_or_else(|| {
            self.0.push(GuardRecord::new(&pod.node, mark.since, &mark.by, cx));
            self.0.len() - 1
        });
        let record = &mut self.0[index];
        if record.held.insert(pod.uid.clone()) {
            record.enter(pod, cx);
            cx.effects.wake_now(&Part::GuardRecords);
        }
    }

    /// The guard is about to evict the pod.
    pub fn evicts(&mut self, pod: &PodView, why: &WhyEvicted) {
        self.amend(pod, |entry| match why {
            WhyEvicted::Replaced | WhyEvicted::NeedsNoReplacement | WhyEvicted::HadItsTime => entry.unreplaced = false,
            WhyEvicted::NotReplaced(obstacle, why) => entry.set_obstacle(Some((*obstacle, why))),
        });
    }

    /// `until` is `None` once the pod's time to finish is over.
    pub fn lets_finish(&mut self, pod: &PodView, until: Option<Timestamp>, cx: &mut Context) {
        let reason = until.map(|until| Reason::MayFinish { until });
        self.amend(pod, |entry| {
            if entry.gone_at.is_none() {
                entry.explain(&reason);
            }
        });
        self.wake(cx);
    }

    pub fn gave_up(&mut self, pod: &PodView, why: &str) {
        self.amend(pod, |entry| entry.not_replaced_because = Some(text::line(why, 512)));
    }

    fn amend(&mut self, pod: &PodView, change: impl Fn(&mut PodEntry)) {
        for record in self.0.iter_mut().filter(|record| record.node == pod.node) {
            Arc::make_mut(&mut record.status).pods.iter_mut().filter(|entry| entry.uid == pod.uid).for_each(&change);
        }
    }

    pub fn watches(&self) -> impl Iterator<Item = RequestId> {
        self.0.iter().filter_map(|record| record.watch)
    }

    pub fn pods_changed(&mut self, watch: RequestId, change: Change<PodView>, cx: &mut Context) {
        if let Some(record) = self.0.iter_mut().find(|record| record.watch == Some(watch)) {
            record.pods_changed(change, cx);
            cx.effects.wake_now(&Part::GuardRecords);
        }
    }

    pub fn wake(&self, cx: &mut Context) {
        if !self.0.is_empty() {
            cx.effects.wake_now(&Part::GuardRecords);
        }
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        for view in std::mem::take(&mut cx.shared.unfinished_guard_records) {
            if self.0.iter().all(|record| record.name != view.name) {
                let (since, by) = (view.status.started_at.unwrap_or(view.created), view.status.evicted_by.as_deref());
                let mut record = GuardRecord::new(&view.node, since, by.unwrap_or_default(), cx);
                record.adopt(view);
                self.0.push(record);
            }
        }
        self.0.retain_mut(|record| record.advance(cx));
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        cx.effects.wake_now(&Part::GuardRecords);
        if let Some(record) = self.0.iter_mut().find(|record| record.creation.id() == Some(id)) {
            return record.created(id, result, cx);
        }
        let mut records = self.0.iter_mut().filter_map(|it| it.record.as_mut());
        records.any(|record| record.replied(id, result.as_ref().err(), cx.effects));
    }
}

impl GuardRecord {
    fn new(node: &str, since: Timestamp, by: &str, cx: &mut Context) -> Self {
        let (view, now) = (cx.cache.node(node), cx.effects.now.wall);
        let status = Status {
            phase: Some(Ending::Guarded.phase()),
            ending: Some(Ending::Guarded),
            cause: Some(Cause::Manual),
            pool: view.and_then(|view| view.pool.clone()),
            started_at: Some(since.min(now)),
            evicted_by: Some(text::line(by, 256)),
            ..Status::default()
        };
        let (was_ready, held, found, present, creation, record, stored, published) = Default::default();
        let machine = view.map(|view| view.machine.clone()).unwrap_or_default();
        Self {
            name: record_name(node, &format!("{GUARD_SOURCE}/{:?}/{since}", machine.node_uid)),
            node: node.to_owned(),
            machine,
            present,
            status: Arc::new(status),
            published,
            watch: cx.effects.submit(Part::GuardRecords, Request::Watch(Watched::Node(node.to_owned())), Class::Pod),
            was_ready,
            held,
            found,
            changed_at: now,
            creation,
            record,
            stored,
            is_refused: false,
        }
    }

    /// A descheduler can evict from one node for ever, so a record that is full leaves further pods to another.
    fn takes(&self, pod: &PodView) -> bool {
        let has_it = || self.status.pods.iter().any(|entry| entry.uid == pod.uid);
        self.watch.is_some() && (self.status.pods.len() < MOST_PODS || has_it())
    }

    fn pods_changed(&mut self, change: Change<PodView>, cx: &Context) {
        match change {
            Change::Found(pod) => {
                self.found.insert(pod.uid.clone());
                self.see(&pod, cx);
            }
            Change::Applied(pod) => {
                self.present.iter_mut().for_each(|present| _ = present.insert(pod.uid.clone()));
                self.see(&pod, cx);
            }
            Change::Deleted(pod) => {
                self.present.iter_mut().for_each(|present| _ = present.remove(&pod.uid));
                self.see(&pod, cx);
                self.depart(&pod.uid, true, cx);
            }
            Change::Listed(_) => {
                self.present = Some(std::mem::take(&mut self.found));
                self.depart_the_missing(cx);
            }
        }
    }

    fn depart_the_missing(&mut self, cx: &Context) {
        let Some(present) = &self.present else { return };
        let gone = self.status.pods.iter().filter(|entry| entry.gone_at.is_none() && !present.contains(&entry.uid));
        for uid in gone.map(|entry| entry.uid.clone()).collect::<Vec<_>>() {
            self.depart(&uid, false, cx);
        }
    }

    /// An earlier leader may have begun the record, and have seen more of its pods.
    fn adopt(&mut self, view: RecordView) {
        let pods = &mut Arc::make_mut(&mut self.status).pods;
        let is_missing = |old: &&PodEntry| pods.iter().all(|entry| entry.uid != old.uid);
        let earlier: Vec<_> = view.status.pods.iter().filter(is_missing).cloned().collect();
        pods.splice(..0, earlier);
        self.name.clone_from(&view.name);
        self.stored = Some(Box::new(view.status.clone()));
        self.record = Some(FollowedRecord::new(Arc::new(view)));
    }

    fn see(&mut self, pod: &PodView, cx: &Context) {
        let entry = self.status.pods.iter().find(|entry| entry.uid == pod.uid);
        if entry.is_some_and(|entry| entry.gone_at.is_some()) {
            return ledger::record_sighting(Arc::make_mut(&mut self.status), pod);
        }
        let has_entry = entry.is_some();
        let is_held = pod.guarded.as_ref().is_some_and(|mark| mark.is_held());
        if !is_held || pod.termination.is_some() {
            self.held.remove(&pod.uid);
        }
        let Some(termination) = pod.termination else {
            self.was_ready.insert(pod.uid.clone(), pod.ready);
            if has_entry {
                self.enter(pod, cx);
            }
            if pod.finished {
                self.depart(&pod.uid, true, cx);
            }
            return;
        };
        // On a node that stays, other pods stop for reasons of their own. A drain of Lifeboat's has a record of its own.
        let is_drained = cx.outlook(&self.node) != Outlook::Stays && !cx.shared.fleet.is_draining(&self.node);
        let is_evicted =
            termination.action.is_some() && self.status.started_at <= Some(termination.asked_at.plus(ENDS_AFTER));
        if has_entry || (is_drained && is_evicted && !pod.stays() && self.takes(pod)) {
            self.enter(pod, cx);
        }
    }

    fn enter(&mut self, pod: &PodView, cx: &Context) {
        let status = Arc::make_mut(&mut self.status);
        let was_detached = status.pods.iter().any(|entry| entry.uid == pod.uid && entry.detached_at.is_some());
        let entry = ledger::enter(status, pod);
        entry.unreplaced |= !was_detached && entry.detached_at.is_some();
        if let Some(termination) = pod.termination {
            // The evictions that the guard let through may have come a moment before the first that it held.
            entry.action = termination.action.or(entry.action);
            // A pod that stops at once is no longer Ready by the time that the watch has listed it.
            entry.ready = self.was_ready.get(&pod.uid).copied().unwrap_or(entry.ready || entry.has_ended_cleanly());
        }
        self.changed_at = cx.effects.now.wall;
    }

    fn depart(&mut self, uid: &str, witnessed: bool, cx: &Context) {
        let (at, machine_gone) = (cx.effects.now.wall, cx.signs_of(&self.node).is_quiet);
        let runs_once = self.status.pods.iter().any(|entry| entry.uid == uid && entry.runs_once);
        let departure = Departure { at, witnessed, runs_once, machine_gone };
        if ledger::record_departure(Arc::make_mut(&mut self.status), uid, departure).is_some() {
            self.changed_at = at;
        }
        self.held.remove(uid);
        self.was_ready.remove(uid);
    }

    /// Returns whether there is more to do.
    fn advance(&mut self, cx: &mut Context) -> bool {
        if self.watch.is_some() && self.is_over(cx.effects.now.wall) {
            self.end(cx);
        }
        let Some(record) = &mut self.record else {
            self.create(cx);
            return !self.is_refused || self.watch.is_some();
        };
        if self.published != self.status {
            let status = Arc::make_mut(&mut self.status);
            let by = status.evicted_by.as_deref().filter(|by| !by.is_empty()).unwrap_or("someone");
            status.message =
                format!("{by} evicted pods, and the eviction guard held some of those evictions; {}", status.summary());
            self.published = self.status.clone();
            let (records, stored) = (vec![RecordRef::from(&*record.view)], self.stored.take());
            let account = DrainAccount {
                node: self.node.clone(),
                records,
                status: self.published.clone(),
                notice: String::new(),
                stored,
            };
            cx.tell_the_costs(&record.view.uid, account);
        }
        record.write(&self.published, false, &Part::GuardRecords, cx.effects);
        self.watch.is_some() || !record.has_stored(|status| *status == *self.published)
    }

    fn is_over(&self, now: Timestamp) -> bool {
        let is_stopping = |entry: &PodEntry| {
            let overstays_at =
                entry.asked_at.map(|at| at.plus(secs(entry.grace_given.unwrap_or(0))).plus(OVERSTAYS_AFTER));
            entry.gone_at.is_none() && Some(now) < overstays_at
        };
        self.held.is_empty() && !self.status.pods.iter().any(is_stopping) && now >= self.changed_at.plus(ENDS_AFTER)
    }

    fn end(&mut self, cx: &mut Context) {
        if let Some(watch) = self.watch.take().filter(|watch| cx.effects.outbox.withdraw(*watch).is_none()) {
            cx.effects.outputs.push_back(Output::StopWatch(watch));
        }
        let status = Arc::make_mut(&mut self.status);
        status.finished_at = Some(cx.effects.now.wall);
        for entry in status.pods.iter_mut().filter(|entry| entry.gone_at.is_none()) {
            entry.explain([&entry.asked_at.map_or(Reason::Stayed, |_| Reason::StillStopping)]);
        }
    }

    fn create(&mut self, cx: &mut Context) {
        if self.is_refused || !self.creation.is_ready(&Part::GuardRecords, cx.effects) {
            return;
        }
        let (now, since) = (cx.effects.now.wall, self.status.started_at.unwrap_or_default());
        let summary = format!("evictions by {}", self.status.evicted_by.as_deref().unwrap_or_default());
        let notice =
            Notice { informational: true, ..Notice::new(GUARD_SOURCE, Cause::Manual, GUARD_SOURCE, since, &summary) };
        let request = Request::CreateClosedRecord {
            name: self.name.clone(),
            machine: self.machine.clone().into(),
            notice: notice.into(),
            digest: Digest::new(&self.node, String::new(), &self.status, false, now),
        };
        self.creation.begin(cx.effects.submit(Part::GuardRecords, request, Class::Pod));
    }

    fn created(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.creation.end(id, RETRY_AFTER, cx.effects);
        match result {
            Ok(Reply::Record(Some(view))) => {
                self.adopt(*view);
                self.depart_the_missing(cx);
            }
            result => {
                let fault = result.err().unwrap_or_else(Fault::wrong_reply);
                self.is_refused = matches!(fault.kind, FaultKind::Refused | FaultKind::Denied | FaultKind::Gone);
                cx.effects.complain("record", format!("cannot record the guard's work: {}", fault.message));
            }
        }
    }
}
