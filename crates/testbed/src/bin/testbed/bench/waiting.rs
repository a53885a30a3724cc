//! What Lifeboat reads while many replacements wait for room that does not come.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lifeboat_testbed::{Options, Testbed, audit::ReadLog, fleet::Platform, manifests::node_drain, pause, until};

use super::{Setup, contender::Contender, names, options, single_replica};

const NODES: usize = 5;
const PODS_EACH: usize = 20;
const SECONDS_TO_SETTLE: f64 = 10.0;
/// Long enough to include what is read only twice a minute.
const SECONDS_MEASURED: f64 = 60.0;

pub async fn run(setup: &Setup) -> Result<()> {
    for lifeboat in setup.lifeboats() {
        run_once(&lifeboat, setup.scaled(NODES), SECONDS_MEASURED * f64::from(setup.percent) / 100.0).await?;
    }
    Ok(())
}

async fn run_once(lifeboat: &Contender, nodes: usize, seconds: f64) -> Result<()> {
    let log = ReadLog::new()?;
    let bed = Testbed::start(Options { api_server_flags: log.flags, lifelike: true, ..options(true) }).await?;
    let (victims, apps) = (names("victim", nodes), names("app", nodes * PODS_EACH));
    bed.fleet.add_all(&victims, Platform::Ec2).await?;
    bed.apply_all(apps.iter().flat_map(|app| single_replica(app))).await?;
    bed.fleet.serving(apps.len(), |_| true).await?;
    // The cluster has another node, but it takes no pods.
    bed.fleet.add_all(&["closed"], Platform::Ec2).await?;
    for node in victims.iter().map(String::as_str).chain(["closed"]) {
        bed.cordon(node, true).await?;
    }
    let replica = bed.lifeboat().binary(lifeboat.lifeboat().context("not a build")?).leading().await?;
    bed.apply_all(victims.iter().map(|node| node_drain(node, node))).await?;
    let waiting = || bed.fleet.count(|pod| pod.node.is_empty() && pod.asked_at.is_none());
    until("every replacement waits", async || waiting() == apps.len()).await?;
    pause(SECONDS_TO_SETTLE).await;

    let began = Timestamp::now();
    pause(seconds).await;

    let reads = log.since(began)?;
    let serving = bed.fleet.count(|pod| pod.detached && pod.asked_at.is_none());
    ensure!([waiting(), serving] == [apps.len(); 2], "only {} replacements and {serving} pods still wait", waiting());
    println!(
        "{lifeboat:<16} {} replacements wait: {:.1} reads a second; peak {:.1} MiB\n{:16} reads in {seconds:.0} s: {reads}",
        apps.len(),
        reads.total() as f64 / seconds,
        replica.memory("VmHWM")?,
        "",
    );
    Ok(())
}
