//! What Lifeboat reads for a replacement, as the API server's audit log shows it.

use lifeboat_testbed::{
    audit::ReadLog,
    guard::{ENABLED, Guard},
};

use crate::prelude::*;

/// One node, with a single replica.
async fn logged(log: &ReadLog) -> Result<Testbed> {
    let bed = Testbed::start(Options { api_server_flags: log.flags, values: ENABLED, ..Options::default() }).await?;
    bed.fleet.add_all(&["victim"], Platform::Ec2).await?;
    bed.fleet.place(&["victim"], 1, [deployment("web", 1)]).await.map(|()| bed)
}

#[tokio::test]
async fn a_replacement_that_waits_for_room_is_not_polled() -> Result<()> {
    let log = ReadLog::new()?;
    let bed = logged(&log).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("drain", "victim")).await?;
    waits_for(&bed, "victim", "web", "cannot be scheduled").await?;

    let began = from_now(0);
    pause(12.0).await;

    // The watch's own first reading may come after the record has said why the pod waits.
    assert!(log.since(began)?.count("get deployments") <= 1, "{}", log.since(began)?);
    Ok(())
}

#[tokio::test]
async fn the_guard_reads_a_nodes_workloads_as_soon_as_someone_cordons_it() -> Result<()> {
    let log = ReadLog::new()?;
    let bed = logged(&log).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    let has_read = |since, kind| log.since(since).is_ok_and(|reads| reads.count(kind) > 0);

    let cordoned_at = from_now(0);
    bed.cordon("victim", true).await?;

    until("its Deployment has been read", async || has_read(cordoned_at, "get deployments")).await?;
    until("its quota has been read", async || has_read(cordoned_at, "list resourcequotas")).await
}
