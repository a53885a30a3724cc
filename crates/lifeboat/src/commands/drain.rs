//! `lifeboat drain`: creates the records, and follows them.

use anyhow::ensure;
use futures::{StreamExt, stream};
use kube::{ResourceExt, api::ListParams};
use lifeboat_api::{NodeDrain, NodeDrainSpec, names};
use lifeboat_cluster::{kube::Kube, objects::Node, store::records::create};
use lifeboat_core::model::receipts::record_name;
use lifeboat_core::{
    model::{
        node::NodeView,
        notice::Cause,
        status::{Phase, Status},
    },
    policy::MaxUnavailable,
    util::time::Shift,
};
use serde_json::json;

use super::{
    NO_CONTROLLER, about_records, controller, no_controller_runs,
    node_command::NodeCommand,
    preview::Preview,
    progress::follow,
    roll::{self, Terms},
};
use crate::{
    cli::{DrainArgs, Format},
    terminal::{self, Exit, note, say, say_json},
};

const CREATES_AT_ONCE: usize = 16;

pub async fn drain(kube: &Kube, args: DrainArgs) -> anyhow::Result<Exit> {
    // Every name is checked before the first node is touched.
    let nodes = super::nodes(kube, &args.nodes).await?;
    let names = nodes.iter().map(|node| node.name.as_str()).collect();
    let command = NodeCommand::new(&args.command, args.output.output)?;
    let limit = match args.max_unavailable {
        // The command is most likely a reboot, which must not hit all the nodes at once.
        None if command.is_some() && !policy_limits(kube, &nodes).await? => Some(MaxUnavailable::ONE),
        limit => limit,
    };
    if args.dry_run {
        let preview = Preview::of(kube, &names, limit, &args).await?;
        match args.output.output {
            Format::Json => say_json(&json!(preview)),
            Format::Text => preview.lines().iter().for_each(say),
        }
        return Ok(Exit::unless(preview.has_problems()));
    }
    // A drain that began later would keep its turn, with nobody left to run the command.
    ensure!(command.is_none() || !no_controller_runs(kube).await, "{NO_CONTROLLER}. Nothing was changed");
    if nodes.len() > 1 && !args.yes && terminal::is_attended() {
        match Preview::of(kube, &names, limit, &args).await {
            Ok(preview) => preview.lines().iter().for_each(note),
            Err(error) => terminal::warn(format!("cannot show what this would break: {error}")),
        }
        terminal::confirm(format!("Drain these {} nodes?", nodes.len()))?;
    }
    let author = super::author(kube, &args.why).await;
    let now = Kube::now();
    let annotations = [
        (names::BATCH, (nodes.len() > 1).then(|| format!("{:x}/{}", now.as_nanosecond(), nodes.len()))),
        (names::MAX_UNAVAILABLE, limit.map(|limit| limit.to_string())),
        (names::RETIRE, Some(args.retire.to_string())),
        (names::NOW, args.now.then(|| true.to_string())),
    ];
    let annotations = annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let control_plane = nodes.iter().filter(|node| node.is_control_plane).map(|node| node.name.clone()).collect();
    let at_once = limit.map_or(1, |limit| limit.of(nodes.len()));
    let wanted = nodes.into_iter().map(|node| {
        let name = record_name(&node.name, &format!("manual/{now}"));
        let (deadline, machine) = (args.deadline.map(|after| now.plus(after)), Some(node.machine));
        let spec = NodeDrainSpec { node_name: node.name, deadline, machine, ..NodeDrainSpec::default() };
        let mut record = NodeDrain::new(&name, spec);
        record.annotations_mut().extend(annotations.clone());
        record.set_author(&author);
        record
    });
    // Every answer is awaited, so that each record that exists is named even if another is refused.
    let created = stream::iter(wanted).map(async |record| create(kube, &record).await).buffered(CREATES_AT_ONCE);
    let created = created.collect::<Vec<_>>().await;
    created.iter().flatten().for_each(|record| note(format!("nodedrain/{} created", record.name_any())));
    let mut records = created.into_iter().collect::<Result<Vec<_>, _>>().map_err(about_records)?;
    let exit = if let Some(command) = command {
        let terms = Terms { command, retires: args.retire, at_once, control_plane };
        roll::run(kube, &mut records, terms, args.output.output).await?
    } else if no_controller_runs(kube).await {
        terminal::warn(format!("{NO_CONTROLLER}. The drain begins when one starts."));
        Exit::Problems
    } else if args.no_wait {
        Exit::Fine
    } else {
        follow(kube, &mut records, args.output.output, is_settled).await?
    };
    if args.output.output == Format::Json {
        say_json(&json!({"items": records}));
    }
    Ok(exit)
}

/// Nothing more will happen to the drain unless someone acts.
pub fn is_settled(status: &Status) -> bool {
    // A node can be cordoned for another cause while this drain waits for its window.
    let is_waiting = status.awaits_turn() || (status.postponed && status.phase == Some(Phase::Cordoned));
    status.phase.is_some_and(Phase::is_settled) && status.gives_up_at.is_none() && !is_waiting
}

/// Whether the policy has a limit for the manual drain of each of these nodes.
async fn policy_limits(kube: &Kube, nodes: &[NodeView]) -> anyhow::Result<bool> {
    let policy = controller::policy(kube).await?;
    let only = (nodes.len() == 1).then(|| ListParams::default().fields(&format!("metadata.name={}", nodes[0].name)));
    let has_no_limit = |node: Node| {
        let node = node.into_view(&policy);
        let is_chosen = nodes.iter().any(|chosen| chosen.name == node.name);
        (is_chosen && policy.limit(Cause::Manual, &node.labels).is_none()).then_some(())
    };
    Ok(kube.list(&kube.all(), only.unwrap_or_default(), has_no_limit).await?.is_empty())
}
