//! Google Cloud for Lifeboat: audit-log entries from Pub/Sub, and power from Compute Engine.

mod compute;
pub mod decode;
mod pubsub;

pub use compute::Compute;
use google_cloud_auth::credentials::{self, Credentials, anonymous};
pub use pubsub::{Subscription, publish};

/// Default credentials, which cover Workload Identity. A token is never sent in the clear.
fn credentials_for(endpoint: &str) -> anyhow::Result<Credentials> {
    if endpoint.starts_with("https://") {
        return credentials::Builder::default()
            .build()
            .map_err(|error| anyhow::anyhow!("no Google credentials: {error}"));
    }
    Ok(anonymous::Builder::new().build())
}
