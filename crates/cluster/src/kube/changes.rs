//! A watch on every object of a kind that lists none and keeps none. It costs the same however many of them are followed.

use std::time::Duration;

use futures::TryStreamExt;
use kube::{
    ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Failure, Kube,
    watch::{WATCH_SECONDS, Watchable},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A missing permission is seldom granted within seconds.
const RETRY_DENIED_AFTER: Duration = Duration::from_secs(30);

pub enum Happening<K> {
    /// Every change after this version will be told. Those before it may have been missed.
    Began(String),
    /// With whether the object still exists.
    Changed(K, bool),
    /// Changes go untold until the next `Began`.
    Failed(Failure),
}

/// It never returns.
pub async fn run<K: Watchable>(kube: &Kube, mut tell: impl FnMut(Happening<K>)) {
    loop {
        let Err(failure) = watch_from_now(kube, &mut tell).await;
        let pause = if failure.is_forbidden_by_rbac() { RETRY_DENIED_AFTER } else { RETRY_AFTER };
        tell(Happening::Failed(failure));
        sleep(pause).await;
    }
}

async fn watch_from_now<K: Watchable>(
    kube: &Kube,
    tell: &mut impl FnMut(Happening<K>),
) -> Result<std::convert::Infallible, Failure> {
    let api = kube.all::<K>();
    // No object has this name, so the list brings only the version at which the server's cache stands.
    let nothing = ListParams::default().fields("metadata.name=-").match_any();
    let mut version = kube.read(api.list(&nothing)).await?.metadata.resource_version.unwrap_or_default();
    let (params, mut has_begun) = (WatchParams::default().timeout(WATCH_SECONDS), false);
    loop {
        let began_at = Instant::now();
        let mut events = Box::pin(kube.read(api.watch(&params, &version)).await?);
        if !std::mem::replace(&mut has_begun, true) {
            tell(Happening::Began(version.clone()));
        }
        let limit = Duration::from_secs(u64::from(WATCH_SECONDS) + 5);
        while let Some(event) = timeout(limit, events.try_next()).await.map_err(|_| Failure::TimedOut)?? {
            let (object, exists) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(Failure::Refused(status)),
            };
            version = object.resource_version().unwrap_or(version);
            tell(Happening::Changed(object, exists));
        }
        // A proxy may close every watch at once.
        sleep_until(began_at + RETRY_AFTER).await;
    }
}
