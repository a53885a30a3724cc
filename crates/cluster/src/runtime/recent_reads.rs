//! The guard's reads. Reviews that run at the same time share them, and those for a node's pods are made as soon as someone
//! begins to drain it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future, stream};
use lifeboat_core::model::{
    pod::PodView,
    reads::{Read, Value},
};
use lifeboat_engine::{Fault, Reply, Request};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::guard_client::{GuardClient, SharedReply, run_to_the_end};

/// A reading of a workload holds up to 200 pods while it is decoded.
const WORKLOADS_AT_ONCE: usize = 16;
const PREFETCHES_AT_ONCE: usize = 4;
/// An autoscaler taints a node, and may wait minutes for its replacement before it evicts.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// An upgrade can cordon a whole pool at once. Past this many answers, reviews make their own reads.
const MOST_KEPT: usize = 2048;

pub struct RecentReads {
    pub client: GuardClient,
    /// Each with when it was asked for.
    readings: Mutex<BTreeMap<Read, (Instant, SharedReply)>>,
    workload_turns: Arc<Semaphore>,
    prefetching: tokio::sync::Mutex<()>,
}

impl RecentReads {
    pub fn new(client: GuardClient) -> Arc<Self> {
        let (readings, prefetching) = Default::default();
        Arc::new(Self { client, readings, workload_turns: Arc::new(Semaphore::new(WORKLOADS_AT_ONCE)), prefetching })
    }

    /// An answer that is at hand, and was asked for before this time.
    pub fn older_than(&self, read: &Read, limit: Instant) -> Option<Value> {
        let readings = self.readings.lock();
        let (_, reading) = readings.get(read).filter(|(asked_at, _)| *asked_at < limit || is_of_one_pod(read))?;
        if let Ok(Reply::Read(value)) = reading.peek()? { Some(Value::clone(value)) } else { None }
    }

    /// An answer that was asked for at this time or later.
    pub async fn read(&self, read: &Read, since: Instant) -> Result<Reply, Fault> {
        let is_shared = !is_of_one_pod(read) && !matches!(read, Read::ReadyPods(_) | Read::PodsOn(_));
        let reading = {
            let mut readings = self.readings.lock();
            let is_usable = |(asked_at, reading): &&(Instant, SharedReply)| {
                *asked_at >= since && reading.peek().is_none_or(Result::is_ok)
            };
            if let Some((_, reading)) = readings.get(read).filter(is_usable).filter(|_| is_shared) {
                reading.clone()
            } else {
                let reading = self.begin(read);
                readings.remove(read);
                if is_shared && readings.len() < MOST_KEPT {
                    readings.insert(read.clone(), (Instant::now(), reading.clone()));
                }
                reading
            }
        };
        reading.await
    }

    /// The read goes on if its review runs out of time, so that the caller's next try finds the answer.
    fn begin(&self, read: &Read) -> SharedReply {
        let (client, request) = (self.client.clone(), Request::Read(read.clone()));
        let turns = matches!(read, Read::Workload(_)).then(|| self.workload_turns.clone());
        run_to_the_end(async move {
            let _turn = future::OptionFuture::from(turns.map(Semaphore::acquire_owned)).await;
            client.send(&request).await
        })
    }

    /// Reads what the reviews of a node's pods will ask for.
    pub async fn prefetch(&self, node: String) {
        let (began, _turn) = (Instant::now(), self.prefetching.lock().await);
        if self.readings.lock().len() >= MOST_KEPT {
            return;
        }
        let Ok(Reply::Read(value)) = self.read(&Read::PodsOn(node), began).await else { return };
        let Value::PodsOn(pods) = *value else { return };
        let mut reads = Vec::new();
        for pod in pods.into_iter().filter(|pod| pod.can_be_detached) {
            reads.extend(pod.replicator().map(Read::Workload).into_iter().chain(pod.claim_keys().map(Read::Claim)));
            reads.extend([Read::QuotaLeft, Read::Services].map(|read| read(pod.namespace.clone())));
            self.keep(pod);
        }
        stream::iter(reads)
            .for_each_concurrent(PREFETCHES_AT_ONCE, async |read| drop(self.read(&read, began).await))
            .await;
    }

    fn keep(&self, pod: PodView) {
        let (read, reading) =
            (Read::Pod(pod.key()), future::ok(Reply::Read(Box::new(Value::Pod(Some(Box::new(pod)))))));
        let reading = reading.boxed().shared();
        // It shows its value only once it has been polled.
        reading.clone().now_or_never();
        self.readings.lock().insert(read, (Instant::now(), reading));
    }

    /// It never returns.
    pub async fn forget_the_old(&self) {
        loop {
            sleep(KEPT_FOR / 10).await;
            self.readings.lock().retain(|_, (asked_at, _)| asked_at.elapsed() < KEPT_FOR);
        }
    }
}

/// Each review changes its own pod, so no reading of that is ever fresh enough to share.
fn is_of_one_pod(read: &Read) -> bool {
    matches!(read, Read::Pod(_))
}
