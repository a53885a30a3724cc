//! What a pod's spec and its volumes ask of a node, and what the pod keeps on one.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    self as full, NodeSelector, NodeSelectorRequirement, PersistentVolume, PodAffinityTerm, PodSpec, Volume,
};
use kube::ResourceExt;
use lifeboat_core::{
    model::{
        labels::Labels,
        selector::{Operator, Requirement, Selector},
    },
    predict::{AntiAffinityTerm, PlacedPod, PodNeeds, Spread, ToleratedValue, Toleration},
};

use crate::objects::{self, resources::requests};

/// Cluster Autoscaler's annotations, by which many pods already say that their local data may be lost.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn of(spec: &PodSpec, namespace: &str, labels: &Labels) -> PodNeeds {
    let mut requests = requests(spec);
    requests.insert("pods".to_owned(), 1.0);
    let by_labels = |match_labels| vec![Selector { match_labels, ..Selector::default() }];
    let mut nodes = Vec::from_iter(spec.node_selector.clone().map(Labels::from).map(by_labels));
    let mut unknown = Vec::new();
    let affinity = spec.affinity.clone().unwrap_or_default();
    if let Some(required) = affinity.node_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution)
    {
        nodes.push(any_of(&required, &mut unknown));
    }
    let apart = affinity.pod_anti_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
    let anti_affinity = apart.into_iter().flatten().filter_map(|term| anti_affinity_term(term, namespace)).collect();

    let together = affinity.pod_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
    let mut ports = containers(spec).flat_map(|container| container.ports.iter().flatten());
    let not_modelled = [
        (together.is_some_and(|terms| !terms.is_empty()), "a required pod affinity"),
        (ports.any(|port| port.host_port.is_some_and(|port| port > 0)), "a host port"),
        (spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()), "a resource claim"),
        (spec.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler"), "a scheduler of its own"),
    ];
    unknown.extend(not_modelled.into_iter().filter_map(|(has, what)| has.then_some(what)));
    PodNeeds {
        requests,
        nodes,
        volumes: Vec::new(),
        tolerations: spec.tolerations.iter().flatten().map(toleration).collect(),
        anti_affinity,
        spreads: spec.topology_spread_constraints.iter().flatten().filter_map(|it| strict_spread(it, labels)).collect(),
        never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
        unknown,
    }
}

pub fn add_volume(pod: &mut PlacedPod, claim: &str, volume: &PersistentVolume) {
    let Some(spec) = &volume.spec else { return };
    if let Some(required) = spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()) {
        pod.needs.volumes.push(any_of(required, &mut pod.needs.unknown));
    }
    // A volume from before CSI names its zones in a label.
    if let Some(zones) = volume.labels().get(ZONE) {
        let values = zones.split("__").map(str::to_owned).collect();
        let match_expressions = vec![Requirement { key: ZONE.to_owned(), operator: Operator::In, values }];
        pod.needs.volumes.push(vec![Selector { match_expressions, ..Selector::default() }]);
    }
    if spec.local.is_some() || spec.host_path.is_some() {
        pod.local_data.push(format!("the local volume of claim {claim}"));
    }
}

/// The volumes on the node's own disk that the pod can write to, unless it says that they may be lost.
pub fn local_data(spec: &PodSpec, annotations: &BTreeMap<String, String>) -> Vec<String> {
    let says = |key, word: &str| annotations.get(key).is_some_and(|all| all.split(',').any(|it| it.trim() == word));
    let describe = |Volume { name, empty_dir, host_path, .. }: &Volume| {
        let mut mounts = containers(spec).flat_map(|container| container.volume_mounts.iter().flatten());
        let is_written = mounts.any(|mount| mount.name == *name && mount.read_only != Some(true));
        let kind = match (empty_dir, host_path) {
            (Some(it), _) if it.medium.as_ref().is_none_or(String::is_empty) => "emptyDir",
            (_, Some(it)) if !matches!(it.type_.as_deref(), Some("Socket" | "CharDevice")) => "hostPath",
            _ => return None,
        };
        (is_written && !says(SAFE_TO_EVICT, "true") && !says(SAFE_VOLUMES, name)).then(|| format!("{kind} {name}"))
    };
    spec.volumes.iter().flatten().filter_map(describe).collect()
}

/// Those that run for as long as the pod does. What only an init container writes, it writes again on the next node.
fn containers(spec: &PodSpec) -> impl Iterator<Item = &full::Container> {
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    spec.containers.iter().chain(sidecars)
}

fn toleration(it: &full::Toleration) -> Toleration {
    let text = it.value.clone().unwrap_or_default();
    let value = match (it.operator.as_deref(), text.parse()) {
        (Some("Exists"), _) => ToleratedValue::Any,
        (Some("Gt"), Ok(number)) => ToleratedValue::Above(number),
        (Some("Lt"), Ok(number)) => ToleratedValue::Below(number),
        _ => ToleratedValue::Equal(text),
    };
    Toleration { key: it.key.clone().unwrap_or_default(), value, effect: it.effect.clone().unwrap_or_default() }
}

/// Namespaces are not read, so a term that selects some by their labels is taken to cover them all.
fn anti_affinity_term(term: PodAffinityTerm, own_namespace: &str) -> Option<AntiAffinityTerm> {
    let namespaces = match (term.namespace_selector, term.namespaces) {
        (Some(_), _) => Vec::new(),
        (None, Some(listed)) if !listed.is_empty() => listed,
        (None, _) => vec![own_namespace.to_owned()],
    };
    let selector = objects::selector(term.label_selector?);
    Some(AntiAffinityTerm { topology_key: term.topology_key, namespaces, selector })
}

/// A constraint without a selector counts no pod.
fn strict_spread(it: &full::TopologySpreadConstraint, labels: &Labels) -> Option<Spread> {
    let mut selector =
        objects::selector(it.label_selector.clone().filter(|_| it.when_unsatisfiable == "DoNotSchedule")?);
    let own = it.match_label_keys.iter().flatten().filter_map(|key| Some((key.as_str(), labels.get(key)?)));
    selector.match_labels = selector.match_labels.iter().chain(own).collect();
    let count = |number: i32| usize::try_from(number).unwrap_or(1);
    Some(Spread {
        topology_key: it.topology_key.clone(),
        selector,
        max_skew: count(it.max_skew),
        min_domains: count(it.min_domains.unwrap_or(1)),
        honours_selectors: it.node_affinity_policy.as_deref() != Some("Ignore"),
        honours_taints: it.node_taints_policy.as_deref() == Some("Honor"),
    })
}

fn any_of(required: &NodeSelector, unknown: &mut Vec<&'static str>) -> Vec<Selector> {
    let mut requirement = |it: &NodeSelectorRequirement| {
        let operator = match it.operator.as_str() {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "DoesNotExist" => Operator::DoesNotExist,
            "Exists" => Operator::Exists,
            _ => {
                unknown.push("a node affinity that compares numbers");
                Operator::Exists
            }
        };
        Requirement { key: it.key.clone(), operator, values: it.values.clone().unwrap_or_default() }
    };
    let selector = |term: &full::NodeSelectorTerm| {
        let all = term.match_expressions.iter().chain(&term.match_fields).flatten();
        let match_expressions: Vec<_> = all.map(&mut requirement).collect();
        // An empty term matches no node, where an empty selector would match all.
        (!match_expressions.is_empty()).then(|| Selector { match_expressions, ..Selector::default() })
    };
    required.node_selector_terms.iter().filter_map(selector).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(mut value: Value, container: Value) -> PodSpec {
        value["containers"] = json!([container]);
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_what_a_pod_can_write_to_the_nodes_disk_and_does_not_disown_is_local_data() {
        let (disk, none) = (json!({"name": "it", "emptyDir": {}}), json!({}));
        for (volume, read_only, annotations, expected) in [
            (&disk, false, &none, "emptyDir it"),
            (&json!({"name": "it", "hostPath": {"path": "/data"}}), false, &none, "hostPath it"),
            (&disk, true, &none, ""),
            (&json!({"name": "it", "emptyDir": {"medium": "Memory"}}), false, &none, ""),
            (&json!({"name": "it", "hostPath": {"path": "/run/it", "type": "Socket"}}), false, &none, ""),
            (&disk, false, &json!({SAFE_TO_EVICT: "true"}), ""),
            (&disk, false, &json!({SAFE_VOLUMES: "other, it"}), ""),
            (&disk, false, &json!({SAFE_VOLUMES: "other"}), "emptyDir it"),
        ] {
            let mounts = json!({"volumeMounts": [{"name": "it", "mountPath": "/it", "readOnly": read_only}]});
            let found = local_data(
                &spec(json!({"volumes": [volume]}), mounts),
                &serde_json::from_value(annotations.clone()).unwrap(),
            );
            assert_eq!(found.concat(), expected, "{volume} {read_only} {annotations}");
        }
    }

    #[test]
    fn needs_that_are_not_modelled_are_named() {
        let newer =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "age", "operator": "Gt", "values": ["4"]}]}]});
        let newer = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": newer}}});
        for (pod, container, expected) in [
            (json!({"schedulerName": "default-scheduler"}), json!({"ports": [{"containerPort": 80}]}), ""),
            (json!({}), json!({"ports": [{"containerPort": 80, "hostPort": 80}]}), "a host port"),
            (newer, json!({}), "a node affinity that compares numbers"),
        ] {
            assert_eq!(of(&spec(pod, container), "shop", &Labels::default()).unknown.concat(), expected);
        }
    }
}
