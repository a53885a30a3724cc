//! How soon pods are freed from a dead node, and how soon a new leader goes on.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use lifeboat_core::util::time::Timestamp;
use lifeboat_testbed::{
    Testbed,
    api::text,
    eventually,
    fleet::{NODE_LEASES, Platform, PodLife, Power},
    manifests::{deployment, node_drain, pod, pods, stateful_set},
    notices, pause,
};

use super::{Samples, names, options};

const ROUNDS: usize = 5;
const OVERDUE_AFTER: Duration = Duration::from_secs(12);

async fn when(bed: &Testbed, moment: impl Fn(&PodLife) -> Option<Instant>) -> Result<Instant> {
    eventually("it happens", 120, async || bed.fleet.lock().pods.values().filter_map(&moment).max()).await
}

async fn heartbeat(bed: &Testbed, node: &str) -> Result<Timestamp> {
    Ok(text(&bed.get(&format!("{NODE_LEASES}/{node}")).await?["spec"]["renewTime"]).parse()?)
}

/// That is the moment at which a death takes longest to notice. Returns it, and when the node's pod was made again.
async fn die_after_a_heartbeat(bed: &Testbed, node: &str) -> Result<(Instant, Instant)> {
    let last = heartbeat(bed, node).await?;
    lifeboat_testbed::until("it heartbeats", async || heartbeat(bed, node).await.is_ok_and(|at| at != last)).await?;
    bed.fleet.set_power(node, Power::Stopped);
    let died = Instant::now();
    Ok((died, when(bed, |pod| pod.created_at.filter(|at| pod.app == node && *at > died)).await?))
}

/// Terminates the machine, and has its cloud say so at once, or only a second after its heartbeat is overdue. Returns the
/// seconds from the later of those two moments until its pods are freed.
async fn terminate(bed: &Testbed, node: &str, is_told_late: bool) -> Result<f64> {
    bed.fleet.change(node, |machine| machine.misreported_as = is_told_late.then_some(Power::On));
    bed.fleet.set_power(node, Power::Terminated);
    let heartbeat = heartbeat(bed, node).await?;
    let overdue_at = Instant::now() + OVERDUE_AFTER - Timestamp::now().duration_since(heartbeat).unsigned_abs();
    if is_told_late {
        tokio::time::sleep_until((overdue_at + Duration::from_secs(1)).into()).await;
        bed.fleet.change(node, |machine| machine.misreported_as = None);
    }
    let began = overdue_at.max(Instant::now());
    bed.aws.send(&notices::terminated(&bed.fleet.instance_id(node)));
    let is_freed = async || bed.fleet.count(|pod| pod.node == node && pod.gone_at.is_none()) == 0;
    lifeboat_testbed::until("they are freed", is_freed).await?;
    Ok((when(bed, |pod| pod.gone_at.filter(|_| pod.node == node)).await? - began).as_secs_f64())
}

pub async fn dead_nodes() -> Result<()> {
    let bed = Testbed::start(options(true)).await?;
    let (cloud, metal, told) = (names("cloud", ROUNDS), names("metal", ROUNDS), names("told", 2 * ROUNDS));
    bed.fleet.add_all(&[&cloud[..], &told].concat(), Platform::Ec2).await?;
    bed.fleet.add_all(&metal, Platform::Metal).await?;
    for (cloud, metal) in cloud.iter().zip(&metal) {
        bed.fleet.place(&[cloud], 1, [stateful_set(cloud)]).await?;
        bed.fleet.place(&[metal], 1, [deployment(metal, 1)]).await?;
    }
    for node in &told {
        bed.fleet.place(&[node], 30, pods(node, 29).chain([stateful_set(&format!("db-{node}"))])).await?;
    }
    bed.fleet.serving(ROUNDS * 62, |_| true).await?;
    // Enough healthy nodes to keep the brake off, and room for the replacements away from the next victims.
    bed.fleet.add_all(&names("healthy", 60), Platform::Ec2).await?;
    for node in cloud.iter().chain(&metal).chain(&told) {
        bed.cordon(node, true).await?;
    }
    let _lifeboat = bed.lifeboat().leading().await?;
    pause(11.0).await;

    let moments =
        [("an overdue heartbeat, after a \"terminated\" message", false), ("that message, once it is overdue", true)];
    for (nodes, (moment, is_told_late)) in told.chunks(ROUNDS).zip(moments) {
        let mut samples = Samples::default();
        for node in nodes {
            samples.push(terminate(&bed, node, is_told_late).await?);
        }
        println!("{moment}, to 30 pods freed: {samples}");
    }

    let die = async |node: &String| die_after_a_heartbeat(&bed, node).await;
    let deaths = try_join_all(cloud.iter().chain(&metal).map(die)).await?;
    let (mut proven, mut unproven) = (Samples::default(), Samples::default());
    deaths[..ROUNDS].iter().for_each(|(died, recreated)| proven.push((*recreated - *died).as_secs_f64()));
    for (node, &(_, at)) in metal.iter().zip(&deaths[ROUNDS..]) {
        unproven.push((at - bed.fleet.lock().unreachable_at[node]).as_secs_f64());
    }
    println!("unannounced death to StatefulSet pod re-created, with a cloud: {proven}");
    println!("node marked unreachable to Deployment pod re-created, without one: {unproven}");
    Ok(())
}

/// Binds a pod to a node that is being drained just as its leader goes, and times the eviction.
pub async fn failover() -> Result<()> {
    let bed = Testbed::start(options(false)).await?;
    bed.fleet.add_all(&["victim"], Platform::Ec2).await?;
    let mut leader = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    for (signal, what) in [("KILL", "leader killed"), ("TERM", "handover")] {
        let mut samples = Samples::default();
        for round in 0..ROUNDS {
            let (standby, name) = (bed.lifeboat().ready().await?, format!("{signal}-{round}").to_lowercase());
            pause(1.0 + fastrand::f64()).await;
            let began = Instant::now();
            leader.signal(signal)?;
            eventually("it exits", 30, async || leader.process.exit_code()).await?;
            bed.apply(pod(&name, "victim")).await?;
            samples.push((when(&bed, |pod| pod.asked_at.filter(|_| pod.name == name)).await? - began).as_secs_f64());
            leader = standby;
        }
        println!("{what} to the drain resuming: {samples}");
    }
    Ok(())
}
