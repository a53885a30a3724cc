//! Planned drains that take turns: maintenance, and the roll of a pool.

use lifeboat_testbed::{availability::Availability, process::Process};

use crate::prelude::*;

const POOL: [&str; 3] = ["a", "b", "c"];
const ROLL: [&str; 6] = ["drain", "a", "b", "c", "--max-unavailable=1", "--retire"];

/// A StatefulSet with no budget has a replica on each node of the pool. `spare` is empty.
async fn pool() -> Result<Testbed> {
    let bed = Testbed::with_nodes(&["a", "b", "c", "spare"]).await?;
    bed.fleet.place(&POOL, 3, [spread_stateful_set("db", 3).annotated(START_SECONDS, 2), service("db")]).await?;
    assert_eq!(POOL.map(|node| bed.fleet.count(|pod| pod.node == node)), [1; 3]);
    Ok(bed)
}

/// A roll whose first turn cannot end, since the pod that left `a` has nowhere to go.
async fn stuck_roll() -> Result<(Testbed, Replica)> {
    let bed = Testbed::with_nodes(&POOL).await?;
    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "a"}});
    bed.fleet.place(&["a"], 1, [stateful_set("db").with_spec(pinned)]).await?;
    run_pods(&bed, [pod("next", "b")]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.cli(&[&ROLL[..], &["--no-wait"]].concat()).await?.success()?;
    blocked(&bed, "a", "WorkloadNotReady", "default/StatefulSet/db has 0 of 1 pods Ready").await?;
    Ok((bed, lifeboat))
}

#[tokio::test]
async fn a_roll_keeps_its_limit_without_its_terminal_and_its_first_leader() -> Result<()> {
    let bed = pool().await?;
    let (availability, drainer) = (Availability::watch_full(&bed, "db", 3).await?, person(&bed, "drain").await?);
    let (leader, _standby) = (bed.lifeboat().leading().await?, bed.lifeboat().ready().await?);
    let terminal = Process::start(&mut bed.command(&[&ROLL[..], &[&drainer]].concat()), &bed.plane.path("roll.log"))?;
    until("the first pod is evicted", async || bed.fleet.asked_on("a") == 1).await?;

    terminal.signal("HUP")?;
    leader.signal("KILL")?;

    bed.fleet.serving(3, |pod| pod.node == "spare").await?;
    assert_eq!((availability.fewest_ready("db"), bed.fleet.count(|pod| pod.asked_at.is_some())), (2, 3));
    Ok(())
}

#[tokio::test]
async fn a_workload_that_does_not_recover_holds_the_queue_and_is_named() -> Result<()> {
    let (bed, lifeboat) = stuck_roll().await?;

    blocked(&bed, "b", "AwaitingTurn", "the turn of a goes on while default/StatefulSet/db").await?;
    assert_has(
        &bed.event("a", "TurnBlocked").await?,
        "default/StatefulSet/db has 0 of 1 pods Ready (pod db-0 cannot be",
    );
    lifeboat.metric_reaches(r#"blocked_turns{namespace="default",workload="StatefulSet/db"}"#, 1.0).await?;
    assert_eq!(bed.fleet.asked_on("b"), 0);
    Ok(())
}

#[tokio::test]
async fn a_turn_outlasts_its_node_and_its_leader_until_it_is_cancelled() -> Result<()> {
    let (bed, first) = stuck_roll().await?;
    bed.delete(&format!("{NODES}/a")).await?;
    bed.record_in("a", "Completed").await?;
    first.signal("TERM")?;
    let second = bed.lifeboat().leading().await?;
    second.metric_reaches("nodes_awaiting_turn", 2.0).await?;
    pause(2.0).await;
    assert_eq!(bed.fleet.asked_on("b"), 0);

    assert_has(&bed.cli(&["cancel", "a", &person(&bed, "drain").await?]).await?.success()?, "ended the turn of");

    bed.record_in("c", "Drained").await.map(drop)
}

#[tokio::test]
async fn nodes_that_wait_are_tainted_until_the_roll_is_cancelled() -> Result<()> {
    let (bed, _lifeboat) = stuck_roll().await?;
    let taint = json!([{"key": "lifeboat.sh/awaiting-turn", "effect": "PreferNoSchedule"}]);
    assert_eq!(bed.node("c").await?["spec"]["taints"], taint);

    bed.cli(&["cancel", "--selector=kubernetes.io/os=linux"]).await?.success()?;

    for node in POOL {
        unmarked(&bed, node).await?;
    }
    assert_eq!(bed.fleet.asked_on("b"), 0, "the end of the first turn began no other");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_gives_the_order_and_what_would_break_and_changes_nothing() -> Result<()> {
    let bed = pool().await?;
    bed.fleet.place(&["c"], 1, [stateful_set("single")]).await?;
    let (_lifeboat, drainer) = (bed.lifeboat().leading().await?, person(&bed, "drain").await?);

    let in_turns = bed.cli(&["drain", "a", "b", "c", "--max-unavailable=100%", "--dry-run", &drainer]).await?;
    let at_once = bed.cli(&["drain", "a", "b", "c", "--dry-run", "-o", "json"]).await?;

    let expected = "Step 1: a, b (2 pods)\nStep 2: c (2 pods)\n  default/StatefulSet/single: Downtime: a StatefulSet";
    assert_has(&format!("{}{}", in_turns.stdout, in_turns.stderr), expected);
    let risks = &serde_json::from_str::<Value>(&at_once.stdout)?["steps"][0]["risks"];
    assert_eq!((in_turns.code, text(&risks["default/StatefulSet/db"][0]["kind"])), (Some(3), "Downtime"));
    assert!(bed.list(RECORDS).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn on_a_terminal_a_drain_of_several_nodes_asks_first() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;

    let refused = on_a_terminal(&bed, "drain a b", "n").await?;
    assert_has(&refused.stdout, "2 nodes would be drained at once");
    assert!(refused.code == Some(1) && bed.list(RECORDS).await?.is_empty());

    on_a_terminal(&bed, "drain a b", "y").await?.success()?;
    on_a_terminal(&bed, "drain a b --yes", "n").await?.success()?;
    assert_eq!(bed.list(RECORDS).await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_drain_whose_limit_cannot_be_read_waits_until_it_is_corrected() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    let _lifeboat = bed.lifeboat().leading().await?;
    let limit = |text| json!({"metadata": {"annotations": {"lifeboat.sh/max-unavailable": text}}});

    bed.apply(node_drain("a", "a").with(limit("1O%"))).await?;

    blocked(&bed, "a", "UnreadableLimit", "`1O%` is not a limit").await?;
    assert!(!bed.is_held_back("a").await);

    bed.patch(&format!("{RECORDS}/a"), limit("10%")).await?;
    bed.record_in("a", "Drained").await.map(drop)
}
