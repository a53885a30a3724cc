//! A full node's evictions, all at once through the guard, where most of the pods belong to a large Deployment.

use anyhow::{Context, Result};
use futures::future::join_all;
use lifeboat_testbed::{
    NAMESPACE, Options, Replica, Testbed,
    api::DEPLOYMENTS,
    control_plane::connect,
    eventually,
    fleet::{Platform, PodLife},
    guard::{self, Guard},
    lifelike,
    manifests::deployment,
    pause,
};
use serde_json::json;

use super::{
    Setup,
    contender::{Contender, add_peer_account},
    downtime, names, options, settle, single_replica,
};

const SINGLES: usize = 30;
const LARGE: usize = 1000;
const LARGE_ON_THE_NODE: usize = 80;
/// As `kubectl drain` does.
const RETRY_AFTER: f64 = 5.0;

pub async fn run(setup: &Setup) -> Result<()> {
    for _ in 0..setup.rounds.unwrap_or(3) {
        for lifeboat in setup.lifeboats() {
            run_once(&lifeboat, setup).await?;
        }
    }
    Ok(())
}

async fn run_once(lifeboat: &Contender, setup: &Setup) -> Result<()> {
    let bed = Testbed::start(Options { values: guard::ENABLED, lifelike: true, ..options(true) }).await?;
    let (apps, victims) = (names("app", setup.scaled(SINGLES)), ["victim".to_owned()]);
    let pods = fill(&bed, &apps, setup).await?;
    add_peer_account(&bed).await?;
    let drainer = connect(&bed.plane.kubeconfig_for(NAMESPACE, "peer", bed.plane.port).await?).await?;
    join_all(pods.iter().map(|_| drainer.text("/version"))).await;
    let guard = Guard::new(&bed).await?;
    let replica = guard.lifeboat(&bed).binary(lifeboat.lifeboat().context("not a build")?).leading().await?;
    guard.register(&bed, &replica).await?;
    settle(&bed).await?;
    let before = counts(&bed, &replica).await?;

    let evict = async |pod: &PodLife| drainer.evict(&pod.namespace, &pod.name, json!({})).await;
    let mut first_answers = None;
    let drain = async {
        bed.cordon("victim", true).await?;
        join_all(pods.iter().map(&evict)).await;
        first_answers = Some(counts(&bed, &replica).await?);
        // A drainer asks again for each pod that it was refused.
        loop {
            pause(RETRY_AFTER).await;
            let left = bed.fleet.history(|pod| pod.node == "victim" && pod.asked_at.is_none());
            if left.is_empty() {
                return std::future::pending::<Result<()>>().await;
            }
            join_all(left.iter().map(&evict)).await;
        }
    };
    let downtime = tokio::select! {
        downtime = downtime::follow(&bed, &apps, &victims) => downtime,
        Err(error) = drain => return Err(error),
    };

    let after = first_answers.context("the first evictions were never all answered")?;
    let [all, allowed, held, unjudged, passed] = std::array::from_fn(|index| after[index] - before[index]);
    println!(
        "{lifeboat:<16} {} of {} judged: {allowed} allowed, {held} held, {unjudged} unjudged, {} answered otherwise; the \
         API server gave up on {passed}; peak {:.1} MiB\n{:16} of {} single replicas, {downtime}",
        allowed + held,
        pods.len(),
        all - allowed - held - unjudged,
        replica.memory("VmHWM")?,
        "",
        apps.len(),
    );
    Ok(())
}

/// Returns the pods of the node that is to be drained.
async fn fill(bed: &Testbed, apps: &[String], setup: &Setup) -> Result<Vec<PodLife>> {
    let (on_the_node, large) = (setup.scaled(LARGE_ON_THE_NODE), setup.scaled(LARGE));
    bed.fleet.add_all(&["victim"], Platform::Ec2).await?;
    let singles = apps.iter().flat_map(|app| single_replica(app));
    bed.apply_all(singles.chain([lifelike::pod(deployment("large", on_the_node))])).await?;
    bed.fleet.serving(apps.len() + on_the_node, |_| true).await?;
    bed.cordon("victim", true).await?;
    bed.fleet.add_all(&names("spare", 10), Platform::Ec2).await?;
    bed.patch(&format!("{DEPLOYMENTS}/large"), json!({"spec": {"replicas": large}})).await?;
    let is_whole = async || (bed.fleet.count(|pod| pod.app == "large" && pod.ready) >= large).then_some(());
    eventually("the large Deployment is Ready", 600, is_whole).await?;
    bed.cordon("victim", false).await?;
    Ok(bed.fleet.history(|pod| pod.node == "victim"))
}

/// The guard's reviews in all and by answer, and the evictions that the API server let pass for want of an answer.
async fn counts(bed: &Testbed, replica: &Replica) -> Result<[f64; 5]> {
    let answered = async |answer: &str| replica.metric(&format!("guard_reviews_total{{answer=\"{answer}\"")).await;
    Ok([
        replica.metric("guard_reviews_total").await,
        answered("allowed").await,
        answered("held").await,
        answered("unjudged").await,
        bed.metric("apiserver_admission_webhook_fail_open_count{").await?,
    ])
}
