//! Prometheus metrics. Every label takes its values from a bounded set.

use std::{collections::HashSet, sync::atomic::AtomicU64};

use lifeboat_core::{
    ledger::harm::HarmKind,
    model::{
        notice::Cause,
        pod_entry::{Outcome, PodEntry},
        status::Phase,
    },
    util::time::{SignedDuration, Timestamp},
};
use lifeboat_engine::{Gauges, Handling, NodeProblem};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use strum::IntoEnumIterator;

use crate::{
    config::Providers,
    kube::{Failure, Kube},
};

/// Workloads beyond this many are counted together as `other`.
const MOST_WORKLOADS: usize = 200;
/// So many nodes are named for each problem.
const MOST_NODES: usize = 50;

type Label = [(&'static str, String); 1];
type SecondsCounter = Counter<f64, AtomicU64>;
type Timings = Family<Label, Histogram, fn() -> Histogram>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct NoticeLabels {
    source: String,
    result: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ProblemLabels {
    namespace: String,
    workload: String,
    outcome: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct HarmLabels {
    namespace: String,
    workload: String,
    kind: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
struct NodeProblemLabels {
    node: String,
    problem: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
struct WorkloadLabels {
    namespace: String,
    workload: String,
}

pub struct Metrics {
    registry: Registry,
    notices: Family<NoticeLabels, Counter>,
    notice_lag: Timings,
    source_up: Family<Label, Gauge>,
    last_poll: Family<Label, Gauge>,
    first_eviction: Histogram,
    drain_duration: Timings,
    open_drains: Family<Label, Gauge>,
    outcomes: Family<Label, Counter>,
    problems: Family<ProblemLabels, Counter>,
    workloads: Mutex<HashSet<WorkloadLabels>>,
    harm: Family<Label, Counter>,
    workload_harm: Family<HarmLabels, Counter>,
    downtime: SecondsCounter,
    workload_downtime: Family<WorkloadLabels, SecondsCounter>,
    pub(crate) outages_avoided: Counter,
    node_problems: Family<NodeProblemLabels, Gauge>,
    api_errors: Family<Label, Counter>,
    provider_errors: Family<Label, Counter>,
    tasks: Gauge,
    guard_reviews: Family<Label, Counter>,
    guard_attempts: Family<Label, Counter>,
    pub(crate) overrides: Counter,
    pub(crate) repairs: Counter,
    pub(crate) given_up: Counter,
    needing_fence: Gauge,
    silent: Gauge,
    brake: Gauge,
    distrusted: Gauge,
    hook_held: Gauge,
    awaiting_turn: Gauge,
    blocked_turns: Family<WorkloadLabels, Gauge>,
    paused: Family<Label, Gauge>,
    pub(crate) policy_refused: Gauge,
    pub(crate) policy_reloads: Counter,
    pub(crate) leader: Gauge,
    pub webhook_failures: Counter,
}

fn seconds() -> Histogram {
    Histogram::new([0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0])
}

fn label(name: &'static str, value: impl ToString) -> Label {
    [(name, value.to_string())]
}

fn add<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(crate) fn new(providers: &Providers) -> Self {
        let mut registry = Registry::with_prefix("lifeboat");
        let r = &mut registry;
        let timings = || Timings::new_with_constructor(seconds);
        let metrics = Self {
            notices: add(r, "notices", "Notices by source and what became of them", Family::default()),
            notice_lag: add(r, "notice_lag_seconds", "From a notice's own time to its record", timings()),
            source_up: add(r, "source_up", "Whether the last poll of a source worked", Family::default()),
            last_poll: add(r, "source_last_success_timestamp_seconds", "The last poll that worked", Family::default()),
            first_eviction: add(r, "first_eviction_seconds", "From a drain's start to its first eviction", seconds()),
            drain_duration: add(r, "drain_duration_seconds", "From a drain's start to its last pod leaving", timings()),
            open_drains: add(r, "open_drains", "Nodes with an open record, by phase", Family::default()),
            outcomes: add(r, "pod_outcomes", "Pods by outcome", Family::default()),
            problems: add(r, "workload_problems", "Pods that overran or were lost, by workload", Family::default()),
            harm: add(r, "harm", "Outages and lost work, by kind", Family::default()),
            workload_harm: add(r, "workload_harm", "Outages and lost work, by workload", Family::default()),
            downtime: add(r, "downtime_seconds", "Time in which a workload had no Ready pod", Counter::default()),
            workload_downtime: add(r, "workload_downtime_seconds", "That time, by workload", Family::default()),
            outages_avoided: add(r, "outages_avoided", "Last Ready pods that were replaced first", Counter::default()),
            node_problems: add(r, "node_problems", "What needs a person, by node", Family::default()),
            api_errors: add(r, "api_errors", "Failed Kubernetes calls, by kind", Family::default()),
            provider_errors: add(r, "provider_errors", "Failed calls to a cloud or fence device", Family::default()),
            tasks: add(r, "tasks", "Live asynchronous tasks", Gauge::default()),
            guard_reviews: add(r, "guard_reviews", "Evictions that the guard answered", Family::default()),
            guard_attempts: add(r, "guard_attempts", "Pods that the guard held, by the end", Family::default()),
            overrides: add(r, "budget_overrides", "Held pods deleted at their last safe moment", Counter::default()),
            repairs: add(r, "repairs", "Machines that Lifeboat decided to power off", Counter::default()),
            given_up: add(r, "drains_given_up", "Nodes that were released under giveUpAfter", Counter::default()),
            needing_fence: add(r, "nodes_needing_fence", "Silent nodes whose pods wait for proof", Gauge::default()),
            silent: add(r, "silent_nodes", "Silent nodes that count towards the brake", Gauge::default()),
            brake: add(r, "brake_engaged", "Whether unproven steps are held", Gauge::default()),
            distrusted: add(r, "distrusted_machines", "Running machines that were reported off", Gauge::default()),
            hook_held: add(r, "hook_held_seconds", "The age of the oldest hook that is held", Gauge::default()),
            awaiting_turn: add(r, "nodes_awaiting_turn", "Nodes that wait for their turn", Gauge::default()),
            blocked_turns: add(r, "blocked_turns", "Waits of planned work that need a person", Family::default()),
            paused: add(r, "paused", "Whether planned work, or all work, is paused", Family::default()),
            policy_refused: add(r, "policy_refused", "Whether the policy file has gone bad", Gauge::default()),
            policy_reloads: add(r, "policy_reloads", "Changes of the policy that took effect", Counter::default()),
            leader: add(r, "leader", "Whether this replica leads", Gauge::default()),
            webhook_failures: add(r, "webhook_failures", "Notifications given up on", Counter::default()),
            workloads: Mutex::default(),
            registry,
        };
        metrics.start_at_zero(providers);
        metrics
    }

    // Each series must exist before its first event, or Prometheus's `increase` would miss that event.
    fn start_at_zero(&self, providers: &Providers) {
        for source in &providers.sources {
            drop(self.notice_lag.get_or_create(&label("source", source.name())));
            for handling in Handling::iter() {
                drop(self.notices.get_or_create(&notice_labels(source.name(), handling)));
            }
        }
        let names = providers.sources.iter().map(|s| s.name()).chain(providers.power.iter().map(|p| p.name()));
        for name in names {
            drop(self.provider_errors.get_or_create(&label("provider", name)));
        }
        for outcome in Outcome::iter() {
            drop(self.outcomes.get_or_create(&label("outcome", <&str>::from(outcome))));
        }
        for kind in HarmKind::iter() {
            drop(self.harm.get_or_create(&label("kind", <&str>::from(kind))));
        }
        drop(self.workload_downtime.get_or_create(&WorkloadLabels::default()));
        for kind in ["forbidden", "overloaded", "unreachable", "other"] {
            drop(self.api_errors.get_or_create(&label("kind", kind)));
        }
        for answer in ["allowed", "held", "delayed", "unjudged"] {
            drop(self.guard_reviews.get_or_create(&label("answer", answer)));
        }
        for result in ["replaced", "abandoned"] {
            drop(self.guard_attempts.get_or_create(&label("result", result)));
        }
        self.set_gauges(&Gauges::default());
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        self.tasks.set(tasks as i64);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub(crate) fn notice(&self, source: &str, handling: Handling, issued: Option<Timestamp>) {
        self.notices.get_or_create(&notice_labels(source, handling)).inc();
        if let Some(issued) = issued.filter(|_| handling == Handling::Recorded) {
            let lag = Kube::now().duration_since(issued);
            self.notice_lag.get_or_create(&label("source", source)).observe(lag.as_secs_f64().max(0.0));
        }
    }

    pub(crate) fn polled(&self, source: &str, worked: bool) {
        self.source_up.get_or_create(&label("source", source)).set(worked.into());
        if worked {
            self.last_poll.get_or_create(&label("source", source)).set(Timestamp::now().as_second());
        } else {
            self.provider_error(source);
        }
    }

    pub(crate) fn provider_error(&self, provider: &str) {
        self.provider_errors.get_or_create(&label("provider", provider)).inc();
    }

    /// Refusals that are part of normal work are not errors.
    pub(crate) fn api_error(&self, failure: &Failure) {
        let kind = match failure.code() {
            _ if failure.is_pressure() => "overloaded",
            _ if failure.is_gone() || failure.is_budget() || failure.is_several_budgets() => return,
            Some(409 | 410) => return,
            Some(401 | 403) => "forbidden",
            Some(_) => "other",
            None => "unreachable",
        };
        self.api_errors.get_or_create(&label("kind", kind)).inc();
    }

    pub(crate) fn guard_review(&self, answer: &'static str) {
        self.guard_reviews.get_or_create(&label("answer", answer)).inc();
    }

    pub(crate) fn guard_attempt(&self, was_replaced: bool) {
        self.guard_attempts.get_or_create(&label("result", if was_replaced { "replaced" } else { "abandoned" })).inc();
    }

    pub(crate) fn first_eviction(&self, after: SignedDuration) {
        self.first_eviction.observe(after.as_secs_f64());
    }

    pub(crate) fn drained(&self, cause: Cause, took: SignedDuration) {
        self.drain_duration.get_or_create(&label("cause", cause)).observe(took.as_secs_f64());
    }

    pub(crate) fn outcome(&self, pod: &PodEntry, outcome: Outcome) {
        self.outcomes.get_or_create(&label("outcome", <&str>::from(outcome))).inc();
        if !matches!(outcome, Outcome::Overran | Outcome::Lost) {
            return;
        }
        let WorkloadLabels { namespace, workload } =
            self.labels_of(&pod.namespace, pod.workload.as_deref().unwrap_or("none"));
        self.problems.get_or_create(&ProblemLabels { namespace, workload, outcome: outcome.into() }).inc();
    }

    pub(crate) fn harm(&self, kind: HarmKind, namespace: &str, workload: &str) {
        self.harm.get_or_create(&label("kind", <&str>::from(kind))).inc();
        let WorkloadLabels { namespace, workload } = self.labels_of(namespace, workload);
        self.workload_harm.get_or_create(&HarmLabels { namespace, workload, kind: kind.into() }).inc();
    }

    pub(crate) fn downtime(&self, namespace: &str, workload: &str, length: SignedDuration) {
        self.downtime.inc_by(length.as_secs_f64());
        self.workload_downtime.get_or_create(&self.labels_of(namespace, workload)).inc_by(length.as_secs_f64());
    }

    fn labels_of(&self, namespace: &str, workload: &str) -> WorkloadLabels {
        // A pod that has no owner would be a series of its own.
        let workload = if workload.starts_with("Pod/") { "none" } else { workload };
        let mut labels = WorkloadLabels { namespace: plain(namespace), workload: plain(workload) };
        let mut known = self.workloads.lock();
        if known.len() >= MOST_WORKLOADS && !known.contains(&labels) {
            labels = WorkloadLabels { namespace: "other".to_owned(), workload: "other".to_owned() };
        }
        known.insert(labels.clone());
        labels
    }

    pub(crate) fn set_gauges(&self, gauges: &Gauges) {
        let count = |phase| gauges.phases.iter().filter(|open| **open == phase).count() as i64;
        for phase in Phase::iter().filter(|phase| !phase.is_final()) {
            self.open_drains.get_or_create(&label("phase", <&str>::from(phase))).set(count(phase));
        }
        let needing_fence = gauges.node_problems.iter().filter(|(problem, _)| *problem == NodeProblem::NeedsFence);
        self.needing_fence.set(needing_fence.count() as i64);
        self.set_node_problems(&gauges.node_problems);
        self.silent.set(gauges.silent as i64);
        self.brake.set(gauges.braked.into());
        self.distrusted.set(gauges.distrusted as i64);
        self.hook_held.set(gauges.hook_held.as_secs());
        self.awaiting_turn.set(gauges.awaiting_turn as i64);
        self.paused.get_or_create(&label("work", "planned")).set(gauges.planned_work_paused.into());
        self.paused.get_or_create(&label("work", "all")).set(gauges.all_work_paused.into());
        self.blocked_turns.clear();
        // One series without labels is always there, so that a query finds 0 and not an empty result.
        drop(self.blocked_turns.get_or_create(&WorkloadLabels::default()));
        for turn in gauges.blocked_turns.iter().take(MOST_WORKLOADS) {
            let (namespace, workload) = (plain(&turn.namespace), plain(&turn.workload));
            self.blocked_turns.get_or_create(&WorkloadLabels { namespace, workload }).inc();
        }
    }

    fn set_node_problems(&self, problems: &[(NodeProblem, String)]) {
        self.node_problems.clear();
        drop(self.node_problems.get_or_create(&NodeProblemLabels::default()));
        let mut problems: Vec<_> = problems.iter().collect();
        problems.sort();
        for (problem, node) in
            problems.chunk_by(|one, other| one.0 == other.0).flat_map(|same| same.iter().take(MOST_NODES))
        {
            self.node_problems.get_or_create(&NodeProblemLabels { node: plain(node), problem: problem.into() }).set(1);
        }
    }

    /// A standby must not keep reporting what it saw as the leader.
    pub(crate) fn stand_by(&self) {
        self.set_gauges(&Gauges::default());
        self.source_up.clear();
        self.leader.set(0);
    }
}

// An owner's kind and name are free text, and the encoder escapes nothing.
fn plain(text: &str) -> String {
    text.chars().take(128).map(|c| if c.is_ascii_alphanumeric() || "/.-".contains(c) { c } else { '_' }).collect()
}

fn notice_labels(source: &str, handling: Handling) -> NoticeLabels {
    NoticeLabels { source: source.to_owned(), result: handling.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn workload_series_are_bounded_and_hold_only_plain_text() {
        let metrics = Metrics::new(&Providers::default());
        for index in 0..MOST_WORKLOADS * 2 {
            let workload = Some(format!("Odd/\"}} 1\n{index}"));
            metrics.outcome(&PodEntry { namespace: "shop".into(), workload, ..PodEntry::default() }, Outcome::Lost);
        }
        let text = metrics.encode();
        assert_eq!(text.lines().filter(|line| line.starts_with("lifeboat_workload_problems_total")).count(), 201);
        assert!(text.contains(r#"{namespace="shop",workload="Odd/___1_0",outcome="Lost"} 1"#), "{text}");
        assert!(text.contains(r#"{namespace="other",workload="other",outcome="Lost"} 200"#));
    }
}
