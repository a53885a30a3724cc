//! Turns the world's objects into the views that the engine gets, as `lifeboat-cluster` does with real ones.

use lifeboat_core::model::workload::Owner;
use lifeboat_core::{
    model::{
        containers::{ContainerEnd, FinalState},
        labels::Labels,
        news::{LifecycleCondition, LifecycleKind},
        node::{Condition, Machine, NodeView, Taint, Truth},
        pod::{BudgetView, PodView, Termination},
        pod_entry::PodAction,
        selector::Selector,
    },
    policy::Policy,
    util::time::{SignedDuration, Timestamp},
};
use lifeboat_judge::history::End;

pub use crate::story::NAMESPACE;
use crate::{
    story::{Ailment, Kind, Priority, SECOND, Story, Time},
    world::{DeletionKind, Instance, NodeObject, PodObject, Report, World},
};

pub const AUTOSCALERS_TAINT: &str = "karpenter.sh/disrupted";
pub const GKES_TAINT: &str = "cloud.google.com/impending-node-termination";
const GKES_LABEL: &str = "cloud.google.com/active-node-maintenance";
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
    let status = node.is_ready.map_or(Truth::Unknown, truth);
    let taint = |key: &str| Taint { key: key.into(), value: None, effect: "NoSchedule".into(), time_added: None };
    let others_taints =
        [node.has_autoscalers_taint.then_some(AUTOSCALERS_TAINT), node.has_gkes_taint.then_some(GKES_TAINT)];
    let labels =
        [story.nodes[host].pool.map(|pool| ("pool", pool)), node.has_gkes_label.then_some((GKES_LABEL, "ONGOING"))];
    let provider_id = match node.instance {
        Instance::Own => provider_id(story, host),
        Instance::Successor => provider_id(story, host) + "b",
        Instance::OfHost(other) => provider_id(story, other),
    };
    let mut news = node.news.clone();
    if node.has_others_drain_condition {
        news.conditions.retain(|it| it.kind != LifecycleKind::DrainInProgress);
        news.conditions.push(LifecycleCondition {
            kind: LifecycleKind::DrainInProgress,
            is_true: true,
            own_message: None,
        });
        news.conditions.sort_by_key(|it| it.kind);
    }
    NodeView {
        name: node_name(host),
        news,
        version: node.version.to_string(),
        created: whole(node.created),
        machine: Machine {
            node_uid: Some(node.uid.clone()),
            boot_id: Some(node.boot.to_string()),
            provider_id: Some(provider_id),
            instance_id: node.instance_id.clone(),
            replaced_at: None,
        },
        zone: story.nodes[host].zone.map(|zone| format!("zone-{zone}")),
        is_control_plane: story.nodes[host].is_control_plane,
        is_spot: story.nodes[host].is_spot,
        ready: Condition { kind: "Ready".into(), status, reason: String::new(), since: Some(whole(node.ready_since)) },
        shutting_down: node.is_shutting_down,
        labels: labels.into_iter().flatten().collect(),
        unhealthy_conditions: Vec::from_iter(node.ailment.map(condition)),
        taints: others_taints.into_iter().flatten().map(taint).chain(node.taints.clone()).collect(),
        unschedulable: node.is_cordoned,
        excluded_from_load_balancers: node.is_excluded_from_balancers,
        marks: node.marks.clone(),
        ..NodeView::default()
    }
}

fn truth(is_so: bool) -> Truth {
    if is_so { Truth::True } else { Truth::False }
}

fn condition(Ailment { condition, status, reason, since }: Ailment) -> Condition {
    Condition { kind: condition.into(), status: truth(status), reason: reason.into(), since: Some(whole(since)) }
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
        Kind::Unknown => ("example.com/v1", "Herd"),
    };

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
        namespace: spec.namespace.into(),
        name: pod.name.clone(),
        version: pod.version.to_string(),
        node: pod.host.map(node_name).unwrap_or_default(),
        labels: labels(pod.workload),
        created: whole(pod.created),
        workload: owner.clone(),
        controller: match spec.kind {
            Kind::Deployment => owner.map(|it| Owner { kind: "ReplicaSet".into(), name: format!("{name}-1"), ..it }),
            _ => owner,
        },
        can_be_detached: spec.is_replicated(),
        renewed_at: pod.renewed_at.map(stamp),
        protectable_from: spec.undisturbed_for.is_none().then(|| stamp(pod.created)),
        detached_at: pod.detached_at.map(stamp),
        awaits_ready: pod.awaits_ready,
        guarded: pod.guarded.clone(),
        grace: spec.grace / SECOND,
        ready: pod.ready_since.is_some(),
        withdrawn_at: pod.withdrawn_at.filter(|_| pod.ready_since.is_some()).map(whole),
        told: pod.told.clone(),
        finish_first: spec.finish_first.map(SignedDuration::from_millis),
        is_unschedulable: pod.unschedulable.is_some(),
        finished: pod.is_finished,
        termination,
        evicted_by_taint: pod.deletion.is_some_and(|deletion| deletion.kind == DeletionKind::Taint),

        final_state,
        running_since: pod.running_since.map(whole),
        claims: Vec::from_iter((spec.kind == Kind::StatefulSet || spec.claim.is_some()).then(|| pod.name.clone())),
        cluster_critical: spec.priority == Priority::ClusterCritical,
        node_critical: spec.priority == Priority::NodeCritical,
        order: spec.order,
        do_not_disrupt: spec.undisturbed_for.map(|_| "karpenter.sh/do-not-disrupt"),
        do_not_disrupt_until: spec.undisturbed_for.map(|time| whole(pod.created + time)),
        tolerates_cordon: spec.tolerates_cordon,
        runs_once: matches!(spec.kind, Kind::Job { .. }),
        ..PodView::default()
    }
}

fn final_state(report: Report) -> FinalState {
    let container = |(at, end)| ContainerEnd::new("app", if end == End::Killed { 137 } else { 0 }, "", Some(whole(at)));
    FinalState::new(Vec::from_iter(report.end.map(container)), report.by_shutdown)
}

pub fn budget(world: &World, workload: usize) -> Option<BudgetView> {
    let (spare, version) = world.controllers[workload].budget?;
    let desired_healthy = world.controllers[workload].min_available? as i32;
    Some(BudgetView {
        namespace: world.story.workloads[workload].namespace.into(),
        name: format!("w{workload}"),
        version: version.to_string(),
        selector: Some(Selector { match_labels: labels(workload), ..Selector::default() }),
        allowed: spare.max(0),
        expected: world.controllers[workload].replicas as i32,
        desired_healthy,
        current_healthy: desired_healthy + spare,
    })
}
