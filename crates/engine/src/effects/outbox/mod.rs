//! Every request leaves through here. The outbox says which goes next, how many go at once, and which may not go at all.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lifeboat_core::{plan::PodStep, util::time::Timestamp};

use super::part::Part;
use crate::io::{
    RequestId,
    reply::{Fault, FaultKind},
    request::{Impact, Request, Watched},
};

/// How many Kubernetes requests may be under way: at least, and at first and at most.
const NARROWEST_WINDOW: usize = 4;
const WIDEST_WINDOW: usize = 128;
/// Pressure halves the window once a second. When there has been none for this long, the window doubles each second,
/// so that the narrowest is whole again after 6 s. That needs no requests, since a leader at rest sends hardly any.
const WIDENS_AFTER: Duration = Duration::from_secs(2);
/// A node's pods come in one answer, which is held several times over while it is decoded.
const MOST_LISTS: usize = 8;
/// Evictions under one budget all write to it, and the API server sleeps 500 ms on each conflict.
const PER_BUDGET: usize = 3;
/// An eviction may hang for 35 s, and a few dead connections must not shut a budget's lane for that long.
const LANE_PATIENCE: Duration = Duration::from_secs(12);
/// A request that takes this long, as under a hung webhook, gives its place in the window to another.
const SLOW: Duration = Duration::from_secs(1);
/// A request that hangs keeps a seat in the API server, where service accounts share about 245. Beyond this many slow
/// pod writes, only pods whose neighbours' writes do not hang get a turn.
const MANY_SLOW: usize = 64;
/// Each such namespace of a node then gets only this many writes at a time. They may hang too, and with a whole window
/// for each there would soon be no room at all.
const WHILE_MANY_ARE_SLOW: usize = 4;
/// Bounds seats and connections whatever hangs. The classes ahead of `Pod` may go a quarter beyond it.
const MOST_IN_FLIGHT: usize = 160;
/// How long pod writes wait for another node's cordon.
const HOLD_LIMIT: Duration = Duration::from_secs(2);
/// How long the last three classes give way to pod writes, after which they trickle out.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(5);

const MOST_BACKGROUND: usize = 8;
/// News that hangs gives its place to other namespaces' news, up to this many requests in all.
const MOST_NEWS: usize = 32;
const PAUSE_WHEN_SHED: Duration = Duration::from_millis(200);

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// A call to a provider, which takes no place in the window.
    Provider,
    Cordon,
    Record,
    Read,
    /// A status that names pods which its record lacks. Once they have gone, no later leader could find them.
    NewEntries,
    Override,
    Pod,

    /// A read that only brings an earlier answer up to date.
    Refresh,
    Background,
    /// What pods and Nodes are told of a drain.
    News,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Live,
    DryRun,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    class: Class,
    budget: Option<String>,
}

pub struct Submitted {
    pub part: Part,
    pub request: Arc<Request>,
    lane: Lane,
    deadline: Timestamp,
    /// When it was submitted or, once it is under way, sent.
    since: Duration,
}

pub struct Outbox {
    mode: Mode,
    next_id: RequestId,
    /// Within a lane: the nearest deadline, then the first to ask.
    lanes: BTreeMap<Lane, BTreeMap<(Timestamp, RequestId), Submitted>>,
    places: BTreeMap<RequestId, (Lane, Timestamp)>,
    running: BTreeMap<RequestId, Submitted>,
    /// The nodes that are about to be cordoned, by node and holder, with the id and time at which that became known.
    holds: BTreeMap<(String, Part), (RequestId, Duration)>,
    /// A node has begun or ceased to be held for, since this was last cleared.
    pub held_nodes_changed: bool,
    /// When the window was last narrowed, and to what.
    narrowed: Option<(Duration, usize)>,
    /// When a pod write was last answered within a second of being sent.
    pod_write_answered_at: Option<Duration>,
    paused_until: Duration,
    leaving: bool,
}

/// The requests under way, counted once for each choice of the next. One is recent until it has taken a second, and
/// slow from then on.
#[derive(Default)]
struct Load<'a> {
    total: usize,
    recent: usize,
    recent_lists: usize,
    /// Something more urgent than status and Events is under way and recent.
    is_urgent: bool,
    is_rationed: bool,
    slow_pod_writes: Vec<(&'a Part, &'a str)>,
    recent_pod_writes: Vec<(&'a Part, &'a str)>,
    recent_news: usize,
    /// The namespace of each slow write of a pod's annotations.
    slow_news: Vec<&'a str>,
}

impl Outbox {
    /// Ids begin at `first_id`, so that a reply to an earlier leadership's request matches none.
    pub fn new(mode: Mode, first_id: RequestId) -> Self {
        Self {
            mode,
            next_id: first_id,
            lanes: BTreeMap::new(),
            places: BTreeMap::new(),
            running: BTreeMap::new(),
            holds: BTreeMap::new(),
            held_nodes_changed: false,
            narrowed: None,
            pod_write_answered_at: None,
            paused_until: Duration::ZERO,
            leaving: false,
        }
    }

    pub fn new_id(&mut self) -> RequestId {
        self.next_id += 1;
        self.next_id
    }

    /// Queues a request. `None` means that the mode forbids it, and that no reply will come.
    pub fn submit(
        &mut self,
        part: Part,
        request: Request,
        class: Class,
        deadline: Option<Timestamp>,
        now: Duration,
    ) -> Option<RequestId> {
        if self.mode == Mode::DryRun && matches!(request.impact(), Impact::Change | Impact::Disruption) {
            return None;
        }
        let budget = if let Request::Step { pod, step: PodStep::Evict { budget: Some(name), .. }, .. } = &request {
            Some(format!("{}/{name}", pod.namespace))
        } else {
            None
        };
        let (id, lane, deadline) = (self.new_id(), Lane { class, budget }, deadline.unwrap_or(Timestamp::MAX));
        self.places.insert(id, (lane.clone(), deadline));
        let entry = Submitted { part, request: Arc::new(request), lane: lane.clone(), deadline, since: now };
        self.lanes.entry(lane).or_default().insert((deadline, id), entry);
        Some(id)
    }

    /// Changes a request that has not left yet, and returns whether there was one.
    pub fn revise(&mut self, id: RequestId, request: impl FnOnce() -> Request) -> bool {
        let Some((lane, deadline)) = self.places.get(&id) else { return false };
        let entry = self.lanes.get_mut(lane).and_then(|queue| queue.get_mut(&(*deadline, id)));
        entry.map(|entry| entry.request = Arc::new(request())).is_some()
    }

    /// Takes back a request that has not left yet. No reply will come for it.
    pub fn withdraw(&mut self, id: RequestId) -> Option<Submitted> {
        let (lane, deadline) = self.places.remove(&id)?;
        let queue = self.lanes.get_mut(&lane)?;
        let entry = queue.remove(&(deadline, id));
        if queue.is_empty() {
            self.lanes.remove(&lane);
        }
        entry
    }

    /// Keeps later pod writes back until this node is cordoned, so that no pod is moved onto it.
    pub fn hold_for(&mut self, node: &str, holder: Part, now: Duration) {
        let earlier = self.holds.iter().find(|((held, _), _)| held == node).map(|(_, since)| *since);
        self.held_nodes_changed |= earlier.is_none();
        let since = earlier.unwrap_or_else(|| (self.new_id(), now));
        self.holds.entry((node.to_owned(), holder)).or_insert(since);
    }

    pub fn end_hold(&mut self, node: &str, holder: Part) {
        if self.holds.remove(&(node.to_owned(), holder)).is_some() && !self.is_held_for(node) {
            self.held_nodes_changed = true;
        }
    }

    pub fn is_held_for(&self, node: &str) -> bool {
        self.holds.keys().any(|(held, _)| held == node)
    }

    /// Lets no more disruptions through, so that status and Events can be written before a handover.
    pub fn prepare_to_leave(&mut self) {
        self.leaving = true;
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub fn is_quiet(&self) -> bool {
        self.running.values().all(|entry| entry.lane.class == Class::Provider)
            && !self.lanes.contains_key(&Lane { class: Class::Background, budget: None })
    }

    /// Whether the request is waiting or under way.
    pub fn has(&self, id: RequestId) -> bool {
        self.places.contains_key(&id) || self.running.contains_key(&id)
    }

    /// The request that may go now. `is_valid` is asked at this last moment; one that fails comes back as an error.
    pub fn release(
        &mut self,
        now: Duration,
        is_valid: impl Fn(&Submitted) -> bool,
    ) -> Option<(RequestId, Result<Arc<Request>, Submitted>)> {
        let id = self.choose(now)?;
        let mut entry = self.withdraw(id)?;
        if !is_valid(&entry) {
            return Some((id, Err(entry)));
        }
        let request = entry.request.clone();
        entry.since = now;
        self.running.insert(id, entry);
        Some((id, Ok(request)))
    }

    /// Ends a request. Pressure halves the window.
    pub fn answered(&mut self, id: RequestId, fault: Option<&Fault>, now: Duration) -> Option<Submitted> {
        let entry = self.running.remove(&id)?;
        if webhook_scope(&entry).is_some() && now < entry.since + SLOW {
            self.pod_write_answered_at = Some(now);
        }
        let may_narrow = self.narrowed.is_none_or(|(at, _)| now >= at + SLOW);
        match fault.map(|fault| fault.kind) {
            _ if entry.lane.class == Class::Provider => {}
            Some(kind @ (FaultKind::Overloaded | FaultKind::TimedOut)) if may_narrow => {
                self.narrowed = Some((now, (self.window(now) / 2).max(NARROWEST_WINDOW)));
                if kind == FaultKind::Overloaded {
                    self.paused_until = now + PAUSE_WHEN_SHED;
                }
            }
            _ => {}
        }
        Some(entry)
    }

    /// The next time at which a waiting request may be free to go, though no answer has come.
    pub fn next_wake(&self, now: Duration) -> Option<Duration> {
        let heads = self.lanes.values().filter_map(|queue| queue.values().next());
        let patience = heads.filter_map(|entry| Some(entry.since + patience(entry.lane.class)?));
        let running = self.running.values().flat_map(|entry| [entry.since + SLOW, entry.since + LANE_PATIENCE]);
        let holds = self.holds.values().map(|(_, since)| *since + HOLD_LIMIT);
        let moments = patience.chain(running).chain(holds).chain([self.paused_until]).chain(self.widenings());
        (!self.lanes.is_empty()).then(|| moments.filter(|at| *at > now).min())?
    }

    fn window(&self, now: Duration) -> usize {
        let Some((_, narrowed_to)) = self.narrowed else { return WIDEST_WINDOW };
        (narrowed_to << self.widenings().filter(|at| *at <= now).count()).min(WIDEST_WINDOW)
    }

    /// The times at which the window doubles, unless pressure comes first.
    fn widenings(&self) -> impl Iterator<Item = Duration> {
        self.narrowed.into_iter().flat_map(|(at, narrowed_to)| {
            (0..(WIDEST_WINDOW / narrowed_to).ilog2()).map(move |step| at + WIDENS_AFTER + SLOW * step)
        })
    }

    fn choose(&self, now: Duration) -> Option<RequestId> {
        let (first_lane, _) = self.lanes.first_key_value()?;
        let load = self.load(now);
        let is_full = load.recent >= self.window(now) || now < self.paused_until;
        if is_full && first_lane.class != Class::Provider {
            return None;
        }
        let lanes = self.lanes.iter().filter(|(lane, _)| !is_full || lane.class == Class::Provider);
        let heads = lanes.filter_map(|(_, queue)| queue.iter().find(|(_, entry)| !self.is_passed_over(entry, &load)));
        let open = heads.filter(|((_, id), entry)| self.is_open(*id, entry, &load, now));
        // Work that has waited its time would otherwise starve behind a long storm.
        let rank = |entry: &Submitted| if is_overdue(entry, now) { Class::Override } else { entry.lane.class };
        open.min_by_key(|((_, id), entry)| (rank(entry), entry.deadline, *id)).map(|((_, id), _)| *id)
    }

    fn load(&self, now: Duration) -> Load<'_> {
        let mut load = Load::default();
        for entry in self.running.values().filter(|entry| entry.lane.class != Class::Provider) {
            load.total += 1;
            if now < entry.since + SLOW {
                load.recent += 1;
                load.recent_lists += usize::from(is_list(entry));
                load.recent_pod_writes.extend(webhook_scope(entry));
                load.recent_news += usize::from(entry.lane.class == Class::News);
                load.is_urgent |= entry.lane.class < Class::Refresh;
            } else {
                load.slow_news.extend(told_namespace(entry));
                load.slow_pod_writes.extend(webhook_scope(entry));
            }
        }
        // Allow 128 pod writes at once only if one was answered in the last second. Otherwise stop at 64, since all
        // may be stuck behind one webhook.
        let are_answered = self.pod_write_answered_at.is_some_and(|at| now < at + SLOW);
        let (slow, recent) = (load.slow_pod_writes.len(), load.recent_pod_writes.len());
        load.is_rationed = slow >= MANY_SLOW || slow + recent >= MANY_SLOW * if are_answered { 2 } else { 1 };
        load
    }

    fn is_passed_over(&self, entry: &Submitted, load: &Load) -> bool {
        let has_its_share = |own| {
            load.slow_pod_writes.contains(&own)
                || load.recent_pod_writes.iter().filter(|other| **other == own).count() >= WHILE_MANY_ARE_SLOW
        };
        (self.leaving && (entry.request.impact() == Impact::Disruption || entry.lane.class == Class::News))
            || told_namespace(entry).is_some_and(|namespace| load.slow_news.contains(&namespace))
            || (load.recent_lists >= MOST_LISTS && is_list(entry))
            || (load.is_rationed && webhook_scope(entry).is_some_and(has_its_share))
    }

    fn is_open(&self, id: RequestId, entry: &Submitted, load: &Load, now: Duration) -> bool {
        let in_lane =
            || self.running.values().filter(|it| it.lane == entry.lane && now < it.since + LANE_PATIENCE).count();
        let is_held = |before| self.holds.values().any(|(held, since)| *held < before && now < *since + HOLD_LIMIT);
        let is_busy = || {
            let is_waiting = self.lanes.keys().any(|lane| (Class::Cordon..Class::Refresh).contains(&lane.class));
            !self.leaving && (load.is_urgent || is_waiting || is_held(RequestId::MAX))
        };
        let has_room = load.total < MOST_IN_FLIGHT;
        match entry.lane.class {
            Class::Provider => true,
            Class::Cordon | Class::Record | Class::Read | Class::Override => load.total < MOST_IN_FLIGHT * 5 / 4,
            // Only a few go at a time, so that updates of records which hang leave room for the pods.
            Class::NewEntries => has_room && in_lane() < MOST_BACKGROUND,
            Class::Pod => has_room && !is_held(id) && (entry.lane.budget.is_none() || in_lane() < PER_BUDGET),
            Class::Refresh => has_room && in_lane() < self.window(now) / 2,
            Class::Background | Class::News if is_busy() => has_room && is_overdue(entry, now) && in_lane() == 0,
            Class::Background => has_room && in_lane() < MOST_BACKGROUND,
            Class::News => has_room && load.recent_news < MOST_BACKGROUND && in_lane() < MOST_NEWS,
        }
    }
}

/// The pods of one namespace on one node, which a webhook that hangs tends to hit together.
fn webhook_scope(entry: &Submitted) -> Option<(&Part, &str)> {
    let Request::Step { pod, .. } = &*entry.request else { return None };
    (entry.lane.class == Class::Pod).then_some((&entry.part, &pod.namespace))
}

fn told_namespace(entry: &Submitted) -> Option<&str> {
    if let Request::TellPod { pod, .. } = &*entry.request { Some(&pod.namespace) } else { None }
}

fn is_list(entry: &Submitted) -> bool {
    matches!(*entry.request, Request::Watch(Watched::Node(_)))
}

fn patience(class: Class) -> Option<Duration> {
    match class {
        Class::Refresh => Some(REFRESH_PATIENCE),
        Class::Background | Class::News => Some(BACKGROUND_PATIENCE),
        Class::Provider
        | Class::Cordon
        | Class::Record
        | Class::Read
        | Class::NewEntries
        | Class::Override
        | Class::Pod => None,
    }
}

fn is_overdue(entry: &Submitted, now: Duration) -> bool {
    patience(entry.lane.class).is_some_and(|patience| now >= entry.since + patience)
}

#[cfg(test)]
mod tests;
