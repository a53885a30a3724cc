//! A notification for the webhook, and the rules for trying it again. The binary renders and posts it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use backon::Retryable;
use lifeboat_core::model::status::Status;
use lifeboat_engine::Occasion;

/// The pauses between the tries of a notification that fails.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];
/// A notification that has queued this long is not tried again, so that an outage leaves no long tail of old news.
const STALE_AFTER: Duration = Duration::from_secs(300);
/// How long one notification may wait in all for a webhook that answers with `Retry-After`.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// A notification that concerns the whole cluster has an empty `node` and `record`.
#[derive(Clone, Debug)]
pub struct Notification {
    pub occasion: Occasion,
    pub node: String,
    pub record: String,
    pub text: String,
    pub status: Status,
}

/// Takes a notification without waiting, and returns false if it had to drop it.
pub type Outlet = Arc<dyn Fn(Notification) -> bool + Send + Sync>;

/// Why one try to post a notification failed.
pub enum PostError {
    /// Another try would fail in the same way.
    Permanent(anyhow::Error),
    Temporary(anyhow::Error),
    /// The webhook has asked for a pause of this length.
    RetryAfter(Duration, anyhow::Error),
}

/// Calls `post` until it succeeds or is not worth another try, and then returns its last error.
pub async fn post_with_retries<F>(queued_at: Instant, post: impl FnMut() -> F) -> anyhow::Result<()>
where
    F: Future<Output = Result<(), PostError>>,
{
    // backon would use up one of its own pauses for each `Retry-After`, so it is given none.
    let mut retries = Retries::new(queued_at, Instant::now());
    let result =
        post.retry(std::iter::empty()).adjust(move |error, _| retries.pause_after(error, Instant::now())).await;
    result
        .map_err(|(PostError::Permanent(error) | PostError::Temporary(error) | PostError::RetryAfter(_, error))| error)
}

struct Retries {
    stale_at: Instant,
    wait_until: Instant,
    pauses: std::slice::Iter<'static, Duration>,
}

impl Retries {
    fn new(queued_at: Instant, now: Instant) -> Self {
        Self { stale_at: queued_at + STALE_AFTER, wait_until: now + LONGEST_WAIT, pauses: PAUSES.iter() }
    }

    /// `None` if the notification is to be given up.
    fn pause_after(&mut self, error: &PostError, now: Instant) -> Option<Duration> {
        match error {
            PostError::Permanent(_) => None,
            PostError::RetryAfter(wait, _) if *wait <= self.wait_until.saturating_duration_since(now) => Some(*wait),
            PostError::RetryAfter(..) | PostError::Temporary(_) => {
                self.pauses.next().copied().filter(|_| now < self.stale_at)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    /// The pauses in seconds after these errors, for a notification that had queued for so many seconds.
    fn pauses<const N: usize>(queued_for: u64, errors: [PostError; N]) -> [Option<u64>; N] {
        let queued_at = Instant::now();
        let mut now = queued_at + Duration::from_secs(queued_for);
        let mut retries = Retries::new(queued_at, now);
        errors.map(|error| {
            let pause = retries.pause_after(&error, now)?;
            now += pause;
            Some(pause.as_secs())
        })
    }

    fn temporary() -> PostError {
        PostError::Temporary(anyhow!("500"))
    }

    fn retry_after(seconds: u64) -> PostError {
        PostError::RetryAfter(Duration::from_secs(seconds), anyhow!("429"))
    }

    #[test]
    fn a_pause_that_the_webhook_asks_for_uses_up_none_of_the_four_tries() {
        let errors = [retry_after(7), temporary(), retry_after(7), temporary(), temporary(), temporary()];
        assert_eq!(pauses(0, errors), [Some(7), Some(1), Some(7), Some(4), Some(15), None]);
    }

    #[test]
    fn a_notification_waits_for_ten_minutes_at_most() {
        assert_eq!(pauses(0, [retry_after(400), retry_after(200), retry_after(1)]), [Some(400), Some(200), None]);
    }

    #[test]
    fn a_stale_or_refused_notification_gets_one_try() {
        assert_eq!(pauses(300, [temporary()]), [None]);
        assert_eq!(pauses(0, [PostError::Permanent(anyhow!("400"))]), [None]);
    }
}
