//! The benchmark. Every time is taken from outside, by the testbed's own watch on the API server.

mod agent;
mod capacity;
mod commands;
mod contender;
mod downtime;
mod evictions;
mod guard;
mod memory;
mod race;
mod recovery;
mod rest;
mod roll;
mod score;
mod services;
mod stage;
mod urgent;
mod waiting;

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};
use lifeboat_testbed::{
    Options, Testbed, lifelike,
    manifests::{START_SECONDS, With, deployment, service},
    pause,
};
use serde_json::Value;

use self::contender::Contender;

/// The control plane is at rest when it uses less than this share of a core.
const AT_REST: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    Node,
    Storm,
    Latency,
    Fairness,
    Large,
    Budgets,
    Urgent,
    Flood,
    Rest,
    Memory,
    Dead,
    Failover,
    Roll,
    Guard,
    Capacity,
    Commands,
    Services,
    Waiting,
    Evictions,
    Agent,
}

#[derive(Args)]
pub struct Setup {
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// In place of each race's own number
    #[arg(long)]
    rounds: Option<usize>,
    /// Shrinks the workloads services, waiting and evictions to this percentage, to try them out
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    percent: u8,
    /// Lifts the controllers' and the scheduler's rate limits in the workload services, as they are in all the others
    #[arg(long)]
    fast_controllers: bool,
    /// Path of another build of Lifeboat, which races beside this one
    #[arg(long)]
    variant: Vec<PathBuf>,
    /// A folder for a CPU profile of the API server in each run of a race but the first
    #[arg(long)]
    profile: Option<PathBuf>,
    /// Path of an aws-node-termination-handler v1.25.6 binary
    #[arg(long)]
    nth: Option<PathBuf>,
    /// Path of a later one, which has the flags that lift its rate limit
    #[arg(long)]
    nth_tuned: Option<PathBuf>,
}

impl Setup {
    fn scaled(&self, full: usize) -> usize {
        (full * usize::from(self.percent)).div_ceil(100)
    }

    /// This build, and its variants.
    fn lifeboats(&self) -> impl Iterator<Item = Contender> {
        [None].into_iter().chain(self.variant.iter().cloned().map(Some)).map(Contender::Lifeboat)
    }
}

pub async fn run(setup: Setup) -> Result<()> {
    let is_chosen = |workload: &&Workload| setup.only.is_empty() || setup.only.contains(workload);
    for workload in Workload::value_variants().iter().filter(is_chosen) {
        println!("\n== {workload:?}");
        match workload {
            Workload::Node => race::run(race::ONE_NODE, &setup).await?,
            Workload::Storm => race::run(race::STORM, &setup).await?,
            Workload::Latency => race::run(race::LATENCY, &setup).await?,
            Workload::Fairness => race::run(race::FAIRNESS, &setup).await?,
            Workload::Large => race::run(race::LARGE, &setup).await?,
            Workload::Budgets => race::run(race::BUDGETS, &setup).await?,
            Workload::Flood => race::run(race::FLOOD, &setup).await?,
            Workload::Urgent => urgent::run().await?,
            Workload::Rest => rest::run(&setup).await?,
            Workload::Memory => memory::run().await?,
            Workload::Dead => recovery::dead_nodes().await?,
            Workload::Failover => recovery::failover().await?,
            Workload::Roll => roll::run().await?,
            Workload::Guard => guard::run().await?,
            Workload::Commands => commands::run().await?,
            Workload::Capacity => capacity::run().await?,
            Workload::Services => services::run(&setup).await?,
            Workload::Waiting => waiting::run(&setup).await?,
            Workload::Evictions => evictions::run(&setup).await?,
            Workload::Agent => agent::run(&setup).await?,
        }
    }
    Ok(())
}

/// Kubernetes's default timings.
fn options(controllers: bool) -> Options {
    Options {
        is_test: false,
        node_grace: Duration::from_secs(50),
        heartbeat: Duration::from_secs(10),
        controllers,
        ..Options::default()
    }
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}-{index}")).collect()
}

/// A Deployment of one pod that takes 5 s to start and 1 s to stop, and its Service.
fn single_replica(app: &str) -> [Value; 2] {
    [lifelike::pod(deployment(app, 1)).annotated(START_SECONDS, 5).stops_in(1), service(app)]
}

/// Waits for the control plane to finish what it has been given.
async fn settle(bed: &Testbed) -> Result<()> {
    let used = || anyhow::Ok(bed.plane.cpu_seconds()?.iter().sum::<f64>());
    for _ in 0..60 {
        let before = used()?;
        pause(0.5).await;
        if used()? - before < AT_REST * 0.5 {
            break;
        }
    }
    Ok(())
}

/// The requests from service accounts. The testbed's own go as an administrator's.
struct Traffic {
    requests: f64,
    seconds_queued: f64,
}

impl Traffic {
    async fn so_far(bed: &Testbed) -> Result<Self> {
        let metrics = bed.text("/metrics").await?;
        let total = |metric: &str| {
            let series = ["service-accounts", "lifeboat-lease"]
                .map(|schema| format!("apiserver_flowcontrol_{metric}flow_schema=\"{schema}\""));
            let lines = metrics.lines().filter(|line| series.iter().any(|series| line.starts_with(series)));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        Ok(Self {
            requests: total("dispatched_requests_total{"),
            seconds_queued: total("request_wait_duration_seconds_sum{execute=\"true\","),
        })
    }
}

#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> f64 {
        let middle = |index: usize| self.0.get(index / 2).copied().unwrap_or(f64::NAN);
        f64::midpoint(middle(self.0.len().saturating_sub(1)), middle(self.0.len()))
    }

    fn worst(&self) -> f64 {
        self.0.last().copied().unwrap_or(f64::NAN)
    }

    fn range(&self) -> String {
        format!("{:.2}-{:.2}", self.0.first().unwrap_or(&f64::NAN), self.worst())
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        let mut samples = Self::default();
        values.into_iter().for_each(|value| samples.push(value));
        samples
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.2} s ({}, n={})", self.median(), self.range(), self.0.len()))
    }
}
