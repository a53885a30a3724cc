//! The pods of a node that is being drained, and the requests for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use lifeboat_core::{
    ledger::{self, Departure},
    plan::{Attempt, Decision, Plan, PodStep, Refusal},
    pod::{BudgetView, Key, PodView, Termination},
    status::{PodAction, Status},
    time::Timestamp,
};

use super::{announce::Announcer, sight::Sight};
use crate::{
    context::Context,
    desk::{Call, Desk},
    io::{Change, Fault, FaultKind, Output, PodRef, Reply, Request, RequestId},
    outbox::{Class, Owner},
};

const RELIST_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pods {
    watch: Option<RequestId>,
    is_followed: bool,
    /// What has come since the last plan. It is taken in only where there is a status to write it into.
    news: Vec<News>,
    pub views: Vec<PodView>,
    pub listed: bool,
    /// A view is known to be later than the cordon, so no pod can be missing from it.
    pub seen_since_cordon: bool,
    pub attempts: HashMap<String, Attempt>,
    /// Boxed, since a map keeps about half of its places empty.
    requests: BTreeMap<String, Box<Requests>>,
    /// Requests without a reply, whether or not their drain still goes on.
    unanswered: BTreeSet<RequestId>,
    fresh_list: Call,
}

enum News {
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
    /// It has been detached, and the watch has yet to show that.
    detaching: bool,
    /// The watch can show a pod gone before the reply says how it was asked.
    departure: Option<Departure>,
}

/// Where what is learnt of the pods is written.
pub struct Books<'a> {
    pub status: &'a mut Status,
    pub announcer: &'a mut Announcer,
    pub desk: &'a mut Desk,
    pub machine_gone: bool,
}

impl Pods {
    pub fn watch(&mut self, class: Class, node: &str, owner: &Owner, cx: &mut Context) {
        if self.watch.is_none() {
            self.watch = cx.desk.submit(owner.clone(), Request::WatchPods { node: node.to_owned() }, class);
        }
    }

    /// Has the watch go on from its first list.
    pub fn follow(&mut self, watch: RequestId, owner: &Owner, cx: &mut Context) {
        if self.watch == Some(watch) && !std::mem::replace(&mut self.is_followed, true) {
            cx.desk.submit(owner.clone(), Request::FollowPods { watch }, Class::Watch);
        }
    }

    pub fn watch_id(&self) -> Option<RequestId> {
        self.watch
    }

    /// Ends the watch, takes back what has not been sent, and forgets the pods.
    pub fn stop(&mut self, cx: &mut Context) {
        let Some(watch) = self.watch else { return };
        self.pause(cx);
        if cx.desk.outbox.withdraw(watch).is_none() {
            cx.desk.outputs.push_back(Output::StopWatch(watch));
        }
        *self = Self { unanswered: std::mem::take(&mut self.unanswered), ..Self::default() };
    }

    pub fn is_writing(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn changed(&mut self, watch: RequestId, change: Change<PodView>, now: Timestamp) {
        if self.watch == Some(watch) {
            self.news.push(match change {
                Change::Found(pod) | Change::Applied(pod) => News::Seen(pod),
                Change::Deleted(pod) => News::Gone(pod, now),
                Change::Listed(keys) => News::Listed(keys),
            });
        }
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Option<Result<Reply, Fault>>, cx: &Context) {
        self.unanswered.remove(&id);
        let (pod, step) = match request {
            Request::Step { pod, step, .. } => (pod, Some(step.clone())),
            Request::GetPod { pod } => (pod, None),
            _ => return,
        };
        if self.watch.is_some() {
            self.news.push(News::Replied {
                uid: pod.uid.clone(),
                id,
                step,
                result: result.map(Box::new),
                at: cx.desk.now.wall,
            });
        }
    }

    /// Asks for a list that is certain to be later than the cordon.
    pub fn list_afresh(&mut self, sight: &Sight, cx: &mut Context) {
        if self.fresh_list.is_ready(&sight.owner, cx.desk) {
            let list = Request::ListLeaving { node: sight.name.clone(), consistent: true };
            self.fresh_list.begin(cx.desk.submit(sight.owner.clone(), list, Class::Pod));
        }
    }

    pub fn listed_afresh(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &Context) {
        if let (true, Ok(Reply::Pods(leaving))) = (self.fresh_list.end(id, RELIST_AFTER, cx.desk), result) {
            self.seen_since_cordon |=
                leaving.iter().all(|(_, pod)| self.views.iter().any(|known| known.uid == pod.uid));
        }
    }

    pub fn take_news(&mut self, books: &mut Books) {
        let unseen =
            Departure { at: books.desk.now.wall, witnessed: false, exit: None, machine_gone: books.machine_gone };
        for news in std::mem::take(&mut self.news) {
            match news {
                News::Seen(pod) => self.see(*pod, unseen, books),
                News::Gone(pod, at) => {
                    self.seen_since_cordon |= self.was_asked_after_cordon(&pod.uid);
                    ledger::record_sighting(books.status, &pod);
                    self.depart(&pod.uid, Departure { at, witnessed: true, exit: pod.exit, ..unseen }, books);
                }
                News::Listed(keys) => {
                    self.listed = true;
                    let is_listed = |pod: &PodView| keys.contains(&(pod.namespace.clone(), pod.name.clone()));
                    let open = books.status.pods.iter().filter(|entry| entry.gone_at.is_none()).map(|entry| &entry.uid);
                    let mut gone: BTreeSet<_> = open.chain(self.views.iter().map(|pod| &pod.uid)).cloned().collect();
                    self.views.iter().filter(|pod| is_listed(pod)).for_each(|pod| _ = gone.remove(&pod.uid));
                    for uid in gone {
                        self.depart(&uid, unseen, books);
                    }
                }
                News::Replied { uid, id, step, result, at } => {
                    self.answered(uid, id, step, result.map(|it| *it), at, books)
                }
            }
        }
    }

    // A watch keeps its order. So an event that our request caused is later than the cordon that preceded the request.
    fn was_asked_after_cordon(&self, uid: &str) -> bool {
        self.requests.get(uid).is_some_and(|requests| requests.after_cordon)
    }

    fn see(&mut self, mut pod: PodView, unseen: Departure, books: &mut Books) {
        self.seen_since_cordon |= pod.termination.is_some() && self.was_asked_after_cordon(&pod.uid);
        ledger::record_sighting(books.status, &pod);
        if pod.stays() && self.requests.get(&pod.uid).is_none_or(|requests| requests.step.is_none()) {
            books.departed(&pod.uid, Some(&pod), Departure { witnessed: true, exit: pod.exit, ..unseen });
        }
        match self.views.iter_mut().find(|known| known.namespace == pod.namespace && known.name == pod.name) {
            Some(known) if known.uid == pod.uid => {
                // The event may be older than a reply that is already taken in.
                pod.termination = pod.termination.or(known.termination);
                let requests = self.requests.get_mut(&pod.uid);
                let is_detaching = requests.is_some_and(|requests| requests.saw(pod.detached_at.is_some()));
                pod.detached_at = pod.detached_at.or(known.detached_at.filter(|_| is_detaching));
                *known = pod;
            }
            Some(known) => *known = pod,
            None => self.views.push(pod),
        }
    }

    fn depart(&mut self, uid: &str, departure: Departure, books: &mut Books) {
        if let Some(requests) = self.requests.get_mut(uid) {
            requests.withdraw(&mut self.unanswered, books.desk);
            if !requests.unanswered.is_empty() {
                requests.departure.get_or_insert(departure);
                return;
            }
        }
        self.requests.remove(uid);
        self.attempts.remove(uid);
        let pod = self.views.iter().position(|pod| pod.uid == uid).map(|index| self.views.remove(index));
        books.departed(uid, pod.as_ref(), departure);
    }

    /// `step` is `None` for the read that precedes a force.
    fn answered(
        &mut self,
        uid: String,
        id: RequestId,
        step: Option<PodStep>,
        result: Option<Result<Reply, Fault>>,
        at: Timestamp,
        books: &mut Books,
    ) {
        let Some(requests) = self.requests.get_mut(&uid).filter(|requests| requests.unanswered.contains(&id)) else {
            return;
        };
        requests.unanswered.retain(|other| *other != id);
        let is_settled = matches!(result, Some(Ok(Reply::Accepted { .. }) | Err(Fault { kind: FaultKind::Gone, .. })));
        if !is_settled && requests.unanswered.is_empty() {
            requests.step = None;
        }
        let (departure, budget_version) = (requests.departure, requests.budget_version.clone());
        let refusal = match result {
            Some(Ok(Reply::Accepted { action, grace, at })) => {
                self.accepted(&uid, action, grace, at, books);
                None
            }
            Some(Ok(Reply::PodVersion { has_ended: true, .. })) => {
                Some(Refusal::Failed("it has just ended".to_owned()))
            }
            Some(Ok(Reply::PodVersion { version, .. })) => {
                requests.pinned = Some(version);
                None
            }
            // The watch will show a pod that is gone.
            Some(Err(fault)) if fault.kind != FaultKind::Gone => Some(refusal(step.as_ref(), fault, budget_version)),
            _ => None,
        };
        if let Some(refusal) = refusal {
            if let Some(entry) = books.status.pods.iter_mut().find(|entry| entry.uid == uid) {
                entry.undetachable |= matches!(refusal, Refusal::CannotDetach(_));
            }
            self.attempts.insert(uid.clone(), Attempt { at, refusal });
        }
        if let Some(departure) = departure {
            self.depart(&uid, departure, books);
        }
    }

    fn accepted(&mut self, uid: &str, action: PodAction, grace: i64, at: Timestamp, books: &mut Books) {
        ledger::record_action(books.status, uid, action, grace, at);
        books.announcer.acted(books.status, uid, action, books.desk);
        let Some(pod) = self.views.iter_mut().find(|pod| pod.uid == uid) else { return };
        if action == PodAction::Detached {
            let is_news = pod.detached_at.is_none();
            pod.detached_at.get_or_insert(at);
            self.requests.get_mut(uid).into_iter().for_each(|requests| requests.detaching = is_news);
        } else {
            pod.termination.get_or_insert(Termination { asked_at: at, grace, action: Some(action) });
        }
    }

    /// The pod is its ReplicaSet's again, and can be detached once more.
    pub fn handed_back(&mut self, uid: &str) {
        self.views.iter_mut().filter(|pod| pod.uid == uid).for_each(|pod| pod.detached_at = None);
        if let Some(requests) = self.requests.get_mut(uid) {
            requests.detaching = false;
            requests.saw(false);
        }
    }

    /// Takes back every request that has not been sent.
    pub fn pause(&mut self, cx: &mut Context) {
        self.requests.values_mut().for_each(|requests| requests.withdraw(&mut self.unanswered, cx.desk));
    }

    /// Submits the steps that are new, and takes back those that the plan no longer names.
    pub fn submit(&mut self, plan: &Plan, budgets: &[BudgetView], sight: &Sight, cx: &mut Context) {
        let steps: BTreeMap<_, _> = (plan.pods.iter())
            .filter_map(|pod| if let Decision::Send(step) = &pod.decision { Some((&pod.uid, step)) } else { None })
            .collect();
        for (_, requests) in self.requests.iter_mut().filter(|(uid, _)| !steps.contains_key(uid)) {
            requests.withdraw(&mut self.unanswered, cx.desk);
        }
        let (urgency, cordoned) = (plan.urgency(sight.now), sight.node().is_none_or(|node| node.is_victim()));
        for (pod, step) in self.views.iter().filter_map(|pod| Some((pod, *steps.get(&pod.uid)?))) {
            let requests = self.requests.entry(pod.uid.clone()).or_default();
            if requests.departure.is_some() || requests.step.as_ref().is_some_and(|sent| is_same(sent, step)) {
                continue;
            }
            requests.withdraw(&mut self.unanswered, cx.desk);
            // Kubernetes's pod collector deletes by name, which could hit a replacement. So such a pod is forced under
            // its current version: then either the force or the collector's mark on the pod lands, never both.
            let must_pin = matches!(step, PodStep::Force { .. }) && pod.replacement_reuses_name() && !pod.finished;
            let request = match requests.pinned.take() {
                None if must_pin => Request::GetPod { pod: PodRef::from(pod) },
                version => {
                    let pod = PodRef { awaits_ready: plan.awaits_ready.get(&pod.uid).copied(), ..PodRef::from(pod) };
                    Request::Step { pod, step: step.clone(), version: version.flatten() }
                }
            };
            let class = if matches!(step, PodStep::Override { .. } | PodStep::Force { .. }) {
                Class::Override
            } else {
                Class::Pod
            };
            let Some(id) = cx.desk.outbox.submit(sight.owner.clone(), request, class, urgency, cx.desk.now.steady)
            else {
                continue;
            };
            self.unanswered.insert(id);
            requests.unanswered.push(id);
            requests.step = Some(step.clone());
            requests.budget_version =
                budgets.iter().find(|budget| budget.covers(pod)).map(|budget| budget.version.clone());
            requests.after_cordon |= cordoned && pod.termination.is_none();
        }
    }
}

impl Requests {
    /// Takes in whether the pod is detached. Returns true if that word may be older than a detaching that went through.
    fn saw(&mut self, is_detached: bool) -> bool {
        self.detaching &= !is_detached;
        if !is_detached && !self.detaching && self.unanswered.is_empty() {
            self.step.take_if(|step| *step == PodStep::Detach);
        }
        self.detaching
    }

    fn withdraw(&mut self, all_unanswered: &mut BTreeSet<RequestId>, desk: &mut Desk) {
        for id in self.unanswered.extract_if(.., |id| desk.outbox.withdraw(*id).is_some()) {
            all_unanswered.remove(&id);
            self.step = None;
        }
    }
}

impl Books<'_> {
    fn departed(&mut self, uid: &str, pod: Option<&PodView>, departure: Departure) {
        if let Some(entry) = ledger::record_departure(self.status, uid, departure) {
            self.announcer.departed(entry, pod.and_then(|pod| pod.workload.as_ref()), self.desk);
        }
    }
}

// Each reading renews the proof, which is no reason to send a force again.
fn is_same(sent: &PodStep, step: &PodStep) -> bool {
    sent == step || matches!((sent, step), (PodStep::Force { .. }, PodStep::Force { .. }))
}

/// What a failed step means to the planner.
fn refusal(step: Option<&PodStep>, fault: Fault, budget_version: Option<String>) -> Refusal {
    match (step, fault.kind) {
        (Some(PodStep::Evict { .. }), FaultKind::Budget) => Refusal::Budget { version: budget_version },
        (Some(PodStep::Evict { .. }), FaultKind::SeveralBudgets) => Refusal::SeveralBudgets,
        (Some(PodStep::Evict { .. }), FaultKind::Refused) => Refusal::Admission(fault.message),
        (Some(PodStep::Detach), FaultKind::Refused | FaultKind::Denied) => Refusal::CannotDetach(fault.message),
        _ => Refusal::Failed(fault.message),
    }
}
