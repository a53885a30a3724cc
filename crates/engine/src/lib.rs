//! The whole controller as a synchronous state machine: facts and the time go in, and requests come out.
//!
//! A driver calls [`Engine::handle`] for each [`Input`], then [`Engine::poll`] until it gives no more [`Output`], and
//! sleeps until [`Engine::next_wake`]. `lifeboat-cluster` is the driver for Kubernetes, and the simulation in this
//! crate's tests is another. The same inputs always give the same outputs.
//!
//! The modules are listed in the order in which to read them. Each imports only those above it, and a test holds that.
//!
//! | Module | Does |
//! |---|---|
//! | `io` | Names everything that goes in and comes out |
//! | `cache` | Holds what every replica knows of the cluster |
//! | `effects` | Sends requests in order of urgency, sets timers and announces |
//! | `reads` | Makes each read once for all who want it |
//! | `replacements` | Remembers what has been tried for each pod that is being replaced first |
//! | `withdrawals` | Remembers the pods that are out of their Services, and restores those that stay |
//! | `power` | Reads machines' power and health |
//! | `fleet` | Holds what spans nodes: the brake, repairs and places in the queue |
//! | `context` | Lends all of the above to the parts below |
//! | `hooks` | Finds out whose a lifecycle hook is |
//! | `intake` | Takes each message to its node |
//! | `turns` | Keeps the queue of planned drains |
//! | `costs` | Follows the workloads that drains touch, and tells of the harm |
//! | `node` | Stores a node's notices, plans its drain and carries that out |
//! | `guard` | Answers other people's evictions, replaces the pods that it holds, and records that |
//! | `periodic` | Cleans up, and checks the witnesses |
//! | `leader` | Passes each input to the part that it concerns |

// A new request, reply or input must not compile until every place that handles them has a line for it.
#![deny(clippy::wildcard_enum_match_arm)]

mod cache;
mod context;
mod costs;
mod effects;
mod fleet;
mod guard;
mod hooks;
mod intake;
mod io;
mod leader;
mod node;
mod periodic;
mod power;
mod reads;
mod replacements;
mod turns;
mod withdrawals;

use std::{collections::VecDeque, time::Duration};

use lifeboat_core::{proof::trust::Trust, util::time::secs};
use lifeboat_provider::Disposition;

use crate::{
    cache::Cache,
    context::{Context, Shared},
    effects::{
        Effects,
        outbox::{Mode, Outbox},
    },
    fleet::Fleet,
    guard::reviewer::Reviewer,
    intake::early::Parked,
    leader::Leader,
    power::Power,
};

pub use self::{
    guard::review::{Review, ReviewStep},
    io::{
        Change, DeliveryId, Input, Now, Output, RequestId, Role,
        announcement::{
            About, Announcement, BlockedTurn, EventReason, Gauges, Handling, NodeProblem, Occasion, Severity,
        },
        config::{EngineConfig, WitnessConfig},
        reply::{Fault, FaultKind, Reply},
        request::{Holder, PodRef, ProviderRequest, RecordRef, Request, StatusChange, Watched},
        stored::{ClosedRecord, EarlyNotice, FinishingPod, HookLeftAlone, Notes, RecordView, Roll, SilentNode},
    },
};

const FORGET_EVERY: Duration = Duration::from_secs(10);

pub struct Engine {
    config: EngineConfig,
    cache: Cache,
    /// These two outlast a leadership, so that a replica which leads again need not learn them anew.
    trust: Trust,
    parked: Parked,
    reviewer: Reviewer,
    leading: Option<Box<(Leader, Shared, Effects)>>,
    /// What a standby has to say.
    outputs: VecDeque<Output>,
    last_id: RequestId,
    next_forgetting: Duration,
}

impl Engine {
    /// A standby, which only fills its cache.
    pub fn new(config: EngineConfig) -> Self {
        let (cache, trust, parked, reviewer, outputs) = Default::default();
        Self {
            config,
            cache,
            trust,
            parked,
            reviewer,
            leading: None,
            outputs,
            last_id: 0,
            next_forgetting: Duration::ZERO,
        }
    }

    /// Notes a fact. Nothing is planned until the next poll, so a burst of facts shares one plan.
    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Node(change) => self.cache.node_changed(change, now.wall),
            Input::Agent(change) => self.cache.agent_changed(change),
            Input::Record(change) => self.cache.record_changed(change, self.config.dry_run, now.wall),
            Input::Closed(change) => self.cache.closed_changed(change),
            Input::Heartbeat(node, heartbeat) => {
                if self.cache.heartbeats.observe(&node, heartbeat, now.wall) {
                    self.cache.changed.insert(node);
                }
            }
            Input::Renewal { sent_at, leader_guards } => {
                self.cache.heartbeats.watch_is_live(sent_at, now.wall);
                self.cache.leader_guards = leader_guards;
                self.lead(now, |leader, _, cx| leader.renewed(cx));
            }
            Input::Budget(change) => {
                self.cache.budget_changed(change);
                self.lead(now, |leader, _, cx| leader.budgets_changed(cx));
            }
            Input::Pause(pause) => {
                self.cache.pause = pause;
                self.lead(now, |leader, _, cx| leader.rules_changed(cx));
            }
            Input::Bindings(bindings) => self.cache.bindings = bindings,
            Input::Clock(provider, ahead_by) => self.cache.clocks.set(provider, ahead_by),
            Input::Policy(Ok(policy)) => {
                self.config.policy = *policy;
                self.lead(now, |leader, _, cx| {
                    let message = "the policy file has changed, and the new policy applies";
                    cx.effects.event(About::OwnLease, Severity::Normal, EventReason::PolicyReloaded, message);
                    leader.rules_changed(cx);
                });
            }
            Input::Policy(Err(problem)) => {
                let message = format!("the last good policy still applies: {problem}");
                let reason = EventReason::PolicyRefused;
                self.lead(now, |_, _, cx| cx.effects.event(About::OwnLease, Severity::Warning, reason, &message));
            }
            Input::Pods(watch, change) => drop(self.lead(now, |leader, _, cx| leader.pods_changed(watch, change, cx))),
            Input::Workload(watch, workload) => {
                self.lead(now, |leader, _, cx| leader.workload_changed(watch, *workload, cx));
            }
            Input::Reply(id, result) => drop(self.lead(now, |leader, _, cx| leader.replied(id, result, cx))),
            Input::Message(id, source, message) => {
                if self.lead(now, |leader, _, cx| leader.intake.deliver(id, source, *message, cx)).is_none() {
                    self.outputs.push_back(Output::Settle(id, Disposition::Keep));
                }
            }
            Input::Role(Role::Leader(notes)) => self.take_the_lead(*notes, now),
            Input::Role(Role::Leaving) => {
                self.lead(now, |leader, _, cx| {
                    cx.effects.outbox.prepare_to_leave();
                    leader.wake_all(cx);
                });
            }
            Input::Role(Role::Standby) => self.stand_by(),
        }
    }

    /// Plans the nodes that have changed or are due, and gives what may go out now.
    pub fn poll(&mut self, now: Now) -> Option<Output> {
        if now.steady >= self.next_forgetting {
            self.cache.forget_the_departed(now.wall);
            self.next_forgetting = now.steady + FORGET_EVERY;
        }
        let guards = self.config.guards && !self.config.dry_run;
        self.outputs.extend(self.cache.newly_drained.drain(..).filter(|_| guards).map(Output::Prefetch));
        let output = self.outputs.pop_front().or_else(|| self.lead(now, Leader::poll)?);
        self.cache.changed.clear();
        output
    }

    /// Takes the guard's review of an eviction one step further.
    pub fn review(&mut self, now: Now, review: &mut Review) -> ReviewStep {
        self.reviewer.next_step(review, &self.cache, &self.config, now.wall)
    }

    /// The steady time at which to poll again, if no input comes first.
    pub fn next_wake(&self) -> Option<Duration> {
        self.leading.as_ref()?.2.next_wake()
    }

    /// Whether a leader that is leaving has nothing left to write.
    pub fn is_quiet(&self) -> bool {
        self.leading.as_ref().is_none_or(|leading| leading.2.outbox.is_quiet())
    }

    /// How often a node has been planned in this leadership.
    pub fn plans(&self) -> u64 {
        self.leading.as_ref().map_or(0, |leading| leading.0.plans)
    }

    /// Has every node planned again at the next poll. That changes nothing, unless the wall clock has jumped.
    pub fn replan_all(&mut self, now: Now) {
        self.lead(now, |leader, _, cx| leader.wake_all(cx));
    }

    fn take_the_lead(&mut self, stored: Notes, now: Now) {
        self.stand_by();
        self.trust.inherit(stored.distrusted.clone());
        self.parked.inherit(&stored.early_notices);
        // The hooks that were left alone are not taken over, since this leader may have another policy.
        let notes = Notes {
            distrusted: stored.distrusted.clone(),
            early_notices: stored.early_notices.clone(),
            ..Notes::default()
        };
        let outbox = Outbox::new(if self.config.dry_run { Mode::DryRun } else { Mode::Live }, self.last_id);
        let fleet = Fleet::new(self.cache.pause.clone().filter(|pause| pause.holds(now.wall)));
        let power = Power::new(self.cache.bindings.clone());
        let shared = Shared { notes, fleet, power, ..Shared::default() };
        self.leading = Some(Box::new((Leader::default(), shared, Effects::new(outbox, now))));
        self.lead(now, |leader, parked, cx| *leader = Leader::start(stored, parked, cx));
    }

    fn stand_by(&mut self) {
        if let Some((leader, shared, mut effects)) = self.leading.take().map(|leading| *leading) {
            self.outputs.extend(leader.watches().chain(shared.reads.watches()).map(Output::StopWatch));
            self.last_id = effects.outbox.new_id();
        }
    }

    /// Runs `act` if this replica leads.
    fn lead<T>(&mut self, now: Now, act: impl FnOnce(&mut Leader, &mut Parked, &mut Context) -> T) -> Option<T> {
        let (leader, shared, effects) = self.leading.as_deref_mut()?;
        let expected = effects.now.wall.checked_add(now.steady.saturating_sub(effects.now.steady)).unwrap_or(now.wall);
        effects.now = now;
        let cx = &mut Context { config: &self.config, cache: &mut self.cache, trust: &mut self.trust, effects, shared };
        // Wake-ups for deadlines were worked out from the wall clock as it was.
        if now.wall.duration_since(expected).abs() > secs(1) {
            leader.wake_all(cx);
        }
        Some(act(leader, &mut self.parked, cx))
    }
}
