//! What the feeds have seen that the election and the readiness probe need. They must not wait for the engine.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::objects::Lease;

const FEEDS: usize = 5;

#[derive(Default)]
pub struct ElectionInputs {
    synced: watch::Sender<HashSet<&'static str>>,
    pub leader_lease: watch::Sender<Option<Lease>>,
    pub standby_lease: Mutex<Option<Lease>>,
    /// The Leases of the other live controllers, by namespace. A dry run sees that of its own namespace too.
    pub live_leases: Mutex<HashMap<String, Lease>>,
    /// The nodes that Lifeboat has cordoned.
    pub draining: Mutex<HashSet<String>>,
}

impl ElectionInputs {
    pub fn mark_synced(&self, feed: &'static str) {
        self.synced.send_if_modified(|synced| synced.insert(feed));
    }

    pub fn is_synced(&self) -> bool {
        self.synced.borrow().len() == FEEDS
    }

    pub async fn synced(&self) {
        let _ = self.synced.subscribe().wait_for(|synced| synced.len() == FEEDS).await;
    }
}
