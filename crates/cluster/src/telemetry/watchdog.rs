//! Notices when a work loop stops turning.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Every loop turns at least once a second, and no call in one takes over 30 s.
const STALLED_AFTER: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Watchdog(Mutex<HashMap<&'static str, Instant>>);

/// A loop that is expected to turn until this is dropped.
pub struct Watched<'a>(&'a Watchdog, &'static str);

impl Watchdog {
    pub fn watch(&self, name: &'static str) -> Watched<'_> {
        let watched = Watched(self, name);
        watched.turn();
        watched
    }

    pub fn stalled(&self, now: Instant) -> Option<&'static str> {
        self.0.lock().iter().find(|(_, turned)| now.duration_since(**turned) > STALLED_AFTER).map(|(name, _)| *name)
    }
}

impl Watched<'_> {
    pub fn turn(&self) {
        self.0.0.lock().insert(self.1, Instant::now());
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        // A loop that panicked stays on the list, and so fails the health check.
        if !std::thread::panicking() {
            self.0.0.lock().remove(self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_stalled_only_while_it_is_meant_to_turn() {
        let watchdog = Watchdog::default();
        let watched = watchdog.watch("engine");
        let later = Instant::now() + STALLED_AFTER * 2;
        assert_eq!(watchdog.stalled(Instant::now()), None);
        assert_eq!(watchdog.stalled(later), Some("engine"));
        drop(watched);
        assert_eq!(watchdog.stalled(later), None);
    }
}
