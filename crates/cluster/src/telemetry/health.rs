//! The health of what Lifeboat depends on: logged once, and published on the Lease for `lifeboat doctor`.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use lifeboat_core::util::text;
use lifeboat_provider::Source;
use parking_lot::Mutex;

use crate::{config::Config, objects::ReplicaReport};

const REPEAT_AFTER: Duration = Duration::from_secs(300);
/// Errors that differ only in a request id must not flood the log.
const MOST_PER_TOPIC: usize = 5;

pub struct Health {
    /// Each renewal of the Lease carries this.
    pub report: Mutex<ReplicaReport>,
    /// The problems that were logged lately, each with its topic and its time.
    logged: Mutex<HashMap<String, (&'static str, Instant)>>,
}

impl Health {
    pub fn new(config: &Config, sources: &[Arc<dyn Source>]) -> Self {
        let report = ReplicaReport {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            node: config.node_name.clone(),
            providers: sources.iter().map(|it| (it.name().to_owned(), "it has not answered yet".to_owned())).collect(),
            plans_work: true,
            queues: sources.iter().filter_map(|source| source.queue()).collect(),
            has_published_policy: false,
            has_devices: false,
            guards: config.guards && !config.dry_run,
            agent_labels: config.agent_labels.clone(),
            policy_problem: None,
            webhook_problem: None,
        };
        Self { report: Mutex::new(report), logged: Mutex::default() }
    }

    pub fn provider(&self, name: &'static str, result: Result<(), impl Display>) {
        let problem = result.err().map(|error| error.to_string()).unwrap_or_default();
        if !problem.is_empty() {
            self.complain(name, &problem);
        }
        let before = self.report.lock().providers.insert(name.to_owned(), problem.clone());
        if problem.is_empty() && before.is_none_or(|before| !before.is_empty()) {
            tracing::info!(provider = name, "working");
        }
    }

    /// Logs a problem, unless it was logged a short while ago.
    pub fn complain(&self, topic: &'static str, problem: impl Display) {
        let problem = text::line(&problem.to_string(), 600);
        let mut logged = self.logged.lock();
        logged.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
        if !logged.contains_key(&problem)
            && logged.values().filter(|(other, _)| *other == topic).count() < MOST_PER_TOPIC
        {
            tracing::error!(topic, "{problem}");
            logged.insert(problem, (topic, Instant::now()));
        }
    }
}
