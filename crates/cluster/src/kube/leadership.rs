//! Until when this replica may act. It is checked before every write, so that a process that was paused sends nothing
//! stale.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn holds(&self) -> bool {
        self.until().is_some()
    }

    /// `None` once that time has passed.
    pub fn until(&self) -> Option<Instant> {
        self.0.lock().filter(|until| Instant::now() < *until)
    }

    pub fn set(&self, until: Option<Instant>) {
        *self.0.lock() = until;
    }
}
