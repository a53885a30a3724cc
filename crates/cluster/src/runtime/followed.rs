//! Keeps the engine told of the workloads that it follows.
//!
//! Each is read once, and is then kept up to date from at most three watches, on all pods, Deployments and ReplicaSets. Those
//! keep nothing of any other workload, and end with the last one that is followed. A watch for each workload would be
//! tens of thousands in a large storm.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::OptionFuture;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use kube::ResourceExt;
use lifeboat_core::{
    model::workload::{Size, WorkloadRef},
    util::is_newer,
};
use lifeboat_engine::{Input, Reply, RequestId};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::handle::Handle;
use crate::{
    execute::{owners::WorkloadSpec, workloads::Workload},
    kube::{
        Kube,
        changes::{self, Happening},
        watch::Watchable,
    },
    objects::Pod,
    telemetry::Telemetry,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How often a workload is read while a watch that it needs does not work.
const READ_WITHOUT_WATCH: Duration = Duration::from_secs(3);
/// How often an owner of another kind is read, for a change to its size. Its pods are watched all the same.
const READ_OTHER_OWNER: Duration = Duration::from_secs(20);

/// The watches that some follower keeps running.
#[derive(Default)]
pub struct SharedWatches {
    pods: Weak<SharedWatch>,
    deployments: Weak<SharedWatch>,
    replica_sets: Weak<SharedWatch>,
}

struct SharedWatch {
    followers: Arc<Followers>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Followers {
    /// By the workload, without its API version.
    inboxes: Mutex<BTreeMap<WorkloadRef, BTreeMap<RequestId, mpsc::UnboundedSender<News>>>>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Default, PartialEq)]
enum Progress {
    #[default]
    Starting,
    /// Every change up to this version has been passed on.
    At(String),
    Failed,
}

#[derive(Clone)]
enum News {
    /// With whether it still exists.
    Pod(Arc<Pod>, bool),
    Owner(Box<WorkloadSpec>),
    /// A watch has failed or begun again, so something may have been missed.
    Gap,
}

pub struct Follower {
    id: RequestId,
    key: WorkloadRef,
    kube: Kube,
    pods: Arc<SharedWatch>,
    owners: Option<Arc<SharedWatch>>,
    inbox: mpsc::UnboundedReceiver<News>,
}

impl SharedWatches {
    pub fn follow(&mut self, id: RequestId, key: &WorkloadRef, kube: &Kube, telemetry: &Telemetry) -> Follower {
        let pods = share(&mut self.pods, kube, telemetry, of_pod);
        let owners = match (key.api_version.as_deref(), key.kind.as_str()) {
            (Some("apps/v1"), "Deployment") => Some(share(&mut self.deployments, kube, telemetry, of_deployment)),
            (Some("apps/v1"), "ReplicaSet") => Some(share(&mut self.replica_sets, kube, telemetry, of_replica_set)),
            _ => None,
        };
        let (sender, inbox) = mpsc::unbounded_channel();
        let follower = Follower { id, key: key.clone(), kube: kube.clone(), pods, owners, inbox };
        for followers in follower.watches() {
            followers.inboxes.lock().entry(follower.address()).or_default().insert(id, sender.clone());
        }
        follower
    }
}

/// `route` passes a changed object to those who follow it.
fn share<K: Watchable + Sync>(
    running: &mut Weak<SharedWatch>,
    kube: &Kube,
    telemetry: &Telemetry,
    route: fn(&Followers, K, bool),
) -> Arc<SharedWatch> {
    if let Some(watch) = running.upgrade() {
        return watch;
    }
    let (followers, kube, on_failure) = (Arc::<Followers>::default(), kube.clone(), telemetry.on_watch_failure());
    let told = followers.clone();
    let tell = move |happening: Happening<K>| match happening {
        Happening::Began(version) => told.turn_to(Progress::At(version)),
        Happening::Changed(object, exists) => {
            // A follower that comes later than this lists at this version, and one that came earlier is told.
            told.progress.send_replace(Progress::At(object.resource_version().unwrap_or_default()));
            route(&told, object, exists);
        }
        Happening::Failed(failure) => {
            on_failure(&K::plural(&()), failure);
            told.turn_to(Progress::Failed);
        }
    };
    let task = JoinSet::from_iter([async move { changes::run(&kube, tell).await }]);
    let watch = Arc::new(SharedWatch { followers, _task: task });
    *running = Arc::downgrade(&watch);
    watch
}

fn of_pod(followers: &Followers, pod: Pod, exists: bool) {
    let (ancestry, namespace, pod) = (pod.ancestry(), pod.namespace().unwrap_or_default(), Arc::new(pod));
    let controller = ancestry.controller.filter(|controller| Some(controller) != ancestry.workload.as_ref());
    for owner in ancestry.workload.into_iter().chain(controller) {
        followers.tell(&WorkloadRef::new(&namespace, &owner.kind, &owner.name), || News::Pod(pod.clone(), exists));
    }
}

fn of_deployment(followers: &Followers, object: Deployment, exists: bool) {
    of_owner(followers, object, exists, WorkloadSpec::of_deployment);
}

fn of_replica_set(followers: &Followers, object: ReplicaSet, exists: bool) {
    of_owner(followers, object, exists, WorkloadSpec::of_replica_set);
}

fn of_owner<K: Watchable>(followers: &Followers, object: K, exists: bool, convert: fn(K) -> WorkloadSpec) {
    let key = WorkloadRef::new(&object.namespace().unwrap_or_default(), &K::kind(&()), &object.name_any());
    let version = object.resource_version().unwrap_or_default();
    let spec = || WorkloadSpec { version, ..WorkloadSpec::of(Some(object).filter(|_| exists), convert) };
    followers.tell(&key, || News::Owner(Box::new(spec())));
}

impl Followers {
    fn tell(&self, key: &WorkloadRef, news: impl FnOnce() -> News) {
        if let Some(inboxes) = self.inboxes.lock().get(key) {
            let news = news();
            inboxes.values().for_each(|inbox| drop(inbox.send(news.clone())));
        }
    }

    fn turn_to(&self, progress: Progress) {
        let before = self.progress.send_replace(progress.clone());
        if before != Progress::Starting && before != progress {
            self.inboxes.lock().values().flat_map(BTreeMap::values).for_each(|inbox| drop(inbox.send(News::Gap)));
        }
    }

    /// The version up to which changes have been passed on, once the watch has begun. It is `None` while that fails.
    async fn version(&self) -> Option<String> {
        match self.progress.subscribe().wait_for(|progress| *progress != Progress::Starting).await.as_deref() {
            Ok(Progress::At(version)) => Some(version.clone()),
            _ => None,
        }
    }
}

impl Follower {
    /// Answers the request once the workload has been read, and then runs until it is dropped.
    pub async fn run(mut self, engine: Handle) {
        let mut has_answered = false;
        loop {
            // What has come so far is no newer than the reading that follows.
            while self.inbox.try_recv().is_ok() {}
            let since = self.pods.followers.version().await;
            let period = match &self.owners {
                Some(owners) if since.is_some() && owners.followers.version().await.is_some() => None,
                None if since.is_some() => Some(READ_OTHER_OWNER),
                _ => Some(READ_WITHOUT_WATCH),
            };

            let workload = Box::pin(Workload::read(&self.kube, &self.key, since.as_deref())).await;
            if !std::mem::replace(&mut has_answered, true) {
                engine.tell(Input::Reply(self.id, Ok(Reply::Done))).await;
            }
            match workload {
                // Its owner cannot be read, so there is no size to refresh. To read it again would list the whole namespace.
                Ok(workload)
                    if since.is_some() && self.key.api_version.is_none() && workload.spec.size == Size::Unknown =>
                {
                    self.keep_up(workload, None, &engine).await;
                }
                Ok(workload) => self.keep_up(workload, period.map(|period| Instant::now() + period), &engine).await,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// Returns when the workload has to be read again.
    async fn keep_up(&mut self, mut workload: Workload, until: Option<Instant>, engine: &Handle) {
        let mut batch = Vec::new();
        loop {
            engine.tell(Input::Workload(self.id, Box::new(workload.state()))).await;
            tokio::select! {
                _ = self.inbox.recv_many(&mut batch, usize::MAX) => {}
                Some(()) = OptionFuture::from(until.map(sleep_until)) => return,
            }
            for news in batch.drain(..) {
                match news {
                    News::Pod(pod, _)
                        if !is_newer(&pod.resource_version().unwrap_or_default(), &workload.listed_at) => {}
                    News::Pod(pod, true) => workload.see(&pod),
                    News::Pod(pod, false) => workload.lose(&pod),
                    News::Owner(spec) if !is_newer(&spec.version, &workload.spec.version) => {}
                    News::Owner(spec) if self.key.is_deployment() => workload.spec = *spec,
                    // These two come from the ReplicaSet's own owner.
                    News::Owner(spec) => {
                        let WorkloadSpec { obstacle, accepts_a_gap, .. } = workload.spec;
                        workload.spec = WorkloadSpec { obstacle, accepts_a_gap, ..*spec };
                    }
                    News::Gap => return,
                }
            }
        }
    }

    fn address(&self) -> WorkloadRef {
        WorkloadRef { api_version: None, ..self.key.clone() }
    }

    fn watches(&self) -> impl Iterator<Item = &Followers> {
        [&self.pods].into_iter().chain(&self.owners).map(|watch| &*watch.followers)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        for followers in self.watches() {
            let mut inboxes = followers.inboxes.lock();
            let own = inboxes.entry(self.address()).or_default();
            own.remove(&self.id);
            if own.is_empty() {
                inboxes.remove(&self.address());
            }
        }
    }
}
