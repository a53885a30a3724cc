//! Single plans, for cases that hang on a race when they are run end to end.

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        pod::{PodView, Termination},
        pod_entry::PodEntry,
        status::Status,
    },
    plan::{Decision, PodStep},
    proof::PowerState,
};

use crate::{
    at,
    example::{Example, pod_of, warning},
};

/// The decision for one pod of a cordoned node, `second`s after its drain began and any taint was seen.
fn decide(pod: PodView, earlier: &[PodEntry], state: PowerState, second: i64) -> Decision {
    let example = Example {
        status: Status { pods: earlier.to_vec(), ..Status::default() },
        liveness: Liveness { watch_live: true, overdue: state != PowerState::On, ..Liveness::default() },
        power: Some(state),
        tainted_at: Some(at(0)),
        pods: vec![pod],
        ..Example::new("", warning())
    };
    example.begun().decision(second)
}

#[test]
fn a_pod_that_comes_back_is_left_from_the_first_plan_that_sees_it() {
    let evicted = [PodEntry { workload: Some("ReplicaSet/app".into()), asked_at: Some(at(0)), ..PodEntry::default() }];
    let late = |tolerates_cordon| PodView { created: at(1), tolerates_cordon, ..pod_of("ReplicaSet", "app") };
    assert!(matches!(decide(late(true), &evicted, PowerState::On, 1), Decision::Stuck(_)));
    assert!(matches!(decide(late(false), &evicted, PowerState::On, 1), Decision::Send(PodStep::Evict { .. })));
}

#[test]
fn a_pod_whose_name_comes_back_is_forced_only_after_kubernetes_has_deleted_it_by_name() {
    let is_forced = |kind, evicted_by_taint, second| {
        let pod = PodView { evicted_by_taint, ..pod_of(kind, "app") };
        matches!(decide(pod, &[], PowerState::Destroyed, second), Decision::Send(PodStep::Force { .. }))
    };
    assert!(is_forced("ReplicaSet", false, 0));
    assert!(!is_forced("StatefulSet", true, 0) && is_forced("StatefulSet", true, 1));
    assert!(!is_forced("StatefulSet", false, 9) && is_forced("StatefulSet", false, 10));
}

#[test]
fn a_failed_pod_whose_name_comes_back_is_left_to_the_collector_for_90_s() {
    let is_forced = |kind, second| {
        let termination = Some(Termination { asked_at: at(0), grace: 30, action: None });
        let pod = PodView { finished: true, termination, evicted_by_taint: true, ..pod_of(kind, "app") };
        matches!(decide(pod, &[], PowerState::Destroyed, second), Decision::Send(PodStep::Force { .. }))
    };
    assert!(is_forced("ReplicaSet", 0));
    assert!(!is_forced("StatefulSet", 89) && is_forced("StatefulSet", 90));
}

#[test]
fn the_kubelets_last_delete_does_not_make_a_slow_pod_stuck() {
    let termination = Some(Termination { asked_at: at(0), grace: 0, action: None });
    let pod = PodView { grace: 110, termination, ..pod_of("ReplicaSet", "app") };
    assert_eq!(decide(pod, &[], PowerState::On, 65), Decision::Stopping);
}
