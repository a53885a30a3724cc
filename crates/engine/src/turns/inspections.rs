//! Reads the workloads of the nodes that are next in the queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lifeboat_core::{
    model::reads::{Answer, Answers, Read},
    schedule::Inspection,
};

use crate::{context::Context, effects::part::Part, reads::lookups::MaxAge};

/// A turn is given only on an answer that came this recently.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A node that has an obstacle is read less and less often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Inspections {
    /// For each node, the time from which an answer counts.
    since: BTreeMap<String, Duration>,
}

impl Inspections {
    pub fn inspect(&mut self, node: &str, granted: &BTreeSet<String>, cx: &mut Context) -> Inspection {
        let (read, now) = (Read::WorkloadsOn(node.to_owned()), cx.effects.now.steady);
        let since = self.since.entry(node.to_owned()).or_insert(now);
        let store = cx.shared.reads.since(*since);
        let serves = |other: &str| cx.outlook(other).keeps_serving() && !granted.contains(other);
        let mut inspection = match Answers::new(&store).workloads_on(node.to_owned()) {
            Answer::Known(workloads) => Inspection::of(node, workloads, serves),
            Answer::Failed(problem) => Inspection::Obstacle(format!("its workloads cannot be read: {problem}"), None),
            Answer::NotYet => Inspection::Reading,
        };
        if matches!(inspection, Inspection::Clear(_)) && now > cx.shared.reads.answered_at(&read) + FRESH_FOR {
            *since = now;
            inspection = Inspection::Reading;
        }
        let refresh_after = ((now - *since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        cx.shared.reads.want(&read, MaxAge { asked_since: *since, refresh_after }, &Part::Turns, cx.effects);
        inspection
    }

    pub fn keep_only(&mut self, nodes: &BTreeSet<String>) {
        self.since.retain(|node, _| nodes.contains(node));
    }
}
