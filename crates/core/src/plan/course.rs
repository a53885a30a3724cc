//! Which kind of plan a node gets. This is chosen before any of the plan is built.

use super::{
    decision::{ActiveDrain, DrainDecision, Judgement, Waiting},
    inputs::Inputs,
};
use crate::{
    model::{notice::Cause, status::Ending},
    policy::Action,
    proof::Proof,
    util::time::Timestamp,
};

pub(super) enum Course<'a> {
    Over(Ending),
    Wait(&'a Waiting),
    /// A pause holds a drain that would otherwise go on.
    Paused(&'a ActiveDrain),
    CordonOnly,
    /// The machine may be running, so its pods are asked to leave.
    Graceful(&'a ActiveDrain),
    Force(Proof, &'a ActiveDrain),
    /// It was decided at this time to start the machine again.
    Restart(Timestamp),
    /// Another boot took the node's name at this time, and the earlier one may have left pods.
    ClearEarlierBoot(Timestamp),
}

impl<'a> Course<'a> {
    pub(super) fn choose(s: &Inputs, judgement: &'a Judgement, cause: Option<Cause>) -> Self {
        let course = Self::unpaused(s, &judgement.decision, cause);
        let (Some(pause), DrainDecision::Active(drain)) = (s.pause(), &judgement.decision) else { return course };
        let is_planned = judgement.acted_on.iter().all(|ruling| ruling.is_planned);
        match course {
            Self::CordonOnly | Self::Graceful(_) if pause.all || is_planned => Self::Paused(drain),
            Self::Force(..) | Self::ClearEarlierBoot(_) if pause.all && !s.has_rebooted() => Self::Paused(drain),
            // The new boot's kubelet clears what the old one left, and its Node must not stay cordoned meanwhile.
            Self::ClearEarlierBoot(_) if pause.all => Self::Over(Ending::MachineReplaced),
            _ => course,
        }
    }

    fn unpaused(s: &Inputs, decision: &'a DrainDecision, cause: Option<Cause>) -> Self {
        let evidence = s.evidence();
        if let Some(decided_at) = s.status.powered_on_at {
            return Self::Restart(decided_at);
        }
        match decision {
            _ if s.has_rebooted() => {
                let replaced_at = evidence.replaced_at().filter(|_| s.status.started_at.is_some());
                replaced_at.map_or(Self::Over(Ending::Returned), Self::ClearEarlierBoot)
            }
            DrainDecision::Over { ending: Ending::Withdrawn, .. } if cause == Some(Cause::Unreachable) => {
                Self::Over(Ending::Returned)
            }
            DrainDecision::Over { ending, .. } => Self::Over(*ending),
            DrainDecision::Waiting(_) if s.node.is_none() => Self::Over(Ending::NodeDeleted),
            DrainDecision::Waiting(waiting) => Self::Wait(waiting),
            DrainDecision::Active(drain) if drain.settings.action != Action::Drain => Self::CordonOnly,
            DrainDecision::Active(drain) => match (evidence.proof(s.now), evidence.replaced_at()) {
                (Some(proof), _) => Self::Force(proof, drain),
                (None, Some(start)) => Self::ClearEarlierBoot(start),
                (None, None) => Self::Graceful(drain),
            },
        }
    }
}
