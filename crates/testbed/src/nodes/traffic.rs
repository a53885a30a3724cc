//! Clients of a Service, through a node's kube-proxy. Each makes ten requests a second.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Notify,
    task::JoinSet,
    time::MissedTickBehavior,
};

use super::{Cluster, until};
use crate::{api::text, manifests::object, pause};

const SPACING: Duration = Duration::from_millis(100);
/// A request that takes longer has failed.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Traffic {
    enough: Arc<Notify>,
    answered_at: Arc<Mutex<Vec<Instant>>>,
    client: JoinSet<Vec<Result<String>>>,
}

impl Traffic {
    /// Makes each request on a new connection. It begins once the address answers.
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

    /// Keeps so many connections open, and opens one again only when a request on it has failed.
    pub fn keep_alive(address: &str, connections: usize) -> Self {
        let (enough, mut client) = (Arc::new(Notify::new()), JoinSet::new());
        let (stop, address) = (enough.clone(), address.replace(":80", ":81"));
        client.spawn(async move {
            let (mut open, mut answers) = (Vec::from_iter((0..connections).map(|_| None)), Vec::new());
            loop {
                tokio::select! {
                    () = tokio::time::sleep(SPACING) => {}
                    () = stop.notified() => return answers,
                }
                answers.push(request_on(&mut open[answers.len() % connections], &address).await);
            }
        });
        Self { enough, answered_at: Arc::default(), client }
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

    /// Changes another Service's endpoints three times a second, as in any busy cluster, for as long as the result is
    /// kept. kube-proxy is then at its limit of one sync a second. An idle one follows a change before a pod can exit.
    pub async fn keep_kube_proxy_busy(&self) -> Result<JoinSet<()>> {
        const PATH: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
        let endpoints = |number: u8| json!([{"addresses": [format!("10.250.0.{}", number % 200 + 1)]}]);
        self.apply(object("v1", "Service", "busy", json!({"ports": [{"port": 80}]}))).await?;
        let metadata = json!({"name": "busy", "labels": {"kubernetes.io/service-name": "busy"}});
        let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": [{"name": "", "port": 80}], "endpoints": endpoints(0)});
        self.post(PATH, &slice).await?;
        let api = self.fleet.api.clone();
        Ok(JoinSet::from_iter([async move {
            for number in (0..=u8::MAX).cycle() {
                let _busy_anyway = api.patch(&format!("{PATH}/busy"), json!({"endpoints": endpoints(number)})).await;
                pause(0.3).await;
            }
        }]))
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

async fn request_on(connection: &mut Option<BufReader<TcpStream>>, address: &str) -> Result<String> {
    let ask = async {
        let mut stream = match connection.take() {
            Some(stream) => stream,
            None => BufReader::new(TcpStream::connect(address).await?),
        };
        let mut pod = String::new();
        stream.write_all(b"\n").await?;
        ensure!(stream.read_line(&mut pod).await? > 0, "the connection closed without an answer");
        *connection = Some(stream);
        Ok(pod)
    };
    tokio::time::timeout(TIMEOUT, ask).await?
}

/// Returns the name of the pod that answers.
pub async fn request(address: String) -> Result<String> {
    let mut pod = String::new();
    tokio::time::timeout(TIMEOUT, async { TcpStream::connect(address).await?.read_to_string(&mut pod).await })
        .await??;
    ensure!(!pod.is_empty(), "the connection closed without an answer");
    Ok(pod)
}
