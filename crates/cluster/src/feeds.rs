//! The watches that feed the cache.

use std::{fmt::Debug, sync::Arc, time::Duration};

use kube::{
    Resource, ResourceExt,
    core::{DeserializeGuard, PartialObjectMeta},
    runtime::watcher,
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_core::{pod::Key, time::Timestamp};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::{
    Controller,
    cache::Finished,
    objects::{Budget, Lease, Node},
    watch::{Change, config, follow},
};

const LEASE_WATCH_SECONDS: u32 = 10;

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
