//! One drain in progress: it gathers a situation, plans, and carries the plan out. Only this file calls the planner.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lifeboat_core::{
    forecast::forecast,
    hook, ledger,
    marks::{AWAITING_TURN, Claim, OUT_OF_SERVICE},
    node::{Machine, NodeView},
    notice::{self, Notice},
    plan::{self, Decision, Need, Plan, PodStep, Situation},
    planned::Gate,
    pod::{BudgetView, PodView},
    receipts,
    status::{Ending, Fence, Status},
    text,
    time::{Shift, Timestamp},
    turn::{Limit, Place, Turn},
};

use super::{
    announce::Announcer,
    facts::Inquiries,
    fence::Fencing,
    hooks::Hooks,
    marks::Marks,
    pods::{Books, Pods},
    readings::Readings,
    sight::Sight,
    status::Followed,
};
use crate::{
    announcement::Announcement,
    cache::Known,
    config::subject,
    context::Context,
    desk::Call,
    fleet::NodeReport,
    io::{Fault, Reply, Request, RequestId},
    outbox::{Class, Owner},
    stored::{BATCH_PATIENCE, RecordView},
};

const POWER_CUT_SPACING: Duration = Duration::from_secs(30);
/// Some BMCs refuse to start a machine for a moment after they have cut its power.
const POWER_ON_SPACING: Duration = Duration::from_secs(10);
const BATCH_RECHECK: Duration = Duration::from_millis(100);

pub struct Drain {
    pub machine: Machine,
    /// It is the same allocation as `published` unless a plan is changing it, which matters in a large storm.
    pub status: Arc<Status>,
    /// The open records for this boot, oldest first. They share the status.
    pub records: Vec<Followed>,
    pub plan: Plan,
    /// The status as of the last plan.
    pub published: Arc<Status>,
    announcer: Announcer,
    inquiries: Inquiries,
    hooks: Hooks,
    fencing: Fencing,
    tainted_at: Option<Timestamp>,
    power_cut: Call,
    power_on: Call,
}

pub struct Inputs<'a> {
    pub readings: &'a Readings,
    /// A deadline from a reading, which counts before it is stored.
    pub stated_stop: Option<&'a Notice>,
    /// False while a notice is on its way into the record, which an ending would lose.
    pub may_end: bool,
}

impl Drain {
    pub fn new(machine: Machine, record: Arc<RecordView>, sight: &Sight, cx: &Context) -> Self {
        let status = Arc::new(Status { fence: None, ..record.status.clone() });
        let node_uid = sight.known.as_ref().and_then(|known| known.view.machine.node_uid.clone());
        let mut drain = Self {
            announcer: Announcer::new(
                &sight.name,
                node_uid.or(machine.node_uid.clone()),
                &record.name,
                &status,
                cx.config.dry_run,
            ),
            published: status.clone(),
            records: Vec::new(),
            plan: Plan::idle(),
            inquiries: Inquiries::default(),
            hooks: Hooks::default(),
            fencing: Fencing::default(),
            tainted_at: None,
            power_cut: Call::default(),
            power_on: Call::default(),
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
        self.records.push(Followed::new(record));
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

    pub fn depends_on_other_nodes(&self) -> bool {
        self.inquiries.depends_on_other_nodes()
    }

    pub fn advance(&mut self, inputs: Inputs, pods: &mut Pods, marks: &mut Marks, sight: &Sight, cx: &mut Context) {
        let machine_gone = self.is_kubelet_gone(sight);
        pods.take_news(&mut Books {
            status: Arc::make_mut(&mut self.status),
            announcer: &mut self.announcer,
            desk: cx.desk,
            machine_gone,
        });
        self.hooks.observe(Arc::make_mut(&mut self.status), sight, cx);
        let fenced = self.records.iter().map(|it| &*it.view).max_by_key(|it| it.status.fence.as_ref().map(|f| f.at));
        self.fencing.check(fenced, Arc::make_mut(&mut self.status), inputs.readings, sight, cx);
        self.announcer.fenced_by = fenced.filter(|it| it.status.fence.is_some()).and_then(|it| it.author.clone());
        let (mut notices, budgets) = (self.notices(cx), covering_budgets(&pods.views, cx));
        inputs.stated_stop.into_iter().for_each(|stop| _ = notice::merge(&mut notices, stop.clone()));
        if !self.replan(&inputs, &notices, &budgets, pods, marks, sight, cx) || self.plan.ending.is_some() {
            return pods.pause(cx);
        }
        if let Some(at) = self.plan.wake_at {
            cx.desk.wake_at_wall(&sight.owner, at);
        }
        self.plan.needs.extend(self.fencing.awaits_reading().then_some(Need::ReadingNow));
        self.gather(pods, sight, cx);
        if !cx.config.dry_run {
            self.carry_out(&notices, &budgets, pods, marks, sight, cx);
        }
    }

    /// Whether a pod that leaves now, with no word of its containers, cannot have been stopped by this boot's kubelet.
    fn is_kubelet_gone(&self, sight: &Sight) -> bool {
        let is_up = |node: &NodeView| node.unreachable_since().is_none() && node.machine.is_same_boot(&self.machine);
        let was_proven_off = self.status.proof.as_ref().is_some_and(|proof| proof.heartbeat == sight.pulse.heartbeat);
        self.plan.machine_gone || sight.pulse.silent || was_proven_off || !sight.node().is_some_and(is_up)
    }

    /// Plans, and keeps the books on it. Returns false if the plan would end the drain before that is allowed.
    #[expect(clippy::too_many_arguments, reason = "a situation is made of all of a node's parts")]
    fn replan(
        &mut self,
        inputs: &Inputs,
        notices: &[Notice],
        budgets: &[BudgetView],
        pods: &Pods,
        marks: &Marks,
        sight: &Sight,
        cx: &mut Context,
    ) -> bool {
        let (node, now) = (sight.node(), sight.now);
        self.tainted_at =
            node.is_some_and(|node| node.has_taint(OUT_OF_SERVICE)).then(|| self.tainted_at.unwrap_or(now));
        let (reading, doubt) = inputs.readings.weighed(notices, sight);
        let mut known = self.inquiries.knowledge(sight, cx);
        (known.around.doubt, known.around.node_refusal) = (doubt, marks.refusal.clone());
        known.around.gate = Some(self.gate(sight, cx));
        let (no_labels, views) = (Default::default(), pods.listed.then_some(pods.views.as_slice()));
        let situation = Situation {
            now,
            policy: &cx.config.policy,
            machine: &self.machine,
            notices,
            status: &self.status,
            node,
            labels: sight.known.as_ref().map_or(&no_labels, |known| &known.view.labels),
            pulse: sight.pulse,
            reading: reading.as_ref(),
            fence: self.fence(),
            tainted_at: self.tainted_at,
            clearance: cx.shared.fleet.clearance(&cx.config.policy, now),
            pods: views,
            pods_seen_since_cordon: pods.seen_since_cordon,
            volumes_detached: known.volumes_detached,
            budgets,
            facts: &known.facts,
            attempts: &pods.attempts,
            own_pod: cx.config.own_pod.as_ref(),
        };
        let (plan, forecasts) = if cx.config.dry_run {
            forecast(&situation)
        } else {
            (plan::plan_within(&situation, &known.around), Vec::new())
        };
        let ends_dry_run =
            cx.config.dry_run && plan.order.is_some() && plan.ending.is_none() && situation.is_informed(&plan);
        if (plan.ending.is_some() || ends_dry_run) && !inputs.may_end {
            return false;
        }
        self.plan = plan;
        let status = Arc::make_mut(&mut self.status);
        ledger::record_plan(status, &self.plan, views.unwrap_or_default(), now);
        if status.pool.is_none() {
            status.pool = sight.known.as_ref().and_then(|known| known.view.pool.clone());
        }
        if ends_dry_run {
            *status = ledger::ended(std::mem::take(status), Ending::DryRun, now);
            for entry in &mut status.pods {
                let forecast = forecasts.iter().find(|forecast| forecast.uid == entry.uid);
                (entry.reason, entry.reason_code) =
                    (forecast.map(|it| it.course.clone()).unwrap_or_default(), String::new());
            }
            status.message = format!("dry run: would cordon the node and move {}", text::count(forecasts.len(), "pod"));
        }
        if self.published == self.status {
            self.status = self.published.clone();
        } else {
            let leading = notices.iter().find(|notice| Some(notice.cause) == self.status.cause);
            let what = leading.map_or("", |notice| &notice.summary);
            self.announcer.progressed(&self.published, &self.status, &self.plan, what, cx.desk);
            self.published = self.status.clone();
        }
        self.announcer.tell_if_blocked(&self.status, &sight.owner, cx.desk);
        true
    }

    fn gate(&self, sight: &Sight, cx: &Context) -> Gate {
        let (fleet, mut gate) = (&cx.shared.fleet, Gate::default());
        let commands = || self.records.iter().rev().map(|record| &record.view).filter(|it| it.implied.is_some());
        let command = commands().next();
        // Whoever asked for a limit may reboot the node once it is drained, so a later command without one keeps it.
        gate.manual_limit =
            commands().find_map(|it| Some(Limit::of_command(it.max_unavailable?, it.batch.clone().map(|(id, _)| id))));
        gate.retires = command.is_some_and(|it| it.retires == Some(true));
        gate.ignores_windows = commands().any(|it| it.ignores_windows);
        let nodes = cx.cache.nodes().filter_map(Known::live);
        gate.returns_to_only_node =
            self.status.turn.as_ref().is_some_and(|turn| turn.has_only_node(&sight.name, nodes));
        gate.obstructed_since = fleet.obstructed.get(&sight.name).copied();
        gate.pause.clone_from(&cx.cache.pause);
        gate.place = fleet.places.get(&sight.name).cloned().unwrap_or_default();
        // This looks at every record, and makes no difference to a node that is still in the queue.
        let has_turn = self.status.turn.is_some() || matches!(gate.place, Place::Granted(_));
        let roll = command.filter(|it| it.retires.is_none()).and_then(|it| it.batch.as_ref()).filter(|_| has_turn);
        gate.is_roll_without_returns = roll.is_some_and(|(id, _)| cx.cache.is_roll_without_returns(id));
        gate.is_next = fleet.next_in_line.contains(&sight.name);
        gate.is_turn_stored = self.is_turn_stored();
        if self.status.repaired_at.is_some() {
            gate.repairs_today = fleet.repairs_of(&sight.name);
            gate.can_power_on = sight.node().is_some_and(|node| cx.config.abilities_for(node).can_power_on);
        }
        gate.repair_waits_for =
            sight.node().and_then(|node| fleet.repair_ahead_of(node, &cx.config.policy, cx.cache, sight.now));
        gate
    }

    fn is_turn_stored(&self) -> bool {
        let taken_at = |status: &Status| status.turn.as_ref().map(|turn| turn.taken_at);
        self.records.iter().any(|record| record.has_stored(|status| taken_at(status) == taken_at(&self.status)))
    }

    /// The node is not touched until any later leader would know that it has a turn.
    fn awaits_storing_its_turn(&self) -> bool {
        self.status.turn.is_some() && self.status.postponed && !self.plan.is_paused
    }

    fn gather(&mut self, pods: &mut Pods, sight: &Sight, cx: &mut Context) {
        if self.plan.needs.contains(&Need::Pods) {
            pods.watch(Class::Read, &sight.name, &sight.owner, cx);
        } else {
            pods.stop(cx);
        }
        if self.plan.needs.contains(&Need::FreshPods) {
            pods.list_afresh(sight, cx);
        }
        self.inquiries.pursue(&self.plan, &self.status, &pods.views, sight, cx);
    }

    fn carry_out(
        &mut self,
        notices: &[Notice],
        budgets: &[BudgetView],
        pods: &mut Pods,
        marks: &mut Marks,
        sight: &Sight,
        cx: &mut Context,
    ) {
        let records = self.records.iter().map(|record| &record.view);
        // The receipts go with the name of the record that holds the notices.
        match self.plan.marks.zip(records.clone().find(|record| record.managed).or(records.clone().next())) {
            Some((wanted, record)) => {
                let receipts = if record.managed { receipts::of(&record.notices) } else { String::new() };
                marks.apply(
                    &Claim { record: record.name.clone(), receipts, wanted },
                    self.plan.urgency(sight.now),
                    sight,
                    cx,
                );
            }
            None if self.plan.is_queued => marks.queue(pods.is_writing(), sight, cx),
            None => marks.undo(pods.is_writing(), sight, cx),
        }
        let is_detached = |pod: &PodView| pod.detached_at.is_some() && pod.termination.is_none();
        let is_detaching = self.plan.pods.iter().any(|pod| pod.decision == Decision::Send(PodStep::Detach));
        if self.plan.marks.is_some() && (is_detaching || pods.views.iter().any(is_detached)) {
            marks.suspect_strays();
        }
        // The node can stay cordoned for another cause after the drain that detached a pod has ended.
        if self.plan.is_paused || !self.plan.needs.contains(&Need::Pods) {
            marks.hand_back(pods.is_writing(), sight, cx);
        }
        // A pod that is on its way back to its ReplicaSet must not be taken for one that has been replaced.
        if self.plan.is_paused || (marks.is_handing_back() && self.plan.urgency(sight.now).is_none()) {
            pods.pause(cx);
        } else if self.plan.order.is_some() && self.awaits_its_batch(sight, cx) {
            cx.desk.wake_in(&sight.owner, BATCH_RECHECK);
        } else {
            pods.submit(&self.plan, budgets, sight, cx);
        }
        if self.plan.order.is_some() {
            self.hooks.reconcile(notices, &self.status, self.plan.complete_hooks, sight, cx);
        }
        if self.plan.power_off {
            self.repair(sight, cx);
        } else if self.plan.power_on {
            self.restart(sight, cx);
        }
    }

    /// One command's records arrive one by one. Until each node is cordoned or tainted, a pod could be moved onto it.
    fn awaits_its_batch(&self, sight: &Sight, cx: &Context) -> bool {
        let is_urgent = self.plan.order.as_ref().is_some_and(|order| {
            order.terminal || order.deadline.is_some_and(|deadline| deadline < sight.now.plus(BATCH_PATIENCE * 2))
        });
        let is_incomplete = |record: &RecordView| {
            let Some((id, size)) = record.batch.as_ref().filter(|_| sight.now < record.created.plus(BATCH_PATIENCE))
            else {
                return false;
            };
            let is_marked = |(name, _): &(&str, usize)| {
                let is_avoided = |node: &NodeView| node.is_victim() || node.has_taint(AWAITING_TURN);
                cx.cache.open(name).is_empty() || cx.cache.node(name).is_none_or(is_avoided)
            };
            cx.cache.batch(id).filter(is_marked).count() < *size
        };
        let has_begun = self
            .status
            .pods
            .iter()
            .any(|pod| pod.action.is_some_and(|it| it != lifeboat_core::status::PodAction::AlreadyTerminating));
        !is_urgent
            && !has_begun
            && self.plan.proof.is_none()
            && self.records.iter().any(|record| is_incomplete(&record.view))
    }

    fn repair(&mut self, sight: &Sight, cx: &mut Context) {
        let Some((node, (witness, _))) = sight.node().and_then(|node| Some((node, cx.config.witness_for(node)?)))
        else {
            return;
        };
        if self.status.repaired_at.is_none() {
            cx.shared.fleet.note_repair(&sight.name, sight.now);
            Arc::make_mut(&mut self.status).repaired_at = Some(sight.now);
            self.published = self.status.clone();
            self.announcer.powering_off(&self.status, cx.desk);
        }
        // The repair counts against the cap, for any later leader too, before the machine is touched.
        if self.is_repair_stored() && self.power_cut.is_ready(&sight.owner, cx.desk) {
            let request = Request::CutPower { witness, subject: subject(node) };
            self.power_cut.begin(cx.desk.submit(sight.owner.clone(), request, Class::Provider));
        }
    }

    fn restart(&mut self, sight: &Sight, cx: &mut Context) {
        if self.status.powered_on_at.is_none() {
            Arc::make_mut(&mut self.status).powered_on_at = Some(sight.now);
            self.published = self.status.clone();
            self.announcer.powering_on(cx.desk);
        }
        // A later leader that did not know of this would find a silent machine running, and power it off again. A cut
        // that is still under way must not land after it either.
        let Some((node, (witness, _))) = sight.node().and_then(|node| Some((node, cx.config.witness_for(node)?)))
        else {
            return;
        };
        if self.is_repair_stored() && !self.power_cut.is_busy() && self.power_on.is_ready(&sight.owner, cx.desk) {
            let request = Request::RestorePower { witness, subject: subject(node) };
            self.power_on.begin(cx.desk.submit(sight.owner.clone(), request, Class::Provider));
        }
    }

    fn is_repair_stored(&self) -> bool {
        let repair = |status: &Status| (status.repaired_at, status.powered_on_at);
        self.records.iter().all(|record| record.has_stored(|status| repair(status) == repair(&self.status)))
    }

    /// The final status is written with the record's closing.
    pub fn write_status(&mut self, sight: &Sight, cx: &mut Context) {
        self.write_status_for(&sight.owner, cx);
    }

    fn write_status_for(&mut self, owner: &Owner, cx: &mut Context) {
        let is_urgent = !self.is_repair_stored() || self.awaits_storing_its_turn();
        for record in self.records.iter_mut().filter(|_| !self.published.is_final()) {
            record.write(&self.published, is_urgent, owner, cx.desk);
        }
    }

    /// Returns whether anything waits for that write.
    pub fn status_written(
        &mut self,
        id: RequestId,
        result: Result<Reply, Fault>,
        owner: &Owner,
        cx: &mut Context,
    ) -> bool {
        self.records.iter_mut().any(|record| record.replied(id, result.as_ref().err(), cx.desk));
        self.write_status_for(owner, cx);
        self.status.is_final() || self.plan.power_off || self.plan.power_on || self.awaits_storing_its_turn()
    }

    pub fn provider_replied(
        &mut self,
        id: RequestId,
        request: &Request,
        result: Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        let (Request::CutPower { witness, .. } | Request::RestorePower { witness, .. }) = request else {
            return self.hooks.replied(id, request, result, cx);
        };
        self.power_cut.end(id, POWER_CUT_SPACING, cx.desk);
        self.power_on.end(id, POWER_ON_SPACING, cx.desk);
        if let Err(fault) = result {
            cx.desk.announce(Announcement::ProviderFailed {
                provider: cx.config.witnesses[*witness].name,
                problem: fault.message,
            });
        }
    }

    /// Announces that every record of the drain was deleted, or was closed by a command.
    pub fn cancelled(&self, closed_as: Option<Status>, cx: &mut Context) {
        if !self.status.is_final() {
            let ended = closed_as
                .unwrap_or_else(|| ledger::ended(Status::clone(&self.status), Ending::Deleted, cx.desk.now.wall));
            self.announcer.cancelled(&self.status, &ended, cx.desk);
        }
    }

    pub fn report(&self, cx: &Context) -> NodeReport {
        let turn = self.status.turn.clone().filter(Turn::is_running);
        let has_hook = self.records.iter().flat_map(|record| &record.view.notices).any(|notice| notice.hook.is_some());
        let notices = if has_hook { self.notices(cx) } else { Vec::new() };
        NodeReport {
            phase: self.status.phase.filter(|phase| !phase.is_final()),
            has_drain: true,
            application: self.plan.application.clone().filter(|_| !self.status.is_final()),
            // A node that is only cordoned for another notice has not used its turn yet.
            turn_phase: self.status.phase.filter(|_| turn.is_some() && !self.awaits_storing_its_turn()),
            turn,
            hook_since: hook::pending(&notices, &self.status.hooks).map(|notice| notice.time).min(),
            proven_off: false,
            awaits_return: self.plan.awaits_return && !self.status.is_final(),
            held_pod: self.status.held_pod().map(|blocked| blocked.message.clone()),
            pending_pods: self.status.pending_pods.clone().unwrap_or_default(),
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
