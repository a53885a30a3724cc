//! The clients that race to ask a set of pods to stop.

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_testbed::{
    NAMESPACE, Replica, Testbed,
    api::{Api, PODS},
    control_plane::connect,
    fleet::PodLife,
    pause,
    process::Process,
    replica, tool, until,
};
use serde_json::json;

#[derive(Clone, PartialEq)]
pub enum Contender {
    /// Knows the pods already, and sends only a cordon per node and an eviction per pod, this many at a time.
    Floor(usize),
    /// With the path of another build than the present one.
    Lifeboat(Option<PathBuf>),
    Kubectl,
    Nth {
        binary: PathBuf,
        tuned: bool,
    },
}

pub enum Ready {
    Floor(Api, usize),
    Lifeboat(Replica),
    Kubectl(Option<Process>),
    Nth(Process),
}

/// An account that may do anything, for the contenders that the chart knows nothing of.
pub async fn add_peer_account(bed: &Testbed) -> Result<()> {
    bed.plane.run("kubectl", &["create", "serviceaccount", "peer", "-n", NAMESPACE]).await?.success()?;
    let binding =
        ["create", "clusterrolebinding", "peer", "--clusterrole=cluster-admin", "--serviceaccount=lifeboat:peer"];
    bed.plane.run("kubectl", &binding).await?.success().map(drop)
}

impl Contender {
    pub fn is_peer(&self) -> bool {
        matches!(self, Self::Kubectl | Self::Nth { .. })
    }

    /// The program that it runs, if it is a build of Lifeboat.
    pub fn lifeboat(&self) -> Option<PathBuf> {
        let Self::Lifeboat(variant) = self else { return None };
        Some(variant.clone().unwrap_or_else(replica::binary))
    }

    /// The floor and Lifeboat reach the API server on `port`, with the chart's service account.
    pub async fn prepare(&self, bed: &Testbed, port: u16) -> Result<Ready> {
        Ok(match self {
            Self::Floor(concurrency) => {
                let api = connect(&bed.plane.kubeconfig_for(NAMESPACE, "lifeboat", port).await?).await?;
                futures::future::try_join_all((0..*concurrency).map(|_| api.text("/version"))).await?;
                Ready::Floor(api, *concurrency)
            }
            Self::Lifeboat(_) => {
                let launch = bed.lifeboat().binary(self.lifeboat().unwrap_or_default());
                Ready::Lifeboat(launch.through(port).leading().await?)
            }
            Self::Kubectl => Ready::Kubectl(None),
            Self::Nth { binary, tuned } => Ready::Nth(start_nth(bed, binary, *tuned).await?),
        })
    }
}

// NTH reads only in-cluster credentials, which a private mount namespace supplies.
async fn start_nth(bed: &Testbed, binary: &PathBuf, tuned: bool) -> Result<Process> {
    let token = bed.plane.write("peer-token", bed.plane.token(NAMESPACE, "peer").await?)?;
    let script = "d=/var/run/secrets/kubernetes.io/serviceaccount; mount -t tmpfs none /var/run && mkdir -p $d \
                  && cp \"$1\" $d/token && cp \"$2\" $d/ca.crt && shift 2 && exec \"$@\"";
    let mut command = bed.plane.command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script, "sh", &token])
        .arg(bed.plane.path("certs/apiserver.crt"));
    command.arg(binary).args(["--enable-sqs-termination-draining", "--node-name=elsewhere"]);
    let url = &bed.aws.server.url;
    command.args([
        format!("--queue-url={}", bed.aws.queue_url()),
        format!("--aws-endpoint={url}"),
        format!("--metadata-url={url}"),
    ]);
    if tuned {
        command.args(["--workers=50", "--kube-api-qps=500", "--kube-api-burst=1000"]);
    }
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", bed.plane.port.to_string());
    let polls = bed.aws.calls.count("ReceiveMessage");
    let mut process = Process::start(&mut command, &bed.plane.path("nth.log"))?;
    until("NTH polls", async || bed.aws.calls.count("ReceiveMessage") > polls || process.exit_code().is_some()).await?;
    ensure!(process.exit_code().is_none(), "NTH exited:\n{}", process.log());
    Ok(process)
}

impl Ready {
    /// Sets the drain going. Only the floor does its work here.
    pub async fn go(&mut self, bed: &Testbed, nodes: &[String], pods: &[PodLife], notice: u16) -> Result<()> {
        match self {
            Self::Floor(api, concurrency) => {
                stream::iter(nodes)
                    .map(Ok)
                    .try_for_each_concurrent(*concurrency, |node| api.cordon(node, true))
                    .await?;
                stream::iter(pods).for_each_concurrent(*concurrency, |pod| evict(api, pod)).await;
            }
            Self::Kubectl(process) => {
                let mut command = bed.plane.command(tool("kubectl")?);
                command.args(["drain", "--force", "--ignore-daemonsets"]).args(nodes);
                command.env("KUBECONFIG", bed.plane.kubeconfig_for(NAMESPACE, "peer", bed.plane.port).await?);
                *process = Some(Process::start(&mut command, &bed.plane.path("kubectl.log"))?);
            }
            Self::Lifeboat(_) | Self::Nth(_) => nodes.iter().for_each(|node| drop(bed.warn(node, notice.into()))),
        }
        Ok(())
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        match self {
            Self::Lifeboat(replica) => replica.cpu_seconds(),
            Self::Nth(process) | Self::Kubectl(Some(process)) => process.cpu_seconds(),
            Self::Floor(..) | Self::Kubectl(None) => Ok(0.0),
        }
    }

    /// Stops it, and returns its peak resident memory.
    pub async fn stop(self) -> Result<Option<f64>> {
        match self {
            Self::Lifeboat(replica) => {
                let peak = replica.memory("VmHWM")?;
                replica.signal("TERM")?;
                replica.logs("handed over").await?;
                Ok(Some(peak))
            }
            Self::Nth(process) => process.memory("VmHWM").map(Some),
            Self::Floor(..) | Self::Kubectl(_) => Ok(None),
        }
    }
}

// Evictions under one budget conflict now and then.
async fn evict(api: &Api, pod: &PodLife) {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
    for _ in 0..100 {
        if api.send("POST", &format!("{PODS}/{}/eviction", pod.name), "application/json", &eviction).await.is_ok() {
            return;
        }
        pause(0.05).await;
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Floor(concurrency) => format!("floor, {concurrency} at once"),
            Self::Lifeboat(None) => "Lifeboat".to_owned(),
            Self::Lifeboat(Some(path)) => path.file_name().unwrap_or_default().display().to_string(),
            Self::Kubectl => "kubectl drain".to_owned(),
            Self::Nth { tuned, .. } => if *tuned { "NTH, tuned" } else { "NTH" }.to_owned(),
        })
    }
}
