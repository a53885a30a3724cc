//! Connections to the API server. They tend to die together, so after a timeout the idle ones are all given up: each
//! would cost a retry another timeout.

use std::sync::Arc;

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::Instant;

pub type Connect = fn(&Config) -> anyhow::Result<Client>;

#[derive(Clone)]
pub struct Pool {
    config: Arc<Config>,
    connect: Connect,
    /// The client that owns the connections, and when it was made.
    current: Arc<Mutex<(Client, Instant)>>,
}

impl Pool {
    pub fn open(config: Config, connect: Connect) -> anyhow::Result<Self> {
        let current = (connect(&config)?, Instant::now());
        Ok(Self { config: Arc::new(config), connect, current: Arc::new(Mutex::new(current)) })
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
            match (self.connect)(&self.config) {
                Ok(client) => *current = (client, Instant::now()),
                Err(error) => tracing::warn!(%error, "cannot open new connections to the API server"),
            }
        }
    }
}
