//! Stores the leader's bindings, so that the next one does not take a kubelet's word for its UUID afresh.

use std::time::Duration;

use lifeboat_core::proof::binding::Bindings;

use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::Request,
    },
};

/// A new installation binds all its nodes in a row, and they share the writes.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct BindingStore {
    call: Call,
    stored: Bindings,
}

impl BindingStore {
    pub fn new(stored: Bindings) -> Self {
        Self { call: Call::default(), stored }
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        let bindings = &mut cx.shared.power.bindings;
        bindings.retain(|name| cx.cache.known(name).is_some());
        if *bindings != self.stored && self.call.is_ready(&Part::Bindings, cx.effects) {
            self.call.begin(cx.effects.submit(
                Part::Bindings,
                Request::StoreBindings(bindings.clone()),
                Class::Refresh,
            ));
        }
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        self.call.end(id, SPACING, cx.effects);
        if let Err(fault) = result {
            cx.effects.complain("bindings", format!("cannot store which BMC each node has: {}", fault.message));
        } else if let Request::StoreBindings(bindings) = request {
            self.stored.clone_from(bindings);
        }
    }
}
