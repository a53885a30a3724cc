//! Writes a story by hand, plays it, and tells what happened.
//!
//! ```ignore
//! let played = cluster(2).with(deployment(1).min_available(1)).at(50, 0, WARNING).at(170, 0, Event::Destroy).play();
//! assert!(played.time_of("Lifeboat: detach w0") < played.time_of("Lifeboat: evict w0"));
//! assert_eq!((played.downtime(0), &played.status(0)["phase"]), (0, &json!("Completed")));
//! ```
//!
//! Times are in seconds. Nodes are `node-0`, `node-1` and so on, and workloads are `w0`, `w1` and so on. Each pod goes
//! to the emptiest node, so the first pod is on the first node. Every field of [`Story`] can also be set directly.

use std::{fmt::Write, ops::Range};

use lifeboat_judge::{Finding, History, Rule, Verdict, history::Action};
use serde_json::Value;

use crate::{
    known_faults::{self, KnownFault},
    lifeboat::Run,
    story::*,
    twin,
};

pub const WARNING: Event = Event::SpotWarning { hibernates: false };
pub const DRAIN: Event = Event::ManualDrain { deadline: None };

/// Each node has room for five pods.
pub fn cluster(nodes: usize) -> Story {
    Story { seed: 1, nodes: vec![NodeSpec { capacity: 5, ..NodeSpec::default() }; nodes], ..Story::default() }
}

/// Its pods take 25 s to start, and stop within 2 s of their 30.
pub fn deployment(replicas: usize) -> WorkloadSpec {
    WorkloadSpec {
        kind: Kind::Deployment,
        has_service: false,
        is_balanced: false,
        finish_first: None,
        replicas,
        cpus: 1,
        min_available: None,
        grace: 30 * SECOND,
        stops_in: 2 * SECOND,
        starts_in: 25 * SECOND,
        min_ready: 0,
        placement: Placement::Anywhere,
        is_ready_only_as_leader: false,
        admission: Admission::Allows,
        begins_on: None,
        namespace: NAMESPACE,
        recreates: false,
        claim: None,
        priority: Priority::Ordinary,
        order: None,
        undisturbed_for: None,
        tolerates_cordon: false,
        is_unkillable: false,
    }
}

pub fn rollout(replicas: usize) -> WorkloadSpec {
    WorkloadSpec { kind: Kind::Rollout, ..deployment(replicas) }
}

pub fn stateful_set(replicas: usize) -> WorkloadSpec {
    WorkloadSpec { kind: Kind::StatefulSet, ..deployment(replicas) }
}

/// It starts 200 s before the story begins.
pub fn job(takes: i64, backoff_limit: usize) -> WorkloadSpec {
    WorkloadSpec { kind: Kind::Job { takes: takes * SECOND, backoff_limit }, ..deployment(1) }
}

impl WorkloadSpec {
    pub fn min_available(self, pods: usize) -> Self {
        Self { min_available: Some(pods), ..self }
    }

    /// Its first pods are on this node. Later ones go wherever the scheduler puts them.
    pub fn on(self, node: usize) -> Self {
        Self { begins_on: Some(node), ..self }
    }

    pub fn behind_a_service(self) -> Self {
        Self { has_service: true, ..self }
    }

    pub fn finish_first(self, seconds: i64) -> Self {
        Self { finish_first: Some(seconds * SECOND), ..self }
    }

    pub fn grace(self, seconds: i64) -> Self {
        Self { grace: seconds * SECOND, ..self }
    }

    pub fn starts_in(self, seconds: i64) -> Self {
        Self { starts_in: seconds * SECOND, ..self }
    }

    pub fn stops_in(self, seconds: i64) -> Self {
        Self { stops_in: seconds * SECOND, ..self }
    }
}

impl Story {
    pub fn with(mut self, workload: WorkloadSpec) -> Self {
        self.workloads.push(workload);
        self
    }

    pub fn at(mut self, second: i64, node: usize, event: Event) -> Self {
        self.events.push((second * SECOND, node, event));
        self
    }

    pub fn without_replace_first(self) -> Self {
        Self { never_replaces_first: true, ..self }
    }

    /// Adds a rule to the policy, such as `{causes: [Manual], maxGrace: 10}`. The judge does not read it, so a story
    /// whose rule lets Lifeboat do what the judge forbids must use [`Self::judge`] in place of [`Self::play`].
    pub fn rule(mut self, yaml: &str) -> Self {
        self.rules.push(yaml.to_owned());
        self
    }

    /// Gives the whole policy, so that every key which it leaves out has its default. The judge does not read it.
    pub fn under(self, yaml: &str) -> Self {
        Self { own_policy: Some(yaml.to_owned()), ..self }
    }

    /// Every such call fails within these seconds.
    pub fn failing(mut self, call: CallKind, failure: Failure, seconds: Range<i64>) -> Self {
        self.failures.push((call, failure, Span::new(seconds.start * SECOND, seconds.end * SECOND)));
        self
    }

    /// Plays it to the end, and fails if the judge finds anything.
    #[track_caller]
    pub fn play(&self) -> Played {
        self.play_until(THE_END / SECOND)
    }

    /// The same, but only up to this second.
    #[track_caller]
    pub fn play_until(&self, second: i64) -> Played {
        self.play_despite(&[], second)
    }

    /// The same, for a story in which Lifeboat has a reason that the judge does not know of, such as a rule of the
    /// policy. The judge must find a breach of each of these rules, and of no other.
    #[track_caller]
    pub fn play_despite(&self, rules: &[Rule], second: i64) -> Played {
        let played = self.judge(second * SECOND, false);
        let found: Vec<_> = played.verdict.findings.iter().map(|finding| finding.rule).collect();
        let is_as_expected = found.iter().all(|it| rules.contains(it)) && rules.iter().all(|it| found.contains(it));
        assert!(is_as_expected && played.unasked_writes.is_empty(), "{}", played.report());
        played
    }

    /// Plays it with Lifeboat and without, and leaves the verdict to the caller.
    pub fn judge(&self, until: Time, is_traced: bool) -> Played {
        let mut run = Run::new(self);
        run.is_traced = is_traced;
        run.play(until);
        let history = run.history();
        let (twin, twins_log) = twin::play(self, &history, &run.reboots);
        let mut verdict = lifeboat_judge::judge(&history);
        // Downtime that Lifeboat has brought forward is made up for only later, so half a story cannot be compared.
        if history.observed.final_state {
            verdict.add(lifeboat_judge::compare(&history, &twin));
        }
        Played {
            story: self.clone(),
            history,
            twin,
            verdict,
            twins_log,
            statuses: run.statuses(),
            notes: run.notes(),
            gauges: run.gauges(),
            plans: run.plans(),
            followed: run.followed(),
            hash_of_writes: run.hash_of_writes(),
            writes: run.writes,
            reboots: run.reboots.iter().map(|(at, node, _)| (*node, at / SECOND)).collect(),
            power_reads: run.power_reads,
            unasked_writes: run.unasked_writes,
            log: run.world.log,
        }
    }
}

pub struct Played {
    pub story: Story,
    pub history: History,
    pub twin: History,
    pub verdict: Verdict,
    /// Each line begins with its time.
    pub log: Vec<String>,
    pub twins_log: Vec<String>,
    /// The notes on the leader's Lease at the end.
    pub notes: Value,
    /// Some of the gauges at the end, by the names of their metrics.
    pub gauges: Value,
    pub plans: u64,
    /// How many workloads the leader follows by a watch at the end.
    pub followed: usize,
    pub writes: usize,
    pub hash_of_writes: u64,
    /// Each node that the roll's command rebooted, with the second, in the order of time.
    pub reboots: Vec<(usize, i64)>,
    pub power_reads: Vec<Time>,
    /// The engine must ask for every wake-up that it needs. These writes came from a plan that it had not asked for.
    pub unasked_writes: Vec<String>,
    statuses: Vec<(usize, Value)>,
}

impl Played {
    /// The second of each line of the log that contains this text.
    pub fn times_of(&self, text: &str) -> Vec<i64> {
        let second = |line: &String| line.split('.').next()?.trim().parse().ok();
        self.log.iter().filter(|line| line.contains(text)).filter_map(second).collect()
    }

    /// The second of the first such line. It fails if there is none.
    #[track_caller]
    pub fn time_of(&self, text: &str) -> i64 {
        let Some(&second) = self.times_of(text).first() else { panic!("no {text:?} in:\n{}", self.report()) };
        second
    }

    /// In whole seconds.
    pub fn downtime(&self, workload: usize) -> i64 {
        self.history.downtime(workload).total() / SECOND
    }

    /// The status of the node's only record, as JSON.
    #[track_caller]
    pub fn status(&self, node: usize) -> &Value {
        let statuses: Vec<_> = self.statuses.iter().filter(|(of, _)| *of == node).collect();
        let [(_, status)] = statuses[..] else {
            panic!("node-{node} has {} records:\n{}", statuses.len(), self.report())
        };
        status
    }

    /// The status of each record of the node.
    pub fn statuses(&self, node: usize) -> Vec<&Value> {
        self.statuses.iter().filter(|(of, _)| *of == node).map(|(_, status)| status).collect()
    }

    /// The status of a record of the node that is in this phase. It fails if there is none.
    #[track_caller]
    pub fn status_in(&self, node: usize, phase: &str) -> &Value {
        let found = self.statuses(node).into_iter().find(|status| status["phase"] == phase);
        found.unwrap_or_else(|| panic!("no record of node-{node} is {phase}:\n{}", self.report()))
    }

    /// The entry of the workload's first pod in the node's only record.
    #[track_caller]
    pub fn entry(&self, node: usize, workload: usize) -> &Value {
        let is_its = |entry: &&Value| entry["name"].as_str().is_some_and(|it| it.starts_with(&format!("w{workload}-")));
        let found = self.status(node)["pods"].as_array().into_iter().flatten().find(is_its);
        found.unwrap_or_else(|| panic!("w{workload} has no entry:\n{}", self.report()))
    }

    /// The reason and the message of the condition `Blocked` in the node's only record, with a colon between them.
    #[track_caller]
    pub fn blocked(&self, node: usize) -> String {
        let is_it = |it: &&Value| it["type"] == "Blocked" && it["status"] == "True";
        let found = self.status(node)["conditions"].as_array().into_iter().flatten().find(is_it);
        let found = found.unwrap_or_else(|| panic!("node-{node} is not blocked:\n{}", self.report()));
        ["reason", "message"].map(|key| found[key].as_str().unwrap_or_default()).join(": ")
    }

    /// The first line of the log that contains this text. It fails if there is none.
    #[track_caller]
    pub fn line(&self, text: &str) -> &str {
        let found = self.log.iter().find(|line| line.contains(text));
        found.unwrap_or_else(|| panic!("no {text:?} in:\n{}", self.report()))
    }

    /// Fails if a line of the log contains this text.
    #[track_caller]
    pub fn assert_never(&self, text: &str) {
        assert!(self.times_of(text).is_empty(), "{text:?} is in:\n{}", self.report());
    }

    /// The seconds of grace in each of Lifeboat's requests to stop a pod of the workload.
    pub fn graces(&self, workload: usize) -> Vec<i64> {
        let grace = |action: &Action| match *action {
            Action::Evict { pod, grace } | Action::Delete { pod, grace, .. } => {
                (self.history.pods[pod].workload == workload).then_some(grace / SECOND)
            }
            _ => None,
        };
        self.history.writes.iter().filter_map(|write| grace(&write.action)).collect()
    }

    /// The fewest pods that the workload had Ready at any moment of the story.
    pub fn fewest_ready(&self, workload: usize) -> usize {
        let ready = || self.history.pods.iter().filter(|pod| pod.workload == workload).map(|pod| &pod.ready);
        let ends =
            ready().flat_map(|spans| spans.iter()).map(|span| span.to).filter(|at| self.history.span.contains(*at));
        ends.chain([0]).map(|at| ready().filter(|spans| spans.contains(at)).count()).min().unwrap_or(0)
    }

    /// Whether the node has a taint, a label or a note of Lifeboat's at the end, or a cordon that is nobody else's.
    pub fn is_marked(&self, node: usize) -> bool {
        let state = &self.history.nodes[node].at_end;
        !state.marks.is_empty() || state.is_cordoned != state.is_cordoned_by_others
    }

    /// Whether Lifeboat has ever put the out-of-service taint on the node.
    pub fn was_tainted(&self, node: usize) -> bool {
        self.history
            .writes
            .iter()
            .any(|write| matches!(write.action, Action::TaintOutOfService { node: it } if it == node))
    }

    /// Whether every message has left the queue.
    pub fn is_queue_empty(&self) -> bool {
        self.history.messages.iter().all(|message| message.acknowledged_at.is_some())
    }

    /// Each finding, with the known fault that causes it.
    pub fn findings(&self) -> impl Iterator<Item = (&Finding, Option<&'static KnownFault>)> {
        self.verdict.findings.iter().map(|finding| (finding, known_faults::recognise(self, finding)))
    }

    pub fn report(&self) -> String {
        let mut text =
            format!("Without Lifeboat:\n{}\n\nWith it:\n{}\n", self.twins_log.join("\n"), self.log.join("\n"));
        for (node, status) in &self.statuses {
            _ = writeln!(text, "a record of node-{node}: {status}");
        }
        for write in &self.unasked_writes {
            _ = writeln!(text, "only a plan that nothing asked for led to: {write}");
        }
        for (finding, fault) in self.findings() {
            _ = writeln!(text, "{finding}{}", fault.map(|it| format!(" (known: {})", it.name)).unwrap_or_default());
        }
        text
    }
}
