//! When to let a terminate hook go. It is held only while holding it can help a pod.

use crate::util::time::{Shift, SignedDuration, Timestamp, secs};

/// Time for the completion to reach the cloud before a stated deadline.
const COMPLETION_MARGIN: SignedDuration = secs(2);
/// Time for a kubelet that Kubernetes has just given up on to come back, and stop its pods properly.
const UNREACHABLE_PATIENCE: SignedDuration = secs(15);
/// A volume that takes longer is detached by the termination itself.
pub(crate) const VOLUME_PATIENCE: SignedDuration = secs(120);

/// Where a drain stands, as far as its hook is concerned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DrainState {
    /// The machine or its Node is gone, or the policy moves no pod.
    pub nothing_to_do: bool,
    pub stated_deadline: Option<Timestamp>,
    pub unreachable_since: Option<Timestamp>,
    /// Until when a pod may still be at work behind an unreachable kubelet.
    pub work_until: Option<Timestamp>,
    pub braked: bool,
    /// Every pod has left or is stuck.
    pub emptied: bool,
    /// When the last pod with a volume left, unless those volumes are known to be detached.
    pub volumes_left_at: Option<Timestamp>,
    pub balancers: Balancers,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Balancers {
    /// The cluster has none, or the node cannot be taken out of them.
    #[default]
    NoWait,
    NotExcludedYet,
    DrainedAt(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookWait {
    Pods,
    UnseenWork,
    Kubelet,
    Brake,
    Volumes,
    Balancers,
}

/// Why the hook is still held and when to look again, or `None` if it is to be completed.
pub(crate) fn wait(drain: &DrainState, now: Timestamp) -> Option<(HookWait, Option<Timestamp>)> {
    let ahead = |at: Option<Timestamp>| at.filter(|at| *at > now);
    let (wait, until) = match (drain.unreachable_since, drain.balancers) {
        _ if drain.nothing_to_do => return None,
        // Many silent nodes at once point at the network, and this kubelet may be back when that is mended.
        (Some(_), _) if drain.braked && !drain.emptied => (HookWait::Brake, None),
        // Proof cannot come first: the cloud terminates the machine only when the hook ends.
        (Some(since), _) => match ahead(drain.work_until) {
            Some(until) => (HookWait::UnseenWork, Some(until)),
            None => (HookWait::Kubelet, Some(ahead(Some(since.plus(UNREACHABLE_PATIENCE)))?)),
        },
        _ if !drain.emptied => (HookWait::Pods, None),
        (_, Balancers::NotExcludedYet) => (HookWait::Balancers, None),
        (_, Balancers::DrainedAt(at)) if at > now => (HookWait::Balancers, Some(at)),
        _ => (HookWait::Volumes, Some(ahead(drain.volumes_left_at.map(|at| at.plus(VOLUME_PATIENCE)))?)),
    };
    let limit = drain.stated_deadline.map(|deadline| deadline.minus(COMPLETION_MARGIN));
    limit.is_none_or(|limit| now < limit).then(|| (wait, until.into_iter().chain(limit).min()))
}

impl HookWait {
    /// For the record's message. A wait for pods needs none, since each pod gives its own reason.
    pub(crate) fn explanation(self) -> Option<&'static str> {
        match self {
            Self::Pods => None,
            Self::UnseenWork => Some(
                "the kubelet is unreachable; the lifecycle hook is held because a pod may still be finishing its work",
            ),
            Self::Kubelet => Some("the kubelet is unreachable; the lifecycle hook is about to be completed"),
            Self::Brake => Some(
                "the lifecycle hook is held by the brake: so many nodes are silent that the network may be at fault",
            ),
            Self::Volumes => Some("the lifecycle hook is waiting for volumes to detach, for 2 minutes at most"),
            Self::Balancers => Some("the lifecycle hook is waiting for load balancers to stop using the node"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_is_held_only_while_that_can_help() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let busy = DrainState::default();
        let empty = DrainState { emptied: true, ..busy };
        let cut_off = DrainState { unreachable_since: Some(at(0)), ..busy };
        let volumes = DrainState { volumes_left_at: Some(at(0)), ..empty };
        let excluded = DrainState { balancers: Balancers::DrainedAt(at(15)), ..empty };
        let limited = DrainState { stated_deadline: Some(at(100)), ..busy };
        for (drain, second, expected) in [
            (busy, 9999, Some(HookWait::Pods)),
            (DrainState { nothing_to_do: true, ..busy }, 0, None),
            (empty, 0, None),
            (cut_off, 14, Some(HookWait::Kubelet)),
            (cut_off, 15, None),
            (DrainState { work_until: Some(at(60)), ..cut_off }, 59, Some(HookWait::UnseenWork)),
            (DrainState { work_until: Some(at(60)), ..cut_off }, 60, None),
            (DrainState { braked: true, ..cut_off }, 9999, Some(HookWait::Brake)),
            (DrainState { braked: true, emptied: true, ..cut_off }, 15, None),
            (volumes, 119, Some(HookWait::Volumes)),
            (volumes, 120, None),
            (DrainState { balancers: Balancers::NotExcludedYet, ..empty }, 0, Some(HookWait::Balancers)),
            (excluded, 14, Some(HookWait::Balancers)),
            (excluded, 15, None),
            (limited, 97, Some(HookWait::Pods)),
            (limited, 98, None),
        ] {
            assert_eq!(wait(&drain, at(second)).map(|(wait, _)| wait), expected, "{drain:?} at {second} s");
        }
    }
}
