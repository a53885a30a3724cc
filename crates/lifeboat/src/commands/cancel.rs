//! `lifeboat cancel`: ends drains, and the turns that they hold.

use std::collections::BTreeSet;

use kube::ResourceExt;
use lifeboat_api::{NodeDrain, names};
use lifeboat_cluster::{kube::Kube, store::records, tools::release};
use lifeboat_core::schedule;
use lifeboat_core::{
    model::{notice::Notice, status::Ending},
    util::text,
};
use serde_json::json;

use super::no_controller_runs;
use crate::{
    cli::{CancelArgs, Format, WhyArgs},
    terminal::{self, Exit, plain, say, say_json},
};

/// What a command has done so far. One failure must not leave the rest undone.
#[derive(Default)]
pub struct WorkDone {
    done: Vec<String>,
    urgent: Vec<String>,
    has_failed: bool,
}

pub async fn cancel(kube: &Kube, args: CancelArgs) -> anyhow::Result<Exit> {
    // A turn can outlast its Node, so a name is not checked against the Nodes that exist.
    let nodes: BTreeSet<_> = match args.nodes.selector {
        Some(_) => super::nodes(kube, &args.nodes).await?.into_iter().map(|node| node.name).collect(),
        None => args.nodes.names.iter().cloned().collect(),
    };
    let records =
        super::records(kube, Default::default(), |it| is_unfinished(it) && nodes.contains(&it.spec.node_name)).await?;
    for name in args.nodes.names.iter().filter(|name| records.iter().all(|record| record.spec.node_name != **name)) {
        super::node(kube, name).await?;
    }
    let drained: BTreeSet<_> = records.iter().filter(|it| it.is_open()).map(|it| it.spec.node_name.clone()).collect();
    let mut tally = end_drains(kube, records, Ending::Cancelled, &args.why, args.yes).await?;
    if no_controller_runs(kube).await {
        for node in &drained {
            super::release::give_back(kube, node, &mut tally).await?;
        }
    }
    Ok(tally.report(args.output.output, "Nothing to cancel."))
}

/// It is open, or its turn still holds the queue.
pub fn is_unfinished(record: &NodeDrain) -> bool {
    !record.spec.dry_run && (record.is_open() || record.annotations().contains_key(names::TURN))
}

/// Closes the records. It names the urgent ones first and, on a terminal, asks.
pub async fn end_drains(
    kube: &Kube,
    mut records: Vec<NodeDrain>,
    ending: Ending,
    why: &WhyArgs,
    is_confirmed: bool,
) -> anyhow::Result<WorkDone> {
    let mut tally = WorkDone { urgent: records.iter().filter_map(urgency).collect(), ..WorkDone::default() };
    tally.urgent.iter().for_each(|what| terminal::warn(format!("this ends {what}")));
    if !tally.urgent.is_empty() && !is_confirmed && terminal::is_attended() {
        let drains = text::count(tally.urgent.len(), "urgent drain");
        terminal::confirm(format!("Pods that are left will go down with their machines. End {drains}?"))?;
    }
    let verb = if ending == Ending::Released { "released" } else { "cancelled" };
    let note = format!("{verb} {}", super::author(kube, why).await);
    // Those that wait go first, or the end of a turn would start the next.
    records.sort_by_key(|record| record.status.as_ref().is_some_and(|status| status.turn.is_some()));
    for record in &records {
        let (name, uid) = (record.name_any(), record.uid().unwrap_or_default());
        if record.labels().contains_key(names::FINISHED) {
            let ended = records::end_turn(kube, (&name, &uid), Kube::now()).await;
            tally.add(format!("ended the turn of nodedrain/{name}"), ended.map(|()| true));
            continue;
        }
        let (did, result) = match records::close(kube, record, ending, note.clone()).await {
            // Only a running controller remembers the notices of a deleted record. Without one, they would come back.
            Err(failure) if failure.is_forbidden_by_rbac() && record.is_managed() && no_controller_runs(kube).await => {
                ("closed (with no controller running, that needs the lifeboat-fence role)", Err(failure))
            }
            // Writing a status is the right to fence, which the drain role lacks. Deleting the record cancels it too.
            Err(failure) if failure.is_forbidden_by_rbac() => ("deleted", records::delete(kube, (&name, &uid)).await),
            result => ("closed", result),
        };
        if let (Some(what), true) = (urgency(record), result.is_ok()) {
            let _best_effort = release::warn_of_ended_drain(kube, record, &format!("{what} was {note}")).await;
        }
        tally.add(format!("{did} nodedrain/{name}"), result.map(|()| true));
    }
    Ok(tally)
}

fn urgency(record: &NodeDrain) -> Option<String> {
    let is_urgent = |notice: &Notice| !notice.withdrawn && !notice.drill && schedule::is_urgent(notice, Kube::now());
    let notice = record.notices().into_iter().find(is_urgent).filter(|_| record.is_open())?;
    let left = record.status.as_ref().and_then(|status| usize::try_from(status.pods_left?).ok());
    let left = left.map(|pods| format!(", {} left", text::count(pods, "pod"))).unwrap_or_default();
    Some(format!("the urgent drain of {} ({}: {}{left})", record.spec.node_name, notice.cause, plain(&notice.summary)))
}

impl WorkDone {
    /// `Ok(false)` means that there was nothing to do.
    pub fn add(&mut self, what: String, result: Result<bool, impl std::fmt::Display>) {
        match result {
            Ok(changed) => self.done.extend(changed.then_some(what)),
            Err(failure) => {
                self.has_failed = true;
                terminal::warn(format!("not {what}: {failure}"));
            }
        }
    }

    /// Says what was done, for a command whose output is something else.
    pub fn note(self) {
        self.done.iter().for_each(terminal::note);
    }

    pub fn report(self, format: Format, if_nothing: &str) -> Exit {
        match format {
            Format::Json => say_json(&json!({"done": self.done, "urgent": self.urgent})),
            Format::Text if self.done.is_empty() && !self.has_failed => say(if_nothing),
            Format::Text => self.done.iter().for_each(say),
        }
        Exit::unless(self.has_failed)
    }
}
