//! `lifeboat explain`: what happened to a node or a pod, from the records alone.

use anyhow::{bail, ensure};
use kube::{ResourceExt, api::ListParams};
use lifeboat_api::NodeDrain;
use lifeboat_cluster::{kube::Kube, tools::release::on_node};
use lifeboat_core::{
    model::{pod_entry::PodEntry, status::Status},
    util::text::some_of,
};
use serde_json::json;

use super::{tenant, timeline};
use crate::{
    cli::{ExplainArgs, Format},
    terminal::{Exit, plain, say, say_json},
};

/// A pod's name, with its namespace if that was given.
#[derive(Clone, Copy)]
struct PodName<'a> {
    namespace: Option<&'a str>,
    name: &'a str,
}

pub async fn explain(kube: &Kube, args: ExplainArgs) -> anyhow::Result<Exit> {
    // `kubectl get -o name` prints these prefixes.
    let prefixes = ["node/", "pod/", "nodedrain/", "nodedrain.lifeboat.sh/"];
    let name = prefixes.iter().find_map(|prefix| args.name.trim().strip_prefix(prefix)).unwrap_or(args.name.trim());
    ensure!(!name.is_empty(), "name a node, a record, an instance or a pod");
    let pod = match name.split_once('/').filter(|(_, name)| !name.contains('/')) {
        Some((namespace, name)) => PodName { namespace: Some(namespace), name },
        None => PodName { namespace: args.scope.namespace.as_deref(), name },
    };
    if let Some((named, given)) =
        pod.namespace.zip(args.scope.namespace.as_deref()).filter(|(named, given)| named != given)
    {
        bail!(
            "{name:?} would be a pod in the namespace {named:?}, but --namespace is {given:?}. Name a pod or a node: {}",
            for_a_workload(given)
        );
    }
    let mut records = match find(kube, name, pod).await {
        Err(error) if tenant::is_forbidden(&error) => return from_events(kube, pod, &args).await,
        result => result?,
    };
    ensure!(
        !records.is_empty(),
        "no record of node {name:?}, and none of a pod or an instance of that name: `kubectl get nodedrains` lists those that are kept"
    );
    for status in records.iter_mut().filter_map(|record| record.status.as_mut()) {
        narrow(status, pod, args.scope.namespace.as_deref());
    }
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
        say(format!("\nIt has {total} records; --all shows them."));
    }
    Ok(Exit::Fine)
}

/// The API server can select a node's records. Anything else takes a look at all of them.
async fn find(kube: &Kube, name: &str, pod: PodName<'_>) -> anyhow::Result<Vec<NodeDrain>> {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
        let of_the_node = super::records(kube, on_node(name), |_| true).await?;
        if !of_the_node.is_empty() {
            return Ok(of_the_node);
        }
    }
    let is_its = |record: &NodeDrain| {
        record.name_any() == name || is_of_machine(record, name) || pod.among(record).next().is_some()
    };
    let records = super::records(kube, ListParams::default(), is_its).await?;
    let mut pods: Vec<_> = records.iter().flat_map(|record| pod.among(record)).map(PodEntry::full_name).collect();
    pods.sort();
    pods.dedup();
    if pods.len() > 1 {
        bail!("several pods have that name, so choose one of {}", some_of(&pods, 5));
    }
    Ok(records)
}

fn is_of_machine(record: &NodeDrain, id: &str) -> bool {
    record.machine().is_some_and(|machine| {
        let is_named = |provider_id: &str| provider_id == id || provider_id.rsplit('/').next() == Some(id);
        machine.instance_id.as_deref() == Some(id) || machine.provider_id.as_deref().is_some_and(is_named)
    })
}

/// Leaves only the pod that was asked about, or only the namespace, and their workloads.
fn narrow(status: &mut Status, pod: PodName, namespace: Option<&str>) {
    if let Some(found) = status.pods.iter().find(|entry| pod.is(entry)).cloned() {
        status.pods.retain(|entry| pod.is(entry));
        status.workloads.retain(|entry| found.belongs_to(&entry.namespace, &entry.workload));
    } else if let Some(namespace) = namespace {
        status.pods.retain(|entry| entry.namespace == namespace);
        status.workloads.retain(|entry| entry.namespace == namespace);
    }
}

async fn from_events(kube: &Kube, pod: PodName<'_>, args: &ExplainArgs) -> anyhow::Result<Exit> {
    let namespace = pod.namespace.map_or_else(|| tenant::namespace(kube, &args.scope), str::to_owned);
    let names_it = |event: &tenant::EventRow| {
        event.object == pod.name || event.message.split([' ', ',', ':', ';']).any(|word| word == pod.name)
    };
    let events = tenant::events(kube, &namespace, names_it).await?;
    let if_none = format!("No Event tells of a pod or a node of that name; {}.", for_a_workload(&namespace));
    tenant::show(&namespace, &events, &plain(&if_none), args.output.output);
    Ok(Exit::Fine)
}

fn for_a_workload(namespace: &str) -> String {
    format!("for a whole workload, run `lifeboat report --namespace {namespace}`")
}

impl PodName<'_> {
    fn is(self, entry: &PodEntry) -> bool {
        entry.name == self.name && self.namespace.is_none_or(|namespace| namespace == entry.namespace)
    }

    fn among(self, record: &NodeDrain) -> impl Iterator<Item = &PodEntry> {
        record.status.iter().flat_map(|status| &status.pods).filter(move |entry| self.is(entry))
    }
}
