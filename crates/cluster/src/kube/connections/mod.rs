//! A client that shares a few HTTP/2 connections. kube's own speaks only HTTP/1.1, where each node's watch and each
//! request of a storm needs a connection, with its handshake and some 60 kB, and where a dead connection looks just
//! like a slow answer.
//!
//! It uses `h2` itself, because hyper's pool does not tell how many streams the server allows. A request beyond that
//! number would wait for another to end, which for a watch takes many seconds.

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

pub use self::connection::Dead;
use self::{
    connection::{Connection, ResponseBody, Stream, Unanswered},
    dial::{Connector, Dialer},
};

/// What HTTP/2 recommends that a server allow at least. It is assumed until a connection has said otherwise.
const USUAL_STREAMS: usize = 100;
/// A connection that was opened for a storm is closed when it has had no new request for this long.
const SPARE_LASTS: Duration = Duration::from_secs(90);
/// How many connections a request is offered to, as long as none of them has passed it to the server.
const MOST_OFFERS: usize = 5;

struct Connections {
    dialer: Dialer,
    /// So many are kept open, and share the requests evenly. Any others take what those have no room for.
    fewest: usize,
    all: Mutex<Vec<Member>>,
    /// For a proxy in front of the API server that speaks no HTTP/2, such as `kubectl proxy`.
    http1: legacy::Client<Connector, Body>,
    needs_http1: AtomicBool,
}

/// Once this is dropped, its connection closes after its last stream.
struct Member {
    connection: Arc<Connection>,
    chosen_at: Instant,
}

/// Watches have connections of their own, so that no request ever waits behind a watch's data.
pub fn connect(config: &Config, request_connections: usize) -> anyhow::Result<Client> {
    let dialer = Dialer::new(config)?;
    let watches = Connections::new(dialer.clone(), 1);
    let requests = Connections::new(dialer, request_connections);
    let send = tower::service_fn(move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|part| part == "watch=true"));
        let connections = if is_watch { watches.clone() } else { requests.clone() };
        connections.send(request)
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, &config.default_namespace))
}

impl Connections {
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
    fn reserve(&self) -> Stream {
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
        Member { connection: Connection::open(self.dialer.clone()), chosen_at: Instant::now() }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.connection.retire();
    }
}
