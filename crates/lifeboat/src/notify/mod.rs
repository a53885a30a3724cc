//! Posts notifications to a webhook, in order. Its URL and headers are secrets, and are never logged.

mod body;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use lifeboat_cluster::{
    Occasion,
    telemetry::{
        metrics::Metrics,
        notification::{Notification, Outlet, PostError, post_with_retries},
    },
};
use lifeboat_core::model::notice::Cause;
use reqwest::{
    Client, Proxy, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use strum::VariantArray;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::body::Body;
use crate::cli;

/// Room for the start and end of a few hundred drains while the webhook is down.
const QUEUE: usize = 1024;

const MOST_REDIRECTS: usize = 5;
/// A storm's two notifications say the same for all its nodes at once.
const FOR_EACH_NODE: [Occasion; 2] = [Occasion::Started, Occasion::Finished];

pub struct Notifier {
    client: Client,
    url: Url,
    body: Body,
    queue: mpsc::Receiver<(Instant, Notification)>,
}

/// What the webhook's flags have set up. Without a URL, every field is `None`.
#[derive(Default)]
pub struct WebhookSetup {
    pub notifier: Option<Notifier>,
    /// Where the controller puts notifications for the notifier.
    pub outlet: Option<Outlet>,
    /// What is wrong with the template, or with what the webhook's Secret holds.
    pub problem: Option<String>,
}

pub fn set_up(args: &cli::WebhookArgs) -> WebhookSetup {
    let Some(url) = &args.webhook_url else { return WebhookSetup::default() };
    Notifier::set_up(url, args).unwrap_or_else(|error| WebhookSetup {
        notifier: None,
        // Each notification then counts as a failure, which an alert watches.
        outlet: Some(Arc::new(|_| false)),
        problem: Some(format!("{error:#}, so no notification can be posted")),
    })
}

impl Notifier {
    fn set_up(url: &str, args: &cli::WebhookArgs) -> anyhow::Result<WebhookSetup> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--webhook-url is not an http or https URL")?;
        let client = Client::builder().timeout(Duration::from_secs(5)).default_headers(headers(args)?);
        let has_headers = args.webhook_headers.is_some();
        let redirects = redirect::Policy::custom(move |attempt| {
            let is_safe = attempt.previous().first().is_some_and(|url| may_go(url, attempt.url(), has_headers));
            let is_followed = is_safe && keeps_the_body(attempt.status()) && attempt.previous().len() <= MOST_REDIRECTS;
            if is_followed { attempt.follow() } else { attempt.stop() }
        });
        let mut client = client.redirect(redirects).referer(false);
        if let Some(proxy) = &args.webhook_proxy {
            client = client.proxy(Proxy::all(proxy.trim()).map_err(|_| anyhow!("--webhook-proxy is not a URL"))?);
        }
        let events = match &args.webhook_events[..] {
            // These two always have a node and its pods, which most templates take for granted.
            [] if args.webhook_template.is_some() => FOR_EACH_NODE.to_vec(),
            [] => Occasion::VARIANTS.iter().copied().filter(|event| !FOR_EACH_NODE.contains(event)).collect(),
            chosen => chosen.to_vec(),
        };
        let plain = Body::plain(args.cluster_name.as_deref());
        let (body, problem) = match args.webhook_template.as_deref().map(|path| plain.with_template(path, &events)) {
            Some(Ok(templated)) => (templated, None),
            Some(Err(error)) => (plain, Some(format!("{error:#}"))),
            None => (plain, None),
        };
        let (sender, queue) = mpsc::channel(QUEUE);
        let causes = args.webhook_causes.clone();
        let outlet = move |it| !is_wanted(&it, &events, &causes) || sender.try_send((Instant::now(), it)).is_ok();
        let notifier = Self { client: client.build()?, url, body, queue };
        Ok(WebhookSetup { notifier: Some(notifier), outlet: Some(Arc::new(outlet)), problem })
    }

    /// Returns once `exiting` is set and the queue is empty.
    pub async fn run(mut self, metrics: Arc<Metrics>, exiting: CancellationToken) {
        loop {
            let next = exiting.run_until_cancelled(self.queue.recv()).await;
            let Some((queued_at, notification)) = next.unwrap_or_else(|| self.queue.try_recv().ok()) else { return };
            if let Err(error) = self.post(&notification, queued_at).await {
                metrics.webhook_failures.inc();
                tracing::warn!(node = notification.node, "gave up on a notification: {error:#}");
            }
        }
    }

    async fn post(&self, notification: &Notification, queued_at: Instant) -> anyhow::Result<()> {
        let body = self.body.render(notification)?;
        post_with_retries(queued_at, || self.post_once(&body)).await
    }

    async fn post_once(&self, body: &str) -> Result<(), PostError> {
        let sent = self.client.post(self.url.clone()).body(body.to_owned()).send().await;
        let response = sent.map_err(|error| PostError::Temporary(error.without_url().into()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let error = |advice: &str| anyhow!("the webhook answered {status}{advice}");
        Err(if let Some(wait) = retry_after(status, response.headers()) {
            PostError::RetryAfter(wait, error(""))
        } else if keeps_the_body(status) {
            PostError::Permanent(error(
                ", and redirects too often or to an address that may not see the message or its headers: set the URL \
                 that it redirects to",
            ))
        } else if status.is_redirection() {
            PostError::Permanent(error(", which would drop the message: set the URL that it redirects to"))
        } else if status.is_client_error() {
            PostError::Permanent(error(""))
        } else {
            PostError::Temporary(error(""))
        })
    }
}

/// What concerns the whole cluster has no cause, and passes any filter on causes.
fn is_wanted(notification: &Notification, events: &[Occasion], causes: &[Cause]) -> bool {
    let cause = notification.status.cause.filter(|_| !causes.is_empty());
    events.contains(&notification.occasion) && cause.is_none_or(|cause| causes.contains(&cause))
}

/// Any other redirect turns the POST into a GET without a body, which a login page answers with 200.
fn keeps_the_body(status: StatusCode) -> bool {
    matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
}

/// Whether a notification for the `given` URL may be redirected to `next`. Any header can hold a key, and reqwest keeps
/// only the standard ones, such as `Authorization`, from another host.
fn may_go(given: &Url, next: &Url, has_headers: bool) -> bool {
    if has_headers { next.origin() == given.origin() } else { next.scheme() == "https" || given.scheme() == "http" }
}

/// `Retry-After` gives seconds or a date. A 429 without it still asks for a moment.
fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let stated = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).and_then(|text| {
        let until =
            || Some(DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(Timestamp::now()).as_secs_f64());
        Duration::try_from_secs_f64(text.trim().parse().ok().or_else(until)?.max(1.0)).ok()
    });
    match status {
        StatusCode::TOO_MANY_REQUESTS => stated.or(Some(Duration::from_secs(2))),
        StatusCode::SERVICE_UNAVAILABLE => stated,
        _ => None,
    }
}

fn headers(args: &cli::WebhookArgs) -> anyhow::Result<HeaderMap> {
    let parsed = serde_json::from_str::<HashMap<String, String>>(args.webhook_headers.as_deref().unwrap_or("{}"));
    let headers = parsed.ok().and_then(|headers| HeaderMap::try_from(&headers).ok());
    let mut headers = headers.context("--webhook-headers is not a JSON object of header names and values")?;
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_takes_no_header_to_another_address_and_no_message_out_of_tls() {
        for (next, has_headers, expected) in [
            ("https://chat.example/moved", true, true),
            ("https://other.example/hook", true, false),
            ("https://chat.example:8443/hook", true, false),
            ("https://other.example/hook", false, true),
            ("http://chat.example/hook", false, false),
        ] {
            let given = Url::parse("https://chat.example/hook").unwrap();
            assert_eq!(may_go(&given, &Url::parse(next).unwrap(), has_headers), expected, "{next} {has_headers}");
        }
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        for (status, header, seconds) in [
            (429, "7", Some(7.0)),
            (429, "1.5", Some(1.5)),
            (429, "0", Some(1.0)),
            (429, "Sun, 06 Nov 1994 08:49:37 GMT", Some(1.0)),
            (429, "soon", Some(2.0)),
            (429, "1e300", Some(2.0)),
            (503, "7", Some(7.0)),
            (503, "", None),
            (400, "7", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(header))]);
            let asked = retry_after(StatusCode::from_u16(status).unwrap(), &headers);
            assert_eq!(asked.map(|wait| wait.as_secs_f64()), seconds, "{status} {header}");
        }
    }
}
