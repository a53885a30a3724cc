//! What a lifecycle hook waits for, and what the record says meanwhile.

use lifeboat_core::{
    model::{
        heartbeat::Liveness,
        pod::PodView,
        pod_entry::PodEntry,
        reads::{ClaimView, Read, Value},
        status::Status,
    },
    proof::brake::Brakes,
};

use crate::{
    at,
    example::{Example, NODE, hook_notice, hook_state, pod_of},
};

/// A drain under a hook that can be held for hours. Its node still has a pod.
fn hooked() -> Example {
    let status = Status { hooks: vec![hook_state("lifeboat", 30_000, false)], ..Status::default() };
    Example { status, ..Example::new("", hook_notice("lifeboat")) }.begun()
}

/// The node's last pod left at second 10, and its volume is attached to these nodes.
fn with_a_volume_on(nodes: &[&str]) -> Example {
    let left = PodEntry { claims: vec!["data".into()], gone_at: Some(at(10)), ..PodEntry::default() };
    let claim = ClaimView { is_single_writer: true, volume: Some("disk".into()) };
    let attachments = nodes.iter().map(|node| ((*node).to_owned(), "disk".to_owned())).collect();
    let emptied = hooked().with_pods([]);
    Example { status: Status { pods: vec![left], ..emptied.status }, ..emptied }
        .knowing(claim_read(), Value::Claim(Some(claim)))
        .knowing(Read::Attachments(()), Value::Attachments(attachments))
}

fn claim_read() -> Read {
    Read::Claim((String::new(), "data".into()))
}

/// The record's message at second 11, when the hook must still be held.
#[track_caller]
fn message_while_held(mut example: Example) -> String {
    assert!(!example.advance(11).complete_hooks, "the hook was completed");
    example.status.message
}

#[test]
fn a_hook_waits_for_a_volume_only_while_that_is_attached_to_its_node() {
    let completes = |nodes: &[&str]| with_a_volume_on(nodes).plan(11).complete_hooks;
    assert_eq!([completes(&[NODE]), completes(&["other"]), completes(&[])], [false, true, true]);
}

#[test]
fn a_hook_waits_for_a_volume_for_2_minutes_at_most() {
    assert_eq!([129, 130].map(|second| with_a_volume_on(&[NODE]).plan(second).complete_hooks), [false, true]);
}

#[test]
fn a_plan_that_waits_for_a_volume_is_made_again_when_the_2_minutes_are_up() {
    assert_eq!(with_a_volume_on(&[NODE]).plan(11).agenda.wake_at, Some(at(130)));
}

#[test]
fn a_failed_read_is_not_taken_for_a_detached_volume() {
    let completes = |read| with_a_volume_on(&[]).failing(read).plan(11).complete_hooks;
    assert_eq!([claim_read(), Read::Attachments(())].map(completes), [false, false]);
}

#[test]
fn a_hook_does_not_wait_for_a_volume_that_a_daemon_sets_pod_still_uses() {
    let agent = PodView { claims: vec!["data".into()], ..pod_of("DaemonSet", "agent") };
    assert!(with_a_volume_on(&[NODE]).with_pods([agent]).plan(11).complete_hooks);
}

#[test]
fn a_hook_is_let_go_for_an_unreachable_node_only_if_lifeboat_finds_it_silent_too() {
    let completes = |silent| {
        let liveness = Liveness { watch_live: true, silent, ..Liveness::default() };
        Example { liveness, ..hooked().unreachable_since(0) }.plan(15).complete_hooks
    };
    assert_eq!([true, false].map(completes), [true, false]);
}

#[test]
fn the_record_has_no_message_while_a_hook_waits_for_pods() {
    assert_eq!(message_while_held(hooked()), "");
}

#[test]
fn the_record_says_that_a_hook_waits_for_an_unreachable_kubelet() {
    assert_eq!(
        message_while_held(hooked().unreachable_since(0)),
        "the kubelet is unreachable; the lifecycle hook is about to be completed"
    );
}

#[test]
fn the_record_says_that_the_brake_holds_a_hook() {
    assert_eq!(
        message_while_held(hooked().unreachable_since(0).with_brakes(Brakes { silence: true, health: false })),
        "the lifecycle hook is held by the brake: so many nodes are silent that the network may be at fault"
    );
}

#[test]
fn the_record_says_that_a_hook_waits_for_volumes() {
    assert_eq!(
        message_while_held(with_a_volume_on(&[NODE])),
        "the lifecycle hook is waiting for volumes to detach, for 2 minutes at most"
    );
}

#[test]
fn the_record_says_that_a_hook_waits_for_load_balancers() {
    assert_eq!(
        message_while_held(hooked().with_pods([]).knowing(Read::HasBalancers(()), Value::HasBalancers(true))),
        "the lifecycle hook is waiting for load balancers to stop using the node"
    );
}
