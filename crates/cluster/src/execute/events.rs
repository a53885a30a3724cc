//! Kubernetes Events.

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Event, EventSource, ObjectReference},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    ResourceExt,
    api::{ObjectMeta, PostParams},
};
use lifeboat_api::names;
use lifeboat_core::util::time::Timestamp;
use lifeboat_engine::{About, EventReason, Severity};

use crate::{
    config::Config,
    kube::{Failure, Kube},
};

pub fn reference(about: &About, config: &Config) -> ObjectReference {
    object(match about {
        About::Node { name, uid } => ("v1", "Node", None, name.as_str(), uid.as_ref()),
        About::Pod { namespace, name, uid } => ("v1", "Pod", Some(namespace), name.as_str(), Some(uid)),
        About::Workload { namespace, workload: it } => {
            (it.api_version.as_str(), it.kind.as_str(), Some(namespace), it.name.as_str(), it.uid.as_ref())
        }
        About::OwnLease => ("coordination.k8s.io/v1", "Lease", Some(&config.namespace), config.lease_name(), None),
    })
}

pub fn object(
    (api_version, kind, namespace, name, uid): (&str, &str, Option<&String>, &str, Option<&String>),
) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.to_owned()),
        kind: Some(kind.to_owned()),
        namespace: namespace.cloned(),
        name: Some(name.to_owned()),
        uid: uid.cloned(),
        ..ObjectReference::default()
    }
}

pub async fn publish(
    kube: &Kube,
    mut about: ObjectReference,
    severity: Severity,
    reason: EventReason,
    message: &str,
    at: Timestamp,
) -> Result<(), Failure> {
    let namespace = about.namespace.clone().unwrap_or_else(|| "default".to_owned());
    // `kubectl describe` finds an object's Events by its UID.
    if let (Some("Deployment"), None, Some(name)) = (about.kind.as_deref(), &about.uid, &about.name) {
        about.uid = kube.get(&kube.within::<Deployment>(&namespace), name).await?.and_then(|found| found.uid());
    }
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("lifeboat.{:x}{:04x}", at.as_nanosecond(), fastrand::u16(..))),
            ..ObjectMeta::default()
        },
        involved_object: about,
        type_: Some(severity.to_string()),
        reason: Some(reason.to_string()),
        message: Some(message.to_owned()),
        source: Some(EventSource { component: Some(names::MANAGER.to_owned()), host: None }),
        reporting_component: Some(names::MANAGER.to_owned()),
        first_timestamp: Some(Time(at)),
        last_timestamp: Some(Time(at)),
        count: Some(1),
        ..Event::default()
    };
    kube.write(kube.within(&namespace).create(&PostParams::default(), &event)).await.map(drop)
}
