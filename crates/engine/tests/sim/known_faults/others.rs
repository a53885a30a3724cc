//! The faults that are neither of replace first nor of the guard, the gravest first.

use lifeboat_judge::{
    Rule, Span, Spans, Subject, TOLERANCE,
    history::{Actor, End, Hindrance, HindranceKind, NoticeKind, Obstacle, Pod},
};

use super::KnownFault;

use crate::story::{FAR_OFF, Kind};

pub(super) static FAULTS: &[KnownFault] = &[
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
    // A withdrawal puts the pod's eviction off by some seconds, and with that its replacement and whatever its budget holds.
    // A machine of the same workload that fails without notice meanwhile finds it that much less far on.
    KnownFault {
        name: "machine fails while a withdrawal delays a move",
        rules: &[Rule::MoreDowntime, Rule::LessTimeToStop],
        is_cause: |case| {
            let shortage = Span::new(case.shortage().from - TOLERANCE, case.at + TOLERANCE);
            let has_failed = |pod: &Pod| {
                let Some(node) = pod.node.map(|node| &case.history.nodes[node]) else { return false };
                let is_unannounced = |at| node.notices_of_boot(at).all(|notice| notice.deadline.is_none());
                let failures = node.out_of_reach().within(pod.on_node());
                failures.iter().any(|failure| failure.overlaps(shortage) && is_unannounced(failure.from))
            };
            let was_put_off = |pod: &Pod| {
                let was_held_for_it =
                    !pod.withdrawn.is_empty() || (!pod.refusals.is_empty() && pod.detached.is_empty());
                pod.withdrawn.overlaps(shortage)
                    || (was_held_for_it && pod.stop.is_some_and(|stop| shortage.contains(stop.at)))
            };
            case.pods().any(was_put_off) && case.pods().any(has_failed)
        },
    },
    // Nothing tells how long a Job still needs. It is told to stop while it can have its grace, and at once if the cloud
    // says that the machine is going down and states no time.
    KnownFault {
        name: "Job is told to stop just before it finishes",
        rules: &[Rule::MoreJobsLost, Rule::MorePodsMoved],
        is_cause: |case| {
            let completes = |pod: &Pod| pod.runs.iter().any(|run| matches!(run.end, Some((_, End::Completed))));
            let had_to_go = |pod: &Pod| {
                let Some((stop, node)) = pod.stop.zip(pod.node) else { return false };
                let is_going_down = case.history.nodes[node].has_notice(&[NoticeKind::Guess], stop.at);
                stop.by == Actor::Lifeboat && (is_going_down || case.history.is_out_of_time(pod, stop.at))
            };
            let mut pairs = case.history.pods.iter().zip(&case.played.twin.pods).filter(|(pod, _)| pod.created_at < 0);
            pairs.any(|(pod, in_the_twin)| had_to_go(pod) && completes(in_the_twin))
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
