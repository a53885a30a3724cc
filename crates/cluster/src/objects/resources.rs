//! The room that a pod takes, on a node and in a quota.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use lifeboat_core::model::workload::Resources;

type Amounts = BTreeMap<String, Quantity>;

/// The parts of a pod's spec that ask for resources.
pub struct Demands<'a> {
    pub containers: Vec<Option<&'a ResourceRequirements>>,
    /// Each with its restart policy, which is `Always` for a sidecar.
    pub init_containers: Vec<(Option<&'a ResourceRequirements>, Option<&'a str>)>,
    /// What is set for the pod as a whole takes the place of its containers' sum.
    pub pod: Option<&'a ResourceRequirements>,
    pub overhead: Option<&'a Amounts>,
}

/// What the scheduler counts for a pod.
pub fn requests(spec: &PodSpec) -> Resources {
    let init_containers = spec.init_containers.iter().flatten();
    let demands = Demands {
        containers: spec.containers.iter().map(|it| it.resources.as_ref()).collect(),
        init_containers: init_containers.map(|it| (it.resources.as_ref(), it.restart_policy.as_deref())).collect(),
        pod: spec.resources.as_ref(),
        overhead: spec.overhead.as_ref(),
    };
    demands.requests()
}

impl Demands<'_> {
    pub fn requests(&self) -> Resources {
        sum(self.total(|it| it.requests.as_ref()), amounts(self.overhead))
    }

    /// The overhead is added only to a resource that has a limit.
    pub fn limits(&self) -> Resources {
        let (limits, mut overhead) = (self.total(|it| it.limits.as_ref()), amounts(self.overhead));
        overhead.retain(|name, _| limits.contains_key(name));
        sum(limits, overhead)
    }

    /// Sidecars run beside all that follows them, and other init containers run alone.
    fn total(&self, pick: fn(&ResourceRequirements) -> Option<&Amounts>) -> Resources {
        let of = |resources: Option<&ResourceRequirements>| amounts(resources.and_then(pick));
        let (mut sidecars, mut peak) = (Resources::new(), Resources::new());
        for (resources, restart_policy) in &self.init_containers {
            let running = sum(sidecars.clone(), of(*resources));
            if *restart_policy == Some("Always") {
                sidecars.clone_from(&running);
            }
            peak = merge(peak, running, f64::max);
        }
        let mut total = merge(self.containers.iter().copied().map(of).fold(sidecars, sum), peak, f64::max);
        total.extend(of(self.pod));
        total
    }
}

/// A quantity in the canonical form that the API server returns.
pub fn quantity(text: &str) -> f64 {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[number.len()..];
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(s, power)| (s, 1024_f64.powi(power)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut scales = binary.chain(decimal.map(|(s, power)| (s, 1000_f64.powi(power))));
    number.parse().unwrap_or(0.0) * scales.find(|(known, _)| *known == suffix).map_or(1.0, |(_, scale)| scale)
}

fn amounts(listed: Option<&Amounts>) -> Resources {
    listed.into_iter().flatten().map(|(name, amount)| (name.clone(), quantity(&amount.0))).collect()
}

fn sum(one: Resources, other: Resources) -> Resources {
    merge(one, other, |one, other| one + other)
}

fn merge(mut into: Resources, other: Resources, combine: fn(f64, f64) -> f64) -> Resources {
    for (name, amount) in other {
        let total = into.entry(name).or_default();
        *total = combine(*total, amount);
    }
    into
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_scaled_by_their_suffix() {
        for (text, value) in [("2", 2.0), ("250m", 0.25), ("1Ki", 1024.0), ("3M", 3e6), ("12e3", 12_000.0)] {
            assert!((quantity(text) - value).abs() < 1e-6, "{text}");
        }
    }

    #[test]
    fn requests_are_counted_as_the_scheduler_counts_them() {
        let container = |cpu: &str| json!({"name": "it", "resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"name": "it", "restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}});
        for (spec, cpu) in [
            (json!({"containers": [container("1"), container("250m")]}), "1250m"),
            (json!({"containers": [container("1")], "initContainers": [sidecar, container("500m")]}), "1100m"),
            (json!({"containers": [container("1")], "initContainers": [sidecar, container("2")]}), "2100m"),
            (json!({"containers": [container("1")], "initContainers": [container("2"), sidecar]}), "2000m"),
            (json!({"containers": [container("1")], "resources": {"requests": {"cpu": "3"}}}), "3000m"),
            (json!({"containers": [container("1")], "overhead": {"cpu": "50m"}}), "1050m"),
        ] {
            let counted = requests(&serde_json::from_value(spec.clone()).unwrap())["cpu"];
            assert_eq!(format!("{:.0}m", counted * 1000.0), cpu, "{spec}");
        }
    }
}
