//! An agent on each machine, with the real one's memory, and the metadata service that it reads.

use lifeboat_core::{
    detect::relay::{Relay, TopicReading},
    model::agent::{AgentState, MachineEvent, Topic},
    util::time::SignedDuration,
};
use lifeboat_engine::{Change, Input};
use lifeboat_judge::history::{HindranceKind, Scope};

use super::{Feed, Run};
use crate::{
    lifeboat::objects::{self, node_name, stamp, whole},
    story::{Agents, Event, SECOND, Span, Time},
    world::{Power, World, cloud::Message},
};

const TOPICS: [Topic; 3] = [Topic::Ec2Spot, Topic::Ec2Rebalance, Topic::Ec2Maintenance];

#[derive(Default)]
pub(super) struct Agent {
    /// The running process, with the boot that it began in.
    process: Option<(u32, Relay)>,
    /// Its AgentReport.
    pub stored: Option<AgentState>,
}

fn is_told_inside(event: Event) -> bool {
    use Event::*;
    matches!(event, SpotWarning { .. } | RebalanceRecommendation | Maintenance { .. } | MaintenanceWithdrawn)
}

/// What the service showed at this time. As on EC2, it goes on showing an event whose time has passed.
fn metadata(world: &World, host: usize, topic: Topic, at: Time) -> Vec<MachineEvent> {
    let machine = &world.hosts[host];
    let is_own = |it: &&Message| it.host == host && it.instance_id == machine.instance_id && it.sent_at <= at;
    let on_its_clock = |time: Time| whole(time + world.story.cloud_ahead_by);
    let event = |message: &Message| {
        let is_since_power_on = message.sent_at >= machine.power_since;
        let (action, time) = match (topic, message.event) {
            (Topic::Ec2Spot, Event::SpotWarning { hibernates }) if is_since_power_on => {
                (if hibernates { "hibernate" } else { "terminate" }, message.event.deadline(message.sent_at)?)
            }
            (Topic::Ec2Rebalance, Event::RebalanceRecommendation) if is_since_power_on => ("", message.sent_at),
            (Topic::Ec2Maintenance, Event::Maintenance { begins }) => ("instance-stop", begins),
            (Topic::Ec2Maintenance, Event::MaintenanceWithdrawn) => return Some(None),
            _ => return None,
        };
        Some(Some(MachineEvent { at: Some(on_its_clock(time)), ..MachineEvent::new(topic, action) }))
    };
    Vec::from_iter(world.queue.iter().rev().filter(is_own).find_map(event).flatten())
}

impl Run<'_> {
    pub(super) fn run_the_agents(&mut self) {
        let Some(settings) = self.world.story.agents else { return };
        self.agents.resize_with(self.world.hosts.len(), Agent::default);
        for message in self.world.queue.iter_mut().filter(|it| settings.are_alone && is_told_inside(it.event)) {
            message.visible_at = None;
        }
        for host in 0..self.world.hosts.len() {
            self.run_agent(host, settings);
        }
    }

    fn run_agent(&mut self, host: usize, settings: Agents) {
        let (world, agent, now) = (&self.world, &mut self.agents[host], self.world.now);
        let machine = &world.hosts[host];
        let restarts = settings.restart_every.is_some_and(|every| now.rem_euclid(every) < SECOND);
        agent.process.take_if(|(boot, _)| *boot != machine.boot || restarts && machine.is_heard(now));
        if machine.power != Power::On || !machine.node.exists || (agent.process.is_none() && !machine.is_heard(now)) {
            return;
        }
        let node = objects::node_now(world, host).machine;
        let before = agent.stored.as_ref().filter(|_| !settings.lose_their_reports);
        let (_, relay) = agent.process.get_or_insert_with(|| (machine.boot, Relay::new(&TOPICS, before, &node)));
        for topic in TOPICS {
            let events = metadata(world, host, topic, now - settings.late_by);
            // Where the queue has the notice too, a late agent is no reason for a late drain.
            if settings.are_alone && events != metadata(world, host, topic, now) {
                self.trace.hindered(
                    HindranceKind::LaggingWatch,
                    Span::new(now - SECOND, now + SECOND),
                    [Scope::Node(host)],
                );
            }
            let reading =
                TopicReading { events, clock_ahead_by: Some(SignedDuration::from_millis(world.story.cloud_ahead_by)) };
            let result = if settings.cannot_read.is_some_and(|span| span.contains(now)) {
                Err("refused".to_owned())
            } else {
                Ok(reading)
            };
            relay.take(topic, result, stamp(now), stamp(now));
        }
        if !relay.has_a_report() {
            return;
        }
        let report = relay.report(&node, SignedDuration::ZERO);
        let is_repeated = settings.repeat_every.is_some_and(|every| now.rem_euclid(every) < SECOND);
        if agent.stored.replace(report.clone()).as_ref() != Some(&report) || is_repeated {
            self.feed(Feed::Agents, Input::Agent(Change::Applied(Box::new((node_name(host), report)))));
        }
    }
}
