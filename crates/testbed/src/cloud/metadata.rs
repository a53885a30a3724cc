//! One machine's metadata service, as EC2, Compute Engine and Azure each have one. A test raises and withdraws notices at will.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    NAMESPACE, Testbed,
    api::text,
    control_plane,
    fleet::Platform,
    manifests::{With, pod},
    process::Process,
    server::{Calls, Clock, Request, Server},
    until,
};

/// Helm's flags for a testbed that is to have agents.
pub const ENABLED: &[&str] = &["--set=agent.enabled=true"];
pub const REPORTS: &str = "/apis/lifeboat.sh/v1alpha1/agentreports";
pub const TOKEN: &str = "metadata-token-for-the-testbed";
pub const SPOT: &str = "/latest/meta-data/spot/instance-action";
pub const PREEMPTED: &str = "/computeMetadata/v1/instance/preempted";
pub const EVENTS: &str = "/metadata/scheduledevents";
const NAME: &str = "aks-spot-vmss_3";

pub struct Metadata {
    pub server: Server,
    /// Each path is an action.
    pub calls: Calls,
    pub clock: Clock,
    platform: Platform,
    answers: Arc<Mutex<HashMap<String, String>>>,
}

impl Metadata {
    pub async fn start(platform: Platform) -> Result<Self> {
        Self::listen("127.0.0.1", platform).await
    }

    pub async fn listen(address: &str, platform: Platform) -> Result<Self> {
        let quiet = match platform {
            Platform::Ec2 => vec![("/latest/meta-data/events/maintenance/scheduled", "[]")],
            Platform::Gce => vec![
                (PREEMPTED, "FALSE"),
                ("/computeMetadata/v1/instance/maintenance-event", "NONE"),
                ("/computeMetadata/v1/instance/upcoming-maintenance", "NONE"),
            ],
            _ => vec![(EVENTS, r#"{"DocumentIncarnation":1,"Events":[]}"#), ("/metadata/instance/compute/name", NAME)],
        };
        let answers = Arc::new(Mutex::new(quiet.into_iter().map(|(path, body)| (path.into(), body.into())).collect()));
        let (calls, clock) = (Calls::default(), Clock::default());
        let shared = (calls.clone(), answers.clone());
        let server = Server::listen(address, clock.clone(), move |request| answer(shared.clone(), request)).await?;
        Ok(Self { server, calls, clock, platform, answers })
    }

    /// With `None`, the path is not found.
    pub fn set(&self, path: &str, body: Option<&str>) {
        match body {
            Some(body) => self.answers.lock().insert(path.to_owned(), body.to_owned()),
            None => self.answers.lock().remove(path),
        };
    }

    /// Announces that the machine is taken back at this time. Compute Engine does not say when.
    pub fn interrupt(&self, at: Timestamp) {
        let at = self.clock.at(at);
        let event = |machine: &str, kind: &str| {
            let date = at.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
            json!({"EventId": machine, "EventType": kind, "Resources": [machine], "EventStatus": "Scheduled", "NotBefore": date})
        };
        let (path, body) = match self.platform {
            Platform::Ec2 => (SPOT, json!({"action": "terminate", "time": format!("{at:.0}")}).to_string()),
            Platform::Gce => (PREEMPTED, "TRUE".to_owned()),
            _ => (
                EVENTS,
                json!({"DocumentIncarnation": 2, "Events": [event("another", "Terminate"), event(NAME, "Preempt")]})
                    .to_string(),
            ),
        };
        self.set(path, Some(&body));
    }
}

async fn answer(
    (calls, answers): (Calls, Arc<Mutex<HashMap<String, String>>>),
    request: Request,
) -> (StatusCode, String) {
    let path = request.uri.path();
    if calls.enter(path).await.is_some() {
        return (StatusCode::SERVICE_UNAVAILABLE, String::new());
    }
    let refusal = match path.split('/').nth(1).unwrap_or_default() {
        "latest"
            if path == "/latest/api/token" && !request.header("x-aws-ec2-metadata-token-ttl-seconds").is_empty() =>
        {
            return (StatusCode::OK, TOKEN.to_owned());
        }
        "latest" => (request.header("x-aws-ec2-metadata-token") != TOKEN).then_some(StatusCode::UNAUTHORIZED),
        "computeMetadata" => (request.header("metadata-flavor") != "Google").then_some(StatusCode::FORBIDDEN),
        _ => (request.header("metadata") != "true").then_some(StatusCode::BAD_REQUEST),
    };
    match (refusal, answers.lock().get(path)) {
        (None, Some(body)) => (StatusCode::OK, body.clone()),
        (status, _) => (status.unwrap_or(StatusCode::NOT_FOUND), String::new()),
    }
}

impl Testbed {
    /// A kubeconfig with the token that the kubelet would give to the agent's pod on this node.
    pub async fn agents_kubeconfig(&self, node: &str) -> Result<String> {
        let name = format!("agent-{node}-{}", fastrand::u32(..));
        let spec = json!({"serviceAccountName": "lifeboat-agent"});
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": self.node(node).await?["metadata"]["uid"]});
        // As a mirror pod it stays where it is, as a DaemonSet's does, and needs no controller.
        let metadata = json!({"namespace": NAMESPACE, "ownerReferences": [owner], "annotations": {"kubernetes.io/config.mirror": "1"}});
        let open = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
        self.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), open).await?;
        let holder = pod(&name, node).with_spec(spec).with(json!({"metadata": metadata}));
        until("the pod is admitted", async || self.apply(holder.clone()).await.is_ok()).await?;
        let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}});
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/lifeboat-agent/token");
        let issued = crate::eventually("a token is issued", 30, async || self.post(&path, &request).await.ok()).await?;
        let server = format!("https://127.0.0.1:{}", self.plane.port);
        self.plane.write(&name, control_plane::kubeconfig(&name, &server, text(&issued["status"]["token"])).to_string())
    }

    /// Starts the node's agent, and waits until it has read its machine's service.
    pub async fn agent(&self, node: &str, metadata: &Metadata, flags: &[&str]) -> Result<Process> {
        let kubeconfig = self.agents_kubeconfig(node).await?;
        let mut command = self.command(&["agent", "--node-name", node, "--metadata-endpoint", &metadata.server.url]);
        command.args(flags).env("KUBECONFIG", &kubeconfig).env("MALLOC_ARENA_MAX", "1");
        let agent = Process::start(&mut command, &Path::new(&kubeconfig).with_extension("log"))?;
        let is_there =
            async || self.get(&format!("{REPORTS}/{node}")).await.is_ok_and(|it| it["spec"]["stopped"].is_null());
        let has_reported = async || agent.log().contains("started") && is_there().await;
        until("the agent has reported", has_reported).await.with_context(|| agent.log())?;
        Ok(agent)
    }
}
