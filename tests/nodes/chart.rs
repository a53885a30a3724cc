//! The chart, with the binary in an image and the controller in pods.

use lifeboat_testbed::{
    guard::{ENABLED, leader_guards},
    nodes::{Image, image},
};

use crate::prelude::*;

pub const CHART: &str = "charts/lifeboat";

async fn two_nodes(images: &[Image<'_>]) -> Result<Cluster> {
    Cluster::start_with(Options { real_nodes: 2, chart: false, ..Options::default() }, images).await
}

pub async fn helm(cluster: &Cluster, arguments: &[&str]) -> Result<()> {
    let arguments = [arguments, &["--namespace", NAMESPACE, "--wait", "--timeout=280s"]].concat();
    let result = cluster.plane.run("helm", &arguments).await?.success();
    let Err(error) = result else { return Ok(()) };
    let pods = cluster.plane.run("kubectl", &["describe", "pods", "--namespace", NAMESPACE]).await?.stdout;
    let logs = cluster.plane.run("kubectl", &["logs", "deployment/lifeboat", "--namespace", NAMESPACE]).await?;
    Err(error.context(format!("{pods}\n{}{}\n{}", logs.stdout, logs.stderr, cluster.console("m2"))))
}

/// The pod that holds the Lease, once there is one.
async fn leader(cluster: &Cluster) -> Result<Value> {
    let holder = async || {
        let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat").await.ok()?;
        let holds = |pod: &Value| text(&lease["spec"]["holderIdentity"]).starts_with(text(&pod["metadata"]["name"]));
        cluster.list(OWN_PODS).await.ok()?.into_iter().find(holds)
    };
    eventually("a pod leads", PATIENCE, holder).await
}

#[tokio::test]
async fn the_leader_drains_its_own_node_and_an_uninstall_leaves_no_mark() -> Result<()> {
    let cluster = two_nodes(&[image()]).await?;
    helm(&cluster, &["install", "lifeboat", CHART]).await?;
    let first = leader(&cluster).await?;
    let node = text(&first["spec"]["nodeName"]);
    cluster.place(node, 2, [app(deployment("web", 1), &[]), app(stateful_set("db"), &["-code=3"])]).await?;

    cluster.cli(&["drain", node]).await?.success()?;

    let record = record_in(&cluster, node, "Drained").await?;
    println!("{}", cluster.cli(&["explain", node, "--all"]).await?.success()?);
    assert_agrees_with_the_log(&cluster, &record);
    assert_eq!(verdict(&record, text(&first["metadata"]["name"])), "Stopped");
    assert_ne!(leader(&cluster).await?["spec"]["nodeName"], node);

    helm(&cluster, &["uninstall", "lifeboat"]).await?;

    assert!(!cluster.is_marked(node).await, "{:#}", cluster.get(&format!("{NODES}/{node}")).await?);
    Ok(())
}

#[tokio::test]
async fn the_guard_answers_from_its_pod_with_the_certificate_that_the_hook_made() -> Result<()> {
    let cluster = two_nodes(&[image()]).await?;
    let on_m2 = r"--set-string=nodeSelector.kubernetes\.io/hostname=m2";
    helm(&cluster, &["install", "lifeboat", CHART, on_m2, "--set=replicas=1", ENABLED[0]]).await?;
    cluster.place("m1", 1, [app(deployment("web", 1), &[]), budget("web", "web", json!({"minAvailable": 1}))]).await?;
    leader_guards(&cluster).await?;

    // Without the guard, the budget would hold this for ever.
    cluster.plane.run("kubectl", &["drain", "m1", "--timeout=240s"]).await?.success().map(drop)
}
