//! The part of a plan that asks for a turn, keeps it and ends it, and says what planned work waits for.

use super::{
    decision::{DrainDecision, Judgement},
    inputs::Inputs,
    planner::Planner,
    work::{Message, Work},
};
use crate::{
    model::{
        marks::AWAITING_TURN,
        status::Phase,
        turn::{Turn, Until},
    },
    schedule::{Hold, Place, TurnRequest},
    util::time::{Timestamp, to_second},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TurnPlan {
    /// The turn that the record is to hold.
    pub current: Option<Turn>,
    /// The node waits for a turn.
    pub request: Option<TurnRequest>,
    /// The queue has said that it must wait, so new pods should avoid it.
    pub is_queued: bool,
    /// It is drained already, and waits for a turn in which to be rebooted.
    pub awaits_late_turn: bool,
    /// It waits for a turn, a window or the end of a pause.
    pub is_postponed: bool,
    /// Names the workload that keeps its turn from ending.
    pub unrecovered: Option<String>,
    /// Says why the node does not count as back, if its turn waits for that.
    pub absence: Option<String>,
    /// A person is draining the node, so it counts as unavailable until it is back, with or without a turn.
    pub awaits_return: bool,
    pub gives_up_at: Option<Timestamp>,
    /// What is wrong with the limit, if the drain waits for that to be corrected.
    pub limit_problem: Option<String>,
}

impl TurnPlan {
    pub fn is_running(&self) -> bool {
        self.current.as_ref().is_some_and(Turn::is_running)
    }
}

/// Takes in what the queue says. This comes before the pods are planned, since a turn holds a workload's last pod.
pub(super) fn take(s: &Inputs, judgement: &Judgement) -> TurnPlan {
    // A node that is only cordoned now needs another turn before it is drained again.
    let is_spent = |turn: &Turn| !turn.is_running() && s.status.phase == Some(Phase::Cordoned);
    let mut plan = TurnPlan {
        current: s.status.turn.clone().filter(|turn| !is_spent(turn)),
        awaits_return: judgement.acted_on.iter().any(|ruling| ruling.awaits_return),
        ..TurnPlan::default()
    };
    let asking = judgement.held.iter().find_map(|ruling| match &ruling.hold {
        Some(Hold::Turn(request)) => Some((request, ruling.started_anyway)),
        _ => None,
    });
    let is_put_off = matches!(judgement.decision, DrainDecision::Waiting(_)) && asking.is_none();
    match (&mut plan.current, &s.fleet.place, asking) {
        // It was rescheduled, or was paused before it could use its turn.
        (Some(_), ..) if is_put_off => plan.current = None,
        (Some(turn), Place::Recovered, _) => _ = turn.ended_at.get_or_insert(s.now),
        (Some(turn), Place::Recovering(what), _) if turn.is_running() => plan.unrecovered = Some(what.clone()),
        (Some(turn), Place::Away(why), _) if turn.is_running() => plan.absence = Some(why.clone()),
        (Some(_), ..) => {}
        (None, Place::Granted(turn), Some((_, anyway))) => {
            let started_anyway = turn.started_anyway.clone().or(anyway.map(str::to_owned));
            plan.current = Some(Turn { started_anyway, ..turn.clone() });
        }
        (None, place, Some((request, _))) => {
            plan.request = Some(request.clone());
            plan.is_queued = matches!(place, Place::Waiting(_));
        }
        (None, _, None) if s.pause().is_some_and(|pause| pause.all) => {}
        // A drain that could not wait for a turn takes one all the same, so that it counts against the limit.
        (None, _, None) => {
            plan.current = judgement.acted_on.iter().find_map(|ruling| {
                let started_anyway = Some(ruling.started_anyway?.to_owned());
                let ended_at = ruling.limit.is_none().then_some(s.now);
                Some(Turn { ended_at, started_anyway, ..Turn::new(s.now) })
            });
        }
    }
    // The taint stays until the cordon takes its place.
    plan.is_queued |= asking.is_some() && s.node.is_some_and(|node| node.has_taint(AWAITING_TURN));
    plan
}

/// Adds what depends on how far the `work` has got. The message is empty unless the node waits for a turn or a window.
pub(super) fn finish(p: &Planner, judgement: &Judgement, mut plan: TurnPlan, work: &Work) -> (TurnPlan, Message) {
    let s = p.inputs;
    let late_turn = take_late_turn(p, judgement, work, &mut plan);
    if let Some(turn) = plan.current.as_mut().filter(|turn| turn.is_running()) {
        set_terms(s, judgement, turn);
    }
    if work.state.ending().is_some() {
        return (plan, late_turn);
    }
    plan.is_postponed = judgement.held.iter().filter_map(|ruling| ruling.hold.as_ref()).any(Hold::stops_the_clock);
    if let Some(Hold::UnreadableLimit(problem)) = judgement.hold() {
        plan.limit_problem = Some(problem.clone());
    }
    let held = match (judgement.hold(), &s.fleet.place) {
        (Some(Hold::Window(opens)), _) => waits_for_window(*opens),
        (Some(Hold::Turn(_)), Place::Waiting(why)) if plan.current.is_none() => Message::new(why),
        (Some(hold @ (Hold::Turn(_) | Hold::UnreadableLimit(_))), _) => explain_wait(hold),
        _ => Message::default(),
    };
    (plan, held.or(late_turn))
}

/// The record's message for a drain that has not begun, unless the queue or the pause has more to say.
pub(super) fn explain_wait(hold: &Hold) -> Message {
    match hold {
        Hold::Lead(begins) | Hold::Window(begins) => Message::new(format_args!("begins at {}", to_second(*begins))),
        Hold::Turn(_) | Hold::Pause => Message::new("waits for its turn"),
        Hold::UnreadableLimit(problem) => {
            Message::new(format_args!("waits until its annotation lifeboat.sh/max-unavailable is corrected. {problem}"))
        }
        Hold::Brake => Message::new("held by the brake: too many nodes are unhealthy at once"),
    }
}

/// A person may ask for a turn for a node that is drained already, in order to reboot it. It takes nothing more from
/// the workloads, but two such nodes must not go down together.
fn take_late_turn(p: &Planner, judgement: &Judgement, work: &Work, plan: &mut TurnPlan) -> Message {
    let s = p.inputs;
    let mut by_person = judgement.acted_on.iter().filter(|ruling| ruling.awaits_return);
    let can_wait = judgement.acted_on.iter().all(|ruling| ruling.is_planned) && s.node.is_some();
    let is_due = work.state.phase() == Phase::Drained && can_wait && !plan.is_running();
    let Some(limit) = by_person.find_map(|ruling| ruling.limit.clone()).filter(|_| is_due) else {
        return Message::default();
    };
    if let Some(opens) = judgement.acted_on.iter().find_map(|ruling| ruling.window_opens) {
        p.reached(opens);
        plan.awaits_late_turn = true;
        return waits_for_window(opens);
    }
    if let Place::Granted(turn) = &s.fleet.place {
        plan.current = Some(turn.clone());
        return Message::default();
    }
    plan.awaits_late_turn = true;
    plan.request = Some(TurnRequest { limit, deadline: None });
    Message::new(if let Place::Waiting(why) = &s.fleet.place { why } else { "waits for its turn" })
}

/// Writes into the turn what ends it, since the turn can outlast the record's notices.
fn set_terms(s: &Inputs, judgement: &Judgement, turn: &mut Turn) {
    let rulings = || judgement.acted_on.iter().chain(&judgement.held);
    if s.status.turn.as_ref().is_none_or(|before| before.taken_at != turn.taken_at) {
        turn.taints_before = s.node.iter().flat_map(|node| node.repelling_taints()).map(str::to_owned).collect();
    }
    let until = if rulings().any(|it| it.awaits_return) { Until::NodeIsBack } else { Until::WorkloadsAreWhole };
    turn.until = (!s.fleet.is_roll_without_returns).then_some(until);
    turn.settle_seconds = rulings().map(|ruling| ruling.settle.as_secs()).max().filter(|seconds| *seconds > 0);
}

fn waits_for_window(opens: Timestamp) -> Message {
    Message::new(format_args!("waits for the window that opens at {}", to_second(opens)))
}
