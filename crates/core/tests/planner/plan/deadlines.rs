//! Which deadlines cut a grace, and which override a budget.

use lifeboat_core::{
    model::{
        notice::{Cause, Notice, READING_SOURCE},
        status::{HookState, Status},
    },
    plan::ActiveDrain,
    util::time::{Shift, secs},
};
use proptest::prelude::*;

use crate::{
    at,
    example::{Example, hook_notice, hook_state, notice, warning},
    seeded,
};

/// At second 0: the grace of a pod that asks for 1,800 s, and whether any deadline would override its budget.
fn effect(policy: &str, notices: &[Notice], hooks: &[HookState]) -> (i64, bool) {
    let status = Status { hooks: hooks.to_vec(), ..Status::default() };
    let drain = Example { notices: notices.to_vec(), status, ..Example::new(policy, warning()) }.begun().terms();
    (drain.grace(1800).at(at(0)), drain.override_deadline.is_some())
}

#[test]
fn only_a_stated_deadline_cuts_a_grace() {
    let notice = |cause, source| Notice::new(source, cause, source, at(-1), "");
    let guess = |source| notice(Cause::Shutdown, source).probably_by(at(30));
    for (row, (policy, notices, expected)) in [
        ("", vec![notice(Cause::Interruption, "sqs").by(at(120))], (115, true)),
        ("", vec![guess("sqs")], (1800, false)),
        ("", vec![guess("sqs"), notice(Cause::Shutdown, "node")], (1800, true)),
        ("", vec![guess("sqs"), notice(Cause::Shutdown, READING_SOURCE).by(at(600))], (595, true)),
        ("rules: [{deadline: 61}]", vec![guess("sqs")], (55, true)),
        ("", vec![notice(Cause::Maintenance, "sqs").by(at(60))], (55, true)),
        ("", vec![notice(Cause::Maintenance, "sqs").probably_by(at(60))], (1800, false)),
        ("", vec![notice(Cause::Maintenance, "sqs").by(at(0))], (1800, false)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(effect(policy, &notices, &[]), expected, "row {row}");
    }
}

#[test]
fn a_hook_states_a_deadline_only_while_it_is_ours_and_its_limit_is_known() {
    let (one, two) = (hook_notice("one"), hook_notice("two"));
    for (row, (policy, notices, hooks, expected)) in [
        ("", vec![one.clone()], vec![], (1800, false)),
        // A stored record may carry an assumed timeout as the notice's deadline.
        ("", vec![one.clone().by(at(300))], vec![], (1800, false)),
        ("", vec![one.clone()], vec![hook_state("one", 300, false)], (295, true)),
        ("", vec![one.clone()], vec![hook_state("one", 300, true)], (1800, false)),
        ("", vec![one.clone(), two], vec![hook_state("one", 300, false), hook_state("two", 600, false)], (595, true)),
        ("rules: [{lead: 1m}]", vec![one], vec![hook_state("one", 30_000, false)], (1800, true)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(effect(policy, &notices, &hooks), expected, "row {row}");
    }
}

fn terms(notices: &[Notice]) -> ActiveDrain {
    Example { notices: notices.to_vec(), ..Example::new("", warning()) }.terms()
}

#[test]
fn grace_and_the_last_safe_moment_follow_the_drain_rules() {
    let spot = terms(&[warning()]);
    assert_eq!([0, 5, 30, 3600].map(|own| spot.grace(own).at(at(0))), [1, 5, 30, 115]);
    assert_eq!([0, 5, 30, 3600].map(|own| spot.grace(own).at(at(119))), [1, 5, 10, 10]);
    assert_eq!([0, 30, 3600].map(|own| spot.last_safe_moment(own)), [115, 85, 55].map(|second| Some(at(second))));
}

#[test]
fn a_grace_fits_before_the_deadline_unless_that_would_leave_under_10_s() {
    proptest!(seeded(), |(seconds in 0..500_i64, own in 0..4000_i64, now in 0..600_i64)| {
        let drain = terms(&[notice(Cause::Interruption, Some(seconds))]);
        let grace = drain.grace(own).at(at(now));
        prop_assert!((own.clamp(1, 10)..=own.max(1)).contains(&grace));
        prop_assert!(grace <= 10 || Some(at(now).plus(secs(grace + 5))) <= drain.deadline);
    });
}

#[test]
fn an_inferred_deadline_overrides_only_once_another_source_confirms_it() {
    let shutdown = |source| Notice::new(source, Cause::Shutdown, source, at(0), "").probably_by(at(30));
    assert_eq!(terms(&[shutdown("node")]).last_safe_moment(10), None);
    assert_eq!(terms(&[shutdown("node"), shutdown("pubsub")]).last_safe_moment(10), Some(at(15)));
}
