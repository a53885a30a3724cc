//! Carries out the engine's requests. There is one function for each, and none keeps any state.
//!
//! It may import `config`, `kube`, `objects`, `store` and `telemetry`.

// A new request or read must not compile until it has a line here.
#![deny(clippy::wildcard_enum_match_arm)]

pub mod detaching;
pub mod events;
pub mod holders;
pub mod nodes;
pub mod owners;
pub mod placeholders;
pub mod pods;
mod readiness;
pub mod reads;
pub mod services;
pub mod workloads;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kube::api::ListParams;
use lifeboat_api::names;
use lifeboat_core::{model::pod_entry::PodAction, plan::PodStep};
use lifeboat_engine::{Fault, FaultKind, PodRef, ProviderRequest, Reply, Request};
use lifeboat_provider::{Error, Hooks};
use serde_json::json;

use crate::{
    config::{Config, Providers},
    kube::{Failure, Kube, Leadership},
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
    pub async fn execute(&self, request: &Request) -> Result<Reply, Fault> {
        self.execute_on(&self.kube, request).await
    }

    pub async fn execute_for_review(&self, request: &Request) -> Result<Reply, Fault> {
        self.execute_on(&self.guard_kube, request).await
    }

    async fn execute_on(&self, kube: &Kube, request: &Request) -> Result<Reply, Fault> {
        // A storm has a task for each pod's step. Those are boxed apart, so that they are not as large as every other
        // kind of request together.
        if let Request::Step { pod, step, version } = request {
            return Ok(Box::pin(take_step(kube, pod, step, version.clone())).await?);
        }
        Box::pin(self.dispatch(kube, request)).await
    }

    async fn dispatch(&self, kube: &Kube, request: &Request) -> Result<Reply, Fault> {
        let config = &self.config;
        let record = |record: Option<_>| Reply::Record(record.map(records::view).map(Box::new));
        let done = |()| Reply::Done;
        let result = match request {
            Request::Step { pod, step, version } => take_step(kube, pod, step, version.clone()).await,
            Request::CreateRecord { name, node, machine, notice } => {
                let new = records::managed(name, node, Some(*machine.clone()), vec![*notice.clone()], config.dry_run);
                once_more_if_lost(|| records::create(kube, &new)).await.map(Some).map(record)
            }
            Request::CreateClosedRecord { name, machine, notice, digest } => {
                let new = records::managed(name, &digest.node, Some(*machine.clone()), vec![*notice.clone()], false);
                records::create_closed(kube, new, digest).await.map(Some).map(record)
            }
            Request::WriteWorkloads { record, workloads } => {
                records::write_workloads(kube, (&record.name, &record.uid), workloads).await.map(done)
            }
            Request::AddNotice { record: open, notice } => {
                once_more_if_lost(|| records::add_notice(kube, open, notice)).await.map(record)
            }
            Request::GetRecord { name } => kube.get(&kube.all(), name).await.map(record),
            Request::WriteStatus { record, change } => {
                records::write_status(kube, (&record.name, &record.uid), &change.from, &change.to).await.map(done)
            }
            Request::CloseRecord { record, change, digest } => {
                records::finish(kube, (&record.name, &record.uid), &change.from, &change.to, digest).await.map(done)
            }
            Request::LeaveTombstone { name, machine, notices, status, digest } => {
                let machine = machine.as_deref().cloned();
                let new = records::managed(name, &digest.node, machine, notices.clone(), digest.dry_run);
                records::leave_tombstone(kube, new, status, digest).await.map(Box::new).map(Reply::Closed)
            }
            Request::AmendDigest { record, digest } => {
                records::label_as_finished(kube, (&record.name, &record.uid), digest, None).await.map(done)
            }
            Request::DeleteRecord { record } => records::delete(kube, (&record.name, &record.uid)).await.map(done),
            Request::EndTurn { record, at } => {
                records::end_turn(kube, (&record.name, &record.uid), *at).await.map(done)
            }
            Request::PatchMarks { from, to } => {
                nodes::reply(kube, from, nodes::patch_marks(kube, from, to).await, &self.policy).await
            }
            Request::PatchNews { from, to } => {
                nodes::reply(kube, from, nodes::patch_news(kube, from, to).await, &self.policy).await
            }
            Request::ListPods { node, consistent } => pods::all_on(kube, node, *consistent).await.map(Reply::Pods),
            Request::Restore { pod } => readiness::restore(kube, pod).await.map(done),
            Request::TellPod { pod, notice } => pods::tell(kube, pod, notice.as_deref()).await.map(done),
            Request::ListLeaving { node, consistent } => pods::leaving(kube, node, *consistent).await.map(Reply::Pods),
            Request::ListDetached { node } => {
                let params = node.as_deref().map_or_else(|| ListParams::default().match_any(), pods::on_node);
                detaching::detached_pods(kube, params).await.map(Reply::Pods)
            }
            Request::GetPod { pod } => pods::version(kube, pod).await,
            Request::HandBack { pod } => detaching::hand_back(kube, pod).await.map(done),
            Request::SetGuard { pod, version, mark } => {
                pods::set_guard(kube, pod, version.as_deref(), mark.as_ref()).await.map(done)
            }
            Request::ListHolders => match holders::list(kube).await? {
                Some(holders) => Ok(Reply::Holders(holders)),
                None => return Err(Fault::new(FaultKind::Denied, "there are no holders")),
            },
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
            Request::StoreNotes(notes) => {
                let lease = (&*config.namespace, &*config.notes_lease_name());
                leases::annotate(kube, lease, names::NOTES, json!(json!(notes).to_string())).await.map(done)
            }
            Request::Read(read) => Box::pin(reads::read(kube, read, &self.policy)).await.map(Box::new).map(Reply::Read),
            Request::Event { about, severity, reason, message, at } => {
                events::publish(kube, events::reference(about, config), *severity, *reason, message, *at)
                    .await
                    .map(done)
            }
            Request::Provider(request) => {
                return Box::pin(self.ask_provider(request)).await.map_err(|error| match error {
                    Error::Denied(problem) => Fault::new(FaultKind::Denied, problem),
                    Error::Failed(problem) => Fault::new(FaultKind::Other, problem),
                });
            }
            Request::Watch(_) => {
                return Err(Fault::new(
                    FaultKind::Other,
                    "a watch outlasts its request, so only the driver can start one",
                ));
            }
        };
        Ok(result?)
    }

    async fn ask_provider(&self, request: &ProviderRequest) -> Result<Reply, Error> {
        if !self.leadership.holds() {
            return Err(Error::failed(Failure::NotLeader));
        }
        let power = &self.providers.power;
        match request {
            ProviderRequest::ReadPower { witness, subjects } => {
                power[*witness].read(subjects).await.map(Reply::PowerReports)
            }
            ProviderRequest::CutPower { witness, subject } => {
                power[*witness].cut_power(subject).await.map(|()| Reply::Done)
            }
            ProviderRequest::RestorePower { witness, subject } => {
                power[*witness].restore_power(subject).await.map(|()| Reply::Done)
            }
            ProviderRequest::ReadStatuses => {
                let statuses = try_join_all(power.iter().map(|witness| witness.statuses())).await?;
                Ok(Reply::Statuses(statuses.into_iter().flatten().collect()))
            }
            ProviderRequest::DescribeInstances(ids) => {
                self.hooks()?.instances(ids, self.policy.for_nodes().hooks.tag()).await.map(Reply::Instances)
            }
            ProviderRequest::ReadHookTimeout(hook) => {
                let timeout = self.hooks()?.timeout(hook).await?;
                Ok(Reply::HookTimeout { timeout, ceiling: self.hooks()?.ceiling(timeout) })
            }
            ProviderRequest::RenewHook(hook) => self.hooks()?.heartbeat(hook).await.map(Reply::Hook),
            ProviderRequest::CompleteHook(hook) => self.hooks()?.complete(hook).await.map(Reply::Hook),
        }
    }

    fn hooks(&self) -> Result<&dyn Hooks, Error> {
        self.providers.hooks.as_deref().ok_or_else(|| Error::failed("no provider has lifecycle hooks"))
    }
}

async fn take_step(kube: &Kube, pod: &PodRef, step: &PodStep, version: Option<String>) -> Result<Reply, Failure> {
    match step {
        PodStep::Evict { grace, .. } => pods::evict(kube, pod, *grace).await,
        PodStep::Override { grace, ask_first } => pods::override_hold(kube, pod, *grace, *ask_first).await,
        PodStep::Change(change) => Box::pin(detaching::change(kube, pod, change)).await,
        PodStep::Withdraw { .. } => Box::pin(readiness::withdraw(kube, pod)).await,
        PodStep::Delete { grace } => pods::delete(kube, pod, PodAction::Deleted, grace.at(Kube::now()), None).await,
        PodStep::Force { fail_first, .. } => pods::force(kube, pod, *fail_first, version).await,
    }
}

/// A notice that is not stored waits for its queue to deliver it again, which is a third of Google's whole warning. So a
/// write that is lost with its connection is made once more. Both writes that store a notice are safe to repeat.
async fn once_more_if_lost<T, F: Future<Output = Result<T, Failure>>>(write: impl Fn() -> F) -> Result<T, Failure> {
    let began = Instant::now();
    match write().await {
        Err(Failure::TimedOut | Failure::Unreachable(_)) if began.elapsed() < REDELIVERY => write().await,
        result => result,
    }
}
