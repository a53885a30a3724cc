//! Finds the load balancers in front of the pods that may leave.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::PodTemplateSpec,
};
use lifeboat_core::{
    model::{
        pod::{Key, ServiceView},
        reads::{Answer, Read, Value},
    },
    predict::{Cluster, PlacedPod, needs_a_sleep},
};

use super::fetch;
use crate::{
    execute::services,
    kube::{Failure, Kube},
};

pub async fn add(
    kube: &Kube,
    cluster: &mut Cluster,
    only: Option<&str>,
    may_go: impl Fn(&str) -> bool,
) -> Result<(), Failure> {
    let mut pods: Vec<_> =
        cluster.pods.iter_mut().filter(|pod| may_go(&pod.view.node) && pod.is_moved_by_a_drain()).collect();
    let mut by_namespace: BTreeMap<_, Vec<ServiceView>> =
        pods.iter().map(|pod| (pod.view.namespace.clone(), Vec::new())).collect();
    for service in services::selecting(kube, only).await? {
        by_namespace.entry(service.namespace.clone()).or_default().push(service);
    }
    for pod in &mut pods {
        let balanced = by_namespace[&pod.view.namespace].iter().filter(|service| service.balancer.is_some());
        pod.balancer =
            balanced.filter(|service| service.selects(&pod.view)).filter_map(|service| service.balancer).max();
    }
    pods.retain(|pod| pod.balancer.is_some_and(|balancer| needs_a_sleep(&pod.view, balancer)));
    let owners = |kind| pods.iter().filter_map(|pod| owner_of_kind(pod, kind)).collect();
    let (deployments, stateful_sets) = tokio::try_join!(
        fetch(
            kube,
            owners("Deployment"),
            |it| kube.within(it),
            |it: Deployment| containers(it.spec.map(|it| it.template))
        ),
        fetch(
            kube,
            owners("StatefulSet"),
            |it| kube.within(it),
            |it: StatefulSet| containers(it.spec.map(|it| it.template))
        ),
    )?;
    for (kind, templates) in [("Deployment", deployments), ("StatefulSet", stateful_sets)] {
        for pod in &mut pods {
            if let Some(Answer::Known(Some(names))) = owner_of_kind(pod, kind).and_then(|key| templates.get(&key)) {
                pod.template_containers.clone_from(names);
            }
        }
    }
    let answer = |(namespace, services)| (Read::Services(namespace), Answer::Known(Value::Services(services)));
    cluster.answers.extend(by_namespace.into_iter().map(answer));
    Ok(())
}

/// An operator's own kind may share its name with a built-in one.
fn owner_of_kind(pod: &PlacedPod, kind: &str) -> Option<Key> {
    let owner = pod.view.workload.as_ref().filter(|owner| owner.kind == kind && owner.api_version == "apps/v1")?;
    Some((pod.view.namespace.clone(), owner.name.clone()))
}

fn containers(template: Option<PodTemplateSpec>) -> Vec<String> {
    template.and_then(|it| it.spec).into_iter().flat_map(|spec| spec.containers).map(|it| it.name).collect()
}
