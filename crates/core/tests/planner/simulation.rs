//! Thousands of seeded lives of one node, checked against the design's seven invariants. A failure's number is the
//! invariant's.

use lifeboat_core::{
    marks::OUT_OF_SERVICE,
    notice::Notice,
    policy::Policy,
    proof::PowerState,
    status::{Outcome, Phase},
};

use crate::{
    controller::{Controller, Flaw, Stored, Turn, check},
    world::World,
};

const SEEDS: u64 = 3000;
const EVENTFUL_SECONDS: i64 = 200;
/// Past every deadline, and the release that follows it.
const CALM_SECONDS: i64 = 220;

fn live(seed: u64, policy: &Policy, flaw: Flaw) -> Result<Stored, String> {
    let (mut world, mut stored, mut controller) = (World::new(seed), Stored::default(), Controller::default());
    while world.now < EVENTFUL_SECONDS + CALM_SECONDS {
        let faulty = world.now < EVENTFUL_SECONDS;
        world.tick(faulty);
        let stepped = controller.step(&mut Turn { world: &mut world, stored: &mut stored, policy, flaw, faulty });
        stepped.map_err(|why| format!("at {} s: {why}", world.now))?;
        if faulty && world.rng.u8(..40) == 0 {
            controller = Controller::default();
        }
    }
    let kept = || stored.closed.iter().chain(&stored.open).flat_map(|record| &record.notices).chain(&stored.stale);
    let is_kept = |sent: &Notice| kept().any(|notice| notice.id == sent.id && notice.time >= sent.time);
    check!(world.queue.is_empty() && world.sent.iter().all(is_kept), "2: a notice was lost");
    let is_off = matches!(world.report.state, PowerState::Stopped | PowerState::Destroyed);
    check!(!is_off || world.pods.iter().all(|pod| !pod.on_node), "3: a dead machine holds a pod");
    if let Some(record) = &stored.open {
        // Only a machine that runs on without its kubelet can keep a record open, since nothing can prove it off.
        let phase = record.status.phase;
        check!(!is_off && !world.kubelet_runs(), "3: the drain never ended: {phase:?}");
        check!(
            matches!(phase, Some(Phase::NeedsFence | Phase::Drained)),
            "3: the drain never settled: {:?}",
            record.status
        );
    }
    if world.kubelet_runs() {
        let node = &world.node;
        check!(
            node.marks.is_none() && !node.has_taint(OUT_OF_SERVICE) && !node.excluded_from_load_balancers,
            "7: a mark was left"
        );
        check!(node.unschedulable == world.cordoned_by_others, "7: the cordon is not as it was found");
    }
    Ok(stored)
}

fn policy() -> Policy {
    Policy::read(&b"rules: [{releaseAfter: 30}]"[..]).unwrap()
}

#[test]
fn the_invariants_hold_and_every_drain_ends() {
    let (policy, mut lost, mut stopped) = (policy(), 0, 0);
    for seed in 0..SEEDS {
        let stored = live(seed, &policy, Flaw::None).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        let count =
            |outcome| stored.closed.iter().map(|record| record.status.pods_with(outcome).count()).sum::<usize>();
        (lost, stopped) = (lost + count(Outcome::Lost), stopped + count(Outcome::Stopped));
    }
    assert!(lost > 500 && stopped > 500, "the lives are too tame: {lost} lost, {stopped} stopped");
}

#[test]
fn a_weakened_proof_rule_or_uid_precondition_is_caught() {
    for (flaw, invariant) in [(Flaw::FrozenCountsAsOff, ": 1: "), (Flaw::NoUidPrecondition, ": 4: ")] {
        let caught = (0..SEEDS).find_map(|seed| live(seed, &policy(), flaw).err());
        assert!(caught.as_ref().is_some_and(|why| why.contains(invariant)), "{caught:?}");
    }
}
