//! The policy as it changes while a replica runs, and the copy that the leader publishes. The commands go by that
//! copy, and so does a replica whose own file is bad.

use std::{sync::Arc, time::Duration};

use lifeboat_core::policy::Policy;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    config::Config,
    kube::{Failure, Kube, Leadership},
    store::leases,
    telemetry::health::Reports,
};

const RETRY_AFTER: Duration = Duration::from_secs(5);
const ADOPT_EVERY: Duration = Duration::from_secs(1);

pub struct LivePolicy {
    pub offered: watch::Sender<Offer>,
    /// Says which labels and conditions of a Node are kept. During a reload, it reads those of both policies.
    for_nodes: Mutex<Arc<Policy>>,
}

#[derive(Clone)]
pub struct Offer {
    /// The last good policy, and the file that it came from, if that is known.
    pub policy: Arc<Policy>,
    pub file: Option<Arc<[u8]>>,
    /// What is wrong with the file as it is now.
    pub problem: Option<String>,
}

impl LivePolicy {
    pub fn new(policy: &Policy) -> Self {
        let policy = Arc::new(policy.clone());
        Self {
            for_nodes: Mutex::new(policy.clone()),
            offered: watch::Sender::new(Offer { policy, file: None, problem: None }),
        }
    }

    pub fn for_nodes(&self) -> Arc<Policy> {
        self.for_nodes.lock().clone()
    }

    pub fn widen_to(&self, next: &Policy) {
        let (mut both, earlier) = (next.clone(), self.for_nodes());
        both.rules.extend(earlier.rules.iter().cloned());
        both.unhealthy_conditions.extend(earlier.unhealthy_conditions.iter().cloned());
        both.unhealthy_reasons.extend(earlier.unhealthy_reasons.iter().cloned());
        both.health_presets.extend(&earlier.health_presets);
        self.narrow_to(Arc::new(both));
    }

    pub fn narrow_to(&self, policy: Arc<Policy>) {
        *self.for_nodes.lock() = policy;
    }

    /// Keeps the file on a Lease of its own. On the leader's Lease, it would be stored again every second.
    pub async fn publish(&self, kube: &Kube, config: &Config, reports: &Reports) {
        reports.profile.lock().has_published_policy = false;
        while let Err(failure) = self.adopt_published(kube, config).await {
            reports.complain("policy", format!("cannot read the last good policy: {failure}"));
            tokio::time::sleep(RETRY_AFTER).await;
        }
        // Only a leader writes Events, so a problem that was found earlier is offered once more.
        self.offered.send_if_modified(|offer| offer.problem.is_some());
        let mut offers = self.offered.subscribe();
        loop {
            reports.profile.lock().has_published_policy = false;
            let file = offers.borrow_and_update().file.clone();
            if let Some(file) = file {
                if let Err(failure) = leases::publish_policy(kube, &config.namespace, config.dry_run, &file).await {
                    reports.complain("policy", format!("cannot publish the policy: {failure}"));
                    tokio::time::sleep(RETRY_AFTER).await;
                    continue;
                }
                reports.profile.lock().has_published_policy = true;
            }
            let _ = offers.changed().await;
        }
    }

    /// Has a standby whose file is bad keep up with the leader, so that its first plan as leader is by the right policy.
    pub async fn follow_published(&self, kube: &Kube, config: &Config, leadership: &Leadership) {
        loop {
            tokio::time::sleep(ADOPT_EVERY).await;
            if !leadership.holds() {
                let _tried_again_soon = self.adopt_published(kube, config).await;
            }
        }
    }

    /// While this replica's file is bad, the published policy is the last good one. The leader may have taken a change
    /// that this replica never saw, since each kubelet updates a mounted file in its own time.
    async fn adopt_published(&self, kube: &Kube, config: &Config) -> Result<(), Failure> {
        if self.offered.borrow().problem.is_none() {
            return Ok(());
        }
        let Some(file) = leases::last_good_policy(kube, &config.namespace, config.dry_run).await? else {
            return Ok(());
        };
        if self.offered.borrow().file.as_deref() == Some(&file[..]) {
            return Ok(());
        }
        // One that a newer version has published may be beyond this one.
        let Ok(policy) = Policy::read(&file[..]) else { return Ok(()) };
        self.offered.send_if_modified(|offer| {
            let is_still_bad = offer.problem.is_some();
            if is_still_bad {
                offer.policy = Arc::new(policy);
                offer.file = Some(file.into());
            }
            is_still_bad
        });
        Ok(())
    }
}
