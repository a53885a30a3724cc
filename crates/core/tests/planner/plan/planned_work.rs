//! What holds planned work, and what does not hold urgent work. The tests' clock begins at 08:00 UTC.

use lifeboat_core::{
    model::{
        marks::OUT_OF_SERVICE,
        notice::{Cause, Notice},
        pause::Pause,
        pod::PodView,
        status::{Ending, Phase},
    },
    plan::{Decision, PowerAction},
    policy::{Limit, MaxUnavailable},
    proof::PowerState,
    schedule::FleetView,
};

use crate::{
    at,
    example::{Example, hook_notice, notice},
};

const HOUR: i64 = 3600;
/// From 10:00 to 11:00 each day.
const WINDOW: &str = "rules: [{windows: [{schedule: '0 10 * * *', duration: 1h}]}]";

fn pause(all: bool) -> Pause {
    Pause { all, ..Pause::default() }
}

fn evicts(example: &mut Example, second: i64) -> bool {
    example.settle(second).pods.iter().any(|pod| matches!(pod.decision, Decision::Send(_)))
}

fn started_anyway(example: &Example) -> &str {
    example.status.turn.as_ref().and_then(|turn| turn.started_anyway.as_deref()).unwrap_or_default()
}

#[test]
fn every_planned_cause_but_manual_waits_for_a_turn_by_default() {
    for (cause, deadline, waits) in [
        (Cause::Maintenance, Some(HOUR), true),
        (Cause::Rebalance, None, true),
        (Cause::Unhealthy, None, true),
        (Cause::Manual, None, false),
        (Cause::Maintenance, None, false),
        (Cause::Interruption, Some(HOUR), false),
    ] {
        let example = || Example::new("rules: [{action: drain}]", notice(cause, deadline));
        assert_eq!(
            (evicts(&mut example(), 0), evicts(&mut example().granted(), 0)),
            (!waits, true),
            "{cause} {deadline:?}"
        );
    }
}

#[test]
fn a_node_is_not_touched_until_its_turn_is_stored() {
    let granted = Example::new("", notice(Cause::Unhealthy, None)).granted();
    let mut example = Example { fleet: FleetView { is_turn_stored: false, ..granted.fleet }, ..granted };
    assert_eq!(example.settle(0).marks.wanted, None);
}

#[test]
fn a_turn_that_has_not_been_used_does_not_outlast_its_window() {
    let mut example = Example::new(WINDOW, notice(Cause::Unhealthy, None)).granted();
    let plan = example.advance(3 * HOUR - 1);
    assert!(plan.turn.current.is_some() && plan.marks.wanted.is_none());
    assert!(!evicts(&mut example, 3 * HOUR + 30));
}

#[test]
fn a_node_that_is_cordoned_for_one_notice_still_waits_for_its_turn_for_another() {
    let mut example = Example::new("rules: [{causes: [Rebalance], action: cordon}]", notice(Cause::Rebalance, None));
    assert_eq!(example.settle(0).state.phase(), Phase::Cordoned);
    example.notices.push(notice(Cause::Maintenance, Some(HOUR)));
    assert!(!evicts(&mut example, 1) && example.settle(1).turn.request.is_some());
    assert!(evicts(&mut example.granted(), 2));
}

#[test]
fn a_dead_node_that_is_being_drained_asks_for_no_turn() {
    let mut example = Example::new("", notice(Cause::Unreachable, None)).unreachable_since(-HOUR);
    example.notices.push(notice(Cause::Unhealthy, None));
    let plan = example.advance(0);
    assert_eq!((plan.active.is_some(), plan.turn.request, plan.turn.is_postponed), (true, None, false));
}

#[test]
fn a_deadline_that_leaves_no_slack_wins_and_the_record_says_over_what() {
    for (policy, paused, over) in
        [("", None, "a turn"), (WINDOW, None, "a window"), ("", Some(pause(false)), "the pause")]
    {
        let new = Example::new(policy, notice(Cause::Maintenance, Some(HOUR)));
        let mut example = Example { fleet: FleetView { pause: paused, ..new.fleet }, ..new };
        assert_eq!(example.settle(0).agenda.wake_at, Some(at(HOUR - 600)), "{over}");
        assert!(!evicts(&mut example, HOUR - 601) && evicts(&mut example, HOUR - 600), "{over}");
        assert!(started_anyway(&example).contains(over), "{}", started_anyway(&example));
    }
}

#[test]
fn a_plan_does_not_ask_to_be_made_again_at_the_moment_that_has_just_come() {
    let mut example = Example::new("", notice(Cause::Maintenance, Some(HOUR)));
    assert!(example.settle(HOUR - 600).agenda.wake_at > Some(at(HOUR - 600)));
}

#[test]
fn planned_work_begins_only_inside_a_window_and_goes_on_when_that_closes() {
    let mut example = Example::new(WINDOW, notice(Cause::Manual, None));
    assert_eq!(example.settle(0).message.0.as_deref(), Some("waits for the window that opens at 2027-01-15T10:00:00Z"));
    assert_eq!(example.settle(0).agenda.wake_at, Some(at(2 * HOUR)));
    assert!(evicts(&mut example, 2 * HOUR) && evicts(&mut example, 4 * HOUR));
}

#[test]
fn maintenance_moves_ahead_to_the_last_window_before_its_deadline() {
    // The deadline is at 20:00 in two days, and its lead would begin at 18:00.
    let example = || Example::new(WINDOW, notice(Cause::Maintenance, Some(60 * HOUR))).granted();
    assert_eq!([2, 26, 49, 50].map(|hour| evicts(&mut example(), hour * HOUR)), [false, false, false, true]);
}

#[test]
fn maintenance_that_was_moved_ahead_goes_on_until_its_deadline() {
    let mut example = Example::new(WINDOW, notice(Cause::Maintenance, Some(12 * HOUR))).granted();
    assert!(evicts(&mut example, 2 * HOUR) && evicts(&mut example, 5 * HOUR));
}

#[test]
fn maintenance_keeps_its_lead_in_a_window_that_is_open_until_its_deadline() {
    let all_day = "rules: [{windows: [{schedule: '0 0 * * *', duration: 23h}]}]";
    let example = || Example::new(all_day, notice(Cause::Maintenance, Some(12 * HOUR))).granted();
    assert_eq!([9, 10].map(|hour| evicts(&mut example(), hour * HOUR)), [false, true]);
}

#[test]
fn with_no_window_before_its_deadline_maintenance_begins_at_its_lead_and_says_so() {
    let mut example = Example::new(WINDOW, notice(Cause::Maintenance, Some(12 * HOUR))).granted();
    assert!(!evicts(&mut example, 9 * HOUR) && evicts(&mut example, 10 * HOUR));
    assert_eq!(started_anyway(&example), "no window opens before its deadline");
}

#[test]
fn urgent_work_waits_for_no_window_and_only_for_a_pause_of_all_work() {
    for urgent in
        [notice(Cause::Interruption, Some(120)), notice(Cause::Shutdown, None), notice(Cause::Manual, Some(120))]
    {
        let goes_on = |all| evicts(&mut Example::new(WINDOW, urgent.clone()).with_pause(pause(all)), 0);
        assert!(goes_on(false) && !goes_on(true), "{urgent:?}");
    }
}

#[test]
fn a_pause_holds_a_drain_that_has_begun_and_keeps_its_cordon() {
    let mut example = Example::new("", notice(Cause::Manual, None));
    assert!(evicts(&mut example, 0));
    example.fleet.pause = Some(pause(false));
    assert!(!evicts(&mut example, 1) && example.node.unschedulable);
}

#[test]
fn a_pause_ends_by_itself_at_its_time() {
    let mut example =
        Example::new("", notice(Cause::Manual, None)).with_pause(Pause { until: Some(at(60)), ..pause(false) });
    assert_eq!(example.settle(0).agenda.wake_at, Some(at(60)));
    assert!(!evicts(&mut example, 59) && evicts(&mut example, 60));
}

#[test]
fn the_policys_deadline_counts_from_the_end_of_a_wait() {
    let mut example = Example::new("rules: [{deadline: 30m}]", notice(Cause::Unhealthy, None));
    assert!(!evicts(&mut example, 5 * HOUR));
    let mut example = example.granted();
    assert_eq!(example.settle(6 * HOUR).deadline, Some(at(6 * HOUR + 1800)));
    example.fleet.pause = Some(pause(false));
    example.settle(6 * HOUR + 1);
    example.fleet.pause = None;
    example.settle(9 * HOUR);
    assert_eq!(example.settle(9 * HOUR + 60).deadline, Some(at(9 * HOUR + 1800)));
}

#[test]
fn only_a_pause_of_all_work_holds_force() {
    let taints = |all| {
        let silent = Example::new("", notice(Cause::Unreachable, None)).unreachable_since(-HOUR);
        let mut example = Example { power: Some(PowerState::Destroyed), ..silent }.with_pause(pause(all));
        (evicts(&mut example, 0), example.node.has_taint(OUT_OF_SERVICE))
    };
    assert_eq!((taints(false), taints(true)), ((true, true), (false, false)));
}

#[test]
fn only_a_pause_of_all_work_keeps_a_hook_from_being_completed() {
    let completes = |all| {
        let mut example = Example::new("", hook_notice("lifeboat")).with_pods([]);
        example.settle(10);
        example.fleet.pause = Some(pause(all));
        example.settle(20).complete_hooks
    };
    assert!(completes(false) && !completes(true));
}

#[test]
fn repair_waits_for_a_pause_a_window_and_another_repair() {
    let repairs = |windows: &str, fleet: FleetView| {
        let policy = format!("rules: [{{repair: true, windows: [{windows}]}}]");
        let silent = Example::new(&policy, notice(Cause::Unreachable, None)).unreachable_since(-HOUR);
        let fleet = FleetView { may_repair: true, ..fleet };
        Example { power: Some(PowerState::On), fleet, ..silent }.settle(0).power.action == Some(PowerAction::TurnOff)
    };
    assert!(repairs("", FleetView::default()));
    assert!(!repairs("", FleetView { pause: Some(pause(false)), ..FleetView::default() }));
    assert!(!repairs("", FleetView { repair_waits_for: Some("other".into()), ..FleetView::default() }));
    assert!(!repairs("{schedule: '0 10 * * *', duration: 1h}", FleetView::default()));
}

/// A drain that began at second 0 under a `giveUpAfter` of 60 s, and whose pod asks not to be disrupted.
fn held_under_give_up(notice: Notice) -> Example {
    let pod = PodView { grace: 30, do_not_disrupt: Some("karpenter.sh/do-not-disrupt"), ..PodView::default() };
    let mut example = Example::new("rules: [{giveUpAfter: 60s}]", notice).granted().with_pods([pod]);
    example.settle(0);
    example
}

#[test]
fn a_drain_is_given_up_at_its_time_unless_its_machine_goes_anyway() {
    for (cause, deadline, second, ending) in [
        (Cause::Manual, None, 59, None),
        (Cause::Manual, None, 60, Some(Ending::GivenUp)),
        (Cause::Unhealthy, None, 60, Some(Ending::GivenUp)),
        (Cause::Manual, Some(HOUR), 60, None),
        (Cause::Maintenance, Some(HOUR), 60, None),
        (Cause::Maintenance, None, 60, None),
    ] {
        let mut example = held_under_give_up(notice(cause, deadline));
        assert_eq!(example.advance(second).state.ending(), ending, "{cause} {deadline:?} at {second}");
    }
}

#[test]
fn the_time_to_give_up_counts_anew_after_a_pause() {
    let mut example = held_under_give_up(notice(Cause::Manual, None));
    example.fleet.pause = Some(pause(false));
    assert_eq!(example.settle(100).state.ending(), None);
    example.fleet.pause = None;
    assert_eq!(
        [200, 259, 260].map(|second| example.advance(second).state.ending()),
        [None, None, Some(Ending::GivenUp)]
    );
}

#[test]
fn a_node_that_has_been_drained_is_not_given_up_for_a_pod_that_lands_on_it_later() {
    let mut example =
        Example { pods: Vec::new(), ..Example::new("rules: [{giveUpAfter: 60s}]", notice(Cause::Manual, None)) };
    assert_eq!(example.settle(0).state.phase(), Phase::Drained);
    example.pods = vec![PodView { do_not_disrupt: Some("karpenter.sh/do-not-disrupt"), ..PodView::default() }];
    assert_eq!([100, 200].map(|second| example.advance(second).state.ending()), [None, None]);
}

#[test]
fn a_node_that_is_drained_already_gets_its_turn_only_in_a_window() {
    let empty = Example::new(WINDOW, notice(Cause::Manual, None)).with_pods([]);
    let mut example = Example { fleet: FleetView { ignores_windows: true, ..empty.fleet }, ..empty };
    assert_eq!(example.settle(0).state.phase(), Phase::Drained);
    example.fleet.ignores_windows = false;
    example.fleet.manual_limit = Some(Limit::of_command(MaxUnavailable::ONE, None));
    let mut example = example.granted();
    assert_eq!([HOUR, 2 * HOUR].map(|second| example.settle(second).turn.current.is_some()), [false, true]);
}

#[test]
fn a_limit_that_cannot_be_read_is_named_even_on_a_node_that_is_cordoned_for_another_cause() {
    let mut example = Example::new("rules: [{causes: [Unhealthy], action: cordon}]", notice(Cause::Manual, None));
    example.notices.push(Notice { id: "sick".to_owned(), ..notice(Cause::Unhealthy, None) });
    example.fleet.limit_problem = Some("`one` is not a limit".to_owned());
    assert_eq!(example.settle(0).state.phase(), Phase::Cordoned);
    let blocked = example.status.condition("Blocked").expect("the drain waits");
    assert!(blocked.reason == "UnreadableLimit" && blocked.message.contains("`one` is not a limit"), "{blocked:?}");
}
