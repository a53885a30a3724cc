//! Messages, good and bad, and mistakes in the set-up.

use crate::prelude::*;

#[tokio::test]
async fn bad_messages_are_logged_counted_and_acknowledged_and_duplicates_change_nothing() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, pods("victim", 3)).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    let warning = notices::spot_warning(&bed.fleet.instance_id("victim"), 120);
    let undecodable = [
        ("not json\n\u{1b}[31m".to_owned(), "not usable JSON"),
        ("[".repeat(10_000), "recursion limit"),
        ("[".repeat(200_000), "more than 20000 values"),
        (" ".repeat(1024 * 1024 + 1), "larger than 1048576 bytes"),
        (warning.replace("EC2 Spot Instance", "Forged\\nline"), "unknown event type"),
        (warning.replace("instance-id", "instance"), "no `detail.instance-id`"),
    ];
    undecodable.iter().for_each(|(body, _)| bed.aws.send(body));
    bed.aws.send(&notices::spot_warning("i-00000000000000bad", 120));
    let extended =
        serde_json::from_str::<Value>(&warning)?.with(json!({"id": "other", "novel": [1], "detail": {"more": {}}}));
    for body in [&warning, &warning, &extended.to_string()] {
        bed.aws.send(body);
    }

    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 3);
    queue_is_empty(&bed).await?;
    for (result, count) in [("undecodable", 6.0), ("foreign", 1.0), ("recorded", 1.0), ("duplicate", 2.0)] {
        assert_eq!(
            lifeboat.metric(&format!(r#"notices_total{{source="sqs",result="{result}"}}"#)).await,
            count,
            "{result}"
        );
    }
    let log = lifeboat.log();
    undecodable.iter().for_each(|(_, reason)| assert_has(&log, reason));
    assert_has(&log, "no Node of this cluster");
    assert!(log.lines().all(|line| line.starts_with("20")) && !log.contains('\u{1b}'), "{log}");
    assert_eq!(items(&bed.records("victim").await?[0]["spec"]["notices"]).len(), 1);
    assert_eq!(bed.list(RECORDS).await?.len(), 1);
    lifeboat.get("/healthz").await.map(drop)
}

#[tokio::test]
async fn a_warning_needs_no_cloud_call_and_may_come_before_its_node() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let machine = Machine::new(Platform::Ec2);
    bed.aws.send(&notices::spot_warning(&machine.instance_id, 120));
    queue_is_empty(&bed).await?;
    bed.fleet.add("newcomer", machine).await?;
    bed.record_in("newcomer", "Drained").await?;

    bed.aws.calls.set_fault("DescribeInstances", Some(Fault::Hang));
    bed.warn("victim", 120);
    bed.record_in("victim", "Drained").await?;
    assert!(bed.is_marked("victim").await && bed.is_marked("newcomer").await);
    Ok(())
}

#[tokio::test]
async fn messages_wait_in_the_queue_while_the_api_server_is_down() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim"]).await?;
    run_pods(&bed, pods("victim", 3)).await?;
    let lifeboat = bed.lifeboat().leading().await?;

    bed.plane.stop_api_server();
    bed.warn("victim", 120);
    lifeboat.logs("standing by").await?;
    assert_eq!(bed.aws.depth(), 1);
    lifeboat.get("/healthz").await?;
    bed.plane.start_api_server().await?;

    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 3);
    queue_is_empty(&bed).await?;
    Ok(())
}

#[tokio::test]
async fn a_mistake_in_the_set_up_gives_one_line_that_says_what_to_fix() -> Result<()> {
    async fn says_once(replica: &Replica, line: &str) -> Result<()> {
        replica.logs(line).await?;
        pause(3.0).await;
        assert_eq!(replica.log().matches(line).count(), 1, "{}", replica.log());
        Ok(())
    }
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let wrong = format!("{}-typo", bed.aws.queue_url());
    says_once(
        &bed.lifeboat().flags(&["--sqs-queue-url", &wrong]).spawn().await?,
        "does not exist: check --sqs-queue-url",
    )
    .await?;
    bed.aws.calls.set_fault("ReceiveMessage", Some(Fault::Denied));
    says_once(&bed.lifeboat().spawn().await?, "AWS refused sqs:ReceiveMessage: add it to Lifeboat's IAM role").await?;

    bed.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedrains.lifeboat.sh").await?;
    until("the CRD is gone", async || bed.list(RECORDS).await.is_err()).await?;
    let replica = bed.lifeboat().spawn().await?;
    says_once(&replica, "the NodeDrain CRD is not installed: install the Helm chart").await?;
    assert!(replica.get("/readyz").await.is_err() && replica.get("/healthz").await.is_ok());
    bed.apply(serde_saphyr::from_multiple(&bed.cli(&["crd"]).await?.success()?)?.remove(0)).await?;
    until("it is ready", async || replica.get("/readyz").await.is_ok()).await?;

    bed.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/lifeboat").await?;
    says_once(
        &bed.lifeboat().spawn().await?,
        r#"cannot list resource "nodes" in API group "" at the cluster scope: grant"#,
    )
    .await?;

    let output = bed.cli(&["run", "--sqs-queue-url=lifeboat"]).await?;
    assert_eq!((output.code, output.stderr.lines().count()), (Some(1), 1));
    assert_has(&output.stderr, "is not a URL like https://sqs.");
    let policy = bed.plane.write("bad.yaml", "rules:\n  - causes: [Rebalance]\n    action: evict\n")?;
    let output = bed.cli(&["run", "--policy", &policy]).await?;
    assert_eq!(output.code, Some(1));
    assert_has(&output.stderr, "ignore, report, cordon, drain");
    assert_has(&output.stderr, "line 3");
    Ok(())
}
