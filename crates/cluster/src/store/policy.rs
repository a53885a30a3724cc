//! The policy as it changes while a replica runs. It comes from the replica's file or, while that is bad, from the copy
//! that the leader has published.

use std::sync::Arc;

use lifeboat_core::{
    model::{labels::Labels, node::NodeView},
    policy::Policy,
};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::leases;
use crate::{
    config::Config,
    kube::{Failure, Kube},
    objects::Node,
};

pub struct LivePolicy {
    pub latest: watch::Sender<LatestPolicy>,
    /// Says which labels and conditions of a Node are kept. During a reload, it reads those of both policies.
    for_nodes: Mutex<Arc<Policy>>,
    agent_labels: Option<Labels>,
}

#[derive(Clone)]
pub struct LatestPolicy {
    /// The last good policy, and the file that it came from, if that is known.
    pub policy: Arc<Policy>,
    pub file: Option<Arc<[u8]>>,
    /// What is wrong with the file as it is now.
    pub problem: Option<String>,
}

impl LivePolicy {
    pub fn new(config: &Config) -> Self {
        let policy = Arc::new(config.policy.clone());
        Self {
            agent_labels: config.agent_labels.clone(),
            for_nodes: Mutex::new(policy.clone()),
            latest: watch::Sender::new(LatestPolicy { policy, file: None, problem: None }),
        }
    }

    pub fn for_nodes(&self) -> Arc<Policy> {
        self.for_nodes.lock().clone()
    }

    /// A Node as the engine is given it.
    pub fn view_of(&self, node: Node) -> NodeView {
        node.into_view_among_agents(&self.for_nodes(), self.agent_labels.as_ref())
    }

    /// From now on, a Node keeps the labels and conditions that either `next` or the present policy reads.
    pub fn widen_to(&self, next: &Policy) {
        let (mut both, earlier) = (next.clone(), self.for_nodes());
        both.rules.extend(earlier.rules.iter().cloned());
        both.unhealthy_conditions.extend(earlier.unhealthy_conditions.iter().cloned());
        both.health_presets.extend(&earlier.health_presets);
        self.narrow_to(Arc::new(both));
    }

    /// From now on, a Node keeps only what `policy` reads.
    pub fn narrow_to(&self, policy: Arc<Policy>) {
        *self.for_nodes.lock() = policy;
    }

    /// While this replica's file is bad, the published policy is the last good one. The leader may have taken a change
    /// that this replica never saw, since each kubelet updates a mounted file in its own time.
    pub async fn adopt_published(&self, kube: &Kube, config: &Config) -> Result<(), Failure> {
        if self.latest.borrow().problem.is_none() {
            return Ok(());
        }
        let Some(file) = leases::last_good_policy(kube, &config.namespace, config.dry_run).await? else {
            return Ok(());
        };
        if self.latest.borrow().file.as_deref() == Some(&file[..]) {
            return Ok(());
        }
        // A newer version of Lifeboat may have published a policy that this version cannot read.
        let Ok(policy) = Policy::read(&file[..]) else { return Ok(()) };
        self.latest.send_if_modified(|latest| {
            let is_still_bad = latest.problem.is_some();
            if is_still_bad {
                latest.policy = Arc::new(policy);
                latest.file = Some(file.into());
            }
            is_still_bad
        });
        Ok(())
    }
}
