//! The part of a plan that holds or completes its lifecycle hooks.

use super::{
    decision::ActiveDrain,
    planner::Planner,
    running_work, volumes,
    work::{State, Work},
};
use crate::{
    hook::{
        self,
        release::{self, Balancers, DrainState},
    },
    model::{notice::Cause, reads::Answer, status::Phase},
    policy::Action,
    util::time::Shift,
};

#[derive(Clone, Copy)]
pub(super) struct HooksPlan {
    pub complete: bool,
    /// Why they are still held, where the pods do not say.
    pub explanation: Option<&'static str>,
}

/// `None` if no hook holds the machine. `state` is where the record would stand without one.
pub(super) fn decide(p: &Planner, drain: &ActiveDrain, state: State, work: &Work) -> Option<HooksPlan> {
    let s = p.inputs;
    hook::pending(s.notices, &s.status.hooks).next()?;
    let cordon_is_settled = state.phase() == Phase::Cordoned || s.node_refusal.is_some();
    let emptied = matches!(state.phase(), Phase::Drained | Phase::Stuck);
    let drain_state = DrainState {
        nothing_to_do: state.ending().is_some() || (drain.settings.action == Action::Cordon && cordon_is_settled),
        stated_deadline: drain.deadline,
        unreachable_since: s.node.filter(|_| s.liveness.silent).and_then(|node| node.unreachable_since()),
        work_until: running_work::may_go_on_unseen_until(s),
        braked: s.fleet.brakes.silence,
        emptied,
        volumes_left_at: emptied.then(|| volumes::still_attached_since(p, release::VOLUME_PATIENCE)).flatten(),
        balancers: balancer_wait(p, work),
    };
    let Some((wait, until)) = release::wait(&drain_state, s.now) else {
        return Some(HooksPlan { complete: !s.pause().is_some_and(|pause| pause.all), explanation: None });
    };
    p.reached(until);
    Some(HooksPlan { complete: false, explanation: wait.explanation() })
}

/// Until the Services have been read, the cluster may have load balancers.
fn balancer_wait(p: &Planner, work: &Work) -> Balancers {
    let s = p.inputs;
    if p.answers.has_balancers(()) == Answer::Known(&false) || work.power.machine_gone || s.node.is_none() {
        Balancers::NoWait
    } else if s.is_excluded() {
        Balancers::DrainedAt(s.status.excluded_at.unwrap_or(s.now).plus(s.settings(Cause::ScaleIn).balancer_delay))
    } else if s.node_refusal.is_some() || work.is_never_excluded {
        Balancers::NoWait
    } else {
        Balancers::NotExcludedYet
    }
}
