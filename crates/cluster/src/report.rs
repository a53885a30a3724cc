//! The health of what Lifeboat depends on: logged once, and published on the Lease for `lifeboat doctor`.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const REPEAT_AFTER: Duration = Duration::from_secs(300);
/// Errors that differ only in a request id must not flood the log.
const MOST_PER_TOPIC: usize = 5;

/// The JSON in the Lease's annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub version: String,
    pub node: Option<String>,
    /// Each source's and power provider's last error, or an empty string if it works.
    pub providers: BTreeMap<String, String>,
}

pub struct Reports {
    providers: Mutex<BTreeMap<String, String>>,
    said: Mutex<HashMap<String, (&'static str, Instant)>>,
}

impl Reports {
    pub(crate) fn new(sources: impl Iterator<Item = &'static str>) -> Self {
        let providers = sources.map(|name| (name.to_owned(), "it has not answered yet".to_owned())).collect();
        Self { providers: Mutex::new(providers), said: Mutex::default() }
    }

    pub(crate) fn provider(&self, name: &'static str, result: Result<(), impl Display>) {
        let problem = result.err().map(|error| error.to_string()).unwrap_or_default();
        if !problem.is_empty() {
            self.complain(name, &problem);
        }
        let before = self.providers.lock().insert(name.to_owned(), problem.clone());
        if problem.is_empty() && before.is_none_or(|before| !before.is_empty()) {
            tracing::info!(provider = name, "working");
        }
    }

    /// Logs a problem, unless it was logged a short while ago.
    pub(crate) fn complain(&self, topic: &'static str, problem: impl Display) {
        let problem = lifeboat_core::text::line(&problem.to_string(), 600);
        let mut said = self.said.lock();
        said.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
        if !said.contains_key(&problem) && said.values().filter(|(other, _)| *other == topic).count() < MOST_PER_TOPIC {
            tracing::error!(topic, "{problem}");
            said.insert(problem, (topic, Instant::now()));
        }
    }

    pub(crate) fn current(&self, node: Option<String>) -> Report {
        Report { version: env!("CARGO_PKG_VERSION").to_owned(), node, providers: self.providers.lock().clone() }
    }
}
