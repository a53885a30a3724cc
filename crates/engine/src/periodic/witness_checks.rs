//! Reads the power of healthy nodes, to learn which witnesses can be trusted before a machine dies.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{proof::trust::Coverage, util::text};

use crate::{cache::CachedNode, context::Context, effects::part::Part, io::announcement::Announcement};

const PAUSE: Duration = Duration::from_secs(2);
/// A round looks at every node, so in a large cluster one that has caught up is followed by a longer pause.
const PAUSE_PER_NODE: Duration = Duration::from_millis(2);
/// Summing the rounds up costs still more, and is only for people to read. At 5,000 nodes it is done once a minute.
const REPORT_PAUSE_PER_NODE: Duration = Duration::from_millis(12);
/// 120 calls a minute, a small share of the read quota that Compute's autoscaler and disk driver use too.
const CALLS_PER_ROUND: usize = 4;
/// Unused calls add up to this many, so that a new leader knows a small cluster at once.
const MOST_CALLS_SAVED: usize = 32;
/// Bounds the size of one answer, for a provider that reads many machines in a call.
const MOST_PER_CALL: usize = 100;

#[derive(Default)]
pub struct WitnessChecks {
    calls_spent: usize,
    unanswered: usize,
    has_caught_up: bool,
    next: Duration,
    next_report: Duration,
}

/// One witness's nodes, by what their last reading showed.
#[derive(Default)]
struct WitnessTally<'a> {
    covered: usize,
    no_state: Vec<&'a str>,
    not_found: Vec<&'a str>,
    wrongly_off: Vec<&'a str>,
    failed: Vec<(&'a str, &'a str)>,
}

impl WitnessChecks {
    pub fn reconcile(&mut self, cx: &mut Context) {
        if cx.config.witnesses.is_empty() || self.unanswered > 0 || !cx.effects.reached(&Part::WitnessChecks, self.next)
        {
            return;
        }
        let cache = &*cx.cache;
        cx.trust.retain(|name| cache.known(name).is_some() || !cache.open(name).is_empty());
        let calls = MOST_CALLS_SAVED - self.calls_spent;
        let batches = due_batches(calls, cx);
        self.has_caught_up = batches.len() < calls && batches.iter().all(|batch| batch.len() < MOST_PER_CALL);
        self.calls_spent = (self.calls_spent + batches.len()).saturating_sub(CALLS_PER_ROUND);
        self.unanswered = batches.iter().flatten().filter_map(|known| cx.ask_power(known, Part::WitnessChecks)).count();
        if self.unanswered == 0 {
            self.finish(cx);
        }
    }

    pub fn answered(&mut self, cx: &mut Context) {
        self.unanswered -= 1;
        if self.unanswered == 0 {
            self.finish(cx);
        }
    }

    fn finish(&mut self, cx: &mut Context) {
        let (now, nodes) = (cx.effects.now.steady, u32::try_from(cx.cache.nodes().len()).unwrap_or(u32::MAX));
        self.next = now + if self.has_caught_up { PAUSE.max(PAUSE_PER_NODE * nodes) } else { PAUSE };
        cx.effects.wake_at(&Part::WitnessChecks, self.next);
        if now >= self.next_report {
            self.next_report = now + REPORT_PAUSE_PER_NODE * nodes;
            report(cx);
        }
    }
}

/// The nodes that have waited longest, in at most `calls` batches.
fn due_batches(calls: usize, cx: &Context) -> Vec<Vec<CachedNode>> {
    let (now, total) = (cx.effects.now.wall, cx.cache.nodes().len());
    let due_at = |known| {
        let node = cx.cache.candidate(known, now);
        node.is_heard().then(|| (cx.trust.due_at(&node, total), known)).filter(|(at, _)| *at <= now)
    };
    let mut due: Vec<_> = cx.cache.nodes().filter_map(due_at).collect();
    due.sort_by_key(|(at, _)| *at);
    let mut batches: BTreeMap<_, Vec<CachedNode>> = BTreeMap::new();
    for (_, known) in due {
        let Some(key) = cx.config.witness_for(&known.view) else { continue };
        if batches.get(&key).map_or(batches.len() < calls, |batch| batch.len() < MOST_PER_CALL) {
            batches.entry(key).or_default().push(known.clone());
        }
    }
    batches.into_values().collect()
}

fn report(cx: &mut Context) {
    let mut tallies: BTreeMap<_, WitnessTally> = BTreeMap::new();
    for known in cx.cache.nodes().filter(|known| known.deleted_at.is_none()) {
        let (node, name) = (cx.cache.candidate(known, cx.effects.now.wall), known.view.name.as_str());
        let is_counted = node.is_heard() || cx.trust.is_distrusted(name);
        let Some((witness, _)) = cx.config.witness_for(&known.view).filter(|_| is_counted) else { continue };
        let tally = tallies.entry(witness).or_default();
        match cx.trust.coverage(&node) {
            Coverage::Covered => tally.covered += 1,
            Coverage::NoState => tally.no_state.push(name),
            Coverage::NotFound => tally.not_found.push(name),
            Coverage::WronglyOff => tally.wrongly_off.push(name),
            Coverage::Failed(problem) => tally.failed.push((name, problem)),
            Coverage::NotReadYet => {}
        }
    }
    let uncovered = tallies.values().filter(|tally| tally.covered > 0).flat_map(|tally| tally.no_state.clone());
    cx.shared.notes.uncovered = some_nodes(&uncovered.collect::<Vec<_>>());
    for (witness, tally) in tallies {
        let (provider, problem) = (cx.config.witnesses[witness].name, tally.problem());
        if problem.is_some() || tally.covered > 0 {
            cx.effects.announce(Announcement::WitnessHealth { provider, problem });
        }
    }
}

impl WitnessTally<'_> {
    fn problem(&self) -> Option<String> {
        let failing: Vec<_> = self.failed.iter().map(|(node, _)| *node).collect();
        let failed = self.failed.first().zip(some_nodes(&failing));
        let failed = failed.map(|((_, problem), nodes)| format!("{problem} (it cannot read {nodes})"));
        let unknown = [&self.not_found[..], if self.covered == 0 { &self.no_state } else { &[] }].concat();
        let unknown = some_nodes(&unknown).map(|nodes| format!("it does not know the machine of {nodes}"));
        let wrong = some_nodes(&self.wrongly_off).map(|nodes| {
            format!("it is distrusted for {nodes}: it reported the machine off while the node heartbeated")
        });
        let problems: Vec<_> = [failed, unknown, wrong].into_iter().flatten().collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}

/// "node a", or "node a and 2 other nodes".
fn some_nodes(names: &[&str]) -> Option<String> {
    let first = names.iter().min()?;
    Some(match names.len() - 1 {
        0 => format!("node {first}"),
        others => format!("node {first} and {}", text::count(others, "other node")),
    })
}
