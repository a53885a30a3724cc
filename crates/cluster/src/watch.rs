//! The watches that feed the cache.

use std::{collections::HashSet, fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    core::{DeserializeGuard, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_core::{pod::Key, time::Timestamp};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::{
    Controller,
    cache::Finished,
    client::{Failure, MISSING_CRD, PAGE},
    objects::{Budget, Lease, Node},
    records,
};

/// A dead connection goes unnoticed until the watch was due to end, so watches are short. Resuming one is cheap.
const WATCH_SECONDS: u32 = 25;
const LEASE_WATCH_SECONDS: u32 = 10;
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

fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE)
}

pub fn start(controller: &Arc<Controller>) -> JoinSet<()> {
    fn spawn<K>(
        tasks: &mut JoinSet<()>,
        controller: &Arc<Controller>,
        name: &'static str,
        config: watcher::Config,
        apply: fn(&Controller, Change<K>),
    ) where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let controller = controller.clone();
        tasks.spawn(async move {
            let on_change = |change| {
                let listed = matches!(change, Change::Listed(_));
                apply(&controller, change);
                if listed {
                    controller.cache.mark_synced(name);
                }
            };
            follow(&controller, controller.kube.all(), config, on_change).await;
        });
    }
    let mut tasks = JoinSet::new();
    spawn(&mut tasks, controller, "nodes", config(), node_changed);
    // Across namespaces, so that Lifeboat's own renewals show that the watch on node Leases is live.
    spawn(&mut tasks, controller, "leases", config().timeout(LEASE_WATCH_SECONDS), lease_changed);
    spawn(&mut tasks, controller, "budgets", config(), budget_changed);
    spawn(&mut tasks, controller, "open", config().labels(&format!("!{}", names::FINISHED)), record_changed);
    spawn(&mut tasks, controller, "finished", config().labels(names::FINISHED), finished_changed);
    let controller = controller.clone();
    tasks.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            controller.cache.lock().forget_the_departed(Timestamp::now());
        }
    });
    tasks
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

fn cluster_key(name: &str) -> Key {
    (String::new(), name.to_owned())
}

fn node_changed(controller: &Controller, change: Change<Node>) {
    let (cache, policy) = (&controller.cache, &controller.config.policy);
    match change {
        Change::Found(node) => cache.lock().put_node(node.into_view(policy)),
        Change::Applied(node) => cache.lock().put_node_if_newer(node.into_view(policy)),
        Change::Deleted(node) => cache.lock().delete_node(&node.name_any()),
        Change::Listed(keys) => {
            let mut state = cache.lock();
            let names = state.nodes().map(|known| &known.view.name);
            let gone: Vec<_> = names.filter(|name| !keys.contains(&cluster_key(name))).cloned().collect();
            gone.iter().for_each(|name| state.delete_node(name));
        }
    }
}

fn lease_changed(controller: &Controller, change: Change<Lease>) {
    let witnessed = matches!(change, Change::Applied(_));
    let (Change::Found(lease) | Change::Applied(lease)) = change else { return };
    let (namespace, name, now) = (lease.namespace().unwrap_or_default(), lease.name_any(), Timestamp::now());
    let mut state = controller.cache.lock();
    if namespace == controller.config.namespace && name == controller.lease_name() {
        if witnessed {
            state.pulses.watch_is_live(now);
        }
        controller.cache.leader_lease.send_replace(Some(lease));
    } else if namespace == controller.config.namespace
        && name.strip_suffix(names::STANDBY_SUFFIX) == Some(controller.lease_name())
    {
        state.standby_lease = Some(lease);
    } else if namespace == Lease::NODE_NAMESPACE
        && lease.renewed().is_some_and(|heartbeat| state.pulses.observe(&name, heartbeat, now))
    {
        state.changed(&name);
    }
}

fn budget_changed(controller: &Controller, change: Change<Budget>) {
    let mut state = controller.cache.lock();
    let keep = !matches!(change, Change::Deleted(_));
    match change {
        Change::Found(budget) | Change::Applied(budget) | Change::Deleted(budget) => {
            let budget = budget.into_view();
            let budgets = state.budgets.entry(budget.namespace.clone()).or_default();
            let place = budgets.binary_search_by(|known| known.name.cmp(&budget.name));
            let (Ok(index) | Err(index)) = place;
            budgets.splice(index..index + usize::from(place.is_ok()), keep.then_some(budget));
        }
        Change::Listed(keys) => {
            for budgets in state.budgets.values_mut() {
                budgets.retain(|budget| keys.contains(&(budget.namespace.clone(), budget.name.clone())));
            }
        }
    }
    if !keep {
        state.budgets.retain(|_, budgets| !budgets.is_empty());
    }
    controller.cache.budgets_changed.send_replace(());
}

fn record_changed(controller: &Controller, change: Change<DeserializeGuard<NodeDrain>>) {
    let mut state = controller.cache.lock();
    match change {
        Change::Found(record) | Change::Applied(record) => match record.0 {
            Ok(record) if record.spec.dry_run == controller.config.dry_run => state.put_record(record),
            Ok(_) => {}
            Err(invalid) => {
                let name = invalid.metadata.name.unwrap_or_default();
                controller.reports.complain("record", format!("NodeDrain {name} is passed over: {}", invalid.error));
            }
        },
        // This watch also reports a record that gets the finished label as deleted.
        Change::Deleted(record) => record.0.iter().for_each(|record| state.drop_record(record, true)),
        Change::Listed(keys) => {
            let gone: Vec<_> =
                state.all_open().filter(|r| !keys.contains(&cluster_key(&r.name_any()))).cloned().collect();
            gone.iter().for_each(|record| state.drop_record(record, false));
        }
    }
}

fn finished_changed(controller: &Controller, change: Change<PartialObjectMeta<NodeDrain>>) {
    let finished = &mut controller.cache.lock().finished;
    match change {
        Change::Found(record) | Change::Applied(record) => {
            finished.insert(record.name_any(), Finished::of(&record));
        }
        Change::Deleted(record) => drop(finished.remove(&record.name_any())),
        Change::Listed(keys) => finished.retain(|name, _| keys.contains(&cluster_key(name))),
    }
}

impl Finished {
    pub fn of(record: &impl ResourceExt) -> Self {
        let digest = records::digest_of(record);
        // Without a digest its age is unknown, so it is not Lifeboat's to remove.
        let managed = digest.is_some() && record.labels().get(names::MANAGED_BY).is_some_and(|by| by == names::MANAGER);
        Self { uid: record.uid().unwrap_or_default(), managed, digest: digest.unwrap_or_default() }
    }
}
