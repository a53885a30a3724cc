//! What a person can do about a pod that did not leave well.

use crate::model::{
    pod_entry::{Outcome, PodAction, PodEntry},
    reason::Code,
};

pub const FIX_FOR_A_FAILED_JOB: &str = "set restartPolicy Never and a podFailurePolicy to ignore DisruptionTarget";
pub const FIX_FOR_LOST_PROGRESS: &str = "have it save its progress, or keep it off nodes that can be taken";
pub const FIX_FOR_A_BARE_POD: &str = "run it from a Deployment or a Job";

/// A pod that waits for proof has none, since the record's message says once for all of them what to do.
pub fn fix_for(pod: &PodEntry) -> Option<&'static str> {
    let was_cut = pod.grace_given.map_or(pod.code() == Some(Code::GraceCut), |given| given < pod.grace_wanted);
    Some(match (pod.outcome, pod.code()) {
        (_, Some(Code::ShutdownGraceUsedUp)) => {
            "make it stop faster, or raise shutdownGracePeriod in the kubelet's configuration"
        }
        (_, Some(Code::OutOfMemory)) => "raise its memory limit, or make it use less while it stops",
        (Some(Outcome::Overran), _) if was_cut => "make it stop faster, or keep it off machines with short notice",
        (Some(Outcome::Overran), _) => "make it exit on SIGTERM, or raise terminationGracePeriodSeconds",
        (Some(Outcome::Stuck), Some(Code::HeldByFinalizer)) => "see to the controller that owns the finalizer",
        (_, Some(Code::NotRemoved)) => "see what the kubelet says of it: kubectl describe pod, and the node's logs",
        (_, Some(Code::ToleratesCordon | Code::KeepsComingBack)) => {
            "stop its workload from placing pods on a cordoned node"
        }
        _ if pod.action == Some(PodAction::Overridden) => "loosen what held it, so that one of its pods may be evicted",
        _ => return None,
    })
}
