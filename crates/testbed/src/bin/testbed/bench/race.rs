//! From the notice being sent to every pod having been asked to stop.

use std::time::Instant;

use anyhow::Result;
use lifeboat_testbed::{
    Testbed,
    fleet::{Platform, PodLife},
    notices, pause,
    process::cpu_seconds,
};

use super::{
    Peers, Samples,
    contender::{Contender, Ready, add_peer_account},
    names, options, requests,
    stage::populate,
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
};
pub const ONE_NODE: Race = Race { nodes: 1, pods_each: 110, floors: &[32, 110], kubectl: true, ..STORM };
pub const LARGE: Race = Race { nodes: 500, rounds: 3, notice: 600, floors: &[64], peers: false, ..STORM };
pub const BUDGETS: Race = Race { rounds: 3, floors: &[32], deployments: true, ..STORM };
pub const FLOOD: Race = Race { nodes: 1, rounds: 3, floors: &[], foreign_messages: 10_000, ..STORM };

#[derive(Default)]
struct Score {
    all_asked: Samples,
    all_cordoned: Samples,
    fewest_asked: Option<usize>,
    requests_per_pod: Samples,
    peak_memory: Option<f64>,
    /// The control plane's, the testbed's and the contender's. The floor runs inside the testbed.
    cpu: [Samples; 3],
}

pub async fn run(race: Race, peers: &Peers) -> Result<()> {
    let bed = Testbed::start(options(race.nodes <= STORM.nodes)).await?;
    add_peer_account(&bed).await?;
    let nodes = names("victim", race.nodes);
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    bed.fleet.add_all(&["spare"], Platform::Ec2).await?;
    let nth = [(&peers.nth_tuned, true), (&peers.nth, false)].into_iter().filter(|_| race.peers);
    let mut scores: Vec<_> = (race.floors.iter().map(|concurrency| Contender::Floor(*concurrency)))
        .chain([Contender::Lifeboat])
        .chain(race.kubectl.then_some(Contender::Kubectl))
        .chain(nth.filter_map(|(binary, tuned)| Some(Contender::Nth { binary: binary.clone()?, tuned })))
        .map(|contender| (contender, Score::default()))
        .collect();
    for round in 0..race.rounds {
        // A contender that its own rate limit holds back gives the same time in every round.
        let is_due = |contender: &Contender, score: &Score| {
            round == 0
                || matches!(contender, Contender::Floor(_) | Contender::Lifeboat)
                || score.all_asked.median() < 10.0
        };
        for (contender, score) in scores.iter_mut().filter(|(contender, score)| is_due(contender, score)) {
            let pods = populate(&bed, &nodes, race.pods_each, race.deployments).await?;
            run_once(&bed, &race, &nodes, &pods, contender, score).await?;
        }
    }
    let floors = scores.iter().filter(|(contender, _)| matches!(contender, Contender::Floor(_)));
    let floor = floors.map(|(_, score)| score.all_asked.median()).reduce(f64::min);
    let kubectl = scores.iter().find(|(contender, _)| *contender == Contender::Kubectl);
    let kubectl = kubectl.map(|(_, score)| score.all_asked.median());
    println!("{} nodes with {} pods each", race.nodes, race.pods_each);
    for (contender, score) in &scores {
        let mut line = format!("{contender:<19} {:<28}", score.all_asked);
        line.extend(floor.map(|floor| format!(" {:6.2} x floor;", score.all_asked.median() / floor)));
        line.extend(
            kubectl.map(|kubectl| format!(" {:.0} x faster than kubectl;", kubectl / score.all_asked.median())),
        );
        line += &format!(
            " cordoned by {:.2} s; {:.2} requests a pod",
            score.all_cordoned.median(),
            score.requests_per_pod.median()
        );
        line.extend(score.peak_memory.map(|peak| format!("; peak {peak:.0} MiB")));
        line.extend(score.fewest_asked.map(|asked| format!("; only {asked} pods asked in time")));
        let [plane, testbed, own] = score.cpu.each_ref().map(Samples::median);
        println!("{line}\n{:19} CPU: control plane {plane:.2} s, testbed {testbed:.2} s, own process {own:.2} s", "");
    }
    Ok(())
}

async fn run_once(
    bed: &Testbed,
    race: &Race,
    nodes: &[String],
    pods: &[PodLife],
    contender: &Contender,
    score: &mut Score,
) -> Result<()> {
    let foreign: Vec<_> =
        (0..race.foreign_messages).map(|index| notices::spot_warning(&format!("i-f{index:016x}"), 120)).collect();
    let mut ready = contender.prepare(bed).await?;
    let requests_before = requests(bed).await?;
    // A collection costs the API server about a second, and would land in one contender's run by chance.
    bed.text("/debug/pprof/heap?gc=1&debug=1").await?;
    pause(1.0).await;
    bed.fleet.lock().cordoned_at.clear();
    let (cpu_before, began, limit) = (cpu(bed, &ready)?, Instant::now(), f64::from(race.notice));
    foreign.iter().for_each(|message| bed.aws.send(message));
    ready.go(bed, nodes, pods, race.notice).await?;
    let asked = || {
        let fleet = bed.fleet.lock();
        pods.iter().filter_map(|pod| fleet.pods.get(&pod.uid)?.asked_at).collect::<Vec<_>>()
    };
    while asked().len() < pods.len() && began.elapsed().as_secs_f64() < limit {
        pause(if pods.len() > 1000 { 0.1 } else { 0.02 }).await;
    }
    for ((samples, after), before) in score.cpu.iter_mut().zip(cpu(bed, &ready)?).zip(cpu_before) {
        samples.push(after - before);
    }
    let (times, since) = (asked(), |at: &Instant| (*at - began).as_secs_f64());
    if times.len() < pods.len() {
        score.fewest_asked = Some(times.len());
    }
    let took = times.iter().max().filter(|_| times.len() == pods.len()).map_or(limit, since);
    score.all_asked.push(took);
    let cordoned = nodes.iter().map(|node| bed.fleet.lock().cordoned_at.get(node).map_or(f64::INFINITY, since));
    score.all_cordoned.push(cordoned.fold(0.0, f64::max));
    // Status and Events follow the evictions, and count too.
    pause(1.0).await;
    score.requests_per_pod.push((requests(bed).await? - requests_before) / pods.len() as f64);
    eprintln!("{contender}: {took:.2} s");
    score.peak_memory = ready.stop().await?.map(|peak| peak.max(score.peak_memory.unwrap_or(0.0)));
    Ok(())
}

fn cpu(bed: &Testbed, ready: &Ready) -> Result<[f64; 3]> {
    Ok([bed.plane.cpu_seconds()?, cpu_seconds(std::process::id())?, ready.cpu_seconds()?])
}
