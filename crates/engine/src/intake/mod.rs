//! From a decoded message to its acknowledgement: find the node, make sure that the notice is about its present boot,
//! and have it stored. `early` keeps the notices whose Node has not registered yet.
//!
//! It imports only the modules from `io` to `hooks`.

pub mod early;

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    detect::identity::{self, Arrival, Asked, Placement, ReadingNeed},
    hook::{HookKind, NodeState},
    model::{
        heartbeat::Liveness,
        node::Machine,
        notice::{Hook, Notice},
        provider_id::is_ec2_instance,
    },
    policy::Action,
    proof::trust::RatedReading,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};
use lifeboat_provider::{
    Disposition,
    message::{Message, Signal, Target, Undecodable},
};

use self::early::Parked;
use crate::{
    cache::CachedNode,
    context::Context,
    effects::part::Part,
    hooks::{self, HookOwner},
    io::{
        DeliveryId, Output,
        announcement::{Announcement, Handling},
        reply::{Fault, Reply},
        request::{ProviderRequest, Request},
        stored::{EarlyNotice, Notes},
    },
    power::Ticket,
    reads::instances::{NotDescribed, WhichInstance},
};

/// A launch hook's message is put back for this long at most.
const LAUNCH_PATIENCE: SignedDuration = secs(3600);
/// How long a notice waits for a reading that it can do without.
const HELPFUL_WAIT: Duration = Duration::from_secs(2);
/// The notes are stored at most once a second.
const NOTES_WAIT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Intake {
    /// For each message: how many of its jobs are left, and whether one of them needs it delivered again.
    deliveries: BTreeMap<DeliveryId, (usize, bool)>,
    jobs: BTreeMap<u64, Job>,
}

/// A notice that is ready to be stored for a node.
pub struct Placed {
    pub node: String,
    pub notice: (Machine, Notice),
    pub rated: Option<RatedReading>,
    pub cordons_now: bool,
}

struct Job {
    /// `None` for a notice that was parked.
    delivery: Option<DeliveryId>,
    source: String,
    work: JobKind,
    received: Timestamp,
    since: Duration,
    stage: JobStage,
}

enum JobKind {
    Notice(Box<Signal>),
    Launch { hook: Hook, time: Timestamp, kind: HookKind },
}

enum JobStage {
    FindingNodes,
    Placing(Vec<Placing>),
    /// The completion of a hook that needs no drain has been sent.
    Completing,
    /// Its message goes only once the next leader would have the notice too.
    HandingOn(Box<EarlyNotice>, Duration),
    Done(Handling),
}

/// A notice on its way to one of the Nodes that claim its machine.
struct Placing {
    known: CachedNode,
    cordons_now: bool,
    reading: Awaited,
    is_offered: bool,
    result: Option<Handling>,
}

enum Awaited {
    NotAsked,
    /// With the time at which to go on without the answer.
    Asked(Ticket, Option<Duration>),
    Answered(Option<Box<RatedReading>>),
}

impl Intake {
    pub fn deliver(&mut self, id: DeliveryId, source: &str, message: Result<Message, Undecodable>, cx: &mut Context) {
        let ahead_by = cx.cache.clocks.ahead_by(source);
        let (handling, why) = match message {
            Ok(Message::Signals(signals)) if !signals.is_empty() => {
                self.deliveries.insert(id, (signals.len(), false));
                let now = cx.effects.now.wall;
                for signal in signals {
                    self.begin(Some(id), source, JobKind::Notice(Box::new(on_our_clock(signal, ahead_by))), now, cx);
                }
                return;
            }
            Ok(Message::Launch { hook, time, joins_cluster }) => {
                self.deliveries.insert(id, (1, false));
                let time = time.minus(ahead_by);
                let kind = if joins_cluster { HookKind::Launch } else { HookKind::LaunchIntoWarmPool };
                return self.begin(Some(id), source, JobKind::Launch { hook, time, kind }, cx.effects.now.wall, cx);
            }
            Ok(Message::Signals(_)) => (Handling::Ignored, "it names no machine".to_owned()),
            Ok(Message::Ignored(reason)) => (Handling::Ignored, reason),
            Err(reason) => (Handling::Undecodable, reason.to_string()),
        };
        cx.effects.announce(Announcement::Handled {
            source: source.to_owned(),
            handling,
            node: None,
            subject: None,
            why: Some(why),
        });
        cx.effects.outputs.push_back(Output::Settle(id, Disposition::Acknowledge));
    }

    /// Takes up again the parked notices whose Node has appeared.
    pub fn unpark(&mut self, parked: &mut Parked, cx: &mut Context) {
        for signal in std::mem::take(&mut cx.shared.without_a_node) {
            early::hand_on(&mut cx.shared.notes.early_notices, &signal, cx.effects.now.wall);
            parked.park(signal, cx.effects.now.wall);
        }
        let has_node = |signal: &Signal| {
            let is_its_own = |known: &&CachedNode| {
                known.live().is_some() && !known.candidate(Liveness::default()).is_another_than(&signal.notice)
            };
            cx.cache.find(&signal.target).iter().any(is_its_own)
        };
        for (received, signal) in parked.claim(cx.effects.now.wall, has_node) {
            self.begin(None, &signal.notice.source.clone(), JobKind::Notice(Box::new(signal)), received, cx);
        }
        early::expire(&mut cx.shared.notes.early_notices, cx.effects.now.wall);
    }

    fn begin(
        &mut self,
        delivery: Option<DeliveryId>,
        source: &str,
        work: JobKind,
        received: Timestamp,
        cx: &mut Context,
    ) {
        let (id, since) = (cx.effects.outbox.new_id(), cx.effects.now.steady);
        self.jobs.insert(
            id,
            Job { delivery, source: source.to_owned(), work, received, since, stage: JobStage::FindingNodes },
        );
        cx.effects.wake_now(&Part::Job(id));
    }

    /// Takes a job as far as it can go, and returns the notices that its nodes are now to store.
    pub fn advance(&mut self, id: u64, parked: &mut Parked, cx: &mut Context) -> Vec<Placed> {
        let Some(job) = self.jobs.get_mut(&id) else { return Vec::new() };
        let (part, mut placed, mut node) = (Part::Job(id), Vec::new(), None);
        if let JobStage::FindingNodes = job.stage {
            job.stage = job.find_nodes(&part, cx);
        }
        if let (JobStage::Placing(placings), JobKind::Notice(signal)) = (&mut job.stage, &job.work) {
            placed = placings.iter_mut().filter_map(|placing| placing.advance(signal, &part, cx)).collect();
            node = placings.first().map(|placing| placing.known.view.name.clone());
            // The machine of a Node that has just been deleted can register it again before its deadline.
            let may_register = identity::is_worth_handing_on(&signal.notice, cx.effects.now.wall);
            let result = |placing: &Placing| {
                let is_early = placing.result? == Handling::Stale && may_register && placing.known.live().is_none();
                if is_early { Some(Handling::Foreign) } else { placing.result }
            };
            if let Some(results) = placings.iter().map(result).collect::<Option<Vec<_>>>() {
                job.stage =
                    JobStage::Done(if results.contains(&Handling::Deferred) { Handling::Deferred } else { results[0] });
            }
        }
        let handling = match job.stage {
            JobStage::Done(handling) => {
                job.announce(handling, node, cx);
                job.park(handling, parked, &part, cx)
            }
            JobStage::HandingOn(_, until) => cx.effects.reached(&part, until).then_some(Handling::Deferred),
            JobStage::FindingNodes | JobStage::Placing(_) | JobStage::Completing => None,
        };
        if let Some(handling) = handling {
            self.finish(id, handling, cx);
        }
        placed
    }

    pub fn offer_handled(&mut self, id: u64, node: &str, handling: Handling, cx: &mut Context) {
        if let Some(Job { stage: JobStage::Placing(placings), .. }) = self.jobs.get_mut(&id) {
            placings
                .iter_mut()
                .filter(|placing| placing.known.view.name == node)
                .for_each(|it| it.result = Some(handling));
            cx.effects.wake_now(&Part::Job(id));
        }
    }

    pub fn power_answered(&mut self, id: u64, ticket: Ticket, rated: Option<RatedReading>, cx: &mut Context) {
        let Some(Job { stage: JobStage::Placing(placings), .. }) = self.jobs.get_mut(&id) else { return };
        if let Some(placing) =
            placings.iter_mut().find(|it| matches!(it.reading, Awaited::Asked(own, _) if own == ticket))
        {
            placing.reading = Awaited::Answered(rated.map(Box::new));
            cx.effects.wake_now(&Part::Job(id));
        }
    }

    pub fn replied(&mut self, id: u64, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        let (Some(job), Request::Provider(ProviderRequest::CompleteHook(hook))) = (self.jobs.get_mut(&id), request)
        else {
            return;
        };
        match &result {
            Ok(_) => hooks::tell_completed(hook, cx),
            Err(fault) => hooks::tell_failed(fault, cx),
        }
        job.stage = JobStage::Done(result.map_or(Handling::Deferred, |_| Handling::Completed));
        cx.effects.wake_now(&Part::Job(id));
    }

    /// These notes are now stored.
    pub fn notes_stored(&mut self, notes: &Notes, cx: &mut Context) {
        // One that has given way to newer ones will never be stored, and would only push others out if it came again.
        let is_settled =
            |early: &EarlyNotice| notes.early_notices.contains(early) || !cx.shared.notes.early_notices.contains(early);
        let is_stored = |job: &Job| matches!(&job.stage, JobStage::HandingOn(early, _) if is_settled(early));
        let stored: Vec<_> = self.jobs.iter().filter(|(_, job)| is_stored(job)).map(|(id, _)| *id).collect();
        for id in stored {
            self.finish(id, Handling::Foreign, cx);
        }
    }

    fn finish(&mut self, id: u64, handling: Handling, cx: &mut Context) {
        let Some(delivery) = self.jobs.remove(&id).and_then(|job| job.delivery) else { return };
        let Some((left, keep)) = self.deliveries.get_mut(&delivery) else { return };
        *left -= 1;
        *keep |= handling == Handling::Deferred;
        if *left == 0 {
            let disposition = if *keep { Disposition::Keep } else { Disposition::Acknowledge };
            cx.effects.outputs.push_back(Output::Settle(delivery, disposition));
            self.deliveries.remove(&delivery);
        }
    }
}

impl Job {
    fn find_nodes(&self, part: &Part, cx: &mut Context) -> JobStage {
        let (target, hook) = match &self.work {
            JobKind::Launch { time, .. } if cx.effects.now.wall.duration_since(*time) > LAUNCH_PATIENCE => {
                return JobStage::Done(Handling::Stale);
            }
            JobKind::Launch { hook, .. } => (Target::Machine(hook.instance.clone()), Some(hook)),
            JobKind::Notice(signal) => (signal.target.clone(), signal.notice.hook.as_ref()),
        };
        let nodes = match self.nodes_of(&target, hook.is_some(), part, cx) {
            Ok(nodes) => nodes,
            Err(NotDescribed::Reading) => return JobStage::FindingNodes,
            Err(NotDescribed::Denied) if hook.is_none() => Vec::new(),
            Err(NotDescribed::Denied | NotDescribed::Failed) => return JobStage::Done(Handling::Deferred),
        };
        let now = cx.effects.now.wall;
        match (&self.work, hook) {
            (JobKind::Launch { hook, kind, .. }, _) => {
                let node = NodeState::of(nodes.iter().filter_map(CachedNode::live));
                self.complete_if_ours(hook, *kind, node, Handling::Ignored, part, cx)
            }
            (JobKind::Notice(signal), _) if !nodes.is_empty() => {
                let chosen =
                    identity::addressees(nodes.iter().map(|it| cx.cache.candidate(it, now)).collect(), &signal.notice);
                let chosen: Vec<_> =
                    chosen.iter().filter_map(|node| cx.cache.known(&node.view.name).cloned()).collect();
                JobStage::Placing(chosen.into_iter().map(|known| Placing::new(known, signal, part, cx)).collect())
            }
            // A cache that may be behind cannot show that the machine is not ours.
            _ if !cx.cache.heartbeats.is_live(now) => JobStage::Done(Handling::Deferred),
            (_, Some(hook)) => {
                self.complete_if_ours(hook, HookKind::Terminate, NodeState::Missing, Handling::Foreign, part, cx)
            }
            (_, None) => JobStage::Done(Handling::Foreign),
        }
    }

    /// The Nodes that claim a machine by their providerID, or else by being named after it.
    fn nodes_of(
        &self,
        target: &Target,
        is_hook: bool,
        part: &Part,
        cx: &mut Context,
    ) -> Result<Vec<CachedNode>, NotDescribed> {
        let found: Vec<_> = cx.cache.find(target).into_iter().cloned().collect();
        let may_be_named =
            found.is_empty() && cx.config.hook_provider.is_some() && cx.cache.unclaimed().next().is_some();
        let instance = match target {
            Target::Machine(id) if may_be_named && is_ec2_instance(id) => {
                cx.describe(WhichInstance::WithId(id.clone()), self.since, part)?
            }
            Target::Machine(_) | Target::Node(_) => return Ok(found),
        };
        Ok(cx
            .cache
            .unclaimed()
            .filter(|known| identity::is_named_after(&known.view, &instance, is_hook))
            .cloned()
            .collect())
    }

    /// Completes a hook that needs no drain. Someone else's gets the handling `otherwise`.
    fn complete_if_ours(
        &self,
        hook: &Hook,
        kind: HookKind,
        node: NodeState,
        otherwise: Handling,
        part: &Part,
        cx: &mut Context,
    ) -> JobStage {
        if cx.config.hook_provider.is_none() {
            return JobStage::Done(otherwise);
        }
        match hooks::owner(hook, kind, node, self.since, part, cx) {
            HookOwner::Lifeboat => {
                match cx.effects.call_provider(part.clone(), ProviderRequest::CompleteHook(hook.clone())) {
                    Some(_) => JobStage::Completing,
                    // A dry run completes no hook.
                    None => JobStage::Done(otherwise),
                }
            }
            HookOwner::SomeoneElse => JobStage::Done(otherwise),
            HookOwner::Reading => JobStage::FindingNodes,
            HookOwner::NotKnown => JobStage::Done(Handling::Deferred),
        }
    }

    fn announce(&self, handling: Handling, node: Option<String>, cx: &mut Context) {
        let (subject, why) = match &self.work {
            JobKind::Notice(signal) => {
                let why = (handling == Handling::Foreign).then(|| "no Node of this cluster is that machine".to_owned());
                (Some((signal.target.clone(), signal.notice.cause, signal.notice.time)), why)
            }
            JobKind::Launch { hook, .. } => (None, Some(format!("the launch hook of {}", hook.instance))),
        };
        cx.effects.announce(Announcement::Handled { source: self.source.clone(), handling, node, subject, why });
    }

    /// Keeps a notice for a Node that may yet register. Returns the job's handling, unless it now waits for the Lease.
    fn park(&mut self, handling: Handling, parked: &mut Parked, part: &Part, cx: &mut Context) -> Option<Handling> {
        let JobKind::Notice(signal) = &self.work else { return Some(handling) };
        // A parked notice has no message left to bring it back.
        if handling == Handling::Foreign || (handling == Handling::Deferred && self.delivery.is_none()) {
            parked.park((**signal).clone(), self.received);
        }
        let is_early = handling == Handling::Foreign && self.delivery.is_some();
        let Some(early) =
            is_early.then(|| early::hand_on(&mut cx.shared.notes.early_notices, signal, self.received)).flatten()
        else {
            return Some(handling);
        };
        self.stage = JobStage::HandingOn(Box::new(early), cx.effects.now.steady + NOTES_WAIT);
        cx.effects.wake_in(part, NOTES_WAIT);
        None
    }
}

impl Placing {
    fn new(known: CachedNode, signal: &Signal, part: &Part, cx: &mut Context) -> Self {
        let (notice, now) = (&signal.notice, cx.effects.now);
        let settings = cx.config.policy.settings(notice.cause, &known.view.labels);
        let is_inert = notice.withdrawn || notice.drill;
        let is_cordoned = known.view.is_victim();
        let cordons_now = !is_cordoned
            && !is_inert
            && settings.action >= Action::Cordon
            && settings.lead.is_none()
            && !cx.config.dry_run;
        let mut placing = Self { known, cordons_now, reading: Awaited::NotAsked, is_offered: false, result: None };
        if let Some(hook) = notice.hook.as_ref().filter(|_| settings.action < Action::Cordon) {
            hooks::leave_alone(hook, "the policy does not act on ScaleIn for its node", cx);
        }
        if settings.action == Action::Ignore && !is_inert {
            placing.result = Some(Handling::Ignored);
            return placing;
        }
        if cordons_now {
            cx.effects.outbox.hold_for(&placing.known.view.name, part.clone(), now.steady);
        }
        let need = arrival(signal).reading_need(&cx.cache.candidate(&placing.known, now.wall), now.wall);
        if let Some(ticket) = (need != ReadingNeed::None).then(|| cx.ask_power(&placing.known, part.clone())).flatten()
        {
            placing.reading =
                Awaited::Asked(ticket, (need == ReadingNeed::Helpful).then_some(now.steady + HELPFUL_WAIT));
        }
        placing
    }

    fn advance(&mut self, signal: &Signal, part: &Part, cx: &mut Context) -> Option<Placed> {
        let (node, now) = (self.known.view.name.clone(), cx.effects.now.wall);
        if self.is_offered || self.result.is_some() {
            cx.effects.outbox.end_hold(&node, part.clone());
            return None;
        }
        let (asked, rated) = match &self.reading {
            Awaited::NotAsked => (Asked::Nobody, None),
            Awaited::Answered(Some(rated)) => (Asked::Answered(rated), Some((**rated).clone())),
            Awaited::Asked(_, until) if !until.is_some_and(|until| cx.effects.reached(part, until)) => return None,
            Awaited::Asked(..) | Awaited::Answered(None) => (Asked::NoAnswerYet, None),
        };
        let mut candidate = cx.cache.candidate(&self.known, now);
        candidate.started_at = cx.trust.started_at(&candidate);
        self.result = Some(match arrival(signal).place(&candidate, asked, now) {
            Placement::Store(notice) => {
                self.is_offered = true;
                return Some(Placed { node, notice: *notice, rated, cordons_now: self.cordons_now });
            }
            Placement::Stale => Handling::Stale,
            Placement::Foreign => Handling::Foreign,
            Placement::Void => Handling::Ignored,
            Placement::AskAgain => Handling::Deferred,
        });
        cx.effects.outbox.end_hold(&node, part.clone());
        None
    }
}

fn on_our_clock(signal: Signal, ahead_by: SignedDuration) -> Signal {
    let spot_deadline = signal.spot_deadline.map(|at| at.minus(ahead_by));
    Signal { notice: signal.notice.on_our_clock(ahead_by), spot_deadline, ..signal }
}

fn arrival(signal: &Signal) -> Arrival<'_> {
    Arrival {
        notice: &signal.notice,
        spot_deadline: signal.spot_deadline,
        unless_it_migrates: signal.unless_it_migrates,
    }
}
