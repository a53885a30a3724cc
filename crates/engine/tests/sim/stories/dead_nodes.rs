//! Machines that die or fall silent: proof, the fence and repair.

use super::{kill_the_leader_after_each_write, two_nodes};
use crate::{
    script::*,
    story::{CallKind, Event, Failure, NodeSpec, Repair, SECOND, Span, Story, WrongAnswer},
};

#[test]
fn a_leader_can_die_after_any_write_of_proof_and_the_machines_return() {
    let story = two_nodes().at(50, 0, Event::Stop).at(150, 0, Event::Start);
    kill_the_leader_after_each_write(&story, &["taints 1", "force w2", "own marks false"]);
}

#[test]
fn a_leader_can_die_after_any_write_of_a_repair() {
    let story = Story { repair: Some(Repair::PowerOffAndOn), ..two_nodes() }.at(50, 0, Event::KubeletHangs);
    kill_the_leader_after_each_write(&story, &["cut the power of node-0", "force w2", "restore the power of node-0"]);
}

#[test]
fn a_leader_can_die_after_any_write_of_a_fence() {
    let mut story = two_nodes().at(50, 0, Event::Stop).at(150, 0, Event::Fence);
    story.nodes[0].wrong_answer = Some(WrongAnswer::Absent);
    for played in kill_the_leader_after_each_write(&story, &["force w2"]) {
        let freed_at = played.history.pods[2].gone_at;
        assert!(freed_at.is_some_and(|at| (150..190).contains(&(at / SECOND))), "{}", played.report());
    }
}

#[test]
fn the_fence_of_a_machine_that_its_witness_reads_as_on_forces_nothing() {
    let played = two_nodes().at(50, 0, Event::KubeletHangs).at(150, 0, Event::Fence).play_until(250);
    assert!(played.history.records.iter().any(|record| record.name == "fence-0"));
    assert_eq!(played.times_of("Lifeboat: force"), Vec::<i64>::new());
}

/// The Node still counts as Ready, so it would take pods again if its record closed and its cordon went with that.
#[test]
fn a_dead_node_whose_taint_keeps_failing_stays_cordoned() {
    let mut story = cluster(2).with(deployment(1).starts_in(1)).at(45, 0, WARNING).at(60, 0, Event::Stop);
    story.weather.node_patches_fail = Some((0, Span::new(60 * SECOND, 90 * SECOND)));
    let played = story.play();
    assert!(played.time_of("Lifeboat: close") >= 90, "{}", played.report());
    assert_eq!(played.times_of("cordon false"), Vec::<i64>::new());
}

/// A hundred nodes fall silent, and the machine of the last one then stops.
fn silent_fleet(reads_per_minute: u32) -> Played {
    let mut story = cluster(0).with(stateful_set(100)).at(120, 99, Event::Stop);
    story.nodes = vec![NodeSpec { capacity: 1, ..NodeSpec::default() }; 100];
    story.events.extend((0..100).map(|node| (50 * SECOND, node, Event::KubeletHangs)));
    story.reads_per_minute = Some(reads_per_minute);
    story.play_until(200)
}

#[test]
fn a_hundred_silent_nodes_are_read_at_most_750_times_a_minute() {
    let busiest_minute = |quota| {
        let reads = silent_fleet(quota).power_reads;
        reads.iter().enumerate().map(|(first, at)| reads.partition_point(|it| *it < at + 60 * SECOND) - first).max()
    };
    assert!(busiest_minute(0) > Some(750), "the story must be one that needs the limit");
    assert!(busiest_minute(750) <= Some(750));
}

#[test]
fn under_that_limit_a_machine_that_stops_is_still_proven_off() {
    assert!(silent_fleet(750).time_of("Lifeboat: force w0-99") > 120);
}

/// A real kubelet makes its Lease up to 10 s after its Node.
#[test]
fn a_machine_that_dies_before_its_first_lease_is_freed() {
    let story = cluster(2).with(stateful_set(1)).at(-1, 0, Event::Stop).at(-1, 0, Event::LeaseIsDeleted);
    let played = story.play_until(120);
    played.status_in(0, "Completed");
    let successor = played.history.pods.get(1).filter(|pod| pod.ready.contains(120 * SECOND));
    assert_eq!(successor.and_then(|pod| pod.node), Some(1), "{}", played.report());
}

#[test]
fn a_fence_is_refused_for_a_machine_that_its_cloud_reads_as_on_even_once_the_cloud_fails() {
    let story = cluster(2).with(stateful_set(1)).at(50, 0, Event::KubeletHangs).at(150, 0, Event::Fence);
    let played = story.failing(CallKind::ReadPower, Failure::Error, 160..250).play_until(250);
    assert!(played.time_of("Event FenceRefused on node-0") < played.time_of("ReadPower fails"));
    played.assert_never("Lifeboat: force");
    assert!(!played.was_tainted(0));
}

/// The node is silent from 55 s, and Kubernetes gives it up at 90 s.
fn drained_while_silent() -> Story {
    let story = cluster(2).with(deployment(1).on(0)).with(job(900, 3).on(0));
    story.at(45, 0, Event::KubeletHangs).at(60, 0, DRAIN)
}

#[test]
fn a_persons_drain_of_a_silent_node_moves_a_pod_that_can_run_twice_at_once() {
    assert_eq!(drained_while_silent().play_until(85).time_of("Lifeboat: evict w0"), 60);
}

#[test]
fn it_asks_for_no_fence_for_the_other_pods_until_the_node_is_given_up() {
    let played = drained_while_silent().play_until(100);
    assert_eq!((played.graces(1), played.time_of("notification needs-fence")), (vec![], 90));
}

#[test]
fn a_rollouts_pod_leaves_a_node_that_is_given_up_as_a_deployments_does() {
    let played = cluster(2).with(rollout(1)).at(45, 0, Event::KubeletHangs).play_until(100);
    assert_eq!(played.time_of("Lifeboat: evict w0"), 90);
}

/// Repair cuts the power at 110 s, and the drain is cancelled before the next reading.
fn cancelled_in_repair(after_millis: i64) -> Story {
    let mut story = Story { repair: Some(Repair::PowerOff), ..cluster(2) }.with(stateful_set(1));
    story.events.push((110 * SECOND + after_millis, 0, Event::RecordsDeleted));
    story.at(45, 0, Event::KubeletHangs)
}

#[test]
fn a_machine_that_repair_has_powered_off_is_freed_though_its_drain_was_cancelled() {
    let is_before_the_proof = |played: &Played| {
        let is_unproven = played.statuses(0).iter().any(|it| it["ending"] == "Deleted" && it["proof"].is_null());
        is_unproven && !played.times_of("Lifeboat: cut the power").is_empty()
    };
    let mut runs = (0..100).step_by(5).map(|millis| cancelled_in_repair(millis).play());
    runs.find(is_before_the_proof).expect("some cancellation comes between the two").time_of("Lifeboat: force w0");
}
