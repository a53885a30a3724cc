//! Holds `lifeboat check` to its word: a workload for which it sees no downtime has none when the notice is played.

use std::collections::BTreeSet;

use fastrand::Rng;
use lifeboat_core::{
    model::{
        notice::{Cause, Notice},
        reads::{Answer, Read},
    },
    predict::{Cluster, Host, PlacedPod, RiskKind, Supposition, predict},
    util::time::SignedDuration,
};

use super::{
    Run,
    objects::{self, NAMESPACE, stamp},
    reads::read,
};
use crate::{
    random, setting,
    story::{self, Admission, Event, NodeSpec, SECOND, Span, Story, THE_END, Time, WorkloadSpec},
    world::World,
};

const WARNED_AT: Time = 50 * SECOND;

/// A cluster in fair weather, in which some nodes get a spot warning together.
fn story(seed: u64) -> Story {
    let rng = &mut Rng::with_seed(seed);
    let node = |rng: &mut Rng| NodeSpec {
        capacity: rng.usize(1..7),
        cordoned_by_others: rng.u8(..8) == 0,
        ..NodeSpec::default()
    };
    let workload = |rng: &mut Rng| {
        let it = random::workload(rng);
        let starts_in = if rng.bool() { it.starts_in } else { rng.i64(50..120) * SECOND };
        let kind = if it.is_replicated() && rng.bool() { story::Kind::Rollout } else { it.kind };
        WorkloadSpec { kind, starts_in, is_balanced: rng.bool(), admission: Admission::Allows, ..it }
    };
    let mut story = Story { seed, ..Story::default() };
    story.nodes = (0..rng.u8(2..7)).map(|_| node(rng)).collect();
    story.workloads = (0..rng.u8(2..6)).map(|_| workload(rng)).collect();
    for node in 0..rng.usize(1..story.nodes.len()) {
        story.events.push((WARNED_AT, node, Event::SpotWarning { hibernates: false }));
        story.events.push((WARNED_AT + 120 * SECOND, node, Event::Destroy));
    }
    story
}

fn census(world: &World) -> Cluster {
    let (mut cluster, cpus) = (Cluster::default(), |count: usize| [("cpu".to_owned(), count as f64)].into());
    for (index, spec) in world.story.nodes.iter().enumerate() {
        let view = objects::node_now(world, index);
        cluster.hosts.push(Host { view, allocatable: cpus(spec.capacity), ..Host::default() });
    }
    for index in world.pods_where(|pod| pod.host.is_some()) {
        let (view, spec) = (objects::pod_now(world, index), world.spec_of(index));
        let host = world.pods[index].object.host.expect("it is placed");
        let started_in = Some(SignedDuration::from_millis(spec.starts_in));
        let mut resident = PlacedPod { view, host, started_in, ..PlacedPod::default() };
        resident.needs.requests = cpus(spec.cpus);
        cluster.pods.push(resident);
    }
    for PlacedPod { view, .. } in &cluster.pods {
        for asked in view
            .claim_keys()
            .map(Read::Claim)
            .chain(view.replicator().map(Read::Workload))
            .chain([Read::QuotaLeft(NAMESPACE.into())])
        {
            let value = read(world, &asked, world.now);
            cluster.answers.insert(asked, Answer::Known(value));
        }
    }
    cluster.budgets = (0..world.controllers.len()).filter_map(|workload| objects::budget(world, workload)).collect();
    cluster
}

/// The workloads that serve just before the warning and are called safe, each with whether all its pods have to move.
fn called_safe(world: &World) -> BTreeSet<(usize, bool)> {
    let going: BTreeSet<_> = world.story.events.iter().map(|(_, node, _)| *node).collect();
    let policy = objects::policy(world.story, false);
    let notice =
        Notice::new("check", Cause::Interruption, "check", stamp(WARNED_AT), "").by(stamp(WARNED_AT + 120 * SECOND));
    let supposition = Supposition { notice: &notice, takes_turns: false };
    let prediction = predict(&census(world), &policy, std::slice::from_ref(&going), supposition).remove(0);
    let is_safe = |pod: &usize| {
        let label = objects::pod_now(world, *pod).workload_label().expect("it has one");
        let risks = prediction.workloads.get(&(NAMESPACE.to_owned(), label));
        risks.is_none_or(|it| {
            ![RiskKind::Downtime, RiskKind::MayBeDown].iter().any(|kind| it.risks.contains_key(kind))
                && it.doubts.is_empty()
        })
    };
    let has_to_move = |workload: usize| {
        let mut ready = world.objects().filter(|pod| pod.workload == workload && pod.is_ready());
        ready.all(|pod| pod.host.is_some_and(|host| going.contains(&host)))
    };
    let safe = world.pods_where(|pod| pod.is_ready()).into_iter().filter(is_safe);
    safe.map(|pod| world.pods[pod].object.workload).map(|workload| (workload, has_to_move(workload))).collect()
}

#[test]
fn what_check_calls_safe_has_no_downtime() {
    let mut moved_whole = 0;
    for seed in 0..setting("SEEDS").unwrap_or(600) {
        let story = story(seed);
        let mut run = Run::new(&story);
        run.play(WARNED_AT - SECOND);
        let safe = called_safe(&run.world);
        moved_whole += safe.iter().filter(|(_, has_to_move)| *has_to_move).count();
        run.play(THE_END);
        let history = run.history();
        for (workload, _) in safe {
            let is_down = history.downtime(workload).overlaps(Span::since(WARNED_AT));
            assert!(!is_down, "seed {seed}: check called w{workload} safe\n{story:?}\n{}", run.world.log.join("\n"));
        }
    }
    assert!(moved_whole >= 30, "the claim is too easy: only {moved_whole} safe workloads had no pod that stayed");
}
