//! The writes to pods and Nodes. Each pod write carries the pod's UID.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use lifeboat_api::names;
use lifeboat_core::{
    node::NodeView,
    order::Grace,
    plan::{PodStep, Refusal},
    pod::{Lineage, PodView},
    status::PodAction,
    time::Timestamp,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    client::{Failure, Kube},
    objects::{Detachment, Node, OVERRIDE_REASON, Pod},
};

/// At the last safe moment, the lesser requests get this long before the delete goes anyway.
const COURTESY: Duration = Duration::from_secs(1);
/// Past the API server's own 34 s. An eviction that is cut short may have charged its budget, which then stays shut
/// for two minutes. An override does not wait for it.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(35);

/// What is needed to address one pod.
#[derive(Clone, Debug)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub lineage: Option<Lineage>,
    /// If set, a delete applies only to the pod as it was then.
    version: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Accepted {
    pub action: PodAction,
    pub grace: i64,
    pub at: Timestamp,
}

impl From<&PodView> for PodRef {
    fn from(pod: &PodView) -> Self {
        let PodView { namespace, name, uid, lineage, .. } = pod;
        Self {
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid.clone(),
            lineage: lineage.clone(),
            version: None,
        }
    }
}

impl PodRef {
    /// Ties a force to the pod as it is now, unless it has ended. Then either the force or the pod collector's mark
    /// lands, never both, and the collector's delete by name follows only its mark.
    pub async fn pin_unless_ended(&mut self, kube: &Kube) -> Result<(), Refusal> {
        let named = ListParams::default().fields(&format!("metadata.name={}", self.name));
        let this = |pod: Pod| {
            let view = pod.view();
            (view.uid == self.uid).then_some((view.finished, pod.resource_version()))
        };
        let found = kube.list(&self.api(kube), named, this).await;
        match found.map_err(|failure| Refusal::Failed(failure.to_string()))?.pop() {
            Some((true, _)) => return Err(Refusal::Failed("it has just ended".to_owned())),
            Some((false, version)) => self.version = version,
            None => {}
        }
        Ok(())
    }

    pub async fn send(&self, kube: &Kube, step: &PodStep) -> Result<Accepted, Failure> {
        match *step {
            PodStep::Evict { grace, .. } => self.evict(kube, grace).await,
            PodStep::Override { grace, ask_first } => {
                if ask_first && let Ok(Ok(accepted)) = tokio::time::timeout(COURTESY, self.evict(kube, grace)).await {
                    return Ok(accepted);
                }
                let marked = self.mark_disrupted(kube, "its node is about to go", None);
                let _ = tokio::time::timeout(COURTESY, marked).await;
                self.delete(kube, PodAction::Overridden, grace.at(Timestamp::now())).await
            }
            PodStep::Detach => self.detach(kube).await,
            PodStep::Delete { grace } => self.delete(kube, PodAction::Deleted, grace.at(Timestamp::now())).await,
            PodStep::Force { fail_first, .. } => {
                if fail_first {
                    // A Job with a failure policy replaces no pod whose phase is still Running.
                    self.mark_disrupted(kube, "its machine is proven off", Some("Failed")).await?;
                }
                self.delete(kube, PodAction::ForceDeleted, 0).await
            }
        }
    }

    pub async fn evict(&self, kube: &Kube, grace: Grace) -> Result<Accepted, Failure> {
        let at = Timestamp::now();
        let grace = grace.at(at);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "deleteOptions": {"gracePeriodSeconds": grace, "preconditions": {"uid": self.uid}},
        });
        let (api, params) = (self.api(kube), PostParams::default());
        let call = api.create_subresource::<_, IgnoredAny>("eviction", &self.name, &params, &eviction);
        kube.write_within(EVICTION_TIMEOUT, call).await?;
        Ok(Accepted { action: PodAction::Evicted, grace, at })
    }

    async fn delete(&self, kube: &Kube, action: PodAction, grace: i64) -> Result<Accepted, Failure> {
        let at = Timestamp::now();
        let params = DeleteParams {
            grace_period_seconds: Some(u32::try_from(grace).unwrap_or(u32::MAX)),
            preconditions: Some(Preconditions { uid: Some(self.uid.clone()), resource_version: self.version.clone() }),
            ..DeleteParams::default()
        };
        kube.write(self.api(kube).delete(&self.name, &params)).await?;
        Ok(Accepted { action, grace, at })
    }

    // A patch that names another UID is refused, since the field is immutable.
    async fn mark_disrupted(&self, kube: &Kube, why: &str, phase: Option<&str>) -> Result<(), Failure> {
        let mut status = json!({"conditions": [{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": OVERRIDE_REASON,
            "message": format!("Lifeboat: {why}"),
            "lastTransitionTime": Time(Timestamp::now()),
        }]});
        if let Some(phase) = phase {
            status["phase"] = json!(phase);
        }
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.uid}, "status": status}));
        kube.write(self.api(kube).patch_status(&self.name, &PatchParams::default(), &patch)).await.map(drop)
    }

    async fn detach(&self, kube: &Kube) -> Result<Accepted, Failure> {
        let at = Timestamp::now();
        let note = self.lineage.clone().map(|lineage| json!(Detachment { lineage, at }).to_string());
        self.relabel(kube, None, note).await?;
        Ok(Accepted { action: PodAction::Detached, grace: 0, at })
    }

    /// Sets the template hash, and sets or clears the note that says how to restore it.
    pub async fn relabel(&self, kube: &Kube, hash: Option<&str>, note: Option<String>) -> Result<(), Failure> {
        let labels = json!({Pod::TEMPLATE_HASH: hash, names::DETACHED: note.as_ref().map(|_| "true")});
        let patch = json!({"metadata": {"uid": self.uid, "labels": labels, "annotations": {names::DETACHED: note}}});
        kube.write(self.api(kube).patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
    }

    fn api(&self, kube: &Kube) -> Api<Pod> {
        kube.within(&self.namespace)
    }
}

/// What a failed step means to the planner. `budget_version` is the one that it planned with.
pub fn refusal(step: &PodStep, failure: &Failure, budget_version: Option<String>) -> Refusal {
    let denied = failure.is_admission() || matches!(failure.code(), Some(400 | 403 | 422));
    match step {
        PodStep::Evict { .. } if failure.is_budget() => Refusal::Budget { version: budget_version },
        PodStep::Evict { .. } if failure.is_several_budgets() => Refusal::SeveralBudgets,
        PodStep::Evict { .. } if denied && !failure.is_forbidden_by_rbac() => Refusal::Admission(failure.to_string()),
        PodStep::Detach if denied => Refusal::CannotDetach(failure.to_string()),
        _ => Refusal::Failed(failure.to_string()),
    }
}

/// Changes a Node's marks in one patch. It conflicts if the Node has changed, since ownership follows from what it was.
pub async fn patch_marks(kube: &Kube, from: &NodeView, to: &NodeView) -> Result<Node, Failure> {
    let note = to.marks.as_ref().map(|marks| json!(marks).to_string());
    let mut patch = json!({
        "metadata": {"resourceVersion": from.version, "annotations": {names::MARKS: note}},
        "spec": {"unschedulable": to.unschedulable},
    });
    if from.excluded_from_load_balancers != to.excluded_from_load_balancers {
        let value = if to.excluded_from_load_balancers { json!(names::MANAGER) } else { Value::Null };
        patch["metadata"]["labels"] = json!({names::EXCLUDE_FROM_LOAD_BALANCERS: value});
    }
    if from.taints != to.taints {
        patch["spec"]["taints"] = json!(to.taints);
    }
    kube.write(kube.all::<Node>().patch(&from.name, &PatchParams::default(), &Patch::Merge(patch))).await
}
