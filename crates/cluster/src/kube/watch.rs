//! A list and watch that outlasts errors.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use backon::ExponentialBuilder;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, ExponentialBackoff},
    },
};
use lifeboat_api::names;
use lifeboat_core::model::pod::Key;
use lifeboat_engine::Change;
use serde::de::DeserializeOwned;

use super::{Failure, PAGE};

/// A proxy in between may answer pings for a server that is gone. That goes unnoticed until the watch was due to end,
/// so watches are short. Resuming one is cheap.
pub(super) const WATCH_SECONDS: u32 = 25;
const LIST_PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses after an error are short, since a notice may be waiting. The jitter adds up to as much again.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();

pub trait Watchable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

/// Is given the plural name of the watched resource, and why its list or watch failed.
type OnFailure = dyn Fn(&str, Failure) + Send;

pub struct Watch<K> {
    api: Api<K>,
    config: watcher::Config,
    on_failure: Box<OnFailure>,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    /// What the list that is under way has held so far.
    listing: Option<BTreeSet<Key>>,
}

/// Lists from the server's cache, which has an index by node. Where that could be too old, the planner also asks for
/// a consistent list.
pub fn pods_on(node: &str) -> watcher::Config {
    // With a page size, kube asks for a consistent list, which reads every pod of the cluster from etcd.
    watcher::Config { page_size: None, ..config().fields(&format!("spec.nodeName={node}")).any_semantic() }
}

/// The pods that have the guard's mark. The server filters them, so memory does not follow the number of pods.
pub fn guarded_pods() -> watcher::Config {
    watcher::Config { page_size: None, ..config().labels(names::GUARDED).any_semantic() }
}

pub fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE)
}

impl<K: Watchable> Watch<K> {
    pub fn new(api: Api<K>, config: watcher::Config, on_failure: impl Fn(&str, Failure) + Send + 'static) -> Self {
        let events = open(&api, &config);
        Self { api, config, on_failure: Box::new(on_failure), events, listing: Some(BTreeSet::new()) }
    }

    pub async fn next(&mut self) -> Change<K> {
        loop {
            // The watcher puts no limit on a list.
            let limit = if self.listing.is_some() { LIST_PAGE_TIMEOUT } else { Duration::MAX };
            let Ok(Some(event)) = tokio::time::timeout(limit, self.events.next()).await else {
                self.events = open(&self.api, &self.config);
                continue;
            };
            match event {
                Ok(Event::Init) => self.listing = Some(BTreeSet::new()),
                Ok(Event::InitApply(object)) => {
                    let key = (object.namespace().unwrap_or_default(), object.name_any());
                    self.listing.get_or_insert_default().insert(key);
                    return Change::Found(Box::new(object));
                }
                Ok(Event::InitDone) => return Change::Listed(self.listing.take().unwrap_or_default()),
                Ok(Event::Apply(object)) => return Change::Applied(Box::new(object)),
                Ok(Event::Delete(object)) => return Change::Deleted(Box::new(object)),
                Err(error) => {
                    if let Some(failure) = failure_of(error) {
                        (self.on_failure)(&K::plural(&()), failure);
                    }
                }
            }
        }
    }
}

fn open<K: Watchable>(api: &Api<K>, config: &watcher::Config) -> BoxStream<'static, watcher::Result<Event<K>>> {
    watcher::watcher(api.clone(), config.clone()).backoff(ExponentialBackoff::from(PAUSES)).boxed()
}

fn failure_of(error: watcher::Error) -> Option<Failure> {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Some(Failure::from(error)),
        WatchError(status) => Some(Failure::Refused(status)),
        NoResourceVersion => None,
    }
}
