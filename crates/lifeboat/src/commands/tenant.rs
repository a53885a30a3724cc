//! What `report` and `explain` can tell someone who has rights in one namespace only. Records name the pods of every
//! namespace, so such a user may not read them. Lifeboat's Events in their own namespace tell of the same.

use anyhow::Context;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use lifeboat_api::names;
use lifeboat_cluster::kube::{Failure, Kube};
use lifeboat_core::util::time::{Timestamp, to_second};
use serde::Serialize;
use serde_json::json;

use crate::{
    cli::{Format, NamespaceArgs},
    terminal::{STRONG, paint, plain, say, say_json, wrap},
};

#[derive(Serialize)]
pub struct EventRow {
    pub time: Timestamp,
    pub reason: String,
    /// The name of the pod or the workload that it is about.
    pub object: String,
    pub message: String,
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(Failure::is_forbidden_by_rbac)
}

/// The one that was asked for, or else the kubeconfig's.
pub fn namespace(kube: &Kube, scope: &NamespaceArgs) -> String {
    scope.namespace.clone().unwrap_or_else(|| kube.client().default_namespace().to_owned())
}

pub fn cannot_read(namespace: &str) -> String {
    format!("you may read neither the whole cluster nor the namespace {namespace:?}; name your own with --namespace")
}

/// The oldest comes first.
pub async fn events(kube: &Kube, namespace: &str, keep: impl Fn(&EventRow) -> bool) -> anyhow::Result<Vec<EventRow>> {
    let row = |event: Event| {
        let (time, object) = (event.last_timestamp?.0, event.involved_object.name?);
        Some(EventRow { time, reason: event.reason?, object, message: event.message? }).filter(&keep)
    };
    let ours = ListParams::default().fields(&format!("source={}", names::MANAGER));
    let mut rows = kube.list(&kube.within(namespace), ours, row).await.with_context(|| cannot_read(namespace))?;
    rows.sort_by_key(|row| row.time);
    Ok(rows)
}

pub fn show(namespace: &str, events: &[EventRow], if_none: &str, format: Format) {
    let limit = format!(
        "You may not read Lifeboat's records, so this comes from its Events in the namespace {namespace}. Kubernetes keeps \
         those for about an hour, and they do not say what Lifeboat could not see."
    );
    if format == Format::Json {
        return say_json(&json!({"namespace": namespace, "events": events, "limit": limit}));
    }
    for EventRow { time, reason, object, message } in events {
        say(format!("{} {} {}", to_second(*time), paint(STRONG, plain(reason)), plain(object)));
        say(wrap(2, &plain(message)));
    }
    say(format!("{}\n{}", if events.is_empty() { if_none } else { "" }, wrap(0, &plain(&limit))));
}
