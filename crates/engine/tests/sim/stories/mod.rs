//! Stories that are written out, for what random ones reach too seldom. `script.rs` says how to write one.

mod agents;
mod brake;
mod claims;
mod costs;
mod dead_nodes;
mod drains;
mod dry_run;
mod fences;
mod finish_first;
mod grace;
mod guard;
mod health;
mod hooks;
mod lost_notices;
mod moving;
mod news;
mod notifications;
mod pausing;
mod records;
mod replace_first;
mod rolls;
mod running_work;
mod turns;
mod waits;
mod withdrawal;
mod witnesses;

use crate::{
    script::{Played, cluster, deployment, stateful_set},
    story::{Ailment, Event, SECOND, Story, Time, Weather},
};

const NO_BRAKE: &str = "brake: {percent: 100}";
const WEEK: Time = 7 * 86_400 * SECOND;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

/// A condition of the preset `eks-node-agent`, which has lasted for an hour.
fn broken_runtime(reason: &'static str) -> Event {
    Event::Ails(Ailment { condition: "ContainerRuntimeReady", status: false, reason, since: -3600 * SECOND })
}

/// Two nodes. Someone keeps the second cordoned from 10 s until this second.
fn with_no_room_until(second: i64) -> Story {
    cluster(2).at(10, 1, Event::SomeoneDrains { retries: false }).at(second, 1, Event::SomeoneUncordons)
}

/// Gives the first node a pod that asks for this grace, and then one under a shut budget.
fn slow_and_held(story: Story, grace: i64) -> Story {
    story.with(stateful_set(1).grace(grace).on(0)).with(stateful_set(1).min_available(1).on(0))
}

/// The second pod of [`slow_and_held`] has been refused, and has not been overridden.
#[track_caller]
fn assert_budget_holds(played: &Played) {
    let is_held = played.graces(1).is_empty() && played.entry(0, 1)["reasonCode"] == "HeldByBudget";
    assert!(is_held, "{}", played.report());
}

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
