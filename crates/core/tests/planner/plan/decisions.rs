//! When a drain begins and ends, and what it is called.

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        notice::{Cause, NODE_SOURCE, Notice, OPERATOR_SOURCE},
        status::{Ending, Status},
    },
    plan::Repair,
    proof::{PowerState, brake::Brakes},
    schedule::{Hold, TurnRequest},
    util::time::secs,
};

use crate::{
    at,
    example::{Example, hook_notice, hook_state, notice, warning},
};

fn ending(example: &Example, second: i64) -> Option<Ending> {
    example.plan(second).state.ending()
}

#[test]
fn planned_work_waits_for_its_time_its_turn_and_the_brake() {
    let maintenance = || Example::new("", notice(Cause::Maintenance, Some(7300)));
    let unhealthy = || Example::new("", notice(Cause::Unhealthy, None));
    let braked = || unhealthy().with_brakes(Brakes { health: true, silence: false });
    let turn = |example: Example| {
        let Notice { cause, deadline, .. } = example.notices[0];
        let limit = example.policy.limit(cause, &example.node.labels).expect("it has one by default");
        Some(Hold::Turn(TurnRequest { limit, deadline }))
    };
    let table = [
        (maintenance().granted(), 99, Some(Hold::Lead(at(100)))),
        (maintenance().granted(), 100, None),
        (maintenance(), 100, turn(maintenance())),
        (maintenance().begun(), 100, None),
        (Example::new("", notice(Cause::Maintenance, None)), 0, None),
        // The cloud's clock is ahead of ours.
        (Example::new("", notice(Cause::Interruption, None)), -5, None),
        (unhealthy(), 0, turn(unhealthy())),
        (unhealthy().granted(), 0, None),
        (braked().granted(), 0, Some(Hold::Brake)),
        (braked().begun(), 0, None),
    ];
    for (row, (mut example, second, expected)) in table.into_iter().enumerate() {
        let plan = example.settle(second);
        assert_eq!((plan.active.is_some(), plan.hold), (expected.is_none(), expected), "row {row}");
    }
}

#[test]
fn a_notice_is_outlived_only_by_a_node_that_still_heartbeats_well_after_its_deadline() {
    for (heartbeat, silent, second, is_over) in
        [(708, false, 720, true), (708, false, 719, false), (707, false, 720, false), (708, true, 720, false)]
    {
        let liveness = Liveness { heartbeat: Some(at(heartbeat)), silent, ..Liveness::default() };
        let example = Example { liveness, ..Example::new("", warning()) };
        assert_eq!(ending(&example, second), is_over.then_some(Ending::Outlived));
    }
}

#[test]
fn a_notice_that_is_not_acted_on_is_reported_unless_it_was_withdrawn_or_its_drain_had_begun() {
    let rebalance = Example::new("", notice(Cause::Rebalance, None));
    let withdrawn = Example::new("", Notice { withdrawn: true, ..notice(Cause::Maintenance, None) });
    assert_eq!(ending(&rebalance, 0), Some(Ending::ReportOnly));
    assert_eq!(ending(&withdrawn, 0), Some(Ending::Withdrawn));
    assert_eq!(ending(&rebalance.begun(), 0), Some(Ending::Withdrawn));
}

#[test]
fn an_operators_fence_is_acted_on_whatever_the_policy_says_of_silence() {
    let endings = [NODE_SOURCE, OPERATOR_SOURCE].map(|source| {
        let silence = Notice { source: source.into(), ..notice(Cause::Unreachable, None) };
        ending(&Example::new("rules: [{action: report}]", silence), 0)
    });
    assert_eq!(endings, [Some(Ending::ReportOnly), None]);
}

#[test]
fn a_reading_confirms_a_guessed_deadline_only_if_the_machine_is_going() {
    for (state, confirms) in [(PowerState::On, false), (PowerState::Unknown, false), (PowerState::Stopping, true)] {
        let guess = notice(Cause::Shutdown, None).probably_by(at(40));
        let drain = Example { power: Some(state), ..Example::new("", guess) }.terms();
        assert_eq!(drain.last_safe_moment(10), confirms.then(|| at(25)), "{state:?}");
    }
}

#[test]
fn a_hook_that_has_ended_is_not_held_to_another_hooks_limit() {
    let hooks = vec![hook_state("ended", -10, true), hook_state("held", 600, false)];
    let example = Example { status: Status { hooks, ..Status::default() }, ..Example::new("", hook_notice("ended")) };
    assert_eq!(example.terms().deadline, None);
}

#[test]
fn a_drain_waits_for_its_hooks_limit_unless_the_machine_is_going_now() {
    let hooked = Example::new("", hook_notice("lifeboat"));
    let notices = vec![hook_notice("lifeboat"), notice(Cause::Interruption, None)];
    assert!(hooked.terms().awaits_hook);
    assert!(!Example { notices, ..hooked }.terms().awaits_hook);
}

#[test]
fn a_machine_is_repaired_only_where_the_policy_asks() {
    let repairs = |policy| {
        [Cause::Unreachable, Cause::Unhealthy]
            .map(|cause| Example::new(policy, notice(cause, None)).begun().terms().repair)
    };
    assert_eq!(repairs(""), [None, None]);
    assert_eq!(
        repairs("rules: [{repair: true}]"),
        [Some(Repair::Silent { after: secs(120) }), Some(Repair::Unhealthy)]
    );
}

#[test]
fn the_shutdown_that_follows_a_warning_keeps_the_warnings_name() {
    use Cause::{Interruption, Manual, Shutdown};
    for (nearer, farther, expected) in [
        (Shutdown, Interruption, Interruption),
        (Shutdown, Manual, Shutdown),
        (Manual, Interruption, Manual),
        (Manual, Shutdown, Manual),
    ] {
        let notices = vec![notice(nearer, Some(10)), notice(farther, Some(20))];
        assert_eq!(Example { notices, ..Example::new("", warning()) }.terms().cause, expected);
    }
}
