//! Planned work is work that can wait. This folder says what it waits for: a window, the end of a pause, or its turn.
//!
//! This file rules on one notice. The `queue` gives out turns, `recovery` and `absence` say when a turn is over, and
//! `stall` words the waits that only a person can end. The `outlook` says which nodes a workload can count on.
//!
//! It imports only `util`, `model`, `policy` and `detect`.

mod absence;
mod outlook;
mod queue;
pub mod recovery;
mod stall;
mod unavailable;

pub use self::{
    absence::Absence,
    outlook::Outlook,
    queue::{Inspection, Place, QueuePass, QueuedNode},
    stall::{Stall, StallKind, pending_during_pause},
    unavailable::Unavailable,
};

use crate::{
    model::{
        labels::Labels,
        notice::{Cause, Notice},
        pause::Pause,
        status::{Phase, Status},
        turn::Turn,
    },
    policy::{Action, Limit, Policy, Settings, window},
    proof::brake::Brakes,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// What one drain is assumed to take. A deadline that is this near leaves no slack.
pub const DRAIN_SLOT: SignedDuration = secs(600);

/// What the other nodes, and the people who run the cluster, mean for one node's drain.
#[derive(Clone, Debug, Default)]
pub struct FleetView {
    pub brakes: Brakes,
    /// The hourly cap on repairs is not used up.
    pub may_repair: bool,
    pub pause: Option<Pause>,
    /// The limit that came with a manual drain, which takes the place of the policy's.
    pub manual_limit: Option<Limit>,
    /// What is wrong with that limit, if it cannot be read.
    pub limit_problem: Option<String>,
    /// The manual drain came with `--retire`: the node is not coming back.
    pub retires: bool,
    /// It came with `--now`.
    pub ignores_windows: bool,
    /// It is part of a roll that began when turns did not wait for nodes, and that goes on as it began.
    pub is_roll_without_returns: bool,
    /// No other node could run its pods, and it will come back. Waiting for a pod elsewhere would keep down those
    /// that have left.
    pub returns_to_only_node: bool,
    pub place: Place,
    /// Since when one of its own workloads has kept it from getting a turn.
    pub obstructed_since: Option<Timestamp>,
    /// Its turn is likely to be the next one.
    pub is_next: bool,
    /// The record holds the turn, so a new leader would know of it.
    pub is_turn_stored: bool,
    /// Another dead node, whose repair has to finish before this one's begins.
    pub repair_waits_for: Option<String>,
    /// How often this node has been repaired in the last 24 hours.
    pub repairs_today: usize,
    /// Its witness can start a machine.
    pub can_power_on: bool,
}

/// A node's request for a turn.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnRequest {
    pub limit: Limit,
    pub deadline: Option<Timestamp>,
}

/// Why a notice is not acted on yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// The policy's `lead` before its deadline begins at this time.
    Lead(Timestamp),
    /// The next window opens at this time.
    Window(Timestamp),
    Brake,
    Pause,
    Turn(TurnRequest),
    /// Whoever wrote the limit wanted one, and any guess could take too many nodes. It has what is wrong.
    UnreadableLimit(String),
}

/// Whether one notice may be acted on now, and on which terms.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ruling {
    pub hold: Option<Hold>,
    pub is_planned: bool,
    /// With a limit, the drain counts as a turn, whether or not it waited for one.
    pub limit: Option<Limit>,
    /// A person drains the node, and means it to come back.
    pub awaits_return: bool,
    pub settle: SignedDuration,
    pub give_up_after: Option<SignedDuration>,
    /// When its next window opens, if none is open now.
    pub window_opens: Option<Timestamp>,
    pub started_anyway: Option<&'static str>,
    /// When the ruling can change though nothing else does.
    pub moments: [Option<Timestamp>; 2],
}

/// All that it takes to rule on a node's notices.
#[derive(Clone, Copy)]
pub(crate) struct Scheduler<'a> {
    pub fleet: &'a FleetView,
    pub status: &'a Status,
    pub policy: &'a Policy,
    pub labels: &'a Labels,
    /// The Node has Lifeboat's cordon, which the status may not show yet.
    pub is_marked: bool,
    pub now: Timestamp,
}

/// Whether the machine goes whatever Lifeboat does, and too soon for its drain to wait.
pub fn is_urgent(notice: &Notice, now: Timestamp) -> bool {
    !can_be_planned(notice) || notice.deadline.is_some_and(|deadline| now >= deadline.minus(DRAIN_SLOT))
}

fn can_be_planned(notice: &Notice) -> bool {
    match notice.cause {
        _ if notice.hook.is_some() => false,
        // Maintenance that states no time has begun.
        Cause::Maintenance => notice.deadline.is_some(),
        Cause::Manual | Cause::Unhealthy | Cause::Rebalance => true,
        Cause::Interruption | Cause::Shutdown | Cause::ScaleIn | Cause::Unreachable => false,
    }
}

impl FleetView {
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.holds(now))
    }
}

impl Hold {
    /// The policy's `deadline` does not run meanwhile.
    pub fn stops_the_clock(&self) -> bool {
        !matches!(self, Self::Lead(_) | Self::Brake)
    }
}

impl Scheduler<'_> {
    /// `ahead` is when the notice's lead begins, if that is still to come.
    pub fn rule(&self, notice: &Notice, settings: &Settings, ahead: Option<Timestamp>) -> Ruling {
        let (Self { fleet, policy, labels, now, .. }, action) = (*self, settings.action);
        let mut ruling = Ruling { hold: ahead.map(Hold::Lead), ..Ruling::default() };
        if !can_be_planned(notice) || action < Action::Cordon {
            return ruling;
        }
        let is_manual = notice.cause == Cause::Manual;
        let by_command = fleet.manual_limit.clone().filter(|_| is_manual);
        let limit = by_command.or_else(|| policy.limit(notice.cause, labels)).filter(|_| action == Action::Drain);
        let windows = if is_manual && fleet.ignores_windows { &[] } else { policy.windows(notice.cause, labels) };
        let began = self.began(action);
        let latest = notice.deadline.map(|deadline| deadline.minus(DRAIN_SLOT));
        ruling.limit.clone_from(&limit);
        ruling.is_planned = !is_urgent(notice, now);
        ruling.awaits_return = is_manual && action == Action::Drain && !fleet.retires && !fleet.is_roll_without_returns;
        ruling.settle = settings.settle;
        if ruling.awaits_return && !self.status.turn.as_ref().is_some_and(Turn::is_running) {
            ruling.window_opens = window::next_open(windows, now).filter(|at| *at > now);
        }
        // Under a deadline, the pods that will not leave are deleted in the end, so there is no need to give up.
        ruling.give_up_after = settings.give_up_after.filter(|_| settings.deadline.is_none());
        ruling.moments = [latest, window::next_closing(windows, now).filter(|_| began.is_none())];
        // A drain that has begun is judged as it was then, so that it goes on when its window closes.
        let asked_at = began.unwrap_or(now);
        let opens = window::start(windows, ahead.unwrap_or(Timestamp::MIN), latest, asked_at);
        if began.is_some() {
            ruling.hold.take_if(|_| opens.is_some_and(|at| at <= asked_at));
            return ruling;
        }
        if !ruling.is_planned {
            ruling.started_anyway = if fleet.pause_at(now).is_some() {
                Some("its deadline left no time to wait for the pause to end")
            } else if !windows.is_empty() && window::next_open(windows, now) != Some(now) {
                Some("its deadline left no time to wait for a window")
            } else {
                limit.map(|_| "its deadline left no time to wait for a turn")
            };
            return ruling;
        }
        ruling.started_anyway = opens.is_none().then_some("no window opens before its deadline");
        let problem = fleet.limit_problem.as_ref().filter(|_| is_manual && action == Action::Drain);
        ruling.hold = match opens.or(ahead).filter(|at| *at > now) {
            _ if let Some(problem) = problem => Some(Hold::UnreadableLimit(problem.clone())),
            Some(at) if Some(at) == ahead => Some(Hold::Lead(at)),
            Some(at) => Some(Hold::Window(at)),
            None if fleet.pause_at(now).is_some() => Some(Hold::Pause),
            None if self.stored_turn().is_some() => None,
            None => limit.map(|limit| Hold::Turn(TurnRequest { limit, deadline: notice.deadline })),
        };
        ruling
    }

    /// When the node was let through for this action. A node that was only cordoned, or only silent, has not been.
    fn began(&self, action: Action) -> Option<Timestamp> {
        let Status { started_at, phase, cause, .. } = self.status;
        let has_got_that_far = action == Action::Cordon || !matches!(phase, Some(Phase::Cordoned | Phase::Pending));
        let started = started_at.filter(|_| has_got_that_far && *cause != Some(Cause::Unreachable));
        // Until the node has been touched, its turn gives way to a pause, and to the closing of its window.
        let used_turn = self.stored_turn().filter(|_| started_at.is_some() || self.is_marked);
        used_turn.map(|turn| turn.taken_at).or(started)
    }

    fn stored_turn(&self) -> Option<&Turn> {
        self.status.turn.as_ref().filter(|_| self.fleet.is_turn_stored)
    }

    /// From when the policy's `deadline` counts for planned work, or `None` while the work is held.
    pub fn clock_start(&self, notice: &Notice, ruling: &Ruling, begins: Timestamp) -> Option<Timestamp> {
        let is_paused = ruling.is_planned && self.fleet.pause_at(self.now).is_some();
        match &ruling.hold {
            Some(hold) => (!hold.stops_the_clock()).then_some(begins),
            None if is_paused => None,
            None if !can_be_planned(notice) => Some(begins),
            None if self.status.postponed => Some(self.now),
            None => self.status.resumed_at.or(Some(begins)),
        }
    }
}
