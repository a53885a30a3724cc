//! Replace first does worse than a plain eviction, or waits for what cannot come.

use lifeboat_judge::{
    Rule,
    history::{Actor, Obstacle},
};

use super::KnownFault;
use crate::story::{Event, Placement};

pub(super) static FAULTS: &[KnownFault] = &[
    // The old pod uses the quota that its replacement needs. The ReplicaSet backs off, and the eviction of a pod that
    // it no longer owns does not wake it.
    KnownFault {
        name: "detached pod fills the quota",
        rules: &[Rule::WaitForWhatCannotCome],
        is_cause: |case| case.meets(Obstacle::Quota),
    },
    KnownFault {
        name: "eviction leaves the ReplicaSet in back-off",
        rules: &[Rule::MoreDowntime],
        is_cause: |case| {
            let has_detached = case.history.pods.iter().any(|pod| pod.detached.overlaps(case.shortage()));
            has_detached && case.explains_downtime(&[Obstacle::BackOff, Obstacle::Quota])
        },
    },
    // A pod is detached because its budget is shut for a moment. It still counts in its zone, so its replacement goes
    // to another.
    KnownFault {
        name: "detached pod skews the zone spread",
        rules: &[Rule::WorsePlacement],
        is_cause: |case| {
            case.placement() == Some(Placement::SpreadOverZones) && case.pods().any(|pod| !pod.detached.is_empty())
        },
    },
    KnownFault {
        name: "detached pod repels its replacement",
        rules: &[Rule::WaitForWhatCannotCome],
        is_cause: |case| case.meets(Obstacle::AntiAffinity) || case.meets(Obstacle::Spread),
    },
    KnownFault {
        name: "detached pod keeps the leader's lock",
        rules: &[Rule::WaitForWhatCannotCome],
        is_cause: |case| case.meets(Obstacle::NotLeader),
    },
    KnownFault {
        name: "pod that is tied to its node is detached",
        rules: &[Rule::WaitForWhatCannotCome],
        is_cause: |case| case.meets(Obstacle::NodeSelector),
    },
    KnownFault { name: "minReadySeconds is ignored", rules: &[Rule::ReplacementNotAvailable], is_cause: |_| true },
    KnownFault {
        name: "detached pod has no owner, and is pruned",
        rules: &[Rule::LastReadyPodTaken],
        is_cause: |case| case.stopped_by() == Some(Actor::Pruner),
    },
    KnownFault {
        name: "last pod goes though admission refuses more",
        rules: &[Rule::LastReadyPodTaken, Rule::MoreDowntime],
        is_cause: |case| case.met_in_shortage(Obstacle::Admission),
    },
    KnownFault {
        name: "detach that hangs never times out",
        rules: &[Rule::PodKeptWaiting, Rule::NobodyTold],
        is_cause: |case| case.waiting_workloads().any(|workload| workload.updates_hang.contains(case.at)),
    },
    KnownFault {
        name: "orphaned ReplicaSet's pod is deleted",
        rules: &[Rule::BudgetOverridden, Rule::LastReadyPodTaken, Rule::MoreDowntime],
        is_cause: |case| case.workload().is_some_and(|workload| case.has_event(|it| it == Event::Orphan { workload })),
    },
    KnownFault {
        name: "held replicas are overridden together",
        rules: &[Rule::ReplicasOverriddenTogether],
        is_cause: |_| true,
    },
];
