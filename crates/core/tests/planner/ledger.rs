//! What a record says of a pod when the news of it is late, or incomplete.

use lifeboat_core::{
    ledger::{self, Departure, following::TouchedPods},
    model::{
        containers::{ContainerEnd, FinalState},
        pod::{PodView, Termination},
        pod_entry::{Outcome, PodAction, PodEntry},
        status::Status,
    },
};

use crate::{
    at,
    example::{Example, pod_of, warning},
};

#[test]
fn a_final_state_that_comes_after_its_pod_has_left_still_gives_the_outcome() {
    let pod = pod_of("StatefulSet", "db");
    let mut example = Example::new("", warning()).with_pods([pod.clone()]);
    example.settle(0);
    let unseen = Departure { at: at(5), witnessed: false, runs_once: false, machine_gone: false };
    ledger::record_departure(&mut example.status, "db", unseen);

    let final_state = Some(FinalState::new(vec![ContainerEnd::new("app", 0, "", Some(at(3)))], false));
    ledger::record_sighting(&mut example.status, &PodView { final_state, ..pod });

    assert_eq!(example.status.pods[0].outcome, Some(Outcome::Stopped));
}

/// The next boot's kubelet reports the kill that ended a shutdown, and no longer knows of the shutdown.
#[test]
fn a_kill_that_nothing_explains_is_unknown_once_the_machine_has_gone() {
    for (machine_gone, exit_code, expected) in
        [(true, 137, Outcome::Unknown), (true, 0, Outcome::Stopped), (false, 137, Outcome::Stopped)]
    {
        let pod = pod_of("StatefulSet", "db");
        let mut example = Example::new("", warning()).with_pods([pod.clone()]);
        example.settle(0);

        let final_state = Some(FinalState::new(vec![ContainerEnd::new("app", exit_code, "", Some(at(10)))], false));
        let termination = Some(Termination { asked_at: at(30), grace: 30, action: None });
        ledger::record_sighting(&mut example.status, &PodView { final_state, termination, ..pod });
        let departure = Departure { at: at(80), witnessed: true, runs_once: false, machine_gone };
        ledger::record_departure(&mut example.status, "db", departure);

        assert_eq!(example.status.pods[0].outcome, Some(expected), "{machine_gone} {exit_code}");
    }
}

#[test]
fn a_pod_was_asked_when_the_first_request_arrived_and_not_when_a_later_one_did() {
    let pod = pod_of("StatefulSet", "db");
    let mut example = Example::new("", warning()).with_pods([pod.clone()]);
    example.settle(0);
    ledger::record_action(&mut example.status, "db", PodAction::Evicted, 30, at(0));

    for (second, grace) in [(2, 30), (20, 0)] {
        let termination = Some(Termination { asked_at: at(second), grace, action: None });
        ledger::record_sighting(&mut example.status, &PodView { termination, ..pod.clone() });
    }

    assert_eq!(example.status.pods[0].asked_at, Some(at(2)));
}

#[test]
fn a_dead_node_costs_nothing_to_a_workload_whose_pod_was_not_ready_before() {
    let first_touch = |second| {
        let pod = PodEntry { unready_since: Some(at(second)), ..PodEntry::default() };
        TouchedPods { node: "a", status: &Status::default(), pods: vec![&pod], lost_since: Some(at(100)) }
            .first_touch(None)
    };
    assert_eq!([0, 150].map(first_touch), [None, Some(at(100))]);
}
