//! Failed requests while pods that exit at once on SIGTERM move, beside a busy kube-proxy.

use lifeboat_testbed::{
    guard::{ENABLED, Guard},
    nodes::traffic::{Traffic, report_failures},
};

use crate::prelude::*;

const APPS: [&str; 2] = ["single", "pair"];
const KEPT_CONNECTIONS: usize = 4;

/// Drains the two nodes in turn, each with the single replica and one of the pair. Returns how many new connections to
/// each app have failed.
async fn failures(policy: &str, by_lifeboat: bool, moves: usize) -> Result<[usize; 2]> {
    let cluster = Cluster::start_with(Options { real_nodes: 2, values: ENABLED, ..Options::default() }, &[]).await?;
    let _lifeboat = Guard::start(&cluster, policy).await?;
    cluster.apply_all(APPS.map(server_service)).await?;
    cluster
        .place("m1", 3, [running(deployment("single", 1), server()), running(deployment("pair", 2), server())])
        .await?;
    let _busy = cluster.keep_kube_proxy_busy().await?;
    let (mut fresh, mut kept): ([Vec<_>; 2], [Vec<_>; 2]) = Default::default();
    for [from, to] in [["m1", "m2"], ["m2", "m1"]].into_iter().cycle().take(moves) {
        move_one_of_the_pair(&cluster, from, to).await?;
        let mut clients = Vec::new();
        for app in APPS {
            let address = cluster.service_address(app).await?;
            clients.push((Traffic::start(address.clone()).await?, Traffic::keep_alive(&address, KEPT_CONNECTIONS)));
        }
        pause(1.0).await;
        match by_lifeboat {
            true => cluster.cli(&["drain", from]).await?.success()?,
            false => cluster.plane.run("kubectl", &["drain", from, "--timeout=240s"]).await?.success()?,
        };
        cluster.ready(3, |pod| pod.node == to).await?;
        pause(1.0).await;
        for (app, (new_connections, kept_connections)) in clients.into_iter().enumerate() {
            fresh[app].extend(new_connections.stop().await);
            kept[app].extend(kept_connections.stop().await);
        }
        match by_lifeboat {
            true => drop(cluster.cli(&["cancel", from]).await?.success()?),
            false => cluster.cordon(from, false).await?,
        }
        unmarked(&cluster, from).await?;
    }
    Ok([0, 1].map(|app| {
        report_failures(&format!("{}, on {KEPT_CONNECTIONS} kept connections", APPS[app]), &kept[app]);
        report_failures(&format!("{}, on new connections", APPS[app]), &fresh[app])
    }))
}

/// After a drain, both are on one node.
async fn move_one_of_the_pair(cluster: &Cluster, from: &str, to: &str) -> Result<()> {
    cluster.cordon(from, true).await?;
    until("the other node is open", async || cluster.node(to).await.is_ok_and(|it| it["spec"]["taints"].is_null()))
        .await?;
    pause(0.5).await;
    let old = cluster.fleet.history(|pod| pod.app == "pair" && pod.asked_at.is_none()).remove(0);
    cluster.delete(&format!("/api/v1/namespaces/default/pods/{}", old.name)).await?;
    cluster.ready(1, |pod| pod.app == "pair" && pod.node == to).await?;
    cluster.cordon(from, false).await?;
    // kube-proxy has to drop the deleted pod before anything is counted.
    pause(3.0).await;
    Ok(())
}

#[tokio::test]
async fn no_new_connection_fails_in_lifeboats_drains() -> Result<()> {
    assert_eq!(failures("{}", true, 10).await?, [0, 0]);
    Ok(())
}

#[tokio::test]
async fn no_new_connection_fails_in_kubectl_drains_with_the_guard() -> Result<()> {
    assert_eq!(failures("{}", false, 10).await?, [0, 0]);
    Ok(())
}

#[tokio::test]
async fn without_the_withdrawal_some_do() -> Result<()> {
    assert!(failures("rules: [{withdrawFor: 0}]", true, 10).await?.iter().all(|failed| *failed > 0));
    Ok(())
}
