//! Lifecycle hooks: holding a terminate hook for a drain, and completing the hooks that need no drain.

use std::{sync::Arc, time::Duration};

use lifeboat_core::{
    notice::{Hook, Notice},
    policy::Truth,
    status::HookState,
    time::{Shift, SignedDuration, Timestamp},
};
use lifeboat_provider::{Error, HookAction, Hooks, message::Target};
use tokio::{sync::watch, time::sleep};

use crate::{intake::Handling, term::Term};

const PROVIDER: &str = "autoscaling";
const PAUSE: Duration = Duration::from_secs(1);
/// The first eviction waits for the hook's timeout, so these calls get less time than others.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Keeper {
    term: Arc<Term>,
    hooks: Arc<dyn Hooks>,
    hook: Hook,
    issued: Timestamp,
    state: HookState,
    timeout: Option<SignedDuration>,
    may_read: bool,
    may_beat: bool,
}

impl Keeper {
    pub fn new(term: &Arc<Term>, notice: &Notice, earlier: Option<&HookState>) -> Option<Self> {
        let held_until = notice.deadline.unwrap_or(notice.time);
        let fresh = HookState { notice: notice.id.clone(), held_until, lapsed: false, renewed_at: None, done: false };
        Some(Self {
            term: term.clone(),
            hooks: term.providers.hooks.clone()?,
            hook: notice.hook.clone()?,
            issued: notice.time,
            state: earlier.cloned().unwrap_or(fresh),
            timeout: None,
            may_read: true,
            may_beat: true,
        })
    }

    /// Holds the hook until `complete` turns true, and reports each change in how long it can be held.
    pub async fn run(mut self, mut complete: watch::Receiver<bool>, report: impl Fn(HookState)) {
        let ours = self.term.config.policy.hooks.owns(&self.hook.name);
        while !self.state.done {
            if self.timeout.is_none() && self.may_read {
                let read = self.call(self.hooks.timeout(&self.hook)).await;
                (self.may_read, self.timeout) = (!matches!(read, Err(Error::Denied(_))), read.ok());
            }
            if ours && *complete.borrow_and_update() {
                self.complete().await;
            } else {
                self.hold(ours).await;
            }
            report(self.state.clone());
            tokio::select! {
                () = sleep(PAUSE) => {}
                Ok(()) = complete.changed() => {}
            }
        }
    }

    async fn hold(&mut self, ours: bool) {
        let timeout = self.timeout.unwrap_or(self.hooks.assumed_timeout());
        let now = Timestamp::now();
        let due = self.state.renewed_at.is_none_or(|at| now >= at.plus(timeout / 3));
        if ours && self.may_beat && self.timeout.is_some() && due {
            match self.call(self.hooks.heartbeat(&self.hook)).await {
                Ok(HookAction::Waiting) => self.state.renewed_at = Some(now),
                Ok(HookAction::Over) => return self.let_go(true),
                Err(error) => self.may_beat = !matches!(error, Error::Denied(_)),
            }
        }
        let expiry = self.state.renewed_at.unwrap_or(self.issued).plus(timeout);
        let ceiling = self.issued.plus(self.hooks.ceiling(timeout));
        // One failed heartbeat must not bring the deadline forward, since that overrides budgets.
        let beating = self.may_beat && self.state.renewed_at.is_some() && now < expiry.minus(timeout / 3);
        self.state.held_until = if beating { ceiling } else { expiry.min(ceiling) };
        self.state.done = !ours && (self.timeout.is_some() || !self.may_read);
    }

    async fn complete(&mut self) {
        match self.call(self.hooks.complete(&self.hook)).await {
            Ok(_) => {
                tracing::info!(hook = self.hook.name, instance = self.hook.instance, "completed the lifecycle hook");
                self.let_go(false);
            }
            Err(Error::Denied(_)) => self.state.done = true,
            Err(Error::Failed(_)) => {}
        }
    }

    fn let_go(&mut self, lapsed: bool) {
        let held_until = self.state.held_until.min(Timestamp::now());
        self.state = HookState { held_until, lapsed, done: true, ..self.state.clone() };
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if !self.term.leadership.holds() {
            return Err(Error::failed("no longer the leader"));
        }
        let result = tokio::time::timeout(CALL_TIMEOUT, call).await;
        result.unwrap_or_else(|_| Err(Error::failed("Auto Scaling did not answer in time"))).inspect_err(|error| {
            match error {
                Error::Denied(why) => self.term.provider_failed(
                    PROVIDER,
                    &Error::failed(format!("{why}; until then, drains work to the hook's timeout")),
                ),
                Error::Failed(_) => self.term.provider_failed(PROVIDER, error),
            }
        })
    }
}

impl Term {
    /// Completes a launch hook once its Node is Ready. Until then, the message stays in the queue.
    pub async fn launched(&self, hook: &Hook, joins_cluster: bool) -> Handling {
        if self.config.dry_run || !self.config.policy.hooks.owns(&hook.name) {
            return Handling::Ignored;
        }
        let target = Target::Machine(hook.instance.clone());
        let ready = self.cache.lock().find(&target).and_then(|known| Some(known.live()?.ready.status == Truth::True));
        match ready {
            Some(true) => self.complete_hook(hook).await,
            _ if !joins_cluster => self.complete_if_tagged(hook).await,
            // Even an untagged machine may yet register, and its Node makes it ours.
            _ => Handling::Deferred,
        }
    }

    /// Completes the hook of a machine that has no Node, if its tag makes it ours.
    pub async fn complete_if_tagged(&self, hook: &Hook) -> Handling {
        let policy = &self.config.policy.hooks;
        let Some(hooks) = self.providers.hooks.as_ref().filter(|_| !self.config.dry_run && policy.owns(&hook.name))
        else {
            return Handling::Foreign;
        };
        match hooks.is_tagged(hook, &policy.managed_tag).await {
            Ok(true) => self.complete_hook(hook).await,
            Ok(false) => Handling::Foreign,
            Err(error) => self.hook_failed(&error),
        }
    }

    async fn complete_hook(&self, hook: &Hook) -> Handling {
        let Some(hooks) = self.providers.hooks.as_ref().filter(|_| self.leadership.holds()) else {
            return Handling::Deferred;
        };
        hooks.complete(hook).await.map_or_else(|error| self.hook_failed(&error), |_| Handling::Completed)
    }

    fn hook_failed(&self, error: &Error) -> Handling {
        self.provider_failed(PROVIDER, error);
        Handling::Deferred
    }
}
