//! Lifeboat's wall clock, which is the API server's. So every replica and every command tells the same time, and it is
//! the time of the stamps that the API server puts on objects.

use std::{sync::LazyLock, time::Instant};

use http::{HeaderMap, header::DATE};
use lifeboat_core::util::{
    clock::Offset,
    time::{Shift, SignedDuration, Timestamp, secs},
};
use lifeboat_provider::clock::DatedReply;
use parking_lot::Mutex;

/// The API servers of one cluster may disagree. A leader hears from one of them each second, and stays with that one.
const PATIENCE: SignedDuration = secs(5);

static OFFSET: Mutex<Offset> = Mutex::new(Offset::with_patience(PATIENCE));

pub fn now() -> Timestamp {
    local_time().plus(OFFSET.lock().ahead_by())
}

/// Takes note of a reply of the API server that has just come.
pub fn note(headers: &HeaderMap, sent: Instant) {
    let Some(reply) = DatedReply::new(headers.get(DATE).and_then(|date| date.to_str().ok()), sent) else { return };
    let mut offset = OFFSET.lock();
    let before = offset.ahead_by();
    offset.observe(reply.exchange(local_time()));
    if offset.ahead_by() != before {
        let ahead_by_seconds = offset.ahead_by().as_secs();
        tracing::info!(ahead_by_seconds, "adjusted to the API server's clock");
    }
}

/// The system's time when it was first read, plus the time since. If someone sets the system's clock forward, it must
/// not look as if a deadline had come, even for the moment until the next reply.
fn local_time() -> Timestamp {
    static FIRST: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (Timestamp::now(), Instant::now()));
    let (time, instant) = *FIRST;
    time.saturating_add(instant.elapsed()).unwrap_or(time)
}
