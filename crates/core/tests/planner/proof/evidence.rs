//! Proof from a reading, from an operator, and from another machine having taken the name.

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        node::Machine,
        notice::{Cause, Notice},
        status::{Fence, Finding, ProofRecord, Status, Witness},
    },
    proof::{self, Evidence, PowerReport, PowerState, Reading},
};
use proptest::{prelude::*, sample::select};

use crate::{at, example::notice, seeded};

/// A reading at second 100, of a machine that started at second 50.
fn reading(state: PowerState, instance: &str, heartbeat: i64) -> Reading {
    let report =
        PowerReport { state, instance_id: Some(instance.into()), started_at: Some(at(50)), ..PowerReport::default() };
    Reading { report, witness: Witness::Cloud, asked_at: at(100), heartbeat: Some(at(heartbeat)) }
}

fn warning(second: i64) -> Notice {
    Notice { instance_id: Some("ours".into()), ..Notice::new("warning", Cause::Interruption, "queue", at(second), "") }
}

fn after(finding: Finding, heartbeat: i64) -> Status {
    let proof = ProofRecord { witness: Witness::Cloud, finding, at: at(20), heartbeat: Some(at(heartbeat)) };
    Status { proof: Some(proof), ..Status::default() }
}

fn judge<T>(reading: &Reading, silent: bool, status: &Status, notices: &[Notice], ask: impl Fn(Evidence) -> T) -> T {
    let machine = &Machine { instance_id: Some("ours".into()), boot_id: Some("boot".into()), ..Machine::default() };
    let liveness =
        Liveness { heartbeat: reading.heartbeat, watch_live: true, overdue: silent, silent, ..Liveness::default() };
    ask(Evidence { machine, notices, status, liveness, reading: Some(reading), fence: None })
}

#[test]
fn a_newcomer_is_proof_only_while_it_has_not_been_heard_from() {
    for (heartbeat, expected) in [(49, Some(Finding::Replaced)), (50, None)] {
        let found =
            judge(&reading(PowerState::On, "new", heartbeat), true, &Status::default(), &[], |it| it.proof(at(100)));
        assert_eq!(found.map(|proof| proof.finding), expected);
    }
}

#[test]
fn neither_a_cloud_nor_an_operator_gives_proof_before_the_heartbeat_is_overdue() {
    let fence = Fence { by: "admin".into(), at: at(99), boot_id: Some("boot".into()), heartbeat: Some(at(90)) };
    let attested = |evidence: Evidence| Evidence { fence: Some(&fence), ..evidence }.proof(at(100));
    for is_overdue in [false, true] {
        let (off, unknown) = (reading(PowerState::Stopped, "ours", 90), reading(PowerState::Unknown, "ours", 90));
        assert_eq!(judge(&off, is_overdue, &Status::default(), &[], |it| it.proof(at(100))).is_some(), is_overdue);
        assert_eq!(judge(&unknown, is_overdue, &Status::default(), &[], attested).is_some(), is_overdue);
    }
}

#[test]
fn an_operators_word_is_proof_only_for_the_boot_that_it_names() {
    for (boot, expected) in [("boot", Some(Witness::Operator)), ("earlier", None)] {
        let fence = Fence { by: "admin".into(), at: at(90), boot_id: Some(boot.into()), heartbeat: Some(at(10)) };
        let attested = |evidence: Evidence| Evidence { fence: Some(&fence), ..evidence }.proof(at(100));
        let found = judge(&reading(PowerState::Unknown, "ours", 10), true, &Status::default(), &[], attested);
        assert_eq!(found.map(|proof| proof.witness), expected);
    }
}

#[test]
fn a_start_after_a_warning_is_a_later_boot_unless_the_machine_was_seen_off_or_may_resume() {
    let (on, unseen) = (PowerState::On, Status::default);
    let table = [
        (on, unseen(), warning(49), true),
        (on, unseen(), warning(50), false),
        (on, unseen(), Notice { resumable: true, ..warning(49) }, false),
        (on, after(Finding::Stopped, 10), warning(49), false),
        (on, after(Finding::Replaced, 10), warning(49), true),
        (PowerState::Stopping, unseen(), warning(49), false),
    ];
    for (row, (state, status, notice, is_replaced)) in table.into_iter().enumerate() {
        let replaced_at = judge(&reading(state, "ours", 10), true, &status, &[notice], |it| it.replaced_at());
        assert_eq!(replaced_at, is_replaced.then(|| at(50)), "row {row}");
    }
}

#[test]
fn a_notice_predates_a_machine_of_another_id_or_a_later_start() {
    for (issued, instance, expected) in [(49, "ours", true), (50, "ours", false), (50, "new", true)] {
        assert_eq!(proof::predates(&warning(issued), &reading(PowerState::On, instance, 0).report), expected);
    }
}

#[test]
fn only_a_fresh_reading_of_off_with_no_heartbeat_since_is_proof() {
    use PowerState::{Destroyed, Frozen, On, Stopped, Stopping, Unknown};
    let states = select(vec![On, Stopping, Frozen, Stopped, Destroyed, Unknown]);
    let witnesses = select(vec![Witness::Cloud, Witness::Webhook]);
    proptest!(seeded(), |(state in states, witness in witnesses, age in 0..20_i64, facts in any::<[bool; 3]>())| {
        let [beat_since, watch_live, is_quiet] = facts;
        let overdue = watch_live && is_quiet;
        let report = PowerReport { state, ..Default::default() };
        let reading = Some(&Reading { report, witness, asked_at: at(0), heartbeat: Some(at(-9)) });
        let heartbeat = Some(at(if beat_since { 1 } else { -9 }));
        let liveness = Liveness { heartbeat, watch_live, overdue, ..Liveness::default() };
        let (machine, status) = (&Machine::default(), &Status::default());
        let notices = &[notice(Cause::Interruption, Some(0))];
        let evidence = Evidence { machine, notices, status, liveness, reading, fence: None };
        let is_fresh = age < 10 && !beat_since && watch_live;
        let expected = matches!(state, Stopped | Destroyed) && is_fresh && overdue;
        prop_assert_eq!(evidence.proof(at(age)).is_some(), expected);
    });
}
