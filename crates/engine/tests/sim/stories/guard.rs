//! The guard keeps a service up in other people's drains, and does no more than they meant to.

use crate::{
    script::*,
    story::{CallKind, Event, Failure, NodeSpec, SECOND, Story, WorkloadSpec},
};

const KUBECTL_DRAIN: Event = Event::SomeoneDrains { retries: true };

fn guarded(nodes: usize) -> Story {
    Story { has_guard: true, ..cluster(nodes) }
}

fn stopped(played: &Played) -> usize {
    played.history.pods.iter().filter(|pod| pod.stop.is_some()).count()
}

#[test]
fn of_two_replicas_that_are_evicted_at_one_moment_one_stays() {
    let played = guarded(3).with(deployment(2)).at(50, 0, Event::SomeoneEvicts { workload: 0 }).play();
    assert_eq!((played.downtime(0), stopped(&played)), (0, 2));
}

#[test]
fn a_descheduler_moves_only_as_many_pods_as_it_may() {
    let story = (0..4).fold(guarded(2), |story, _| story.with(deployment(1).on(0)));
    let played = story.at(50, 0, Event::Descheduler { limit: 2 }).play();
    assert_eq!((stopped(&played), played.downtime(0), played.downtime(1)), (2, 0, 0));
}

#[test]
fn on_a_node_that_stays_a_pod_whose_budget_refuses_does_not_move() {
    let played = guarded(2).with(deployment(1).min_available(1)).at(50, 0, Event::Descheduler { limit: 1 }).play();
    assert_eq!(played.history.pods.len(), 1);
}

#[test]
fn an_autoscaler_buys_room_once() {
    let mut story = guarded(1).with(deployment(1)).with(deployment(1)).at(50, 0, Event::AutoscalerRemoves);
    story.nodes.extend(vec![NodeSpec { capacity: 2, is_for_sale: true, ..NodeSpec::default() }; 3]);
    let played = story.play();
    assert_eq!((played.history.nodes_bought(), played.downtime(0)), (1, 0));
}

#[test]
fn another_handlers_drain_of_a_warned_node_is_held_for_the_replacement() {
    let story = guarded(2).with(deployment(1)).at(50, 0, KUBECTL_DRAIN).at(50, 0, WARNING).at(170, 0, Event::Destroy);
    assert_eq!(story.play().downtime(0), 0);
}

#[test]
fn on_a_spot_node_of_which_it_hears_nothing_a_pod_keeps_its_grace() {
    let slow = WorkloadSpec { starts_in: 100 * SECOND, stops_in: 29 * SECOND, ..deployment(1) };
    let mut story = Story { has_no_queue: true, ..guarded(2) }.with(slow);
    story.nodes[0].is_spot = true;
    let played = story.at(50, 0, Event::SomeoneElseIsWarned).at(170, 0, Event::Destroy).play();
    assert_eq!((played.time_of("Lifeboat: evict w0-0"), played.graces(0)), (130, vec![30]));
}

#[test]
fn an_eviction_that_cannot_be_judged_is_refused_for_30_s_and_then_let_through() {
    let story = guarded(2).with(deployment(1)).at(50, 0, KUBECTL_DRAIN).at(400, 0, Event::SomeoneUncordons);
    let passes_at =
        |trouble| story.clone().failing(CallKind::Review, Failure::Error, trouble).play().times_of("unjudged");
    assert_eq!((passes_at(50..70), passes_at(50..200)), (vec![], vec![80]));
}
