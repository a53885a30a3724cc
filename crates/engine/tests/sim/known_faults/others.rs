//! The faults that are neither of replace first nor of the guard, the gravest first.

use lifeboat_judge::{
    Rule, Span, Spans, Subject, TOLERANCE,
    history::{Actor, End, Hindrance, HindranceKind, NoticeKind, Obstacle, Pod, Stop},
};

use super::KnownFault;

use crate::story::{FAR_OFF, Kind};

pub(super) static FAULTS: &[KnownFault] = &[
    // Its replacement cannot start until the machine wakes and the old pod has stopped, whereas it would just resume.
    KnownFault {
        name: "pod is evicted only to hibernate",
        rules: &[Rule::MoreDowntime, Rule::MorePodsMoved, Rule::MoreJobsLost],
        is_cause: |case| {
            let is_victim = |pod: &Pod| {
                let stop = pod.stop.filter(|stop| stop.by == Actor::Lifeboat).zip(pod.node);
                let hibernates = |(stop, node): (Stop, usize)| {
                    case.history.nodes[node].hibernating.overlaps(Span::new(stop.at, stop.at + TOLERANCE))
                };
                !case.played.story.workloads[pod.workload].is_replicated() && stop.is_some_and(hibernates)
            };
            case.pods_at_stake().any(is_victim)
        },
    },
    // A pod that cannot be replaced first is evicted as soon as the notice comes. With no room for its replacement, or
    // with a long grace, it would have served for longer had it waited for its last safe moment.
    KnownFault {
        name: "pod is evicted long before it has to go",
        rules: &[Rule::MoreDowntime],
        is_cause: |case| {
            let is_early = |pod: &Pod| case.evicted_early_at(pod).is_some_and(|at| case.shortage().contains(at));
            let is_stateful =
                case.workload().is_some_and(|it| case.played.story.workloads[it].kind == Kind::StatefulSet);
            case.pods().any(is_early) && (is_stateful || case.met_in_shortage(Obstacle::NoRoom))
        },
    },
    KnownFault {
        name: "Job is evicted though it would finish",
        rules: &[Rule::MoreJobsLost, Rule::MorePodsMoved],
        is_cause: |case| {
            let completes = |pod: &Pod| pod.runs.iter().any(|run| matches!(run.end, Some((_, End::Completed))));
            let mut pairs = case.history.pods.iter().zip(&case.played.twin.pods).filter(|(pod, _)| pod.created_at < 0);
            pairs.any(|(pod, in_the_twin)| case.evicted_early_at(pod).is_some() && completes(in_the_twin))
        },
    },
    // A person has asked for the drain, and `kubectl drain` would evict the pod at once. Lifeboat moves nothing until
    // Kubernetes gives the node up, or for as long as the brake is on.
    KnownFault {
        name: "drain of a silent node moves nothing",
        rules: &[Rule::MoreDowntime],
        is_cause: |case| {
            let is_late = |(pod, in_the_twin): (&Pod, &Pod)| {
                let Some((stop, node)) = in_the_twin.stop.zip(pod.node) else { return false };
                let node = &case.history.nodes[node];
                stop.by == Actor::Drainer
                    && pod.unasked().contains(stop.at + TOLERANCE)
                    && node.silent.contains(stop.at)
                    && node.has_notice(&[NoticeKind::Manual, NoticeKind::Roll], stop.at)
            };
            let pairs = case.history.pods.iter().zip(&case.played.twin.pods);
            pairs.filter(|(pod, _)| pod.created_at < 0 && Some(pod.workload) == case.workload()).any(is_late)
        },
    },
    // The move bought nothing: the machine failed for another reason long before its maintenance was due.
    KnownFault {
        name: "pod is moved for maintenance never reached",
        rules: &[Rule::MorePodsMoved],
        is_cause: |case| {
            let was_in_vain = |pod: &Pod| {
                let Some((stop, node)) = pod.stop.zip(pod.node) else { return false };
                let in_the_twin = &case.played.twin.nodes[node];
                let mut notices = case.history.nodes[node].notices.iter().filter(|it| it.stands.contains(stop.at));
                stop.by == Actor::Lifeboat
                    && notices.clone().next().is_some()
                    && notices.all(|it| it.deadline == Some(FAR_OFF))
                    && [&in_the_twin.off, &in_the_twin.hibernating].iter().any(|it| it.overlaps(Span::since(stop.at)))
            };
            case.history.pods.iter().any(was_in_vain)
        },
    },
    // No eviction waits for the status that names its pod. If that write fails, or is behind another when the leader dies,
    // the next leader never learns of a pod that has gone by the time it looks.
    KnownFault {
        name: "leader dies before it records a pod",
        rules: &[Rule::EntryMissing],
        is_cause: |case| {
            let Subject::Pod(pod) = case.subject else { return false };
            let moved_at = case.history.first_moved_at(pod).or(case.history.pods[pod].gone_at).unwrap_or(case.at);
            let is_unwritten = |it: &Hindrance| {
                let meanwhile = Spans::from(Span::new(moved_at, it.span.from));
                let left = meanwhile.without(&case.history.hindered(case.history.pods[pod].node, None));
                it.kind == HindranceKind::NoLeader && it.span.to > moved_at && left.total() <= TOLERANCE
            };
            case.history.hindrances.iter().any(is_unwritten)
        },
    },
    // Nothing but the Node's marks and a tombstone remember a deleted record, and neither had been written.
    KnownFault {
        name: "cancellation is lost before it is stored",
        rules: &[Rule::CancelledDrainRevived],
        is_cause: |case| {
            let Subject::Record(revived) = case.subject else { return false };
            let node = case.history.records[revived].node;
            let of_the_node = || case.history.records.iter().filter(|record| record.node == node);
            let hindered = case.history.hindered(Some(node), None);
            !of_the_node().any(|record| record.is_tombstone && record.created_at <= case.at)
                && of_the_node()
                    .filter_map(|record| record.deleted_at)
                    .any(|at| hindered.overlaps(Span::new(at, at + TOLERANCE)))
        },
    },
];
