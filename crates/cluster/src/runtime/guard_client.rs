//! Makes the guard's requests, which have too little time to find out in the usual way that a connection has died.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use lifeboat_engine::{Fault, Reply, Request};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::execute::Executor;

/// Evictions are rare, so a connection may have died while it was idle.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(500);

pub type SharedReply = Shared<BoxFuture<'static, Result<Reply, Fault>>>;

#[derive(Clone)]
pub struct GuardClient {
    executor: Arc<Executor>,
    answered_at: Arc<Mutex<Option<Instant>>>,
}

impl GuardClient {
    pub fn new(executor: Arc<Executor>) -> Self {
        Self { executor, answered_at: Arc::default() }
    }

    /// The request goes on if its caller stops waiting. A pod's mark may be queued in the API server behind the very
    /// evictions that wait for the guard, and get its turn only once those have been answered.
    pub fn send_to_the_end(&self, request: &Request) -> SharedReply {
        let (client, request) = (self.clone(), request.clone());
        run_to_the_end(async move { client.send(&request).await })
    }

    /// If no request at all is answered for a while, this one is made again on a new connection. A server that is only busy
    /// answers some, and is not given twice the work.
    pub async fn send(&self, request: &Request) -> Result<Reply, Fault> {
        let sent_at = Instant::now();
        let second_try = async {
            sleep(SECOND_TRY_AFTER).await;
            if *self.answered_at.lock() >= Some(sent_at) {
                return None;
            }
            self.executor.guard_kube.reconnect_if_older_than(sent_at);
            Some(self.executor.execute_for_review(request).await)
        };
        let result = tokio::select! {
            first = self.executor.execute_for_review(request) => first,
            Some(second) = second_try => second,
        };
        *self.answered_at.lock() = Some(Instant::now());
        result
    }
}

/// The request goes on whether or not anyone still waits for its reply.
pub fn run_to_the_end(request: impl Future<Output = Result<Reply, Fault>> + Send + 'static) -> SharedReply {
    let reply = request.boxed().shared();
    tokio::spawn(reply.clone());
    reply
}
