//! A witness that is wrong frees no pod, and news of one machine leaves another alone.

use super::{NO_BRAKE, WEEK, assert_has};
use crate::{
    script::*,
    story::{Event, SECOND, Story, WrongAnswer},
};

/// Fails unless the witness was called at this second or later.
#[track_caller]
fn assert_read_since(played: &Played, second: i64) {
    assert!(played.power_reads.last() >= Some(&(second * SECOND)), "{}", played.report());
}

#[test]
fn a_404_and_next_weeks_maintenance_leave_a_heartbeating_node_alone() {
    let story = Story { reuses_names: true, ..cluster(2) }.with(deployment(1));
    let story = story.at(-10, 0, Event::WitnessSays(Some(WrongAnswer::Absent)));
    let played = story.at(50, 0, Event::Maintenance { begins: WEEK }).play_until(120);
    assert_read_since(&played, 50);
    played.status_in(0, "Pending");
    played.assert_never("Lifeboat: mark");
    assert_eq!(played.history.first_moved_at(0), None, "{}", played.report());
}

#[test]
fn distrust_is_announced_and_ends_with_a_reading_of_on() {
    let story = cluster(1).at(-10, 0, Event::WitnessSays(Some(WrongAnswer::Off))).at(60, 0, Event::WitnessSays(None));
    let played = story.play_until(59);
    assert_has(played.line("Event WitnessDistrusted on node-0"), "cloud reports the machine off or absent");
    assert_eq!(played.gauges["distrusted_machines"], 1);

    assert_eq!(story.play_until(120).gauges["distrusted_machines"], 0);
}

#[test]
fn a_reclaimed_instance_that_reads_stopped_is_off_only_if_its_warning_said_stop() {
    let mut story = cluster(3).under(NO_BRAKE).with(stateful_set(3).grace(600).stops_in(600));
    story.nodes.iter_mut().for_each(|node| node.is_spot = true);
    let story = story.at(50, 0, WARNING).at(55, 0, Event::Stop);
    let story = story.at(50, 1, Event::SpotWarning { hibernates: true }).at(55, 1, Event::Hibernate);
    let played = story.at(55, 2, Event::Hibernate).play_until(160);
    assert_eq!(played.status_in(0, "Completed")["ending"], "MachineOff");
    for node in [1, 2] {
        played.status_in(node, "NeedsFence");
        assert!(!played.was_tainted(node));
    }
}

#[test]
fn news_of_the_old_instance_leaves_the_machine_that_took_over_its_node_alone() {
    let story = cluster(1).with(deployment(1)).at(50, 0, Event::SystemRestarts);
    let story = story.at(56, 0, Event::WitnessSays(Some(WrongAnswer::Destroyed))).at(56, 0, Event::ShutdownMessage);
    let played = story.play_until(120);
    assert_read_since(&played, 56);
    played.assert_never("Lifeboat: mark");
    assert!(played.is_queue_empty() && played.history.writes.is_empty(), "{}", played.report());
}

#[test]
fn a_node_that_comes_to_name_another_stopped_instance_keeps_its_running_pod() {
    let story = cluster(2).with(stateful_set(1).grace(600).stops_in(600));
    let story = story.at(50, 0, Event::WitnessSays(Some(WrongAnswer::Off))).at(50, 0, Event::ShutdownMessage);
    let played = story.play_until(120);
    assert!(played.power_reads[0] < 50 * SECOND, "the witness must have read it as on before");
    assert_read_since(&played, 50);
    assert!(played.is_queue_empty());
    assert_eq!((played.history.pods[0].gone_at, played.was_tainted(0)), (None, false));
}

#[test]
fn a_machine_that_takes_a_terminated_ones_name_and_has_no_lease_yet_is_not_proven_off() {
    let story = cluster(2).with(deployment(1)).at(50, 0, Event::Destroy).at(50, 0, Event::ShutdownMessage);
    let story = story.at(51, 0, Event::NodeIsDeleted).at(51, 0, Event::LeaseIsDeleted);
    let played = story.at(54, 0, Event::SuccessorRegisters).play_until(85);
    let proven = played.statuses(0).into_iter().filter(|status| !status["proof"].is_null());
    let proven: Vec<_> = proven.map(|status| &status["machine"]["nodeUID"]).collect();
    assert!(proven == ["node-0"] && !played.was_tainted(0), "only the old machine is off:\n{}", played.report());
}
