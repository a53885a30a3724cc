//! Lifecycle hooks: only ours are touched, and none is held for nothing.

use lifeboat_judge::Rule;

use super::{assert_budget_holds, assert_has, slow_and_held};
use crate::{
    script::*,
    story::{CallKind, Event, Failure, SECOND, Story, WorkloadSpec},
};

const COMPLETE: &str = "Lifeboat: complete the hook";

/// A hook that lasts an hour began ten minutes before the first leader, which is the first to get its message.
fn late_hook(grace: i64) -> Story {
    slow_and_held(Story { hook_timeout: Some(3600 * SECOND), ..cluster(1) }, grace).at(-600, 0, Event::ScaleIn)
}

#[test]
fn a_hook_that_cannot_be_renewed_has_its_own_timeout_as_the_deadline_however_late_its_message() {
    let story = late_hook(7200).failing(CallKind::RenewHook, Failure::Denied, 0..100);
    // The judge takes it that every hook can be renewed.
    let played = story.play_despite(&[Rule::GraceCut], 100);
    played.time_of("RenewHook fails");
    assert!(matches!(played.graces(0)[..], [2990..=2995]), "fifty minutes are left:\n{}", played.report());
    assert_budget_holds(&played);
    played.assert_never(COMPLETE);
}

#[test]
fn a_timeout_whose_reading_keeps_failing_cuts_nothing() {
    let played = late_hook(3600).failing(CallKind::ReadHookTimeout, Failure::Error, 0..100).play_until(100);
    played.time_of("ReadHookTimeout fails");
    assert!(played.graces(0) == [3600] && played.status(0)["deadline"].is_null(), "{}", played.report());
    assert_budget_holds(&played);
    played.assert_never(COMPLETE);
}

#[test]
fn drain_started_shows_no_assumed_deadline() {
    let played = cluster(1).at(50, 0, Event::ScaleIn).play_until(60);
    assert_has(played.line("Event DrainStarted on node-0"), "; the limit of its lifecycle hook is being read; ");
}

#[test]
fn the_hook_of_a_machine_that_is_cut_off_is_completed() {
    let story = cluster(2).with(stateful_set(1)).at(50, 0, Event::KubeletHangs).at(50, 0, Event::ScaleIn);
    let played = story.play_until(150);
    let is_unreachable = played.history.nodes[0].not_ready.contains(played.time_of(COMPLETE) * SECOND);
    assert!(is_unreachable, "not before Kubernetes says so:\n{}", played.report());
}

#[test]
fn a_pod_that_outlasts_its_grace_is_stuck_and_holds_no_hook() {
    let hung = WorkloadSpec { is_unkillable: true, ..deployment(1).grace(1) };
    let played = cluster(1).with(hung).without_replace_first().at(50, 0, Event::ScaleIn).play_until(115);
    played.time_of(COMPLETE);
    assert_eq!(played.entry(0, 0)["outcome"], "Stuck");
    assert_has(&played.entry(0, 0)["reason"].to_string(), "its kubelet has not removed it");
    assert_has(played.line("Event PodStuck on w0-0"), "its grace ended at");
}

/// The pod leaves at 53 s, and its own volume is detached at 56 s.
#[test]
fn an_attachment_that_no_drained_pod_used_holds_no_hook() {
    let mut story = cluster(1).with(stateful_set(1)).at(50, 0, Event::ScaleIn);
    story.nodes[0].has_stray_volume = true;
    let played = story.play_until(70);
    assert!((56..=58).contains(&played.time_of(COMPLETE)), "{}", played.report());
}

#[test]
fn a_refused_cordon_holds_no_hook() {
    let story = cluster(2).with(deployment(1).on(1)).without_replace_first().at(50, 1, Event::ScaleIn);
    let played = story.failing(CallKind::PatchNode, Failure::Refused, 0..100).play_until(60);
    assert!(played.time_of("evict w0-0") < played.time_of(COMPLETE));
    assert_has(&played.status_in(1, "Drained")["message"].to_string(), "cannot be cordoned");
}

#[test]
fn by_default_a_hook_waits_15_s_for_load_balancers() {
    let completed_at = |has_node_ports| {
        Story { has_node_ports, ..cluster(1) }.under("").at(50, 0, Event::ScaleIn).play_until(80).time_of(COMPLETE)
    };
    assert_eq!([false, true].map(completed_at), [50, 65]);
}

/// The judge finds any call for a hook that is not Lifeboat's.
#[test]
fn of_an_untagged_instances_hooks_only_the_one_named_lifeboat_is_completed() {
    let story = Story { lacks_managed_tag: true, ..cluster(1) }.with(stateful_set(1));
    let names = ["ship-logs", "Terminate-LC-Hook", "lifeboat"];
    let played = names.into_iter().fold(story, |story, name| story.at(50, 0, Event::NamedHook(name))).play_until(100);
    let has_ended: Vec<_> = played.history.hooks.iter().map(|hook| hook.ended_at.is_some()).collect();
    assert_eq!((has_ended, played.is_queue_empty()), (vec![false, false, true], true));
}

#[test]
fn a_warm_pools_launch_hook_is_left_alone() {
    let played = cluster(1).at(50, 0, Event::WarmPoolLaunch).play_until(100);
    assert!(played.is_queue_empty() && played.history.writes.is_empty(), "{}", played.report());
    assert_has(&played.notes.to_string(), "it is a warm pool's launch hook");
}

#[test]
fn a_hook_outlasts_a_reboot() {
    let story = cluster(1).with(stateful_set(1).min_available(1)).at(50, 0, Event::ScaleIn);
    let story = story.at(60, 0, Event::SystemRestarts).at(120, 0, Event::OpenBudget { workload: 0 });
    assert_eq!(story.play_until(59).entry(0, 0)["reasonCode"], "HeldByBudget");
    let rebooted = story.play_until(119);
    rebooted.status_in(0, "Completed");
    rebooted.assert_never(COMPLETE);

    let played = story.play_until(140);
    assert!(played.time_of("evict w0-0") < played.time_of(COMPLETE) && played.graces(0).len() == 1);
}
