//! What the outlook of a peer's node means for a pod that has to leave.

use lifeboat_core::{
    model::{
        notice::Cause,
        pod::{BudgetView, PodView, ServiceView},
        reads::{PodQuery, Read, Value},
        reason::Reason,
        status::Status,
        turn::{Turn, TurnWorkload},
        workload::{ReadyPod, Size, UnreadyPod, WorkloadRef, WorkloadState},
    },
    plan::{Decision, FailedStep, PodStep, Refusal},
    schedule::Outlook,
};

use crate::{
    at,
    example::{Example, NODE, notice, pod_of, warning, workload},
};

const OUTLOOKS: [Outlook; 4] = [Outlook::Stays, Outlook::MayBeDrained, Outlook::Draining, Outlook::Urgent];

/// A manual drain of this pod's node, beside a node named `other` with this outlook.
fn beside(outlook: Outlook, pod: PodView) -> Example {
    let new = Example::new("", notice(Cause::Manual, None));
    Example { outlooks: [("other".into(), outlook)].into(), pods: vec![pod], ..new }.begun()
}

/// A Deployment's pod, whose only peer is Ready on the other node.
fn one_of_two(outlook: Outlook) -> Example {
    let pod = pod_of("Deployment", "web");
    beside(outlook, pod.clone()).with_workload(&pod, workload(2, &[("web", NODE), ("peer", "other")]))
}

fn is_evicted(decision: Decision) -> bool {
    matches!(decision, Decision::Send(PodStep::Evict { .. }))
}

#[test]
fn a_pod_is_replaced_first_unless_its_peer_is_on_a_node_that_stays() {
    assert_eq!(OUTLOOKS.map(|outlook| one_of_two(outlook).decision(3).is_detach()), [false, true, true, true]);
}

#[test]
fn a_shut_budget_has_a_pod_replaced_first_only_if_one_more_pod_is_what_it_lacks() {
    let is_replaced = |(desired_healthy, expected)| {
        let selector = Some(Default::default());
        let budgets = vec![BudgetView { selector, desired_healthy, expected, ..BudgetView::default() }];
        let example = one_of_two(Outlook::Stays);
        let refused = FailedStep { at: at(2), refusal: Refusal::Budget { version: Some(String::new()) } };
        let failed_steps = [(example.pods[0].uid.clone(), refused)].into();
        Example { budgets, failed_steps, ..example }.decision(3).is_detach()
    };
    // The second also counts a pod that has failed. The third covers another workload, and the last can never be met.
    assert_eq!([(2, 2), (2, 3), (3, 4), (3, 2)].map(is_replaced), [true, true, false, false]);
}

#[test]
fn a_replacement_ends_the_wait_on_any_node_that_keeps_serving() {
    let goes = |outlook| {
        let pod = PodView { detached_at: Some(at(0)), awaits_ready: Some(1), ..pod_of("Deployment", "web") };
        is_evicted(beside(outlook, pod.clone()).with_workload(&pod, workload(1, &[("new", "other")])).decision(3))
    };
    assert_eq!(OUTLOOKS.map(goes), [true, true, false, false]);
}

#[test]
fn a_turn_keeps_a_last_replica_unless_its_peer_is_on_a_node_that_keeps_serving() {
    let is_kept = |outlook| {
        let read = Read::Workload(WorkloadRef::new("", "StatefulSet", "db"));
        let replicas = Value::Workload(workload(2, &[("db", NODE), ("peer", "other")]));
        let drain = beside(outlook, pod_of("StatefulSet", "db")).knowing(read, replicas);
        let in_its_turn = Example { status: Status { turn: Some(Turn::new(at(0))), ..drain.status }, ..drain };
        in_its_turn.decision(3) == Decision::Wait(Reason::LastReadyReplica)
    };
    assert_eq!(OUTLOOKS.map(is_kept), [false, false, true, true]);
}

/// Two pods of an operator's own kind were Ready when the turn began, and one is left.
fn last_of_an_unknown_size(size: Size, unready: Vec<UnreadyPod>) -> Example {
    let key = WorkloadRef::new("", "Database", "db");
    let state = WorkloadState { size, unready, ..workload(2, &[("db", NODE)]) };
    let turn = Turn { workloads: vec![TurnWorkload::new(&key, Some(2))], ..Turn::new(at(0)) };
    let drain = beside(Outlook::Stays, pod_of("Database", "db")).knowing(Read::Workload(key), Value::Workload(state));
    Example { status: Status { turn: Some(turn), ..drain.status }, ..drain }
}

#[test]
fn a_turn_keeps_the_last_pod_of_a_workload_of_unknown_size_while_its_owner_may_make_another() {
    for size in [Size::Unknown, Size::Deleted] {
        let example = last_of_an_unknown_size(size, Vec::new());
        let is_kept = |second| example.decision(second) == Decision::Wait(Reason::LastReadyReplica);
        assert_eq!([3, 59, 60].map(is_kept), [true, true, false], "{size:?}");
    }
}

#[test]
fn it_keeps_that_pod_for_as_long_as_another_is_starting() {
    let starting = UnreadyPod { node: "other".to_owned(), has_run_for: Default::default() };
    let example = last_of_an_unknown_size(Size::Unknown, vec![starting]);
    assert_eq!(example.decision(3600), Decision::Wait(Reason::LastReadyReplica));
}

#[test]
fn a_node_leaves_the_load_balancers_only_if_a_peer_is_on_a_node_that_keeps_serving() {
    let leaves = |outlook| one_of_two(outlook).plan(3).marks.wanted.expect("it is cordoned").exclusion;
    assert_eq!(OUTLOOKS.map(leaves), [true, true, false, false]);
}

#[test]
fn a_peer_on_a_node_that_someone_else_drains_does_not_carry_a_local_services_traffic() {
    let pod = PodView { mirror: true, ..pod_of("DaemonSet", "edge") };
    let service = ServiceView { selector: pod.labels.clone(), ..ServiceView::default() };
    let is_excluded = |outlook: Outlook| {
        let peer = ReadyPod { name: "peer".into(), node: "other".into(), ..ReadyPod::default() };
        let example = Example { outlooks: [("other".into(), outlook)].into(), ..Example::new("", warning()) }
            .begun()
            .with_pods([pod.clone()])
            .knowing(Read::LocalServices(()), Value::LocalServices(vec![service.clone()]))
            .knowing(Read::ReadyPods(PodQuery::of_service(&service)), Value::ReadyPods(vec![peer]));
        example.plan(0).marks.wanted.is_some_and(|marks| marks.exclusion)
    };
    assert_eq!([Outlook::Stays, Outlook::MayBeDrained].map(is_excluded), [true, false]);
}
