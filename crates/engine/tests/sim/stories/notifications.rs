//! Who is told, and how often.

use super::assert_has;
use crate::{
    script::*,
    story::{Event, SECOND, WorkloadSpec},
};

/// Four of six nodes are warned. A budget holds a StatefulSet's pod until it is overridden.
fn storm() -> Played {
    let story = cluster(6).with(deployment(6).min_available(5)).with(stateful_set(1).min_available(1).on(0));
    (0..4).fold(story, |story, node| story.at(50, node, WARNING).at(170, node, Event::Destroy)).play()
}

#[test]
fn a_storm_makes_one_notification_as_it_starts_and_one_as_it_ends() {
    let played = storm();
    let told = played.log.iter().filter_map(|line| line.split_once("notification ")?.1.split(':').next());
    let by_default: Vec<_> = told.filter(|event| !["started", "finished"].contains(event)).collect();
    assert_eq!(by_default, ["storm-started", "storm-finished"]);
}

#[test]
fn the_one_at_its_end_names_the_harm() {
    assert_has(storm().line("notification storm-finished"), "Harmed: shop/StatefulSet/w1 was down for 2");
}

#[test]
fn a_drain_that_is_stuck_is_not_called_drained() {
    let unkillable = WorkloadSpec { is_unkillable: true, ..deployment(2) };
    let played = cluster(2).with(unkillable).at(50, 0, DRAIN).judge(300 * SECOND, false);
    assert_has(played.line("notification storm-finished"), "finished: The drain of node-0 is stuck");
}

#[test]
fn the_end_of_an_empty_node_tells_nobody() {
    let played = cluster(2).with(deployment(1).on(1)).at(50, 0, Event::ScaleIn).at(90, 0, Event::Destroy).play();
    played.time_of("Event DrainStarted");
    played.assert_never("notification");
    assert!(played.history.nodes[0].warning_events.is_empty(), "{}", played.report());
}

#[test]
fn nobody_is_asked_to_fence_a_node_whose_deployments_are_ready_elsewhere() {
    let story = cluster(2).with(deployment(1)).at(50, 0, Event::KubeletHangs);
    let played = story.play();
    played.assert_never("notification needs-fence");
    assert_eq!(played.gauges["node_problems"], serde_json::json!([]));
}

#[test]
fn a_hung_instance_is_named_with_its_reading_and_the_command_that_stops_it() {
    let played = cluster(2).with(stateful_set(1)).at(50, 0, Event::KubeletHangs).play_until(200);
    let message = played.status(0)["message"].as_str().unwrap_or_default();
    assert_has(message, "EC2 reads instance i-0 as running");
    assert_has(message, "aws ec2 stop-instances --force --instance-ids i-0");
    assert_eq!(played.gauges["node_problems"], serde_json::json!(["NeedsFence node-0"]));
}

#[test]
fn the_leader_notes_the_silent_nodes_for_status() {
    let played = cluster(3).at(50, 0, Event::KubeletHangs).at(50, 2, Event::KubeletHangs).play_until(80);
    assert_eq!([0, 1].map(|index| played.notes["silent"][index]["node"].clone()), ["node-0", "node-2"]);
}
