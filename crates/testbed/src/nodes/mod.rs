//! Real nodes: a kubelet, containerd, kube-proxy and systemd in each of some emulated machines. `make test-nodes` builds
//! their disk, and runs the tests in a network namespace that has no uplink.

mod emulator;
pub mod network;
mod seed;
pub mod traffic;
pub mod truth;
pub mod workload;

use std::{collections::HashMap, ops::Deref, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::{emulator::Emulator, network::Network, truth::Truth};
use crate::{
    Options, Testbed,
    api::{NODES, items},
    eventually,
    fleet::{Machine, NODE_LEASES, Platform, PodLife},
    repository,
};

/// In seconds. Under emulation, a boot or a pod can take minutes.
pub const PATIENCE: u64 = 420;
/// What `flush` in `boot.sh` writes to the console.
const FLUSHED: &str = "testbed: flushed";

/// A testbed whose nodes are real. They are called `m1`, `m2` and so on, and the stand-in for EC2 has their power.
pub struct Cluster {
    pub truth: Truth,
    emulators: HashMap<String, Emulator>,
    bed: Testbed,
    network: Network,
}

/// A program or the archive of an image, and the name under which every node has it as an image.
pub type Image<'a> = (PathBuf, &'a str);

impl Deref for Cluster {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.bed
    }
}

impl Cluster {
    pub async fn start(nodes: usize) -> Result<Self> {
        Self::start_with(Options { real_nodes: nodes, ..Options::default() }, &[]).await
    }

    pub async fn start_with(options: Options, images: &[Image<'_>]) -> Result<Self> {
        let count = options.real_nodes;
        let network = Network::create(count)?;
        let (bed, truth, mut emulators) = (Testbed::start(options).await?, Truth::default(), HashMap::new());
        let archives = seed::archive_images(&bed, &[&[(built("workload")?, workload::IMAGE)], images].concat()).await?;
        for number in 1..=count {
            let machine = Machine::new(Platform::Ec2);
            let seed = seed::write(&bed, number, count, &machine.instance_id, &archives).await?;
            bed.fleet.lock().machines.insert(name(number), machine);
            emulators.insert(name(number), Emulator::new(&bed, number, seed, &truth).await?);
        }
        let cluster = Self { truth, emulators, bed, network };
        cluster.emulators.keys().try_for_each(|node| cluster.power_on(node))?;
        for node in cluster.emulators.keys() {
            cluster.node_is(node, "True").await?;
            // A kubelet makes its Lease up to 10 s after its Node, and a death before that takes longer to notice.
            let has_lease = async || cluster.get(&format!("{NODE_LEASES}/{node}")).await.is_ok();
            until(&format!("{node} has a Lease"), has_lease).await?;
        }
        Ok(cluster)
    }

    pub fn power_on(&self, node: &str) -> Result<()> {
        self.emulators[node].power_on(&self.bed)
    }

    /// Runs a command in the machine, whether or not it has a network.
    pub fn run_in(&self, node: &str, command: &str) -> Result<()> {
        self.emulators[node].run(command)
    }

    /// A machine that has just booted for the first time has its services' first files only in memory, and a power cut
    /// would leave them empty.
    pub async fn flush_disk(&self, node: &str) -> Result<()> {
        let flushes = || self.console_in_full(node).matches(FLUSHED).count();
        let before = flushes();
        self.run_in(node, "flush")?;
        until(&format!("{node} has flushed its disk"), async || flushes() > before).await
    }

    /// Cuts the machine off from the control plane and the other nodes, or joins it again.
    pub fn set_partitioned(&self, node: &str, partitioned: bool) -> Result<()> {
        self.network.set_attached(node, !partitioned)
    }

    /// Waits until the node's Ready condition has this status.
    pub async fn node_is(&self, node: &str, status: &str) -> Result<()> {
        let is_so = |condition: &Value| condition["type"] == "Ready" && condition["status"] == status;
        let check = async || self.node(node).await.is_ok_and(|it| items(&it["status"]["conditions"]).iter().any(is_so));
        until(&format!("{node} has Ready={status}"), check).await.with_context(|| self.console(node))
    }

    /// The last lines that the machine's kernel and services wrote.
    pub fn console(&self, node: &str) -> String {
        let log = self.console_in_full(node);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    fn console_in_full(&self, node: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.plane.path(&format!("{node}.log"))).unwrap_or_default())
            .into_owned()
    }

    /// Waits until this many pods that match are Ready, and have not been asked to stop.
    pub async fn ready(&self, count: usize, matches: impl Fn(&PodLife) -> bool) -> Result<()> {
        // Without a probe, a pod is Ready before its program can take a signal.
        let has_spoken = |pod: &PodLife| !self.truth.last_runs(&pod.uid).is_empty();
        let is_ready = |pod: &PodLife| pod.ready && pod.asked_at.is_none() && matches(pod) && has_spoken(pod);
        until(&format!("{count} pods are Ready"), async || self.fleet.count(is_ready) >= count).await
    }

    /// Creates workloads while every other node is cordoned, and waits until `node` has this many more Ready pods.
    pub async fn place(&self, node: &str, pods: usize, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let others = || self.emulators.keys().filter(|other| *other != node);
        for other in others() {
            self.cordon(other, true).await?;
        }
        // The scheduler has a cache of its own, and passes over a node until its taints are gone.
        let is_open =
            async || self.get(&format!("{NODES}/{node}")).await.is_ok_and(|it| it["spec"]["taints"].is_null());
        until(&format!("{node} has no taint"), is_open).await?;
        crate::pause(0.5).await;
        let began = Some(std::time::Instant::now());
        self.apply_all(objects).await?;
        self.ready(pods, |pod| pod.node == node && pod.created_at >= began)
            .await
            .with_context(|| self.console(node))?;
        for other in others() {
            self.cordon(other, false).await?;
        }
        Ok(())
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) -> Result<()> {
    eventually(what, PATIENCE, async || check().await.then_some(())).await
}

/// Lifeboat's image, under the name that the chart has by default.
pub fn image() -> Image<'static> {
    let released = std::env::var_os("TESTBED_IMAGE").map(PathBuf::from);
    (released.unwrap_or_else(crate::replica::binary), concat!("localhost/lifeboat:", env!("CARGO_PKG_VERSION")))
}

/// A file that `make test-nodes` builds.
pub fn built(name: &str) -> Result<PathBuf> {
    let path = repository().join(".tools/nodes").join(name);
    ensure!(path.exists(), "{name} is not built: run `make test-nodes`");
    Ok(path.canonicalize()?)
}

pub(crate) fn name(number: usize) -> String {
    format!("m{number}")
}

/// The API server's token file has a line for each of these.
pub(crate) fn users(nodes: usize) -> impl Iterator<Item = (String, &'static str)> {
    let kubelets = (1..=nodes).map(|number| (format!("system:node:{}", name(number)), "system:nodes"));
    kubelets.chain((nodes > 0).then(|| ("system:kube-proxy".to_owned(), "proxies")))
}
