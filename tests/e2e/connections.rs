//! Connections to the API server that are narrow, dead or only slow.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{EvictParams, PostParams},
    config::Kubeconfig,
};
use lifeboat_cluster::kube::{Failure, Kube};
use lifeboat_testbed::proxy::Proxy;

use crate::prelude::*;

async fn admins_config(bed: &Testbed) -> Result<kube::Config> {
    Ok(kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(&bed.plane.kubeconfig)?, &Default::default()).await?)
}

#[tokio::test]
async fn forty_nodes_are_watched_at_once_though_a_connection_takes_sixteen_streams() -> Result<()> {
    let api_server_flags = &["--http2-max-streams-per-connection=16"];
    let bed = Testbed::start(Options { controllers: false, api_server_flags, ..Options::default() }).await?;
    let nodes: Vec<_> = (0..40).map(|index| format!("node{index}")).collect();
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    // If all 200 stop in the same moment on starved cores, Lifeboat misses the end of some, and their outcome is unknown.
    let one_after_another = |node| pods(node, 5).zip(1..).map(|(pod, place)| pod.stops_in(3 * place));
    run_pods(&bed, nodes.iter().map(String::as_str).flat_map(one_after_another)).await?;
    let _lifeboat = bed.lifeboat().policy(NO_BRAKE)?.leading().await?;

    for node in &nodes {
        bed.warn(node, 120);
    }

    let watches = |metrics: String| -> usize {
        let of_pods = |line: &&str| line.starts_with("apiserver_longrunning_requests") && line.contains("\"pods\"");
        metrics.lines().filter(of_pods).filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
    };
    until("every node has a watch", async || bed.text("/metrics").await.is_ok_and(|it| watches(it) > nodes.len()))
        .await?;
    for node in &nodes {
        assert_eq!(outcomes(&bed.record_in(node, "Drained").await?, "Stopped"), 5, "{node}");
    }
    Ok(())
}

/// Google's notice is 30 s, of which the margin takes 5. A record that waited for its timeout would take another 12.
#[tokio::test]
async fn a_pod_keeps_most_of_a_short_notice_that_comes_as_every_connection_dies() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("web", "victim").grace(30)]).await?;
    let proxy = Proxy::start(bed.plane.port).await?;
    let lifeboat = bed.lifeboat().through(proxy.port).leading().await?;
    lifeboat.logs(r#"working provider="ec2""#).await?;

    proxy.cut();
    proxy.mend();
    bed.warn("victim", 30);

    let grace = grace_given(&bed, "web").await?;
    assert!(grace >= 14, "it was asked so late that it got {grace} s");
    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 1);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_dies_behind_an_http_proxy_fails_its_request_and_is_replaced() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, chart: false, ..Options::default() }).await?;
    let (proxy, mut config) = (Proxy::tunnel(bed.plane.port).await?, admins_config(&bed).await?);
    config.proxy_url = Some(format!("http://127.0.0.1:{}", proxy.port).parse()?);
    // A bare client, like a watch's, has no timeout of its own.
    let client = Kube::connect(config)?.client();
    client.apiserver_version().await?;

    proxy.cut();
    proxy.mend();

    let lost = tokio::time::timeout(std::time::Duration::from_secs(60), client.apiserver_version()).await?;
    assert!(matches!(lost.map_err(Failure::from), Err(Failure::TimedOut)));
    assert_eq!(client.apiserver_version().await?.major, "1");
    Ok(())
}

#[tokio::test]
async fn an_eviction_is_not_cut_short_while_the_api_server_stalls() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(&["a"], Platform::Ec2).await?;
    run_pods(&bed, [pod("web", "a")]).await?;
    let pods = Kube::connect(admins_config(&bed).await?)?.within::<Pod>("default");
    let params = EvictParams { post_options: PostParams { dry_run: true, field_manager: None }, delete_options: None };
    pods.evict("web", &params).await?;
    let signal = |name| bed.plane.api_server.lock().iter().try_for_each(|process| process.signal(name));

    signal("STOP")?;
    let resume = async {
        pause(7.0).await;
        signal("CONT")
    };
    let (evicted, resumed) = tokio::join!(pods.evict("web", &params), resume);

    resumed?;
    evicted?;
    Ok(())
}
