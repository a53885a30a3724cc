//! Lifeboat's input and output with Kubernetes. What to do is decided in `lifeboat_engine`.
//!
//! Each module imports only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | `config` | What a controller is given when it is made |
//! | `kube` | Connections, calls and watches |
//! | `objects` | Kubernetes objects, cut down to the fields that Lifeboat reads |
//! | `store` | The records, and what is kept on Leases |
//! | `telemetry` | Log lines, metrics, notifications and health |
//! | `execute` | One function for each request that the engine makes |
//! | `runtime` | The tasks of a replica: the feeds and the election send facts to the driver, which owns the engine |
//! | `tools` | What only the commands need |

mod config;
mod execute;
pub mod kube;
pub mod objects;
mod runtime;
pub mod store;
pub mod telemetry;
pub mod tools;

use std::sync::{Arc, OnceLock};

use lifeboat_core::{guard::Eviction, policy::Policy, util::text};
use tokio_util::sync::CancellationToken;

use crate::{
    execute::Executor,
    kube::{Kube, Leadership},
    runtime::{
        driver,
        election::{Election, ElectionInputs},
        feeds,
        guard_client::GuardClient,
        handle::Handle,
        policy,
        recent_reads::RecentReads,
        review::Reviews,
    },
    store::policy::{LatestPolicy, LivePolicy},
    telemetry::{Telemetry, health::Health, metrics::Metrics, notification::Outlet, watchdog::Watchdog},
};

pub use config::{Config, Providers};
pub use lifeboat_engine::Occasion;
pub use runtime::review::GuardAnswer;

/// One replica.
pub struct Controller {
    executor: Arc<Executor>,
    /// Has connections of its own, so that a renewal never queues behind a storm.
    lease_client: ::kube::Client,
    /// Set once the caches are synced.
    engine: OnceLock<Handle>,
    guards_reads: Arc<RecentReads>,
    telemetry: Telemetry,
    election_inputs: Arc<ElectionInputs>,
    watchdog: Arc<Watchdog>,
}

impl Controller {
    pub fn new(
        kube_config: ::kube::Config,
        config: Config,

        providers: Providers,
        notifications: Option<Outlet>,
    ) -> anyhow::Result<Arc<Self>> {
        let metrics = Arc::new(Metrics::new(&providers));
        let health = Arc::new(Health::new(&config, &providers.sources));
        let telemetry = Telemetry { metrics, health, notifications };
        let leadership = Leadership::default();
        let for_leases = Kube::connect(kube_config)?;
        let kube = for_leases.for_leader(leadership.clone(), telemetry.on_call_failure())?;
        let executor = Arc::new(Executor {
            guard_kube: if config.guards { for_leases.apart()? } else { kube.clone() },
            kube,
            policy: LivePolicy::new(&config),
            config,
            providers,
            leadership,
        });
        Ok(Arc::new(Self {
            guards_reads: RecentReads::new(GuardClient::new(executor.clone())),
            executor,
            lease_client: for_leases.client(),
            telemetry,
            engine: OnceLock::new(),
            election_inputs: Arc::default(),
            watchdog: Arc::default(),
        }))
    }

    /// Runs until `shutdown`, and hands the Lease over before it returns.
    pub async fn run(self: &Arc<Self>, shutdown: &CancellationToken) {
        let Self { executor, lease_client, telemetry, election_inputs, guards_reads, watchdog, .. } = &**self;
        let (engine, _driver) = driver::start(executor, telemetry, election_inputs, guards_reads, watchdog);
        let _feeds = feeds::start(executor, &engine, telemetry, election_inputs);
        if shutdown.run_until_cancelled(election_inputs.synced()).await.is_some() {
            tracing::info!("caches are synced");
            let _ = self.engine.set(engine.clone());
            let election = Election::new(lease_client, executor, &engine, telemetry, election_inputs, watchdog);
            tokio::select! {
                () = election.run(shutdown) => {}
                () = policy::follow_published(executor) => {}
                () = guards_reads.forget_the_old() => {}
            }
        }
    }

    pub async fn review(&self, eviction: Eviction) -> GuardAnswer {
        let Some(engine) = self.engine.get() else { return GuardAnswer::Allow };
        Reviews { engine, reads: &self.guards_reads, telemetry: &self.telemetry }.answer(eviction).await
    }

    /// Changes the policy of a running replica. `file` is what it was read from, which the leader publishes.
    pub fn set_policy(&self, policy: Policy, file: &[u8]) {
        let latest = LatestPolicy { policy: Arc::new(policy), file: Some(file.into()), problem: None };
        self.executor.policy.latest.send_replace(latest);
    }

    /// Reports that the policy file has gone bad. The last good policy stays.
    pub fn refuse_policy(&self, problem: String) {
        self.executor.policy.latest.send_modify(|latest| latest.problem = Some(problem));
    }

    /// Reports that notifications do not go out as they were set up.
    pub fn report_webhook_problem(&self, problem: &str) {
        self.complain("webhook", problem);
        self.telemetry.health.report.lock().webhook_problem = Some(text::line(problem, 600));
    }

    /// Logs a problem, unless it or several others of its topic were logged a short while ago.
    pub fn complain(&self, topic: &'static str, problem: impl std::fmt::Display) {
        self.telemetry.health.complain(topic, problem);
    }

    pub fn is_ready(&self) -> bool {
        self.election_inputs.is_synced()
    }

    /// The work loop that has stopped turning, if one has.
    pub fn stalled_loop(&self) -> Option<&'static str> {
        self.watchdog.stalled(std::time::Instant::now())
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.telemetry.metrics
    }
}
