//! What an agent costs at rest, and how soon a notice inside its machine reaches the pods.

use std::time::Instant;

use anyhow::Result;
use lifeboat_testbed::{
    Options, Testbed,
    cloud::metadata::{ENABLED, Metadata},
    eventually,
    fleet::Platform,
    manifests::pods,
    notices::from_now,
    pause,
};

use super::{Samples, Setup, names, options};

const PODS: usize = 30;
const ROUNDS: usize = 5;
const SECONDS: f64 = 30.0;

pub async fn run(setup: &Setup) -> Result<()> {
    let bed = Testbed::start(Options { values: ENABLED, ..options(false) }).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).leading().await?;
    for (cloud, platform) in [("aws", Platform::Ec2), ("gcp", Platform::Gce), ("azure", Platform::Azure)] {
        let (nodes, mut machines) = (names(cloud, setup.rounds.unwrap_or(ROUNDS)), Vec::new());
        bed.fleet.add_all(&nodes, platform).await?;
        for node in &nodes {
            bed.apply_all(pods(node, PODS)).await?;
            bed.fleet.serving(PODS, |pod| pod.node == *node && pod.namespace == "default").await?;
            let metadata = Metadata::start(platform).await?;
            machines.push((node, bed.agent(node, &metadata, &[]).await?, metadata));
        }
        let used = || machines.iter().map(|(_, agent, _)| agent.cpu_seconds()).sum::<Result<f64>>();
        let before = used()?;
        pause(SECONDS).await;
        let millicores = (used()? - before) / SECONDS / machines.len() as f64 * 1000.0;

        let (mut delays, mut peaks) = (Samples::default(), Samples::default());
        for (node, agent, metadata) in &machines {
            // The notice is to come at any point between two reads.
            pause(1.0 + fastrand::f64()).await;
            let began = Instant::now();
            metadata.interrupt(from_now(120));
            let asked = || bed.fleet.history(|pod| pod.node == **node && pod.asked_at.is_some());
            let last = async || Some(asked()).filter(|it| it.len() == PODS)?.iter().filter_map(|it| it.asked_at).max();
            delays.push((eventually("every pod is asked to stop", 60, last).await? - began).as_secs_f64());
            peaks.push(agent.memory("VmHWM")?);
        }
        println!(
            "{cloud}: {PODS} pods asked to stop in {delays}; {millicores:.1} millicores, peak {:.1} MiB",
            peaks.worst()
        );
    }
    Ok(())
}
