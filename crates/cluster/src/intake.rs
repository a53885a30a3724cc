//! From a decoded message to a record: find the node, make sure that the notice is about its present boot, and store it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use lifeboat_core::{
    node::Machine,
    notice::{Cause, Notice},
    policy::{Action, Truth},
    proof::{self, Reading},
    text,
    time::{SignedDuration, Timestamp, secs},
};
use lifeboat_provider::{
    Disposition, Error, Inbox,
    message::{Message, Signal, Undecodable},
};

use crate::{cache::Known, power, term::Term, worker::Offer};

/// No machine stops, starts and rejoins unseen within this time.
const FRESH_FOR: SignedDuration = secs(120);
/// A launch hook's message is put back for this long at most.
const LAUNCH_PATIENCE: SignedDuration = secs(3600);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// What became of a notice. The names are metric label values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Recorded,
    Duplicate,
    /// Its machine has no Node here.
    Foreign,
    /// It concerns an earlier boot, or a machine that is already dealt with.
    Stale,
    Ignored,
    Undecodable,
    /// Its hook was completed without a drain.
    Completed,
    /// It stays in the queue.
    Deferred,
}

impl Handling {
    pub const ALL: [Self; 8] = [
        Self::Recorded,
        Self::Duplicate,
        Self::Foreign,
        Self::Stale,
        Self::Ignored,
        Self::Undecodable,
        Self::Completed,
        Self::Deferred,
    ];
}

pub struct Intake {
    term: Arc<Term>,
    source: &'static str,
}

impl Intake {
    pub fn new(term: &Arc<Term>, source: &'static str) -> Self {
        Self { term: term.clone(), source }
    }

    fn counted(&self, handling: Handling) -> Handling {
        self.term.metrics.notice(self.source, handling, None);
        handling
    }
}

#[async_trait]
impl Inbox for Intake {
    async fn deliver(&self, message: Result<Message, Undecodable>) -> Disposition {
        let source = self.source;
        let handlings = match message {
            Ok(Message::Signals(signals)) => {
                join_all(signals.into_iter().map(|signal| self.term.take_in(signal, Timestamp::now()))).await
            }
            Ok(Message::Launch { hook, time, joins_cluster }) => {
                let expired = Timestamp::now().duration_since(time) > LAUNCH_PATIENCE;
                let handling = if expired { Handling::Stale } else { self.term.launched(&hook, joins_cluster).await };
                if handling != Handling::Deferred {
                    tracing::info!(source, instance = hook.instance, result = ?handling, "launch hook");
                }
                vec![self.counted(handling)]
            }
            Ok(Message::Ignored(reason)) => {
                tracing::info!(source, reason = text::line(&reason, 200), "ignored a message");
                vec![self.counted(Handling::Ignored)]
            }
            Err(reason) => {
                tracing::warn!(source, reason = reason.to_string(), "dropped a message that cannot be decoded");
                vec![self.counted(Handling::Undecodable)]
            }
        };
        if handlings.contains(&Handling::Deferred) { Disposition::Keep } else { Disposition::Acknowledge }
    }

    fn polled(&self, result: Result<(), Error>) {
        self.term.metrics.polled(self.source, result.is_ok());
        self.term.reports.provider(self.source, result);
    }
}

impl Term {
    /// Offers again the notices that came before their Node.
    pub fn unpark(self: &Arc<Self>) {
        let state = self.cache.lock();
        let has_node = |signal: &Signal| state.find(&signal.target).is_some_and(|known| !names_another(known, signal));
        for (since, signal) in self.parked.lock().claim(Timestamp::now(), has_node) {
            let term = self.clone();
            self.spawn(async move {
                if term.take_in(signal.clone(), since).await == Handling::Deferred {
                    term.parked.lock().park(signal, since);
                }
            });
        }
    }

    async fn take_in(self: &Arc<Self>, signal: Signal, received: Timestamp) -> Handling {
        let known = self.cache.lock().find(&signal.target).cloned();
        let handling = match &known {
            Some(known) => Box::pin(self.place(known, &signal)).await,
            None if !self.cache.lock().pulses.is_live(Timestamp::now()) => Handling::Deferred,
            None => match &signal.notice.hook {
                Some(hook) => Box::pin(self.complete_if_tagged(hook)).await,
                None => Handling::Foreign,
            },
        };
        let Notice { source, cause, time, withdrawn, .. } = &signal.notice;
        let node = known.as_ref().map(|known| known.view.name.as_str());
        let why = (handling == Handling::Foreign).then_some("no Node of this cluster is that machine");
        tracing::info!(source, target = ?signal.target, node, %cause, withdrawn, result = ?handling, why, "notice");
        self.metrics.notice(source, handling, Some(*time));
        if handling == Handling::Foreign {
            self.parked.lock().park(signal, received);
        }
        handling
    }

    async fn place(self: &Arc<Self>, known: &Known, signal: &Signal) -> Handling {
        let (node, mut notice) = (&known.view, signal.notice.clone());
        let settings = self.config.policy.settings(notice.cause, &node.labels);
        let inert = notice.withdrawn || notice.drill;
        if settings.action == Action::Ignore && !inert {
            return Handling::Ignored;
        }
        let cordons_now =
            !inert && settings.action >= Action::Cordon && settings.lead.is_none() && !self.config.dry_run;
        let hold = cordons_now.then(|| self.gate.hold_for(&node.name));
        let Ok(reading) = (if inert { Ok(None) } else { self.check(known, signal).await }) else {
            return Handling::Deferred;
        };
        let mut machine = node.machine.clone();
        if let Some(report) = reading.as_ref().map(|reading| &reading.report) {
            let earlier = proof::predates(&notice, report);
            if earlier && !proof::ends_a_named_boot(&notice) {
                return Handling::Stale;
            } else if earlier {
                let start = report.started_at.unwrap_or_else(Timestamp::now);
                if self.cache.lock().pulse(&node.name).heartbeat >= Some(start) {
                    let (provider_id, instance_id) = (machine.provider_id, notice.instance_id.clone());
                    machine = Machine { provider_id, instance_id, replaced_at: Some(start), ..Machine::default() };
                }
            } else if names_another(known, signal) {
                // Either the machine is gone, or it is a newcomer whose Node is yet to come.
                return Handling::Foreign;
            } else if signal.unless_it_migrates && report.live_migrates {
                return Handling::Ignored;
            } else if report.spot {
                notice.deadline = signal.spot_deadline.or(notice.deadline);
            }
        } else if names_another(known, signal) {
            return Handling::Foreign;
        }
        self.workers.offer(self, &node.name, Offer { notice, machine, reading, hold }).await
    }

    /// Asks the cloud which boot a notice is about, unless it is a fresh spot warning.
    async fn check(self: &Arc<Self>, known: &Known, signal: &Signal) -> Result<Option<Reading>, ()> {
        let (node, notice) = (&known.view, &signal.notice);
        let became_ready = node.ready.since.filter(|_| node.ready.status == Truth::True);
        let in_doubt = Timestamp::now().duration_since(notice.time) >= FRESH_FOR
            || became_ready.max(known.rebooted_at) > Some(notice.time)
            || signal.unless_it_migrates
            || names_another(known, signal);
        let subject = power::subject(&node.name, &node.machine);
        let urgent = notice.cause == Cause::Interruption && notice.instance_id.is_none();
        if (urgent && !in_doubt) || self.power_for(&subject).is_none() {
            return Ok(None);
        }
        match tokio::time::timeout(CHECK_TIMEOUT, self.read_power(subject)).await {
            Ok(Ok(reading)) => Ok(Some(reading)),
            _ if in_doubt => Err(()),
            _ => Ok(None),
        }
    }
}

/// The notice and the Node both carry an instance id, and they differ.
fn names_another(known: &Known, signal: &Signal) -> bool {
    known
        .view
        .machine
        .instance_id
        .as_ref()
        .zip(signal.notice.instance_id.as_ref())
        .is_some_and(|(ours, named)| ours != named)
}
