//! Whose turn it is, what a turn waits for, and who is told when that wait does not end.

use lifeboat_judge::Rule;

use super::{assert_has, broken_runtime};
use crate::{
    script::*,
    story::{Event, Kind, Order, Placement, Planned, SECOND, Story, WorkloadSpec},
};

/// One command retires these nodes at 50 s, one at a time.
fn retiring(story: Story, nodes: &[usize]) -> Story {
    let planned = Planned { nodes: nodes.to_vec(), limit: 1, is_roll: true, ..Planned::default() };
    nodes.iter().fold(Story { planned, ..story }, |story, node| story.at(50, *node, Event::Planned(Order::Drain)))
}

/// A roll whose first turn cannot end, since the pod that has left node-0 can run nowhere else. Node-1 has a pod too.
fn stuck_roll() -> Story {
    let pinned = WorkloadSpec { placement: Placement::OnlyOn(0), ..stateful_set(1) };
    retiring(cluster(3).with(pinned).with(stateful_set(1).on(1)), &[0, 1, 2])
}

#[test]
fn maintenance_on_three_nodes_leaves_two_of_three_replicas_ready() {
    let maintenance = Event::Maintenance { begins: 3650 * SECOND };
    let story = (0..3).fold(cluster(4).under("").with(stateful_set(3)), |story, node| story.at(50, node, maintenance));
    let played = story.play_until(200);
    let nodes: Vec<_> = played.history.pods.iter().filter_map(|pod| pod.node).collect();
    assert_eq!((nodes, played.history.ready_count(0, 200 * SECOND)), (vec![0, 1, 2, 3, 3, 3], 3));
    assert_eq!(played.fewest_ready(0), 2);
}

#[test]
fn a_roll_goes_by_name_whichever_of_its_records_is_written_first() {
    let planned = Planned { nodes: vec![0, 1], limit: 1, is_roll: true, ..Planned::default() };
    let story = Story { planned, ..cluster(2) };
    let story = story.at(50, 1, Event::Planned(Order::Drain)).at(60, 0, Event::Planned(Order::Drain));
    assert_eq!(story.play_until(59).gauges["nodes_awaiting_turn"], 1);

    let played = story.play_until(80);
    let cordoned_at = |node: usize| played.history.nodes[node].drained_by_lifeboat.iter().next().map(|span| span.from);
    assert!(cordoned_at(0).is_some() && cordoned_at(0) < cordoned_at(1), "{}", played.report());
    assert_eq!([0, 1].map(|node| &played.status(node)["phase"]), ["Drained"; 2]);
}

#[test]
fn replicas_that_share_a_node_leave_it_one_after_another() {
    let mut story = retiring(cluster(2).with(stateful_set(2).on(0)), &[0]);
    story.planned.reboots = vec![None];
    let played = story.play_until(120);
    played.status_in(0, "Drained");
    assert_eq!((played.graces(0).len(), played.fewest_ready(0)), (2, 1));
}

#[test]
fn a_turn_outlasts_its_node_and_its_leader() {
    let story = stuck_roll().at(70, 0, Event::Destroy).at(160, 0, Event::LeaderIsKilled);
    let played = story.play_until(220);
    assert!(played.time_of("node-0: the Node is deleted") < played.time_of("the leader is killed"));
    played.status_in(0, "Completed");
    assert_has(&played.blocked(1), "AwaitingTurn");
    assert_eq!((&played.gauges["nodes_awaiting_turn"], played.graces(1)), (&2.into(), vec![]));
}

#[test]
fn a_nodes_own_reboot_ends_the_turn_once_its_pod_is_ready_on_it_again() {
    let story = stuck_roll().at(100, 0, Event::SystemRestarts);
    assert_has(&story.play_until(99).blocked(0), "shop/StatefulSet/w0 has 0 of 1 pods Ready");

    let played = story.play_until(160);
    let back = played.history.pods.iter().rfind(|pod| pod.workload == 0).and_then(|pod| pod.ready.iter().next());
    assert!(back.is_some_and(|ready| ready.from / SECOND <= played.time_of("evict w1")), "{}", played.report());
    assert!(played.status_in(0, "Completed")["turn"]["endedAt"].is_string());
    played.status_in(1, "Drained");
}

#[test]
fn a_warning_takes_a_node_out_of_the_queue() {
    let story = stuck_roll().at(100, 1, WARNING);
    assert_has(&story.play_until(99).blocked(1), "AwaitingTurn");

    let played = story.play_until(110);
    assert_eq!(played.time_of("evict w1"), 100);
    assert_eq!(played.status_in(1, "Drained")["pods"][0]["outcome"], "Stopped");
}

#[test]
fn a_node_that_is_down_holds_the_queue_until_it_is_back() {
    let story = cluster(2).under("rules: [{maxUnavailable: 1}]").at(-10, 1, Event::RuntimeFails);
    let story = story.at(50, 0, DRAIN).at(100, 1, Event::RuntimeRecovers);
    let blocked = story.play_until(99).blocked(0);
    assert!(blocked.starts_with("AwaitingTurn") && blocked.contains("node-1 is down"), "{blocked}");

    story.play_until(115).status_in(0, "Drained");
}

#[test]
fn a_turn_ends_when_an_owner_of_an_unknown_kind_makes_no_other_pod() {
    let story = retiring(cluster(2).with(WorkloadSpec { kind: Kind::Unknown, ..deployment(1) }), &[0, 1]);
    // The judge knows that the owner wants a pod. Lifeboat cannot read it, and so cannot tell whether it is down.
    let played = story.play_despite(&[Rule::UnseenWithoutCause], 105);
    assert_has(&played.blocked(0), "shop/Herd/w0 has 0 of 1 pods Ready");

    story.play_despite(&[Rule::BeganBeforeRecovery, Rule::UnseenWithoutCause], 130).status_in(1, "Drained");
}

#[test]
fn the_node_of_a_leader_whose_standby_is_never_ready_gets_its_turn() {
    let pair = WorkloadSpec { is_ready_only_as_leader: true, recreates: true, ..deployment(2) };
    let story = retiring(cluster(3).with(pair), &[0, 2]);
    let before = story.play_until(49).history;
    let is_ready = |pod: usize| (before.pods[pod].node, before.pods[pod].ready.contains(49 * SECOND));
    assert_eq!([0, 1].map(is_ready), [(Some(0), true), (Some(1), false)]);

    // The judge does not know that a standby takes over.
    let played = story.play_despite(&[Rule::LastReadyPodTaken], 120);
    assert_eq!([0, 2].map(|node| &played.status(node)["phase"]), ["Drained"; 2]);
}

#[test]
fn someone_is_told_of_a_sick_node_that_waits_behind_an_old_dead_one() {
    let story = cluster(5).under("{brake: {percent: 100}, healthPresets: [eks-node-agent]}");
    let played = story.at(-100, 1, Event::KubeletHangs).at(50, 0, broken_runtime("RuntimeNotRunning")).play_until(170);
    assert_has(played.line("Event TurnBlocked on node-0"), "kubectl delete node node-1");
    assert_has(played.line("notification blocked: The turn of node-0"), "kubectl delete node node-1");
    assert_has(&played.notes["stalls"].to_string(), "kubectl delete node node-1");
    assert_eq!(played.gauges["blocked_turns"], 1);
}
