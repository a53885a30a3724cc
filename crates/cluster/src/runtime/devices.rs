//! Runs a power provider's own work, and publishes what it knows of its devices for `lifeboat doctor`.

use std::{sync::Arc, time::Duration};

use lifeboat_api::names;
use lifeboat_provider::Power;
use serde_json::json;

use crate::{execute::Executor, store::leases, telemetry::health::Health};

const PUBLISH_EVERY: Duration = Duration::from_secs(2);
/// An object's annotations may have 256 KiB together, and the bindings must always fit beside this.
const MOST_BYTES: usize = 120 * 1024;

pub async fn run(power: Arc<dyn Power>, executor: Arc<Executor>, health: Arc<Health>) {
    tokio::join!(power.run(), publish(&*power, &executor, &health));
}

async fn publish(power: &dyn Power, Executor { kube, config, .. }: &Executor, health: &Health) {
    let (lease, mut published) = (config.machines_lease_name(), String::new());
    while let Some(mut inventory) = power.inventory() {
        health.report.lock().has_devices = true;
        if let Some(problem) = &inventory.problem {
            health.complain("inventory", format!("the last good inventory, if there is one, still applies: {problem}"));
        }
        // If not all devices fit, those with a problem are kept first.
        inventory.devices.sort_by_key(|device| device.problem.is_none());
        let (total, mut bytes) = (inventory.devices.len(), 0);
        inventory.devices.retain(|device| {
            bytes += json!(device).to_string().len() + 1;
            bytes <= MOST_BYTES
        });
        inventory.left_out = total - inventory.devices.len();
        let text = json!(inventory).to_string();
        if text != published {
            match leases::annotate(kube, (&config.namespace, &lease), names::DEVICES, json!(text)).await {
                Ok(()) => published = text,
                Err(failure) => {
                    health.complain("inventory", format!("cannot publish the BMCs for `lifeboat doctor`: {failure}"))
                }
            }
        }
        tokio::time::sleep(PUBLISH_EVERY).await;
    }
}
