//! What Lifeboat costs while nothing happens.

use anyhow::Result;
use lifeboat_testbed::{
    Options, Replica, Testbed,
    cloud::metadata,
    fleet::Platform,
    manifests::{START_SECONDS, With, cluster_object, node_drain, pods},
    notices::from_now,
    pause, replica,
};
use serde_json::json;

use super::{Samples, Setup, Traffic, names, options};

const PODS: usize = 3000;
const SECONDS: f64 = 10.0;
const ROUNDS: usize = 5;

pub async fn run(setup: &Setup) -> Result<()> {
    let bed = Testbed::start(Options { lifelike: true, values: metadata::ENABLED, ..options(false) }).await?;
    let nodes = names("node", 5000);
    let finished = |node: &String| {
        // A new leader reads each record that has closed lately, which is no rest.
        let digest = json!({"node": node, "finishedAt": from_now(-3600), "receipts": "ba7816bf8f01cfea:1798221600000"});
        let labels = json!({"lifeboat.sh/finished": "true", "app.kubernetes.io/managed-by": "lifeboat"});
        node_drain(node, node)
            .with(json!({"metadata": {"labels": labels, "annotations": {"lifeboat.sh/digest": digest.to_string()}}}))
    };
    bed.apply_all(nodes[..2000].iter().map(finished)).await?;
    bed.apply_all(
        nodes[..100].iter().flat_map(|node| pods(node, PODS / 100)).map(|pod| pod.annotated(START_SECONDS, 86400)),
    )
    .await?;
    for (from, to) in [(0, 100), (100, 5000)] {
        bed.fleet.add_all(&nodes[from..to], Platform::Ec2).await?;
        for binary in [replica::binary()].iter().chain(&setup.variant) {
            print!("{}, {to} nodes, {PODS} pods, 2000 records: ", binary.file_name().unwrap_or_default().display());
            measure(&bed, bed.lifeboat().binary(binary.clone()).leading().await?, setup.rounds.unwrap_or(ROUNDS))
                .await?;
        }
    }
    // An agent at rest has no connection to the API server, so its report is all that the controller sees of it.
    let report = |node: &String| {
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": "00000000-0000-0000-0000-000000000000"});
        cluster_object("lifeboat.sh/v1alpha1", "AgentReport", node, json!({}))
            .with(json!({"metadata": {"ownerReferences": [owner]}}))
    };
    bed.apply_all(nodes.iter().map(report)).await?;
    print!("the same, with an agent's report for each node: ");
    measure(&bed, bed.lifeboat().flags(&["--expect-agents"]).leading().await?, setup.rounds.unwrap_or(ROUNDS)).await
}

async fn measure(bed: &Testbed, lifeboat: Replica, rounds: usize) -> Result<()> {
    // A new leader first reads every machine's power.
    pause(30.0).await;
    let (requests_before, mut millicores) = (Traffic::so_far(bed).await?.requests, Samples::default());
    for _ in 0..rounds {
        let before = lifeboat.cpu_seconds()?;
        pause(SECONDS).await;
        millicores.push((lifeboat.cpu_seconds()? - before) / SECONDS * 1000.0);
    }
    let rate = (Traffic::so_far(bed).await?.requests - requests_before) / SECONDS / rounds as f64;
    println!(
        "{:.1} MiB (peak {:.1}), {:.0} millicores ({}), {rate:.1} requests/s, {} silent",
        lifeboat.memory("VmRSS")?,
        lifeboat.memory("VmHWM")?,
        millicores.median(),
        millicores.range(),
        lifeboat.metric("silent_nodes").await
    );
    lifeboat.signal("TERM")?;
    lifeboat.logs("handed over").await.map(drop)
}
