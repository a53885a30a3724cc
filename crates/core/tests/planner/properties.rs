use fastrand::Rng;
use lifeboat_core::{
    fleet::{self, Clearance},
    marks::{self, Claim, OUT_OF_SERVICE, ProvenOff, Wanted},
    node::{Machine, NodeView, Taint},
    notice::{self, Cause, MAX_NOTICES, Notice},
    order::{Grounds, Order, Standing},
    policy::{Brake, Policy, RepairCap},
    proof::{Evidence, PowerReport, PowerState, Reading, Witness},
    pulse::{Pulse, Pulses},
    status::Status,
    time::{Shift, secs},
};

use crate::at;

fn for_seeds(check: impl Fn(u64, &mut Rng)) {
    (0..2000).for_each(|seed| check(seed, &mut Rng::with_seed(seed)));
}

fn order(notices: &[Notice]) -> Box<Order> {
    let (policy, labels, pulse, clearance) =
        (&Policy::default(), &Default::default(), Pulse::default(), Clearance::default());
    match (Grounds { notices, hooks: &[], policy, labels, pulse, reading: None, clearance, started: false })
        .standing(at(0))
    {
        Standing::Active(order) => order,
        other => panic!("{other:?}"),
    }
}

fn warning(seconds: i64) -> Notice {
    Notice::new("spot", Cause::Interruption, "sqs", at(0), "").by(at(seconds))
}

#[test]
fn grace_and_the_last_safe_moment_follow_the_drain_rules() {
    let spot = order(&[warning(120)]);
    assert_eq!([0, 5, 30, 3600].map(|own| spot.grace(own).at(at(0))), [1, 5, 30, 115]);
    assert_eq!([0, 5, 30, 3600].map(|own| spot.grace(own).at(at(119))), [1, 5, 10, 10]);
    assert_eq!([0, 30, 3600].map(|own| spot.last_safe_moment(own)), [115, 85, 55].map(|second| Some(at(second))));
    for_seeds(|seed, rng| {
        let (order, own, now) = (order(&[warning(rng.i64(0..500))]), rng.i64(0..4000), at(rng.i64(0..600)));
        let grace = order.grace(own).at(now);
        assert!((own.clamp(1, 10)..=own.max(1)).contains(&grace), "seed {seed}");
        assert!(grace <= 10 || Some(now.plus(secs(grace + 5))) <= order.deadline, "seed {seed}");
    });
}

#[test]
fn an_inferred_deadline_overrides_only_once_another_source_confirms_it() {
    let shutdown = |source| Notice::new(source, Cause::Shutdown, source, at(0), "").probably_by(at(30));
    assert_eq!(order(&[shutdown("node")]).last_safe_moment(10), None);
    assert_eq!(order(&[shutdown("node"), shutdown("pubsub")]).last_safe_moment(10), Some(at(15)));
}

#[test]
fn notices_merge_to_the_same_bounded_list_in_any_order() {
    for_seeds(|seed, rng| {
        let ids = if seed % 50 == 0 { 60 } else { 4 };
        let mut arrivals: Vec<_> = (0..ids * 2)
            .map(|index| {
                let notice = Notice::new(&(index % ids).to_string(), Cause::Maintenance, "sqs", at(rng.i64(0..3)), "");
                let revised = Notice { withdrawn: rng.bool(), ..notice.clone().by(at(rng.i64(0..3))) };
                if ids > MAX_NOTICES { notice.by(at(0)) } else { revised }
            })
            .collect();
        let merged = |arrivals: &[Notice]| {
            let mut list = Vec::new();
            arrivals.iter().for_each(|arrival| _ = notice::merge(&mut list, arrival.clone()));
            list
        };
        let first = merged(&arrivals);
        arrivals.extend(arrivals.clone());
        rng.shuffle(&mut arrivals);
        assert_eq!((merged(&arrivals), first.len()), (first, ids.min(MAX_NOTICES)), "seed {seed}");
    });
}

#[test]
fn releasing_restores_exactly_what_was_there_before() {
    for_seeds(|seed, rng| {
        let taint = |key: &str| Taint { key: key.into(), value: None, effect: "NoExecute".into(), time_added: None };
        let taints = ["theirs", OUT_OF_SERVICE].into_iter().filter(|_| rng.bool()).map(taint).collect();
        let before = NodeView {
            unschedulable: rng.bool(),
            excluded_from_load_balancers: rng.bool(),
            taints,
            ..Default::default()
        };
        let mut node = before.clone();
        for _ in 0..rng.u8(1..4) {
            let wanted =
                Wanted { exclusion: rng.bool(), out_of_service: rng.bool().then_some(ProvenOff { heartbeat: None }) };
            let claim = Claim { record: "record".into(), receipts: String::new(), wanted };
            node = marks::remark(&node, Some(&claim));
            assert!(node.unschedulable && marks::remark(&node, Some(&claim)) == node, "seed {seed}");
        }
        assert_eq!(marks::remark(&node, None), before, "seed {seed}");
    });
}

#[test]
fn only_a_fresh_reading_of_off_with_no_heartbeat_since_is_proof() {
    use PowerState::{Destroyed, Frozen, On, Stopped, Stopping, Unknown};
    for_seeds(|seed, rng| {
        let state = rng.choice([On, Stopping, Frozen, Stopped, Destroyed, Unknown]).unwrap();
        let (witness, age) = (rng.choice([Witness::Cloud, Witness::Webhook]).unwrap(), rng.i64(0..20));
        let reading = Reading {
            report: PowerReport { state, ..Default::default() },
            witness,
            asked_at: at(0),
            heartbeat: Some(at(-9)),
        };
        let (beat_since, watch_live, silent) = (rng.bool(), rng.bool(), rng.bool());
        let pulse =
            Pulse { heartbeat: Some(at(if beat_since { 1 } else { -9 })), watch_live, silent, ..Pulse::default() };
        let (machine, status) = (&Machine::default(), &Status::default());
        let evidence = Evidence {
            machine,
            notices: &[warning(0)],
            status,
            pulse,
            node_exists: true,
            reading: Some(&reading),
            fence: None,
        };
        let expected = matches!(state, Stopped | Destroyed)
            && age < 10
            && !beat_since
            && watch_live
            && (silent || witness == Witness::Cloud);
        assert_eq!(evidence.proof(at(age)).is_some(), expected, "seed {seed}");
    });
}

#[test]
fn silence_counts_only_while_the_watch_is_live_and_starts_afresh_after_a_gap_or_the_brake() {
    let mut pulses = Pulses::default();
    let run = |pulses: &mut Pulses, from, to| {
        (from..=to).for_each(|second| pulses.watch_is_live(at(second)));
        let pulse = pulses.of("node", at(to));
        (pulse.silent, pulse.settled)
    };
    run(&mut pulses, 0, 1);
    pulses.observe("node", at(1), at(1));
    assert_eq!([run(&mut pulses, 2, 15), run(&mut pulses, 16, 16)], [(false, false), (true, true)]);
    assert!(!pulses.of("node", at(100)).silent);
    assert_eq!(
        [run(&mut pulses, 100, 114), run(&mut pulses, 115, 149), run(&mut pulses, 150, 150)],
        [(false, false), (true, false), (true, true)]
    );
    pulses.brake_released(at(150));
    assert_eq!([run(&mut pulses, 151, 199), run(&mut pulses, 200, 200)], [(true, false), (true, true)]);
}

#[test]
fn the_fleet_limits_are_as_designed() {
    let engages = |silent, total| fleet::brake_engages(Brake::default(), silent, total);
    assert_eq!(
        [engages(2, 3), engages(3, 15), engages(3, 14), engages(20, 100), engages(21, 100)],
        [false, false, true, false, true]
    );
    assert!(
        !fleet::may_repair(RepairCap(2), [at(0), at(1)], at(3599))
            && fleet::may_repair(RepairCap(2), [at(0), at(1)], at(3600))
    );
    let waiting = |nodes, left| (0..nodes).map(|node| (at(left), node)).collect::<Vec<_>>();
    assert_eq!(fleet::maintenance_turns(waiting(5, 7200), 0, at(0)), [0]);
    assert!(fleet::maintenance_turns(waiting(5, 7200), 1, at(0)).is_empty());
    assert_eq!(fleet::maintenance_turns(waiting(100, 7200), 0, at(0)).len(), 9);
    assert_eq!(fleet::maintenance_turns(waiting(5, 600), 1, at(0)).len(), 5);
}
