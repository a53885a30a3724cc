//! `lifeboat status` and `lifeboat report`, as someone with the view role runs them.

use lifeboat_testbed::process::Process;

use crate::prelude::*;

/// Its words on one line, once it is known to fit a terminal and to steer none.
#[track_caller]
fn unwrapped(screen: &str) -> String {
    assert!(screen.lines().all(|line| line.chars().count() <= 80), "{screen}");
    assert!(!screen.contains(['\u{1b}', '\u{202e}', '\u{2028}', '\r']), "{screen:?}");
    println!("{screen}");
    screen.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Both commands read the API server's cache, which can be a moment behind.
async fn cache_has(bed: &Testbed, part: &str, times: usize) -> Result<()> {
    let cached = format!("{RECORDS}?resourceVersion=0");
    until(part, async || bed.text(&cached).await.is_ok_and(|all| all.matches(part).count() == times)).await
}

#[tokio::test]
async fn status_shows_the_leader_a_pause_what_a_drain_waits_for_the_queue_and_what_is_ahead() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b", "later", "spare"]).await?;
    run_pods(&bed, [pod("held-a", "a").app("held"), pod("held-b", "b").app("held"), shut_budget("held")]).await?;
    let (_lifeboat, viewer) = (bed.lifeboat().leading().await?, person(&bed, "view").await?);
    let notice = json!({"id": "1", "cause": "Maintenance", "source": "sqs", "time": from_now(0), "deadline": from_now(3 * 86_400)});
    bed.apply(node_drain("later", "later").with(json!({"spec": {"notices": [notice]}}))).await?;
    bed.cli(&["drain", "a", "b", "--max-unavailable=1", "--no-wait"]).await?.success()?;
    waits_for(&bed, "a", "held-a", "held by budget").await?;
    blocked(&bed, "b", "AwaitingTurn", "a is being drained").await?;
    cache_has(&bed, "begins at", 1).await?;
    let status = async || anyhow::Ok(unwrapped(&bed.cli(&["status", &viewer]).await?.stdout));

    let screen = eventually("the queue is read", 60, async || {
        status().await.ok().filter(|it| it.contains("sqs works") && it.contains("for a turn"))
    })
    .await?;

    for part in [
        "Standby: none",
        "Under way: 1 node a: Draining, Manual, 1 pod left",
        "default/held-a: held by budget held",
        "Waiting for a turn: 1 node b: Pending, Manual",
        "Ahead: 1 node later: Pending, Maintenance, deadline in 2 days",
    ] {
        assert_has(&screen, part);
    }
    bed.cli(&["pause", "--reason=sale"]).await?.success()?;
    assert_has(&status().await?, "Pause: planned work is paused by admin (sale)");
    Ok(())
}

#[tokio::test]
async fn status_fails_without_a_leader_and_keeps_a_records_text_inert() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let hostile = format!("\u{1b}[2Jred\u{202e}\u{2028}\r{}", "界".repeat(200));
    let entry = json!({"namespace": hostile, "name": "it", "uid": "1", "graceWanted": 1, "reason": hostile, "outcome": "Stuck"});
    let status =
        json!({"phase": "Stuck", "message": hostile, "pool": hostile, "startedAt": from_now(0), "pods": [entry]});
    bed.apply(node_drain("forged", "a")).await?;
    bed.patch(&format!("{RECORDS}/forged/status"), json!({"status": status})).await?;
    cache_has(&bed, r#""phase":"Stuck""#, 1).await?;
    let in_colour = async |command| {
        let mut command = bed.command(&[command]);
        command.env("CLICOLOR_FORCE", "1");
        lifeboat_testbed::process::run(command).await
    };

    let status = bed.cli(&["status"]).await?;

    assert_eq!(status.code, Some(3));
    assert_has(&unwrapped(&status.stdout), "no Lifeboat controller is running");
    assert_has(&unwrapped(&bed.cli(&["report"]).await?.success()?), "1 drain, 1 pod.");
    for command in ["status", "report"] {
        assert!(!in_colour(command).await?.stdout.contains("\u{1b}[2J"), "{command}");
    }
    Ok(())
}

#[tokio::test]
async fn status_names_the_silent_nodes() -> Result<()> {
    let bed = Testbed::on_metal(&["a", "b", "c", "d"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    ["a", "b", "c"].into_iter().for_each(|node| bed.fleet.stop_kubelet(node));

    let names_them = async || Some(bed.cli(&["status"]).await.ok()?.stdout).filter(|it| it.contains("Silent: 3 nodes"));
    let screen = unwrapped(&eventually("status has them", 120, names_them).await?);
    assert!(
        screen.contains(" a (for ") && screen.contains(" c (for ") && !screen.contains("No node is being"),
        "{screen}"
    );
    Ok(())
}

#[tokio::test]
async fn a_watch_prints_a_line_of_json_for_each_change() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let watching =
        Process::start(&mut bed.command(&["status", "--watch", "-o", "json"]), &bed.plane.path("watch.log"))?;
    until("it has printed", async || watching.log().ends_with('\n')).await?;

    bed.apply(node_drain("by-hand", "a")).await?;

    until("it has printed again", async || watching.log().matches('\n').count() == 2).await?;
    let lines = watching.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert_eq!((&lines[0]["drains"], &lines[1]["drains"][0]["record"]), (&json!([]), &json!("by-hand")));
    Ok(())
}

#[tokio::test]
async fn report_adds_up_real_drains_by_cause_and_pool_with_each_workloads_fix_and_time_to_stop() -> Result<()> {
    let bed = Testbed::with_nodes(&["spot", "old"]).await?;
    bed.patch(&format!("{NODES}/spot"), json!({"metadata": {"labels": {"karpenter.sh/nodepool": "cheap"}}})).await?;
    let on_spot = [pod("deaf", "spot").grace(2).stops_in(600), pod("held", "spot").grace(5), shut_budget("held")];
    run_pods(&bed, on_spot.into_iter().chain([pod("tidy", "old").grace(300).stops_in(4)])).await?;
    let (_lifeboat, viewer) = (bed.lifeboat().leading().await?, person(&bed, "view").await?);
    bed.warn("spot", 20);
    bed.cli(&["drain", "old"]).await?.success()?;
    cache_has(&bed, r#""phase":"Drained""#, 2).await?;

    let screen = unwrapped(&bed.cli(&["report", "--since", "30d", &viewer]).await?.success()?);

    for part in [
        "In the last 30 days: 2 drains, 3 pods. 3 workloads harmed",
        "may be missing",
        "Interruption 1 2 1 1 0 0 1 Manual 1 1 1 0 0 0 0",
        "cheap 1 2 1 1 0 0 1 (no pool) 1 1 1 0 0 0 0",
        "default/Pod/tidy is gone for good why: it has no controller",
        "default/Pod/deaf > 2 s 2 s",
    ] {
        assert_has(&screen, part);
    }
    let report: Value = serde_json::from_str(&bed.cli(&["report", "-o", "json"]).await?.success()?)?;
    let tidy = &report["workloads"][2];
    assert!(tidy["graceSeconds"] == 300 && tidy["stopSeconds"].as_i64() >= Some(4), "{report:#}");
    Ok(())
}
