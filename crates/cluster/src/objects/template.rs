//! What a workload's pod template says of where a further pod can run beside an old one.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PodTemplateSpec};
use lifeboat_core::model::{node::HOSTNAME_LABEL, workload::Reach};

/// The parts of the scheduler's message for a pod that no node takes. They have been the same since Kubernetes 1.24.
const ANTI_AFFINITY: &str = "anti-affinity rules";
const SPREAD: &str = "didn't match pod topology spread constraints";
const PORTS: &str = "didn't have free ports";
const AFFINITY: &str = "didn't match pod affinity rules";
/// With this ending, the part about a spread is of nodes that lack its label, whatever pods there are.
const NO_LABEL: &str = "(missing required label)";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Placement {
    pub is_tied_to_a_node: bool,
    /// How far each of these rules keeps the workload's own pods apart, if it has the rule.
    anti_affinity: Option<Reach>,
    spread: Option<Reach>,
    has_host_port: bool,
    /// A new pod must run beside one of the workload's own, unless there is none.
    keeps_together: bool,
}

impl Placement {
    pub fn of(template: PodTemplateSpec) -> Self {
        let labels = template.metadata.unwrap_or_default().labels.unwrap_or_default().into();
        let spec = template.spec.unwrap_or_default();
        let affinity = spec.affinity.unwrap_or_default();
        let required = affinity.node_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let apart = affinity.pod_anti_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let together = affinity.pod_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let selects_its_own = |term: &PodAffinityTerm| {
            term.label_selector.clone().is_some_and(|selector| super::selector(selector).matches(&labels))
        };
        let spreads = spec.topology_spread_constraints.into_iter().flatten();
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
        Self {
            is_tied_to_a_node: spec.node_name.is_some_and(|name| !name.is_empty())
                || spec.node_selector.is_some_and(|selector| selector.contains_key(HOSTNAME_LABEL))
                || required.is_some_and(|required| is_one_node(&required.node_selector_terms)),
            anti_affinity: apart.into_iter().flatten().filter(selects_its_own).map(|it| reach(&it.topology_key)).max(),
            spread: spreads
                .filter(|it| it.when_unsatisfiable == "DoNotSchedule")
                .map(|it| reach(&it.topology_key))
                .max(),
            keeps_together: together.iter().flatten().any(selects_its_own),
            // On the host's network, every port is a host port.
            has_host_port: ports.any(|port| port.host_port.is_some_and(|it| it > 0) || spec.host_network == Some(true)),
        }
    }

    pub fn keeps_apart(self) -> bool {
        self.anti_affinity.max(self.spread) == Some(Reach::Zone)
    }

    /// The widest of the workload's own rules that the scheduler's `message` names.
    pub fn repelled_within(self, message: &str) -> Option<Reach> {
        let ports = self.has_host_port.then_some(Reach::Node);
        // An old pod that draws its replacement to itself keeps that off every other node.
        let affinity = self.keeps_together.then_some(Reach::Zone);
        let rules = [(ANTI_AFFINITY, self.anti_affinity), (SPREAD, self.spread), (PORTS, ports), (AFFINITY, affinity)];
        let is_named = |words: &str| message.split(", ").any(|part| part.contains(words) && !part.contains(NO_LABEL));
        rules.into_iter().filter(|(words, _)| is_named(words)).filter_map(|(_, reach)| reach).max()
    }
}

fn reach(topology_key: &str) -> Reach {
    if topology_key == HOSTNAME_LABEL { Reach::Node } else { Reach::Zone }
}

/// Any other label may be given to a node that is added later.
fn is_one_node(terms: &[NodeSelectorTerm]) -> bool {
    let named = |term: &NodeSelectorTerm| {
        let names_one = |it: &&NodeSelectorRequirement| {
            [HOSTNAME_LABEL, "metadata.name"].contains(&&*it.key)
                && it.operator == "In"
                && it.values.as_ref().is_some_and(|values| values.len() == 1)
        };
        term.match_expressions.iter().chain(&term.match_fields).flatten().find(names_one)?.values.clone()
    };
    let first = terms.first().and_then(named);
    first.is_some() && terms.iter().all(|term| named(term) == first)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn placement(mut spec: Value) -> Placement {
        spec["containers"] = spec.get("containers").cloned().unwrap_or(json!([]));
        Placement::of(serde_json::from_value(json!({"metadata": {"labels": {"app": "web"}}, "spec": spec})).unwrap())
    }

    #[test]
    fn only_a_nodes_own_name_ties_a_pod_to_it() {
        let affinity = |terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            json!({"affinity": {"nodeAffinity": required}})
        };
        let term =
            |part: &str, key: &str, values: Value| json!({part: [{"key": key, "operator": "In", "values": values}]});
        let on_host = |values: Value| term("matchExpressions", HOSTNAME_LABEL, values);
        for (spec, is_tied) in [
            (json!({"nodeName": "a"}), true),
            (json!({"nodeSelector": {HOSTNAME_LABEL: "a"}}), true),
            (affinity(json!([on_host(json!(["a"]))])), true),
            (affinity(json!([term("matchFields", "metadata.name", json!(["a"]))])), true),
            (json!({"nodeSelector": {"pool": "gpu"}}), false),
            (affinity(json!([on_host(json!(["a", "b"]))])), false),
            (affinity(json!([on_host(json!(["a"])), on_host(json!(["b"]))])), false),
        ] {
            assert_eq!(placement(spec.clone()).is_tied_to_a_node, is_tied, "{spec}");
        }
    }

    #[test]
    fn a_pod_repels_its_replacement_only_by_a_rule_that_it_has_and_the_scheduler_names() {
        let apart = |key: &str, app: &str| {
            let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
        };
        let spread = |when| json!({"topologySpreadConstraints": [{"topologyKey": "zone", "whenUnsatisfiable": when}]});
        let port = json!({"containers": [{"name": "it", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
        let beside = json!({"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": {"app": "web"}}});
        let together =
            json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}}});
        let by_affinity = "0/3 nodes are available: 2 node(s) didn't match pod anti-affinity rules";
        let by_spread = "0/3 nodes are available: 2 node(s) didn't match pod topology spread constraints";
        for (spec, message, reach) in [
            (apart("zone", "web"), by_affinity, Some(Reach::Zone)),
            (apart(HOSTNAME_LABEL, "web"), by_affinity, Some(Reach::Node)),
            (apart("zone", "db"), by_affinity, None),
            (apart("zone", "web"), "0/3 nodes are available: 2 Insufficient cpu", None),
            (spread("DoNotSchedule"), by_spread, Some(Reach::Zone)),
            (spread("ScheduleAnyway"), by_spread, None),
            (spread("DoNotSchedule"), &format!("{by_spread} (missing required label), 1 Insufficient cpu"), None),
            (together, "0/2 nodes are available: 1 node(s) didn't match pod affinity rules", Some(Reach::Zone)),
            (port, "1 node(s) didn't have free ports for the requested pod ports", Some(Reach::Node)),
        ] {
            assert_eq!(placement(spec.clone()).repelled_within(message), reach, "{spec} {message}");
        }
    }
}
