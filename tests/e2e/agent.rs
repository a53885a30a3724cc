//! The agent, with the token of its pod, against a stand-in for each cloud's metadata service.

use std::time::Instant;

use lifeboat_testbed::{
    api::Api,
    cloud::metadata::{ENABLED, Metadata, PREEMPTED, REPORTS, SPOT, TOKEN},
    control_plane::connect,
    process::Process,
};

use crate::prelude::*;

struct Scene {
    agent: Process,
    lifeboat: Replica,
    metadata: Metadata,
    bed: Testbed,
}

/// A controller with no source, and the nodes `victim` and `other`, of which the first has an agent and a pod.
async fn scene(platform: Platform, flags: &[&str]) -> Result<Scene> {
    let bed = Testbed::with_values(&[], ENABLED).await?;
    bed.fleet.add_all(&["victim", "other"], platform).await?;
    run_pods(&bed, [pod("app", "victim").stops_in(4)]).await?;
    let metadata = Metadata::start(platform).await?;
    let agent = bed.agent("victim", &metadata, flags).await?;
    let lifeboat = bed.lifeboat().cloud(Vec::new()).leading().await?;
    lifeboat.metric_reaches(r#"node_problems{node="other",problem="AgentMissing""#, 1.0).await?;
    Ok(Scene { agent, lifeboat, metadata, bed })
}

/// The agent is killed as soon as the pod has been asked to stop. Returns by how many seconds the deadline is off.
async fn is_drained_without_its_agent(scene: Scene, notice: i64) -> Result<f64> {
    let (raised_at, deadline) = (Instant::now(), from_now(notice));
    scene.metadata.interrupt(deadline);
    let asked_at = eventually("the pod is asked to stop", 60, async || scene.bed.fleet.first("app").asked_at).await?;
    println!("the pod was asked to stop {:.2?} after the notice", asked_at - raised_at);
    scene.agent.signal("KILL")?;

    let record = scene.bed.record_in("victim", "Drained").await?;
    assert_eq!((text(&record["status"]["cause"]), outcomes(&record, "Stopped")), ("Interruption", 1));
    assert_eq!(record["spec"]["notices"][0]["inferred"], Value::Null);
    Ok(time(&record["status"]["deadline"]).duration_since(deadline).as_secs_f64().abs())
}

#[tokio::test]
async fn ec2s_warning_drains_the_node_by_the_time_that_it_states() -> Result<()> {
    assert!(is_drained_without_its_agent(scene(Platform::Ec2, &[]).await?, 120).await? <= 1.0);
    Ok(())
}

#[tokio::test]
async fn azures_event_for_this_machine_drains_the_node_on_azures_clock() -> Result<()> {
    let scene = scene(Platform::Azure, &[]).await?;
    scene.metadata.clock.set_ahead(-900);
    assert!(is_drained_without_its_agent(scene, 30).await? <= 3.0);
    Ok(())
}

#[tokio::test]
async fn googles_preemption_leaves_30_s_or_what_the_setting_says() -> Result<()> {
    for (flags, notice) in [(&[][..], 30), (&["--preemption-notice=120s"], 120)] {
        assert!(is_drained_without_its_agent(scene(Platform::Gce, flags).await?, notice).await? <= 4.0);
    }
    Ok(())
}

#[tokio::test]
async fn its_notice_and_the_queues_make_one_drain() -> Result<()> {
    let bed = Testbed::with_values(&["victim"], ENABLED).await?;
    let metadata = Metadata::start(Platform::Ec2).await?;
    let _agent = bed.agent("victim", &metadata, &[]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    metadata.interrupt(from_now(120));
    bed.warn("victim", 120);

    let has_both = |record: &Value| items(&record["spec"]["notices"]).len() == 2;
    until("one record has both", async || {
        bed.records("victim").await.is_ok_and(|all| all.len() == 1 && has_both(&all[0]))
    })
    .await
}

#[tokio::test]
async fn no_bad_reply_withdraws_a_notice_and_a_good_one_does() -> Result<()> {
    let Scene { agent, lifeboat, metadata, bed } = &scene(Platform::Ec2, &["--log-level=debug"]).await?;
    let deadline = from_now(600);
    metadata.interrupt(deadline);
    bed.record_in("victim", "Drained").await?;
    let logs = async |part: &str| until(part, async || agent.log().contains(part)).await;

    for (round, (body, error)) in
        [("x".repeat(4 << 20), "is too large"), ("<html>".into(), "not usable JSON")].iter().enumerate()
    {
        metadata.set(SPOT, Some(body));
        logs(error).await?;
        metadata.interrupt(deadline);
        until("it reads again", async || agent.log().matches("answers again").count() > round).await?;
    }
    metadata.calls.set_fault(SPOT, Some(Fault::Hang));
    lifeboat.metric_reaches(r#"node_problems{node="victim",problem="AgentCannotRead""#, 1.0).await?;
    doctor_says(bed, "cannot be read on victim. The first says: /latest/meta-data/spot/instance-action: no answer")
        .await?;
    assert!(bed.is_marked("victim").await && !agent.log().contains(TOKEN));

    metadata.set(SPOT, None);
    metadata.calls.set_fault(SPOT, None);
    unmarked(bed, "victim").await
}

#[tokio::test]
async fn a_read_that_hangs_does_not_hold_up_the_next() -> Result<()> {
    let Scene { agent, metadata, bed, lifeboat: _lifeboat } = &scene(Platform::Gce, &[]).await?;
    metadata.calls.set_fault(PREEMPTED, Some(Fault::Hang));
    let before = metadata.calls.count(PREEMPTED);

    until("further reads are sent", async || metadata.calls.count(PREEMPTED) >= before + 3).await?;

    assert!(!agent.log().contains("no answer"), "the first had to time out before the others were sent");
    metadata.interrupt(from_now(30));
    metadata.calls.set_fault(PREEMPTED, None);
    bed.record_in("victim", "Drained").await.map(drop)
}

#[tokio::test]
async fn it_writes_nothing_while_nothing_changes_even_across_a_crash() -> Result<()> {
    let Scene { agent, metadata, bed, lifeboat: _lifeboat } = &scene(Platform::Gce, &[]).await?;
    metadata.interrupt(from_now(30));
    bed.record_in("victim", "Drained").await?;
    let writes = r#"apiserver_request_total{code="200",component="apiserver",dry_run="",group="lifeboat.sh",resource="agentreports",scope="resource",subresource="",verb="APPLY""#;
    let before = bed.metric(writes).await?;

    agent.signal("KILL")?;
    let _restarted = bed.agent("victim", metadata, &[]).await?;
    let reads = metadata.calls.count(PREEMPTED);
    until("it has read for a while", async || metadata.calls.count(PREEMPTED) > reads + 12).await?;

    assert!(before > 0.0 && bed.metric(writes).await? == before);
    Ok(())
}

#[tokio::test]
async fn it_writes_its_report_again_if_someone_deletes_it() -> Result<()> {
    let Scene { bed, metadata, agent: _agent, lifeboat: _lifeboat } = &scene(Platform::Ec2, &[]).await?;
    // A young agent with an event looks at its report often.
    metadata.interrupt(from_now(600));
    bed.record_in("victim", "Drained").await?;

    bed.delete(&format!("{REPORTS}/victim")).await?;

    until("it is back", async || bed.get(&format!("{REPORTS}/victim")).await.is_ok()).await
}

#[tokio::test]
async fn status_names_the_agents_as_a_source() -> Result<()> {
    let bed = Testbed::with_values(&[], ENABLED).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).flags(&["--expect-agents"]).leading().await?;
    let says_so = async || bed.cli(&["status"]).await.is_ok_and(|it| words(&it.stdout).contains("Sources: the agents"));
    until("it says so", says_so).await
}

#[tokio::test]
async fn doctor_names_a_node_that_never_had_an_agent_and_one_whose_agent_has_stopped() -> Result<()> {
    let Scene { agent, bed, metadata: _metadata, lifeboat: _lifeboat } = &scene(Platform::Ec2, &[]).await?;
    bed.fleet.add_all(&["metal"], Platform::Metal).await?;
    doctor_says(bed, "FAIL  agents: no agent runs on 1 node: other\n").await?;

    agent.signal("TERM")?;

    doctor_says(bed, "FAIL  agents: no agent runs on 2 nodes: other, victim\n").await.map(drop)
}

#[tokio::test]
async fn on_a_node_of_no_cloud_it_reads_nothing_and_says_why() -> Result<()> {
    let bed = Testbed::with_values(&[], ENABLED).await?;
    bed.fleet.add_all(&["metal"], Platform::Metal).await?;
    let metadata = Metadata::start(Platform::Ec2).await?;
    let mut command = bed.command(&["agent", "--node-name=metal", "--metadata-endpoint", &metadata.server.url]);

    let agent = Process::start(&mut command, &bed.plane.path("agent.log"))?;

    until("it says why", async || agent.log().contains("names no machine of AWS, Google Cloud or Azure")).await?;
    assert_eq!(metadata.calls.count("/latest/api/token"), 0);
    Ok(())
}

#[tokio::test]
async fn its_token_can_write_its_own_nodes_report_and_nothing_else() -> Result<()> {
    let Scene { bed, agent: _agent, metadata: _metadata, lifeboat: _lifeboat } = &scene(Platform::Ec2, &[]).await?;
    let is_policy = |it: &Value| text(&it["kind"]).starts_with("ValidatingAdmissionPolicy");
    bed.apply_all(render_chart(ENABLED).await?.into_iter().filter(is_policy)).await?;
    let agent = connect(bed.agents_kubeconfig("victim").await?.as_ref()).await?;
    let unbound = connect(&bed.plane.kubeconfig_for(NAMESPACE, "lifeboat-agent", bed.plane.port).await?).await?;
    let owned_by = async |node: &str| {
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": bed.node(node).await?["metadata"]["uid"]});
        anyhow::Ok(json!({"metadata": {"ownerReferences": [owner]}}))
    };
    let others =
        cluster_object("lifeboat.sh/v1alpha1", "AgentReport", "other", json!({})).with(owned_by("other").await?);
    let is_refused = async |api: &Api| api.post(&format!("{REPORTS}?dryRun=All"), &others).await.is_err();
    until("the policy is enforced", async || is_refused(&agent).await).await?;
    bed.apply(others.clone()).await?;
    let (own, stopped) = (format!("{REPORTS}/victim"), json!({"spec": {"stopped": true}}));

    agent.patch(&own, stopped.clone()).await?;

    for (what, result) in [
        ("another node's report", agent.patch(&format!("{REPORTS}/other"), stopped.clone()).await),
        ("its deletion", agent.delete(&format!("{REPORTS}/other")).await),
        ("another owner", agent.patch(&own, owned_by("other").await?).await),
        ("a finalizer", agent.patch(&own, json!({"metadata": {"finalizers": ["example.com/keep"]}})).await),
        ("a token of no pod", unbound.patch(&own, json!({"spec": {"stopped": false}})).await),
        ("its Node", agent.cordon("victim", true).await),
        ("a pod", agent.evict("default", "app", json!({})).await),
        ("a record, which could hold a proof", agent.post(RECORDS, &node_drain("forged", "victim")).await.map(drop)),
    ] {
        assert!(result.is_err_and(|error| format!("{error:#}").to_lowercase().contains("forbidden")), "{what}");
    }
    Ok(())
}

#[tokio::test]
async fn the_agent_writes_its_report_under_the_policy() -> Result<()> {
    let bed = Testbed::with_values(&["victim"], ENABLED).await?;
    let is_policy = |it: &Value| text(&it["kind"]).starts_with("ValidatingAdmissionPolicy");
    bed.apply_all(render_chart(ENABLED).await?.into_iter().filter(is_policy)).await?;
    let unbound = connect(&bed.plane.kubeconfig_for(NAMESPACE, "lifeboat-agent", bed.plane.port).await?).await?;
    let probe = cluster_object("lifeboat.sh/v1alpha1", "AgentReport", "victim", json!({}));
    let is_by_policy = |error: anyhow::Error| format!("{error:#}").contains("that its token names");
    until("it is enforced", async || {
        unbound.post(&format!("{REPORTS}?dryRun=All"), &probe).await.is_err_and(is_by_policy)
    })
    .await?;
    let metadata = Metadata::start(Platform::Ec2).await?;
    let _agent = bed.agent("victim", &metadata, &[]).await?;

    metadata.interrupt(from_now(120));

    until("it has the event", async || {
        bed.text(&format!("{REPORTS}/victim")).await.is_ok_and(|it| it.contains("terminate"))
    })
    .await
}

#[tokio::test]
async fn an_installation_that_does_not_opt_in_has_nothing_of_it() -> Result<()> {
    assert!(!json!(render_chart(&[]).await?).to_string().to_lowercase().contains("agentreport"));
    Ok(())
}
