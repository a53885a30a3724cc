//! `drain` and `explain`, as a person runs them.

use lifeboat_testbed::process::{self, Process};

use crate::prelude::*;

/// Drains node `a` under a deadline, as someone with the drain role. One of its ten pods overruns, and one is held.
async fn troubled_drain() -> Result<(Testbed, Replica, Output)> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let troubled = [pod("slow", "a").grace(3600).stops_in(3600), pod("held", "a").grace(5), shut_budget("held")];
    run_pods(&bed, pods("a", 8).chain(troubled)).await?;
    let (lifeboat, drainer) = (bed.lifeboat().leading().await?, person(&bed, "drain").await?);
    let output = bed.cli(&["drain", "a", "--deadline", "20s", &drainer, "--context=testbed"]).await?;
    Ok((bed, lifeboat, output))
}

#[tokio::test]
async fn drain_says_so_when_no_controller_runs() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;

    let alone = bed.cli(&["drain", "a", &person(&bed, "drain").await?]).await?;

    assert_eq!(alone.code, Some(3));
    assert_has(&alone.stderr, "no Lifeboat controller is running");
    Ok(())
}

#[tokio::test]
async fn a_command_that_is_refused_makes_no_record() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let (_lifeboat, viewer) = (bed.lifeboat().leading().await?, person(&bed, "view").await?);

    assert_has(&bed.cli(&["drain", "a", "nowhere"]).await?.stderr, r#"there is no node "nowhere""#);
    assert_eq!(bed.cli(&["drain", "a", "--deadline=soon"]).await?.code, Some(2));
    assert_eq!(bed.cli(&["drain", "a", &viewer]).await?.code, Some(1));
    assert_eq!(bed.cli(&["explain", "nowhere"]).await?.code, Some(1));

    assert!(bed.records("a").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn drain_shows_what_it_waits_for_and_how_it_ended() -> Result<()> {
    let (_bed, _lifeboat, drained) = troubled_drain().await?;

    assert_eq!(drained.code, Some(3), "a pod overran");
    assert_has(&drained.stdout, "default/held: held by budget held until");
    assert_has(&drained.stdout, "a: Drained, 10 pods: 9 stopped, 1 overran (default/slow)");
    assert!(!drained.stdout.contains('\u{1b}'), "no colour without a terminal");
    Ok(())
}

#[tokio::test]
async fn a_drain_by_selector_prints_its_records_as_json() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    run_pods(&bed, [pod("plain", "b")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    let json = bed.cli(&["drain", "-l", "kubernetes.io/hostname=b", "-o", "json"]).await?.success()?;

    assert_eq!(serde_json::from_str::<Value>(&json)?["items"][0]["status"]["phase"], "Drained");
    Ok(())
}

#[tokio::test]
async fn a_drain_goes_on_when_its_command_is_interrupted() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    run_pods(&bed, [pod("held", "a"), shut_budget("held")]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let mut watching = Process::start(&mut bed.command(&["drain", "a"]), &bed.plane.path("drain.log"))?;
    until("it shows the pod", async || watching.log().contains("held by budget")).await?;

    watching.signal("INT")?;

    assert_eq!(eventually("it exits", 30, async || watching.exit_code()).await?, 130);
    assert_eq!(bed.records("a").await?[0]["status"]["phase"], "Draining");
    Ok(())
}

#[test]
fn the_completions_know_the_flags() -> Result<()> {
    let output =
        std::process::Command::new(lifeboat_testbed::replica::binary()).args(["completions", "bash"]).output()?;

    assert!(output.status.success());
    assert_has(&String::from_utf8(output.stdout)?, "--deadline");
    Ok(())
}

#[tokio::test]
async fn explain_draws_the_drain_as_a_kubectl_plugin_after_the_node_is_gone() -> Result<()> {
    let (bed, _lifeboat, _) = troubled_drain().await?;
    let viewer = person(&bed, "view").await?;

    bed.delete(&format!("{NODES}/a")).await?;
    bed.record_in("a", "Completed").await?;
    std::os::unix::fs::symlink(lifeboat_testbed::replica::binary(), bed.plane.path("kubectl-lifeboat"))?;
    let mut plugin = bed.plane.command(lifeboat_testbed::tool("kubectl")?);
    plugin.args(["lifeboat", "explain", "a", &viewer]).env("PATH", bed.plane.path(""));
    let timeline = process::run(plugin).await?.success()?;
    let bars: Vec<_> = timeline.lines().filter(|line| line.starts_with("default/")).collect();
    assert!(
        bars[0].starts_with("default/slow") && bars[0].ends_with("| Overran") && bars[1].contains("..#"),
        "{timeline}"
    );
    for part in [
        "s it can get (it asks for 3600 s)",
        "held by budget held until the machine was about to go, and then deleted",
        "fix: loosen what held it",
        "and 3 more",
    ] {
        assert_has(&timeline, part);
    }
    Ok(())
}
