//! Waits that must end, or of which someone must be told.

use super::kill_the_leader_after_each_write;
use crate::{
    script::*,
    story::{Admission, Event, Order, Planned, Reboot, SECOND, Story, WorkloadSpec},
};

/// The first node has had a Warning Event and a notification by this second.
#[track_caller]
fn assert_told_by(played: &Played, second: i64) {
    let node = &played.history.nodes[0];
    let is_told = |times: &[i64]| times.iter().any(|at| *at <= second * SECOND);
    assert!(is_told(&node.warning_events) && is_told(&node.notifications), "{}", played.report());
}

/// A budget keeps the first node's pod for good.
fn held() -> Story {
    cluster(3).with(stateful_set(1).min_available(1))
}

#[test]
fn someone_is_told_of_an_eviction_that_keeps_timing_out() {
    let workload = WorkloadSpec { admission: Admission::HangsOnEvictions, ..stateful_set(1) };
    assert_told_by(&cluster(2).with(workload).at(50, 0, DRAIN).play_until(200), 130);
}

/// The second drain supplies writes just before the first has been blocked for a minute.
#[test]
fn someone_is_told_of_a_blocked_drain_though_no_leader_ran_when_that_was_due() {
    for played in kill_the_leader_after_each_write(&held().at(50, 0, DRAIN).at(107, 1, DRAIN), &["mark node-1"]) {
        assert_told_by(&played, 130);
    }
}

#[test]
fn a_new_leader_asks_for_the_fence_again() {
    let story = held().at(45, 0, Event::KubeletHangs).at(100, 0, Event::LeaderIsKilled);
    assert_eq!(story.play_until(200).times_of("Event NeedsFence on node-0").len(), 2);
}

#[test]
fn someone_is_warned_of_a_blocked_drain_once_it_has_lost_its_deadline() {
    let story = held().at(50, 0, Event::Maintenance { begins: 400 * SECOND }).at(55, 0, DRAIN);
    assert_told_by(&story.at(130, 0, Event::MaintenanceWithdrawn).play_until(200), 135);
}

#[test]
fn someone_is_warned_of_a_blocked_drain_whose_hook_can_last_for_hours() {
    assert_told_by(&held().at(50, 0, Event::ScaleIn).play_until(200), 115);
}

/// The node is drained for its silence, comes back, and has its turn in the roll's second window.
#[test]
fn someone_is_told_again_of_a_drain_that_begins_again() {
    let planned = Planned { nodes: vec![0], limit: 1, is_roll: true, has_window: true, ..Planned::default() };
    let story = Story { planned, ..cluster(1) }.with(deployment(1).min_available(1));
    let story = story.at(185, 0, Event::Planned(Order::Drain)).at(190, 0, Event::KubeletHangs);
    let played = story.at(330, 0, Event::KubeletRecovers).play_until(430);
    assert_eq!(played.times_of("notification blocked: The drain").len(), 2, "{}", played.report());
}

#[test]
fn someone_is_told_of_a_drain_that_the_brake_holds() {
    let story = (0..3).fold(cluster(5).with(stateful_set(5)), |story, node| story.at(50, node, Event::KubeletHangs));
    assert_told_by(&story.at(130, 0, DRAIN).play_until(250), 195);
}

#[test]
fn a_detached_pod_is_handed_back_only_once_its_node_is_heard_again() {
    let story = cluster(2).with(deployment(1).starts_in(100)).at(50, 0, DRAIN).at(55, 0, Event::KubeletHangs);
    let played = story.at(80, 0, Event::RecordsDeleted).at(95, 0, Event::KubeletRecovers).play_until(150);
    assert!((95..99).contains(&played.time_of("Lifeboat: hand w0")), "{}", played.report());
}

/// The new leader has not watched the node for long enough to call it silent.
#[test]
fn a_new_leader_does_not_hand_a_pod_back_on_a_node_that_it_has_not_heard() {
    let story = cluster(2).with(deployment(1).starts_in(100)).at(50, 0, DRAIN).at(55, 0, Event::KubeletHangs);
    let story = story.at(70, 0, Event::LeaderIsKilled).at(80, 0, Event::RecordsDeleted);
    let played = story.at(95, 0, Event::KubeletRecovers).play_until(150);
    assert!((95..99).contains(&played.time_of("Lifeboat: hand w0")), "{}", played.report());
}

/// Two of three nodes are rolled, one at a time.
fn roll(planned: Planned) -> Story {
    let story = Story { planned: Planned { nodes: vec![0, 1], limit: 1, is_roll: true, ..planned }, ..cluster(3) };
    (0..2)
        .fold(story.with(stateful_set(2).starts_in(5)), |story, node| story.at(50, node, Event::Planned(Order::Drain)))
}

#[test]
fn a_scale_in_does_not_wait_for_the_other_nodes_of_a_roll() {
    let played = roll(Planned { has_window: true, ..Planned::default() }).at(52, 0, Event::ScaleIn).play_until(100);
    assert!(played.time_of("Lifeboat: evict w0-0") < 55, "{}", played.report());
}

#[test]
fn a_roll_waits_for_a_node_whose_record_was_closed_with_no_answer() {
    let reboot = Some(Reboot { takes: Some(35 * SECOND), cuts_power: false });
    let mut story = roll(Planned { reboots: vec![reboot; 2], ..Planned::default() });
    story.weather.closings_go_unanswered = true;
    let played = story.play_until(300);
    let released_at = played.time_of("mark node-0: own marks false, cordon false, taints 0");
    assert!(played.time_of("mark node-1: own marks true") >= released_at, "{}", played.report());
}
