//! Others who evict pods: `kubectl drain`, an autoscaler that buys nodes, and a descheduler.

use std::collections::VecDeque;

use lifeboat_judge::history::Actor;

use super::{DeletionKind, PodObject, Power, World, cloud, scheduler};
use crate::story::{SECOND, Time};

pub const RETRY_EVERY: Time = 5 * SECOND;

#[derive(Default)]
pub struct Drainers {
    errands: Vec<Errand>,
    /// The nodes that the autoscaler is removing, each with whether it has begun to evict.
    removals: Vec<(usize, bool)>,
    descheduler: Descheduler,
}

/// One pod that someone has yet to evict.
struct Errand {
    pod: usize,
    retries: bool,
    next_try: Time,
}

#[derive(Default)]
struct Descheduler {
    candidates: VecDeque<usize>,
    evictions_left: usize,
    /// The pod whose eviction has not been answered yet.
    trying: Option<usize>,
}

pub(super) fn drain(world: &mut World, host: usize, retries: bool) {
    if world.hosts[host].node.exists {
        set_cordon(world, host, true);
        evict_all(world, world.pods_where(|pod| pod.is_on(host)), retries);
    }
}

pub(super) fn uncordon(world: &mut World, host: usize) {
    let pods = &world.pods;
    world.drainers.errands.retain(|errand| pods[errand.pod].object.host != Some(host));
    if world.hosts[host].node.exists {
        set_cordon(world, host, world.story.nodes[host].cordoned_by_others);
    }
}

fn set_cordon(world: &mut World, host: usize, is_cordoned: bool) {
    world.hosts[host].is_cordoned_by_others = is_cordoned;
    world.change_node(host, |node| node.is_cordoned = is_cordoned);
}

pub(super) fn evict_all(world: &mut World, pods: Vec<usize>, retries: bool) {
    let next_try = world.now;
    world.drainers.errands.extend(pods.into_iter().map(|pod| Errand { pod, retries, next_try }));
}

pub(super) fn begin_removal(world: &mut World, host: usize) {
    world.change_node(host, |node| node.has_autoscalers_taint = true);
    world.drainers.removals.push((host, false));
}

pub(super) fn deschedule(world: &mut World, host: usize, limit: usize) {
    let candidates = world.pods_where(|pod| pod.is_on(host)).into();
    world.drainers.descheduler = Descheduler { candidates, evictions_left: limit, trying: None };
}

pub(super) fn tick(world: &mut World) {
    if !world.drainers.removals.is_empty() {
        autoscale(world);
    }
    let descheduler = &mut world.drainers.descheduler;
    if descheduler.trying.is_none() && descheduler.evictions_left > 0 {
        descheduler.trying = descheduler.candidates.pop_front();
        let pods = Vec::from_iter(descheduler.trying);
        evict_all(world, pods, false);
    }
}

/// Like Karpenter, it wants room for the pending pods, and for those that still run on a node which it is removing. It
/// neither buys room for a pod that asks not to be disrupted, nor evicts it.
fn autoscale(world: &mut World) {
    let is_leaving = |host: usize| world.hosts[host].node.has_autoscalers_taint;
    let wanted = world.cpus(|pod| pod.is_active() && !pod.is_protected(world.now) && pod.host.is_none_or(is_leaving));
    let hosts = 0..world.hosts.len();
    let is_coming = |host: &usize| world.hosts[*host].truth.was_bought && !world.hosts[*host].node.exists;
    let usable = hosts.clone().filter(|host| scheduler::takes_pods(world, *host) || is_coming(host));
    let room: usize = usable.map(|host| scheduler::free_cpus(world, host)).sum();
    let has_waited = room >= wanted && !hosts.clone().any(|host| is_coming(&host));
    let mut for_sale =
        hosts.filter(|host| world.story.nodes[*host].is_for_sale && !world.hosts[*host].truth.was_bought);
    if let Some(host) = for_sale.next().filter(|_| room < wanted) {
        world.log(format_args!("node-{host}: the autoscaler buys it"));
        world.hosts[host].truth.was_bought = true;
        cloud::start(world, host);
    }
    for index in 0..world.drainers.removals.len() {
        let (host, has_begun) = world.drainers.removals[index];
        let pods = world.pods_where(|pod| pod.is_on(host));
        if pods.is_empty() && world.hosts[host].power == Power::On {
            cloud::cut_power(world, host, Power::Destroyed);
        } else if has_waited && !has_begun {
            world.drainers.removals[index].1 = true;
            evict_all(world, pods, true);
        }
    }
}

/// The pods whose evictions are sent now.
pub fn due(world: &mut World) -> Vec<usize> {
    let (now, pods) = (world.now, &world.pods);
    world.drainers.errands.retain(|errand| pods[errand.pod].object.is_active());
    let send = |errand: &mut Errand| {
        errand.next_try = if errand.retries { now + RETRY_EVERY } else { Time::MAX };
        errand.pod
    };
    let is_spared = |pod: &PodObject| {
        pod.is_protected(now) && pod.host.is_some_and(|host| world.hosts[host].node.has_autoscalers_taint)
    };
    let is_due = |errand: &&mut Errand| errand.next_try <= now && !is_spared(&pods[errand.pod].object);
    world.drainers.errands.iter_mut().filter(is_due).map(send).collect()
}

/// Ends an eviction that the guard has let through, or has not seen.
pub fn admitted(world: &mut World, index: usize) {
    let truth = &world.controllers[world.pods[index].object.workload].truth;
    let succeeds = world.may_evict(index) && !truth.evictions_hang.contains(world.now);
    if succeeds && world.pods[index].object.is_active() {
        let name = world.pods[index].object.name.clone();
        world.log(format_args!("someone evicts {name} (uid {index})"));
        world.delete(index, DeletionKind::Eviction, Actor::Drainer);
    }
    answered(world, index, succeeds);
}

/// Ends an eviction that the guard has refused.
pub fn refused(world: &mut World, index: usize) {
    let name = world.pods[index].object.name.clone();
    world.log(format_args!("Lifeboat: hold the eviction of {name} (uid {index})"));
    world.pods[index].truth.refusals.push(world.now);
    answered(world, index, false);
}

/// Ends an eviction that the guard has turned into a dry run.
pub fn tried(world: &mut World, index: usize) {
    let name = world.pods[index].object.name.clone();
    world.log(format_args!("Lifeboat: promise the eviction of {name} (uid {index})"));
    world.pods[index].truth.refusals.push(world.now);
    let succeeds = world.may_evict(index);
    world.drainers.errands.retain(|errand| errand.pod != index || !succeeds);
    answered(world, index, succeeds);
}

/// Ends an eviction that the guard has refused because it could not judge it.
pub fn delayed(world: &mut World, index: usize) {
    world.log(format_args!("the guard delays the eviction of uid {index}"));
    answered(world, index, false);
}

fn answered(world: &mut World, pod: usize, has_succeeded: bool) {
    let descheduler = &mut world.drainers.descheduler;
    if descheduler.trying.take_if(|trying| *trying == pod).is_some() && has_succeeded {
        descheduler.evictions_left -= 1;
    }
}
