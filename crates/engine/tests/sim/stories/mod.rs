//! Stories that are written out, for what random ones reach too seldom. `script.rs` says how to write one.

mod dead_nodes;
mod drains;
mod rolls;

use crate::{
    script::{Played, cluster, deployment, stateful_set},
    story::{Story, Weather},
};

/// Two nodes. The first has a single replica under a shut budget, and a StatefulSet's pod under another.
fn two_nodes() -> Story {
    cluster(2).with(deployment(1).min_available(1)).with(deployment(1)).with(stateful_set(1).min_available(1))
}

/// Plays the story once for each of its writes, with a leader that dies after that write. `lines` must be in the log
/// of the run in which no leader dies.
#[track_caller]
fn kill_the_leader_after_each_write(story: &Story, lines: &[&str]) -> Vec<Played> {
    let undisturbed = story.play();
    for line in lines {
        undisturbed.time_of(line);
    }
    let weather = |write| Weather { writes_per_leader: vec![write], ..Weather::default() };
    (1..=undisturbed.writes).map(|write| Story { weather: weather(write), ..story.clone() }.play()).collect()
}
