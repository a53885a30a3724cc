//! Invariant 9, for workloads. In the lawful history, the only pod is evicted at 11 s, and its replacement serves from 16 s.

use lifeboat_judge::{Rule::*, SECOND, Spans, history::*};

use crate::example::*;

fn down_for_five_seconds() -> History {
    let mut history = warned_and_evicted_at(11);
    history.observed.serving = true;
    history.workloads[0].kind = WorkloadKind::Other;
    history.pods[OLD].detached = Spans::default();
    history.writes.retain(|write| write.action != Action::Detach { pod: OLD });
    let (workload, outcome) = ("web".into(), "Down".into());
    history.records[0].costs =
        vec![Cost { workload, outcome, span: span(11, 16), is_done: true, outages: during(11, 16), ..Cost::default() }];
    history
}

fn without_a_leader() -> History {
    let mut history = down_for_five_seconds();
    history.hindrances.push(Hindrance { span: span(11, 16), kind: HindranceKind::NoLeader, scope: Scope::Everything });
    let cost = &mut history.records[0].costs[0];
    *cost = Cost { outcome: "Unknown".into(), outages: Spans::default(), unseen: during(11, 16), ..cost.clone() };
    history
}

#[test]
fn an_outage_that_is_recorded_two_seconds_too_long_is_caught() {
    let longer = |it: &mut History| {
        it.records[0].costs[0] = Cost { span: span(11, 18), outages: during(11, 18), ..it.records[0].costs[0].clone() }
    };
    assert_eq!(broken_by(down_for_five_seconds(), longer), [CostUntrue]);
}

#[test]
fn an_outage_that_no_record_tells_of_is_caught() {
    assert_eq!(broken_by(down_for_five_seconds(), |it| it.records[0].costs.clear()), [CostMissing]);
}

#[test]
fn a_time_that_no_leader_saw_must_not_be_called_unharmed() {
    let unharmed = |it: &mut History| {
        it.records[0].costs[0] =
            Cost { outcome: "Unharmed".into(), unseen: Spans::default(), ..it.records[0].costs[0].clone() }
    };
    assert_eq!(broken_by(without_a_leader(), unharmed), [CostUntrue]);
}

#[test]
fn a_time_may_be_called_unseen_only_if_it_could_not_be_seen() {
    assert_eq!(broken_by(without_a_leader(), |it| it.hindrances.clear()), [UnseenWithoutCause]);
}

#[test]
fn a_job_that_lost_its_pod_is_not_unharmed_and_has_not_failed_unless_it_has() {
    let mut history = down_for_five_seconds();
    history.workloads[0].kind = WorkloadKind::Job;
    history.records[0].costs[0] =
        Cost { outcome: "StartedOver".into(), outages: Spans::default(), ..history.records[0].costs[0].clone() };
    assert_eq!(history.pods[OLD].disrupted_at(), Some(11 * SECOND));
    for outcome in ["Unharmed", "JobFailed", "Unknown"] {
        assert_eq!(broken_by(history.clone(), |it| it.records[0].costs[0].outcome = outcome.into()), [CostUntrue]);
    }
}
