//! Invariant 9. The pod of the lawful history exits by itself, and its kubelet reports that.

use lifeboat_judge::{Rule, Rule::*, SECOND, history::*};
use serde_json::json;

use crate::example::*;

fn recorded_as(outcome: &str, code: &str) -> Vec<Rule> {
    broken_by(warned(), |it| {
        it.records[0].entries[0].outcome = outcome.into();
        it.records[0].entries[0].code = code.into();
    })
}

#[test]
fn a_record_that_leaves_a_pod_out_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.records[0].entries.clear()), [EntryMissing]);
}

#[test]
fn an_entry_for_a_pod_that_never_existed_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.records[0].entries.push(Entry::default())), [EntryUntrue]);
}

#[test]
fn a_pod_that_has_left_needs_an_outcome() {
    assert_eq!(recorded_as("", ""), [EntryUntrue]);
}

#[test]
fn a_pod_that_has_left_is_not_stuck() {
    assert_eq!(recorded_as("Stuck", "NotRemoved"), [EntryUntrue]);
}

#[test]
fn a_pod_that_exited_has_not_overrun() {
    assert_eq!(recorded_as("Overran", "GraceUsedUp"), [EntryUntrue]);
}

#[test]
fn a_pod_that_exited_is_not_lost() {
    assert_eq!(recorded_as("Lost", "WentWithMachine"), [EntryUntrue]);
}

#[test]
fn a_pod_that_was_killed_has_not_stopped() {
    assert_eq!(broken_by(warned(), |it| it.pods[OLD].runs[0].end = Some((19 * SECOND, End::Killed))), [EntryUntrue]);
}

#[test]
fn a_guess_is_untrue_even_where_it_is_right() {
    assert_eq!(recorded_as("Stopped", "LeftUnseen"), [EntryUntrue]);
}

#[test]
fn an_unknown_outcome_must_say_what_was_not_seen() {
    assert_eq!(recorded_as("Unknown", ""), [EntryUntrue]);
}

#[test]
fn an_end_may_be_unknown_only_if_it_could_not_be_seen() {
    let mut history = warned();
    history.hindrances.push(Hindrance { span: span(18, 25), kind: HindranceKind::NoLeader, scope: Scope::Everything });
    history.records[0].entries[0].outcome = "Unknown".into();
    history.records[0].entries[0].code = "LeftUnseen".into();
    assert_eq!(broken_by(history, |it| it.hindrances.clear()), [EntryUntrue]);
}

#[test]
fn a_wrong_exit_code_is_caught() {
    let entry = |code| {
        let state = json!({"containers": [{"name": "app", "exitCode": code}]});
        let reason = "container app exited with code 3";
        Entry::read(&json!({"uid": "old", "outcome": "Stopped", "reason": reason, "finalState": state}))
    };
    let mut history = warned();
    let failed = FailedContainer { name: "app".into(), exit_code: Some(3), ran_out_of_memory: false };
    history.pods[OLD].failed_containers = Some(vec![failed]);
    history.records[0].entries = vec![entry(3)];
    assert_eq!(broken_by(history, |it| it.records[0].entries = vec![entry(4)]), [EntryUntrue]);
}

#[test]
fn a_record_that_is_read_from_json_is_judged() {
    let record = |pods| {
        let status = json!({"startedAt": "10", "finishedAt": "140", "pods": pods});
        let object = json!({"metadata": {"labels": {"lifeboat.sh/finished": "true"}}, "status": status});
        vec![Record::read(&object, 0, |text| Some(text.parse::<i64>().ok()? * SECOND))]
    };
    let history = History { records: record(json!([{"uid": "old", "outcome": "Stopped"}])), ..warned() };
    assert_eq!(broken_by(history, |it| it.records = record(json!([]))), [EntryMissing]);
}

/// The machine goes at 130 s under its pod, and boots again at 135 s. The record calls the pod lost, with this code.
fn lost_with_a_boot(code: &str) -> History {
    let mut history = warned();
    let node = &mut history.nodes[0];
    (node.off, node.silent, node.boots) = (during(130, 135), during(125, 138), vec![135 * SECOND]);
    history.pods[OLD] = Pod { detached: during(10, 140), ..pod("old", 0, -100) };
    history.pods[OLD].runs[0].end = Some((130 * SECOND, End::WithItsMachine));
    history.writes.retain(|write| write.action.stopped_pod().is_none());
    history.records[0].entries[0].outcome = "Lost".into();
    history.records[0].entries[0].code = code.into();
    history
}

#[test]
fn a_report_of_a_later_run_is_not_held_against_an_entry() {
    let mut history = lost_with_a_boot("EndNotReported");
    let run =
        |from: i64, to: i64| Run { started_at: from * SECOND, told_at: None, end: Some((to * SECOND, End::Killed)) };
    history.pods[OLD].runs = vec![run(-100, 129), run(139, 200)];
    history.pods[OLD].reported_at = Some(201 * SECOND);
    assert_eq!(broken_by(history, |it| it.pods[OLD].reported_at = Some(129 * SECOND)), [EntryUntrue]);
}

#[test]
fn a_pod_that_only_the_next_boot_starts_is_lost_only_if_it_was_there_before() {
    let mut history = lost_with_a_boot("WentWithMachine");
    history.pods[OLD].runs = vec![Run { started_at: 139 * SECOND, told_at: None, end: None }];
    assert_eq!(broken_by(history, |it| it.pods[OLD].placed_at = Some(138 * SECOND)), [EntryUntrue]);
}
