//! What an agent remembers, and which notices its report comes to.

use lifeboat_core::{
    detect::{
        agent::{changes, notices},
        relay::{Relay, TopicReading},
    },
    model::{
        agent::{AgentState, MachineEvent, Topic},
        node::{Machine, NodeView},
        notice::{Cause, Notice},
        receipts,
    },
    policy::Policy,
    util::time::secs,
};

use crate::{at, example::ready_node};

fn preempted() -> MachineEvent {
    MachineEvent { notice_seconds: Some(30), ..MachineEvent::new(Topic::GcePreempted, "") }
}

fn reads(relay: &mut Relay, second: i64, events: &[MachineEvent]) -> bool {
    let reading = TopicReading { events: events.to_vec(), clock_ahead_by: None };
    relay.take(Topic::GcePreempted, Ok(reading), at(second), at(second))
}

fn relay(stored: Option<&AgentState>) -> Relay {
    Relay::new(&[Topic::GcePreempted], stored, &Machine::default())
}

fn report(relay: &mut Relay) -> AgentState {
    relay.report(&Machine::default(), secs(0))
}

fn notices_of(state: &AgentState) -> Vec<Notice> {
    notices(state, &ready_node("a"), &Policy::default())
}

fn state_with(event: MachineEvent) -> AgentState {
    AgentState {
        events: vec![MachineEvent { seen_at: at(100), ..event }],
        machine: Some(Box::default()),
        ..AgentState::default()
    }
}

#[test]
fn a_preemption_counts_from_its_first_sight_and_is_a_guess_if_that_was_late() {
    for (last_quiet, is_guess) in [(Some(99), false), (Some(80), true), (None, true)] {
        let mut relay = relay(None);
        last_quiet.inspect(|second| _ = reads(&mut relay, *second, &[]));
        reads(&mut relay, 100, &[preempted()]);
        reads(&mut relay, 110, &[preempted()]);
        let notice = &notices_of(&report(&mut relay))[0];
        assert_eq!((notice.deadline, notice.inferred), (Some(at(130)), is_guess), "{last_quiet:?}");
    }
}

#[test]
fn nothing_is_to_be_written_while_the_service_says_the_same() {
    let mut relay = relay(None);
    let changed = [&[][..], &[], &[preempted()], &[preempted()], &[]].map(|events| reads(&mut relay, 100, events));
    assert_eq!(changed, [true, false, true, false, true]);
}

#[test]
fn a_slow_quiet_reply_does_not_undo_a_later_one() {
    let mut relay = relay(None);
    reads(&mut relay, 100, &[preempted()]);
    relay.take(Topic::GcePreempted, Ok(TopicReading { events: Vec::new(), clock_ahead_by: None }), at(95), at(101));
    assert_eq!(report(&mut relay).events.len(), 1);
}

#[test]
fn a_restarted_agent_reports_what_its_predecessor_did() {
    let stored = state_with(preempted());
    let mut relay = relay(Some(&stored));
    reads(&mut relay, 120, &[preempted()]);
    assert_eq!(report(&mut relay), stored);
}

#[test]
fn what_was_seen_before_a_reboot_is_not_passed_on_to_the_next_boot() {
    let boot = |id: &str| Machine { boot_id: Some(id.into()), ..Machine::default() };
    let stored = AgentState { machine: Some(Box::new(boot("old"))), ..state_with(preempted()) };
    let mut relay = Relay::new(&[Topic::GcePreempted], Some(&stored), &boot("old"));
    assert_eq!(relay.report(&boot("new"), secs(0)).events, []);
}

#[test]
fn its_first_sight_is_given_on_the_api_servers_clock() {
    let mut relay = relay(None);
    reads(&mut relay, 100, &[preempted()]);
    let seen = [3600, 0].map(|ahead_by| relay.report(&Machine::default(), secs(ahead_by)).events[0].seen_at);
    assert_eq!(seen, [at(3700); 2]);
}

#[test]
fn a_report_about_another_boot_neither_raises_nor_withdraws() {
    let boot = |id: &str| Machine { boot_id: Some(id.into()), ..Machine::default() };
    let (node, recorded) = (NodeView { machine: boot("new"), ..ready_node("a") }, notices_of(&state_with(preempted())));
    let state =
        AgentState { machine: Some(Box::new(boot("old"))), ..state_with(MachineEvent::new(Topic::Ec2Spot, "stop")) };
    assert_eq!(changes(&state, &node, &Policy::default(), &recorded, at(100)), []);
}

#[test]
fn each_of_the_clouds_words_has_its_cause_and_its_deadline() {
    use {Cause::*, Topic::*};
    for (topic, action, status, time, expected) in [
        (Ec2Spot, "terminate", "", Some(220), Some((Interruption, Some(220)))),
        (Ec2Spot, "terminate", "", Some(-500), None),
        (Ec2Rebalance, "", "", Some(99), Some((Rebalance, None))),
        (Ec2Maintenance, "instance-stop", "", Some(9000), Some((Maintenance, Some(9000)))),
        (Ec2Lifecycle, "Terminated", "", None, Some((ScaleIn, None))),
        (Ec2Lifecycle, "Warmed:Stopped", "", None, Some((ScaleIn, None))),
        (Ec2Lifecycle, "Standby", "", None, None),
        (GceMaintenanceEvent, "MIGRATE_ON_HOST_MAINTENANCE", "", None, None),
        (GceUpcomingMaintenance, "", "PENDING", Some(9000), Some((Maintenance, Some(9000)))),
        (AzureEvents, "Preempt", "Scheduled", Some(130), Some((Interruption, Some(130)))),
        (AzureEvents, "Preempt", "Started", None, Some((Interruption, Some(100)))),
        (AzureEvents, "Terminate", "Scheduled", Some(400), Some((Shutdown, Some(400)))),
        (AzureEvents, "Redeploy", "Scheduled", Some(700), Some((Maintenance, Some(700)))),
    ] {
        let event = MachineEvent { at: time.map(at), ..MachineEvent::new(topic, action).with_status(status) };
        let found = notices_of(&state_with(event)).pop().map(|notice| (notice.cause, notice.deadline));
        assert_eq!(found, expected.map(|(cause, deadline)| (cause, deadline.map(at))), "{topic} {action} {status}");
    }
}

#[test]
fn a_reboot_that_has_started_is_over_for_the_agent_that_comes_up_after_it() {
    let started = MachineEvent::new(Topic::AzureEvents, "Reboot").with_status("Started");
    let counts =
        [false, true].map(|seen_late| notices_of(&state_with(MachineEvent { seen_late, ..started.clone() })).len());
    assert_eq!(counts, [1, 0]);
}

#[test]
fn a_cancelled_preemption_covers_the_log_entry_that_follows_and_no_later_one() {
    let cancelled = receipts::of_cancelled(&notices_of(&state_with(preempted())));
    let logged = |second| Notice::new("operation", Cause::Interruption, "pubsub", at(second), "").by(at(second + 30));
    assert_eq!([99, 400].map(|second| receipts::cover(&cancelled, &logged(second))), [true, false]);
}
