//! Requests to a metadata service, and what all its replies have in common.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::fmt::rfc2822::DateTimeParser;
use lifeboat_core::util::time::Timestamp;
use lifeboat_provider::{
    Error,
    clock::DatedReply,
    http,
    message::{self, optional_time, plausible},
};
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use serde_json::Value;
use url::Url;

/// The next read does not wait for this one, so a slow reply can be given time.
const TIMEOUT: Duration = Duration::from_secs(8);
/// Azure lists an event for each of up to 100 machines, at about 500 bytes each.
const MOST_BYTES: usize = 128 * 1024;

pub struct Service {
    client: Client,
    /// Without a slash at its end.
    base: String,
}

pub struct Reply {
    /// The path that was asked for, which errors name.
    pub path: String,
    pub status: StatusCode,
    pub body: Vec<u8>,
    pub date: Option<DatedReply>,
}

impl Service {
    pub fn new(endpoint: &str) -> anyhow::Result<Self> {
        let wrong = "--metadata-endpoint must be an http URL, such as http://127.0.0.1:1338";
        let url = Url::parse(endpoint.trim()).context(wrong)?;
        ensure!(url.scheme() == "http" && url.query().is_none() && url.fragment().is_none(), wrong);
        // The service refuses what comes through a proxy, and a redirect would take its token elsewhere.
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([]);
        Ok(Self { client: client.timeout(TIMEOUT).build()?, base: url.as_str().trim_end_matches('/').to_owned() })
    }

    /// `finish` adds what the cloud wants of every request.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, Error> {
        let (request, sent) = (finish(self.client.request(method, format!("{}{path}", self.base))), Instant::now());
        let path = path.split('?').next().unwrap_or_default().to_owned();
        let failed = |error: Error| Error::failed(format!("{path}: {error}"));
        let response = request.send().await.map_err(|error| match error.is_timeout() {
            true => failed(Error::failed(format!("no answer within {} s", TIMEOUT.as_secs()))),
            false => failed(http::failed(error)),
        })?;
        let (status, date) = (response.status(), DatedReply::new(http::date(&response), sent));
        let body = http::body(response, MOST_BYTES, "the metadata service").await.map_err(failed)?;
        Ok(Reply { path, status, body, date })
    }
}

impl Reply {
    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    /// The error leaves the body out, since a token may be in it.
    pub fn wrong(&self, what: impl std::fmt::Display) -> Error {
        Error::failed(format!("{}: {what}", self.path))
    }

    /// The body of a good reply that is a single word.
    pub fn word(&self) -> Result<&str, Error> {
        let text = std::str::from_utf8(self.good_body()?).map(str::trim).ok();
        let is_word = |text: &&str| (1..=512).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic());
        text.filter(is_word).ok_or_else(|| self.wrong("the answer is not a single word"))
    }

    pub fn json(&self) -> Result<Value, Error> {
        message::parse(self.good_body()?).map_err(|error| self.wrong(error))
    }

    fn good_body(&self) -> Result<&[u8], Error> {
        (self.status == StatusCode::OK)
            .then_some(&*self.body)
            .ok_or_else(|| self.wrong(format!("status {}", self.status)))
    }
}

/// A date as the clouds write one. An event whose date cannot be read still counts, without that date.
pub fn date(value: &Value) -> Option<Timestamp> {
    let parsed = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value.as_str()?);
    parsed.ok().and_then(|time| plausible(time).ok()).or_else(|| optional_time(value))
}
