//! All that a release stored opens whole in this build.
//!
//! The files at the top of `tests/fixtures/released` are from commit 003c0a2, and those in `eb706ce` from that commit.

pub mod cluster;

use lifeboat_api::NodeDrain;
use lifeboat_cluster::{
    objects::{Lease, Pod, ReplicaReport},
    store::leases::published_policy,
};
use lifeboat_core::{
    model::{marks::Marks, pause::Pause, pod::GuardMark, receipts::Digest, turn::Turn},
    policy::Policy,
    proof::binding::Bindings,
};

use lifeboat_provider::device::Inventory;
use serde::{Serialize, de::DeserializeOwned};

use crate::prelude::*;

const FIRST_RECORDS: [&str; 6] = ["cancelled", "fenced", "in-mid-drain", "scheduled", "silent", "terminated"];

pub fn stored(name: &str) -> Value {
    serde_json::from_str(&notices::sample(&format!("released/{name}"))).expect("fixtures are JSON")
}

fn stored_objects() -> impl Iterator<Item = Value> {
    let records = FIRST_RECORDS.into_iter().map(|name| stored(&format!("record-{name}")));
    let marks = stored("marks-in-mid-drain");
    let clusters = cluster::ALL.into_iter().flat_map(|name| items(&cluster::captured(name)["objects"]).to_vec());
    let marked =
        ["node", "pod"].map(|kind| json!({"metadata": {"annotations": marks[kind]["metadata"]["annotations"]}}));
    records.chain(marked).chain(clusters)
}

pub fn stored_records() -> impl Iterator<Item = Value> {
    stored_objects().filter(|object| object["kind"] == "NodeDrain")
}

/// Each object that has the annotation `lifeboat.sh/NAME`, with the annotation's text.
fn annotated(name: &str) -> Vec<(Value, String)> {
    let key = format!("lifeboat.sh/{name}");
    let with_text = |object: Value| {
        let annotation = object["metadata"]["annotations"][&key].as_str()?.to_owned();
        Some((object, annotation))
    };
    let found: Vec<_> = stored_objects().filter_map(with_text).collect();
    assert!(!found.is_empty(), "no fixture has {key}");
    found
}

/// What this build keeps of an annotation's JSON.
fn reopened<T: DeserializeOwned + Serialize>(annotation: &str) -> Result<Value> {
    Ok(json!(serde_json::from_str::<T>(annotation)?))
}

/// This build may add keys of its own, but it loses and changes none.
#[track_caller]
fn assert_keeps(kept: Value, stored: Value) {
    assert_eq!(kept.clone().with(stored), kept);
}

fn opens_whole<T: DeserializeOwned + Serialize>(name: &str) -> Result<()> {
    for (_, annotation) in annotated(name) {
        assert_keeps(reopened::<T>(&annotation)?, serde_json::from_str(&annotation)?);
    }
    Ok(())
}

#[test]
fn every_stored_record_opens_whole() -> Result<()> {
    for record in stored_records() {
        assert_eq!(json!(serde_json::from_value::<NodeDrain>(record.clone())?), record);
    }
    Ok(())
}

#[test]
fn a_records_digest_turn_and_author_open_whole() -> Result<()> {
    for (record, reason) in annotated("reason") {
        let by = record["metadata"]["annotations"]["lifeboat.sh/requested-by"].clone();
        assert_keeps(json!(serde_json::from_value::<NodeDrain>(record)?.author()), json!({"by": by, "reason": reason}));
    }
    opens_whole::<Digest>("digest")?;
    opens_whole::<Turn>("turn")
}

#[test]
fn a_nodes_stored_marks_open_whole() -> Result<()> {
    opens_whole::<Marks>("marks")
}

#[test]
fn the_notes_pause_bindings_and_devices_on_leases_open_whole() -> Result<()> {
    for (lease, annotation) in annotated("notes") {
        let lease: Lease = serde_json::from_value(lease)?;
        assert_keeps(json!(lease.notes()).with(json!({"guards": lease.guards()})), serde_json::from_str(&annotation)?);
    }
    opens_whole::<Pause>("pause")?;
    opens_whole::<Bindings>("bindings")?;
    opens_whole::<Inventory>("devices")
}

#[test]
fn a_replicas_report_opens_whole() -> Result<()> {
    for (_, annotation) in annotated("report") {
        let kept = reopened::<ReplicaReport>(&annotation)?;
        assert_keeps(kept, serde_json::from_str(&annotation)?);
    }
    Ok(())
}

#[test]
fn a_published_policy_is_still_valid() -> Result<()> {
    for (lease, _) in annotated("policy") {
        let file = published_policy(&serde_json::from_value::<Lease>(lease)?).expect("a policy file");
        Policy::read(file.as_slice())?;
    }
    Ok(())
}

#[test]
fn a_detached_pod_is_known_by_all_that_its_note_says() -> Result<()> {
    for (pod, annotation) in annotated("detached") {
        let pod = serde_json::from_value::<Pod>(json!({"metadata": pod["metadata"], "spec": {}}))?.view();
        let kept = json!({"at": pod.detached_at, "awaitsReady": pod.awaits_ready, "owner": pod.controller});
        let note: Value = serde_json::from_str(&annotation)?;
        if let Some(hash) = note["templateHash"].as_str() {
            let replica_set = format!("{}-{hash}", pod.workload.expect("a Deployment").name);
            assert_eq!(pod.controller.map(|it| it.name).as_ref(), Some(&replica_set));
            assert_keeps(kept.with(json!({"replicaSet": replica_set, "templateHash": hash})), note);
        } else {
            assert_keeps(kept, note);
        }
    }
    Ok(())
}

#[test]
fn a_guarded_pods_mark_opens_whole() -> Result<()> {
    opens_whole::<GuardMark>("guarded")
}

#[test]
fn a_placeholder_is_known_for_one() -> Result<()> {
    for (pod, _) in annotated("placeholder") {
        assert!(serde_json::from_value::<Pod>(pod)?.view().is_placeholder);
    }
    Ok(())
}
