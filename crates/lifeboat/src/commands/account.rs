//! The service account that the controller runs as, and what it may do.

use anyhow::Context;
use k8s_openapi::api::{apps::v1::Deployment, authorization::v1::SubjectAccessReview};
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
};
use lifeboat_api::names;
use lifeboat_cluster::kube::Kube;
use serde_json::json;

/// A live installation sorts before a dry run beside it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub is_dry_run: bool,
    pub namespace: String,
    pub name: String,
}

/// A group, a resource, a verb, a namespace and a name. The last two are empty for any.
pub type Right<'a> = (&'a str, &'a str, &'a str, &'a str, &'a str);

impl Account {
    pub async fn find(kube: &Kube) -> anyhow::Result<Self> {
        let of = |found: Deployment| {
            let (namespace, pod) = (found.namespace()?, found.spec?.template.spec?);
            let is_dry_run = pod.containers.iter().flat_map(|it| it.args.iter().flatten()).any(|it| it == "--dry-run");
            Some(Self { is_dry_run, namespace, name: pod.service_account_name? })
        };
        let accounts = kube.list(&kube.all(), ListParams::default().labels(names::CONTROLLER), of).await?;
        accounts.into_iter().min().context("no Lifeboat Deployment")
    }

    pub async fn may(&self, kube: &Kube, (group, path, verb, namespace, name): Right<'_>) -> anyhow::Result<bool> {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = json!({
            "group": group, "resource": resource, "subresource": subresource, "verb": verb, "namespace": namespace, "name": name,
        });
        let user = format!("system:serviceaccount:{}:{}", self.namespace, self.name);
        let groups =
            ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{}", self.namespace)];
        let spec = json!({"user": user, "groups": groups, "resourceAttributes": attributes});
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec}))?;
        Ok(kube.write(kube.all().create(&PostParams::default(), &review)).await?.status.is_some_and(|it| it.allowed))
    }
}
