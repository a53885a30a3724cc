//! `finishFirst` keeps a pod until it ends by itself, whoever drains.

use crate::{
    script::*,
    story::{Event, Story},
};

const KUBECTL_DRAIN: Event = Event::SomeoneDrains { retries: true };

/// The first node has a Job that needs to run until this second, and asks for 300 s.
fn runner_until(second: i64) -> Story {
    Story { has_guard: true, ..cluster(2) }.with(job(200 + second, 3).finish_first(300))
}

fn stopped_at(played: &Played) -> Option<i64> {
    played.history.pods[0].stop.map(|stop| stop.at / 1000)
}

#[test]
fn a_job_that_ends_in_time_is_never_stopped() {
    for drain in [DRAIN, KUBECTL_DRAIN, Event::ScaleIn, Event::Descheduler { limit: 1 }] {
        let played = runner_until(320).at(50, 0, drain).play_until(400);
        assert_eq!((played.history.pods.len(), played.history.pods[0].disrupted_at()), (1, None), "{drain:?}");
    }
}

#[test]
fn one_that_does_not_is_evicted_when_its_time_is_over() {
    for drain in [DRAIN, KUBECTL_DRAIN, Event::Descheduler { limit: 1 }] {
        assert_eq!(stopped_at(&runner_until(900).at(50, 0, drain).play_until(400)), Some(350), "{drain:?}");
    }
}

#[test]
fn a_new_leader_does_not_begin_that_time_again() {
    // The simulation has no standby that would answer a drainer meanwhile.
    for drain in [DRAIN, Event::SomeoneDrains { retries: false }] {
        let played = runner_until(900).at(50, 0, drain).at(200, 0, Event::LeaderIsKilled).play_until(400);
        assert_eq!(stopped_at(&played), Some(350), "{drain:?}");
    }
}

#[test]
fn it_gives_way_to_a_deadline_with_all_its_grace() {
    let played = runner_until(900).at(50, 0, DRAIN).at(100, 0, WARNING).at(220, 0, Event::Destroy).play();
    assert_eq!((stopped_at(&played), played.graces(0)), (Some(184), vec![30]));
}

#[test]
fn it_gives_way_at_once_to_a_machine_that_shuts_down() {
    let played = runner_until(900).at(50, 0, DRAIN).at(100, 0, Event::ShutdownMessage).play_until(120);
    assert_eq!(stopped_at(&played), Some(100));
}

#[test]
fn a_pod_whose_node_is_uncordoned_is_not_evicted_afterwards() {
    let played = runner_until(900).at(50, 0, KUBECTL_DRAIN).at(100, 0, Event::SomeoneUncordons).play();
    assert_eq!(stopped_at(&played), None);
}

#[test]
fn the_policy_caps_what_an_annotation_asks() {
    let played = runner_until(900).under("workloads: [{maxFinishFirst: 1m}]").at(50, 0, DRAIN);
    assert_eq!(stopped_at(&played.play_despite(&[lifeboat_judge::Rule::WorkCutShort], 200)), Some(110));
}

#[test]
fn a_single_replica_is_replaced_first_once_its_time_is_over() {
    for drain in [DRAIN, KUBECTL_DRAIN] {
        let story = Story { has_guard: true, ..cluster(2) }.with(deployment(1).finish_first(200));
        let played = story.at(50, 0, drain).play();
        assert_eq!((played.time_of("detach w0-0"), played.downtime(0)), (250, 0), "{drain:?}");
    }
}

#[test]
fn under_a_deadline_it_is_replaced_while_it_works_on() {
    let played = cluster(2).with(deployment(1).finish_first(200)).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
    assert_eq!((stopped_at(&played), played.downtime(0)), (Some(134), 0));
}

#[test]
fn the_notes_name_the_pod_that_someone_elses_drain_waits_for() {
    let notes = runner_until(900).at(50, 0, KUBECTL_DRAIN).play_until(100).notes;
    assert_eq!((&notes["finishing"][0]["pod"], &notes["finishingCount"]), (&"shop/w0-0".into(), &1.into()));
}

#[test]
fn a_pod_whose_name_is_reused_is_left_to_the_callers_next_try() {
    let story = Story { has_guard: true, ..cluster(2) }.with(stateful_set(1).finish_first(11));
    assert_eq!(story.at(50, 0, KUBECTL_DRAIN).play_until(100).time_of("someone evicts w0-0"), 65);
}

#[test]
fn the_guard_evicts_it_if_the_caller_does_not_come_back() {
    let story = Story { has_guard: true, ..cluster(2) }.with(stateful_set(1).finish_first(11));
    assert_eq!(stopped_at(&story.at(50, 0, Event::SomeoneDrains { retries: false }).play_until(100)), Some(76));
}
