//! What Lifeboat costs while nothing happens.

use anyhow::Result;
use lifeboat_testbed::{
    Testbed,
    fleet::Platform,
    manifests::{START_SECONDS, With, node_drain, pods},
    notices::from_now,
    pause,
};
use serde_json::json;

use super::{names, options, requests};

const PODS: usize = 3000;
const SECONDS: f64 = 30.0;

pub async fn run() -> Result<()> {
    let bed = Testbed::start(options(false)).await?;
    let nodes = names("node", 5000);
    let finished = |node: &String| {
        let digest = json!({"node": node, "finishedAt": from_now(0), "receipts": "ba7816bf8f01cfea:1798221600000"});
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
        let lifeboat = bed.lifeboat().leading().await?;
        pause(5.0).await;
        let before = (requests(&bed).await?, lifeboat.cpu_seconds()?);
        pause(SECONDS).await;
        let cpu = (lifeboat.cpu_seconds()? - before.1) / SECONDS * 1000.0;
        let rate = (requests(&bed).await? - before.0) / SECONDS;
        let (resident, peak, silent) =
            (lifeboat.memory("VmRSS")?, lifeboat.memory("VmHWM")?, lifeboat.metric("silent_nodes").await);
        println!(
            "{to} nodes, {PODS} pods, 2000 records: {resident:.1} MiB (peak {peak:.1}), {cpu:.0} millicores, {rate:.1} requests/s, {silent} silent"
        );
        lifeboat.signal("TERM")?;
        lifeboat.logs("handed over").await?;
    }
    Ok(())
}
