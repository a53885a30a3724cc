//! The demo, the benchmark, the chaos run, the soak, and the chart's schema. The Makefile has a target for each.

mod bench;
mod demo;
mod soak;

use anyhow::Result;
use clap::Parser;
use lifeboat_testbed::chaos;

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
    },
    Soak,
    /// Rewrites the policy's part of the chart's schema
    Schema,
}

/// A round mostly waits, so several control planes share the work.
const CHAOS_ARENAS: u64 = 5;

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Demo { cloud } => demo::run(cloud).await,
        Command::Bench(setup) => bench::run(setup).await,
        Command::Chaos { rounds, seed } => {
            let share = |arena| chaos::play((seed + arena..seed + rounds).step_by(CHAOS_ARENAS as usize));
            futures::future::try_join_all((0..CHAOS_ARENAS.min(rounds)).map(share)).await?;
            println!("{rounds} rounds: no notice lost, nothing forced alive, no mark or detached pod left");
            Ok(())
        }
        Command::Soak => soak::run().await,
        Command::Schema => {
            let path = lifeboat_testbed::repository().join("charts/lifeboat/values.schema.json");
            let mut values: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
            values["properties"]["policy"] = serde_json::to_value(lifeboat_core::policy::schema())?;
            Ok(std::fs::write(path, format!("{values:#}\n"))?)
        }
    }
}
