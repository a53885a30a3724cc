//! Takes one eviction through the guard: it asks the engine, and makes the requests that the engine wants.

use std::time::Duration;

use lifeboat_core::guard::Eviction;
use lifeboat_engine::{Review, ReviewStep};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::handle::{DriverCommand, Handle};
use crate::{execute::Executor, telemetry::Telemetry};

/// The API server gives the guard 2 s.
const TIME_LIMIT: Duration = Duration::from_millis(1500);
/// Evictions are rare, so a connection may have died while it was idle. That would let this one through.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(500);

/// The message with which the eviction is refused, or `None` if it is allowed.
pub async fn review(eviction: Eviction, engine: &Handle, executor: &Executor, telemetry: &Telemetry) -> Option<String> {
    let (pod, user) = (format!("{}/{}", eviction.namespace, eviction.name), eviction.user.clone());
    let (began, review) = (Instant::now(), Review::new(eviction));
    let second_try = async {
        sleep(SECOND_TRY_AFTER).await;
        executor.guard_kube.reconnect_if_older_than(began);
        step(review.clone(), engine, executor).await
    };
    let either = async {
        tokio::select! {
            first = step(review.clone(), engine, executor) => first,
            second = second_try => second,
        }
    };
    let step = timeout(TIME_LIMIT, either).await;
    let (answer, refusal) = match step.ok().flatten() {
        Some(ReviewStep::Hold(message)) => ("held", Some(message)),
        Some(ReviewStep::Allow(why)) => {
            tracing::debug!(?pod, ?user, "the guard allowed an eviction, because {why}");
            ("allowed", None)
        }
        Some(ReviewStep::Doubt | ReviewStep::Ask(_)) | None => {
            telemetry.health.complain("guard", "an eviction was allowed unjudged: a request failed, or took too long");
            ("unjudged", None)
        }
    };
    telemetry.metrics.guard_review(answer);
    refusal
}

async fn step(review: Review, engine: &Handle, executor: &Executor) -> Option<ReviewStep> {
    let mut review = Box::new(review);
    loop {
        let (answer, answered) = oneshot::channel();
        engine.send(DriverCommand::Review(review, answer)).await;
        let (returned, step) = answered.await.ok()?;
        review = returned;
        let ReviewStep::Ask(request) = step else { return Some(step) };
        let result = executor.execute_for_review(&request).await;
        if let Err(fault) = &result {
            tracing::debug!(problem = fault.message, "a request of the guard's failed");
        }
        review.answered(&request, result);
    }
}
