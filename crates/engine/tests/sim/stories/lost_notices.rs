//! Notices that are easy to lose: early, damaged, or sent across a reboot.

use super::WEEK;
use crate::{
    script::*,
    story::{Event, NodeSpec, SECOND},
};

#[test]
fn a_warning_for_a_machine_that_is_still_starting_drains_its_new_boot() {
    let story = cluster(1).with(stateful_set(0)).at(50, 0, Event::Stop).at(100, 0, Event::Start).at(101, 0, WARNING);
    let story = story.at(140, 0, Event::BindBlindly { workload: 0, pods: 1 });
    let story = story.at(140, 0, Event::Scale { workload: 0, replicas: 1 });
    story.play_until(99).status_in(0, "Completed");
    assert!(story.play_until(119).is_queue_empty(), "the warning must be handled before the kubelet is back");

    let played = story.play_until(150);
    assert_eq!(played.time_of("evict w0-0"), played.time_of("is placed on node-0"));
    assert!(!played.history.nodes[0].at_end.marks.iter().any(|mark| mark.contains("out-of-service")));
}

#[test]
fn the_live_node_is_drained_though_a_stale_one_with_its_provider_id_changed_last() {
    let mut story = cluster(2).with(stateful_set(1)).at(49, 1, Event::StaleNodeAppears { of: 0 }).at(50, 0, WARNING);
    story.nodes[1].is_for_sale = true;
    let played = story.play_until(60);
    assert_eq!(played.time_of("evict w0-0"), 50);
}

#[test]
fn a_notice_without_its_time_still_drains_and_cuts_no_grace() {
    for notice in [Event::UndatedWarning, Event::UndatedMaintenance] {
        let played = cluster(1).with(stateful_set(1).grace(600)).at(50, 0, notice).play_until(60);
        assert_eq!(played.graces(0), [600], "{notice:?}");
    }
}

#[test]
fn a_retirement_stays_scheduled_across_a_reboot_until_it_is_withdrawn() {
    let story = cluster(1).at(50, 0, Event::Maintenance { begins: WEEK }).at(60, 0, Event::SystemRestarts);
    let story = story.at(100, 0, Event::MaintenanceWithdrawn);
    let (before, after) = (story.play_until(59), story.play_until(99));
    let deadline = &before.status_in(0, "Pending")["deadline"];
    after.status_in(0, "Completed");
    assert!(deadline.is_string() && after.status_in(0, "Pending")["deadline"] == *deadline, "{}", after.report());

    story.play_until(110).status_in(0, "Cancelled");
}

/// The other clusters' machines are those that never register a Node here.
#[test]
fn a_warning_that_comes_before_its_node_is_kept_after_a_hundred_for_other_clusters() {
    let mut story = cluster(1).at(45, 1, Event::Start).at(50, 1, WARNING).at(55, 0, Event::LeaderIsKilled);
    story.nodes.extend(vec![NodeSpec { is_for_sale: true, ..NodeSpec::default() }; 101]);
    story.events.extend((2..102).map(|node| (46 * SECOND, node, WARNING)));
    let before = story.play_until(54);
    assert!(before.is_queue_empty() && before.history.messages.len() == 101 && before.history.records.is_empty());

    story.play_until(80).status_in(1, "Drained");
}

#[test]
fn a_cancelled_signal_that_goes_and_comes_again_starts_a_new_drain() {
    let signal = |label| Event::GkeMarks { taint: false, label };
    let story = cluster(1).at(50, 0, signal(true)).at(60, 0, Event::RecordsDeleted);
    let story = story.at(100, 0, signal(false)).at(102, 0, signal(true));
    story.play_until(59).status_in(0, "Drained");
    assert!(!story.play_until(99).is_marked(0), "the signal that was cancelled starts nothing");

    story.play_until(110).status_in(0, "Drained");
}
