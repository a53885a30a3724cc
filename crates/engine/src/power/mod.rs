//! Power readings. Questions that come together share a call, and each answer adds to what is known of its witness.
//! `ec2_status` polls machines' health in the same way.
//!
//! It imports only `io`, `cache` and `effects`.

pub mod ec2_status;
mod quota;

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    proof::{
        Reading,
        binding::Bindings,
        trust::{RatedReading, Trust},
    },
    util::time::{Shift, Timestamp},
};

use self::quota::Quota;
use crate::{
    cache::{Cache, CachedNode},
    effects::{Effects, part::Part},
    io::{
        RequestId,
        announcement::{Announcement, EventReason, Severity},
        config::{EngineConfig, subject},
        reply::{Fault, Reply},
        request::ProviderRequest,
    },
};

/// How long a question waits for others to share its call.
const GATHER_FOR: Duration = Duration::from_millis(25);

/// Names one question, so that its asker can collect the answer.
pub type Ticket = u64;

#[derive(Default)]
pub struct Power {
    gathering: BTreeMap<(usize, String), (Duration, Vec<Asking>)>,
    sent: BTreeMap<RequestId, (usize, Vec<Asking>)>,
    /// By witness.
    quotas: BTreeMap<usize, Quota>,
    pub bindings: Bindings,
}

/// A question names the machine and the boot, so that one machine's answer cannot serve for another.
struct Asking {
    ticket: Ticket,
    asker: Part,
    known: CachedNode,
    asked_at: Timestamp,
    heartbeat: Option<Timestamp>,
}

impl Asking {
    /// When a quota runs short, a notice's question goes first, and one about a healthy node last.
    fn rank(&self) -> u8 {
        if matches!(self.asker, Part::Job(_)) {
            0
        } else if matches!(self.asker, Part::Node(_)) {
            1
        } else {
            2
        }
    }
}

/// `None` in place of a reading means that the witness gave no answer.
pub type Answered = (Part, Ticket, Option<RatedReading>);

impl Power {
    pub fn new(bindings: Bindings) -> Self {
        Self { bindings, ..Self::default() }
    }

    /// `None` if no witness knows the machine.
    pub fn ask(
        &mut self,
        known: &CachedNode,
        asker: Part,
        config: &EngineConfig,
        cache: &Cache,
        effects: &mut Effects,
    ) -> Option<Ticket> {
        let (batch, ticket) = (config.witness_for(&known.view)?, effects.outbox.new_id());
        let (asked_at, heartbeat) =
            (effects.now.wall, cache.heartbeats.of(&known.view.name, effects.now.wall).heartbeat);
        let (due, askings) =
            self.gathering.entry(batch).or_insert_with(|| (effects.now.steady + GATHER_FOR, Vec::new()));
        askings.push(Asking { ticket, asker, known: known.clone(), asked_at, heartbeat });
        effects.wake_at(&Part::Power, *due);
        Some(ticket)
    }

    pub fn send_gathered(&mut self, config: &EngineConfig, cache: &Cache, effects: &mut Effects) {
        let due = self.gathering.iter().filter(|(_, (at, _))| effects.reached(&Part::Power, *at));
        let mut due: Vec<_> =
            due.map(|(batch, (at, askings))| (askings.iter().map(Asking::rank).min(), *at, batch.clone())).collect();
        due.sort();
        for (_, _, batch @ (witness, _)) in due {
            let quota = config.witnesses[witness].abilities.reads_per_minute;
            let taken = quota.map(|most| self.quotas.entry(witness).or_default().take(most, effects.now.steady));
            if let Some(Err(next)) = taken {
                effects.wake_at(&Part::Power, next);
                continue;
            }
            let Some((_, mut askings)) = self.gathering.remove(&batch) else { continue };
            // A reading is proof for 10 s from when it was asked for, and must not spend those waiting for the quota.
            let now = effects.now.wall;
            for asking in askings.iter_mut().filter(|_| quota.is_some()) {
                if cache.heartbeats.of(&asking.known.view.name, now).heartbeat == asking.heartbeat {
                    asking.asked_at = now;
                }
            }
            let subjects = askings.iter().map(|asking| subject(&asking.known.view)).collect();
            let id = effects.call_provider(Part::Power, ProviderRequest::ReadPower { witness, subjects });
            self.sent.extend(id.map(|id| (id, (witness, askings))));
        }
    }

    pub fn replied(
        &mut self,
        id: RequestId,
        result: Result<Reply, Fault>,
        trust: &mut Trust,
        config: &EngineConfig,
        cache: &Cache,
        effects: &mut Effects,
    ) -> Vec<Answered> {
        let Some((witness, askings)) = self.sent.remove(&id) else { return Vec::new() };
        let (witness, now) = (&config.witnesses[witness], effects.now.wall);
        let mut reports = result.and_then(|reply| {
            if let Reply::PowerReports(all) = reply { Ok(all.into_iter()) } else { Err(Fault::wrong_reply()) }
        });
        // A failed reading of a healthy node shows in the witness's health instead.
        if let (Err(fault), true) = (&reports, askings.iter().any(|asking| asking.asker != Part::WitnessChecks)) {
            effects.announce(Announcement::ProviderFailed { provider: witness.name, problem: fault.message.clone() });
        }
        let answer = |Asking { ticket, asker, known, asked_at, heartbeat }| {
            let (node, name) = (cache.candidate(&known, now), &known.view.name);
            let mut report = match &mut reports {
                Ok(reports) => reports.next().unwrap_or_default(),
                Err(fault) => {
                    trust.note_failure(&node, &fault.message, asked_at);
                    return (asker, ticket, None);
                }
            };
            for at in report.started_at.iter_mut().chain(&mut report.stops_by) {
                *at = at.minus(cache.clocks.ahead_by(witness.name));
            }
            let others = cache.nodes().filter_map(CachedNode::live);
            if let Err(problem) = self.bindings.admit(&node, report.found_by, report.state, others) {
                trust.note_failure(&node, &problem, asked_at);
                return (asker, ticket, None);
            }
            let reading = Reading { report, witness: witness.kind, asked_at, heartbeat };
            let was_distrusted = trust.is_distrusted(name);
            let rated = trust.note(&node, reading, now);
            if trust.is_distrusted(name) && !was_distrusted {
                self.bindings.break_off(name);
                let message = format!(
                    "{} reports the machine off or absent while the node heartbeats, so its word will not free this \
                     node's pods; check the node's providerID or the fence device's wiring",
                    witness.name
                );
                let about = (name.as_str(), known.view.machine.node_uid.as_ref());
                effects.tell(about, None, Severity::Warning, EventReason::WitnessDistrusted, &message);
            }
            (asker, ticket, Some(rated))
        };
        askings.into_iter().map(answer).collect()
    }
}
