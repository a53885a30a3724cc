//! Holding one terminate hook: which call is due, and what is known of how long the hook lasts.

use crate::{
    model::{notice::Notice, status::HookState},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Auto Scaling's bounds on a hook's timeout. They pace renewals and releases, and are never a deadline.
const SHORTEST_TIMEOUT: SignedDuration = secs(30);
const LONGEST_TIMEOUT: SignedDuration = secs(7200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookTimeout {
    NotReadYet,
    Denied,
    /// What one renewal buys, and the most that renewals can add up to.
    Known(SignedDuration, SignedDuration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookCall {
    Renew,
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookAnswer {
    Accepted,
    /// The hook had already ended.
    Over,
    Denied,
    Failed,
}

#[derive(Clone, Debug)]
pub struct HeldHook {
    /// Whether the hook is Lifeboat's, once that is known.
    pub ours: Option<bool>,
    pub timeout: HookTimeout,
    notice: String,
    issued: Timestamp,
    may_renew: bool,
    renewed_at: Option<Timestamp>,
    ended: Option<HookState>,
}

impl HeldHook {
    /// `earlier` is what an earlier leader recorded.
    pub fn new(notice: &Notice, earlier: Option<&HookState>) -> Self {
        let renewed_at = earlier.and_then(|state| state.renewed_at);
        Self {
            ours: renewed_at.map(|_| true),
            timeout: HookTimeout::NotReadYet,
            notice: notice.id.clone(),
            issued: notice.time,
            may_renew: true,
            renewed_at,
            ended: earlier.filter(|state| state.done).cloned(),
        }
    }

    /// `release` says that the drain no longer needs the machine.
    pub fn due(&self, release: bool, now: Timestamp) -> Option<HookCall> {
        let every = self.known_timeout().unwrap_or(SHORTEST_TIMEOUT) / 3;
        if self.ours != Some(true) || self.ended.is_some() {
            return None;
        }
        let is_renewal_due = self.may_renew && self.renewed_at.is_none_or(|at| now >= at.plus(every));
        if release { Some(HookCall::Complete) } else { is_renewal_due.then_some(HookCall::Renew) }
    }

    pub fn answered(&mut self, call: HookCall, answer: HookAnswer, now: Timestamp) {
        match (call, answer) {
            (_, HookAnswer::Failed) => {}
            (HookCall::Renew, HookAnswer::Accepted) => self.renewed_at = Some(now),
            (HookCall::Renew, HookAnswer::Denied) => self.may_renew = false,
            (HookCall::Complete, HookAnswer::Accepted) => self.ended = Some(self.record(now, false, true)),
            (HookCall::Complete, HookAnswer::Denied) => self.ended = Some(self.left_to_expire()),
            (_, HookAnswer::Over) => self.ended = Some(self.record(now, true, true)),
        }
    }

    /// What the record should say. `None` means that the hook's limit is not known, so the drain has no deadline.
    pub fn state(&self, now: Timestamp) -> Option<HookState> {
        if self.ended.is_some() {
            return self.ended.clone();
        }
        if !self.ours? {
            return Some(self.left_to_expire());
        }
        let HookTimeout::Known(timeout, ceiling) = self.timeout else { return None };
        let (expiry, limit) = (self.renewed_at.unwrap_or(self.issued).plus(timeout), self.issued.plus(ceiling));
        // One failed renewal must not bring the deadline forward, since that overrides budgets.
        if self.may_renew && now < expiry.minus(timeout / 3) {
            Some(self.record(limit, false, false))
        } else if now < expiry {
            Some(self.record(expiry.min(limit), false, false))
        } else if self.may_renew {
            // An earlier leader may have renewed it without writing that down. Only the cloud's answer can tell.
            None
        } else {
            Some(self.record(expiry, true, true))
        }
    }

    /// The next time at which a call falls due or the state changes.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let (timeout, last) =
            (self.known_timeout().unwrap_or(SHORTEST_TIMEOUT), self.renewed_at.unwrap_or(self.issued));
        let moments = [last.plus(timeout / 3), last.plus(timeout).minus(timeout / 3), last.plus(timeout)];
        moments.into_iter().find(|at| *at > now && self.ours == Some(true) && self.ended.is_none())
    }

    /// When it would have lapsed, had nobody renewed it.
    pub fn first_expiry(&self) -> Option<Timestamp> {
        Some(self.issued.plus(self.known_timeout()?))
    }

    fn known_timeout(&self) -> Option<SignedDuration> {
        if let HookTimeout::Known(timeout, _) = self.timeout { Some(timeout) } else { None }
    }

    fn left_to_expire(&self) -> HookState {
        let timeout = self.known_timeout().unwrap_or(LONGEST_TIMEOUT);
        self.record(self.renewed_at.unwrap_or(self.issued).plus(timeout), false, true)
    }

    fn record(&self, held_until: Timestamp, lapsed: bool, done: bool) -> HookState {
        HookState { notice: self.notice.clone(), held_until, lapsed, renewed_at: self.renewed_at, done }
    }
}
