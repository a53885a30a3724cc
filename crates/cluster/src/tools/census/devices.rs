//! A DRA driver can serve an extended resource, such as `nvidia.com/gpu`, which its nodes then do not list. How many such
//! devices a node has left is not modelled, so a pod that asks for one is neither sure of room nor denied it.

use std::collections::BTreeSet;

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use lifeboat_core::predict::Cluster;

use super::allowed;
use crate::kube::{Failure, Kube};

/// Every DeviceClass can be asked for under this prefix.
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io/";

pub async fn add(kube: &Kube, cluster: &mut Cluster) -> Result<(), Failure> {
    if cluster.pods.iter().any(|pod| pod.needs.requests.keys().any(|name| name.contains('/'))) {
        leave_in_doubt(cluster, named_by_classes(kube).await?);
    }
    Ok(())
}

async fn named_by_classes(kube: &Kube) -> Result<BTreeSet<String>, Failure> {
    let kind = GroupVersionKind::gvk("resource.k8s.io", "v1", "DeviceClass");
    let classes =
        Api::<DynamicObject>::all_with(kube.client(), &ApiResource::from_gvk_with_plural(&kind, "deviceclasses"));
    let name = |class: DynamicObject| Some(class.data["spec"]["extendedResourceName"].as_str()?.to_owned());
    match allowed(kube.list(&classes, ListParams::default(), name).await) {
        // Kubernetes has had this version since 1.34.
        Err(failure) if failure.is_not_found() => Ok(BTreeSet::new()),
        listed => Ok(listed?.into_iter().flatten().collect()),
    }
}

/// A pod that runs on a node which lacks its resource shows the same as a class does, to someone who may not list those.
fn leave_in_doubt(cluster: &mut Cluster, mut served: BTreeSet<String>) {
    for pod in &cluster.pods {
        let is_unlisted = |name: &String| !cluster.hosts[pod.host].allocatable.contains_key(name);
        let asked = pod.needs.requests.iter().filter(|(name, amount)| name.contains('/') && **amount > 0.0);
        served.extend(asked.map(|(name, _)| name).filter(|it| it.starts_with(BY_CLASS) || is_unlisted(it)).cloned());
    }
    for host in &mut cluster.hosts {
        for name in &served {
            if host.allocatable.get(name).is_none_or(|amount| *amount <= 0.0) {
                host.allocatable.insert(name.clone(), f64::INFINITY);
            }
        }
    }
    for needs in cluster.pods.iter_mut().map(|pod| &mut pod.needs) {
        if needs.requests.iter().any(|(name, amount)| served.contains(name) && *amount > 0.0) {
            needs.unknown.push("a device that a DRA driver may serve");
        }
    }
}
