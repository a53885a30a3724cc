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
    let ran_out_of_time = status.conditions.iter().flatten().any(|it| it.reason.as_deref() == Some("DeadlineExceeded"));
    let uncounted = status.uncounted_terminated_pods.as_ref().and_then(|pods| pods.failed.as_ref()).map_or(0, Vec::len);
    let failed = usize::try_from(status.failed.unwrap_or(0)).unwrap_or(0) + uncounted;
    let allowed = |limit: i32| usize::try_from(limit).unwrap_or(0);
    let in_all = allowed(spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT)).saturating_sub(failed);
    let rules = spec.pod_failure_policy.map(|policy| policy.rules).unwrap_or_default();
    let spare_pods = match rules.iter().find(|rule| is_about_disruptions(rule)).map(|rule| &*rule.action) {
        Some("Ignore") => None,
        Some("FailJob" | "FailIndex") => Some(0),
        // A drain takes at most one pod from each index.
        _ if spec.backoff_limit_per_index == Some(0) => Some(0),
        _ => Some(in_all),
    };
    JobView {
        has_failed: has(["Failed", "FailureTarget"]) && !ran_out_of_time,
        is_complete: has(["Complete", "SuccessCriteriaMet"]),
        has_lost_a_pod: failed > 0,
        spare_pods,
    }
}

fn is_about_disruptions(rule: &PodFailurePolicyRule) -> bool {
    rule.on_pod_conditions.iter().flatten().any(|it| it.type_ == "DisruptionTarget" && it.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value, status: Value) -> JobView {
        view(serde_json::from_value(json!({"spec": spec, "status": status})).unwrap())
    }

    #[test]
    fn the_pods_to_spare_follow_from_the_limits_and_the_policy() {
        let policy = |action| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
        for (spec, spare) in [
            (json!({}), Some(4)),
            (json!({"backoffLimit": 1}), Some(0)),
            (json!({"backoffLimit": 0, "podFailurePolicy": policy("Ignore")}), None),
            (json!({"podFailurePolicy": policy("FailJob")}), Some(0)),
            (json!({"backoffLimit": 100, "backoffLimitPerIndex": 1}), Some(98)),
            (json!({"backoffLimit": 100, "backoffLimitPerIndex": 0}), Some(0)),
        ] {
            assert_eq!(read(spec.clone(), json!({"failed": 2})).spare_pods, spare, "{spec}");
        }
    }

    #[test]
    fn a_job_that_ran_out_of_time_has_not_failed_for_a_lost_pod() {
        let has_failed = |reason| {
            read(json!({}), json!({"conditions": [{"type": "Failed", "status": "True", "reason": reason}]})).has_failed
        };
        assert_eq!(["BackoffLimitExceeded", "DeadlineExceeded"].map(has_failed), [true, false]);
    }
}
