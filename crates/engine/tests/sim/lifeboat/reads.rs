//! The API server's answers to Lifeboat's reads.

use std::collections::BTreeSet;

use lifeboat_core::{
    pod::{DeploymentView, Key, ServiceView},
    turn::Replicas,
};
use lifeboat_engine::{Holder, Reply, Request};

use super::objects::{self, NAMESPACE, host_named, node_name, pod_with, stamp, whole, workload_named};
use crate::{
    story::Time,
    world::{PodObject, World},
};

pub fn read(world: &World, request: &Request, sent_at: Time) -> Reply {
    let node_of = |pod: &PodObject| pod.host.map(node_name).unwrap_or_default();
    let list = |keep: &dyn Fn(&PodObject) -> bool| {
        let with_node = |pod: usize| (node_of(&world.pods[pod].object), objects::pod_now(world, pod));
        Reply::Pods(world.pods_where(keep).into_iter().map(with_node).collect())
    };
    let ready_of = |workload: usize| world.objects().filter(move |pod| pod.workload == workload && pod.is_ready());
    let owned_and_ready = |workload: usize| ready_of(workload).filter(|pod| pod.detached_at.is_none());
    let replicas = |key: Key| {
        let workload = workload_named(&key.1);
        let controller = &world.controllers[workload];
        let wanted = Some(if controller.is_orphaned { 0 } else { controller.replicas });
        let ready = owned_and_ready(workload).map(|pod| (pod.name.clone(), node_of(pod))).collect();
        (key, Replicas { wanted, ready, ..Replicas::default() })
    };
    match request {
        Request::ReadWorkload(key) => Reply::Workloads(vec![replicas(key.clone())]),
        Request::ReadWorkloadsOn { node } => {
            let running = world.pods_where(|pod| pod.is_on(host_named(node)) && pod.is_active());
            let keys: BTreeSet<_> =
                running.iter().filter_map(|pod| objects::pod_now(world, *pod).service_workload()).collect();
            Reply::Workloads(keys.into_iter().map(replicas).collect())
        }
        Request::ListLeaving { node, .. } if node.is_empty() => list(&|pod| pod.host.is_none()),
        Request::ListLeaving { node, .. } => list(&|pod| pod.is_on(host_named(node))),
        Request::ListDetached { node } => list(&|pod| {
            node.as_ref().is_none_or(|node| node_of(pod) == *node)
                && pod.detached_at.is_some()
                && pod.deletion.is_none()
        }),
        Request::GetPod { pod } => {
            let pod = Some(&world.pods[pod_with(&pod.uid)].object).filter(|pod| pod.exists);
            let has_ended = pod.is_some_and(|pod| pod.is_finished);
            Reply::PodVersion { version: pod.map(|pod| pod.version.to_string()), has_ended }
        }
        Request::ReadDeployment((_, name)) => {
            let workload = workload_named(name);
            let view = DeploymentView {
                uid: name.clone(),
                read_at: stamp(sent_at),
                rolling: true,
                can_surge: true,
                quota_full: world.is_quota_full(workload),
                replicas: world.controllers[workload].replicas,
                ready: owned_and_ready(workload).count(),
                ready_elsewhere: false,
            };
            let view = Some(view).filter(|_| !world.controllers[workload].is_orphaned);
            let pods = || owned_and_ready(workload).filter(|_| view.is_some());
            let ready = pods().map(|pod| (pod.name.clone(), pod.ready_since.map(whole))).collect();
            Reply::Deployment { ready_on: pods().map(node_of).collect(), ready, view, waits_for: None }
        }
        Request::ReadClaim((_, name)) => Reply::Claim { single_writer: Some(true), volume: Some(name.clone()) },
        Request::ReadBudgetPods(budget) => Reply::Nodes(ready_of(workload_named(&budget.name)).map(node_of).collect()),
        Request::ReadPod((_, name)) => Reply::Pod(world.pods_where(|pod| pod.name == *name).first().map(|index| {
            let pod = &world.pods[*index].object;
            Box::new((node_of(pod), pod.version.to_string(), objects::pod_now(world, *index)))
        })),
        Request::ReadPeers(of) => Reply::Nodes(
            owned_and_ready(workload_named(&of.name)).filter(|it| it.name != of.name).map(node_of).collect(),
        ),
        Request::ReadNode(name) => {
            let host = Some(host_named(name)).filter(|host| world.hosts[*host].node.exists);
            Reply::Node(host.map(|host| Box::new(objects::node_now(world, host))))
        }
        Request::ListHolders => {
            let view = |(pod, created): (&usize, &Time)| Holder {
                namespace: NAMESPACE.into(),
                pod_uid: pod.to_string(),
                created: whole(*created),
            };
            // Kubernetes removes a holder with its pod.
            Reply::Holders(world.holders.iter().filter(|(pod, _)| world.pods[**pod].object.exists).map(view).collect())
        }
        Request::ListPlaceholders => Reply::Nodes(world.placeholders.iter().copied().map(node_name).collect()),
        Request::ReadBalancedServices(_) | Request::ReadLocalServices => {
            let balanced = (0..world.story.workloads.len()).filter(|it| world.story.workloads[*it].is_balanced);
            Reply::Services(balanced.map(|it| ServiceView::new(NAMESPACE.into(), objects::labels(it))).collect())
        }
        Request::ReadServicePods(service) => {
            Reply::Nodes(ready_of(workload_named(&service.selector["app"])).map(node_of).collect())
        }
        Request::ReadAttachments => {
            Reply::Attachments(world.attachments.iter().map(|(host, it)| (node_name(*host), it.clone())).collect())
        }
        Request::ReadBalancers => Reply::Balancers(world.story.seed.is_multiple_of(4)),
        other => panic!("nothing in a story calls for {other:?}"),
    }
}
