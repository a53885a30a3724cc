//! Which pods would lose requests that no withdrawal saves, and the `preStop` hook that would save them.

use serde_json::json;

use super::{Prediction, cluster::PlacedPod, risk::RiskKind, scenario::Scenario};
use crate::{
    model::pod::{Balancer, PodView},
    withdraw,
};

const FIX: &str =
    "give it a preStop sleep, so that it serves until the balancer has stopped sending; this restarts its pods";

pub(super) fn judge(scenario: &Scenario, prediction: &mut Prediction) {
    for pod in scenario.leaving.keys().map(|pod| &scenario.index.cluster.pods[*pod]) {
        let Some(balancer) = pod.balancer.filter(|balancer| needs_a_sleep(&pod.view, *balancer)) else { continue };
        let (why, sleep) = match balancer {
            Balancer::ThroughEndpoints => ("it is behind a load balancer, and cannot be marked as not Ready first", 10),
            Balancer::AwsApplication => ("an AWS Application Load Balancer sends to it whether or not it is Ready", 30),
            Balancer::GoogleEndpointGroup => ("a Google load balancer sends to it whether or not it is Ready", 60),
            Balancer::AwsNetwork => ("an AWS Network Load Balancer sends to it whether or not it is Ready", 120),
        };
        let detail = format!("{why}, so it needs {sleep} s between its eviction and its SIGTERM");
        let risk = prediction.warn(&pod.view, RiskKind::FailedRequests, detail, FIX);
        risk.command = risk.command.take().or_else(|| command(pod, sleep));
    }
}

pub fn needs_a_sleep(pod: &PodView, balancer: Balancer) -> bool {
    pod.ready && !pod.has_pre_stop && (balancer != Balancer::ThroughEndpoints || !withdraw::suits(pod))
}

/// The hook runs within the grace, so that grows by as much.
fn command(pod: &PlacedPod, sleep: i64) -> Option<String> {
    let workload = pod.view.workload.as_ref().filter(|_| !pod.template_containers.is_empty())?;
    let hook = |name: &String| json!({"name": name, "lifecycle": {"preStop": {"sleep": {"seconds": sleep}}}});
    let containers: Vec<_> = pod.template_containers.iter().map(hook).collect();
    let spec = json!({"terminationGracePeriodSeconds": pod.view.grace.saturating_add(sleep), "containers": containers});
    let (kind, patch) = (workload.kind.to_lowercase(), json!({"spec": {"template": {"spec": spec}}}));
    Some(format!("kubectl -n {} patch {kind} {} -p '{patch}'", pod.view.namespace, workload.name))
}
