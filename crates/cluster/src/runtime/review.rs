//! Takes one eviction through the guard: it asks the engine, and makes the requests that the engine wants.

use std::time::Duration;

use lifeboat_core::{guard::Eviction, model::reads::Read};
use lifeboat_engine::{About, EventReason, Request, Review, ReviewStep, Severity};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    handle::{DriverCommand, Handle},
    recent_reads::RecentReads,
};
use crate::{kube::Kube, telemetry::Telemetry};

/// The API server gives the guard 2 s.
const TIME_LIMIT: Duration = Duration::from_millis(1500);
/// A drain's evictions come within moments of each other, and share an answer that is this fresh.
const SHARED_FOR: Duration = Duration::from_millis(300);

/// What the API server is told.
#[derive(Clone, Debug, PartialEq)]
pub enum GuardAnswer {
    Allow,
    /// With the message for the caller.
    Refuse(String),
    /// The eviction becomes a dry run, so that its caller sees it succeed.
    DryRun,
    /// With the message for the caller.
    NotFound(String),
}

pub struct Reviews<'a> {
    pub engine: &'a Handle,

    pub reads: &'a RecentReads,
    pub telemetry: &'a Telemetry,
}

impl Reviews<'_> {
    pub async fn answer(&self, eviction: Eviction) -> GuardAnswer {
        let (pod, user) = (format!("{}/{}", eviction.namespace, eviction.name), eviction.user.clone());
        let (counted_as, answer) = match self.last_step(Box::new(Review::new(eviction))).await {
            Some(ReviewStep::Hold(message)) => ("held", GuardAnswer::Refuse(message)),
            Some(ReviewStep::Promise) => ("held", GuardAnswer::DryRun),
            Some(ReviewStep::Gone(message)) => ("held", GuardAnswer::NotFound(message)),
            Some(ReviewStep::Delay(message)) => ("delayed", GuardAnswer::Refuse(message)),
            Some(ReviewStep::Allow(why)) => {
                tracing::debug!(?pod, ?user, "the guard allowed an eviction, because {why}");
                ("allowed", GuardAnswer::Allow)
            }
            Some(ReviewStep::Doubt(about, why)) => ("unjudged", self.let_through(&pod, &user, about, why)),
            Some(ReviewStep::Ask(_)) | None => ("unjudged", self.let_through(&pod, &user, None, "it is shutting down")),
        };
        self.telemetry.metrics.guard_review(counted_as);
        answer
    }

    async fn last_step(&self, mut review: Box<Review>) -> Option<ReviewStep> {
        let began = Instant::now();
        let fresh_since = began.checked_sub(SHARED_FOR).unwrap_or(began);
        loop {
            let (answer, answered) = oneshot::channel();
            self.engine.send(DriverCommand::Review(review, answer)).await;
            let (returned, step) = answered.await.ok()?;
            review = returned;
            if let Some(event) = review.take_warning() {
                self.write(event);
            }
            let ReviewStep::Ask(request) = step else { return Some(step) };
            let read = if let Request::Read(read) = &*request { Some(read) } else { None };
            // A Node is read only to be sure of what the watch says.
            let may_be_old = read.filter(|read| review.takes_old_answers() && !matches!(read, Read::Node(_)));
            if let Some((read, value)) = may_be_old.and_then(|it| Some((it, self.reads.older_than(it, fresh_since)?))) {
                review.answered_earlier(read, value);
                continue;
            }
            let result = async {
                match read {
                    Some(read) => self.reads.read(read, fresh_since).await,
                    None => self.reads.client.send_to_the_end(&request).await,
                }
            };
            match timeout_at(began + TIME_LIMIT, result).await {
                Ok(result) => {
                    if let Err(fault) = &result {
                        tracing::debug!(problem = fault.message, "a request of the guard's failed");
                    }
                    review.answered(&request, result);
                }
                Err(_) => review.run_out_of_time(),
            }
        }
    }

    /// Says which pod passed unjudged, since nothing else would explain its downtime.
    fn let_through(&self, pod: &str, user: &str, about: Option<About>, why: &str) -> GuardAnswer {
        tracing::warn!(?pod, ?user, "the guard let an eviction through unjudged, because {why}");
        if let Some(about) = about {
            let message = format!("the guard let {user} evict this pod without judging the eviction, because {why}");
            let (severity, reason) = (Severity::Warning, EventReason::EvictionNotJudged);
            self.write(Request::Event { about, severity, reason, message, at: Kube::now() });
        }
        GuardAnswer::Allow
    }

    /// The answer does not wait for the Event.
    fn write(&self, event: Request) {
        let client = self.reads.client.clone();
        tokio::spawn(async move { client.send(&event).await });
    }
}
