//! What makes a simulated Node or pod as large as one in a managed cluster, for the benchmark.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{fleet::condition, manifests::With};

/// A kubelet reports 50 images at most, and a node that has run for a while has that many.
const IMAGES: usize = 50;

fn image(index: usize) -> String {
    format!("registry.example.com/platform/services/component-{index}")
}

pub(crate) fn node(node: Value) -> Value {
    let labels = (0..16).map(|index| (format!("node.example.com/property-{index}"), json!("general-purpose")));
    let images = (0..IMAGES).map(|index| {
        let names = [format!("{}@sha256:{index:064x}", image(index)), format!("{}:v1.{index}.0", image(index))];
        json!({"names": names, "sizeBytes": 100_000_000 + index})
    });
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .map(|kind| condition(kind, "False", "kubelet has sufficient resources available", Timestamp::UNIX_EPOCH));
    let conditions: Vec<_> = pressures.iter().chain([&node["status"]["conditions"][0]]).cloned().collect();
    node.with(json!({
        "metadata": {
            "labels": Value::Object(labels.collect()),
            "annotations": {"csi.volume.kubernetes.io/nodeid": r#"{"disk.csi.example.com":"i-0123456789abcdef0"}"#},
        },
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": "10.0.12.34"},
                {"type": "InternalDNS", "address": "ip-10-0-12-34.example.internal"},
                {"type": "Hostname", "address": "ip-10-0-12-34.example.internal"},
            ],
            "conditions": conditions,
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": images.collect::<Vec<_>>(),
            "nodeInfo": {
                "architecture": "amd64",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.12.40-64.114.x86_64",
                "kubeletVersion": "v1.34.3",
                "machineID": "0123456789abcdef0123456789abcdef",
                "operatingSystem": "linux",
                "osImage": "Debian GNU/Linux 13 (trixie)",
            },
        },
    }))
}

/// For a pod, or a workload's template.
pub fn pod(pod: Value) -> Value {
    let labels = ["name", "instance", "component", "part-of", "version", "managed-by"]
        .map(|key| (format!("app.kubernetes.io/{key}"), json!("storefront")));
    let environment =
        (0..12).map(|index| json!({"name": format!("SETTING_{index}"), "value": "https://backend.shop.svc:8443"}));
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}});
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let access = json!([
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    pod.with_pod(json!({
        "metadata": {
            "labels": Value::Object(labels.into_iter().collect()),
            "annotations": {"checksum/config": format!("{:064x}", 1), "prometheus.io/scrape": "true"},
        },
        "spec": {
            "containers": [{
                "name": "app",
                "image": format!("{}:v1.0.0", image(0)),
                "env": environment.collect::<Vec<_>>(),
                "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
                "livenessProbe": probe,
                "readinessProbe": probe,
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [
                    {"name": "config", "mountPath": "/etc/app", "readOnly": true},
                    {"name": "access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
                ],
            }],
            "volumes": [
                {"name": "config", "configMap": {"name": "storefront"}},
                {"name": "access", "projected": {"sources": access}},
            ],
        },
    }))
}
