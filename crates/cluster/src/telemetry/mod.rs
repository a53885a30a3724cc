//! What a replica tells people: log lines, metrics, notifications and its own health. This file turns each of the
//! engine's announcements into those.
//!
//! It may import `config`, `kube`, `objects` and `store`.

pub(crate) mod health;
pub mod metrics;
pub mod notification;
pub(crate) mod watchdog;

use std::sync::Arc;

use lifeboat_core::{
    model::{notice::Cause, pod_entry::PodEntry},
    util::{text, time::Timestamp},
};
use lifeboat_engine::{Announcement, EventReason, Handling, Occasion};
use lifeboat_provider::message::Target;

use self::{
    health::Health,
    metrics::Metrics,
    notification::{Notification, Outlet},
};
use crate::kube::{Failure, MISSING_CRD};

#[derive(Clone)]
pub(crate) struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    pub notifications: Option<Outlet>,
}

impl Telemetry {
    /// Counts the failures of the leader's calls. A missing permission is logged too, since only a person can grant it.
    pub fn on_call_failure(&self) -> impl Fn(&Failure) + Send + Sync + use<> {
        let Self { metrics, health, .. } = self.clone();
        move |failure| {
            metrics.api_error(failure);
            if failure.is_forbidden_by_rbac() {
                health.complain("rbac", failure);
            }
        }
    }

    /// Counts and logs the failures of a watch.
    pub fn on_watch_failure(&self) -> impl Fn(&str, Failure) + Send + use<> {
        let Self { metrics, health, .. } = self.clone();
        move |resource, failure| {
            metrics.api_error(&failure);
            match failure.code() {
                Some(410) => tracing::debug!(resource, "the watch expired; listing again"),
                Some(404) if resource == "nodedrains" => health.complain("watch", MISSING_CRD),
                _ => health.complain("watch", failure),
            }
        }
    }

    pub fn announce(&self, announcement: Announcement) {
        let Self { metrics, health, .. } = self;
        match announcement {
            Announcement::Node { node, reason: EventReason::WitnessDistrusted, message, .. } => {
                tracing::warn!(node, "{message}");
            }
            Announcement::Node { node, record, reason, message } => {
                tracing::info!(node, record, event = %reason, "{message}");
            }
            Announcement::Handled { source, handling, node, subject, why } => {
                metrics.notice(&source, handling, subject.as_ref().map(|(.., issued)| *issued));
                log_handling(&source, handling, node, subject, why.map(|why| text::line(&why, 400)));
            }
            Announcement::Raised { source, at } => metrics.notice(&source, Handling::Recorded, Some(at)),
            Announcement::PodOutcome { node, pod, is_counted } => self.pod_outcome(&node, &pod, is_counted),
            Announcement::Harmed { kind, namespace, workload, message } => {
                metrics.harm(kind, &namespace, &workload);
                tracing::warn!(namespace, workload, harm = <&str>::from(kind), "{}", text::line(&message, 1024));
            }
            Announcement::Downtime { namespace, workload, length } => metrics.downtime(&namespace, &workload, length),
            Announcement::OutageAvoided => _ = metrics.outages_avoided.inc(),
            Announcement::FirstEviction(after) => metrics.first_eviction(after),
            Announcement::Drained(cause, took) => metrics.drained(cause, took),
            Announcement::BudgetOverridden => _ = metrics.overrides.inc(),
            Announcement::GaveUp => _ = metrics.given_up.inc(),
            Announcement::Repair => _ = metrics.repairs.inc(),
            Announcement::GuardEnded { pod, was_replaced, message } => {
                if let Some(was_replaced) = was_replaced {
                    metrics.guard_attempt(was_replaced);
                }
                tracing::info!(pod, "{}", text::line(&message, 1024));
            }
            Announcement::Milestone { occasion, node, record, text, status } => {
                let text = text::line(&text, 2000);
                if matches!(occasion, Occasion::Paused | Occasion::Resumed) {
                    tracing::info!("{text}");
                }
                let notification = Notification { occasion, node, record, text, status: *status };
                if self.notifications.as_ref().is_some_and(|outlet| !outlet(notification)) {
                    metrics.webhook_failures.inc();
                }
            }
            Announcement::Hook { name, instance, what } => tracing::info!(hook = name, instance, "{what}"),
            Announcement::Brake { engaged: Some(why) } => tracing::warn!("{why}"),
            Announcement::Brake { engaged: None } => tracing::info!("the brake is released"),
            Announcement::Gauges(gauges) => metrics.set_gauges(&gauges),
            Announcement::WitnessHealth { provider, problem } => health.provider(provider, problem.map_or(Ok(()), Err)),
            Announcement::ProviderFailed { provider, problem } => {
                metrics.provider_error(provider);
                health.complain(provider, problem);
            }
            Announcement::Problem { topic, problem } => health.complain(topic, problem),
        }
    }

    fn pod_outcome(&self, node: &str, pod: &PodEntry, is_counted: bool) {
        let Some(outcome) = pod.outcome else { return };
        if is_counted {
            self.metrics.outcome(pod, outcome);
        }
        tracing::info!(
            node,
            namespace = pod.namespace,
            pod = pod.name,
            workload = pod.workload,
            outcome = <&str>::from(outcome),
            action = pod.action.map(tracing::field::debug),
            grace_wanted = pod.grace_wanted,
            grace_given = pod.grace_given,
            reason = pod.reason,
            "pod outcome"
        );
    }
}

fn log_handling(
    source: &str,
    handling: Handling,
    node: Option<String>,
    subject: Option<(Target, Cause, Timestamp)>,
    why: Option<String>,
) {
    match (subject, handling) {
        (Some((target, cause, _)), _) => {
            tracing::info!(source, ?target, node, %cause, result = ?handling, why, "notice")
        }
        (None, Handling::Undecodable) => {
            tracing::warn!(source, reason = why, "dropped a message that cannot be decoded")
        }
        (None, Handling::Ignored) => tracing::info!(source, reason = why, "ignored a message"),
        // A launch hook comes back every few seconds until its Node is Ready.
        (None, Handling::Deferred) => {}
        (None, _) => tracing::info!(source, what = why, result = ?handling, "launch hook"),
    }
}
