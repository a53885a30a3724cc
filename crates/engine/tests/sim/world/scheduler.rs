//! The scheduler. It uses no randomness, so a story and its twin place their pods alike until they differ in something.

use lifeboat_judge::history::Obstacle;

use super::{OUT_OF_SERVICE, PodObject, World};
use crate::story::{Kind, Placement};

/// Lifeboat's `PreferNoSchedule` taint.
const AWAITING_TURN: &str = "lifeboat.sh/awaiting-turn";

pub fn tick(world: &mut World) {
    for pod in world.pods_where(|pod| pod.host.is_none()) {
        let workload = world.pods[pod].object.workload;
        match dictated_host(world, workload).map_or_else(|| choose(world, workload, |_| true), Ok) {
            Ok(host) => bind(world, pod, host),
            Err(obstacle) => {
                let is_detached =
                    |it: &PodObject| it.workload == workload && it.is_active() && it.detached_at.is_some();
                let is_in_the_way = world.objects().any(is_detached)
                    && match obstacle {
                        Obstacle::NodeSelector => true,
                        Obstacle::AntiAffinity | Obstacle::Spread => {
                            choose(world, workload, |it| !is_detached(it)).is_ok()
                        }
                        _ => false,
                    };
                if world.pods[pod].object.unschedulable != Some(obstacle) {
                    world.change_pod(pod, |pod| pod.unschedulable = Some(obstacle));
                }
                world.controllers[workload].note_obstacle(obstacle, is_in_the_way);
            }
        }
    }
}

/// The host that the story itself has chosen for the workload's next pod, if it has.
fn dictated_host(world: &mut World, workload: usize) -> Option<usize> {
    let (host, pods_left) = &mut world.controllers[workload].blind_bindings;
    if *pods_left > 0 {
        *pods_left -= 1;
        return Some(*host);
    }
    world.story.workloads[workload].begins_on.filter(|_| world.now < 0)
}

pub(super) fn takes_pods(world: &World, host: usize) -> bool {
    let node = &world.hosts[host].node;
    let is_shut = node.is_cordoned || node.has_autoscalers_taint || node.has_taint(OUT_OF_SERVICE);
    node.exists && node.is_ready == Some(true) && !is_shut
}

pub(super) fn free_cpus(world: &World, host: usize) -> usize {
    world.story.nodes[host].capacity.saturating_sub(world.cpus(|pod| pod.is_on(host)))
}

/// The emptiest node that suits a pod of the workload. Only those of its pods that `count` keep it out of a zone.
fn choose(world: &World, workload: usize, count: impl Fn(&PodObject) -> bool) -> Result<usize, Obstacle> {
    let (spec, hosts) = (&world.story.workloads[workload], 0..world.hosts.len());
    let zone = |host: usize| world.story.nodes[host].zone;
    let in_zone_of = |host: usize, matters: fn(&PodObject) -> bool| {
        let is_there = |pod: &&PodObject| pod.host.is_some_and(|on| zone(on) == zone(host));
        world.objects().filter(|pod| pod.workload == workload && count(pod) && matters(pod)).filter(is_there).count()
    };
    // A spread leaves out pods that are terminating, and anti-affinity does not.
    let suits = |host: &usize| match spec.placement {
        Placement::Anywhere => true,
        Placement::OnlyOn(only) => *host == only,
        Placement::OnePerZone => in_zone_of(*host, |pod| !pod.is_finished) == 0,
        Placement::SpreadOverZones => {
            let existing = hosts.clone().filter(|other| world.hosts[*other].node.exists);
            existing.map(|other| in_zone_of(other, PodObject::is_active)).min()
                == Some(in_zone_of(*host, PodObject::is_active))
        }
    };
    let is_open =
        |host: usize| takes_pods(world, host) || (spec.tolerates_cordon && world.hosts[host].is_heard(world.now));
    let with_room: Vec<_> =
        hosts.clone().filter(|host| is_open(*host) && free_cpus(world, *host) >= spec.cpus).collect();
    let dislike = |host: &usize| (world.hosts[*host].node.has_taint(AWAITING_TURN), world.cpus(|pod| pod.is_on(*host)));
    with_room.iter().copied().filter(suits).min_by_key(dislike).ok_or(match spec.placement {
        Placement::OnlyOn(only) if !takes_pods(world, only) => Obstacle::NodeSelector,
        Placement::OnePerZone if !with_room.is_empty() => Obstacle::AntiAffinity,
        Placement::SpreadOverZones if !with_room.is_empty() => Obstacle::Spread,
        _ => Obstacle::NoRoom,
    })
}

fn bind(world: &mut World, index: usize, host: usize) {
    world.change_pod(index, |pod| {
        pod.host = Some(host);
        pod.unschedulable = None;
    });
    let truth = &mut world.pods[index].truth;
    truth.node = Some(host);
    truth.placed_at = Some(world.now);
    let name = truth.name.clone();
    world.log(format_args!("{name} (uid {index}) is placed on node-{host}"));
    if world.spec_of(index).kind == Kind::StatefulSet {
        world.attachments.insert((host, name));
    }
}
