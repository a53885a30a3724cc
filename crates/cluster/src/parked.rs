//! Notices for machines that have no Node, kept for a while in case one is just registering.

use std::collections::VecDeque;

use lifeboat_core::time::{SignedDuration, Timestamp, secs};
use lifeboat_provider::message::Signal;

/// Longer than a machine takes from launch to registration.
const KEEP_FOR: SignedDuration = secs(600);
/// About 2 MiB.
const MOST: usize = 4096;

#[derive(Default)]
pub struct Parked(VecDeque<(Timestamp, Signal)>);

impl Parked {
    pub fn park(&mut self, signal: Signal, since: Timestamp) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((since, signal));
    }

    /// Takes out the signals whose Node has appeared, and drops the old ones.
    pub fn claim(&mut self, now: Timestamp, has_node: impl Fn(&Signal) -> bool) -> Vec<(Timestamp, Signal)> {
        let mut claimed = Vec::new();
        self.0.retain(|parked @ (since, signal)| {
            let (recent, found) = (now.duration_since(*since) < KEEP_FOR, has_node(signal));
            claimed.extend((recent && found).then(|| parked.clone()));
            recent && !found
        });
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        claimed
    }
}
