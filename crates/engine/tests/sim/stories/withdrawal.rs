//! A pod is taken out of its Services before it is evicted, at no cost to its budget or its grace.

use crate::{
    script::*,
    story::{Admission, CallKind, Event, Failure, SECOND, Story, WorkloadSpec},
};

const KUBECTL_DRAIN: Event = Event::SomeoneDrains { retries: true };

fn web(replicas: usize) -> WorkloadSpec {
    deployment(replicas).behind_a_service()
}

fn guarded(nodes: usize) -> Story {
    Story { has_guard: true, ..cluster(nodes) }
}

fn withdrawn_and_evicted(played: &Played) -> (Vec<i64>, i64) {
    (played.times_of("withdraw w0-0"), played.time_of("evict w0-0"))
}

#[test]
fn one_of_two_is_withdrawn_for_three_seconds() {
    assert_eq!(withdrawn_and_evicted(&cluster(2).with(web(2)).at(52, 0, DRAIN).play()), (vec![52], 55));
}

#[test]
fn a_single_replica_is_withdrawn_only_once_its_replacement_is_ready() {
    let played = cluster(2).with(web(1)).at(55, 0, DRAIN).play();
    assert_eq!((withdrawn_and_evicted(&played), played.downtime(0)), ((vec![82], 85), 0));
}

#[test]
fn the_guard_withdraws_a_pod_in_someone_elses_drain() {
    let played = guarded(2).with(web(2)).at(52, 0, KUBECTL_DRAIN).play();
    assert_eq!(withdrawn_and_evicted(&played), (vec![52], 55));
}

#[test]
fn the_guard_lets_an_eviction_on_a_node_that_stays_pass() {
    guarded(2).with(web(2)).at(52, 0, Event::Descheduler { limit: 1 }).play().assert_never("withdraw");
}

#[test]
fn no_pod_is_withdrawn_where_that_cannot_help() {
    let stories = [
        cluster(2).with(deployment(2)),
        cluster(2).with(stateful_set(2).behind_a_service()),
        cluster(2).with(web(1)).without_replace_first(),
        cluster(2).with(web(2)).rule("{withdrawFor: 0}"),
    ];
    for story in stories {
        assert_eq!(withdrawn_and_evicted(&story.at(52, 0, DRAIN).play()), (vec![], 52));
    }
}

#[test]
fn the_wait_begins_anew_when_the_kubelet_writes_ready_back() {
    assert_eq!(withdrawn_and_evicted(&cluster(2).with(web(2)).at(58, 0, DRAIN).play()), (vec![58, 60], 63));
}

#[test]
fn it_begins_anew_only_once() {
    let played = cluster(2).with(web(2)).rule("{withdrawFor: 30}").at(58, 0, DRAIN).play();
    assert_eq!(withdrawn_and_evicted(&played), (vec![58, 60], 70));
}

#[test]
fn a_pod_that_needs_all_the_time_to_its_deadline_is_not_withdrawn() {
    let played = cluster(2).with(web(2).grace(113)).at(52, 0, WARNING).at(172, 0, Event::Destroy).play();
    assert_eq!((withdrawn_and_evicted(&played), played.graces(0)), ((vec![], 52), vec![113]));
}

#[test]
fn a_machine_that_may_go_at_any_moment_leaves_no_time_for_it() {
    let played = cluster(2).with(web(2)).at(52, 0, Event::UndatedWarning).at(80, 0, Event::Destroy).play();
    assert_eq!(withdrawn_and_evicted(&played), (vec![], 52));
}

#[test]
fn pods_that_share_a_budget_are_withdrawn_only_as_it_allows() {
    for drain in [DRAIN, KUBECTL_DRAIN] {
        let played = guarded(3).with(web(6).min_available(5)).at(52, 0, drain).at(52, 1, drain).play_until(80);
        assert_eq!(played.fewest_ready(0), 5, "{}", played.report());
    }
}

#[test]
fn each_of_them_is_withdrawn_in_its_turn() {
    for drain in [DRAIN, KUBECTL_DRAIN] {
        let played = guarded(3).with(web(6).min_available(5)).at(52, 0, drain).play();
        assert_eq!(
            played.history.pods.iter().filter(|pod| !pod.withdrawn.is_empty()).count(),
            2,
            "{}",
            played.report()
        );
    }
}

#[test]
fn a_cancelled_drain_restores_the_condition_at_once() {
    let played = cluster(2).with(web(2)).at(52, 0, DRAIN).at(53, 0, Event::RecordsDeleted).play();
    assert_eq!((played.time_of("readmit w0-0"), played.history.pods[0].stop), (53, None));
}

#[test]
fn a_drain_that_is_cancelled_while_the_patch_is_on_its_way_restores_it_too() {
    let mut story = cluster(2).with(web(2)).at(52, 0, DRAIN).failing(CallKind::Withdraw, Failure::IsSlow, 0..60);
    story.events.push((52 * SECOND + 200, 0, Event::RecordsDeleted));
    let played = story.play_until(70);
    assert_eq!(played.time_of("readmit w0-0"), played.time_of("withdraw w0-0"));
}

#[test]
fn a_refused_eviction_restores_it_and_a_pod_is_not_withdrawn_for_ever() {
    let played = cluster(2).with(web(2)).at(51, 0, DRAIN).failing(CallKind::Evict, Failure::Refused, 50..90);
    let played = played.play_despite(&[lifeboat_judge::Rule::PodKeptWaiting], 100);
    assert_eq!((played.time_of("readmit w0-0"), played.times_of("readmit w0-0").len()), (54, 2));
}

#[test]
fn a_pod_is_restored_when_a_peer_fails_and_its_budget_needs_it() {
    let story = cluster(2).with(web(2).min_available(1)).at(52, 0, DRAIN).at(53, 1, Event::SomeoneDeletesItsPods);
    assert!((53..55).contains(&story.play().time_of("readmit w0-0")));
}

#[test]
fn a_withdrawal_that_fails_does_not_hold_the_eviction() {
    let played = cluster(2).with(web(2)).at(52, 0, DRAIN).failing(CallKind::Withdraw, Failure::Refused, 0..400).play();
    assert_eq!(played.time_of("evict w0-0"), 52);
}

#[test]
fn a_pod_whose_eviction_would_hang_stays_in_its_services() {
    let hanging = WorkloadSpec { admission: Admission::HangsOnEvictions, ..web(2) };
    cluster(2).with(hanging).at(52, 0, DRAIN).play_until(200).assert_never("withdraw");
}

#[test]
fn a_leader_that_dies_leaves_no_pod_out_of_its_services() {
    let played = cluster(2).with(web(2)).at(51, 0, DRAIN).at(52, 0, Event::LeaderIsKilled).play();
    assert!(played.history.pods[0].withdrawn.total() <= 10 * SECOND && played.history.pods[0].stop.is_some());
}

#[test]
fn drains_that_were_cancelled_do_not_use_up_the_withdrawals_of_the_next() {
    let cancelled = |story: Story, at| story.at(at, 0, DRAIN).at(at + 1, 0, Event::RecordsDeleted);
    let played = [52, 72].into_iter().fold(cluster(2).with(web(2)), cancelled).at(92, 0, DRAIN).play();
    assert_eq!(withdrawn_and_evicted(&played), (vec![52, 72, 92], 95));
}
