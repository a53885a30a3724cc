//! The demo, the benchmark, the chaos run, the soak, and the chart's schema. The Makefile has a target for each.

mod bench;
mod demo;
mod soak;

use std::ops::Range;

use anyhow::{Result, ensure};
use clap::Parser;
use lifeboat_testbed::chaos;
use parking_lot::Mutex;

#[derive(Parser)]
enum Command {
    Demo {
        #[arg(long, default_value = "aws")]
        cloud: demo::Cloud,
    },
    Bench(bench::Setup),
    Chaos {
        #[arg(long, default_value_t = 100)]
        rounds: u64,
        /// The first round's seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// A round mostly waits, so this many control planes share the work
        #[arg(long, default_value_t = 10)]
        arenas: u64,
    },
    Soak,
    /// Rewrites the policy's part of the chart's schema
    Schema,
}

/// For each arena.
const MOST_FAILURES: usize = 3;

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Demo { cloud } => demo::run(cloud).await,
        Command::Bench(setup) => bench::run(setup).await,
        Command::Chaos { rounds, seed, arenas } => run_chaos(seed..seed + rounds, arenas).await,
        Command::Soak => soak::run().await,
        Command::Schema => {
            let path = lifeboat_testbed::repository().join("charts/lifeboat/values.schema.json");
            let mut values: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
            values["properties"]["policy"] = serde_json::to_value(lifeboat_core::policy::schema())?;
            Ok(std::fs::write(path, format!("{values:#}\n"))?)
        }
    }
}

/// An arena that has failed is in no state for another round, so a new one takes its place.
async fn run_chaos(seeds: Range<u64>, arenas: u64) -> Result<()> {
    let (rounds, seeds) = (seeds.end - seeds.start, Mutex::new(seeds));
    let arena = async |_| {
        let mut failures = 0;
        while !seeds.lock().is_empty() && failures < MOST_FAILURES {
            if let Err(error) = chaos::play(std::iter::from_fn(|| seeds.lock().next())).await {
                println!("FAILED: {error:?}");
                failures += 1;
            }
        }
        failures
    };
    let failures: usize = futures::future::join_all((0..arenas.min(rounds)).map(arena)).await.into_iter().sum();
    ensure!(failures == 0, "{failures} rounds failed");
    println!("{rounds} rounds kept every guarantee");
    Ok(())
}
