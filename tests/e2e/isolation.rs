//! One slow or broken thing stops nothing else.

use crate::prelude::*;

/// Installs a webhook that holds each of Lifeboat's writes to these resources for so many seconds.
async fn slow_down(bed: &Testbed, seconds: u8, resources: &[&str]) -> Result<HungWebhooks> {
    let hung = HungWebhooks::install(bed, &[(seconds, resources)]).await?;
    let probe = node_drain("probe", "nowhere");
    hung.catch(async || bed.post(&format!("{RECORDS}?dryRun=All"), &probe).await).await?;
    Ok(hung)
}

#[tokio::test]
async fn a_held_pod_keeps_its_last_safe_moment_while_updates_of_its_record_hang() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("held", "victim").grace(30), shut_budget("held")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 55);
    waits_for(&bed, "victim", "held", "held by budget").await?;

    let _hung = slow_down(&bed, 10, &["nodedrains"]).await?;
    (0..6).for_each(|later| _ = bed.warn("victim", 60 + later));

    let grace = grace_given(&bed, "held").await?;
    assert!(grace >= 22, "it was asked so late that it got {grace} s");
    Ok(())
}

#[tokio::test]
async fn a_pod_that_stops_with_a_grace_of_millennia_does_not_keep_the_status_from_being_written() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("eternal", "victim").stops_in(3600)]).await?;
    let grace = json!({"gracePeriodSeconds": 99_999_999_999_i64});
    bed.send("DELETE", &format!("{PODS}/eternal"), "application/json", &grace).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.warn("victim", 120);

    let record = waits_for(&bed, "victim", "eternal", "").await?;
    assert_eq!(entry(&record, "eternal")["action"], "AlreadyTerminating");
    Ok(())
}

#[tokio::test]
async fn a_taint_with_a_time_out_of_range_costs_only_that_field() -> Result<()> {
    let bed = Testbed::with_nodes(&["odd"]).await?;
    let taint = json!({"key": "late", "effect": "NoExecute", "timeAdded": "9999-12-31T23:59:59Z"});
    bed.patch(&format!("{NODES}/odd"), json!({"spec": {"taints": [taint]}})).await?;
    let lifeboat = bed.lifeboat().leading().await?;

    bed.warn("odd", 120);

    bed.record_in("odd", "Drained").await?;
    assert_has(&lifeboat.logs("timeAdded").await?, "node odd");
    Ok(())
}

#[tokio::test]
async fn deleting_the_crd_releases_the_node_and_its_detached_pod() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.warn("victim", 120);
    waits_for(&bed, "victim", "web", "serving until").await?;

    bed.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedrains.lifeboat.sh").await?;

    unmarked(&bed, "victim").await?;
    until("no pod is detached", async || bed.fleet.count(|pod| pod.detached && pod.gone_at.is_none()) == 0).await
}

#[tokio::test]
async fn hundreds_of_evictions_that_hang_cost_neither_the_lease_nor_another_nodes_drain() -> Result<()> {
    let crowded = ["a", "b", "c", "d"];
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    bed.fleet.add_all(&[&crowded[..], &["other"]].concat(), Platform::Ec2).await?;
    run_pods(&bed, crowded.iter().flat_map(|node| pods(node, 100)).chain([pod("spared", "other")])).await?;
    // The API server gives up on each handshake after 10 s.
    let hung = HungWebhooks::install(&bed, &[(10, &["pods/eviction"][..]); 3]).await?;
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a-0"}});
    hung.catch(async || bed.post(&format!("{PODS}/a-0/eviction?dryRun=All"), &probe).await).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    crowded.iter().for_each(|node| _ = bed.warn(node, 120));
    pause(8.0).await;

    bed.warn("other", 120);
    grace_given(&bed, "spared").await?;

    assert_eq!(bed.fleet.count(|pod| pod.asked_at.is_some()), 1, "it waited until the others' evictions gave up");
    assert!(!lifeboat.log().contains("standing by"), "{}", lifeboat.log());
    Ok(())
}

#[tokio::test]
async fn more_nodes_than_one_connection_has_streams_are_all_watched_at_once() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let nodes: Vec<_> = (0..120).map(|index| format!("node-{index}")).collect();
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply_all(nodes.iter().map(|node| node_drain(node, node))).await?;

    let watches = |metrics: String| -> usize {
        let of_pods = |line: &&str| line.starts_with("apiserver_longrunning_requests") && line.contains("\"pods\"");
        metrics.lines().filter(of_pods).filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
    };
    until("every node has a watch", async || bed.text("/metrics").await.is_ok_and(|it| watches(it) > nodes.len())).await
}

#[tokio::test]
async fn a_node_is_drained_though_every_write_takes_four_seconds() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("web", "victim")]).await?;
    let _hung = slow_down(&bed, 4, &["*/*"]).await?;
    let _replicas = (bed.lifeboat().ready().await?, bed.lifeboat().ready().await?);

    bed.warn("victim", 120);

    assert_eq!(entry(&bed.record_in("victim", "Drained").await?, "web")["action"], "Evicted");
    Ok(())
}

#[tokio::test]
async fn no_pod_is_moved_until_every_node_of_one_command_is_cordoned() -> Result<()> {
    let bed = Testbed::with_nodes(&["first", "second"]).await?;
    run_pods(&bed, [pod("web", "first")]).await?;
    // The command's own records are taken away, and put back one at a time as over a slow link.
    bed.cli(&["drain", "first", "second", "--no-wait"]).await?;
    let mut records = bed.list(RECORDS).await?;
    for record in &mut records {
        bed.delete(&path_of(record)).await?;
        record["metadata"] =
            json!({"name": record["metadata"]["name"], "annotations": record["metadata"]["annotations"]});
    }
    let _lifeboat = bed.lifeboat().leading().await?;

    bed.apply(records.remove(0)).await?;
    waits_for(&bed, "first", "web", "").await?;
    pause(2.0).await;
    assert_eq!(bed.fleet.asked_on("first"), 0);
    bed.apply(records.remove(0)).await?;

    bed.record_in("first", "Drained").await.map(drop)
}
