//! When a node's missing heartbeats count as silence.

use lifeboat_core::model::{
    heartbeat::Heartbeats,
    node::{Condition, Machine, NodeView, Truth},
};

use crate::at;

#[test]
fn silence_counts_only_while_the_watch_is_live_and_starts_afresh_after_a_gap_or_the_brake() {
    let mut heartbeats = Heartbeats::default();
    let run = |heartbeats: &mut Heartbeats, from, to| {
        (from..=to).for_each(|second| heartbeats.watch_is_live(at(second), at(second)));
        let liveness = heartbeats.of("node", at(to));
        (liveness.silent, liveness.settled)
    };
    run(&mut heartbeats, 0, 1);
    heartbeats.observe("node", at(1), at(1));
    assert_eq!([run(&mut heartbeats, 2, 15), run(&mut heartbeats, 16, 16)], [(false, false), (true, true)]);
    assert!(!heartbeats.of("node", at(100)).silent);
    assert_eq!(
        [run(&mut heartbeats, 100, 114), run(&mut heartbeats, 115, 149), run(&mut heartbeats, 150, 150)],
        [(false, false), (true, false), (true, true)]
    );
    heartbeats.brake_released(at(150));
    assert_eq!([run(&mut heartbeats, 151, 199), run(&mut heartbeats, 200, 200)], [(true, false), (true, true)]);
}

fn node_created_at(second: i64, status: Truth) -> NodeView {
    let machine = Machine { boot_id: Some("boot".into()), ..Machine::default() };
    let ready = Condition { kind: "Ready".into(), status, since: Some(at(second)), ..Condition::default() };
    NodeView { name: "node".into(), created: at(second), machine, ready, ..NodeView::default() }
}

/// The first second at which a node that was last heard at second 1 is overdue, if `happen` is done at second 5.
fn overdue_from(lag: i64, happen: fn(&mut Heartbeats)) -> Option<i64> {
    let mut heartbeats = Heartbeats::default();
    heartbeats.observe_node(&node_created_at(0, Truth::True), false, at(0));
    (0..100).find(|second| {
        heartbeats.watch_is_live(at(second - lag), at(*second));
        match second {
            1 => _ = heartbeats.observe("node", at(1), at(1)),
            5 => happen(&mut heartbeats),
            _ => {}
        }
        heartbeats.of("node", at(*second)).overdue
    })
}

#[test]
fn a_heartbeat_is_overdue_12_s_after_the_last_sign_of_life() {
    assert_eq!(overdue_from(0, |_| {}), Some(13));
    assert_eq!(overdue_from(0, |heartbeats| heartbeats.observe_deletion("node", at(5))), Some(13));
    assert_eq!(
        overdue_from(0, |heartbeats| heartbeats.observe_node(&node_created_at(0, Truth::True), true, at(5))),
        Some(17)
    );
}

#[test]
fn a_watch_that_lags_makes_no_heartbeat_overdue_sooner() {
    assert_eq!(overdue_from(3, |_| {}), Some(16));
}

#[test]
fn the_silence_of_an_earlier_machine_is_not_that_of_a_newcomer_without_a_lease() {
    assert_eq!(
        overdue_from(0, |heartbeats| heartbeats.observe_node(&node_created_at(5, Truth::True), true, at(5))),
        None
    );
}

#[test]
fn a_node_without_a_lease_is_silent_while_kubernetes_finds_it_unreachable() {
    let mut heartbeats = Heartbeats::default();
    let states = [(true, 0, 14), (true, 15, 15), (true, 16, 50), (false, 51, 51)].map(|(is_unreachable, from, to)| {
        heartbeats.observe_node(
            &node_created_at(0, if is_unreachable { Truth::Unknown } else { Truth::True }),
            false,
            at(from),
        );
        (from..=to).for_each(|second| heartbeats.watch_is_live(at(second), at(second)));
        let liveness = heartbeats.of("node", at(to));
        (liveness.silent, liveness.settled)
    });
    assert_eq!(states, [(false, false), (true, false), (true, true), (false, false)]);
}
