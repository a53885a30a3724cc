//! Who gets a turn, and when a turn is over.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        node::{Condition, NodeView, Taint, Truth},
        turn::{Turn, TurnWorkload, Until},
        workload::{ReadyPod, Size, UnreadyPod, WorkloadRef, WorkloadState},
    },
    policy::MaxUnavailable,
    predict,
    schedule::{Absence, Inspection, Place, QueuePass, QueuedNode, Unavailable, recovery},
    util::time::secs,
};

use crate::at;

const MINUTE: i64 = 60;

fn db(wanted: usize, ready_on: &[&str]) -> (WorkloadRef, WorkloadState) {
    let ready_pod = |(index, node): (usize, &&str)| ReadyPod {
        name: format!("db-{index}"),
        node: (*node).into(),
        ..ReadyPod::default()
    };
    let ready = ready_on.iter().enumerate().map(ready_pod).collect();
    let replicas = WorkloadState { size: Size::Replicas(wanted), ready, ..WorkloadState::default() };
    (WorkloadRef::new("shop", "StatefulSet", "db"), replicas)
}

fn in_turn(since: i64) -> Unavailable {
    Unavailable::Turn { since: at(since), waits_for: None }
}

/// The places of a, b and c, whose deadlines are all `minutes` away.
fn places(
    limit: usize,
    busy: &[(&str, Unavailable)],
    minutes: Option<i64>,
    workloads: &[(WorkloadRef, WorkloadState)],
) -> Vec<Place> {
    let queue = ["a", "b", "c"].map(|node| QueuedNode::new(node, minutes.map(|minutes| at(minutes * MINUTE))));
    let unavailable: BTreeMap<_, _> = busy.iter().map(|(node, why)| ((*node).to_owned(), why.clone())).collect();
    QueuePass::new(limit, unavailable.clone(), at(0)).admit(&queue, &mut BTreeSet::new(), |node, granted| {
        Inspection::of(node, workloads, |other| !granted.contains(other) && !unavailable.contains_key(other))
    })
}

fn granted(places: Vec<Place>) -> String {
    let nodes = places.iter().zip('a'..).filter(|(place, _)| matches!(place, Place::Granted(_)));
    nodes.map(|(_, node)| node).collect()
}

#[test]
fn every_unavailable_node_counts_against_the_limit() {
    for (limit, busy, expected) in [
        (1, vec![], "a"),
        (2, vec![], "ab"),
        (2, vec![("x", in_turn(0))], "a"),
        (2, vec![("x", Unavailable::Down)], "a"),
        (2, vec![("x", Unavailable::Draining), ("y", Unavailable::Down)], ""),
    ] {
        assert_eq!(granted(places(limit, &busy, None, &[])), expected, "{limit} {busy:?}");
    }
}

#[test]
fn nodes_that_are_down_take_turns_and_do_not_wait_for_each_other() {
    let down = [("b", Unavailable::Down), ("c", Unavailable::Down)];
    assert_eq!(granted(places(1, &down, None, &[])), "b");
}

#[test]
fn two_nodes_do_not_share_a_turn_that_would_leave_a_workload_no_ready_pod() {
    for (workload, expected) in [
        (db(2, &["a", "b"]), "ac"),
        (db(3, &["a", "b", "elsewhere"]), "abc"),
        (db(3, &["a", "b", "c"]), "ab"),
        (db(3, &["a"]), "bc"),
        (db(2, &["a", "a"]), "abc"),
        (db(1, &["a"]), "abc"),
    ] {
        assert_eq!(granted(places(3, &[], None, std::slice::from_ref(&workload))), expected, "{workload:?}");
    }
}

#[test]
fn deadlines_open_further_turns_only_when_the_queue_needs_all_the_time_that_is_left() {
    let (stuck, busy) = ([("x", in_turn(-10 * MINUTE))], [("x", in_turn(-MINUTE))]);
    for (others, minutes, expected) in
        [(&stuck, 31, ""), (&stuck, 30, "a"), (&stuck, 11, "a"), (&busy, 16, ""), (&busy, 15, "a")]
    {
        assert_eq!(granted(places(1, others, Some(minutes), &[])), expected, "{others:?} {minutes}");
    }
}

#[test]
fn only_a_queue_that_is_too_long_for_its_deadline_gets_several_turns_at_once() {
    let turns = |nodes: usize| {
        let queue: Vec<_> = (0..nodes).map(|node| QueuedNode::new(&node.to_string(), Some(at(120 * MINUTE)))).collect();
        let mut granted = BTreeSet::new();
        QueuePass::new(1, BTreeMap::new(), at(0)).admit(&queue, &mut granted, |_, _| Inspection::Clear(Vec::new()));
        granted.len()
    };
    // Two hours hold 12 slots. The 93 nodes that still wait fill 7 such lanes, since the number is rounded down.
    assert_eq!([5, 100].map(turns), [1, 7]);
}

#[test]
fn a_turn_beyond_the_limit_says_so() {
    let says = |busy: &[_]| matches!(&places(1, busy, Some(20), &[])[0], Place::Granted(turn) if turn.started_anyway.is_some());
    assert!(says(&[("x", Unavailable::Down)]) && !says(&[]));
}

#[test]
fn a_node_that_waits_is_told_which_workload_holds_the_queue() {
    let stuck = Unavailable::Turn { since: at(0), waits_for: Some("shop/StatefulSet/db has 2 of 3 pods Ready".into()) };
    let expected = "waits for its turn: at most 1 node may be unavailable; the turn of x goes on while \
                    shop/StatefulSet/db has 2 of 3 pods Ready";
    assert_eq!(places(1, &[("x", stuck)], None, &[])[0], Place::Waiting(expected.into()));
}

#[test]
fn no_node_overtakes_one_whose_workloads_are_being_read() {
    let queue = ["a", "b", "c"].map(|node| QueuedNode::new(node, None));
    let inspect = |node: &str, _: &_| if node == "a" { Inspection::Reading } else { Inspection::Clear(Vec::new()) };
    let places = QueuePass::new(2, BTreeMap::new(), at(0)).admit(&queue, &mut BTreeSet::new(), inspect);
    assert!(matches!(places[..], [Place::NotKnownYet, Place::NotKnownYet, Place::Waiting(_)]), "{places:?}");
}

#[test]
fn a_workload_is_back_when_it_has_as_many_ready_pods_as_before_or_as_it_now_wants() {
    for (before, wanted, ready_on, is_back) in [
        (Some(3), 3, &["x", "y", "z"][..], true),
        (Some(3), 3, &["x", "y"], false),
        (Some(3), 3, &["x", "y", "drained"], false),
        (Some(2), 3, &["x", "y"], true),
        (Some(3), 2, &["x", "y"], true),
        (Some(3), 0, &[], true),
        (None, 3, &["x", "y"], false),
    ] {
        let workload = TurnWorkload { ready_before: before, ..TurnWorkload::default() };
        let shortfall = recovery::shortfall(&db(wanted, ready_on).1, &workload, secs(0), |node| node != "drained");
        assert_eq!(shortfall.is_none(), is_back, "{before:?} {wanted} {ready_on:?}");
    }
}

#[test]
fn an_owner_of_an_unknown_kind_is_waited_for_only_while_it_has_the_pods_or_may_yet_make_them() {
    let starting = UnreadyPod { node: "x".into(), has_run_for: Some(secs(0)) };
    for (waited, unready, is_back) in [(59, vec![], false), (60, vec![], true), (9999, vec![starting], false)] {
        let workload = TurnWorkload { ready_before: Some(1), ..TurnWorkload::default() };
        let replicas = WorkloadState { unready, ..WorkloadState::default() };
        assert_eq!(
            recovery::shortfall(&replicas, &workload, secs(waited), |_| true).is_none(),
            is_back,
            "after {waited} s"
        );
    }
}

#[test]
fn a_leader_may_go_if_a_standby_runs_elsewhere_and_its_rollout_accepts_a_gap() {
    for (accepts_a_gap, on, has_run_for, may_go) in
        [(true, "b", 30, true), (true, "b", 29, false), (true, "going", 30, false), (false, "b", 30, false)]
    {
        let (key, leader_only) = db(2, &["a"]);
        let unready = vec![UnreadyPod { node: on.into(), has_run_for: Some(secs(has_run_for)) }];
        let replicas = WorkloadState { accepts_a_gap, unready, ..leader_only };
        let is_kept = recovery::pod_to_keep(&replicas, None, |node| node == "b", |_| Some(at(0))).is_some();
        let gets_a_turn = matches!(Inspection::of("a", &[(key, replicas)], |node| node == "b"), Inspection::Clear(_));
        assert_eq!((gets_a_turn, is_kept), (may_go, !may_go), "{accepts_a_gap} {on} {has_run_for}");
    }
}

#[test]
fn a_node_is_back_when_it_is_ready_and_takes_pods_as_it_did_before() {
    let turn = Turn { until: Some(Until::NodeIsBack), taints_before: vec!["gpu".into()], ..Turn::new(at(0)) };
    let tainted = |key: &str| Some(Absence::Tainted(key.into()));
    for (status, taint, expected) in [
        (Truth::True, "gpu", None),
        (Truth::False, "gpu", Some(Absence::NotReady)),
        (Truth::True, "node.cilium.io/agent-not-ready", tainted("node.cilium.io/agent-not-ready")),
    ] {
        let taints = vec![Taint { key: taint.into(), value: None, effect: "NoSchedule".into(), time_added: None }];
        let node = NodeView { ready: Condition { status, ..Condition::default() }, taints, ..NodeView::default() };
        assert_eq!(Absence::of(&turn, Some(&node), Liveness::default(), false, false), expected);
    }
    assert_eq!(Absence::of(&turn, None, Liveness::default(), false, false), None, "a Node that is gone holds nothing");
}

#[test]
fn the_pod_that_stays_is_on_the_node_whose_turn_began_last() {
    let turn_of = |node: &str| [("early", at(0)), ("late", at(1))].into_iter().find(|it| it.0 == node).map(|it| it.1);
    for (wanted, ready_on, expected) in [
        (2, &["early", "early"][..], Some("db-0")),
        (2, &["early", "late"], Some("db-1")),
        (2, &["warned", "early"], Some("db-1")),
        (2, &["early", "stays"], None),
        (1, &["early"], None),
    ] {
        assert_eq!(
            recovery::pod_to_keep(&db(wanted, ready_on).1, None, |node| node == "stays", turn_of),
            expected,
            "{ready_on:?}"
        );
    }
}

#[test]
fn a_percentage_is_rounded_down_but_never_to_0() {
    assert_eq!([100, 29, 5].map(|nodes| MaxUnavailable::Percent(10).of(nodes)), [10, 2, 1]);
}

#[test]
fn a_node_that_has_never_been_ready_is_not_down() {
    let is_down = |status, since| {
        let ready = Condition { kind: "Ready".into(), status, since: Some(at(since)), ..Condition::default() };
        Liveness::default().is_down(&NodeView { created: at(0), ready, ..NodeView::default() })
    };
    assert!(is_down(Truth::False, 60) && is_down(Truth::Unknown, 60));
    assert!(!is_down(Truth::False, 1) && !is_down(Truth::True, 60));
}

#[test]
fn a_forecast_gives_the_steps_and_the_nodes_that_would_be_held() {
    let pair = vec![db(2, &["a", "b"])];
    let nodes = [("a", pair.clone()), ("b", pair), ("c", vec![]), ("d", vec![db(2, &["d"])])];
    let queue = nodes.iter().map(|(node, _)| QueuedNode::new(node, None)).collect();
    let nodes = nodes.into_iter().map(|(node, workloads)| (node.to_owned(), workloads)).collect();
    let forecast = predict::forecast_turns(queue, &nodes, 2, [&BTreeSet::new(); 2], |_| true);
    assert_eq!(forecast.steps, [vec!["a", "c"], vec!["b"]]);
    assert_eq!(forecast.held.iter().map(|(node, _)| node).collect::<Vec<_>>(), ["d"]);
}
