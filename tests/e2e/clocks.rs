//! Clocks that disagree: a cloud's with the cluster's, and the API server's with that of Lifeboat's own machine.

use lifeboat_core::util::time::Timestamp;
use lifeboat_testbed::{
    cloud::azure::Azure,
    process::{Process, free_port},
    proxy::Proxy,
    server::Clock,
};

use crate::prelude::*;

/// An offset is known to about a second, and some times are cut to the second.
#[track_caller]
fn assert_near(found: &Value, expected: Timestamp) {
    assert!(time(found).duration_since(expected).abs().as_secs() <= 3, "{found} is not about {expected}");
}

/// A leader's first message, which is waiting when it starts. At 15 minutes, AWS refuses its first signatures too.
#[tokio::test]
async fn a_spot_warning_gives_its_two_minutes_whatever_time_aws_has() -> Result<()> {
    let cases = [("far-behind", -900), ("behind", -150), ("ahead", 150), ("far-ahead", 900)];
    let bed = Testbed::with_nodes(&cases.map(|(node, _)| node)).await?;
    run_pods(&bed, cases.map(|(node, _)| pod(node, node).grace(60))).await?;

    for (node, ahead_by) in cases {
        bed.aws.clock.set_ahead(ahead_by);
        let deadline = from_now(120);
        bed.warn(node, 120 + ahead_by);
        let mut lifeboat = bed.lifeboat().leading().await?;

        assert_eq!(grace_given(&bed, node).await?, 60, "{node}");
        assert_near(&bed.record_in(node, "Drained").await?["spec"]["notices"][0]["deadline"], deadline);
        assert!(!lifeboat.log().contains("RequestExpired"), "{}", lifeboat.log());
        queue_is_empty(&bed).await?;
        lifeboat.signal("TERM")?;
        eventually("it exits", 30, async || lifeboat.process.exit_code()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_warning_for_an_earlier_boot_drains_nothing_though_aws_is_ahead() -> Result<()> {
    let bed = Testbed::with_nodes(&[]).await?;
    bed.fleet.add("restarted", ec2_machine(|machine| machine.started_at = from_now(0))).await?;
    bed.aws.clock.set_ahead(900);
    let replayed = notices::aws("spot-stop", &bed.fleet.instance_id("restarted"), from_now(900 - 30));
    let lifeboat = bed.lifeboat().leading().await?;
    lifeboat.logs(r#"working provider="ec2""#).await?;

    bed.aws.send(&replayed);

    lifeboat.metric_reaches(r#"notices_total{source="sqs",result="stale"}"#, 1.0).await?;
    assert!(!bed.is_marked("restarted").await);
    Ok(())
}

#[tokio::test]
async fn a_preemption_gives_its_thirty_seconds_though_google_is_behind() -> Result<()> {
    let (bed, gcp) = on_gcp(&["victim"]).await?;
    gcp.clock.set_ahead(-900);
    let lifeboat = bed.lifeboat().cloud(gcp.environment()).leading().await?;
    // The test server of Pub/Sub dates no reply, so the time comes with the first reading.
    lifeboat.logs(r#"working provider="gce""#).await?;

    let deadline = from_now(30);
    gcp.publish(notices::gcp("preempted", "victim", &bed.fleet.instance_id("victim"), from_now(-900), 0)).await?;

    assert_near(&bed.record_in("victim", "Drained").await?["spec"]["notices"][0]["deadline"], deadline);
    Ok(())
}

#[tokio::test]
async fn azures_clock_is_read_from_its_replies() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    bed.fleet.add_all(&["a"], Platform::Azure).await?;
    let azure = Azure::start(&bed).await?;
    azure.clock.set_ahead(900);

    let lifeboat = bed.lifeboat().cloud(azure.environment()).leading().await?;

    let line = lifeboat.logs(r#"clock provider="azure""#).await?;
    let ahead_by: i64 = line.rsplit('=').next().unwrap_or_default().parse()?;
    assert!((897..=903).contains(&ahead_by), "{line}");
    Ok(())
}

/// The API server, with replies that are dated 15 minutes ahead. To Lifeboat, its own machine's clock is then that slow.
struct Redated {
    kubeconfig: String,
    clock: Clock,
    _proxies: (Process, Proxy),
}

impl Redated {
    /// `kubectl proxy` speaks only HTTP/1.1.
    async fn start(bed: &Testbed) -> Result<Self> {
        let port = free_port();
        let front =
            bed.plane.spawn("kubectl", &["proxy".into(), "--address=127.0.0.1".into(), format!("--port={port}")])?;
        until("kubectl proxy serves", async || front.log().contains("Starting to serve")).await?;
        let clock = Clock::default();
        clock.set_ahead(900);
        let proxy = Proxy::with_clock(port, clock.clone()).await?;
        let kubeconfig = std::fs::read_to_string(&bed.plane.kubeconfig)?
            .replace(&format!("https://127.0.0.1:{}", bed.plane.port), &format!("http://127.0.0.1:{}", proxy.port));
        let kubeconfig = bed.plane.write("redated.kubeconfig", kubeconfig)?;
        Ok(Self { kubeconfig, clock, _proxies: (front, proxy) })
    }
}

#[tokio::test]
async fn the_leader_keeps_the_api_servers_time_and_not_its_own_machines() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, [pod("web", "victim").grace(60)]).await?;
    let api = Redated::start(&bed).await?;
    bed.aws.clock.set_ahead(900);
    let began = api.clock.at(from_now(-3));
    let _lifeboat = bed.lifeboat().flags(&["--kubeconfig", &api.kubeconfig]).leading().await?;

    bed.warn("victim", 900 + 50);

    let grace = grace_given(&bed, "web").await?;
    assert!((20..50).contains(&grace), "with 50 s left, it got {grace} s");
    let lease = bed.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat").await?;
    assert!((began..api.clock.at(from_now(3))).contains(&time(&lease["spec"]["renewTime"])), "{lease:#}");
    Ok(())
}

/// A fence lasts 10 minutes, so by this person's clock it would have run out before it was made.
#[tokio::test]
async fn a_fence_has_the_api_servers_time_and_not_the_persons() -> Result<()> {
    let bed = with_metal_nodes(&["dead"]).await?;
    bed.fleet.stop_kubelet("dead");
    let api = Redated::start(&bed).await?;
    let began = api.clock.at(from_now(-3));

    let said = bed.cli(&["fence", "dead", "--yes", "--kubeconfig", &api.kubeconfig]).await?.stderr;

    let record = bed.records("dead").await?.pop().expect(&said);
    assert!(time(&record["status"]["fence"]["at"]) >= began, "{record:#}");
    Ok(())
}
