//! Small HTTP servers on loopback, whose calls are counted and can be made to fail.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri, header::DATE},
    response::IntoResponse,
};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

pub struct Server {
    pub url: String,
    _task: JoinSet<()>,
}

/// A server's own clock, which a test can set wrong.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<SignedDuration>>);

#[derive(Clone)]
pub struct Request {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Denied,
    /// It is denied in a way that no role can mend.
    Locked,
    Error,
    Hang,
}

/// Calls and faults, by the name of the action.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<HashMap<String, Tally>>>);

#[derive(Default)]
struct Tally {
    calls: usize,
    fault: Option<Fault>,
}

impl Server {
    pub async fn start<F>(handle: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> Result<Self>
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        Self::with_clock(Clock::default(), handle).await
    }

    /// The `Date` header of each reply is by this clock.
    pub async fn with_clock<F>(
        clock: Clock,
        handle: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        Self::listen("127.0.0.1", clock, handle).await
    }

    /// Real nodes cannot reach loopback, so a server of theirs is on their bridge.
    pub async fn listen<F>(
        address: &str,
        clock: Clock,
        handle: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let listener = TcpListener::bind((address, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let router = Router::new().fallback(move |uri, headers, body| {
            let (answer, clock) = (handle(Request { uri, headers, body }), clock.clone());
            async move {
                let response = answer.await.into_response();
                ([(DATE, clock.date())], response).into_response()
            }
        });
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        let mut task = JoinSet::new();
        task.spawn(async { drop(axum::serve(listener, router).await) });
        Ok(Self { url, _task: task })
    }
}

impl Clock {
    pub fn set_ahead(&self, seconds: i64) {
        *self.0.lock() = SignedDuration::from_secs(seconds);
    }

    /// What it showed, or will show, at this true time.
    pub fn at(&self, time: Timestamp) -> Timestamp {
        time + *self.0.lock()
    }

    /// As a `Date` header has it.
    pub fn date(&self) -> String {
        self.at(Timestamp::now()).strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
    }
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

impl Calls {
    pub fn count(&self, action: &str) -> usize {
        self.0.lock().get(action).map_or(0, |tally| tally.calls)
    }

    pub fn set_fault(&self, action: &str, fault: Option<Fault>) {
        self.0.lock().entry(action.to_owned()).or_default().fault = fault;
    }

    /// Counts a call, and returns the fault that it is to answer with. It never returns for a hang.
    pub async fn enter(&self, action: &str) -> Option<Fault> {
        let fault = {
            let mut tallies = self.0.lock();
            let tally = tallies.entry(action.to_owned()).or_default();
            tally.calls += 1;
            tally.fault
        };
        if fault == Some(Fault::Hang) {
            std::future::pending::<()>().await;
        }
        fault
    }
}

/// A webhook receiver that keeps what it is sent. Its one action is `post`.
pub struct Sink {
    pub server: Server,
    pub calls: Calls,
    pub received: Arc<Mutex<Vec<Request>>>,
}

impl Sink {
    pub async fn start() -> Result<Self> {
        let (calls, received) = (Calls::default(), Arc::<Mutex<Vec<Request>>>::default());
        let shared = (calls.clone(), received.clone());
        let server = Server::start(move |request| {
            let (calls, received) = shared.clone();
            async move {
                if calls.enter("post").await.is_some() {
                    return (StatusCode::BAD_GATEWAY, String::new());
                }
                received.lock().push(request);
                (StatusCode::OK, String::new())
            }
        });
        Ok(Self { server: server.await?, calls, received })
    }
}
