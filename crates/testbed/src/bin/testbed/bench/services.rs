//! A storm of spot warnings for nodes full of single replicas behind Services, with room elsewhere.

use anyhow::Result;
use jiff::Timestamp;
use lifeboat_testbed::{Options, Testbed, audit::ReadLog, fleet::Platform};

use super::{
    Setup,
    contender::{Contender, add_peer_account},
    downtime, names, options, settle, single_replica,
};

const NODES: usize = 20;
const PODS_EACH: usize = 20;
const ROUNDS: usize = 3;
const NOTICE: u16 = 120;
/// What a drain without Lifeboat comes to: a cordon for each node, and an eviction for each pod.
const PLAIN_EVICTIONS: Contender = Contender::Floor(32);

pub async fn run(setup: &Setup) -> Result<()> {
    let nth = setup.nth_tuned.clone().map(|binary| Contender::Nth { binary, tuned: true });
    let mut contenders: Vec<_> = [PLAIN_EVICTIONS].into_iter().chain(setup.lifeboats()).chain(nth).collect();
    let nodes = setup.scaled(NODES);
    println!("{} single replicas on {nodes} nodes", nodes * PODS_EACH);
    for round in 0..setup.rounds.unwrap_or(ROUNDS) {
        fastrand::Rng::with_seed(round as u64).shuffle(&mut contenders);
        for contender in &contenders {
            run_once(contender, nodes, setup.fast_controllers).await?;
        }
    }
    Ok(())
}

/// A run leaves the pods elsewhere, so each has a new cluster.
async fn run_once(contender: &Contender, nodes: usize, fast_controllers: bool) -> Result<()> {
    let log = ReadLog::new()?;
    let options = Options { api_server_flags: log.flags, lifelike: true, fast_controllers, ..options(true) };
    let bed = Testbed::start(options).await?;
    add_peer_account(&bed).await?;
    let (victims, apps) = (names("victim", nodes), names("app", nodes * PODS_EACH));
    bed.fleet.add_all(&victims, Platform::Ec2).await?;
    bed.apply_all(apps.iter().flat_map(|app| single_replica(app))).await?;
    bed.fleet.serving(apps.len(), |_| true).await?;
    bed.fleet.add_all(&names("spare", nodes), Platform::Ec2).await?;
    let (pods, mut ready) = (bed.fleet.history(|_| true), contender.prepare(&bed, bed.plane.port).await?);
    settle(&bed).await?;

    let (began, [cpu_before, _]) = (Timestamp::now(), bed.plane.cpu_seconds()?);
    let (downtime, went) =
        tokio::join!(downtime::follow(&bed, &apps, &victims), ready.go(&bed, &victims, &pods, NOTICE));
    went?;
    // The old pods' ends, status and Events follow, and count too.
    settle(&bed).await?;

    let (reads, [cpu_after, _], count) = (log.since(began)?, bed.plane.cpu_seconds()?, apps.len() as f64);
    let peak = ready.stop().await?.map(|peak| format!("; peak {peak:.1} MiB")).unwrap_or_default();
    let name = if *contender == PLAIN_EVICTIONS { "plain evictions".to_owned() } else { contender.to_string() };
    println!(
        "{name:<16} {downtime}{peak}\n{:16} for each pod: {:.2} reads; {:.1} ms of the API server's CPU\n{:16} reads: {reads}",
        "",
        reads.total() as f64 / count,
        (cpu_after - cpu_before) * 1000.0 / count,
        "",
    );
    Ok(())
}
