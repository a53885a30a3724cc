//! A guess cuts no grace, and overrides no budget.

use lifeboat_judge::Rule;

use super::{assert_budget_holds, slow_and_held};
use crate::{
    script::*,
    story::{Event, SECOND, Story, WorkloadSpec},
};

/// Plays an event that drains node-0, and checks that neither of its pods is hurried.
#[track_caller]
fn assert_nothing_is_cut(story: Story, event: Event, grace: i64) -> Played {
    let played = slow_and_held(story, grace).under("").at(50, 0, event).play_until(150);
    assert_eq!(played.graces(0), [grace]);
    assert_budget_holds(&played);
    played
}

#[test]
fn the_kubelets_shutdown_signal_cuts_no_grace() {
    let played = slow_and_held(cluster(1), 240).at(50, 0, Event::SystemShutsDown).play_until(55);
    assert_eq!(played.graces(0), [240]);
}

#[test]
fn gkes_marks_cut_no_grace() {
    let on_gke = Story { reuses_names: true, ..cluster(1) };
    let played = assert_nothing_is_cut(on_gke, Event::GkeMarks { taint: true, label: true }, 1800);
    assert!(played.status(0)["deadline"].is_null());
}

#[test]
fn maintenance_that_does_not_stop_the_machine_overrides_nothing() {
    assert_nothing_is_cut(cluster(1), Event::NetworkMaintenance { begins: 70 * SECOND }, 600);
}

#[test]
fn a_window_that_is_open_states_no_deadline() {
    assert_nothing_is_cut(cluster(1), Event::Maintenance { begins: -10 * SECOND }, 600);
}

#[test]
fn a_reboot_that_is_over_is_not_drained_for_again() {
    let story = slow_and_held(cluster(1), 600).under("").at(-20, 0, Event::SystemRestarts);
    // The judge expects every message about a running machine to be stored.
    let played =
        story.at(50, 0, Event::Maintenance { begins: -250 * SECOND }).play_despite(&[Rule::AcknowledgedUnstored], 80);
    assert!(played.is_queue_empty() && played.history.records.is_empty(), "{}", played.report());
}

#[test]
fn a_pod_that_puts_itself_first_costs_another_namespace_no_grace() {
    let first = WorkloadSpec { order: Some(-1), ..stateful_set(1).min_available(1) };
    let grace_in = |namespace, rules| {
        let story = cluster(1).with(first.clone()).with(WorkloadSpec { namespace, ..stateful_set(1).grace(600) });
        story.at(50, 0, WARNING).play_despite(rules, 165).graces(1)[0]
    };
    assert!(grace_in("bank", &[]) > 100);
    assert!(grace_in(first.namespace, &[Rule::PodKeptWaiting]) < 100, "the order must count in its own namespace");
}
