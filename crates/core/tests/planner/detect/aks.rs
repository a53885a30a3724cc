//! What each of AKS's messages comes to.

use lifeboat_core::{
    detect::signals::announced,
    model::{
        node::{Advisory, NodeView},
        notice::{Cause, Notice},
    },
    policy::Policy,
};

use crate::at;

/// 30 s after the tests' clock begins. The weekday is wrong, as Azure's can be.
const DATE: &str = "Mon, 15 Jan 2027 08:00:30 GMT";

fn node(messages: &[&str]) -> NodeView {
    let advisory = |message: &&str| Advisory { message: message.replace("DATE", DATE), reported_at: Some(at(0)) };
    NodeView { advisories: messages.iter().map(advisory).collect(), ..NodeView::default() }
}

fn notice(node: &NodeView, second: i64) -> Notice {
    let [notice] = &announced(node, &Policy::default(), at(second))[..] else { panic!("not one notice: {node:?}") };
    notice.clone()
}

#[test]
fn only_a_known_message_with_a_date_or_a_started_preemption_states_a_deadline() {
    for (message, cause, deadline) in [
        ("Preempt Scheduled: DATE. For more, see https://aka.ms/x. EventId: 1", Cause::Interruption, Some(30)),
        ("Preempt Started: .", Cause::Interruption, Some(0)),
        ("Preempt Started", Cause::Interruption, Some(0)),
        ("Preempt Scheduled: soon.", Cause::Interruption, None),
        ("Terminate Scheduled: DATE.", Cause::Shutdown, Some(30)),
        ("Redeploy Scheduled: DATE.", Cause::Maintenance, Some(30)),
        ("Reboot Started.", Cause::Maintenance, None),
        ("SpotRebalanceRecommendation Advisory: DATE.", Cause::Rebalance, None),
    ] {
        let notice = notice(&node(&[message]), 0);
        assert_eq!(
            (notice.cause, notice.deadline, notice.informational),
            (cause, deadline.map(at), false),
            "{message}"
        );
    }
}

#[test]
fn a_freeze_and_whatever_is_unknown_are_only_reported() {
    for message in ["Freeze Scheduled: DATE.", "Preempt Canceled: DATE.", "Vaporize Scheduled: DATE.", "", "…:."] {
        let notice = notice(&node(&[message]), 0);
        assert_eq!((notice.informational, notice.deadline), (true, None), "{message}");
    }
}

#[test]
fn both_conditions_with_one_message_give_one_notice() {
    assert_eq!(notice(&node(&["Preempt Scheduled: DATE."; 2]), 0).cause, Cause::Interruption);
}

#[test]
fn a_condition_that_outlasts_its_event_drains_nothing() {
    let mut node = node(&["Preempt Scheduled: DATE."]);
    assert_eq!([29, 31, 700].map(|second| notice(&node, second).withdrawn), [false, false, true]);
    node.ready.since = Some(at(90));
    assert!(notice(&node, 100).withdrawn, "the machine has been started again");
}

#[test]
fn no_edit_of_a_message_gives_a_notice_that_a_record_cannot_hold() {
    let samples = ["Preempt Scheduled: DATE. EventId: 1", "Reboot Scheduled: DATE.", "Terminate Started: ."];
    crate::fuzz::edits_of(&samples.map(|it| it.replace("DATE", DATE)).each_ref().map(String::as_str), |message| {
        let notice =
            notice(&NodeView { advisories: vec![Advisory::new(message, Some(at(0)))], ..NodeView::default() }, 0);
        assert!([&notice.id, &notice.summary].iter().all(|text| text.len() <= 256 && !text.contains(char::is_control)));
        // Kubernetes takes only years of four digits.
        assert!(notice.deadline.is_none_or(|at| at.to_string().starts_with(char::is_numeric)));
        !notice.informational
    });
}
