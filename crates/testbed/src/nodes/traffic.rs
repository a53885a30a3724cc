//! Ten new connections a second to a Service, through a node's kube-proxy.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, net::TcpStream, sync::Notify, task::JoinSet, time::MissedTickBehavior};

use super::{Cluster, until};
use crate::{api::text, pause};

const SPACING: Duration = Duration::from_millis(100);
/// A request that takes longer has failed.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Traffic {
    enough: Arc<Notify>,
    answered_at: Arc<Mutex<Vec<Instant>>>,
    client: JoinSet<Vec<Result<String>>>,
}

impl Traffic {
    /// Begins once the address answers.
    pub async fn start(address: String) -> Result<Self> {
        until(&format!("{address} answers"), async || request(address.clone()).await.is_ok()).await?;
        let (enough, mut client) = (Arc::new(Notify::new()), JoinSet::new());
        let (stop, answered_at) = (enough.clone(), Arc::<Mutex<Vec<Instant>>>::default());
        let answers = answered_at.clone();
        let timed_request = move || {
            let (address, answers) = (address.clone(), answers.clone());
            async move { request(address).await.inspect(|_| answers.lock().push(Instant::now())) }
        };
        client.spawn(async move {
            let (mut ticks, mut requests) = (tokio::time::interval(SPACING), JoinSet::new());
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                tokio::select! {
                    _ = ticks.tick() => drop(requests.spawn(timed_request())),
                    () = stop.notified() => return requests.join_all().await,
                }
            }
        });
        Ok(Self { enough, answered_at, client })
    }

    /// The longest time between two answers. To count failures would leave out the requests that only waited.
    pub fn longest_silence(&self) -> Duration {
        self.answered_at.lock().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    /// For each request, the pod that answered it.
    pub async fn stop(self) -> Vec<Result<String>> {
        self.enough.notify_one();
        self.client.join_all().await.into_iter().flatten().collect()
    }
}

impl Cluster {
    /// The cluster address of this app's Service, which is reached through the last node's kube-proxy.
    pub async fn service_address(&self, app: &str) -> Result<String> {
        let service = self.get(&format!("/api/v1/namespaces/default/services/{app}")).await?;
        Ok(format!("{}:80", text(&service["spec"]["clusterIP"])))
    }

    /// How many requests to each app's Service fail while `kubectl drain` empties the node.
    pub async fn failures_in_kubectl_drain(&self, node: &str, apps: &[&str]) -> Result<Vec<usize>> {
        let mut clients = Vec::new();
        for app in apps {
            clients.push(Traffic::start(self.service_address(app).await?).await?);
        }
        self.plane.run("kubectl", &["drain", node, "--timeout=240s"]).await?.success()?;
        pause(2.0).await;
        let mut failures = Vec::new();
        for (app, client) in apps.iter().zip(clients) {
            failures.push(report_failures(app, &client.stop().await));
        }
        Ok(failures)
    }
}

/// Prints how many of the requests failed and why, and returns that number.
pub fn report_failures(name: &str, answers: &[Result<String>]) -> usize {
    let failed = answers.iter().filter(|answer| answer.is_err()).count();
    println!("{name}: {failed} of {} requests failed", answers.len());
    // Starved machines make requests time out, while a Service without a pod refuses them.
    let mut causes = BTreeMap::<_, usize>::new();
    for error in answers.iter().filter_map(|answer| answer.as_ref().err()) {
        *causes.entry(error.to_string()).or_default() += 1;
    }
    for (cause, count) in causes {
        println!("  {count}: {cause}");
    }
    failed
}

/// Returns the name of the pod that answers.
pub async fn request(address: String) -> Result<String> {
    let mut pod = String::new();
    tokio::time::timeout(TIMEOUT, async { TcpStream::connect(address).await?.read_to_string(&mut pod).await })
        .await??;
    ensure!(!pod.is_empty(), "the connection closed without an answer");
    Ok(pod)
}
