//! Simulated machines, and the history of every pod that was bound to one.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::{
    Options,
    api::{Api, NODES, text},
    lifelike,
    manifests::{With, cluster_object},
    notices::from_now,
    process::Process,
    until,
};

pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    Ec2,
    Gce,
    Azure,
    Metal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    Stopped,
    Hibernated,
    Terminated,
}

#[derive(Clone)]
pub struct Machine {
    pub platform: Platform,
    pub instance_id: String,
    pub power: Power,
    pub started_at: Timestamp,
    pub kubelet_runs: bool,
    /// The cloud does not know it, as if it were in another account.
    pub hidden: bool,
    /// EC2 lists it only to a caller that asks for managed resources.
    pub service_managed: bool,
    /// What its cloud or BMC reports, where that is not the truth.
    pub misreported_as: Option<Power>,
    /// It has aws-node-termination-handler's tag.
    pub tagged: bool,
    /// Names its cluster tag and its Auto Scaling group.
    pub cluster: &'static str,
    /// In place of the one that its platform gives.
    pub provider_id: Option<String>,
    pub system_uuid: String,
    /// When a graceful stop of an hour was asked for.
    pub stopping_since: Option<Timestamp>,
    pub live_migrates: bool,
    /// It starts again just after the cloud reports it stopped.
    pub restarts_when_read: bool,
    pub(crate) boot: u32,
    pub(crate) next_heartbeat: Instant,
}

/// How a pod's processes ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Clean,
    Killed,
    WithItsMachine,
}

/// One pod, as the watch and its kubelet have seen it.
#[derive(Clone, Debug, Default)]
pub struct PodLife {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub app: String,
    pub node: String,
    pub ready: bool,
    pub detached: bool,
    pub is_withdrawn: bool,
    /// Each time that Lifeboat was seen to mark it as not Ready.
    pub withdrawals: Vec<Instant>,
    /// Its processes run.
    pub running: bool,
    pub created_at: Option<Instant>,
    pub asked_at: Option<Instant>,
    /// The grace of the first request.
    pub grace: Option<u64>,
    pub gone_at: Option<Instant>,
    pub own_grace: u64,
    /// These two are the kubelet's own knowledge, which no watch delays.
    pub started_at: Option<Timestamp>,
    pub end: Option<(Timestamp, End)>,
    pub(crate) finished: bool,
    pub(crate) bound_at: Option<Instant>,
    /// How long after it was bound it becomes Ready.
    pub(crate) start_after: Duration,
    pub(crate) has_start_time: bool,
    pub(crate) stop_after: Duration,
    pub(crate) unkillable: bool,
    pub(crate) has_deaf_sidecar: bool,
    /// One of its readiness gates is not True.
    pub(crate) is_gated: bool,
    pub(crate) has_run: bool,
    pub(crate) busy: bool,
}

#[derive(Default)]
pub struct State {
    pub machines: HashMap<String, Machine>,
    /// By UID.
    pub pods: HashMap<String, PodLife>,
    /// Pods that were removed from the API while their processes ran. A second copy could then start.
    pub forced_alive: Vec<String>,
    /// When each node was first seen cordoned, and first seen unreachable.
    pub cordoned_at: HashMap<String, Instant>,
    pub unreachable_at: HashMap<String, Instant>,
    /// The QEMU of each real node that has power.
    pub(crate) emulators: HashMap<String, Process>,
    /// Pods that a kubelet may have something to do for.
    pub(crate) unsettled: std::collections::HashSet<String>,
}

#[derive(Clone)]
pub struct Fleet {
    pub(crate) api: Api,
    pub(crate) heartbeat: Duration,
    pub(crate) lifelike: bool,
    state: Arc<Mutex<State>>,
}

impl Machine {
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            instance_id: new_instance_id(platform),
            power: Power::On,
            started_at: from_now(-3600),
            kubelet_runs: false,
            hidden: false,
            service_managed: false,
            misreported_as: None,
            tagged: true,
            cluster: "demo",
            provider_id: None,
            system_uuid: format!("{:08x}-0102-0304-0506-{:012x}", fastrand::u32(..), fastrand::u32(..)),
            stopping_since: None,
            live_migrates: false,
            restarts_when_read: false,
            boot: fastrand::u32(..1 << 30),
            next_heartbeat: Instant::now(),
        }
    }
}

fn new_instance_id(platform: Platform) -> String {
    let number = fastrand::u64(..1 << 62);
    if platform == Platform::Gce { number.to_string() } else { format!("i-{number:017x}") }
}

impl State {
    /// Changes a machine's power. Its kubelet stays down until it is started again.
    pub fn set_power(&mut self, node: &str, power: Power) {
        let Some(machine) = self.machines.get_mut(node) else { return };
        if power == Power::On && machine.power != Power::On {
            (machine.started_at, machine.boot) = (Timestamp::now(), machine.boot + 1);
        }
        (machine.power, machine.kubelet_runs) = (power, false);
        if matches!(power, Power::Stopped | Power::Terminated) {
            self.emulators.remove(node);
            for pod in self.pods.values_mut().filter(|pod| pod.node == node && pod.running) {
                (pod.running, pod.end) = (false, Some((Timestamp::now(), End::WithItsMachine)));
            }
        }
    }

    /// Stops a real node's processor. It keeps its power and its memory.
    pub fn freeze(&self, node: &str) -> Result<()> {
        self.emulators[node].signal("STOP")
    }

    /// Has the node's kubelet look at its pods again.
    fn unsettle(&mut self, node: &str) {
        self.unsettled.extend(self.pods.values().filter(|pod| pod.node == node).map(|pod| pod.uid.clone()));
    }

    /// A real node's power goes when its system has shut down.
    pub(crate) fn notice_shutdown(&mut self, node: &str) {
        if self.emulators.get_mut(node).is_some_and(|qemu| qemu.exit_code().is_some()) {
            self.set_power(node, Power::Stopped);
        }
    }

    /// What a cloud or a BMC would report of a machine.
    pub(crate) fn read(&mut self, node: &str) -> Option<Machine> {
        self.notice_shutdown(node);
        let machine = self.machines.get(node).filter(|machine| !machine.hidden)?.clone();
        if machine.restarts_when_read && machine.power == Power::Stopped {
            self.set_power(node, Power::On);
        }
        Some(Machine { power: machine.misreported_as.unwrap_or(machine.power), ..machine })
    }
}

impl Fleet {
    pub(crate) fn new(api: Api, options: &Options) -> Self {
        Self { api, heartbeat: options.heartbeat, lifelike: options.lifelike, state: Arc::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub async fn add_all(&self, names: &[impl AsRef<str>], platform: Platform) -> Result<()> {
        stream::iter(names)
            .map(Ok)
            .try_for_each_concurrent(16, |name| self.add(name.as_ref(), Machine::new(platform)))
            .await
    }

    pub async fn add(&self, name: &str, machine: Machine) -> Result<()> {
        self.lock().machines.insert(name.to_owned(), machine.clone());
        let own = match machine.platform {
            Platform::Ec2 => format!("aws:///us-east-1a/{}", machine.instance_id),
            Platform::Gce => format!("gce://demo-project/us-central1-a/{name}"),
            Platform::Azure => format!("azure://{}{name}", crate::cloud::azure::MACHINES),
            Platform::Metal => String::new(),
        };
        let provider_id = machine.provider_id.clone().unwrap_or(own);
        let labels =
            json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": "a"});
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        let node = cluster_object("v1", "Node", name, json!({"providerID": provider_id}))
            .with(json!({"metadata": {"labels": labels, "annotations": annotations}}));
        let node = node.with(report(&machine, machine.started_at));
        // The Lease is stamped after the Node exists. One from the second before would count as an earlier machine's.
        let lease = if self.lifelike {
            let uid = self.api.post(NODES, &lifelike::node(node)).await?["metadata"]["uid"].take();
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
            let rest = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"leaseDurationSeconds": 40}});
            new_lease(name).with(rest)
        } else {
            self.api.apply(node).await?;
            new_lease(name)
        };
        self.begin_heartbeats(name, lease).await
    }

    /// Gives a machine and a kubelet to a Node that someone else has registered. The Node keeps its size.
    pub(crate) async fn adopt(&self, node: &Value) -> Result<()> {
        let (name, size) = (text(&node["metadata"]["name"]), &node["status"]["allocatable"]);
        let machine = Machine { started_at: Timestamp::now(), ..Machine::new(Platform::Metal) };
        let mut status = report(&machine, machine.started_at)["status"].take();
        (status["capacity"], status["allocatable"]) = (size.clone(), size.clone());
        self.api.patch_lists(&format!("{NODES}/{name}/status"), json!({"status": status})).await?;
        self.lock().machines.insert(name.to_owned(), machine);
        self.begin_heartbeats(name, new_lease(name)).await
    }

    async fn begin_heartbeats(&self, name: &str, lease: Value) -> Result<()> {
        if self.api.post(NODE_LEASES, &lease).await.is_err() {
            self.api.patch(&format!("{NODE_LEASES}/{name}"), lease).await?;
        }
        let next = Instant::now() + self.heartbeat.mul_f64(fastrand::f64());
        self.change(name, |machine| (machine.kubelet_runs, machine.next_heartbeat) = (true, next));
        // The scheduler may have bound a pod to it already. An earlier machine's pods stay as that one left them.
        let state = &mut *self.lock();
        state
            .unsettled
            .extend(state.pods.values().filter(|pod| pod.node == name && !pod.has_run).map(|pod| pod.uid.clone()));
        Ok(())
    }

    /// The pods that exist now become Ready as soon as they have a node. Later ones take the time that they ask for.
    pub fn skip_start_times(&self) {
        self.lock().pods.values_mut().for_each(|pod| pod.start_after = Duration::ZERO);
    }

    pub fn change(&self, node: &str, change: impl FnOnce(&mut Machine)) {
        change(self.lock().machines.get_mut(node).expect("a known machine"));
    }

    pub fn machine(&self, node: &str) -> Machine {
        self.lock().machines[node].clone()
    }

    pub fn instance_id(&self, node: &str) -> String {
        self.machine(node).instance_id
    }

    pub fn set_power(&self, node: &str, power: Power) {
        self.lock().set_power(node, power);
    }

    /// The machine and its pods run on.
    pub fn stop_kubelet(&self, node: &str) {
        self.change(node, |machine| machine.kubelet_runs = false);
    }

    /// Powers the machine on if it is off, reports the node Ready and resumes heartbeats.
    pub async fn start_kubelet(&self, node: &str) -> Result<()> {
        self.set_power(node, Power::On);
        self.api.patch(&format!("{NODE_LEASES}/{node}"), json!({"spec": {"renewTime": micro_now()}})).await?;
        self.api.patch_lists(&format!("{NODES}/{node}/status"), report(&self.machine(node), Timestamp::now())).await?;
        self.change(node, |machine| machine.kubelet_runs = true);
        self.lock().unsettle(node);
        Ok(())
    }

    /// The operating system restarts. The cloud's launch time stays as it was.
    pub async fn reboot(&self, node: &str) -> Result<()> {
        self.change(node, |machine| machine.boot += 1);
        self.start_kubelet(node).await
    }

    /// A new machine takes the name, and has not reached its kubelet yet.
    pub fn replace_machine(&self, node: &str) {
        self.set_power(node, Power::Stopped);
        self.set_power(node, Power::On);
        self.change(node, |machine| machine.instance_id = new_instance_id(machine.platform));
    }

    pub async fn set_condition(&self, node: &str, kind: &str, status: &str, message: &str) -> Result<()> {
        let status = json!({"conditions": [condition(kind, status, message, Timestamp::now())]});
        self.api.patch_lists(&format!("{NODES}/{node}/status"), json!({"status": status})).await
    }

    /// Every pod that ever matched, gone or not.
    pub fn history(&self, matches: impl Fn(&PodLife) -> bool) -> Vec<PodLife> {
        self.lock().pods.values().filter(|pod| matches(pod)).cloned().collect()
    }

    pub fn count(&self, matches: impl Fn(&PodLife) -> bool) -> usize {
        self.lock().pods.values().filter(|pod| matches(pod)).count()
    }

    /// The oldest pod of this app.
    pub fn first(&self, app: &str) -> PodLife {
        self.history(|pod| pod.app == app).into_iter().min_by_key(|pod| pod.created_at).expect("a pod of that app")
    }

    /// How many of a node's pods have been asked to stop.
    pub fn asked_on(&self, node: &str) -> usize {
        self.count(|pod| pod.node == node && pod.asked_at.is_some())
    }

    pub async fn serving(&self, count: usize, matches: impl Fn(&PodLife) -> bool) -> Result<()> {
        let serving = |pod: &PodLife| pod.ready && pod.running && pod.asked_at.is_none() && matches(pod);
        until(&format!("{count} pods are Ready"), async || self.count(serving) >= count).await
    }

    /// Creates workloads while every other node is cordoned, and waits until they have `pods` Ready pods on `nodes`.
    pub async fn place(&self, nodes: &[&str], pods: usize, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let is_open = |node: &&Value| node["spec"]["unschedulable"] != true;
        let all = self.api.list(NODES).await?;
        let others: Vec<_> = all
            .iter()
            .filter(is_open)
            .map(|node| text(&node["metadata"]["name"]))
            .filter(|name| !nodes.contains(name))
            .collect();
        for node in &others {
            self.api.cordon(node, true).await?;
        }
        // The scheduler has a cache of its own to catch up.
        crate::pause(0.5).await;
        let began = Some(Instant::now());
        // The scheduler can miss the binding of a claim for which a pod already waits, and tries again only after 5 minutes.
        let is_storage =
            |object: &Value| object["kind"] == "PersistentVolume" || object["spec"]["volumeName"].is_string();
        let (storage, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_storage);
        self.api.apply_all(storage.clone()).await?;
        for claim in storage.iter().filter(|object| object["kind"] == "PersistentVolumeClaim") {
            let path =
                format!("/api/v1/namespaces/default/persistentvolumeclaims/{}", text(&claim["metadata"]["name"]));
            crate::until("the claim is bound", async || {
                self.api.get(&path).await.is_ok_and(|it| it["status"]["phase"] == "Bound")
            })
            .await?;
        }
        self.api.apply_all(objects).await?;
        self.serving(pods, |pod| nodes.contains(&&*pod.node) && pod.created_at >= began).await?;
        for node in others {
            self.api.cordon(node, false).await?;
        }
        Ok(())
    }
}

fn new_lease(node: &str) -> Value {
    json!({"metadata": {"name": node}, "spec": {"holderIdentity": node, "renewTime": micro_now()}})
}

pub(crate) fn micro_now() -> String {
    format!("{:.6}", Timestamp::now())
}

pub(crate) fn condition(kind: &str, status: &str, message: &str, since: Timestamp) -> Value {
    json!({"type": kind, "status": status, "reason": "Testbed", "message": message, "lastTransitionTime": format!("{since:.0}")})
}

fn report(machine: &Machine, ready_since: Timestamp) -> Value {
    let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "250"});
    let gke = (machine.platform == Platform::Gce)
        .then(|| json!({"container.googleapis.com/instance_id": machine.instance_id}));
    json!({
        "metadata": {"annotations": gke.unwrap_or(json!({}))},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"bootID": format!("boot-{}", machine.boot), "systemUUID": machine.system_uuid},
            "conditions": [condition("Ready", "True", "kubelet is posting ready status", ready_since)],
        },
    })
}
