//! Pods that run `crates/testbed/nodes/workload` on the real nodes.

use serde_json::{Value, json};

use crate::manifests::{With, service};

pub const IMAGE: &str = "localhost/workload:1";
const SERVER_PORT: u16 = 8080;
const LINES_PORT: u16 = 8081;

/// A container that logs under this name, and behaves as the program's flags say.
pub fn container(name: &str, flags: &[&str]) -> Value {
    let field = |variable, path| json!({"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    json!({
        "name": name,
        "image": IMAGE,
        "args": ([&["-container", name], flags].concat()),
        "env": [field("POD_UID", "metadata.uid"), field("POD_NAME", "metadata.name")],
        "volumeMounts": [{"name": "truth", "mountPath": "/truth"}],
    })
}

pub fn with_pre_stop(container: Value, seconds: u32) -> Value {
    container.with(json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}))
}

/// A container that answers each connection with its pod's name, and is Ready once it does.
pub fn server() -> Value {
    let probe = json!({"tcpSocket": {"port": SERVER_PORT}, "periodSeconds": 2, "timeoutSeconds": 10});
    container("app", &["-serves"]).with(json!({"readinessProbe": probe}))
}

/// The same, which goes on serving until kube-proxy has stopped sending to it.
pub fn pausing_server() -> Value {
    with_pre_stop(server(), 10)
}

/// A Service for this app's servers. Port 80 answers once for each connection, and port 81 once for each line.
pub fn server_service(app: &str) -> Value {
    let port = |name, port, target| json!({"name": name, "port": port, "targetPort": target});
    service(app).with(json!({"spec": {"ports": [port("once", 80, SERVER_PORT), port("lines", 81, LINES_PORT)]}}))
}

/// Gives a pod, or a workload's pods, this container.
pub fn running(manifest: Value, container: Value) -> Value {
    manifest.with_spec(json!({
        "containers": [container],
        "volumes": [{"name": "truth", "hostPath": {"path": "/run/truth"}}],
        "automountServiceAccountToken": false,
    }))
}

/// Gives it one container, called `app`, with these flags.
pub fn app(manifest: Value, flags: &[&str]) -> Value {
    running(manifest, container("app", flags))
}
