//! Whole plans for one example node, as snapshots. After a change that is meant, run with `INSTA_UPDATE=always`.

use std::fmt::Write;

use lifeboat_core::{
    model::{
        marking::WantedMarks,
        marks::ProvenOff,
        notice::{Cause, Notice},
        pod::{BudgetView, PodView},
        reads::Read,
        selector::Selector,
    },
    plan::{Decision, FailedStep, PodStep, Refusal},
    proof::PowerState,
    replace::PodChange,
};

use crate::{
    at,
    example::{Example, NODE, marked, pod_of, warning, workload},
};

/// A single replica, a database under a shut budget, a Job, a critical add-on and a DaemonSet's pod.
fn pods() -> [PodView; 5] {
    [
        pod_of("Deployment", "web"),
        pod_of("StatefulSet", "db"),
        PodView { grace: 3600, ..pod_of("Job", "batch") },
        PodView { cluster_critical: true, ..pod_of("ReplicaSet", "dns") },
        pod_of("DaemonSet", "agent"),
    ]
}

/// The plan at this second, in words. The node is silent unless its machine reads `On`.
fn plan_for(notice: Notice, state: PowerState, second: i64) -> String {
    let now = at(second);
    let begun = Example::new("", notice).begun().with_workload(&pods()[0], workload(1, &[("web", NODE)]));
    let begun = if state == PowerState::On { begun } else { begun.unreachable_since(0) };
    let out_of_service = (state == PowerState::Destroyed).then_some(ProvenOff { heartbeat: None });
    let selector = Some(Selector { match_labels: [("app".into(), "db".into())].into(), ..Selector::default() });
    let refusal = Refusal::Budget { version: Some(String::new()) };
    let example = Example {
        node: marked(&begun.node, Some(WantedMarks { exclusion: false, out_of_service })),
        tainted_at: out_of_service.map(|_| at(0)),
        power: Some(state),
        pods: pods().into(),
        budgets: vec![BudgetView { name: "db".into(), selector, ..BudgetView::default() }],
        failed_steps: [("db".into(), FailedStep { at: now, refusal })].into(),
        ..begun
    };
    let plan = example.plan(second);
    let wake = plan.agenda.wake_at.map(|wake| wake.duration_since(at(0)).as_secs());
    let reads: Vec<_> = plan.agenda.reads.keys().map(describe).collect();
    let mut text = format!(
        "{:?}, again at {wake:?}\nmarks: {:?}\nneeds: {:?}\nreads: [{}]\n",
        plan.state.phase(),
        plan.marks.wanted,
        plan.agenda.needs,
        reads.join(", ")
    );
    for pod in &plan.pods {
        let decision = match &pod.decision {
            Decision::Send(PodStep::Evict { grace, .. }) => format!("evict with {} s", grace.at(now)),
            Decision::Send(PodStep::Override { grace, ask_first }) => {
                format!("override with {} s, asking first: {ask_first}", grace.at(now))
            }
            Decision::Send(PodStep::Force { fail_first, .. }) => format!("force, failing it first: {fail_first}"),
            Decision::Send(PodStep::Change(PodChange::Detach { awaits_ready, .. })) => {
                format!("detach, and await {awaits_ready} Ready")
            }
            Decision::Send(PodStep::Change(change)) => format!("{change:?}"),
            Decision::Wait(reason) => format!("wait: {reason}"),
            Decision::NeedsFence(reason) => format!("needs a fence: {reason}"),
            other => format!("{other:?}"),
        };
        writeln!(text, "{}: {decision}", pod.uid).expect("a string takes it");
    }
    text
}

fn describe(read: &Read) -> String {
    match read {
        Read::Workload(key) => key.label(),
        Read::ReadyPods(query) => format!("Ready pods with {:?}", query.selector.match_labels),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_fresh_warning() {
    insta::assert_snapshot!(plan_for(warning(), PowerState::On, 1));
}

#[test]
fn maintenance_that_is_hours_away() {
    insta::assert_snapshot!(plan_for(
        Notice::new("window", Cause::Maintenance, "sqs", at(0), "").by(at(9000)),
        PowerState::On,
        1
    ));
}

#[test]
fn maintenance_whose_window_opens_during_the_drain() {
    insta::assert_snapshot!(plan_for(
        Notice::new("window", Cause::Maintenance, "sqs", at(0), "").probably_by(at(3)),
        PowerState::On,
        1
    ));
}

#[test]
fn the_last_safe_moment() {
    insta::assert_snapshot!(plan_for(warning(), PowerState::On, 85));
}

#[test]
fn a_silent_node_without_proof() {
    insta::assert_snapshot!(plan_for(
        Notice::new("silence", Cause::Unreachable, "node", at(0), ""),
        PowerState::Unknown,
        60
    ));
}

#[test]
fn a_machine_that_is_proven_gone() {
    insta::assert_snapshot!(plan_for(warning(), PowerState::Destroyed, 125));
}
