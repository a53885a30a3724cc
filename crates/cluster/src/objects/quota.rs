//! Whether a ResourceQuota leaves room for one more pod.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::{pod::Pod, resources::quantity};

/// A quota with scopes may not apply to the pod, so it is taken to have room. If that is wrong, the replacement cannot
/// be created, and the record gives the ReplicaSet's reason.
pub fn has_room(quota: &ResourceQuota, pod: &Pod) -> bool {
    let scoped = quota.spec.as_ref().is_some_and(|spec| spec.scopes.is_some() || spec.scope_selector.is_some());
    let Some(status) = quota.status.as_ref().filter(|_| !scoped) else { return true };
    let (requests, limits) = (pod.demands().requests(), pod.demands().limits());
    status.hard.iter().flatten().all(|(resource, hard)| {
        let wanted = match (resource.as_str(), resource.strip_prefix("limits.")) {
            ("pods" | "count/pods", _) => Some(&1.0),
            (_, Some(name)) => limits.get(name),
            (_, None) => requests.get(resource.strip_prefix("requests.").unwrap_or(resource)),
        };
        let wanted = wanted.copied().unwrap_or(0.0);
        let used = status.used.as_ref().and_then(|used| used.get(resource)).map_or(0.0, |used| quantity(&used.0));
        wanted == 0.0 || used + wanted <= quantity(&hard.0) * (1.0 + 1e-9)
    })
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
                assert_eq!(super::has_room(&quota, &pod), has_room, "{resource} for {spec}");
            }
        }
    }
}
