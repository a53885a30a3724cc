//! Removes the leader's old records.

use std::time::Duration;

use lifeboat_core::{
    ledger::report::{KEEP_FOR, MOST_KEPT},
    model::receipts,
};

use crate::{
    context::Context,
    effects::{call::Call, outbox::Class, part::Part},
    fleet::REPAIRS_COUNT_FOR,
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::{RecordRef, Request},
        stored::ClosedRecord,
    },
};

const RETENTION_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Retention {
    retention: Call,
    next_retention: Duration,
}

impl Retention {
    pub fn reconcile(&mut self, cx: &mut Context) {
        if !self.retention.is_busy() && cx.effects.reached(&Part::Retention, self.next_retention) {
            match oldest_surplus(cx) {
                Some(record) => self.retention.begin(cx.effects.submit(
                    Part::Retention,
                    Request::DeleteRecord { record },
                    Class::Background,
                )),
                None => self.rest(cx),
            }
        }
    }

    pub fn replied(&mut self, id: RequestId, request: &Request, result: Result<Reply, Fault>, cx: &mut Context) {
        self.retention.end(id, Duration::ZERO, cx.effects);
        cx.effects.wake_now(&Part::Retention);
        if let Some(fault) = result.err().filter(|fault| fault.kind != FaultKind::Gone) {
            cx.effects.complain("retention", fault.message);
            self.rest(cx);
        } else if let Request::DeleteRecord { record } = request {
            cx.cache.remove_closed(&record.name);
        }
    }

    fn rest(&mut self, cx: &mut Context) {
        self.next_retention = cx.effects.now.steady + RETENTION_EVERY;
        cx.effects.wake_at(&Part::Retention, self.next_retention);
    }
}

fn oldest_surplus(cx: &Context) -> Option<RecordRef> {
    let own = cx.cache.all_closed().filter(|record| record.removable && record.digest.dry_run == cx.config.dry_run);
    let own = own.filter(|record| !is_still_needed(record, cx));
    let oldest = own.clone().min_by_key(|record| record.digest.finished_at)?;
    let is_expired = cx.effects.now.wall.duration_since(oldest.digest.finished_at) > KEEP_FOR;
    (is_expired || own.count() > MOST_KEPT).then(|| RecordRef::from(oldest))
}

/// A closed record can be all that keeps a standing signal cancelled, a turn going, or a repair counted.
fn is_still_needed(record: &ClosedRecord, cx: &Context) -> bool {
    let (digest, now) = (&record.digest, cx.effects.now.wall);
    let keeps_a_signal_cancelled = cx.cache.node(&digest.node).is_some_and(|node| {
        receipts::has_standing(&digest.receipts)
            || cx.shared.statuses.may_depend_on(digest, node, cx.config, now)
            || cx.cache.relayed(node, &cx.config.policy).iter().any(|it| receipts::cover(&digest.receipts, it))
    });
    keeps_a_signal_cancelled
        || record.turn.is_some()
        || digest.repaired_at.is_some_and(|at| now.duration_since(at) < REPAIRS_COUNT_FOR)
}
