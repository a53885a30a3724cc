//! What is left of the ways in which a workload that could be replaced first fares worse.

use lifeboat_judge::{Rule, history::Obstacle};

use super::KnownFault;

pub(super) static FAULTS: &[KnownFault] = &[
    // Admission control refuses the workload's new pods, and its last pod has to go with its machine. The ReplicaSet waits
    // twice as long after each refusal. Without Lifeboat the dead pod lingers, so the refusals begin later, and the wait
    // that is running when the policy is mended is shorter. Only a change to the ReplicaSet itself would end that wait.
    KnownFault {
        name: "refused ReplicaSet has backed off for longer",
        rules: &[Rule::MoreDowntime],
        is_cause: |case| case.met_in_shortage(Obstacle::Admission) && case.met_in_shortage(Obstacle::BackOff),
    },
];
