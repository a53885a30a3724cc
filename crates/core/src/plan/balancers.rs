//! When a node leaves the load balancers: as soon as it holds none of a workload's last serving pods.

use super::{
    planner::Planner,
    pod_plan::{Decision, PodPlan},
    replacing,
};
use crate::model::{
    pod::{PodView, ServiceView},
    reads::PodQuery,
    workload::{Size, WorkloadState},
};

#[derive(Clone, Copy)]
pub(super) struct Exclusion {
    pub is_wanted: bool,
    /// The node has to stay in the load balancers for a pod that no drain moves, so waiting would not help.
    pub is_ruled_out: bool,
}

/// Whether a workload needs this node in the load balancers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needed {
    No,
    NotKnownYet,
    Yes,
    ForGood,
}

pub(super) fn exclusion(p: &Planner, planned: &[PodPlan]) -> Exclusion {
    let s = p.inputs;
    let needed = match s.pods {
        _ if s.is_unresponsive() => Needed::No,
        Some(pods) => {
            let serving = pods.iter().filter(|pod| pod.ready && pod.termination.is_none() && !pod.stays());
            let by_workloads = serving.map(|pod| needed_by(p, pod, planned)).max().unwrap_or(Needed::No);
            by_workloads.max(needed_for_local_traffic(p, pods, planned))
        }
        None => Needed::NotKnownYet,
    };
    // A new leader that has read nothing yet must not put the node back into the load balancers for a moment.
    let is_ours = s.node.is_some_and(|node| node.marks.as_ref().is_some_and(|marks| marks.exclusion));
    Exclusion {
        is_wanted: needed == Needed::No || (needed == Needed::NotKnownYet && is_ours),
        is_ruled_out: needed == Needed::ForGood,
    }
}

/// A load balancer reaches the pods of a Service with `externalTrafficPolicy: Local` only through their own nodes. That
/// goes for a DaemonSet's pods too, and for a pod that is stopping and still serves.
fn needed_for_local_traffic(p: &Planner, pods: &[PodView], planned: &[PodPlan]) -> Needed {
    let serving = || pods.iter().filter(|pod| pod.ready);
    if serving().next().is_none() {
        return Needed::No;
    }
    let Some(services) = p.answers.local_services(()).known() else { return Needed::NotKnownYet };
    let is_stuck =
        |pod: &PodView| planned.iter().any(|it| it.uid == pod.uid && matches!(it.decision, Decision::Stuck(_)));
    // Karpenter takes a node out of the load balancers as its drain begins, so a pod there may be Ready and get no traffic.
    let is_reached = |node: &str| p.inputs.keeps_serving(node) && (p.inputs.outlook_of)(node).stays();
    let needed_by = |service: &ServiceView| match needed_unless_served(p, PodQuery::of_service(service), is_reached) {
        Needed::Yes if serving().any(|pod| service.selects(pod) && (pod.stays() || is_stuck(pod))) => Needed::ForGood,
        needed => needed,
    };
    let served_here = services.iter().filter(|service| serving().any(|pod| service.selects(pod)));
    served_here.map(needed_by).max().unwrap_or(Needed::No)
}

fn needed_by(p: &Planner, pod: &PodView, planned: &[PodPlan]) -> Needed {
    let s = p.inputs;
    let Some(planned) = planned.iter().find(|planned| planned.uid == pod.uid) else { return Needed::No };
    if matches!(planned.decision, Decision::Stuck(_)) {
        return Needed::No;
    }
    if pod.is_owned_by("Deployment") || pod.detached_at.is_some() {
        let is_last = |it: &WorkloadState| it.size != Size::Deleted && !it.is_ready_on(|node| s.keeps_serving(node));
        return match replacing::replicator(p, pod) {
            Ok(Some(workload)) if is_last(workload) => Needed::Yes,
            Ok(_) => Needed::No,
            Err(_) => Needed::NotKnownYet,
        };
    }
    let is_held = planned.blocked_by.is_some() || matches!(planned.decision, Decision::Wait(_));
    match s.budgets.iter().find(|budget| budget.covers(pod)) {
        Some(budget) if is_held => needed_unless_served(p, PodQuery::of_budget(budget), |node| s.keeps_serving(node)),
        // The eviction may yet be refused.
        Some(_) => Needed::NotKnownYet,
        // Without a budget, nothing says where its peers are.
        None if planned.blocked_by.is_some() => Needed::Yes,
        None => Needed::No,
    }
}

fn needed_unless_served(p: &Planner, pods: PodQuery, serves: impl Fn(&str) -> bool) -> Needed {
    match p.answers.ready_pods(pods).known() {
        None => Needed::NotKnownYet,
        Some(ready) if ready.iter().any(|pod| serves(&pod.node)) => Needed::No,
        Some(_) => Needed::Yes,
    }
}
