//! The NodeDrains in the API server, and the commands with which people make and delete them.

use std::collections::BTreeMap;

use lifeboat_core::{
    detect::signals,
    model::{
        notice::{Cause, Notice, OPERATOR_SOURCE},
        status::{Fence, Phase, Status},
        turn::Turn,
    },
    policy::MaxUnavailable,
};
use lifeboat_engine::{Change, ClosedRecord, Input, Notes, RecordView, StatusChange};
use lifeboat_judge::history::{Cost, Entry, NoticeKind, Record};
use serde_json::{Map, Value, json};

use super::objects::{self, host_named, node_name, stamp, time_of, whole};
use crate::{
    story::{Event, Order, SECOND, Time},
    world::World,
};

/// `lifeboat fence` listens for a heartbeat for this long.
const FENCE_LISTENS: Time = 15 * SECOND;

#[derive(Default)]
pub struct Records {
    pub by_name: BTreeMap<String, RecordView>,
    /// Each has the time of its deletion.
    pub deleted: Vec<(RecordView, Time)>,
    /// What the watches on open and on closed records have yet to be told.
    pub changes: Vec<Input>,
    /// By UID. A record's own stamp has whole seconds.
    created_at: BTreeMap<String, Time>,
    /// The UIDs of those that were made in place of a deleted one.
    pub tombstones: Vec<String>,
    /// What the leaders have noted besides.
    pub notes: Notes,
}

impl Records {
    pub fn new_record(&mut self, world: &mut World, name: &str, node: &str) -> RecordView {
        let uid = world.next_version().to_string();
        self.created_at.insert(uid.clone(), world.now);
        RecordView { name: name.into(), node: node.into(), uid, created: whole(world.now), ..RecordView::default() }
    }

    pub fn put(&mut self, world: &mut World, mut record: RecordView) -> RecordView {
        record.version = world.next_version().to_string();
        let before = self.by_name.insert(record.name.clone(), record.clone());
        if record.labelled_finished {
            let was_open = before.filter(|before| !before.labelled_finished);
            self.changes.extend(was_open.map(|open| Input::Record(Change::Deleted(Box::new(open)))));
            self.changes.push(Input::Closed(Change::Applied(Box::new(closed(&record)))));
        } else {
            self.changes.push(Input::Record(Change::Applied(Box::new(record.clone()))));
        }
        record
    }

    /// Does what an event does to the records.
    pub fn happen(&mut self, world: &mut World, host: usize, event: Event) {
        match event {
            Event::ManualDrain { deadline } => {
                let mut record = self.new_record(world, &format!("manual-{host}"), &node_name(host));
                let notice = Notice::new("manual", Cause::Manual, OPERATOR_SOURCE, record.created, "");
                record.implied = Some(Notice { deadline: deadline.map(stamp), ..notice });
                self.put(world, record);
            }
            Event::Planned(Order::Drain) => self.add_to_the_roll(world, host),
            Event::Fence if world.now >= world.hosts[host].heartbeat + FENCE_LISTENS => self.fence(world, host),
            Event::RecordsDeleted => self.delete_open(world, host, ""),
            Event::ManualDrainDeleted => self.delete_open(world, host, "manual-"),
            _ => {}
        }
    }

    fn add_to_the_roll(&mut self, world: &mut World, host: usize) {
        let planned = &world.story.planned;
        let mut record = self.new_record(world, &format!("roll-{host}"), &node_name(host));
        record.implied = Some(Notice::new("roll", Cause::Manual, OPERATOR_SOURCE, record.created, ""));
        record.machine = Some(objects::node_now(world, host).machine);
        record.max_unavailable = Some(Ok(MaxUnavailable::Nodes(planned.limit)));
        record.retires = Some(planned.reboots.is_empty());
        record.batch = Some(("roll".to_owned(), planned.nodes.len()));
        self.put(world, record);
    }

    fn fence(&mut self, world: &mut World, host: usize) {
        let (at, heartbeat) = (stamp(world.now), Some(stamp(world.hosts[host].heartbeat)));
        let machine = objects::node_now(world, host).machine;
        let mut record = self.new_record(world, &format!("fence-{host}"), &node_name(host));
        let fence = Fence { by: "an operator".into(), at, boot_id: machine.boot_id.clone(), heartbeat };
        record.machine = Some(machine);
        record.notices = vec![signals::silence(heartbeat, OPERATOR_SOURCE, at)];
        let mut record = self.put(world, record);
        record.status.fence = Some(fence);
        self.put(world, record);
    }

    /// Deletes those whose names begin with `prefix`. It cancels only the notices that a record held.
    fn delete_open(&mut self, world: &mut World, host: usize, prefix: &str) {
        let node = node_name(host);
        let is_meant = |it: &RecordView| it.node == node && it.name.starts_with(prefix) && !it.labelled_finished;
        for (_, record) in self.by_name.extract_if(.., |_, record| is_meant(record)) {
            let has = |cause| record.notices.iter().chain(&record.implied).any(|notice| notice.cause == cause);
            world.end_notices(host, |kind| match kind {
                NoticeKind::Interruption => has(Cause::Interruption),
                NoticeKind::Maintenance => has(Cause::Maintenance),
                NoticeKind::ScaleIn => has(Cause::ScaleIn),
                NoticeKind::Guess | NoticeKind::SystemShutdown => has(Cause::Shutdown),
                NoticeKind::Manual | NoticeKind::Roll => has(Cause::Manual),
                NoticeKind::OtherDrainer | NoticeKind::SomeEvictions | NoticeKind::InterruptionUnknownToLifeboat => {
                    false
                }
            });
            self.changes.push(Input::Record(Change::Deleted(Box::new(record.clone()))));
            self.deleted.push((record, world.now));
        }
    }

    /// Whether the roll's command may run for this node.
    pub fn is_drained_for_the_roll(&self, host: usize) -> bool {
        let record = self.by_name.get(&format!("roll-{host}"));
        record.is_some_and(|it| it.status.phase == Some(Phase::Drained) && !it.status.awaits_turn())
    }

    /// Those that exist, and then those that were deleted.
    pub fn all(&self) -> impl Iterator<Item = &RecordView> {
        self.by_name.values().chain(self.deleted.iter().map(|(record, _)| record))
    }

    pub fn for_the_judge(&self) -> Vec<Record> {
        let convert = |record: &RecordView| Record {
            name: record.name.clone(),
            node: host_named(&record.node),
            notices: record.notices.iter().map(|it| format!("{} of {}", it.id, it.source_time())).collect(),
            created_at: self.created_at[&record.uid],
            started_at: record.status.started_at.map(time_of),
            ended_at: record.status.finished_at.filter(|_| record.status.is_final()).map(time_of),
            is_labelled_finished: record.labelled_finished,
            deleted_at: self.deleted.iter().find(|(it, _)| it.uid == record.uid).map(|(_, at)| *at),
            is_tombstone: self.tombstones.contains(&record.uid),
            is_the_guards: record.notices.iter().any(|notice| notice.source == "guard"),
            entries: record.status.pods.iter().map(|entry| Entry::read(&json!(entry))).collect(),
            costs: record
                .status
                .workloads
                .iter()
                .map(|it| Cost::read(&json!(it), |at| at.parse().ok().map(time_of)))
                .collect(),
        };
        self.all().map(convert).collect()
    }
}

pub fn closed(record: &RecordView) -> ClosedRecord {
    let RecordView { name, uid, managed, digest, batch, status, .. } = record.clone();
    ClosedRecord { batch, turn: status.turn.filter(Turn::is_running), ..ClosedRecord::new(name, uid, managed, digest) }
}

/// The merge patch that `lifeboat-cluster` sends. It names only the fields that differ from a status which the engine
/// thinks that the record may hold, so a field about which the engine is wrong stays as it is stored.
pub fn status_patch(change: &StatusChange) -> Map<String, Value> {
    let (new, mut patch) = (json!(*change.to), Map::new());
    for old in change.from.iter().map(|old| json!(**old)) {
        let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for key in keys.filter(|key| *key != "fence" && old[key] != new[key]) {
            remove_what_has_gone(patch.entry(key).or_insert_with(|| new[key].clone()), &old[key]);
        }
    }
    patch
}

fn remove_what_has_gone(patch: &mut Value, old: &Value) {
    if let (Some(patch), Some(old)) = (patch.as_object_mut(), old.as_object()) {
        for (key, old) in old {
            remove_what_has_gone(patch.entry(key).or_insert(Value::Null), old);
        }
    }
}

pub fn patched(status: &Status, patch: Map<String, Value>) -> Status {
    let mut stored = json!(status);
    merge(&mut stored, Value::Object(patch));
    serde_json::from_value(stored).expect("a patch leaves a valid status")
}

/// This is RFC 7386.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    let target = target.as_object_mut().expect("it is an object by now");
    for (key, value) in patch {
        if value.is_null() {
            target.remove(&key);
        } else {
            merge(target.entry(key).or_insert(Value::Null), value);
        }
    }
}
