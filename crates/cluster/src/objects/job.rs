//! What a Job says of its failures, and how many more it allows.

use k8s_openapi::api::batch::v1::{Job, PodFailurePolicyRule};
use lifeboat_core::model::reads::JobView;

const DEFAULT_BACKOFF_LIMIT: i32 = 6;

pub fn view(job: Job) -> JobView {
    let (spec, status) = (job.spec.unwrap_or_default(), job.status.unwrap_or_default());
    // The second of each pair is set as soon as the end is certain, while pods may still be stopping.
    let has = |kinds: [&str; 2]| {
        status.conditions.iter().flatten().any(|it| kinds.contains(&&*it.type_) && it.status == "True")
    };
    let uncounted = status.uncounted_terminated_pods.as_ref().and_then(|pods| pods.failed.as_ref()).map_or(0, Vec::len);
    let failed = usize::try_from(status.failed.unwrap_or(0)).unwrap_or(0) + uncounted;
    let allowed = |limit: i32| usize::try_from(limit).unwrap_or(0);
    let in_all = allowed(spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT)).saturating_sub(failed);
    let rules = spec.pod_failure_policy.map(|policy| policy.rules).unwrap_or_default();
    let spare_pods = match rules.iter().find(|rule| is_about_disruptions(rule)).map(|rule| &*rule.action) {
        Some("Ignore") => None,
        Some("FailJob" | "FailIndex") => Some(0),
        _ => Some(spec.backoff_limit_per_index.map_or(in_all, |limit| in_all.min(allowed(limit)))),
    };
    JobView {
        has_failed: has(["Failed", "FailureTarget"]),
        is_complete: has(["Complete", "SuccessCriteriaMet"]),
        has_lost_a_pod: failed > 0,
        spare_pods,
    }
}

fn is_about_disruptions(rule: &PodFailurePolicyRule) -> bool {
    rule.on_pod_conditions.iter().flatten().any(|it| it.type_ == "DisruptionTarget" && it.status == "True")
}
