//! What a person can do about a pod that did not leave well.

use crate::model::{
    pod_entry::{Outcome, PodAction, PodEntry},
    reason::Code,
};

pub fn fix_for(pod: &PodEntry, node: &str) -> Option<String> {
    let was_cut = pod.grace_given.map_or(pod.code() == Some(Code::GraceCut), |given| given < pod.grace_wanted);
    let fix = match (pod.outcome, pod.code()) {
        (_, Some(Code::ShutdownGraceUsedUp)) => {
            "make it stop faster, or raise shutdownGracePeriod in the kubelet's configuration"
        }
        (_, Some(Code::OutOfMemory)) => "raise its memory limit, or make it use less while it stops",
        (Some(Outcome::Overran), _) if was_cut => "make it stop faster, or keep it off machines with short notice",
        (Some(Outcome::Overran), _) => "make it exit on SIGTERM, or raise terminationGracePeriodSeconds",
        (_, Some(Code::NoProof | Code::KubeletSilent)) => {
            return Some(format!("make sure that the machine is off, then: lifeboat fence {node}"));
        }
        (Some(Outcome::Stuck), Some(Code::HeldByFinalizer)) => "see to the controller that owns the finalizer",
        (_, Some(Code::NotRemoved)) => "see what the kubelet says of it: kubectl describe pod, and the node's logs",
        (_, Some(Code::ToleratesCordon | Code::KeepsComingBack)) => {
            "stop its workload from placing pods on a cordoned node"
        }
        _ if pod.action == Some(PodAction::Overridden) => "add a replica, or loosen what held it",
        _ => return None,
    };
    Some(fix.to_owned())
}
