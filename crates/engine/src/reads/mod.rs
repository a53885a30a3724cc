//! Makes the reads that the rules ask for, and keeps the answers. Nodes that are drained together share them.
//!
//! It imports only `io`, `cache` and `effects`.

mod followed;
pub mod instances;
pub mod lookups;

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::model::{
    reads::{Answer, AnswerStore, Freshness, Read, Value},
    workload::{WorkloadRef, WorkloadState},
};

pub use self::followed::Interest;
use self::{
    followed::Followed,
    lookups::{Lookups, MaxAge},
};
use crate::{
    effects::{Effects, outbox::Class, part::Part},
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::Request,
    },
};

#[derive(Default)]
pub struct Reads {
    lookups: Lookups<Read, Value>,
    followed: Followed,
}

/// The reads that one rule asked for when it last ran.
#[derive(Default)]
pub struct Asker(BTreeMap<Read, AskedRead>);

struct AskedRead {
    /// The time from which an answer counts.
    since: Duration,
    _interest: Option<Interest>,
}

/// The answers that count for one asker.
pub struct AnswersFor<'a> {
    asker: &'a Asker,
    reads: &'a Reads,
}

/// The answers that were asked for at this time or later.
pub struct AnswersSince<'a>(&'a Reads, Duration);

impl Reads {
    pub fn since(&self, asked_since: Duration) -> AnswersSince<'_> {
        AnswersSince(self, asked_since)
    }

    fn get(&self, read: &Read, asked_since: Duration) -> Answer<&Value> {
        match self.lookups.get(read, asked_since) {
            Some(Ok(value)) => Answer::Known(value),
            Some(Err(fault)) => Answer::Failed(fault.message.as_str().into()),
            None => Answer::NotYet,
        }
    }

    pub fn answered_at(&self, read: &Read) -> Duration {
        self.lookups.answered_at(read)
    }

    /// Makes the read if that is due, and has `part` woken when there is news of it.
    pub fn want(&mut self, read: &Read, max_age: MaxAge, part: &Part, effects: &mut Effects) {
        let is_known = self.get(read, max_age.asked_since).known().is_some();
        // Only planned work reads all of a node's pods, and only the record needs a Job. Those can wait, and an urgent drain's reads cannot.
        let can_wait = is_known || matches!(read, Read::WorkloadsOn(_) | Read::PodsOn(_) | Read::Job(_));
        if self.lookups.want(read, max_age, part, effects) {
            effects.submit(
                Part::Reads,
                Request::Read(read.clone()),
                if can_wait { Class::Refresh } else { Class::Read },
            );
        }
    }

    pub fn replied(&mut self, request: &Request, result: Result<Reply, Fault>, effects: &mut Effects) {
        let Request::Read(read) = request else { return };
        let value = result
            .and_then(|reply| if let Reply::Read(value) = reply { Ok(*value) } else { Err(Fault::wrong_reply()) });
        self.lookups.answered(read, value, effects);
    }

    pub fn follow(&mut self, key: &WorkloadRef, effects: &mut Effects) -> Option<Interest> {
        self.followed.follow(key, effects)
    }

    pub fn is_followed(&self, key: &WorkloadRef) -> bool {
        self.followed.has(key)
    }

    /// The workload as its watch last showed it, if that watch still runs.
    pub fn as_followed(&self, key: &WorkloadRef) -> Option<&WorkloadState> {
        let Some(Value::Workload(workload)) = self.lookups.live(&Read::Workload(key.clone())) else { return None };
        Some(workload)
    }

    pub fn workload_of(&self, watch: RequestId) -> Option<&WorkloadRef> {
        self.followed.workload_of(watch)
    }

    pub fn workload_changed(&mut self, watch: RequestId, workload: WorkloadState, effects: &mut Effects) {
        if let Some(key) = self.followed.workload_of(watch) {
            self.lookups.watched(&Read::Workload(key.clone()), Value::Workload(workload), effects);
        }
    }

    pub fn watches(&self) -> impl Iterator<Item = RequestId> {
        self.followed.watches()
    }

    pub fn forget_the_old(&mut self, effects: &mut Effects) {
        for key in self.followed.end_unwanted(effects) {
            self.lookups.unwatched(&Read::Workload(key), effects);
        }
        self.lookups.forget_the_old(effects.now.steady);
    }
}

impl Asker {
    pub fn answers<'a>(&'a self, reads: &'a Reads) -> AnswersFor<'a> {
        AnswersFor { asker: self, reads }
    }

    /// Makes the reads that the rule has just `asked` for. If a new one's answer is at hand already, `part` is woken at
    /// once, so that the rule runs again with it.
    pub fn ask(&mut self, asked: &BTreeMap<Read, Freshness>, part: &Part, reads: &mut Reads, effects: &mut Effects) {
        let earlier = std::mem::take(&mut self.0);
        for (read, &Freshness { shared_for, refresh_after, is_followed }) in asked {
            let asked_since = earlier.get(read).map_or(effects.now.steady.saturating_sub(shared_for), |it| it.since);
            reads.want(read, MaxAge { asked_since, refresh_after }, part, effects);
            if !earlier.contains_key(read) && !matches!(reads.get(read, asked_since), Answer::NotYet) {
                effects.wake_now(part);
            }
            let followed = if let Read::Workload(key) = read { Some(key).filter(|_| is_followed) } else { None };
            let interest = followed.and_then(|key| reads.followed.follow(key, effects));
            self.0.insert(read.clone(), AskedRead { since: asked_since, _interest: interest });
        }
    }

    /// Whether the rule looks at other pods, so that their nodes' outlooks or their withdrawals can change its result.
    pub fn depends_on_other_nodes(&self) -> bool {
        self.0.keys().any(|read| matches!(read, Read::Workload(_) | Read::ReadyPods(_) | Read::Services(_)))
    }
}

impl AnswerStore for AnswersSince<'_> {
    fn answer(&self, read: &Read) -> Answer<&Value> {
        self.0.get(read, self.1)
    }
}

impl AnswerStore for AnswersFor<'_> {
    fn answer(&self, read: &Read) -> Answer<&Value> {
        self.asker.0.get(read).map_or(Answer::NotYet, |asked| self.reads.get(read, asked.since))
    }
}
