//! The risks of a drain that a person asks for, which may have no deadline and may take turns.

use lifeboat_core::{
    model::notice::Cause,
    predict::{Cluster, Supposition},
};

use super::cluster::{add_pod, add_pod_of, cluster_with, risks_of_web};
use crate::example::notice;

fn risks(cluster: &Cluster, deadline: Option<i64>, takes_turns: bool) -> String {
    risks_of_web(cluster, "", Supposition { notice: &notice(Cause::Manual, deadline), takes_turns })
}

/// A Deployment's only pod, beside a node that is full.
fn without_room() -> Cluster {
    let mut cluster = cluster_with("Deployment");
    add_pod(&mut cluster, "other", 1, 4.0);
    cluster
}

/// Two replicas of a StatefulSet, both on the node that goes.
fn two_replicas() -> Cluster {
    let mut cluster = cluster_with("StatefulSet");
    add_pod_of(&mut cluster, "StatefulSet", "web", 0, 2.0);
    cluster
}

#[test]
fn a_rollouts_single_replica_is_not_down() {
    assert_eq!([None, Some(120)].map(|deadline| risks(&cluster_with("Rollout"), deadline, false)), ["", ""]);
}

#[test]
fn with_a_deadline_a_deployment_without_room_is_down() {
    assert_eq!(risks(&without_room(), Some(120), false), "Downtime NoRoom");
}

#[test]
fn without_a_deadline_a_deployment_without_room_goes_on_serving() {
    assert_eq!(risks(&without_room(), None, false), "NoRoom");
}

#[test]
fn several_replicas_of_a_stateful_set_are_not_down_if_the_drain_takes_turns() {
    assert_eq!([true, false].map(|takes_turns| risks(&two_replicas(), None, takes_turns)), ["", "Downtime"]);
}

#[test]
fn a_stateful_sets_single_replica_is_down_even_if_the_drain_takes_turns() {
    assert_eq!(risks(&cluster_with("StatefulSet"), None, true), "Downtime");
}

#[test]
fn under_a_deadline_the_last_of_several_replicas_is_not_judged_if_the_drain_takes_turns() {
    assert_eq!(risks(&two_replicas(), Some(3 * 3600), true), "?");
}

#[test]
fn a_pod_that_the_policy_does_not_move_is_down_only_if_its_machine_goes() {
    let risks = |deadline| {
        let supposition = Supposition { notice: &notice(Cause::Manual, deadline), takes_turns: false };
        risks_of_web(&cluster_with("Deployment"), "rules: [{action: cordon}]", supposition)
    };
    assert_eq!([None, Some(120)].map(risks), ["", "Downtime"]);
}

#[test]
fn a_drain_that_begins_with_its_lead_is_judged_from_then() {
    let supposition = Supposition { notice: &notice(Cause::Manual, Some(3 * 3600)), takes_turns: false };
    assert_eq!(risks_of_web(&cluster_with("Deployment"), "rules: [{lead: 1h}]", supposition), "");
}
