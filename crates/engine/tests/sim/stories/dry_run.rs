//! `run --dry-run` says what would happen only when it would happen, and changes nothing.

use super::assert_has;
use crate::{
    script::*,
    story::{Event, FAR_OFF, SECOND, Story, WINDOWS},
};

const FORECAST: &str = "Event DryRun on node-0";

/// Maintenance is announced for node-0, which has a pod.
fn dry_run() -> Story {
    Story { is_dry_run: true, ..cluster(3) }.with(stateful_set(1)).at(50, 0, Event::Maintenance { begins: FAR_OFF })
}

#[track_caller]
fn assert_only_a_forecast(played: &Played) {
    assert_has(played.line(FORECAST), "dry run: would cordon the node and move 1 pod");
    played.assert_never("Lifeboat: mark");
    assert!(played.history.writes.is_empty(), "{}", played.report());
}

#[test]
fn a_dry_run_waits_for_the_window() {
    let mut story = dry_run();
    story.planned.has_window = true;
    let played = story.play_until(200);
    assert_eq!(played.time_of(FORECAST), WINDOWS[0].from / SECOND);
    assert_only_a_forecast(&played);
}

#[test]
fn a_dry_run_waits_for_its_turn() {
    let story = dry_run().at(-10, 1, Event::RuntimeFails).at(100, 1, Event::RuntimeRecovers);
    let waiting = story.play_until(99);
    waiting.assert_never(FORECAST);
    assert_has(&waiting.blocked(0), "node-1 is down");

    assert_only_a_forecast(&story.play_until(120));
}
