//! What ResourceQuotas have left, and what a pod takes of them.

use k8s_openapi::api::core::v1::ResourceQuota;
use lifeboat_core::model::workload::Resources;

use super::{pod::Pod, resources::quantity};

/// The least that any of a namespace's quotas has left of each resource. A quota with scopes may not apply to a pod, so it
/// is left out. If it does apply, the replacement is refused, and Lifeboat learns of it in that way.
pub fn left_of(quotas: &[ResourceQuota]) -> Resources {
    let is_scoped =
        |it: &ResourceQuota| it.spec.as_ref().is_some_and(|it| it.scopes.is_some() || it.scope_selector.is_some());
    let mut left = Resources::new();
    for status in quotas.iter().filter(|quota| !is_scoped(quota)).filter_map(|quota| quota.status.as_ref()) {
        for (resource, hard) in status.hard.iter().flatten() {
            let name = match resource.as_str() {
                "pods" | "count/pods" => "pods".to_owned(),
                name if name.starts_with("limits.") || name.starts_with("requests.") => name.to_owned(),
                name => format!("requests.{name}"),
            };
            let used = status.used.as_ref().and_then(|used| used.get(resource)).map_or(0.0, |used| quantity(&used.0));
            let least = left.entry(name).or_insert(f64::INFINITY);
            *least = least.min(quantity(&hard.0) - used);
        }
    }
    left
}

pub fn taken_by(pod: &Pod) -> Resources {
    let named = |prefix: &'static str, amounts: Resources| {
        amounts.into_iter().map(move |(name, amount)| (format!("{prefix}.{name}"), amount))
    };
    let amounts = named("requests", pod.demands().requests()).chain(named("limits", pod.demands().limits()));
    amounts.chain([("pods".to_owned(), 1.0)]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_quota_counts_sidecars_and_overhead_as_the_api_server_does() {
        let asking = |cpu: &str| json!({"requests": {"cpu": cpu}, "limits": {"cpu": cpu}});
        let sidecar = json!({"restartPolicy": "Always", "resources": asking("200m")});
        for (mut spec, has_room) in [
            (json!({}), true),
            (json!({"initContainers": [{"resources": asking("200m")}]}), true),
            (json!({"initContainers": [sidecar]}), false),
            (json!({"initContainers": [{"resources": asking("600m")}]}), false),
            (json!({"overhead": {"cpu": "200m"}}), false),
            (json!({"resources": asking("600m")}), false),
        ] {
            spec["containers"] = json!([{"resources": asking("400m")}]);
            let pod = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            for resource in ["cpu", "requests.cpu", "limits.cpu"] {
                let quota =
                    from_value(json!({"status": {"hard": {resource: "1"}, "used": {resource: "500m"}}})).unwrap();
                let (left, taken) = (super::left_of(&[quota]), super::taken_by(&pod));
                assert_eq!(left.iter().all(|(name, left)| taken[name] <= *left), has_room, "{resource} for {spec}");
            }
        }
    }
}
