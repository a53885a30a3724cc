//! 5,000 drains, each of a new machine, with nothing allowed to grow.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use lifeboat_testbed::{
    Options, Testbed,
    api::{NODES, RECORDS},
    fleet::{Platform, Power},
    manifests::{With, pod},
    pause, until,
};

const WAVES: usize = 100;
const PER_WAVE: usize = 50;

pub async fn run() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    println!("{:>7} {:>9} {:>6} {:>11} {:>7}", "drains", "RSS, MiB", "tasks", "open files", "series");
    let mut samples = Vec::new();
    for wave in 1..=WAVES {
        let nodes: Vec<_> = (0..PER_WAVE).map(|index| format!("node-{wave}-{index}")).collect();
        bed.fleet.add_all(&nodes, Platform::Ec2).await?;
        bed.apply_all(nodes.iter().map(|node| pod(node, node).grace(600).stops_in(600))).await?;
        nodes.iter().for_each(|node| drop(bed.warn(node, 120)));
        until("the pods are asked to stop", async || bed.fleet.count(|pod| pod.asked_at.is_some()) == PER_WAVE).await?;
        nodes.iter().for_each(|node| bed.fleet.set_power(node, Power::Terminated));
        try_join_all(nodes.iter().map(async |node| bed.delete(&format!("{NODES}/{node}")).await)).await?;
        let open = format!("{RECORDS}?labelSelector=!lifeboat.sh/finished&resourceVersion=0");
        until("the drains are over", async || bed.list(&open).await.is_ok_and(|records| records.is_empty())).await?;
        {
            let mut fleet = bed.fleet.lock();
            ensure!(fleet.forced_alive.is_empty(), "removed while their processes ran: {:?}", fleet.forced_alive);
            fleet.machines.clear();
            fleet.pods.clear();
        }
        if wave % (WAVES / 5) == 0 {
            pause(2.0).await;
            let series = lifeboat.get("/metrics").await?.lines().filter(|line| !line.starts_with('#')).count();
            let sample = [
                lifeboat.memory("VmRSS")?,
                lifeboat.metric("tasks").await,
                lifeboat.open_files()? as f64,
                series as f64,
            ];
            println!("{:>7} {:>9.1} {:>6} {:>11} {:>7}", wave * PER_WAVE, sample[0], sample[1], sample[2], sample[3]);
            samples.push(sample);
        }
    }
    // By the third sample, 2,000 records are kept and deleted Nodes are being forgotten.
    for (index, name) in ["memory", "tasks", "open files", "series"].into_iter().enumerate() {
        let settled = samples[..3].iter().map(|sample| sample[index]).fold(0.0, f64::max);
        ensure!(samples[4][index] <= settled * 1.15, "{name} grew");
    }
    Ok(())
}
