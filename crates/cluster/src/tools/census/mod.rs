//! Reads a whole cluster for `lifeboat check`, in a few lists. It changes nothing.

mod both;
mod needs;
mod volume_limits;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{PersistentVolume, PersistentVolumeClaim, PodSpec, ResourceQuota},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use lifeboat_core::{
    check::{Cluster, Host, Resident},
    pod::{DeploymentView, Facts, Key, Lookup, Workload},
    policy::Policy,
};
use serde::{Deserialize, de::DeserializeOwned};

use self::{both::Both, volume_limits::Mounts};
use crate::{
    execute::{lookups, replicators},
    kube::{Failure, Kube},
    objects::{Budget, Node, Pod, quota::quantity},
};

/// Up to this many objects of a kind are read one by one, and more with a list.
const FEW: usize = 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeRoom {
    status: Allocatable,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Allocatable {
    allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Deserialize)]
struct WholeSpec {
    spec: PodSpec,
}

/// Owners and volumes are read only for the pods of the nodes that `may_go`.
pub async fn take(kube: &Kube, policy: &Policy, may_go: impl Fn(&str) -> bool) -> Result<Cluster, Failure> {
    let (nodes, budgets) = (kube.all(), kube.all());
    let (hosts, budgets) = tokio::try_join!(
        kube.list(&nodes, ListParams::default(), |node| Some(host(node, policy))),
        kube.list(&budgets, ListParams::default(), |budget: Budget| Some(budget.into_view())),
    )?;
    let numbers: HashMap<_, _> = hosts.iter().map(|host| host.view.name.as_str()).zip(0..).collect();
    // One pod of each owner, to hold against the quotas.
    let (mut samples, mut leaving) = (HashMap::<Key, Pod>::new(), Vec::new());
    let (mut mounts, mut moves_volumes) = (Mounts::new(), false);
    let resident = |Both(pod, whole): Both<Pod, WholeSpec>| {
        let host = *numbers.get(pod.node_name())?;
        let view = Some(pod.view()).filter(|it| !it.finished)?;
        let resident = Resident {
            host,
            needs: needs::of(&whole.spec, &view.namespace),
            priority: whole.spec.priority.unwrap_or(0),
            started_in: pod.started_in(),
            local_data: needs::local_data(&whole.spec, pod.annotations()),
            view,
        };
        let (number, leaves) = (leaving.len(), may_go(pod.node_name()) && !resident.view.stays());
        leaving.push(leaves);
        for claim in volume_limits::claims(&resident.view.name, &whole.spec).collect::<BTreeSet<_>>() {
            mounts.entry((resident.view.namespace.clone(), claim)).or_default().push(number);
            moves_volumes |= leaves;
        }
        if let Some(owner) = resident.view.replicator().filter(|_| may_go(pod.node_name())) {
            samples.entry(owner).or_insert(pod);
        }
        Some(resident)
    };
    let running = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut pods = kube.list(&kube.all(), running, resident).await?;
    let leaving = pods.iter_mut().zip(leaving).filter_map(|(pod, leaves)| leaves.then_some(pod)).collect();
    let (deployments, single_writer) = tokio::try_join!(owners(kube, &samples), add_volumes(kube, leaving))?;
    let mut cluster = Cluster { hosts, pods, budgets, facts: Facts { deployments, single_writer } };
    if moves_volumes {
        volume_limits::add(kube, &mut cluster, &mounts).await?;
    }
    Ok(cluster)
}

fn host(Both(node, room): Both<Node, NodeRoom>, policy: &Policy) -> Host {
    let mut labels = node.labels().clone();
    labels.insert("metadata.name".to_owned(), node.name_any());
    let allocatable = room.status.allocatable.into_iter().map(|(name, it)| (name, quantity(&it.0))).collect();
    Host { view: node.into_view(policy), labels, allocatable }
}

async fn owners(kube: &Kube, samples: &HashMap<Key, Pod>) -> Result<HashMap<Key, Lookup<DeploymentView>>, Failure> {
    let Some(quotas) = allowed(kube.list(&kube.all::<ResourceQuota>(), ListParams::default(), Some).await)? else {
        return Ok(samples.keys().map(|key| (key.clone(), Lookup::Failed)).collect());
    };
    let mut quotas_in = HashMap::<_, Vec<_>>::new();
    for quota in quotas {
        quotas_in.entry(quota.namespace().unwrap_or_default()).or_default().push(quota);
    }
    let (deployments, others): (BTreeSet<_>, _) =
        samples.keys().cloned().partition(|key| Workload::of_replicator(key).is_none());
    let view = |key: &Key, found: Deployment| {
        replicators::deployment_view(found, &samples[key], quotas_in.get(&key.0).map_or(&[], Vec::as_slice))
    };
    let mut views = fetch(kube, deployments, |namespace| kube.within(namespace), view).await?;
    let other = async |key: &Key| Ok(replicators::read(kube, key).await?.map(|reading| reading.view(|_| false)));
    views.extend(lookups::read_all(others, Failure::is_forbidden_by_rbac, other).await?);
    Ok(views)
}

/// Adds to each pod what its volumes ask of a node, and returns whether only one node can write to each claim.
async fn add_volumes(kube: &Kube, pods: Vec<&mut Resident>) -> Result<HashMap<Key, Lookup<bool>>, Failure> {
    let keys = pods.iter().flat_map(|pod| pod.view.claim_keys()).collect();
    let spec = |_: &Key, claim: PersistentVolumeClaim| claim.spec;
    let claims = fetch(kube, keys, |namespace| kube.within(namespace), spec).await?;
    let volume_of = |claim: &Key| match &claims[claim] {
        Lookup::Found(spec) => Some((String::new(), spec.volume_name.clone()?)),
        Lookup::Missing | Lookup::Failed => None,
    };
    let whole = |_: &Key, volume: PersistentVolume| Some(volume);
    let volumes = fetch(kube, claims.keys().filter_map(volume_of).collect(), |_| kube.all(), whole).await?;
    for pod in pods {
        for claim in pod.view.claim_keys().collect::<Vec<_>>() {
            match volume_of(&claim).map(|key| &volumes[&key]) {
                Some(Lookup::Found(volume)) => needs::add_volume(pod, &claim.1, volume),
                Some(Lookup::Missing | Lookup::Failed) | None => {
                    pod.needs.unknown.push("a volume that could not be read")
                }
            }
        }
    }
    Ok(claims.iter().map(|(key, claim)| (key.clone(), claim.map(lookups::is_single_writer))).collect())
}

/// What `keep` makes of each of these objects. Someone who may not list them may still get them.
async fn fetch<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug, T>(
    kube: &Kube,
    keys: BTreeSet<Key>,
    within: impl Fn(&str) -> Api<K>,
    keep: impl Fn(&Key, K) -> Option<T>,
) -> Result<HashMap<Key, Lookup<T>>, Failure> {
    let wanted = |object: K| {
        let key = keys.get(&(object.namespace().unwrap_or_default(), object.name_any()))?;
        Some((key.clone(), Lookup::Found(keep(key, object)?)))
    };
    if keys.len() > FEW
        && let Some(found) = allowed(kube.list(&kube.all(), ListParams::default(), wanted).await)?
    {
        return Ok(keys.into_iter().map(|key| (key, Lookup::Missing)).chain(found).collect());
    }
    let get = async |key: &Key| Ok(kube.get(&within(&key.0), &key.1).await?.and_then(|it| keep(key, it)));
    lookups::read_all(keys, Failure::is_forbidden_by_rbac, get).await
}

/// `None` if the user lacks the right, which leaves something unjudged and is no error.
fn allowed<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_forbidden_by_rbac() => Ok(None),
        result => result.map(Some),
    }
}
