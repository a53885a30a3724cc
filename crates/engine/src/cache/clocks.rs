//! How far each cloud's clock is ahead of Lifeboat's. A cloud states deadlines on its own clock, so the engine moves
//! every time that it gets from a provider by this much.

use std::collections::BTreeMap;

use lifeboat_core::util::time::{SignedDuration, secs};

/// Replies give their time in whole seconds, so two estimates of one clock can differ by this much.
const NOISE: SignedDuration = secs(3);

#[derive(Default)]
pub struct Clocks(BTreeMap<&'static str, SignedDuration>);

impl Clocks {
    /// A cloud's queue and its power readings share a clock. They get the very same offset, since a warning and the
    /// start of its machine may be only a second apart, and must stay in their order.
    pub fn set(&mut self, provider: &'static str, ahead_by: SignedDuration) {
        let same_clock = self.0.values().copied().find(|known| (*known - ahead_by).abs() <= NOISE);
        self.0.insert(provider, same_clock.unwrap_or(secs(ahead_by.as_secs_f64().round() as i64)));
    }

    pub fn ahead_by(&self, provider: &str) -> SignedDuration {
        self.0.get(provider).copied().unwrap_or_default()
    }
}
