//! One drain in progress: it gathers a situation, plans, and carries the plan out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use lifeboat_api::{NodeDrain, receipts};
use lifeboat_core::{
    forecast::forecast,
    ledger,
    marks::{Claim, OUT_OF_SERVICE},
    node::Machine,
    notice::{self, Cause, Notice},
    order::Delay,
    plan::{self, Need, Plan, Situation},
    pod::BudgetView,
    policy::Action,
    status::{Ending, Fence, HookState, Phase, Status},
    text,
    time::{Shift, Timestamp, secs},
};
use tokio::sync::{mpsc, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    Sight,
    announce::Announcer,
    facts::{Answer, Inquiries},
    marking::Marking,
    pods::{Books, PodEvent, Pods},
    readings::Readings,
    status::StatusWriter,
};
use crate::{
    client::Failure,
    fleet::Standing,
    hooks::Keeper,
    power, records,
    term::{Term, spawn_until},
};

pub enum Input {
    Pod(PodEvent),
    Answer(Answer),
    Hook(HookState),
}

/// Runs a drain's background work, and carries the results back to it.
pub struct Tasks {
    pub term: Arc<Term>,
    pub inputs: mpsc::UnboundedSender<Input>,
    pub over: CancellationToken,
    writes: TaskTracker,
}

pub struct Drain {
    pub machine: Machine,
    pub status: Status,
    node: String,
    /// The open records for this boot, oldest first. They share the status.
    records: Vec<(Arc<NodeDrain>, StatusWriter)>,
    published: watch::Sender<Arc<Status>>,
    tasks: Tasks,
    inputs: mpsc::UnboundedReceiver<Input>,
    pending: Vec<Input>,
    budgets_changed: watch::Receiver<()>,
    announcer: Announcer,
    pods: Option<Pods>,
    inquiries: Inquiries,
    hooks: HashMap<String, watch::Sender<bool>>,
    plan: Plan,
    tainted_at: Option<Timestamp>,
    powered_off_at: Option<Timestamp>,
    _running: DropGuard,
}

pub struct Advanced {
    pub standing: Standing,
    pub wants_reading: bool,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = Input> + Send + 'static) {
        let (inputs, task) = (self.inputs.clone(), Box::pin(task));
        spawn_until(&self.over, async move { drop(inputs.send(task.await)) });
    }

    /// A write that has been sent is seen through, so that the clean-up comes after it.
    pub fn spawn_write(&self, task: impl Future<Output = Input> + Send + 'static) {
        let (inputs, task) = (self.inputs.clone(), Box::pin(task));
        self.term.spawn(self.writes.track_future(async move { drop(inputs.send(task.await)) }));
    }
}

impl Drain {
    pub fn new(term: &Arc<Term>, machine: Machine, record: Arc<NodeDrain>) -> Self {
        let mut status = Status { fence: None, ..record.status.clone().unwrap_or_default() };
        let published = watch::Sender::new(Arc::new(status.clone()));
        status.machine = record.spec.machine.is_none().then(|| machine.clone());
        let (node, over, (sender, inputs)) =
            (record.spec.node_name.clone(), term.over.child_token(), mpsc::unbounded_channel());
        let node_uid = term.cache.lock().known(&node).and_then(|known| known.view.machine.node_uid.clone());
        let mut drain = Self {
            announcer: Announcer::new(term, &node, node_uid.or(machine.node_uid.clone()), record.name_any(), &status),
            tasks: Tasks { term: term.clone(), inputs: sender, over: over.clone(), writes: TaskTracker::new() },
            budgets_changed: term.cache.budgets_changed.subscribe(),
            _running: over.drop_guard(),
            records: Vec::new(),
            pending: Vec::new(),
            pods: None,
            inquiries: Inquiries::default(),
            hooks: HashMap::new(),
            plan: Plan::idle(),
            tainted_at: None,
            powered_off_at: None,
            machine,
            status,
            node,
            published,
            inputs,
        };
        drain.join(record);
        drain
    }

    pub fn records(&self) -> Vec<Arc<NodeDrain>> {
        self.records.iter().map(|(record, _)| record.clone()).collect()
    }

    pub fn join(&mut self, record: Arc<NodeDrain>) {
        if record.spec.machine.is_none() {
            self.status.machine.get_or_insert_with(|| self.machine.clone());
        }
        let writer = StatusWriter::new(&self.tasks.term, &record, self.published.subscribe());
        self.records.push((record, writer));
    }

    /// Takes in a newer copy of a record, and returns whether it is one of this drain's.
    pub fn refresh(&mut self, record: &Arc<NodeDrain>) -> bool {
        let own = self.records.iter_mut().find(|(own, _)| own.metadata.uid == record.metadata.uid);
        own.map(|(own, _)| *own = record.clone()).is_some()
    }

    pub fn forget(&mut self, record: &NodeDrain) {
        self.records.retain(|(own, _)| own.metadata.uid != record.metadata.uid);
    }

    pub fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for notice in self.records.iter().flat_map(|(record, _)| record.notices()) {
            // A dry run neither holds nor completes a hook.
            let hook = notice
                .hook
                .clone()
                .filter(|_| self.tasks.term.providers.hooks.is_some() && !self.tasks.term.config.dry_run);
            notice::merge(&mut notices, Notice { hook, ..notice });
        }
        notices
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.records
            .iter()
            .filter_map(|(record, _)| record.status.as_ref()?.fence.as_ref())
            .max_by_key(|fence| fence.at)
    }

    pub fn action(&self) -> Option<Action> {
        self.plan.order.as_ref().map(|order| order.settings.action)
    }

    pub fn pause(&mut self) {
        self.pods.iter_mut().for_each(Pods::pause);
    }

    pub async fn flush(&self) -> Result<(), Failure> {
        for (_, writer) in &self.records {
            writer.flush().await?;
        }
        Ok(())
    }

    pub async fn cancel(self) {
        if !self.status.is_final() {
            self.announcer.cancelled(&self.status, &records::ended(self.status.clone(), Ending::Deleted));
        }
        self.stop().await;
    }

    pub async fn stop(self) {
        self.tasks.over.cancel();
        self.tasks.writes.close();
        self.tasks.writes.wait().await;
    }

    /// Waits for a reason to plan again, and returns whether it is one that must not wait.
    pub async fn changed(drain: Option<&mut Self>) -> bool {
        let Some(drain) = drain else { return std::future::pending().await };
        let wait = drain.plan.wake_at.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        tokio::select! {
            Some(input) = drain.inputs.recv() => {
                let listed = drain.pods.as_ref().is_some_and(|pods| pods.listed);
                let routine = listed && matches!(input, Input::Pod(_));
                drain.pending.push(input);
                !routine
            }
            _ = drain.budgets_changed.changed(), if drain.plan.needs.contains(&Need::BudgetChanges) => false,
            () = tokio::time::sleep(wait.unwrap_or(Duration::MAX).min(Duration::from_secs(3600))) => true,
        }
    }

    pub async fn advance(&mut self, sight: &Sight, readings: &mut Readings, marking: &mut Marking) -> Advanced {
        if !self.status.is_final() {
            self.take_inputs(sight);
            let (notices, budgets) = (self.notices(), self.budgets());
            self.replan(sight, &notices, &budgets, readings);
            if self.plan.needs.contains(&Need::ReadingNow) {
                readings.hurry();
            }
            self.gather();
            if !self.tasks.term.config.dry_run {
                self.carry_out(sight, &notices, &budgets, marking).await;
            }
        }
        let waiting = self.plan.waiting.as_ref().filter(|waiting| waiting.reason == Delay::Turn);
        let standing = Standing {
            phase: self.status.phase,
            in_maintenance: self.plan.cause == Some(Cause::Maintenance) && self.plan.phase == Phase::Draining,
            awaits_turn: waiting.and_then(|waiting| waiting.deadline),
            proven_off: false,
        };
        Advanced { standing, wants_reading: self.plan.needs.contains(&Need::Reading) }
    }

    fn take_inputs(&mut self, sight: &Sight) {
        let node_gone = sight.known.as_ref().is_none_or(|known| known.deleted_at.is_some());
        let machine_gone = self.plan.machine_gone || sight.pulse.silent || node_gone;
        let queued = std::iter::from_fn(|| self.inputs.try_recv().ok());
        for input in std::mem::take(&mut self.pending).into_iter().chain(queued) {
            match (input, &mut self.pods) {
                (Input::Pod(event), Some(pods)) => {
                    pods.take(
                        event,
                        &mut Books { status: &mut self.status, announcer: &mut self.announcer, machine_gone },
                    );
                }
                (Input::Pod(_), None) => {}
                (Input::Answer(answer), pods) => {
                    if let (Answer::FreshPods(Some(leaving)), Some(pods)) = (&answer, pods) {
                        pods.seen_since_cordon |=
                            leaving.iter().all(|uid| pods.views.iter().any(|pod| pod.uid == *uid));
                    }
                    self.inquiries.take(answer);
                }
                (Input::Hook(state), _) => {
                    match self.status.hooks.iter_mut().find(|hook| hook.notice == state.notice) {
                        Some(known) => *known = state,
                        None => self.status.hooks.push(state),
                    }
                }
            }
        }
    }

    /// The budgets that cover a pod that has not been asked to stop.
    fn budgets(&mut self) -> Vec<BudgetView> {
        self.budgets_changed.mark_unchanged();
        let state = self.tasks.term.cache.lock();
        let mut covering: Vec<&BudgetView> = Vec::new();
        for pod in self.pods.iter().flat_map(|pods| &pods.views).filter(|pod| pod.termination.is_none()) {
            for budget in state.budgets.get(&pod.namespace).into_iter().flatten() {
                if !covering.iter().any(|known| std::ptr::eq(*known, budget)) && budget.covers(pod) {
                    covering.push(budget);
                }
            }
        }
        covering.into_iter().cloned().collect()
    }

    fn replan(&mut self, sight: &Sight, notices: &[Notice], budgets: &[BudgetView], readings: &Readings) {
        let (term, now) = (&self.tasks.term, sight.now);
        let node = sight.known.as_ref().and_then(|known| known.live());
        let tainted = node.is_some_and(|node| node.has_taint(OUT_OF_SERVICE));
        self.tainted_at = tainted.then(|| self.tainted_at.unwrap_or(now));
        self.inquiries.update_victims(term, &self.node);
        let (no_labels, no_attempts) = Default::default();
        let own_pod = term.config.pod_name.clone().map(|name| (term.config.namespace.clone(), name));
        let pods = self.pods.as_ref().filter(|pods| pods.listed);
        let situation = Situation {
            now,
            policy: &term.config.policy,
            machine: &self.machine,
            notices,
            status: &self.status,
            node,
            labels: sight.known.as_ref().map_or(&no_labels, |known| &known.view.labels),
            pulse: sight.pulse,
            reading: readings.latest(),
            fence: self.fence(),
            tainted_at: self.tainted_at,
            clearance: term.clearance(&self.node),
            pods: pods.map(|pods| pods.views.as_slice()),
            pods_seen_since_cordon: pods.is_some_and(|pods| pods.seen_since_cordon),
            volumes_detached: self.inquiries.volumes_detached,
            budgets,
            facts: self.inquiries.facts(),
            attempts: pods.map_or(&no_attempts, |pods| &pods.attempts),
            own_pod: own_pod.as_ref(),
        };
        let (plan, forecasts) =
            if term.config.dry_run { forecast(&situation) } else { (plan::plan(&situation), Vec::new()) };
        let informed = situation.is_informed(&plan);
        self.plan = plan;
        ledger::record_plan(&mut self.status, &self.plan, pods.map_or(&[], |pods| &pods.views), now);
        if term.config.dry_run && self.plan.order.is_some() && self.plan.ending.is_none() && informed {
            self.status = records::ended(std::mem::take(&mut self.status), Ending::DryRun);
            for entry in &mut self.status.pods {
                let forecast = forecasts.iter().find(|forecast| forecast.uid == entry.uid);
                entry.reason = forecast.map(|forecast| forecast.course.clone()).unwrap_or_default();
            }
            self.status.message =
                format!("dry run: would cordon the node and move {}", text::count(forecasts.len(), "pod"));
        }
        let before = self.published.borrow().clone();
        if *before != self.status {
            let leading = notices.iter().find(|notice| Some(notice.cause) == self.status.cause);
            self.announcer.progressed(&before, &self.status, &self.plan, leading.map_or("", |notice| &notice.summary));
            self.published.send_replace(Arc::new(self.status.clone()));
        }
    }

    fn gather(&mut self) {
        if !self.plan.needs.contains(&Need::Pods) {
            self.pods = None;
        } else if self.pods.is_none() {
            self.pods = Some(Pods::watch(&self.tasks, &self.node));
        }
        let pods = self.pods.as_ref().map_or(&[][..], |pods| &pods.views);
        self.inquiries.pursue(&self.tasks, &self.node, &self.plan.needs, pods);
    }

    async fn carry_out(&mut self, sight: &Sight, notices: &[Notice], budgets: &[BudgetView], marking: &mut Marking) {
        let (term, node) = (self.tasks.term.clone(), sight.known.as_ref().and_then(|known| known.live()));
        if self.plan.ending.is_some() {
            return self.pause();
        }
        let acting = self.records.iter().map(|(record, _)| record);
        // The receipts go with the name of the record that holds the notices.
        let named = acting.clone().find(|record| record.is_managed()).or(acting.clone().next());
        match (self.plan.marks, node, named) {
            (Some(wanted), Some(node), Some(record)) => {
                let receipts = if record.is_managed() { receipts::of(&record.spec.notices) } else { String::new() };
                marking.apply(&term, node, &Claim { record: record.name_any(), receipts, wanted }, self.plan.deadline);
            }
            (Some(_), ..) => marking.stop_holding(),
            (None, ..) => marking.undo(&term, &self.node, sight),
        }
        if let Some(pods) = &mut self.pods {
            pods.submit(&self.tasks, &self.node, &self.plan, budgets, node.is_none_or(|node| node.is_victim()));
        }
        if self.plan.order.is_some() {
            self.keep_hooks(notices);
        }
        if self.plan.power_off
            && let Some(node) = node
        {
            Box::pin(self.power_off(&node.machine, sight.now)).await;
        }
    }

    fn keep_hooks(&mut self, notices: &[Notice]) {
        for notice in notices
            .iter()
            .filter(|notice| notice.hook.is_some() && !self.hooks.contains_key(&notice.id))
            .collect::<Vec<_>>()
        {
            let earlier = self.status.hooks.iter().find(|hook| hook.notice == notice.id);
            let Some(keeper) = Keeper::new(&self.tasks.term, notice, earlier) else { continue };
            let (complete, inputs) = (watch::Sender::new(false), self.tasks.inputs.clone());
            spawn_until(
                &self.tasks.over,
                keeper.run(complete.subscribe(), move |state| drop(inputs.send(Input::Hook(state)))),
            );
            self.hooks.insert(notice.id.clone(), complete);
        }
        for complete in self.hooks.values() {
            complete
                .send_if_modified(|now| std::mem::replace(now, self.plan.complete_hooks) != self.plan.complete_hooks);
        }
    }

    async fn power_off(&mut self, machine: &Machine, now: Timestamp) {
        let (term, subject) = (self.tasks.term.clone(), power::subject(&self.node, machine));
        let Some(provider) = term.power_for(&subject).map(|(provider, _)| provider.clone()) else { return };
        if self.powered_off_at.is_some_and(|at| now < at.plus(secs(30))) {
            return;
        }
        if self.status.repaired_at.is_none() {
            if !term.claim_repair(now) {
                return;
            }
            self.status.repaired_at = Some(now);
            self.published.send_replace(Arc::new(self.status.clone()));
            self.announcer.powering_off();
        }
        // The repair counts against the cap, for any later leader too, before the machine is touched.
        if self.flush().await.is_ok() && term.leadership.holds() {
            self.powered_off_at = Some(now);
            spawn_until(&self.tasks.over, async move {
                if let Err(error) = provider.turn_off(&subject).await {
                    term.provider_failed(provider.name(), &error);
                }
            });
        }
    }
}
