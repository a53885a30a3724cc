//! Adds up how far each roll has got, for `lifeboat status`. Only the leader has the closed records at hand.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    model::roll::RollStage,
    util::{
        text,
        time::{SignedDuration, Timestamp, secs},
    },
};

use crate::{cache::Cache, io::stored::Roll};

/// All the notes must fit into one annotation.
const MOST_ROLLS: usize = 5;
const MOST_NODES_NAMED: usize = 5;
/// A roll that gave up on a node is still shown for this long after that, since someone has to go back to the node.
const GIVEN_UP_SHOWN_FOR: SignedDuration = secs(24 * 3600);

/// The rolls that are not over, the newest first.
pub fn progress(cache: &Cache, now: Timestamp) -> Vec<Roll> {
    let is_recently_given_up =
        |stage, at| stage == Some(RollStage::GivenUp) && now.duration_since(at) < GIVEN_UP_SHOWN_FOR;
    let closed = cache
        .all_closed()
        .filter(|it| it.turn.is_some() || is_recently_given_up(it.digest.stage, it.digest.finished_at));
    let batches = cache.all_open().map(|it| &it.batch).chain(closed.map(|it| &it.batch)).flatten();
    // An id is the time of the command, in hexadecimal.
    let newest = batches.collect::<BTreeSet<_>>().into_iter().rev().take(MOST_ROLLS);
    newest.map(|(id, size)| roll(id, *size, cache)).collect()
}

fn roll(id: &str, size: usize, cache: &Cache) -> Roll {
    let is_own = |batch: &Option<(String, usize)>| batch.as_ref().is_some_and(|(own, _)| own == id);
    let (mut roll, mut stages) = (Roll { id: text_of(id), ..Roll::default() }, BTreeMap::new());
    for record in cache.all_open().filter(|record| is_own(&record.batch)) {
        stages.insert(&record.node, RollStage::of(&record.status));
        roll.requested = roll.requested.or_else(|| record.author.clone());
    }
    for record in cache.all_closed().filter(|record| is_own(&record.batch)) {
        let drained = if record.turn.is_some() { RollStage::UnderWay } else { RollStage::Done };
        stages.insert(&record.digest.node, record.digest.stage.unwrap_or(drained));
    }
    stages.values().for_each(|stage| roll.progress.add(*stage));
    // A record that is deleted leaves nothing behind.
    roll.progress.cancelled += size.saturating_sub(stages.len());
    let given_up = stages.into_iter().filter(|(_, stage)| *stage == RollStage::GivenUp);
    roll.given_up_nodes = given_up.map(|(node, _)| node.clone()).take(MOST_NODES_NAMED).collect();
    roll
}

/// Whoever writes a record can put any text in its annotation.
fn text_of(id: &str) -> String {
    text::line(id, 64)
}
