//! The pods of a node that is being drained, and the requests for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem::discriminant,
    time::Duration,
};

use lifeboat_core::{
    ledger::{self, Departure},
    model::{
        pod::{BudgetView, Key, PodView, Termination},
        pod_entry::PodAction,
        status::Status,
        workload::Obstacle,
    },
    plan::{Decision, FailedStep, Plan, PodStep, Refusal, Replacement},
    replace::PodChange,
    util::time::Timestamp,
};

use super::{announce::Announcer, snapshot::NodeSnapshot};
use crate::{
    context::Context,
    effects::{Effects, call::Call, outbox::Class, part::Part},
    io::{
        Change, Output, RequestId,
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, Request, Watched},
    },
    replacements::Replacements,
};

const RELIST_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pods {
    watch: Option<RequestId>,

    /// What has come since the last plan. It is taken in only where there is a status to write it into.
    events: Vec<PodEvent>,
    pub views: Vec<PodView>,
    pub listed: bool,
    /// A view is known to be later than the cordon, so no pod can be missing from it.
    pub seen_since_cordon: bool,
    pub failed_steps: HashMap<String, FailedStep>,
    /// Boxed, since a map keeps about half of its places empty.
    requests: BTreeMap<String, Box<Requests>>,
    /// Requests without a reply, whether or not their drain still goes on.
    unanswered: BTreeSet<RequestId>,
    fresh_list: Call,
}

enum PodEvent {
    Seen(Box<PodView>),
    Gone(Box<PodView>, Timestamp),
    Listed(BTreeSet<Key>),
    /// `None` if the request was not sent after all.
    Replied {
        uid: String,
        id: RequestId,
        step: Option<PodStep>,
        result: Option<Box<Result<Reply, Fault>>>,
        at: Timestamp,
    },
}

/// The requests for one pod.
#[derive(Default)]
struct Requests {
    /// The step last submitted. It stays after it is accepted, so that it is not sent twice.
    step: Option<PodStep>,
    unanswered: Vec<RequestId>,
    /// The version that the budget had when the step was planned.
    budget_version: Option<String>,
    /// The pod's own version, once that has been read for a force.
    pinned: Option<Option<String>>,
    after_cordon: bool,

    /// The watch can show a pod gone before the reply says how it was asked.
    departure: Option<Departure>,
}

/// Where what is learnt of the pods is written.
pub struct StatusRecorder<'a> {
    pub status: &'a mut Status,
    pub announcer: &'a mut Announcer,
    pub effects: &'a mut Effects,
    pub replacements: &'a mut Replacements,
    pub machine_gone: bool,
}

impl Pods {
    pub fn watch(&mut self, class: Class, node: &str, part: &Part, cx: &mut Context) {
        if self.watch.is_none() {
            self.watch = cx.effects.submit(part.clone(), Request::Watch(Watched::Node(node.to_owned())), class);
        }
    }

    /// `None` unless a watch keeps them up to date.
    pub fn as_watched(&self) -> Option<&[PodView]> {
        self.watch.map(|_| if self.listed { &self.views[..] } else { &[] })
    }

    pub fn watch_id(&self) -> Option<RequestId> {
        self.watch
    }

    /// Ends the watch, takes back what has not been sent, and forgets the pods.
    pub fn stop(&mut self, cx: &mut Context) {
        let Some(watch) = self.watch else { return };
        self.pause(cx);
        self.views.iter().for_each(|pod| cx.shared.replacements.forget(pod));
        if cx.effects.outbox.withdraw(watch).is_none() {
            cx.effects.outputs.push_back(Output::StopWatch(watch));
        }
        *self = Self { unanswered: std::mem::take(&mut self.unanswered), ..Self::default() };
    }

    /// The watch goes on while the node may take pods, so it says nothing of the pods that are there at the next cordon.
    pub fn forget_the_cordon(&mut self) {
        self.seen_since_cordon = false;
        self.requests.values_mut().for_each(|requests| requests.after_cordon = false);
    }

    pub fn is_writing(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn changed(&mut self, watch: RequestId, change: Change<PodView>, now: Timestamp) {
        if self.watch == Some(watch) {
            self.events.push(match change {
                Change::Found(pod) | Change::Applied(pod) => PodEvent::Seen(pod),
                Change::Deleted(pod) => PodEvent::Gone(pod, now),
                Change::Listed(keys) => PodEvent::Listed(keys),
            });
        }
    }

    /// `step` is `None` for the read that precedes a force, and `result` is `None` if the request was not sent after all.
    pub fn replied(
        &mut self,
        id: RequestId,
        pod: &PodRef,
        step: Option<&PodStep>,
        result: Option<Result<Reply, Fault>>,
        cx: &Context,
    ) {
        self.unanswered.remove(&id);
        let step = step.cloned();
        if self.watch.is_some() {
            self.events.push(PodEvent::Replied {
                uid: pod.uid.clone(),
                id,
                step,
                result: result.map(Box::new),
                at: cx.effects.now.wall,
            });
        }
    }

    /// Asks for a list that is certain to be later than the cordon.
    pub fn list_afresh(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) {
        if self.fresh_list.is_ready(&snapshot.part, cx.effects) {
            let list = Request::ListLeaving { node: snapshot.name.clone(), consistent: true };
            self.fresh_list.begin(cx.effects.submit(snapshot.part.clone(), list, Class::Pod));
        }
    }

    pub fn listed_afresh(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &Context) {
        if let (true, Ok(Reply::Pods(leaving))) = (self.fresh_list.end(id, RELIST_AFTER, cx.effects), result) {
            self.seen_since_cordon |= leaving.iter().all(|pod| self.views.iter().any(|known| known.uid == pod.uid));
        }
    }

    pub fn apply_pod_events(&mut self, recorder: &mut StatusRecorder) {
        let unseen = Departure {
            at: recorder.effects.now.wall,
            witnessed: false,
            runs_once: false,
            machine_gone: recorder.machine_gone,
        };
        for events in std::mem::take(&mut self.events) {
            match events {
                PodEvent::Seen(pod) => self.see(*pod, unseen, recorder),
                PodEvent::Gone(pod, at) => {
                    self.seen_since_cordon |= self.was_asked_after_cordon(&pod.uid);
                    ledger::record_sighting(recorder.status, &pod);
                    self.depart(&pod.uid, Departure { at, witnessed: true, ..unseen }, recorder);
                }
                PodEvent::Listed(keys) => {
                    let is_first = !std::mem::replace(&mut self.listed, true);
                    let is_listed = |pod: &PodView| keys.contains(&pod.key());
                    let open =
                        recorder.status.pods.iter().filter(|entry| entry.gone_at.is_none()).map(|entry| &entry.uid);
                    let mut gone: BTreeSet<_> = open.chain(self.views.iter().map(|pod| &pod.uid)).cloned().collect();
                    self.views.iter().filter(|pod| is_listed(pod)).for_each(|pod| _ = gone.remove(&pod.uid));
                    for uid in gone {
                        self.depart(&uid, unseen, recorder);
                    }
                    recorder.status.pods.iter().filter(|_| is_first).for_each(|it| recorder.replacements.recall(it));
                }
                PodEvent::Replied { uid, id, step, result, at } => {
                    self.answered(uid, id, step, result.map(|it| *it), at, recorder)
                }
            }
        }
    }

    // A watch keeps its order. So an event that our request caused is later than the cordon that preceded the request.
    fn was_asked_after_cordon(&self, uid: &str) -> bool {
        self.requests.get(uid).is_some_and(|requests| requests.after_cordon)
    }

    fn see(&mut self, mut pod: PodView, unseen: Departure, recorder: &mut StatusRecorder) {
        recorder.replacements.see(&mut pod);
        self.seen_since_cordon |= pod.termination.is_some() && self.was_asked_after_cordon(&pod.uid);
        ledger::record_sighting(recorder.status, &pod);
        if pod.stays() && self.requests.get(&pod.uid).is_none_or(|requests| requests.step.is_none()) {
            recorder.departed(&pod.uid, Some(&pod), Departure { witnessed: true, ..unseen });
        }
        match self.views.iter_mut().find(|known| known.namespace == pod.namespace && known.name == pod.name) {
            Some(known) if known.uid == pod.uid => {
                // The event may be older than a reply that is already taken in.
                pod.termination = pod.termination.or(known.termination);

                *known = pod;
            }
            Some(known) => *known = pod,
            None => self.views.push(pod),
        }
    }

    fn depart(&mut self, uid: &str, departure: Departure, recorder: &mut StatusRecorder) {
        if let Some(requests) = self.requests.get_mut(uid) {
            requests.withdraw(&mut self.unanswered, recorder.effects);
            if !requests.unanswered.is_empty() {
                requests.departure.get_or_insert(departure);
                return;
            }
        }
        self.requests.remove(uid);
        self.failed_steps.remove(uid);
        let pod = self.views.iter().position(|pod| pod.uid == uid).map(|index| self.views.remove(index));
        if let Some(pod) = &pod {
            recorder.replacements.gone(pod, departure.at);
        }
        recorder.departed(uid, pod.as_ref(), departure);
    }

    /// `step` is `None` for the read that precedes a force.
    fn answered(
        &mut self,
        uid: String,
        id: RequestId,
        step: Option<PodStep>,
        result: Option<Result<Reply, Fault>>,
        at: Timestamp,
        recorder: &mut StatusRecorder,
    ) {
        let Some(requests) = self.requests.get_mut(&uid).filter(|requests| requests.unanswered.contains(&id)) else {
            return;
        };
        requests.unanswered.retain(|other| *other != id);
        let is_settled = matches!(result, Some(Ok(Reply::Accepted { .. }) | Err(Fault { kind: FaultKind::Gone, .. })));
        // A change shows in the pod's view at once, so the next plan does not name it again.
        let is_change = |step: &Option<PodStep>| matches!(step, Some(PodStep::Change(_)));
        // An earlier request that still hangs can change nothing now, and must not keep the pod's end out of the record.
        if is_settled && !is_change(&step) {
            requests.unanswered.retain(|other| *other > id);
        }
        if (!is_settled && requests.unanswered.is_empty()) || (is_change(&step) && is_change(&requests.step)) {
            requests.step = None;
        }
        if let (Some(PodStep::Change(change)), Some(pod)) = (&step, self.views.iter_mut().find(|pod| pod.uid == uid)) {
            recorder.replacements.replied(pod, change, result.as_ref(), at);
        }
        let (departure, budget_version) = (requests.departure, requests.budget_version.clone());
        let refusal = match result {
            Some(Ok(reply)) => {
                let is_renewal = matches!(step, Some(PodStep::Change(PodChange::Renew(_))));
                if let (Reply::Accepted { action, grace, at }, false) = (&reply, is_renewal) {
                    self.accepted(&uid, *action, *grace, *at, recorder);
                } else if let Reply::PodVersion { version, has_ended: false } = &reply {
                    requests.pinned = Some(version.clone());
                } else if let Reply::Withdrawn { .. } = reply {
                    // The dry run has passed, and from now on it is the pod itself that keeps its budget shut.
                    self.failed_steps.remove(&uid);
                }
                let has_ended = matches!(reply, Reply::PodVersion { has_ended: true, .. });
                has_ended.then(|| Refusal::Failed("it has just ended".to_owned()))
            }
            // Where a withdrawal has failed for another reason than the budget, the eviction follows at once.
            Some(Err(fault)) if matches!(step, Some(PodStep::Withdraw { .. })) && fault.kind != FaultKind::Budget => {
                None
            }
            // The watch will show a pod that is gone.
            Some(Err(fault)) => (fault.kind != FaultKind::Gone && !is_change(&step))
                .then(|| refusal(step.as_ref(), fault, budget_version)),
            None => None,
        };
        if let Some(refusal) = refusal {
            self.views.iter().filter(|pod| pod.uid == uid).for_each(|pod| recorder.replacements.stays(pod));
            self.failed_steps.insert(uid.clone(), FailedStep { at, refusal });
        }
        if let Some(departure) = departure {
            self.depart(&uid, departure, recorder);
        }
    }

    fn accepted(&mut self, uid: &str, action: PodAction, grace: i64, at: Timestamp, recorder: &mut StatusRecorder) {
        ledger::record_action(recorder.status, uid, action, grace, at);
        recorder.announcer.acted(recorder.status, uid, action, recorder.effects);
        if let Some(pod) = self.views.iter_mut().find(|pod| pod.uid == uid && action != PodAction::Detached) {
            pod.termination.get_or_insert(Termination { asked_at: at, grace, action: Some(action) });
        }
    }

    /// The pod is its ReplicaSet's again, and can be detached once more.
    pub fn handed_back(&mut self, uid: &str, cx: &mut Context) {
        if let Some(pod) = self.views.iter_mut().find(|pod| pod.uid == uid) {
            cx.shared.replacements.handed_back(pod);
        }
    }

    /// Takes back every request that has not been sent.
    pub fn pause(&mut self, cx: &mut Context) {
        for pod in &mut self.views {
            if let Some(requests) = self.requests.get_mut(&pod.uid) {
                requests.withdraw_from(pod, &mut self.unanswered, cx);
                cx.shared.withdrawals.call_off_with_drain(pod, &Part::Node(pod.node.clone()), cx.effects);
            }
        }
    }

    /// Submits the steps that are new, and takes back those that the plan no longer names.
    pub fn submit(&mut self, plan: &Plan, budgets: &[BudgetView], snapshot: &NodeSnapshot, cx: &mut Context) {
        let planned: BTreeMap<_, _> = plan.pods.iter().map(|pod| (&pod.uid, pod)).collect();
        let (urgency, cordoned) = (plan.urgency(snapshot.now), snapshot.node().is_none_or(|node| node.is_victim()));
        for pod in &mut self.views {
            let planned = planned.get(&pod.uid);
            if planned.is_some_and(|it| matches!(it.replacement, Replacement::AwaitsQuota | Replacement::Underway)) {
                cx.shared.replacements.is_needed_for(pod, snapshot.now);
            }
            match planned.map(|it| &it.decision) {
                Some(Decision::Restore) => cx.shared.withdrawals.restore(pod, cx.effects),
                Some(decision) if decision.leads_to_a_stop() => {}
                _ => cx.shared.withdrawals.call_off(pod, &snapshot.part, cx.effects),
            }
            let Some(Decision::Send(step)) = planned.map(|it| &it.decision) else {
                if let Some(requests) = self.requests.get_mut(&pod.uid) {
                    requests.withdraw_from(pod, &mut self.unanswered, cx);
                }
                continue;
            };
            let requests = self.requests.entry(pod.uid.clone()).or_default();
            if requests.departure.is_some() || requests.step.as_ref().is_some_and(|sent| is_same(sent, step)) {
                continue;
            }
            requests.withdraw_from(pod, &mut self.unanswered, cx);
            // Kubernetes's pod collector deletes by name, which could hit a replacement. So such a pod is forced under
            // its current version: then either the force or the collector's mark on the pod lands, never both.
            let must_pin = matches!(step, PodStep::Force { .. }) && pod.replacement_reuses_name() && !pod.finished;
            let request = match requests.pinned.take() {
                None if must_pin => Request::GetPod { pod: PodRef::from(&*pod) },
                version => Request::Step { pod: PodRef::from(&*pod), step: step.clone(), version: version.flatten() },
            };
            let class = if matches!(step, PodStep::Override { .. } | PodStep::Force { .. }) {
                Class::Override
            } else {
                Class::Pod
            };
            let Some(id) =
                cx.effects.outbox.submit(snapshot.part.clone(), request, class, urgency, cx.effects.now.steady)
            else {
                continue;
            };
            let budget = budgets.iter().find(|budget| budget.covers(pod));
            if let PodStep::Change(change) = step {
                cx.shared.replacements.submitted(pod, change, snapshot.now);
            } else if let PodStep::Withdraw { .. } = step {
                cx.shared.withdrawals.submitted(id, pod, budget, &snapshot.part, cx.effects.now.steady);
            } else if planned
                .is_some_and(|it| matches!(it.replacement, Replacement::Impossible(Obstacle::QuotaIsFull, _)))
            {
                cx.shared.replacements.leaves_without_room(pod);
            }
            self.unanswered.insert(id);
            requests.unanswered.push(id);
            requests.step = Some(step.clone());
            requests.budget_version = budget.map(|budget| budget.version.clone());
            requests.after_cordon |= cordoned && pod.termination.is_none();
        }
    }
}

impl Requests {
    fn withdraw_from(&mut self, pod: &mut PodView, all_unanswered: &mut BTreeSet<RequestId>, cx: &mut Context) {
        let step = self.step.clone();
        self.withdraw(all_unanswered, cx.effects);
        if let (Some(PodStep::Change(change)), None) = (step, &self.step) {
            cx.shared.replacements.replied(pod, &change, None, cx.effects.now.wall);
        }
    }

    fn withdraw(&mut self, all_unanswered: &mut BTreeSet<RequestId>, effects: &mut Effects) {
        for id in self.unanswered.extract_if(.., |id| effects.outbox.withdraw(*id).is_some()) {
            all_unanswered.remove(&id);
            self.step = None;
        }
    }
}

impl StatusRecorder<'_> {
    fn departed(&mut self, uid: &str, pod: Option<&PodView>, departure: Departure) {
        let departure = Departure { runs_once: pod.is_some_and(|pod| pod.runs_once), ..departure };
        if let Some(entry) = ledger::record_departure(self.status, uid, departure) {
            self.announcer.departed(entry, pod.and_then(|pod| pod.workload.as_ref()), self.effects);
        }
    }
}

/// Each reading renews the proof, and a change's times move with the clock. Neither is a reason to send a step again.
fn is_same(sent: &PodStep, step: &PodStep) -> bool {
    match (sent, step) {
        (PodStep::Change(sent), PodStep::Change(change)) => discriminant(sent) == discriminant(change),
        _ => sent == step || matches!((sent, step), (PodStep::Force { .. }, PodStep::Force { .. })),
    }
}

/// What a failed step means to the planner.
fn refusal(step: Option<&PodStep>, fault: Fault, budget_version: Option<String>) -> Refusal {
    match (step, fault.kind) {
        (Some(PodStep::Evict { .. } | PodStep::Withdraw { .. }), FaultKind::Budget) => {
            Refusal::Budget { version: budget_version }
        }
        (Some(PodStep::Evict { .. }), FaultKind::SeveralBudgets) => Refusal::SeveralBudgets,
        (Some(PodStep::Evict { .. }), FaultKind::Refused) => Refusal::Admission(fault.message),

        _ => Refusal::Failed(fault.message),
    }
}
