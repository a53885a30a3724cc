//! The simulated kubelets: they heartbeat, start pods, and stop them within their grace.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::{
    api::{NODES, items, text},
    fleet::{End, Fleet, NODE_LEASES, PodLife, State, condition, micro_now},
    manifests::{DEAF_SIDECAR, START_SECONDS, STOP_SECONDS, UNKILLABLE},
    pause,
};

/// A kubelet never gives a container less, whatever the grace.
const LEAST_GRACE: u64 = 2;
/// A kubelet writes its own status of a pod back this often, where someone has changed that.
const RECONCILE_EVERY: Duration = Duration::from_secs(10);
/// How often a kubelet reports a Node's status that has not changed.
const STATUS_EVERY: Duration = Duration::from_secs(300);

pub fn start(fleet: &Fleet) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(watch(fleet.clone(), "Pod", see_pod));
    tasks.spawn(watch(fleet.clone(), "Node", see_node));
    tasks.spawn(heartbeat(fleet.clone()));
    tasks.spawn(tend_pods(fleet.clone()));
    tasks
}

async fn watch(fleet: Fleet, kind: &str, see: fn(&mut State, &DynamicObject, bool)) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
    let mut events =
        watcher::watcher(Api::all_with(fleet.api.0.clone(), &resource), watcher::Config::default()).boxed();
    let mut listed = std::collections::HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object)) => see(&mut fleet.lock(), &object, false),
            Ok(Event::Delete(object)) => see(&mut fleet.lock(), &object, true),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                see(&mut fleet.lock(), &object, false);
                listed.extend(object.metadata.uid);
            }
            Ok(Event::InitDone) if kind == "Pod" => {
                let state = &mut *fleet.lock();
                let gone = state.pods.values_mut().filter(|pod| pod.gone_at.is_none() && !listed.contains(&pod.uid));
                gone.for_each(|pod| removed(pod, &mut state.forced_alive));
            }
            Ok(Event::InitDone) => {}
            Err(_) => pause(0.5).await,
        }
    }
}

fn see_node(state: &mut State, node: &DynamicObject, _deleted: bool) {
    let name = node.metadata.name.clone().unwrap_or_default();
    if node.data["spec"]["unschedulable"] == true {
        state.cordoned_at.entry(name.clone()).or_insert_with(Instant::now);
    }
    if items(&node.data["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "Unknown") {
        state.unreachable_at.entry(name).or_insert_with(Instant::now);
    }
}

fn see_pod(state: &mut State, object: &DynamicObject, deleted: bool) {
    let (metadata, status) = (&object.metadata, &object.data["status"]);
    let label = |key: &str| metadata.labels.as_ref()?.get(key).cloned();
    let seconds = |key: &str| {
        let annotation = metadata.annotations.as_ref().and_then(|annotations| annotations.get(key)?.parse().ok());
        Duration::from_secs(annotation.unwrap_or(0))
    };
    let is_annotated = |key| metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key));
    let uid = metadata.uid.clone().unwrap_or_default();
    let pod = state.pods.entry(uid.clone()).or_insert_with(|| PodLife {
        uid: uid.clone(),
        namespace: metadata.namespace.clone().unwrap_or_default(),
        name: metadata.name.clone().unwrap_or_default(),
        app: label("app").unwrap_or_default(),
        created_at: Some(Instant::now()),
        own_grace: object.data["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or_default(),
        start_after: seconds(START_SECONDS),
        stop_after: seconds(STOP_SECONDS),
        unkillable: is_annotated(UNKILLABLE),
        has_deaf_sidecar: is_annotated(DEAF_SIDECAR),
        ..PodLife::default()
    });
    pod.node = text(&object.data["spec"]["nodeName"]).to_owned();
    if !pod.node.is_empty() {
        pod.bound_at.get_or_insert_with(Instant::now);
    }
    pod.ready = items(&status["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
    let is_withdrawn = items(&status["conditions"]).iter().any(|c| c["reason"] == "WithdrawnByLifeboat");
    if is_withdrawn && !std::mem::replace(&mut pod.is_withdrawn, true) {
        pod.withdrawals.push(Instant::now());
    }
    pod.is_withdrawn = is_withdrawn;
    let is_true =
        |kind: &Value| items(&status["conditions"]).iter().any(|c| c["type"] == *kind && c["status"] == "True");
    pod.is_gated = !items(&object.data["spec"]["readinessGates"]).iter().all(|gate| is_true(&gate["conditionType"]));
    pod.has_start_time = status["startTime"].is_string();
    pod.finished = matches!(text(&status["phase"]), "Succeeded" | "Failed");
    // A test that runs a pod's command itself reports its success. No controller of Kubernetes ever does.
    pod.running &= status["phase"] != "Succeeded";
    pod.detached = label("lifeboat.sh/detached").is_some();
    if metadata.deletion_timestamp.is_some() && pod.asked_at.is_none() {
        pod.asked_at = Some(Instant::now());
        pod.grace = metadata.deletion_grace_period_seconds.map(|grace| grace as u64);
    }
    if deleted {
        removed(pod, &mut state.forced_alive);
    }
    state.unsettled.insert(uid);
}

fn removed(pod: &mut PodLife, forced_alive: &mut Vec<String>) {
    if pod.running {
        forced_alive.push(pod.name.clone());
    }
    pod.asked_at.get_or_insert_with(Instant::now);
    (pod.gone_at, pod.running, pod.ready) = (Some(Instant::now()), false, false);
}

async fn heartbeat(fleet: Fleet) {
    let (room, mut beats) = (Arc::new(Semaphore::new(32)), JoinSet::new());
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        for (name, machine) in
            fleet.lock().machines.iter_mut().filter(|(_, m)| m.kubelet_runs && m.next_heartbeat <= now)
        {
            machine.next_heartbeat = now + fleet.heartbeat;
            due.push(name.clone());
        }
        for name in due {
            let (fleet, permit) = (fleet.clone(), room.clone().acquire_owned().await);
            beats.spawn(async move {
                if fleet.lock().machines.get(&name).is_some_and(|machine| machine.kubelet_runs) {
                    let _ = fleet
                        .api
                        .patch(&format!("{NODE_LEASES}/{name}"), json!({"spec": {"renewTime": micro_now()}}))
                        .await;
                    if fleet.lifelike && fastrand::f64() < fleet.heartbeat.div_duration_f64(STATUS_EVERY) {
                        let ready = json!({"type": "Ready", "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
                        let status = json!({"status": {"conditions": [ready]}});
                        let _ = fleet.api.patch_lists(&format!("{NODES}/{name}/status"), status).await;
                    }
                }
                drop(permit);
            });
        }
        while beats.try_join_next().is_some() {}
        pause(0.1).await;
    }
}

async fn tend_pods(fleet: Fleet) {
    let (room, mut chores) = (Arc::new(Semaphore::new(16)), JoinSet::new());
    loop {
        for pod in due_pods(&mut fleet.lock()) {
            let (fleet, room) = (fleet.clone(), room.clone());
            chores.spawn(async move {
                let _permit = room.acquire().await;
                let result = if pod.asked_at.is_some() {
                    report_exit(&fleet, &pod).await
                } else {
                    report_start(&fleet, &pod).await
                };
                // Until the watch has caught up, the chore would look undone.
                drop(_permit);
                pause(if result.is_ok() { 0.1 } else { 0.5 }).await;
                let state = &mut *fleet.lock();
                if let Some(known) = state.pods.get_mut(&pod.uid) {
                    known.busy = false;
                    let (exited, started) =
                        (pod.asked_at.is_some() && result.is_ok(), known.asked_at.is_none() && result.is_ok());
                    // A gate that opened meanwhile calls for another report.
                    if exited || (started && known.is_gated == pod.is_gated) {
                        state.unsettled.remove(&pod.uid)
                    } else {
                        state.unsettled.insert(pod.uid)
                    };
                }
            });
        }
        while chores.try_join_next().is_some() {}
        pause(0.05).await;
    }
}

/// Starts and ends the processes that are due, and returns the pods to report on.
fn due_pods(state: &mut State) -> Vec<PodLife> {
    let (State { machines, pods, unsettled, .. }, mut due) = (state, Vec::new());
    unsettled.retain(|uid| {
        let Some(pod) = pods.get_mut(uid).filter(|pod| pod.gone_at.is_none()) else { return false };
        if !machines.get(&pod.node).is_some_and(|machine| machine.kubelet_runs) {
            return false;
        }
        let is_due = match pod.asked_at {
            Some(_) if pod.unkillable && pod.running => false,
            Some(asked) if pod.has_deaf_sidecar => !pod.running || asked.elapsed() >= time_to_stop(pod),
            Some(asked) => !pod.running || asked.elapsed() >= pod.stop_after.min(time_to_stop(pod)),
            None if pod.finished || ((pod.ready || pod.is_gated) && pod.running) => return false,
            None if pod.is_withdrawn => pod.withdrawals.last().is_some_and(|at| at.elapsed() >= RECONCILE_EVERY),
            None => pod.bound_at.is_some_and(|bound| bound.elapsed() >= pod.start_after),
        };
        if is_due && !pod.busy {
            if pod.asked_at.is_none() {
                (pod.started_at, pod.end) = (pod.started_at.or(Some(Timestamp::now())), None);
            } else if pod.running {
                let end = if pod.stop_after > time_to_stop(pod) { End::Killed } else { End::Clean };
                pod.end = Some((Timestamp::now(), end));
            }
            due.push(pod.clone());
            (pod.busy, pod.running) = (true, pod.asked_at.is_none());
            pod.has_run |= pod.running;
        }
        true
    });
    due
}

fn time_to_stop(pod: &PodLife) -> Duration {
    Duration::from_secs(pod.grace.unwrap_or(0).max(LEAST_GRACE))
}

fn path(pod: &PodLife) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

fn container(pod: &PodLife, name: &str, state: Value) -> Value {
    let id = (pod.has_run || state["running"].is_object()).then(|| format!("testbed://{}/{name}", pod.uid));
    let ready = state["running"].is_object();
    json!({"name": name, "image": "app", "imageID": "", "containerID": id, "ready": ready, "restartCount": 0, "state": state})
}

async fn report_status(fleet: &Fleet, pod: &PodLife, phase: &str, app: Value, sidecar: Value) -> anyhow::Result<()> {
    let is_up = if phase == "Running" { "True" } else { "False" };
    let address = format!("10.244.{}.{}", pod.uid.as_bytes()[0], pod.uid.as_bytes()[1]);
    let mut status = json!({
        "phase": phase,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [
            condition("Ready", if pod.is_gated { "False" } else { is_up }, "", Timestamp::now()),
            condition("PodReadyToStartContainers", is_up, "", Timestamp::now()),
        ],
        "containerStatuses": [container(pod, "app", app)],
        "initContainerStatuses": pod.has_deaf_sidecar.then(|| [container(pod, "sidecar", sidecar)]),
    });
    // Karpenter counts a duration in `do-not-disrupt` from this, and takes it to be endless without it.
    if let Some(started) = pod.started_at.filter(|_| !pod.has_start_time) {
        status["startTime"] = json!(format!("{started:.0}"));
    }
    fleet
        .api
        .patch_lists(&format!("{}/status", path(pod)), json!({"metadata": {"uid": pod.uid}, "status": status}))
        .await
}

async fn report_start(fleet: &Fleet, pod: &PodLife) -> anyhow::Result<()> {
    let running = json!({"running": {"startedAt": format!("{:.0}", Timestamp::now())}});
    report_status(fleet, pod, "Running", running.clone(), running).await
}

/// The codes and reasons are those of a real kubelet, as in `tests/fixtures/kubelet`.
async fn report_exit(fleet: &Fleet, pod: &PodLife) -> anyhow::Result<()> {
    let ended = |code, reason| {
        let at = pod.has_run.then(|| format!("{:.0}", Timestamp::now()));
        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": at}})
    };
    let end = pod.end.map(|(_, end)| end);
    let (code, reason) = match end {
        Some(End::Killed) => (137, "Error"),
        Some(End::Clean) => (0, "Completed"),
        Some(End::WithItsMachine) => (255, "Unknown"),
        None => (137, "ContainerStatusUnknown"),
    };
    if !pod.finished {
        let sidecar = if end == Some(End::Clean) { ended(137, "Error") } else { ended(code, reason) };
        // A sidecar's end has no bearing on the phase.
        report_status(fleet, pod, if code == 0 { "Succeeded" } else { "Failed" }, ended(code, reason), sidecar).await?;
    }
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
    fleet.api.send("DELETE", &path(pod), "application/json", &options).await.map(drop)
}
