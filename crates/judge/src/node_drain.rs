//! Reads a NodeDrain from its JSON, as any client of the API server would.

use serde_json::Value;

use crate::{
    history::{Cost, Entry, Record},
    time::{SECOND, Span, Time},
};

impl Record {
    /// `time` turns a timestamp in RFC 3339 into the history's time.
    pub fn read(object: &Value, node: usize, time: impl Fn(&str) -> Option<Time>) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let costs = items(&status["workloads"]).map(|entry| Cost::read(entry, &time)).collect();
        let time = |value: &Value| value.as_str().and_then(&time);
        Self {
            name: text(&metadata["name"]),
            node,
            notices: items(&object["spec"]["notices"]).map(|it| format!("{} of {}", it["id"], it["time"])).collect(),
            created_at: time(&metadata["creationTimestamp"]).unwrap_or_default(),
            started_at: time(&status["startedAt"]),
            ended_at: time(&status["finishedAt"]),
            is_labelled_finished: metadata["labels"]["lifeboat.sh/finished"] == "true",
            deleted_at: None,
            is_tombstone: status["ending"] == "Deleted",
            is_the_guards: items(&object["spec"]["notices"]).any(|notice| notice["source"] == "guard"),
            entries: items(&status["pods"]).map(Entry::read).collect(),
            costs,
        }
    }
}

impl Cost {
    /// Reads one item of a NodeDrain's `status.workloads`.
    pub fn read(entry: &Value, time: impl Fn(&str) -> Option<Time>) -> Self {
        let time = |value: &Value| value.as_str().and_then(&time).unwrap_or_default();
        let spans = |key| items(&entry[key]).map(|it| Span::new(time(&it["from"]), time(&it["to"]))).collect();
        Self {
            workload: text(&entry["workload"]).rsplit('/').next().unwrap_or_default().to_owned(),
            outcome: text(&entry["outcome"]),
            span: Span::new(time(&entry["since"]), time(&entry["seenUntil"])),
            is_done: entry["done"] == true,
            outages: spans("outages"),
            unseen: spans("unseen"),
        }
    }
}

impl Entry {
    /// Reads one item of a NodeDrain's `status.pods`.
    pub fn read(entry: &Value) -> Self {
        let code = |container: &Value| (text(&container["name"]), container["exitCode"].as_i64().unwrap_or(0));
        Self {
            uid: text(&entry["uid"]),
            outcome: text(&entry["outcome"]),
            code: text(&entry["reasonCode"]),
            reason: text(&entry["reason"]),
            grace_given: entry["graceGiven"].as_i64().map(|seconds| seconds * SECOND),
            exit_codes: entry.get("finalState").map(|state| items(&state["containers"]).map(code).collect()),
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
