//! From the notice being sent to every pod having been asked to stop.

use std::time::{Duration, Instant};

use anyhow::Result;
use lifeboat_testbed::{
    Testbed,
    api::{DEPLOYMENTS, NODES, PODS, RECORDS},
    eventually,
    fleet::{Platform, PodLife},
    manifests::{With, budget, deployment, node_drain, pods},
    notices, pause, until,
};
use serde_json::json;

use super::{
    Peers, Samples,
    contender::{Contender, add_peer_account},
    names, options, requests,
};

/// A spot warning's life: what is not asked by then never is.
const LIMIT: Duration = Duration::from_secs(120);
const DEPLOYMENT_COUNT: usize = 10;

pub struct Race {
    nodes: usize,
    pods_each: usize,
    rounds: usize,
    floors: &'static [usize],
    kubectl: bool,
    peers: bool,
    deployments: bool,
    foreign_messages: usize,
}

pub const STORM: Race = Race {
    nodes: 50,
    pods_each: 30,
    rounds: 3,
    floors: &[32, 128],
    kubectl: false,
    peers: true,
    deployments: false,
    foreign_messages: 0,
};
pub const ONE_NODE: Race = Race { nodes: 1, pods_each: 110, rounds: 5, floors: &[32, 110], kubectl: true, ..STORM };
pub const LARGE: Race = Race { nodes: 500, rounds: 1, floors: &[64], peers: false, ..STORM };
pub const BUDGETS: Race = Race { rounds: 2, floors: &[32], deployments: true, ..STORM };
pub const FLOOD: Race = Race { nodes: 1, floors: &[], foreign_messages: 10_000, ..STORM };

#[derive(Default)]
struct Score {
    all_asked: Samples,
    all_cordoned: Samples,
    fewest_asked: Option<usize>,
    requests_per_pod: Samples,
    peak_memory: Option<f64>,
}

pub async fn race(race: Race, peers: &Peers) -> Result<()> {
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
            let pods = populate(&bed, &race, &nodes).await?;
            run_once(&bed, &race, &nodes, &pods, contender, score).await?;
        }
    }
    let floors = scores.iter().filter(|(contender, _)| matches!(contender, Contender::Floor(_)));
    let floor = floors.map(|(_, score)| score.all_asked.median()).reduce(f64::min);
    println!("{} nodes with {} pods each", race.nodes, race.pods_each);
    for (contender, score) in &scores {
        let mut line = format!("{contender:<19} {:<28}", score.all_asked);
        line.extend(floor.map(|floor| format!(" {:6.2} x floor;", score.all_asked.median() / floor)));
        line += &format!(
            " cordoned by {:.2} s; {:.2} requests a pod",
            score.all_cordoned.median(),
            score.requests_per_pod.median()
        );
        line.extend(score.peak_memory.map(|peak| format!("; peak {peak:.0} MiB")));
        line.extend(score.fewest_asked.map(|asked| format!("; only {asked} pods asked in time")));
        println!("{line}");
    }
    Ok(())
}

async fn populate(bed: &Testbed, race: &Race, nodes: &[String]) -> Result<Vec<PodLife>> {
    reset(bed, nodes).await?;
    let total = nodes.len() * race.pods_each;
    let lingering = |workload: serde_json::Value| workload.grace(600).stops_in(600);
    let on_victims = |pod: &PodLife| pod.node != "spare" && pod.gone_at.is_none();
    if race.deployments {
        // One replica of each is safe, and the budgets are open, so that every contender has the same work.
        let apps = names("app", DEPLOYMENT_COUNT);
        let budgets = apps.iter().map(|app| budget(app, app, json!({"minAvailable": 1})));
        bed.fleet
            .place(&["spare"], apps.len(), apps.iter().map(|app| lingering(deployment(app, 1))).chain(budgets))
            .await?;
        bed.cordon("spare", true).await?;
        for app in &apps {
            bed.patch(&format!("{DEPLOYMENTS}/{app}"), json!({"spec": {"replicas": 1 + total / apps.len()}})).await?;
        }
    } else {
        bed.apply_all(nodes.iter().flat_map(|node| pods(node, race.pods_each)).map(lingering)).await?;
    }
    eventually("the pods are Ready", 900, async || {
        (bed.fleet.count(|pod| on_victims(pod) && pod.ready) >= total).then_some(())
    })
    .await?;
    pause(if race.deployments { 3.0 } else { 0.0 }).await;
    let mut pods = bed.fleet.history(on_victims);
    // Spreads the floor's requests over the budgets.
    pods.sort_by(|a, b| a.uid.cmp(&b.uid));
    Ok(pods)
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
    pause(1.0).await;
    bed.fleet.lock().cordoned_at.clear();
    let began = Instant::now();
    foreign.iter().for_each(|message| bed.aws.send(message));
    ready.go(bed, nodes, pods).await?;
    let asked = || {
        let fleet = bed.fleet.lock();
        pods.iter().filter_map(|pod| fleet.pods.get(&pod.uid)?.asked_at).collect::<Vec<_>>()
    };
    while asked().len() < pods.len() && began.elapsed() < LIMIT {
        pause(if pods.len() > 1000 { 0.25 } else { 0.05 }).await;
    }
    let (times, since) = (asked(), |at: &Instant| (*at - began).as_secs_f64());
    if times.len() < pods.len() {
        score.fewest_asked = Some(times.len());
    }
    score.all_asked.push(times.iter().max().filter(|_| times.len() == pods.len()).map_or(LIMIT.as_secs_f64(), since));
    let cordoned = nodes.iter().map(|node| bed.fleet.lock().cordoned_at.get(node).map_or(f64::INFINITY, since));
    score.all_cordoned.push(cordoned.fold(0.0, f64::max));
    // Status and Events follow the evictions, and count too.
    pause(1.0).await;
    score.requests_per_pod.push((requests(bed).await? - requests_before) / pods.len() as f64);
    eprintln!("{contender}: {}", score.all_asked);
    score.peak_memory = ready.stop().await?.map(|peak| peak.max(score.peak_memory.unwrap_or(0.0)));
    Ok(())
}

/// Clears away the run before, if there was one.
async fn reset(bed: &Testbed, nodes: &[String]) -> Result<()> {
    if bed.fleet.count(|_| true) == 0 {
        return Ok(());
    }
    bed.aws.purge();
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    for path in [RECORDS, DEPLOYMENTS, sets, lifeboat_testbed::api::BUDGETS] {
        bed.delete(path).await?;
    }
    // One request for many pods can time out, and is then sent again.
    let emptied = async || {
        let _ = bed.send("DELETE", PODS, "application/json", &json!({"gracePeriodSeconds": 0})).await;
        (bed.fleet.count(|pod| pod.gone_at.is_none()) == 0).then_some(())
    };
    eventually("the pods are gone", 900, emptied).await?;
    let metadata = json!({"annotations": {"lifeboat.sh/marks": null}, "labels": {"node.kubernetes.io/exclude-from-external-load-balancers": null}});
    for node in nodes.iter().map(String::as_str).chain(["spare"]) {
        bed.patch(&format!("{NODES}/{node}"), json!({"metadata": metadata, "spec": {"unschedulable": false}})).await?;
    }
    bed.fleet.lock().pods.clear();
    Ok(())
}

/// One spot warning in the middle of a large drain that has no deadline.
pub async fn urgent() -> Result<()> {
    let bed = Testbed::start(options(true)).await?;
    let nodes = names("victim", STORM.nodes + 1);
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    bed.fleet.add_all(&["spare"], Platform::Ec2).await?;
    let (urgent, relaxed) = (&nodes[0], &nodes[1..]);
    let (mut took, mut behind) = (Samples::default(), Samples::default());
    for _ in 0..STORM.rounds {
        populate(&bed, &STORM, &nodes).await?;
        let ready = Contender::Lifeboat.prepare(&bed).await?;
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
