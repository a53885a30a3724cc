//! Keeps the published copy of the policy up to date. The commands go by that copy, and so does a replica whose own
//! file is bad.

use std::time::Duration;

use crate::{execute::Executor, store::leases, telemetry::health::Health};

const RETRY_AFTER: Duration = Duration::from_secs(5);
const ADOPT_EVERY: Duration = Duration::from_secs(1);

/// The leader publishes its file on a Lease of its own. On the leader's Lease, it would be stored again every second.
pub async fn publish(Executor { kube, config, policy, .. }: &Executor, health: &Health) {
    health.report.lock().has_published_policy = false;
    while let Err(failure) = policy.adopt_published(kube, config).await {
        health.complain("policy", format!("cannot read the last good policy: {failure}"));
        tokio::time::sleep(RETRY_AFTER).await;
    }
    // Only a leader writes Events, so a problem that this replica found as a standby is announced once more.
    policy.latest.send_if_modified(|latest| latest.problem.is_some());
    let mut changes = policy.latest.subscribe();
    loop {
        health.report.lock().has_published_policy = false;
        let file = changes.borrow_and_update().file.clone();
        if let Some(file) = file {
            if let Err(failure) = leases::publish_policy(kube, &config.namespace, config.dry_run, &file).await {
                health.complain("policy", format!("cannot publish the policy: {failure}"));
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            health.report.lock().has_published_policy = true;
        }
        let _ = changes.changed().await;
    }
}

/// Has a standby whose file is bad keep up with the leader, so that its first plan as leader is by the right policy.
pub async fn follow_published(Executor { kube, config, policy, leadership, .. }: &Executor) {
    loop {
        tokio::time::sleep(ADOPT_EVERY).await;
        if !leadership.holds() {
            let _tried_again_soon = policy.adopt_published(kube, config).await;
        }
    }
}
