//! `lifeboat explain`: what happened to a node, from its records alone.

use anyhow::ensure;
use lifeboat_api::NodeDrain;
use lifeboat_cluster::{kube::Kube, tools::release::on_node};
use serde_json::json;

use super::timeline;
use crate::{
    cli::{ExplainArgs, Format},
    terminal::{Exit, say, say_json},
};

pub async fn explain(kube: &Kube, args: ExplainArgs) -> anyhow::Result<Exit> {
    let mut records = super::records(kube, on_node(&args.node), |_| true).await?;
    ensure!(
        !records.is_empty(),
        "no record of node {:?}: `kubectl get nodedrains` lists those that are kept",
        args.node
    );
    let total = records.len();
    if !args.all {
        // A later report or drill must not hide the drain.
        let moved_pods = |record: &NodeDrain| record.status.as_ref().is_some_and(|status| !status.pods.is_empty());
        let shown = records.iter().rposition(|record| record.is_open() || moved_pods(record)).unwrap_or(total - 1);
        records = vec![records.swap_remove(shown)];
    }
    if args.output.output == Format::Json {
        say_json(&json!({"items": records}));
        return Ok(Exit::Fine);
    }
    let pages: Vec<_> = records.iter().map(|record| timeline::draw(record, args.all, Kube::now())).collect();
    say(pages.join("\n\n"));
    if total > records.len() {
        say(format!("\nThe node has {total} records; --all shows them."));
    }
    Ok(Exit::Fine)
}
