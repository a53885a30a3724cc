//! What a record's notices come to under the policy: one action, one cause and one deadline.

use std::borrow::Cow;

use super::inputs::Inputs;
use crate::{
    model::{
        grace::Grace,
        heartbeat::OVERDUE_AFTER,
        notice::{Cause, Notice, Origin},
        pod::PodView,
        status::{Ending, Status},
    },
    policy::{Action, Policy, Settings},
    proof::{PowerState, Reading},
    schedule::{Hold, Ruling, Scheduler},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Whether a node is to be drained now, later or not at all.
pub(super) enum DrainDecision {
    Active(Box<ActiveDrain>),
    Waiting(Waiting),
    Over { ending: Ending, cause: Option<Cause> },
}

/// The terms of a drain that is under way.
#[derive(Clone, Debug, PartialEq)]
pub struct ActiveDrain {
    pub cause: Cause,
    pub summary: String,
    pub settings: Settings,
    /// The earliest deadline that the cloud, a person or the policy stated. Only this one cuts a pod's grace.
    pub deadline: Option<Timestamp>,
    /// The earliest deadline that may override a budget: a stated one, or a guess that a second signal confirms.
    pub override_deadline: Option<BindingDeadline>,
    /// While this is so, annotations hold no pod.
    pub machine_is_going_down: bool,
    /// Silence is the only reason for this drain.
    pub only_silence: bool,
    /// The machine is frozen, and any other reason for the drain follows from that, or can wait until it has woken.
    pub only_hibernates: bool,
    /// A person asked for it, whatever other reasons it has.
    pub is_asked_for: bool,
    /// A hook's limit has not been read, so the deadline is not known yet.
    pub awaits_hook: bool,
    pub repair: Option<Repair>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BindingDeadline {
    pub deadline: Timestamp,
    /// From when the drain could begin until the deadline.
    pub notice_period: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repair {
    Silent { after: SignedDuration },
    Unhealthy,
}

pub(super) struct Waiting {
    pub cause: Cause,
    pub deadline: Option<Timestamp>,
    pub hold: Hold,
}

/// A decision, with the rulings on the notices behind it.
pub(super) struct Judgement {
    pub decision: DrainDecision,
    /// The rulings on the notices that make up an active drain.
    pub acted_on: Vec<Ruling>,
    /// Those on the notices that wait, the most pressing first. There are none once the node is drained for another.
    pub held: Vec<Ruling>,
    /// The notices that will take the node's pods, the most pressing first. Silence is not among them.
    pub standing: Vec<StandingNotice>,
    /// Until when advice to rebalance stands, if that is only reported.
    pub advice_until: Option<Timestamp>,
    /// The first time at which the decision can change though nothing else does.
    pub changes_at: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) struct StandingNotice {
    pub cause: Cause,
    /// A guess is never given here.
    pub deadline: Option<Timestamp>,
}

/// One notice with the policy applied.
struct AppliedNotice<'a> {
    notice: &'a Notice,
    settings: Settings,
    begins: Timestamp,
    /// When the machine is expected to go, even if that is a guess.
    expected: Option<Timestamp>,
    stated: Option<Timestamp>,
    binding: Option<Timestamp>,
    /// From when a node that still heartbeats has outlived the notice.
    released: Option<Timestamp>,
    outlived: bool,
    awaits_hook: bool,
    ruling: Ruling,
}

/// What a notice's own time for the machine's end is worth.
#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Stated,
    Guessed,
    /// The machine may go at any moment in a window that has opened, or not for hours.
    WindowOpen,
}

pub(super) fn judge(s: &Inputs) -> Judgement {
    let mut applied: Vec<_> = s.notices.iter().filter(|it| !it.withdrawn).map(|it| apply_policy(s, it)).collect();
    applied.sort_by_key(|one| (one.expected.unwrap_or(Timestamp::MAX), one.notice.cause));
    let over = |ending| {
        let cause = applied.first().map(|one| one.notice).or(s.notices.first()).map(|notice| notice.cause);
        DrainDecision::Over { ending, cause }
    };
    let acting: Vec<_> = applied.iter().filter(|one| one.settings.action >= Action::Cordon).collect();
    let (mut begun, mut waiting): (Vec<&AppliedNotice>, Vec<&AppliedNotice>) =
        acting.iter().filter(|one| !one.outlived).partition(|one| one.ruling.hold.is_none());
    let strongest = begun.iter().map(|one| one.settings.action).max();
    begun.retain(|one| Some(one.settings.action) == strongest);
    waiting.retain(|one| Some(one.settings.action) > strongest);
    let waits = |one: &&AppliedNotice| {
        let hold = one.ruling.hold.clone()?;
        Some(DrainDecision::Waiting(Waiting { cause: one.notice.cause, deadline: one.expected, hold }))
    };
    let decision = match combine(&begun) {
        Some(drain) => DrainDecision::Active(Box::new(drain)),
        None if !acting.is_empty() => waiting.iter().find_map(waits).unwrap_or_else(|| over(Ending::Outlived)),
        None if applied.is_empty() || s.status.started_at.is_some() => over(Ending::Withdrawn),
        None => over(Ending::ReportOnly),
    };
    let moments = |one: &AppliedNotice| {
        let opens = if let Some(Hold::Window(at) | Hold::Lead(at)) = one.ruling.hold { Some(at) } else { None };
        [Some(one.begins), one.notice.deadline, one.released, opens].into_iter().chain(one.ruling.moments)
    };
    let rulings = |notices: Vec<&AppliedNotice>| notices.into_iter().map(|one| one.ruling.clone()).collect();
    let changes_at = applied.iter().flat_map(moments).flatten().filter(|at| *at > s.now).min();
    let standing = acting.iter().filter(|one| !one.outlived && one.notice.cause != Cause::Unreachable);
    let standing = standing.map(|one| one.standing()).collect();
    let advice_until = applied.iter().filter_map(AppliedNotice::advice_until).max();
    Judgement { decision, acted_on: rulings(begun), held: rulings(waiting), standing, advice_until, changes_at }
}

impl AppliedNotice<'_> {
    /// The time of a maintenance stays the one that was stated, after its window has opened too.
    fn standing(&self) -> StandingNotice {
        let Notice { cause, deadline, inferred, .. } = *self.notice;
        StandingNotice {
            cause,
            deadline: self.stated.or(deadline.filter(|_| cause == Cause::Maintenance && !inferred)),
        }
    }

    fn advice_until(&self) -> Option<Timestamp> {
        let Notice { cause, drill, informational, time, .. } = *self.notice;
        let is_advice = cause == Cause::Rebalance && self.settings.action == Action::Report && !drill && !informational;
        is_advice.then(|| time.plus(self.settings.release_after))
    }
}

impl Judgement {
    pub fn active(&self) -> Option<&ActiveDrain> {
        if let DrainDecision::Active(drain) = &self.decision { Some(drain) } else { None }
    }

    /// A drain that is over keeps those that its record has.
    pub fn cause_and_deadline(&self, status: &Status) -> (Option<Cause>, Option<Timestamp>) {
        match &self.decision {
            DrainDecision::Active(drain) => (Some(drain.cause), drain.deadline),
            DrainDecision::Waiting(waiting) => (Some(waiting.cause), waiting.deadline),
            DrainDecision::Over { cause, .. } => (status.cause.or(*cause), status.deadline),
        }
    }

    /// Why the drain waits. A turn is named before any other reason, since it is the last thing to be waited for.
    pub fn hold(&self) -> Option<&Hold> {
        let holds = || self.held.iter().filter_map(|ruling| ruling.hold.as_ref());
        holds().find(|hold| matches!(hold, Hold::Turn(_))).or(holds().next())
    }
}

impl ActiveDrain {
    pub fn grace(&self, own: i64) -> Grace {
        Grace {
            own: self.settings.max_grace.map_or(own, |most| own.min(most.as_secs())),
            floor: self.settings.min_grace.as_secs(),
            stop_by: self.deadline.map(|deadline| deadline.minus(self.settings.margin)),
        }
    }

    /// The terms as they apply to this pod, which may have a `maxGrace` of its own.
    pub(crate) fn for_pod(&self, pod: &PodView, policy: &Policy) -> Cow<'_, Self> {
        match policy.pod_settings(pod).max_grace {
            None => Cow::Borrowed(self),
            max_grace => Cow::Owned(Self { settings: Settings { max_grace, ..self.settings }, ..self.clone() }),
        }
    }

    /// When nothing may hold a pod any longer. That leaves it its grace, but no more than half of the notice.
    pub fn last_safe_moment(&self, own_grace: i64) -> Option<Timestamp> {
        let BindingDeadline { deadline, notice_period } = self.override_deadline?;
        let reserve = secs(self.grace(own_grace).own).min(notice_period / 2);
        Some(deadline.minus(self.settings.margin).minus(reserve))
    }

    /// The last moment at which a pod can be asked to stop and still have all its grace. A grace is rounded down to a
    /// second as it is sent, so this is one second sooner.
    pub(super) fn last_moment_with_full_grace(&self, own_grace: i64) -> Option<Timestamp> {
        let stop_by = self.override_deadline?.deadline.minus(self.settings.margin);
        Some(stop_by.minus(secs(self.grace(own_grace).own)).minus(secs(1)))
    }

    /// The machine is going down, and nobody has said for how long it still runs.
    pub(super) fn may_go_at_any_moment(&self, s: &Inputs) -> bool {
        let is_going_now = s.notices.iter().any(|notice| notice.cause == Cause::Shutdown && !notice.withdrawn);
        is_going_now || (self.machine_is_going_down && self.deadline.is_none())
    }
}

fn apply_policy<'a>(s: &Inputs, notice: &'a Notice) -> AppliedNotice<'a> {
    let Inputs { fleet, status, policy, labels, now, .. } = *s;
    let mut settings = s.settings(notice.cause);
    if notice.drill || notice.informational {
        settings.action = Action::Report;
    } else if notice.cause == Cause::Unreachable {
        // No clock may override a budget on a machine that might be running.
        settings.deadline = None;
        // A person who fences a node wants its pods freed, whatever the policy says of silent nodes.
        if notice.origin() == Origin::Operator {
            settings.action = Action::Drain;
        }
    }
    let (own, certainty) = end_of(s, notice);
    // A hook holds the machine for the drain, so putting the drain off would only hold it longer.
    let lead = settings.lead.filter(|_| notice.hook.is_none());
    let begins = own.zip(lead).map_or(notice.time, |(at, lead)| at.minus(lead).max(notice.time));
    // A notice that is stamped slightly ahead of our clock is still for now.
    let ahead = Some(begins).filter(|at| *at > now && *at > notice.time);
    let is_marked = s.node.is_some_and(|node| node.marks.is_some());
    let scheduler = Scheduler { fleet, status, policy, labels, is_marked, now };
    let mut ruling = scheduler.rule(notice, &settings, ahead);
    if notice.cause == Cause::Unhealthy && status.started_at.is_none() && fleet.brakes.health && ahead.is_none() {
        ruling.hold = Some(Hold::Brake);
    }
    let clock_start = scheduler.clock_start(notice, &ruling, begins);
    let by_policy = settings.deadline.zip(clock_start).map(|(limit, start)| start.plus(limit));
    let earliest = |own: Option<Timestamp>| own.into_iter().chain(by_policy).min();
    let released = own.max(notice.until).map(|end| end.plus(settings.release_after));
    let is_binding = certainty == Certainty::Stated || (certainty == Certainty::Guessed && is_confirmed(s, notice));
    AppliedNotice {
        notice,
        settings,
        begins: if ruling.hold.is_none() { clock_start.unwrap_or(begins) } else { begins },
        ruling,
        expected: earliest(own),
        stated: earliest(own.filter(|_| certainty == Certainty::Stated)),
        binding: earliest(own.filter(|_| is_binding)),
        released,
        // The kubelet's own stamp counts, so that a fresh leader does not act on a stale notice.
        outlived: released.is_some_and(|at| now >= at && has_outlived(s, own, at)),
        awaits_hook: notice.hook.is_some() && own.is_none(),
    }
}

/// A machine can go a moment after its stated end, and after a gap in the watch it takes a while to count as silent. So
/// only a heartbeat from about the time of its release shows that it still runs.
fn has_outlived(s: &Inputs, end: Option<Timestamp>, released: Timestamp) -> bool {
    !s.liveness.silent && s.liveness.heartbeat >= end.max(Some(released.minus(OVERDUE_AFTER)))
}

/// When the notice itself says that the machine goes.
fn end_of(s: &Inputs, notice: &Notice) -> (Option<Timestamp>, Certainty) {
    if notice.hook.is_some() {
        // A stored record may carry an assumed timeout as the notice's deadline. That was a guess, so it is passed over.
        let hooks = &s.status.hooks;
        return match hooks.iter().find(|hook| hook.notice == notice.id) {
            // The machine stays until its last hook ends, and that may be someone else's.
            Some(hook) if hook.done => (Some(hook.held_until), Certainty::Guessed),
            Some(_) => (hooks.iter().filter(|hook| !hook.done).map(|hook| hook.held_until).max(), Certainty::Stated),
            None => (None, Certainty::Guessed),
        };
    }
    let certainty = match notice.deadline {
        Some(start) if notice.cause == Cause::Maintenance && start <= s.now => Certainty::WindowOpen,
        _ if notice.inferred => Certainty::Guessed,
        _ => Certainty::Stated,
    };
    (notice.deadline, certainty)
}

/// A second signal says that the machine is going, and the cloud has stated no time for the stop.
fn is_confirmed(s: &Inputs, notice: &Notice) -> bool {
    let going = |reading: &Reading| !matches!(reading.report.state, PowerState::On | PowerState::Unknown);
    let others = || s.notices.iter().filter(|other| other.is_terminal() && other.source != notice.source);
    let is_stated = others().any(|other| other.origin().states_the_end_of_a_stop());
    !is_stated && (s.reading.is_some_and(going) || others().next().is_some())
}

/// The one drain that these notices come to. The most pressing is first.
fn combine(applied: &[&AppliedNotice]) -> Option<ActiveDrain> {
    let first = applied.first()?;
    let binding = |one: &&AppliedNotice| {
        let period = |at: Timestamp| at.duration_since(one.begins).max(SignedDuration::ZERO);
        one.binding.map(|deadline| BindingDeadline { deadline, notice_period: period(deadline) })
    };
    let repair = |one: &&AppliedNotice| match one.notice.cause {
        Cause::Unreachable if one.settings.repair => Some(Repair::Silent { after: one.settings.repair_after }),
        Cause::Unhealthy if one.settings.repair => Some(Repair::Unhealthy),
        _ => None,
    };
    // The shutdown that follows a warning is its consequence, so the drain is named after the warning.
    let named = applied.iter().find(|it| first.notice.cause == Cause::Shutdown && it.notice.cause != Cause::Shutdown);
    let named = named.filter(|one| one.notice.cause <= Cause::Maintenance).unwrap_or(first);
    let machine_is_going_down = applied.iter().any(|one| one.notice.is_terminal());
    let is_asked_for = applied.iter().any(|one| one.notice.cause == Cause::Manual);
    // The cloud goes on to report a hibernation as a stop, and the node falls silent.
    let may_follow = |one: &&AppliedNotice| matches!(one.notice.cause, Cause::Shutdown | Cause::Unreachable);
    let only_hibernates = applied.iter().any(|one| one.notice.is_hibernation())
        && applied.iter().all(|one| one.notice.is_hibernation() || may_follow(one) || one.ruling.is_planned);
    Some(ActiveDrain {
        cause: named.notice.cause,
        summary: named.notice.summary.clone(),
        settings: first.settings,
        deadline: applied.iter().filter_map(|one| one.stated).min(),
        override_deadline: applied.iter().filter_map(binding).min_by_key(|binding| binding.deadline),
        machine_is_going_down,
        only_silence: applied.iter().all(|one| one.notice.cause == Cause::Unreachable),
        only_hibernates: only_hibernates && !is_asked_for,
        is_asked_for,
        awaits_hook: !machine_is_going_down && applied.iter().any(|one| one.awaits_hook),
        repair: applied.iter().rev().find_map(repair),
    })
}
