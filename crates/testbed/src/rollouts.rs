//! A stand-in that leaves a Rollout as Argo's controller would. `make test-beside` runs the real one.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Testbed,
    api::text,
    eventually,
    manifests::{With, cluster_object, deployment, service},
};

pub const ROLLOUTS: &str = "/apis/argoproj.io/v1alpha1/namespaces/default/rollouts";
pub const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
const HASH: &str = "rollouts-pod-template-hash";

/// A canary Rollout, whose stable Service has its name.
pub fn rollout(name: &str, replicas: usize) -> Value {
    let canary = json!({"stableService": name, "steps": [{"setWeight": 50}, {"pause": {}}]});
    let own =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": {"strategy": {"canary": canary}}});
    deployment(name, replicas).with(own)
}

/// Defines a namespaced kind with a `scale` subresource and any fields.
pub async fn define(bed: &Testbed, group: &str, kind: &str) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    bed.apply(cluster_object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
        spec,
    ))
    .await?;
    eventually("the kind is served", 60, async || bed.list(&format!("/apis/{group}/v1alpha1/{plural}")).await.ok())
        .await
        .map(drop)
}

/// Creates the Rollout, and returns the ReplicaSet and the Service that Argo would give it.
pub async fn stand_in(bed: &Testbed, rollout: Value) -> Result<[Value; 2]> {
    if bed.list(ROLLOUTS).await.is_err() {
        define(bed, "argoproj.io", "Rollout").await?;
    }
    let settled = json!({"status": {"currentPodHash": "abc", "stableRS": "abc"}});
    let rollout = bed.post(ROLLOUTS, &settled.with(rollout)).await?;
    let (name, spec, hash) = (text(&rollout["metadata"]["name"]), &rollout["spec"], json!({HASH: "abc"}));
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": format!("{name}-abc"), "namespace": "default", "ownerReferences": [controlled_by(&rollout)]},
        "spec": {"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]},
    });
    let set =
        set.with(json!({"spec": {"selector": {"matchLabels": hash}}})).with_pod(json!({"metadata": {"labels": hash}}));
    Ok([set, service(name).with(json!({"spec": {"selector": hash}}))])
}

pub fn controlled_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true})
}
