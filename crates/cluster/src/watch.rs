//! A list and watch that outlasts errors.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use lifeboat_core::pod::Key;
use serde::de::DeserializeOwned;

use crate::{
    Controller,
    client::{Failure, MISSING_CRD, PAGE},
};

/// A dead connection goes unnoticed until the watch was due to end, so watches are short. Resuming one is cheap.
const WATCH_SECONDS: u32 = 25;
const LIST_PAGE_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Change<K> {
    /// From a list, which is the truth whatever came before.
    Found(K),
    Applied(K),
    Deleted(K),
    /// A list is complete, and held just these.
    Listed(HashSet<Key>),
}

/// Lists from the server's cache, which has an index by node. Where that could be too old, the plan asks for more.
pub fn pods_on(node: &str) -> watcher::Config {
    // With a page size, kube asks for a consistent list, which reads every pod of the cluster from etcd.
    watcher::Config { page_size: None, ..config().fields(&format!("spec.nodeName={node}")).any_semantic() }
}

pub fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE)
}

/// Watches for ever, through errors.
pub async fn follow<K>(controller: &Controller, api: Api<K>, config: watcher::Config, mut apply: impl FnMut(Change<K>))
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let open = || watcher::watcher(api.clone(), config.clone()).boxed();
    let (mut stream, mut listing) = (open(), Some(HashSet::new()));
    loop {
        // The watcher puts no limit on a list.
        let limit = if listing.is_some() { LIST_PAGE_TIMEOUT } else { Duration::MAX };
        let Ok(Some(event)) = tokio::time::timeout(limit, stream.next()).await else {
            stream = open();
            continue;
        };
        match event {
            Ok(Event::Init) => listing = Some(HashSet::new()),
            Ok(Event::InitApply(object)) => {
                listing.get_or_insert_default().insert((object.namespace().unwrap_or_default(), object.name_any()));
                apply(Change::Found(object));
            }
            Ok(Event::InitDone) => apply(Change::Listed(listing.take().unwrap_or_default())),
            Ok(Event::Apply(object)) => apply(Change::Applied(object)),
            Ok(Event::Delete(object)) => apply(Change::Deleted(object)),
            Err(error) => {
                complain(controller, &K::plural(&()), error);
                tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
            }
        }
    }
}

fn complain(controller: &Controller, resource: &str, error: watcher::Error) {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let failure = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Failure::from(error),
        WatchError(status) => Failure::Refused(status),
        NoResourceVersion => return,
    };
    controller.metrics.api_error(&failure);
    match failure.code() {
        Some(410) => tracing::debug!(resource, "the watch expired; listing again"),
        Some(404) if resource == "nodedrains" => controller.reports.complain("watch", MISSING_CRD),
        _ => controller.reports.complain("watch", failure),
    }
}
