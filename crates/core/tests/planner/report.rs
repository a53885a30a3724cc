//! How `report` adds records up.

use lifeboat_core::{
    ledger::report::{MOST_KEPT, Report, ReportedRecord},
    model::{
        containers::{ContainerEnd, FinalState},
        notice::Cause,
        pod_entry::{Outcome, PodEntry},
        status::Status,
    },
};

use crate::at;

const DAY: i64 = 86_400;

fn pod(uid: &str, workload: &str, outcome: Outcome) -> PodEntry {
    let (uid, workload, outcome) = (uid.into(), Some(workload.into()), Some(outcome));
    PodEntry {
        uid,
        workload,
        outcome,
        grace_wanted: 30,
        grace_given: Some(30),
        asked_at: Some(at(0)),
        ..PodEntry::default()
    }
}

fn ending_at(second: i64, pod: PodEntry) -> PodEntry {
    PodEntry {
        final_state: Some(FinalState::new(vec![ContainerEnd::new("app", 0, "", Some(at(second)))], false)),
        ..pod
    }
}

fn record(node: &str, began: i64, pods: Vec<PodEntry>) -> ReportedRecord {
    let (cause, started_at, finished_at) = (Some(Cause::Interruption), Some(at(began)), Some(at(began + 60)));
    ReportedRecord::new(
        node.into(),
        at(began),
        true,
        Status { cause, started_at, finished_at, pods, ..Status::default() },
    )
}

fn report(records: &[ReportedRecord], days: i64) -> Report {
    Report::of(records, at(1000 - days * DAY), at(1000))
}

#[test]
fn two_records_of_one_drain_count_once_and_one_from_before_the_period_not_at_all() {
    let drain = record("a", 0, vec![pod("1", "web", Outcome::Stopped)]);
    let total = report(&[drain.clone(), drain, record("b", -2 * DAY, vec![pod("2", "web", Outcome::Lost)])], 1).total;
    assert_eq!((total.drains, total.pods, total.harmed), (1, 1, 0));
}

#[test]
fn the_workload_that_suffered_most_comes_first_with_its_fix() {
    let pods = [
        ("1", "fine", Outcome::Stopped),
        ("2", "once", Outcome::Lost),
        ("3", "twice", Outcome::Overran),
        ("4", "twice", Outcome::Overran),
    ];
    let workloads =
        report(&[record("a", 0, pods.map(|(uid, name, outcome)| pod(uid, name, outcome)).into())], 1).workloads;
    let found: Vec<_> = workloads.iter().map(|it| (it.workload.as_str(), it.fixes.len())).collect();
    assert_eq!(found, [("twice", 1), ("once", 1), ("fine", 0)]);
}

#[test]
fn the_time_to_stop_is_the_longest_seen_and_only_a_lower_bound_after_a_kill() {
    let needs = |pods| report(&[record("a", 0, pods)], 1).workloads.pop().map(|it| (it.stop_seconds, it.was_killed));
    let stopped = |uid, second| ending_at(second, pod(uid, "web", Outcome::Stopped));
    assert_eq!(needs(vec![stopped("1", 11), stopped("2", 3)]), Some((Some(12), false)));
    assert_eq!(needs(vec![stopped("1", 11), ending_at(30, pod("2", "web", Outcome::Overran))]), Some((Some(30), true)));
    assert_eq!(needs(vec![pod("1", "web", Outcome::Stopped)]), Some((None, false)), "its end was not seen");
}

#[test]
fn it_says_from_when_no_record_can_have_been_removed() {
    let full: Vec<_> = (0..MOST_KEPT).map(|node| record(&node.to_string(), -DAY, Vec::new())).collect();
    assert_eq!(report(&full[1..], 7).complete_since, None);
    assert_eq!(report(&full[1..], 30).complete_since, Some(at(1000 - 7 * DAY)));
    assert_eq!(report(&full, 7).complete_since, Some(at(60 - DAY)));
}
