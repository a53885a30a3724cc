//! What a record says that a drain cost each workload. The judge holds every figure to the truth besides.

use serde_json::{Value, json};

use super::kill_the_leader_after_each_write;
use crate::{
    script::*,
    story::{Event, SECOND, Story},
};

fn warned(story: Story) -> Story {
    story.at(50, 0, WARNING).at(170, 0, Event::Destroy)
}

/// These fields of the first workload's entry in the node's first record.
fn cost(played: &Played, node: usize, keys: &[&str]) -> Value {
    keys.iter().map(|key| played.statuses(node)[0]["workloads"][0][key].clone()).collect()
}

#[test]
fn a_stateful_sets_outage_is_recorded_with_its_length() {
    let played = warned(cluster(2).with(stateful_set(1).starts_in(60))).play();
    assert_eq!(cost(&played, 0, &["outcome", "downSeconds", "fewestReady"]), json!(["Down", 64, 0]));
}

#[test]
fn a_deployment_that_keeps_two_of_three_pods_is_unharmed() {
    let played = warned(cluster(3).with(deployment(3))).play();
    assert_eq!(cost(&played, 0, &["outcome", "readyBefore", "fewestReady"]), json!(["Unharmed", 3, 2]));
}

#[test]
fn a_single_replica_that_is_replaced_first_is_an_outage_avoided() {
    assert_eq!(cost(&warned(cluster(2).with(deployment(1))).play(), 0, &["outcome"]), json!(["OutageAvoided"]));
}

#[test]
fn a_job_fails_or_starts_over_by_its_backoff_limit() {
    let outcome = |limit| cost(&warned(cluster(2).with(job(600, limit))).play(), 0, &["outcome"]);
    assert_eq!([0, 3].map(outcome), [json!(["JobFailed"]), json!(["StartedOver"])]);
}

#[test]
fn a_workload_is_followed_after_its_node_has_gone() {
    let played = warned(cluster(2).with(stateful_set(1).starts_in(240))).play();
    assert!(played.time_of("Lifeboat: close") < 200, "{}", played.report());
    assert_eq!(cost(&played, 0, &["downSeconds", "done"]), json!([244, true]));
}

#[test]
fn a_new_leader_says_what_nobody_saw_and_follows_the_rest() {
    let played = warned(cluster(2).with(stateful_set(1).starts_in(240))).at(220, 0, Event::LeaderIsKilled).play();
    let cost = &played.history.records[0].costs[0];
    assert!(cost.unseen.contains(225_000) && cost.outages.contains(290_000) && cost.is_done, "{cost:?}");
}

#[test]
fn the_downtime_is_true_whenever_the_leader_dies() {
    let story = warned(cluster(2).with(stateful_set(1).on(0)).with(stateful_set(1).stops_in(0).on(0)));
    for played in kill_the_leader_after_each_write(&story, &["evict w0", "evict w1"]) {
        let outcomes: Vec<_> = played.history.records.iter().flat_map(|it| &it.costs).map(|it| &it.outcome).collect();
        assert_eq!(outcomes, ["Down", "Down"], "{}", played.report());
    }
}

#[test]
fn an_outage_that_two_drains_share_is_told_once() {
    let played = cluster(3).with(stateful_set(2)).at(50, 0, WARNING).at(50, 1, WARNING).play_until(160);
    assert_eq!([0, 1].map(|node| cost(&played, node, &["outcome"])), [json!(["Down"]), json!(["Down"])]);
    assert_eq!(played.times_of("Event WorkloadHarmed").len(), 1, "{}", played.report());
}

#[test]
fn a_job_that_two_drains_took_pods_from_fails_once() {
    // The second pod is taken before the first drain has asked what became of the Job.
    let story =
        cluster(2).with(job(900, 1).grace(150).stops_in(140)).at(50, 0, DRAIN).at(90, 1, Event::SystemShutsDown);
    let played = story.judge(540 * SECOND, false);
    let outcomes = [0, 1].map(|node| cost(&played, node, &["outcome"]));
    assert_eq!(outcomes, [json!(["JobFailed"]), json!(["JobFailed"])], "{}", played.report());
    assert_eq!(played.times_of("failed for good when").len(), 1);
}

#[test]
fn no_workload_is_followed_once_all_are_whole() {
    assert_eq!(warned(cluster(2).with(stateful_set(1))).play_until(120).followed, 0);
}

fn drained_by_someone_else() -> Story {
    Story { has_guard: true, ..cluster(2) }.with(deployment(1)).at(50, 0, Event::SomeoneDrains { retries: true })
}

#[test]
fn the_guards_work_has_a_record() {
    let played = drained_by_someone_else().play();
    assert_eq!(
        (&played.status(0)["ending"], cost(&played, 0, &["outcome"])),
        (&json!("Guarded"), json!(["OutageAvoided"]))
    );
}

#[test]
fn a_new_leader_finishes_the_guards_record() {
    let played = drained_by_someone_else().at(60, 0, Event::LeaderIsKilled).play();
    assert!(
        played.status(0)["finishedAt"].is_string() && played.entry(0, 0)["outcome"].is_string(),
        "{}",
        played.report()
    );
}

#[test]
fn the_record_of_a_full_node_whose_every_workload_goes_down_stays_under_256_kib() {
    let mut story = (0..250).fold(cluster(2), |story, _| story.with(stateful_set(1).on(0)));
    story.nodes.iter_mut().for_each(|node| node.capacity = 250);
    let played = warned(story).judge(120 * SECOND, false);
    let status = played.status(0);
    // A real cluster has longer names and UIDs.
    let size = status.to_string().len() + 250 * 250;
    assert!(status["workloads"][249]["outcome"] == "Down" && size < 256 * 1024, "{size}");
}
