//! A client that shares a few HTTP/2 connections. kube's own speaks only HTTP/1.1, where each node's watch and each
//! request of a storm needs a connection, with its handshake and some 60 kB, and where a dead connection looks just
//! like a slow answer.
//!
//! It uses `h2` itself, because hyper's pool does not tell how many streams the server allows. A request beyond that
//! number would wait for another to end, which for a watch takes many seconds.

mod access;
mod connection;
mod dial;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

pub use self::connection::{Dead, root_cause};
use self::{
    access::Access,
    connection::{Http2Connection, ResponseBody, StreamSlot, Unanswered},
    dial::{Connector, Dialer},
};
use super::clock;

/// What HTTP/2 recommends that a server allow at least. It is assumed until a connection has said otherwise.
const USUAL_STREAMS: usize = 100;
/// A connection that was opened for a storm is closed when it has had no new request for this long.
const SPARE_LASTS: Duration = Duration::from_secs(90);
/// How many connections a request is offered to, as long as none of them has passed it to the server.
const MOST_OFFERS: usize = 5;

/// All the connections of one client. After a timeout they are replaced together: they may all lead to a server that
/// answers pings and nothing else, and each would cost a retry another timeout.
#[derive(Clone)]
pub struct Connections {
    access: Arc<Access>,
    /// How many connections are kept open for requests other than watches.
    for_requests: usize,
    current: Arc<Mutex<Generation>>,
}

/// The connections that were set up together, behind the client that owns them.
struct Generation {
    client: Client,
    opened_at: Instant,
}

/// The connections for one kind of traffic: either watches, or all other requests.
struct ConnectionGroup {
    dialer: Dialer,
    /// This many connections are kept open, and share the requests evenly. More are opened only when those are full.
    fewest: usize,
    all: Mutex<Vec<Member>>,
    /// For a proxy in front of the API server that speaks no HTTP/2, such as `kubectl proxy`.
    http1: legacy::Client<Connector, Body>,
    needs_http1: AtomicBool,
}

/// Once this is dropped, its connection closes after its last stream.
struct Member {
    connection: Arc<Http2Connection>,
    chosen_at: Instant,
}

impl Connections {
    /// No connection is opened until the first request.
    pub fn new(config: Config) -> anyhow::Result<Self> {
        Self::with(Arc::new(Access::new(config)?), 1)
    }

    /// Other connections, with the same credentials.
    pub fn apart(&self, for_requests: usize) -> anyhow::Result<Self> {
        Self::with(self.access.clone(), for_requests)
    }

    fn with(access: Arc<Access>, for_requests: usize) -> anyhow::Result<Self> {
        let current = Arc::new(Mutex::new(Generation::new(&access, for_requests)?));
        Ok(Self { access, for_requests, current })
    }

    /// The client looks up the current connections for each request, so a watch that keeps it for hours uses new ones
    /// too.
    pub fn client(&self) -> Client {
        let current = self.current.clone();
        let forward = tower::service_fn(move |request| {
            let client = current.lock().client.clone();
            async move {
                let sent = std::time::Instant::now();
                client.send(request).await.inspect(|response| clock::note(response.headers(), sent))
            }
        });
        Client::new(forward, &self.access.config.default_namespace)
    }

    /// Sends later requests on new connections, unless they have been replaced since `sent_at` already. Requests in
    /// flight finish on the connections that they have.
    pub fn replace_if_older_than(&self, sent_at: Instant) {
        let mut current = self.current.lock();
        if current.opened_at <= sent_at {
            match Generation::new(&self.access, self.for_requests) {
                Ok(next) => *current = next,
                Err(error) => tracing::warn!(%error, "cannot open new connections to the API server"),
            }
        }
    }
}

impl Generation {
    /// Watches have connections of their own, so that no request ever waits behind a watch's data.
    fn new(access: &Access, for_requests: usize) -> anyhow::Result<Self> {
        let config = &access.config;
        let dialer = Dialer::new(config, access.tls()?)?;
        let watches = ConnectionGroup::new(dialer.clone(), 1);
        let requests = ConnectionGroup::new(dialer, for_requests);
        let send = tower::service_fn(move |request: Request<Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|part| part == "watch=true"));
            let group = if is_watch { watches.clone() } else { requests.clone() };
            group.send(request)
        });
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(access.token.as_ref())
            .layer(config.extra_headers_layer()?)
            .service(send);
        Ok(Self { client: Client::new(service, &config.default_namespace), opened_at: Instant::now() })
    }
}

impl ConnectionGroup {
    fn new(dialer: Dialer, fewest: usize) -> Arc<Self> {
        let http1 =
            legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(dialer.connector());
        Arc::new(Self { dialer, fewest, all: Mutex::default(), http1, needs_http1: AtomicBool::new(false) })
    }

    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Either<ResponseBody, Incoming>>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        for _ in 0..MOST_OFFERS {
            if self.needs_http1.load(Relaxed) {
                let response = self.http1.request(Request::from_parts(head, Body::from(body))).await?;
                return Ok(response.map(Either::Right));
            }
            match self.reserve().send(head.clone(), body.clone()).await {
                Ok(response) => return Ok(response.map(Either::Left)),
                Err(Unanswered::NotTaken) => {}
                Err(Unanswered::NoHttp2) => self.needs_http1.store(true, Relaxed),
                Err(Unanswered::Failed(error)) => return Err(error),
            }
        }
        Err(format!("{MOST_OFFERS} connections in a row would not take the request").into())
    }

    /// A place on a connection that has room. That may be one which is still being opened.
    fn reserve(&self) -> StreamSlot {
        let mut all = self.all.lock();
        all.retain(|member| !member.connection.has_ended());
        // A silent connection keeps its streams, since it may only be slow, but it gets no more.
        all.sort_by_key(|member| member.connection.is_silent());
        let mut usable = all.partition_point(|member| !member.connection.is_silent());
        while usable < self.fewest {
            all.insert(usable, self.open());
            usable += 1;
        }
        let is_unused =
            |member: &mut Member| member.chosen_at.elapsed() > SPARE_LASTS && member.connection.streams() == 0;
        usable -= all.extract_if(self.fewest..usable, is_unused).count();

        let likely_limit = all.iter().find_map(|member| member.connection.limit()).unwrap_or(USUAL_STREAMS);
        let with_room = all[..usable].iter().enumerate().filter_map(|(index, Member { connection, .. })| {
            let (limit, streams) = (connection.limit(), connection.streams());
            let is_opening = limit.is_none();
            let rank = (is_opening, index.max(self.fewest - 1), streams);
            (streams < limit.unwrap_or(likely_limit)).then_some((rank, index))
        });
        let chosen = match with_room.min() {
            Some((_, index)) => &mut all[index],
            None => all.insert_mut(usable, self.open()),
        };
        chosen.chosen_at = Instant::now();
        chosen.connection.reserve()
    }

    fn open(&self) -> Member {
        Member { connection: Http2Connection::open(self.dialer.clone()), chosen_at: Instant::now() }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.connection.retire();
    }
}
