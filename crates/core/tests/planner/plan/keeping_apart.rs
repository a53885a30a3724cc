//! A Deployment of two whose pods keep to a zone each. One is evicted, and the other stays until that one is back.

use lifeboat_core::{
    model::{
        notice::Cause,
        reason::Reason,
        workload::{Reach, UnreadyPod, WorkloadState},
    },
    plan::{Decision, PodStep},
    schedule::Outlook,
    util::time::secs,
};

use crate::{
    at,
    example::{Example, NODE, notice, pod_of, workload},
};

const STAYS: Decision = Decision::Wait(Reason::LastReadyReplica);

/// A drain of the node of the pod `web`, which has needed a replacement since second 0.
fn draining(workload: WorkloadState) -> Example {
    let pod = pod_of("Deployment", "web");
    let mut example = Example::new("", notice(Cause::Manual, None)).begun().with_pods([pod.clone()]);
    example.tries.since = Some(at(0));
    example.with_workload(&pod, WorkloadState { keeps_apart: true, ..workload })
}

/// Its peer is on this node and is not Ready, and has run for so many seconds at second 0.
fn beside_an_unready_peer(node: &str, has_run_for: Option<i64>) -> WorkloadState {
    let peer = UnreadyPod { node: node.into(), has_run_for: has_run_for.map(secs) };
    WorkloadState { unready: vec![peer], read_at: at(0), ..workload(2, &[("web", NODE)]) }
}

fn is_evicted(decision: Decision) -> bool {
    matches!(decision, Decision::Send(PodStep::Evict { .. }))
}

#[test]
fn it_does_not_go_first_for_a_peer_on_a_node_that_may_be_dead() {
    let goes_first = |outlook| {
        let example = draining(workload(2, &[("web", NODE), ("zebra", "other")]));
        is_evicted(Example { outlooks: [("other".into(), outlook)].into(), ..example }.decision(3))
    };
    assert_eq!([Outlook::Draining, Outlook::Urgent].map(goes_first), [true, false]);
}

#[test]
fn it_is_in_the_way_only_once_the_scheduler_has_tried_again_without_its_peer() {
    let (repelled_within, last_pod_went_at) = (Some(Reach::Zone), Some(at(10)));
    let example = draining(WorkloadState { repelled_within, last_pod_went_at, ..beside_an_unready_peer("", None) });
    assert_eq!([21, 22].map(|second| is_evicted(example.decision(second))), [false, true]);
}

#[test]
fn it_is_evicted_if_its_peer_may_be_waiting_for_its_lock() {
    let example = draining(WorkloadState { accepts_a_gap: true, ..beside_an_unready_peer("other", Some(3600)) });
    assert_eq!([29, 30].map(|second| is_evicted(example.decision(second))), [false, true]);
}

#[test]
fn it_is_replaced_first_after_all_if_its_peer_is_broken() {
    let example = draining(beside_an_unready_peer("other", None));
    assert_eq!(example.decision(299), STAYS);
    assert!(example.decision(300).is_detach());
}

#[test]
fn it_stays_for_as_long_as_its_peer_has_no_room() {
    assert_eq!(draining(beside_an_unready_peer("", None)).decision(3600), STAYS);
}
