//! One HTTP/2 connection: its streams, and the pings that tell whether it is alive.
//!
//! The server answers a ping at once, however slow its requests are. So a connection that stays silent after a ping is
//! either dead, or leads to a server that has stalled. Closing it would be wrong in the second case: an eviction that
//! is cut short may have charged its budget, which then stays shut for two minutes. A silent connection is therefore
//! given up only once the server has answered a new one. Until then, a retry could not get through anyway.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use h2::{Ping, PingPong, Reason, RecvStream, client::SendRequest};
use http::{Request, Response, header::CONTENT_LENGTH, request::Parts};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use tokio::{sync::watch, time::sleep};
use tower::BoxError;

use super::dial::{Dialer, Opened};

/// Silence is counted in ticks and not by the clock. If this process is kept from running, that is one tick at most.
const TICK: Duration = Duration::from_millis(500);
/// The three add up to 3.5 s, and the last bytes may have come a tick before that began. That leaves a second to get a
/// new connection within 5 s. The Lease's second try comes 4 s after its last answer, and so uses a new one.
const TICKS_BEFORE_PING: u32 = 2;
const TICKS_FOR_PONG: u32 = 3;
const TICKS_AFTER_ANOTHER_IS_ANSWERED: u32 = 2;

pub type ResponseBody = StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>;

pub struct Http2Connection {
    state: watch::Sender<ConnectionState>,
    streams: AtomicUsize,
    /// A ping is overdue.
    is_silent: AtomicBool,
}

#[derive(Clone)]
enum ConnectionState {
    Opening,
    Open(SendRequest<Bytes>),
    /// It could not be opened, for this reason.
    Failed(String),
    NoHttp2,
    /// It takes no more requests. Those that it has may still be answered.
    Retired,
    Dead,
}

/// A place on a connection, from before a request is sent until its answer has been read.
pub struct StreamSlot(Arc<Http2Connection>);

pub enum Unanswered {
    /// The server has certainly not acted on the request, so another connection can send it.
    NotTaken,
    NoHttp2,
    Failed(BoxError),
}

/// The request may or may not have reached the server.
#[derive(Debug, thiserror::Error)]
#[error("the connection went silent")]
pub struct Dead;

impl Http2Connection {
    pub fn open(dialer: Dialer) -> Arc<Self> {
        let state = watch::Sender::new(ConnectionState::Opening);
        let connection = Arc::new(Self { state, streams: AtomicUsize::new(0), is_silent: AtomicBool::new(false) });
        tokio::spawn(connection.clone().run(dialer));
        connection
    }

    pub fn reserve(self: &Arc<Self>) -> StreamSlot {
        self.streams.fetch_add(1, Relaxed);
        StreamSlot(self.clone())
    }

    pub fn streams(&self) -> usize {
        self.streams.load(Relaxed)
    }

    /// How many streams the server allows. `None` unless the connection is open.
    pub fn limit(&self) -> Option<usize> {
        match &*self.state.borrow() {
            ConnectionState::Open(sender) => Some(sender.current_max_send_streams()),
            ConnectionState::Opening
            | ConnectionState::Failed(_)
            | ConnectionState::NoHttp2
            | ConnectionState::Retired
            | ConnectionState::Dead => None,
        }
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    pub fn has_ended(&self) -> bool {
        !matches!(*self.state.borrow(), ConnectionState::Opening | ConnectionState::Open(_))
    }

    /// `h2` closes a connection when its last sender and its last stream are gone.
    pub fn retire(&self) {
        self.advance(ConnectionState::Retired);
    }

    /// A connection that has ended stays as it is.
    fn advance(&self, next: ConnectionState) {
        self.state.send_modify(|state| {
            if matches!(state, ConnectionState::Opening | ConnectionState::Open(_)) {
                *state = next;
            }
        });
    }

    async fn run(self: Arc<Self>, dialer: Dialer) {
        let Opened { sender, mut transport, heard } = match Box::pin(dialer.open()).await {
            Ok(Some(opened)) => opened,
            Ok(None) => return self.advance(ConnectionState::NoHttp2),
            Err(error) => return self.advance(ConnectionState::Failed(root_cause(&*error).to_string())),
        };
        let Some(pings) = transport.ping_pong() else { return self.retire() };
        self.advance(ConnectionState::Open(sender));
        // The transport goes first, so that what has arrived is read before a tick is counted. It is dropped last, so
        // that its streams find the reason when they fail.
        tokio::select! {
            biased;
            _ = &mut transport => self.retire(),
            () = self.until_dead(pings, &heard, &dialer) => drop(self.state.send_replace(ConnectionState::Dead)),
        }
    }

    async fn until_dead(&self, mut pings: PingPong, heard: &AtomicBool, dialer: &Dialer) {
        loop {
            while !stays_quiet(heard, TICKS_BEFORE_PING).await {}
            tokio::select! {
                biased;
                _ = pings.ping(Ping::opaque()) => self.is_silent.store(false, Relaxed),
                () = self.until_given_up(heard, dialer) => return,
            }
        }
    }

    /// Runs while a ping is unanswered. On a slow link the answer may be behind a long list, so any bytes will do.
    async fn until_given_up(&self, heard: &AtomicBool, dialer: &Dialer) {
        loop {
            while !stays_quiet(heard, TICKS_FOR_PONG).await {
                self.is_silent.store(false, Relaxed);
            }
            self.is_silent.store(true, Relaxed);
            while self.streams() > 0 && !heard.load(Relaxed) && Box::pin(dialer.open()).await.is_err() {
                sleep(TICK).await;
            }
            if self.streams() == 0 {
                return tracing::debug!("closed an idle connection to the API server, which had gone silent");
            }
            if stays_quiet(heard, TICKS_AFTER_ANOTHER_IS_ANSWERED).await {
                return tracing::warn!("a connection to the API server has died silently; using a new one");
            }
            self.is_silent.store(false, Relaxed);
        }
    }
}

async fn stays_quiet(heard: &AtomicBool, ticks: u32) -> bool {
    for _ in 0..ticks {
        sleep(TICK).await;
        if heard.swap(false, Relaxed) {
            return false;
        }
    }
    true
}

impl StreamSlot {
    pub async fn send(self, mut head: Parts, body: Bytes) -> Result<Response<ResponseBody>, Unanswered> {
        let sender = self.sender().await?;
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        // A sender is refused once the server has said that it is closing the connection.
        let Ok(mut sender) = sender.ready().await else {
            self.0.retire();
            return Err(Unanswered::NotTaken);
        };
        let (response, mut upload) =
            sender.send_request(Request::from_parts(head, ()), body.is_empty()).map_err(|error| self.explain(error))?;
        if !body.is_empty() {
            // If this fails, the response says why.
            let _ = upload.send_data(body, true);
        }
        let response = response.await.map_err(|error| self.explain(error))?;
        Ok(response.map(|body| self.read(body)))
    }

    /// Waits until the connection is open.
    async fn sender(&self) -> Result<SendRequest<Bytes>, Unanswered> {
        let mut states = self.0.state.subscribe();
        let state =
            states.wait_for(|state| !matches!(state, ConnectionState::Opening)).await.map(|state| state.clone());
        match state {
            // The place may have been reserved before the server had stated its limit.
            Ok(ConnectionState::Open(sender)) if self.0.streams() <= sender.current_max_send_streams() => Ok(sender),
            Ok(ConnectionState::Failed(reason)) => Err(Unanswered::Failed(reason.into())),
            Ok(ConnectionState::NoHttp2) => Err(Unanswered::NoHttp2),
            Ok(
                ConnectionState::Opening | ConnectionState::Open(_) | ConnectionState::Retired | ConnectionState::Dead,
            )
            | Err(_) => Err(Unanswered::NotTaken),
        }
    }

    fn explain(&self, error: h2::Error) -> Unanswered {
        // `h2` reports the server's GOAWAY only to those streams that the server says it has not begun.
        if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) {
            self.0.retire();
            return Unanswered::NotTaken;
        }
        Unanswered::Failed(self.cause(error))
    }

    fn cause(&self, error: h2::Error) -> BoxError {
        if matches!(*self.0.state.borrow(), ConnectionState::Dead) { Dead.into() } else { error.into() }
    }

    fn read(self, body: RecvStream) -> ResponseBody {
        let frames = stream::try_unfold((body, self), async |(mut body, stream)| {
            let Some(data) = body.data().await else { return Ok(None) };
            let data = data.map_err(|error| stream.cause(error))?;
            // This fails only for a stream that is over.
            let _ = body.flow_control().release_capacity(data.len());
            Ok(Some((Frame::data(data), (body, stream))))
        });
        StreamBody::new(frames.boxed())
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}

pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}
