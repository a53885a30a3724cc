//! A pod is replaced first wherever that can work, and is otherwise no worse off than after a plain eviction.

use lifeboat_judge::Rule;

use super::{assert_has, with_no_room_until};
use crate::{
    script::*,
    story::{Admission, Event, NodeSpec, Placement, SECOND, Story, TROUBLE_ENDS, Weather, WorkloadSpec},
};

/// Six nodes in three zones.
fn zones() -> Story {
    let node = |index: usize| NodeSpec { capacity: 12, zone: Some(index % 3), ..NodeSpec::default() };
    Story { nodes: (0..6).map(node).collect(), ..cluster(0) }
}

fn drained(story: Story, nodes: std::ops::Range<usize>) -> Story {
    nodes.fold(story, |story, node| story.at(50, node, DRAIN).at(400, node, Event::RecordsDeleted))
}

fn single_replicas(count: usize, quota: usize) -> Story {
    let story =
        Story { quota: Some(quota), nodes: vec![NodeSpec { capacity: 12, ..NodeSpec::default() }; 2], ..cluster(0) };
    (0..count).fold(story, |story, _| story.with(WorkloadSpec { starts_in: 2 * SECOND, ..deployment(1).on(0) }))
}

#[track_caller]
fn assert_not_replaced_because(played: &Played, why: &str) {
    assert_has(played.entry(0, 0)["notReplacedBecause"].as_str().unwrap_or_default(), why);
    assert_has(played.line("Event NotReplacedFirst on w0-0"), why);
}

#[test]
fn a_full_quota_has_the_pod_evicted_at_once_and_says_so() {
    let played = single_replicas(1, 1).at(50, 0, WARNING).play_until(70);
    assert_eq!((played.time_of("Lifeboat: evict w0-0"), played.times_of("Lifeboat: detach")), (50, vec![]));
    assert_not_replaced_because(&played, "quota is full");
}

#[test]
fn eight_single_replicas_take_turns_in_a_quota_that_has_room_for_one() {
    let played = drained(single_replicas(8, 9), 0..1).play();
    assert_eq!((0..8).map(|workload| played.downtime(workload)).sum::<i64>(), 0);
    assert_eq!(played.times_of("Lifeboat: detach").len(), 8, "{}", played.report());
}

#[test]
fn a_replacement_has_its_whole_timeout_after_a_wait_for_its_turn_in_the_quota() {
    let story = Story { quota: Some(3), replace_timeout: Some(15 * SECOND), ..cluster(2) };
    let slow = || deployment(1).starts_in(8).on(0);
    let played = story.with(slow()).with(slow()).at(50, 0, DRAIN).play_until(120);
    assert_eq!([0, 1].map(|workload| played.downtime(workload)), [0, 0]);
}

#[test]
fn a_new_leader_leaves_the_room_that_an_evicted_pod_freed_to_its_own_workload() {
    for workload in [deployment(1), rollout(1)] {
        let quick = |stops_in| workload.clone().starts_in(2).stops_in(stops_in);
        let weather = Weather { writes_per_leader: vec![3], ..Weather::default() };
        let story = Story { quota: Some(3), weather, ..cluster(3) };
        // The first takes the room that the second frees, and the second's ReplicaSet backs off until second 83.
        let story = story.with(quick(20).on(0)).with(quick(0).on(0)).with(quick(2).starts_in(25).on(1));
        // The judge does not know why the third waits meanwhile.
        let played = story.at(50, 0, DRAIN).at(73, 1, DRAIN).play_despite(&[Rule::PodKeptWaiting], 200);
        assert_eq!(played.history.pods_of(1).last().and_then(|pod| pod.placed_at), Some(83 * SECOND));
    }
}

#[test]
fn a_held_replica_is_not_overridden_early_into_the_room_of_a_workload_that_is_down() {
    let story = Story { quota: Some(3), ..cluster(4) };
    let story =
        story.with(deployment(2).min_available(2).stops_in(12)).with(deployment(1).stops_in(0).starts_in(1).on(0));
    let played = (0..2).fold(story, |story, node| story.at(50, node, WARNING).at(170, node, Event::Destroy)).play();
    assert!(played.downtime(1) <= 3, "{}", played.report());
}

#[test]
fn a_strict_spread_ends_with_a_pod_in_each_zone() {
    for (replicas, min_available, nodes) in [(3, Some(2), 0..2), (3, Some(2), 0..3)] {
        let spread = WorkloadSpec { placement: Placement::SpreadOverZones, min_available, ..deployment(replicas) };
        let played = drained(zones().with(spread), nodes).play();
        played.assert_never("Lifeboat: detach");
        assert_eq!(played.downtime(0), 0);
    }
}

#[test]
fn a_pod_that_repels_its_own_replacement_is_handed_back_and_evicted() {
    let one_zone =
        Story { nodes: vec![NodeSpec { capacity: 5, zone: Some(0), ..NodeSpec::default() }; 2], ..cluster(0) };
    let played = one_zone.with(WorkloadSpec { placement: Placement::OnePerZone, ..deployment(1) }).at(50, 0, DRAIN);
    let played = played.play_until(60);
    assert_eq!(["detach w0-0", "hand w0-0 back", "evict w0-0"].map(|it| played.time_of(it)), [50, 51, 51]);
    assert_not_replaced_because(&played, "while the old one is there");
}

#[test]
fn a_pod_that_may_hold_a_lock_goes_30_s_after_its_replacement_has_started() {
    let story = cluster(2).with(WorkloadSpec { is_ready_only_as_leader: true, ..deployment(1) }).at(50, 0, DRAIN);
    let played = story.play_until(100);
    assert_eq!(played.time_of("evict w0-0"), played.history.pods[1].runs[0].started_at / SECOND + 30);
    assert_not_replaced_because(&played, "may hold a lock");
}

#[test]
fn a_pod_that_is_tied_to_its_node_is_evicted() {
    let story = cluster(2).with(WorkloadSpec { placement: Placement::OnlyOn(0), ..deployment(1) }).at(50, 0, DRAIN);
    let played = story.play_until(60);
    assert_eq!(played.time_of("evict w0-0"), 50);
    assert_not_replaced_because(&played, "only on this node");
}

#[test]
fn a_tied_pod_on_a_warned_node_serves_for_as_long_as_it_can_have_its_grace() {
    let story = cluster(2).with(WorkloadSpec { placement: Placement::OnlyOn(0), ..deployment(1) }).at(50, 0, WARNING);
    let played = story.at(170, 0, Event::Destroy).play();
    assert_eq!((played.time_of("w0-0 (uid 0), "), played.graces(0)), (134, vec![30]));
}

#[test]
fn the_old_pod_stays_until_its_replacement_has_been_ready_for_min_ready_seconds() {
    let story = cluster(2).with(WorkloadSpec { min_ready: 15 * SECOND, ..deployment(1) }).at(50, 0, DRAIN);
    let played = story.play_until(100);
    let ready_at = played.history.pods[1].ready.iter().next().map(|span| span.from / SECOND);
    assert_eq!(Some(played.time_of("evict w0-0") - 16), ready_at);
}

#[test]
fn the_last_pod_is_kept_while_admission_would_refuse_a_new_one() {
    let story = cluster(2).with(WorkloadSpec { admission: Admission::Refuses, ..deployment(1) }).at(50, 0, DRAIN);
    let kept = story.play_until(200);
    kept.assert_never("evict w0-0");
    assert_has(&kept.entry(0, 0)["reason"].to_string(), "a new pod would be refused: a policy denies it");
}

#[test]
fn a_pod_is_replaced_first_whenever_the_policy_that_refused_it_is_mended() {
    for just_before in (TROUBLE_ENDS - 300..TROUBLE_ENDS).step_by(10) {
        let mut story = cluster(2).with(WorkloadSpec { admission: Admission::Refuses, ..deployment(1) });
        story.events.push((just_before, 0, DRAIN));
        assert_eq!(story.play_until(300).downtime(0), 0);
    }
}

#[test]
fn a_held_replica_does_not_go_early_for_a_peer_whose_machine_a_hook_keeps() {
    let story = cluster(3).with(stateful_set(2).min_available(2)).at(40, 1, Event::ScaleIn).at(50, 0, WARNING);
    assert_eq!(story.play_until(160).time_of("override w0-0"), 135);
}

#[test]
fn a_pod_whose_detach_hangs_is_evicted_after_the_timeout() {
    let story = Story { replace_timeout: Some(10 * SECOND), ..cluster(2) };
    let story = story.with(WorkloadSpec { admission: Admission::HangsOnUpdates, ..deployment(1) }).at(50, 0, DRAIN);
    let played = story.play_until(80);
    assert_eq!(played.time_of("evict w0-0"), 60);
    assert_not_replaced_because(&played, "kept failing");
}

#[test]
fn a_replica_set_that_has_lost_its_deployment_still_wants_its_pod() {
    let story =
        cluster(2).with(deployment(1).min_available(1)).at(50, 0, DRAIN).at(55, 0, Event::Orphan { workload: 0 });
    assert_eq!(story.play_until(100).downtime(0), 0);
}

#[test]
fn held_replicas_are_overridden_one_after_another() {
    for workload in [deployment(3), stateful_set(3)] {
        let story = Story { quota: Some(3), ..zones() }.with(workload.min_available(3));
        let played = (0..3).fold(story, |story, node| story.at(50, node, WARNING).at(170, node, Event::Destroy)).play();
        assert_eq!((played.fewest_ready(0), played.graces(0)), (2, vec![30; 3]), "{}", played.report());
    }
}

#[test]
fn the_attempt_begins_again_when_someone_deletes_its_holder() {
    let played = cluster(2).with(deployment(1)).at(50, 0, DRAIN).at(60, 0, Event::HoldersDeleted).play_until(120);
    assert_eq!((played.times_of("detach w0-0"), played.downtime(0)), (vec![50, 60], 0));
}

#[test]
fn a_budget_that_is_shut_for_the_moment_is_waited_for() {
    let played = drained(cluster(4).with(deployment(3).min_available(2)), 0..2).play();
    played.assert_never("Lifeboat: detach");
    assert_eq!(played.fewest_ready(0), 2);
}

#[test]
fn a_workload_is_followed_only_while_its_replacement_is_awaited() {
    let story = with_no_room_until(200).with(deployment(1).on(0)).at(50, 0, DRAIN);
    assert_eq!([40, 100, 260].map(|second| story.play_until(second).followed), [0, 1, 0]);
}

#[test]
fn a_pod_that_waits_for_long_has_its_protection_renewed() {
    let played = with_no_room_until(200).with(deployment(1).on(0)).at(50, 0, DRAIN).play_until(199);
    assert_eq!(played.times_of("protect w0-0"), [110, 170]);
}
