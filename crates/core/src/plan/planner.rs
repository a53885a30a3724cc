//! The little that the planner's helpers share: the inputs, and the agenda that they add to.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use super::{
    inputs::Inputs,
    pod_plan::{Decision, FailedStep, PodStep, Refusal},
};
use crate::{
    model::{
        pod::{BudgetView, Key, PodView},
        reads::{Answer, Answers, Freshness, Read},
        reason::Reason,
    },
    util::time::{Shift, Timestamp, secs},
};

/// What has to be found out for the next plan, and when that plan is due at the latest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agenda {
    pub reads: BTreeMap<Read, Freshness>,
    pub needs: BTreeSet<Need>,
    pub wake_at: Option<Timestamp>,
}

/// Something about the node itself that the engine is to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    /// A watch on its pods.
    Pods,
    /// The same watch while no pod is being moved, only to see what becomes of those that the record has.
    Departures,
    /// A list of its pods that is known to be later than the cordon.
    FreshPods,
    /// Readings of its machine's power, every few seconds.
    Power,
    /// One such reading at once.
    PowerNow,
    /// Another plan whenever a budget changes.
    BudgetChanges,
}

pub(super) struct Planner<'a> {
    pub inputs: &'a Inputs<'a>,
    pub answers: Answers<'a>,
    needs: RefCell<BTreeSet<Need>>,
    wake_at: Cell<Option<Timestamp>>,
    /// By namespace, how many replacements this plan begins.
    begun: RefCell<BTreeMap<String, usize>>,
    /// The budget of each pod that this plan begins to withdraw.
    withdrawals: RefCell<Vec<Key>>,
}

impl<'a> Planner<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let (needs, wake_at, begun, withdrawals) = Default::default();
        Self { inputs, answers: Answers::new(inputs.answers), needs, wake_at, begun, withdrawals }
    }

    pub fn withdraw_under(&self, budget: &BudgetView) {
        self.withdrawals.borrow_mut().push((budget.namespace.clone(), budget.name.clone()));
    }

    pub fn withdrawals_under(&self, budget: &BudgetView) -> usize {
        let is_it = |(namespace, name): &&Key| *namespace == budget.namespace && *name == budget.name;
        self.withdrawals.borrow().iter().filter(is_it).count()
    }

    pub fn begin_in(&self, namespace: &str) {
        *self.begun.borrow_mut().entry(namespace.to_owned()).or_default() += 1;
    }

    pub fn begun_in(&self, namespace: &str) -> usize {
        self.begun.borrow().get(namespace).copied().unwrap_or(0)
    }

    pub fn need(&self, need: Need) {
        self.needs.borrow_mut().insert(need);
    }

    pub fn needs(&self, need: Need) -> bool {
        self.needs.borrow().contains(&need)
    }

    /// Whether `moment` has come. If not, the plan asks to be redone then. Every comparison with the clock goes through
    /// here, so that no wake-up can be forgotten.
    pub fn reached(&self, moment: impl Into<Option<Timestamp>>) -> bool {
        let Some(at) = moment.into() else { return false };
        if at > self.inputs.now {
            self.wake_at.set(Some(self.wake_at.get().map_or(at, |earlier| earlier.min(at))));
        }
        at <= self.inputs.now
    }

    /// Sends a step, unless the pod's last one failed a moment ago.
    pub fn send(&self, pod: &PodView, step: PodStep) -> Decision {
        match self.inputs.failed_steps.get(&pod.uid) {
            Some(FailedStep { at, refusal: Refusal::Failed(error) }) if !self.reached(at.plus(secs(1))) => {
                Decision::Wait(Reason::Retrying { error: error.clone() })
            }
            _ => Decision::Send(step),
        }
    }

    pub fn agenda(&self) -> Agenda {
        Agenda { reads: self.answers.take_asked(), needs: self.needs.take(), wake_at: self.wake_at.get() }
    }
}

/// The answer to a read, or what the pod that depends on it does meanwhile. `what` names the thing that is read.
pub(super) fn known<T>(answer: Answer<T>, what: &'static str) -> Result<T, Decision> {
    match answer {
        Answer::Known(value) => Ok(value),
        Answer::Failed(_) => Err(Decision::Wait(Reason::ReadFailed { what })),
        Answer::NotYet => Err(Decision::Queued),
    }
}
