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

use std::fmt::Write;

use lifeboat_judge::{Finding, History, Verdict};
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
        is_balanced: false,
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

    /// Plays it to the end, and fails if the judge finds anything.
    #[track_caller]
    pub fn play(&self) -> Played {
        self.play_until(THE_END / SECOND)
    }

    /// The same, but only up to this second.
    #[track_caller]
    pub fn play_until(&self, second: i64) -> Played {
        let played = self.judge(second * SECOND, false);
        assert!(played.verdict.findings.is_empty() && played.unasked_writes.is_empty(), "{}", played.report());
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
            plans: run.plans(),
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
    pub plans: u64,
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

    /// Each finding, with the known fault that causes it.
    pub fn findings(&self) -> impl Iterator<Item = (&Finding, Option<&'static KnownFault>)> {
        self.verdict.findings.iter().map(|finding| (finding, known_faults::recognise(self, finding)))
    }

    pub fn report(&self) -> String {
        let mut text =
            format!("Without Lifeboat:\n{}\n\nWith it:\n{}\n", self.twins_log.join("\n"), self.log.join("\n"));
        for write in &self.unasked_writes {
            _ = writeln!(text, "only a plan that nothing asked for led to: {write}");
        }
        for (finding, fault) in self.findings() {
            _ = writeln!(text, "{finding}{}", fault.map(|it| format!(" (known: {})", it.name)).unwrap_or_default());
        }
        text
    }
}
