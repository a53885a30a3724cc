//! The Kubernetes API as JSON. Tests read what is on the wire, and share no types with the product.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::eventually;

pub const RECORDS: &str = "/apis/lifeboat.sh/v1alpha1/nodedrains";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const HOLDERS: &str = "/apis/lifeboat.sh/v1alpha1/podholders";
pub const OWN_PODS: &str = "/api/v1/namespaces/lifeboat/pods";
pub const NODES: &str = "/api/v1/nodes";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<String> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body)?;
        let answer = tokio::time::timeout(Duration::from_secs(120), self.0.request_text(request)).await;
        answer?.with_context(|| format!("{method} {path}"))
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        self.send("GET", path, "application/json", &Value::Null).await
    }

    /// The sum of the API server's own series that begin with this text. A counter has none until it has counted.
    pub async fn metric(&self, series: &str) -> Result<f64> {
        let metrics = self.text("/metrics").await?;
        let values = metrics.lines().filter(|line| line.starts_with(series)).filter_map(|line| line.rsplit(' ').next());
        values.map(str::parse::<f64>).try_fold(0.0, |sum, value| Ok(sum + value?))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(path).await?)?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.send("POST", path, "application/json", body).await?)?)
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<()> {
        self.send("PATCH", path, "application/merge-patch+json", &patch).await.map(drop)
    }

    /// Merges lists, such as conditions, by their keys.
    pub async fn patch_lists(&self, path: &str, patch: Value) -> Result<()> {
        self.send("PATCH", path, "application/strategic-merge-patch+json", &patch).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send("DELETE", path, "application/json", &Value::Null).await.map(drop)
    }

    /// Creates an object.
    pub async fn apply(&self, object: Value) -> Result<()> {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
        let group = if version == "v1" { "api" } else { "apis" };
        let scope =
            object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let plural =
            kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies")).replace("sss", "sses");
        self.send("POST", &format!("/{group}/{version}{scope}/{plural}"), "application/json", &object).await.map(drop)
    }

    pub async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        stream::iter(objects).map(Ok).try_for_each_concurrent(16, |object| self.apply(object)).await
    }

    pub async fn node(&self, name: &str) -> Result<Value> {
        self.get(&format!("{NODES}/{name}")).await
    }

    pub async fn pod(&self, name: &str) -> Result<Value> {
        self.get(&format!("{PODS}/{name}")).await
    }

    /// The error has the API server's refusal.
    pub async fn evict(&self, namespace: &str, pod: &str, options: Value) -> Result<()> {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": options});
        self.post(&format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction"), &eviction).await.map(drop)
    }

    pub async fn cordon(&self, node: &str, cordoned: bool) -> Result<()> {
        self.patch(&format!("{NODES}/{node}"), json!({"spec": {"unschedulable": cordoned}})).await
    }

    /// Whether the node has a cordon, an exclusion, or a taint or a note of Lifeboat's.
    pub async fn is_marked(&self, node: &str) -> bool {
        self.node(node).await.map_or(true, |node| has_marks(&node))
    }

    /// The same, leaving out the note that the node's pods have been told of a notice.
    pub async fn is_held_back(&self, node: &str) -> bool {
        let Ok(mut node) = self.node(node).await else { return true };
        if let Some(annotations) = node["metadata"]["annotations"].as_object_mut() {
            annotations.remove("lifeboat.sh/pods-told");
        }
        has_marks(&node)
    }

    pub async fn records(&self, node: &str) -> Result<Vec<Value>> {
        self.list(&format!("{RECORDS}?fieldSelector=spec.nodeName={node}")).await
    }

    /// Waits for a record of the node to be in this phase.
    pub async fn record_in(&self, node: &str, phase: &str) -> Result<Value> {
        let find =
            async || self.records(node).await.ok()?.into_iter().find(|record| record["status"]["phase"] == phase);
        match eventually(&format!("a record of {node} is {phase}"), 120, find).await {
            Err(error) => Err(error.context(format!(
                "{:#}",
                json!(self.records(node).await?.iter().map(|r| &r["status"]).collect::<Vec<_>>())
            ))),
            found => found,
        }
    }

    /// The messages of the Events with this reason about the object of this name.
    pub async fn events(&self, object: &str, reason: &str) -> Vec<String> {
        let events =
            self.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={object},reason={reason}")).await;
        events.unwrap_or_default().iter().map(|event| text(&event["message"]).to_owned()).collect()
    }

    pub async fn event(&self, object: &str, reason: &str) -> Result<String> {
        eventually(&format!("{object} has a {reason} Event"), 120, async || self.events(object, reason).await.pop())
            .await
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_marks(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
        || node["spec"]["taints"].to_string().contains("out-of-service")
        || node["spec"]["taints"].to_string().contains("lifeboat.sh")
        || node["metadata"]["labels"].to_string().contains("exclude-from")
        || node["metadata"]["annotations"].to_string().contains("lifeboat.sh")
}
