//! `lifeboat drain`: creates the records, and follows them.

use std::{collections::HashMap, time::Duration};

use anyhow::ensure;
use kube::{ResourceExt, api::ListParams};
use lifeboat_api::{NodeDrain, NodeDrainSpec, record_name};
use lifeboat_cluster::{client::Kube, objects::Node, records::create};
use lifeboat_core::{
    policy::Policy,
    status::{Outcome, Phase, Status},
    text,
    time::{Shift, Timestamp},
};
use serde_json::json;

use super::{NO_CONTROLLER, about_records, no_controller_runs};
use crate::{
    cli::{Drain, Format},
    terminal::{self, Exit, note, plain, say, say_json},
};

const POLL: Duration = Duration::from_millis(500);
const PODS_SHOWN: usize = 10;

pub async fn drain(kube: &Kube, args: Drain) -> anyhow::Result<Exit> {
    // Every name is checked before the first node is touched.
    let mut nodes = Vec::new();
    for name in &args.nodes {
        nodes.push(super::node(kube, name).await?);
    }
    if let Some(selector) = &args.selector {
        let view = |node: Node| Some(node.into_view(&Policy::default()));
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

/// Shows progress until each record is `done`, or until Ctrl-C.
pub async fn follow(
    kube: &Kube,
    records: &mut [NodeDrain],
    format: Format,
    done: fn(&Status) -> bool,
) -> anyhow::Result<Exit> {
    let watching = async {
        let mut shown = HashMap::new();
        let is_done = |record: &NodeDrain| record.status.as_ref().is_some_and(done);
        for round in 1.. {
            for record in records.iter_mut().filter(|record| !is_done(record)) {
                let name = record.name_any();
                let live = kube.get(&kube.all::<NodeDrain>(), &name).await?;
                *record =
                    live.ok_or_else(|| anyhow::anyhow!("nodedrain/{name} was deleted, which cancels the drain"))?;
                let lines = progress(record);
                if format == Format::Text && shown.insert(name, lines.clone()).as_ref() != Some(&lines) {
                    lines.iter().for_each(say);
                }
            }
            if records.iter().all(is_done) {
                break;
            }
            ensure!(round % 40 != 0 || !no_controller_runs(kube).await, NO_CONTROLLER);
            tokio::time::sleep(POLL).await;
        }
        let troubled = |status: &Status| {
            !matches!(status.phase, Some(Phase::Drained | Phase::Completed))
                || status.pods.iter().any(|pod| pod.outcome != Some(Outcome::Stopped))
        };
        Ok(Exit::unless(records.iter().filter_map(|record| record.status.as_ref()).any(troubled)))
    };
    tokio::select! {
        exit = watching => exit,
        _ = tokio::signal::ctrl_c() => {
            note("Stopped watching. The drain goes on: delete its record to cancel it.");
            Ok(Exit::Interrupted)
        }
    }
}

fn progress(record: &NodeDrain) -> Vec<String> {
    let Some((status, phase)) = record.status.as_ref().and_then(|status| Some((status, status.phase?))) else {
        return Vec::new();
    };
    let left: Vec<_> = status.pods.iter().filter(|pod| pod.gone_at.is_none()).collect();
    let detail = if status.message.is_empty() {
        format!("{} left", text::count(left.len(), "pod"))
    } else {
        plain(&status.message)
    };
    let waiting = left.iter().filter(|pod| !pod.reason.is_empty()).map(|pod| (pod, plain(&pod.reason)));
    let stopping = left.iter().filter(|pod| pod.reason.is_empty());
    let stopping = stopping.filter_map(|pod| Some((pod, format!("stopping, with {} s of grace", pod.grace_given?))));
    let pods =
        waiting.chain(stopping).take(PODS_SHOWN).map(|(pod, what)| format!("  {}: {what}", plain(&pod.full_name())));
    [format!("{}: {phase:?}, {detail}", terminal::paint(terminal::STRONG, &record.spec.node_name))]
        .into_iter()
        .chain(pods)
        .collect()
}
