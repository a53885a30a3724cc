//! Fetches what a plan needs to know, and keeps it fresh for as long as the plan needs it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    plan::Need,
    pod::{Facts, Key, Lookup, PodView},
};
use tokio::time::Instant;

use super::tasks::{Input, Tasks};
use crate::{
    gate::Class,
    lookups::{self, DeploymentReading, lookup},
    objects::Pod,
    release,
    term::Term,
};

/// A slow lookup must not cost a pod its notice: after this long, the plan goes ahead without it.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum Answer {
    Deployment(Key, Lookup<Arc<DeploymentReading>>),
    Claim(Key, Lookup<bool>),
    VolumesDetached(bool),
    /// The UIDs of the pods that a consistent list shows still have to leave.
    FreshPods(Option<Vec<String>>),
}

#[derive(Default)]
pub struct Inquiries {
    /// When each need was last answered, or `None` while it is being asked.
    asked: HashMap<Need, Option<Instant>>,
    deployments: HashMap<Key, Lookup<Arc<DeploymentReading>>>,
    facts: Facts,
    pub volumes_detached: bool,
}

impl Inquiries {
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// Works out again which Deployments have a Ready pod off the victims.
    pub fn update_victims(&mut self, term: &Term, own_node: &str) {
        if self.deployments.is_empty() {
            return;
        }
        let (expected, state) = (term.gate.held_for(), term.cache.lock());
        let is_victim = |name: &str| {
            name == own_node
                || state.node(name).is_none_or(|node| node.is_victim() || node.shutting_down)
                || expected.iter().any(|node| node == name)
                || state.pulse(name).silent
        };
        let views =
            self.deployments.iter().map(|(key, found)| (key.clone(), found.map(|reading| reading.view(is_victim))));
        self.facts.deployments = views.collect();
    }

    pub fn take(&mut self, answer: Answer) {
        let need = match answer {
            Answer::Deployment(key, found) => {
                // One failed refresh does not undo what is known.
                if !matches!(found, Lookup::Failed) || !self.deployments.contains_key(&key) {
                    self.deployments.insert(key.clone(), found);
                }
                Need::Deployment(key)
            }
            Answer::Claim(key, found) => {
                self.facts.single_writer.insert(key.clone(), found);
                Need::Claim(key)
            }
            Answer::VolumesDetached(detached) => {
                self.volumes_detached = detached;
                Need::Volumes
            }
            Answer::FreshPods(_) => Need::FreshPods,
        };
        self.asked.insert(need, Some(Instant::now()));
    }

    pub fn pursue(&mut self, tasks: &Tasks, node: &str, needs: &BTreeSet<Need>, pods: &[PodView]) {
        for need in needs {
            let refresh_after = Duration::from_millis(match need {
                Need::Deployment(key)
                    if pods.iter().any(|pod| pod.detached_at.is_some() && pod.deployment().as_ref() == Some(key)) =>
                {
                    500
                }
                Need::Deployment(_) | Need::Claim(_) => 5000,
                Need::Volumes => 1500,
                Need::FreshPods => 500,
                _ => continue,
            });
            if self.asked.get(need).is_some_and(|answered| answered.is_none_or(|at| at.elapsed() < refresh_after)) {
                continue;
            }
            self.asked.insert(need.clone(), None);
            let (term, need, node) = (tasks.term.clone(), need.clone(), node.to_owned());
            let staying: Vec<_> = pods
                .iter()
                .filter(|pod| need == Need::Volumes && !pod.finished)
                .flat_map(PodView::claim_keys)
                .collect();
            tasks.spawn(async move { Input::Answer(ask(&term, need, &node, &staying).await) });
        }
    }
}

async fn ask(term: &Term, need: Need, node: &str, staying: &[Key]) -> Answer {
    let (kube, gate) = (&term.kube, &term.gate);
    match need {
        Need::Deployment(key) => {
            let found = tokio::time::timeout(PATIENCE, term.deployment(&key)).await;
            Answer::Deployment(key, found.unwrap_or(Lookup::Failed))
        }
        Need::Claim(key) => {
            let found =
                tokio::time::timeout(PATIENCE, gate.run(Class::Read, lookups::is_single_writer(kube, &key))).await;
            Answer::Claim(key, found.map_or(Lookup::Failed, lookup))
        }
        Need::Volumes => Answer::VolumesDetached(
            gate.run(Class::Read, lookups::volumes_detached(kube, node, staying)).await.unwrap_or(false),
        ),
        _ => {
            let leaving = |pod: Pod| pod.leaving().map(|pod| pod.uid);
            Answer::FreshPods(gate.run(Class::Pod, kube.list(&kube.all(), release::on_node(node), leaving)).await.ok())
        }
    }
}
