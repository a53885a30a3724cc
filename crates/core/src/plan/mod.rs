//! The node planner: from what is known about one node to what should happen next.
//!
//! A plan is level-triggered. It names every step that is wanted now, sent or not, and a step that it stops naming is
//! to be dropped.
//!
//! [`plan`] is the outline. It works out a `decision` from the notices, chooses a `course`, and has that course's file do
//! the `Work`. Turns, giving up and hooks then each add their part. No helper changes what another has made: they share
//! only the [`Agenda`], through the `Planner`.
//!
//! It imports only `util`, `model`, `policy`, `proof`, `hook`, `detect`, `schedule`, `replace` and `withdraw`.

mod balancers;
mod course;
mod decision;
mod fence_advice;
mod force;
mod give_up;
mod graceful;
mod hooks;
mod inputs;
mod late_pods;
mod news;
mod ordering;
mod overrides;
mod paused;
mod placeholders;
mod planner;
mod pod_plan;
mod pods;
mod repair;
mod replacing;
mod running_work;
mod turns;
mod volumes;
mod withdrawing;
mod work;

use self::{course::Course, give_up::GivingUp, planner::Planner, work::Work};
use crate::{
    model::{
        marking::WantedMarks,
        notice::Cause,
        status::{Ending, Phase},
    },
    schedule::Hold,
    util::time::Timestamp,
};

pub use self::{
    decision::{ActiveDrain, BindingDeadline, Repair},
    inputs::Inputs,
    news::NewsPlan,
    planner::{Agenda, Need},
    pod_plan::{Decision, FailedStep, PodPlan, PodStep, Refusal, Replacement},
    turns::TurnPlan,
    work::Placeholders,
    work::{Message, PowerAction, PowerPlan, State},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub state: State,
    /// What the record waits for, where its pods do not say.
    pub message: Message,
    pub cause: Option<Cause>,
    pub deadline: Option<Timestamp>,
    /// The terms of the drain, while it goes on.
    pub active: Option<ActiveDrain>,
    /// What the drain waits for, before it has begun.
    pub hold: Option<Hold>,
    pub marks: MarksPlan,
    pub news: NewsPlan,
    pub pods: Vec<PodPlan>,
    pub placeholders: Placeholders,
    pub turn: TurnPlan,
    /// A pause holds the drain, so its detached pods go back to their workloads.
    pub pause: Option<PausePlan>,
    pub power: PowerPlan,
    pub complete_hooks: bool,
    pub agenda: Agenda,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MarksPlan {
    /// `None` means that the Node should carry none of Lifeboat's marks.
    pub wanted: Option<WantedMarks>,
    /// The Node is out of the load balancers now.
    pub is_excluded: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PausePlan {
    /// The pods that replace ones which left, and that no other node can run. It is `None` until that is known.
    pub pending_pods: Option<Vec<String>>,
}

pub fn plan(s: &Inputs) -> Plan {
    let p = &Planner::new(s);
    let judgement = decision::judge(s);
    p.reached(judgement.changes_at);
    p.reached(s.pause().and_then(|pause| pause.until));
    let (cause, deadline) = judgement.cause_and_deadline(s.status);
    let course = Course::choose(s, &judgement, cause);
    let turn = turns::take(s, &judgement);
    let work = carry_out(p, &course, &turn);
    // A drain can go back to waiting, or to a mere cordon, while its pods are still stopping.
    if work.state.ending().is_none() && !p.needs(Need::Pods) && s.status.pods.iter().any(|it| it.gone_at.is_none()) {
        p.need(Need::Departures);
    }

    let (mut turn, turn_message) = turns::finish(p, &judgement, turn, &work);
    let pause = paused::consider(p, &course, &judgement, &work);
    let message = paused::explain(s, pause.as_ref(), work.state, turn_message.or(work.message.clone()));
    turn.is_postponed |= pause.is_some();

    let giving_up = pause.is_none().then(|| give_up::consider(p, &judgement, &turn, &work, &message)).flatten();
    let (state, mut message) = match giving_up {
        Some(GivingUp::Now(why)) => (State::Ended(Ending::GivenUp), why),
        Some(GivingUp::At(at)) => {
            turn.gives_up_at = Some(at);
            (work.state, message)
        }
        None => (work.state, message),
    };

    let active = judgement.active().filter(|_| !s.has_rebooted());
    if let Some(drain) = active {
        repair::watch_the_machine(p, drain);
    }
    let hooks = active.and_then(|drain| hooks::decide(p, drain, state, &work));
    message.extend(hooks.and_then(|hooks| hooks.explanation));
    // The record stays open until its hooks have been completed.
    let state = if hooks.is_some() && state.ending().is_some() { State::Open(Phase::Drained) } else { state };
    Plan {
        state,
        message,
        cause,
        deadline,
        active: active.cloned(),
        hold: if let Course::Wait(waiting) = course { Some(waiting.hold.clone()) } else { None },
        marks: MarksPlan { wanted: work.marks, is_excluded: s.is_excluded() },
        news: news::decide(&judgement, &course, state, cause),
        pods: work.pods,
        placeholders: work.placeholders,
        turn,
        pause,
        power: PowerPlan { machine_gone: work.power.machine_gone || s.has_rebooted(), ..work.power },
        complete_hooks: hooks.is_some_and(|hooks| hooks.complete),
        agenda: p.agenda(),
    }
}

fn carry_out(p: &Planner, course: &Course, turn: &TurnPlan) -> Work {
    match *course {
        Course::Over(Ending::Returned) if p.inputs.has_rebooted() => force::hear_the_new_kubelet(p),
        Course::Over(ending) => Work::ended(ending),
        Course::Wait(waiting) => Work {
            message: turns::explain_wait(&waiting.hold),
            placeholders: placeholders::ahead_of_a_drain(p, waiting, turn),
            ..Work::default()
        },
        Course::Paused(drain) => paused::keep_as_it_is(p, drain),
        Course::CordonOnly => graceful::cordon(p),
        Course::Graceful(drain) => {
            let work = graceful::drain(p, drain, turn);
            Work { placeholders: placeholders::during_a_drain(p, drain, &work), ..work }
        }
        Course::Force(proof, drain) => repair::consider_restart(p, drain, force::force_pods_off(p, proof)),
        Course::Restart(decided_at) => repair::restart(p, decided_at),
        Course::ClearEarlierBoot(start) => force::clear_earlier_boot(p, start),
    }
}

impl Plan {
    /// By when the pods' requests should be sent, to order them among other nodes'.
    pub fn urgency(&self, now: Timestamp) -> Option<Timestamp> {
        let drain = self.active.as_ref()?;
        drain.override_deadline.map(|it| it.deadline).or(drain.machine_is_going_down.then_some(now))
    }
}
