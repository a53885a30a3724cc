use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{PodReadinessGate, PodSpec, ResourceRequirements, Toleration},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use lifeboat_api::names;
use lifeboat_core::{
    model::{
        containers::FinalState,
        pod::{PodView, Termination},
        pod_entry::PodAction,
        pod_notice::PodNotice,
        workload::ReadyPod,
    },
    util::{
        text,
        time::{Shift, SignedDuration, Timestamp, parse_duration, secs},
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    ancestry::{self, Ancestry},
    container::{ContainerOutcome, ContainerStatus},
    resources::Demands,
};

/// The reason on the `DisruptionTarget` condition of a pod that Lifeboat deletes.
pub const OVERRIDE_REASON: &str = "DeletionByLifeboat";

const AUTOSCALER_HOLD: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const INLINE_DISKS: [&str; 9] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
pub struct Pod {
    #[serde(deserialize_with = "super::slim")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: SlimPodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimPodSpec {
    node_name: String,
    termination_grace_period_seconds: Option<i64>,
    priority_class_name: String,
    restart_policy: String,
    tolerations: Vec<Toleration>,
    /// Kubernetes 1.35 calls it `workloadRef`.
    #[serde(alias = "workloadRef")]
    scheduling_group: Option<BTreeMap<String, String>>,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Option<ResourceRequirements>,
    overhead: Option<BTreeMap<String, Quantity>>,
    readiness_gates: Vec<PodReadinessGate>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<ClaimSource>,
    #[serde(flatten)]
    other: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Option<ResourceRequirements>,
    restart_policy: Option<String>,
    lifecycle: Option<Lifecycle>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<IgnoredAny>,
}

/// A pod with its whole spec, which only `check` needs.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
pub(crate) struct WholePod {
    #[serde(deserialize_with = "super::slim")]
    metadata: ObjectMeta,
    spec: Box<RawValue>,
    #[serde(default)]
    status: PodStatus,
}

impl WholePod {
    pub fn split(self) -> serde_json::Result<(Pod, PodSpec)> {
        let pod = Pod { metadata: self.metadata, spec: serde_json::from_str(self.spec.get())?, status: self.status };
        Ok((pod, serde_json::from_str(self.spec.get())?))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    reason: String,
    #[serde(deserialize_with = "super::lenient_time")]
    start_time: Option<Timestamp>,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    #[serde(deserialize_with = "super::lenient_time")]
    last_transition_time: Option<Timestamp>,
}

impl kube::api::Evict for Pod {}

impl Pod {
    pub const TEMPLATE_HASH: &str = ancestry::TEMPLATE_HASH;
    pub const KARPENTER_HOLD: &str = "karpenter.sh/do-not-disrupt";
    pub const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";

    pub fn node_name(&self) -> &str {
        &self.spec.node_name
    }

    pub fn is_serving(&self) -> bool {
        self.condition("Ready").is_some() && self.metadata.deletion_timestamp.is_none() && self.shut_gate().is_none()
    }

    /// A readiness gate that is not true. The kubelet takes a moment to mark such a pod as not Ready.
    fn shut_gate(&self) -> Option<&str> {
        self.spec.readiness_gates.iter().map(|gate| &*gate.condition_type).find(|gate| self.condition(gate).is_none())
    }

    /// `None` unless it serves.
    pub(crate) fn as_ready(&self) -> Option<ReadyPod> {
        let ready = self.condition("Ready").filter(|_| self.is_serving())?;
        Some(ReadyPod {
            name: self.name_any(),
            node: self.spec.node_name.clone(),
            since: ready.last_transition_time,
            has_gate: !self.spec.readiness_gates.is_empty(),
            is_leaving: self.labels().contains_key(names::GUARDED),
        })
    }

    /// From getting its node to being Ready. Both times are whole seconds, so it is rounded up.
    pub(crate) fn started_in(&self) -> Option<SignedDuration> {
        let scheduled = self.condition("PodScheduled").and_then(|it| it.last_transition_time);
        let began = scheduled.or(self.status.start_time)?;
        Some(self.condition("Ready")?.last_transition_time?.duration_since(began).max(secs(0)) + secs(1))
    }

    /// Why a pod that is on its way up does not serve yet.
    pub(crate) fn waits_for(&self) -> Option<String> {
        let is_leaving = self.metadata.deletion_timestamp.is_some() || self.withdrawal().is_some();
        if self.is_serving() || is_leaving || self.is_finished() {
            return None;
        }

        let waiting = self.status.container_statuses.iter().find_map(|status| status.state.waiting.as_ref());
        let why = match (self.unscheduled(), waiting) {
            (Some(condition), _) => format!("cannot be scheduled: {}", condition.message),
            (None, Some(state)) => format!("is not Ready: {}", state.reason),
            (None, None) => self
                .shut_gate()
                .map_or("is not Ready yet".to_owned(), |it| format!("waits for its readiness gate {it}")),
        };
        Some(text::line(&format!("pod {} {why}", self.name_any()), 400))
    }

    /// The scheduler's message, if it has found no node for the pod.
    pub(crate) fn why_unschedulable(&self) -> Option<&str> {
        self.unscheduled().filter(|it| it.reason == "Unschedulable").map(|it| &*it.message)
    }

    fn unscheduled(&self) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.status == "False")
    }

    /// Since when all its containers have been running, if they are.
    pub(crate) fn all_running_since(&self) -> Option<Timestamp> {
        let since = self.status.container_statuses.iter().map(|status| status.state.running.as_ref()?.started_at);
        since.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub(crate) fn demands(&self) -> Demands<'_> {
        let SlimPodSpec { containers, init_containers, resources, overhead, .. } = &self.spec;
        Demands {
            containers: containers.iter().map(|it| it.resources.as_ref()).collect(),
            init_containers: init_containers
                .iter()
                .map(|it| (it.resources.as_ref(), it.restart_policy.as_deref()))
                .collect(),
            pod: resources.as_ref(),
            overhead: overhead.as_ref(),
        }
    }

    /// The view of a pod that a drain would move.
    pub fn leaving(self) -> Option<PodView> {
        Some(self.view()).filter(|pod| !pod.stays())
    }

    pub(crate) fn ancestry(&self) -> Ancestry {
        Ancestry::of(&self.metadata, self.choice(names::REPLACE_FIRST) == Some(true))
    }

    fn choice(&self, annotation: &str) -> Option<bool> {
        self.annotations().get(annotation)?.trim().to_lowercase().parse().ok()
    }

    /// The value of an annotation that keeps autoscalers away, unless Lifeboat set it.
    pub(crate) fn users_protection(&self, key: &str) -> Option<&str> {
        let value = self.annotations().get(key)?;
        self.ancestry().note.is_none_or(|note| note.protection.get(key) != Some(value)).then_some(value)
    }

    pub fn view(&self) -> PodView {
        let annotation = |key: &str| self.annotations().get(key).map(String::as_str);
        let choice = |key| self.choice(key);
        let Ancestry { workload, controller, can_be_detached, note, is_detached, .. } = self.ancestry();
        let note = note.filter(|_| is_detached);
        let users_hold = self.users_protection(Self::KARPENTER_HOLD);
        // The leader finds the mark by its label, so without that nobody would act on it.
        let guarded = annotation(names::GUARDED).filter(|_| self.labels().contains_key(names::GUARDED));
        let guarded = guarded.map(|json| serde_json::from_str(json).unwrap_or_default());
        let is_of_a_record = workload.as_ref().is_some_and(|owner| owner.kind == "NodeDrain");
        let has_volume = |kind: &str| self.spec.volumes.iter().any(|volume| volume.other.contains_key(kind));
        let running = self.status.container_statuses.iter().filter_map(|status| status.state.running.as_ref());
        let stays_for = self.tolerations("node.kubernetes.io/unreachable", "NoExecute").map(|t| t.toleration_seconds);
        let holds = [(Self::KARPENTER_HOLD, true), (AUTOSCALER_HOLD, false)];
        let hold = holds.into_iter().find(|(key, holds)| choice(key) == Some(*holds)).map(|(key, _)| key);
        // Karpenter also takes a duration, which counts from the pod's start.
        let lasting = users_hold.and_then(|value| value.trim().parse::<SignedDuration>().ok());
        let lasting = lasting.filter(|lasting| hold.is_none() && lasting.is_positive());
        let created = self.creation_timestamp().map(|time| time.0).unwrap_or_default();

        let started = self.status.start_time.unwrap_or(created);
        let (cause, deadline) = (annotation(names::CAUSE), annotation(names::DEADLINE).map(|it| text::line(it, 64)));
        let told = (cause.is_some() || deadline.is_some())
            .then(|| PodNotice { cause: text::line(cause.unwrap_or_default(), 64), deadline });

        PodView {
            uid: self.uid().unwrap_or_default(),
            namespace: self.namespace().unwrap_or_default(),
            name: self.name_any(),
            version: self.resource_version().unwrap_or_default(),
            node: self.spec.node_name.clone(),
            labels: self.labels().iter().collect(),
            created,
            workload,
            controller,
            can_be_detached,
            detached_at: note.as_ref().map(|note| note.at),
            awaits_ready: note.as_ref().and_then(|note| note.awaits_ready),
            renewed_at: note.and_then(|note| note.renewed_at),
            protectable_from: users_hold.is_none().then_some(started),
            has_own_scale_up_delay: self.users_protection(Self::SCALE_UP_DELAY).is_some(),
            guarded,
            is_placeholder: is_of_a_record && self.labels().contains_key(names::PLACEHOLDER),
            grace: self.spec.termination_grace_period_seconds.unwrap_or(30),
            ready: self.condition("Ready").is_some() || self.withdrawal().is_some(),
            withdrawn_at: self.withdrawal().map(|it| it.last_transition_time.unwrap_or(created)),
            has_pre_stop: self
                .spec
                .containers
                .iter()
                .any(|it| it.lifecycle.as_ref().is_some_and(|it| it.pre_stop.is_some())),
            has_gate: !self.spec.readiness_gates.is_empty(),
            told: told.map(Box::new),
            unready_since: self.unready_since(),
            is_unschedulable: self.unscheduled().is_some(),
            finished: self.is_finished(),
            mirror: annotation("kubernetes.io/config.mirror").is_some(),
            node_critical: self.spec.priority_class_name == "system-node-critical",
            cluster_critical: self.spec.priority_class_name == "system-cluster-critical",
            termination: self.termination(),
            evicted_by_taint: self.metadata.deletion_timestamp.is_some()
                && self.condition("DisruptionTarget").is_some_and(|target| target.reason == "DeletionByTaintManager"),
            final_state: self.final_state(),
            running_since: running.filter_map(|state| state.started_at).max(),
            is_initializing: self.status.init_container_statuses.iter().any(|status| status.state.running.is_some()),
            finalizers: self.finalizers().to_vec(),
            claims: self
                .spec
                .volumes
                .iter()
                .filter_map(|v| Some(v.persistent_volume_claim.clone()?.claim_name))
                .collect(),
            inline_disk: INLINE_DISKS.into_iter().any(has_volume),
            local_data: has_volume("hostPath") || has_volume("emptyDir"),
            tolerates_cordon: self.tolerations("node.kubernetes.io/unschedulable", "NoSchedule").next().is_some(),
            // Kubernetes goes by the first toleration that matches.
            outwaits_unreachable: stays_for.take(1).any(|seconds| seconds.is_none_or(|seconds| seconds > 300)),
            do_not_disrupt: hold.or(lasting.map(|_| Self::KARPENTER_HOLD)),
            do_not_disrupt_until: lasting.map(|lasting| started.plus(lasting)),
            replace_first: choice(names::REPLACE_FIRST),
            move_without_proof: choice(names::MOVE_WITHOUT_PROOF),
            max_grace: annotation(names::MAX_GRACE).and_then(|value| parse_duration(value).ok()),
            finish_first: annotation(names::FINISH_FIRST).and_then(|value| parse_duration(value).ok()),
            order: annotation(names::ORDER).and_then(|value| value.trim().parse().ok()),
            annotation_problem: self.unreadable_annotation().or_else(|| self.misspelt_annotation()).map(Box::from),
            runs_once: matches!(self.spec.restart_policy.as_str(), "Never" | "OnFailure"),
        }
    }

    fn unreadable_annotation(&self) -> Option<String> {
        let is_bad =
            |key, can_read: fn(&str) -> bool| self.annotations().get(key).is_some_and(|value| !can_read(value));
        let duration =
            |key| is_bad(key, |it| parse_duration(it).is_ok()).then_some((key, "a duration, such as 90s or 2h"));
        let choice = |key| {
            (self.annotations().contains_key(key) && self.choice(key).is_none()).then_some((key, "true or false"))
        };
        let order =
            || is_bad(names::ORDER, |it| it.trim().parse::<i32>().is_ok()).then_some((names::ORDER, "a whole number"));
        let durations = [names::FINISH_FIRST, names::MAX_GRACE].into_iter().find_map(duration);
        durations
            .or_else(|| [names::REPLACE_FIRST, names::MOVE_WITHOUT_PROOF].into_iter().find_map(choice))
            .or_else(order)
            .map(|(key, takes)| format!("its annotation {key} is ignored, because its value is not {takes}"))
    }

    /// The policy's key is `finishFirst`, so people write the annotation in that way too.
    fn misspelt_annotation(&self) -> Option<String> {
        let letters = |key: &str| key.replace(['-', '_'], "").to_ascii_lowercase();
        let mut ours = self.annotations().keys().filter(|key| key.starts_with("lifeboat.sh/"));
        ours.find_map(|key| {
            let meant = names::POD_SETTINGS.into_iter().find(|meant| meant != key && letters(meant) == letters(key))?;
            Some(format!("its annotation {key} is ignored, because the name is {meant}"))
        })
    }

    fn unready_since(&self) -> Option<Timestamp> {
        self.unmet("Ready").filter(|_| self.withdrawal().is_none())?.last_transition_time
    }

    /// Its condition `Ready`, if that is false only because Lifeboat has said so.
    fn withdrawal(&self) -> Option<&PodCondition> {
        self.unmet("Ready").filter(|it| it.reason == names::WITHDRAWN_REASON && self.unmet("ContainersReady").is_none())
    }

    pub(crate) fn containers_ready_since(&self) -> Option<Timestamp> {
        self.condition("ContainersReady")?.last_transition_time
    }

    fn unmet(&self, kind: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind && condition.status != "True")
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind && condition.status == "True")
    }

    /// The scheduler places it only together with the rest of its group.
    pub(crate) fn is_in_a_group(&self) -> bool {
        self.spec.scheduling_group.is_some()
    }

    fn tolerations<'a>(&'a self, key: &'a str, effect: &'a str) -> impl Iterator<Item = &'a Toleration> {
        let fits = |field: &Option<String>, value| field.as_deref().is_none_or(|own| own.is_empty() || own == value);
        self.spec.tolerations.iter().filter(move |t| fits(&t.key, key) && fits(&t.effect, effect))
    }

    fn termination(&self) -> Option<Termination> {
        let grace = self.metadata.deletion_grace_period_seconds.unwrap_or_default();
        let disruption = self.condition("DisruptionTarget");
        let action = disruption.and_then(|condition| match condition.reason.as_str() {
            "EvictionByEvictionAPI" => Some(PodAction::Evicted),
            OVERRIDE_REASON => Some(PodAction::Overridden),
            _ => None,
        });
        // The API server's sum overflows for a grace of centuries, which would put the request before the pod.
        let deleted_at = self.metadata.deletion_timestamp.as_ref()?.0.minus(secs(grace));
        // The kubelet's last delete has no grace, and overwrites that time with its own. The condition keeps the first.
        let disrupted_at = disruption.filter(|_| grace == 0 && action.is_some()).and_then(|it| it.last_transition_time);
        let asked_at = disrupted_at.map_or(deleted_at, |at| at.min(deleted_at));
        let created = self.creation_timestamp().map(|time| time.0).unwrap_or_default();
        Some(Termination { asked_at: asked_at.max(created), grace, action })
    }

    fn final_state(&self) -> Option<FinalState> {
        let PodStatus { reason, container_statuses, init_container_statuses, .. } = &self.status;
        let containers = init_container_statuses.iter().chain(container_statuses);
        // A pod that was being deleted gets only the condition, whose reason is the same under memory or disk pressure.
        let says_shutdown =
            |it: &PodCondition| it.reason == "TerminationByKubelet" && it.message.contains("node shutdown");
        let by_shutdown = reason == "Terminated" || self.condition("DisruptionTarget").is_some_and(says_shutdown);
        let waits = containers.clone().any(|container| container.state.waiting.is_some());
        let is_final = match (self.is_finished(), waits) {
            // A pod that the kubelet refuses has a reason, and no containers.
            (true, _) if container_statuses.is_empty() => !reason.is_empty(),
            // One that stops in an init container leaves the rest waiting. So does the pod collector when it marks a pod
            // as failed, but only the kubelet takes the sandbox down.
            (true, true) => {
                init_container_statuses.iter().any(ContainerStatus::has_run)
                    && self.condition("PodReadyToStartContainers").is_none()
            }
            (true, false) => true,
            // Until a pod is on its way out, its kubelet may start a container again.
            (false, _) => {
                !waits && !container_statuses.is_empty() && (self.metadata.deletion_timestamp.is_some() || by_shutdown)
            }
        };
        if !is_final {
            return None;
        }
        let mut ends = Vec::new();
        for container in containers {
            match container.outcome() {
                ContainerOutcome::Ended(end) => ends.push(end),
                ContainerOutcome::NeverStarted => {}
                ContainerOutcome::Unknown => return None,
            }
        }
        Some(FinalState::new(ends, by_shutdown))
    }
}
