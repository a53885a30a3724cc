//! How `report` adds records up.

use lifeboat_core::{
    ledger::report::{MOST_KEPT, Report, ReportScope, ReportedRecord},
    model::{
        containers::{ContainerEnd, FinalState},
        notice::Cause,
        pod_entry::{Outcome, PodEntry},
        status::Status,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::periods::Period,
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
    Report::of(records, ReportScope { period: Period::new(at(1000 - days * DAY), at(1000)), namespace: None }, at(1000))
}

/// The first part of `name` is its namespace. It was down within these seconds.
fn entry(name: &str, outcome: WorkloadOutcome, down: std::ops::Range<i64>) -> WorkloadEntry {
    let (namespace, workload) =
        name.split_once('/').map(|(one, other)| (one.into(), other.into())).expect("it has two parts");
    let (outages, whole_at) = (Period::new(at(down.start), at(down.end)).into(), Some(at(down.end + 1)));
    let (since, seen_until) = (at(down.start), at(down.end + 1));
    WorkloadEntry {
        namespace,
        workload,
        outcome,
        outages,
        since,
        seen_until,
        whole_at,
        done: true,
        ..WorkloadEntry::default()
    }
}

/// A drain that stopped one pod of each of these workloads.
fn costing(node: &str, began: i64, workloads: Vec<WorkloadEntry>) -> ReportedRecord {
    let of = |it: &WorkloadEntry| PodEntry {
        namespace: it.namespace.clone(),
        ..pod(&format!("{node}/{}", it.full_name()), &it.workload, Outcome::Stopped)
    };
    let status = Status {
        started_at: Some(at(began)),
        pods: workloads.iter().map(of).collect(),
        workloads,
        ..Status::default()
    };
    ReportedRecord::new(node.into(), at(began), true, status)
}

fn headlines(report: &Report) -> Vec<String> {
    report.harm.iter().map(|harm| harm.headline()).collect()
}

#[test]
fn two_records_of_one_drain_count_once_and_one_from_before_the_period_not_at_all() {
    let drain = record("a", 0, vec![pod("1", "web", Outcome::Stopped)]);
    let total = report(&[drain.clone(), drain, record("b", -2 * DAY, vec![pod("2", "web", Outcome::Lost)])], 1).total;
    assert_eq!((total.drains, total.pods, total.harmed), (1, 1, 0));
}

#[test]
fn a_job_that_failed_comes_first_and_then_the_longest_outage() {
    let workloads = vec![
        entry("shop/Deployment/web", WorkloadOutcome::Unharmed, 0..0),
        entry("shop/Deployment/cart", WorkloadOutcome::Down, 0..16),
        entry("shop/StatefulSet/db", WorkloadOutcome::Down, 0..63),
        entry("shop/Job/etl", WorkloadOutcome::JobFailed, 0..0),
    ];
    let expected = [
        "shop/Job/etl failed for good",
        "shop/StatefulSet/db was down for 63 s",
        "shop/Deployment/cart was down for 16 s",
    ];
    assert_eq!(headlines(&report(&[costing("a", 0, workloads)], 1)), expected);
}

#[test]
fn an_outage_that_two_drains_share_counts_once() {
    let drain = |node, down| costing(node, 0, vec![entry("shop/StatefulSet/db", WorkloadOutcome::Down, down)]);
    let report = report(&[drain("a", 0..40), drain("b", 10..40)], 1);
    assert_eq!(
        (headlines(&report), report.down_seconds),
        (vec!["shop/StatefulSet/db was down for 40 s".to_owned()], 40)
    );
}

#[test]
fn a_pod_that_overran_its_own_grace_harms_no_workload_that_stayed_up() {
    let overran = PodEntry { reason_code: "GraceUsedUp".into(), ..pod("1", "Deployment/web", Outcome::Overran) };
    let report = report(&[record("a", 0, vec![overran])], 1);
    assert_eq!((report.total.overran, report.total.harmed, report.harm.len()), (1, 0, 0));
}

#[test]
fn a_record_that_says_nothing_of_workloads_does_not_call_them_unharmed() {
    assert!(
        report(&[record("a", 0, vec![pod("1", "Deployment/web", Outcome::Stopped)])], 1).workloads[0].partly_unseen
    );
}

#[test]
fn a_report_keeps_to_its_namespace_and_its_period() {
    let down = |name| entry(name, WorkloadOutcome::Down, 0..9);
    let records =
        [costing("a", 0, vec![down("shop/Job/a"), down("bank/Job/b")]), costing("b", 500, vec![down("shop/Job/c")])];
    let scope = ReportScope { period: Period::new(at(-1), at(499)), namespace: Some("shop") };
    let report = Report::of(&records, scope, at(1000));
    assert_eq!((headlines(&report), report.total.pods), (vec!["shop/Job/a was down for 9 s".to_owned()], 1));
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
