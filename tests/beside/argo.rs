//! Argo Rollouts' own controller. `ARGO` is the path of its binary, and `ARGO_CRDS` that of the folder with its CRDs.

use lifeboat_testbed::{
    availability::Availability,
    guard::{ENABLED, Guard},
    nodes::{Cluster, workload::*},
    rollouts::{ROLLOUTS, rollout},
};

use crate::{host, prelude::*};

async fn start_argo(bed: &Testbed) -> Result<Program> {
    let mut command = bed.plane.command(given("ARGO")?);
    install_crds(bed, &given("ARGO_CRDS")?).await?;
    command.args([
        "--leader-elect=false",
        &format!("--metricsPort={}", free_port()),
        &format!("--healthzPort={}", free_port()),
    ]);
    Program::start(bed, "argo", command.env("POD_NAMESPACE", "default"))
}

/// A testbed with simulated kubelets, whose node `victim` has these workloads.
async fn with_argo(pods: usize, workloads: Vec<Value>) -> Result<(Testbed, Program)> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let argo = start_argo(&bed).await?;
    bed.apply_all(workloads.iter().map(|workload| service(text(&workload["metadata"]["name"])))).await?;
    let slow = workloads.into_iter().map(|workload| workload.annotated(START_SECONDS, 3));
    bed.fleet.place(&["victim"], pods, slow).await?;
    Ok((bed, argo))
}

#[tokio::test]
async fn a_canary_and_a_blue_green_rollout_serve_throughout_a_warning() -> Result<()> {
    let _host = host::share().await?;
    let mut blue_green = rollout("blue", 1);
    blue_green["spec"]["strategy"] = json!({"blueGreen": {"activeService": "blue"}});
    let (bed, _argo) = with_argo(2, vec![rollout("canary", 1), blue_green]).await?;
    let (availability, _lifeboat) = (Availability::watch(&bed, 2).await?, bed.lifeboat().leading().await?);

    bed.warn("victim", 120);
    bed.record_in("victim", "Drained").await?;

    assert_eq!(availability.went_down(), [""; 0]);
    let is_healthy = |rollout: &Value| rollout["status"]["phase"] == "Healthy";
    until("Argo finds both healthy", async || bed.list(ROLLOUTS).await.is_ok_and(|all| all.iter().all(is_healthy)))
        .await
}

#[tokio::test]
async fn a_rollout_that_is_paused_in_mid_update_is_left_alone() -> Result<()> {
    let _host = host::share().await?;
    let (bed, _argo) = with_argo(2, vec![rollout("web", 2)]).await?;
    let path = format!("{ROLLOUTS}/web");
    let is_in = async |phase: &str| bed.get(&path).await.is_ok_and(|it| it["status"]["phase"] == phase);
    until("it is healthy", async || is_in("Healthy").await).await?;
    bed.cordon("spare", true).await?;
    bed.patch(&path, json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})).await?;
    until("it is paused", async || is_in("Paused").await).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 120);

    let record = bed.record_in("victim", "Drained").await?;
    assert!(items(&record["status"]["pods"]).iter().all(|pod| pod["detachedAt"].is_null()), "{record:#}");
    Ok(())
}

#[tokio::test]
async fn on_real_nodes_no_request_to_a_rollout_fails_while_kubectl_drains_past_the_guard() -> Result<()> {
    let _host = host::take_whole().await;
    let cluster = Cluster::start_with(Options { real_nodes: 2, values: ENABLED, ..Options::default() }, &[]).await?;
    let _argo = start_argo(&cluster).await?;
    cluster.apply(server_service("canary")).await?;
    cluster.place("m1", 1, [running(rollout("canary", 1), pausing_server())]).await?;
    let _lifeboat = Guard::start(&cluster, "{}").await?;

    assert_eq!(cluster.failures_in_kubectl_drain("m1", &["canary"]).await?, [0]);
    Ok(())
}
