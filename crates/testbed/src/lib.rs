//! A real control plane on loopback, with simulated machines and cloud emulators around it.
//!
//! A [`Testbed`] owns the `control_plane` processes and the `fleet` of machines, whose `kubelet`s start and stop pods and
//! notice any that are removed while they still run. The `cloud` emulators answer from the same machines. [`Replica`]
//! runs the real binary with the chart's service account. A `nodes::Cluster` has real kubelets in place of the simulated ones.
//!
//! A test waits in `pacing` until the cores have time for it, and takes its control plane from the `pool`.

pub mod admission;
pub mod api;
pub mod audit;
pub mod autoscaler;
pub mod availability;
pub mod chaos;
pub mod chart;
pub mod cloud;
pub mod control_plane;
pub mod etcd;
pub mod fleet;
pub mod guard;
mod kubelet;
pub mod kwok;
pub mod lifelike;
pub mod manifests;
pub mod nodes;
pub mod notices;
mod pacing;
pub mod pool;
pub mod process;
pub mod proxy;
pub mod replica;
mod reset;
pub mod rollouts;
pub mod server;

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
pub use replica::Replica;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    api::Api,
    cloud::aws::Aws,
    fleet::{Fleet, Platform},
    pacing::Permit,
    pool::PooledPlane,
};

/// Where the chart is installed.
pub const NAMESPACE: &str = "lifeboat";

#[derive(Clone)]
pub struct Options {
    /// A test may use a control plane after another test, and fails if a pod was removed while its processes ran. A
    /// benchmark or a demo always has a new control plane, and judges for itself.
    pub is_test: bool,
    /// How long the controller manager waits before it marks a node unreachable. Kubernetes's default is 50 s.
    pub node_grace: Duration,
    pub heartbeat: Duration,
    /// Run the controller manager and the scheduler.
    pub controllers: bool,
    /// They may send 500 requests a second. Otherwise they keep to Kubernetes's defaults, of 20 for each controller and 50
    /// for the scheduler.
    pub fast_controllers: bool,
    /// Install the chart's CRD and roles.
    pub chart: bool,
    /// Helm's flags for that.
    pub values: &'static [&'static str],
    /// How many real nodes will join. The API server then listens on their bridge.
    pub real_nodes: usize,
    /// Nodes are as large as real ones, and report their status every five minutes.
    pub lifelike: bool,
    /// The API server logs Lifeboat's writes.
    pub audit: bool,
    pub api_server_flags: &'static [&'static str],
    /// The control plane's `GOGC`. Collecting garbage less often leaves more of two cores for the work.
    pub heap_growth_percent: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            is_test: true,
            node_grace: Duration::from_secs(25),
            heartbeat: Duration::from_secs(4),
            controllers: true,
            fast_controllers: true,
            chart: true,
            values: &[],
            real_nodes: 0,
            lifelike: false,
            audit: false,
            api_server_flags: &[],
            heap_growth_percent: 300,
        }
    }
}

impl Options {
    /// Whether this is a test with no need of a control plane that is made specially for it.
    pub(crate) fn is_pooled(&self) -> bool {
        self.is_test && self.real_nodes == 0 && !self.audit && self.api_server_flags.is_empty()
    }
}

pub struct Testbed {
    pub fleet: Fleet,
    pub aws: Aws,
    pub plane: PooledPlane,
    is_test: bool,
    _kubelets: JoinSet<()>,
    _permit: Permit,
}

impl Drop for Testbed {
    /// Every test ends with this check, since a second copy of such a pod could start beside the first.
    fn drop(&mut self) {
        if self.is_test && !std::thread::panicking() {
            let forced_alive = self.fleet.lock().forced_alive.clone();
            assert!(forced_alive.is_empty(), "removed while their processes ran: {forced_alive:?}");
        }
    }
}

impl Deref for Testbed {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.plane.api
    }
}

impl Testbed {
    pub async fn start(options: Options) -> Result<Self> {
        let objects = if options.chart { chart::render(options.values).await? } else { Vec::new() };
        let crds = objects.iter().filter(|object| chart::is_crd(object)).cloned().collect();
        let (mut plane, permit) = pacing::in_turn(PooledPlane::take(&options, crds)).await?;
        if options.controllers {
            plane.start_controllers(&options)?;
        }
        let fleet = Fleet::new(plane.api.clone(), &options);
        let bed = Self {
            _kubelets: kubelet::start(&fleet),
            aws: Aws::start(&fleet).await?,
            fleet,
            plane,
            is_test: options.is_test,
            _permit: permit,
        };
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        bed.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": restricted}}),
        )
        .await?;
        for object in objects.into_iter().filter(chart::grants_access) {
            bed.apply(object).await?;
        }
        Ok(bed)
    }

    /// A testbed with these EC2 nodes.
    pub async fn with_nodes(names: &[&str]) -> Result<Self> {
        Self::with_values(names, &[]).await
    }

    /// The same, where the chart is given these flags.
    pub async fn with_values(names: &[&str], values: &'static [&'static str]) -> Result<Self> {
        let bed = Self::start(Options { values, ..Options::default() }).await?;
        bed.fleet.add_all(names, Platform::Ec2).await?;
        Ok(bed)
    }

    /// The same, with machines that no cloud knows, and a chart that is set up for Redfish.
    pub async fn on_metal(names: &[&str]) -> Result<Self> {
        let bed = Self::with_values(&[], cloud::bmc::ENABLED).await?;
        bed.fleet.add_all(names, Platform::Metal).await.map(|()| bed)
    }

    /// Sends a spot warning that leaves the node this many seconds.
    pub fn warn(&self, node: &str, seconds_left: i64) -> String {
        let warning = notices::spot_warning(&self.fleet.instance_id(node), seconds_left);
        self.aws.send(&warning);
        warning
    }
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A program that `make tools` installs.
pub fn tool(name: &str) -> Result<PathBuf> {
    let chosen = std::env::var_os("TESTBED_KUBERNETES").filter(|it| !it.is_empty() && name.starts_with("kube-"));
    if let Some(folder) = chosen {
        return Ok(Path::new(&folder).join(name));
    }
    let candidates =
        [".tools/env/bin", ".tools", ".tools/sushy/bin"].map(|folder| repository().join(folder).join(name));
    candidates
        .into_iter()
        .find(|path| path.exists())
        .with_context(|| format!("{name} is not installed: run `make test`"))
}

/// Polls until `check` gives something. The limit only ends a wait that has failed, so it is generous.
pub async fn eventually<T>(what: &str, seconds: u64, mut check: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(value) = check().await {
            return Ok(value);
        }
        if began.elapsed().as_secs() >= seconds {
            bail!("gave up waiting until {what}");
        }
        // A check that takes long, such as one that runs a command, would otherwise keep a core busy.
        let rest = (began.elapsed() / 5).max(asked.elapsed() * 2);
        tokio::time::sleep(rest.clamp(Duration::from_millis(30), Duration::from_millis(400))).await;
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) -> Result<()> {
    eventually(what, 120, async || check().await.then_some(())).await
}

pub async fn pause(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
