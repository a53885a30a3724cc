//! A real control plane on loopback, with simulated machines and cloud emulators around it.
//!
//! A [`Testbed`] owns the `control_plane` processes and the `fleet` of machines, whose `kubelet`s start and stop pods and
//! notice any that are removed while they still run. The `cloud` emulators answer from the same machines. [`Replica`]
//! runs the real binary with the chart's service account. A `nodes::Cluster` has real kubelets in place of the simulated ones.

pub mod admission;
pub mod api;
pub mod audit;
pub mod autoscaler;
pub mod availability;
pub mod chaos;
pub mod cloud;
pub mod control_plane;
pub mod etcd;
pub mod fleet;
pub mod guard;
mod kubelet;
pub mod lifelike;
pub mod manifests;
pub mod nodes;
pub mod notices;
pub mod process;
pub mod proxy;
pub mod replica;
pub mod rollouts;
pub mod server;

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
pub use replica::Replica;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    api::Api,
    cloud::aws::Aws,
    control_plane::ControlPlane,
    fleet::{Fleet, Platform},
};

/// Where the chart is installed.
pub const NAMESPACE: &str = "lifeboat";

#[derive(Clone)]
pub struct Options {
    /// How long the controller manager waits before it marks a node unreachable. Kubernetes's default is 50 s.
    pub node_grace: Duration,
    pub heartbeat: Duration,
    /// Run the controller manager and the scheduler.
    pub controllers: bool,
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
            node_grace: Duration::from_secs(25),
            heartbeat: Duration::from_secs(4),
            controllers: true,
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

pub struct Testbed {
    pub fleet: Fleet,
    pub aws: Aws,
    pub plane: ControlPlane,
    _kubelets: JoinSet<()>,
}

impl Deref for Testbed {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.plane.api
    }
}

impl Testbed {
    pub async fn start(options: Options) -> Result<Self> {
        let plane = ControlPlane::start(&options).await?;
        let fleet = Fleet::new(plane.api.clone(), &options);
        let bed = Self { _kubelets: kubelet::start(&fleet), aws: Aws::start(&fleet).await?, fleet, plane };
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        bed.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": restricted}}),
        )
        .await?;
        if options.chart {
            bed.install_crd_and_roles(options.values).await?;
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

    async fn install_crd_and_roles(&self, values: &[&str]) -> Result<()> {
        for object in self.render_chart(values).await? {
            let kind = api::text(&object["kind"]);
            if ["Role", "RoleBinding", "Account", "Definition", "FlowSchema", "Class"]
                .iter()
                .any(|end| kind.ends_with(end))
            {
                self.apply(object).await?;
            }
        }
        eventually("the CRD is served", 60, async || self.list(api::RECORDS).await.ok()).await.map(drop)
    }

    pub async fn render_chart(&self, flags: &[&str]) -> Result<Vec<Value>> {
        let template =
            [&["template", "lifeboat", "charts/lifeboat", "--namespace", NAMESPACE, "--no-hooks"], flags].concat();
        Ok(serde_saphyr::from_multiple(&self.plane.run("helm", &template).await?.success()?)?)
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
        if let Some(value) = check().await {
            return Ok(value);
        }
        if began.elapsed().as_secs() >= seconds {
            bail!("gave up waiting until {what}");
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(400))).await;
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) -> Result<()> {
    eventually(what, 120, async || check().await.then_some(())).await
}

pub async fn pause(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
