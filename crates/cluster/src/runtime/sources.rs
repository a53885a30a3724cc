//! Runs a source of notices. Each message goes to one reader only, so a dry run keeps off a live controller's queue.

use std::{sync::Arc, time::Duration};

use lifeboat_core::util::time::{SignedDuration, secs};
use lifeboat_provider::{Error, Inbox, Source};
use tokio::time::sleep;

use super::election::ElectionInputs;
use crate::kube::Kube;

/// A live controller that restarts still needs its messages.
const CLAIM_LASTS: SignedDuration = secs(300);
const CHECK_EVERY: Duration = Duration::from_millis(200);

pub async fn run(source: Arc<dyn Source>, inbox: Arc<dyn Inbox>, dry_run: bool, election_inputs: Arc<ElectionInputs>) {
    let Some(queue) = source.queue().filter(|_| dry_run) else { return source.run(inbox).await };
    let becomes = async |wanted_taken: bool| {
        while reader_of(&queue, &election_inputs).is_some() != wanted_taken {
            sleep(CHECK_EVERY).await;
        }
    };
    loop {
        if let Some(namespace) = reader_of(&queue, &election_inputs) {
            inbox.polled(Err(Error::failed(format!(
                "the dry run refuses to read {queue}, because the live Lifeboat in namespace {namespace} reads it and \
                 would miss notices: give the dry run a queue of its own"
            ))));
            becomes(false).await;
        }
        tokio::select! {
            () = source.run(inbox.clone()) => return,
            () = becomes(true) => {}
        }
    }
}

/// The namespace of a live controller that reads this queue.
fn reader_of(queue: &String, election_inputs: &ElectionInputs) -> Option<String> {
    let leases = election_inputs.live_leases.lock();
    let is_recent = |at| Kube::now().duration_since(at) < CLAIM_LASTS;
    let mut live = leases.iter().filter(|(_, lease)| lease.renewed().is_some_and(is_recent));
    live.find(|(_, lease)| lease.report().queues.contains(queue)).map(|(namespace, _)| namespace.clone())
}
