//! How long a pod waits: for its replacement, for a reading, or because its workload keeps coming back.

use lifeboat_core::{
    model::{
        notice::{Cause, Notice},
        pod::{PodView, Termination},
        pod_entry::PodEntry,
        reads::{ClaimView, Read, Value},
        status::Status,
    },
    plan::{Decision, PodStep},
    replace::PodChange,
};

use crate::{
    at,
    example::{Example, hook_notice, notice, pod_of, warning, workload, workload_read},
};

fn web() -> PodView {
    pod_of("Deployment", "web")
}

/// A drain that began at second 0, of a pod whose Deployment wants two replicas and has none Ready elsewhere.
fn drain_of(pod: PodView, policy: &str, notice: Notice) -> Example {
    Example::new(policy, notice).begun().with_workload(&pod, workload(2, &[])).with_pods([pod])
}

fn manual() -> Notice {
    notice(Cause::Manual, None)
}

fn gist(example: &Example, second: i64) -> &'static str {
    match example.decision(second) {
        Decision::Send(PodStep::Change(PodChange::Detach { .. })) => "detach",
        Decision::Send(PodStep::Change(PodChange::Renew(_))) => "wait",
        Decision::Send(_) => "go",
        Decision::Stuck(_) => "stuck",
        _ => "wait",
    }
}

#[test]
fn the_default_timeout_takes_a_last_serving_pod_only_under_a_hook() {
    let detached = |policy, notice| drain_of(PodView { detached_at: Some(at(0)), ..web() }, policy, notice);
    let table = [
        (detached("", manual()), 90_000, None),
        (detached("", Notice { inferred: true, ..warning() }), 600, None),
        (detached("", hook_notice("lifeboat")), 299, Some(300)),
        (detached("rules: [{replaceTimeout: 5m}]", manual()), 299, Some(300)),
        (detached("", manual()).with_workload(&web(), workload(2, &[("peer", "other")])), 299, Some(300)),
        (detached("", warning()), 83, Some(84)),
    ];
    for (row, (example, last_wait, first_go)) in table.into_iter().enumerate() {
        let found = (gist(&example, last_wait), first_go.map(|second| gist(&example, second)));
        assert_eq!(found, ("wait", first_go.map(|_| "go")), "row {row}");
    }
}

fn claim() -> Read {
    Read::Claim((String::new(), "data".into()))
}

/// A spot warning for a pod with a volume that several nodes can write to.
fn with_a_shared_volume() -> Example {
    let pod = PodView { claims: vec!["data".into()], ..web() };
    drain_of(pod, "", warning()).knowing(claim(), Value::Claim(Some(ClaimView::default())))
}

#[test]
fn a_failed_read_holds_a_pod_until_the_last_safe_moment_of_a_stated_deadline() {
    assert_eq!(gist(&with_a_shared_volume(), 0), "detach");
    for read in [workload_read(&web()), claim()] {
        let example = with_a_shared_volume().failing(read);
        assert_eq!([gist(&example, 84), gist(&example, 85)], ["wait", "go"]);
    }
}

#[test]
fn a_plan_that_depends_on_a_claim_asks_for_it_even_once_it_is_known() {
    assert!(with_a_shared_volume().plan(0).agenda.reads.contains_key(&claim()));
}

#[test]
fn a_workload_that_keeps_coming_back_is_evicted_ever_more_slowly_and_never_given_up() {
    let evicted =
        PodEntry { workload: Some("Deployment/web".into()), late: true, asked_at: Some(at(1)), ..PodEntry::default() };
    for (evictions, created, tolerates_cordon, second, expected) in [
        (2, 1, false, 1, "go"),
        (3, 1, false, 2, "wait"),
        (3, 1, false, 3, "go"),
        (9, 41, false, 60, "wait"),
        (9, 41, false, 61, "go"),
        (9, 201, false, 300, "stuck"),
        (9, 201, false, 301, "go"),
        (1, 1, true, 9000, "stuck"),
        // These came in the second in which the drain began, and replace no pod that was sent away.
        (19, 0, false, 1, "go"),
        (19, 0, true, 1, "go"),
    ] {
        let pod = PodView { created: at(created), tolerates_cordon, ready: false, ..web() };
        let status = Status { pods: vec![evicted.clone(); evictions], ..Status::default() };
        let example = Example { status, ..drain_of(pod, "", manual()) }.begun();
        assert_eq!(gist(&example, second), expected, "{evictions} evictions, created at {created}, at {second}");
    }
}

#[test]
fn a_pod_is_stuck_60_s_after_its_grace_ends() {
    let termination = Some(Termination { asked_at: at(0), grace: 30, action: None });
    let example = drain_of(PodView { termination, ..web() }, "", manual());
    assert_eq!([gist(&example, 89), gist(&example, 90)], ["wait", "stuck"]);
}
