//! The API server's answers to Lifeboat's reads.

use std::collections::BTreeSet;

use lifeboat_core::model::{
    pod::{Balancer, PodView, ServiceView},
    reads::{AdmissionView, ClaimView, JobView, PodQuery, QuotaView, Read, Value},
    workload::{
        DetachedPod, Obstacle, Reach, ReadyPod, Refuser, Resources, Size, UnreadyPod, WorkloadRef, WorkloadState,
    },
};
use lifeboat_core::util::time::SignedDuration;
use lifeboat_engine::{Holder, Reply};
use lifeboat_judge::history::Obstacle as Cause;

use super::objects::{self, NAMESPACE, host_named, node_name, stamp, whole, workload_named};
use crate::{
    story::{Admission, Claim, Kind, Placement, Time, is_troubled},
    world::{Pod, PodObject, World},
};

pub fn detached_pods(world: &World, node: Option<&str>) -> Vec<PodView> {
    views(world, |pod| {
        let is_marked = pod.detached_at.is_some() || pod.protected_until.is_some();
        node.is_none_or(|node| node_of(pod) == node) && is_marked && pod.deletion.is_none()
    })
}

pub fn pod_version(world: &World, pod: usize) -> Reply {
    let pod = Some(&world.pods[pod].object).filter(|pod| pod.exists);
    let has_ended = pod.is_some_and(|pod| pod.is_finished);
    Reply::PodVersion { version: pod.map(|pod| pod.version.to_string()), has_ended }
}

pub fn holders(world: &World) -> Vec<Holder> {
    let view = |(pod, created): (&usize, &Time)| Holder {
        namespace: NAMESPACE.into(),
        pod_uid: pod.to_string(),
        created: whole(*created),
    };
    // Kubernetes removes a holder with its pod.
    world.holders.iter().filter(|(pod, _)| world.pods[**pod].object.exists).map(view).collect()
}

pub fn read(world: &World, read: &Read, sent_at: Time) -> Value {
    match read {
        Read::Workload(key) => Value::Workload(workload(world, key, sent_at)),
        Read::WorkloadsOn(node) => {
            let running = views(world, |pod| pod.is_on(host_named(node)) && pod.is_active());
            let keys: BTreeSet<_> = running.iter().filter_map(PodView::service_workload).collect();
            Value::WorkloadsOn(keys.into_iter().map(|key| (key.clone(), workload(world, &key, sent_at))).collect())
        }
        Read::Job((_, name)) => Value::Job(Some(job(world, workload_named(name)))),
        Read::Claim((_, name)) => {
            let is_single_writer = world.story.workloads[workload_named(name)].claim != Some(Claim::Shared);
            Value::Claim(Some(ClaimView { is_single_writer, volume: Some(name.clone()) }))
        }
        Read::QuotaLeft(_) => Value::QuotaLeft(QuotaView {
            read_at: stamp(sent_at),
            left: world.quota_left().map(in_cpus).unwrap_or_default(),
        }),
        Read::AdmissionOfNewPods((_, name)) => {
            let is_refused = world.story.workloads[workload_named(name)].admission == Admission::Refuses;
            let refusal = (is_refused && is_troubled(world.now)).then(|| "a policy denies it".to_owned());
            Value::AdmissionOfNewPods(AdmissionView { read_at: stamp(sent_at), refusal })
        }
        Read::RefusalOfEviction(_) => Value::RefusalOfEviction(None),
        Read::HasBalancers(()) => Value::HasBalancers(world.story.has_node_ports || world.story.seed.is_multiple_of(4)),
        Read::Services(_) => Value::Services(services(world).collect()),
        Read::LocalServices(()) => Value::LocalServices(services(world).filter(|it| it.balancer.is_some()).collect()),
        Read::ReadyPods(query) => {
            let is_counted = |pod: &PodObject| query.workload.is_none() || pod.detached_at.is_none();
            Value::ReadyPods(ready_pods(world, selected_workload(query), is_counted))
        }
        Read::PodsOn(node) => Value::PodsOn(pods_on(world, node)),
        Read::Attachments(()) => {
            let with_strays = (0..world.hosts.len()).filter(|host| world.story.nodes[*host].has_stray_volume);
            let attached = world.attachments.iter().cloned().chain(with_strays.map(|host| (host, "stray".to_owned())));
            Value::Attachments(attached.map(|(host, volume)| (node_name(host), volume)).collect())
        }
        Read::Pod((_, name)) => Value::Pod(views(world, |pod| pod.name == *name).into_iter().next().map(Box::new)),
        Read::Node(name) => {
            let host = Some(host_named(name)).filter(|host| world.hosts[*host].node.exists);
            Value::Node(host.map(|host| Box::new(objects::node_now(world, host))))
        }
    }
}

/// Every selector in a story picks the pods of one workload.
pub fn selected_workload(query: &PodQuery) -> usize {
    workload_named(query.selector.match_labels.get("app").unwrap())
}

fn job(world: &World, workload: usize) -> JobView {
    let Kind::Job { backoff_limit, .. } = world.story.workloads[workload].kind else { panic!("w{workload} is no Job") };
    let pods = || world.pods.iter().filter(|pod| pod.object.workload == workload);
    let lost = pods().filter(|pod| !pod.object.is_active() && !pod.has_completed()).count();
    JobView {
        has_failed: world.controllers[workload].truth.has_failed,
        is_complete: pods().any(Pod::has_completed),
        has_lost_a_pod: lost > 0,
        spare_pods: Some(backoff_limit.saturating_sub(lost)),
    }
}

fn in_cpus(cpus: usize) -> Resources {
    [("requests.cpu".to_owned(), cpus as f64)].into()
}

pub fn workload(world: &World, key: &WorkloadRef, sent_at: Time) -> WorkloadState {
    let workload = workload_named(&key.name);
    let (controller, spec) = (&world.controllers[workload], &world.story.workloads[workload]);
    let is_deleted = controller.is_orphaned && key.kind == "Deployment";
    // As on a real cluster, the pods of a deleted workload are looked for only on behalf of a turn.
    let pods = || world.objects().filter(|pod| pod.workload == workload && (!is_deleted || key.api_version.is_none()));
    let is_own = |pod: &&PodObject| pod.is_active() && pod.detached_at.is_none();
    let unready = || pods().filter(is_own).filter(|pod| pod.ready_since.is_none());
    let withdrawn = pods().filter(is_own).filter(|pod| pod.ready_since.is_some() && !pod.is_ready()).count();
    let has_run_for = |pod: &PodObject| pod.running_since.map(|at| SignedDuration::from_millis(sent_at - at));
    let detached = |pod: &PodObject| {
        Some(DetachedPod {
            name: pod.name.clone(),
            at: stamp(pod.detached_at?),
            ready: pod.is_ready().then(|| as_ready(pod)),
        })
    };
    let is_repelled = |pod: &PodObject| matches!(pod.unschedulable, Some(Cause::AntiAffinity | Cause::Spread));
    WorkloadState {
        read_at: stamp(sent_at),
        size: match spec.kind {
            Kind::Unknown => Size::Unknown,
            _ if is_deleted => Size::Deleted,
            _ => Size::Replicas(controller.replicas),
        },
        ready: pods().filter(|pod| pod.is_ready() && pod.detached_at.is_none()).map(as_ready).collect(),
        unready: unready().map(|pod| UnreadyPod { node: node_of(pod), has_run_for: has_run_for(pod) }).collect(),
        detached: pods().filter(|pod| pod.is_active()).filter_map(detached).collect(),
        stopping: pods().filter(|pod| pod.deletion.is_some()).count() + withdrawn,
        last_stopped_at: pods().filter_map(|pod| pod.deletion).map(|deletion| whole(deletion.at)).max(),
        refused_by: controller
            .refused_for
            .map(|it| if it == Cause::Quota { Refuser::Quota } else { Refuser::Admission }),
        is_unschedulable: unready().any(|pod| pod.unschedulable.is_some()),
        repelled_within: unready().any(is_repelled).then_some(Reach::Zone),
        keeps_apart: matches!(spec.placement, Placement::SpreadOverZones | Placement::OnePerZone),
        is_tied_to_a_node: matches!(spec.placement, Placement::OnlyOn(_)),
        min_ready: SignedDuration::from_millis(spec.min_ready),
        pod_size: in_cpus(spec.cpus),
        // A workload of which only the leader is Ready could never finish a rollout otherwise.
        accepts_a_gap: spec.recreates || spec.is_ready_only_as_leader,
        obstacle: spec.recreates.then_some(Obstacle::Recreate),
        ..WorkloadState::default()
    }
}

fn ready_pods(world: &World, workload: usize, is_counted: impl Fn(&PodObject) -> bool) -> Vec<ReadyPod> {
    world.objects().filter(|pod| pod.workload == workload && pod.is_ready() && is_counted(pod)).map(as_ready).collect()
}

fn as_ready(pod: &PodObject) -> ReadyPod {
    let (name, since) = (pod.name.clone(), pod.ready_since.map(whole));
    ReadyPod { name, node: node_of(pod), since, has_gate: false, is_leaving: pod.guarded.is_some() }
}

fn services(world: &World) -> impl Iterator<Item = ServiceView> {
    let selected = world.story.workloads.iter().enumerate().filter(|(_, spec)| spec.has_service || spec.is_balanced);
    selected.map(|(workload, spec)| ServiceView {
        namespace: NAMESPACE.into(),
        selector: objects::labels(workload),
        ignores_readiness: false,
        balancer: spec.is_balanced.then_some(Balancer::ThroughEndpoints),
    })
}

pub fn all_pods_on(world: &World, node: &str) -> Vec<PodView> {
    views(world, |pod| pod.host == Some(host_named(node)))
}

pub fn pods_on(world: &World, node: &str) -> Vec<PodView> {
    views(world, |pod| if node.is_empty() { pod.host.is_none() } else { pod.is_on(host_named(node)) })
}

fn views(world: &World, keep: impl Fn(&PodObject) -> bool) -> Vec<PodView> {
    world.pods_where(keep).into_iter().map(|pod| objects::pod_now(world, pod)).collect()
}

fn node_of(pod: &PodObject) -> String {
    pod.host.map(node_name).unwrap_or_default()
}
