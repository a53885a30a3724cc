//! A pod is not evicted early where that would only throw its work away.

use crate::{
    script::*,
    story::{Event, FAR_OFF, SECOND, Story, WorkloadSpec},
};

/// The first node has a Job that needs to run until this second.
fn job_that_ends_at(second: i64) -> Story {
    cluster(2).with(job(200 + second, 3))
}

#[test]
fn a_job_that_finishes_within_a_spot_warning_does_not_start_over() {
    let played = job_that_ends_at(120).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
    assert_eq!((played.history.pods.len(), &played.entry(0, 0)["reasonCode"]), (1, &"EndedByItself".into()));
}

#[test]
fn a_job_that_does_not_finish_still_has_all_its_grace() {
    let played = job_that_ends_at(900).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
    assert_eq!((played.history.pods[0].stop.map(|it| it.at / SECOND), played.graces(0)), (Some(134), vec![30]));
}

#[test]
fn its_entry_says_what_it_waits_for() {
    assert_eq!(job_that_ends_at(900).at(50, 0, WARNING).play_until(100).entry(0, 0)["reasonCode"], "MayFinish");
}

#[test]
fn a_job_holds_a_hook_or_a_turn_for_five_minutes_at_most() {
    for event in [Event::ScaleIn, Event::Maintenance { begins: FAR_OFF }] {
        assert_eq!(job_that_ends_at(900).at(50, 0, event).play_until(400).time_of("evict w0"), 350, "{event:?}");
    }
}

#[test]
fn a_job_behind_a_hung_kubelet_keeps_its_machine_for_as_long_as_an_unattended_hook_would() {
    let played = job_that_ends_at(150).at(45, 0, Event::KubeletHangs).at(50, 0, Event::ScaleIn).play_until(250);
    assert_eq!(played.time_of("complete the hook"), 170);
}

#[test]
fn a_pod_that_was_told_to_stop_before_its_kubelet_hung_has_all_its_grace() {
    let story = cluster(2).with(stateful_set(1).grace(100).stops_in(140)).at(50, 0, Event::ScaleIn);
    assert_eq!(story.at(52, 0, Event::KubeletHangs).play_until(250).time_of("complete the hook"), 150);
}

#[test]
fn a_persons_drain_does_not_wait_for_a_job() {
    let played = job_that_ends_at(120).at(50, 0, WARNING).at(60, 0, DRAIN).play_until(100);
    assert_eq!(played.time_of("evict w0"), 60);
}

#[test]
fn a_job_is_told_at_once_when_its_machine_goes_before_its_deadline() {
    let played = job_that_ends_at(120).at(50, 0, WARNING).at(60, 0, Event::ShutdownMessage).play_until(100);
    assert_eq!(played.time_of("evict w0"), 60);
}

/// EC2 hibernates the first machine, and reports that as a stop. It wakes at 150 s.
fn hibernating(workload: WorkloadSpec) -> Story {
    let story = cluster(2).with(workload).at(50, 0, Event::SpotWarning { hibernates: true });
    story.at(52, 0, Event::Hibernate).at(53, 0, Event::ShutdownMessage).at(150, 0, Event::Start)
}

#[test]
fn a_stateful_sets_pod_and_a_jobs_go_on_when_their_machine_wakes() {
    for workload in [stateful_set(1), job(500, 0)] {
        let played = hibernating(workload).play();
        assert_eq!((played.history.pods.len(), played.history.pods[0].stop), (1, None), "{}", played.report());
    }
}

#[test]
fn they_need_a_fence_while_it_sleeps() {
    hibernating(stateful_set(1)).play_until(120).status_in(0, "NeedsFence");
}

#[test]
fn a_deployments_pod_is_replaced_while_it_sleeps() {
    assert!(hibernating(deployment(1)).play().downtime(0) < 30);
}
