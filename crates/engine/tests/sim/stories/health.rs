//! Node conditions that mean a failing machine, and maintenance that EC2 lists.

use lifeboat_judge::Rule;

use super::{WEEK, assert_has, broken_runtime};
use crate::{
    script::*,
    story::{Ailment, Event, SECOND},
};

#[test]
fn a_presets_condition_drains_its_node_unless_one_pod_could_have_caused_it() {
    let story =
        cluster(5).under("healthPresets: [eks-node-agent]").with(stateful_set(1).on(0)).with(stateful_set(1).on(1));
    let story = story.at(50, 0, broken_runtime("PodStuckTerminating")).at(60, 1, broken_runtime("RuntimeNotRunning"));
    let played = story.play_until(120);
    assert_has(played.line("Event NoticeReported on node-0"), "PodStuckTerminating");
    assert_eq!(played.status_in(1, "Drained")["cause"], "Unhealthy");
    played.assert_never("mark node-0");
    assert!(played.graces(0).is_empty());
}

#[test]
fn unhealthy_nodes_are_drained_and_repaired_as_the_policy_says() {
    const POLICY: &str = "
unhealthyConditions: [{type: KernelDeadlock, status: True, for: 3s}]
rules:
  - maxUnavailable: 2
  - causes: [Unhealthy]
    nodeSelector: {matchLabels: {pool: gpu}}
    deadline: 20
    maxGrace: 4s
    repair: true";
    let held = |node| stateful_set(1).min_available(1).grace(3600).on(node);
    let deadlock = Event::Ails(Ailment { condition: "KernelDeadlock", status: true, reason: "", since: 50 * SECOND });
    let mut story = cluster(4).under(POLICY).with(held(0)).with(held(1));
    story.nodes[0].pool = Some("gpu");
    let story = story.at(50, 0, deadlock).at(50, 1, deadlock).at(120, 1, Event::Heals);
    // The judge does not read the rule that allows all this.
    let play_until =
        |second| story.play_despite(&[Rule::BudgetOverridden, Rule::GraceCut, Rule::PowerCutWithoutCause], second);
    let sick = play_until(119);
    let (status, entry) = (sick.status_in(0, "Completed"), sick.entry(0, 0));
    assert!(status["cause"] == "Unhealthy" && entry["action"] == "Overridden" && entry["graceGiven"] == 4, "{status}");
    assert!(sick.history.nodes[0].off.contains(119 * SECOND) && sick.is_marked(1), "{}", sick.report());

    let healed = play_until(130);
    healed.status_in(1, "Cancelled");
    healed.assert_never("cut the power of node-1");
    assert!(!healed.is_marked(1) && healed.graces(1).is_empty(), "{}", healed.report());
}

#[test]
fn aws_healths_withdrawal_ends_maintenance_that_ec2_lists_too() {
    let story = cluster(1).under("healthPresets: [ec2-status]").at(-10, 0, Event::MaintenanceIsListed { begins: WEEK });
    let story = story.at(50, 0, Event::Maintenance { begins: WEEK }).at(70, 0, Event::MaintenanceWithdrawn);
    story.play_until(49).status_in(0, "Pending");
    let merged = story.play_until(69);
    assert_has(merged.line("add listed/0"), "withdrawn");
    merged.status_in(0, "Pending");

    // EC2 is asked each minute, and goes on listing it.
    assert_eq!(story.play_until(250).status(0)["phase"], "Cancelled");
}

#[test]
fn two_faults_that_alternate_count_from_when_the_first_was_seen() {
    let policy = "unhealthyConditions: [{type: GpuHealthy, status: 'False', for: 8s}]";
    let faults = (50..80).step_by(2).zip(["Xid48", "Xid79"].into_iter().cycle());
    let story = faults.fold(cluster(5).under(policy).with(stateful_set(1)), |story, (second, reason)| {
        story.at(
            second,
            0,
            Event::Ails(Ailment { condition: "GpuHealthy", status: false, reason, since: second * SECOND }),
        )
    });
    assert_eq!(story.play_until(80).time_of("evict w0-0"), 58);
}
