//! Leader election. A leader stops acting before its Lease expires, and hands over when it is about to go.

mod inputs;
mod latency;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use lifeboat_api::names;
use lifeboat_core::util::time::{SignedDuration, Timestamp, secs};
use lifeboat_engine::Notes;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use self::latency::RenewalLatency;
use super::handle::{DriverCommand, Handle};
use crate::{
    config::Config,
    execute::Executor,
    kube::{Failure, Kube, Leadership, bounded},
    objects::Lease,
    telemetry::{
        Telemetry,
        watchdog::{Watchdog, Watched},
    },
};

pub use self::inputs::ElectionInputs;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(5);
/// How long a replica on a node that is being drained leaves a vacant Lease to the others.
const ABSTAIN_FOR: Duration = Duration::from_secs(2);
/// How long status and Events get before a handover, which is to take under a second.
const LAST_WRITES: Duration = Duration::from_millis(300);
/// An installation whose Lease has not been renewed for this long is gone, and not just changing its leader.
const INSTALLATION_GONE_AFTER: SignedDuration = secs(20);

enum StepDown {
    Lost,
    /// This replica's own node is being drained.
    Draining,
    Shutdown,
}

pub struct Election<'a> {
    api: Api<Lease>,
    config: &'a Config,
    leadership: &'a Leadership,
    engine: &'a Handle,
    telemetry: &'a Telemetry,
    inputs: &'a ElectionInputs,
    watched: Watched<'a>,
    identity: String,
    latency: RenewalLatency,
    /// The standby's announcement that the last handover relied on. It may have died since.
    relied_on: Option<Timestamp>,
}

impl<'a> Election<'a> {
    pub fn new(
        client: &Client,
        executor: &'a Executor,
        engine: &'a Handle,
        telemetry: &'a Telemetry,
        inputs: &'a ElectionInputs,
        watchdog: &'a Watchdog,
    ) -> Self {
        let Executor { config, leadership, .. } = executor;
        Self {
            api: Api::namespaced(client.clone(), &config.namespace),
            identity: format!("{}_{:08x}", config.pod_name.as_deref().unwrap_or("lifeboat"), fastrand::u32(..)),
            watched: watchdog.watch("election"),
            latency: RenewalLatency::default(),
            relied_on: None,
            config,
            leadership,
            engine,
            telemetry,
            inputs,
        }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) {
        while let Some((mut lease, notes)) = shutdown.run_until_cancelled(self.campaign()).await {
            tracing::info!(identity = self.identity, "leading");
            self.engine.send(DriverCommand::Lead(notes)).await;
            let step_down = self.hold(&mut lease, shutdown).await;
            let is_willing = !matches!(step_down, StepDown::Lost);
            if is_willing {
                let (quiet, is_quiet) = oneshot::channel();
                self.engine.send(DriverCommand::Leave(quiet)).await;
                let _ = timeout(LAST_WRITES, is_quiet).await;
            }
            self.leadership.set(None);
            self.engine.send(DriverCommand::StandBy).await;
            if is_willing {
                self.release().await;
            }
            match step_down {
                StepDown::Lost => tracing::warn!("could not renew the Lease; standing by"),
                StepDown::Draining => {
                    tracing::info!("this replica's node is being drained; handed over and standing by")
                }
                StepDown::Shutdown => tracing::info!("handed over"),
            }
        }
    }

    /// Gives the Lease, with the last leader's notes.
    async fn campaign(&mut self) -> (Lease, Notes) {
        let mut changes = self.inputs.leader_lease.subscribe();
        let mut seen = (changes.borrow_and_update().clone(), Instant::now());
        let mut announce_at = Instant::now();
        loop {
            self.watched.turn();
            let holder = seen.0.as_ref().and_then(Lease::holder);
            let due = seen.1 + self.wait_before_taking(seen.0.as_ref());
            if let Some(namespace) = self.other_installation().filter(|_| seen.0.is_none()) {
                let problem = format!(
                    "not starting, because another Lifeboat runs in the namespace {namespace}, and two would undo each \
                     other's work. Uninstall one of them"
                );
                self.telemetry.health.complain("lease", problem);
                sleep(RENEW_EVERY).await;
            } else if Instant::now() >= due {
                match self.try_to_take(&mut seen).await {
                    Ok(Some(taken)) => return taken,
                    Ok(None) => continue,
                    Err(failure) => {
                        self.complain(&failure);
                        sleep(RENEW_EVERY / 2).await;
                    }
                }
            } else if holder.is_some() && Instant::now() >= announce_at && !self.is_being_drained() {
                announce_at = Instant::now() + ANNOUNCE_EVERY;
                self.announce().await.unwrap_or_else(|failure| self.complain(&failure));
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {
                    let lease = changes.borrow_and_update().clone();
                    if version(&lease) != version(&seen.0) {
                        seen = (lease, Instant::now());
                    }
                }
                () = sleep_until(due.min(Instant::now() + RENEW_EVERY)) => {}
            }
        }
    }

    /// The namespace of another live controller. It holds back only a namespace's first leader, since anyone who has a
    /// namespace can make such a Lease, and must not be able to stop a controller that is in use.
    fn other_installation(&self) -> Option<String> {
        let leases = self.inputs.live_leases.lock();
        let is_recent = |at| Kube::now().duration_since(at).abs() < INSTALLATION_GONE_AFTER;
        let running = leases.iter().find(|(_, lease)| lease.renewed().is_some_and(is_recent));
        running.filter(|_| !self.config.dry_run).map(|(namespace, _)| namespace.clone())
    }

    /// How long after its last change this replica may try to take the Lease.
    fn wait_before_taking(&self, lease: Option<&Lease>) -> Duration {
        let is_taken = |lease: &&Lease| lease.holder().is_some_and(|holder| holder != self.identity);
        let taken = lease.filter(is_taken).map_or(Duration::ZERO, Lease::duration);
        taken + if self.is_being_drained() && self.standby_elsewhere().is_some() { ABSTAIN_FOR } else { Duration::ZERO }
    }

    /// Takes the Lease if it is still as it was seen. The watch may be behind, so this reads it afresh.
    async fn try_to_take(&mut self, seen: &mut (Option<Lease>, Instant)) -> Result<Option<(Lease, Notes)>, Failure> {
        let (sent, name) = (Instant::now(), self.config.lease_name());
        let live = bounded(self.latency.call_timeout(), self.api.get_opt(name)).await;
        let live = live.inspect_err(|_| self.latency.observe(sent.elapsed()))?;
        self.watched.turn();
        if version(&live) != version(&seen.0) {
            *seen = (live, Instant::now());
            return Ok(None);
        }
        let notes = self.last_notes(live.as_ref()).await?;
        self.watched.turn();
        match self.claim(live.as_ref()).await {
            Err(failure) if failure.is_conflict() || failure.is_already_there() => Ok(None),
            result => result.map(|lease| Some((lease, notes))),
        }
    }

    /// A leader of commit eb706ce leaves its notes on the leader's Lease. Those are moved, since a claim removes them.
    /// No refusal may leave the cluster without a leader, who stores the notes again in any case.
    async fn last_notes(&self, leaders: Option<&Lease>) -> Result<Notes, Failure> {
        let name = self.config.notes_lease_name();
        let stored = match bounded(self.latency.call_timeout(), self.api.get_opt(&name)).await {
            Err(failure) if failure.is_forbidden_by_rbac() => {
                self.complain(&failure);
                Notes::default()
            }
            result => result?.and_then(|lease| lease.notes()).unwrap_or_default(),
        };
        let Some(newer) = leaders.and_then(Lease::notes) else { return Ok(stored) };
        self.watched.turn();
        let notes = newer.with_earlier(stored);
        let metadata = json!({"name": name, "annotations": {names::NOTES: json!(notes).to_string()}});
        let body = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        if let Err(failure) = self.put(&name, body).await {
            self.complain(&failure);
        }
        Ok(notes)
    }

    async fn claim(&mut self, current: Option<&Lease>) -> Result<Lease, Failure> {
        let (name, sent) = (self.config.lease_name(), Instant::now());
        let mut body = self.body(name);
        if current.and_then(Lease::holder) != Some(&self.identity) {
            body["spec"]["acquireTime"] = body["spec"]["renewTime"].clone();
        }
        // This renewal may land even if its answer is lost, and it may name a shorter duration than the last.
        let until = sent + self.latency.act_for();
        self.leadership.set(self.leadership.until().map(|earlier| earlier.min(until)));
        let result = match current {
            Some(current) => {
                body["metadata"]["resourceVersion"] = json!(current.resource_version());
                body["metadata"]["annotations"][names::NOTES] = Value::Null;
                self.patch(name, body).await
            }
            None => self.create(&body).await,
        };
        self.latency.observe(sent.elapsed());
        self.watched.turn();
        result.inspect(|_| self.leadership.set(Some(until)))
    }

    async fn hold(&mut self, lease: &mut Lease, shutdown: &CancellationToken) -> StepDown {
        let mut renew_at = Instant::now() + RENEW_EVERY;
        loop {
            self.watched.turn();
            let Some(until) = self.leadership.until() else {
                return StepDown::Lost;
            };
            let standby = self.standby_elsewhere();
            if self.is_being_drained() && standby.is_some() && standby != self.relied_on {
                self.relied_on = standby;
                return StepDown::Draining;
            }
            if Instant::now() >= renew_at {
                renew_at = Instant::now() + RENEW_EVERY;
                match tokio::time::timeout_at(until, self.renew(lease)).await {
                    Ok(Ok(true)) => {}
                    Ok(Err(failure)) => self.complain(&failure),
                    Ok(Ok(false)) | Err(_) => return StepDown::Lost,
                }
            }
            if shutdown.run_until_cancelled(sleep(Duration::from_millis(100))).await.is_none() {
                return StepDown::Shutdown;
            }
        }
    }

    /// Returns whether the Lease is still ours.
    async fn renew(&mut self, lease: &mut Lease) -> Result<bool, Failure> {
        *lease = match self.claim(Some(lease)).await {
            // A renewal that timed out may have landed after all.
            Err(failure) if failure.is_conflict() => {
                bounded(self.latency.call_timeout(), self.api.get(self.config.lease_name())).await?
            }
            Err(failure) if failure.is_not_found() => return Ok(false),
            result => result?,
        };
        Ok(lease.holder() == Some(&self.identity))
    }

    async fn release(&self) {
        let name = self.config.lease_name();
        let released = async {
            let lease = bounded(self.latency.call_timeout(), self.api.get(name)).await?;
            if lease.holder() == Some(&self.identity) {
                let metadata = json!({"resourceVersion": lease.resource_version()});
                self.patch(name, json!({"metadata": metadata, "spec": {"holderIdentity": null}})).await?;
            }
            Ok(())
        };
        released.await.unwrap_or_else(|failure| self.complain(&failure));
    }

    /// Tells the leader that it has somewhere to hand over to.
    async fn announce(&self) -> Result<(), Failure> {
        let name = format!("{}{}", self.config.lease_name(), names::STANDBY_SUFFIX);
        self.put(&name, self.body(&name)).await.map(drop)
    }

    /// A dry run has no drain of its own to hand over.
    fn is_being_drained(&self) -> bool {
        let node = self.config.node_name.as_ref().filter(|_| !self.config.dry_run);
        node.is_some_and(|name| self.inputs.draining.lock().contains(name))
    }

    /// The last announcement of a live standby on a node that is not being drained.
    fn standby_elsewhere(&self) -> Option<Timestamp> {
        let standby = self.inputs.standby_lease.lock();
        let standby = standby.as_ref().filter(|lease| lease.holder() != Some(&self.identity))?;
        let report = standby.report();
        let is_on_a_draining_node = report.node.is_some_and(|name| self.inputs.draining.lock().contains(&name));
        let safe = !report.version.is_empty() && !is_on_a_draining_node;
        standby.renewed().filter(|at| safe && Kube::now().duration_since(*at) < secs(12))
    }

    fn body(&self, name: &str) -> Value {
        let report = self.telemetry.health.report.lock().clone();
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "annotations": {names::REPORT: json!(report).to_string()}},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": self.latency.lease_duration().as_secs(),
                "renewTime": MicroTime(Kube::now()),
            },
        })
    }

    /// Patches a Lease, or creates it if there is none.
    async fn put(&self, name: &str, body: Value) -> Result<Lease, Failure> {
        match self.patch(name, body.clone()).await {
            Err(failure) if failure.is_not_found() => self.create(&body).await,
            result => result,
        }
    }

    async fn patch(&self, name: &str, body: Value) -> Result<Lease, Failure> {
        bounded(self.latency.call_timeout(), self.api.patch(name, &PatchParams::default(), &Patch::Merge(body))).await
    }

    async fn create(&self, body: &Value) -> Result<Lease, Failure> {
        let request = kube::core::Request::new(self.api.resource_url());
        let request = request.create(&PostParams::default(), body.to_string().into_bytes());
        let request = request.map_err(kube::Error::BuildRequest)?;
        bounded(self.latency.call_timeout(), self.api.clone().into_client().request(request)).await
    }

    fn complain(&self, failure: &Failure) {
        self.telemetry.metrics.api_error(failure);
        let hint = if failure.is_not_found() { ": check --namespace" } else { "" };
        self.telemetry.health.complain("lease", format!("{failure}{hint}"));
    }
}

fn version(lease: &Option<Lease>) -> Option<String> {
    lease.as_ref()?.resource_version()
}
