//! Pods and other controllers are told of a node's departure, for as long as the notice stands.

use crate::{
    script::*,
    story::{Admission, Event, FAR_OFF, Order, Story, WorkloadSpec},
};

const MAINTENANCE: Event = Event::Maintenance { begins: 100 * FAR_OFF };

fn held() -> Story {
    cluster(2).with(stateful_set(1).min_available(1))
}

fn is_told(played: &Played) -> bool {
    played.history.pods[0].marks.contains(&"notice".to_owned())
}

#[test]
fn a_pod_that_a_budget_holds_hears_of_its_deadline_at_once() {
    let played = held().at(50, 0, WARNING).play_until(60);
    assert_eq!(
        played.time_of(r#"tell w0-0 of PodNotice { cause: "Interruption", deadline: Some("2027-01-15T08:02:50Z")"#),
        50
    );
}

#[test]
fn so_does_every_pod_of_a_full_node() {
    let full = WorkloadSpec { cpus: 0, ..stateful_set(40).min_available(40) };
    let played = cluster(1).with(full).at(50, 0, WARNING).play_until(60);
    assert!((0..40).all(|pod| played.time_of(&format!("tell w0-{pod} ")) <= 51), "{}", played.report());
}

#[test]
fn a_pod_that_is_evicted_at_once_is_told_just_after() {
    let played = cluster(2).with(stateful_set(1)).at(50, 0, WARNING).play_until(60);
    assert!(played.line("evict w0-0") < played.line("tell w0-0") && played.time_of("tell w0-0") == 50);
}

#[test]
fn it_gets_one_event_though_the_leader_changes() {
    let played = held().at(50, 0, WARNING).at(60, 0, Event::LeaderIsKilled).play_until(100);
    assert_eq!(played.times_of("Event DisruptionNotice on w0-0"), [50]);
}

#[test]
fn a_guess_is_never_given_as_a_deadline() {
    held().at(50, 0, Event::UndatedWarning).play_until(60).time_of(r#"cause: "Interruption", deadline: None"#);
}

#[test]
fn maintenance_is_told_days_ahead() {
    let played = held().at(50, 0, MAINTENANCE).play_until(60);
    assert_eq!((is_told(&played), played.time_of("publish [MaintenancePlanned] on node-0")), (true, 50));
}

#[test]
fn a_pod_that_lands_later_is_told_too() {
    let story =
        cluster(1).with(deployment(1)).at(50, 0, MAINTENANCE).at(65, 0, Event::Scale { workload: 0, replicas: 2 });
    assert_eq!(story.play_until(100).time_of("tell w0-1"), 70);
}

#[test]
fn all_of_it_goes_with_the_notice() {
    for end in [Event::MaintenanceWithdrawn, Event::RecordsDeleted] {
        let played = held().at(50, 0, MAINTENANCE).at(100, 0, end).play_until(102);
        assert!(!is_told(&played) && !played.is_marked(0), "{}", played.report());
    }
}

#[test]
fn a_new_leader_undoes_what_the_last_one_told() {
    let story = held().at(50, 0, DRAIN).at(100, 0, Event::LeaderIsKilled).at(101, 0, Event::RecordsDeleted);
    let played = story.play_until(115);
    assert!(!is_told(&played) && !played.is_marked(0), "{}", played.report());
}

#[test]
fn advice_to_rebalance_stands_until_release_after_whoever_leads() {
    let played = held().at(50, 0, Event::RebalanceRecommendation).at(60, 0, Event::LeaderIsKilled).play();
    assert_eq!(
        (played.time_of(r#"tell w0-0 of PodNotice { cause: "Rebalance""#), played.time_of("untell w0-0")),
        (50, 80)
    );
}

#[test]
fn a_notice_that_the_policy_only_reports_is_not_told() {
    let story = held().rule("{causes: [Maintenance], action: report}").at(50, 0, MAINTENANCE);
    story.play_until(100).assert_never("tell w0");
}

#[test]
fn nothing_is_told_while_all_work_is_paused() {
    let story = held().at(45, 0, Event::Planned(Order::Pause { all: true, until: None })).at(50, 0, WARNING);
    let played = story.play_until(100);
    assert!(!is_told(&played) && !played.is_marked(0), "{}", played.report());
}

#[test]
fn a_webhook_that_hangs_keeps_no_other_namespace_from_hearing() {
    let hanging = WorkloadSpec { admission: Admission::HangsOnUpdates, namespace: "a", cpus: 0, ..deployment(40) };
    let played = cluster(1).with(hanging).with(deployment(1)).at(50, 0, MAINTENANCE).play_until(60);
    assert!(played.time_of("tell w1-") <= 52);
}

#[test]
fn the_conditions_follow_the_drain() {
    let played =
        cluster(2).with(stateful_set(1).stops_in(10)).at(50, 0, DRAIN).at(100, 0, Event::RecordsDeleted).play();
    let times =
        ["[DrainInProgress]", "[Drained]", "[]"].map(|conditions| played.time_of(&format!("publish {conditions}")));
    assert_eq!(times, [50, 61, 100]);
}

#[test]
fn a_pod_on_a_node_that_someone_else_says_they_drain_is_not_counted_on() {
    let story = cluster(3).with(deployment(2)).at(45, 1, Event::SomeoneReportsADrain(true)).at(50, 0, DRAIN);
    assert_eq!(story.play_until(100).time_of("detach w0-0"), 50);
}
