//! The watches that every replica keeps. They decode each object, so that the engine's task does not have to.

use std::sync::Arc;

use kube::{
    ResourceExt,
    core::{DeserializeGuard, PartialObjectMeta},
    runtime::watcher,
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_core::{policy::Policy, util::text};
use lifeboat_engine::{Change, Input, RecordView};
use tokio::task::JoinSet;

use super::{agents, election::ElectionInputs, handle::Handle};
use crate::{
    execute::Executor,
    kube::watch::{Watch, Watchable, config},
    objects::{Budget, Lease, Node},
    store::{policy::LatestPolicy, records},
    telemetry::Telemetry,
};

const LEASE_WATCH_SECONDS: u32 = 10;
/// A Node is some 15 kB of JSON, and a page is held three times over while it is decoded.
const NODES_IN_A_PAGE: u32 = 50;

#[derive(Clone)]
struct Feed {
    executor: Arc<Executor>,
    engine: Handle,
    telemetry: Telemetry,
    election_inputs: Arc<ElectionInputs>,
}

/// The feeds run until the set is dropped.
pub fn start(
    executor: &Arc<Executor>,
    engine: &Handle,
    telemetry: &Telemetry,
    election_inputs: &Arc<ElectionInputs>,
) -> JoinSet<()> {
    let feed = Feed {
        executor: executor.clone(),
        engine: engine.clone(),
        telemetry: telemetry.clone(),
        election_inputs: election_inputs.clone(),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(feed.clone().run_nodes());
    tasks.spawn(agents::follow(executor.clone(), engine.clone(), telemetry.clone()));
    // One watch covers all namespaces, so that Lifeboat's own renewals show that the watch on node Leases is live.
    tasks.spawn(feed.clone().run("leases", config().timeout(LEASE_WATCH_SECONDS), Feed::lease));
    tasks.spawn(feed.clone().run("budgets", config(), |_, change| Some(Input::Budget(change.map(Budget::into_view)))));
    tasks.spawn(feed.clone().run("open", config().labels(&format!("!{}", names::FINISHED)), Feed::open_record));
    tasks.spawn(feed.run(
        "closed",
        config().labels(names::FINISHED),
        |_, change: Change<PartialObjectMeta<NodeDrain>>| {
            Some(Input::Closed(change.map(|record| records::closed(&record))))
        },
    ));
    tasks
}

impl Feed {
    async fn run<K: Watchable>(
        self,
        name: &'static str,
        config: watcher::Config,
        decode: fn(&Self, Change<K>) -> Option<Input>,
    ) {
        let mut watch = Watch::new(self.executor.kube.all(), config, self.telemetry.on_watch_failure());
        loop {
            self.pass_on(name, watch.next().await, decode).await;
        }
    }

    async fn pass_on<K>(&self, name: &'static str, change: Change<K>, decode: fn(&Self, Change<K>) -> Option<Input>) {
        let is_synced = matches!(change, Change::Listed(_));
        if let Some(input) = decode(self, change) {
            self.engine.tell(input).await;
        }
        if is_synced {
            self.election_inputs.mark_synced(name);
        }
    }

    /// The cache keeps only the labels and conditions that the policy reads. So a new policy reaches the engine only
    /// after the Nodes have been listed again: a rule must not miss its nodes even for a moment.
    async fn run_nodes(self) {
        let (live, Telemetry { metrics, health, .. }) = (&self.executor.policy, &self.telemetry);
        let list = || {
            let config = config().page_size(NODES_IN_A_PAGE);
            Watch::new(self.executor.kube.all(), config, self.telemetry.on_watch_failure())
        };
        let (mut watch, mut policy_changes) = (list(), live.latest.subscribe());
        let (mut latest, mut is_pending) = (live.for_nodes(), false);
        policy_changes.mark_changed();
        loop {
            tokio::select! {
                change = watch.next() => {
                    let is_listed = matches!(change, Change::Listed(_));
                    self.pass_on("nodes", change, Self::node).await;
                    if is_listed && std::mem::take(&mut is_pending) {
                        self.engine.tell(Input::Policy(Ok(Box::new(Policy::clone(&latest))))).await;
                        live.narrow_to(latest.clone());
                        metrics.policy_reloads.inc();
                        tracing::info!("the new policy applies");
                    }
                }
                _ = policy_changes.changed() => {
                    let LatestPolicy { policy, problem, .. } = policy_changes.borrow_and_update().clone();
                    metrics.policy_refused.set(problem.is_some().into());
                    health.report.lock().policy_problem = problem.as_deref().map(|problem| text::line(problem, 600));
                    if policy != latest {
                        live.widen_to(&policy);
                        latest = policy;
                        is_pending = true;
                        watch = list();
                    }
                    if let Some(problem) = problem {
                        health.complain("policy", format!("the last good policy still applies: {problem}"));
                        self.engine.tell(Input::Policy(Err(problem))).await;
                    }
                }
            }
        }
    }

    fn node(&self, change: Change<Node>) -> Option<Input> {
        let change = change.map(|node| {
            if let Some(problem) = node.unreadable() {
                self.telemetry.health.complain("node", problem);
            }
            self.executor.policy.view_of(node)
        });
        let mut draining = self.election_inputs.draining.lock();
        match &change {
            Change::Found(node) | Change::Applied(node) if node.is_victim() => _ = draining.insert(node.name.clone()),
            Change::Found(node) | Change::Applied(node) | Change::Deleted(node) => _ = draining.remove(&node.name),
            Change::Listed(keys) => draining.retain(|name| keys.contains(&(String::new(), name.clone()))),
        }
        Some(Input::Node(change))
    }

    fn lease(&self, change: Change<Lease>) -> Option<Input> {
        let is_renewal = matches!(change, Change::Applied(_));
        let config = &self.executor.config;
        let pause_lease = (config.namespace.clone(), names::PAUSE_LEASE.to_owned());
        let key = |lease: &Lease| (lease.namespace().unwrap_or_default(), lease.name_any());
        let lease = match change {
            Change::Found(lease) | Change::Applied(lease) => lease,
            Change::Deleted(lease) => return (key(&lease) == pause_lease).then_some(Input::Pause(None)),
            Change::Listed(keys) => return (!keys.contains(&pause_lease)).then_some(Input::Pause(None)),
        };
        let (namespace, name) = key(&lease);
        let is_ours = namespace == config.namespace;
        if (config.dry_run || !is_ours) && name == names::LEASE && namespace != Lease::NODE_NAMESPACE {
            self.election_inputs.live_leases.lock().insert(namespace, *lease);
            return None;
        }
        if is_ours && name == names::PAUSE_LEASE {
            return (!config.dry_run).then(|| Input::Pause(Some(lease.pause())));
        }
        if is_ours && name.strip_suffix(names::MACHINES_SUFFIX) == Some(config.lease_name()) {
            return Some(Input::Bindings(lease.bindings()));
        }
        if is_ours && name == config.lease_name() {
            let renewal =
                Input::Renewal { sent_at: lease.renewed().unwrap_or_default(), leader_guards: lease.guards() };
            self.election_inputs.leader_lease.send_replace(Some(*lease));
            is_renewal.then_some(renewal)
        } else if is_ours && name.strip_suffix(names::STANDBY_SUFFIX) == Some(config.lease_name()) {
            *self.election_inputs.standby_lease.lock() = Some(*lease);
            None
        } else {
            (namespace == Lease::NODE_NAMESPACE).then_some(Input::Heartbeat(name, lease.renewed()?))
        }
    }

    fn open_record(&self, change: Change<DeserializeGuard<NodeDrain>>) -> Option<Input> {
        let is_deletion = matches!(change, Change::Deleted(_));
        let decode = |record: DeserializeGuard<NodeDrain>| {
            let invalid = match record.0 {
                Ok(record) => return Some(records::view(record)),
                Err(invalid) => invalid,
            };
            let name = invalid.metadata.name.unwrap_or_default();
            // It may have been readable when its drain began, and that drain has to end.
            if is_deletion {
                let uid = invalid.metadata.uid.unwrap_or_default();
                return Some(RecordView { name, uid, ..RecordView::default() });
            }
            self.telemetry.health.complain("record", format!("NodeDrain {name} is passed over: {}", invalid.error));
            None
        };
        change.filter_map(decode).map(Input::Record)
    }
}
