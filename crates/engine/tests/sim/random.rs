//! Makes a story from a seed.

use fastrand::Rng;

use crate::{
    script::{deployment, job},
    story::*,
};

/// When other people's drains and cordons are undone.
const UNCORDONED_AT: Time = 400 * SECOND;

pub fn story(seed: u64) -> Story {
    let rng = &mut Rng::with_seed(seed);
    let mut story = Story { seed, reuses_names: rng.bool(), weather: weather(rng), ..Story::default() };
    story.cloud_ahead_by = pick(rng, [0, 0, 0, -900, -150, -30, 30, 150, 900]) * SECOND;
    story.reserves_capacity = rng.u8(..3) == 0;
    match rng.u8(..20) {
        0..5 => add_demanding_workloads(&mut story, rng),
        5 => add_another_evictor(&mut story, rng),
        kind => {
            add_machine_trouble(&mut story, rng);
            match kind {
                6..11 => add_planned_work(&mut story, rng),
                11..15 => add_someone_elses_drain(&mut story, rng),
                _ => add_wrong_provider_id(&mut story, rng),
            }
        }
    }
    for workload in &mut story.workloads {
        workload.has_service = rng.bool();
        let is_job = matches!(workload.kind, Kind::Job { .. });
        workload.finish_first = (is_job && rng.bool()).then(|| rng.i64(20..160) * SECOND);
    }
    story.agents = (rng.u8(..3) == 0 && !story.has_no_queue).then(|| Agents {
        are_alone: rng.bool(),
        late_by: pick(rng, [0, 0, 2, 15]) * SECOND,
        restart_every: rng.bool().then(|| rng.i64(5..60) * SECOND),
        repeat_every: rng.bool().then(|| rng.i64(2..30) * SECOND),
        ..Agents::default()
    });
    story.events.sort_by_key(|(at, ..)| *at);
    story
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn weather(rng: &mut Rng) -> Weather {
    let record_updates_hang = rng.u8(..8) == 0;
    if rng.u8(..3) == 0 {
        return Weather { record_updates_hang, ..Weather::default() };
    }
    Weather {
        failing: pick(rng, [0, 5, 30]),
        slow: pick(rng, [0, 10, 60]),
        lagging: pick(rng, [0, 10, 50]),
        record_updates_hang,
        writes_per_leader: (0..rng.u8(0..4)).map(|_| rng.usize(1..15)).collect(),
        ..Weather::default()
    }
}

pub fn workload(rng: &mut Rng) -> WorkloadSpec {
    let replicas = pick(rng, [1, 1, 2, 3]);
    WorkloadSpec {
        kind: pick(
            rng,
            [Kind::Deployment, Kind::Deployment, Kind::Deployment, Kind::Rollout, Kind::StatefulSet, Kind::StatefulSet],
        ),
        is_balanced: rng.u8(..4) == 0,
        cpus: pick(rng, [1, 1, 1, 1, 2]),
        min_available: pick(rng, [None, None, Some(replicas), Some(replicas - 1)]),
        grace: pick(rng, [0, 5, 30, 30, 150]) * SECOND,
        stops_in: pick(rng, [0, 2, 12, 45, 140]) * SECOND,
        starts_in: pick(rng, [1, 5, 25, 100]) * SECOND,
        admission: if rng.u8(..12) == 0 { Admission::HangsOnEvictions } else { Admission::Allows },
        ..deployment(replicas)
    }
}

/// Three to five small nodes. Something happens to the first, and to some of the others.
fn add_machine_trouble(story: &mut Story, rng: &mut Rng) {
    story.workloads = (0..rng.u8(2..5)).map(|_| workload(rng)).collect();
    if rng.u8(..4) == 0 {
        story.workloads.push(job(rng.i64(250..480), rng.usize(0..3)));
    }
    story.repair = pick(rng, [Some(Repair::PowerOff), Some(Repair::PowerOffAndOn)]).filter(|_| rng.u8(..4) == 0);
    for node in 0..rng.usize(3..6) {
        let wrong_answer = pick(rng, [Some(WrongAnswer::Off), Some(WrongAnswer::Absent)]).filter(|_| rng.u8(..8) == 0);
        let (capacity, cordoned_by_others) = (rng.usize(3..8), rng.u8(..8) == 0);
        story.nodes.push(NodeSpec { capacity, cordoned_by_others, wrong_answer, ..NodeSpec::default() });
        let begins = TROUBLE_BEGINS + rng.i64(0..60 * SECOND);
        let fate = if node == 0 || rng.u8(..5) < 2 { fate(rng, begins, story.reuses_names) } else { Vec::new() };
        // A fence of a running machine is refused only by a witness that knows the machine.
        let is_sound = |(_, event): &(i64, Event)| *event != Event::Fence || wrong_answer.is_none();
        let events = fate.into_iter().filter(is_sound);
        story.events.extend(events.map(|(after, event)| (begins + after * SECOND, node, event)));
    }
}

/// Events, each with the seconds after `begins` at which it happens.
fn fate(rng: &mut Rng, begins: Time, reuses_names: bool) -> Vec<(i64, Event)> {
    use Event::*;
    let (soon, later) = (rng.i64(1..40), rng.i64(20..130));
    let (off, warning) = (pick(rng, [Stop, Destroy]), SpotWarning { hibernates: false });
    let window = Maintenance { begins: begins + 140 * SECOND };
    let mut events = match rng.u8(..19) {
        0 => vec![(0, warning), (120, off), (121, ShutdownMessage)],
        1 => vec![(0, warning), (120, off), (120 + soon, Start), (180 + soon, Redelivery)],
        2 => vec![(0, warning), (soon, pick(rng, [Redelivery, RecordsDeleted, KubeletHangs])), (later, Redelivery)],
        3 if !reuses_names => vec![(0, SpotWarning { hibernates: true }), (2, Hibernate), (40 + later, Start)],
        3 | 4 => vec![(0, off), (soon % 3, ShutdownMessage)],
        5 => vec![(0, off), (later, Start)],
        6 => vec![(0, KubeletHangs), (later, pick(rng, [KubeletRecovers, KubeletRecovers, ShutdownMessage, off]))],
        7 => vec![(0, ShutdownMessage), (later, pick(rng, [Redelivery, off]))],
        8 => vec![(0, window), (later, MaintenanceWithdrawn), (later + soon, Redelivery)],
        9 => vec![(0, window), (140, Stop), (150, Start), (200, Redelivery)],
        10 if !reuses_names => vec![(0, pick(rng, [KubeletHangs, AnotherClustersScaleIn])), (soon, ScaleIn)],
        11 if !reuses_names => vec![(0, ScaleIn), (soon, pick(rng, [KubeletHangs, Redelivery, RecordsDeleted]))],
        10..13 => {
            let deadline = rng.bool().then_some(begins + 90 * SECOND);
            vec![(0, ManualDrain { deadline }), (soon, pick(rng, [KubeletHangs, Redelivery])), (later, RecordsDeleted)]
        }
        13 => vec![(0, SystemShutsDown), (pick(rng, [3, 11, 30]), Stop), (30 + later, Start)],
        14 => vec![(0, warning), (90, SystemShutsDown), (120, off)],
        15 => vec![(0, WitnessSays(Some(WrongAnswer::Absent))), (later, WitnessSays(None))],
        16 => vec![(-10, WitnessSays(Some(WrongAnswer::Absent))), (0, Stop), (20 + later, Fence)],
        17 => vec![(0, KubeletHangs), (20 + soon, Fence), (100 + later, KubeletRecovers)],
        _ => vec![(0, KubeletHangs)],
    };
    events.extend((rng.u8(..5) == 0).then(|| (rng.i64(-10..30), SomeoneDeletesItsPods)));
    events
}

/// The last node's `providerID` names another machine. That one ran so far, and is now stopped, with or without a
/// message, while the node goes on heartbeating.
fn add_wrong_provider_id(story: &mut Story, rng: &mut Rng) {
    let node = story.nodes.len() - 1;
    if story.events.iter().any(|(_, of, _)| *of == node) || rng.bool() {
        return;
    }
    let stopped_at = TROUBLE_BEGINS + rng.i64(0..120 * SECOND);
    story.events.push((stopped_at, node, Event::WitnessSays(Some(WrongAnswer::Off))));
    story.events.extend(rng.bool().then(|| (stopped_at + rng.i64(0..3 * SECOND), node, Event::ShutdownMessage)));
}

/// In half of the stories nothing else is to happen, and there is room to spare.
fn maybe_calm_down(story: &mut Story, rng: &mut Rng) {
    if rng.bool() {
        story.events.clear();
        for node in &mut story.nodes {
            node.capacity += 4;
        }
    }
}

/// A roll or far-off maintenance of all nodes but the last, with pauses, a window and a change of policy.
fn add_planned_work(story: &mut Story, rng: &mut Rng) {
    maybe_calm_down(story, rng);
    let nodes: Vec<_> = (0..story.nodes.len() - 1).collect();
    let (is_roll, begins) = (rng.bool(), TROUBLE_BEGINS + rng.i64(0..30 * SECOND));
    for &node in &nodes {
        let asked = if is_roll { Event::Planned(Order::Drain) } else { Event::Maintenance { begins: FAR_OFF } };
        story.events.extend([(begins + rng.i64(0..50), node, asked), (CANCELLED_AT, node, Event::RecordsDeleted)]);
    }
    if rng.bool() {
        let (at, until) = (begins + rng.i64(-10 * SECOND..90 * SECOND), rng.i64(170 * SECOND..TROUBLE_ENDS));
        let is_timed = rng.bool();
        let pause = Order::Pause { all: rng.u8(..3) == 0, until: is_timed.then_some(until) };
        story.events.push((at, 0, Event::Planned(pause)));
        story.events.extend((!is_timed).then_some((until, 0, Event::Planned(Order::Resume))));
    }
    story.events.extend(rng.bool().then(|| (rng.i64(begins..300 * SECOND), 0, Event::Planned(Order::Reload))));
    let (has_zones, has_control_plane) = (rng.bool(), rng.u8(..3) == 0);
    for node in &mut story.nodes {
        node.zone = has_zones.then(|| rng.usize(..2));
        node.is_control_plane = has_control_plane && rng.bool();
    }
    let does_reboot = is_roll && rng.u8(..4) > 0;
    let reboot = |node: &usize| {
        let takes = pick(rng, [Some(8), Some(25), Some(25), Some(70), Some(130), None]).map(|it| it * SECOND);
        Some(Reboot { takes, cuts_power: rng.u8(..3) == 0 }).filter(|_| story.has_only_planned_work(*node))
    };
    story.planned = Planned {
        reboots: nodes.iter().filter(|_| does_reboot).map(reboot).collect(),
        nodes,
        limit: pick(rng, [1, 1, 2]),
        is_roll,
        has_window: rng.u8(..3) == 0,
        settle: pick(rng, [0, 0, 20]),
        give_up_after: (is_roll && rng.u8(..3) == 0).then(|| rng.i64(20..120)),
    };
}

/// `kubectl drain` of one or two nodes, mostly with the guard, and sometimes while an autoscaler adds replicas.
fn add_someone_elses_drain(story: &mut Story, rng: &mut Rng) {
    story.has_guard = rng.u8(..8) > 0;
    maybe_calm_down(story, rng);
    let begins = TROUBLE_BEGINS + rng.i64(0..60 * SECOND);
    for node in (0..2).filter(|node| !story.nodes[*node].cordoned_by_others).take(rng.usize(1..3)) {
        let drain = (begins + rng.i64(0..20 * SECOND), node, Event::SomeoneDrains { retries: rng.u8(..4) > 0 });
        story.events.extend([drain, (UNCORDONED_AT, node, Event::SomeoneUncordons)]);
    }
    let workload = rng.usize(..story.workloads.len());
    if rng.u8(..4) == 0 && story.workloads[workload].is_replicated() {
        let replicas = story.workloads[workload].replicas + rng.usize(1..9);
        story.events.push((begins + rng.i64(0..40 * SECOND), 0, Event::Scale { workload, replicas }));
    }
}

fn quick_deployment(rng: &mut Rng, replicas: usize) -> WorkloadSpec {
    WorkloadSpec {
        kind: pick(rng, [Kind::Deployment, Kind::Deployment, Kind::Rollout]),
        stops_in: pick(rng, [0, 2, 12]) * SECOND,
        starts_in: pick(rng, [1, 5, 25]) * SECOND,
        ..deployment(replicas)
    }
}

/// Six roomy nodes in three zones, of which one to three are drained together. The first workload, or the namespace,
/// has something that makes it hard to start a replacement beside the old pod.
fn add_demanding_workloads(story: &mut Story, rng: &mut Rng) {
    let node = |index: usize| NodeSpec { capacity: 12, zone: Some(index % 3), ..NodeSpec::default() };
    story.nodes = (0..6).map(node).collect();
    let begins = TROUBLE_BEGINS + rng.i64(0..30 * SECOND);
    let soon = begins + rng.i64(2 * SECOND..10 * SECOND);
    let (mut first, mut others) = (quick_deployment(rng, 1), rng.usize(1..5));
    let three = |min_available| WorkloadSpec { replicas: 3, min_available: Some(min_available), ..first.clone() };
    let mut spare_quota = None;
    match rng.u8(..12) {
        0 => first = WorkloadSpec { placement: Placement::SpreadOverZones, ..three(2) },
        1 => first = WorkloadSpec { placement: Placement::OnePerZone, ..three(2) },
        2 => (first, spare_quota) = (three(3), Some(0)),
        3 => first.is_ready_only_as_leader = true,
        4 => first.placement = Placement::OnlyOn(0),
        5 => first.min_ready = 15 * SECOND,
        6 => first.admission = Admission::Refuses,
        7 => (first.admission, story.replace_timeout) = (Admission::HangsOnUpdates, Some(10 * SECOND)),
        8 => story.events.push((
            soon,
            0,
            if story.seed.is_multiple_of(2) { Event::Prune } else { Event::HoldersDeleted },
        )),
        9 if first.kind == Kind::Deployment => {
            first.min_available = Some(1);
            story.events.push((soon, 0, Event::Orphan { workload: 0 }));
        }
        _ => (others, spare_quota) = (rng.usize(6..12), Some(rng.usize(0..3))),
    }
    story.workloads = [first].into_iter().chain((0..others).map(|_| quick_deployment(rng, 1))).collect();
    story.quota =
        spare_quota.map(|spare| story.workloads.iter().map(|it| it.replicas * it.cpus).sum::<usize>() + spare);
    let (how, deadline) = (rng.u8(..5), begins + 120 * SECOND);
    story.has_guard = how == 0;
    for node in 0..rng.usize(1..4) {
        let [start, end] = match how {
            0 => [(begins, Event::SomeoneDrains { retries: true }), (UNCORDONED_AT, Event::SomeoneUncordons)],
            1 => [(begins, Event::SpotWarning { hibernates: false }), (deadline, Event::Destroy)],
            2 => [(begins, Event::ManualDrain { deadline: Some(deadline) }), (UNCORDONED_AT, Event::RecordsDeleted)],
            _ => [(begins, Event::ManualDrain { deadline: None }), (UNCORDONED_AT, Event::RecordsDeleted)],
        };
        story.events.extend([start, end].map(|(at, event)| (at, node, event)));
    }
}

/// The guard meets a program that evicts for reasons of its own.
fn add_another_evictor(story: &mut Story, rng: &mut Rng) {
    let (begins, per_node) = (TROUBLE_BEGINS + rng.i64(0..30 * SECOND), rng.usize(2..4));
    let kind = rng.u8(..4);
    story.has_guard = rng.u8(..8) > 0;
    story.workloads = (0..3 * per_node).map(|_| quick_deployment(rng, 1)).collect();
    story.nodes = vec![NodeSpec { capacity: if kind < 2 { per_node } else { 12 }, ..NodeSpec::default() }; 3];
    match kind {
        0 => {
            story.nodes.extend(vec![NodeSpec { capacity: per_node, is_for_sale: true, ..NodeSpec::default() }; 3]);
            story.events.push((begins, 0, Event::AutoscalerRemoves));
        }
        1 => {
            (story.has_no_queue, story.reuses_names, story.nodes[0].is_spot) = (true, false, true);
            story.events.extend([(begins, 0, Event::SomeoneElseIsWarned), (begins + 120 * SECOND, 0, Event::Destroy)]);
        }
        2 => story.events.push((begins, 0, Event::Descheduler { limit: 1 })),
        _ => {
            story.workloads[0].replicas = 2;
            story.events.push((begins, 0, Event::SomeoneEvicts { workload: 0 }));
        }
    }
}
