//! `lifeboat release`: closes drains and undoes Lifeboat's marks, with or without a controller.

use kube::{ResourceExt, api::ListParams};
use lifeboat_api::{NodeDrain, names};
use lifeboat_cluster::{
    kube::{Kube, MISSING_CRD},
    objects::Node,
    tools::release,
};
use lifeboat_core::model::{node::NodeView, status::Ending};

use super::cancel::{WorkDone, end_drains, is_unfinished};
use crate::{cli::ReleaseArgs, terminal::Exit};

pub async fn release(kube: &Kube, args: ReleaseArgs) -> anyhow::Result<Exit> {
    let mut tally =
        if args.all || args.node.is_some() { release_nodes(kube, &args).await? } else { WorkDone::default() };
    if let Some((namespace, name)) = &args.remove_leases {
        for (name, result) in release::delete_leases(kube, namespace, name).await {
            tally.add(format!("deleted lease {namespace}/{name}"), result);
        }
    }
    Ok(tally.report(args.output.output, "Nothing to release."))
}

async fn release_nodes(kube: &Kube, args: &ReleaseArgs) -> anyhow::Result<WorkDone> {
    let scope = || args.node.as_deref().map(release::on_node).unwrap_or_default();
    // A record whose closing was cut short is final, and still lacks its label.
    let is_wanted =
        |it: &NodeDrain| is_unfinished(it) || !(it.spec.dry_run || it.labels().contains_key(names::FINISHED));
    // The marks outlast the records, and even the CRD.
    let records = match super::records(kube, scope(), is_wanted).await {
        Err(error) if error.to_string() == MISSING_CRD => Vec::new(),
        result => result?,
    };
    if let Some(name) = args.node.as_ref().filter(|_| records.is_empty()) {
        super::node(kube, name).await?;
    }
    let mut tally = end_drains(kube, records, Ending::Released, &args.why, args.yes).await?;
    let marked = |node: Node| Some(node.into_default_view()).filter(NodeView::has_any_marks).map(|node| node.name);
    let nodes = match &args.node {
        Some(name) => vec![name.clone()],
        None => kube.list(&kube.all(), ListParams::default(), marked).await?,
    };
    for node in nodes {
        unmark(kube, &node, &mut tally).await;
    }
    undo_for_pods(kube, args.node.as_deref(), &mut tally).await?;
    Ok(tally)
}

/// Does for one node what a controller does after a cancellation.
pub async fn give_back(kube: &Kube, node: &str, tally: &mut WorkDone) -> anyhow::Result<()> {
    unmark(kube, node, tally).await;
    undo_for_pods(kube, Some(node), tally).await
}

async fn unmark(kube: &Kube, node: &str, tally: &mut WorkDone) {
    tally.add(format!("released node/{node}"), release::unmark(kube, node).await);
}

async fn undo_for_pods(kube: &Kube, node: Option<&str>, tally: &mut WorkDone) -> anyhow::Result<()> {
    let scope = node.map(release::on_node).unwrap_or_default();
    // The guard's marks go first, or a running controller would detach their pods again.
    let mut undone = release::unguard(kube, scope.clone()).await?;
    for pod in release::detached_pods(kube, scope).await? {
        undone.push((
            format!("handed back pod {}/{}", pod.namespace, pod.name),
            release::hand_back(kube, &(&pod).into()).await,
        ));
    }
    for (what, result) in undone {
        tally.add(what, result.map(|()| true));
    }
    let holders = if node.is_none() { release::delete_holders(kube).await? } else { Vec::new() };
    for (what, result) in holders.into_iter().chain(release::delete_placeholders(kube, node).await?) {
        tally.add(what, result.map(|()| true));
    }
    Ok(())
}
