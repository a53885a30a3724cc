//! How long `check`, `status` and `report` take to answer in a large cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_testbed::{
    Options, Testbed,
    api::RECORDS,
    eventually,
    fleet::Platform,
    manifests::{With, budget, deployment, node_drain, pod},
    notices::from_now,
};
use serde_json::{Value, json};

use super::{Samples, names, options};

const PODS_EACH: usize = 30;
const REPLICAS: usize = 10;
const DEPLOYMENTS: usize = 3000;
const RUNS: usize = 5;

pub async fn run() -> Result<()> {
    // Heartbeats are rare, so that the cores go to the commands and to the API server's work for them.
    let bed = Testbed::start(Options { heartbeat: Duration::from_secs(3600), ..options(false) }).await?;
    let (nodes, apps) = (names("node", 5000), names("app", DEPLOYMENTS));
    let mut earlier = 0;
    // Each cluster has 30 pods on every node. The first two differ by a factor of ten.
    for size in [100, 1000] {
        let (first, pods) = (earlier * PODS_EACH, size * PODS_EACH);
        bed.fleet.add_all(&nodes[earlier..size], Platform::Ec2).await?;
        let owners = apps[first / REPLICAS..pods / REPLICAS].iter();
        bed.apply_all(
            owners.flat_map(|app| [deployment(app, REPLICAS), budget(app, app, json!({"maxUnavailable": 1}))]),
        )
        .await?;
        bed.apply_all(
            (first..pods)
                .map(|index| replica(index, &apps[index / REPLICAS], &nodes[earlier + index % (size - earlier)])),
        )
        .await?;
        eventually("the pods are Ready", 900, async || (bed.fleet.count(|pod| pod.ready) == pods).then_some(()))
            .await?;
        time(&bed, &["check"], &format!("{pods} pods on {size} nodes")).await?;
        earlier = size;
    }
    time(&bed, &["check", "-l", &format!("kubernetes.io/hostname in ({})", nodes[..333].join(","))], "on 333 nodes")
        .await?;

    bed.fleet.add_all(&nodes[1000..], Platform::Ec2).await?;
    stream::iter(&nodes[..2000]).map(Ok).try_for_each_concurrent(16, |node| closed_record(&bed, node, &apps)).await?;
    time(&bed, &["status"], "No node is being drained").await?;
    time(&bed, &["report"], "2000 drains").await
}

fn replica(index: usize, app: &str, node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-1"), "uid": app, "controller": true});
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
    pod(&format!("{app}-{index}"), node)
        .app(app)
        .needing_cpus(1)
        .with(json!({"metadata": {"ownerReferences": [owner], "labels": {"pod-template-hash": "1"}}}))
        .with_spec(
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}),
        )
}

/// Of a drain of 30 pods.
async fn closed_record(bed: &Testbed, node: &str, apps: &[String]) -> Result<()> {
    let (began, ended) = (from_now(-60), from_now(-50));
    let entry = |app: &String| {
        json!({
            "namespace": "default", "name": format!("{app}-6489b76fd8-x2k9p"), "uid": format!("{:036x}", fastrand::u128(..)),
            "workload": format!("Deployment/{app}"), "action": "Evicted", "askedAt": began, "goneAt": ended,
            "graceWanted": 30, "graceGiven": 30, "outcome": "Stopped", "finalState": {"at": ended},
        })
    };
    let cost = |app: &String| {
        let mut entry = json!({
            "namespace": "default", "workload": format!("Deployment/{app}"), "outcome": "Unharmed", "since": began,
            "seenUntil": ended, "done": true, "readyBefore": 10, "fewestReady": 9, "downSeconds": 0, "wholeAt": ended,
        });
        if app.ends_with('7') {
            entry = entry.with(json!({"outcome": "Down", "fewestReady": 0, "downSeconds": 10, "outages": [{"from": began, "to": ended}]}));
        }
        entry
    };
    let apps = &apps[fastrand::usize(..apps.len() - PODS_EACH)..][..PODS_EACH];
    let (pods, workloads): (Vec<_>, Vec<_>) = apps.iter().map(|app| (entry(app), cost(app))).unzip();
    let status = json!({"phase": "Completed", "cause": "Interruption", "startedAt": began, "finishedAt": ended, "pods": pods, "workloads": workloads});
    bed.apply(node_drain(node, node).with(json!({"metadata": {"labels": {"lifeboat.sh/finished": "true"}}}))).await?;
    bed.patch(&format!("{RECORDS}/{node}/status"), json!({"status": status})).await
}

async fn time(bed: &Testbed, arguments: &[&str], expected: &str) -> Result<()> {
    let (mut samples, cpu_before) = (Samples::default(), cpu_of_children()?);
    for _ in 0..RUNS {
        let began = Instant::now();
        let output = bed.cli(arguments).await?;
        samples.push(began.elapsed().as_secs_f64());
        ensure!(output.stdout.split_whitespace().collect::<Vec<_>>().join(" ").contains(expected), "{}", output.stderr);
    }
    let cpu = (cpu_of_children()? - cpu_before) / RUNS as f64;
    println!("{:8} {samples}, with {cpu:.2} s of its own CPU: {expected}", arguments[0]);
    Ok(())
}

/// In seconds, of the child processes that have ended. Linux counts it in hundredths.
fn cpu_of_children() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(13).take(2);
    Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
