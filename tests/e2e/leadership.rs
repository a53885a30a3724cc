//! Failover and handover.

use kube::config::Kubeconfig;
use lifeboat_cluster::kube::{Failure, Kube};
use lifeboat_testbed::proxy::Proxy;

use crate::prelude::*;

async fn held_drain() -> Result<Testbed> {
    let bed = Testbed::with_nodes(&["victim", "other"]).await?;
    let slow = pods("victim", 10).map(|pod| pod.stops_in(14));
    run_pods(&bed, slow.chain([pod("held", "victim").grace(10), shut_budget("held")])).await?;
    Ok(bed)
}

#[tokio::test]
async fn a_standby_finishes_the_drain_of_a_leader_that_is_killed() -> Result<()> {
    let bed = held_drain().await?;
    let leader = bed.lifeboat().leading().await?;
    let polls_before = bed.aws.calls.count("ReceiveMessage");
    let standby = bed.lifeboat().ready().await?;
    pause(2.0).await;
    assert!(bed.aws.calls.count("ReceiveMessage") <= polls_before + 12 && !standby.log().contains("sqs"));
    bed.warn("victim", 40);
    waits_for(&bed, "victim", "held", "held by budget").await?;
    queue_is_empty(&bed).await?;

    drop(leader);
    let record = bed.record_in("victim", "Drained").await?;

    assert_eq!(outcomes(&record, "Stopped"), 11);
    assert_eq!(entry(&record, "victim-0")["action"], "Evicted");
    assert_eq!(entry(&record, "held")["action"], "Overridden");
    assert_eq!(standby.metric("leader").await, 1.0);
    bed.event("victim", "DrainFinished").await?;
    assert_eq!(bed.events("victim", "DrainStarted").await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stands_by_before_another_leads() -> Result<()> {
    let bed = held_drain().await?;
    let proxy = Proxy::start(bed.plane.port).await?;
    let leader = bed.lifeboat().through(proxy.port).leading().await?;
    let standby = bed.lifeboat().ready().await?;
    bed.warn("victim", 40);
    waits_for(&bed, "victim", "held", "held by budget").await?;

    proxy.cut();
    let (stopped, started) = (leader.logs("standing by").await?, standby.logs("leading").await?);
    let logged_at = |line: &str| time(&json!(line.split(' ').next()));
    assert!(logged_at(&stopped) < logged_at(&started));
    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 11);

    proxy.mend();
    standby.signal("TERM")?;
    leader.metric_reaches("leader", 1.0).await?;
    bed.warn("other", 120);
    bed.record_in("other", "Drained").await?;
    Ok(())
}

#[tokio::test]
async fn a_pool_of_dead_connections_is_not_tried_one_by_one() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let proxy = Proxy::start(bed.plane.port).await?;
    let kubeconfig = Kubeconfig::read_from(bed.plane.kubeconfig_for(NAMESPACE, "lifeboat", proxy.port).await?)?;
    let kube = Kube::connect(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)?;
    // A watch keeps its client like this.
    let client = kube.client();
    let ask = || kube.read(client.apiserver_version());
    tokio::try_join!(ask(), ask(), ask(), ask())?;

    proxy.cut();
    proxy.mend();

    assert!(matches!(ask().await, Err(Failure::TimedOut)));
    assert_eq!(ask().await?.major, "1");
    Ok(())
}

#[tokio::test]
async fn a_leader_on_a_victim_hands_over_and_a_lone_one_goes_last() -> Result<()> {
    let bed = Testbed::with_nodes(&["first", "second"]).await?;
    let unrestricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    bed.patch("/api/v1/namespaces/lifeboat", unrestricted).await?;
    let own_pod = pod("replica", "second").with(json!({"metadata": {"namespace": NAMESPACE}}));
    run_pods(&bed, [pod("early", "first"), pod("slow", "second").stops_in(3), own_pod]).await?;
    let leader = bed.lifeboat().flags(&["--node-name=first"]).leading().await?;
    let mut standby = bed.lifeboat().flags(&["--node-name=second", "--pod-name=replica"]).ready().await?;
    let announcement = "/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat-standby";
    until("the standby announces itself", async || bed.get(announcement).await.is_ok()).await?;

    bed.warn("first", 120);
    leader.logs("node is being drained; handed over").await?;
    standby.logs("leading").await?;
    bed.record_in("first", "Drained").await?;
    assert_eq!(leader.metric("leader").await, 0.0);
    drop(leader);

    bed.warn("second", 120);
    bed.record_in("second", "Drained").await?;
    assert!(bed.fleet.first("replica").asked_at > bed.fleet.first("slow").gone_at);
    standby.signal("TERM")?;
    assert_eq!(eventually("it exits", 30, async || standby.process.exit_code()).await?, 0);
    let lease = bed.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat").await?;
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null);
    Ok(())
}
