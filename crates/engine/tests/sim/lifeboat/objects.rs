//! Turns the world's objects into the views that the engine gets, as `lifeboat-cluster` does with real ones.

use lifeboat_core::model::workload::Owner;
use lifeboat_core::{
    model::{
        containers::{ContainerEnd, FinalState},
        node::{Condition, Machine, NodeView, Taint, Truth},
        pod::{BudgetView, Lineage, PodView, Termination},
        pod_entry::PodAction,
        selector::{Labels, Selector},
    },
    policy::Policy,
    util::time::Timestamp,
};
use lifeboat_judge::history::End;

use crate::{
    story::{Kind, SECOND, Story, Time},
    world::{DeletionKind, NodeObject, PodObject, Report, World},
};

pub const NAMESPACE: &str = "shop";
pub const AUTOSCALERS_TAINT: &str = "karpenter.sh/disrupted";
/// The story's time 0, which is at 08:00.
const ORIGIN: Time = 1_800_000_000_000;

pub fn stamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(ORIGIN + time).expect("in range")
}

/// Kubernetes and the clouds stamp most things in whole seconds.
pub fn whole(time: Time) -> Timestamp {
    stamp(time - time.rem_euclid(SECOND))
}

pub fn time_of(stamp: Timestamp) -> Time {
    stamp.as_millisecond() - ORIGIN
}

pub fn node_name(host: usize) -> String {
    format!("node-{host}")
}

pub fn host_named(name: &str) -> usize {
    name.strip_prefix("node-").and_then(|number| number.parse().ok()).expect("a node of the story")
}

/// It takes any name that is made from a workload's, such as `Deployment/w2` or the claim `w2-0`.
pub fn workload_named(name: &str) -> usize {
    let number = name.rsplit_once('w').and_then(|(_, rest)| rest.split('-').next()?.parse().ok());
    number.expect("a workload of the story")
}

pub fn pod_with(uid: &str) -> usize {
    uid.parse().expect("a pod of the story")
}

pub fn policy(story: &Story, is_reloaded: bool) -> Policy {
    Policy::read(story.policy(is_reloaded).as_bytes()).expect("a valid policy")
}

pub fn labels(workload: usize) -> Labels {
    [("app".into(), format!("w{workload}"))].into()
}

pub fn provider_id(story: &Story, host: usize) -> String {
    if story.reuses_names { format!("gce://p/z/node-{host}") } else { format!("aws:///z/i-{host}") }
}

pub fn node_now(world: &World, host: usize) -> NodeView {
    node(world.story, host, &world.hosts[host].node)
}

pub fn node(story: &Story, host: usize, node: &NodeObject) -> NodeView {
    let status = node.is_ready.map_or(Truth::Unknown, |is_ready| if is_ready { Truth::True } else { Truth::False });
    let taint = || Taint { key: AUTOSCALERS_TAINT.into(), value: None, effect: "NoSchedule".into(), time_added: None };
    NodeView {
        name: node_name(host),
        version: node.version.to_string(),
        created: whole(node.created),
        machine: Machine {
            node_uid: Some(node.uid.clone()),
            boot_id: Some(node.boot.to_string()),
            provider_id: Some(provider_id(story, host)),
            instance_id: node.instance_id.clone(),
            replaced_at: None,
        },
        zone: story.nodes[host].zone.map(|zone| format!("zone-{zone}")),
        is_control_plane: story.nodes[host].is_control_plane,
        ready: Condition { kind: "Ready".into(), status, reason: String::new(), since: Some(whole(node.ready_since)) },
        shutting_down: node.is_shutting_down,
        taints: node.has_autoscalers_taint.then(taint).into_iter().chain(node.taints.clone()).collect(),
        unschedulable: node.is_cordoned,
        excluded_from_load_balancers: node.is_excluded_from_balancers,
        marks: node.marks.clone(),
        ..NodeView::default()
    }
}

pub fn pod_now(world: &World, index: usize) -> PodView {
    pod(world.story, index, &world.pods[index].object)
}

pub fn pod(story: &Story, index: usize, pod: &PodObject) -> PodView {
    let (spec, name) = (&story.workloads[pod.workload], format!("w{}", pod.workload));
    let (api_version, kind) = match spec.kind {
        Kind::Deployment => ("apps/v1", "Deployment"),
        Kind::Rollout => ("apps/v1", "ReplicaSet"),
        Kind::StatefulSet => ("apps/v1", "StatefulSet"),
        Kind::Job { .. } => ("batch/v1", "Job"),
    };
    let lineage = || Lineage { replica_set: format!("{name}-1"), template_hash: "1".into() };
    let owner = Some(Owner { api_version: api_version.into(), kind: kind.into(), name: name.clone(), uid: None });
    let termination = pod.deletion.map(|deletion| {
        let action = match deletion.kind {
            DeletionKind::Eviction => Some(PodAction::Evicted),
            DeletionKind::Override => Some(PodAction::Overridden),
            DeletionKind::Plain | DeletionKind::Taint => None,
        };
        Termination { asked_at: whole(deletion.at), grace: deletion.grace / SECOND, action }
    });
    let final_state = pod.report.map(final_state);
    PodView {
        uid: index.to_string(),
        namespace: NAMESPACE.into(),
        name: pod.name.clone(),
        version: pod.version.to_string(),
        node: pod.host.map(node_name).unwrap_or_default(),
        labels: labels(pod.workload),
        created: whole(pod.created),
        workload: owner.clone(),
        lineage: (spec.kind == Kind::Deployment).then(lineage),
        controller: owner,
        uses_holder: spec.kind == Kind::Rollout,
        detached_at: pod.detached_at.map(stamp),
        awaits_ready: pod.awaits_ready,
        guarded: pod.guarded.clone(),
        grace: spec.grace / SECOND,
        ready: pod.ready_since.is_some(),
        is_unschedulable: pod.is_unschedulable,
        finished: pod.is_finished,
        termination,
        evicted_by_taint: pod.deletion.is_some_and(|deletion| deletion.kind == DeletionKind::Taint),

        final_state,
        running_since: pod.running_since.map(whole),
        claims: Vec::from_iter((spec.kind == Kind::StatefulSet).then(|| pod.name.clone())),
        runs_once: matches!(spec.kind, Kind::Job { .. }),
        ..PodView::default()
    }
}

fn final_state(report: Report) -> FinalState {
    let container = |(at, end)| ContainerEnd::new("app", if end == End::Killed { 137 } else { 0 }, "", Some(whole(at)));
    FinalState::new(Vec::from_iter(report.end.map(container)), report.by_shutdown)
}

pub fn budget(world: &World, workload: usize) -> Option<BudgetView> {
    let (allowed, version) = world.controllers[workload].budget?;
    Some(BudgetView {
        namespace: NAMESPACE.into(),
        name: format!("w{workload}"),
        version: version.to_string(),
        selector: Some(Selector { match_labels: labels(workload), ..Selector::default() }),
        allowed,
        expected: world.controllers[workload].replicas as i32,
        desired_healthy: world.story.workloads[workload].min_available? as i32,
    })
}
