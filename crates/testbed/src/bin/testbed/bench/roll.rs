//! One command rolls a pool of 100 nodes whose workloads have no budgets. Each node is rebooted once it is drained.
//! On the way the leader is killed, and a node that still waits is warned.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Context, Result, ensure};
use lifeboat_testbed::{
    Testbed,
    api::{RECORDS, text},
    availability::Availability,
    fleet::{Platform, PodLife, Power},
    manifests::{START_SECONDS, With, deployment, service, spread_stateful_set},
    pause, until,
};

use super::{names, options};

const NODES: usize = 100;
const WARNED: &str = "node-99";

pub async fn run() -> Result<()> {
    let bed = Testbed::start(options(true)).await?;
    bed.fleet.add_all(&names("node", NODES), Platform::Ec2).await?;
    let (stateless, stateful) = (names("web", 50), names("db", 100));
    let workloads =
        stateless.iter().map(|app| deployment(app, 4)).chain(stateful.iter().map(|app| spread_stateful_set(app, 3)));
    bed.apply_all(workloads.map(|workload| workload.annotated(START_SECONDS, 3).stops_in(1))).await?;
    let pods = stateless.len() * 4 + stateful.len() * 3;
    bed.fleet.serving(pods, |_| true).await?;
    bed.apply_all(stateless.iter().chain(&stateful).map(|app| service(app))).await?;
    let availability = Availability::watch(&bed, stateless.len() + stateful.len()).await?;
    let (leader, _standby) = (bed.lifeboat().leading().await?, bed.lifeboat().ready().await?);

    let began = Instant::now();
    let roll = ["drain", "--selector=kubernetes.io/os=linux", "--max-unavailable=10%", "--retire", "--no-wait"];
    bed.cli(&roll).await?.success()?;
    let (mut done, mut is_killed, mut warned, mut most_at_once) = (BTreeSet::new(), false, None, 0);
    while done.len() < NODES {
        ensure!(began.elapsed().as_secs() < 900, "the roll stalled after {} nodes", done.len());
        let records = bed.list(&format!("{RECORDS}?labelSelector=!lifeboat.sh/finished")).await?;
        let in_phase = |phase: &'static str| {
            records.iter().filter(move |it| it["status"]["phase"] == phase).map(|it| text(&it["spec"]["nodeName"]))
        };
        most_at_once = most_at_once.max(in_phase("Draining").filter(|node| *node != WARNED).count());
        for node in in_phase("Drained").filter(|node| done.insert((*node).to_owned())) {
            match node {
                WARNED => bed.fleet.set_power(node, Power::Terminated),
                _ => bed.fleet.reboot(node).await?,
            }
        }
        if done.len() >= 25 && !std::mem::replace(&mut is_killed, true) {
            leader.signal("KILL")?;
        }
        if done.len() >= 60 && warned.is_none() {
            warned = Some(warn(&bed).await?);
        }
        pause(0.5).await;
    }
    let took = began.elapsed().as_secs_f64();
    bed.fleet.serving(pods, |_| true).await?;

    let (asked, seconds) = warned.context("the roll ended before the warning")?;
    let moves = bed.fleet.count(|pod| pod.asked_at.is_some()) as f64 / pods as f64;
    println!(
        "{NODES} nodes with {pods} pods rolled in {took:.0} s, at most {most_at_once} at once, {moves:.2} moves a pod"
    );
    println!("the warned node's {asked} pods were asked to stop in {seconds:.2} s");
    ensure!(availability.went_down().is_empty(), "these had no Ready pod: {:?}", availability.went_down());
    println!("every workload had a Ready pod throughout");
    Ok(())
}

/// Returns how many pods the node had, and how long it took to ask them all.
async fn warn(bed: &Testbed) -> Result<(usize, f64)> {
    let (began, is_left) = (Instant::now(), |pod: &PodLife| pod.node == WARNED && pod.asked_at.is_none());
    let pods = bed.fleet.count(is_left);
    ensure!(pods > 0, "{WARNED} has no pod to time");
    bed.warn(WARNED, 120);
    until("the warned node's pods are asked to stop", async || bed.fleet.count(is_left) == 0).await?;
    // The watch's own times are exact, where the wait above only looks now and then.
    let last_asked = bed.fleet.history(|pod| pod.node == WARNED).into_iter().filter_map(|pod| pod.asked_at).max();
    Ok((pods, last_asked.context("no pod was asked")?.duration_since(began).as_secs_f64()))
}
