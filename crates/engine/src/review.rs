//! One eviction on its way through the guard. Any replica can answer it, from its cache and a few reads.

use lifeboat_core::{
    guard::{self, Case, Eviction, Question, Verdict},
    node::NodeView,
    time::Timestamp,
};

use crate::{
    cache::Cache,
    config::EngineConfig,
    io::{Fault, PodRef, Reply, Request},
};

/// Two replicas can mark a pod at once, and its kubelet can change it meanwhile. The loser reads it again.
const MOST_MARKINGS: u32 = 3;

/// A driver passes this to [`Engine::review`](crate::Engine::review) until that gives an answer.
#[derive(Clone, Debug, Default)]
pub struct Review {
    case: Case,
    version: Option<String>,
    fresh_node: Option<Option<NodeView>>,
    is_marked: bool,
    failed_markings: u32,
    has_failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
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
        let mut review = Self::default();
        review.case.eviction = eviction;
        review
    }

    pub fn answered(&mut self, request: &Request, result: Result<Reply, Fault>) {
        let case = &mut self.case;
        match (request, result) {
            (Request::SetGuard { .. }, Ok(_)) => self.is_marked = true,
            (Request::SetGuard { .. }, Err(_)) => {
                (case.pod, self.failed_markings) = (None, self.failed_markings + 1);
                self.has_failed = self.failed_markings >= MOST_MARKINGS;
            }
            (_, Ok(Reply::Pod(found))) => {
                let (version, pod) = found.map(|found| (found.1, (found.0, found.2))).unzip();
                (self.version, case.pod) = (version, Some(pod));
            }
            (_, Ok(Reply::Nodes(nodes))) => case.peers = Some(nodes),
            (_, Ok(Reply::Node(node))) => self.fresh_node = Some(node.map(|node| *node)),
            (_, Ok(Reply::Deployment { view, ready_on, .. })) => case.replicator = Some(view.map(|it| (it, ready_on))),
            (Request::ReadClaim(key), Ok(Reply::Claim { single_writer, .. })) => {
                case.single_writer.insert(key.clone(), single_writer.unwrap_or(true));
            }
            _ => self.has_failed = true,
        }
    }

    pub(crate) fn rule(&mut self, cache: &Cache, config: &EngineConfig, now: Timestamp) -> Ruling {
        if self.has_failed {
            return Ruling::Doubt;
        }
        let (case, policy) = (&mut self.case, &config.policy);
        case.has_leader = cache.leader_guards && cache.pulses.is_live(now) && !config.dry_run;
        case.is_paused = cache.is_paused(now);
        if let Some(Some((node, pod))) = &case.pod {
            case.budgets = cache.budgets(&pod.namespace).filter(|budget| budget.covers(pod)).cloned().collect();
            case.fresh_outlook = self.fresh_node.as_ref().map(|it| cache.outlook_of(node, it.as_ref(), policy, now));
        }
        let verdict = guard::judge(case, policy, |name| (cache.node(name), cache.outlook(name, policy, now)), now);
        Ruling::Ask(Box::new(match (verdict, case.pod.as_ref().and_then(Option::as_ref)) {
            (Verdict::Allow(why), _) => return Ruling::Allow(why),
            (Verdict::Hold(_, Some(mark)), Some((_, pod))) if !self.is_marked => {
                Request::SetGuard { pod: PodRef::from(pod), version: self.version.clone(), mark: Some(*mark) }
            }
            (Verdict::Hold(message, _), _) => return Ruling::Hold(message),
            (Verdict::Ask(Question::Pod), _) => {
                Request::ReadPod((case.eviction.namespace.clone(), case.eviction.name.clone()))
            }
            (Verdict::Ask(Question::Peers), Some((_, pod))) => Request::ReadPeers(Box::new(pod.clone())),
            (Verdict::Ask(Question::Node), Some((node, _))) => Request::ReadNode(node.clone()),
            (Verdict::Ask(Question::Replicator(key)), _) => Request::ReadDeployment(key),
            (Verdict::Ask(Question::Claim(key)), _) => Request::ReadClaim(key),
            _ => return Ruling::Doubt,
        }))
    }
}
