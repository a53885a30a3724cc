//! Works out for the engine how far each provider's clock is ahead of Lifeboat's.

use std::collections::BTreeMap;

use lifeboat_core::util::{clock::Offset, time::Timestamp};
use lifeboat_engine::Input;

use crate::config::Providers;

/// By the provider's name.
#[derive(Default)]
pub struct ProviderClocks(BTreeMap<&'static str, Offset>);

impl ProviderClocks {
    /// The offsets that have changed since the last call. A provider notes a reply's date before it passes on what the
    /// reply held, so this covers every message and reading that the caller has received by now.
    pub fn changes(&mut self, providers: &Providers, now: Timestamp) -> Vec<Input> {
        let sources = providers.sources.iter().map(|source| (source.name(), source.latest_reply()));
        let witnesses = providers.power.iter().map(|power| (power.name(), power.latest_reply()));
        let mut changes = Vec::new();
        for (name, reply) in sources.chain(witnesses) {
            let Some(reply) = reply else { continue };
            let offset = self.0.entry(name).or_default();
            let before = offset.ahead_by();
            // An old reply is looked at again, since Lifeboat's own clock may have been adjusted since.
            offset.observe(reply.exchange(now));
            if offset.ahead_by() != before {
                let ahead_by_seconds = offset.ahead_by().as_secs();
                tracing::info!(provider = name, ahead_by_seconds, "adjusted to the cloud's clock");
                changes.push(Input::Clock(name, offset.ahead_by()));
            }
        }
        changes
    }
}
