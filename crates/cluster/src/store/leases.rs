//! Leases that nobody holds, and that only carry an annotation: the pause, the published policy and the leader's notes.
//! Every replica already watches Leases, so they cost no further watch and no right outside Lifeboat's namespace.

use k8s_openapi::{ByteString, api::coordination::v1::Lease};
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use lifeboat_api::names;
use lifeboat_core::{model::pause::Pause, policy::MAX_POLICY_BYTES};
use lifeboat_engine::Notes;
use serde_json::{Value, json};

use crate::{
    kube::{Failure, Kube},
    objects,
};

/// Base64 takes a larger file past the limit on annotations, so such a file is published as text, under its own key.
const MOST_BASE64_BYTES: usize = MAX_POLICY_BYTES / 4 * 3;
const POLICY_TEXT: &str = "lifeboat.sh/policy-text";

/// The policy file that a leader has published on this Lease.
pub fn published_policy(lease: &objects::Lease) -> Option<Vec<u8>> {
    // The Base64 key comes first. The released leader writes only that key, and leaves the other as it was.
    match lease.annotations().get(names::POLICY) {
        Some(base64) => serde_json::from_value::<ByteString>(json!(base64)).ok().map(|file| file.0),
        None => lease.annotations().get(POLICY_TEXT).map(|text| text.clone().into_bytes()),
    }
}

/// The policy file that was published last, whether or not its leader still runs.
pub async fn last_good_policy(kube: &Kube, namespace: &str, dry_run: bool) -> Result<Option<Vec<u8>>, Failure> {
    let lease = kube.get(&kube.within::<objects::Lease>(namespace), &policy_lease_name(dry_run)).await?;
    Ok(lease.as_ref().and_then(published_policy))
}

/// The error says what is wrong with the file.
pub fn can_publish(file: &[u8]) -> Result<(), String> {
    if file.len() > MAX_POLICY_BYTES {
        return Err(format!("it is larger than {} KiB", MAX_POLICY_BYTES / 1024));
    }
    if file.len() > MOST_BASE64_BYTES {
        str::from_utf8(file).map_err(|error| format!("it cannot be read as UTF-8 text: {error}"))?;
    }
    Ok(())
}

pub(crate) async fn publish_policy(kube: &Kube, namespace: &str, dry_run: bool, file: &[u8]) -> Result<(), Failure> {
    let annotations = match file.len() <= MOST_BASE64_BYTES {
        true => json!({names::POLICY: ByteString(file.to_vec()), POLICY_TEXT: null}),
        false => json!({names::POLICY: null, POLICY_TEXT: String::from_utf8_lossy(file)}),
    };
    set_annotations(kube, (namespace, &policy_lease_name(dry_run)), annotations).await
}

fn policy_lease_name(dry_run: bool) -> String {
    format!("{}{}", if dry_run { names::DRY_RUN_LEASE } else { names::LEASE }, names::POLICY_SUFFIX)
}

/// The notes of whoever holds the Lease `leaders`.
pub async fn notes(kube: &Kube, leaders: &objects::Lease) -> Result<Notes, Failure> {
    if let Some(notes) = leaders.notes() {
        return Ok(notes);
    }
    let api = kube.within::<objects::Lease>(&leaders.namespace().unwrap_or_default());
    let lease = kube.get(&api, &(leaders.name_any() + names::NOTES_SUFFIX)).await?;
    Ok(lease.and_then(|lease| lease.notes()).unwrap_or_default())
}

pub async fn pause(kube: &Kube, namespace: &str, pause: &Pause) -> Result<(), Failure> {
    annotate(kube, (namespace, names::PAUSE_LEASE), names::PAUSE, json!(json!(pause).to_string())).await
}

pub async fn resume(kube: &Kube, namespace: &str) -> Result<(), Failure> {
    kube.write(kube.within::<Lease>(namespace).delete(names::PAUSE_LEASE, &DeleteParams::default())).await.map(drop)
}

pub(crate) async fn annotate(kube: &Kube, lease: (&str, &str), key: &str, text: Value) -> Result<(), Failure> {
    set_annotations(kube, lease, json!({key: text})).await
}

/// Creates the Lease if there is none. A null removes its key.
async fn set_annotations(kube: &Kube, (namespace, name): (&str, &str), annotations: Value) -> Result<(), Failure> {
    let (api, patch) = (kube.within::<Lease>(namespace), json!({"metadata": {"annotations": annotations}}));
    match kube.write(api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))).await {
        Err(failure) if failure.is_not_found() => {
            let stated = |(key, text): (&String, &Value)| Some((key.clone(), text.as_str()?.to_owned()));
            let annotations = annotations.as_object().map(|all| all.iter().filter_map(stated).collect());
            let metadata = ObjectMeta { name: Some(name.to_owned()), annotations, ..ObjectMeta::default() };
            kube.write(api.create(&PostParams::default(), &Lease { metadata, spec: None })).await.map(drop)
        }
        result => result.map(drop),
    }
}
