//! Failed requests while a Deployment's single replica moves.

use lifeboat_testbed::nodes::traffic::{Traffic, report_failures, request};

use crate::prelude::*;

/// Drains `m1` under traffic, and returns how many requests failed.
async fn failures(cluster: &Cluster, by_lifeboat: bool, has_pre_stop: bool) -> Result<usize> {
    let drainer = if by_lifeboat { "lifeboat" } else { "kubectl" };
    let name = format!("{drainer}-{}", if has_pre_stop { "with-pre-stop" } else { "plain" });
    let container = if has_pre_stop { pausing_server() } else { server() };
    cluster.place("m1", 1, [running(deployment(&name, 1), container), server_service(&name)]).await?;
    let address = cluster.service_address(&name).await?;
    let (old, traffic) = (cluster.fleet.first(&name), Traffic::start(address.clone()).await?);
    pause(2.0).await;

    if by_lifeboat {
        cluster.cli(&["drain", "m1"]).await?.success()?;
    } else {
        cluster.plane.run("kubectl", &["drain", "m1"]).await?.success()?;
    }
    until("the new pod answers", async || request(address.clone()).await.is_ok_and(|pod| pod != old.name)).await?;
    pause(2.0).await;

    let failed = report_failures(&name, &traffic.stop().await);
    if by_lifeboat {
        assert_agrees_with_the_log(cluster, &record_in(cluster, "m1", "Drained").await?);
        cluster.delete(RECORDS).await?;
    } else {
        cluster.cordon("m1", false).await?;
    }
    unmarked(cluster, "m1").await.map(|()| failed)
}

#[tokio::test]
async fn no_request_fails_while_a_single_replica_with_a_pre_stop_pause_moves() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let _lifeboat = cluster.lifeboat().leading().await?;

    assert!(failures(&cluster, false, false).await? > 0, "the client does not notice an outage");
    failures(&cluster, false, true).await?;
    failures(&cluster, true, false).await?;

    assert_eq!(failures(&cluster, true, true).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_recorded_downtime_is_within_two_seconds_of_what_a_client_saw() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let _lifeboat = cluster.lifeboat().leading().await?;
    cluster.place("m1", 1, [running(stateful_set("db"), server()), server_service("db")]).await?;
    let address = cluster.service_address("db").await?;
    let traffic = Traffic::start(address.clone()).await?;
    pause(1.0).await;

    cluster.cli(&["drain", "m1"]).await?.success()?;

    let is_done = |entry: &Value| entry["done"] == true;
    let entry =
        async || Some(cluster.records("m1").await.ok()?.first()?["status"]["workloads"][0].clone()).filter(is_done);
    let entry = eventually("the workload is whole", 300, entry).await?;
    until("the new pod answers", async || request(address.clone()).await.is_ok()).await?;
    pause(1.0).await;
    let (seen, recorded) = (traffic.longest_silence().as_secs_f64(), entry["downSeconds"].as_f64());
    println!("the client saw {seen:.1} s, and the record has {recorded:?}");
    assert!(recorded.is_some_and(|recorded| recorded > 0.0 && (recorded - seen).abs() <= 2.0), "{entry:#}");
    Ok(())
}
