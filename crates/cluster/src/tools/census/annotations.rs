//! Reads the annotations by which a workload's owners accept risks, and finds those that belong on its pods.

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

/// Each names a workload as a prediction does.
pub struct Annotations {
    pub accepted: BTreeMap<Key, AcceptedRisks>,
    /// An annotation that is on the workload's own object, where it does nothing.
    pub misplaced: Vec<(Key, &'static str)>,
}

/// `workloads` are named as a prediction names them. An annotation on a workload's own object is read for the built-in
/// kinds, since to change its pods' template would restart them.
pub async fn read(kube: &Kube, cluster: &Cluster, workloads: &BTreeSet<&Key>) -> Result<Annotations, Failure> {
    let (deployments, stateful_sets, replica_sets, jobs) = tokio::try_join!(
        of_kind::<Deployment>(kube, workloads),
        of_kind::<StatefulSet>(kube, workloads),
        of_kind::<ReplicaSet>(kube, workloads),
        of_kind::<Job>(kube, workloads),
    )?;
    let of_pods = cluster.pods.iter().filter_map(|pod| Some((pod.accepts.clone()?, key_of(&pod.view))));
    let of_pods = of_pods.filter(|(_, key)| workloads.contains(key)).map(|(text, key)| (key, text));
    let (mut annotations, mut misplaced) = (of_pods.collect::<BTreeSet<_>>(), Vec::new());
    for (key, (accepts, for_pods)) in [deployments, stateful_sets, replica_sets, jobs].into_iter().flatten() {
        annotations.extend(accepts.map(|text| (key.clone(), text)));
        misplaced.extend(for_pods.map(|annotation| (key, annotation)));
    }
    let mut accepted = BTreeMap::<_, AcceptedRisks>::new();
    for (key, text) in annotations {
        accepted.entry(key).or_default().add(&text);
    }
    Ok(Annotations { accepted, misplaced })
}

/// What a workload accepts, and one of its annotations that is for pods.
type Found = (Option<String>, Option<&'static str>);

async fn of_kind<K>(kube: &Kube, workloads: &BTreeSet<&Key>) -> Result<Vec<(Key, Found)>, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
{
    let prefix = format!("{}/", K::kind(&()));
    let keys = workloads
        .iter()
        .filter_map(|(namespace, label)| Some((namespace.clone(), label.strip_prefix(&prefix)?.to_owned())));
    let annotation = |object: PartialObjectMeta<K>| {
        let for_pods = names::POD_SETTINGS.into_iter().find(|key| object.annotations().contains_key(*key));
        (object.annotations().get(names::ACCEPT).cloned(), for_pods)
    };
    let found = fetch(kube, keys.collect(), |namespace| kube.within(namespace), annotation).await?;
    Ok(found
        .into_iter()
        .filter_map(|((namespace, name), it)| Some(((namespace, format!("{prefix}{name}")), it.known()??)))
        .collect())
}
