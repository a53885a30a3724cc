//! `lifeboat drain`: creates the records, and follows them.

use anyhow::ensure;
use kube::api::ListParams;
use lifeboat_api::{NodeDrain, NodeDrainSpec, record_name};
use lifeboat_cluster::{client::Kube, objects::Node, records::create};
use lifeboat_core::{
    status::Phase,
    time::{Shift, Timestamp},
};
use serde_json::json;

use super::{NO_CONTROLLER, about_records, no_controller_runs, progress::follow};
use crate::{
    cli::{Drain, Format},
    terminal::{self, Exit, note, say_json},
};

pub async fn drain(kube: &Kube, args: Drain) -> anyhow::Result<Exit> {
    // Every name is checked before the first node is touched.
    let mut nodes = Vec::new();
    for name in &args.nodes {
        nodes.push(super::node(kube, name).await?);
    }
    if let Some(selector) = &args.selector {
        let view = |node: Node| Some(node.into_default_view());
        nodes = kube.list(&kube.all(), ListParams::default().labels(selector), view).await?;
        ensure!(!nodes.is_empty(), "no node matches {selector:?}");
    }
    let (now, mut records) = (Timestamp::now(), Vec::new());
    for node in nodes {
        let name = record_name(&node.name, &format!("manual/{now}"));
        let (deadline, machine) = (args.deadline.map(|after| now.plus(after)), Some(node.machine));
        let spec = NodeDrainSpec { node_name: node.name, deadline, machine, ..NodeDrainSpec::default() };
        records.push(create(kube, &NodeDrain::new(&name, spec)).await.map_err(about_records)?);
        note(format!("nodedrain/{name} created"));
    }
    let exit = if no_controller_runs(kube).await {
        terminal::warn(format!("{NO_CONTROLLER}. The drain begins when one starts."));
        Exit::Problems
    } else if args.no_wait {
        Exit::Fine
    } else {
        follow(kube, &mut records, args.output.output, |status| status.phase.is_some_and(Phase::is_settled)).await?
    };
    if args.output.output == Format::Json {
        say_json(&json!({"items": records}));
    }
    Ok(exit)
}
