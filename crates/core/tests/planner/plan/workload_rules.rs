//! The policy's `workloads` list, beside a pod's own annotations.

use lifeboat_core::{
    model::{notice::Cause, pod::PodView},
    plan::{Decision, PodStep},
    util::time::secs,
};

use crate::{
    at,
    example::{Example, notice},
};

fn pod(namespace: &str, app: &str) -> PodView {
    let labels = [("app".to_owned(), app.to_owned())].into();
    PodView { uid: app.into(), namespace: namespace.into(), labels, grace: 600, ..PodView::default() }
}

/// The grace that each pod is evicted with, if it is evicted now.
fn graces(example: Example, pods: &[PodView]) -> Vec<Option<i64>> {
    let plan = example.with_pods(pods).settle(0);
    let grace = |pod: &PodView| match plan.pods.iter().find(|planned| planned.uid == pod.uid)?.decision {
        Decision::Send(PodStep::Evict { grace, .. }) => Some(grace.at(at(0))),
        _ => None,
    };
    pods.iter().map(grace).collect()
}

#[test]
fn an_annotation_beats_a_later_rule_which_beats_an_earlier_one_and_the_nodes() {
    let policy = "{rules: [{maxGrace: 10}], workloads: [{namespaces: [shop], maxGrace: 20},
        {namespaces: [shop], podSelector: {matchLabels: {app: db}}, maxGrace: 30}]}";
    let annotated = PodView { uid: "own".into(), max_grace: Some(secs(40)), ..pod("shop", "db") };
    let pods = [pod("other", "x"), pod("shop", "web"), pod("shop", "db"), annotated];
    assert_eq!(graces(Example::new(policy, notice(Cause::Manual, None)), &pods), [10, 20, 30, 40].map(Some));
}

#[test]
fn a_pod_with_a_higher_order_waits_unless_the_machine_may_go_at_any_moment() {
    let policy = "workloads: [{podSelector: {matchLabels: {app: db}}, order: 1}]";
    let pods = [pod("shop", "db"), pod("shop", "web")];
    assert_eq!(graces(Example::new(policy, notice(Cause::Manual, None)), &pods), [None, Some(600)]);
    assert_eq!(graces(Example::new(policy, notice(Cause::Shutdown, None)), &pods), [Some(600), Some(600)]);
}

#[test]
fn an_annotation_orders_only_its_own_namespace() {
    let ordered = |order, pod| PodView { order: Some(order), ..pod };
    for (first, expected) in [
        (ordered(-1, pod("shop", "web")), [Some(600), None, Some(600)]),
        (ordered(-1, pod("other", "web")), [Some(600); 3]),
        (ordered(1, pod("shop", "web")), [None, Some(600), Some(600)]),
        (ordered(1, pod("other", "web")), [Some(600); 3]),
    ] {
        let pods = [first, pod("shop", "db"), pod("bank", "ledger")];
        assert_eq!(graces(Example::new("", notice(Cause::Manual, None)), &pods), expected, "{:?}", pods[0]);
    }
}

#[test]
fn a_rule_lets_a_pod_move_without_proof_unless_the_pod_says_otherwise() {
    let example =
        Example::new("workloads: [{namespaces: [batch], moveWithoutProof: true}]", notice(Cause::Unreachable, None));
    let pods = [pod("batch", "a"), PodView { move_without_proof: Some(false), ..pod("batch", "b") }, pod("shop", "c")];
    assert_eq!(graces(example.unreachable_since(-3600), &pods), [Some(600), None, None]);
}
