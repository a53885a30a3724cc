//! What the agent remembers between two reads of its metadata service, and what it reports. It decides only when an event
//! is new, and when a failure has lasted long enough to tell.

use std::collections::BTreeMap;

use crate::{
    model::{
        agent::{AgentState, LONGEST_PROBLEM, MAX_EVENTS, MachineEvent, Topic, UnreadTopic},
        node::Machine,
    },
    util::{
        clock::NOISE,
        text,
        time::{Shift, SignedDuration, Timestamp, secs},
    },
};

/// Metadata services fail for a moment now and then, which is worth no write.
const FAILURE_LASTS: SignedDuration = secs(10);
/// An event that follows a longer gap between two good reads may have come at any time in that gap.
const LONGEST_GAP: SignedDuration = secs(6);

/// Its times are on the agent's own clock, which must never jump.
#[derive(Debug)]
pub struct Relay(BTreeMap<Topic, TopicState>);

#[derive(Debug, Default)]
struct TopicState {
    events: Vec<Sighting>,
    /// When the last good read was sent. Reads overlap, and an older one must not undo a newer.
    read_at: Option<Timestamp>,
    /// Since when every read has failed, and why the first did.
    failing: Option<(Timestamp, String)>,
    is_unread: bool,
}

#[derive(Debug)]
struct Sighting {
    event: MachineEvent,
    /// Its times have been moved to the API server's clock, and do not change again.
    is_reported: bool,
    /// The boot in which an earlier agent saw it.
    resumed_from: Option<Box<Machine>>,
}

/// One good read of a topic.
#[derive(Clone, Debug)]
pub struct TopicReading {
    pub events: Vec<MachineEvent>,
    /// How far the service's clock is ahead of the agent's, if its reply told.
    pub clock_ahead_by: Option<SignedDuration>,
}

impl Relay {
    /// Goes on from what an earlier agent `stored`, so that a restart moves no deadline and withdraws nothing.
    pub fn new(topics: &[Topic], stored: Option<&AgentState>, machine: &Machine) -> Self {
        let stored = stored.filter(|stored| stored.is_about(machine));
        let resumed = |topic: &Topic| {
            let own = stored.iter().flat_map(|stored| &stored.events).filter(|event| event.topic == *topic);
            let resumed_from = || stored.and_then(|stored| stored.machine.clone());
            let events = own.map(|it| Sighting { event: it.clone(), is_reported: true, resumed_from: resumed_from() });
            let events = events.collect();
            (*topic, TopicState { events, ..TopicState::default() })
        };
        Self(topics.iter().map(resumed).collect())
    }

    /// Takes in a read that was sent at `asked_at`. Returns whether the report may have changed.
    pub fn take(
        &mut self,
        topic: Topic,
        result: Result<TopicReading, String>,
        asked_at: Timestamp,
        now: Timestamp,
    ) -> bool {
        let Some(state) = self.0.get_mut(&topic).filter(|state| state.read_at <= Some(asked_at)) else { return false };
        match result {
            Ok(reading) => state.read(reading, asked_at, now),
            Err(problem) => {
                let (since, _) = state.failing.get_or_insert((asked_at, text::line(&problem, LONGEST_PROBLEM)));
                let has_lasted = now.duration_since(*since) >= FAILURE_LASTS;
                has_lasted && !std::mem::replace(&mut state.is_unread, true)
            }
        }
    }

    /// Whether there is anything to say yet: an event, or what became of each topic's first reads.
    pub fn has_a_report(&self) -> bool {
        self.0.values().all(|state| state.read_at.is_some() || state.is_unread)
            || self.0.values().flat_map(|state| &state.events).any(|sighting| !sighting.is_reported)
    }

    pub fn has_events(&self) -> bool {
        self.0.values().any(|state| !state.events.is_empty())
    }

    /// What to store. The API server's clock is `ahead_by` of the agent's.
    pub fn report(&mut self, machine: &Machine, ahead_by: SignedDuration) -> AgentState {
        // Just after a reboot, the Node still names the boot before. What the service shows of that is seen anew, as late.
        for state in self.0.values_mut() {
            let count = state.events.len();
            state.events.retain(|it| it.resumed_from.as_ref().is_none_or(|boot| boot.is_same_boot(machine)));
            state.read_at = state.read_at.filter(|_| state.events.len() == count);
        }
        for sighting in self.0.values_mut().flat_map(|state| &mut state.events).filter(|it| !it.is_reported) {
            let event = &mut sighting.event;
            event.seen_at = event.seen_at.plus(ahead_by);
            let difference = event.clock_ahead_seconds.map(|cloud| secs(cloud.into()) - ahead_by);
            event.clock_ahead_seconds = difference.filter(|it| it.abs() > NOISE).and_then(whole_seconds);
            sighting.is_reported = true;
        }
        let events = self.0.values().flat_map(|state| &state.events).map(|sighting| sighting.event.clone());
        let mut events: Vec<_> = events.collect();
        // A full report sheds what is farthest away.
        events.sort_by_key(|event| event.at);
        events.truncate(MAX_EVENTS);
        let unread = self.0.iter().filter(|(_, state)| state.is_unread).filter_map(|(topic, state)| {
            state.failing.as_ref().map(|(_, problem)| UnreadTopic { topic: *topic, problem: problem.clone() })
        });
        let boot =
            Machine { node_uid: machine.node_uid.clone(), boot_id: machine.boot_id.clone(), ..Machine::default() };
        let machine = (!events.is_empty()).then(|| Box::new(boot));
        AgentState { events, machine, unread: unread.collect(), stopped: false }
    }
}

impl TopicState {
    fn read(&mut self, reading: TopicReading, asked_at: Timestamp, now: Timestamp) -> bool {
        let seen_late = self.read_at.is_none_or(|before| now.duration_since(before) > LONGEST_GAP);
        let is_first = self.read_at.replace(asked_at).is_none();
        self.failing = None;
        let count = self.events.len();
        self.events.retain(|known| reading.events.iter().any(|event| event.says_the_same_as(&known.event)));
        let mut has_changed = is_first | std::mem::take(&mut self.is_unread) | (self.events.len() != count);
        for event in reading.events {
            if self.events.iter().all(|known| !known.event.says_the_same_as(&event)) {
                let clock_ahead_seconds = reading.clock_ahead_by.filter(|_| event.at.is_some()).and_then(whole_seconds);
                let event = MachineEvent { seen_at: now, seen_late, clock_ahead_seconds, ..event };
                self.events.push(Sighting { event, is_reported: false, resumed_from: None });
                has_changed = true;
            }
        }
        has_changed
    }
}

fn whole_seconds(duration: SignedDuration) -> Option<i32> {
    i32::try_from(duration.as_secs_f64().round() as i64).ok()
}
