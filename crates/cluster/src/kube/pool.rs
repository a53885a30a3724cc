//! Connections to the API server. After a timeout, requests go on new ones: the old ones may all lead to a server that
//! answers pings and nothing else, and each would cost a retry another timeout.

use std::sync::Arc;

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::kube::{clock, connections};

#[derive(Clone)]
pub struct Pool {
    config: Arc<Config>,
    request_connections: usize,
    /// The client that owns the connections, and when it was made.
    current: Arc<Mutex<(Client, Instant)>>,
}

impl Pool {
    pub fn open(config: Config, request_connections: usize) -> anyhow::Result<Self> {
        let current = (connections::connect(&config, request_connections)?, Instant::now());
        Ok(Self { config: Arc::new(config), request_connections, current: Arc::new(Mutex::new(current)) })
    }

    /// Sends each request on the connections of the moment, however long a watch holds on to it.
    pub fn client(&self) -> Client {
        let current = self.current.clone();
        let forward = tower::service_fn(move |request| {
            let client = current.lock().0.clone();
            async move {
                let sent = std::time::Instant::now();
                client.send(request).await.inspect(|response| clock::note(response.headers(), sent))
            }
        });
        Client::new(forward, &self.config.default_namespace)
    }

    /// Requests in flight finish on the connections that they have.
    pub fn reopen_if_older_than(&self, sent_at: Instant) {
        let mut current = self.current.lock();
        if current.1 <= sent_at {
            match connections::connect(&self.config, self.request_connections) {
                Ok(client) => *current = (client, Instant::now()),
                Err(error) => tracing::warn!(%error, "cannot open new connections to the API server"),
            }
        }
    }
}
