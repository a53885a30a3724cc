//! Which risks are errors, and what they advise.

use lifeboat_core::{
    model::{
        reads::{Answer, JobView, Read, Value},
        workload::Obstacle,
    },
    predict::{AcceptedRisks, Cluster, Prediction, Risk, RiskKind, RiskSeverity, Supposition, predict},
};

use super::cluster::{add_pod, add_pod_of, cluster_with};
use crate::{
    at,
    example::{read_policy, warning, workload_read},
};

fn prediction(cluster: &Cluster) -> Prediction {
    predict(cluster, &read_policy(""), &[[0].into()], Supposition { notice: &warning(), takes_turns: false }).remove(0)
}

fn risks(prediction: Prediction) -> Vec<Risk> {
    prediction.workloads.into_values().flat_map(|it| it.risks.into_values()).collect()
}

fn severities(prediction: Prediction) -> Vec<(RiskKind, RiskSeverity)> {
    risks(prediction).into_iter().map(|risk| (risk.kind, risk.severity)).collect()
}

/// Its pods are all on the node that goes.
fn job(pods: usize, spare_pods: Option<usize>) -> Risk {
    let mut cluster = Cluster { pods: Vec::new(), ..cluster_with("Job") };
    for _ in 0..pods {
        let view = &mut add_pod_of(&mut cluster, "Job", "web", 0, 0.1).view;
        view.runs_once = true;
        view.running_since = Some(at(-600));
    }
    let job = Value::Job(Some(JobView { spare_pods, ..JobView::default() }));
    cluster.answers.insert(Read::Job(("shop".into(), "web".into())), Answer::Known(job));
    risks(prediction(&cluster)).remove(0)
}

#[test]
fn a_job_fails_for_good_if_it_loses_more_pods_than_it_may() {
    let fails = |pods, spare| job(pods, spare).detail.contains("fail for good");
    assert_eq!([fails(1, Some(0)), fails(1, Some(1)), fails(2, Some(1)), fails(2, None)], [true, false, true, false]);
}

#[test]
fn the_fix_for_such_a_job_is_a_pod_failure_policy() {
    assert!(job(1, Some(0)).fix.contains("podFailurePolicy"));
}

#[test]
fn a_single_replica_that_is_replaced_first_gets_a_note_that_two_will_run() {
    assert_eq!(severities(prediction(&cluster_with("Deployment"))), [(RiskKind::Overlap, RiskSeverity::Note)]);
}

#[test]
fn replicas_that_already_run_side_by_side_get_no_such_note() {
    let mut cluster = cluster_with("Deployment");
    add_pod(&mut cluster, "web", 0, 1.0);
    assert_eq!(severities(prediction(&cluster)), []);
}

#[test]
fn a_singleton_that_must_not_run_twice_is_not_told_to_add_a_replica() {
    let mut cluster = cluster_with("Deployment");
    let Some(Answer::Known(Value::Workload(workload))) = cluster.answers.get_mut(&workload_read(&cluster.pods[0].view))
    else {
        panic!("it has a workload");
    };
    workload.obstacle = Some(Obstacle::Recreate);
    assert_eq!(
        risks(prediction(&cluster))[0].fix,
        "make it start and stop faster, or keep it off nodes that can be taken"
    );
}

#[test]
fn the_chosen_kinds_are_errors_unless_the_workload_accepts_them() {
    let mut cluster = cluster_with("StatefulSet");
    cluster.pods[0].local_data = vec!["emptyDir tmp".into()];
    let weighed = |errors: &[RiskKind], annotation: &str| {
        let (mut prediction, mut accepted) = (prediction(&cluster), AcceptedRisks::default());
        accepted.add(annotation);
        prediction.weigh(errors, &[(("shop".into(), "StatefulSet/web".into()), accepted)].into());
        severities(prediction).into_iter().map(|(_, severity)| severity).collect::<Vec<_>>()
    };
    use RiskSeverity::{Accepted, Error, Note};
    assert_eq!(weighed(&RiskKind::ERRORS, ""), [Error, Note]);
    assert_eq!(weighed(&[RiskKind::LocalData], ""), [Note, Error]);
    assert_eq!(weighed(&RiskKind::ERRORS, " lostwork,\ndowntime "), [Accepted, Note]);
    assert_eq!(weighed(&RiskKind::ERRORS, "true, Down"), [Error, Note]);
}
