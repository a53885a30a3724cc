//! Cluster Autoscaler with its kwok provider. `CLUSTER_AUTOSCALER` is the path of its binary.

use lifeboat_testbed::{
    fleet::{Machine, Platform},
    kwok,
};

use crate::{comparison::*, prelude::*};

const GROUP: &str = "cluster-autoscaler.kwok.nodegroup/name";

/// Adds a node to the one node group, and deploys workloads.
async fn add_node(bed: &Testbed, name: &str, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    let mut machine = Machine::new(Platform::Metal);
    machine.provider_id = Some(format!("kwok:{name}"));
    bed.fleet.add(name, machine).await?;
    let annotations = json!({kwok::ANNOTATION: "fake", GROUP: "workers"});
    bed.patch(&format!("{NODES}/{name}"), json!({"metadata": {"annotations": annotations}})).await?;
    deploy(bed, objects).await
}

/// New nodes are copies of the first, and register at once. Its waits of minutes before a scale-down are cut to 10 s.
async fn start_autoscaler(bed: &Testbed) -> Result<Program> {
    let mut command = bed.plane.command(given("CLUSTER_AUTOSCALER")?);
    let config = json!({
        "apiVersion": "v1alpha1",
        "readNodesFrom": "cluster",
        "nodegroups": {"fromNodeAnnotationKey": GROUP},
        "nodes": {"skipTaint": true},
    });
    let map = json!({"metadata": {"name": "kwok-provider-config"}, "data": {"config": config.to_string()}});
    bed.post("/api/v1/namespaces/default/configmaps", &map).await?;
    command.env("KWOK_PROVIDER_MODE", "local").env("POD_NAMESPACE", "default").args([
        "--cloud-provider=kwok",
        "--leader-elect=false",
        "--scale-down-unneeded-time=10s",
        "--scale-down-delay-after-add=10s",
        "--unremovable-node-recheck-timeout=10s",
        &format!("--kubeconfig={}", bed.plane.kubeconfig.display()),
        &format!("--address=127.0.0.1:{}", free_port()),
        "--v=1",
    ]);
    Program::start(bed, "cluster-autoscaler", &mut command)
}

/// The node that stays has 40 of its 64 CPUs taken, and the idle one has a single replica that needs `cpus`.
async fn scale_down(side: Side, cpus: u32) -> Result<Outcome> {
    let bed = testbed_for_guard().await?;
    add_node(&bed, "busy", single_replica("big", 40)).await?;
    bed.cordon("busy", true).await?;
    add_node(&bed, "idle", single_replica("web", cpus)).await?;
    bed.cordon("busy", false).await?;
    let (_lifeboat, _machines) = (side.guard(&bed).await?, kwok::supply_machines(&bed.fleet));
    let trial = Trial::begin(&bed).await?;

    let _autoscaler = start_autoscaler(&bed).await?;

    trial.end_after_a_node_goes().await
}

#[tokio::test]
async fn a_scale_down_takes_nothing_down() -> Result<()> {
    let (without, with) = compare(async |side| scale_down(side, 10).await).await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}

/// Cluster Autoscaler looks for room for each pod on a node that it drains, even one whose replacement already has a node.
#[tokio::test]
async fn a_scale_down_that_leaves_no_room_to_spare_launches_no_node() -> Result<()> {
    let (without, with) = compare(async |side| scale_down(side, 20).await).await?;
    with.assert_spared_the_downtime_of(&without);
    Ok(())
}
