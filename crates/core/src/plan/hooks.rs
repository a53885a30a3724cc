//! The part of a plan that holds or completes its lifecycle hooks.

use super::{Inquiry, Need, Plan, Scene};
use crate::{
    hook::{
        self,
        release::{self, Balancers, Progress},
    },
    order::Order,
    policy::Action,
    status::Phase,
    time::Shift,
};

pub(super) fn decide(plan: &mut Plan, s: &Scene, order: &Order) {
    if hook::pending(s.notices, &s.status.hooks).next().is_none() {
        return;
    }
    if s.around.has_balancers.is_none() {
        plan.inquiries.insert(Inquiry::Balancers);
    }
    let cordon_is_settled = plan.phase == Phase::Cordoned || s.around.node_refusal.is_some();
    // Where there has never been a Lease, Kubernetes's word must do.
    let is_silent = s.pulse.silent || s.pulse.heartbeat.is_none();
    let last_volume = s.status.departed_with_claims().filter_map(|pod| pod.gone_at).max();
    let progress = Progress {
        nothing_to_do: plan.ending.is_some() || (order.settings.action == Action::Cordon && cordon_is_settled),
        stated_deadline: order.deadline,
        unreachable_since: s.node.filter(|_| is_silent).and_then(|node| node.unreachable_since()),
        braked: s.clearance.braked,
        emptied: matches!(plan.phase, Phase::Drained | Phase::Stuck),
        volumes_left_at: last_volume.filter(|_| !s.volumes_detached),
        balancers: balancers(plan, s),
    };
    let wait = release::wait(&progress, s.now);
    plan.complete_hooks = wait.is_none() && !s.pause().is_some_and(|pause| pause.all);
    if let Some((wait, until)) = wait {
        until.into_iter().for_each(|at| plan.wake(at));
        wait.explanation().into_iter().for_each(|text| plan.remark(text));
        if progress.emptied && progress.volumes_left_at.is_some() {
            plan.needs.insert(Need::Volumes);
        }
    }
    // The record stays open until the hook has been completed.
    if plan.ending.take().is_some() {
        plan.phase = Phase::Drained;
    }
}

/// Until the Services have been read, the cluster may have load balancers.
fn balancers(plan: &Plan, s: &Scene) -> Balancers {
    match () {
        _ if s.around.has_balancers == Some(false) || plan.machine_gone || s.node.is_none() => Balancers::NoWait,
        _ if plan.is_excluded => {
            Balancers::DrainedAt(s.status.excluded_at.unwrap_or(s.now).plus(s.policy.balancer_delay(s.labels)))
        }
        _ if s.around.node_refusal.is_some() || plan.is_never_excluded => Balancers::NoWait,
        _ => Balancers::NotExcludedYet,
    }
}
