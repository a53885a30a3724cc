//! Reading and writing NodeDrain records.

use std::sync::Arc;

use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::PartialObjectMeta,
};
use lifeboat_api::{NodeDrain, NodeDrainSpec, names};
use lifeboat_core::model::receipts::{self, Digest};
use lifeboat_core::{
    ledger,
    model::{
        node::Machine,
        notice::{self, Notice},
        status::{Ending, Status},
        turn::Turn,
        workload_entry::WorkloadEntry,
    },
    util::time::Timestamp,
};
use lifeboat_engine::{ClosedRecord, RecordRef, RecordView};
use serde_json::{Map, Value, json};

use crate::kube::{Failure, Kube, again_on_conflict};

type NameAndUid<'a> = (&'a str, &'a str);

fn digest_of(record: &impl ResourceExt) -> Option<Digest> {
    serde_json::from_str(record.annotations().get(names::DIGEST)?).ok()
}

pub(crate) fn view(record: NodeDrain) -> RecordView {
    let annotation = |key| record.annotations().get(key);
    let flag = |key| annotation(key).map(|value| value.trim().eq_ignore_ascii_case("true"));
    RecordView {
        name: record.name_any(),
        uid: record.uid().unwrap_or_default(),
        version: record.resource_version().unwrap_or_default(),
        created: record.created(),
        implied: record.implied_notice(),
        managed: record.is_managed(),
        labelled_finished: record.labels().contains_key(names::FINISHED),
        digest: digest_of(&record),
        batch: batch_of(&record),
        max_unavailable: annotation(names::MAX_UNAVAILABLE).map(|text| text.parse()),
        retires: flag(names::RETIRE),
        ignores_windows: flag(names::NOW) == Some(true),
        overrules_witness: flag(names::OVERRULES_WITNESS) == Some(true),
        author: record.author(),
        node: record.spec.node_name,
        machine: record.spec.machine,
        notices: record.spec.notices,
        dry_run: record.spec.dry_run,
        status: record.status.unwrap_or_default(),
    }
}

pub(crate) fn closed(record: &impl ResourceExt) -> ClosedRecord {
    let is_managed = record.labels().get(names::MANAGED_BY).is_some_and(|by| by == names::MANAGER);
    ClosedRecord {
        turn: record.annotations().get(names::TURN).and_then(|json| serde_json::from_str(json).ok()),
        batch: batch_of(record),
        ..ClosedRecord::new(record.name_any(), record.uid().unwrap_or_default(), is_managed, digest_of(record))
    }
}

fn batch_of(record: &impl ResourceExt) -> Option<(String, usize)> {
    let (id, size) = record.annotations().get(names::BATCH)?.rsplit_once('/')?;
    Some((id.to_owned(), size.parse().ok()?))
}

pub(crate) fn managed(
    name: &str,
    node: &str,
    machine: Option<Machine>,
    notices: Vec<Notice>,
    dry_run: bool,
) -> NodeDrain {
    let spec = NodeDrainSpec { node_name: node.to_owned(), deadline: None, machine, notices, dry_run };
    let mut record = NodeDrain::new(name, spec);
    record.labels_mut().insert(names::MANAGED_BY.to_owned(), names::MANAGER.to_owned());
    record
}

/// Creates a record, or returns the one that has its name.
pub async fn create(kube: &Kube, record: &NodeDrain) -> Result<NodeDrain, Failure> {
    let api = kube.all::<NodeDrain>();
    match kube.write(api.create(&PostParams::default(), record)).await {
        Err(failure) if failure.is_already_there() => kube.read(api.get(&record.name_any())).await,
        result => result,
    }
}

/// Creates a record that is never among the open ones, so that no leader of any release takes it for a drain to carry out.
pub(crate) async fn create_closed(kube: &Kube, mut record: NodeDrain, digest: &Digest) -> Result<NodeDrain, Failure> {
    record.annotations_mut().insert(names::DIGEST.to_owned(), json!(digest).to_string());
    record.labels_mut().insert(names::FINISHED.to_owned(), "true".to_owned());
    create(kube, &record).await
}

/// Adds a notice to the record as it now stands. Returns `None` if the record is no longer open.
pub(crate) async fn add_notice(kube: &Kube, record: &RecordRef, notice: &Notice) -> Result<Option<NodeDrain>, Failure> {
    let (api, name) = (kube.all::<NodeDrain>(), &record.name);
    again_on_conflict(|| async {
        let live =
            kube.get(&api, name).await?.filter(|live| live.uid().as_ref() == Some(&record.uid) && live.is_open());
        let Some(mut live) = live else { return Ok(None) };
        if !notice::merge(&mut live.spec.notices, notice.clone()) {
            return Ok(Some(live));
        }
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version()}, "spec": {"notices": live.spec.notices}});
        kube.write(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(Some)
    })
    .await
}

/// Writes the fields that differ from any status that the record may hold. The fence is an operator's, and is never
/// touched. Server-side apply would not do: it cannot remove a field that an earlier release or a command has patched in.
pub(crate) async fn write_status(
    kube: &Kube,
    (name, uid): NameAndUid<'_>,
    from: &[Arc<Status>],
    to: &Status,
) -> Result<(), Failure> {
    let (new, mut changes) = (json!(to), Map::new());
    for old in from.iter().map(|old| json!(old)) {
        let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for key in keys.filter(|key| *key != "fence" && old[key] != new[key]) {
            remove_what_has_gone(changes.entry(key).or_insert_with(|| new[key].clone()), &old[key]);
        }
    }
    if changes.is_empty() {
        return Ok(());
    }
    patch_status(kube, (name, uid), changes.into()).await
}

pub(crate) async fn write_workloads(
    kube: &Kube,
    record: NameAndUid<'_>,
    workloads: &[WorkloadEntry],
) -> Result<(), Failure> {
    patch_status(kube, record, json!({"workloads": workloads})).await
}

async fn patch_status(kube: &Kube, (name, uid): NameAndUid<'_>, changes: Value) -> Result<(), Failure> {
    let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": changes}));
    let api = kube.all::<PartialObjectMeta<NodeDrain>>();
    kube.write(api.patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
}

/// Adds a null for each nested field that only `old` has. A merge patch keeps the fields that it does not name, so a
/// new turn would otherwise inherit the `endedAt` of the last one.
fn remove_what_has_gone(patch: &mut Value, old: &Value) {
    if let (Some(patch), Some(old)) = (patch.as_object_mut(), old.as_object()) {
        for (key, old) in old {
            remove_what_has_gone(patch.entry(key).or_insert(Value::Null), old);
        }
    }
}

/// Writes the digest and the finished label, which takes a record out of the open ones.
pub(crate) async fn label_as_finished(
    kube: &Kube,
    record: NameAndUid<'_>,
    digest: &Digest,
    turn: Option<&Turn>,
) -> Result<(), Failure> {
    let mut annotations = json!({names::DIGEST: json!(digest).to_string()});
    if let Some(turn) = turn.filter(|turn| turn.is_running()) {
        annotations[names::TURN] = json!(json!(turn).to_string());
    }
    patch_metadata(kube, record, json!({"labels": {names::FINISHED: "true"}, "annotations": annotations})).await
}

/// Ends a turn that has outlasted its record. The queue goes by the annotation, so a person who may not write the
/// status can end one too.
pub async fn end_turn(kube: &Kube, (name, uid): (&str, &str), at: Timestamp) -> Result<(), Failure> {
    match patch_status(kube, (name, uid), json!({"turn": {"endedAt": at}})).await {
        Err(failure) if !failure.is_forbidden_by_rbac() => Err(failure),
        _ => patch_metadata(kube, (name, uid), json!({"annotations": {names::TURN: null}})).await,
    }
}

async fn patch_metadata(kube: &Kube, (name, uid): NameAndUid<'_>, mut metadata: Value) -> Result<(), Failure> {
    metadata["uid"] = json!(uid);
    let (api, patch) = (kube.all::<NodeDrain>(), Patch::Merge(json!({"metadata": metadata})));
    kube.write(api.patch_metadata(name, &PatchParams::default(), &patch)).await.map(drop)
}

/// The label comes last, so that a record whose closing is cut short stays where the next leader finds it.
pub(crate) async fn finish(
    kube: &Kube,
    record: NameAndUid<'_>,
    from: &[Arc<Status>],
    to: &Status,
    digest: &Digest,
) -> Result<(), Failure> {
    write_status(kube, record, from, to).await?;
    label_as_finished(kube, record, digest, to.turn.as_ref()).await
}

/// Closes an open record from outside the controller, with a `note` at the end of its message.
pub async fn close(kube: &Kube, record: &NodeDrain, ending: Ending, note: String) -> Result<(), Failure> {
    let (written, now) = (record.status.clone().unwrap_or_default(), Kube::now());
    let status = ledger::ended_with(written.clone(), ending, Some(note), now);
    let receipts = receipts::of_cancelled(&record.spec.notices);
    let digest = Digest::new(&record.spec.node_name, receipts, &status, record.spec.dry_run, now);
    finish(kube, (&record.name_any(), &record.uid().unwrap_or_default()), &[Arc::new(written)], &status, &digest).await
}

/// Leaves a closed record in place of a deleted one, so that its notices stay cancelled. It has the digest from the
/// start, by which any leader knows that it is no drain.
pub(crate) async fn leave_tombstone(
    kube: &Kube,
    mut tombstone: NodeDrain,
    status: &Status,
    digest: &Digest,
) -> Result<ClosedRecord, Failure> {
    tombstone.annotations_mut().insert(names::DIGEST.to_owned(), json!(digest).to_string());
    let tombstone = create(kube, &tombstone).await?;
    let (closed, written) = (closed(&tombstone), Arc::new(tombstone.status.unwrap_or_default()));
    let status = if written.is_final() { &written } else { status };
    finish(kube, (&closed.name, &closed.uid), std::slice::from_ref(&written), status, &closed.digest).await?;
    Ok(closed)
}

pub async fn delete(kube: &Kube, (name, uid): (&str, &str)) -> Result<(), Failure> {
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    kube.write(kube.all::<NodeDrain>().delete(name, &params)).await.map(drop)
}
