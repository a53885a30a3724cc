//! Google's clock, from the `Date` header of the replies of Pub/Sub and Compute Engine.
//!
//! Neither of Google's clients shows the headers of a reply that succeeds. So the dates come from Pub/Sub's probe and,
//! where that gives none, from a request to Compute Engine's endpoint that is made only for its date.

use std::time::{Duration, Instant};

use lifeboat_core::util::time::{SignedDuration, secs};
use lifeboat_provider::{clock::CloudClock, http};
use reqwest::{Client, redirect};
use tokio::sync::Mutex;

/// How long a message or a reading may be held up for the sake of a date.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// Even a poor clock drifts by far less than a second in this time.
const DATE_LASTS: SignedDuration = secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub static CLOCK: CloudClock = CloudClock::new();

/// Asks an endpoint for its date. The request has no credentials and uses no quota, and any status will do.
pub struct DateReader {
    client: Client,
    endpoint: String,
    asked_at: Mutex<Option<Instant>>,
}

impl DateReader {
    pub fn new(endpoint: &str) -> anyhow::Result<Self> {
        let client = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).pool_max_idle_per_host(0);
        Ok(Self { client: client.build()?, endpoint: endpoint.to_owned(), asked_at: Mutex::default() })
    }

    /// Returns at once if [`CLOCK`] has a recent date. Callers that come together wait for one request.
    pub async fn refresh(&self) {
        let mut asked_at = self.asked_at.lock().await;
        let is_known = CLOCK.latest().is_some_and(|reply| reply.age() < DATE_LASTS);
        if is_known || asked_at.is_some_and(|at| at.elapsed() < RETRY_AFTER) {
            return;
        }
        let sent = *asked_at.insert(Instant::now());
        match self.client.head(&self.endpoint).send().await {
            Ok(response) => CLOCK.note(http::date(&response), sent),
            Err(error) => tracing::debug!(error = %http::failed(error), "cannot read Compute Engine's clock"),
        }
    }
}
