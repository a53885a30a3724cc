//! The PodHolder resource, which owns a pod while its replacement starts.

use serde_json::{Value, json};

use crate::names;

/// A budget that covers a held pod asks its owner for a scale, so a holder has one, which is always 0.
pub fn crd() -> Value {
    let schema = json!({
        "description": "Owns one pod while its replacement starts. Deleting it gives the pod back.",
        "type": "object",
        "properties": {
            "spec": {"type": "object", "properties": {"replicas": {"type": "integer", "minimum": 0, "maximum": 0}}},
            "status": {"type": "object", "properties": {"replicas": {"type": "integer"}}},
        },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podholders.lifeboat.sh"},
        "spec": {
            "group": "lifeboat.sh",
            "scope": "Namespaced",
            "names": {"kind": names::HOLDER_KIND, "plural": "podholders", "singular": "podholder"},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}},
                "additionalPrinterColumns": [
                    {"name": "Pod", "type": "string", "jsonPath": ".metadata.ownerReferences[0].name"},
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                ],
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
