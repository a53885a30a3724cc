//! Opens connections to the API server.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use anyhow::Context;
use futures::{
    StreamExt,
    future::{BoxFuture, poll_fn},
    stream::FuturesUnordered,
};
use h2::client::SendRequest;
use http::Uri;
use hyper::body::Bytes;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use kube::Config;
use rustls::ClientConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::io::InspectReader;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A load balancer may send an attempt to a dead server, or the link may come back just after an attempt began. So
/// another one begins after this long, and the first to succeed is used.
const NEXT_ATTEMPT_AFTER: Duration = Duration::from_millis(1500);
/// What a connection may receive ahead of its readers.
const RECEIVE_WINDOW: u32 = 1 << 20;

/// Reaches the API server's port, directly or through a proxy.
type Route = BoxCloneSyncService<Uri, Routed, BoxError>;
type Routed = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Connector = TimeoutConnector<HttpsConnector<Route>>;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone)]
pub struct Dialer {
    tls: HttpsConnector<Route>,
    server: Uri,
}

/// An HTTP/2 connection on which the server has stated its limits.
pub struct Opened {
    pub sender: SendRequest<Bytes>,
    /// Nothing is sent or received unless this is polled.
    pub transport: h2::client::Connection<Box<dyn Socket>>,
    /// Set whenever any bytes arrive.
    pub heard: Arc<AtomicBool>,
}

impl Dialer {
    pub fn new(config: &Config, tls: ClientConfig) -> anyhow::Result<Self> {
        let route = route(config, &tls)?;
        let mut tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        Ok(Self { tls: tls.enable_all_versions().wrap_connector(route), server: config.cluster_url.clone() })
    }

    /// For a client that makes its own connections.
    pub fn connector(&self) -> Connector {
        let mut connector = TimeoutConnector::new(self.tls.clone());
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector
    }

    /// `None` if the server speaks no HTTP/2.
    pub async fn open(&self) -> Result<Option<Opened>, BoxError> {
        let first_to_end = async {
            let mut attempts = FuturesUnordered::new();
            loop {
                attempts.push(self.attempt());
                if let Ok(Some(result)) = timeout(NEXT_ATTEMPT_AFTER, attempts.next()).await {
                    return result;
                }
            }
        };
        let too_slow = |_| format!("no connection within {} s", CONNECT_TIMEOUT.as_secs());
        timeout(CONNECT_TIMEOUT, first_to_end).await.map_err(too_slow)?
    }

    // Boxed, since the compiler cannot prove that the connector's own future is `Send` inside an `async` block.
    fn connect(&self) -> BoxFuture<'static, Result<MaybeHttpsStream<Routed>, BoxError>> {
        Box::pin(self.tls.clone().oneshot(self.server.clone()))
    }

    async fn attempt(&self) -> Result<Option<Opened>, BoxError> {
        let socket = self.connect().await?;
        if !socket.connected().is_negotiated_h2() {
            return Ok(None);
        }
        let heard = Arc::new(AtomicBool::new(false));
        let flag = heard.clone();
        let socket: Box<dyn Socket> =
            Box::new(InspectReader::new(TokioIo::new(socket), move |_: &[u8]| flag.store(true, Relaxed)));
        let mut builder = h2::client::Builder::new();
        builder
            .enable_push(false)
            .initial_window_size(RECEIVE_WINDOW / 2)
            .initial_connection_window_size(RECEIVE_WINDOW);
        // The limit stays at 0 until the server's first frame replaces it.
        let (sender, mut transport) = builder.initial_max_send_streams(0).handshake(socket).await?;
        let stated = poll_fn(|context| match Pin::new(&mut transport).poll(context) {
            Poll::Ready(Ok(())) => Poll::Ready(Err(BoxError::from("the connection was closed at once"))),
            Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        stated.await?;
        Ok(Some(Opened { sender, transport, heard }))
    }
}

fn route(config: &Config, tls: &ClientConfig) -> anyhow::Result<Route> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // HTTP/1.1 has no pings, so there it falls to the kernel to notice a dead connection.
    tcp.set_keepalive(Some(Duration::from_secs(2)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(1)));
    tcp.set_keepalive_retries(Some(3));
    let Some(url) = &config.proxy_url else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    // The URL may hold a password, so the error leaves it out.
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
    let wrong = "the proxy for the API server must be an http, https or socks5 URL: check proxy-url and HTTPS_PROXY";
    let proxy = proxy.context(wrong)?;
    if let (Some("socks5" | "socks5h"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) {
        let mut socks =
            SocksV5::new(format!("socks5://{host}:{}", proxy.uri().port_u16().unwrap_or(1080)).parse()?, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(tcp));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Route::new(tunnel.map_err(BoxError::from)))
}
