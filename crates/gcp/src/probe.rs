//! Tells whether Pub/Sub serves, and what time it has. The streaming client retries an outage for ever, and says
//! nothing of it.

use std::time::{Duration, Instant};

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use http::{Extensions, uri::PathAndQuery};
use lifeboat_provider::Error;
use tonic::{
    Code, Request, Response, Status,
    client::Grpc,
    metadata::MetadataMap,
    transport::{ClientTlsConfig, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::clock::CLOCK;

const TIMEOUT: Duration = Duration::from_secs(8);
/// It needs no permission, and takes no message.
const METHOD: &str = "/google.iam.v1.IAMPolicy/TestIamPermissions";

/// Calls over gRPC, as the stream does. The client's own call for this is HTTP, and exists only for schemas.
pub(crate) struct Probe {
    endpoint: Endpoint,
    credentials: Credentials,
}

#[derive(Clone, prost::Message)]
struct TestIamPermissions {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    permissions: Vec<String>,
}

impl Probe {
    pub fn new(url: &str, credentials: Credentials) -> anyhow::Result<Self> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?;
        if url.starts_with("https://") {
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_enabled_roots())?;
        }
        Ok(Self { endpoint, credentials })
    }

    pub async fn ask(&self, subscription: &str) -> Result<(), Error> {
        let answer = tokio::time::timeout(TIMEOUT, self.call(subscription)).await;
        let Err(status) = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("timed out"))) else { return Ok(()) };
        match status.code() {
            // These errors show that Pub/Sub is up. The stream reports such a fault itself, and emulators lack this
            // call.
            Code::Unimplemented | Code::NotFound | Code::PermissionDenied | Code::ResourceExhausted => Ok(()),
            code => {
                let address = self.endpoint.uri().authority().map(ToString::to_string).unwrap_or_default();
                Err(Error::failed(format!("Pub/Sub at {address} is unreachable: {code:?}: {}", status.message())))
            }
        }
    }

    async fn call(&self, subscription: &str) -> Result<(), Status> {
        let permissions = vec!["pubsub.subscriptions.consume".to_owned()];
        let mut request = Request::new(TestIamPermissions { resource: subscription.to_owned(), permissions });
        let headers = self.credentials.headers(Extensions::new()).await;
        let headers = headers.map_err(|error| Status::unauthenticated(Error::from_chain(&error).to_string()))?;
        if let CacheableResource::New { data, .. } = headers {
            *request.metadata_mut() = MetadataMap::from_headers(data);
        }
        let unreachable = |error| Status::unavailable(Error::from_chain(&error).to_string());
        let mut client = Grpc::new(self.endpoint.connect().await.map_err(unreachable)?);
        client.ready().await.map_err(unreachable)?;
        let sent = Instant::now();
        let answer = client.unary(request, PathAndQuery::from_static(METHOD), ProstCodec::<_, ()>::default()).await;
        let headers = answer.as_ref().map_or_else(Status::metadata, Response::metadata);
        CLOCK.note(headers.get("date").and_then(|date| date.to_str().ok()), sent);
        answer.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use google_cloud_auth::credentials::anonymous;
    use tokio::net::TcpListener;

    use super::*;

    /// Google's test server dates no reply, so this one stands in for it.
    #[tokio::test]
    async fn even_a_refusal_tells_googles_time() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
            while let Some(Ok((_request, mut reply))) = connection.accept().await {
                let denied =
                    http::Response::builder().header("content-type", "application/grpc").header("grpc-status", 7);
                let dated = denied.header("date", "Mon, 02 Mar 2026 12:00:00 GMT").body(()).unwrap();
                reply.send_response(dated, true).unwrap();
            }
        });

        let probe = Probe::new(&url, anonymous::Builder::new().build()).unwrap();
        assert_eq!(probe.ask("projects/shop/subscriptions/lifeboat").await, Ok(()));

        assert!(CLOCK.now().to_string().starts_with("2026-03-02T12:0"), "{}", CLOCK.now());
    }
}
