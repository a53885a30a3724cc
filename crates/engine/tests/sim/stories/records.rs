//! What a record says of pods whose end was hard to see.

use serde_json::{Value, json};

use super::kill_the_leader_after_each_write;
use crate::{
    script::*,
    story::{Admission, CANCELLED_AT, Event, Order, Planned, SECOND, Story, WorkloadSpec, WrongAnswer},
};

/// Nothing can prove the first machine off, so its pods are still there when it comes back.
fn without_proof() -> Story {
    let mut story = cluster(2);
    story.nodes[0].wrong_answer = Some(WrongAnswer::Absent);
    story
}

/// The outcome and the code of the first node's first pod.
fn verdict(played: &Played) -> Value {
    let entry = &played.status(0)["pods"][0];
    json!([entry["outcome"], entry["reasonCode"]])
}

#[test]
fn a_pod_that_a_shutdown_killed_has_not_stopped_though_only_the_next_boot_reports_it() {
    let mut story =
        without_proof().with(deployment(1).stops_in(20)).at(50, 0, Event::SystemShutsDown).at(120, 0, Event::Start);
    story.events.push((60 * SECOND + 500, 0, Event::Stop));
    assert_eq!(verdict(&story.play()), json!(["Unknown", "RequestNotSeen"]));
}

/// A budget holds the pod until its machine reboots.
fn rebooted_under_its_pod() -> Story {
    let story = without_proof().with(stateful_set(1).min_available(1));
    story.at(50, 0, DRAIN).at(60, 0, Event::Stop).at(62, 0, Event::Start)
}

#[test]
fn a_pod_that_a_reboot_cut_off_is_lost() {
    assert_eq!(verdict(&rebooted_under_its_pod().play()), json!(["Lost", "WentWithMachine"]));
}

#[test]
fn it_is_lost_even_if_it_runs_again_before_a_leader_sees_the_reboot() {
    let played = rebooted_under_its_pod().at(81, 0, Event::LeaderIsKilled).play();
    assert_eq!(verdict(&played), json!(["Lost", "WentWithMachine"]));
}

#[test]
fn a_node_that_comes_back_with_its_pod_was_never_drained() {
    let played = rebooted_under_its_pod().play();
    assert_eq!((&played.status(0)["podsLeft"], &played.status(0)["drainedAt"]), (&json!(1), &Value::Null));
}

#[test]
fn a_job_on_a_silent_node_may_have_finished_before_its_machine_went() {
    let played = cluster(2).with(job(270, 3)).at(50, 0, Event::KubeletHangs).at(90, 0, Event::Stop).play();
    assert_eq!(verdict(&played), json!(["Lost", "EndNotReported"]));
}

/// The pod is evicted while its node is silent, and stops once the node is back and waits for a window again.
#[test]
fn a_drain_that_waits_again_still_sees_its_pods_leave() {
    let planned = Planned { nodes: vec![0], limit: 1, is_roll: true, has_window: true, ..Planned::default() };
    let played = Story { planned, ..cluster(2) }
        .with(deployment(1).stops_in(20))
        .at(190, 0, Event::Planned(Order::Drain))
        .at(200, 0, Event::KubeletHangs)
        .at(270, 0, Event::KubeletRecovers)
        .at(CANCELLED_AT / SECOND, 0, Event::RecordsDeleted)
        .play_until(400);
    let outcomes: Vec<_> = played.history.records.iter().flat_map(|it| &it.entries).map(|it| &it.outcome).collect();
    assert!(!outcomes.is_empty() && outcomes.iter().all(|it| *it == "Stopped"), "{outcomes:?}\n{}", played.report());
}

/// The pod stops at once, so it has gone before the next leader looks.
#[test]
fn a_pod_is_recorded_though_the_leader_dies_as_it_evicts() {
    let story = cluster(2).with(stateful_set(1).stops_in(0)).at(50, 0, WARNING).at(170, 0, Event::Destroy);
    for played in kill_the_leader_after_each_write(&story, &["evict w0-0"]) {
        assert_eq!(played.entry(0, 0)["uid"], "0");
    }
}

#[test]
fn an_eviction_that_still_hangs_does_not_keep_an_overridden_pods_end_out_of_the_record() {
    let pod = WorkloadSpec { admission: Admission::HangsOnEvictions, ..stateful_set(1).stops_in(0) };
    let played = cluster(2).with(pod).at(50, 0, WARNING).play_until(138);
    assert_eq!(played.entry(0, 0)["outcome"], "Stopped", "{}", played.report());
}
