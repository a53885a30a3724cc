//! No pod is left behind, and none is moved in a way that takes its service down.

use lifeboat_judge::Rule;

use super::{assert_has, with_no_room_until};
use crate::{
    script::*,
    story::{Event, Priority, SECOND, WorkloadSpec},
};

#[test]
fn a_pod_that_a_blind_scheduler_keeps_placing_is_tried_until_it_lands_elsewhere() {
    let story = cluster(2).with(deployment(1)).without_replace_first();
    let story = story.at(50, 0, Event::BindBlindly { workload: 0, pods: 6 }).at(50, 0, DRAIN);
    // The judge does not know that a workload which keeps coming back is evicted at a slower pace.
    let played = story.play_despite(&[Rule::PodKeptWaiting], 150);
    let nodes: Vec<_> = played.history.pods.iter().filter_map(|pod| pod.node).collect();
    assert_eq!((nodes, played.graces(0).len()), (vec![0, 0, 0, 0, 0, 0, 0, 1], 7));
    let entries = played.status_in(0, "Drained")["pods"].as_array().into_iter().flatten();
    assert_eq!(entries.map(|entry| &entry["outcome"]).collect::<Vec<_>>(), ["Stopped"; 7]);
}

#[test]
fn without_a_deadline_the_last_pod_outwaits_a_replacement_that_cannot_be_scheduled() {
    let played = cluster(1).under("").with(deployment(1)).at(50, 0, DRAIN).play_until(50 + 3700);
    assert_eq!((played.times_of("Lifeboat: detach"), played.graces(0)), (vec![50], vec![]));
    assert_eq!((played.history.pods.len(), played.history.pods[1].node), (2, None));
    assert_eq!(played.entry(0, 0)["reasonCode"], "AwaitingReplacement");
}

#[test]
fn a_detached_pod_goes_with_its_deployment_whatever_its_budget_says() {
    for end in [Event::Scale { workload: 0, replicas: 0 }, Event::Delete { workload: 0 }] {
        let story = cluster(1).with(deployment(1).min_available(1)).at(50, 0, DRAIN).at(70, 0, end);
        assert_eq!(story.play_until(69).entry(0, 0)["reasonCode"], "AwaitingReplacement");

        // The judge does not know that the ReplicaSet would have deleted the pod, had it not been detached.
        let played = story.play_despite(&[Rule::BudgetOverridden, Rule::LastReadyPodTaken], 90);
        assert_eq!(played.status_in(0, "Drained")["pods"][0]["outcome"], "Stopped", "{end:?}");
    }
}

#[test]
fn a_replacement_that_lands_on_the_same_node_holds_no_hook() {
    let story = cluster(1).with(WorkloadSpec { tolerates_cordon: true, ..deployment(1) }).at(50, 0, Event::ScaleIn);
    let played = story.play_until(60);
    played.time_of("complete the hook");
    assert_eq!(played.history.pods.iter().map(|pod| pod.node).collect::<Vec<_>>(), [Some(0); 2]);
}

#[test]
fn cluster_critical_pods_go_after_applications_and_before_node_critical_ones() {
    let priorities = [Priority::NodeCritical, Priority::ClusterCritical, Priority::Ordinary];
    let story =
        priorities.into_iter().fold(cluster(1), |it, priority| it.with(WorkloadSpec { priority, ..stateful_set(1) }));
    // The judge knows nothing of priorities.
    let played = story.at(50, 0, WARNING).play_despite(&[Rule::PodKeptWaiting], 70);
    played.status_in(0, "Drained");
    let [network, mounts, app] = [0, 1, 2].map(|pod| &played.history.pods[pod]);
    assert!(mounts.stop.map(|it| it.at) > app.gone_at && network.stop.map(|it| it.at) > mounts.gone_at);
}

#[test]
fn the_node_of_a_stateful_sets_last_serving_pod_stays_in_the_load_balancer() {
    let story = cluster(2).with(stateful_set(2).min_available(1)).at(50, 0, DRAIN).at(50, 1, DRAIN);
    let story = story.at(100, 0, Event::OpenBudget { workload: 0 });
    let is_excluded =
        |played: &Played, node: usize| played.history.nodes[node].at_end.marks.contains(&"exclusion".into());
    let held = story.play_until(99);
    let (emptied, needed) = if held.history.pods[0].gone_at.is_some() { (0, 1) } else { (1, 0) };
    assert_eq!(held.entry(needed, 0)["reasonCode"], "HeldByBudget");
    assert!(is_excluded(&held, emptied) && !is_excluded(&held, needed), "{}", held.report());

    assert!(is_excluded(&story.play_until(110), needed));
}

#[test]
fn do_not_disrupt_with_a_duration_holds_a_pod_for_that_long_after_its_start() {
    let undisturbed = |seconds: i64| WorkloadSpec { undisturbed_for: Some(seconds * SECOND), ..stateful_set(1) };
    let story = cluster(1).with(undisturbed(280)).with(undisturbed(1800)).at(50, 0, DRAIN);
    // The judge knows nothing of the annotation.
    let played = story.play_despite(&[Rule::PodKeptWaiting], 100);
    assert_eq!((played.time_of("evict w0-0"), played.graces(1)), (80, vec![]), "the pods started at -200 s");
    assert_has(&played.entry(0, 1)["reason"].to_string(), "held by annotation karpenter.sh/do-not-disrupt until");
}

#[test]
fn a_cancel_hands_a_detached_pod_back_though_another_cause_keeps_the_node_cordoned() {
    let story = with_no_room_until(200).rule("{causes: [Rebalance], action: Cordon}").with(deployment(1).on(0));
    let story = story.at(50, 0, DRAIN).at(60, 0, Event::RebalanceRecommendation).at(70, 0, Event::ManualDrainDeleted);
    let played = story.play_until(100);
    assert_eq!([played.time_of("detach w0-0"), played.time_of("hand w0-0 back")], [50, 70]);
    assert!(played.history.pods[0].marks == ["notice"] && played.history.pods[0].stop.is_none());
    played.status_in(0, "Cordoned");
    played.assert_never("cordon false");
}

#[test]
fn a_pod_whose_end_no_leader_saw_is_unknown() {
    let story = cluster(1).with(stateful_set(1).stops_in(6)).at(50, 0, DRAIN).at(53, 0, Event::LeaderIsKilled);
    assert!(story.play_until(53).entry(0, 0)["askedAt"].is_string());

    assert_eq!(story.play_until(70).status_in(0, "Drained")["pods"][0]["outcome"], "Unknown");
}
