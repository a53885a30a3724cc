//! Makes and removes placeholders: pods that do nothing, and that ask for the same room as a pod which cannot leave yet.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{self as full, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};
use lifeboat_api::names;
use lifeboat_engine::RecordRef;
use serde_json::{Value, json};

use super::pods::on_node;
use crate::{
    config::Config,
    kube::{Failure, Kube},
    objects::{Pod, resources::requests},
};

const WRITES_AT_ONCE: usize = 4;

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
pub async fn set(kube: &Kube, config: &Config, wanted: WantedPlaceholders<'_>) -> Result<(), Failure> {
    let namespace = config.namespace.as_str();
    let mut missing: BTreeSet<_> = wanted.pods.iter().map(|uid| name(uid)).collect();
    let existing =
        list(kube, Some(namespace), ListParams::default()).await?.into_iter().filter(|(node, _)| node == wanted.node);
    let surplus: Vec<_> = existing.map(|(_, pod)| pod).filter(|pod| !missing.remove(&pod.name_any())).collect();
    let deletions = stream::iter(surplus).map(|pod| async move { delete(kube, &pod).await });
    let mut results: Vec<_> = deletions.buffer_unordered(WRITES_AT_ONCE).collect().await;
    if let Some(record) = wanted.record.filter(|_| !missing.is_empty()) {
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
