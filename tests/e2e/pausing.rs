//! `lifeboat pause` and `lifeboat resume`.

use crate::prelude::*;

async fn pause_lifeboat(bed: &Testbed, lifeboat: &Replica, flags: &[&str]) -> Result<()> {
    bed.cli(&[&["pause"], flags].concat()).await?.success()?;
    lifeboat.metric_reaches(r#"paused{work="planned"}"#, 1.0).await
}

#[tokio::test]
async fn a_pause_holds_planned_work_across_a_change_of_leader_and_lets_a_warning_through() -> Result<()> {
    let bed = Testbed::with_nodes(&["planned", "warned"]).await?;
    run_pods(&bed, [pod("waits", "planned"), pod("goes", "warned")]).await?;
    let first = bed.lifeboat().leading().await?;
    pause_lifeboat(&bed, &first, &[]).await?;
    first.signal("TERM")?;
    bed.apply(node_drain("work", "planned")).await?;

    let _second = bed.lifeboat().leading().await?;
    bed.warn("warned", 120);

    bed.record_in("warned", "Drained").await?;
    blocked(&bed, "planned", "Paused", "planned work is paused by admin").await?;
    assert!(!bed.is_held_back("planned").await);
    bed.cli(&["resume"]).await?.success()?;
    bed.record_in("planned", "Drained").await.map(drop)
}

#[tokio::test]
async fn a_pause_of_all_work_holds_a_warning_too() -> Result<()> {
    let bed = Testbed::with_nodes(&["warned"]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    run_pods(&bed, [pod("app", "warned")]).await?;
    pause_lifeboat(&bed, &lifeboat, &["--all"]).await?;

    bed.warn("warned", 120);

    blocked(&bed, "warned", "Paused", "all work is paused").await
}

#[tokio::test]
async fn a_pause_is_shown_with_its_author_and_ends_at_its_time() -> Result<()> {
    let (bed, sink) = (Testbed::with_nodes(&["a"]).await?, Sink::start().await?);
    let lifeboat = bed.lifeboat().variable("LIFEBOAT_WEBHOOK_URL", &sink.server.url).leading().await?;
    let viewer = person(&bed, "view").await?;
    assert_eq!(bed.cli(&["pause", &viewer]).await?.code, Some(1));
    let binding =
        ["create", "rolebinding", "pause", "-n", NAMESPACE, "--role=lifeboat-pause", "--serviceaccount=default:view"];
    bed.plane.run("kubectl", &binding).await?.success()?;

    pause_lifeboat(&bed, &lifeboat, &["--for=15s", "--reason=sale <!channel>", &viewer]).await?;

    let said = "planned work is paused by system:serviceaccount:default:view (sale <!channel>) until 20";
    doctor_says(&bed, &format!("warn  pause: {said}")).await?;
    assert_has(&bed.event("lifeboat", "Paused").await?, said);
    notified(&sink, "(sale &lt;!channel&gt;)").await?;
    bed.event("lifeboat", "Resumed").await.map(drop)
}

#[tokio::test]
async fn a_tenants_lease_of_the_same_name_does_not_take_the_pause_away_from_the_controller() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    // An object's creation is stamped in whole seconds.
    pause(1.0).await;
    let held = json!({"holderIdentity": "tenant", "renewTime": format!("{:.6}", from_now(3600))});
    bed.apply(object("coordination.k8s.io/v1", "Lease", "lifeboat", held)).await?;

    pause_lifeboat(&bed, &lifeboat, &[]).await
}
