//! `lifeboat release`: closes drains and undoes Lifeboat's marks, with or without a controller.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::ListParams};
use lifeboat_api::names;
use lifeboat_cluster::{
    client::{Kube, MISSING_CRD},
    objects::Node,
    records, release,
};
use lifeboat_core::status::Ending;
use serde_json::json;

use crate::{
    cli::{Format, Release},
    terminal::{self, Exit, say, say_json},
};

pub async fn release(kube: &Kube, args: Release) -> anyhow::Result<Exit> {
    let chosen = |node: &str| args.node.as_deref().is_none_or(|name| name == node);
    // The marks outlast the records, and even the CRD.
    let open = match super::records(kube, super::open_records(), |record| chosen(&record.spec.node_name)).await {
        Err(error) if error.to_string() == MISSING_CRD => Vec::new(),
        result => result?,
    };
    let marked = |node: Node| node.annotations().contains_key(names::MARKS).then(|| node.name_any());
    let nodes: BTreeSet<_> = match &args.node {
        Some(name) if open.is_empty() => [super::node(kube, name).await?.name].into(),
        Some(name) => [name.clone()].into(),
        None => kube.list(&kube.all(), ListParams::default(), marked).await?.into_iter().collect(),
    };
    // One failure must not leave the other marks in place.
    let (mut done, mut failed) = (Vec::new(), false);
    let mut tally = |what: String, result: Result<bool, _>| match result {
        Ok(changed) => done.extend(changed.then_some(what)),
        Err(failure) => {
            failed = true;
            terminal::warn(format!("not {what}: {failure}"));
        }
    };
    for record in open.iter().filter(|record| !record.spec.dry_run) {
        let closed = records::close(kube, record, Ending::Released).await;
        tally(format!("closed nodedrain/{}", record.name_any()), closed.map(|()| true));
    }
    for node in nodes {
        tally(format!("released node/{node}"), release::unmark(kube, &node).await);
    }
    for (_, pod) in release::detached_pods(kube, args.node.as_deref().map(release::on_node).unwrap_or_default()).await?
    {
        let handed_back = release::hand_back(kube, &pod).await;
        tally(format!("handed back pod {}/{}", pod.namespace, pod.name), handed_back.map(|()| true));
    }
    match args.output.output {
        Format::Json => say_json(&json!({"done": done})),
        Format::Text if done.is_empty() && !failed => say("Nothing to release."),
        Format::Text => done.iter().for_each(say),
    }
    Ok(Exit::unless(failed))
}
