//! The real binary on real nodes, held to the containers' own log. `make test-nodes` runs these.

mod agent;
mod chart;
mod dead_nodes;
mod guard;
mod judge;
mod news;
mod outcomes;
mod roll;
mod shutdown;
mod traffic;
mod withdrawal;

mod prelude {
    pub use anyhow::{Context, Result};
    pub use lifeboat_testbed::{
        NAMESPACE, Options,
        api::{NODES, OWN_PODS, RECORDS, items, text},
        eventually,
        fleet::Power,
        manifests::*,
        nodes::{Cluster, PATIENCE, until, workload::*},
        pause,
    };
    pub use serde_json::{Value, json};

    pub use crate::judge::assert_agrees_with_the_log;

    /// Waits for a record of the node to be in this phase.
    pub async fn record_in(cluster: &Cluster, node: &str, phase: &str) -> Result<Value> {
        let is_in_phase = |record: &Value| record["status"]["phase"] == phase;
        let find = async || cluster.records(node).await.ok()?.into_iter().find(is_in_phase);
        match eventually(&format!("a record of {node} is {phase}"), PATIENCE, find).await {
            Err(error) => {
                Err(error.context(format!("{}\n{:#}", cluster.console(node), json!(cluster.records(node).await?))))
            }
            found => found,
        }
    }

    /// The entry of the first pod whose name begins with `name`.
    pub fn entry<'a>(record: &'a Value, name: &str) -> &'a Value {
        let found = items(&record["status"]["pods"]).iter().find(|pod| text(&pod["name"]).starts_with(name));
        found.unwrap_or_else(|| panic!("no entry for {name} in {record:#}"))
    }

    /// A pod's outcome and reason code, as in `Overran GraceCut`.
    pub fn verdict(record: &Value, name: &str) -> String {
        let entry = entry(record, name);
        format!("{} {}", text(&entry["outcome"]), text(&entry["reasonCode"])).trim().to_owned()
    }

    pub async fn unmarked(cluster: &Cluster, node: &str) -> Result<()> {
        until(&format!("{node} has no mark"), async || !cluster.is_marked(node).await).await
    }
}
