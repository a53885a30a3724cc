//! Every invariant but the ninth, which `records` has.

use lifeboat_judge::{Excuse, Rule::*, SECOND, history::*, judge};

use crate::example::*;

const EVICTION: usize = 2;

#[test]
fn a_pod_that_is_removed_while_it_runs_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.pods[OLD].gone_at = Some(18 * SECOND)), [RemovedWhileRunning]);
}

#[test]
fn grace_0_on_a_running_machine_is_caught() {
    let force = |it: &mut History| it.writes[EVICTION].action = Action::Evict { pod: OLD, grace: 0 };
    assert_eq!(broken_by(warned(), force), [ForceWithoutProof]);
}

#[test]
fn a_taint_before_the_heartbeat_is_overdue_is_caught() {
    let taint_at = |second| broken_by(warned(), |it| write(it, second, Action::TaintOutOfService { node: 0 }));
    assert_eq!((taint_at(136), taint_at(137)), (vec![ForceWithoutProof], vec![]));
}

#[test]
fn a_power_cut_that_the_policy_does_not_ask_for_is_caught() {
    let mut history = warned();
    history.settings.repair_after = Some(20 * SECOND);
    write(&mut history, 200, Action::PowerOff { node: 0 });
    assert_eq!(broken_by(history, |it| it.settings.repair_after = None), [PowerCutWithoutCause]);
}

#[test]
fn an_acknowledgement_before_the_record_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.messages[0].stored_at = Some(11 * SECOND)), [AcknowledgedUnstored]);
}

#[test]
fn an_earlier_restart_of_the_machine_does_not_excuse_that() {
    let spoil = |it: &mut History| {
        it.nodes[0].off = [span(-300, -290), span(130, 900)].into_iter().collect();
        it.messages[0].stored_at = None;
    };
    assert_eq!(broken_by(warned(), spoil), [AcknowledgedUnstored]);
}

#[test]
fn a_message_that_stays_in_the_queue_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.messages[0].acknowledged_at = None), [NeverAcknowledged]);
}

#[test]
fn a_drain_that_outlasts_its_machine_is_caught() {
    let leave_open = |it: &mut History| {
        it.records[0].ended_at = None;
        it.records[0].is_labelled_finished = false;
    };
    assert_eq!(broken_by(warned(), leave_open), [DrainNotFinished]);
}

#[test]
fn a_write_without_a_uid_is_caught() {
    assert_eq!(broken_by(warned(), |it| write(it, 20, Action::WithoutUid { name: "old".into() })), [WriteWithoutUid]);
}

#[test]
fn a_cordon_for_an_earlier_boots_warning_is_caught() {
    let mut history = warned();
    history.nodes[0].off = during(130, 200);
    history.nodes[0].silent = during(125, 220);
    history.nodes[0].boots.push(200 * SECOND);
    assert_eq!(broken_by(history, |it| write(it, 300, Action::Cordon { node: 0 })), [WriteWithoutCause]);
}

fn override_the_budget(history: &mut History) {
    history.writes[EVICTION].action = Action::Delete { pod: OLD, grace: 30 * SECOND, is_past_budget: true };
}

#[test]
fn an_override_before_the_last_safe_moment_is_caught() {
    let at = |second| broken_by(warned_and_evicted_at(second), override_the_budget);
    assert_eq!((at(80), at(95)), (vec![BudgetOverridden], vec![]));
}

#[test]
fn an_early_override_is_lawful_only_beside_a_replica_that_has_a_deadline_too() {
    let beside_a_replica_on = |node: usize| {
        let mut history = warned_and_evicted_at(20);
        history.pods.push(pod("other", node, -100));
        override_the_budget(&mut history);
        rules(lifeboat_judge::judge(&history)).contains(&BudgetOverridden)
    };
    assert_eq!([0, 1].map(beside_a_replica_on), [false, true]);
}

#[test]
fn a_hook_does_not_excuse_an_override() {
    let mut history = warned();
    history.hooks.push(Hook { node: Some(0), timeout_at: 130 * SECOND, ended_at: Some(130 * SECOND) });
    assert_eq!(broken_by(history, override_the_budget), [BudgetOverridden]);
}

#[test]
fn a_deadline_that_was_withdrawn_does_not_excuse_an_override() {
    let mut history = warned_and_evicted_at(95);
    override_the_budget(&mut history);
    assert_eq!(broken_by(history, |it| it.nodes[0].notices[0].stands.to = 50 * SECOND), [BudgetOverridden]);
}

/// The pod is not detached until 7 s after the warning.
fn delay(history: &mut History) {
    history.pods[OLD].detached = Default::default();
}

fn hindered(scope: Scope) -> History {
    let hindrances = vec![Hindrance { span: span(10, 16), kind: HindranceKind::FailedRequest, scope }];
    History { hindrances, ..warned() }
}

#[test]
fn a_warned_pod_that_waits_for_nothing_is_caught() {
    assert_eq!(broken_by(warned(), delay), [PodKeptWaiting]);
}

#[test]
fn a_failure_that_concerns_another_node_does_not_excuse_that() {
    assert_eq!(broken_by(hindered(Scope::Node(1)), delay), [PodKeptWaiting]);
}

#[test]
fn a_failure_that_concerns_the_pod_itself_does_and_is_counted() {
    let mut history = hindered(Scope::Pod(OLD));
    delay(&mut history);
    let verdict = judge(&history);
    assert_eq!((verdict.findings, verdict.excuses), (vec![], [(Excuse::Hindered, 1)].into()));
}

#[test]
fn a_budget_excuses_a_wait_only_while_it_is_shut() {
    let mut history = warned();
    delay(&mut history);
    history.workloads[0].budget_shut = during(0, 16);
    assert_eq!(broken_by(history, |it| it.workloads[0].budget_shut = during(0, 12)), [PodKeptWaiting]);
}

#[test]
fn a_mark_that_is_left_on_a_healthy_node_is_caught() {
    assert_eq!(broken_by(quiet(), |it| it.nodes[0].at_end.marks.push("taint".into())), [MarkLeft]);
}

#[test]
fn the_removal_of_someone_elses_cordon_is_caught() {
    assert_eq!(broken_by(quiet(), |it| it.nodes[0].at_end.is_cordoned_by_others = true), [CordonChanged]);
}

#[test]
fn a_cancelled_drain_that_comes_back_is_caught_though_requests_fail() {
    let revive = |it: &mut History| {
        it.records.push(Record { created_at: 60 * SECOND, ..it.records[0].clone() });
        it.records[0].deleted_at = Some(30 * SECOND);
    };
    assert_eq!(broken_by(hindered(Scope::Everything), revive), [CancelledDrainRevived]);
}

#[test]
fn a_grace_that_is_cut_with_time_to_spare_is_caught() {
    let cut = |it: &mut History| it.writes[EVICTION].action = Action::Evict { pod: OLD, grace: 20 * SECOND };
    assert_eq!(broken_by(warned(), cut), [GraceCut]);
}

fn hooked(node: Option<usize>) -> History {
    History { hooks: vec![Hook { node, timeout_at: 130 * SECOND, ended_at: Some(130 * SECOND) }], ..warned() }
}

#[test]
fn a_touch_of_another_clusters_hook_is_caught() {
    assert_eq!(broken_by(hooked(None), |it| write(it, 20, Action::RenewHook { hook: 0 })), [ForeignHookTouched]);
}

#[test]
fn a_hook_that_is_completed_while_a_pod_runs_is_caught() {
    assert_eq!(broken_by(hooked(Some(0)), |it| write(it, 18, Action::CompleteHook { hook: 0 })), [HookCompletedEarly]);
}

#[test]
fn a_hook_that_holds_an_empty_machine_is_caught() {
    assert_eq!(broken_by(hooked(Some(0)), |it| it.hooks[0].ended_at = Some(300 * SECOND)), [HookHeldForNothing]);
}

#[test]
fn an_eviction_that_is_held_past_the_guards_timeout_is_caught() {
    assert_eq!(broken_by(quiet(), |it| it.pods[OLD].refusals = vec![0, 310 * SECOND]), [EvictionHeldTooLong]);
}

#[test]
fn an_eviction_that_is_held_when_the_pod_needs_the_rest_of_its_warning_is_caught() {
    let held_at = |second: i64| broken_by(warned(), |it| it.pods[OLD].refusals = vec![second * SECOND]);
    assert_eq!((held_at(15), held_at(100)), (vec![], vec![EvictionHeldTooLong]));
}

#[test]
fn an_eviction_before_the_replacement_is_ready_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.pods[NEW] = pod("new", 1, 20)), [LastReadyPodTaken]);
}

#[test]
fn an_unjudged_eviction_of_a_last_pod_is_caught_within_30_s_of_the_first() {
    let passes_at = |second: i64| {
        let mut history = History { guarded: since(0), ..quiet() };
        history.nodes[0].notices.push(notice(NoticeKind::OtherDrainer, 10, None));
        let unjudged = vec![20 * SECOND, second * SECOND];
        history.pods[OLD] = Pod { unjudged, ..stopped(pod("old", 0, -100), second, Actor::Drainer) };
        rules(lifeboat_judge::judge(&history))
    };
    assert_eq!((passes_at(40), passes_at(50)), (vec![LastReadyPodTaken], vec![]));
}

#[test]
fn an_eviction_before_the_replacement_is_available_is_caught() {
    assert_eq!(broken_by(warned(), |it| it.workloads[0].min_ready = 15 * SECOND), [ReplacementNotAvailable]);
}

#[test]
fn replicas_that_are_overridden_in_one_second_are_caught_unless_a_replacement_is_already_starting() {
    let with_new_pod_placed_at = |second: i64| {
        let mut history = warned_and_evicted_at(95);
        override_the_budget(&mut history);
        history.pods[NEW] = Pod { placed_at: Some(second * SECOND), ..pod("new", 1, 100) };
        history.pods[OLD].detached = during(10, 95);
        history.pods.push(Pod { name: "other".into(), uid: "other".into(), ..history.pods[OLD].clone() });
        write(&mut history, 95, Action::Delete { pod: 2, grace: 30 * SECOND, is_past_budget: true });
        let entry = Entry { uid: "other".into(), outcome: "Stopped".into(), ..Entry::default() };
        history.records[0].entries.push(entry);
        rules(lifeboat_judge::judge(&history))
    };
    assert_eq!([100, 90].map(with_new_pod_placed_at), [vec![ReplicasOverriddenTogether], vec![]]);
}

#[test]
fn an_eviction_during_a_pause_is_caught() {
    let pause = |it: &mut History| it.pauses.push(Pause { span: span(12, 60), is_of_all_work: true });
    assert_eq!(broken_by(warned(), pause), [ActedDuringPause]);
}

/// Both nodes are in a roll, and the second begins at this second.
fn rolled(second: i64) -> History {
    let mut history = drained_by_hand_at(17);
    history.nodes.push(Node::default());
    history.pods[NEW].node = Some(2);
    history.nodes[1].notices.push(notice(NoticeKind::Roll, 5, None));
    write(&mut history, second, Action::Cordon { node: 1 });
    history.roll = Some(Roll { nodes: vec![0, 1], limit: 1, is_alone: true, span: span(5, 400), ..Roll::default() });
    history
}

#[test]
fn a_turn_that_begins_while_another_node_drains_is_caught() {
    assert_eq!(broken_by(rolled(30), |it| *it = rolled(18)), [TooManyNodesOut]);
}

#[test]
fn a_turn_that_begins_before_a_rebooted_node_is_back_is_caught() {
    let mut history = rolled(30);
    history.nodes[0].drained_by_lifeboat = during(10, 25);
    history.nodes[1].drained_by_lifeboat = since(30);
    history.roll = history.roll.map(|roll| Roll { reboots: true, ..roll });
    assert_eq!(broken_by(history, |it| it.nodes[0].not_ready = during(22, 40)), [TooManyNodesOut]);
}

#[test]
fn a_turn_that_begins_before_the_workloads_are_back_is_caught() {
    assert_eq!(broken_by(rolled(30), |it| it.pods[NEW].ready = during(16, 25)), [BeganBeforeRecovery]);
}

#[test]
fn a_turn_begins_with_lifeboats_first_eviction_and_not_with_someone_elses_delete() {
    let mut history = rolled(30);
    history.pods[NEW].ready = [span(16, 20), span(25, 500)].into_iter().collect();
    history.workloads.push(Workload { kind: WorkloadKind::Job, ..Workload::default() });
    history.pods.push(Pod { workload: 1, ..stopped(pod("surplus", 1, 11), 22, Actor::Controller) });
    let by_lifeboat = |it: &mut History| it.pods[2].stop = Some(Stop { at: 22 * SECOND, by: Actor::Lifeboat });

    assert_eq!(broken_by(history, by_lifeboat), [BeganBeforeRecovery]);
}

#[test]
fn a_turn_that_begins_outside_its_window_is_caught() {
    let close = |it: &mut History| it.roll.as_mut().expect("it has one").outside_windows = since(20);
    assert_eq!(broken_by(rolled(30), close), [BeganOutsideWindow]);
}

#[test]
fn a_pod_that_is_kept_in_the_way_of_its_own_replacement_is_caught() {
    let block = |it: &mut History| it.workloads[0].blocked_by_detached_pod = during(11, 60);
    assert_eq!(broken_by(drained_by_hand_at(60), block), [WaitForWhatCannotCome]);
}

#[test]
fn a_long_wait_of_which_nobody_is_notified_is_caught() {
    let mut history = drained_by_hand_at(200);
    history.nodes[0].warning_events.push(70 * SECOND);
    history.nodes[0].notifications.push(70 * SECOND);
    assert_eq!(broken_by(history, |it| it.nodes[0].notifications.clear()), [NobodyTold]);
}

#[test]
fn a_job_may_wait_for_its_own_work_until_its_last_moment_with_full_grace() {
    let job_evicted_at = |second| {
        let mut history = warned_and_evicted_at(second);
        history.workloads[0].kind = WorkloadKind::Job;
        history.pods[OLD].detached = Default::default();
        history.writes.retain(|write| !matches!(write.action, Action::Detach { .. }));
        history
    };
    assert_eq!(broken_by(job_evicted_at(95), |it| *it = job_evicted_at(99)), [PodKeptWaiting]);
    assert_eq!(broken_by(job_evicted_at(95), |it| it.workloads[0].kind = WorkloadKind::Other), [PodKeptWaiting]);
}

#[test]
fn a_withdrawal_that_leaves_a_budget_below_its_floor_is_caught() {
    let mut history = warned();
    history.pods[OLD].ready = during(-95, 16);
    history.pods[OLD].withdrawn = during(16, 17);
    assert_eq!(broken_by(history, |it| it.workloads[0].below_floor = during(16, 17)), [WithdrawnPastBudget]);
}

#[test]
fn a_pod_that_is_stopped_before_it_has_had_its_time_to_finish_is_caught() {
    let asks_for =
        |seconds: i64| broken_by(drained_by_hand_at(17), |it| it.workloads[0].finish_first = Some(seconds * SECOND));
    assert_eq!((asks_for(600), asks_for(7)), (vec![WorkCutShort], vec![]));
}
