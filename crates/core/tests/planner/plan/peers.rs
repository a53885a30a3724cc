//! What the outlook of a peer's node means for a pod that has to leave.

use lifeboat_core::{
    model::{
        notice::Cause,
        pod::PodView,
        reads::{Read, Value},
        reason::Reason,
        status::Status,
        turn::Turn,
        workload::WorkloadRef,
    },
    plan::{Decision, PodStep},
    schedule::Outlook,
};

use crate::{
    at,
    example::{Example, NODE, notice, pod_of, workload},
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

#[test]
fn a_node_leaves_the_load_balancers_only_if_a_peer_is_on_a_node_that_keeps_serving() {
    let leaves = |outlook| one_of_two(outlook).plan(3).marks.wanted.expect("it is cordoned").exclusion;
    assert_eq!(OUTLOOKS.map(leaves), [true, true, false, false]);
}
