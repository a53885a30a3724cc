//! All that exists only while this replica leads. It passes each input to the part that it concerns, and runs the parts
//! that are due.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    model::{agent::AgentProblem, node::NodeView, pod::PodView, receipts, workload::WorkloadState},
    plan::PodStep,
    util::time::Timestamp,
};

use crate::{
    cache::{Cache, CachedNode},
    context::Context,
    costs::Costs,
    effects::{outbox::Submitted, part::Part},
    guard::held::Guard,
    hooks,
    intake::{Intake, Placed, early::Parked},
    io::{
        Change, Now, Output, RequestId,
        announcement::{Announcement, Gauges, NodeProblem},
        reply::{Fault, FaultKind, Reply},
        request::Request,
        stored::Notes,
    },
    node::{self, Node},
    periodic::{
        bindings::BindingStore,
        notes::NoteStore,
        retention::Retention,
        strays::{Found, Strays},
        witness_checks::WitnessChecks,
    },
    turns::Turns,
};

/// The fleet is reviewed after each renewal of the Lease, which is when silence grows, and this often without one.
const REVIEW_EVERY: Duration = Duration::from_millis(1500);
/// All the notes must fit into one annotation.
const MOST_DISTRUSTED_NOTED: usize = 1000;
const MOST_SILENT_NOTED: usize = 100;

#[derive(Default)]
pub struct Leader {
    nodes: BTreeMap<String, Node>,
    pub intake: Intake,
    retention: Retention,
    strays: Strays,
    bindings: BindingStore,
    guard: Guard,
    costs: Costs,
    witness_checks: WitnessChecks,
    turns: Turns,
    /// The node of each pod watch.
    watches: BTreeMap<RequestId, String>,
    next_review: Duration,
    gauges: Gauges,
    notes: NoteStore,
    pub plans: u64,
}

impl Leader {
    pub fn start(stored_notes: Notes, parked: &mut Parked, cx: &mut Context) -> Self {
        let mut leader = Self {
            guard: Guard::start(cx),
            costs: Costs::start(cx),
            bindings: BindingStore::new(cx.cache.bindings.clone()),
            notes: NoteStore::new(stored_notes),
            ..Self::default()
        };
        // A signal whose drain was cancelled may have ceased while no leader watched.
        let digests = cx.cache.all_closed().map(|closed| &closed.digest).filter(|it| cx.cache.node(&it.node).is_some());
        let standing = digests.filter(|digest| receipts::has_standing(&digest.receipts));
        for name in standing.map(|digest| digest.node.clone()).collect::<Vec<_>>() {
            leader.attend(&name, cx);
        }
        // The brake must be known before any node is planned.
        leader.review(parked, cx);
        for part in [Part::Retention, Part::WitnessChecks, Part::Strays] {
            cx.effects.wake_now(&part);
        }
        leader
    }

    pub fn renewed(&mut self, cx: &mut Context) {
        // A message that comes a second time changes no notes, so no write would answer it.
        self.intake.notes_stored(&self.notes.stored, cx);
        self.review_now(cx);
    }

    /// The policy or the pause has changed, which can bear on every node.
    pub fn rules_changed(&mut self, cx: &mut Context) {
        self.wake_all(cx);
        self.review_now(cx);
    }

    fn review_now(&mut self, cx: &mut Context) {
        self.next_review = cx.effects.now.steady;
        cx.effects.wake_now(&Part::FleetReview);
    }

    pub fn budgets_changed(&self, cx: &mut Context) {
        self.nodes.values().for_each(|node| node.budgets_changed(cx));
        self.guard.budgets_changed(cx);
    }

    pub fn pods_changed(&mut self, watch: RequestId, change: Change<PodView>, cx: &mut Context) {
        if self.guard.watch() == Some(watch) {
            self.guard.pods_changed(change, cx);
        } else if let Some(node) = self.watches.get(&watch).and_then(|name| self.nodes.get_mut(name)) {
            node.pods_changed(watch, change, cx);
        } else {
            self.guard.records.pods_changed(watch, change, cx);
        }
    }

    pub fn workload_changed(&mut self, watch: RequestId, workload: WorkloadState, cx: &mut Context) {
        if let Some(key) = cx.shared.reads.workload_of(watch).cloned() {
            self.costs.workload_changed(&key, &workload, cx);
        }
        cx.shared.reads.workload_changed(watch, workload, cx.effects);
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        let Some(Submitted { part, request, .. }) =
            cx.effects.outbox.answered(id, result.as_ref().err(), cx.effects.now.steady)
        else {
            return;
        };
        cx.shared.withdrawals.replied(&request, &result, cx.effects);
        match part {
            Part::Node(name) => {
                if let Some(node) = self.nodes.get_mut(&name) {
                    node.replied(id, &request, result, cx);
                }
                self.pass_on_handled(&name, cx);
            }
            Part::Job(job) => self.intake.replied(job, &request, result, cx),
            Part::Reads => cx.shared.reads.replied(&request, result, cx.effects),
            Part::Instances => {
                if let Err(fault) = &result {
                    hooks::tell_failed(fault, cx);
                }
                cx.shared.instances.replied(id, result, cx.effects);
            }
            Part::Power => self.power_replied(id, result, cx),
            Part::Turns => self.turns.replied(id, result, cx),
            Part::Ec2Status => {
                cx.shared.statuses.replied(id, result, cx.cache, cx.effects);
                // The brake must know of all the failing machines before any of their nodes is planned.
                cx.shared.fleet.review(&cx.config.policy, &cx.shared.statuses, cx.cache, cx.effects);
                self.review_now(cx);
            }
            Part::Bindings => self.bindings.replied(id, &request, result, cx),
            Part::Notes => {
                self.notes.replied(id, &request, result, cx);
                self.intake.notes_stored(&self.notes.stored, cx);
            }
            Part::Guard => self.guard.replied(id, result, cx),
            Part::GuardRecords => self.guard.records.replied(id, result, cx),
            Part::Costs => self.costs.replied(id, result, cx),
            Part::Retention => self.retention.replied(id, &request, result, cx),
            Part::Strays => match self.strays.replied(id, result, cx) {
                Found::DetachedPods(nodes) => {
                    nodes.iter().for_each(|name| self.attend(name, cx).look_for_detached_pods())
                }
                Found::Placeholders(nodes) => {
                    nodes.iter().for_each(|name| self.attend(name, cx).look_for_placeholders())
                }
                Found::Nothing => {}
            },
            Part::Withdrawals => {
                if let Some(fault) = result.err().filter(|fault| fault.kind != FaultKind::Gone) {
                    cx.effects.complain("marks", format!("cannot mark a pod as Ready again: {}", fault.message));
                }
            }
            // These send no requests of their own.
            Part::WitnessChecks | Part::FleetReview => {}
            Part::Events => {
                cx.effects.event_answered(id);
                if let Err(fault) = result {
                    cx.effects.complain("events", format!("cannot write an Event: {}", fault.message));
                }
            }
        }
    }

    fn power_replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        for (asker, ticket, rated) in cx.shared.power.replied(id, result, cx.trust, cx.config, cx.cache, cx.effects) {
            if let Part::Node(name) = &asker {
                if let Some(node) = self.nodes.get_mut(name) {
                    node.power_answered(ticket, rated, cx);
                }
            } else if let Part::Job(job) = asker {
                self.intake.power_answered(job, ticket, rated, cx);
            } else {
                self.witness_checks.answered(cx);
            }
        }
        note_distrust(cx);
    }

    /// Runs the parts that are due, and then gives the next output.
    pub fn poll(&mut self, parked: &mut Parked, cx: &mut Context) -> Option<Output> {
        loop {
            self.note_changes(cx);
            match cx.effects.next_due() {
                Some(part) => self.run(part, parked, cx),
                None => {
                    // Any part may have changed the notes.
                    self.notes.reconcile(cx);
                    if let Some(output) = cx.effects.outputs.pop_front() {
                        return Some(output);
                    }
                    let Now { wall, steady } = cx.effects.now;
                    match cx.effects.outbox.release(steady, |entry| is_still_allowed(entry, cx.cache, wall))? {
                        (id, Ok(request)) => return Some(Output::Send(id, request)),
                        (id, Err(Submitted { part, request, .. })) => {
                            if let (Part::Node(name), Request::Step { pod, step, .. }) = (part, &*request)
                                && let Some(node) = self.nodes.get_mut(&name)
                            {
                                node.not_sent(id, pod, step, cx);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Has every node planned again, as after a jump of the wall clock.
    pub fn wake_all(&self, cx: &mut Context) {
        self.nodes.keys().for_each(|name| cx.effects.wake_now(&Part::Node(name.clone())));
        self.guard.wake(cx);
        self.guard.records.wake(cx);
        self.costs.wake(cx);
    }

    pub fn watches(&self) -> impl Iterator<Item = RequestId> {
        self.watches.keys().copied().chain(self.guard.watch()).chain(self.guard.records.watches())
    }

    fn note_changes(&mut self, cx: &mut Context) {
        for name in std::mem::take(&mut cx.cache.changed) {
            if self.nodes.contains_key(&name) || node::needs_attention(&name, cx) {
                self.attend(&name, cx);
            }
        }
        if std::mem::take(&mut cx.cache.outlooks_changed)
            | std::mem::take(&mut cx.effects.outbox.held_nodes_changed)
            | std::mem::take(&mut cx.shared.replacements.has_freed_room)
            | std::mem::take(&mut cx.shared.withdrawals.has_news)
        {
            self.nodes.values().for_each(|node| node.outlooks_changed(cx));
            self.guard.wake(cx);
        }
    }

    fn run(&mut self, part: Part, parked: &mut Parked, cx: &mut Context) {
        match part {
            Part::Node(name) => self.reconcile(&name, cx),
            Part::Job(job) => {
                for Placed { node, notice, rated, cordons_now } in self.intake.advance(job, parked, cx) {
                    let attended = self.attend(&node, cx);
                    attended.offer(job, notice, rated, cordons_now, cx);
                    let watch = attended.watch();
                    self.watches.extend(watch.map(|watch| (watch, node)));
                }
            }
            Part::Withdrawals => cx.shared.withdrawals.reconcile(cx.cache, cx.effects),
            Part::Power => cx.shared.power.send_gathered(cx.config, cx.cache, cx.effects),
            Part::Instances => cx.shared.instances.send_gathered(cx.effects),
            Part::Turns => self.turns.reconcile(cx),
            Part::Ec2Status => cx.shared.statuses.reconcile(cx.config, cx.effects),
            Part::Bindings => self.bindings.reconcile(cx),
            Part::Guard => self.guard.reconcile(cx),
            Part::GuardRecords => self.guard.records.reconcile(cx),
            Part::Costs => self.costs.reconcile(cx),
            Part::Strays => self.strays.reconcile(cx),
            Part::Retention => self.retention.reconcile(cx),
            Part::WitnessChecks => self.witness_checks.reconcile(cx),
            Part::FleetReview if cx.effects.reached(&Part::FleetReview, self.next_review) => self.review(parked, cx),
            Part::FleetReview | Part::Notes | Part::Reads | Part::Events => {}
        }
    }

    fn reconcile(&mut self, name: &str, cx: &mut Context) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let before = node.watch();
        node.reconcile(cx);
        self.plans += 1;
        if node.watch() != before {
            if let Some(watch) = before {
                self.watches.remove(&watch);
            }
            self.watches.extend(node.watch().map(|watch| (watch, name.to_owned())));
        }
        if node.is_done(cx) {
            self.nodes.remove(name);
            cx.shared.fleet.reports.remove(name);
        }
        self.pass_on_handled(name, cx);
    }

    fn pass_on_handled(&mut self, node: &str, cx: &mut Context) {
        for (job, handling) in std::mem::take(&mut cx.shared.offers_handled) {
            self.intake.offer_handled(job, node, handling, cx);
        }
    }

    fn attend(&mut self, name: &str, cx: &mut Context) -> &mut Node {
        cx.effects.wake_now(&Part::Node(name.to_owned()));
        self.nodes.entry(name.to_owned()).or_insert_with(|| Node::new(name))
    }

    fn review(&mut self, parked: &mut Parked, cx: &mut Context) {
        self.next_review = cx.effects.now.steady + REVIEW_EVERY;
        cx.effects.wake_at(&Part::FleetReview, self.next_review);
        cx.shared.statuses.reconcile(cx.config, cx.effects);
        self.bindings.reconcile(cx);
        let mut gauges = cx.shared.fleet.review(&cx.config.policy, &cx.shared.statuses, cx.cache, cx.effects);
        cx.shared.notes.brake.clone_from(&cx.shared.fleet.brake);
        let silent = &cx.shared.fleet.silent;
        cx.shared.notes.silent = silent.iter().take(MOST_SILENT_NOTED).cloned().collect();
        cx.shared.notes.silent_count = Some(silent.len()).filter(|count| *count > 0);
        gauges.distrusted = cx.trust.distrusted().count();
        gauges.node_problems.extend(cx.trust.distrusted().map(|node| (NodeProblem::WitnessDistrusted, node.clone())));
        gauges.node_problems.extend(agent_problems(cx));
        if std::mem::replace(&mut self.gauges, gauges) != self.gauges {
            cx.effects.announce(Announcement::Gauges(self.gauges.clone()));
        }
        note_distrust(cx);

        let overdue = cx.cache.heartbeats.overdue(cx.effects.now.wall);
        let is_amiss =
            |known: &&CachedNode| node::has_signal_or_marks(known, overdue.get(known.view.name.as_str()).copied(), cx);
        let amiss = cx.cache.nodes().filter(is_amiss).map(|known| &known.view.name);
        let names = amiss.chain(cx.cache.all_open().map(|record| &record.node));
        let unattended = names.filter(|name| !self.nodes.contains_key(*name));
        for name in unattended.cloned().collect::<Vec<_>>() {
            self.attend(&name, cx);
        }
        for (name, node) in &self.nodes {
            node.review(cx);
            // Its Node was deleted, and has now been forgotten.
            if node.is_done(cx) {
                cx.effects.wake_now(&Part::Node(name.clone()));
            }
        }
        // Which nodes are down, and how near a deadline is, change with time alone.
        cx.effects.wake_now(&Part::Turns);
        self.guard.wake(cx);
        self.guard.records.wake(cx);
        self.costs.wake(cx);
        self.intake.unpark(parked, cx);
        cx.shared.reads.forget_the_old(cx.effects);
        cx.shared.replacements.forget_the_old(cx.effects.now.wall);
        cx.shared.withdrawals.forget_the_old(cx.effects.now.steady);
        cx.shared.instances.forget_the_old(cx.effects.now.steady);
    }
}

fn agent_problems(cx: &Context) -> Vec<(NodeProblem, String)> {
    if !cx.config.expects_agents && !cx.cache.has_agents() {
        return Vec::new();
    }
    let problem = |node: &NodeView| match AgentProblem::of(node, cx.cache.agent(&node.name))? {
        AgentProblem::Missing => Some((NodeProblem::AgentMissing, node.name.clone())),
        AgentProblem::CannotRead(_) => Some((NodeProblem::AgentCannotRead, node.name.clone())),
    };
    cx.cache.nodes().filter_map(|known| problem(known.live()?)).collect()
}

/// This must not wait for a review: a leader that hands over before one would take its distrust with it.
fn note_distrust(cx: &mut Context) {
    cx.shared.notes.distrusted = cx.trust.distrusted().take(MOST_DISTRUSTED_NOTED).cloned().collect();
}

/// Force is checked against its proof once more, at the moment that it is sent.
fn is_still_allowed(entry: &Submitted, cache: &Cache, now: Timestamp) -> bool {
    let Request::Step { step: PodStep::Force { proof, .. }, .. } = &*entry.request else { return true };
    matches!(&entry.part, Part::Node(name) if proof.holds(cache.heartbeats.of(name, now), now))
}
