//! Planned work that takes turns.

use super::kill_the_leader_after_each_write;
use crate::{
    script::*,
    story::{Admission, CANCELLED_AT, Event, NodeSpec, Order, Planned, Reboot, SECOND, Span, Story, WorkloadSpec},
};

/// Three small nodes are rolled. A fourth has room for all their pods.
fn roll() -> Story {
    let mut story = cluster(0);
    story.nodes = vec![NodeSpec { capacity: 2, ..NodeSpec::default() }; 3];
    story.nodes.push(NodeSpec { capacity: 9, ..NodeSpec::default() });
    story.planned = Planned { nodes: vec![0, 1, 2], limit: 1, is_roll: true, ..Planned::default() };
    (0..3).fold(story, |story, node| {
        story.at(50, node, Event::Planned(Order::Drain)).at(CANCELLED_AT / SECOND, node, Event::RecordsDeleted)
    })
}

#[track_caller]
fn assert_it_ends_whenever_the_leader_dies(story: &Story, lines: &[&str]) {
    for played in kill_the_leader_after_each_write(story, lines) {
        let mut first_pods = played.history.pods.iter().filter(|pod| pod.created_at < 0 && pod.node < Some(3));
        assert!(first_pods.all(|pod| pod.gone_at.is_some()), "the roll stalled:\n{}", played.report());
    }
}

#[test]
fn a_leader_can_die_after_any_write_of_a_roll_whose_first_machine_goes_before_its_turn_ends() {
    let story = roll().with(stateful_set(3).starts_in(60)).at(56, 0, Event::Stop).at(58, 0, Event::Start);
    assert_it_ends_whenever_the_leader_dies(&story, &["evict w0-2", "end the turn of roll-0"]);
}

#[test]
fn a_leader_can_die_after_any_write_of_a_roll_that_is_paused_while_a_pod_is_detached() {
    let pause = Event::Planned(Order::Pause { all: false, until: Some(100 * SECOND) });
    let story = roll().with(deployment(1)).with(stateful_set(3)).with(deployment(3)).at(60, 0, pause);
    assert_it_ends_whenever_the_leader_dies(&story, &["detach w0", "hand w0", "evict w0"]);
}

#[test]
fn the_next_node_begins_only_when_the_one_that_was_given_up_is_uncordoned() {
    let held = WorkloadSpec { admission: Admission::HangsOnEvictions, ..deployment(1).starts_in(2).on(0) };
    let mut story = roll().with(held);
    story.planned.give_up_after = Some(20);
    story.weather.node_patches_fail = Some((0, Span::new(69 * SECOND, 80 * SECOND)));
    let played = story.play_until(100);
    let [given_up, next] = [0, 1].map(|node| played.history.nodes[node].drained_by_lifeboat.iter().next().unwrap());
    assert!(given_up.to <= next.from, "{}", played.report());
}

/// The three nodes, with a StatefulSet's pod on each, are rebooted. Each takes so many seconds to come back, or never
/// does.
fn rebooting(seconds: [Option<i64>; 3]) -> Story {
    let mut story = roll().with(stateful_set(3).starts_in(5));
    story.planned.reboots =
        seconds.map(|it| Some(Reboot { takes: it.map(|it| it * SECOND), cuts_power: false })).into();
    story
}

#[test]
fn a_leader_can_die_after_any_write_of_a_roll_that_reboots() {
    let mut story = rebooting([Some(25), None, Some(8)]);
    story.planned.reboots[1] = Some(Reboot { takes: Some(70 * SECOND), cuts_power: true });
    assert_it_ends_whenever_the_leader_dies(&story, &["node-2: Reboot", "end the turn of roll-2"]);
}

#[test]
fn a_kernel_that_does_not_boot_costs_one_node() {
    assert_eq!(rebooting([None; 3]).play().reboots.len(), 1);
}

#[test]
fn a_person_is_called_for_a_node_that_does_not_come_back_only_after_a_slow_reboot_would_be_over() {
    let stalls = |second| rebooting([None; 3]).play_until(second).notes["stalls"].take();
    assert!(stalls(340).is_null());
    assert!(stalls(430).to_string().contains("node-0 has not come back Ready"));
}

#[test]
fn each_turn_is_followed_by_the_time_to_settle() {
    let gap = |settle| {
        let mut story = rebooting([Some(25); 3]);
        story.planned.settle = settle;
        let at = story.play().reboots;
        at[1].1 - at[0].1
    };
    assert!((60..=62).contains(&(gap(60) - gap(0))), "{} s and {} s", gap(60), gap(0));
}

#[test]
fn a_node_that_fails_while_it_settles_holds_the_roll() {
    let mut story = rebooting([Some(25); 3]).at(130, 0, Event::KubeletHangs);
    story.planned.settle = 100;
    assert!(matches!(story.play_until(CANCELLED_AT / SECOND).reboots[..], [(0, _)]));
}

#[test]
fn one_zone_is_finished_before_the_next_begins() {
    let mut story = rebooting([Some(25); 3]);
    story.planned.limit = 3;
    for (node, zone) in story.nodes.iter_mut().zip([1, 0, 1]) {
        node.zone = Some(zone);
    }
    let at = story.play().reboots;
    assert!(at.len() == 3 && at[0].0 == 1 && at[0].1 + 25 < at[1].1, "{at:?}");
}

#[test]
fn two_control_plane_nodes_never_share_a_turn() {
    let mut story = rebooting([Some(25); 3]);
    story.planned.limit = 3;
    for node in &mut story.nodes {
        node.is_control_plane = true;
    }
    let at = story.play().reboots;
    assert!(at[0].1 + 25 < at[1].1 && at[1].1 + 25 < at[2].1, "{at:?}");
}

/// Both replicas begin on the first node. The one that moves is Ready from 79 s, but does not count while its new node
/// is about to be cordoned. That ends with no change to any Node, since the cordon never lands.
#[test]
fn a_last_replica_goes_at_once_when_the_cordon_of_its_peers_node_is_called_off() {
    let story = cluster(2).with(stateful_set(2)).at(-201, 1, Event::SomeoneDrains { retries: false });
    let mut story = story.at(10, 1, Event::SomeoneUncordons).at(50, 0, Event::Planned(Order::Drain));
    story.planned = Planned { nodes: vec![0], limit: 1, is_roll: true, ..Planned::default() };
    story.weather.node_patches_fail = Some((1, Span::new(70 * SECOND, 90 * SECOND)));
    story.events.extend([(77_000, 1, Event::ShutdownMessage), (81_400, 1, Event::RecordsDeleted)]);
    let played = story.play_until(100);
    let last_eviction = played.history.pods.iter().filter_map(|pod| pod.stop).map(|stop| stop.at).max();
    assert!(last_eviction.is_some_and(|at| (81_400..81_700).contains(&at)), "{}", played.report());
}

/// Lifeboat cordons the node again at 150 s, because it is silent.
#[test]
fn the_twin_does_not_drain_a_node_whose_drain_was_cancelled() {
    let planned = Planned { nodes: vec![0], limit: 1, is_roll: true, ..Planned::default() };
    let story = Story { planned, ..cluster(2) }.at(50, 0, Event::Planned(Order::Drain));
    let played = story.at(80, 0, Event::RecordsDeleted).at(105, 0, Event::KubeletHangs).play_until(200);
    assert_eq!(played.history.nodes[0].drained_by_lifeboat.iter().count(), 2);
    assert_eq!(played.twins_log.iter().filter(|line| line.contains("SomeoneDrains")).count(), 1);
}
