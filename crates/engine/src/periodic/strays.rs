//! Finds what an earlier leader, or a request that timed out, has left behind: holders, detached pods and placeholders.

use std::{collections::BTreeSet, time::Duration};

use lifeboat_core::util::time::{Shift, SignedDuration, secs};

use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::{Holder, Request},
    },
};

const EVERY: Duration = Duration::from_secs(120);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A holder is made a moment before it is given its pod.
const HOLDER_PATIENCE: SignedDuration = secs(15);

/// One list follows another. Holders come before pods, so that a holder which is in use has its pod in the later list.
#[derive(Clone, Copy, Default)]
enum NextList {
    #[default]
    Holders,
    Detached,
    Placeholders,
}

#[derive(Default)]
pub struct Strays {
    call: Call,
    next: NextList,
    holders: Vec<Holder>,
    is_unfinished: bool,
}

/// The nodes on which one of the lists has found something.
pub enum Found {
    DetachedPods(BTreeSet<String>),
    Placeholders(BTreeSet<String>),
    Nothing,
}

impl Strays {
    pub fn reconcile(&mut self, cx: &mut Context) {
        if !cx.config.dry_run && self.call.is_ready(&Part::Strays, cx.effects) {
            let request = match self.next {
                NextList::Holders => Request::ListHolders,
                NextList::Detached => Request::ListDetached { node: None },
                NextList::Placeholders => Request::ListPlaceholders,
            };
            self.call.begin(cx.effects.submit(Part::Strays, request, Class::Background));
        }
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) -> Found {
        self.is_unfinished |= result.as_ref().is_err_and(|it| !matches!(it.kind, FaultKind::Denied | FaultKind::Gone));
        cx.effects.wake_now(&Part::Strays);
        // Any other reply is that to the deletion of a holder.
        if self.call.id() != Some(id) {
            return Found::Nothing;
        }
        let (mut found, mut pause) = (Found::Nothing, Duration::ZERO);
        match self.next {
            NextList::Holders => {
                // A refusal is not remembered, since Lifeboat can be given the right while it runs.
                self.holders = if let Ok(Reply::Holders(holders)) = result { holders } else { Vec::new() };
                self.next = NextList::Detached;
            }
            NextList::Detached => {
                if let Ok(Reply::Pods(pods)) = result {
                    self.holders.retain(|holder| pods.iter().all(|pod| pod.uid != holder.pod_uid));
                    self.delete_idle_holders(cx);
                    found = Found::DetachedPods(pods.into_iter().map(|pod| pod.node).collect());
                }
                self.next = NextList::Placeholders;
            }
            NextList::Placeholders => {
                if let Ok(Reply::Nodes(nodes)) = result {
                    found = Found::Placeholders(nodes);
                }
                self.next = NextList::Holders;
                pause = if std::mem::take(&mut self.is_unfinished) { RETRY_AFTER } else { EVERY };
            }
        }
        self.call.end(id, pause, cx.effects);
        found
    }

    fn delete_idle_holders(&mut self, cx: &mut Context) {
        for holder in std::mem::take(&mut self.holders) {
            if cx.effects.now.wall < holder.created.plus(HOLDER_PATIENCE) {
                self.is_unfinished = true;
            } else {
                cx.effects.submit(Part::Strays, Request::DeleteHolder(holder), Class::Background);
            }
        }
    }
}
