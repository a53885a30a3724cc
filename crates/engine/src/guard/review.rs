//! One eviction on its way through the guard. Any replica can answer it, from its cache and a few reads.

use std::collections::BTreeMap;

use lifeboat_core::{
    guard::{self, Case, Eviction, Verdict},
    model::{
        pod::{Key, PodView},
        reads::{Answer, Answers, Read, Value},
    },
    util::time::Timestamp,
};

use crate::{
    cache::Cache,
    io::{
        config::EngineConfig,
        reply::{Fault, Reply},
        request::{PodRef, Request},
    },
};

/// Two replicas can mark a pod at once, and its kubelet can change it meanwhile. The loser reads it again.
const MOST_MARKINGS: u32 = 3;

/// A driver passes this to [`Engine::review`](crate::Engine::review) until that gives an answer.
#[derive(Clone, Debug, Default)]
pub struct Review {
    eviction: Eviction,
    answers: BTreeMap<Read, Answer<Value>>,
    is_marked: bool,
    failed_markings: u32,
    has_failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReviewStep {
    /// With the reason.
    Allow(&'static str),
    /// A request failed, so the eviction is allowed.
    Doubt,
    /// With the message for the caller.
    Hold(String),
    /// The driver makes this request, and gives the result to [`Review::answered`].
    Ask(Box<Request>),
}

impl Review {
    pub fn new(eviction: Eviction) -> Self {
        Self { eviction, ..Self::default() }
    }

    pub fn answered(&mut self, request: &Request, result: Result<Reply, Fault>) {
        if let Request::Read(read) = request {
            let Ok(Reply::Read(value)) = result else { return self.has_failed = true };
            self.answers.insert(read.clone(), Answer::Known(value));
        } else if result.is_ok() {
            self.is_marked = true;
        } else {
            self.answers.remove(&Read::Pod(self.pod_key()));
            self.failed_markings += 1;
            self.has_failed = self.failed_markings >= MOST_MARKINGS;
        }
    }

    pub(crate) fn next_step(&self, cache: &Cache, config: &EngineConfig, now: Timestamp) -> ReviewStep {
        if self.has_failed {
            return ReviewStep::Doubt;
        }
        let case = Case {
            now,
            policy: &config.policy,
            eviction: &self.eviction,
            has_leader: cache.leader_guards && cache.heartbeats.is_live(now) && !config.dry_run,
            is_paused: cache.is_paused(now),
            node: &|name| cache.node(name),
            outlook_of: &|name, node| cache.outlook_of(name, node, &config.policy, now),
            budgets_of: &|pod| cache.budgets(&pod.namespace).filter(|budget| budget.covers(pod)).collect(),
        };
        let answers = Answers::new(&self.answers);
        let request = match guard::judge(&case, &answers) {
            Verdict::Allow(why) => return ReviewStep::Allow(why),
            Verdict::NeedsAnswer => {
                answers.take_asked().into_keys().find(|read| !self.answers.contains_key(read)).map(Request::Read)
            }
            Verdict::Hold { mark: Some(mark), .. } if !self.is_marked => {
                let pod = answers.pod(self.pod_key()).known().and_then(Option::as_deref);
                let set = |pod: &PodView| Request::SetGuard {
                    pod: PodRef::from(pod),
                    version: Some(pod.version.clone()),
                    mark: Some(mark),
                };
                pod.map(set)
            }
            Verdict::Hold { message, .. } => return ReviewStep::Hold(message),
        };
        request.map_or(ReviewStep::Doubt, |request| ReviewStep::Ask(Box::new(request)))
    }

    fn pod_key(&self) -> Key {
        (self.eviction.namespace.clone(), self.eviction.name.clone())
    }
}
