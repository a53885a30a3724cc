//! Each measure of the comparison with the twin.

use lifeboat_judge::{Excuse, Rule, Rule::*, SECOND, compare, history::*};

use crate::example::*;

/// `kubectl drain` evicts the pod at 10 s, and its workload is down for 6 s.
fn kubectl_drain() -> History {
    let mut history = quiet();
    history.nodes[0].notices.push(notice(NoticeKind::OtherDrainer, 10, None));
    history.pods = vec![stopped(pod("old", 0, -100), 10, Actor::Drainer), pod("new", 1, 11)];
    history
}

/// The rules that Lifeboat's drain of the same node breaks once both have been changed.
#[track_caller]
fn worse(change: impl FnOnce(&mut History, &mut History)) -> Vec<Rule> {
    let (mut history, mut twin) = (drained_by_hand_at(17), kubectl_drain());
    assert_eq!(compare(&history, &twin), Default::default());
    change(&mut history, &mut twin);
    rules(compare(&history, &twin))
}

#[test]
fn more_downtime_is_caught_beyond_the_tolerance() {
    let down_for = |seconds: i64| worse(|it, _| it.pods[NEW].serving = since(17 + seconds));
    assert_eq!((down_for(9), down_for(10)), (vec![], vec![MoreDowntime]));
}

#[test]
fn less_downtime_for_one_workload_does_not_make_up_for_more_for_another() {
    let rules = worse(|it, twin| {
        it.pods[NEW].serving = since(40);
        for (run, serves_from) in [(it, 0), (twin, 200)] {
            run.workloads.push(Workload::default());
            run.pods.push(Pod { workload: 1, serving: since(serves_from), ..pod("other", 1, 0) });
        }
    });
    assert_eq!(rules, [MoreDowntime]);
}

#[test]
fn an_empty_zone_is_caught() {
    let rules = worse(|it, twin| {
        for (run, zone) in [(it, 1), (twin, 0)] {
            run.workloads[0].wants_zones = true;
            run.nodes.push(Node { zone: Some(zone), ..Node::default() });
            run.pods.push(pod("peer", 2, 0));
        }
    });
    assert_eq!(rules, [WorsePlacement]);
}

#[test]
fn a_pod_that_is_killed_before_its_grace_ends_is_caught() {
    assert_eq!(worse(|it, _| it.pods[OLD].runs[0].end = Some((19 * SECOND, End::Killed))), [LessTimeToStop]);
}

#[test]
fn a_job_that_fails_only_with_lifeboat_is_caught() {
    let rules = worse(|it, twin| {
        it.workloads[0].kind = WorkloadKind::Job;
        twin.workloads[0].kind = WorkloadKind::Job;
        it.workloads[0].has_failed = true;
    });
    assert_eq!(rules, [MoreJobsLost]);
}

#[test]
fn a_further_move_is_caught() {
    assert_eq!(worse(|it, _| it.pods.push(stopped(pod("extra", 1, 50), 60, Actor::Lifeboat))), [MorePodsMoved]);
}

#[test]
fn a_further_node_is_caught() {
    assert_eq!(worse(|it, _| it.nodes[1].was_bought = true), [MoreNodesBought]);
}

#[test]
fn a_move_for_a_notice_that_does_not_come_true_is_excused_and_counted() {
    let verdict = compare(&warned(), &quiet());
    assert_eq!((verdict.findings, verdict.excuses), (vec![], [(Excuse::NoticeDidNotComeTrue, 1)].into()));
}

#[test]
fn downtime_before_the_last_safe_moment_is_not_excused_by_the_deadline() {
    let evicted_at = |second| {
        let (mut history, mut twin) = (warned_and_evicted_at(second), quiet());
        history.pods[NEW] = pod("new", 1, 200);
        twin.nodes[0].off = since(130);
        twin.pods = vec![stopped(pod("old", 0, -100), 130, Actor::Controller), pod("new", 1, 200)];
        rules(compare(&history, &twin))
    };
    assert_eq!((evicted_at(95), evicted_at(17)), (vec![], vec![MoreDowntime]));
}

#[test]
fn a_workload_that_has_no_pod_at_the_start_is_short_until_one_serves() {
    let history = History { pods: vec![pod("late", 0, 95)], ..quiet() };
    assert_eq!(history.short_of_pods(0), during(0, 100));
}

#[test]
fn a_pod_that_never_ran_in_the_twin_had_no_time_to_stop_there() {
    let rules = worse(|it, twin| {
        it.pods[OLD].runs[0].end = Some((19 * SECOND, End::Killed));
        twin.pods[OLD].runs.clear();
    });
    assert!(!rules.contains(&LessTimeToStop), "{rules:?}");
}
