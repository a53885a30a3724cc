//! Notices that come from inside the machine: alone, beside the queue, late, repeated, and from an agent that restarts.

use lifeboat_judge::Rule;

use super::{WEEK, kill_the_leader_after_each_write, two_nodes};
use crate::{
    script::*,
    story::{Agents, Event, SECOND, Span, Story},
};

const ALONE: Agents = Agents {
    are_alone: true,
    late_by: 0,
    restart_every: None,
    lose_their_reports: false,
    repeat_every: None,
    cannot_read: None,
};
const BESIDE: Agents = Agents { are_alone: false, ..ALONE };
const MAINTENANCE: Event = Event::Maintenance { begins: 3000 * SECOND };

fn with(agents: Agents) -> Story {
    Story { agents: Some(agents), ..cluster(2).with(stateful_set(1)) }
}

#[test]
fn alone_it_starts_the_drain_at_once_with_the_true_deadline_whatever_the_clouds_clock() {
    for ahead_by in [0, -900, 150] {
        let played = Story { cloud_ahead_by: ahead_by * SECOND, ..with(ALONE) }.at(50, 0, WARNING).play_until(60);
        assert_eq!((played.time_of("evict w0-0"), &played.status(0)["deadline"]), (50, &"2027-01-15T08:02:50Z".into()));
    }
}

#[test]
fn the_drain_survives_the_death_of_any_leader_and_of_the_machine() {
    let story = Story { agents: Some(ALONE), ..two_nodes() }.at(50, 0, WARNING).at(170, 0, Event::Destroy);
    for played in kill_the_leader_after_each_write(&story, &["override w2-0"]) {
        played.status_in(0, "Completed");
    }
}

#[test]
fn beside_the_queue_there_is_one_drain_however_late_and_often_it_reports() {
    let agents = Agents { late_by: 20 * SECOND, repeat_every: Some(3 * SECOND), ..BESIDE };
    let played = with(agents).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
    assert_eq!((played.statuses(0).len(), played.times_of("Event DrainStarted")), (1, vec![50]));
}

#[test]
fn a_restart_changes_no_record_even_if_the_report_is_lost() {
    let writes = |agents| with(agents).at(50, 0, WARNING).play_until(160).writes;
    for lose_their_reports in [false, true] {
        assert_eq!(writes(Agents { restart_every: Some(7 * SECOND), lose_their_reports, ..ALONE }), writes(ALONE));
    }
}

#[test]
fn a_good_read_withdraws_a_notice_and_a_failed_one_does_not() {
    let agents =
        Agents { cannot_read: Some(Span::new(60 * SECOND, 200 * SECOND)), restart_every: Some(30 * SECOND), ..ALONE };
    let story = with(agents).at(50, 0, MAINTENANCE).at(100, 0, Event::MaintenanceWithdrawn);
    assert_eq!(story.judge(220 * SECOND, false).time_of("Event NodeReleased"), 200);
}

#[test]
fn the_metric_names_a_node_whose_agent_has_not_been_able_to_read_for_a_while() {
    let story = with(Agents { cannot_read: Some(Span::new(60 * SECOND, 80 * SECOND)), ..ALONE });
    let problems = [65, 75, 85].map(|second| story.play_until(second).gauges["node_problems"][0].clone());
    assert_eq!(serde_json::json!(problems), serde_json::json!([null, "AgentCannotRead node-0", null]));
}

#[test]
fn a_drain_that_was_cancelled_is_not_revived_by_the_same_event_from_the_other_source() {
    for event in [WARNING, MAINTENANCE] {
        let story = with(Agents { late_by: 20 * SECOND, ..BESIDE }).at(50, 0, event).at(60, 0, Event::RecordsDeleted);
        assert_eq!(story.play_until(120).times_of("Event DrainStarted"), [50], "{event:?}");
    }
}

#[test]
fn a_new_warning_after_a_cancellation_starts_a_new_drain() {
    let story = with(ALONE).at(50, 0, WARNING).at(60, 0, Event::RecordsDeleted).at(100, 0, WARNING);
    assert_eq!(story.play_until(120).times_of("Event DrainStarted"), [50, 100]);
}

#[test]
fn the_queue_calls_maintenance_off_though_the_agent_cannot() {
    let agents = Agents { cannot_read: Some(Span::since(60 * SECOND)), ..BESIDE };
    let story = with(agents).at(50, 0, Event::Maintenance { begins: WEEK }).at(100, 0, Event::MaintenanceWithdrawn);
    assert!(!story.play_until(110).is_marked(0));
}

#[test]
fn the_machine_that_is_back_from_its_maintenance_is_not_drained_again() {
    let story = with(ALONE).at(50, 0, Event::Maintenance { begins: 190 * SECOND });
    assert_eq!(story.at(190, 0, Event::Stop).at(200, 0, Event::Start).play().times_of("Event DrainStarted"), [50]);
}

#[test]
fn its_word_does_not_turn_a_reading_that_may_be_a_hibernation_into_proof() {
    let mut story = Story { agents: Some(ALONE), ..cluster(2).with(stateful_set(1).grace(300).stops_in(300)) };
    story.nodes[0].is_spot = true;
    let played = story.at(50, 0, WARNING).at(60, 0, Event::Hibernate).judge(200 * SECOND, false);
    assert!(
        played.findings().all(|(it, _)| it.rule != Rule::ForceWithoutProof) && !played.was_tainted(0),
        "{}",
        played.report()
    );
}
