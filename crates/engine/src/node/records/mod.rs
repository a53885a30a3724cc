//! A node's records: following them, storing notices, and closing. These writes go one at a time, so that two for one
//! node never race. The drain's pods never wait for them.
//!
//! It imports only the rest of `node`, and what that may import.

mod cancelled;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use lifeboat_core::{
    detect::identity,
    ledger,
    model::{
        node::Machine,
        notice::{self, Notice},
        provider_id::provider_key,
        receipts::{self, Digest, record_name},
        status::{Ending, Status},
    },
    schedule,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};
use lifeboat_provider::message::{Signal, Target};

use self::cancelled::Cancelled;
use super::{drain::Drain, snapshot::NodeSnapshot, status::FollowedRecord};
use crate::{
    context::Context,
    effects::{call::Call, outbox::Class},
    io::{
        RequestId,
        announcement::{Announcement, Handling},
        reply::{Fault, FaultKind, Reply},
        request::{RecordRef, Request},
        stored::{ClosedRecord, RecordView},
    },
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// After so many failed writes in a row, a node is released though its cancelled notices could come back.
const MOST_TRIES: u32 = 3;
/// How long a record waits for a Node that has registered but is not cached yet.
const NODE_PATIENCE: SignedDuration = secs(3);

/// A notice from a queue, whose message stays there until the notice is stored.
pub struct Offer {
    pub job: u64,
    pub machine: Machine,
    pub notice: Notice,
}

#[derive(Default)]
pub struct Records {
    pub offers: VecDeque<Offer>,
    call: Call,
    /// The write under way is for the first offer.
    is_for_offer: bool,
    is_storing: bool,
    failures: u32,
    cancelled: Cancelled,
    /// Notices that this node raised, and that turned out to be stored already.
    declined: Vec<(String, Timestamp)>,
}

enum Tidying {
    Send(Box<Request>),
    /// There is something to do, which must wait a moment. No notice may be stored before it.
    Wait,
    Nothing,
}

impl Records {
    /// A notice is on its way into a record.
    pub fn is_adding(&self) -> bool {
        !self.offers.is_empty() || self.is_storing
    }

    /// The Node's marks may be all that remembers a deleted record, until a closed one stands in its place.
    pub fn need_the_marks(&self, snapshot: &NodeSnapshot, cx: &Context) -> bool {
        let is_tainted = snapshot.node().and_then(|node| node.marks.as_ref()).is_some_and(|marks| marks.taint);
        self.cancelled.is_writing_tombstone(snapshot, cx) && self.failures < MOST_TRIES && !is_tainted
    }

    pub fn has_declined(&self, notice: &Notice) -> bool {
        self.declined.iter().any(|(id, time)| *id == notice.id && *time == notice.time)
    }

    pub fn is_idle(&self) -> bool {
        self.offers.is_empty() && !self.call.is_busy() && self.cancelled.is_idle()
    }

    /// Matches the drain to the open records: it starts one, or adds records to it.
    pub fn follow(&mut self, drain: &mut Option<Box<Drain>>, snapshot: &NodeSnapshot, cx: &mut Context) {
        let open = cx.cache.open(&snapshot.name).to_vec();
        for followed in drain.iter_mut().filter(|drain| !drain.status.is_final()).flat_map(|drain| &mut drain.records) {
            let cached = open.iter().find(|record| record.uid == followed.view.uid);
            followed.is_missing = cached.is_none();
            followed.view = cached.unwrap_or(&followed.view).clone();
        }
        // A new drain would overwrite the marks.
        if drain.is_none() && self.cancelled.is_writing_tombstone(snapshot, cx) {
            return;
        }
        let present = snapshot.node().map(|node| &node.machine);
        for record in open.iter().filter(|record| record.is_open()) {
            match (&mut *drain, record.boot().or(present)) {
                (Some(drain), _)
                    if drain.status.is_final() || drain.records.iter().any(|own| own.view.uid == record.uid) => {}
                (Some(drain), Some(machine)) if drain.machine.is_same_boot(machine) => drain.join(record.clone()),
                (None, Some(machine)) => {
                    *drain = Some(Box::new(Drain::new(machine.clone(), record.clone(), snapshot, cx)))
                }
                _ => {}
            }
        }
    }

    /// Sends the most pressing write, if none is under way. Deletions and closings come before new notices, since a
    /// notice must be checked against the receipts that they leave.
    pub fn write_next(
        &mut self,
        drain: &mut Option<Box<Drain>>,
        raised: Vec<(Machine, Notice)>,
        is_finished_with: impl FnMut(&mut Context) -> Option<bool>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) {
        if !self.call.is_ready(&snapshot.part, cx.effects) {
            return;
        }
        let request = match self.next_close_or_lookup(drain.as_deref_mut(), snapshot, cx) {
            Tidying::Send(request) => Some(*request),
            Tidying::Wait => None,
            Tidying::Nothing => {
                let offered = self.next_offer(drain.is_some(), is_finished_with, snapshot, cx);
                let write = offered.or_else(|| {
                    raised
                        .iter()
                        .find_map(|(machine, notice)| storing(machine, notice, self.failures > 0, snapshot, cx))
                });
                self.is_storing = write.is_some();
                write.or_else(|| self.cancelled.next_receipt_expiry(snapshot, cx))
            }
        };
        self.call.begin(request.and_then(|request| cx.effects.submit(snapshot.part.clone(), request, Class::Record)));
    }

    fn next_close_or_lookup(&self, drain: Option<&mut Drain>, snapshot: &NodeSnapshot, cx: &mut Context) -> Tidying {
        if let Some(tombstone) = self.cancelled.next_tombstone() {
            return Tidying::Send(tombstone.into());
        }
        let followed: Vec<_> =
            drain.iter().flat_map(|drain| &drain.records).map(|record| record.view.uid.clone()).collect();
        let to_look_up = match drain {
            Some(drain) if drain.status.is_final() => {
                // If the leader dies between two closings, the next one still needs an operator's fence.
                let next = drain.records.iter_mut().min_by_key(|record| record.view.status.fence.is_some());
                let Some(next) = next else { return Tidying::Nothing };
                let can_close = next.stop_writing(cx.effects);
                return if can_close {
                    Tidying::Send(closing(next, &drain.published, snapshot.now).into())
                } else {
                    Tidying::Wait
                };
            }
            Some(drain) => drain.records.iter().find(|record| record.is_missing).map(|record| record.view.name.clone()),
            None => self.cancelled.unseen_record(snapshot, cx),
        };
        if let Some(name) = to_look_up {
            return Tidying::Send(Request::GetRecord { name }.into());
        }
        let open = cx.cache.open(&snapshot.name).to_vec();
        let mut unfollowed = open.into_iter().filter(|record| !followed.contains(&record.uid));
        unfollowed
            .find_map(|record| closing_without_a_drain(record, snapshot, cx))
            .map_or(Tidying::Nothing, |request| Tidying::Send(request.into()))
    }

    /// Answers the offers that need no write, and returns the write for the first that does.
    fn next_offer(
        &mut self,
        has_drain: bool,
        mut is_finished_with: impl FnMut(&mut Context) -> Option<bool>,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) -> Option<Request> {
        while let Some(Offer { job, machine, notice }) = self.offers.front() {
            let handling = if cx.cache.is_dealt_with(&snapshot.name, notice, cx.config.dry_run) {
                Handling::Duplicate
            } else if notice.is_terminal() && !has_drain && is_finished_with(cx)? {
                Handling::Stale
            } else if let Some(request) = storing(machine, notice, self.failures > 0, snapshot, cx) {
                self.is_for_offer = true;
                return Some(request);
            } else {
                Handling::Duplicate
            };
            cx.shared.offers_handled.push((*job, handling));
            self.offers.pop_front();
            cx.effects.wake_now(&snapshot.part);
        }
        None
    }

    pub fn notice_written(&mut self, id: RequestId, notice: &Notice, result: Result<Reply, Fault>, cx: &mut Context) {
        let Ok(Reply::Record(record)) = result else { return self.failed(id, result, cx) };
        let handling = match record {
            Some(record) if record.is_open() => {
                cx.cache.put_record(*record);
                Handling::Recorded
            }
            Some(_) => Handling::Duplicate,
            None => Handling::Deferred,
        };
        self.stored(notice, handling, self.is_for_offer, cx);
        self.succeeded(id, handling == Handling::Deferred, cx);
    }

    pub fn looked_up(
        &mut self,
        id: RequestId,
        name: &str,
        result: Result<Reply, Fault>,
        drain: &mut Option<Box<Drain>>,
        cx: &mut Context,
    ) {
        let Ok(Reply::Record(live)) = result else { return self.failed(id, result, cx) };
        // The cache is behind, and asking again at once would not help it.
        self.succeeded(id, live.as_ref().is_some_and(|live| live.is_open()), cx);
        self.found(name, live.map(|live| *live), drain, cx);
    }

    pub fn closed(
        &mut self,
        id: RequestId,
        (record, status, digest): (&RecordRef, &Status, &Digest),
        result: Result<Reply, Fault>,
        drain: &mut Option<Box<Drain>>,
        cx: &mut Context,
    ) {
        if result.is_err() && !is_gone(&result) {
            return self.failed(id, result, cx);
        }
        let followed = drain.iter().flat_map(|drain| &drain.records).map(|followed| &followed.view);
        if let Some(view) = followed.chain(cx.cache.open(&digest.node)).find(|view| view.uid == record.uid).cloned() {
            let closed = ClosedRecord::of(&view, status, Some(digest.clone()));
            cx.cache.put_closed(ClosedRecord { turn: closed.turn.filter(|_| !is_gone(&result)), ..closed });
            cx.shared.without_a_node.extend(signals_to_keep(&view, status, cx.effects.now.wall));
            forget(&view, None, drain, cx);
        }
        self.cancelled.receipts_changed();
        self.succeeded(id, false, cx);
    }

    pub fn digest_amended(
        &mut self,
        id: RequestId,
        record: &RecordRef,
        digest: &Digest,
        result: Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        if result.is_err() && !is_gone(&result) {
            return self.failed(id, result, cx);
        }
        cx.cache.amend_closed(&record.name, |closed| closed.digest = digest.clone());
        self.succeeded(id, false, cx);
    }

    pub fn tombstone_written(
        &mut self,
        id: RequestId,
        name: &str,
        digest: &Digest,
        result: Result<Reply, Fault>,
        cx: &mut Context,
    ) {
        let tombstone = if let Ok(Reply::Closed(closed)) = result {
            *closed
        } else if result.as_ref().is_err_and(|fault| matches!(fault.kind, FaultKind::Gone | FaultKind::Refused)) {
            // No record can be made, as when the CRD is deleted. That must not keep the node cordoned.
            ClosedRecord::new(name.to_owned(), String::new(), false, Some(digest.clone()))
        } else {
            return self.failed(id, result, cx);
        };
        self.cancelled.tombstone_written(tombstone, cx);
        self.succeeded(id, false, cx);
    }

    fn succeeded(&mut self, id: RequestId, must_wait: bool, cx: &Context) {
        self.failures = 0;
        self.end_call(id, if must_wait { RETRY_AFTER } else { Duration::ZERO }, cx);
    }

    /// The offers' messages go back to their queues, which deliver them again.
    fn failed(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &mut Context) {
        self.failures += 1;
        cx.effects.complain("record", result.err().unwrap_or_else(Fault::wrong_reply).message);
        cx.shared.offers_handled.extend(self.offers.drain(..).map(|offer| (offer.job, Handling::Deferred)));
        self.end_call(id, RETRY_AFTER, cx);
    }

    fn end_call(&mut self, id: RequestId, pause: Duration, cx: &Context) {
        self.is_for_offer = false;
        self.is_storing = false;
        self.call.end(id, pause, cx.effects);
    }

    fn stored(&mut self, notice: &Notice, handling: Handling, is_for_offer: bool, cx: &mut Context) {
        if let Some(offer) = self.offers.pop_front_if(|_| is_for_offer) {
            cx.shared.offers_handled.push((offer.job, handling));
        } else if handling == Handling::Duplicate {
            self.declined.push((notice.id.clone(), notice.time));
        } else if handling == Handling::Recorded {
            cx.effects.announce(Announcement::Raised { source: notice.source.clone(), at: notice.time });
        }
    }

    /// Takes in what the API server says of a record that the cache lacks.
    fn found(&mut self, name: &str, live: Option<RecordView>, drain: &mut Option<Box<Drain>>, cx: &mut Context) {
        let followed = drain.iter().flat_map(|drain| &drain.records).find(|followed| followed.view.name == name);
        let Some(view) = followed.map(|followed| followed.view.clone()) else {
            self.cancelled.looked_for(name);
            return match live {
                Some(live) if !live.labelled_finished && !live.dry_run => cx.cache.put_record(live),
                Some(_) => {}
                None => self.cancelled.unseen_record_deleted(name, cx),
            };
        };
        let live = live.filter(|live| live.uid == view.uid);
        match &live {
            Some(live) if !live.labelled_finished => return cx.cache.put_record(live.clone()),
            Some(closed) => cx.cache.put_closed(ClosedRecord::of(closed, &closed.status, closed.digest.clone())),
            None if view.managed => {
                let status = drain.as_ref().map(|drain| Status::clone(&drain.status)).unwrap_or_default();
                self.cancelled.record_deleted(
                    &view,
                    receipts::of_cancelled(&view.notices),
                    status,
                    cx.effects.now.wall,
                );
            }
            None => {}
        }
        self.cancelled.looked_for(name);
        forget(&view, live.map(|closed| closed.status).filter(Status::is_final), drain, cx);
    }
}

fn is_gone(result: &Result<Reply, Fault>) -> bool {
    result.as_ref().is_err_and(|fault| fault.kind == FaultKind::Gone)
}

/// The write that closes an open record which no drain follows, if it can never get one.
fn closing_without_a_drain(record: Arc<RecordView>, snapshot: &NodeSnapshot, cx: &mut Context) -> Option<Request> {
    let status = record.status.of_the_drain();
    let status = if status.is_final() || record.labelled_finished {
        // An earlier leader went before it had finished closing the record.
        status
    } else if record.digest.is_some() {
        ledger::ended(status, Ending::Deleted, snapshot.now)
    } else if record.boot().is_some() || snapshot.node().is_some() {
        return None;
    } else if snapshot.now >= record.created.plus(NODE_PATIENCE) {
        ledger::ended(status, Ending::NoSuchNode, snapshot.now)
    } else {
        cx.effects.wake_at_wall(&snapshot.part, record.created.plus(NODE_PATIENCE));
        return None;
    };
    Some(closing(&FollowedRecord::new(record), &Arc::new(status), snapshot.now))
}

/// Takes a closed or deleted record out of the cache and the drain. A drain ends with its last record.
/// `closed_as` is the status that a command closed it with.
fn forget(record: &RecordView, closed_as: Option<Status>, drain: &mut Option<Box<Drain>>, cx: &mut Context) {
    cx.cache.retire_record(record, cx.effects.now.wall);
    for mut followed in drain.iter_mut().flat_map(|drain| drain.records.extract_if(.., |it| it.view.uid == record.uid))
    {
        followed.stop_writing(cx.effects);
    }
    if let Some(mut drain) = drain.take_if(|drain| drain.records.is_empty()) {
        drain.cancelled(closed_as, cx);
    }
}

/// The write that puts a notice into the record for its boot, or `None` if that has it already.
fn storing(
    machine: &Machine,
    notice: &Notice,
    has_failed: bool,
    snapshot: &NodeSnapshot,
    cx: &Context,
) -> Option<Request> {
    let open = cx.cache.open(&snapshot.name).iter().filter(|record| record.is_open());
    let same_boot = open.filter(|record| record.boot().is_some_and(|own| own.is_same_boot(machine)));
    let holder = same_boot.clone().find(|record| record.notices.iter().any(|known| known.id == notice.id));
    // New notices never go into a person's record, which stays as it was written. And a record that waits for weeks,
    // and cannot be updated, must not keep an urgent drain from beginning.
    let is_in_the_way = |record: &RecordView| {
        has_failed && record.status.started_at.is_none() && schedule::is_urgent(notice, snapshot.now)
    };
    let Some(record) = holder.or(same_boot.clone().find(|record| record.managed && !is_in_the_way(record))) else {
        let (boot, uid) = (&machine.boot_id, &machine.node_uid);
        let seed = format!("{boot:?}/{uid:?}/{}/{}/{}", notice.id, notice.source_time(), cx.config.dry_run);
        let (name, node) = (record_name(&snapshot.name, &seed), snapshot.name.clone());
        return Some(Request::CreateRecord {
            name,
            node,
            machine: machine.clone().into(),
            notice: notice.clone().into(),
        });
    };
    let is_news = notice::merge(&mut record.notices.clone(), notice.clone());
    is_news.then(|| Request::AddNotice { record: RecordRef::from(&**record), notice: notice.clone().into() })
}

fn closing(record: &FollowedRecord, status: &Arc<Status>, now: Timestamp) -> Request {
    let view = &record.view;
    let dealt_with = view.notices.iter().filter(|notice| !still_holds(notice, status, now));
    let digest = view
        .digest
        .clone()
        .unwrap_or_else(|| Digest::new(&view.node, receipts::of(dealt_with), status, view.dry_run, now));
    Request::CloseRecord { record: RecordRef::from(&**view), change: record.change_to(status), digest }
}

/// Deleting a Node does not stop its machine, whose kubelet can register it again. So such a notice gets no receipt.
fn still_holds(notice: &Notice, closed_as: &Status, now: Timestamp) -> bool {
    closed_as.ending == Some(Ending::NodeDeleted)
        && identity::outlasts_its_node(notice, closed_as.finished_at.unwrap_or(now))
}

/// The messages of these notices were acknowledged long ago, so they wait with those that came before their Node.
fn signals_to_keep(record: &RecordView, closed_as: &Status, now: Timestamp) -> Vec<Signal> {
    let machine = record.boot().filter(|machine| !machine.is_unclaimed()).and_then(|it| it.provider_id.as_deref());
    let target =
        machine.map_or_else(|| Target::Node(record.node.clone()), |id| Target::Machine(provider_key(id).into()));
    let kept =
        record.notices.iter().filter(|notice| notice.origin().is_given_once() && still_holds(notice, closed_as, now));
    kept.map(|notice| Signal::new(target.clone(), notice.clone())).collect()
}
