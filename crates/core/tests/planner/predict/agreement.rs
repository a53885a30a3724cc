//! The predictions give the answer that the controller's planner gives.

use lifeboat_core::{
    model::{
        pod::PodView,
        reads::{Answer, Read, Value},
        workload::{Obstacle, WorkloadState},
    },
    predict::{self, Supposition},
    schedule::Outlook,
};

use super::cluster::{add_host, add_pod_of, apart_from, cluster_with, risks_of_web};
use crate::example::{Example, NODE, pod_of, warning, workload};

/// A pod of `web` on a node that gets a spot warning.
#[derive(Clone, Copy, Debug)]
struct Setup {
    policy: &'static str,
    kind: &'static str,
    obstacle: Option<Obstacle>,
    inline_disk: bool,
    /// The outlook of a further node, which has a Ready peer.
    peer: Option<Outlook>,
}

impl Setup {
    fn pod(self, pod: PodView) -> PodView {
        PodView { inline_disk: self.inline_disk, ..pod }
    }

    fn workload(self) -> WorkloadState {
        let ready: Vec<_> = self.peer.map(|_| ("peer", "other")).into_iter().chain([("web", NODE)]).collect();
        WorkloadState { obstacle: self.obstacle, ..workload(ready.len(), &ready) }
    }

    fn example(self) -> Example {
        let example = Example {
            pods: vec![self.pod(pod_of(self.kind, "web"))],
            outlooks: self.peer.map(|outlook| ("other".into(), outlook)).into_iter().collect(),
            ..Example::new(self.policy, warning())
        };
        match example.pods[0].replicator() {
            Some(key) => example.knowing(Read::Workload(key), Value::Workload(self.workload())),
            None => example,
        }
    }

    /// A prediction does not say whether a pod is replaced first. But the only spare node is in its zone, which
    /// its workload's pods may not share. So there is no room if, and only if, the old pod is still there.
    fn is_predicted_to_be_replaced_first(self) -> bool {
        let mut cluster = cluster_with(self.kind);
        cluster.pods[0].view = self.pod(cluster.pods[0].view.clone());
        cluster.pods[0].needs.anti_affinity = apart_from("web", "zone");
        if let Some(outlook) = self.peer {
            add_host(&mut cluster, "b");
            add_pod_of(&mut cluster, self.kind, "web", 2, 2.0);
            cluster.hosts[2].view.unschedulable = outlook == Outlook::MayBeDrained;
        }
        for (_, answer) in cluster.answers.iter_mut().filter(|(read, _)| matches!(read, Read::Workload(_))) {
            *answer = Answer::Known(Value::Workload(self.workload()));
        }
        risks_of_web(&cluster, self.policy, Supposition { notice: &warning(), takes_turns: false }).contains("NoRoom")
    }
}

#[test]
fn the_planner_and_both_predictions_agree_on_whether_a_pod_is_replaced_first() {
    let single = Setup { policy: "", kind: "Deployment", obstacle: None, inline_disk: false, peer: None };
    for (setup, expected) in [
        (single, true),
        (Setup { kind: "Rollout", ..single }, true),
        (Setup { kind: "StatefulSet", ..single }, false),
        (Setup { obstacle: Some(Obstacle::Recreate), ..single }, false),
        (Setup { obstacle: Some(Obstacle::QuotaIsFull), ..single }, false),
        (Setup { inline_disk: true, ..single }, false),
        (Setup { policy: "rules: [{replaceFirst: false}]", ..single }, false),
        (Setup { peer: Some(Outlook::Stays), ..single }, false),
        (Setup { peer: Some(Outlook::MayBeDrained), ..single }, true),
    ] {
        let planned = setup.example().settle(0).pods[0].decision.is_detach();
        let (_, forecasts) = setup.example().run(0, predict::look_ahead);
        let answers = [planned, forecasts[0].is_replaced_first(), setup.is_predicted_to_be_replaced_first()];
        assert_eq!(answers, [expected; 3], "{setup:?}");
    }
}
