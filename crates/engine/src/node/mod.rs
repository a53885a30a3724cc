//! One node that needs attention. Its parts each have `reconcile` and `replied`, and none of them waits for another.
//!
//! `signals` raises notices, and `records` stores them. `drain` calls the planner, and hands each part of the plan to
//! `marks`, `pods`, `news`, `placeholders`, `hooks` or `power`. `announce` tells people what has changed.
//!
//! It imports only the modules from `io` to `hooks`.

mod accounts;
mod announce;
mod drain;
mod fence;
mod hooks;
mod marks;
mod news;
mod placeholders;
mod pods;
mod power;
mod readings;
mod records;
mod signals;
mod snapshot;
pub mod status;

use std::{collections::BTreeSet, time::Duration};

use lifeboat_core::{
    detect::signals::{announced, is_given_up},
    model::{
        heartbeat::Liveness,
        node::{Machine, NodeView},
        notice::Notice,
        pod::PodView,
        reads::Read,
    },
    plan::{Need, NewsPlan, Placeholders, PodStep},
    proof::{brake::Brakes, trust::RatedReading},
    schedule::Outlook,
};

use self::{
    drain::{Drain, FromTheNode},
    marks::NodeMarks,
    news::News,
    placeholders::NodePlaceholders,
    pods::Pods,
    readings::Readings,
    records::{Offer, Records},
    signals::{Raised, Signals},
    snapshot::NodeSnapshot,
};
use crate::{
    cache::CachedNode,
    context::Context,
    effects::{outbox::Class, part::Part},
    fleet::NodeReport,
    io::{
        Change, RequestId,
        reply::{Fault, Reply},
        request::{PodRef, RecordRef, Request},
    },
    power::Ticket,
    reads::Asker,
};

/// The least time between two plans that pod events alone cause. It lets a burst of them share one plan.
const PLAN_SPACING: Duration = Duration::from_millis(50);

pub struct Node {
    name: String,
    part: Part,
    records: Records,
    drain: Option<Box<Drain>>,
    pods: Pods,
    marks: NodeMarks,
    news: News,
    placeholders: NodePlaceholders,
    readings: Readings,
    signals: Signals,
    planned_at: Duration,
    triggers: ReplanTriggers,
    wants_budgets: bool,
}

/// What bears on a node's plan and changes with time or with other nodes, so that no input names this node.
#[derive(Clone, Default, PartialEq)]
struct ReplanTriggers {
    liveness: Liveness,
    given_up: bool,
    signals: usize,
    outlook: Outlook,
    brakes: Brakes,
    may_repair: bool,
    repair_waits: bool,
    /// A BMC can be found after its node has fallen silent.
    has_witness: bool,
    statuses: Option<Vec<String>>,
}

impl Node {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            part: Part::Node(name.to_owned()),
            records: Records::default(),
            drain: None,
            pods: Pods::default(),
            marks: NodeMarks::default(),
            news: News::default(),
            placeholders: NodePlaceholders::default(),
            readings: Readings::default(),
            signals: Signals::default(),
            planned_at: Duration::ZERO,
            triggers: ReplanTriggers::default(),
            wants_budgets: false,
        }
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        let snapshot = &NodeSnapshot::of(&self.name, &self.part, cx);
        let triggers = ReplanTriggers::of(&self.name, cx);
        cx.cache.outlooks_changed |= self.triggers.outlook != triggers.outlook;
        self.triggers = triggers;
        self.planned_at = cx.effects.now.steady;
        self.records.follow(&mut self.drain, snapshot, cx);
        let mut raised = self.signals.raise(self.drain.as_deref(), &self.readings, snapshot, cx);
        raised.unsaved.retain(|(_, notice)| !self.records.has_declined(notice));
        let mut report = NodeReport { proven_off: raised.proven_off, ..NodeReport::default() };
        let wants_reading = self.advance(&raised, &mut report, snapshot, cx);

        let is_finished_with = |cx: &mut Context| self.signals.is_gone_with_no_pods_left(&self.readings, snapshot, cx);
        self.records.write_next(&mut self.drain, raised.unsaved, is_finished_with, snapshot, cx);
        if self.drain.is_none() && !self.records.is_adding() {
            self.pods.stop(cx);
            if cx.cache.open(&self.name).is_empty() && !self.records.need_the_marks(snapshot, cx) {
                self.marks.undo(self.pods.is_writing(), snapshot, cx);
            }
        }
        self.reserve_capacity(snapshot, cx);
        let subject =
            wants_reading.then(|| snapshot.known.clone().or_else(|| self.node_from_record(snapshot))).flatten();
        self.readings.keep_up(subject.as_ref(), snapshot, cx);
        // A cordon that cannot be removed must not stop the queue for good.
        report.awaits_uncordon = self.drain.as_ref().is_none_or(|drain| drain.status.is_final())
            && snapshot.node().is_some_and(NodeView::is_victim)
            && self.marks.refusal.is_none()
            && !cx.config.dry_run;
        report.is_resuming =
            self.drain.as_ref().is_some_and(|it| it.is_inherited && it.needs(Need::Pods)) && !self.pods.listed;
        let before = cx.shared.fleet.reports.remove(&self.name).unwrap_or_default();
        cx.cache.outlooks_changed |= report.deadline != before.deadline || (before.is_resuming && !report.is_resuming);
        if report.differs_for_the_queue(&before) {
            cx.cache.outlooks_changed |= report.turn.is_some() != before.turn.is_some();
            cx.effects.wake_now(&Part::Turns);
        }
        cx.shared.fleet.reports.insert(self.name.clone(), report);
        self.spread_the_news(snapshot, cx);
    }

    fn spread_the_news(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) {
        // Between a record and its first plan, nothing is known of what the pods are to be told.
        let is_undecided = match &self.drain {
            Some(drain) => !drain.has_plan && !drain.status.is_final(),
            None => self.records.is_adding() || !cx.cache.open(&self.name).is_empty(),
        };
        if !is_undecided && !cx.config.dry_run {
            let no_news = NewsPlan::default();
            let plan = self.drain.as_ref().map_or(&no_news, |drain| &drain.plan.news);
            self.news.reconcile(plan, self.pods.as_watched(), snapshot, cx);
        }
    }

    /// Plans the drain and carries it out. Returns whether the machine's power should be read.
    fn advance(&mut self, raised: &Raised, report: &mut NodeReport, snapshot: &NodeSnapshot, cx: &mut Context) -> bool {
        let is_suspect =
            snapshot.liveness.overdue || snapshot.known.as_ref().is_some_and(|known| known.deleted_at.is_some());
        self.wants_budgets = false;
        let Some(drain) = &mut self.drain else { return is_suspect && !self.signals.left_nothing(snapshot) };
        if raised.is_carrying_over() {
            // The old boot's record must stay open until its notices are safe, but a machine that runs loses its taint.
            self.pods.pause(cx);
            if snapshot.node().is_some_and(|node| node.marks.as_ref().is_some_and(|marks| marks.taint)) {
                self.marks.undo(self.pods.is_writing(), snapshot, cx);
            }
            self.readings.hurry();
            *report = NodeReport { proven_off: report.proven_off, request: None, ..drain.report(cx) };
            return true;
        }
        if drain.status.is_final() || drain.records.iter().all(|record| record.is_missing) {
            self.pods.pause(cx);
        } else {
            let may_end = !self.records.is_adding() && raised.unsaved.is_empty();
            let inputs = FromTheNode { readings: &self.readings, stated_stop: raised.stated_stop.as_ref(), may_end };
            drain.advance(inputs, &mut self.pods, &mut self.marks, snapshot, cx);
        }
        drain.write_status(snapshot, cx);
        if drain.has_fence_that_awaits_reading() {
            self.readings.insist(cx.effects.now);
        } else if drain.needs(Need::PowerNow) {
            self.readings.hurry();
        }
        self.wants_budgets = drain.needs(Need::BudgetChanges);
        *report = NodeReport { proven_off: report.proven_off, ..drain.report(cx) };
        is_suspect || drain.needs(Need::Power)
    }

    fn reserve_capacity(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) {
        let drain = self.drain.as_ref().filter(|drain| !drain.status.is_final() && !cx.config.dry_run);
        let record = drain.and_then(|drain| drain.records.iter().find(|record| !record.is_missing));
        match drain.zip(record) {
            Some((drain, record)) => {
                if let Placeholders::For(wanted) = &drain.plan.placeholders {
                    self.placeholders.reconcile(wanted, Some(RecordRef::from(&*record.view)), snapshot, cx);
                }
            }
            None => self.placeholders.reconcile(&BTreeSet::new(), None, snapshot, cx),
        }
    }

    /// Stands in for a Node that was deleted before this replica saw it.
    fn node_from_record(&self, snapshot: &NodeSnapshot) -> Option<CachedNode> {
        let view =
            NodeView { name: self.name.clone(), machine: self.drain.as_ref()?.machine.clone(), ..NodeView::default() };
        Some(CachedNode { view: view.into(), rebooted_at: None, deleted_at: Some(snapshot.now), drained_since: None })
    }

    /// Takes a notice to store. With `head_start`, the pods are listed meanwhile, so that the first plan has them.
    pub fn offer(
        &mut self,
        job: u64,
        placed: (Machine, Notice),
        rated: Option<RatedReading>,
        head_start: bool,
        cx: &mut Context,
    ) {
        let (machine, notice) = placed;
        if head_start {
            cx.effects.outbox.hold_for(&self.name, self.part.clone(), cx.effects.now.steady);
            self.pods.watch(Class::Record, &self.name, &self.part, cx);
            // With this answer at hand, one patch can both cordon the node and take it out of the load balancers.
            let read = Read::LocalServices(());
            Asker::default().ask(
                &[(read.clone(), read.freshness())].into(),
                &self.part,
                &mut cx.shared.reads,
                cx.effects,
            );
        }
        self.readings.prompt(&notice, rated, cx.effects.now);
        self.records.offers.push_back(Offer { job, machine, notice });
        cx.effects.wake_now(&self.part);
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        let Self { records, drain, pods, marks, part, .. } = self;
        match request {
            Request::Step { pod, step, .. } => {
                pods.replied(id, pod, Some(step), Some(result), cx);
                return self.wake_soon(cx);
            }
            Request::GetPod { pod } => {
                pods.replied(id, pod, None, Some(result), cx);
                return self.wake_soon(cx);
            }
            Request::ListLeaving { consistent: true, .. } => pods.listed_afresh(id, result, cx),
            Request::ListLeaving { consistent: false, .. } => self.signals.replied(id, result, cx),
            Request::SetPlaceholders { .. } => self.placeholders.replied(id, request, result, cx),
            Request::PatchMarks { from, to } => marks.patched(id, from, to, result, cx),
            Request::PatchNews { .. } => self.news.node_patched(id, result, cx),
            Request::ListPods { .. } => self.news.pods_listed(id, request, result, cx),
            Request::TellPod { pod, notice } => {
                self.news.pod_told(id, &pod.uid, notice.as_deref(), &result, cx);
                return self.wake_soon(cx);
            }
            Request::ListDetached { .. } => marks.listed_detached(id, result, part, cx),
            Request::HandBack { pod } => {
                if result.is_ok() {
                    pods.handed_back(&pod.uid, cx);
                }
                marks.handed_back(id, result, cx);
            }
            Request::WriteStatus { .. } => {
                if !drain.as_mut().is_some_and(|drain| drain.status_written(id, result, part, cx)) {
                    return;
                }
            }
            Request::CreateRecord { notice, .. } | Request::AddNotice { notice, .. } => {
                records.notice_written(id, notice, result, cx);
            }
            Request::GetRecord { name } => records.looked_up(id, name, result, drain, cx),
            Request::CloseRecord { record, change, digest } => {
                records.closed(id, (record, &change.to, digest), result, drain, cx);
            }
            Request::AmendDigest { record, digest } => records.digest_amended(id, record, digest, result, cx),
            Request::LeaveTombstone { name, digest, .. } => records.tombstone_written(id, name, digest, result, cx),
            Request::Provider(request) => {
                if let Some(drain) = drain {
                    drain.provider_replied(id, request, result, cx);
                }
            }
            // The pods themselves come as inputs of their own.
            Request::Watch(_) => return,
            // Other parts send these.
            Request::DeleteRecord { .. }
            | Request::CreateClosedRecord { .. }
            | Request::WriteWorkloads { .. }
            | Request::EndTurn { .. }
            | Request::SetGuard { .. }
            | Request::Restore { .. }
            | Request::ListHolders
            | Request::DeleteHolder(_)
            | Request::ListPlaceholders
            | Request::Read(_)
            | Request::StoreBindings(_)
            | Request::StoreNotes(_)
            | Request::Event { .. } => return,
        }
        cx.effects.wake_now(&self.part);
    }

    /// The outbox found at the last moment that a step was no longer allowed.
    pub fn not_sent(&mut self, id: RequestId, pod: &PodRef, step: &PodStep, cx: &mut Context) {
        self.pods.replied(id, pod, Some(step), None, cx);
        self.wake_soon(cx);
    }

    pub fn pods_changed(&mut self, watch: RequestId, change: Change<PodView>, cx: &mut Context) {
        let is_first_list = matches!(change, Change::Listed(_));
        self.pods.changed(watch, change, cx.effects.now.wall);
        if is_first_list {
            cx.effects.wake_now(&self.part);
        } else if self.pods.listed {
            self.wake_soon(cx);
        }
    }

    pub fn power_answered(&mut self, ticket: Ticket, rated: Option<RatedReading>, cx: &mut Context) {
        self.readings.answered(ticket, rated, cx.effects.now);
        cx.effects.wake_now(&self.part);
    }

    pub fn budgets_changed(&self, cx: &mut Context) {
        if self.wants_budgets {
            self.wake_soon(cx);
        }
    }

    /// Another node's outlook has changed, and with it where this one's workloads can count on serving.
    pub fn outlooks_changed(&self, cx: &mut Context) {
        if self.drain.as_ref().is_some_and(|drain| drain.depends_on_other_nodes()) {
            self.wake_soon(cx);
        }
    }

    /// Asks for a plan if time or the fleet has changed something that bears on it.
    pub fn review(&self, cx: &mut Context) {
        if ReplanTriggers::of(&self.name, cx) != self.triggers {
            cx.effects.wake_now(&self.part);
        }
    }

    pub fn look_for_detached_pods(&mut self) {
        self.marks.look_for_strays();
    }

    pub fn look_for_placeholders(&mut self) {
        self.placeholders.look_again();
    }

    pub fn watch(&self) -> Option<RequestId> {
        self.pods.watch_id()
    }

    pub fn is_done(&self, cx: &Context) -> bool {
        self.drain.is_none()
            && self.records.is_idle()
            && self.marks.is_idle()
            && self.news.is_idle()
            && self.placeholders.is_idle()
            && !self.pods.is_writing()
            && !needs_attention(&self.name, cx)
    }

    fn wake_soon(&self, cx: &mut Context) {
        cx.effects.wake_at(&self.part, (self.planned_at + PLAN_SPACING).max(cx.effects.now.steady));
    }
}

impl ReplanTriggers {
    fn of(name: &str, cx: &Context) -> Self {
        let (now, policy) = (cx.effects.now.wall, &cx.config.policy);
        let (node, liveness) = (cx.cache.node(name), cx.cache.heartbeats.of(name, now));
        Self {
            liveness,
            given_up: node.is_some_and(|node| is_given_up(node, liveness, policy, now)),
            signals: node.map_or(0, |node| announced(node, policy, now).iter().filter(|it| !it.withdrawn).count()),
            outlook: cx.cache.outlook(name, policy, now),
            brakes: cx.shared.fleet.brakes,
            may_repair: cx.shared.fleet.may_repair(policy, now),
            has_witness: liveness.overdue && node.is_some_and(|node| cx.config.witness_for(node).is_some()),
            statuses: node.and_then(|node| cx.shared.statuses.ids(node, cx.config, now)),
            repair_waits: node.is_some_and(|it| cx.shared.fleet.repair_ahead_of(it, policy, cx.cache, now).is_some()),
        }
    }
}

/// Whether there is anything to do or to watch for a node.
pub fn needs_attention(name: &str, cx: &Context) -> bool {
    let liveness = cx.cache.heartbeats.of(name, cx.effects.now.wall);
    let overdue = Some(liveness).filter(|liveness| liveness.overdue);
    !cx.cache.open(name).is_empty() || cx.cache.known(name).is_some_and(|known| has_signal_or_marks(known, overdue, cx))
}

/// Whether the Node itself gives a reason to attend to it, whatever its records say. Its liveness is given only if its
/// heartbeat is `overdue`.
pub fn has_signal_or_marks(known: &CachedNode, overdue: Option<Liveness>, cx: &Context) -> bool {
    let (node, now) = (&known.view, cx.effects.now.wall);
    if cx.cache.is_marked_off(node, now) {
        return node.news.has_own_conditions() && known.deleted_at.is_none() && !cx.config.dry_run;
    }
    if known.deleted_at.is_some() {
        return cx.config.witness_for(node).is_some();
    }
    overdue.is_some_and(|liveness| liveness.silent || cx.config.witness_for(node).is_some())
        || (node.has_any_marks() && !cx.config.dry_run)
        || announced(node, &cx.config.policy, now).iter().any(|notice| !notice.withdrawn)
        || !cx.shared.statuses.changes(node, &[], cx.cache, cx.config, now).is_empty()
        || cx
            .cache
            .relayed(node, &cx.config.policy)
            .iter()
            .any(|it| !cx.cache.is_dealt_with(&node.name, it, cx.config.dry_run))
}
