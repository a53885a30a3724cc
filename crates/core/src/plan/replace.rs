//! Replace first: when a pod is detached from its ReplicaSet, and when its replacement counts as done.

use super::{Need, Plan, Situation};
use crate::{
    order::Order,
    pod::{DeploymentView, Lookup, PodView},
    time::Shift,
};

pub(super) enum Replacement {
    /// A lookup has not come back yet.
    Unknown,
    Begin,
    Underway,
    /// Not needed, not possible, or over.
    None,
}

pub(super) fn consider(plan: &mut Plan, s: &Situation, order: &Order, pod: &PodView, refused: bool) -> Replacement {
    if let Some(detached_at) = pod.detached_at {
        let timed_out = plan.reached(Some(detached_at.plus(order.settings.replace_timeout)), s.now);
        return match (!timed_out).then(|| deployment(plan, s, pod)) {
            None | Some(Some(Lookup::Missing)) => Replacement::None,
            Some(Some(Lookup::Found(view))) if view.read_at > detached_at && is_whole(view) => Replacement::None,
            Some(_) => Replacement::Underway,
        };
    }
    let undetachable = s.status.pods.iter().any(|entry| entry.undetachable && entry.uid == pod.uid);
    let serving = pod.ready && !s.is_unresponsive();
    if !order.settings.replace_first || pod.lineage.is_none() || undetachable || !(refused || serving) {
        return Replacement::None;
    }
    match deployment(plan, s, pod) {
        None => Replacement::Unknown,
        Some(Lookup::Found(view)) if view.replicas > 0 && (refused || !view.ready_elsewhere) => {
            match has_single_writer(plan, s, pod) {
                None => Replacement::Unknown,
                Some(single_writer) if obstacle(pod, view, single_writer).is_none() => Replacement::Begin,
                Some(_) => Replacement::None,
            }
        }
        Some(_) => Replacement::None,
    }
}

/// Why a Deployment's pod cannot be replaced first, if it cannot.
pub fn obstacle(pod: &PodView, deployment: &DeploymentView, single_writer: bool) -> Option<&'static str> {
    [
        (pod.replace_first == Some(false), "the pod opts out"),
        (!deployment.rolling, "its strategy is Recreate"),
        (!deployment.can_surge, "its maxSurge is 0"),
        (single_writer, "it has a single-writer volume"),
        (deployment.quota_full, "the namespace's quota is full"),
    ]
    .into_iter()
    .find_map(|(applies, reason)| applies.then_some(reason))
}

// A scale-down can remove the replacement, so the count matters and no single pod does.
fn is_whole(deployment: &DeploymentView) -> bool {
    deployment.ready >= deployment.replicas && (deployment.ready_elsewhere || deployment.replicas == 0)
}

pub(super) fn may_be_last_ready(plan: &mut Plan, s: &Situation, pod: &PodView) -> bool {
    pod.ready
        && pod.lineage.is_some()
        && !s.is_unresponsive()
        && deployment(plan, s, pod).is_none_or(|found| matches!(found, Lookup::Found(view) if !view.ready_elsewhere))
}

/// The pod's Deployment, which stays on the list of needs so that it is kept fresh.
pub(super) fn deployment<'a>(plan: &mut Plan, s: &Situation<'a>, pod: &PodView) -> Option<&'a Lookup<DeploymentView>> {
    let Some(key) = pod.deployment() else { return Some(&Lookup::Missing) };
    let found = s.facts.deployments.get(&key);
    plan.needs.insert(Need::Deployment(key));
    found
}

/// A claim that cannot be read counts as single-writer.
pub(super) fn has_single_writer(plan: &mut Plan, s: &Situation, pod: &PodView) -> Option<bool> {
    let mut answer = Some(pod.inline_disk);
    for key in pod.claim_keys() {
        let known = s.facts.single_writer.get(&key);
        answer = answer.zip(known).map(|(so_far, known)| so_far || *known != Lookup::Found(false));
        if !matches!(known, Some(Lookup::Found(_))) {
            plan.needs.insert(Need::Claim(key));
        }
    }
    answer
}
