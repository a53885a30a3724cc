//! What a node's pods and its conditions are to say of its drain.

use super::{course::Course, decision::Judgement, work::State};
use crate::{
    model::{
        news::{LifecycleCondition, LifecycleKind},
        notice::Cause,
        pod_notice::PodNotice,
        status::{Ending, Phase},
    },
    schedule::Hold,
    util::time::{Timestamp, to_second},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewsPlan {
    /// For each pod that has to leave. `None` means that no pod should have the annotations.
    pub for_pods: Option<PodNotice>,
    /// The record ends, and the pods are to be told of the advice to rebalance until this time.
    pub advice_until: Option<Timestamp>,
    pub conditions: Vec<LifecycleCondition>,
}

pub(super) fn decide(judgement: &Judgement, course: &Course, state: State, cause: Option<Cause>) -> NewsPlan {
    let phase = match (state, course) {
        (State::Ended(Ending::ReportOnly), _) => {
            return NewsPlan { advice_until: judgement.advice_until, ..NewsPlan::default() };
        }
        // The notices are about a boot that is over.
        (State::Ended(_), _) | (_, Course::Over(_) | Course::Restart(_) | Course::ClearEarlierBoot(_)) => {
            return NewsPlan::default();
        }
        // So many nodes fail one check that the check is the likelier fault, and their pods may never have to leave.
        (_, Course::Wait(waiting)) if waiting.hold == Hold::Brake => return NewsPlan::default(),
        (State::Open(phase), _) => phase,
    };
    let standing = || judgement.standing.iter();
    let leading = standing().find(|it| Some(it.cause) == cause).or(standing().next());
    let deadline = standing().filter_map(|it| it.deadline).min();
    let own = |kind, is_true, message: String| LifecycleCondition { kind, is_true, own_message: Some(message) };
    let mut conditions = Vec::new();
    let waiting = leading.filter(|_| matches!(course, Course::Wait(_)));
    if let Some(planned) = standing().find(|it| it.cause == Cause::Maintenance).or(waiting) {
        let by = planned.deadline.map(|at| format!(" by {}", to_second(at))).unwrap_or_default();
        let message = format!("The node's pods have to leave it{by}. The cause is {}.", planned.cause);
        conditions.push(own(LifecycleKind::MaintenancePlanned, true, message));
    }
    if let (Phase::Draining | Phase::Stuck | Phase::NeedsFence | Phase::Drained, Some(cause)) = (phase, cause) {
        let is_drained = phase == Phase::Drained;
        let verb = if is_drained { "has drained" } else { "is draining" };
        let message = format!("Lifeboat {verb} the node. The cause is {cause}.");
        conditions.push(own(LifecycleKind::DrainInProgress, !is_drained, message.clone()));
        conditions.push(own(LifecycleKind::Drained, is_drained, message));
    }
    NewsPlan { for_pods: leading.map(|it| PodNotice::new(it.cause, deadline)), advice_until: None, conditions }
}
