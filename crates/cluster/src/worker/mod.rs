//! One task per node that needs attention. It alone writes that node's records and marks, so their order is its order.

mod announce;
mod drain;
mod facts;
mod marking;
mod pods;
mod readings;
mod recording;
mod registry;
mod status;

use std::{sync::Arc, time::Duration};

use lifeboat_core::{
    marks,
    node::Machine,
    notice::{Cause, Notice},
    policy::Action,
    proof::{Evidence, Finding, PowerState, Reading},
    pulse::Pulse,
    signals,
    status::Status,
    time::Timestamp,
};
pub use registry::Workers;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep_until},
};

use self::{drain::Drain, marking::Marking, readings::Readings};
use crate::{
    cache::Known,
    client::Failure,
    fleet::Standing,
    gate::{Class, Hold},
    intake::Handling,
    objects::Pod,
    power, release,
    term::Term,
};

/// The least time between two plans that pod events alone cause. It lets a burst of them share one plan.
const PLAN_SPACING: Duration = Duration::from_millis(50);

/// A notice to store.
pub struct Offer {
    pub notice: Notice,
    pub machine: Machine,
    pub reading: Option<Reading>,
    pub hold: Option<Hold>,
}

enum Request {
    Store(Box<Offer>, oneshot::Sender<Handling>),
    /// The node may have a detached pod.
    Tidy,
}

struct Worker {
    term: Arc<Term>,
    name: String,
    drain: Option<Box<Drain>>,
    marking: Marking,
    readings: Readings,
    /// The heartbeat after which the machine went and left no pod behind.
    left_nothing: Option<Option<Timestamp>>,
    proven_off: bool,
}

/// The node as the cache has it at one moment.
struct Sight {
    now: Timestamp,
    known: Option<Known>,
    pulse: Pulse,
}

impl Worker {
    async fn run(term: Arc<Term>, name: String, wake: Arc<Notify>, mut requests: mpsc::UnboundedReceiver<Request>) {
        let (marking, readings) = (Marking::new(&wake), Readings::new(&wake));
        let mut worker = Self { term, name, drain: None, marking, readings, left_nothing: None, proven_off: false };
        loop {
            while let Ok(request) = requests.try_recv() {
                worker.serve(request).await;
            }
            if let Err(failure) = worker.reconcile().await {
                worker.term.reports.complain("record", failure);
            }
            if worker.is_done() && worker.term.workers.retire(&worker.name, &requests) {
                return worker.term.set_standing(&worker.name, None);
            }
            let planned_at = Instant::now();
            let urgent = tokio::select! {
                Some(request) = requests.recv() => {
                    worker.serve(request).await;
                    true
                }
                () = wake.notified() => true,
                urgent = Drain::changed(worker.drain.as_deref_mut()) => urgent,
            };
            if !urgent {
                sleep_until(planned_at + PLAN_SPACING).await;
            }
        }
    }

    async fn serve(&mut self, request: Request) {
        match request {
            Request::Tidy => self.marking.suspect_strays(),
            Request::Store(offer, reply) => {
                let Offer { notice, machine, reading, hold } = *offer;
                self.marking.hold(hold);
                self.readings.prompt(reading);
                let stored = Box::pin(self.store(notice, machine)).await;
                let _ = reply.send(stored.unwrap_or_else(|failure| {
                    self.term.reports.complain("record", failure);
                    Handling::Deferred
                }));
            }
        }
    }

    fn look(&self) -> Sight {
        let (state, now) = (self.term.cache.lock(), Timestamp::now());
        Sight { now, known: state.known(&self.name).cloned(), pulse: state.pulses.of(&self.name, now) }
    }

    async fn reconcile(&mut self) -> Result<(), Failure> {
        self.readings.collect();
        Box::pin(self.follow_records()).await?;
        // A signal that cannot be stored must not hold up the drain that is under way.
        let raised = Box::pin(self.raise_signals()).await;
        let sight = self.look();
        let term = self.term.clone();
        let mut wants_reading = sight.pulse.silent || sight.known.as_ref().is_some_and(|k| k.deleted_at.is_some());
        let mut standing = Standing::default();
        if let Some(drain) = &mut self.drain {
            let outcome = drain.advance(&sight, &mut self.readings, &mut self.marking).await;
            (standing, wants_reading) = (outcome.standing, wants_reading || outcome.wants_reading);
            if drain.status.is_final() {
                Box::pin(self.close_drain()).await?;
                standing = Standing::default();
            }
        }
        if self.drain.is_none() && term.cache.lock().open(&self.name).is_empty() {
            self.marking.undo(&term, &self.name, &self.look());
        }
        let machine = sight.known.as_ref().map(|known| &known.view.machine);
        let machine = machine.or(self.drain.as_ref().map(|drain| &drain.machine));
        let wanted = wants_reading && (self.drain.is_some() || self.left_nothing != Some(sight.pulse.heartbeat));
        self.readings.keep_up(&term, machine.filter(|_| wanted).map(|machine| power::subject(&self.name, machine)));
        term.set_standing(&self.name, Some(Standing { proven_off: self.proven_off, ..standing }));
        raised
    }

    /// Stores the notices that the Node and its silence give, and withdraws those that have ceased.
    async fn raise_signals(&mut self) -> Result<(), Failure> {
        let sight = self.look();
        let Some(known) = &sight.known else { return Ok(()) };
        let (term, node, drain) = (self.term.clone(), &known.view, self.drain.as_deref());
        if drain.is_some_and(|drain| !drain.machine.is_same_boot(&node.machine) || drain.status.is_final()) {
            return Ok(());
        }
        let recorded = drain.map(Drain::notices).unwrap_or_default();
        let evidence = Evidence {
            machine: &node.machine,
            notices: &recorded,
            status: &drain
                .map(|drain| Status { proof: drain.status.proof.clone(), ..Status::default() })
                .unwrap_or_default(),
            pulse: sight.pulse,
            node_exists: known.deleted_at.is_none(),
            reading: self.readings.latest(),
            fence: drain.and_then(Drain::fence),
        };
        let proof = evidence.proof(sight.now);
        self.proven_off = proof.is_some();
        let draining = drain.is_some_and(|drain| drain.action() == Some(Action::Drain));
        let dead = match proof {
            _ if marks::is_laid_to_rest(node, sight.pulse.heartbeat) => false,
            Some(_) if draining => false,
            Some(proof) if known.deleted_at.is_some() || proof.finding == Finding::Replaced => {
                self.has_pods_left(sight.pulse).await?
            }
            Some(_) => true,
            None => {
                known.deleted_at.is_none()
                    && signals::is_given_up(node, sight.pulse, &term.config.policy, sight.now)
                    && !term.clearance(&self.name).braked
            }
        };
        let mut changes = signals::changes(node, sight.pulse, &term.config.policy, dead, &recorded, sight.now);
        // What a deleted Node last said is no news.
        changes.retain(|notice| known.deleted_at.is_none() || notice.cause == Cause::Unreachable);
        for notice in changes {
            let (source, time) = (notice.source.clone(), notice.time);
            if self.store(notice, node.machine.clone()).await? == Handling::Recorded {
                term.metrics.notice(&source, Handling::Recorded, Some(time));
                self.follow_records().await?;
            }
        }
        Ok(())
    }

    /// The machine is gone and its pods with it. The cloud goes on sending news of it, which is worth no record.
    async fn is_past_caring(&mut self) -> Result<bool, Failure> {
        let Sight { known: Some(known), pulse, .. } = self.look() else { return Ok(false) };
        let is_off = |reading: &Reading| matches!(reading.report.state, PowerState::Stopped | PowerState::Destroyed);
        let at_rest =
            marks::is_laid_to_rest(&known.view, pulse.heartbeat) && self.readings.latest().is_some_and(is_off);
        Ok(at_rest || (known.deleted_at.is_some() && !self.has_pods_left(pulse).await?))
    }

    /// A machine whose Node is gone deserves a record only if it left pods behind.
    async fn has_pods_left(&mut self, pulse: Pulse) -> Result<bool, Failure> {
        if self.left_nothing == Some(pulse.heartbeat) {
            return Ok(false);
        }
        let (kube, params) = (&self.term.kube, release::on_node(&self.name).match_any());
        let api = kube.all();
        let left = kube.list(&api, params, |pod: Pod| (!pod.view().stays()).then_some(()));
        let any = !self.term.gate.run(Class::Read, left).await?.is_empty();
        self.left_nothing = (!any).then_some(pulse.heartbeat);
        Ok(any)
    }

    fn is_done(&self) -> bool {
        self.drain.is_none()
            && self.marking.is_idle()
            && !self.term.needs_attention(&self.term.cache.lock(), &self.name, Timestamp::now())
    }
}
