//! A container reads its deadline from a downward API volume.

use std::time::Instant;

use crate::prelude::*;

fn reader(name: &str, flags: &[&str]) -> Value {
    let mut reader = app(pod(name, "m1"), &[flags, &["-watches", "/lifeboat/deadline"]].concat());
    let item = json!({"path": "deadline", "fieldRef": {"fieldPath": "metadata.annotations['lifeboat.sh/deadline']"}});
    let add = |list: &mut Value, item| list.as_array_mut().expect("a list").push(item);
    add(&mut reader["spec"]["volumes"], json!({"name": "lifeboat", "downwardAPI": {"items": [item]}}));
    add(&mut reader["spec"]["containers"][0]["volumeMounts"], json!({"name": "lifeboat", "mountPath": "/lifeboat"}));
    reader
}

#[tokio::test]
async fn a_pod_that_its_budget_holds_reads_its_deadline() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let _lifeboat = cluster.lifeboat().leading().await?;
    let stopping = reader("stopping", &["-takes", "100s"]).grace(110);
    cluster.place("m1", 2, [reader("held", &[]), shut_budget("held"), stopping]).await?;
    let read = |name: &str| cluster.truth.runs(|run| run.pod == name).pop()?.read;

    let began = Instant::now();
    cluster.warn("m1", 120);

    let (_, deadline) = eventually("the held pod reads its deadline", 80, async || read("held")).await?;
    let record = record_in(&cluster, "m1", "Draining").await?;
    assert_eq!(deadline[..19], text(&record["status"]["deadline"])[..19]);
    until("the other has read it or has ended", async || {
        read("stopping").is_some() || cluster.fleet.first("stopping").gone_at.is_some()
    })
    .await?;
    for name in ["held", "stopping"] {
        println!("{name}: read {:.1?} after the warning", read(name).map(|(at, _)| at - began));
    }
    Ok(())
}
