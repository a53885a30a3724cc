//! The part of a plan that its course makes: what is done to the Node, its pods and its machine.

use std::{collections::BTreeSet, fmt::Display};

use super::{
    fence_advice,
    planner::{Need, Planner},
    pod_plan::{Decision, PodPlan},
};
use crate::{
    model::{
        marking::WantedMarks,
        status::{Ending, Phase},
    },
    proof::Proof,
};

#[derive(Default)]
pub(super) struct Work {
    pub state: State,
    pub message: Message,
    pub marks: Option<WantedMarks>,
    /// The Node stays in the load balancers for good, for the sake of a pod that no drain moves.
    pub is_never_excluded: bool,
    pub pods: Vec<PodPlan>,
    pub placeholders: Placeholders,
    pub power: PowerPlan,
}

/// Where the record stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open(Phase),
    Ended(Ending),
}

/// The record's message, which several parts of a plan can add to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message(pub Option<String>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PowerPlan {
    pub proof: Option<Proof>,
    /// The boot that is being drained is over, so pods that vanish now did not stop by themselves.
    pub machine_gone: bool,
    pub action: Option<PowerAction>,
    /// Lifeboat has given up on starting the machine.
    pub stays_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PowerAction {
    TurnOff,
    TurnOn,
}

impl Work {
    pub fn ended(ending: Ending) -> Self {
        Self { state: State::Ended(ending), ..Self::default() }
    }

    /// Moves on from `Draining` once no pod can get any further.
    pub fn set_phase_from_pods(&mut self, p: &Planner) {
        let s = p.inputs;
        // On a node that Kubernetes has given up on, a budget may never open, and only proof gets past it.
        let needs_fence = |pod: &&PodPlan| {
            matches!(pod.decision, Decision::NeedsFence(_)) || (pod.blocked_by.is_some() && s.is_lost_to_kubernetes())
        };
        let is_moving =
            |pod: &PodPlan| matches!(pod.decision, Decision::Send(_) | Decision::Queued) && pod.blocked_by.is_none();
        let held = self.pods.iter().filter(needs_fence).count();
        if held > 0 {
            if !self.pods.iter().any(is_moving) {
                self.state = State::Open(Phase::NeedsFence);
                self.message.0.get_or_insert_with(|| fence_advice::explain(s, held));
            }
        } else if self.pods.iter().all(|pod| matches!(pod.decision, Decision::Stuck(_))) {
            // A pod that was scheduled just before the cordon may not have come through the watch yet.
            if s.pods_seen_since_cordon {
                self.state = State::Open(if self.pods.is_empty() { Phase::Drained } else { Phase::Stuck });
            } else {
                p.need(Need::FreshPods);
            }
        }
    }
}

impl Default for State {
    fn default() -> Self {
        Self::Open(Phase::Pending)
    }
}

impl State {
    pub fn phase(self) -> Phase {
        match self {
            Self::Open(phase) => phase,
            Self::Ended(ending) => ending.phase(),
        }
    }

    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::Open(_) => None,
            Self::Ended(ending) => Some(ending),
        }
    }
}

impl Message {
    pub fn new(text: impl Display) -> Self {
        Self(Some(text.to_string()))
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub(super) fn add(&mut self, text: impl Display) {
        self.0 = Some(self.0.take().map_or_else(|| text.to_string(), |earlier| format!("{earlier}; {text}")));
    }

    pub(super) fn extend(&mut self, text: Option<impl Display>) {
        if let Some(text) = text {
            self.add(text);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placeholders {
    /// The pods with these UIDs are to have one each, and the others none.
    For(BTreeSet<String>),
    /// It is not known yet which pods need one, so those that exist are left as they are.
    Unchanged,
}

impl Default for Placeholders {
    fn default() -> Self {
        Self::For(BTreeSet::new())
    }
}
