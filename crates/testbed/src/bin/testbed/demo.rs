//! A spot node with 40 pods gets a warning, and vanishes before its drain is over. A second cluster has the same happen to
//! it without Lifeboat.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lifeboat_testbed::{
    Options, Testbed,
    api::{items, text},
    availability::Availability,
    cloud::{
        azure::{self, Azure},
        gcp::Gcp,
        moto::Moto,
    },
    eventually,
    fleet::{Platform, Power},
    manifests::{START_SECONDS, With, deployment, service, shut_budget, stateful_set},
    notices, pause,
};

const NODE: &str = "spot-1";
const SPARE: &str = "steady-1";
const APPS: [&str; 5] = ["web", "worker", "slow", "held", "db"];
/// A cloud's controller deletes the Node of a machine that is gone, some time after it has ceased to be Ready.
const NODE_DELETED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Cloud {
    Aws,
    Gcp,
    Azure,
}

enum Emulator {
    Aws(Box<Moto>),
    Gcp(Gcp),
    Azure(Azure),
}

pub async fn run(cloud: Cloud) -> Result<()> {
    println!("Starting etcd, Kubernetes, simulated kubelets and a cloud emulator, all on loopback.");
    let (bed, twin) = (start().await?, start().await?);
    let emulator = Emulator::start(&bed, cloud).await?;
    twin.fleet.add_all(&[NODE, SPARE], Platform::Ec2).await?;
    let (_, _, _lifeboat) =
        tokio::try_join!(fill(&bed), fill(&twin), bed.lifeboat().cloud(emulator.environment()).leading())?;
    let availability = Availability::watch(&bed, 1).await?;
    println!("{NODE} runs 40 pods. `slow` ignores SIGTERM, `held` has a shut budget, `db` takes minutes to stop,");
    println!("and `web` is the only replica of its Service.\n");

    let began = Instant::now();
    let say = |line: &str| println!("{:5.1} s  {line}", began.elapsed().as_secs_f64());
    say(emulator.warn(&bed).await?);
    let mut shown = String::new();
    while bed.fleet.first("held").gone_at.is_none() {
        let left = bed.fleet.count(|pod| pod.node == NODE && pod.gone_at.is_none());
        let line = format!("{} pods asked to stop, {left} left", bed.fleet.asked_on(NODE));
        if std::mem::replace(&mut shown, line.clone()) != line {
            say(&line);
        }
        ensure!(began.elapsed().as_secs() < 60, "the drain did not get on");
        pause(0.5).await;
    }
    say("the machine vanishes, with `db` still on it");
    emulator.vanish(&bed).await?;
    twin.fleet.set_power(NODE, Power::Terminated);
    let vanished_at = Instant::now();
    bed.fleet.serving(1, |pod| pod.app == "db" && pod.node != NODE).await?;
    say("the cloud confirmed it, and `db` runs on another node");

    bed.record_in(NODE, "Completed").await?;
    bed.event(NODE, "DrainFinished").await?;
    let described = bed.plane.run("kubectl", &["describe", "node", NODE]).await?.success()?;
    println!("\n$ kubectl describe node {NODE}");
    described.lines().skip_while(|line| !line.starts_with("Events:")).for_each(|line| println!("{line}"));
    ensure!(availability.went_down().is_empty(), "the Service went down");
    println!("\nThe Service `web` had a ready endpoint throughout.");
    let is_known =
        |record: &serde_json::Value| items(&record["status"]["workloads"]).iter().all(|it| it["done"] == true);
    eventually("the workloads are whole", 120, async || {
        bed.records(NODE).await.ok().filter(|all| all.iter().all(is_known))
    })
    .await?;
    println!("\n$ lifeboat explain {NODE}\n{}", bed.cli(&["explain", NODE]).await?.success()?);
    println!("Waiting up to two minutes for the second cluster, where the same machine vanished without Lifeboat.");
    let without = recovery_of(&twin, vanished_at).await?;
    println!("\n$ lifeboat report --since 1h\n{}", bed.cli(&["report", "--since", "1h"]).await?.success()?);
    compare(&serde_json::from_str(&bed.cli(&["report", "-o", "json"]).await?.success()?)?, without);
    Ok(())
}

async fn start() -> Result<Testbed> {
    Testbed::start(Options { is_test: false, node_grace: Duration::from_secs(50), ..Options::default() }).await
}

async fn fill(bed: &Testbed) -> Result<()> {
    let objects = [
        deployment("web", 1).grace(5).annotated(START_SECONDS, 2),
        deployment("worker", 36).grace(5).stops_in(3),
        stateful_set("slow").grace(5).stops_in(60),
        stateful_set("held").grace(10).stops_in(1),
        stateful_set("db").grace(600).stops_in(600),
        shut_budget("held"),
        service("web"),
    ];
    bed.fleet.place(&[NODE], 40, objects).await
}

/// How long each app has no pod that serves, when nothing hears the warning.
async fn recovery_of(twin: &Testbed, vanished_at: Instant) -> Result<Vec<Duration>> {
    pause(NODE_DELETED_AFTER.saturating_sub(vanished_at.elapsed()).as_secs_f64()).await;
    twin.delete(&format!("/api/v1/nodes/{NODE}")).await?;
    let is_back = async |app: &str| {
        let serves = async || {
            (twin.fleet.count(|pod| pod.app == app && pod.node == SPARE && pod.ready) > 0)
                .then(|| vanished_at.elapsed())
        };
        eventually(&format!("{app} is back"), 180, serves).await
    };
    futures::future::try_join_all(APPS.map(is_back)).await
}

fn compare(report: &serde_json::Value, without: Vec<Duration>) {
    println!("Seconds with no Ready pod   With Lifeboat   Without");
    for (app, without) in APPS.into_iter().zip(without) {
        let workload =
            items(&report["workloads"]).iter().find(|it| text(&it["workload"]).ends_with(&format!("/{app}")));
        let with = workload.map_or("?".to_owned(), |it| it["downSeconds"].to_string());
        let unseen = if workload.is_some_and(|it| it["partlyUnseen"] == true) { " or more" } else { "" };
        println!("  {app:<26}{:>13}{:>10}", with + unseen, without.as_secs());
    }
    let after = NODE_DELETED_AFTER.as_secs();
    println!(
        "Without it, none of the 40 pods was asked to stop. The demo deleted that Node after {after} s, as a cloud would."
    );
}

impl Emulator {
    async fn start(bed: &Testbed, cloud: Cloud) -> Result<Self> {
        let nodes = [NODE, SPARE];
        if let Cloud::Gcp = cloud {
            bed.fleet.add_all(&nodes, Platform::Gce).await?;
            return Ok(Self::Gcp(Gcp::start(bed).await?));
        }
        if let Cloud::Azure = cloud {
            bed.fleet.add_all(&nodes, Platform::Azure).await?;
            return Ok(Self::Azure(Azure::start(bed).await?));
        }
        let moto = Moto::start(bed).await?;
        for node in nodes {
            moto.add_node(bed, node).await?;
        }
        Ok(Self::Aws(Box::new(moto)))
    }

    fn environment(&self) -> Vec<(String, String)> {
        match self {
            Self::Aws(moto) => moto.environment(),
            Self::Gcp(gcp) => gcp.environment(),
            Self::Azure(azure) => azure.environment(),
        }
    }

    async fn warn(&self, bed: &Testbed) -> Result<&'static str> {
        let instance = bed.fleet.instance_id(NODE);
        match self {
            Self::Aws(moto) => {
                moto.send(&notices::spot_warning(&instance, 25)).await?;
                Ok("a spot warning arrives on SQS, with 25 of its 120 s left")
            }
            Self::Gcp(gcp) => {
                bed.fleet.set_condition(NODE, "Ready", "False", "node is shutting down").await?;
                gcp.publish(notices::gcp("preempted", NODE, &instance, notices::from_now(-2), 2)).await?;
                Ok("the kubelet reports a shutdown, and Pub/Sub says that it is a preemption")
            }
            Self::Azure(_) => {
                azure::announce(bed, NODE, "Preempt Scheduled", Some(notices::from_now(25))).await?;
                Ok("AKS sets a condition on the Node: a preemption, in 25 s")
            }
        }
    }

    async fn vanish(&self, bed: &Testbed) -> Result<()> {
        bed.fleet.set_power(NODE, Power::Terminated);
        if let Self::Aws(moto) = self {
            let instance = bed.fleet.instance_id(NODE);
            moto.terminate(&instance).await?;
            moto.send(&notices::terminated(&instance)).await?;
        }
        Ok(())
    }
}
