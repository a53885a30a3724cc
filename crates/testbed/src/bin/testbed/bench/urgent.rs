//! One spot warning in the middle of a large drain that has no deadline.

use std::time::Instant;

use anyhow::Result;
use lifeboat_testbed::{Options, Testbed, manifests::node_drain, until};

use super::{Samples, contender::Contender, options, stage::Stage};

pub async fn run() -> Result<()> {
    let bed = Testbed::start(Options { lifelike: true, ..options(true) }).await?;
    let mut stage = Stage::new(&bed, 51, 30, false).await?;
    let nodes = stage.nodes.clone();
    let (urgent, relaxed) = (&nodes[0], &nodes[1..]);
    let (mut took, mut behind) = (Samples::default(), Samples::default());
    for _ in 0..5 {
        stage.set().await?;
        let ready = Contender::Lifeboat(None).prepare(&bed, bed.plane.port).await?;
        bed.apply_all(relaxed.iter().map(|node| node_drain(node, node))).await?;
        until("the drain is under way", async || bed.fleet.count(|pod| pod.asked_at.is_some()) >= 200).await?;
        let began = Instant::now();
        bed.warn(urgent, 120);
        until("every pod is asked", async || bed.fleet.count(|pod| pod.asked_at.is_none()) == 0).await?;
        let last =
            bed.fleet.history(|pod| pod.node == *urgent).iter().filter_map(|pod| pod.asked_at).max().unwrap_or(began);
        took.push((last - began).as_secs_f64());
        behind.push(bed.fleet.count(|pod| pod.asked_at > Some(last)) as f64);
        ready.stop().await?;
    }
    println!("the urgent node's 30 pods asked in {took}, ahead of {} of the 1500 others", behind.median());
    Ok(())
}
