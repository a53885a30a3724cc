//! One notification when drains begin, and one that names the harm when they are over. A storm is all the drains of one cause
//! that overlap in time, however few they are.

use std::collections::BTreeMap;

use lifeboat_core::{
    ledger::harm::{self, Harm},
    model::{
        notice::Cause,
        status::{Ending, Phase, Status},
        workload_entry::WorkloadOutcome,
    },
    util::{
        text::{count, some_of},
        time::{Shift, SignedDuration, Timestamp, secs, to_second},
    },
};

use super::drain::{FollowedDrain, Notified};
use crate::{
    context::Context,
    effects::part::Part,
    io::announcement::{Announcement, Occasion},
};

/// The warnings of one storm come within moments of each other, and so do the turns of a roll.
const GATHERED_FOR: SignedDuration = secs(3);
/// After the last drain, a workload that is not whole again holds the notification back for this long.
const WORKLOADS_WAITED_FOR: SignedDuration = secs(120);
/// A drain that is blocked must not keep a storm open for ever, since later drains would then go untold.
const LONGEST_LULL: SignedDuration = secs(900);
const NAMED: usize = 5;
/// Bounds the memory that a long roll takes.
const MOST_HARMS_KEPT: usize = 1000;

#[derive(Default)]
pub struct Storms(BTreeMap<Cause, Storm>);

#[derive(Default)]
struct Storm {
    /// When to tell of its start. It is `None` once that is done, or if an earlier leader has.
    starts_at: Option<Timestamp>,
    /// When its last drain began, and when one was last seen to be under way.
    joined_at: Timestamp,
    moved_at: Timestamp,
    /// The nodes whose drains are in no other field yet.
    under_way: Vec<String>,
    drained: Vec<String>,
    /// The sentences about the nodes that were not drained.
    not_drained: Vec<String>,
    pods: usize,
    harms: Vec<Harm>,
    avoided: usize,
    unknown: usize,
    /// Describes the first drain's notice.
    notice: String,
    /// The first drain's record and status, for a storm that has only one.
    first: Option<(String, String, Status)>,
}

impl Storms {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, drain: &mut FollowedDrain, now: Timestamp) {
        if drain.notified == Notified::End {
            return;
        }
        let has_joined = self.0.values().any(|storm| storm.under_way.contains(&drain.node));
        // A drain that has outlasted its storm, or its leader, joins another only to tell of its end.
        if !has_joined && (drain.notified == Notified::Nothing || drain.is_over()) {
            let starts_at = (drain.notified == Notified::Nothing).then_some(now.plus(GATHERED_FOR));
            let storm = self.0.entry(drain.status.cause.unwrap_or(Cause::Manual)).or_insert(Storm {
                starts_at,
                notice: drain.notice.clone(),
                ..Storm::default()
            });
            storm.under_way.push(drain.node.clone());
            storm.joined_at = now;
            storm.moved_at = now;
            let record = drain.records.first().map(|record| record.name.clone()).unwrap_or_default();
            storm.first.get_or_insert_with(|| (drain.node.clone(), record, Status::clone(&drain.status)));
        }
        drain.notified = Notified::Start;
        let Some(storm) = self.0.values_mut().find(|storm| storm.under_way.contains(&drain.node)) else { return };
        if !drain.is_over() {
            storm.moved_at = now;
        } else if !drain.is_following() && storm.starts_at.is_none() {
            storm.add(drain);
        }
    }

    pub fn announce<'a>(&mut self, drains: impl Iterator<Item = &'a mut FollowedDrain>, cx: &mut Context) {
        let now = cx.effects.now.wall;
        let mut ended = Vec::new();
        for (cause, storm) in &mut self.0 {
            if storm.starts_at.take_if(|at| now >= *at || cx.effects.outbox.is_leaving()).is_some() {
                storm.tell(Occasion::StormStarted, storm.how_it_began(*cause), *cause, cx);
            }
            let has_queue = || cx.cache.all_open().any(|it| it.status.cause == Some(*cause) && it.status.awaits_turn());
            let rest = if storm.under_way.is_empty() { GATHERED_FOR } else { WORKLOADS_WAITED_FOR };
            let is_over = storm.starts_at.is_none() && now >= storm.moved_at.plus(rest) && !has_queue();
            ended.extend((is_over || now >= storm.joined_at.plus(LONGEST_LULL)).then_some(*cause));
            if let Some(at) = storm.starts_at {
                cx.effects.wake_at_wall(&Part::Costs, at);
            }
        }
        if ended.is_empty() {
            return;
        }
        let mut drains: Vec<_> = drains.filter(|drain| drain.notified == Notified::Start && drain.is_over()).collect();
        for (cause, mut storm) in self.0.extract_if(.., |cause, _| ended.contains(cause)) {
            for drain in &mut drains {
                if storm.under_way.contains(&drain.node) {
                    storm.add(drain);
                }
            }
            // People have been told of a drain that is blocked, and there is nothing to add yet.
            if !storm.drained.is_empty() || !storm.not_drained.is_empty() {
                storm.tell(Occasion::StormFinished, storm.how_it_ended(), cause, cx);
            }
        }
    }
}

impl Storm {
    fn add(&mut self, drain: &mut FollowedDrain) {
        let (node, status) = (&drain.node, drain.whole_status());
        self.under_way.retain(|other| other != node);
        match status.ending {
            Some(Ending::GivenUp) => self.not_drained.push(format!("Gave up the drain of {node}: {}.", status.message)),
            Some(ending) if ending.phase() == Phase::Cancelled && status.drained_at.is_none() => {
                self.not_drained.push(format!("Cancelled the drain of {node}: {}.", status.message));
            }
            None if status.phase == Some(Phase::Stuck) => {
                self.not_drained.push(format!("The drain of {node} is stuck: {}.", status.summary()));
            }
            _ => self.drained.push(node.clone()),
        }
        let with = |outcome| status.workloads.iter().filter(|entry| entry.outcome == outcome).count();
        self.avoided += with(WorkloadOutcome::OutageAvoided);
        self.unknown += with(WorkloadOutcome::Unknown);
        self.pods += status.pods.len();
        self.harms = harm::sum(std::mem::take(&mut self.harms).into_iter().chain(harm::of(&status)));
        self.harms.truncate(MOST_HARMS_KEPT);
        if let Some((_, _, first)) = self.first.as_mut().filter(|(first, ..)| first == node) {
            *first = status;
        }
        drain.notified = Notified::End;
    }

    fn nodes(&self) -> usize {
        self.under_way.len() + self.drained.len() + self.not_drained.len()
    }

    fn how_it_began(&self, cause: Cause) -> String {
        let deadline = self.first.as_ref().and_then(|(.., status)| status.deadline);
        let deadline = deadline.map_or("no deadline".to_owned(), |at| format!("deadline {}", to_second(at)));
        let anyway = self.first.as_ref().and_then(|(.., status)| status.turn.as_ref()?.started_anyway.as_ref());
        let anyway = anyway.map(|why| format!("; {why}")).unwrap_or_default();
        format!("Draining {}. {cause}: {}; {deadline}{anyway}", named(&self.under_way), self.notice)
    }

    fn how_it_ended(&self) -> String {
        let pods = match &self.first {
            Some((.., status)) if self.nodes() == 1 => status.summary(),
            _ => count(self.pods, "pod"),
        };
        let harms: Vec<_> = self.harms.iter().take(NAMED).map(Harm::headline).collect();
        let more =
            if self.harms.len() > NAMED { format!("; and {} more", self.harms.len() - NAMED) } else { String::new() };
        let sentences = [
            (!self.drained.is_empty()).then(|| format!("Drained {}. {pods}.", named(&self.drained))),
            (!self.not_drained.is_empty()).then(|| some_of(&self.not_drained, 2).replace("., ", ". ")),
            (!self.under_way.is_empty()).then(|| format!("Still draining {}.", named(&self.under_way))),
            match harms.is_empty() {
                true if self.unknown > 0 => Some("No harm was seen.".to_owned()),
                true => Some("No workload was harmed.".to_owned()),
                false => Some(format!(
                    "Harmed: {}{more}. For the causes and fixes, run: lifeboat report --since 1h.",
                    harms.join("; ")
                )),
            },
            (self.unknown > 0)
                .then(|| format!("Lifeboat could not see what became of {}.", count(self.unknown, "workload"))),
            (self.avoided > 0).then(|| format!("{} avoided.", count(self.avoided, "outage"))),
        ];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn tell(&self, occasion: Occasion, text: String, cause: Cause, cx: &mut Context) {
        let only = self.first.clone().filter(|_| self.nodes() == 1);
        let (node, record, status) = only.unwrap_or_default();
        let status = Box::new(Status { cause: Some(cause), ..status });
        cx.effects.announce(Announcement::Milestone { occasion, node, record, text, status });
    }
}

fn named(nodes: &[String]) -> String {
    match nodes {
        [only] => only.clone(),
        _ => format!("{} ({})", count(nodes.len(), "node"), some_of(nodes, NAMED)),
    }
}
