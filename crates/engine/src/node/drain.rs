//! One drain in progress: it gathers the inputs, plans, and carries the plan out. Only this file calls the planner.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lifeboat_core::{
    hook::{self, HookCall},
    ledger,
    model::{
        labels::Labels,
        marking::MarkRequest,
        marks::{AWAITING_TURN, OUT_OF_SERVICE},
        node::{Machine, NodeView},
        notice::{self, Cause, Notice},
        pod::{BudgetView, PodView},
        pod_entry::PodAction,
        reads::Answer,
        receipts,
        status::{Ending, Fence, Status},
        turn::Turn,
    },
    plan::{self, Inputs, Need, Plan, PowerAction},
    policy::{Limit, MaxUnavailable},
    predict::{self, PodForecast},
    replace::QuotaLoans,
    schedule::{FleetView, Place},
    util::{
        text,
        time::{Shift, Timestamp},
    },
};

use super::{
    accounts::Accounts,
    announce::Announcer,
    fence::Fencing,
    hooks::HeldHooks,
    marks::NodeMarks,
    pods::{Pods, StatusRecorder},
    power::PowerSwitch,
    readings::Readings,
    snapshot::NodeSnapshot,
    status::FollowedRecord,
};
use crate::{
    cache::CachedNode,
    context::Context,
    effects::{outbox::Class, part::Part},
    fleet::NodeReport,
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::ProviderRequest,
        stored::{BATCH_PATIENCE, RecordView},
    },
    reads::Asker,
};

const BATCH_RECHECK: Duration = Duration::from_millis(100);

pub struct Drain {
    pub machine: Machine,
    /// It is the same allocation as `published` unless a plan is changing it, which matters in a large storm.
    pub status: Arc<Status>,
    /// The open records for this boot, oldest first. They share the status.
    pub records: Vec<FollowedRecord>,
    pub plan: Plan,
    /// Until then, `plan` is an empty one.
    pub has_plan: bool,
    /// An earlier leader began it.
    pub is_inherited: bool,
    /// The status as of the last plan.
    pub published: Arc<Status>,
    announcer: Announcer,
    accounts: Accounts,
    asker: Asker,
    hooks: HeldHooks,
    fencing: Fencing,
    tainted_at: Option<Timestamp>,
    power: PowerSwitch,
}

/// What the node's other parts have to say to its drain.
pub struct FromTheNode<'a> {
    pub readings: &'a Readings,
    /// A deadline from a reading, which counts before it is stored.
    pub stated_stop: Option<&'a Notice>,
    /// False while a notice is on its way into the record, which an ending would lose.
    pub may_end: bool,
}

impl Drain {
    pub fn new(machine: Machine, record: Arc<RecordView>, snapshot: &NodeSnapshot, cx: &Context) -> Self {
        let status = Arc::new(record.status.of_the_drain());
        let node_uid = snapshot.known.as_ref().and_then(|known| known.view.machine.node_uid.clone());
        let mut drain = Self {
            announcer: Announcer::new(
                &snapshot.name,
                node_uid.or(machine.node_uid.clone()),
                &record.name,
                &status,
                cx.config.dry_run,
            ),
            published: status.clone(),
            accounts: Accounts::new(&record),
            records: Vec::new(),
            plan: Plan::default(),
            has_plan: false,
            is_inherited: status.started_at.is_some(),
            asker: Asker::default(),
            hooks: HeldHooks::default(),
            fencing: Fencing::default(),
            tainted_at: None,
            power: PowerSwitch::default(),
            machine,
            status,
        };
        drain.join(record);
        drain
    }

    pub fn join(&mut self, record: Arc<RecordView>) {
        if record.machine.is_none() {
            Arc::make_mut(&mut self.status).machine.get_or_insert_with(|| self.machine.clone());
        }
        self.records.push(FollowedRecord::new(record));
    }

    pub fn notices(&self, cx: &Context) -> Vec<Notice> {
        // A dry run neither holds nor completes a hook.
        let keeps_hooks = cx.config.hook_provider.is_some() && !cx.config.dry_run;
        let mut notices = Vec::new();
        for notice in self.records.iter().flat_map(|record| record.view.notices.iter().chain(&record.view.implied)) {
            notice::merge(&mut notices, Notice { hook: notice.hook.clone().filter(|_| keeps_hooks), ..notice.clone() });
        }
        notices
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.fencing.accepted.as_ref()
    }

    pub fn has_fence_that_awaits_reading(&self) -> bool {
        self.fencing.awaits_reading()
    }

    pub fn depends_on_other_nodes(&self) -> bool {
        self.asker.depends_on_other_nodes()
    }

    pub fn needs(&self, need: Need) -> bool {
        self.plan.agenda.needs.contains(&need)
    }

    pub fn advance(
        &mut self,
        inputs: FromTheNode,
        pods: &mut Pods,
        marks: &mut NodeMarks,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let machine_gone = self.is_kubelet_gone(snapshot);
        pods.apply_pod_events(&mut StatusRecorder {
            status: Arc::make_mut(&mut self.status),
            announcer: &mut self.announcer,
            effects: cx.effects,
            replacements: &mut cx.shared.replacements,
            machine_gone,
        });
        self.hooks.observe(Arc::make_mut(&mut self.status), snapshot, cx);
        let fenced = self.records.iter().map(|it| &*it.view).max_by_key(|it| it.status.fence.as_ref().map(|f| f.at));
        self.fencing.check(fenced, Arc::make_mut(&mut self.status), inputs.readings, snapshot, cx);
        self.announcer.fenced_by = fenced.filter(|it| it.status.fence.is_some()).and_then(|it| it.author.clone());
        let (mut notices, budgets) = (self.notices(cx), covering_budgets(&pods.views, cx));
        if let Some(stop) = inputs.stated_stop {
            notice::merge(&mut notices, stop.clone());
        }
        let has_taint = snapshot.node().is_some_and(|node| node.has_taint(OUT_OF_SERVICE));
        self.tainted_at = has_taint.then(|| self.tainted_at.unwrap_or(snapshot.now));
        let (plan, forecasts) = self.make_plan(inputs.readings, (&notices, &budgets), pods, marks, snapshot, cx);
        if (plan.state.ending().is_some() || forecasts.is_some()) && !inputs.may_end {
            return pods.pause(cx);
        }
        self.plan = plan;
        self.has_plan = true;
        self.record_plan(forecasts, &notices, pods, snapshot, cx);
        if self.plan.state.ending().is_some() {
            return pods.pause(cx);
        }
        if let Some(at) = self.plan.agenda.wake_at {
            cx.effects.wake_at_wall(&snapshot.part, at);
        }
        self.gather(pods, snapshot, cx);
        if !cx.config.dry_run {
            self.carry_out(&notices, &budgets, pods, marks, snapshot, cx);
        }
    }

    /// Whether a pod that leaves now, with no word of its containers, cannot have been stopped by this boot's kubelet.
    fn is_kubelet_gone(&self, snapshot: &NodeSnapshot) -> bool {
        let is_up = |node: &NodeView| node.unreachable_since().is_none() && node.machine.is_same_boot(&self.machine);
        let was_proven_off =
            self.status.proof.as_ref().is_some_and(|proof| proof.heartbeat == snapshot.liveness.heartbeat);
        self.plan.power.machine_gone
            || snapshot.liveness.silent
            || was_proven_off
            || !snapshot.node().is_some_and(is_up)
    }

    /// The forecasts are given only in a dry run, once it knows all that it asked for. They end it.
    fn make_plan(
        &self,
        readings: &Readings,
        (notices, budgets): (&[Notice], &[BudgetView]),
        pods: &Pods,
        marks: &NodeMarks,
        snapshot: &NodeSnapshot,
        cx: &Context,
    ) -> (Plan, Option<Vec<PodForecast>>) {
        let ((reading, doubt), no_labels) = (readings.weighed(notices, snapshot), Labels::default());
        let inputs = Inputs {
            now: snapshot.now,
            policy: &cx.config.policy,
            own_pod: cx.config.own_pod.as_ref(),
            machine: &self.machine,
            notices,
            status: &self.status,
            node: snapshot.node(),
            labels: snapshot.known.as_ref().map_or(&no_labels, |known| &known.view.labels),
            node_refusal: marks.refusal.as_deref(),
            tainted_at: self.tainted_at,
            hooks_first_expiry: self.hooks.first_expiry(),
            liveness: snapshot.liveness,
            reading: reading.as_ref(),
            doubt,
            fence: self.fence(),
            pods: pods.listed.then_some(&pods.views),
            pods_seen_since_cordon: pods.seen_since_cordon,
            budgets,
            failed_steps: &pods.failed_steps,
            tries_of: &|pod| cx.shared.replacements.tries(pod),
            loans_beside: &|pod, read_at| {
                let loans = cx.shared.replacements.loans_beside(pod, read_at);
                let mut others = cx.shared.fleet.reports.iter().filter(|(node, _)| **node != snapshot.name);
                QuotaLoans { is_any_out: loans.is_any_out || others.any(|(_, it)| it.is_resuming), ..loans }
            },
            withdrawal_of: &|pod, budget| cx.shared.withdrawals.of(pod, budget, &cx.effects.outbox),
            deadline_of: &|node| {
                let deadline = cx.shared.fleet.reports.get(node)?.deadline;
                deadline.filter(|_| !cx.cache.heartbeats.of(node, snapshot.now).overdue)
            },
            fleet: &self.fleet_view(snapshot, cx),
            outlook_of: &cx.outlooks(),
            turn_of: &|node| cx.shared.fleet.turn_of(node),
            answers: &self.asker.answers(&cx.shared.reads),
        };
        if !cx.config.dry_run {
            return (plan::plan(&inputs), None);
        }
        let (plan, forecasts) = predict::look_ahead(&inputs);
        let is_informed = (pods.listed || !plan.agenda.needs.contains(&Need::Pods))
            && plan.agenda.reads.keys().all(|read| !matches!(inputs.answers.answer(read), Answer::NotYet));
        let is_over = plan.active.is_some() && plan.state.ending().is_none() && is_informed;
        (plan, is_over.then_some(forecasts))
    }

    /// Writes the plan into the status, and announces what that changes.
    fn record_plan(
        &mut self,
        forecasts: Option<Vec<PodForecast>>,
        notices: &[Notice],
        pods: &Pods,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let status = Arc::make_mut(&mut self.status);
        ledger::record_plan(status, &self.plan, &pods.views, snapshot.now);
        if status.pool.is_none() {
            status.pool = snapshot.known.as_ref().and_then(|known| known.view.pool.clone());
        }
        if let Some(forecasts) = forecasts {
            *status = ledger::ended(std::mem::take(status), Ending::DryRun, snapshot.now);
            for entry in &mut status.pods {
                let forecast = forecasts.iter().find(|forecast| forecast.uid == entry.uid);
                entry.reason = forecast.map(|it| it.course.clone()).unwrap_or_default();
                entry.reason_code.clear();
            }
            status.message = format!("dry run: would cordon the node and move {}", text::count(forecasts.len(), "pod"));
        }
        let leading = notices.iter().find(|notice| Some(notice.cause) == self.status.cause);
        let what = leading.map_or("", |notice| &notice.summary);
        what.clone_into(&mut self.accounts.notice);
        let awaits_pods = self.needs(Need::Pods) && !pods.listed && self.status.ending.is_none();
        self.announcer.began(&self.status, &self.plan, what, awaits_pods, cx.effects);
        if self.published == self.status {
            self.status = self.published.clone();
        } else {
            self.announcer.progressed(&self.published, &self.status, &self.plan, what, cx.effects);
            self.published = self.status.clone();
        }
        self.announcer.note_obstacles(&self.plan);
        self.announcer.tell_if_blocked(&self.status, &snapshot.part, cx.effects);
    }

    fn fleet_view(&self, snapshot: &NodeSnapshot, cx: &Context) -> FleetView {
        let (fleet, policy, name) = (&cx.shared.fleet, &cx.config.policy, &snapshot.name);
        let commands = || self.records.iter().rev().map(|record| &record.view).filter(|it| it.implied.is_some());
        let (command, place) = (commands().next(), fleet.places.get(name).cloned().unwrap_or_default());
        // Finding such a roll looks at every record, and makes no difference to a node that is still in the queue.
        let has_turn = self.status.turn.is_some() || matches!(place, Place::Granted(_));
        let roll = command.filter(|it| it.retires.is_none()).and_then(|it| it.batch.as_ref()).filter(|_| has_turn);
        let repaired = snapshot.node().filter(|_| self.status.repaired_at.is_some());
        let nodes = cx.cache.nodes().filter_map(CachedNode::live);
        // Whoever asked for a limit may reboot the node once it is drained, so a later command without one keeps it.
        let limit = commands().find_map(|it| Some((it.max_unavailable.clone()?, it.batch.clone().map(|(id, _)| id))));
        FleetView {
            brakes: fleet.brakes,
            may_repair: fleet.may_repair(policy, snapshot.now),
            pause: cx.cache.pause.clone(),
            limit_problem: limit.as_ref().and_then(|(max, _)| max.clone().err()),
            // A drain that has begun, or whose deadline cannot wait for a correction, has the strictest limit meanwhile.
            manual_limit: limit.map(|(max, batch)| Limit::of_command(max.unwrap_or(MaxUnavailable::ONE), batch)),
            retires: command.is_some_and(|it| it.retires == Some(true)),
            ignores_windows: commands().any(|it| it.ignores_windows),
            is_roll_without_returns: roll.is_some_and(|(id, _)| cx.cache.is_roll_without_returns(id)),
            returns_to_only_node: self.status.turn.as_ref().is_some_and(|turn| turn.has_only_node(name, nodes)),
            place,
            obstructed_since: fleet.obstructed.get(name).copied(),
            is_next: fleet.next_in_line.contains(name),
            is_turn_stored: self.is_turn_stored(),
            repair_waits_for: snapshot
                .node()
                .and_then(|node| fleet.repair_ahead_of(node, policy, cx.cache, snapshot.now)),
            repairs_today: repaired.map_or(0, |_| fleet.repairs_of(name)),
            can_power_on: repaired.is_some_and(|node| cx.config.abilities_for(node).can_power_on),
        }
    }

    fn is_turn_stored(&self) -> bool {
        let taken_at = |status: &Status| status.turn.as_ref().map(|turn| turn.taken_at);
        self.records.iter().any(|record| record.has_stored(|status| taken_at(status) == taken_at(&self.status)))
    }

    /// The node is not touched until any later leader would know that it has a turn.
    fn awaits_storing_its_turn(&self) -> bool {
        self.status.turn.is_some() && self.status.postponed && self.plan.pause.is_none()
    }

    fn gather(&mut self, pods: &mut Pods, snapshot: &NodeSnapshot, cx: &mut Context) {
        if self.needs(Need::Pods) || self.needs(Need::Departures) {
            pods.watch(Class::Read, &snapshot.name, &snapshot.part, cx);
        } else {
            pods.stop(cx);
        }
        if self.needs(Need::Departures) {
            pods.forget_the_cordon();
        }
        if self.needs(Need::FreshPods) {
            pods.list_afresh(snapshot, cx);
        }
        self.asker.ask(&self.plan.agenda.reads, &snapshot.part, &mut cx.shared.reads, cx.effects);
    }

    fn carry_out(
        &mut self,
        notices: &[Notice],
        budgets: &[BudgetView],
        pods: &mut Pods,
        marks: &mut NodeMarks,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let records = self.records.iter().map(|record| &record.view);
        // The receipts go with the name of the record that holds the notices.
        match self.plan.marks.wanted.zip(records.clone().find(|record| record.managed).or(records.clone().next())) {
            Some((wanted, record)) => {
                let receipts = if record.managed { receipts::of_cancelled(&record.notices) } else { String::new() };
                marks.apply(
                    &MarkRequest { record: record.name.clone(), receipts, wanted },
                    self.plan.urgency(snapshot.now),
                    snapshot,
                    cx,
                );
            }
            None if self.plan.turn.is_queued => marks.queue(pods.is_writing(), snapshot, cx),
            None => marks.undo(pods.is_writing(), snapshot, cx),
        }
        let is_detached = |pod: &PodView| pod.detached_at.is_some() && pod.termination.is_none();
        let is_detaching = self.plan.pods.iter().any(|pod| pod.decision.is_detach());
        if self.plan.marks.wanted.is_some() && (is_detaching || pods.views.iter().any(is_detached)) {
            marks.look_for_strays();
        }
        // The node can stay cordoned for another cause after the drain that detached a pod has ended.
        if self.plan.pause.is_some() || !self.needs(Need::Pods) {
            marks.hand_back(pods.is_writing(), snapshot, cx);
        }
        // A pod that is on its way back to its ReplicaSet must not be taken for one that has been replaced.
        if self.plan.pause.is_some() || (marks.is_handing_back() && self.plan.urgency(snapshot.now).is_none()) {
            pods.pause(cx);
        } else if self.plan.active.is_some() && self.awaits_its_batch(snapshot, cx) {
            cx.effects.wake_in(&snapshot.part, BATCH_RECHECK);
        } else {
            pods.submit(&self.plan, budgets, snapshot, cx);
        }
        if self.plan.active.is_some() {
            self.hooks.reconcile(notices, &self.status, self.plan.complete_hooks, snapshot, cx);
        }
        if let Some(action) = self.plan.power.action {
            self.record_power_action(action, snapshot, cx);
            // A later leader that did not know of a cut would not count it against the cap. One that did not know of a
            // start would find a silent machine running, and power it off again.
            if self.is_repair_stored() {
                self.power.switch(action, snapshot, cx);
            }
        }
    }

    fn record_power_action(&mut self, action: PowerAction, snapshot: &NodeSnapshot, cx: &mut Context) {
        let has_witness = snapshot.node().is_some_and(|node| cx.config.witness_for(node).is_some());
        match action {
            PowerAction::TurnOff if self.status.repaired_at.is_none() && has_witness => {
                cx.shared.fleet.note_repair(&snapshot.name, snapshot.now);
                Arc::make_mut(&mut self.status).repaired_at = Some(snapshot.now);
                self.announcer.powering_off(&self.status, cx.effects);
            }
            PowerAction::TurnOn if self.status.powered_on_at.is_none() => {
                Arc::make_mut(&mut self.status).powered_on_at = Some(snapshot.now);
                self.announcer.powering_on(cx.effects);
            }
            PowerAction::TurnOff | PowerAction::TurnOn => return,
        }
        self.published = self.status.clone();
    }

    /// One command's records arrive one by one. Until each node is cordoned or tainted, a pod could be moved onto it.
    fn awaits_its_batch(&self, snapshot: &NodeSnapshot, cx: &Context) -> bool {
        let cannot_wait = self.plan.active.as_ref().is_some_and(|drain| {
            // Only the command's own drain waits for the rest of the command.
            drain.cause != Cause::Manual
                || drain.machine_is_going_down
                || drain.deadline.is_some_and(|deadline| deadline < snapshot.now.plus(BATCH_PATIENCE * 2))
        });
        let is_incomplete = |record: &RecordView| {
            let Some((id, size)) = record.batch.as_ref().filter(|_| snapshot.now < record.created.plus(BATCH_PATIENCE))
            else {
                return false;
            };
            let is_marked = |(name, _): &(&str, usize)| {
                let is_avoided = |node: &NodeView| node.is_victim() || node.has_taint(AWAITING_TURN);
                cx.cache.open(name).is_empty() || cx.cache.node(name).is_none_or(is_avoided)
            };
            cx.cache.batch(id).filter(is_marked).count() < *size
        };
        let has_begun =
            self.status.pods.iter().any(|pod| pod.action.is_some_and(|it| it != PodAction::AlreadyTerminating));
        !cannot_wait
            && !has_begun
            && self.plan.power.proof.is_none()
            && self.records.iter().any(|record| is_incomplete(&record.view))
    }

    fn is_repair_stored(&self) -> bool {
        let repair = |status: &Status| (status.repaired_at, status.powered_on_at);
        self.records.iter().all(|record| record.has_stored(|status| repair(status) == repair(&self.status)))
    }

    /// The final status is written with the record's closing.
    pub fn write_status(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) {
        self.write_status_for(&snapshot.part, cx);
        self.accounts.give(&self.published, &self.records, cx);
    }

    fn write_status_for(&mut self, part: &Part, cx: &mut Context) {
        let is_urgent = !self.is_repair_stored() || self.awaits_storing_its_turn();
        for record in self.records.iter_mut().filter(|_| !self.published.is_final()) {
            record.write(&self.published, is_urgent, part, cx.effects);
        }
    }

    /// Returns whether anything waits for that write.
    pub fn status_written(
        &mut self,
        id: RequestId,
        result: Result<Reply, Fault>,
        part: &Part,
        cx: &mut Context,
    ) -> bool {
        let was_turn_stored = self.is_turn_stored();
        self.records.iter_mut().any(|record| record.replied(id, result.as_ref().err(), cx.effects));
        self.write_status_for(part, cx);
        self.status.is_final()
            || self.plan.power.action.is_some()
            || self.awaits_storing_its_turn()
            || self.is_turn_stored() != was_turn_stored
    }

    pub fn provider_replied(
        &mut self,
        id: RequestId,
        request: &ProviderRequest,
        result: Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        match request {
            ProviderRequest::CutPower { witness, .. } | ProviderRequest::RestorePower { witness, .. } => {
                self.power.replied(id, *witness, result, cx);
            }
            ProviderRequest::ReadHookTimeout(_) => self.hooks.timeout_read(id, result, cx),
            ProviderRequest::RenewHook(_) => self.hooks.called(id, HookCall::Renew, result, cx),
            ProviderRequest::CompleteHook(_) => self.hooks.called(id, HookCall::Complete, result, cx),
            // Other parts send these.
            ProviderRequest::ReadPower { .. }
            | ProviderRequest::ReadStatuses
            | ProviderRequest::DescribeInstances(_) => {}
        }
    }

    /// Announces that every record of the drain was deleted, or was closed by a command.
    pub fn cancelled(&mut self, closed_as: Option<Status>, cx: &mut Context) {
        if !self.status.is_final() {
            let ended = closed_as
                .unwrap_or_else(|| ledger::ended(Status::clone(&self.status), Ending::Deleted, cx.effects.now.wall));
            self.announcer.cancelled(&self.status, &ended, cx.effects);
            self.accounts.give(&Arc::new(ended.of_the_drain()), &[], cx);
        }
    }

    pub fn report(&self, cx: &Context) -> NodeReport {
        let turn = self.status.turn.clone().filter(Turn::is_running);
        let has_hook = self.records.iter().flat_map(|record| &record.view.notices).any(|notice| notice.hook.is_some());
        let notices = if has_hook { self.notices(cx) } else { Vec::new() };
        NodeReport {
            phase: self.status.phase.filter(|phase| !phase.is_final()),
            has_drain: true,
            is_resuming: false,
            request: self.plan.turn.request.clone().filter(|_| !self.status.is_final()),
            // A node that is only cordoned for another notice has not used its turn yet.
            turn_phase: self.status.phase.filter(|_| turn.is_some() && !self.awaits_storing_its_turn()),
            turn,
            batches: self.records.iter().filter_map(|it| Some(it.view.batch.as_ref()?.0.clone())).collect(),
            hook_since: hook::pending(&notices, &self.status.hooks).map(|notice| notice.time).min(),
            proven_off: false,
            needs_a_fence: self.status.needs_a_fence(),
            deadline: self.plan.active.as_ref().and_then(|it| it.deadline).filter(|_| self.plan.pause.is_none()),
            awaits_uncordon: false,
            awaits_return: self.plan.turn.awaits_return && !self.status.is_final(),
            held_pod: self.status.held_pod().map(|blocked| blocked.message.clone()),
            pending_pods: self.status.pending_pods.clone().unwrap_or_default(),
            limit_problem: self.plan.turn.limit_problem.clone().filter(|_| !self.status.is_final()),
        }
    }
}

/// The budgets that cover a pod that has not been asked to stop.
fn covering_budgets(pods: &[PodView], cx: &Context) -> Vec<BudgetView> {
    let mut covering = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.termination.is_none()) {
        let budgets = cx.cache.budgets(&pod.namespace).filter(|budget| budget.covers(pod));
        covering.extend(budgets.map(|budget| ((&budget.namespace, &budget.name), budget)));
    }
    covering.into_values().cloned().collect()
}
