//! The leader's part of the eviction guard: it replaces each pod that has the guard's mark, and then evicts it.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    guard::{self, Attempt, GuardStep},
    model::{
        pod::{GuardMark, PodView},
        reads::{Answers, Freshness, Read},
        selector::Labels,
        status::Phase,
    },
    plan::PodStep,
};

use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        Change, RequestId,
        announcement::{About, Announcement, EventReason, Severity},
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, PodWatch, Request},
    },
    reads::Asker,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Guard {
    watch: Option<RequestId>,
    /// By UID.
    held: BTreeMap<String, Held>,
}

#[derive(Default)]
struct Held {
    pod: PodView,
    asker: Asker,
    cannot_detach: Option<String>,
    cannot_evict: Option<String>,
    call: Call,
    /// The step that `call` is for.
    step: Option<GuardStep>,
    /// It has been detached, and the watch has yet to show that.
    is_detaching: bool,
    was_refused_a_holder: bool,
    /// It has been evicted or has lost its mark, and the watch has yet to show that.
    is_over: bool,
}

impl Guard {
    pub fn start(cx: &mut Context) -> Self {
        let watch = (cx.config.guards && !cx.config.dry_run)
            .then(|| cx.effects.submit(Part::Guard, Request::Watch(PodWatch::Guarded), Class::Read));
        Self { watch: watch.flatten(), held: BTreeMap::new() }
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

    pub fn pods_changed(&mut self, change: Change<PodView>, cx: &mut Context) {
        let mut gone = Vec::new();
        match change {
            Change::Found(pod) | Change::Applied(pod) if pod.guarded.is_some() && pod.termination.is_none() => {
                self.held.entry(pod.uid.clone()).or_default().see(*pod);
            }
            Change::Found(pod) | Change::Applied(pod) | Change::Deleted(pod) => gone.push(pod.uid),
            Change::Listed(keys) => {
                let pods = self.held.values().map(|held| &held.pod);
                let missing = pods.filter(|pod| !keys.contains(&pod.key()));
                gone.extend(missing.map(|pod| pod.uid.clone()));
            }
        }
        for uid in gone {
            self.held.entry(uid).and_modify(|held| held.is_over = true);
        }
        self.wake(cx);
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        for held in self.held.values_mut() {
            held.advance(cx);
        }
        // The watch can show a pod stopping before the reply says that the guard evicted it.
        self.held.retain(|_, held| !held.is_over || held.call.is_busy());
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
            (Some(mark), Some(earlier)) if mark.since == earlier.since => {
                mark.gave_up_at = mark.gave_up_at.or(earlier.gave_up_at);
                self.is_detaching &= pod.detached_at.is_none();
                if self.is_detaching {
                    pod.detached_at = self.pod.detached_at;
                    pod.awaits_ready = self.pod.awaits_ready;
                }
            }
            // It is a new attempt, of which nothing is known.
            _ => *self = Self { call: std::mem::take(&mut self.call), ..Self::default() },
        }
        self.pod = pod;
    }

    fn advance(&mut self, cx: &mut Context) {
        let Some(mark) = self.pod.guarded.as_ref().filter(|_| !self.is_over) else {
            return self.call.withdraw(cx.effects);
        };
        let (step, asked) = self.next_step(mark, cx);
        self.asker.ask(&asked, &Part::Guard, &mut cx.shared.reads, cx.effects);
        if self.step.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(&step)) {
            self.call.withdraw(cx.effects);
        }
        let pod = PodRef::from(&self.pod);
        let request = match &step {
            // A wait for a first answer can outlast its time, and the answer then ends it.
            GuardStep::Wait(until) if *until <= cx.effects.now.wall => return,
            GuardStep::Wait(until) => return cx.effects.wake_at_wall(&Part::Guard, *until),
            &GuardStep::Detach { awaits_ready } => {
                // A Deployment's pod gets a holder too. Without a controller, it would make `kubectl drain` refuse the
                // node, and that must not happen to a drain that is started again while Lifeboat is down.
                let controller = self.pod.controller.clone().filter(|_| !self.was_refused_a_holder);
                let pod = PodRef { owner: pod.owner.or(controller.map(Box::new)), ..pod };
                Request::Step { pod, step: PodStep::Detach { awaits_ready }, version: None }
            }
            &GuardStep::Evict(grace) => {
                let budget = cx.cache.budgets(&pod.namespace).find(|budget| budget.covers(&self.pod));
                let step = PodStep::Evict { grace, budget: budget.map(|budget| budget.name.clone()) };
                Request::Step { pod, step, version: None }
            }
            GuardStep::GiveUp(mark, _) => Request::SetGuard { pod, version: None, mark: Some(mark.clone()) },
            GuardStep::Unmark => Request::SetGuard { pod, version: None, mark: None },
            GuardStep::HandBack => Request::HandBack { pod: Box::new(self.pod.clone()) },
        };
        if self.call.is_ready(&Part::Guard, cx.effects) {
            self.call.begin(cx.effects.submit(Part::Guard, request, Class::Pod));
            self.step = Some(step);
        }
    }

    /// The step, with the reads that it asked for.
    fn next_step(&self, mark: &GuardMark, cx: &Context) -> (GuardStep, BTreeMap<Read, Freshness>) {
        let (now, no_labels) = (cx.effects.now.wall, Labels::new());
        let phase = cx.shared.fleet.reports.get(&self.pod.node).and_then(|report| report.phase);
        let attempt = Attempt {
            now,
            policy: &cx.config.policy,
            pod: &self.pod,
            node_labels: cx.cache.node(&self.pod.node).map_or(&no_labels, |node| &node.labels),
            is_paused: cx.cache.is_paused(now),
            has_drain: phase.is_some_and(|phase| !matches!(phase, Phase::Pending | Phase::Cordoned)),
            cannot_detach: self.cannot_detach.as_deref(),
            cannot_evict: self.cannot_evict.as_deref(),
            outlook_of: &|node| cx.outlook(node),
        };
        let store = self.asker.answers(&cx.shared.reads);
        let answers = Answers::new(&store);
        (guard::next_step(&attempt, mark, &answers), answers.take_asked())
    }

    fn replied(&mut self, result: Result<Reply, Fault>, cx: &mut Context) {
        match (self.step.take(), result) {
            (_, Err(fault)) if fault.kind == FaultKind::Gone => self.is_over = true,
            (Some(step), Ok(reply)) => self.went_through(step, &reply, cx),
            (Some(GuardStep::Detach { .. }), Err(Fault { kind: FaultKind::Refused | FaultKind::Denied, message })) => {
                let has_tried_all = std::mem::replace(&mut self.was_refused_a_holder, true) || self.pod.uses_holder;
                self.cannot_detach = has_tried_all.then_some(message);
            }
            (Some(GuardStep::Evict(_)), Err(fault)) => self.cannot_evict = Some(fault.message),
            (_, Err(fault)) => cx.effects.complain("guard", format!("cannot change a guarded pod: {}", fault.message)),
            // The step was one of an earlier attempt.
            (None, Ok(_)) => {}
        }
    }

    fn went_through(&mut self, step: GuardStep, reply: &Reply, cx: &mut Context) {
        let by = self.pod.guarded.as_ref().map(|mark| mark.by.clone()).unwrap_or_default();
        match step {
            GuardStep::Detach { awaits_ready } => {
                let &Reply::Accepted { at, .. } = reply else { return };
                self.is_detaching = self.pod.detached_at.is_none();
                self.pod.detached_at.get_or_insert(at);
                self.pod.awaits_ready = Some(awaits_ready);
                let message = format!("{by} asked to evict this pod; it serves until its replacement is Ready");
                cx.effects.event(about(&self.pod), Severity::Normal, EventReason::ReplacingFirst, &message);
            }
            GuardStep::Evict(_) => {
                let Reply::Accepted { grace, .. } = reply else { return };
                self.is_over = true;
                let message = format!("its replacement is Ready, so it was evicted for {by}, with {grace} s of grace");
                announce_the_end(&self.pod, true, message, cx);
            }
            GuardStep::GiveUp(mark, why) => {
                self.pod.guarded = Some(mark);
                announce_the_end(&self.pod, false, format!("the guard lets {by} evict it, because {why}"), cx);
            }
            GuardStep::HandBack => {
                self.pod.detached_at = None;
                self.is_detaching = false;
            }
            GuardStep::Unmark => self.is_over = true,
            GuardStep::Wait(_) => {}
        }
    }
}

fn announce_the_end(pod: &PodView, was_replaced: bool, message: String, cx: &mut Context) {
    let (severity, reason) = match was_replaced {
        true => (Severity::Normal, EventReason::EvictedForCaller),
        false => (Severity::Warning, EventReason::GuardGaveUp),
    };
    cx.effects.event(about(pod), severity, reason, &message);
    cx.effects.announce(Announcement::GuardEnded {
        pod: format!("{}/{}", pod.namespace, pod.name),
        was_replaced,
        message,
    });
}

fn about(pod: &PodView) -> About {
    About::Pod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
}
