//! The leader's part of the eviction guard: it lets each pod that has the guard's mark finish, replaces it or withdraws it,
//! and then evicts it.

use std::{collections::BTreeMap, mem::discriminant, time::Duration};

use lifeboat_core::{
    guard::{self, GuardStep, HeldPod, WhyEvicted},
    model::{
        pod::{GuardMark, PodView},
        reads::{Answers, Freshness, Read},
        workload::Obstacle,
    },
    plan::PodStep,
    replace::PodChange,
    util::time::{Timestamp, to_second},
};

use super::records::GuardRecords;
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        Change, RequestId,
        announcement::{About, Announcement, EventReason, Severity},
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, Request, Watched},
        stored::FinishingPod,
    },
    reads::Asker,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// All the notes must fit into one annotation.
const MOST_FINISHING_NOTED: usize = 50;
/// A burst of changes to budgets shares one look at the pods.
const BUDGET_SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Guard {
    watch: Option<RequestId>,
    /// By UID.
    held: BTreeMap<String, Held>,
    pub records: GuardRecords,
}

#[derive(Default)]
struct Held {
    pod: PodView,
    asker: Asker,

    cannot_evict: Option<String>,
    /// Until when it is left to finish its work, if it is.
    finishes_by: Option<Timestamp>,
    call: Call,
    /// The step that `call` is for.
    step: Option<GuardStep>,

    /// It has been asked to stop, or has lost its mark.
    is_over: bool,
    /// The watch no longer shows it.
    has_left: bool,
}

impl Guard {
    pub fn start(cx: &mut Context) -> Self {
        let watch = (cx.config.guards && !cx.config.dry_run)
            .then(|| cx.effects.submit(Part::Guard, Request::Watch(Watched::Guarded), Class::Read));
        Self { watch: watch.flatten(), ..Self::default() }
    }

    pub fn watch(&self) -> Option<RequestId> {
        self.watch
    }

    /// Has the attempts looked at again, because a node or the rules may have changed.
    pub fn wake(&self, cx: &mut Context) {
        if !self.held.is_empty() {
            cx.effects.wake_now(&Part::Guard);
        }
    }

    pub fn budgets_changed(&self, cx: &mut Context) {
        if !self.held.is_empty() {
            cx.effects.wake_in(&Part::Guard, BUDGET_SPACING);
        }
    }

    pub fn pods_changed(&mut self, change: Change<PodView>, cx: &mut Context) {
        let replacements = &mut cx.shared.replacements;
        match change {
            Change::Found(mut pod) | Change::Applied(mut pod) if pod.guarded.is_some() => {
                replacements.see(&mut pod);
                self.held.entry(pod.uid.clone()).or_default().see(*pod);
            }
            Change::Found(pod) | Change::Applied(pod) | Change::Deleted(pod) => {
                self.held.entry(pod.uid.clone()).and_modify(|held| held.leave(pod.termination.is_some(), cx));
            }
            Change::Listed(keys) => {
                for held in self.held.values_mut().filter(|held| !keys.contains(&held.pod.key())) {
                    held.leave(held.is_over, cx);
                }
            }
        }
        self.wake(cx);
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        for held in self.held.values_mut() {
            held.advance(&mut self.records, cx);
        }
        // The watch can show a pod stopping before the reply says that the guard evicted it.
        self.held.retain(|_, held| !held.has_left || held.call.is_busy());
        let mut finishing: Vec<_> = self.held.values().filter_map(Held::as_finishing).collect();
        finishing.sort();
        cx.shared.notes.finishing_count = Some(finishing.len()).filter(|count| *count > 0);
        finishing.truncate(MOST_FINISHING_NOTED);
        cx.shared.notes.finishing = finishing;
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        if let Some(held) = self.held.values_mut().find(|held| held.call.id() == Some(id)) {
            held.call.end(id, if result.is_ok() { Duration::ZERO } else { RETRY_AFTER }, cx.effects);
            held.replied(result, cx);
        }
        self.wake(cx);
    }
}

impl Held {
    fn see(&mut self, mut pod: PodView) {
        match (&mut pod.guarded, &self.pod.guarded) {
            // The event may be older than a reply that is already taken in.
            (Some(mark), Some(earlier)) if (mark.since, mark.passing) == (earlier.since, earlier.passing) => {
                mark.gave_up_at = mark.gave_up_at.or(earlier.gave_up_at);
            }
            // It is a new attempt, of which nothing is known.
            _ => *self = Self { call: std::mem::take(&mut self.call), step: self.step.take(), ..Self::default() },
        }
        self.is_over |= pod.termination.is_some();
        self.has_left = false;
        self.pod = pod;
    }

    fn as_finishing(&self) -> Option<FinishingPod> {
        let (pod, until) = (&self.pod, self.finishes_by.filter(|_| !self.is_over)?);
        let evicted_by = pod.guarded.as_ref()?.by.clone();
        Some(FinishingPod { until, pod: format!("{}/{}", pod.namespace, pod.name), node: pod.node.clone(), evicted_by })
    }

    fn leave(&mut self, is_gone: bool, cx: &mut Context) {
        self.is_over = true;
        self.has_left = true;
        self.withdraw(cx);
        self.release(is_gone, cx);
        cx.shared.withdrawals.call_off_with_drain(&self.pod, &Part::Guard, cx.effects);
    }

    /// Leaves nothing of the pod among the replacements, unless a drain has taken it over.
    fn release(&self, is_gone: bool, cx: &mut Context) {
        if is_gone {
            cx.shared.replacements.gone(&self.pod, cx.effects.now.wall);
        } else if !self.has_drain(cx) {
            cx.shared.replacements.forget(&self.pod);
        }
    }

    fn has_drain(&self, cx: &Context) -> bool {
        cx.shared.fleet.is_draining(&self.pod.node)
    }

    /// Takes back a request that has not left yet.
    fn withdraw(&mut self, cx: &mut Context) {
        self.call.withdraw(cx.effects);
        if let Some(GuardStep::Change(change)) = self.step.take_if(|_| !self.call.is_busy()) {
            cx.shared.replacements.replied(&mut self.pod, &change, None, cx.effects.now.wall);
        }
    }

    fn advance(&mut self, records: &mut GuardRecords, cx: &mut Context) {
        let Some(mark) = self.pod.guarded.clone().filter(|_| !self.is_over) else {
            self.asker = Asker::default();
            return self.withdraw(cx);
        };
        // A drain may have changed the pod since the guard's own watch last showed it.
        cx.shared.replacements.correct(&mut self.pod);
        if mark.is_held() && !self.has_drain(cx) {
            records.holds(&self.pod, &mark, cx);
        }
        let ((step, again_at), asked) = self.next_step(&mark, cx);
        self.asker.ask(&asked, &Part::Guard, &mut cx.shared.reads, cx.effects);
        if let Some(at) = again_at.filter(|at| *at > cx.effects.now.wall) {
            cx.effects.wake_at_wall(&Part::Guard, at);
        }
        if !self.step.as_ref().is_some_and(|sent| is_same(sent, &step)) {
            self.withdraw(cx);
        }
        self.note_finishing(&step, &mark, records, cx);
        if !leads_to_a_stop(&step) {
            cx.shared.withdrawals.call_off(&self.pod, &Part::Guard, cx.effects);
        }
        let pod = PodRef::from(&self.pod);
        let request = match &step {
            GuardStep::Wait | GuardStep::LetFinish(_) => return,
            GuardStep::Restore => return cx.shared.withdrawals.restore(&self.pod, cx.effects),
            &GuardStep::Withdraw(lasts) => Request::Step { pod, step: PodStep::Withdraw { lasts }, version: None },
            GuardStep::Change(change) => Request::Step { pod, step: PodStep::Change(change.clone()), version: None },
            &GuardStep::Evict(grace, _) => {
                let budget = cx.cache.budgets(&pod.namespace).find(|budget| budget.covers(&self.pod));
                let step = PodStep::Evict { grace, budget: budget.map(|budget| budget.name.clone()) };
                Request::Step { pod, step, version: None }
            }
            GuardStep::GiveUp(mark, _) => Request::SetGuard { pod, version: None, mark: Some(mark.clone()) },
            // A review may just have put a hold in the place of this mark.
            GuardStep::Unmark if mark.passing => {
                Request::SetGuard { pod, version: Some(self.pod.version.clone()), mark: None }
            }
            GuardStep::Unmark => Request::SetGuard { pod, version: None, mark: None },
            GuardStep::HandBack => Request::HandBack { pod },
        };
        if self.call.is_ready(&Part::Guard, cx.effects) {
            self.call.begin(cx.effects.submit(Part::Guard, request, Class::Pod));
            if let GuardStep::Change(change) = &step {
                cx.shared.replacements.submitted(&self.pod, change, cx.effects.now.wall);
            } else if let (GuardStep::Withdraw(_), Some(id)) = (&step, self.call.id()) {
                let budget = cx.cache.budgets(&self.pod.namespace).find(|budget| budget.covers(&self.pod));
                cx.shared.withdrawals.submitted(id, &self.pod, budget, &Part::Guard, cx.effects.now.steady);
            } else if matches!(step, GuardStep::Evict(_, WhyEvicted::NotReplaced(Obstacle::QuotaIsFull, _))) {
                cx.shared.replacements.leaves_without_room(&self.pod);
            }
            if let GuardStep::Evict(_, why) = &step {
                records.evicts(&self.pod, why);
            } else if let GuardStep::GiveUp(_, why) = &step {
                records.gave_up(&self.pod, why);
            }
            self.step = Some(step);
        }
    }

    fn note_finishing(&mut self, step: &GuardStep, mark: &GuardMark, records: &mut GuardRecords, cx: &mut Context) {
        let until = if let GuardStep::LetFinish(until) = step { Some(*until) } else { None };
        if std::mem::replace(&mut self.finishes_by, until) == until {
            return;
        }
        records.lets_finish(&self.pod, until, cx);
        if let Some(until) = until {
            let message = format!(
                "{} asked to evict this pod; it is left until {} to finish its work",
                mark.by,
                to_second(until)
            );
            cx.effects.event(About::viewed_pod(&self.pod), Severity::Normal, EventReason::FinishingFirst, &message);
        }
    }

    /// The step and the time for the next, with the reads that it asked for.
    fn next_step(&self, mark: &GuardMark, cx: &Context) -> ((GuardStep, Option<Timestamp>), BTreeMap<Read, Freshness>) {
        let (now, pod, replacements) = (cx.effects.now.wall, &self.pod, &cx.shared.replacements);
        let site = cx.cache.site(&pod.node, cx.config, now);
        let budget = cx.cache.budgets(&pod.namespace).find(|budget| budget.covers(pod));
        let (withdrawal, shares) = cx.shared.withdrawals.of(pod, budget, &cx.effects.outbox);
        let held = HeldPod {
            now,
            policy: &cx.config.policy,
            pod,
            mark,
            site: site.as_ref(),
            is_paused: cx.cache.is_paused(now),
            has_drain: self.has_drain(cx),
            budget,
            withdrawal: &withdrawal,
            shares,
            cannot_evict: self.cannot_evict.as_deref(),
            outlook_of: &|node| cx.outlook(node),
            tries: &replacements.tries(pod),
            loans: &|read_at| replacements.loans_beside(pod, read_at),
        };
        let store = self.asker.answers(&cx.shared.reads);
        let answers = Answers::new(&store);
        (guard::next_step(&held, &answers), answers.take_asked())
    }

    fn replied(&mut self, result: Result<Reply, Fault>, cx: &mut Context) {
        let step = self.step.take();
        if let Some(GuardStep::Change(change)) = step.as_ref().filter(|_| !self.has_left) {
            cx.shared.replacements.replied(&mut self.pod, change, Some(&result), cx.effects.now.wall);
        }
        match (step, result) {
            (_, Err(fault)) if fault.kind == FaultKind::Gone => self.is_over = true,
            (Some(step), Ok(reply)) => self.went_through(step, &reply, cx),
            (Some(GuardStep::Evict(..)), Err(fault)) if is_refusal(&fault) => {
                cx.shared.replacements.stays(&self.pod);
                self.cannot_evict = Some(fault.message);
            }
            (Some(GuardStep::Withdraw(_)), Err(fault)) if fault.kind == FaultKind::Budget => {
                self.cannot_evict = Some(fault.message);
            }
            // The eviction follows at once.
            (Some(GuardStep::Withdraw(_)), Err(_)) => self.call.hurry(),
            (_, Err(fault)) => cx.effects.complain("guard", format!("cannot change a guarded pod: {}", fault.message)),
            (None, Ok(_)) => {}
        }
    }

    fn went_through(&mut self, step: GuardStep, reply: &Reply, cx: &mut Context) {
        let by = self.pod.guarded.as_ref().map(|mark| mark.by.clone()).unwrap_or_default();
        match step {
            GuardStep::Change(PodChange::Detach { .. }) => {
                let message = format!("{by} asked to evict this pod; it serves until its replacement is Ready");
                cx.effects.event(About::viewed_pod(&self.pod), Severity::Normal, EventReason::ReplacingFirst, &message);
            }
            GuardStep::Evict(_, why) => {
                let Reply::Accepted { grace, .. } = reply else { return };
                self.is_over = true;
                let evicted = format!("it was evicted for {by}, with {grace} s of grace");
                let was_replaced = match why {
                    WhyEvicted::Replaced => Some(true),
                    WhyEvicted::NotReplaced(obstacle, _) if !obstacle.is_expected() => Some(false),
                    WhyEvicted::NeedsNoReplacement | WhyEvicted::HadItsTime | WhyEvicted::NotReplaced(..) => None,
                };
                let (reason, message) = match why {
                    WhyEvicted::HadItsTime => {
                        (EventReason::EvictedForCaller, format!("its time to finish its work is over, so {evicted}"))
                    }
                    WhyEvicted::Replaced => {
                        (EventReason::EvictedForCaller, format!("its replacement is Ready, so {evicted}"))
                    }
                    WhyEvicted::NeedsNoReplacement => {
                        (EventReason::EvictedForCaller, format!("it needs no replacement first, so {evicted}"))
                    }
                    WhyEvicted::NotReplaced(_, why) => {
                        (EventReason::NotReplacedFirst, format!("{evicted}, and not replaced first, because {why}"))
                    }
                };
                announce_the_end(&self.pod, reason, was_replaced, message, cx);
            }
            GuardStep::GiveUp(mark, why) => {
                self.pod.guarded = Some(mark);
                let message = format!("the guard lets {by} evict it, because {why}");
                announce_the_end(&self.pod, EventReason::GuardGaveUp, Some(false), message, cx);
            }
            GuardStep::HandBack if !self.has_left => cx.shared.replacements.handed_back(&mut self.pod),
            GuardStep::Unmark => self.is_over = true,
            GuardStep::Withdraw(_) => self.cannot_evict = None,
            GuardStep::Change(PodChange::Renew(_) | PodChange::HandBack(_))
            | GuardStep::HandBack
            | GuardStep::Wait
            | GuardStep::LetFinish(_)
            | GuardStep::Restore => {}
        }
    }
}

/// Whether a pod that is withdrawn can stay so.
fn leads_to_a_stop(step: &GuardStep) -> bool {
    matches!(
        step,
        GuardStep::Wait | GuardStep::Withdraw(_) | GuardStep::Evict(..) | GuardStep::Change(PodChange::Renew(_))
    )
}

fn is_refusal(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Budget | FaultKind::SeveralBudgets | FaultKind::Refused | FaultKind::Denied)
}

/// A step's times and words change from one plan to the next, which is no reason to send it again.
fn is_same(sent: &GuardStep, step: &GuardStep) -> bool {
    if let (GuardStep::Change(sent), GuardStep::Change(change)) = (sent, step) {
        return discriminant(sent) == discriminant(change);
    }
    discriminant(sent) == discriminant(step)
}

fn announce_the_end(pod: &PodView, reason: EventReason, was_replaced: Option<bool>, message: String, cx: &mut Context) {
    let severity = if was_replaced == Some(false) { Severity::Warning } else { Severity::Normal };
    cx.effects.event(About::viewed_pod(pod), severity, reason, &message);
    cx.effects.announce(Announcement::GuardEnded {
        pod: format!("{}/{}", pod.namespace, pod.name),
        was_replaced,
        message,
    });
}
