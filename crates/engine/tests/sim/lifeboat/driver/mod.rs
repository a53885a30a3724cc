//! Plays a story against the real engine: one queue of events in simulated time, with the weather in between.

mod agents;
mod requests;
mod watches;

use std::{collections::BTreeMap, hash::Hasher, sync::Arc, time::Duration};

use fastrand::Rng;
use lifeboat_core::{
    model::{
        notice::Notice,
        pause::Pause,
        provider_id::{AWS_SCHEME, GCE_SCHEME},
        status::{Status, Witness},
        workload::WorkloadRef,
    },
    util::time::SignedDuration,
};
use lifeboat_engine::{
    Announcement, Change, Engine, EngineConfig, Fault, FaultKind, Input, Now, Output, RecordView, Request, RequestId,
    Role, WitnessConfig,
};
use lifeboat_judge::{
    History, Spans,
    history::{self, Scope},
};
use lifeboat_provider::{Abilities, Disposition};
use serde_json::{Value, json};

use super::{
    api::Call,
    cloud,
    objects::{self, host_named, node_name, stamp},
    records::{Records, closed},
    review::Admission,
    trace::{self, Trace, describe},
};
use crate::{
    story::{self, Event, Order, SECOND, Span, Story, THE_END, Time, is_troubled},
    world::{World, drainers},
};

const REQUEST_TIMEOUT: Time = 12 * SECOND;
const MESSAGE_LEASE: Time = 10 * SECOND;
/// A leader stands by once it has not renewed its Lease for so long.
const RENEW_DEADLINE: Time = 10 * SECOND;

pub struct Run<'a> {
    pub world: World<'a>,
    /// Every output goes into the log, and not only the writes.
    pub is_traced: bool,
    pub writes: usize,
    /// When the witness was called.
    pub power_reads: Vec<Time>,
    /// Each time that the roll's command ran.
    pub reboots: Vec<(Time, usize, Event)>,
    /// The writes that only a plan which nothing had asked for led to.
    pub unasked_writes: Vec<String>,
    records: Records,
    /// By host, if the story has any.
    agents: Vec<agents::Agent>,
    trace: Trace,
    pause: Option<Pause>,
    is_reloaded: bool,
    plans_of_dead_leaders: u64,
    rng: Rng,
    agenda: BTreeMap<(Time, u64), Due>,
    entries: u64,
    leader: Option<Leader>,
    leaders: usize,
}

struct Leader {
    engine: Engine,
    writes_left: usize,
    /// The host of each pod watch, or `None` for the one on guarded pods.
    pod_watches: BTreeMap<RequestId, Option<usize>>,
    followed: BTreeMap<RequestId, WorkloadRef>,
    /// When each watch will have delivered all that it has been told. A watch keeps its order.
    backlog: BTreeMap<Feed, Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feed {
    Nodes,
    Leases,
    Agents,
    Budgets,
    OpenRecords,
    ClosedRecords,
    Pods(RequestId),
    Workload(usize),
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
        let mut run = Self {
            world: World::new(story),
            is_traced: false,
            writes: 0,
            power_reads: Vec::new(),
            reboots: Vec::new(),
            unasked_writes: Vec::new(),
            records: Records::default(),
            agents: Vec::new(),
            trace: Trace::default(),
            pause: None,
            is_reloaded: false,

            plans_of_dead_leaders: 0,
            rng: Rng::with_seed(!story.seed),
            agenda: BTreeMap::new(),
            entries: 0,
            leader: None,
            leaders: 0,
        };
        run.schedule(run.world.now, Due::Second);
        run.schedule(0, Due::TakeOver);
        for (index, (at, ..)) in story.events.iter().enumerate() {
            run.schedule(*at, Due::Story(index));
        }
        run
    }

    pub fn play(&mut self, until: Time) {
        while self.world.now < until {
            let wake = self.leader.as_ref().and_then(|leader| leader.engine.next_wake());
            let wake = wake.map(|at| (at.as_micros().div_ceil(1000) as Time).max(self.world.now + 1));
            let next = self.agenda.first_key_value().expect("there is always a next second").0.0;
            self.world.now = wake.map_or(next, |wake| wake.min(next));
            let mut is_renewal = false;
            while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.world.now) {
                let due = entry.remove();
                is_renewal |= matches!(&due, Due::Input(_, input) if matches!(**input, Input::Renewal { .. }));
                let may_change_the_world = !matches!(due, Due::Input(..));
                self.take(due);
                if may_change_the_world {
                    self.world.note_state();
                    self.tell_the_watches();
                }
            }
            self.poll(false);
            if is_renewal && self.world.story.seed.is_multiple_of(5) {
                self.plan_unasked();
            }
        }
    }

    pub fn history(&self) -> History {
        let mut history = self.world.history();
        history.writes = self.trace.writes.clone();
        history.hindrances = self.trace.hindrances.clone();
        history.records = self.records.for_the_judge();
        let waiting = (0..self.world.queue.len()).filter(|index| self.world.queue[*index].visible_at.is_some());
        history.messages = self.trace.messages.iter().cloned().chain(waiting.map(|it| self.message(it))).collect();
        history.guarded = if self.world.story.has_guard { self.trace.has_leader.clone() } else { Spans::default() };
        history
    }

    /// The status of each record that exists, with its host, as a person would read it from the API. It names the
    /// machine even where only the record's spec does.
    pub fn statuses(&self) -> Vec<(usize, Value)> {
        let status =
            |it: &RecordView| Status { machine: it.machine.clone().or(it.status.machine.clone()), ..it.status.clone() };
        self.records.by_name.values().map(|record| (host_named(&record.node), json!(status(record)))).collect()
    }

    /// The leader's notes, as they are stored.
    pub fn notes(&self) -> Value {
        json!(self.records.notes)
    }

    /// The gauges that stories look at, under the names of their metrics.
    pub fn gauges(&self) -> Value {
        let gauges = &self.trace.gauges;
        json!({
            "silent_nodes": gauges.silent,
            "node_problems": gauges.node_problems.iter().map(|(problem, node)| format!("{problem:?} {node}")).collect::<Vec<_>>(),
            "brake_engaged": gauges.braked,
            "distrusted_machines": gauges.distrusted,
            "nodes_awaiting_turn": gauges.awaiting_turn,
            "blocked_turns": gauges.blocked_turns.len(),
        })
    }

    /// How many workloads the leader follows by a watch.
    pub fn followed(&self) -> usize {
        self.leader.as_ref().map_or(0, |leader| leader.followed.len())
    }

    pub fn plans(&self) -> u64 {
        self.plans_of_dead_leaders + self.leader.as_ref().map_or(0, |leader| leader.engine.plans())
    }

    pub fn hash_of_writes(&self) -> u64 {
        self.trace.hash.finish()
    }

    /// The engine must ask for every wake-up that it needs, so a plan that it did not ask for finds nothing to do.
    fn plan_unasked(&mut self) {
        let now = self.now();
        let is_at_rest = |leader: &&mut Leader| {
            leader.engine.next_wake().is_none_or(|at| at > now.steady + Duration::from_millis(100))
        };
        if let Some(leader) = self.leader.as_mut().filter(is_at_rest) {
            leader.engine.replan_all(now);
            self.poll(true);
        }
    }

    fn take(&mut self, due: Due) {
        let now = self.now();
        match due {
            Due::Second => self.second(),
            Due::Story(index) => {
                let (_, host, event) = self.world.story.events[index];
                self.happen(host, event);
            }
            Due::TakeOver => self.take_over(),
            Due::Eviction(mut admission) => {
                let Self { world, records, trace, leader, rng, .. } = self;
                let call = Call { sent_at: world.now, world, records, trace, writes_left: &mut 1 };
                if let Some(delay) = admission.advance(call, leader.as_mut().map(|it| &mut it.engine), now, rng) {
                    self.schedule(self.world.now + delay, Due::Eviction(admission));
                }
            }
            Due::Input(number, input) => {
                if let Some(leader) = self.leader.as_mut().filter(|_| number == self.leaders) {
                    leader.engine.handle(now, *input);
                }
            }
            Due::Arrival { leader, id, request, sent_at, is_answer_lost } => {
                let answer = self.serve(id, &request, sent_at, leader == self.leaders);
                let (at, answer) = match is_answer_lost {
                    true => (sent_at + REQUEST_TIMEOUT, Err(Fault::new(FaultKind::TimedOut, "no answer"))),
                    false => (self.world.now + self.rng.i64(1..20), answer),
                };
                self.schedule(at, Due::Input(leader, Box::new(Input::Reply(id, answer))));
            }
        }
    }

    fn happen(&mut self, host: usize, event: Event) {
        self.world.happen(host, event);
        self.records.happen(&mut self.world, host, event);
        let input = match event {
            Event::Planned(Order::Pause { all, until }) => {
                self.pause = Some(Pause { all, until: until.map(stamp), ..Pause::default() });
                Input::Pause(self.pause.clone())
            }
            Event::Planned(Order::Resume) => {
                self.pause = None;
                Input::Pause(None)
            }
            Event::Planned(Order::Reload) => {
                self.is_reloaded = true;
                Input::Policy(Ok(Box::new(objects::policy(self.world.story, true))))
            }
            Event::LeaderIsKilled => return self.kill_the_leader(),
            _ => return,
        };
        self.feed(Feed::Leases, input);
    }

    fn second(&mut self) {
        let now = self.world.now;
        self.schedule(now + SECOND, Due::Second);
        self.run_the_rolls_command();
        self.world.tick();
        self.run_the_agents();
        for pod in drainers::due(&mut self.world) {
            self.schedule(now + 1, Due::Eviction(Box::new(Admission::new(&self.world, pod))));
        }
        if self.sit_out_an_outage() || self.leader.is_none() {
            return;
        }
        self.tell_the_watches();
        self.feed(Feed::Leases, Input::Renewal { sent_at: stamp(now), leader_guards: self.world.story.has_guard });
        for index in 0..self.world.queue.len() {
            if self.world.queue[index].visible_at.is_some_and(|at| at <= now) {
                self.deliver(index);
            }
        }
    }

    /// Takes the lead from the leader while the API server is away, and gives it back. Returns whether it is away.
    fn sit_out_an_outage(&mut self) -> bool {
        let (now, Some(outage)) = (self.world.now, self.world.story.outage) else { return false };
        let role = if now == outage.from + RENEW_DEADLINE {
            self.world.log("the leader loses its Lease");
            self.trace.hindered(history::HindranceKind::NoLeader, outage, [Scope::Everything]);
            Some(Role::Standby)
        } else if now == outage.to + SECOND {
            self.world.log("the leader has its Lease again");
            Some(Role::Leader(self.records.notes.clone().into()))
        } else {
            None
        };
        if let Some(role) = role {
            self.schedule(now, Due::Input(self.leaders, Box::new(Input::Role(role))));
        }
        outage.contains(now)
    }

    /// Reboots each node whose record says that it is drained, as `lifeboat drain … -- COMMAND` does.
    fn run_the_rolls_command(&mut self) {
        let (planned, now) = (&self.world.story.planned, self.world.now);
        for (&index, reboot) in planned.nodes.iter().zip(&planned.reboots) {
            let (Some(reboot), host) = (*reboot, &self.world.hosts[index]) else { continue };
            // A machine that came back in the story's last moments would be judged before anyone could have seen it.
            let is_in_time = reboot.takes.is_none_or(|takes| now + takes < THE_END - 40 * SECOND);
            let is_new = self.reboots.iter().all(|(_, done, _)| *done != index);
            if is_in_time && is_new && host.is_heard(now) && self.records.is_drained_for_the_roll(index) {
                self.reboots.push((now, index, Event::Reboot(reboot)));
                self.world.happen(index, Event::Reboot(reboot));
            }
        }
    }

    fn deliver(&mut self, index: usize) {
        let (now, message) = (self.world.now, &mut self.world.queue[index]);
        message.visible_at = Some(now + MESSAGE_LEASE);
        // A message that a leader could not store stays hidden until its lease ends, and the hindrance lasts as long.
        if let Some(earlier) = message.delivered_at.replace(now) {
            let (wait, scope) = (Span::new(earlier, now), Scope::Node(message.host));
            let is_cause =
                |it: &&history::Hindrance| [scope, Scope::Everything].contains(&it.scope) && it.span.overlaps(wait);
            if let Some(cause) = self.trace.hindrances.iter().find(is_cause) {
                self.trace.hindered(cause.kind, wait, [scope]);
            }
        }
        let input = Input::Message(index as u64, "queue", Box::new(Ok(cloud::decoded(self.world.story, message))));
        self.schedule(now + 5, Due::Input(self.leaders, Box::new(input)));
    }

    /// A message of the queue, with whether the cluster holds its notice now.
    fn message(&self, index: usize) -> history::Message {
        let message = &self.world.queue[index];
        let notice = cloud::signal(self.world.story, message).notice;
        let holds_it = |stored: &Notice| stored.id == notice.id && stored.source_time() >= notice.time;
        // While a machine has no Node, the leader's Lease is where its notice is stored.
        let early = self.records.notes.early_notices.iter().filter(|_| !self.world.hosts[message.host].node.exists);
        let mut stored = self.records.all().flat_map(|record| &record.notices).chain(early.map(|early| &early.notice));
        history::Message {
            name: notice.id.clone(),
            node: Some(message.host)
                .filter(|_| !matches!(message.event, Event::AnotherClustersScaleIn | Event::WarmPoolLaunch)),
            sent_at: message.sent_at,
            stored_at: stored.any(holds_it).then_some(self.world.now),
            acknowledged_at: None,
        }
    }

    fn config(&self) -> EngineConfig {
        let story = self.world.story;
        // A story that states a limit has a witness that reads one machine in each call. A limit of 0 is none.
        let reads_one_by_one = story.reads_per_minute.is_some();
        let reads_per_minute = story.reads_per_minute.and_then(std::num::NonZeroU32::new);
        let witness = WitnessConfig {
            name: "cloud",
            kind: Witness::Cloud,
            abilities: Abilities {
                reads_per_minute,
                can_power_on: story.repair == Some(story::Repair::PowerOffAndOn),
                ..Abilities::default()
            },
            batch: Arc::new(move |it| Some(if reads_one_by_one { it.node.clone() } else { String::new() })),
        };
        EngineConfig {
            policy: objects::policy(story, self.is_reloaded),
            dry_run: story.is_dry_run,
            guards: story.has_guard,
            heard_clouds: if story.has_no_queue { Vec::new() } else { vec![AWS_SCHEME, GCE_SCHEME] },
            witnesses: vec![witness],
            hook_provider: (!story.reuses_names).then_some("cloud"),
            ..EngineConfig::default()
        }
    }

    /// A new process, which knows only what it lists.
    fn take_over(&mut self) {
        let (mut engine, now, world) = (Engine::new(self.config()), self.now(), &self.world);
        for (index, host) in world.hosts.iter().enumerate().filter(|(_, host)| host.node.exists) {
            engine.handle(now, Input::Node(Change::Found(Box::new(objects::node_now(world, index)))));
            if host.has_lease {
                engine.handle(now, Input::Heartbeat(node_name(index), stamp(host.heartbeat)));
            }
        }
        for (index, report) in
            self.agents.iter().enumerate().filter_map(|(index, it)| Some((index, it.stored.clone()?)))
        {
            engine.handle(now, Input::Agent(Change::Found(Box::new((node_name(index), report)))));
        }
        for budget in (0..world.controllers.len()).filter_map(|workload| objects::budget(world, workload)) {
            engine.handle(now, Input::Budget(Change::Found(Box::new(budget))));
        }
        for record in self.records.by_name.values() {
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
        engine.handle(now, Input::Pause(self.pause.clone()));
        engine.handle(now, Input::Role(Role::Leader(self.records.notes.clone().into())));
        let writes_left = world.story.weather.writes_per_leader.get(self.leaders).copied().unwrap_or(usize::MAX);
        let (pod_watches, followed, backlog) = Default::default();
        self.leader = Some(Leader { engine, writes_left, pod_watches, followed, backlog });
        self.leaders += 1;
        // The guard knows of a leader only once that one's renewal of the Lease has come back through the watch.
        self.trace.has_leader.set(self.world.now + 2 * SECOND, true);
        self.world.log("a leader takes over");
    }

    fn poll(&mut self, is_unasked: bool) {
        let now = self.now();
        while let Some(output) = self.leader.as_mut().and_then(|leader| leader.engine.poll(now)) {
            if self.is_traced {
                self.world.log(format_args!("{output:?}"));
            }
            let leader = self.leader.as_mut().expect("it has just been polled");
            match output {
                Output::Send(id, request) => {
                    self.unasked_writes.extend(is_unasked.then(|| describe(&request)).flatten());
                    self.send(id, request);
                }
                Output::StopWatch(id) => {
                    leader.pod_watches.remove(&id);
                    leader.followed.remove(&id);
                }
                // Every review in a story makes its own reads.
                Output::Prefetch(_) => {}

                Output::Settle(index, Disposition::Acknowledge) => {
                    let message = self.message(index as usize);
                    self.trace.messages.push(history::Message { acknowledged_at: Some(self.world.now), ..message });
                    let message = &mut self.world.queue[index as usize];
                    message.visible_at = None;
                    message.delivered_at = None;
                }
                Output::Settle(..) => {}
                Output::Announce(Announcement::Gauges(gauges)) => self.trace.gauges = gauges,
                Output::Announce(announcement) => trace::note_announcement(&mut self.world, &announcement),
            }
        }
    }

    fn chance(&mut self, so_many: u16, of: u16) -> bool {
        is_troubled(self.world.now) && self.rng.u16(..of) < so_many
    }

    fn schedule(&mut self, at: Time, due: Due) {
        self.entries += 1;
        self.agenda.insert((at, self.entries), due);
    }

    fn now(&self) -> Now {
        Now { wall: stamp(self.world.now), steady: Duration::from_millis(self.world.now.max(0) as u64) }
    }
}
