//! Finds out what each drain costs: it follows the workloads that the drain touches, writes their entries into its records,
//! and tells people of the harm. It changes nothing else, and no drain waits for it.
//!
//! It imports only the modules from `io` to `context`.

mod drain;
mod storms;
mod workloads;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lifeboat_core::{
    ledger::following::FOLLOWED_FOR,
    model::{
        status::{Ending, Status},
        workload::{WorkloadRef, WorkloadState},
    },
    util::time::Shift,
};

use self::{drain::FollowedDrain, storms::Storms, workloads::FollowedWorkloads};
use crate::{
    context::{Context, DrainAccount},
    effects::{call::Call, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::{RecordRef, Request},
        stored::ClosedRecord,
    },
};

/// The least time between two passes. The times that are recorded do not depend on it.
const SPACING: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Costs {
    /// By the UID of the drain's first record.
    drains: BTreeMap<String, FollowedDrain>,
    workloads: FollowedWorkloads,
    storms: Storms,
    /// The closed records whose workloads an earlier leader may not have followed to the end, the newest last.
    to_recall: Vec<String>,
    recall: Call,
    next_pass: Duration,
}

impl Costs {
    pub fn start(cx: &mut Context) -> Self {
        let now = cx.effects.now.wall;
        // A record of the guard's is closed from its start, and its pods can be held for as long again.
        let is_recent = |it: &&ClosedRecord| !it.digest.dry_run && now < it.digest.finished_at.plus(FOLLOWED_FOR * 2);
        let mut recent: Vec<_> = cx.cache.all_closed().filter(is_recent).filter(|_| !cx.config.dry_run).collect();
        recent.sort_by_key(|record| record.digest.finished_at);
        let to_recall = recent.into_iter().map(|record| record.name.clone()).collect();
        Self { workloads: FollowedWorkloads::new(now), to_recall, ..Self::default() }
    }

    /// Nodes fall silent, and outages grow, with time alone.
    pub fn wake(&self, cx: &mut Context) {
        if !self.drains.is_empty() || !self.to_recall.is_empty() || !self.storms.is_empty() {
            cx.effects.wake_now(&Part::Costs);
        }
    }

    pub fn workload_changed(&mut self, key: &WorkloadRef, workload: &WorkloadState, cx: &mut Context) {
        if self.workloads.see(key, workload, cx) {
            cx.effects.wake_now(&Part::Costs);
        }
    }

    pub fn reconcile(&mut self, cx: &mut Context) {
        if !cx.effects.outbox.is_leaving() && !cx.effects.reached(&Part::Costs, self.next_pass) {
            return;
        }
        self.next_pass = cx.effects.now.steady + SPACING;
        for (id, account) in std::mem::take(&mut cx.shared.accounts) {
            match self.drains.get_mut(&id) {
                Some(drain) => drain.take(account),
                None => _ = self.drains.insert(id, FollowedDrain::new(account)),
            }
        }
        if let Some(name) = self.to_recall.last().filter(|_| self.recall.is_ready(&Part::Costs, cx.effects)) {
            self.recall.begin(cx.effects.submit(
                Part::Costs,
                Request::GetRecord { name: name.clone() },
                Class::Refresh,
            ));
        }
        self.drains.values_mut().for_each(|drain| drain.find_touches(&mut self.workloads, cx));
        self.workloads.review(cx);
        for drain in self.drains.values_mut() {
            drain.update(&mut self.workloads, cx);
            self.storms.note(drain, cx.effects.now.wall);
        }
        self.storms.announce(self.drains.values_mut(), cx);
        self.drains.retain(|_, drain| !drain.can_be_forgotten());
        self.workloads.failed_jobs.retain(|job| self.drains.values().any(|drain| drain.touches(job)));
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        cx.effects.wake_now(&Part::Costs);
        if !self.recall.end(id, if result.is_ok() { Duration::ZERO } else { RETRY_AFTER }, cx.effects) {
            self.drains.values_mut().any(|drain| drain.written(id, result.as_ref().err(), cx));
            return;
        }
        let Ok(Reply::Record(record)) = result else { return };
        self.to_recall.pop();
        let Some(record) = record.filter(|it| !it.status.pods.is_empty() && !self.drains.contains_key(&it.uid)) else {
            return;
        };
        if record.status.finished_at.is_none() && record.status.ending == Some(Ending::Guarded) {
            cx.shared.unfinished_guard_records.push(*record);
            return cx.effects.wake_now(&Part::GuardRecords);
        }
        // A person may have labelled it as finished.
        let finished_at = record.status.finished_at.or(Some(cx.effects.now.wall));
        let status = Arc::new(Status { finished_at, ..record.status.of_the_drain() });
        let (records, stored) = (vec![RecordRef::from(&*record)], Some(Box::new(record.status)));
        self.drains.insert(
            record.uid,
            FollowedDrain::new(DrainAccount { node: record.node, records, status, notice: String::new(), stored }),
        );
    }
}
