//! Whether a ResourceQuota leaves room for one more pod.

use k8s_openapi::api::core::v1::ResourceQuota;

use crate::objects::Pod;

/// A quota with scopes may not apply to the pod, so it is taken to have room. If that is wrong, the replacement cannot
/// be created, and the record gives the ReplicaSet's reason.
pub fn has_room(quota: &ResourceQuota, pod: &Pod) -> bool {
    let scoped = quota.spec.as_ref().is_some_and(|spec| spec.scopes.is_some() || spec.scope_selector.is_some());
    let Some(status) = quota.status.as_ref().filter(|_| !scoped) else { return true };
    status.hard.iter().flatten().all(|(resource, hard)| {
        let wanted: f64 = match resource.as_str() {
            "pods" | "count/pods" => 1.0,
            _ => pod.quota_usage(resource).map(|text| quantity(text)).sum(),
        };
        let used = status.used.as_ref().and_then(|used| used.get(resource)).map_or(0.0, |used| quantity(&used.0));
        wanted == 0.0 || used + wanted <= quantity(&hard.0) * (1.0 + 1e-9)
    })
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

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_are_scaled_by_their_suffix() {
        for (text, value) in [("2", 2.0), ("250m", 0.25), ("1Ki", 1024.0), ("3M", 3e6), ("12e3", 12_000.0)] {
            assert!((super::quantity(text) - value).abs() < 1e-6, "{text}");
        }
    }
}
