//! A pod that asks to finish first, beside the real `kubectl drain` and Job controller.

use lifeboat_testbed::guard::{ENABLED, Guard};

use crate::prelude::*;

async fn with_a_runner(asks_for: &str) -> Result<(Testbed, String)> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 1, [job("runner").annotated("lifeboat.sh/finish-first", asks_for)]).await?;
    let pod = bed.fleet.first("runner").name;
    Ok((bed, pod))
}

async fn finish(bed: &Testbed, pod: &str) -> Result<()> {
    bed.patch(&format!("{PODS}/{pod}/status"), json!({"status": {"phase": "Succeeded"}})).await
}

async fn status_says(bed: &Testbed, part: &str) -> Result<()> {
    until(part, async || bed.cli(&["status"]).await.is_ok_and(|it| words(&it.stdout).contains(part))).await
}

#[tokio::test]
async fn kubectl_drain_waits_for_a_busy_runner_and_ends_when_that_does() -> Result<()> {
    let (bed, pod) = with_a_runner("2h").await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    let work = async {
        status_says(&bed, &format!("default/{pod} on victim: admin waits until it ends, or until 20")).await?;
        assert_eq!(bed.fleet.first("runner").asked_at, None);
        finish(&bed, &pod).await
    };
    let (drain, ()) = tokio::try_join!(bed.plane.run("kubectl", &["drain", "victim", "--timeout=100s"]), work)?;

    assert_has(&drain.stderr, &format!("Lifeboat lets pod default/{pod} finish its work first"));
    drain.success()?;
    assert_eq!(bed.fleet.count(|it| it.app == "runner"), 1, "the Job started over");
    Ok(())
}

#[tokio::test]
async fn lifeboats_own_drain_waits_for_a_pod_that_a_rule_names() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    bed.fleet.place(&["victim"], 1, [job("runner")]).await?;
    let pod = bed.fleet.first("runner").name;
    let _lifeboat = bed.lifeboat().policy("workloads: [{namespaces: [default], finishFirst: 2h}]")?.leading().await?;
    bed.apply(node_drain("work", "victim")).await?;
    status_says(&bed, &format!("default/{pod}: left until 20")).await?;

    finish(&bed, &pod).await?;

    bed.record_in("victim", "Drained").await?;
    assert_eq!(bed.fleet.first("runner").asked_at, None);
    Ok(())
}

#[tokio::test]
async fn with_a_spot_warning_the_runner_gets_its_whole_grace() -> Result<()> {
    let (bed, pod) = with_a_runner("2h").await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    bed.apply(node_drain("work", "victim")).await?;
    waits_for(&bed, "victim", &pod, "to finish its work").await?;

    bed.warn("victim", 48);

    assert_eq!(grace_given(&bed, "runner").await?, 30);
    Ok(())
}

#[tokio::test]
async fn an_annotation_that_cannot_be_read_is_named_by_check_and_in_an_event() -> Result<()> {
    const PROBLEM: &str = "its annotation lifeboat.sh/finish-first is ignored, because its value is not a duration";
    let (bed, pod) = with_a_runner("true").await?;
    assert_has(&words(&bed.cli(&["check", "--all"]).await?.stdout), PROBLEM);
    let _lifeboat = bed.lifeboat().leading().await?;
    bed.apply(node_drain("work", "victim")).await?;
    assert_has(&bed.event(&pod, "AnnotationIgnored").await?, PROBLEM);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_does_not_call_its_work_lost() -> Result<()> {
    let (bed, _) = with_a_runner("2h").await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let is_lost = async |flags: &[&str]| {
        anyhow::Ok(bed.cli(&[&["drain", "victim", "--dry-run"], flags].concat()).await?.stdout.contains("LostWork"))
    };
    assert_eq!((is_lost(&[]).await?, is_lost(&["--deadline=10m"]).await?), (false, true));
    Ok(())
}

#[tokio::test]
async fn kubectl_drain_does_not_go_on_to_the_new_pod_that_has_the_same_name() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 1, [stateful_set("db").annotated("lifeboat.sh/finish-first", "2h")]).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;

    let replace = async {
        status_says(&bed, "default/db-0 on victim: admin waits until it ends").await?;
        bed.delete(&format!("{PODS}/db-0")).await?;
        bed.fleet.serving(1, |pod| pod.node == "spare").await
    };
    let (drain, ()) = tokio::try_join!(bed.plane.run("kubectl", &["drain", "victim", "--timeout=100s"]), replace)?;

    drain.success()?;
    let new = bed.pod("db-0").await?["metadata"].clone();
    assert!(new["labels"]["lifeboat.sh/guarded"].is_null() && bed.fleet.count(|pod| pod.app == "db") == 2, "{new}");
    Ok(())
}

#[tokio::test]
async fn an_annotation_that_is_ignored_is_named_in_someone_elses_drain_too() -> Result<()> {
    let bed = Testbed::with_values(&["victim", "spare"], ENABLED).await?;
    bed.fleet.place(&["victim"], 1, [job("runner").annotated("lifeboat.sh/finishFirst", "2h")]).await?;
    let _lifeboat = Guard::start(&bed, "{}").await?;
    bed.plane.run("kubectl", &["drain", "victim", "--timeout=100s"]).await?.success()?;
    let event = bed.event(&bed.fleet.first("runner").name, "AnnotationIgnored").await?;
    assert_has(&event, "lifeboat.sh/finishFirst is ignored, because the name is lifeboat.sh/finish-first");
    Ok(())
}

#[tokio::test]
async fn check_names_an_annotation_that_is_on_the_job_and_not_on_its_pods() -> Result<()> {
    let bed = Testbed::with_nodes(&["victim", "spare"]).await?;
    let runner = job("runner").with(json!({"metadata": {"annotations": {"lifeboat.sh/finish-first": "1m"}}}));
    bed.fleet.place(&["victim"], 1, [runner]).await?;
    assert_has(&words(&bed.cli(&["check"]).await?.stderr), "lifeboat.sh/finish-first, which counts only on a pod");
    Ok(())
}
