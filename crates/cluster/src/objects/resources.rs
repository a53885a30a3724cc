//! The room that a pod takes on a node.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{self as full, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use lifeboat_core::check::Resources;

use super::quota::quantity;

/// What the scheduler counts for a pod. Sidecars run beside all that follows them, and other init containers alone.
pub fn requests(spec: &PodSpec) -> Resources {
    let amounts = |listed: Option<&BTreeMap<String, Quantity>>| -> Resources {
        listed.into_iter().flatten().map(|(name, amount)| (name.clone(), quantity(&amount.0))).collect()
    };
    let of = |container: &full::Container| amounts(container.resources.as_ref().and_then(|it| it.requests.as_ref()));
    let merge = |mut into: Resources, other: Resources, combine: fn(f64, f64) -> f64| {
        for (name, amount) in other {
            let total = into.entry(name).or_default();
            *total = combine(*total, amount);
        }
        into
    };
    let sum = |one, other| merge(one, other, |one, other| one + other);
    let (mut sidecars, mut peak) = (Resources::new(), Resources::new());
    for container in spec.init_containers.iter().flatten() {
        let running = sum(sidecars.clone(), of(container));
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars.clone_from(&running);
        }
        peak = merge(peak, running, f64::max);
    }
    let mut total = merge(spec.containers.iter().map(of).fold(sidecars, sum), peak, f64::max);
    total.extend(amounts(spec.resources.as_ref().and_then(|it| it.requests.as_ref())));
    sum(total, amounts(spec.overhead.as_ref()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
