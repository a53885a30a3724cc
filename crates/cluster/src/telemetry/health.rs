//! The health of what Lifeboat depends on: logged once, and published on the Lease for `lifeboat doctor`.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use lifeboat_provider::Source;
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

/// Further keys of the same JSON. A replica of version 0.1.0 writes none of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Profile {
    /// Always true. The command of commit eb706ce refuses to drain without it, and that release's reboot script takes a
    /// refusal for a drained node.
    pub plans_work: bool,
    pub queues: Vec<String>,
    pub has_published_policy: bool,
    /// It has an inventory of BMCs, which it publishes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_devices: bool,
    /// Why the policy file as it is now was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_problem: Option<String>,
    /// What is wrong with the template, the URL or the headers of the webhook for notifications.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_problem: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Annotation {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    profile: Profile,
}

pub struct Reports {
    pub(crate) profile: Mutex<Profile>,
    providers: Mutex<BTreeMap<String, String>>,
    said: Mutex<HashMap<String, (&'static str, Instant)>>,
}

impl Reports {
    pub(crate) fn new(sources: &[Arc<dyn Source>]) -> Self {
        let providers = sources.iter().map(|it| (it.name().to_owned(), "it has not answered yet".to_owned())).collect();
        let queues = sources.iter().filter_map(|source| source.queue()).collect();
        let profile = Mutex::new(Profile { plans_work: true, queues, ..Profile::default() });
        Self { profile, providers: Mutex::new(providers), said: Mutex::default() }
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

    pub(crate) fn current(&self, node: Option<String>) -> Annotation {
        let (version, providers) = (env!("CARGO_PKG_VERSION").to_owned(), self.providers.lock().clone());
        Annotation { report: Report { version, node, providers }, profile: self.profile.lock().clone() }
    }
}
