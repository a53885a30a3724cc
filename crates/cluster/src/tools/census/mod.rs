//! Reads a whole cluster for `check` and `drain --dry-run`, in a few lists. It changes nothing.

pub mod annotations;
mod balancers;
mod devices;
mod needs;
mod volume_limits;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{PersistentVolume, PersistentVolumeClaim, ResourceQuota},
    },
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use lifeboat_api::names;
use lifeboat_core::{
    model::{
        node::{NodeView, Truth},
        pod::Key,
        reads::{Answer, ClaimView, QuotaView, Read, Value},
        workload::{Size, WorkloadRef, WorkloadState},
    },
    policy::Policy,
    predict::{Cluster, Host, PlacedPod},
};
use serde::de::DeserializeOwned;

use self::volume_limits::Mounts;
use crate::{
    execute::{
        owners::WorkloadSpec,
        reads::claim_view,
        workloads::{self, Workload},
    },
    kube::{Failure, Kube},
    objects::{Budget, Node, Pod, WholePod, job, quota},
};

/// Up to this many objects of a kind are read one by one, and more with a list.
const FEW: usize = 20;
const READS_AT_ONCE: usize = 8;
/// A user who lacks a right gets a prediction all the same, which says what it could not judge.
const FORBIDDEN: &str = "you may not read it";

/// Owners and volumes are read only for the pods of the nodes that `may_go`. With `only`, nothing is read outside that
/// namespace, for a user who may see no more.
pub async fn take(
    kube: &Kube,
    policy: &Policy,
    only: Option<&str>,
    may_go: impl Fn(&str) -> bool,
) -> Result<Cluster, Failure> {
    let budgets = within(kube, only);
    let (hosts, budgets) = tokio::try_join!(
        hosts(kube, policy, only),
        kube.list(&budgets, ListParams::default(), |budget: Budget| Some(budget.into_view())),
    )?;
    let numbers: HashMap<_, _> = hosts.iter().map(|host| host.view.name.as_str()).zip(0..).collect();
    // One pod of each owner, to hold against the quotas.
    let (mut samples, mut leaving) = (BTreeMap::<WorkloadRef, Pod>::new(), Vec::new());
    let (mut mounts, mut moves_volumes) = (Mounts::new(), false);
    let placed = |whole: WholePod| {
        let (pod, spec) = match whole.split() {
            Ok(parts) => parts,
            Err(error) => return Some(Err(Failure::from(kube::Error::SerdeError(error)))),
        };
        let host = *numbers.get(pod.node_name())?;
        let view = Some(pod.view()).filter(|it| !it.finished)?;
        let mut needs = needs::of(&spec, &view.namespace, &view.labels);
        needs.unknown.extend(pod.is_in_a_group().then_some("a scheduling group"));
        let placed = PlacedPod {
            host,
            needs,
            accepts: pod.annotations().get(names::ACCEPT).cloned(),
            priority: spec.priority.unwrap_or(0),
            started_in: pod.started_in(),
            local_data: needs::local_data(&spec, pod.annotations()),
            view,
            ..PlacedPod::default()
        };
        let (number, leaves) = (leaving.len(), may_go(pod.node_name()) && !placed.view.stays());
        leaving.push(leaves);
        for claim in volume_limits::claims(&placed.view.name, &spec).collect::<BTreeSet<_>>() {
            mounts.entry((placed.view.namespace.clone(), claim)).or_default().push(number);
            moves_volumes |= leaves;
        }
        if let Some(owner) = placed.view.replicator().filter(|_| may_go(pod.node_name())) {
            samples.entry(owner).or_insert(pod);
        }
        Some(Ok(placed))
    };
    let running = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut pods = kube.list(&within(kube, only), running, placed).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let leaving: Vec<_> = pods.iter_mut().zip(leaving).filter_map(|(pod, leaves)| leaves.then_some(pod)).collect();
    let job_of = |pod: &&mut PlacedPod| {
        Some((pod.view.namespace.clone(), pod.view.workload.as_ref().filter(|owner| owner.kind == "Job")?.name.clone()))
    };
    let jobs = fetch(kube, leaving.iter().filter_map(job_of).collect(), |namespace| kube.within(namespace), job::view);
    let (workloads, quotas, claims, jobs) =
        tokio::try_join!(replicators(kube, &samples), quotas(kube, only, &samples), add_volumes(kube, leaving), jobs)?;
    let jobs = jobs.into_iter().map(|(key, it)| (Read::Job(key), it.map(Value::Job)));
    let workloads = workloads.into_iter().map(|(key, it)| (Read::Workload(key), it.map(Value::Workload)));
    let claims = claims.into_iter().map(|(key, it)| (Read::Claim(key), it.map(Value::Claim)));
    let answers = workloads.chain(claims).chain(quotas).chain(jobs).collect();
    let mut cluster = Cluster { hosts, pods, budgets, answers, is_one_namespace: only.is_some() };
    balancers::add(kube, &mut cluster, only, may_go).await?;
    if only.is_none() {
        devices::add(kube, &mut cluster).await?;
    }
    if moves_volumes && only.is_none() {
        volume_limits::add(kube, &mut cluster, &mounts).await?;
    }
    Ok(cluster)
}

/// The workloads that keep a pod running on each of these nodes, as the controller would read them for a turn.
pub async fn workloads_by_node(
    kube: &Kube,
    cluster: &Cluster,
    nodes: &BTreeSet<&str>,
) -> Result<BTreeMap<String, Vec<(WorkloadRef, WorkloadState)>>, Failure> {
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    for PlacedPod { view, .. } in &cluster.pods {
        if nodes.contains(&*view.node) && !view.stays() && view.termination.is_none() {
            keys.entry(view.node.clone()).or_default().extend(view.service_workload());
        }
    }
    let all = BTreeMap::from_iter(workloads::read_all(kube, keys.values().flatten().cloned().collect()).await?);
    let with_state = |key: WorkloadRef| (key.clone(), all[&key].clone());
    Ok(keys.into_iter().map(|(node, own)| (node, own.into_iter().map(with_state).collect())).collect())
}

fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(kube: &Kube, only: Option<&str>) -> Api<K> {
    only.map_or_else(|| kube.all(), |namespace| kube.within(namespace))
}

async fn hosts(kube: &Kube, policy: &Policy, only: Option<&str>) -> Result<Vec<Host>, Failure> {
    let Some(namespace) = only else {
        return kube.list(&kube.all(), ListParams::default(), |node| Some(host(node, policy))).await;
    };
    let node_of = |pod: Pod| Some(pod.node_name().to_owned()).filter(|name| !name.is_empty());
    let names = BTreeSet::from_iter(kube.list(&kube.within(namespace), ListParams::default(), node_of).await?);
    let supposed = |name| {
        let mut view = NodeView { name, ..NodeView::default() };
        view.ready.status = Truth::True;
        Host { view, ..Host::default() }
    };
    Ok(names.into_iter().map(supposed).collect())
}

fn host(node: Node, policy: &Policy) -> Host {
    let mut labels = node.labels().clone();
    labels.insert("metadata.name".to_owned(), node.name_any());
    Host { labels: labels.into(), allocatable: node.allocatable(), view: node.into_view(policy) }
}

/// The workloads that could start a replacement. `samples` has one pod of each.
async fn replicators(
    kube: &Kube,
    samples: &BTreeMap<WorkloadRef, Pod>,
) -> Result<Vec<(WorkloadRef, Answer<WorkloadState>)>, Failure> {
    let name = |key: &WorkloadRef| (key.namespace.clone(), key.name.clone());
    let (deployments, others): (BTreeSet<_>, _) = samples.keys().cloned().partition(WorkloadRef::is_deployment);
    let spec = |found: Deployment| WorkloadSpec::of(Some(found), WorkloadSpec::of_deployment);
    let specs = fetch(kube, deployments.iter().map(name).collect(), |namespace| kube.within(namespace), spec).await?;
    let deleted = WorkloadSpec { size: Size::Deleted, ..WorkloadSpec::default() };
    let with_state = |key: WorkloadRef| {
        let state = |spec: &Option<WorkloadSpec>| {
            let mut workload = Workload::without_pods(&key, spec.as_ref().unwrap_or(&deleted).clone());
            workload.see(&samples[&key]);
            workload.state()
        };
        let state = specs[&name(&key)].as_ref().map(state);
        (key, state)
    };
    let others = read_each(others, async |key| workloads::read(kube, key).await).await?;
    Ok(deployments.into_iter().map(with_state).chain(others).collect())
}

/// What the quotas have left in the namespaces of these workloads.
async fn quotas(
    kube: &Kube,
    only: Option<&str>,
    samples: &BTreeMap<WorkloadRef, Pod>,
) -> Result<Vec<(Read, Answer<Value>)>, Failure> {
    let mut by_namespace: BTreeMap<_, _> = samples.keys().map(|key| (key.namespace.clone(), Vec::new())).collect();
    let add = |quota: ResourceQuota| by_namespace.get_mut(&quota.namespace()?).map(|quotas| quotas.push(quota));
    let is_known = allowed(kube.list(&within(kube, only), ListParams::default(), add).await)?.is_some();
    let left = |quotas: &[ResourceQuota]| match is_known {
        true => Answer::Known(Value::QuotaLeft(QuotaView { read_at: Kube::now(), left: quota::left_of(quotas) })),
        false => Answer::Failed(FORBIDDEN.into()),
    };
    Ok(by_namespace.into_iter().map(|(namespace, quotas)| (Read::QuotaLeft(namespace), left(&quotas))).collect())
}

/// Adds to each pod what its volumes ask of a node, and returns the claims.
async fn add_volumes(kube: &Kube, pods: Vec<&mut PlacedPod>) -> Result<Fetched<ClaimView>, Failure> {
    let keys = pods.iter().flat_map(|pod| pod.view.claim_keys()).collect();
    let view = |claim: PersistentVolumeClaim| claim_view(claim.spec.unwrap_or_default());
    let claims = fetch(kube, keys, |namespace| kube.within(namespace), view).await?;
    let volume_of = |claim: &Key| Some((String::new(), claims[claim].as_ref().known()?.as_ref()?.volume.clone()?));
    let whole = |volume: PersistentVolume| volume;
    let volumes = fetch(kube, claims.keys().filter_map(volume_of).collect(), |_| kube.all(), whole).await?;
    for pod in pods {
        for claim in pod.view.claim_keys().collect::<Vec<_>>() {
            match volume_of(&claim).and_then(|key| volumes[&key].as_ref().known()?.as_ref()) {
                Some(volume) => needs::add_volume(pod, &claim.1, volume),
                None => pod.needs.unknown.push("a volume that could not be read"),
            }
        }
    }
    Ok(claims)
}

/// By key, with `None` for an object that does not exist.
type Fetched<T> = BTreeMap<Key, Answer<Option<T>>>;

/// What `keep` makes of each of these objects. Someone who may not list them may still get them.
async fn fetch<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug, T>(
    kube: &Kube,
    keys: BTreeSet<Key>,
    within: impl Fn(&str) -> Api<K>,
    keep: impl Fn(K) -> T,
) -> Result<Fetched<T>, Failure> {
    let wanted = |object: K| {
        let key = keys.get(&(object.namespace().unwrap_or_default(), object.name_any()))?;
        Some((key.clone(), Answer::Known(Some(keep(object)))))
    };
    if keys.len() > FEW
        && let Some(found) = allowed(kube.list(&kube.all(), ListParams::default(), wanted).await)?
    {
        return Ok(keys.into_iter().map(|key| (key, Answer::Known(None))).chain(found).collect());
    }
    read_each(keys, async |key: &Key| Ok(kube.get(&within(&key.0), &key.1).await?.map(&keep))).await
}

async fn read_each<K: Ord, T>(
    keys: BTreeSet<K>,
    read: impl AsyncFn(&K) -> Result<T, Failure>,
) -> Result<BTreeMap<K, Answer<T>>, Failure> {
    let read = &read;
    let look_up = |key| async move {
        let found = allowed(read(&key).await)?;
        Ok((key, found.map_or_else(|| Answer::Failed(FORBIDDEN.into()), Answer::Known)))
    };
    stream::iter(keys).map(look_up).buffer_unordered(READS_AT_ONCE).try_collect().await
}

/// `None` if the user lacks the right, which leaves something unjudged and is no error.
fn allowed<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_forbidden_by_rbac() => Ok(None),
        result => result.map(Some),
    }
}
