//! What a node's state and notices come to, for the workloads that have pods there.

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        marking::WantedMarks,
        node::{NodeView, Taint},
        notice::{Cause, Notice},
    },
    policy::Policy,
    schedule::Outlook,
};

use crate::{
    at,
    example::{NODE, marked, ready_node},
};

#[test]
fn an_autoscalers_taint_counts_as_a_cordon_and_a_warning_as_urgent() {
    let outlook = |key: &str, cause: Option<Cause>| {
        let taints = vec![Taint { key: key.into(), value: None, effect: "NoSchedule".into(), time_added: None }];
        let notice = cause.map(|cause| Notice::new("it", cause, "sqs", at(0), ""));
        Outlook::of(
            Some(&NodeView { taints, ..NodeView::default() }),
            Liveness::default(),
            &notice,
            &Policy::default(),
            at(0),
        )
    };
    assert_eq!(outlook("dedicated", Some(Cause::Manual)), Outlook::Stays);
    assert_eq!(outlook("karpenter.sh/disrupted", None), Outlook::MayBeDrained);
    assert_eq!(outlook("ToBeDeletedByClusterAutoscaler", None), Outlook::MayBeDrained);
    assert_eq!(outlook("aws-node-termination-handler/spot-itn", None), Outlook::Urgent);
    assert_eq!(outlook("dedicated", Some(Cause::Interruption)), Outlook::Urgent);
}

#[test]
fn a_cordon_means_draining_only_if_it_is_lifeboats() {
    let by_someone_else = NodeView { unschedulable: true, ..ready_node(NODE) };
    let by_lifeboat = marked(&ready_node(NODE), Some(WantedMarks { exclusion: false, out_of_service: None }));
    let outlooks = [by_someone_else, by_lifeboat].map(|node| Outlook::without_notices(&node, Liveness::default()));
    assert_eq!(outlooks, [Outlook::MayBeDrained, Outlook::Draining]);
}

#[test]
fn a_node_that_is_silent_or_unknown_is_urgent() {
    let outlook =
        |node, silent| Outlook::of(node, Liveness { silent, ..Liveness::default() }, [], &Policy::default(), at(0));
    let node = ready_node(NODE);
    assert_eq!([outlook(Some(&node), true), outlook(None, false)], [Outlook::Urgent; 2]);
}
