//! 5,000 drains, each of a new machine, with nothing allowed to grow.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use lifeboat_testbed::{
    Options, Replica, Testbed,
    api::{NODES, RECORDS},
    fleet::{Platform, Power},
    manifests::{With, pod},
    pause, until,
};

const WAVES: usize = 100;
const PER_WAVE: usize = 50;
/// A deleted Node is remembered for 120 s, so what Lifeboat holds follows the rate of drains, which must be steady.
const WAVE_SPACING: Duration = Duration::from_secs(3);
/// Long enough for every deleted Node to be forgotten, and for hyper's pool to sweep twice, 90 s apart.
const REST_SECONDS: f64 = 190.0;

struct Sample {
    memory: f64,
    tasks: f64,
    open_files: usize,
    series: usize,
}

pub async fn run() -> Result<()> {
    // Hundreds of machines are read in one call, which the tests' pages of two instances could not answer.
    let options = Options { is_test: false, controllers: false, lifelike: true, ..Options::default() };
    let bed = Testbed::start(options).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    println!("{:>7} {:>9} {:>6} {:>11} {:>7}", "drains", "RSS, MiB", "tasks", "open files", "series");
    let before = Sample::take(&lifeboat, "0").await?;
    let (mut pace, mut busy) = (tokio::time::interval(WAVE_SPACING), Vec::new());
    for wave in 1..=WAVES {
        pace.tick().await;
        lose_a_wave(&bed, wave).await?;
        if wave % (WAVES / 5) == 0 {
            busy.push(Sample::take(&lifeboat, &(wave * PER_WAVE).to_string()).await?);
        }
    }
    let open = format!("{RECORDS}?labelSelector=!lifeboat.sh/finished&resourceVersion=0");
    until("the drains are over", async || bed.list(&open).await.is_ok_and(|records| records.is_empty())).await?;
    let forced_alive = bed.fleet.lock().forced_alive.clone();
    ensure!(forced_alive.is_empty(), "removed while their processes ran: {forced_alive:?}");
    pause(REST_SECONDS).await;
    let after = Sample::take(&lifeboat, "rested").await?;
    // By the third sample, 2,000 records are kept and deleted Nodes are being forgotten.
    let (settled, last) = (&busy[2], &busy[4]);
    ensure!(last.memory.max(after.memory) <= settled.memory * 1.15, "memory grew");
    ensure!(after.series == settled.series, "metric series grew");
    ensure!(after.tasks <= before.tasks * 1.15, "tasks were left behind");
    ensure!(after.open_files as f64 <= before.open_files as f64 * 1.15, "connections were left open");
    let kept = bed.list(RECORDS).await?.len();
    ensure!(kept == 2000, "{kept} records are kept, not 2,000");
    Ok(())
}

/// The drains end when the heartbeats are overdue, which is several waves later.
async fn lose_a_wave(bed: &Testbed, wave: usize) -> Result<()> {
    let nodes: Vec<_> = (0..PER_WAVE).map(|index| format!("node-{wave}-{index}")).collect();
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    bed.apply_all(nodes.iter().map(|node| pod(node, node).grace(600).stops_in(600))).await?;
    nodes.iter().for_each(|node| drop(bed.warn(node, 120)));
    let are_asked = async || bed.fleet.count(|pod| pod.asked_at.is_some()) == wave * PER_WAVE;
    until("the pods are asked to stop", are_asked).await?;
    nodes.iter().for_each(|node| bed.fleet.set_power(node, Power::Terminated));
    try_join_all(nodes.iter().map(async |node| bed.delete(&format!("{NODES}/{node}")).await)).await?;
    Ok(())
}

impl Sample {
    async fn take(lifeboat: &Replica, label: &str) -> Result<Self> {
        pause(2.0).await;
        let series = lifeboat.get("/metrics").await?.lines().filter(|line| !line.starts_with('#')).count();
        let (memory, tasks, open_files) =
            (lifeboat.memory("VmRSS")?, lifeboat.metric("tasks").await, lifeboat.open_files()?);
        println!("{label:>7} {memory:>9.1} {tasks:>6} {open_files:>11} {series:>7}");
        Ok(Self { memory, tasks, open_files, series })
    }
}
