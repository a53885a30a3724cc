//! Queue messages, made from the samples in `tests/fixtures`.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{manifests::With, repository};

const SAMPLE_INSTANCE: &str = "i-0123456789abcdef0";

pub fn sample(name: &str) -> String {
    let path = repository().join(format!("tests/fixtures/{name}.json"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn from_now(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

/// An AWS sample about `instance`, issued at `time`.
pub fn aws(name: &str, instance: &str, time: Timestamp) -> String {
    let body = sample(&format!("aws/{name}")).replace(SAMPLE_INSTANCE, instance);
    // Each event has an id of its own, which is how NTH tells them apart.
    let body = body.replacen(r#""id": ""#, &format!(r#""id": "{:08x}"#, fastrand::u32(..)), 1);
    let body = body.replace("2026-03-02T12:00:00.123Z", &format!("{time:.3}"));
    body.replace("2026-03-02T12:00:00Z", &format!("{time:.0}")).replace("2026-03-02T12:00:40Z", &format!("{time:.0}"))
}

pub fn spot_warning(instance: &str, seconds_left: i64) -> String {
    aws("spot-terminate", instance, from_now(seconds_left - 120))
}

pub fn terminated(instance: &str) -> String {
    aws("state-terminated", instance, Timestamp::now())
}

/// A Health event for these instances. Without a `start`, it is closed.
pub fn health(instances: &[String], updated: Timestamp, start: Option<Timestamp>) -> String {
    let date = |time: Timestamp| time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let entities: Vec<_> = instances.iter().map(|id| json!({"entityValue": id})).collect();
    let detail = json!({"affectedEntities": entities, "lastUpdatedTime": date(updated), "startTime": date(start.unwrap_or(updated))});
    parsed(if start.is_some() { "aws/health-scheduled" } else { "aws/health-closed" })
        .with(json!({"detail": detail}))
        .to_string()
}

/// A Google sample about a node's instance, for an operation that began at `begun` and was logged `later` seconds on.
pub fn gcp(name: &str, node: &str, instance: &str, begun: Timestamp, later: i64) -> Value {
    parsed(&format!("gcp/{name}")).with(json!({
        "protoPayload": {"resourceName": format!("projects/demo-project/zones/us-central1-a/instances/{node}")},
        "resource": {"labels": {"instance_id": instance}},
        "operation": {"id": format!("operation-{}-{node}", begun.as_millisecond())},
        "timestamp": begun + SignedDuration::from_secs(later),
    }))
}

fn parsed(name: &str) -> Value {
    serde_json::from_str(&sample(name)).expect("samples are JSON")
}
