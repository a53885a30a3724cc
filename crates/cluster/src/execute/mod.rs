//! Carries out the engine's requests. There is one function for each, and none keeps any state.
//!
//! It may import `config`, `kube`, `objects`, `store` and `telemetry`.

pub mod events;
pub mod holders;
pub mod lookups;
pub mod nodes;
pub mod placeholders;
pub mod pods;
pub mod replicators;
mod services;
pub mod workloads;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kube::api::ListParams;
use lifeboat_api::names;
use lifeboat_core::pod::PodView;
use lifeboat_engine::{Fault, FaultKind, Reply, Request};
use lifeboat_provider::{Error, Hooks};
use serde_json::json;

use crate::{
    config::{Config, Providers},
    kube::{Failure, Kube, Leadership},
    objects::{Node, Pod},
    store::{leases, policy::LivePolicy, records},
};

/// How long a source leases a message for.
const REDELIVERY: Duration = Duration::from_secs(10);

pub struct Executor {
    pub kube: Kube,
    /// For the guard's reviews. It writes on a standby too, and its connections never queue behind a storm.
    pub guard_kube: Kube,

    pub config: Config,
    pub policy: LivePolicy,
    pub providers: Providers,
    pub leadership: Leadership,
}

impl Executor {
    // Each call is boxed, so that a task is only as large as its own request needs.
    pub async fn execute(&self, request: &Request) -> Result<Reply, Fault> {
        match request {
            Request::Step { pod, step, version } => {
                Ok(Box::pin(pods::step(&self.kube, pod, step, version.clone())).await?)
            }
            Request::ReadPower { .. }
            | Request::CutPower { .. }
            | Request::RestorePower { .. }
            | Request::ReadStatuses
            | Request::DescribeInstances(_)
            | Request::ReadHookTimeout(_)
            | Request::RenewHook(_)
            | Request::CompleteHook(_) => Box::pin(self.ask_provider(request)).await.map_err(|error| match error {
                Error::Denied(problem) => Fault::new(FaultKind::Denied, problem),
                Error::Failed(problem) => Fault::new(FaultKind::Other, problem),
            }),
            Request::CreateRecord { .. } | Request::AddNotice { .. } => Ok(Box::pin(self.store_notice(request)).await?),
            Request::ListHolders => {
                let holders = Box::pin(holders::list(&self.kube)).await?;
                holders.map(Reply::Holders).ok_or_else(|| Fault::new(FaultKind::Denied, "there are no holders"))
            }
            _ => Ok(Box::pin(self.ask_kubernetes(&self.kube, request)).await?),
        }
    }

    pub async fn execute_for_review(&self, request: &Request) -> Result<Reply, Fault> {
        Ok(Box::pin(self.ask_kubernetes(&self.guard_kube, request)).await?)
    }

    /// A notice that is not stored waits for its queue to deliver it again, which is a third of Google's whole warning.
    /// So a write that is lost with its connection is made once more. Both writes are safe to repeat.
    async fn store_notice(&self, request: &Request) -> Result<Reply, Failure> {
        let began = Instant::now();
        match self.ask_kubernetes(&self.kube, request).await {
            Err(Failure::TimedOut | Failure::Unreachable(_)) if began.elapsed() < REDELIVERY => {
                self.ask_kubernetes(&self.kube, request).await
            }
            result => result,
        }
    }

    async fn ask_kubernetes(&self, kube: &Kube, request: &Request) -> Result<Reply, Failure> {
        let config = &self.config;
        let record = |record: Option<_>| Reply::Record(record.map(records::view).map(Box::new));
        let done = |()| Reply::Done;
        match request {
            Request::CreateRecord { name, node, machine, notice } => {
                let new = records::managed(name, node, Some(*machine.clone()), vec![*notice.clone()], config.dry_run);
                records::create(kube, &new).await.map(Some).map(record)
            }
            Request::AddNotice { record: open, notice } => records::add_notice(kube, open, notice).await.map(record),
            Request::GetRecord { name } => kube.get(&kube.all(), name).await.map(record),
            Request::WriteStatus { record, change } => {
                records::write_status(kube, (&record.name, &record.uid), &change.from, &change.to).await.map(done)
            }
            Request::CloseRecord { record, change, digest } => {
                records::finish(kube, (&record.name, &record.uid), &change.from, &change.to, digest).await.map(done)
            }
            Request::LeaveTombstone { name, machine, notices, status, digest } => {
                let new = records::managed(name, &digest.node, machine.clone(), notices.clone(), digest.dry_run);
                records::leave_tombstone(kube, new, status, digest).await.map(Box::new).map(Reply::Closed)
            }
            Request::AmendDigest { record, digest } => {
                records::label_as_finished(kube, (&record.name, &record.uid), digest, None).await.map(done)
            }
            Request::DeleteRecord { record } => records::delete(kube, (&record.name, &record.uid)).await.map(done),
            Request::EndTurn { record, at } => {
                records::end_turn(kube, (&record.name, &record.uid), *at).await.map(done)
            }
            Request::PatchMarks { from, to } => nodes::mark(kube, from, to, &self.policy).await,
            Request::ListLeaving { node, consistent } => {
                let params = if *consistent { pods::on_node(node) } else { pods::on_node(node).match_any() };
                let leaving = |pod: Pod| pod.leaving().map(|view: PodView| (node.clone(), view));
                kube.list(&kube.all(), params, leaving).await.map(Reply::Pods)
            }
            Request::ListDetached { node } => {
                let params = node.as_deref().map_or_else(|| ListParams::default().match_any(), pods::on_node);
                pods::detached_pods(kube, params).await.map(Reply::Pods)
            }
            Request::GetPod { pod } => pods::version(kube, pod).await,
            Request::HandBack { pod } => pods::hand_back(kube, pod).await.map(done),
            Request::SetGuard { pod, version, mark } => {
                pods::set_guard(kube, pod, version.as_deref(), mark.as_ref()).await.map(done)
            }
            Request::DeleteHolder(holder) => holders::delete(kube, &holder.namespace, &holder.pod_uid).await.map(done),
            Request::SetPlaceholders { node, is_cordoned, record, pods } => {
                let wanted =
                    placeholders::WantedPlaceholders { node, is_cordoned: *is_cordoned, record: record.as_ref(), pods };
                Box::pin(placeholders::set(kube, config, wanted)).await.map(done)
            }
            Request::ListPlaceholders => {
                let found =
                    placeholders::list(kube, Some(&config.namespace), ListParams::default().match_any()).await?;
                Ok(Reply::Nodes(found.into_iter().map(|(node, _)| node).collect()))
            }
            Request::StoreBindings(bindings) => {
                let (lease, text) =
                    ((&*config.namespace, &*config.machines_lease_name()), json!(json!(bindings).to_string()));
                leases::annotate(kube, lease, names::BINDINGS, text).await.map(done)
            }
            Request::ReadPod(key) => pods::read(kube, key).await,
            Request::ReadPeers(pod) => lookups::peer_nodes(kube, pod).await.map(Reply::Nodes),
            Request::ReadNode(name) => {
                let node = kube.get(&kube.all::<Node>(), name).await?;
                Ok(Reply::Node(node.map(|node| Box::new(node.into_view(&self.policy.for_nodes())))))
            }
            Request::ReadBalancedServices(namespace) => services::balanced(kube, namespace).await.map(Reply::Services),
            Request::ReadLocalServices => services::local(kube).await.map(Reply::Services),
            Request::ReadServicePods(service) => services::nodes(kube, service).await.map(Reply::Nodes),
            Request::ReadDeployment(key) => {
                Box::pin(replicators::read(kube, key)).await.map(replicators::ReplicatorState::reply)
            }
            Request::ReadWorkload(key) => workloads::read_all(kube, [key.clone()].into()).await.map(Reply::Workloads),
            Request::ReadWorkloadsOn { node } => workloads::on(kube, node).await.map(Reply::Workloads),
            Request::ReadClaim(key) => lookups::claim(kube, key).await,
            Request::ReadBudgetPods(budget) => lookups::budget_nodes(kube, budget).await.map(Reply::Nodes),
            Request::ReadAttachments => lookups::attachments(kube).await.map(Reply::Attachments),
            Request::ReadBalancers => services::has_balancers(kube).await.map(Reply::Balancers),
            Request::Event { about, severity, reason, message, at } => {
                events::publish(kube, events::reference(about, config), *severity, *reason, message, *at)
                    .await
                    .map(done)
            }
            other => Err(Failure::Unreachable(format!("the driver does not know the request {other:?}"))),
        }
    }

    async fn ask_provider(&self, request: &Request) -> Result<Reply, Error> {
        if !self.leadership.holds() {
            return Err(Error::failed(Failure::NotLeader));
        }
        let power = &self.providers.power;
        match request {
            Request::ReadPower { witness, subjects } => power[*witness].read(subjects).await.map(Reply::PowerReports),
            Request::CutPower { witness, subject } => power[*witness].cut_power(subject).await.map(|()| Reply::Done),
            Request::RestorePower { witness, subject } => {
                power[*witness].restore_power(subject).await.map(|()| Reply::Done)
            }
            Request::ReadStatuses => {
                let statuses = try_join_all(power.iter().map(|witness| witness.statuses())).await?;
                Ok(Reply::Statuses(statuses.into_iter().flatten().collect()))
            }
            Request::DescribeInstances(ids) => {
                self.hooks()?.instances(ids, &self.policy.for_nodes().hooks.managed_tag).await.map(Reply::Instances)
            }
            Request::ReadHookTimeout(hook) => {
                let timeout = self.hooks()?.timeout(hook).await?;
                Ok(Reply::HookTimeout { timeout, ceiling: self.hooks()?.ceiling(timeout) })
            }
            Request::RenewHook(hook) => self.hooks()?.heartbeat(hook).await.map(Reply::Hook),
            Request::CompleteHook(hook) => self.hooks()?.complete(hook).await.map(Reply::Hook),
            other => Err(Error::failed(format!("no provider takes the request {other:?}"))),
        }
    }

    fn hooks(&self) -> Result<&dyn Hooks, Error> {
        self.providers.hooks.as_deref().ok_or_else(|| Error::failed("no provider has lifecycle hooks"))
    }
}
