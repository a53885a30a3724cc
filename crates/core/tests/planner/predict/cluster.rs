//! A small cluster to make predictions for, in which the first node goes.

use lifeboat_core::{
    model::{
        pod::PodView,
        reads::{Answer, Read, Value},
        selector::Selector,
    },
    predict::{self, AntiAffinityTerm, Cluster, Host, PlacedPod, PodNeeds, RiskKind, Supposition},
    util::time::secs,
};

use crate::example::{pod_of, read_policy, ready_node, workload};

/// Two nodes in one zone. The first has the only pod of `web`, which is a workload of this kind.
pub fn cluster_with(kind: &str) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.answers.insert(Read::QuotaLeft("shop".into()), Answer::Known(Value::QuotaLeft(Default::default())));
    add_host(&mut cluster, "a");
    add_host(&mut cluster, "a");
    add_pod_of(&mut cluster, kind, "web", 0, 2.0);
    cluster
}

pub fn add_host(cluster: &mut Cluster, zone: &str) {
    let name = format!("node-{}", cluster.hosts.len());
    cluster.hosts.push(Host {
        view: ready_node(&name),
        labels: [("host".into(), name), ("zone".into(), zone.into())].into(),
        allocatable: [("cpu".into(), 4.0)].into(),
    });
}

/// Adds a Deployment's pod.
pub fn add_pod<'a>(cluster: &'a mut Cluster, app: &str, host: usize, cpus: f64) -> &'a mut PlacedPod {
    add_pod_of(cluster, "Deployment", app, host, cpus)
}

pub fn add_pod_of<'a>(cluster: &'a mut Cluster, kind: &str, app: &str, host: usize, cpus: f64) -> &'a mut PlacedPod {
    let (name, node) = (format!("{app}-{}", cluster.pods.len()), cluster.hosts[host].view.name.clone());
    let view = PodView { uid: name.clone(), namespace: "shop".into(), name, node, ..pod_of(kind, app) };
    if let Some(key) = view.replicator() {
        cluster.answers.insert(Read::Workload(key), Answer::Known(Value::Workload(workload(1, &[]))));
    }
    let needs = PodNeeds { requests: [("cpu".into(), cpus)].into(), ..PodNeeds::default() };
    cluster.pods.push(PlacedPod { view, host, needs, started_in: Some(secs(10)), ..PlacedPod::default() });
    cluster.pods.last_mut().expect("it was just added")
}

pub fn labelled(key: &str, value: &str) -> Selector {
    Selector { match_labels: [(key.into(), value.into())].into(), ..Selector::default() }
}

pub fn apart_from(app: &str, key: &str) -> Vec<AntiAffinityTerm> {
    vec![AntiAffinityTerm { topology_key: key.into(), namespaces: vec!["shop".into()], selector: labelled("app", app) }]
}

/// The kinds of risk for `web` when the first node goes, and a `?` if something was not judged.
pub fn risks_of_web(cluster: &Cluster, policy: &str, supposition: Supposition) -> String {
    let prediction = predict::predict(cluster, &read_policy(policy), &[[0].into()], supposition).remove(0);
    let of_web = prediction.workloads.iter().filter(|((_, name), _)| name.ends_with("/web")).map(|(_, it)| it);
    // Nearly every case has that one.
    let is_of_interest = |kind: &&RiskKind| **kind != RiskKind::Overlap;
    let words = of_web.flat_map(|it| {
        it.risks
            .keys()
            .filter(is_of_interest)
            .map(|kind| format!("{kind:?}"))
            .chain(it.doubts.first().map(|_| "?".into()))
    });
    words.collect::<Vec<_>>().join(" ")
}
