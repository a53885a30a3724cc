//! Serves the eviction guard, a mutating admission webhook, at /evictions/TOKEN.

mod certificate;
mod review;
pub mod token;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{Method, Request, StatusCode, header::CONNECTION},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use lifeboat_cluster::{Controller, GuardAnswer};
use lifeboat_core::util::text;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use self::{review::DecodedReview, token::Token};
use crate::connections::{self, Peer};

/// `doctor` asks for a dry-run eviction of a pod of this name, which need not exist. The guard refuses it with these words.
pub const PROBE: &str = "lifeboat-doctor-probe";
pub const PROBE_ANSWER: &str = "the guard has heard this test";

/// A drain evicts all of a node's pods at once, each over a connection of its own.
const MOST_CONNECTIONS: usize = 256;
const MOST_HEADER_BYTES: usize = 16 * 1024;
/// A review holds an Eviction and the caller's groups, and no pod.
const MOST_BODY_BYTES: usize = 256 * 1024;
/// A usual review has 1 or 2 KiB. Larger ones take turns, so that all bodies together need no more than 16 MiB.
const USUAL_BODY_BYTES: usize = 16 * 1024;
const MOST_LARGE_BODIES: usize = 32;
/// How often the certificate and the token are read.
const READ_EVERY: Duration = Duration::from_secs(1);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(2);
/// The API server gives up long before this, so it only frees the turn of a sender that has stalled.
const BODY_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which an API server drops an idle connection, so that it never writes to a closing one.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

struct Server {
    controller: Arc<Controller>,
    acceptor: TlsAcceptor,
    token: Arc<Token>,
    large_bodies: Semaphore,
}

/// `tls_dir` has `tls.crt`, `tls.key` and `token`.
pub fn serve(listener: TcpListener, tls_dir: PathBuf, controller: Arc<Controller>) -> anyhow::Result<()> {
    let server = Arc::new(Server {
        controller,
        acceptor: certificate::acceptor(tls_dir.clone())?,
        token: Token::follow(tls_dir),
        large_bodies: Semaphore::new(MOST_LARGE_BODIES),
    });
    tokio::spawn(connections::accept(listener, MOST_CONNECTIONS, move |stream, peer| {
        server.clone().serve_connection(stream, peer)
    }));
    Ok(())
}

impl Server {
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, peer: Arc<Peer>) {
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = timeout(HANDSHAKE_LIMIT, self.acceptor.accept(stream)).await else { return };
        let service = service_fn(move |request| {
            let (server, peer) = (self.clone(), peer.clone());
            async move { Ok::<_, Infallible>(server.respond(request, &peer).await) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(MOST_HEADER_BYTES);
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn respond(&self, request: Request<Incoming>, peer: &Peer) -> Response {
        if !self.token.admits(request.uri().path()) {
            self.controller.complain(
                "guard token",
                format!(
                    "the guard turned away {}, which does not have its token. If that is the API server, evictions \
                     pass unguarded: run `lifeboat guard-certificate`",
                    peer.address
                ),
            );
            return refusal(StatusCode::NOT_FOUND, "not found");
        }
        peer.trust();
        if request.method() != Method::POST {
            return refusal(StatusCode::METHOD_NOT_ALLOWED, "a review must be posted");
        }
        let mut review = match timeout(BODY_LIMIT, self.read(request.into_body())).await {
            Ok(Ok(review)) => review,
            Ok(Err((status, why))) => return refusal(status, &why),
            Err(_) => return refusal(StatusCode::REQUEST_TIMEOUT, "the review came too slowly"),
        };
        let answer = match review.eviction.take() {
            Some(eviction) if eviction.is_dry_run && eviction.name == PROBE => {
                GuardAnswer::Refuse(PROBE_ANSWER.to_owned())
            }
            Some(eviction) => self.controller.review(eviction).await,
            None => GuardAnswer::Allow,
        };
        Json(review.answer(answer)).into_response()
    }

    async fn read(&self, body: Incoming) -> Result<DecodedReview, (StatusCode, String)> {
        let invalid =
            |why: String| (StatusCode::BAD_REQUEST, format!("this is no AdmissionReview: {}", text::line(&why, 200)));
        // Each chunk is copied. A list of the chunks would take 32 times the size of a body that comes byte by byte.
        let (mut chunks, mut bytes, mut turn) = (Body::new(body).into_data_stream(), Vec::new(), None);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| invalid(error.to_string()))?;
            let length = bytes.len() + chunk.len();
            if length > MOST_BODY_BYTES {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have {MOST_BODY_BYTES} bytes")));
            }
            if length > USUAL_BODY_BYTES && turn.is_none() {
                turn = Some(self.large_bodies.acquire().await);
                bytes.reserve_exact(MOST_BODY_BYTES - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        DecodedReview::decode(&bytes).map_err(|error| invalid(error.to_string()))
    }
}

/// It ends the connection, so that the rest of the body need not be read.
fn refusal(status: StatusCode, why: &str) -> Response {
    (status, [(CONNECTION, "close")], format!("{why}\n")).into_response()
}
