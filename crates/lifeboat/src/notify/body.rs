//! The body of a notification: a Slack message, or what the user's template makes.

use std::path::Path;

use anyhow::{Context, ensure};
use lifeboat_cluster::{Occasion, telemetry::notification::Notification};
use lifeboat_core::{
    model::{
        pod_entry::{Outcome, PodEntry},
        status::Status,
    },
    util::text,
};
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::json;

const TEMPLATE: &str = "body";

pub struct Body {
    cluster: String,
    template: Option<Environment<'static>>,
}

impl Body {
    pub fn plain(cluster: Option<&str>) -> Self {
        Self { cluster: text::line(cluster.unwrap_or_default().trim(), 100), template: None }
    }

    /// Tries the template on each of `events`, so that its mistakes show at start and not in the middle of an incident.
    pub fn with_template(&self, path: &Path, events: &[Occasion]) -> anyhow::Result<Self> {
        let mut body = Self { cluster: self.cluster.clone(), template: None };
        let mut load = || {
            let source = std::fs::read_to_string(path)?;
            ensure!(!source.trim().is_empty(), "it is empty");
            let mut environment = Environment::new();
            environment.set_auto_escape_callback(|_| AutoEscape::Json);
            environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
            environment.add_template_owned(TEMPLATE, source)?;
            body.template = Some(environment);
            events.iter().try_for_each(|event| body.render(&sample(*event)).map(drop))
        };
        load().with_context(|| format!("webhook template {}", path.display()))?;
        Ok(body)
    }

    pub fn render(&self, notification: &Notification) -> anyhow::Result<String> {
        let Notification { occasion, node, record, text, status } = notification;
        let Some(environment) = &self.template else {
            let text = if self.cluster.is_empty() { text.clone() } else { format!("[{}] {text}", self.cluster) };
            // Slack reads these three as markup, which could mention a whole channel.
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            return Ok(json!({"text": text}).to_string());
        };
        let pod = |pod: &PodEntry| json!({"namespace": pod.namespace, "name": pod.name, "workload": pod.workload, "outcome": pod.outcome, "reason": pod.reason});
        let values = json!({
            "event": occasion.to_string(),
            "cluster": self.cluster,
            "node": node,
            "record": record,
            "text": text,
            "cause": status.cause,
            "phase": status.phase,
            "deadline": status.deadline,
            "pods": status.pods.iter().map(pod).collect::<Vec<_>>(),
        });
        Ok(environment.get_template(TEMPLATE)?.render(values)?)
    }
}

fn sample(occasion: Occasion) -> Notification {
    let pods = vec![PodEntry { outcome: Some(Outcome::Stopped), ..PodEntry::default() }];
    let status = Status { pods, ..Status::default() };
    Notification { occasion, node: String::new(), record: String::new(), text: String::new(), status }
}
