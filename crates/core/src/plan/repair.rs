//! The machine's power: when to read it, when repair cuts it, and when repair starts the machine again.

use super::{
    decision::{ActiveDrain, Repair},
    planner::{Need, Planner},
    volumes,
    work::{Message, PowerAction, PowerPlan, State, Work},
};
use crate::{
    detect::signals,
    model::{
        marking::WantedMarks,
        notice::Cause,
        status::{Ending, Phase},
    },
    policy::window,
    proof::{FENCE_LIFE, PowerState, READING_LIFE, Reading},
    util::time::{Shift, SignedDuration, Timestamp, secs, to_second},
};

/// A machine that has needed more repairs than this in 24 hours stays off, since a restart does not mend it.
const MOST_RESTARTS: usize = 2;
/// Kubernetes detaches the volumes by force only while the node is down.
const VOLUME_PATIENCE: SignedDuration = secs(120);
const START_PATIENCE: SignedDuration = secs(300);

/// Has the power read while the machine may be off, and asks for a plan when a proof expires or that may change.
pub(super) fn watch_the_machine(p: &Planner, drain: &ActiveDrain) {
    let s = p.inputs;
    p.reached(s.reading.map(|reading| reading.asked_at.plus(READING_LIFE)));
    p.reached(s.fence.map(|fence| fence.at.plus(FENCE_LIFE)));
    let is_past_deadline = p.reached(drain.deadline);
    // A reading can confirm an inferred deadline, and a preempted machine often goes before its time.
    let is_near_its_end = drain.machine_is_going_down
        && drain.override_deadline.is_none_or(|it| p.reached(it.deadline.minus(signals::INFERRED_NOTICE)));
    let hooks_let_go = s.status.hooks.iter().filter(|hook| p.reached(hook.held_until) && hook.done).count() > 0;
    // A stop that is under way can end early, or be called off.
    let is_stopping = s.notices.iter().any(|notice| notice.cause == Cause::Shutdown && !notice.withdrawn);
    let is_in_doubt = s.liveness.overdue || s.node.is_none() || drain.only_silence || s.machine.replaced_at.is_some();
    if is_past_deadline
        || is_near_its_end
        || hooks_let_go
        || is_stopping
        || is_in_doubt
        || s.status.repaired_at.is_some()
    {
        p.need(Need::Power);
    }
}

/// Adds the power cut to a graceful drain, once repair is due.
pub(super) fn consider_power_off(p: &Planner, drain: &ActiveDrain, work: Work) -> Work {
    let s = p.inputs;
    let Some((repair, node)) = drain.repair.zip(s.node) else { return work };
    let is_due = match repair {
        Repair::Silent { after } => s.is_given_up() && p.reached(node.unreachable_since().map(|at| at.plus(after))),
        Repair::Unhealthy => {
            let by_checks = s.notices.iter().filter(|it| it.origin().is_a_health_check() && !it.withdrawn);
            let announced = signals::announced(node, s.policy, s.now);
            let is_still_unhealthy =
                announced.iter().chain(by_checks).any(|it| it.cause == Cause::Unhealthy && !it.informational);
            let is_emptied = work.state.phase().is_settled() || p.reached(drain.deadline);
            is_still_unhealthy && is_emptied && !s.fleet.brakes.health
        }
    };
    if !is_due || s.fleet.brakes.silence {
        return work;
    }
    if let Some(why) = why_repair_waits(p, repair) {
        let rest = work.message.0.as_ref().map(|message| format!(". {message}")).unwrap_or_default();
        return Work { message: Message::new(format_args!("repair waits, since {why}{rest}")), ..work };
    }
    p.need(Need::Power);
    // A machine that started after its last heartbeat is another boot, which may be about to join.
    let is_this_boot = |reading: &Reading| reading.report.started_at.is_none_or(|at| Some(at) <= s.liveness.heartbeat);
    let is_on = s.fresh_reading().is_some_and(|it| it.report.state == PowerState::On && is_this_boot(it));
    Work { power: PowerPlan { action: is_on.then_some(PowerAction::TurnOff), ..work.power }, ..work }
}

fn why_repair_waits(p: &Planner, repair: Repair) -> Option<String> {
    let s = p.inputs;
    if s.pause().is_some() || s.status.repaired_at.is_some() {
        return s.pause().map(ToString::to_string);
    }
    // An unhealthy node has had its window and its turn before it was drained.
    if let Repair::Silent { .. } = repair {
        let opens = window::next_open(s.policy.windows(Cause::Unreachable, s.labels), s.now);
        if let Some(opens) = opens.filter(|opens| !p.reached(*opens)) {
            return Some(format!("the next window opens at {}", to_second(opens)));
        }
        if let Some(other) = &s.fleet.repair_waits_for {
            return Some(format!("{other} is being powered off"));
        }
    }
    (!s.fleet.may_repair).then(|| "the hourly cap is used up".to_owned())
}

/// Keeps a drain open that would end because its machine is off, if repair is to start the machine again. One that
/// someone else switched off stays off, since they may be working on it.
pub(super) fn consider_restart(p: &Planner, drain: &ActiveDrain, mut work: Work) -> Work {
    let s = p.inputs;
    let cause = if drain.repair == Some(Repair::Unhealthy) { Cause::Unhealthy } else { Cause::Unreachable };
    let is_asked_for = s.status.repaired_at.is_some() && s.settings(cause).power_on && s.node.is_some();
    if !is_asked_for || work.state != State::Ended(Ending::MachineOff) {
        return work;
    }
    if !s.fleet.can_power_on {
        work.message.add("it stays off, because Lifeboat can start a machine only through Redfish or on Azure");
    } else if s.fleet.repairs_today > MOST_RESTARTS {
        work.power.stays_off = true;
        let repairs = s.fleet.repairs_today;
        work.message.add(format_args!("it stays off, because it has needed {repairs} repairs in 24 hours"));
    } else {
        work.state = State::Open(Phase::Drained);
        match volumes::still_attached_since(p, VOLUME_PATIENCE) {
            Some(_) => work.message.add("the machine will be started once its volumes are detached, or in 2 minutes"),
            None => work.power.action = Some(PowerAction::TurnOn),
        }
    }
    work
}

/// It has been decided to start the machine. The Node keeps its marks until its kubelet is heard again.
pub(super) fn restart(p: &Planner, decided_at: Timestamp) -> Work {
    let s = p.inputs;
    let is_back = s.status.proof.as_ref().is_some_and(|proof| proof.heartbeat != s.liveness.heartbeat);
    let is_on = s.fresh_reading().is_some_and(|it| it.asked_at >= decided_at && it.report.state == PowerState::On);
    let power = PowerPlan { machine_gone: true, ..PowerPlan::default() };
    let Some(node) = s.node else { return Work { power, ..Work::ended(Ending::NodeDeleted) } };
    if is_on || is_back {
        return Work { power, ..Work::ended(Ending::Restarted) };
    }
    if p.reached(decided_at.plus(START_PATIENCE)) {
        let message = Message::new("it stays off, because it did not start within 5 minutes");
        return Work { message, power: PowerPlan { stays_off: true, ..power }, ..Work::ended(Ending::MachineOff) };
    }
    p.need(Need::Power);
    Work {
        state: State::Open(Phase::Drained),
        message: Message::new("starting the machine again"),
        marks: node
            .marks
            .as_ref()
            .map(|owned| WantedMarks { exclusion: owned.exclusion, out_of_service: owned.proven_off }),
        power: PowerPlan { action: Some(PowerAction::TurnOn), ..power },
        ..Work::default()
    }
}
