//! A client that shares a few HTTP/2 connections. kube's own speaks only HTTP/1.1, where each node's watch and each
//! request of a storm needs a connection, with its handshake and some 60 kB.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

/// The API server takes 100 streams on a connection, and any more would wait for one of those to end.
const MOST_STREAMS: usize = 90;
/// Enough for the outbox's widest window.
pub const REQUEST_CONNECTIONS: usize = 2;
/// What a connection may receive ahead of its readers.
const RECEIVE_WINDOW: u32 = 1 << 20;
/// A connection that has been quiet for this long is pinged, and closed if the answer takes too long.
const PING_AFTER: Duration = Duration::from_secs(5);
/// A watch is cheap to resume, but an eviction must not be cut short before its own timeout.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
const REQUEST_PATIENCE: Duration = Duration::from_secs(35);

type Transport = legacy::Client<TimeoutConnector<hyper_rustls::HttpsConnector<HttpConnector>>, Body>;

struct Connections {
    /// Each holds one connection, and each of its streams holds a reference to it.
    all: Mutex<Vec<Arc<Transport>>>,
    fewest: usize,
    open: Box<dyn Fn() -> Transport + Send + Sync>,
}

/// Watches have connections of their own, so that no request ever waits for a watch to end.
pub fn connect(config: &Config) -> anyhow::Result<Client> {
    let watches = Connections::new(config, 1, WATCH_PATIENCE)?;
    let requests = Connections::new(config, REQUEST_CONNECTIONS, REQUEST_PATIENCE)?;
    let send = tower::service_fn(move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|part| part == "watch=true"));
        let transport = if is_watch { &watches } else { &requests }.least_busy();
        async move {
            let response = transport.request(request).await?;
            let holding_the_stream = move |frame| {
                let _ = &transport;
                frame
            };
            Ok::<Response<_>, BoxError>(response.map(|body| body.map_frame(holding_the_stream)))
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(Client::new(service, &config.default_namespace))
}

impl Connections {
    fn new(config: &Config, fewest: usize, patience: Duration) -> anyhow::Result<Arc<Self>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
        connector.set_connect_timeout(config.connect_timeout);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_initial_stream_window_size(RECEIVE_WINDOW / 2)
            .http2_initial_connection_window_size(RECEIVE_WINDOW)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(patience)
            .http2_keep_alive_while_idle(true);
        let open = Box::new(move || builder.build(connector.clone()));
        Ok(Arc::new(Self { all: Mutex::new((0..fewest).map(|_| Arc::new(open())).collect()), fewest, open }))
    }

    /// A connection that is no longer used closes by itself.
    fn least_busy(&self) -> Arc<Transport> {
        let mut all = self.all.lock();
        let least = all[..self.fewest].iter().min_by_key(|transport| Arc::strong_count(transport));
        let has_room = |transport: &&Arc<Transport>| Arc::strong_count(transport) <= MOST_STREAMS;
        if let Some(transport) = least.into_iter().chain(&all[self.fewest..]).find(has_room) {
            return transport.clone();
        }
        all.push_mut(Arc::new((self.open)())).clone()
    }
}
