//! Reads which risks a workload's owners have accepted.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, ReplicaSet, StatefulSet},
        batch::v1::Job,
    },
};
use kube::{Resource, ResourceExt, core::PartialObjectMeta};
use lifeboat_api::names;
use lifeboat_core::{
    model::pod::Key,
    predict::{AcceptedRisks, Cluster, key_of},
};

use super::fetch;
use crate::kube::{Failure, Kube};

/// `workloads` are named as a prediction names them. An annotation on a workload's own object is read for the built-in
/// kinds, since to change its pods' template would restart them.
pub async fn read(
    kube: &Kube,
    cluster: &Cluster,
    workloads: &BTreeSet<&Key>,
) -> Result<BTreeMap<Key, AcceptedRisks>, Failure> {
    let (deployments, stateful_sets, replica_sets, jobs) = tokio::try_join!(
        of_kind::<Deployment>(kube, workloads),
        of_kind::<StatefulSet>(kube, workloads),
        of_kind::<ReplicaSet>(kube, workloads),
        of_kind::<Job>(kube, workloads),
    )?;
    let of_pods = cluster.pods.iter().filter_map(|pod| Some((pod.accepts.clone()?, key_of(&pod.view))));
    let of_pods = of_pods.filter(|(_, key)| workloads.contains(key)).map(|(text, key)| (key, text));
    let annotations: BTreeSet<_> =
        [deployments, stateful_sets, replica_sets, jobs].into_iter().flatten().chain(of_pods).collect();
    let mut accepted = BTreeMap::<_, AcceptedRisks>::new();
    for (key, text) in annotations {
        accepted.entry(key).or_default().add(&text);
    }
    Ok(accepted)
}

async fn of_kind<K>(kube: &Kube, workloads: &BTreeSet<&Key>) -> Result<Vec<(Key, String)>, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
{
    let prefix = format!("{}/", K::kind(&()));
    let keys = workloads
        .iter()
        .filter_map(|(namespace, label)| Some((namespace.clone(), label.strip_prefix(&prefix)?.to_owned())));
    let annotation = |object: PartialObjectMeta<K>| object.annotations().get(names::ACCEPT).cloned();
    let found = fetch(kube, keys.collect(), |namespace| kube.within(namespace), annotation).await?;
    Ok(found
        .into_iter()
        .filter_map(|((namespace, name), it)| Some(((namespace, format!("{prefix}{name}")), it.known()???)))
        .collect())
}
