//! Plays a story against the real engine: one queue of events in simulated time, with the weather in between.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use lifeboat_core::{
    plan::PodStep,
    pod::{Key, PodView},
    proof::Witness,
    status::Ending,
    time::SignedDuration,
};
use lifeboat_engine::{
    Change, Engine, EngineConfig, Fault, FaultKind, Input, Notes, Now, Output, Reply, Request, RequestId, Role,
    WitnessConfig,
};
use lifeboat_provider::{Disposition, message::Message};

use crate::{
    api::Call,
    cloud, drainer,
    invariants::{self, Verdict},
    kubernetes, planned,
    review::Admission,
    roll,
    story::{SECOND, Story, THE_END, TROUBLE_BEGINS, TROUBLE_ENDS, Time},
    world::{Watched, World, closed, stamp},
};

const FAILOVER: Time = 7 * SECOND;
const REQUEST_TIMEOUT: Time = 12 * SECOND;
const MESSAGE_LEASE: Time = 10 * SECOND;

pub struct Run<'a> {
    pub world: World<'a>,
    /// Every output goes into the history, and not only the writes.
    pub is_traced: bool,
    pub writes: usize,
    pub plans: u64,
    /// When the witness was called.
    pub power_reads: Vec<Time>,
    rng: Rng,
    agenda: BTreeMap<(Time, u64), Due>,
    entries: u64,
    leader: Option<Leader>,
    leaders: usize,
    pub notes_on_lease: Notes,
}

struct Leader {
    engine: Engine,
    notes: Notes,
    writes_left: usize,
    /// The host of each pod watch, or `None` for the one on guarded pods.
    pod_watches: BTreeMap<RequestId, Option<usize>>,
    /// The changes since its first list, for each watch that the engine has yet to follow.
    unfollowed: BTreeMap<RequestId, Vec<Change<PodView>>>,
    /// When each watch will have delivered all that it has been told. A watch keeps its order.
    backlog: BTreeMap<Feed, Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feed {
    Nodes,
    Leases,
    Budgets,
    OpenRecords,
    ClosedRecords,
    Pods(RequestId),
}

/// The numbers say which leader it concerns.
enum Due {
    Second,
    Story(usize),
    TakeOver,
    Eviction(Box<Admission>),
    Input(usize, Box<Input>),
    Arrival { leader: usize, id: RequestId, request: Arc<Request>, sent_at: Time, is_answer_lost: bool },
}

impl<'a> Run<'a> {
    pub fn new(story: &'a Story) -> Self {
        let (world, rng) = (World::new(story), Rng::with_seed(!story.seed));
        let (agenda, leader, notes_on_lease) = Default::default();
        let mut run = Self {
            world,
            is_traced: false,
            writes: 0,
            plans: 0,
            power_reads: Vec::new(),
            rng,
            agenda,
            entries: 0,
            leader,
            leaders: 0,
            notes_on_lease,
        };
        run.schedule(run.world.now, Due::Second);
        story.events.iter().enumerate().for_each(|(index, (at, ..))| run.schedule(*at, Due::Story(index)));
        run
    }

    /// Plays the story with Lifeboat and without, and judges it.
    pub fn judge(&mut self) -> Verdict {
        let unguarded = Story { has_guard: false, ..self.world.story.clone() };
        let mut without_lifeboat = Run::new(&unguarded);
        without_lifeboat.play(THE_END, |_| Ok(()))?;
        self.watch(THE_END, |world| invariants::of_promptness(world).and_then(|()| roll::of_availability(world)))?;
        self.plans += self.leader.as_ref().map_or(0, |leader| leader.engine.plans());
        invariants::at_the_end(&self.world, &without_lifeboat.world)
    }

    /// Plays the story with Lifeboat up to `until`, for a judge of the caller's own.
    pub fn watch(&mut self, until: Time, each_second: impl FnMut(&World) -> Verdict) -> Verdict {
        self.schedule(0, Due::TakeOver);
        self.play(until, each_second)
    }

    pub fn play(&mut self, until: Time, mut each_second: impl FnMut(&World) -> Verdict) -> Verdict {
        while self.world.now < until {
            let wake = self
                .leader
                .as_ref()
                .and_then(|leader| leader.engine.next_wake())
                .map(|at| at.as_micros().div_ceil(1000) as Time);
            let next = self.agenda.first_key_value().expect("there is always a next second").0.0;
            self.world.now =
                wake.map_or(next, |wake| wake.clamp(self.world.now + 1, next.max(self.world.now + 1)).min(next));
            let mut is_renewal = false;
            while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.world.now) {
                let due = entry.remove();
                is_renewal |= matches!(&due, Due::Input(_, input) if matches!(**input, Input::Renewal(..)));
                if let Due::Second = due {
                    each_second(&self.world)?;
                }
                self.take(due)?;
                self.tell_the_watches();
            }
            self.poll(false)?;
            if is_renewal && self.world.story.seed.is_multiple_of(5) {
                self.plan_unasked()?;
            }
        }
        Ok(())
    }

    /// The engine must ask for every wake-up that it needs, so a plan that it did not ask for finds nothing to do.
    fn plan_unasked(&mut self) -> Verdict {
        let now = self.now();
        let is_at_rest = |leader: &&mut Leader| {
            leader.engine.next_wake().is_none_or(|at| at > now.steady + Duration::from_millis(100))
        };
        let Some(leader) = self.leader.as_mut().filter(is_at_rest) else { return Ok(()) };
        leader.engine.replan_all(now);
        self.poll(true)
    }

    fn take(&mut self, due: Due) -> Verdict {
        let now = self.now();
        match due {
            Due::Second => self.second(),
            Due::Story(index) => {
                let (_, host, event) = self.world.story.events[index];
                cloud::happen(&mut self.world, host, event);
            }
            Due::TakeOver => self.take_over(),
            Due::Eviction(mut admission) => {
                let engine = self.leader.as_ref().map(|leader| &leader.engine);
                if let Some(delay) = admission.advance(&mut self.world, engine, now, &mut self.rng)? {
                    self.schedule(self.world.now + delay, Due::Eviction(admission));
                }
            }
            Due::Input(leader, input) => self
                .leader
                .iter_mut()
                .filter(|_| leader == self.leaders)
                .for_each(|it| it.engine.handle(now, *input.clone())),
            Due::Arrival { leader, id, request, sent_at, is_answer_lost } => {
                let is_awaited = leader == self.leaders && self.leader.is_some();
                let answer = self.serve(id, &request, sent_at, is_awaited)?;
                let (at, answer) = match is_answer_lost {
                    true => (sent_at + REQUEST_TIMEOUT, Err(Fault::new(FaultKind::TimedOut, "no answer"))),
                    false => (self.world.now + self.rng.i64(1..20), answer),
                };
                self.schedule(at, Due::Input(leader, Box::new(Input::Reply(id, answer))));
            }
        }
        Ok(())
    }

    fn second(&mut self) {
        let now = self.world.now;
        self.schedule(now + SECOND, Due::Second);
        cloud::tick(&mut self.world);
        roll::tick(&mut self.world);
        kubernetes::tick(&mut self.world);
        for pod in drainer::due(&mut self.world) {
            self.schedule(now + 1, Due::Eviction(Box::new(Admission::new(&self.world, pod))));
        }
        if now == 0 {
            planned::note_what_serves(&mut self.world);
        }
        let Some(leader) = &self.leader else { return };
        self.notes_on_lease.clone_from(&leader.notes);
        self.world.changes.push(Watched::Cluster(Input::Renewal(self.notes_on_lease.clone(), stamp(now))));
        for index in 0..self.world.queue.len() {
            let message = &mut self.world.queue[index];
            if message.visible_at.is_some_and(|at| at <= now) {
                message.visible_at = Some(now + MESSAGE_LEASE);
                let input =
                    Input::Message(index as u64, "queue", Box::new(Ok(Message::Signals(vec![message.signal.clone()]))));
                self.schedule(now + 5, Due::Input(self.leaders, Box::new(input)));
            }
        }
    }

    /// A new process, which knows only what it lists.
    fn take_over(&mut self) {
        let mut config = EngineConfig::default();
        (config.policy, config.guards) = (planned::policy(&self.world), self.world.story.has_guard);
        config.witnesses = vec![WitnessConfig::new("cloud", Witness::Cloud, Arc::new(|_| Some(String::new())))];
        if let Some(quota) = self.world.story.reads_per_minute {
            config.witnesses = vec![WitnessConfig::new("cloud", Witness::Cloud, Arc::new(|it| Some(it.node.clone())))];
            config.witnesses[0].abilities.reads_per_minute = std::num::NonZeroU32::new(quota);
        }
        config.hook_provider = (!self.world.story.reuses_names).then_some("cloud");
        let (mut engine, now, world) = (Engine::new(config), self.now(), &self.world);
        for host in world.hosts.iter().filter(|host| !host.is_deleted) {
            engine.handle(now, Input::Node(Change::Found(Box::new(host.node.clone()))));
            engine.handle(now, Input::Heartbeat(host.node.name.clone(), stamp(host.heartbeat)));
        }
        world
            .budgets
            .values()
            .for_each(|budget| engine.handle(now, Input::Budget(Change::Found(Box::new(budget.clone())))));
        for record in world.records.values() {
            let input = match record.labelled_finished {
                true => Input::Closed(Change::Found(Box::new(closed(record)))),
                false => Input::Record(Change::Found(Box::new(record.clone()))),
            };
            engine.handle(now, input);
        }
        // Each leader works the cloud's clock out for itself, and gets a slightly different answer.
        let error = if world.story.cloud_ahead_by == 0 { 0 } else { (self.leaders % 2) as Time * SECOND };
        for provider in ["queue", "cloud"] {
            engine.handle(now, Input::Clock(provider, SignedDuration::from_millis(world.story.cloud_ahead_by - error)));
        }
        engine.handle(now, Input::Pause(world.orders.pause.clone()));
        engine.handle(now, Input::Role(Role::Leader(self.notes_on_lease.clone())));
        let writes_left = world.story.weather.writes_per_leader.get(self.leaders).copied().unwrap_or(usize::MAX);
        let (notes, pod_watches, unfollowed, backlog) = Default::default();
        (self.leader, self.leaders) =
            (Some(Leader { engine, notes, writes_left, pod_watches, unfollowed, backlog }), self.leaders + 1);
        self.world.log("a leader takes over");
    }

    fn poll(&mut self, is_unasked: bool) -> Verdict {
        let now = self.now();
        while let Some(output) = self.leader.as_mut().and_then(|leader| leader.engine.poll(now)) {
            if self.is_traced {
                self.world.log(format_args!("{output:?}"));
            }
            let leader = self.leader.as_mut().expect("it has just been polled");
            match output {
                Output::Send(_, request) if is_unasked && describe(&request).is_some() => {
                    return Err(format!(
                        "6: only a plan that nothing asked for led to: {}",
                        describe(&request).unwrap_or_default()
                    ));
                }
                Output::Send(id, request) => self.send(id, request),
                Output::StopWatch(id) => _ = leader.pod_watches.remove(&id),
                Output::Notes(notes) => leader.notes = notes,
                Output::Settle(index, Disposition::Acknowledge) => {
                    invariants::of_acknowledgement(
                        &self.world,
                        &self.notes_on_lease,
                        &self.world.queue[index as usize],
                    )?;
                    self.world.queue[index as usize].visible_at = None;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn send(&mut self, id: RequestId, request: Arc<Request>) {
        let (now, story, leader) = (self.world.now, self.world.story, self.leaders);
        if let Request::FollowPods { watch } = *request {
            for change in self.leader.as_mut().and_then(|it| it.unfollowed.remove(&watch)).unwrap_or_default() {
                self.feed(Feed::Pods(watch), Input::Pods(watch, change));
            }
            return self.schedule(now, Due::Input(leader, Box::new(Input::Reply(id, Ok(Reply::Done)))));
        }
        self.power_reads.extend(matches!(*request, Request::ReadPower { .. }).then_some(now));
        let hangs = match &*request {
            Request::Step { pod, step: PodStep::Evict { .. }, .. } => {
                story.workloads[self.world.pods[pod.uid.parse::<usize>().expect("an index")].workload].evictions_hang
            }
            Request::AddNotice { .. } | Request::WriteStatus { .. } | Request::CloseRecord { .. } => {
                story.weather.record_updates_hang
            }
            _ => false,
        };
        // A watch tries again by itself, so it is only ever slow.
        let fails = !matches!(*request, Request::WatchPods { .. } | Request::WatchGuarded)
            && self.chance(story.weather.failing.into(), 100);
        let delay =
            if self.chance(story.weather.slow.into(), 100) { self.rng.i64(200..3200) } else { self.rng.i64(1..20) };
        let (at, kind) = match fails.then(|| self.rng.u8(..3)) {
            _ if hangs && self.is_troubled() => (now + REQUEST_TIMEOUT, FaultKind::TimedOut),
            Some(0) => (now + delay, FaultKind::Other),
            Some(1) => (now + delay, FaultKind::Overloaded),
            _ => {
                return self
                    .schedule(now + delay, Due::Arrival { leader, id, request, sent_at: now, is_answer_lost: fails });
            }
        };
        self.schedule(at, Due::Input(leader, Box::new(Input::Reply(id, Err(Fault::new(kind, "bad weather"))))));
    }

    /// A request arrives, even if its leader has died meanwhile.
    fn serve(
        &mut self,
        id: RequestId,
        request: &Request,
        sent_at: Time,
        is_awaited: bool,
    ) -> Result<Result<Reply, Fault>, String> {
        let leader = self.leader.as_mut().filter(|_| is_awaited);
        if let Request::WatchPods { .. } | Request::WatchGuarded = request {
            let host = if let Request::WatchPods { node } = request { Some(self.world.host_named(node)) } else { None };
            if let Some(leader) = leader {
                leader.pod_watches.insert(id, host);
                leader.unfollowed.extend(host.map(|_| (id, Vec::new())));
                self.list_pods(id, host);
            }
            return Ok(Ok(Reply::Done));
        }
        let mut first_write_only = 1;
        let writes_left = leader.map_or(&mut first_write_only, |leader| &mut leader.writes_left);
        let before = *writes_left;
        let answer = cloud::answer(&mut self.world, request)
            .map_or_else(|| Call { world: &mut self.world, sent_at, writes_left }.answer(request), Ok);
        let left = *writes_left;
        self.writes += before - left;
        if let (Ok(reply), Some(what)) = (&answer, describe(request)) {
            self.world.log(format_args!(
                "Lifeboat: {what}{}",
                if let Reply::Accepted { grace, .. } = reply { format!(", {grace} s") } else { String::new() }
            ));
            invariants::of_request(&self.world, request, reply)?;
            planned::of_request(&self.world, request, reply)?;
        }
        if let Some(killed) = self.leader.take_if(|_| is_awaited && left == 0) {
            self.plans += killed.engine.plans();
            self.world.log("the leader is killed");
            self.schedule(self.world.now + FAILOVER, Due::TakeOver);
        }
        Ok(answer)
    }

    fn list_pods(&mut self, watch: RequestId, host: Option<usize>) {
        let pods: Vec<_> = self
            .world
            .pods
            .iter()
            .filter(|pod| pod.exists && if host.is_some() { pod.host == host } else { pod.view.guarded.is_some() })
            .map(|pod| pod.view.clone())
            .collect();
        let listed =
            Change::Listed(pods.iter().map(|pod| -> Key { (pod.namespace.clone(), pod.name.clone()) }).collect());
        for change in pods.into_iter().map(|pod| Change::Found(Box::new(pod))).chain([listed]) {
            self.feed(Feed::Pods(watch), Input::Pods(watch, change));
        }
    }

    fn tell_the_watches(&mut self) {
        if self.leader.is_none() {
            self.world.changes.clear();
        }
        for change in std::mem::take(&mut self.world.changes) {
            match change {
                Watched::Cluster(input @ Input::Node(_)) => self.feed(Feed::Nodes, input),
                Watched::Cluster(input @ Input::Budget(_)) => self.feed(Feed::Budgets, input),
                Watched::Cluster(input @ Input::Record(_)) => self.feed(Feed::OpenRecords, input),
                Watched::Cluster(input @ Input::Closed(_)) => self.feed(Feed::ClosedRecords, input),
                Watched::Cluster(input) => self.feed(Feed::Leases, input),
                Watched::Pod(host, change) => self.tell_pod_watches(Some(host), &change),
                Watched::Guarded(change) => self.tell_pod_watches(None, &change),
            }
        }
    }

    fn tell_pod_watches(&mut self, host: Option<usize>, change: &Change<PodView>) {
        let watches = self.leader.iter().flat_map(|leader| &leader.pod_watches).filter(|(_, on)| **on == host);
        for watch in watches.map(|(id, _)| *id).collect::<Vec<_>>() {
            if let Some(held) = self.leader.as_mut().and_then(|leader| leader.unfollowed.get_mut(&watch)) {
                held.push(change.clone());
                continue;
            }
            // A watch that has expired loses the change, and lists again.
            match self.chance(self.world.story.weather.lagging, 1000) {
                true => self.list_pods(watch, host),
                false => self.feed(Feed::Pods(watch), Input::Pods(watch, change.clone())),
            }
        }
    }

    fn feed(&mut self, feed: Feed, input: Input) {
        let lag = if self.chance(self.world.story.weather.lagging, 1000) {
            self.rng.i64(500..8000)
        } else {
            self.rng.i64(1..10)
        };
        let Some(leader) = &mut self.leader else { return };
        let backlog = leader.backlog.entry(feed).or_default();
        *backlog = (self.world.now + lag).max(*backlog);
        let at = *backlog;
        self.schedule(at, Due::Input(self.leaders, Box::new(input)));
    }

    fn is_troubled(&self) -> bool {
        (TROUBLE_BEGINS..TROUBLE_ENDS).contains(&self.world.now)
    }

    fn chance(&mut self, so_many: u16, of: u16) -> bool {
        self.is_troubled() && self.rng.u16(..of) < so_many
    }

    fn schedule(&mut self, at: Time, due: Due) {
        self.entries += 1;
        self.agenda.insert((at, self.entries), due);
    }

    fn now(&self) -> Now {
        Now::new(stamp(self.world.now), Duration::from_millis(self.world.now.max(0) as u64))
    }
}

/// A line for the history, if the request changes something that matters.
fn describe(request: &Request) -> Option<String> {
    Some(match request {
        Request::CreateRecord { name, notice, .. } => format!("create {name} for {}", notice.id),
        Request::AddNotice { record, notice } => {
            format!("add {} to {}{}", notice.id, record.name, if notice.withdrawn { ", withdrawn" } else { "" })
        }
        Request::CloseRecord { record, change, .. } if change.to.ending == Some(Ending::GivenUp) => {
            format!("give up {}: {}", record.name, change.to.message)
        }
        Request::CloseRecord { record, change, .. } => format!("close {}: {}", record.name, change.to.message),
        Request::LeaveTombstone { name, .. } => format!("leave the tombstone {name}"),
        Request::PatchMarks { to, .. } => {
            format!(
                "mark {}: own marks {}, cordon {}, taints {}",
                to.name,
                to.marks.is_some(),
                to.unschedulable,
                to.taints.len()
            )
        }
        Request::Step { pod, step, .. } => {
            let verb = match step {
                PodStep::Evict { .. } => "evict",
                PodStep::Override { .. } => "override",
                PodStep::Delete { .. } => "delete",
                PodStep::Detach => "detach",
                PodStep::Force { .. } => "force",
            };
            format!("{verb} {} (uid {})", pod.name, pod.uid)
        }
        Request::EndTurn { record, .. } => format!("end the turn of {}", record.name),
        Request::HandBack { pod } => format!("hand {} back", pod.name),
        Request::SetGuard { pod, .. } => format!("unguard {}", pod.name),
        Request::SetPlaceholders { node, pods, .. } => format!("reserve room for {pods:?} of {node}"),
        Request::RenewHook(hook) => format!("renew the hook of {}", hook.instance),
        Request::CompleteHook(hook) => format!("complete the hook of {}", hook.instance),
        _ => return None,
    })
}
