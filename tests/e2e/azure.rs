//! AKS's conditions, and Resource Manager's power readings.

use std::time::Instant;

use lifeboat_testbed::cloud::azure::{ACCESS_TOKEN, Azure, MACHINES, TOKEN_SECONDS, announce};

use crate::prelude::*;

const REPAIR: &str = "brake: {percent: 100}\nrules: [{causes: [Unreachable], repair: true, repairAfter: 0}]";

/// Each node runs one pod of its name, which a budget holds.
async fn on_azure(nodes: &[&str]) -> Result<Testbed> {
    let bed = Testbed::start(Options::default()).await?;
    bed.fleet.add_all(nodes, Platform::Azure).await?;
    run_pods(&bed, nodes.iter().map(|node| pod(node, node).app("held")).chain([shut_budget("held")])).await?;
    Ok(bed)
}

/// The condition comes. A pod without a budget is asked to stop, and the held one is at its last safe moment.
async fn is_preempted(bed: &Testbed, node: &str) -> Result<()> {
    run_pods(bed, [pod("free", node).app("free")]).await?;
    let announced_at = Instant::now();
    announce(bed, node, "Preempt Scheduled", Some(from_now(30))).await?;
    let asked_at = eventually("the pod is asked to stop", 120, async || bed.fleet.first("free").asked_at).await?;
    println!("the pod was asked to stop {:.2?} after the condition", asked_at - announced_at);
    assert_eq!(bed.record_in(node, "Drained").await?["status"]["cause"], "Interruption");
    Ok(())
}

#[tokio::test]
async fn a_preemption_drains_with_no_flag_and_no_credential() -> Result<()> {
    let bed = on_azure(&["spot"]).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).leading().await?;
    // The API server holds each create for 2 s while its CRD is under 5 s old.
    pause(5.0).await;
    is_preempted(&bed, "spot").await
}

#[tokio::test]
async fn advice_drains_nothing_until_it_becomes_a_preemption() -> Result<()> {
    let bed = on_azure(&["spot"]).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).leading().await?;

    announce(&bed, "spot", "SpotRebalanceRecommendation Advisory", None).await?;
    until("it is recorded", async || bed.records("spot").await.is_ok_and(|all| !all.is_empty())).await?;
    pause(2.0).await;
    assert_eq!((bed.is_held_back("spot").await, bed.fleet.asked_on("spot")), (false, 0));

    is_preempted(&bed, "spot").await
}

#[tokio::test]
async fn a_freeze_and_an_unknown_message_are_reported_and_drain_nothing_whatever_the_rules_say() -> Result<()> {
    let events = [("frozen", "Freeze Scheduled"), ("odd", "Vaporize Scheduled")];
    let bed = on_azure(&events.map(|(node, _)| node)).await?;
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).policy("rules: [{action: drain}]")?.leading().await?;

    for (node, event) in events {
        announce(&bed, node, event, Some(from_now(20))).await?;
        assert_has(&bed.event(node, "NoticeReported").await?, event);
    }
    pause(2.0).await;

    for (node, _) in events {
        assert_eq!((bed.is_marked(node).await, bed.fleet.asked_on(node)), (false, 0), "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn a_deallocated_machine_is_freed_and_a_hibernated_one_is_not() -> Result<()> {
    let bed = on_azure(&["off", "asleep"]).await?;
    let azure = Azure::start(&bed).await?;
    let launch = bed.lifeboat().cloud(azure.environment()).flags(&["--log-level=debug"]);
    let lifeboat = launch.policy(NO_BRAKE)?.leading().await?;

    bed.fleet.set_power("off", Power::Stopped);
    bed.fleet.set_power("asleep", Power::Hibernated);

    assert_eq!(outcomes(&bed.record_in("off", "Completed").await?, "Lost"), 1);
    is_not_forced(&bed, "asleep").await?;
    assert!(!lifeboat.log().contains(ACCESS_TOKEN));
    Ok(())
}

#[tokio::test]
async fn a_deallocated_machines_node_gets_the_taint_only_once_it_no_longer_reads_as_ready() -> Result<()> {
    let bed = on_azure(&["off", "other"]).await?;
    let azure = Azure::start(&bed).await?;
    let _lifeboat = bed.lifeboat().cloud(azure.environment()).leading().await?;

    bed.fleet.set_power("off", Power::Stopped);

    let has_taint = |node: &Value| node["spec"]["taints"].to_string().contains("out-of-service");
    let node = eventually("it is tainted", 120, async || bed.node("off").await.ok().filter(has_taint)).await?;
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    assert!(!items(&node["status"]["conditions"]).iter().any(is_ready), "{node:#}");
    Ok(())
}

#[tokio::test]
async fn a_wrong_subscription_forces_nothing() -> Result<()> {
    let bed = on_azure(&["peer"]).await?;
    let mut machine = Machine::new(Platform::Azure);
    machine.provider_id = Some(format!("azure://{}victim", MACHINES.replace("/demo/", "/wrong/")));
    bed.fleet.add("victim", machine).await?;
    run_pods(&bed, [pod("app", "victim")]).await?;
    let azure = Azure::start(&bed).await?;
    let _lifeboat = bed.lifeboat().cloud(azure.environment()).policy(REPAIR)?.leading().await?;

    bed.fleet.stop_kubelet("victim");

    is_not_forced(&bed, "victim").await.map(drop)
}

#[tokio::test]
async fn repair_powers_a_hung_machine_off_and_frees_it() -> Result<()> {
    let bed = on_azure(&["hung", "other"]).await?;
    let azure = Azure::start(&bed).await?;
    let _lifeboat = bed.lifeboat().cloud(azure.environment()).policy(REPAIR)?.leading().await?;

    bed.fleet.stop_kubelet("hung");

    assert_eq!(outcomes(&bed.record_in("hung", "Completed").await?, "Lost"), 1);
    assert_eq!(azure.calls.count("powerOff"), 1);
    Ok(())
}

#[tokio::test]
async fn with_power_on_the_machine_that_repair_stopped_is_started_again() -> Result<()> {
    let bed = on_azure(&["hung", "other"]).await?;
    let azure = Azure::start(&bed).await?;
    let policy = REPAIR.replace("repair: true", "repair: true, powerOn: true");
    let _lifeboat = bed.lifeboat().cloud(azure.environment()).policy(&policy)?.leading().await?;

    bed.fleet.stop_kubelet("hung");

    assert_eq!(bed.record_in("hung", "Completed").await?["status"]["ending"], "Restarted");
    Ok(())
}

#[tokio::test]
async fn a_token_that_is_still_good_gives_proof_while_entra_id_fails() -> Result<()> {
    let bed = on_azure(&["off"]).await?;
    let azure = Azure::start(&bed).await?;
    let lifeboat = bed.lifeboat().cloud(azure.environment()).policy(NO_BRAKE)?.leading().await?;
    until("it has a token", async || azure.calls.count("read") > 0).await?;
    azure.calls.set_fault("token", Some(Fault::Error));
    pause(TOKEN_SECONDS as f64 / 2.0 - 12.0).await;

    bed.fleet.set_power("off", Power::Stopped);
    until("a renewal has failed", async || azure.calls.count("token") > 1).await?;

    bed.record_in("off", "Completed").await?;
    assert!(!lifeboat.log().contains("Entra ID gave no token"));
    Ok(())
}

#[tokio::test]
async fn a_deny_assignment_is_not_taken_for_a_right_that_the_role_lacks() -> Result<()> {
    let bed = on_azure(&["a"]).await?;
    let azure = Azure::start(&bed).await?;
    azure.calls.set_fault("read", Some(Fault::Locked));
    let _lifeboat = bed.lifeboat().cloud(azure.environment()).leading().await?;

    doctor_says(&bed, "a deny assignment forbids it, as in a locked node resource group").await.map(drop)
}
