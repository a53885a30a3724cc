//! The kubelets and the pods' processes, and what Kubernetes does when a kubelet falls silent.

use lifeboat_judge::history::{Actor, End, Obstacle, Run};

use super::{Change, DeletionKind, NodeObject, OUT_OF_SERVICE, Power, Report, World};
use crate::story::{Kind, SECOND, Time};

const HEARTBEAT: Time = 10 * SECOND;
const NODE_GRACE: Time = 50 * SECOND;
/// From a kubelet's first heartbeat until it starts the pods that it finds on its node.
const WARM_UP: Time = 5 * SECOND;
/// From a machine's destruction until the cloud's controller deletes its Node.
const NODE_LINGERS: Time = 70 * SECOND;
/// How often a kubelet writes its own status of a pod back, where someone has changed that.
const RECONCILE_EVERY: Time = 10 * SECOND;
/// How long a pod tolerates an unreachable node.
const TOLERATION: Time = 300 * SECOND;
/// The kubelet's `shutdownGracePeriod`.
pub const SHUTDOWN_GRACE: Time = 10 * SECOND;

/// The kubelet says so, and stops every pod whether or not anyone has asked it to.
pub fn begin_shutdown(world: &mut World, host: usize) {
    let now = world.now;
    world.hosts[host].shutdown_began = Some(now);
    world.change_node(host, |node| set_ready(node, Some(false), now));
    for pod in world.pods_where(|pod| pod.is_on(host)) {
        world.pods[pod].send_sigterm(now);
    }
}

pub fn tick(world: &mut World) {
    for host in 0..world.hosts.len() {
        tend_node(world, host);
    }
    for pod in 0..world.pods.len() {
        if let Some(host) = world.pods[pod].object.host.filter(|_| world.pods[pod].object.exists) {
            run_processes(world, pod, host);
            tend_pod(world, pod, host);
            evict_and_collect(world, pod, host);
        }
    }
    if world.now % (4 * SECOND) == 0 {
        detach_volumes(world);
    }
}

/// The node is Ready again with the first heartbeat after its runtime has recovered.
pub fn fail_runtime(world: &mut World, host: usize) {
    let now = world.now;
    world.hosts[host].is_runtime_down = true;
    world.change_node(host, |node| (node.is_ready, node.ready_since) = (Some(false), now));
}

/// A node that is set to not Ready here is shutting down.
fn set_ready(node: &mut NodeObject, is_ready: Option<bool>, now: Time) {
    node.is_ready = is_ready;
    node.ready_since = now;
    node.is_shutting_down = is_ready == Some(false);
}

fn tend_node(world: &mut World, index: usize) {
    let (now, host) = (world.now, &world.hosts[index]);
    if host.is_heard(now) && (now >= host.heartbeat + HEARTBEAT || host.kubelet_from > Some(host.heartbeat)) {
        send_heartbeat(world, index);
    } else if !host.node.exists {
    } else if host.power == Power::Destroyed && now >= host.power_since + NODE_LINGERS {
        world.change_node(index, |node| node.exists = false);
        world.log(format_args!("node-{index}: the Node is deleted"));
    } else if host.node.is_ready.is_some() && now >= host.heartbeat + NODE_GRACE {
        world.change_node(index, |node| set_ready(node, None, now));
        for pod in world.pods_where(|pod| pod.is_on(index)) {
            world.change_pod(pod, |pod| pod.ready_since = None);
        }
    }
}

fn send_heartbeat(world: &mut World, index: usize) {
    let (now, host) = (world.now, &mut world.hosts[index]);
    host.heartbeat = now;
    host.has_lease = true;
    host.truth.silent.set(now, false);
    world.changes.push(Change::Heartbeat(index));
    if !host.node.exists {
        host.is_cordoned_by_others = world.story.nodes[index].cordoned_by_others;
        let (uid, is_cordoned) = (format!("node-{index}-{}", host.boot), host.is_cordoned_by_others);
        host.node = NodeObject { exists: true, uid, created: now, is_cordoned, ..NodeObject::default() };
    }
    let (boot, instance_id) = (host.boot, host.instance_id.clone());
    let is_well = host.shutdown_began.is_none() && !host.is_runtime_down;
    if is_well && (host.node.is_ready != Some(true) || host.node.boot != boot) {
        world.change_node(index, |node| {
            set_ready(node, Some(true), now);
            node.boot = boot;
            node.instance_id = instance_id;
        });
    }
}

/// A pod's processes end whether or not its kubelet can say so.
fn run_processes(world: &mut World, index: usize, host: usize) {
    let (spec, host, pod) = (world.spec_of(index), &world.hosts[host], &mut world.pods[index]);
    let Some(&run) = pod.truth.runs.last().filter(|run| run.end.is_none() && host.power == Power::On) else { return };
    if let Some(told_at) = run.told_at {
        let given = pod.object.deletion.map_or(spec.grace, |deletion| deletion.grace);
        let gets = host.shutdown_began.map_or(given, |began| given.min(began + SHUTDOWN_GRACE - told_at));
        let ends_at = told_at + spec.stops_in.min(gets);
        if world.now >= ends_at && !spec.is_unkillable {
            pod.end(ends_at, if spec.stops_in > gets { End::Killed } else { End::Exited });
        }
    } else if matches!(spec.kind, Kind::Job { takes, .. } if world.now >= run.started_at + takes) {
        pod.end(world.now, End::Completed);
    }
}

fn tend_pod(world: &mut World, index: usize, host: usize) {
    let (now, pod, host) = (world.now, &world.pods[index], &world.hosts[host]);
    if !host.is_heard(now) || (pod.object.is_finished && pod.object.deletion.is_none()) {
        return;
    }
    let (end, by_shutdown) = (pod.truth.runs.last().and_then(|run| run.end), host.shutdown_began.is_some());
    let is_job = matches!(world.spec_of(index).kind, Kind::Job { .. });
    // A node that is Ready enough to be given a pod can start it.
    let is_new = pod.truth.placed_at.is_some_and(|at| host.is_heard(at));
    let may_start = (is_new || host.is_heard(now - WARM_UP)) && !host.node.has_taint(OUT_OF_SERVICE);
    match (pod.object.deletion.is_some(), pod.is_alive()) {
        (true, true) => world.pods[index].send_sigterm(now),
        (true, false) => {
            report_end(world, index, by_shutdown, true);
            let name = world.pods[index].object.name.clone();
            world.log(format_args!("{name} (uid {index}) is removed by its kubelet; it ended: {end:?}"));
        }
        // The report lags, so the machine can go before it is sent.
        (false, false) if by_shutdown && end.is_some_and(|(at, _)| now < at + SECOND) => {}
        (false, false) if by_shutdown || (is_job && end.is_some()) => report_end(world, index, by_shutdown, false),
        (false, false) if may_start => {
            world.pods[index].truth.runs.push(Run { started_at: now, told_at: None, end: None });
            world.change_pod(index, |pod| {
                pod.running_since = Some(now);
                pod.ready_since = None;
            });
        }
        (false, _) => probe(world, index),
    }
}

fn report_end(world: &mut World, index: usize, by_shutdown: bool, removes: bool) {
    let truth = &mut world.pods[index].truth;
    let end = truth.runs.last().and_then(|run| run.end);
    // A kubelet knows nothing of a container that went with an earlier boot.
    let report = Some(Report { end, by_shutdown }).filter(|_| !matches!(end, Some((_, End::WithItsMachine))));
    if report.is_some() || !removes {
        truth.reported_at = Some(world.now);
    }
    world.change_pod(index, |pod| {
        pod.report = report;
        pod.running_since = None;
        if removes {
            pod.exists = false;
        } else {
            pod.is_finished = true;
            pod.ready_since = None;
        }
    });
}

fn probe(world: &mut World, index: usize) {
    let (now, spec, pod) = (world.now, world.spec_of(index), &world.pods[index]);
    let workload = pod.object.workload;
    let has_started = pod.is_alive() && pod.truth.runs.last().is_some_and(|run| now >= run.started_at + spec.starts_in);
    let leader = || world.pods[..index].iter().find(|other| other.object.workload == workload && other.is_alive());
    let leader = if spec.is_ready_only_as_leader && has_started { leader() } else { None };
    let is_ready = has_started && leader.is_none();
    let leader_is_detached = leader.map(|it| it.object.is_active() && it.object.detached_at.is_some());
    let is_reconciled = (now + pod.object.host.unwrap_or(0) as Time * 3 * SECOND) % RECONCILE_EVERY == 0;
    if is_ready != pod.object.ready_since.is_some() {
        world.change_pod(index, |pod| (pod.ready_since, pod.withdrawn_at) = (is_ready.then_some(now), None));
    } else if is_reconciled && pod.object.withdrawn_at.is_some() {
        world.change_pod(index, |pod| pod.withdrawn_at = None);
        world.log(format_args!("the kubelet marks uid {index} as Ready again"));
    }
    if let Some(is_detached) = leader_is_detached {
        world.controllers[workload].note_obstacle(Obstacle::NotLeader, is_detached);
    }
}

/// The taint evictor and the pod collector.
fn evict_and_collect(world: &mut World, index: usize, host: usize) {
    let (now, pod, node) = (world.now, &world.pods[index].object, &world.hosts[host].node);
    let is_out_of_service = node.has_taint(OUT_OF_SERVICE);
    let has_waited = node.is_ready.is_none() && now >= node.ready_since + TOLERATION;
    let is_collected = !node.exists || (is_out_of_service && node.is_ready != Some(true) && pod.deletion.is_some());
    if !pod.exists {
    } else if is_collected && now % (20 * SECOND) == 0 {
        let name = pod.name.clone();
        world.change_pod(index, |pod| {
            pod.is_finished = true;
            pod.exists = false;
        });
        world.log(format_args!("{name} (uid {index}) is removed by the pod collector"));
    } else if is_out_of_service || has_waited {
        world.delete(index, DeletionKind::Taint, Actor::Controller);
    }
}

/// A volume leaves a node once its kubelet has unmounted it, or the node is out of service or gone.
fn detach_volumes(world: &mut World) {
    let mut attachments = std::mem::take(&mut world.attachments);
    attachments.retain(|(index, volume)| {
        let host = &world.hosts[*index];
        let can_detach = host.is_heard(world.now) || !host.node.exists || host.node.has_taint(OUT_OF_SERVICE);
        !can_detach || world.objects().any(|pod| pod.is_on(*index) && pod.name == *volume)
    });
    world.attachments = attachments;
}
