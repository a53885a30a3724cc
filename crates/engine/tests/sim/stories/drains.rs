//! Warnings, cancellations and the guard.

use super::{kill_the_leader_after_each_write, two_nodes};
use crate::{
    script::*,
    story::{CallKind, Event, FAR_OFF, Failure, SECOND, Story},
};

#[test]
fn a_single_replica_on_a_warned_node_is_never_down() {
    let played = cluster(2).with(deployment(1)).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
    assert_eq!(played.downtime(0), 0);
    assert!(played.twin.downtime(0).total() > 60 * SECOND);
    assert_eq!(played.status(0)["pods"][0]["outcome"], "Stopped");
}

#[test]
fn a_policy_can_turn_replace_first_off() {
    let played = cluster(2).with(deployment(1)).without_replace_first().at(50, 0, DRAIN).play();
    assert_eq!((played.times_of("Lifeboat: detach"), played.time_of("Lifeboat: evict w0")), (vec![], 50));
    assert_eq!(played.downtime(0), 26, "its replacement is placed, starts a second later, and takes 25 s");
}

#[test]
fn a_pod_that_needs_more_than_its_grace_is_recorded_as_overrun() {
    let played = cluster(2).with(stateful_set(1).stops_in(45)).at(50, 0, DRAIN).play();
    assert_eq!(played.status(0)["pods"][0]["outcome"], "Overran");
}

#[test]
fn a_rule_can_have_a_warning_only_cordon_its_node() {
    let story = cluster(2).with(deployment(1)).rule("{action: cordon}").at(50, 0, WARNING);
    // The judge knows nothing of a story's own rules, so it would find that the pod was kept waiting.
    let played = story.judge(100 * SECOND, false);
    assert_eq!((played.time_of("cordon true"), played.times_of("Lifeboat: evict")), (50, vec![]));
    assert_eq!(played.status(0)["phase"], "Cordoned");
}

#[test]
fn a_leader_can_die_after_any_write_of_replacing_first() {
    let story = two_nodes().at(50, 0, WARNING).at(170, 0, Event::Destroy);
    kill_the_leader_after_each_write(&story, &["detach w0", "evict w0", "override w2"]);
}

#[test]
fn a_leader_can_die_after_any_write_of_a_cancellation() {
    let story = two_nodes().at(50, 0, WARNING).at(65, 0, Event::RecordsDeleted).at(90, 0, Event::Redelivery);
    kill_the_leader_after_each_write(&story, &["tombstone", "hand w0"]);
}

/// Someone drains the first node, which has a Rollout's single replica under a shut budget.
fn guarded(room: usize) -> Story {
    let story = cluster(2).with(rollout(1).min_available(1));
    let mut story = story.at(50, 0, Event::SomeoneDrains { retries: true }).at(400, 0, Event::SomeoneUncordons);
    story.has_guard = true;
    story.nodes[1].capacity = room;
    story
}

#[test]
fn a_guarded_eviction_survives_a_leader_killed_after_any_write() {
    kill_the_leader_after_each_write(&guarded(5), &["Lifeboat: hold", "Lifeboat: detach", "Lifeboat: evict"]);
}

#[test]
fn so_does_one_whose_replacement_has_no_room() {
    kill_the_leader_after_each_write(&guarded(0), &["Lifeboat: detach", "Lifeboat: unguard", "Lifeboat: hand"]);
}

#[test]
fn a_warned_node_that_is_deleted_and_registers_again_is_cordoned_again() {
    for [first, second] in [[WARNING, Event::NodeIsDeleted], [Event::NodeIsDeleted, WARNING]] {
        let played = cluster(2).at(50, 0, first).at(55, 0, second).play_until(80);
        assert!(played.history.nodes[0].drained_by_lifeboat.contains(80 * SECOND), "{}", played.report());
    }
}

#[test]
fn a_node_with_nothing_due_is_never_planned() {
    assert_eq!(two_nodes().play().plans, 0);
}

#[test]
fn a_warning_is_acted_on_though_the_nodes_waiting_record_cannot_be_updated() {
    let story = two_nodes().at(45, 0, Event::Maintenance { begins: FAR_OFF });
    let mut story = story.at(50, 0, WARNING).at(170, 0, Event::Destroy);
    story.weather.record_updates_hang = true;
    let played = story.play();
    let told_at: Vec<_> = played.history.pods_on(0).map(|pod| pod.runs[0].told_at).collect();
    assert!(told_at.len() == 2 && told_at.iter().all(Option::is_some), "{}", played.report());
}

/// A change of the chart's roles restarts no pod.
#[test]
fn a_leader_that_may_not_list_holders_asks_again() {
    let played = cluster(2).failing(CallKind::ListHolders, Failure::Denied, 0..200).play_until(200);
    assert_eq!(played.times_of("ListHolders fails"), [0, 120]);
}
