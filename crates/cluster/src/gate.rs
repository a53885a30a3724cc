//! The dispatcher's queue: which of the leader's requests goes next, and how many go at once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::time::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use crate::client::{Failure, TIMEOUT};

const FIRST_WINDOW: f64 = 32.0;
const WINDOWS: (f64, f64) = (4.0, 64.0);
/// Evictions under one budget all write to it, and the API server sleeps 500 ms on each conflict.
const PER_BUDGET: usize = 3;
/// A request that takes this long, as under a hung webhook, gives its place in the window to another.
const SLOW: Duration = Duration::from_secs(1);
/// Bounds connections whatever hangs. The classes ahead of `Pod` may go a quarter beyond it.
const MOST_IN_FLIGHT: usize = 256;
/// How long pods wait for another victim's cordon.
const HOLD_LIMIT: Duration = Duration::from_secs(2);
/// How long status and Events give way to pod writes, after which they trickle out.
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(5);

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Cordon,
    Record,
    Read,
    Override,
    Pod,
    Background,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub class: Class,
    pub budget: Option<String>,
}

impl From<Class> for Lane {
    fn from(class: Class) -> Self {
        Self { class, budget: None }
    }
}

#[derive(Clone)]
pub struct Gate(Arc<Mutex<State>>);

struct State {
    next_id: u64,
    /// Within a lane: the nearest deadline, then the first to ask.
    waiting: HashMap<Lane, BTreeMap<(Timestamp, u64), Waiter>>,
    running: BTreeMap<u64, (Instant, Lane)>,
    holds: BTreeMap<u64, (Instant, String)>,
    window: f64,
    narrowed_at: Option<Instant>,
    paused_until: Option<Instant>,
    winding_down: bool,
}

struct Waiter {
    since: Instant,
    grant: oneshot::Sender<Permit>,
}

/// A place in the window, given back on drop.
pub struct Permit(Gate, u64);

/// Keeps later pod writes back until a known victim is cordoned, so that no pod is moved onto it.
pub struct Hold(Gate, u64);

impl Default for Gate {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            next_id: 0,
            waiting: HashMap::new(),
            running: BTreeMap::new(),
            holds: BTreeMap::new(),
            window: FIRST_WINDOW,
            narrowed_at: None,
            paused_until: None,
            winding_down: false,
        })))
    }
}

impl Gate {
    /// Joins the queue at once, before the future is polled.
    pub fn admit(
        &self,
        lane: impl Into<Lane>,
        deadline: Option<Timestamp>,
    ) -> impl Future<Output = Option<Permit>> + 'static {
        let (grant, granted) = oneshot::channel();
        let mut state = self.0.lock();
        let place = (deadline.unwrap_or(Timestamp::MAX), state.new_id());
        state.waiting.entry(lane.into()).or_default().insert(place, Waiter { since: Instant::now(), grant });
        drop(state);
        self.pump();
        async { granted.await.ok() }
    }

    pub async fn run<T>(&self, class: Class, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let permit = self.admit(class, None).await.ok_or(Failure::NotLeader)?;
        let result = call.await;
        permit.report(result.as_ref().err());
        result
    }

    pub fn hold_for(&self, node: &str) -> Hold {
        let mut state = self.0.lock();
        let id = state.new_id();
        state.holds.insert(id, (Instant::now(), node.to_owned()));
        Hold(self.clone(), id)
    }

    /// Nodes that are about to be cordoned.
    pub fn held_for(&self) -> Vec<String> {
        self.0.lock().holds.values().map(|(_, node)| node.clone()).collect()
    }

    /// Lets no more pod writes through, so that status and Events can be written before a handover.
    pub fn wind_down(&self) {
        self.0.lock().winding_down = true;
        self.pump();
    }

    pub fn is_quiet(&self) -> bool {
        let state = self.0.lock();
        state.running.is_empty() && !state.waiting.contains_key(&Class::Background.into())
    }

    /// Drops every waiter.
    pub fn close(&self) {
        let waiting = std::mem::take(&mut self.0.lock().waiting);
        drop(waiting);
    }

    /// Grants what can go now. Time alone can open the way, so this is also called on a timer.
    pub fn pump(&self) {
        let mut grants = Vec::new();
        let mut state = self.0.lock();
        while let Some(grant) = state.grant_next(Instant::now()) {
            grants.push(grant);
        }
        drop(state);
        for (id, grant) in grants {
            let _ = grant.send(Permit(self.clone(), id));
        }
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn grant_next(&mut self, now: Instant) -> Option<(u64, oneshot::Sender<Permit>)> {
        let brisk = self.running.values().rev().take_while(|(since, _)| now - *since < SLOW).count();
        if brisk >= self.window as usize || self.paused_until.is_some_and(|until| now < until) {
            return None;
        }
        self.waiting.retain(|_, queue| {
            while queue
                .first_entry()
                .filter(|first| first.get().grant.is_closed())
                .map(|first| first.remove())
                .is_some()
            {}
            !queue.is_empty()
        });
        let heads = self.waiting.iter().filter_map(|(lane, queue)| Some((lane, queue.first_key_value()?)));
        let open = heads.filter(|(lane, ((_, id), waiter))| self.is_open(lane, *id, now - waiter.since, now));
        // Background work that has waited its time would otherwise starve behind a long storm.
        let (lane, _) = open.min_by_key(|(lane, (place, waiter))| {
            let overdue = lane.class == Class::Background && now - waiter.since >= BACKGROUND_PATIENCE;
            (if overdue { Class::Override } else { lane.class }, **place)
        })?;
        let lane = lane.clone();
        let (_, waiter) = self.waiting.get_mut(&lane)?.pop_first()?;
        let id = self.new_id();
        self.running.insert(id, (now, lane));
        Some((id, waiter.grant))
    }

    fn is_open(&self, lane: &Lane, id: u64, waited: Duration, now: Instant) -> bool {
        // Evictions outlast the usual timeout, and a few dead connections must not shut a budget's lane for that long.
        let in_lane = || self.running.values().filter(|(since, other)| other == lane && now - *since < TIMEOUT).count();
        let held = || self.holds.range(..id).next_back().is_some_and(|(_, (since, _))| now - *since < HOLD_LIMIT);
        let room = self.running.len() < MOST_IN_FLIGHT + if lane.class < Class::Pod { MOST_IN_FLIGHT / 4 } else { 0 };
        room && match lane.class {
            Class::Cordon | Class::Record | Class::Read => true,
            Class::Override => !self.winding_down,
            Class::Pod => !self.winding_down && !held() && (lane.budget.is_none() || in_lane() < PER_BUDGET),
            Class::Background if self.is_busy(now) => waited >= BACKGROUND_PATIENCE && in_lane() == 0,
            Class::Background => in_lane() < 8,
        }
    }

    fn is_busy(&self, now: Instant) -> bool {
        let urgent = |lane: &Lane| lane.class != Class::Background;
        !self.winding_down
            && (self.waiting.keys().any(urgent)
                || self.holds.values().any(|(since, _)| now - *since < HOLD_LIMIT)
                || self.running.values().any(|(since, lane)| urgent(lane) && now - *since < SLOW))
    }
}

impl Permit {
    /// Widens the window slowly on success, and halves it under pressure.
    pub fn report(self, failure: Option<&Failure>) {
        let (mut state, now) = (self.0.0.lock(), Instant::now());
        match failure {
            Some(failure) if failure.is_pressure() && state.narrowed_at.is_none_or(|at| now - at >= SLOW) => {
                state.window = (state.window / 2.0).max(WINDOWS.0);
                state.narrowed_at = Some(now);
                state.paused_until = (failure.code() == Some(429)).then(|| now + Duration::from_millis(200));
            }
            None if state.running.get(&self.1).is_some_and(|(since, _)| now - *since < SLOW / 4) => {
                state.window = (state.window + 1.0 / state.window).min(WINDOWS.1);
            }
            _ => {}
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.lock().running.remove(&self.1);
        self.0.pump();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.0.lock().holds.remove(&self.1);
        self.0.pump();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn fill(gate: &Gate, lane: &Lane) -> Vec<Permit> {
        std::iter::from_fn(|| gate.admit(lane.clone(), None).now_or_never().flatten()).collect()
    }

    #[test]
    fn cordons_go_first_then_the_nearest_deadline_then_status() {
        let gate = Gate::default();
        let mut permits = fill(&gate, &Class::Pod.into());
        let at = |second| Timestamp::from_second(second).ok();
        let mut queue = [(Class::Background, None), (Class::Pod, at(9)), (Class::Pod, at(5)), (Class::Cordon, None)]
            .map(|(class, deadline)| Box::pin(gate.admit(class, deadline)));
        let mut granted = Vec::new();
        for expected in [3, 2, 1] {
            permits.pop();
            granted.push(queue[expected].as_mut().now_or_never().expect("it is next"));
            assert!(queue[..expected].iter_mut().all(|later| later.now_or_never().is_none()));
        }
        drop((permits, granted));
        assert!(queue[0].as_mut().now_or_never().is_some());
    }

    #[test]
    fn a_busy_budget_holds_up_no_other_pod() {
        let gate = Gate::default();
        let permits = fill(&gate, &Lane { class: Class::Pod, budget: Some("web".into()) });
        assert_eq!(permits.len(), PER_BUDGET);
        assert!(gate.admit(Class::Pod, None).now_or_never().is_some());
    }

    #[test]
    fn evictions_that_hang_give_up_their_budgets_lane() {
        let (gate, lane) = (Gate::default(), Lane { class: Class::Pod, budget: Some("web".into()) });
        let _hung = fill(&gate, &lane);
        let _next = gate.admit(lane, None);
        let mut state = gate.0.lock();
        assert!(state.grant_next(Instant::now() + SLOW).is_none());
        assert!(state.grant_next(Instant::now() + TIMEOUT).is_some());
    }

    #[test]
    fn pods_wait_for_a_known_victims_cordon() {
        let gate = Gate::default();
        let hold = gate.hold_for("other");
        let mut eviction = Box::pin(gate.admit(Class::Pod, None));
        assert!(eviction.as_mut().now_or_never().is_none());
        drop(hold);
        assert!(eviction.now_or_never().is_some());
    }

    #[test]
    fn pressure_halves_the_window() {
        let gate = Gate::default();
        let mut permits = fill(&gate, &Class::Pod.into());
        permits.pop().unwrap().report(Some(&Failure::TimedOut));
        drop(permits);
        assert_eq!(fill(&gate, &Class::Pod.into()).len(), FIRST_WINDOW as usize / 2);
    }
}
