//! The chart's agent, in its pod, with a stand-in for Google's metadata server on the machines' bridge.

use std::time::{Duration, Instant};

use lifeboat_testbed::{
    cloud::metadata::{Metadata, REPORTS},
    fleet::Platform,
    nodes::{image, network::HOST},
    notices::from_now,
};

use crate::{
    chart::{CHART, helm},
    prelude::*,
};

const PODS: usize = 45;

/// What `kubectl top` would show, in MiB.
async fn working_set(cluster: &Cluster) -> Result<f64> {
    eventually("the kubelet has measured the agent", PATIENCE, async || {
        let summary = cluster.get(&format!("{NODES}/m1/proxy/stats/summary?only_cpu_and_memory=true")).await.ok()?;
        let pod = items(&summary["pods"]).iter().find(|pod| text(&pod["podRef"]["name"]).contains("-agent-"))?;
        Some(pod["containers"][0]["memory"]["workingSetBytes"].as_f64()? / 1024.0 / 1024.0)
    })
    .await
}

#[tokio::test]
async fn a_preemption_is_relayed_and_every_pod_has_a_true_outcome_after_the_power_is_cut() -> Result<()> {
    let cluster =
        Cluster::start_with(Options { real_nodes: 1, chart: false, ..Options::default() }, &[image()]).await?;
    let metadata = Metadata::listen(HOST, Platform::Gce).await?;
    let open = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    cluster.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), open).await?;
    // The controller runs off the node, as it is meant to.
    let values =
        format!("--set=replicas=0,agent.enabled=true,agent.cloud=gcp,agent.metadataEndpoint={}", metadata.server.url);
    helm(&cluster, &["install", "lifeboat", CHART, &values]).await?;
    until("the agent has reported", async || cluster.get(&format!("{REPORTS}/m1")).await.is_ok()).await?;
    println!("the kubelet counts {:.1} MiB as the agent's working set", working_set(&cluster).await?);
    let _lifeboat = cluster.lifeboat().leading().await?;
    let kinds: [&[&str]; 3] = [&[], &["-takes=5s"], &["-on-term=ignore"]];
    cluster
        .place("m1", PODS, pods("m1", PODS).zip(kinds.into_iter().cycle()).map(|(pod, flags)| app(pod, flags)))
        .await?;
    let is_ours = |pod: &lifeboat_testbed::fleet::PodLife| pod.namespace == "default";

    let began = Instant::now();
    metadata.interrupt(from_now(30));
    tokio::time::sleep_until((began + Duration::from_secs(30)).into()).await;
    let mut asked: Vec<_> =
        cluster.fleet.history(is_ours).iter().filter_map(|pod| Some(pod.asked_at? - began)).collect();
    cluster.fleet.set_power("m1", Power::Stopped);

    asked.sort();
    println!("the pods were asked to stop from {:.2?} to {:.2?} after the notice", asked.first(), asked.last());
    assert_eq!(asked.len(), PODS);
    let record = record_in(&cluster, "m1", "Completed").await?;
    println!("{}", cluster.cli(&["explain", "m1"]).await?.success()?);
    assert_eq!(
        (&record["spec"]["notices"][0]["source"], items(&record["status"]["pods"]).len()),
        (&json!("agent"), PODS)
    );
    assert_agrees_with_the_log(&cluster, &record);
    Ok(())
}
