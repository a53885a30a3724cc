//! Which Node, machine and boot a notice is about.

use lifeboat_core::{
    detect::identity::{self, AfterReboot, Arrival, Asked, Placement, ReadingNeed},
    hook::Instance,
    model::{
        heartbeat::{Candidate, Liveness},
        node::{Condition, HOSTNAME_LABEL, Machine, NodeView, Truth},
        notice::{Cause, NODE_SOURCE, Notice},
        provider_id,
        status::Witness,
    },
    proof::{
        PowerReport, PowerState, Reading,
        trust::{RatedReading, Trust},
    },
};

use crate::{
    at,
    example::{hook_notice, hook_state},
    proof::trust::{Said, node, observation, testify},
};

fn ready_since(name: &str, second: i64) -> NodeView {
    NodeView {
        ready: Condition { status: Truth::True, since: Some(at(second)), ..Condition::default() },
        ..node(name, "a")
    }
}

/// As seen at second 0.
fn heard(node: &NodeView, heartbeat: i64) -> Candidate<'_> {
    let liveness =
        Liveness { heartbeat: Some(at(heartbeat)), watch_live: true, silent: heartbeat <= -15, ..Liveness::default() };
    Candidate::new(node, true, liveness, None)
}

fn notice(cause: Cause, issued: i64, deadline: i64) -> Notice {
    Notice::new("notice", cause, "queue", at(issued), "").by(at(deadline))
}

fn arrival(notice: &Notice, unless_it_migrates: bool) -> Arrival<'_> {
    Arrival { notice, spot_deadline: None, unless_it_migrates }
}

/// The last of what a witness has said of a node.
fn said(node: &Candidate, answers: &[Said]) -> Option<RatedReading> {
    let mut trust = Trust::default();
    answers.iter().fold(None, |_, said| Some(testify(&mut trust, node, observation(*said, 0), 0)))
}

fn gist(placement: Placement) -> String {
    format!("{placement:?}").split('(').next().unwrap_or_default().to_owned()
}

#[test]
fn a_notice_is_stored_only_if_it_is_about_the_present_boot() {
    let (old, young) = (ready_since("node", -9000), ready_since("node", -20));
    let terminated = Notice { inferred: true, ..notice(Cause::Shutdown, 0, 0) };
    let closed_window = Notice { until: Some(at(-1)), ..notice(Cause::Maintenance, 0, -300) };
    let table: [(_, _, &[Said], _); 12] = [
        (notice(Cause::Interruption, 0, 120), &old, &[], "Store"),
        (notice(Cause::Interruption, -30, 90), &young, &[Said::On], "Store"),
        (notice(Cause::Interruption, -30, 90), &young, &[Said::Restarted], "Stale"),
        // Without the cloud's answer, it waits until its last safe moment is near.
        (notice(Cause::Interruption, -30, 90), &young, &[], "AskAgain"),
        (notice(Cause::Interruption, -50, 70), &young, &[], "Store"),
        (notice(Cause::Interruption, -500, -380), &young, &[], "AskAgain"),
        (terminated.clone(), &old, &[Said::On, Said::Off], "Store"),
        // The Node may be another machine's by now.
        (terminated, &old, &[Said::Off], "AskAgain"),
        (notice(Cause::Maintenance, 0, 300), &young, &[Said::On], "Store"),
        (notice(Cause::Maintenance, 0, -300), &old, &[Said::On], "Store"),
        (notice(Cause::Maintenance, 0, -300), &young, &[Said::On], "Stale"),
        (closed_window, &old, &[Said::On], "Stale"),
    ];
    for (row, (notice, node, answers, expected)) in table.into_iter().enumerate() {
        let node = heard(node, -1);
        let rated = said(&node, answers);
        let asked = rated.as_ref().map_or(Asked::NoAnswerYet, Asked::Answered);
        assert_eq!(gist(arrival(&notice, false).place(&node, asked, at(0))), expected, "row {row}");
    }
}

#[test]
fn of_the_nodes_that_claim_one_machine_the_live_one_always_gets_the_notice() {
    let (stale, live) = (ready_since("stale", -9000), ready_since("live", -30));
    let warning = notice(Cause::Interruption, 0, 120);
    let deleted = Candidate { exists: false, ..heard(&stale, 0) };
    for (nodes, notice, expected) in [
        (vec![heard(&stale, -60), heard(&live, -9)], &warning, vec!["live"]),
        (vec![deleted, heard(&live, -9)], &warning, vec!["live"]),
        (vec![heard(&stale, -60)], &warning, vec!["stale"]),
        // Neither has missed a heartbeat yet.
        (vec![heard(&stale, -1), heard(&live, -9)], &warning, vec!["live", "stale"]),
        (vec![heard(&stale, -1), heard(&live, -9)], &hook_notice("lifeboat"), vec!["live"]),
    ] {
        let chosen: Vec<_> = identity::addressees(nodes, notice).iter().map(|node| node.view.name.as_str()).collect();
        assert_eq!(chosen, expected);
    }
}

#[test]
fn a_node_without_a_clouds_provider_id_is_matched_by_its_private_dns_name() {
    for (name, host, provider_id, tagged, is_hook, expected) in [
        ("ip-1.ec2.internal", "", Some("k3s://ip-1"), true, false, true),
        ("ip-1", "", None, true, false, true),
        ("worker", "ip-1", None, true, false, true),
        ("ip-12", "", None, true, false, false),
        ("ip-1", "", Some("aws:///zone/i-other"), true, true, false),
        ("ip-1", "", None, false, false, false),
        ("ip-1", "", None, false, true, true),
    ] {
        let machine = Machine { provider_id: provider_id.map(str::to_owned), ..Machine::default() };
        let labels = [(HOSTNAME_LABEL.into(), host.into())].into();
        let node = NodeView { name: name.into(), machine, labels, ..NodeView::default() };
        let instance =
            Instance { private_dns_name: "ip-1.ec2.internal".into(), has_managed_tag: tagged, ..Instance::default() };
        assert_eq!(identity::is_named_after(&node, &instance, is_hook), expected, "{name}, {provider_id:?}");
    }
}

#[test]
fn a_notice_outlasts_a_reboot_only_if_the_machine_is_still_going_to_go() {
    let (before, mut after) = (node("node", "a").machine, node("node", "a"));
    after.machine.boot_id = Some("second".into());
    let hooks = [hook_state("done", 0, true)];
    let from_node = Notice { source: NODE_SOURCE.into(), ..notice(Cause::Maintenance, -60, 9000) };
    let table: [(_, &[Said], _); 11] = [
        (hook_notice("held"), &[], AfterReboot::Outlasts),
        (hook_notice("done"), &[], AfterReboot::Ends),
        (notice(Cause::Maintenance, -60, 9000), &[], AfterReboot::Outlasts),
        (notice(Cause::Maintenance, -60, -30), &[], AfterReboot::Ends),
        (Notice { withdrawn: true, ..notice(Cause::Maintenance, -60, 9000) }, &[], AfterReboot::Ends),
        (from_node, &[], AfterReboot::Ends),
        (notice(Cause::Interruption, -30, 90), &[], AfterReboot::AwaitsReading),
        (notice(Cause::Interruption, -30, 90), &[Said::On], AfterReboot::Outlasts),
        (notice(Cause::Interruption, -30, 90), &[Said::Restarted], AfterReboot::Ends),
        (notice(Cause::Interruption, -130, -10), &[], AfterReboot::Ends),
        (notice(Cause::Interruption, -120, 0), &[Said::On], AfterReboot::Ends),
    ];
    for (row, (notice, answers, expected)) in table.into_iter().enumerate() {
        let rated = said(&heard(&after, 0), answers);
        let asked = rated.as_ref().map_or(Asked::NoAnswerYet, Asked::Answered);
        assert_eq!(
            identity::after_reboot(&notice, &hooks, &before, &after.machine, asked, at(0)),
            expected,
            "row {row}"
        );
    }
}

#[test]
fn no_notice_passes_to_another_machine_of_the_same_name() {
    let machine = |id: &str| Machine { instance_id: Some(id.into()), boot_id: Some(id.into()), ..Machine::default() };
    let retirement = notice(Cause::Maintenance, -60, 9000);
    assert_eq!(
        identity::after_reboot(&retirement, &[], &machine("1"), &machine("2"), Asked::Nobody, at(0)),
        AfterReboot::Ends
    );
}

fn numbered(name: &str, instance: &str) -> NodeView {
    let mut node = ready_since(name, -9000);
    node.machine.instance_id = Some(instance.into());
    node
}

fn about(instance: &str, notice: Notice) -> Notice {
    Notice { instance_id: Some(instance.into()), ..notice }
}

#[test]
fn a_node_is_heard_while_it_exists_and_nobody_finds_it_silent() {
    let (ready, unknown) = (ready_since("node", -9000), NodeView::default());
    let deleted = Candidate::new(&ready, false, Liveness::default(), None);
    let nodes = [heard(&ready, -1), heard(&ready, -15), heard(&unknown, -1), deleted];
    assert_eq!(nodes.map(|node| node.is_heard()), [true, false, false, false]);
}

#[test]
fn a_notice_that_names_an_instance_goes_to_that_instances_node_alone() {
    let (old, new) = (numbered("old", "1"), numbered("new", "2"));
    let warning = about("1", notice(Cause::Interruption, 0, 120));
    let chosen = identity::addressees(vec![heard(&old, -60), heard(&new, -1)], &warning);
    assert_eq!(chosen.iter().map(|node| node.view.name.as_str()).collect::<Vec<_>>(), ["old"]);
    assert_eq!(arrival(&warning, false).place(&heard(&new, -1), Asked::Nobody, at(0)), Placement::Foreign);
}

#[test]
fn only_a_warning_or_maintenance_that_is_still_ahead_is_handed_to_the_next_leader() {
    let notices = [notice(Cause::Interruption, 0, 1), notice(Cause::Maintenance, 0, 0), notice(Cause::Shutdown, 0, 1)];
    assert_eq!(notices.map(|notice| identity::is_worth_handing_on(&notice, at(0))), [true, false, false]);
}

#[test]
fn a_fresh_spot_warning_waits_for_no_reading_and_a_doubtful_notice_needs_one() {
    let (warning, node) = (notice(Cause::Interruption, 0, 120), numbered("node", "1"));
    let table = [
        (warning.clone(), &node, false, ReadingNeed::None),
        (warning.clone(), &ready_since("young", 0), false, ReadingNeed::None),
        (about("1", warning.clone()), &node, false, ReadingNeed::Helpful),
        (notice(Cause::Shutdown, 0, 0), &node, false, ReadingNeed::Helpful),
        (warning.clone(), &node, true, ReadingNeed::Required),
        (about("2", warning.clone()), &node, false, ReadingNeed::Required),
        (Notice { withdrawn: true, ..warning.clone() }, &node, true, ReadingNeed::None),
        (Notice { drill: true, ..warning }, &node, true, ReadingNeed::None),
    ];
    for (row, (notice, node, may_migrate, expected)) in table.into_iter().enumerate() {
        assert_eq!(arrival(&notice, may_migrate).reading_need(&heard(node, -1), at(0)), expected, "row {row}");
    }
}

/// Places a notice, by what a witness of this kind has said after each of the node's heartbeats.
fn place_after(
    arrival: Arrival,
    node: &NodeView,
    witness: Witness,
    report: &PowerReport,
    heartbeats: &[i64],
) -> Placement {
    let mut trust = Trust::default();
    let answers = heartbeats.iter().map(|second| {
        let node = Candidate::new(
            node,
            true,
            Liveness { heartbeat: Some(at(*second)), watch_live: true, ..Liveness::default() },
            None,
        );
        let reading =
            Reading { report: report.clone(), witness, asked_at: at(*second), heartbeat: node.liveness.heartbeat };
        (node, trust.note(&node, reading, at(*second)))
    });
    let (node, rated) = answers.collect::<Vec<_>>().pop().expect("an answer");
    arrival.place(&node, Asked::Answered(&rated), at(0))
}

#[test]
fn only_the_clouds_word_that_a_heartbeating_nodes_machine_is_off_sets_news_of_its_end_aside() {
    let (node, off) =
        (ready_since("node", -9000), PowerReport { state: PowerState::Stopped, ..PowerReport::default() });
    for (cause, witness, expected) in [
        (Cause::Shutdown, Witness::Cloud, "Stale"),
        (Cause::Shutdown, Witness::Webhook, "Store"),
        (Cause::Maintenance, Witness::Cloud, "Store"),
    ] {
        let notice = notice(cause, 0, 300);
        assert_eq!(gist(place_after(arrival(&notice, false), &node, witness, &off, &[-40, -20, 0])), expected);
    }
}

#[test]
fn maintenance_is_void_only_if_it_allows_a_migration_and_the_machine_migrates() {
    let (node, window) =
        (ready_since("node", -9000), Notice { until: Some(at(0)), ..notice(Cause::Maintenance, 0, -60) });
    for (may_migrate, live_migrates, expected) in [(true, true, "Void"), (true, false, "Store"), (false, true, "Store")]
    {
        let report = PowerReport { state: PowerState::On, live_migrates, ..PowerReport::default() };
        assert_eq!(gist(place_after(arrival(&window, may_migrate), &node, Witness::Cloud, &report, &[0])), expected);
    }
}

#[test]
fn a_late_warning_is_stored_for_the_earlier_machine_once_the_newcomer_has_been_heard() {
    let (node, warning) = (numbered("node", "2"), about("1", notice(Cause::Interruption, -90, -60)));
    let report = PowerReport {
        state: PowerState::On,
        instance_id: Some("2".into()),
        started_at: Some(at(-30)),
        ..PowerReport::default()
    };
    let (provider_id, instance_id) = (node.machine.provider_id.clone(), warning.instance_id.clone());
    let earlier = Machine { provider_id, instance_id, replaced_at: Some(at(-30)), ..Machine::default() };
    for (heartbeat, machine) in [(-30, earlier), (-31, node.machine.clone())] {
        let placed = place_after(arrival(&warning, false), &node, Witness::Cloud, &report, &[heartbeat]);
        assert_eq!(placed, Placement::Store(Box::new((machine, warning.clone()))));
    }
}

#[test]
fn no_edit_of_a_provider_id_makes_part_of_a_path_pass_for_an_ec2_instance() {
    crate::fuzz::edits_of(&["aws:///us-east-1a/i-0123456789abcdef0"], |id| {
        let key = provider_id::provider_key(id);
        assert!(key == id || (id.starts_with("aws://") && id.ends_with(&format!("/{key}")) && !key.contains('/')));
        key != id
    });
}
