//! Invariant 9, for workloads: the records say how long each was down, and what became of each Job.

use crate::{
    history::{Actor, Cost, HindranceKind, History, Pod, Record, Scope, WorkloadKind},
    questions::OVERDUE_AFTER,
    time::{SECOND, Span, Spans, TOLERANCE, Time, seconds},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// The recorded downtime may differ from the truth by this much.
const PRECISION: Time = SECOND;
/// The manual promises to follow a workload for so long.
const FOLLOWED_FOR: Time = 600 * SECOND;
/// A record vouches for a time only once the heartbeats have shown that the pods' machines were alive in it.
const CONFIRMED_WITHIN: Time = 2 * OVERDUE_AFTER;
/// What a leader has not written when it dies is not seen.
const WRITTEN_EVERY: Time = 20 * SECOND;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    if !history.observed.serving {
        return;
    }
    for record in history.records.iter().filter(|record| !record.is_tombstone) {
        for cost in &record.costs {
            match history.workloads.iter().position(|workload| workload.name == cost.workload) {
                Some(job) if history.workloads[job].kind == WorkloadKind::Job => {
                    check_job(history, record, cost, job, verdict)
                }
                Some(workload) => {
                    check_downtime(history, record, cost, workload, verdict);
                    check_unseen(history, record, cost, workload, verdict);
                }
                None => {
                    let text = format!("{} tells of a workload that never existed: {cost:?}", record.name);
                    verdict.find(Rule::CostUntrue, Subject::Node(record.node), cost.span.from, text);
                }
            }
        }
    }
    for pod in history.pods.iter().filter(|pod| history.workloads[pod.workload].kind != WorkloadKind::Job) {
        check_completeness(history, pod, verdict);
    }
}

/// When Lifeboat was kept from seeing the workload, or the nodes of its pods.
fn hindered(history: &History, workload: usize) -> Spans {
    let applies = |scope| match scope {
        Scope::Everything => true,
        Scope::Workload(it) => it == workload,
        Scope::Pod(pod) => history.pods[pod].workload == workload,
        Scope::Node(node) | Scope::Status(node) => history.pods_of(workload).any(|pod| pod.node == Some(node)),
    };
    history.hindrances.iter().filter(|it| applies(it.scope)).map(|it| it.span).collect()
}

fn widened(spans: &Spans, before: Time, after: Time) -> Spans {
    spans.iter().map(|span| Span::new(span.from - before, span.to + after)).collect()
}

fn check_downtime(history: &History, record: &Record, cost: &Cost, workload: usize, verdict: &mut Verdict) {
    let vouched_for = Spans::from(cost.span).without(&cost.unseen);
    let (truth, recorded) =
        (history.downtime(workload).shared_with(&vouched_for), cost.outages.shared_with(&vouched_for));
    let says_down = cost.outcome == "Down";
    let is_consistent =
        says_down != cost.outages.is_empty() && (cost.unseen.is_empty() || says_down || cost.outcome == "Unknown");
    if is_consistent && (truth.total() - recorded.total()).abs() <= PRECISION {
        return;
    }
    // A leader that is away sees nothing, and must say so. Only news that came late can put a time wrong.
    let late = history.hindrances.iter().filter(|it| it.kind == HindranceKind::LaggingWatch);
    let late = widened(&hindered(history, workload).shared_with(&late.map(|it| it.span).collect()), SECOND, SECOND);
    let is_only_late = (truth.without(&late).total() - recorded.without(&late).total()).abs() <= PRECISION;
    let (name, outcome) = (&cost.workload, &cost.outcome);
    let text =
        format!("{} calls {name} {outcome} with the outages {recorded:?}, and the truth is {truth:?}", record.name);
    let excuse = (is_consistent && is_only_late).then_some(Excuse::Hindered);
    verdict.find_unless(excuse, Rule::CostUntrue, Subject::Workload(workload), cost.span.from, text);
}

/// A time may be called unseen only if Lifeboat was hindered, or the node of one of its pods was silent or not Ready.
fn check_unseen(history: &History, record: &Record, cost: &Cost, workload: usize, verdict: &mut Verdict) {
    let nodes = history.pods_of(workload).filter_map(|pod| pod.node);
    let unheard: Spans = nodes
        .flat_map(|node| [history.nodes[node].out_of_reach(), history.nodes[node].not_ready.clone()])
        .flat_map(|spans| spans.iter().collect::<Vec<_>>())
        .collect();
    let causes: Spans = hindered(history, workload).iter().chain(unheard.iter()).collect();
    let without_cause = cost.unseen.without(&widened(&causes, CONFIRMED_WITHIN + WRITTEN_EVERY, CONFIRMED_WITHIN));
    if without_cause.total() > TOLERANCE {
        let text = format!("{} says that {} was not seen in {without_cause:?}", record.name, cost.workload);
        verdict.find(Rule::UnseenWithoutCause, Subject::Workload(workload), cost.span.from, text);
    }
}

fn check_job(history: &History, record: &Record, cost: &Cost, job: usize, verdict: &mut Verdict) {
    let is_of_the_node = |pod: &&Pod| pod.node == Some(record.node);
    // Work that no kubelet has reported as finished is done again.
    let taken_at = |pod: &Pod| {
        pod.stop.map(|stop| stop.at).or(pod.gone_at).filter(|at| pod.reported_at.is_none_or(|end| *at < end))
    };
    let lost_at = |pod: &Pod| pod.disrupted_at().or(taken_at(pod).filter(|_| !pod.runs.is_empty()));
    let mut lost_at = history.pods_of(job).filter(is_of_the_node).filter_map(lost_at);
    let around = Span::new(cost.span.from - TOLERANCE, cost.span.to + TOLERANCE);
    let is_true = match cost.outcome.as_str() {
        "JobFailed" => history.workloads[job].has_failed,
        "StartedOver" => lost_at.next().is_some(),
        "Unharmed" => !lost_at.any(|at| around.contains(at)),
        "Unknown" => !cost.is_done || hindered(history, job).overlaps(around),
        _ => false,
    };
    if !is_true {
        let text = format!("{} calls the Job {} {}", record.name, cost.workload, cost.outcome);
        verdict.find(Rule::CostUntrue, Subject::Workload(job), cost.span.from, text);
    }
}

/// An outage that began as Lifeboat stopped a pod must be in some record, as an outage or as a time that was not seen.
fn check_completeness(history: &History, pod: &Pod, verdict: &mut Verdict) {
    let Some(stop) = pod.stop.filter(|stop| stop.by == Actor::Lifeboat && pod.serving.contains(stop.at - 1)) else {
        return;
    };
    let Some(outage) = history.downtime(pod.workload).around(stop.at) else { return };
    let is_deleted = |record: &Record| {
        Some(record.node) == pod.node && record.deleted_at.is_some_and(|at| at < outage.to + CONFIRMED_WITHIN)
    };
    if history.records.iter().any(is_deleted) {
        return;
    }
    let name = &history.workloads[pod.workload].name;
    let costs = history.records.iter().flat_map(|record| &record.costs).filter(|cost| cost.workload == *name);
    let told: Spans = costs.flat_map(|cost| cost.outages.iter().chain(cost.unseen.iter())).collect();
    let due = Span::new(stop.at, (stop.at + FOLLOWED_FOR).min(history.span.to - CONFIRMED_WITHIN));
    let untold = Spans::from(outage).within(due).without(&told);
    if untold.total() > PRECISION {
        let excuse = hindered(history, pod.workload).overlaps(Span::new(stop.at - TOLERANCE, outage.to + TOLERANCE));
        let text = format!(
            "no record tells of {} for which {name} was down after {} was stopped",
            seconds(untold.total()),
            pod.name
        );
        verdict.find_unless(
            excuse.then_some(Excuse::Hindered),
            Rule::CostMissing,
            Subject::Workload(pod.workload),
            stop.at,
            text,
        );
    }
}
