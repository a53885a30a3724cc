//! When a pod can be replaced before it leaves, and when its replacement is done. Drains and the guard both go by this.
//!
//! To replace a pod first, Lifeboat detaches it from its workload. The workload then starts another, and the old pod
//! goes on serving until that one is Ready.
//!
//! It imports only `util` and `model`.

use std::time::Duration;

use crate::{
    model::{
        pod::{PodView, ServiceView},
        reads::{Answer, Answers},
        workload::{Obstacle, WorkloadState},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// A pod waits for this reading of its workload, so every moment of delay is a moment in which its node is not drained.
pub const READ_WHILE_REPLACING: Duration = Duration::from_millis(500);

/// Why a pod cannot be replaced first, if it cannot.
pub fn obstacle(pod: &PodView, workload: &WorkloadState, has_single_writer: bool) -> Option<Obstacle> {
    let opts_out = (pod.replace_first == Some(false)).then_some(Obstacle::PodOptsOut);
    let volume = has_single_writer.then_some(Obstacle::SingleWriterVolume);
    [opts_out, volume, workload.obstacle].into_iter().flatten().min()
}

/// Whether the pod has a volume that a replacement on another node could not mount beside it. A claim that does not
/// exist counts as such a one. All the claims are asked for at once.
pub fn has_single_writer(pod: &PodView, answers: &Answers) -> Answer<bool> {
    let mut so_far = Answer::Known(pod.inline_disk);
    for key in pod.claim_keys() {
        match answers.claim(key).map(|claim| claim.as_ref().is_none_or(|claim| claim.is_single_writer)) {
            _ if so_far == Answer::Known(true) => {}
            Answer::Known(false) => {}
            answer => so_far = answer,
        }
    }
    so_far
}

/// Whether a detached pod's workload is as strong without it as it was with it. `serves` says whether a node will keep
/// its pods.
pub(crate) fn is_replaced(pod: &PodView, workload: &WorkloadState, serves: impl Fn(&str) -> bool) -> bool {
    let is_after_detaching = pod.detached_at.is_some_and(|at| workload.read_at > at);
    // A list from a lagging cache, or one from after a hand-back, still counts the pod as its workload's.
    let counts_itself = workload.ready.iter().any(|ready| ready.name == pod.name);
    is_after_detaching
        && !counts_itself
        && workload.ready_count() >= awaited(pod, workload)
        && workload.is_ready_on(serves)
}

/// From when load balancers can be taken to use the replacement, if one may be in front of it. `balanced` is `None`
/// until the Services have been read.
pub(crate) fn in_use_from(
    pod: &PodView,
    workload: &WorkloadState,
    balanced: Option<&Vec<ServiceView>>,
    delay: SignedDuration,
    now: Timestamp,
) -> Option<Timestamp> {
    if delay.is_zero() || balanced.is_some_and(|services| !services.iter().any(|service| service.selects(pod))) {
        return None;
    }
    let mut times: Vec<_> = workload.ready.iter().map(|ready| ready.since).collect();
    times.sort();
    let last_needed = times.into_iter().take(awaited(pod, workload)).next_back()??;
    // The kubelet stamps whole seconds, by a clock that may be far ahead.
    (last_needed <= now.plus(delay)).then(|| last_needed.plus(delay).plus(secs(1)))
}

/// How many Ready pods a detached pod waits for. An autoscaler can change the number of replicas meanwhile. Pods that it
/// adds are not waited for, nor are those that it removes, which may include the replacement. So the count matters, and
/// no single pod does.
fn awaited(pod: &PodView, workload: &WorkloadState) -> usize {
    pod.awaits_ready.into_iter().chain(workload.replicas()).min().unwrap_or(1).max(1)
}
