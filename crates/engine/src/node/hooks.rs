//! Holds the terminate hooks of a node that is being drained.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    hook::{self, HeldHook, HookAnswer, HookCall, HookKind, HookTimeout, NodeState},
    model::{
        notice::{Hook, Notice},
        status::Status,
    },
    util::time::Timestamp,
};
use lifeboat_provider::HookAction;

use super::snapshot::NodeSnapshot;
use crate::{
    context::Context,
    effects::call::Call,
    hooks::HookOwner,
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::ProviderRequest,
    },
};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// By the id of the notice that carries each hook.
#[derive(Default)]
pub struct HeldHooks(BTreeMap<String, HookCalls>);

struct HookCalls {
    hook: Hook,
    hold: HeldHook,
    since: Duration,
    timeout_read: Call,
    has_tried_timeout: bool,
    action: Call,
    acted_at: Timestamp,
    /// Until the first renewal is answered, nobody knows whether the hook can be held beyond its timeout.
    has_tried_action: bool,
}

impl HeldHooks {
    /// Writes what is known of each hook into the status, for the planner and the next leader.
    pub fn observe(&mut self, status: &mut Status, snapshot: &NodeSnapshot, cx: &mut Context) {
        for (notice, calls) in &mut self.0 {
            calls.find_owner(snapshot, cx);
            if calls.has_tried_timeout && (calls.has_tried_action || calls.hold.ours == Some(false)) {
                status.hooks.retain(|state| state.notice != *notice);
                status.hooks.extend(calls.hold.state(snapshot.now));
            }
        }
        status.hooks.sort_by(|one, other| one.notice.cmp(&other.notice));
    }

    /// Until when they would have kept the machine with no renewal.
    pub fn first_expiry(&self) -> Option<Timestamp> {
        self.0.values().filter_map(|calls| calls.hold.first_expiry()).max()
    }

    /// Renews the hooks or, with `release`, completes them.
    pub fn reconcile(
        &mut self,
        notices: &[Notice],
        status: &Status,
        release: bool,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        for notice in hook::pending(notices, &status.hooks) {
            let Some(hook) = &notice.hook else { continue };
            let calls = self.0.entry(notice.id.clone()).or_insert_with(|| HookCalls {
                hook: hook.clone(),
                hold: HeldHook::new(notice, status.hooks.iter().find(|state| state.notice == notice.id)),
                since: cx.effects.now.steady,
                timeout_read: Call::default(),
                has_tried_timeout: false,
                action: Call::default(),
                acted_at: snapshot.now,
                has_tried_action: false,
            });
            calls.find_owner(snapshot, cx);
            calls.call(release, snapshot, cx);
        }
    }

    pub fn timeout_read(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        if let Some(calls) = self.0.values_mut().find(|calls| calls.timeout_read.id() == Some(id)) {
            calls.timeout_read.end(id, pause_after(&result), cx.effects);
            calls.has_tried_timeout = true;
            calls.hold.timeout = if let Ok(Reply::HookTimeout { timeout, ceiling }) = result {
                HookTimeout::Known(timeout, ceiling)
            } else if is_denied(&result) {
                HookTimeout::Denied
            } else {
                HookTimeout::NotReadYet
            };
        }
        if let Err(fault) = &result {
            crate::hooks::tell_failed(fault, cx);
        }
    }

    pub fn called(&mut self, id: RequestId, call: HookCall, result: Result<Reply, Fault>, cx: &mut Context) {
        if let Some(calls) = self.0.values_mut().find(|calls| calls.action.id() == Some(id)) {
            calls.action.end(id, pause_after(&result), cx.effects);
            calls.has_tried_action = true;
            let answer = match &result {
                Ok(Reply::Hook(HookAction::Over)) => HookAnswer::Over,
                Ok(_) => HookAnswer::Accepted,
                Err(_) if is_denied(&result) => HookAnswer::Denied,
                Err(_) => HookAnswer::Failed,
            };
            calls.hold.answered(call, answer, calls.acted_at);
            if call == HookCall::Complete && result.is_ok() {
                crate::hooks::tell_completed(&calls.hook, cx);
            }
        }
        if let Err(fault) = &result {
            crate::hooks::tell_failed(fault, cx);
        }
    }
}

fn pause_after(result: &Result<Reply, Fault>) -> Duration {
    if result.is_ok() { Duration::ZERO } else { RETRY_AFTER }
}

fn is_denied(result: &Result<Reply, Fault>) -> bool {
    result.as_ref().is_err_and(|fault| fault.kind == FaultKind::Denied)
}

impl HookCalls {
    fn find_owner(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) {
        if self.hold.ours.is_none() {
            self.hold.ours = match crate::hooks::owner(
                &self.hook,
                HookKind::Terminate,
                NodeState::Ready,
                self.since,
                &snapshot.part,
                cx,
            ) {
                HookOwner::Lifeboat => Some(true),
                HookOwner::SomeoneElse => Some(false),
                HookOwner::Reading | HookOwner::NotKnown => None,
            };
        }
    }

    fn call(&mut self, release: bool, snapshot: &NodeSnapshot, cx: &mut Context) {
        let part = &snapshot.part;
        if self.hold.timeout == HookTimeout::NotReadYet && self.timeout_read.is_ready(part, cx.effects) {
            let request = ProviderRequest::ReadHookTimeout(self.hook.clone());
            self.timeout_read.begin(cx.effects.call_provider(part.clone(), request));
        }
        match self.hold.due(release, snapshot.now) {
            Some(call) if self.action.is_ready(part, cx.effects) => {
                let request = match call {
                    HookCall::Complete => ProviderRequest::CompleteHook(self.hook.clone()),
                    HookCall::Renew => ProviderRequest::RenewHook(self.hook.clone()),
                };
                self.action.begin(cx.effects.call_provider(part.clone(), request));
                self.acted_at = snapshot.now;
            }
            // An earlier leader's renewal is still good.
            None if self.hold.ours == Some(true) && !self.has_tried_action => {
                self.has_tried_action = true;
                cx.effects.wake_now(part);
            }
            _ => {}
        }
        if let Some(at) = self.hold.next_change(snapshot.now) {
            cx.effects.wake_at_wall(part, at);
        }
    }
}
