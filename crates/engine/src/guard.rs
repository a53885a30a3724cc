//! The leader's part of the eviction guard: it replaces each pod that has the guard's mark, and then evicts it.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    guard::{self, Attempt, Guarded, Outlook, Step},
    plan::PodStep,
    pod::{DeploymentView, Lookup, PodView},
    status::{Phase, PodAction},
};

use crate::{
    announcement::{About, Announcement, EventReason, Severity},
    context::Context,
    desk::Call,
    io::{Change, Fault, FaultKind, PodRef, Reply, Request, RequestId},
    lookups::{Found, Freshness, Topic},
    outbox::{Class, Owner},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const WHILE_REPLACING: Duration = Duration::from_millis(500);
const SERVICES_LAST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Guard {
    watch: Option<RequestId>,
    /// By UID.
    held: BTreeMap<String, Held>,
}

#[derive(Default)]
struct Held {
    attempt: Attempt,
    /// An answer about its replicator counts only if it was asked for since then.
    followed_since: Duration,
    call: Call,
    /// The step that `call` is for.
    step: Option<Step>,
    /// It has been detached, and the watch has yet to show that.
    is_detaching: bool,
    was_refused_a_holder: bool,
    /// It has been evicted or has lost its mark, and the watch has yet to show that.
    is_over: bool,
}

impl Guard {
    pub fn start(cx: &mut Context) -> Self {
        let watch = cx.shared.notes.guards.then(|| cx.desk.submit(Owner::Guard, Request::WatchGuarded, Class::Read));
        Self { watch: watch.flatten(), held: BTreeMap::new() }
    }

    pub fn watch(&self) -> Option<RequestId> {
        self.watch
    }

    /// Has the attempts looked at again, because a node or the rules may have changed.
    pub fn wake(&self, cx: &mut Context) {
        if !self.held.is_empty() {
            cx.desk.wake_now(&Owner::Guard);
        }
    }

    pub fn pods_changed(&mut self, change: Change<PodView>, cx: &mut Context) {
        let mut gone = Vec::new();
        match change {
            Change::Found(pod) | Change::Applied(pod) if pod.guarded.is_some() && pod.termination.is_none() => {
                let fresh = || Held { followed_since: cx.desk.now.steady, ..Held::default() };
                self.held.entry(pod.uid.clone()).or_insert_with(fresh).see(*pod, cx.desk.now.steady);
            }
            Change::Found(pod) | Change::Applied(pod) | Change::Deleted(pod) => gone.push(pod.uid),
            Change::Listed(keys) => {
                let pods = self.held.values().map(|held| &held.attempt.pod);
                let missing = pods.filter(|pod| !keys.contains(&(pod.namespace.clone(), pod.name.clone())));
                gone.extend(missing.map(|pod| pod.uid.clone()));
            }
        }
        for uid in gone {
            self.held.get_mut(&uid).into_iter().for_each(|held| held.is_over = true);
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
            held.call.end(id, if result.is_ok() { Duration::ZERO } else { RETRY_AFTER }, cx.desk);
            held.replied(result, cx);
        }
        self.wake(cx);
    }
}

impl Held {
    fn see(&mut self, mut pod: PodView, now: Duration) {
        let known = &self.attempt.pod;
        match (&mut pod.guarded, &known.guarded) {
            // The event may be older than a reply that is already taken in.
            (Some(mark), Some(earlier)) if mark.since == earlier.since => {
                mark.gave_up_at = mark.gave_up_at.or(earlier.gave_up_at);
                self.is_detaching &= pod.detached_at.is_none();
                if self.is_detaching {
                    (pod.detached_at, pod.awaits_ready) = (known.detached_at, known.awaits_ready);
                }
            }
            _ => *self = Self { call: std::mem::take(&mut self.call), followed_since: now, ..Self::default() },
        }
        self.attempt.pod = pod;
    }

    fn advance(&mut self, cx: &mut Context) {
        let Some(mark) = self.attempt.pod.guarded.clone().filter(|_| !self.is_over) else {
            return self.call.withdraw(cx.desk);
        };
        let (policy, now) = (&cx.config.policy, cx.desk.now.wall);
        self.learn(&mark, cx);
        let step = guard::next_step(&self.attempt, &mark, cx.cache.outlook(&mark.node, policy, now), policy, now);
        if matches!(step, Step::Follow(_) | Step::Detach { .. } | Step::Evict(_)) {
            self.follow(cx);
        }
        if self.step.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(&step)) {
            self.call.withdraw(cx.desk);
        }
        let mut pod = PodRef::from(&self.attempt.pod);
        let request = match &step {
            // A wait for a first answer can outlast its time, and the answer then ends it.
            Step::Rest(at) | Step::Follow(at) if *at > now => return cx.desk.wake_at_wall(&Owner::Guard, *at),
            Step::Detach { awaits_ready } => {
                pod.awaits_ready = Some(*awaits_ready);
                // A Deployment's pod gets a holder too. Without a controller, it would make `kubectl drain` refuse the
                // node, and that must not happen to a drain that is started again while Lifeboat is down.
                pod.owner = pod.owner.or(self
                    .attempt
                    .pod
                    .controller
                    .clone()
                    .filter(|_| !self.was_refused_a_holder)
                    .map(Box::new));
                Request::Step { pod, step: PodStep::Detach, version: None }
            }
            Step::Evict(grace) => {
                let budget = cx.cache.budgets(&pod.namespace).find(|budget| budget.covers(&self.attempt.pod));
                let step = PodStep::Evict { grace: *grace, budget: budget.map(|budget| budget.name.clone()) };
                Request::Step { pod, step, version: None }
            }
            Step::GiveUp(mark, _) => Request::SetGuard { pod, version: None, mark: Some(mark.clone()) },
            Step::Unmark => Request::SetGuard { pod, version: None, mark: None },
            Step::HandBack => Request::HandBack { pod: Box::new(self.attempt.pod.clone()) },
            _ => return,
        };
        if self.call.is_ready(&Owner::Guard, cx.desk) {
            self.call.begin(cx.desk.submit(Owner::Guard, request, Class::Pod));
            self.step = Some(step);
        }
    }

    fn learn(&mut self, mark: &Guarded, cx: &Context) {
        let (attempt, now) = (&mut self.attempt, cx.desk.now.wall);
        attempt.is_paused = cx.cache.is_paused(now);
        attempt.node_labels = cx.cache.node(&mark.node).map(|node| node.labels.clone()).unwrap_or_default();
        let phase = cx.shared.fleet.reports.get(&mark.node).and_then(|report| report.phase);
        attempt.has_drain = phase.is_some_and(|phase| !matches!(phase, Phase::Pending | Phase::Cordoned));
        let services = cx.shared.lookups.get(&Topic::BalancedServices(attempt.pod.namespace.clone()), Duration::ZERO);
        if let Found::Answer(Reply::Services(services)) = services {
            attempt.balanced = Some(services.clone());
        }
        let found =
            attempt.pod.replicator().map(|key| cx.shared.lookups.get(&Topic::Deployment(key), self.followed_since));
        attempt.replicator = match found {
            Some(Found::Answer(Reply::Deployment { view: Some(view), ready_on, ready, waits_for })) => {
                // A replacement on a node that someone else drains will be guarded in its turn.
                let serves =
                    |node: &String| cx.stays(node) && cx.cache.outlook(node, &cx.config.policy, now) != Outlook::Urgent;
                (attempt.ready, attempt.replacement_waits_for) = (ready.clone(), waits_for.clone());
                Some(Lookup::Found(DeploymentView { ready_elsewhere: ready_on.iter().any(serves), ..view.clone() }))
            }
            Some(Found::NotYet) => None,
            Some(Found::Failed(_)) => Some(Lookup::Failed),
            Some(Found::Answer(_)) | None => Some(Lookup::Missing),
        };
    }

    fn follow(&self, cx: &mut Context) {
        let pod = &self.attempt.pod;
        let replicator = pod.replicator().map(|key| (Topic::Deployment(key), self.followed_since, WHILE_REPLACING));
        let services = (Topic::BalancedServices(pod.namespace.clone()), Duration::ZERO, SERVICES_LAST);
        for (topic, asked_since, refresh_after) in replicator.into_iter().chain([services]) {
            cx.shared.lookups.want(&topic, Freshness { asked_since, refresh_after }, &Owner::Guard, cx.cache, cx.desk);
        }
    }

    fn replied(&mut self, result: Result<Reply, Fault>, cx: &mut Context) {
        let Self { attempt, .. } = self;
        let by = attempt.pod.guarded.as_ref().map(|mark| mark.by.clone()).unwrap_or_default();
        match (self.step.take(), result) {
            (_, Err(Fault { kind: FaultKind::Gone, .. })) | (Some(Step::Unmark), Ok(_)) => self.is_over = true,
            (Some(Step::Detach { awaits_ready }), Ok(Reply::Accepted { at, .. })) => {
                self.is_detaching = attempt.pod.detached_at.is_none();
                attempt.pod.detached_at.get_or_insert(at);
                attempt.pod.awaits_ready = Some(awaits_ready);
                let message = format!("{by} asked to evict this pod; it serves until its replacement is Ready");
                cx.desk.event(about(&attempt.pod), Severity::Normal, EventReason::ReplacingFirst, &message);
            }
            (Some(Step::Evict(_)), Ok(Reply::Accepted { action: PodAction::Evicted, grace, .. })) => {
                self.is_over = true;
                let message = format!("its replacement is Ready, so it was evicted for {by}, with {grace} s of grace");
                announce_the_end(&attempt.pod, true, message, cx);
            }
            (Some(Step::GiveUp(mark, why)), Ok(_)) => {
                attempt.pod.guarded = Some(mark);
                announce_the_end(&attempt.pod, false, format!("the guard lets {by} evict it, because {why}"), cx);
            }
            (Some(Step::HandBack), Ok(_)) => (attempt.pod.detached_at, self.is_detaching) = (None, false),
            (Some(Step::Detach { .. }), Err(Fault { kind: FaultKind::Refused | FaultKind::Denied, message })) => {
                let has_tried_all = std::mem::replace(&mut self.was_refused_a_holder, true) || attempt.pod.uses_holder;
                attempt.cannot_detach = has_tried_all.then_some(message);
            }
            (Some(Step::Evict(_)), Err(fault)) => attempt.cannot_evict = Some(fault.message),
            (_, Err(fault)) => cx.desk.complain("guard", format!("cannot change a guarded pod: {}", fault.message)),
            _ => {}
        }
    }
}

fn announce_the_end(pod: &PodView, was_replaced: bool, message: String, cx: &mut Context) {
    let (severity, reason) = match was_replaced {
        true => (Severity::Normal, EventReason::EvictedForCaller),
        false => (Severity::Warning, EventReason::GuardGaveUp),
    };
    cx.desk.event(about(pod), severity, reason, &message);
    cx.desk.announce(Announcement::GuardEnded {
        pod: format!("{}/{}", pod.namespace, pod.name),
        was_replaced,
        message,
    });
}

fn about(pod: &PodView) -> About {
    About::Pod { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
}
