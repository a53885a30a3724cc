//! From the notice being sent to every pod having been asked to stop.

use std::time::{Duration, Instant};

use anyhow::Result;
use lifeboat_testbed::{
    Options, Testbed,
    api::{NODES, PODS},
    fleet::PodLife,
    notices, pause,
    process::{Process, cpu_seconds},
    proxy::Proxy,
    tool,
};

use super::{
    Setup, Traffic,
    contender::{Contender, Ready, add_peer_account},
    options,
    score::{self, Run},
    settle,
    stage::Stage,
};

pub struct Race {
    nodes: usize,
    pods_each: usize,
    rounds: usize,
    /// A warning's life in seconds: what is not asked by then never is.
    notice: u16,
    floors: &'static [usize],
    kubectl: bool,
    peers: bool,
    deployments: bool,
    foreign_messages: usize,
    latency: Duration,
    api_server_flags: &'static [&'static str],
}

pub const STORM: Race = Race {
    nodes: 50,
    pods_each: 30,
    rounds: 9,
    notice: 120,
    floors: &[32, 128],
    kubectl: false,
    peers: true,
    deployments: false,
    foreign_messages: 0,
    latency: Duration::ZERO,
    api_server_flags: &[],
};
pub const ONE_NODE: Race = Race { nodes: 1, pods_each: 110, floors: &[32, 110], kubectl: true, ..STORM };
pub const LATENCY: Race = Race { floors: &[64, 256], peers: false, latency: Duration::from_millis(50), ..STORM };
/// A tenth of the usual seats, of which service accounts get 25.
pub const FAIRNESS: Race = Race {
    rounds: 5,
    peers: false,
    api_server_flags: &["--max-requests-inflight=40", "--max-mutating-requests-inflight=20"],
    ..STORM
};
pub const LARGE: Race = Race { nodes: 500, rounds: 5, notice: 600, floors: &[128], peers: false, ..STORM };
pub const BUDGETS: Race = Race { rounds: 3, floors: &[32], deployments: true, ..STORM };
pub const FLOOD: Race = Race { nodes: 1, rounds: 5, floors: &[], foreign_messages: 10_000, ..STORM };

pub async fn run(race: Race, setup: &Setup) -> Result<()> {
    let mut options = options(race.nodes <= STORM.nodes);
    if race.nodes <= STORM.nodes && !race.deployments {
        // Such a run is too short to average over garbage collections, so none may fall into it.
        options.heap_growth_percent = 900;
    }
    let bed = Testbed::start(Options { api_server_flags: race.api_server_flags, lifelike: true, ..options }).await?;
    add_peer_account(&bed).await?;
    let proxy = Proxy::with_latency(bed.plane.port, race.latency).await?;
    let port = if race.latency.is_zero() { bed.plane.port } else { proxy.port };
    let mut stage = Stage::new(&bed, race.nodes, race.pods_each, race.deployments).await?;
    let nth = [(&setup.nth_tuned, true), (&setup.nth, false)].into_iter().filter(|_| race.peers);
    let mut scores: Vec<_> = (race.floors.iter().map(|concurrency| Contender::Floor(*concurrency)))
        .chain(setup.lifeboats())
        .chain(race.kubectl.then_some(Contender::Kubectl))
        .chain(nth.filter_map(|(binary, tuned)| Some(Contender::Nth { binary: binary.clone()?, tuned })))
        .map(|contender| (contender, Vec::<Run>::new()))
        .collect();
    for round in 0..setup.rounds.unwrap_or(race.rounds) {
        // Shuffled, so that nobody is always first or always follows the same one.
        let mut order = Vec::from_iter(0..scores.len());
        fastrand::Rng::with_seed(round as u64).shuffle(&mut order);
        for index in order {
            let (contender, runs) = &mut scores[index];
            if contender.is_peer() && runs.iter().any(|run| run.all_asked >= 10.0) {
                continue;
            }
            let pods = stage.set().await?;
            let ready = contender.prepare(&bed, port).await?;
            // The profile has to be given its length beforehand.
            let profile = setup.profile.as_ref().zip(runs.last()).map(|(folder, last)| {
                (
                    folder.join(format!("{}-{round}.pprof", contender.to_string().replace([' ', ','], ""))),
                    last.all_asked,
                )
            });
            runs.push(run_once(&stage, &race, &pods, ready, profile).await?);
            eprintln!("{contender}: {:.2} s", runs[runs.len() - 1].all_asked);
        }
    }
    let size = async |path: &str| anyhow::Ok(bed.list(&format!("{path}?limit=1")).await?[0].to_string().len() / 1000);
    let (node, pod) = (size(NODES).await?, size(PODS).await?);
    println!("{} nodes of {node} kB, with {} pods of {pod} kB each", race.nodes, race.pods_each);
    score::print(&scores, race.nodes * race.pods_each);
    Ok(())
}

async fn run_once(
    stage: &Stage<'_>,
    race: &Race,
    pods: &[PodLife],
    mut ready: Ready,
    profile: Option<(std::path::PathBuf, f64)>,
) -> Result<Run> {
    let (bed, nodes) = (stage.bed, &stage.nodes);
    let foreign: Vec<_> =
        (0..race.foreign_messages).map(|index| notices::spot_warning(&format!("i-f{index:016x}"), 120)).collect();
    let before = Traffic::so_far(bed).await?;
    // A collection costs the API server about a second, and would land in one contender's run by chance.
    bed.text("/debug/pprof/heap?gc=1&debug=1").await?;
    let mut profiler = None;
    if let Some((file, seconds)) = profile {
        let path = format!("/debug/pprof/profile?seconds={}", (seconds + 1.0).ceil());
        profiler = Some(Process::start(bed.plane.command(tool("kubectl")?).args(["get", "--raw", &path]), &file)?);
    }
    settle(stage.bed).await?;
    bed.fleet.lock().cordoned_at.clear();
    let (cpu_before, began, limit) = (cpu(bed, &ready)?, Instant::now(), f64::from(race.notice));
    foreign.iter().for_each(|message| bed.aws.send(message));
    ready.go(bed, nodes, pods, race.notice).await?;
    let mut times = Vec::new();
    while times.len() < pods.len() && began.elapsed().as_secs_f64() < limit {
        pause(0.02).await;
        let fleet = bed.fleet.lock();
        times.extend(pods[times.len()..].iter().map_while(|pod| fleet.pods.get(&pod.uid)?.asked_at));
    }
    let (cpu_after, since) = (cpu(bed, &ready)?, |at: &Instant| (*at - began).as_secs_f64());
    let missed = pods.iter().filter(|pod| bed.fleet.lock().pods[&pod.uid].asked_at.is_none()).count();
    let cordoned = nodes.iter().map(|node| bed.fleet.lock().cordoned_at.get(node).map_or(f64::INFINITY, since));
    let all_cordoned = cordoned.fold(0.0, f64::max);
    // Status and Events follow the evictions, and count too.
    settle(stage.bed).await?;
    let cpu_afterwards = cpu(bed, &ready)?[0] - cpu_after[0];
    while profiler.as_mut().is_some_and(|profiler| profiler.exit_code().is_none()) {
        pause(0.1).await;
    }
    let after = Traffic::so_far(bed).await?;
    Ok(Run {
        all_asked: times.iter().max().filter(|_| missed == 0).map_or(limit, since),
        all_cordoned,
        missed,
        cpu: std::array::from_fn(|index| cpu_after[index] - cpu_before[index]),
        cpu_afterwards,
        requests: after.requests - before.requests,
        queued: after.seconds_queued - before.seconds_queued,
        peak_memory: ready.stop().await?,
    })
}

fn cpu(bed: &Testbed, ready: &Ready) -> Result<[f64; 4]> {
    let [api_server, others] = bed.plane.cpu_seconds()?;
    Ok([api_server, others, cpu_seconds(std::process::id())?, ready.cpu_seconds()?])
}
