//! Tells a node's pods that they have to leave, publishes the Node's lifecycle conditions, and undoes both.
//!
//! The Node gets a note before any pod is told, and loses it after the last pod has lost its annotations. So a new leader
//! finds whatever an earlier one has left. All these requests give way to evictions.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lifeboat_core::{
    model::{news::PodsTold, notice::Cause, pod::PodView, pod_notice::PodNotice},
    plan::NewsPlan,
    util::time::Timestamp,
};

use super::snapshot::NodeSnapshot;
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class},
    io::{
        RequestId,
        announcement::{About, EventReason, Severity},
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, Request},
    },
};

const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRY_REFUSED: Duration = Duration::from_secs(30);
/// A notice can stand for weeks, and on every node of a pool. Until a drain watches a node's pods, they are listed this
/// often, and less often if that would come to more than two lists a second in all.
const LIST_EVERY: Duration = Duration::from_secs(10);
const LIST_SPACING: Duration = Duration::from_millis(500);
/// A storm would otherwise hold a write for every pod until its evictions are over. The limit is for each namespace, since
/// a webhook that hangs tends to hit one.
const WRITES_AT_ONCE: usize = 8;
/// The API server gives a request up after 34 s, so one that has timed out can land until then.
const LANDS_WITHIN: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct News {
    node_patch: Call,
    listing: Call,
    /// When the list that is under way was asked for, if that was to find what has to be undone.
    undoing_since: Option<Duration>,
    /// What the last list has found, until that has been gone through.
    listed: Option<Vec<PodView>>,
    /// What the pods were last wanted to say.
    wanted: Option<PodNotice>,
    /// By UID.
    writes: BTreeMap<String, PodWrite>,
    /// For each cause, the UIDs of the pods that have had its Event.
    announced: BTreeMap<String, BTreeSet<String>>,
    /// The end of advice that the Node's note does not have yet.
    advice_until: Option<Timestamp>,
    leftovers: Leftovers,
    /// No list from before this time shows that every annotation is gone.
    in_doubt_until: Duration,
}

/// Whether any pod of the node has the annotations.
#[derive(Clone, Copy, Default, PartialEq)]
enum Leftovers {
    #[default]
    AsTheNoteSays,
    Possible,
    None,
}

#[derive(Default)]
struct PodWrite {
    call: Call,
    /// What the last accepted write gave the pod, which a watch may not show yet.
    written: Option<Box<PodNotice>>,
}

impl News {
    pub fn is_idle(&self) -> bool {
        !self.node_patch.is_busy()
            && !self.listing.is_busy()
            && !self.is_writing()
            && self.advice_until.is_none()
            && self.leftovers != Leftovers::Possible
    }

    /// `watched` are the node's pods, if its drain watches them.
    pub fn reconcile(
        &mut self,
        plan: &NewsPlan,
        watched: Option<&[PodView]>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        let (now, node) = (snapshot.now, snapshot.node());
        let note = node.and_then(|node| node.news.pods_told);
        let stored_until = note.and_then(|note| note.advice_until);
        let is_news = |until: &Timestamp| now < *until && Some(*until) > stored_until && node.is_some();
        self.advice_until = plan.advice_until.max(self.advice_until).filter(is_news);
        let advice_until = self.advice_until.or(stored_until).filter(|until| now < *until);
        if let Some(until) = advice_until {
            cx.effects.wake_at_wall(&snapshot.part, until);
        }
        let wanted = plan.for_pods.clone().or(advice_until.map(|_| PodNotice::new(Cause::Rebalance, None)));
        if std::mem::replace(&mut self.wanted, wanted.clone()) != wanted {
            self.begin_anew(cx);
        }
        // Nothing on a silent node could read an annotation, and a force must not meet a pod that keeps changing.
        let is_heard = node.is_none_or(|node| !snapshot.liveness.silent && node.unreachable_since().is_none());
        let is_held = cx.cache.pause.as_ref().is_some_and(|pause| pause.all && pause.holds(now));
        match &wanted {
            Some(notice) if is_heard && !is_held => self.tell(notice, note.is_some(), watched, snapshot, cx),
            None if is_heard => self.undo(note.is_some(), snapshot, cx),
            // The note brings Lifeboat back to a node that is heard again.
            None if note.is_some() && !self.is_writing() => self.leftovers = Leftovers::AsTheNoteSays,
            Some(_) | None => {}
        }
        let Some(known) = snapshot.known.as_ref().filter(|_| node.is_some()) else {
            return self.node_patch.withdraw(cx.effects);
        };
        let needs_note = wanted.is_some() || (note.is_some() && self.leftovers != Leftovers::None);
        let news = known.view.news.with(&plan.conditions, needs_note.then_some(PodsTold { advice_until }));
        let is_wanted = news != known.view.news && !(is_held && wanted.is_some());
        let request = || Request::PatchNews { from: known.view.clone(), to: Box::new(news.clone()) };
        if !is_wanted {
            self.node_patch.withdraw(cx.effects);
        } else if !self.node_patch.id().is_some_and(|id| cx.effects.outbox.revise(id, request))
            && self.node_patch.is_ready(&snapshot.part, cx.effects)
        {
            self.node_patch.begin(submit(request(), snapshot, cx));
        }
    }

    fn begin_anew(&mut self, cx: &mut Context) {
        self.writes.values_mut().for_each(|write| write.call.withdraw(cx.effects));
        self.listing.withdraw(cx.effects);
        self.listing.hurry();
        self.undoing_since = None;
        self.listed = None;
        if self.wanted.is_none() {
            self.announced.clear();
        } else if self.leftovers == Leftovers::None {
            self.leftovers = Leftovers::AsTheNoteSays;
        }
    }

    fn tell(
        &mut self,
        notice: &PodNotice,
        has_note: bool,
        watched: Option<&[PodView]>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        if watched.is_none() && has_note && self.listed.is_none() {
            self.list(false, snapshot, cx);
        }
        let listed = self.listed.take();
        let Some(pods) = watched.or(listed.as_deref()) else { return };
        let is_to_leave = |pod: &&PodView| !pod.stays() && !pod.is_placeholder && pod.final_state.is_none();
        let pods: BTreeMap<_, _> = pods.iter().filter(is_to_leave).map(|pod| (&pod.uid, pod)).collect();
        self.announced.values_mut().for_each(|uids| uids.retain(|uid| pods.contains_key(uid)));
        self.writes.retain(|uid, write| {
            if !pods.contains_key(uid) {
                write.call.withdraw(cx.effects);
            }
            pods.contains_key(uid) || write.call.is_busy()
        });
        let mut under_way = BTreeMap::<_, usize>::new();
        for pod in pods.values().filter(|pod| self.writes.get(&pod.uid).is_some_and(|write| write.call.is_busy())) {
            *under_way.entry(&pod.namespace).or_default() += 1;
        }
        for pod in pods.into_values() {
            let written = self.writes.get(&pod.uid).and_then(|write| write.written.as_deref());
            let under_way = under_way.entry(&pod.namespace).or_default();
            // A list is gone through only once, so all its pods are queued.
            let has_room = watched.is_none() || *under_way < WRITES_AT_ONCE;
            if has_note && has_room && written.or(pod.told.as_deref()) != Some(notice) {
                *under_way += usize::from(self.write(pod, Some(notice), snapshot, cx));
            }
            // A pod that exits at once is gone before it can be annotated, and its Event is then all that its team gets.
            let knows = pod.termination.is_some() || pod.told.as_ref().is_some_and(|told| told.cause == notice.cause);
            if !knows && self.announced.entry(notice.cause.clone()).or_default().insert(pod.uid.clone()) {
                cx.effects.news_event(
                    About::viewed_pod(pod),
                    EventReason::DisruptionNotice,
                    &notice.describe(&snapshot.name),
                );
                if let Some(problem) = &pod.annotation_problem {
                    cx.effects.event(
                        About::viewed_pod(pod),
                        Severity::Warning,
                        EventReason::AnnotationIgnored,
                        problem,
                    );
                }
            }
        }
    }

    /// Lists the pods and removes their annotations, until a list finds none.
    fn undo(&mut self, has_note: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        match self.leftovers {
            Leftovers::None if !has_note => return self.leftovers = Leftovers::AsTheNoteSays,
            Leftovers::None => return,
            Leftovers::AsTheNoteSays if !has_note => return,
            Leftovers::AsTheNoteSays | Leftovers::Possible => {}
        }
        if let Some(pods) = self.listed.take() {
            let told: Vec<_> = pods.iter().filter(|pod| pod.told.is_some() && pod.termination.is_none()).collect();
            if told.is_empty() && self.undoing_since >= Some(self.in_doubt_until) {
                self.leftovers = Leftovers::None;
                return self.writes.clear();
            }
            told.into_iter().for_each(|pod| _ = self.write(pod, None, snapshot, cx));
        }
        if !self.is_writing() {
            self.list(true, snapshot, cx);
        }
    }

    fn list(&mut self, is_to_undo: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        if self.listing.is_ready(&snapshot.part, cx.effects) {
            self.undoing_since = is_to_undo.then_some(cx.effects.now.steady);
            let request = Request::ListPods { node: snapshot.name.clone(), consistent: is_to_undo };
            self.listing.begin(submit(request, snapshot, cx));
        }
    }

    /// Returns whether it has begun a write.
    fn write(&mut self, pod: &PodView, notice: Option<&PodNotice>, snapshot: &NodeSnapshot, cx: &mut Context) -> bool {
        let write = self.writes.entry(pod.uid.clone()).or_default();
        let is_ready = write.call.is_ready(&snapshot.part, cx.effects);
        if is_ready {
            self.leftovers = Leftovers::Possible;
            let request = Request::TellPod { pod: PodRef::from(pod), notice: notice.cloned().map(Box::new) };
            write.call.begin(submit(request, snapshot, cx));
        }
        is_ready
    }

    fn is_writing(&self) -> bool {
        self.writes.values().any(|write| write.call.is_busy())
    }

    pub fn node_patched(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.node_patch.end(id, pause_after(&result, cx), cx.effects);
        if let Ok(Reply::Marked { node, .. }) = result {
            cx.cache.put_node_if_newer(*node, cx.effects.now.wall);
        }
    }

    pub fn pods_listed(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        let nodes = u32::try_from(cx.shared.fleet.reports.len()).unwrap_or(u32::MAX);
        let is_to_undo = matches!(request, Request::ListPods { consistent: true, .. });
        let is_still_wanted = if is_to_undo { self.undoing_since.is_some() } else { self.wanted.is_some() };
        let pause = match &result {
            Ok(_) if !is_still_wanted => Duration::ZERO,
            Ok(_) if !is_to_undo => LIST_EVERY.max(LIST_SPACING.saturating_mul(nodes)),
            Ok(_) => RETRY_AFTER,
            Err(_) => pause_after(&result, cx).max(RETRY_AFTER),
        };
        self.listing.end(id, pause, cx.effects);
        if let (Ok(Reply::Pods(pods)), true) = (result, is_still_wanted) {
            self.listed = Some(pods);
        }
    }

    pub fn pod_told(
        &mut self,
        id: RequestId,
        uid: &str,
        notice: Option<&PodNotice>,
        result: &Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        let Some(write) = self.writes.get_mut(uid) else { return };
        write.call.end(id, pause_after(result, cx), cx.effects);
        match result.as_ref().map_err(|fault| fault.kind) {
            Ok(_) | Err(FaultKind::Gone) => {
                write.written = notice.cloned().map(Box::new);
                if notice.is_none() {
                    self.listing.hurry();
                }
            }
            Err(FaultKind::TimedOut) if notice.is_some() => self.in_doubt_until = cx.effects.now.steady + LANDS_WITHIN,
            Err(_) => {}
        }
    }
}

/// These go before the Events of their class, and those of the nearest deadline go first. Where there is none, a list
/// goes after the writes that earlier lists have led to, so that a notice for a whole pool does not queue all its pods.
fn submit(request: Request, snapshot: &NodeSnapshot, cx: &mut Context) -> Option<RequestId> {
    let deadline = cx.shared.fleet.reports.get(&snapshot.name).and_then(|report| report.deadline);
    let ahead_of_events = if matches!(request, Request::ListPods { .. }) { 1 } else { 2 };
    let deadline = deadline.unwrap_or(Timestamp::MAX - Duration::from_secs(ahead_of_events));
    cx.effects.outbox.submit(snapshot.part.clone(), request, Class::News, Some(deadline), cx.effects.now.steady)
}

/// Also logs the fault, if there is one.
fn pause_after(result: &Result<Reply, Fault>, cx: &mut Context) -> Duration {
    let Err(fault) = result else { return Duration::ZERO };
    if fault.kind != FaultKind::Gone {
        cx.effects.complain("news", format!("cannot tell pods or Nodes of a drain: {}", fault.message));
    }
    if matches!(fault.kind, FaultKind::Refused | FaultKind::Denied) { RETRY_REFUSED } else { RETRY_AFTER }
}
