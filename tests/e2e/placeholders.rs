//! Placeholders, with the real scheduler.

use crate::prelude::*;

const RESERVING: &[&str] = &["--set=policy.rules[0].reserveCapacity=true"];
const POLICY: &str = "rules: [{reserveCapacity: true}]";

/// Waits until there are so many, and returns them.
async fn placeholders(bed: &Testbed, count: usize) -> Result<Vec<Value>> {
    let listed = async || bed.list(OWN_PODS).await.ok().filter(|pods| pods.len() == count);
    eventually(&format!("there are {count} placeholders"), 120, listed).await
}

/// A drain that a StatefulSet's pod holds up, beside a Deployment's pod that is replaced first.
async fn held_drain() -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_values(&["victim"], RESERVING).await?;
    join_pool(&bed, "victim", "db").await?;
    let zone = json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}]});
    let [volume, claim] = volume("data");
    let volume = volume.with(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}}}}));
    let database = stateful_set("db").claiming("data").needing_cpus(40).in_pool("db");
    bed.fleet.place(&["victim"], 2, [volume, claim, database, shut_budget("db"), deployment("web", 1)]).await?;
    let lifeboat = bed.lifeboat().policy(POLICY)?.leading().await?;
    bed.apply(node_drain("by-hand", "victim")).await?;
    detached(&bed, 1).await?;
    placeholders(&bed, 1).await.map(|_| (bed, lifeboat))
}

#[tokio::test]
async fn a_held_pod_gets_a_placeholder_with_its_needs_and_nothing_else_of_it() -> Result<()> {
    let (bed, _lifeboat) = held_drain().await?;

    let placeholder = placeholders(&bed, 1).await?.remove(0);

    let spec = &placeholder["spec"];
    assert_eq!(spec["containers"][0]["resources"], json!({"requests": {"cpu": "40"}}));
    assert_eq!((&spec["nodeSelector"], &spec["priority"]), (&json!({"pool": "db"}), &json!(-5)));
    assert_has(&spec["affinity"]["nodeAffinity"].to_string(), "topology.kubernetes.io/zone");
    assert_eq!((&placeholder["metadata"]["labels"]["app"], &spec["volumes"]), (&Value::Null, &Value::Null));
    Ok(())
}

#[tokio::test]
async fn the_real_pod_takes_the_room_that_its_placeholder_kept() -> Result<()> {
    let (bed, _lifeboat) = held_drain().await?;
    bed.fleet.add_all(&["added"], Platform::Ec2).await?;
    join_pool(&bed, "added", "db").await?;
    bed.fleet.serving(1, |pod| pod.namespace == NAMESPACE && pod.node == "added").await?;

    open_budget(&bed, "db").await?;

    moves_off(&bed, "db", "victim").await?;
    placeholders(&bed, 0).await.map(drop)
}

#[tokio::test]
async fn a_placeholder_goes_with_its_record_though_its_leader_is_killed() -> Result<()> {
    let (bed, lifeboat) = held_drain().await?;
    drop(lifeboat);
    bed.patch(&format!("{RECORDS}/by-hand/status"), json!({"status": {"phase": "Cancelled", "ending": "Released"}}))
        .await?;

    let _next = bed.lifeboat().policy(POLICY)?.leading().await?;

    placeholders(&bed, 0).await.map(drop)
}

#[tokio::test]
async fn room_is_reserved_shortly_before_a_planned_drain_and_not_on_its_own_node() -> Result<()> {
    let bed = Testbed::with_values(&["soon", "later"], RESERVING).await?;
    for node in ["soon", "later"] {
        bed.fleet.place(&[node], 1, [deployment(node, 1)]).await?;
    }
    let _lifeboat = bed.lifeboat().policy("rules: [{reserveCapacity: true, lead: 1h}]")?.leading().await?;

    for (node, seconds) in [("later", 9000), ("soon", 3880)] {
        let deadline = json!({"spec": {"deadline": format!("{:.0}", from_now(seconds))}});
        bed.apply(node_drain(node, node).with(deadline)).await?;
        bed.record_in(node, "Pending").await?;
    }

    bed.fleet.serving(1, |pod| pod.namespace == NAMESPACE && pod.node == "later").await?;
    assert_eq!(placeholders(&bed, 1).await?[0]["metadata"]["annotations"]["lifeboat.sh/placeholder"], "soon");
    Ok(())
}

/// A pod of 40 CPUs that cannot push a placeholder aside, which a budget holds on `node`. Only `spare` has room for it.
async fn place_meek(bed: &Testbed, node: &str, class: Value) -> Result<()> {
    let metadata = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "meek"}});
    bed.apply(metadata.with(class)).await?;
    let meek = deployment("meek", 1).needing_cpus(40).with_spec(json!({"priorityClassName": "meek"}));
    bed.fleet.place(&[node], 1, [meek.annotated("lifeboat.sh/replace-first", false), shut_budget("meek")]).await
}

/// Puts a StatefulSet's pod of 30 CPUs on `node`, where a budget holds it. Beside it, a node has no room for `meek`.
async fn place_held(bed: &Testbed, node: &str) -> Result<()> {
    bed.fleet.place(&[node], 1, [stateful_set("db").needing_cpus(30), shut_budget("db")]).await
}

#[tokio::test]
async fn no_placeholder_is_made_while_a_leaving_pod_never_preempts() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], RESERVING).await?;
    place_meek(&bed, "victim", json!({"value": 1000, "preemptionPolicy": "Never"})).await?;
    let lifeboat = bed.lifeboat().policy(POLICY)?.leading().await?;
    bed.apply(node_drain("by-hand", "victim")).await?;
    let has_decided = async || {
        lifeboat.log().contains("could not take it from a placeholder")
            || bed.fleet.count(|it| it.namespace == NAMESPACE) > 0
    };
    until("Lifeboat has decided on a placeholder", has_decided).await?;

    open_budget(&bed, "meek").await?;

    moves_off(&bed, "meek", "victim").await?;
    assert_eq!(bed.fleet.count(|pod| pod.namespace == NAMESPACE), 0);
    Ok(())
}

#[tokio::test]
async fn another_nodes_placeholder_gives_its_room_to_a_leaving_pod_of_no_higher_priority() -> Result<()> {
    let bed = Testbed::with_values(&["first", "second", "spare"], RESERVING).await?;
    place_held(&bed, "first").await?;
    place_meek(&bed, "second", json!({"value": -5})).await?;
    let _lifeboat = bed.lifeboat().policy(POLICY)?.leading().await?;
    bed.apply(node_drain("first", "first")).await?;
    bed.fleet.serving(1, |pod| pod.namespace == NAMESPACE && pod.node == "spare").await?;

    bed.apply(node_drain("second", "second")).await?;
    waits_for(&bed, "second", "meek", "budget").await?;
    open_budget(&bed, "meek").await?;

    moves_off(&bed, "meek", "second").await
}
