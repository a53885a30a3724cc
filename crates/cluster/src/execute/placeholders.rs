//! Makes and removes placeholders: pods that do nothing, and that ask for the same room as a pod which cannot leave yet.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::{
        core::v1::{self as full, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim},
        scheduling::v1::PriorityClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    core::{DeserializeGuard, Status},
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_core::model::{pod::PodView, status::Phase};
use lifeboat_engine::RecordRef;
use serde_json::{Value, json};

use super::pods::on_node;
use crate::{
    config::Config,
    kube::{Failure, Kube},
    objects::{Pod, WholePod, resources::requests},
};

const WRITES_AT_ONCE: usize = 4;
/// That of the chart's class. It is assumed where the classes may not be read.
const USUAL_PRIORITY: i32 = -5;

/// The placeholders that one node is to have.
pub struct WantedPlaceholders<'a> {
    pub node: &'a str,
    pub is_cordoned: bool,
    pub record: Option<&'a RecordRef>,
    /// The UIDs of the pods that are to have one.
    pub pods: &'a BTreeSet<String>,
}

/// The placeholders of one namespace or of all, each with the node whose pod it stands for.
pub async fn list(kube: &Kube, namespace: Option<&str>, params: ListParams) -> Result<Vec<(String, Pod)>, Failure> {
    let api = namespace.map_or_else(|| kube.all(), |namespace| kube.within(namespace));
    let with_node = |pod: Pod| {
        let node = pod.annotations().get(names::PLACEHOLDER)?.clone();
        Some(pod).filter(|pod| pod.view().is_placeholder && pod.view().termination.is_none()).map(|pod| (node, pod))
    };
    kube.list(&api, params.labels(names::PLACEHOLDER), with_node).await
}

pub async fn delete(kube: &Kube, placeholder: &Pod) -> Result<(), Failure> {
    let preconditions = Preconditions { uid: placeholder.uid(), resource_version: None };
    let params = DeleteParams::default().grace_period(1).preconditions(preconditions);
    let api = kube.within::<Pod>(&placeholder.namespace().unwrap_or_default());
    match kube.write(api.delete(&placeholder.name_any(), &params)).await {
        Err(failure) if !failure.is_gone() => Err(failure),
        _ => Ok(()),
    }
}

/// Makes the missing placeholders and removes the surplus ones. If one write fails, the others are still made.
///
/// There are none while a pod needs room and could not take it from a placeholder. The failure then names that pod.
pub async fn set(kube: &Kube, config: &Config, wanted: WantedPlaceholders<'_>) -> Result<(), Failure> {
    let namespace = config.namespace.as_str();
    let mut missing: BTreeSet<_> = wanted.pods.iter().map(|uid| name(uid)).collect();
    let existing = list(kube, Some(namespace), ListParams::default()).await?;
    let are_any_kept = !missing.is_empty() || existing.iter().any(|(node, _)| node != wanted.node);
    let found = if are_any_kept { pod_that_cannot_preempt(kube, config, wanted.node).await } else { Ok(None) };
    let blocker = found.as_ref().ok().and_then(Option::as_ref);
    // Until this node's drain begins, its pods need no room, and other nodes would only make their placeholders again.
    let is_for_all = blocker.is_some_and(|pod| wanted.is_cordoned || pod.node != wanted.node);
    let is_surplus = |(node, pod): &(String, Pod)| match node == wanted.node {
        true => !missing.remove(&pod.name_any()) || blocker.is_some(),
        false => is_for_all,
    };
    let surplus: Vec<_> = existing.into_iter().filter(is_surplus).map(|(_, pod)| pod).collect();
    let deletions = stream::iter(surplus).map(|pod| async move { delete(kube, &pod).await });
    let mut results: Vec<_> = deletions.buffer_unordered(WRITES_AT_ONCE).collect().await;
    if let Some(pod) = found?.filter(|_| !wanted.pods.is_empty()) {
        let message = format!("{}/{} needs room, and could not take it from a placeholder", pod.namespace, pod.name);
        results.push(Err(Failure::Refused(Status::failure(&message, "Conflict").with_code(409).boxed())));
    } else if let Some(record) = wanted.record.filter(|_| !missing.is_empty()) {
        let lacks_one = |pod: full::Pod| missing.contains(&name(&pod.uid()?)).then_some(pod);
        let (originals, wanted) = (kube.list(&kube.all(), on_node(wanted.node).match_any(), lacks_one).await?, &wanted);
        let creations = stream::iter(originals).map(|original| async move {
            let manifest = manifest(&original, node_terms(kube, &original).await?, record, wanted, config);
            let placeholder =
                serde_json::from_value(manifest).map_err(|error| Failure::Unreachable(error.to_string()))?;
            match kube.write(kube.within::<full::Pod>(namespace).create(&PostParams::default(), &placeholder)).await {
                Err(failure) if !failure.is_already_there() => Err(failure),
                _ => Ok(()),
            }
        });
        results.extend(creations.buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await);
    }
    results.into_iter().collect()
}

/// A pod that waits for a node, or is to leave this node or one that is being drained, and that the scheduler would not
/// let push a placeholder aside.
async fn pod_that_cannot_preempt(kube: &Kube, config: &Config, node: &str) -> Result<Option<PodView>, Failure> {
    let classes = kube.read_if_allowed(kube.all::<PriorityClass>().list(&ListParams::default().match_any())).await?;
    let is_ours = |class: &&PriorityClass| class.name_any() == config.placeholder_priority_class;
    let ours = classes.iter().flatten().find(is_ours).map_or(USUAL_PRIORITY, |class| class.value);
    let cannot_preempt = |priority: i32, policy: Option<&str>| priority <= ours || policy == Some("Never");
    // Most clusters have no class that could give a pod such a priority, and then no pod has to be read.
    let could_give = |class: &PriorityClass| cannot_preempt(class.value, class.preemption_policy.as_deref());
    if classes.is_some_and(|all| !cannot_preempt(0, None) && !all.iter().filter(|it| !is_ours(it)).any(could_give)) {
        return Ok(None);
    }
    let draining = |record: DeserializeGuard<NodeDrain>| {
        let record = record.0.ok().filter(|it| !it.spec.dry_run && it.spec.node_name != node)?;
        let phase = record.status.and_then(|status| status.phase);
        matches!(phase, None | Some(Phase::Draining)).then_some(record.spec.node_name)
    };
    let open = ListParams::default().labels(&format!("!{}", names::FINISHED));
    let others = kube.list_quickly(&kube.all(), open, draining).await?;
    let needs_room = |whole: WholePod| {
        let (pod, spec) = whole.split().ok()?;
        let is_gated = spec.scheduling_gates.is_some_and(|gates| !gates.is_empty());
        let is_weak = cannot_preempt(spec.priority.unwrap_or(0), spec.preemption_policy.as_deref());
        Some(pod.view()).filter(|it| is_weak && !is_gated && it.workload.is_some() && !it.stays() && !it.is_placeholder)
    };
    // The empty name selects the pods that have no node yet.
    for name in ["", node].into_iter().chain(others.iter().map(String::as_str)) {
        if let Some(pod) = kube.list_quickly(&kube.all(), on_node(name), needs_room).await?.pop() {
            return Ok(Some(pod));
        }
    }
    Ok(None)
}

/// A later leader arrives at the same name, and so makes no second one.
fn name(original_uid: &str) -> String {
    format!("placeholder-{original_uid}")
}

/// It has none of the original's labels, volumes or rights.
fn manifest(
    original: &full::Pod,
    node_terms: Vec<NodeSelectorTerm>,
    record: &RecordRef,
    wanted: &WantedPlaceholders,
    config: &Config,
) -> Value {
    let spec = original.spec.clone().unwrap_or_default();
    let in_thousandths = |(name, amount): (String, f64)| (name, Quantity(format!("{:.0}m", amount * 1000.0)));
    let requests: BTreeMap<_, _> = requests(&spec).into_iter().map(in_thousandths).collect();
    // Only these three may be asked for without a limit.
    let limits = requests.iter().filter(|(name, _)| !["cpu", "memory", "ephemeral-storage"].contains(&name.as_str()));
    let preferred = spec.affinity.and_then(|it| it.node_affinity?.preferred_during_scheduling_ignored_during_execution);
    // Room on the node that is about to be drained is of no use. Karpenter passes over a pod that names a node.
    let away = (!wanted.is_cordoned && !original.labels().is_empty()).then(|| {
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
            "topologyKey": "kubernetes.io/hostname",
            "namespaces": [original.namespace()],
            "labelSelector": {"matchLabels": original.labels()},
        }]})
    });
    let required = (!node_terms.is_empty()).then(|| json!({"nodeSelectorTerms": node_terms}));
    json!({
        "metadata": {
            "name": name(&original.uid().unwrap_or_default()),
            "labels": {names::PLACEHOLDER: "true"},
            "annotations": {
                names::PLACEHOLDER: wanted.node,
                "kubernetes.io/description": format!("keeps room for {}/{}", original.namespace().unwrap_or_default(), original.name_any()),
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            },
            // The record is its controller, since `kubectl drain` refuses a pod that has none.
            "ownerReferences": [{
                "apiVersion": "lifeboat.sh/v1alpha1", "kind": "NodeDrain", "name": record.name, "uid": record.uid, "controller": true,
            }],
        },
        "spec": {
            "priorityClassName": config.placeholder_priority_class,
            "nodeSelector": spec.node_selector,
            "tolerations": spec.tolerations,
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": required,
                    "preferredDuringSchedulingIgnoredDuringExecution": preferred,
                },
                "podAntiAffinity": away,
            },
            "terminationGracePeriodSeconds": 1,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "placeholder",
                "image": config.placeholder_image,
                "resources": {"requests": requests, "limits": limits.collect::<BTreeMap<_, _>>()},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

/// The nodes that suit both the pod and its volumes. Any one of the terms will do.
async fn node_terms(kube: &Kube, pod: &full::Pod) -> Result<Vec<NodeSelectorTerm>, Failure> {
    let spec = pod.spec.clone().unwrap_or_default();
    let own = spec.affinity.and_then(|it| it.node_affinity?.required_during_scheduling_ignored_during_execution);
    let mut terms = own.map(|it| it.node_selector_terms).unwrap_or_default();
    let (claims, volumes) = (kube.within::<PersistentVolumeClaim>(&pod.namespace().unwrap_or_default()), kube.all());
    for source in spec.volumes.into_iter().flatten().filter_map(|volume| volume.persistent_volume_claim) {
        let Some(name) = kube.get(&claims, &source.claim_name).await?.and_then(|it| it.spec?.volume_name) else {
            continue;
        };
        let volume: Option<PersistentVolume> = kube.get(&volumes, &name).await?;
        let Some(required) = volume.and_then(|it| it.spec?.node_affinity?.required) else { continue };
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        let pairs = terms.iter().flat_map(|own| required.node_selector_terms.iter().map(move |other| both(own, other)));
        terms = pairs.collect();
    }
    Ok(terms)
}

fn both(one: &NodeSelectorTerm, other: &NodeSelectorTerm) -> NodeSelectorTerm {
    let join =
        |one: &Option<Vec<_>>, other: &Option<Vec<_>>| one.iter().chain(other).cloned().reduce(|a, b| [a, b].concat());
    NodeSelectorTerm {
        match_expressions: join(&one.match_expressions, &other.match_expressions),
        match_fields: join(&one.match_fields, &other.match_fields),
    }
}
