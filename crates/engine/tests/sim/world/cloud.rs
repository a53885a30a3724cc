//! The cloud: its machines' power, its lifecycle hooks and its queue.

use lifeboat_judge::history::{self, End};

use super::{Host, Instance, LONG_AGO, NodeObject, Power, World};
use crate::story::{Event, Reboot, SECOND, Story, Time};

/// From power-on to the kubelet's first heartbeat.
const BOOT_TIME: Time = 20 * SECOND;
const HOOK_TIMEOUT: Time = 120 * SECOND;
/// From a successor's registration to its first heartbeat.
const LEASE_DELAY: Time = 40 * SECOND;

pub struct Hook {
    pub instance: String,
    pub name: &'static str,
    pub lapses_at: Time,
    pub truth: history::Hook,
}

pub struct Message {
    /// What it tells of.
    pub event: Event,
    pub host: usize,
    pub instance_id: Option<String>,
    pub sent_at: Time,
    /// When it was last given to a leader that has not acknowledged it.
    pub delivered_at: Option<Time>,
    /// It is `None` once the message is acknowledged.
    pub visible_at: Option<Time>,
}

pub(super) fn new_host(story: &Story, index: usize) -> Host {
    let (spec, name) = (&story.nodes[index], format!("node-{index}"));
    let (exists, instance_id) = (!spec.is_for_sale, story.reuses_names.then(|| format!("{index}00")));
    Host {
        node: NodeObject {
            exists,
            version: 1,
            uid: name.clone(),
            created: LONG_AGO,
            instance_id: instance_id.clone(),
            is_ready: Some(true),
            ready_since: LONG_AGO,
            is_cordoned: spec.cordoned_by_others,
            ..NodeObject::default()
        },
        heartbeat: LONG_AGO,
        has_lease: true,
        is_runtime_down: false,
        listed_maintenance: None,
        power: if exists { Power::On } else { Power::Stopped },
        power_since: LONG_AGO,
        started_at: LONG_AGO,
        boot: 0,
        instance_id,
        kubelet_from: exists.then_some(LONG_AGO),
        starts_at: None,
        wrong_answer: spec.wrong_answer,
        shutdown_began: None,
        is_cordoned_by_others: spec.cordoned_by_others,
        truth: history::Node { name, zone: spec.zone, is_control_plane: spec.is_control_plane, ..Default::default() },
    }
}

pub(super) fn tick(world: &mut World) {
    for hook in 0..world.hooks.len() {
        if world.hooks[hook].truth.ended_at.is_none() && world.now >= world.hooks[hook].lapses_at {
            let instance = world.hooks[hook].instance.clone();
            world.log(format_args!("the hook of {instance} lapses"));
            end_hook(world, hook);
        }
    }
    for host in 0..world.hosts.len() {
        if world.hosts[host].starts_at.take_if(|at| *at <= world.now).is_some() {
            start(world, host);
        }
    }
}

pub(super) fn send(world: &mut World, host: usize, event: Event) {
    let (instance_id, sent_at) = (world.hosts[host].instance_id.clone(), world.now);
    world.queue.push(Message { event, host, instance_id, sent_at, delivered_at: None, visible_at: Some(sent_at) });
}

/// The instance whose hook an event begins, and the name of that hook.
pub fn hook_of_event(host: usize, event: Event) -> (String, &'static str) {
    match event {
        Event::AnotherClustersScaleIn => (format!("i-theirs{host}"), "terminate"),
        Event::WarmPoolLaunch => (format!("i-warm{host}"), "boot"),
        Event::NamedHook(name) => (format!("i-{host}"), name),
        _ => (format!("i-{host}"), "terminate"),
    }
}

pub fn hook_timeout(story: &Story) -> Time {
    story.hook_timeout.unwrap_or(HOOK_TIMEOUT)
}

pub(super) fn begin_hook(world: &mut World, host: usize, event: Event) {
    let (lapses_at, (instance, name)) = (world.now + hook_timeout(world.story), hook_of_event(host, event));
    let is_ours = matches!(event, Event::ScaleIn | Event::NamedHook("lifeboat"));
    let truth = history::Hook { node: is_ours.then_some(host), timeout_at: lapses_at, ended_at: None };
    world.hooks.push(Hook { instance, name, lapses_at, truth });
}

pub fn end_hook(world: &mut World, hook: usize) {
    world.hooks[hook].truth.ended_at = Some(world.now);
    if let Some(host) = world.hooks[hook].truth.node {
        cut_power(world, host, Power::Destroyed);
    }
}

pub fn cut_power(world: &mut World, index: usize, power: Power) {
    let (now, host) = (world.now, &mut world.hosts[index]);
    host.power = power;
    host.power_since = now;
    host.kubelet_from = None;
    host.shutdown_began = None;
    host.truth.off.set(now, true);
    for pod in world.pods.iter_mut().filter(|pod| pod.object.host == Some(index)) {
        pod.end(now, End::WithItsMachine);
    }
}

/// Without a cut of its power, the cloud sees nothing of it.
pub(super) fn reboot(world: &mut World, index: usize, reboot: Reboot) {
    cut_power(world, index, Power::Stopped);
    let (now, host) = (world.now, &mut world.hosts[index]);
    let back_at = reboot.takes.map(|takes| now + takes);
    if reboot.cuts_power {
        host.starts_at = back_at;
        return;
    }
    host.power = Power::On;
    host.boot += 1;
    host.kubelet_from = back_at;
    host.truth.off.set(now + 1, false);
    host.truth.boots.push(now + 1);
}

pub(super) fn register_successor(world: &mut World, index: usize) {
    world.hosts[index].power = Power::Stopped;
    start(world, index);
    let (now, host) = (world.now, &mut world.hosts[index]);
    host.kubelet_from = Some(now + LEASE_DELAY);
    let (uid, boot) = (format!("node-{index}-{}", host.boot), host.boot);
    let registered =
        NodeObject { exists: true, uid, created: now, boot, instance: Instance::Successor, ..NodeObject::default() };
    world.change_node(index, |node| *node = NodeObject { is_ready: Some(true), ready_since: now, ..registered });
}

pub fn start(world: &mut World, index: usize) {
    let (now, host) = (world.now, &mut world.hosts[index]);
    match host.power {
        Power::On => return,
        Power::Destroyed if !world.story.reuses_names => return,
        Power::Hibernating => host.kubelet_from = Some(now + SECOND),
        Power::Stopped | Power::Destroyed => {
            host.boot += 1;
            host.kubelet_from = Some(now + BOOT_TIME);
            host.truth.boots.push(now);
        }
    }
    if host.power == Power::Destroyed {
        host.instance_id = Some(format!("{index}0{}", host.boot));
    }
    host.power = Power::On;
    host.power_since = now;
    host.started_at = now;
    host.truth.off.set(now, false);
}
