//! Connections to the API server. They tend to die together, so after a timeout the idle ones are all given up: each
//! would cost a retry another timeout.

use std::sync::Arc;

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

/// A storm opens a connection for each node, and by default each keeps a buffer of up to 400 KiB. An answer's headers
/// must fit in it, and the API server cuts its warnings at 4 KiB.
const READ_BUFFER: usize = 16 * 1024;

#[derive(Clone)]
pub struct Pool {
    config: Arc<Config>,
    /// The client that owns the connections, and when it was made.
    current: Arc<Mutex<(Client, Instant)>>,
}

impl Pool {
    pub fn open(config: Config) -> kube::Result<Self> {
        let current = (connect(&config)?, Instant::now());
        Ok(Self { config: Arc::new(config), current: Arc::new(Mutex::new(current)) })
    }

    /// Sends each request on the connections of the moment, however long a watch holds on to it.
    pub fn client(&self) -> Client {
        let current = self.current.clone();
        let forward = tower::service_fn(move |request| {
            let client = current.lock().0.clone();
            async move { client.send(request).await }
        });
        Client::new(forward, &self.config.default_namespace)
    }

    /// Requests in flight finish on the connections that they have.
    pub fn reopen_if_older_than(&self, sent_at: Instant) {
        let mut current = self.current.lock();
        if current.1 <= sent_at {
            match connect(&self.config) {
                Ok(client) => *current = (client, Instant::now()),
                Err(error) => tracing::warn!(%error, "cannot open new connections to the API server"),
            }
        }
    }
}

/// kube's own client, but for the buffer and Nagle's delay, which it has no settings for. Only its own knows proxies.
fn connect(config: &Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config.clone());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(READ_BUFFER)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
