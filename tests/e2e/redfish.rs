//! BMCs give proof and cut power, but only for the machine that is the node's.

use std::time::Instant;

use lifeboat_testbed::cloud::{
    azure::Azure,
    bmc::{self, Bmc, PASSWORD, Quirk, write_inventory},
    sushy::Sushy,
};

use crate::prelude::*;

const REPAIR: &str =
    "brake: {percent: 100}\nrules: [{causes: [Unreachable], repair: true, repairAfter: 0, powerOn: true}]";

async fn start(bed: &Testbed, entries: impl IntoIterator<Item = Value>) -> Result<Replica> {
    let flags = [write_inventory(bed, entries)?, "--log-level=debug".to_owned()];
    bed.lifeboat().cloud(Vec::new()).flags(&flags).policy(REPAIR)?.leading().await
}

async fn is_bound(bed: &Testbed, node: &str) -> Result<()> {
    doctor_says(bed, &format!("ok    node {node}: BMC http")).await.map(drop)
}

/// Its kubelet hangs, and Lifeboat neither frees its pods nor touches any machine's power.
async fn hangs_and_is_left_alone(bed: &Testbed, node: &str, lifeboat: &Replica) -> Result<()> {
    bed.fleet.stop_kubelet(node);
    is_not_forced(bed, node).await?;
    // Time for a power cut that should not come.
    pause(3.0).await;
    is_not_forced(bed, node).await?;
    assert_eq!(lifeboat.metric("repairs_total").await, 0.0);
    assert!(bed.fleet.lock().machines.values().all(|machine| machine.power == Power::On));
    assert!(!lifeboat.log().contains(PASSWORD));
    Ok(())
}

#[tokio::test]
async fn sushys_word_over_tls_frees_a_silent_node_and_a_machine_that_someone_switched_off_stays_off() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let sushy = Sushy::start(&bed, "victim").await?;
    let flag = write_inventory(&bed, [sushy.entry()])?;
    let _lifeboat = bed
        .lifeboat()
        .cloud(Vec::new())
        .flags(&[flag])
        .policy("rules: [{repair: true, repairAfter: 1h, powerOn: true}]")?
        .leading()
        .await?;
    is_bound(&bed, "victim").await?;

    bed.fleet.set_power("victim", Power::Stopped);
    let fell_silent_at = Instant::now();
    sushy.switch_off().await?;

    let record = bed.record_in("victim", "Completed").await?;
    println!("the pod was freed {:.1?} after the node fell silent", fell_silent_at.elapsed());
    assert_eq!((outcomes(&record, "Lost"), sushy.resets()), (1, 1));
    assert_eq!(record["status"]["proof"]["witness"], "Bmc");
    Ok(())
}

#[tokio::test]
async fn through_sushy_a_hung_machine_is_cut_freed_started_and_released() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let sushy = Sushy::start(&bed, "victim").await?;
    let _lifeboat = start(&bed, [sushy.entry()]).await?;
    is_bound(&bed, "victim").await?;

    // sushy's power is not wired to the simulated machine, whose pod would outlive the cut. So the pod ends here, while
    // Lifeboat sees a hung machine: its kubelet is silent, and sushy reads it as on.
    bed.fleet.set_power("victim", Power::Stopped);

    let record = bed.record_in("victim", "Completed").await?;
    assert_eq!(entry(&record, "victim")["action"], "ForceDeleted");
    assert_eq!(record["status"]["ending"], "Restarted");
    sushy.power_is("On").await?;
    bed.fleet.reboot("victim").await?;
    unmarked(&bed, "victim").await
}

#[tokio::test]
async fn doctor_shows_the_fingerprint_that_is_not_trusted_and_a_corrected_pin_needs_no_restart() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let sushy = Sushy::start(&bed, "victim").await?;
    let _lifeboat = start(&bed, [sushy.entry().with(json!({"sha256": "ab".repeat(32)}))]).await?;

    let digits = sushy.fingerprint.rsplit('=').next().unwrap_or_default().to_lowercase();
    let said = doctor_says(&bed, &format!("its certificate is not trusted; its sha256 is {digits}")).await?;
    assert_has(&said.stdout, "node victim: unbound");

    write_inventory(&bed, [sushy.entry()])?;
    is_bound(&bed, "victim").await
}

#[tokio::test]
async fn a_bad_edit_of_the_inventory_is_refused_with_its_line_and_the_last_good_one_still_gives_proof() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    let _lifeboat = start(&bed, [bmc.entry()]).await?;
    is_bound(&bed, "victim").await?;

    bed.plane.write("bmcs.yaml", format!("bmcs:\n- {}\n- {}\n", bmc.entry(), bmc::entry("10.0.0.5")))?;
    doctor_says(&bed, "the entry at line 3: its url must begin with https://").await?;
    bed.fleet.set_power("victim", Power::Stopped);

    assert_eq!(outcomes(&bed.record_in("victim", "Completed").await?, "Lost"), 1);
    Ok(())
}

#[tokio::test]
async fn a_machine_is_started_again_only_after_its_pods_are_freed_though_its_bmc_is_slow() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    let _lifeboat = start(&bed, [bmc.entry()]).await?;
    is_bound(&bed, "victim").await?;
    *bmc.quirk.lock() = Quirk::Slow(1.5);

    bed.fleet.stop_kubelet("victim");

    until("it is started", async || bmc.calls.count("On") > 0).await?;
    assert!(bed.pod("victim").await.is_err(), "its pod is still there");
    Ok(())
}

#[tokio::test]
async fn a_machine_that_needs_a_third_repair_in_a_day_stays_off() -> Result<()> {
    let options =
        Options { node_grace: std::time::Duration::from_secs(15), values: bmc::ENABLED, ..Options::default() };
    let bed = Testbed::start(options).await?;
    bed.fleet.add_all(&["victim", "other"], Platform::Metal).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    *bmc.quirk.lock() = Quirk::RefusesWhatItDoes;
    let flag = write_inventory(&bed, [bmc.entry()])?;
    let policy = format!("maxRepairsPerHour: 10\n{REPAIR}");
    let _lifeboat = bed.lifeboat().cloud(Vec::new()).flags(&[flag]).policy(&policy)?.leading().await?;
    is_bound(&bed, "victim").await?;

    for round in 1..=3 {
        run_pods(&bed, [pod(&format!("app-{round}"), "victim")]).await?;
        bed.fleet.stop_kubelet("victim");
        let is_over = |all: Vec<Value>| all.iter().filter(|it| it["status"]["phase"] == "Completed").count() == round;
        until("the repair is over", async || bed.records("victim").await.is_ok_and(is_over)).await?;
        if round < 3 {
            bed.fleet.start_kubelet("victim").await?;
            unmarked(&bed, "victim").await?;
        }
    }

    assert_has(&bed.event("victim", "LeftOff").await?, "3 repairs in 24 hours");
    assert_eq!((bmc.calls.count("On"), bed.fleet.machine("victim").power), (2, Power::Stopped));
    Ok(())
}

#[tokio::test]
async fn two_bmcs_that_the_inventory_swaps_cut_nothing() -> Result<()> {
    let bed = with_metal_nodes(&["victim", "neighbour"]).await?;
    let (own, other) = (Bmc::start(&bed, "victim").await?, Bmc::start(&bed, "neighbour").await?);
    let swapped = [own.entry().with(json!({"node": "neighbour"})), other.entry().with(json!({"node": "victim"}))];
    let lifeboat = start(&bed, swapped).await?;
    doctor_says(&bed, "node victim: unbound: the inventory names").await?;
    hangs_and_is_left_alone(&bed, "victim", &lifeboat).await
}

#[tokio::test]
async fn an_address_that_passes_to_another_machines_bmc_cuts_nothing() -> Result<()> {
    let bed = with_metal_nodes(&["victim", "neighbour"]).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    let lifeboat = start(&bed, [bmc.entry()]).await?;
    is_bound(&bed, "victim").await?;
    *bmc.machine.lock() = "neighbour".to_owned();
    hangs_and_is_left_alone(&bed, "victim", &lifeboat).await
}

#[tokio::test]
async fn two_boards_with_one_uuid_cut_nothing() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let mut twin = Machine::new(Platform::Metal);
    twin.system_uuid = bed.fleet.machine("victim").system_uuid;
    bed.fleet.add("twin", twin).await?;
    let twins_bmc = Bmc::start(&bed, "twin").await?;
    let lifeboat = start(&bed, [twins_bmc.entry().with(json!({"node": "victim"}))]).await?;
    doctor_says(&bed, "node victim: unbound: node twin reports the same system UUID").await?;
    hangs_and_is_left_alone(&bed, "victim", &lifeboat).await
}

#[tokio::test]
async fn a_kubelet_that_names_another_machines_uuid_gets_nothing_cut_by_the_next_leader() -> Result<()> {
    let bed = with_metal_nodes(&["liar"]).await?;
    let outsider = Machine::new(Platform::Metal);
    bed.fleet.lock().machines.insert("outsider".to_owned(), outsider.clone());
    let bmcs = [Bmc::start(&bed, "liar").await?, Bmc::start(&bed, "outsider").await?];
    let first = start(&bed, bmcs.iter().map(Bmc::entry)).await?;
    is_bound(&bed, "liar").await?;
    drop(first);

    let claim = json!({"status": {"nodeInfo": {"systemUUID": outsider.system_uuid}}});
    bed.patch(&format!("{NODES}/liar/status"), claim).await?;
    let second = start(&bed, bmcs.iter().map(Bmc::entry)).await?;

    doctor_says(&bed, "node liar: unbound: its UUID has changed").await?;
    hangs_and_is_left_alone(&bed, "liar", &second).await
}

#[tokio::test]
async fn a_bmc_that_falls_silent_with_its_machine_is_no_proof() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    let lifeboat = start(&bed, [bmc.entry()]).await?;
    is_bound(&bed, "victim").await?;
    bmc.calls.set_fault("any", Some(Fault::Hang));
    hangs_and_is_left_alone(&bed, "victim", &lifeboat).await
}

#[tokio::test]
async fn the_password_follows_no_redirect_and_no_link_to_another_address() -> Result<()> {
    let bed = with_metal_nodes(&["victim", "other"]).await?;
    let (redirecting, linking) = (Bmc::start(&bed, "victim").await?, Bmc::start(&bed, "other").await?);
    let elsewhere = Bmc::start(&bed, "victim").await?;
    *linking.quirk.lock() = Quirk::LinksTo(elsewhere.server.url.clone());
    let lifeboat = start(&bed, [redirecting.entry(), linking.entry()]).await?;
    is_bound(&bed, "victim").await?;
    doctor_says(&bed, "it links to another address").await?;

    *redirecting.quirk.lock() = Quirk::RedirectsTo(elsewhere.server.url.clone());
    hangs_and_is_left_alone(&bed, "victim", &lifeboat).await?;

    doctor_says(&bed, "Lifeboat follows no redirect").await?;
    assert_eq!(elsewhere.calls.count("any"), 0);
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_until_its_file_changes() -> Result<()> {
    let bed = with_metal_nodes(&["victim"]).await?;
    let bmc = Bmc::start(&bed, "victim").await?;
    bed.plane.write("bmc-password", "wrong")?;
    let _lifeboat = start(&bed, [bmc.entry().with(json!({"node": "victim"}))]).await?;
    doctor_says(&bed, "it refused the password").await?;
    // Longer than the pause between two surveys that fail.
    pause(13.0).await;

    std::fs::rename(bed.plane.write("new-password", PASSWORD)?, bed.plane.path("bmc-password"))?;

    is_bound(&bed, "victim").await?;
    assert_eq!(bmc.calls.count("unauthorized"), 1);
    Ok(())
}

#[tokio::test]
async fn one_controller_frees_the_nodes_of_three_clouds_and_a_bmc() -> Result<()> {
    let nodes =
        [("ec2", Platform::Ec2), ("gce", Platform::Gce), ("azure", Platform::Azure), ("metal", Platform::Metal)];
    let bed = Testbed::on_metal(&[]).await?;
    for (node, platform) in nodes {
        bed.fleet.add_all(&[node], platform).await?;
    }
    run_pods(&bed, nodes.map(|(node, _)| pod(node, node))).await?;
    let (gcp, azure, bmc) = (Gcp::start(&bed).await?, Azure::start(&bed).await?, Bmc::start(&bed, "metal").await?);
    let clouds = [bed.aws.environment(), gcp.environment(), azure.environment()].concat();
    let _lifeboat = bed.lifeboat().cloud(clouds).flags(&[write_inventory(&bed, [bmc.entry()])?]).leading().await?;
    is_bound(&bed, "metal").await?;

    nodes.iter().for_each(|(node, _)| bed.fleet.set_power(node, Power::Stopped));

    for (node, _) in nodes {
        assert_eq!(outcomes(&bed.record_in(node, "Completed").await?, "Lost"), 1, "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn proof_comes_from_a_bmc_with_a_failing_system_and_from_one_that_takes_no_second_request() -> Result<()> {
    let quirks = [("dgx", Quirk::HasAFailingSystem), ("ilo", Quirk::WantsEachConnectionClosed)];
    let bed = with_metal_nodes(&["dgx", "ilo"]).await?;
    let mut bmcs = Vec::new();
    for (node, quirk) in quirks {
        bmcs.push(Bmc::start(&bed, node).await?);
        *bmcs[bmcs.len() - 1].quirk.lock() = quirk;
    }
    let _lifeboat = start(&bed, bmcs.iter().map(Bmc::entry)).await?;

    for node in ["dgx", "ilo"] {
        is_bound(&bed, node).await?;
        bed.fleet.set_power(node, Power::Stopped);
    }

    bed.record_in("dgx", "Completed").await?;
    bed.record_in("ilo", "Completed").await.map(drop)
}
