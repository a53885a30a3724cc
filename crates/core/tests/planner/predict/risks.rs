//! The risks to a Deployment's only pod, whose node gets a spot warning, in a cluster with one other node.

use lifeboat_core::{
    model::{
        node::{Taint, Truth},
        reads::{Answer, QuotaView, Read, Value},
        workload::{Obstacle, WorkloadState},
    },
    predict::{Cluster, PlacedPod, Spread, Supposition, ToleratedValue, Toleration},
    util::time::secs,
};

use super::cluster::{add_host, add_pod, apart_from, cluster_with, labelled, risks_of_web};
use crate::{
    at,
    example::{warning, workload_read},
};

fn owned_by(pod: &mut PlacedPod, kind: &str) {
    pod.view.can_be_detached = false;
    pod.view.workload.as_mut().expect("it has one").kind = kind.into();
}

fn taint(cluster: &mut Cluster, effect: &str) {
    cluster.hosts[1].view.taints.push(Taint {
        key: "gpu".into(),
        value: Some("yes".into()),
        effect: effect.into(),
        time_added: None,
    });
}

fn tolerating(value: Option<&str>) -> Vec<Toleration> {
    vec![Toleration {
        key: "gpu".into(),
        value: value.map_or(ToleratedValue::Any, |it| ToleratedValue::Equal(it.into())),
        effect: String::new(),
    }]
}

fn verdict(change: fn(&mut Cluster)) -> String {
    let mut cluster = cluster_with("Deployment");
    change(&mut cluster);
    risks_of_web(&cluster, "", Supposition { notice: &warning(), takes_turns: false })
}

fn workload_of_web(cluster: &mut Cluster) -> &mut WorkloadState {
    match cluster.answers.get_mut(&workload_read(&cluster.pods[0].view)) {
        Some(Answer::Known(Value::Workload(workload))) => workload,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_workload_that_cannot_be_sure_of_its_overlap_is_at_risk_of_downtime() {
    let rows: [Row; 3] = [
        ("its rollout allows a gap", |it| workload_of_web(it).accepts_a_gap = true, "MayBeDown"),
        ("it is tied to its node", |it| workload_of_web(it).is_tied_to_a_node = true, "Downtime"),
        (
            "another pod has the quota's only room",
            |it| {
                workload_of_web(it).pod_size = [("pods".into(), 1.0)].into();
                let quota = QuotaView { read_at: at(0), left: [("pods".into(), 1.0)].into() };
                it.answers.insert(Read::QuotaLeft("shop".into()), Answer::Known(Value::QuotaLeft(quota)));
                add_pod(it, "api", 0, 1.0);
                it.pods.reverse();
            },
            "MayBeDown",
        ),
    ];
    assert_rows(&rows);
}

type Row = (&'static str, fn(&mut Cluster), &'static str);

fn assert_rows(rows: &[Row]) {
    rows.iter().for_each(|(case, change, expected)| assert_eq!(verdict(*change), *expected, "{case}"));
}

#[test]
fn a_replacement_needs_a_node_that_suits_it() {
    const NO_ROOM: &str = "Downtime NoRoom";
    assert_rows(&[
        ("an empty node", |_| {}, ""),
        ("just enough cpu", |it| _ = add_pod(it, "other", 1, 2.0), ""),
        ("too little cpu", |it| _ = add_pod(it, "other", 1, 2.1), NO_ROOM),
        ("a placeholder gives way", |it| add_pod(it, "other", 1, 4.0).view.is_placeholder = true, ""),
        ("a resource that the node lacks", |it| _ = it.pods[0].needs.requests.insert("gpu".into(), 1.0), NO_ROOM),
        ("cordoned", |it| it.hosts[1].view.unschedulable = true, NO_ROOM),
        ("not Ready", |it| it.hosts[1].view.ready.status = Truth::Unknown, NO_ROOM),
        ("another selector", |it| it.pods[0].needs.nodes = vec![vec![labelled("host", "node-0")]], NO_ROOM),
        (
            "one of two terms",
            |it| it.pods[0].needs.nodes = vec![vec![labelled("zone", "b"), labelled("zone", "a")]],
            "",
        ),
        ("a volume in another zone", |it| it.pods[0].needs.volumes = vec![vec![labelled("zone", "b")]], NO_ROOM),
        ("a taint", |it| taint(it, "NoSchedule"), NO_ROOM),
        ("a taint that is a preference", |it| taint(it, "PreferNoSchedule"), ""),
        (
            "a tolerated taint",
            |it| {
                taint(it, "NoExecute");
                it.pods[0].needs.tolerations = tolerating(None)
            },
            "",
        ),
        (
            "another value tolerated",
            |it| {
                taint(it, "NoSchedule");
                it.pods[0].needs.tolerations = tolerating(Some("no"))
            },
            NO_ROOM,
        ),
        (
            "it avoids a pod there",
            |it| {
                add_pod(it, "other", 1, 0.0);
                it.pods[0].needs.anti_affinity = apart_from("other", "host")
            },
            NO_ROOM,
        ),
        (
            "a pod there avoids it",
            |it| add_pod(it, "other", 1, 0.0).needs.anti_affinity = apart_from("web", "host"),
            NO_ROOM,
        ),
        ("it avoids its own host", |it| it.pods[0].needs.anti_affinity = apart_from("web", "host"), ""),
        (
            "it avoids its own zone, where it still serves",
            |it| it.pods[0].needs.anti_affinity = apart_from("web", "zone"),
            NO_ROOM,
        ),
    ]);
}

/// Gives every pod of `web` a strict spread over this key.
fn spread_over(cluster: &mut Cluster, key: &str, change: fn(&mut Spread)) {
    let (topology_key, selector) = (key.to_owned(), labelled("app", "web"));
    let mut spread =
        Spread { topology_key, selector, max_skew: 1, min_domains: 1, honours_selectors: true, honours_taints: false };
    change(&mut spread);
    for pod in cluster.pods.iter_mut().filter(|pod| pod.view.name.starts_with("web")) {
        pod.needs.spreads = vec![spread.clone()];
    }
}

#[test]
fn a_strict_spread_is_counted_as_the_scheduler_counts_it() {
    fn with_a_full_zone(cluster: &mut Cluster, change: fn(&mut Spread)) {
        add_host(cluster, "b");
        add_pod(cluster, "other", 2, 4.0);
        spread_over(cluster, "zone", change);
    }
    fn with_a_tainted_zone(cluster: &mut Cluster, change: fn(&mut Spread)) {
        cluster.hosts[1].labels = cluster.hosts[1].labels.iter().chain([("zone", "b")]).collect();
        taint(cluster, "NoSchedule");
        add_host(cluster, "a");
        spread_over(cluster, "zone", change);
    }
    fn one_on_each_node(cluster: &mut Cluster) {
        add_pod(cluster, "web", 1, 2.0);
        spread_over(cluster, "host", |_| {});
    }
    const NO_ROOM: &str = "Downtime NoRoom";
    assert_rows(&[
        ("another node is empty", |it| spread_over(it, "host", |_| {}), ""),
        ("there is only one zone", |it| spread_over(it, "zone", |_| {}), ""),
        ("it asks for more zones", |it| spread_over(it, "zone", |it| it.min_domains = 2), NO_ROOM),
        ("no node has the key", |it| spread_over(it, "rack", |_| {}), NO_ROOM),
        ("the zone that lacks a pod is full", |it| with_a_full_zone(it, |_| {}), NO_ROOM),
        ("but it allows a skew of 2", |it| with_a_full_zone(it, |it| it.max_skew = 2), ""),
        ("the zone that lacks a pod is tainted", |it| with_a_tainted_zone(it, |_| {}), NO_ROOM),
        ("but it honours taints", |it| with_a_tainted_zone(it, |it| it.honours_taints = true), ""),
        ("the drained node stays the emptiest domain", one_on_each_node, "NoRoom"),
    ]);
}

#[test]
fn a_replacement_that_can_preempt_is_not_called_down() {
    fn beside(cluster: &mut Cluster, priority: i32, cpus: f64) {
        add_pod(cluster, "other", 1, cpus).priority = priority;
    }
    assert_rows(&[
        ("a lower priority has its room", |it| beside(it, -1, 4.0), "NoRoom ?"),
        ("the same priority has it", |it| beside(it, 0, 4.0), "Downtime NoRoom"),
        (
            "the lower priority has too little to give",
            |it| {
                beside(it, -1, 1.0);
                beside(it, 0, 3.0)
            },
            "Downtime NoRoom",
        ),
        (
            "it never preempts",
            |it| {
                beside(it, -1, 4.0);
                it.pods[0].needs.never_preempts = true
            },
            "Downtime NoRoom",
        ),
        (
            "it avoids a pod of a lower priority",
            |it| {
                beside(it, -1, 0.0);
                it.pods[0].needs.anti_affinity = apart_from("other", "host")
            },
            "NoRoom ?",
        ),
        ("a larger pod of a lower priority leaves too", |it| add_pod(it, "other", 0, 3.0).priority = -1, "?"),
    ]);
}

#[test]
fn a_workload_is_down_unless_a_pod_stays_or_is_replaced_in_time() {
    assert_rows(&[
        ("it starts in time", |it| it.pods[0].started_in = Some(secs(80)), ""),
        ("it starts too slowly", |it| it.pods[0].started_in = Some(secs(81)), "Downtime SlowStart"),
        ("a StatefulSet", |it| owned_by(&mut it.pods[0], "StatefulSet"), "Downtime"),
        ("an operator's own kind", |it| owned_by(&mut it.pods[0], "Database"), "Downtime"),
        (
            "a replica stays",
            |it| {
                add_pod(it, "web", 1, 1.0);
                it.pods.iter_mut().for_each(|pod| owned_by(pod, "StatefulSet"))
            },
            "",
        ),
        (
            "the one that stays is not Ready",
            |it| {
                add_pod(it, "web", 1, 1.0).view.ready = false;
                it.pods.iter_mut().for_each(|pod| owned_by(pod, "StatefulSet"))
            },
            "Downtime",
        ),
    ]);
}

#[test]
fn data_and_work_that_stay_behind_are_risks() {
    assert_rows(&[
        ("local data", |it| it.pods[0].local_data = vec!["emptyDir cache".into()], "LocalData"),
        (
            "a Job",
            |it| {
                owned_by(&mut it.pods[0], "Job");
                it.pods[0].view.runs_once = true;
                it.pods[0].view.running_since = Some(at(-600));
            },
            "LostWork",
        ),
    ]);
}

#[test]
fn what_cannot_be_known_is_not_called_safe() {
    assert_rows(&[
        ("a need that is not modelled", |it| it.pods[0].needs.unknown = vec!["a host port"], "?"),
        ("its Rollout has other pods", |it| workload_of_web(it).obstacle = Some(Obstacle::RolloutIsUpdating), "?"),
        ("no time to start is known", |it| it.pods[0].started_in = None, "?"),
        (
            "its owner cannot be read",
            |it| it.answers.values_mut().for_each(|owner| *owner = Answer::Failed("timed out".into())),
            "?",
        ),
        (
            "a smaller pod could take its room",
            |it| {
                add_pod(it, "small", 0, 1.0);
                add_pod(it, "other", 1, 2.0);
                add_host(it, "a");
                add_pod(it, "other", 2, 3.0);
            },
            "?",
        ),
    ]);
}

#[test]
fn a_toleration_that_compares_numbers_covers_the_values_beyond_its_own() {
    let has_room = |value| {
        let mut cluster = cluster_with("Deployment");
        taint(&mut cluster, "NoSchedule");
        cluster.hosts[1].view.taints[0].value = Some("950".into());
        cluster.pods[0].needs.tolerations = vec![Toleration { key: "gpu".into(), value, effect: String::new() }];
        risks_of_web(&cluster, "", Supposition { notice: &warning(), takes_turns: false }).is_empty()
    };
    use ToleratedValue::*;
    assert_eq!([Above(900), Above(950), Below(951), Below(950)].map(has_room), [true, false, true, false]);
}

#[test]
fn a_pod_that_finishes_first_is_replaced_first_in_the_time_that_is_then_left() {
    fn finishes_in(cluster: &mut Cluster, seconds: i64) {
        cluster.pods[0].view.running_since = Some(at(-600));
        cluster.pods[0].view.finish_first = Some(secs(seconds));
    }
    assert_rows(&[
        ("time is left", |it| finishes_in(it, 10), ""),
        ("too little is left", |it| finishes_in(it, 80), "Downtime SlowStart"),
        ("it is replaced meanwhile", |it| finishes_in(it, 7200), ""),
    ]);
}

#[test]
fn a_job_loses_its_work_unless_it_gets_all_the_time_that_it_asks_for() {
    for (asks_for, policy, expected) in [
        (Some(60), "", "?"),
        (None, "workloads: [{finishFirst: 60}]", "?"),
        (Some(0), "", "LostWork"),
        (None, "workloads: [{finishFirst: 0}]", "LostWork"),
        (Some(600), "", "LostWork"),
        (Some(18_000), "workloads: [{finishFirst: 10}]", "LostWork"),
    ] {
        let mut cluster = cluster_with("Job");
        let pod = &mut cluster.pods[0].view;
        (pod.runs_once, pod.running_since, pod.finish_first) = (true, Some(at(-600)), asks_for.map(secs));
        let risks = risks_of_web(&cluster, policy, Supposition { notice: &warning(), takes_turns: false });
        assert_eq!(risks, expected, "{asks_for:?} {policy}");
    }
}
