//! Follows records from the terminal.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use kube::{ResourceExt, core::PartialObjectMeta};
use lifeboat_api::NodeDrain;
use lifeboat_cluster::kube::{Failure, Kube};
use lifeboat_core::{
    ledger,
    model::{
        pod_entry::Outcome,
        roll::{RollProgress, RollStage},
        status::{Ending, Phase, Status},
    },
    util::text,
};

use super::{NO_CONTROLLER, no_controller_runs};
use crate::{
    cli::Format,
    terminal::{self, Exit, note, plain, say, warn},
};

pub const POLL: Duration = Duration::from_millis(500);
const LOOK_FOR_CONTROLLER_EVERY: Duration = Duration::from_secs(10);
/// An API server that has just started refuses requests for a moment, and the leader takes a moment to renew its Lease.
/// Both happen while the control plane's own nodes are rebooted.
const PATIENCE: Duration = Duration::from_secs(30);
/// Beyond this many records, a list shows which have changed.
const READ_ONE_BY_ONE: usize = 4;
const PODS_SHOWN: usize = 10;

/// Reads some records again and again, and shows what changes.
pub struct Follower<'a> {
    kube: &'a Kube,
    format: Format,
    /// What was last shown of each record, by its name. The empty name has what was shown of all records together.
    shown: HashMap<String, Vec<String>>,
    is_away: bool,
    refused_since: Option<Instant>,
    looked_for_controller_at: Instant,
    without_controller_since: Option<Instant>,
    needs_the_controller: bool,
}

impl<'a> Follower<'a> {
    pub fn new(kube: &'a Kube, format: Format) -> Self {
        Self {
            kube,
            format,
            shown: HashMap::new(),
            is_away: false,
            refused_since: None,
            looked_for_controller_at: Instant::now(),
            without_controller_since: None,
            needs_the_controller: true,
        }
    }

    /// It only warns while no controller runs, as when the controller's own node is rebooted.
    pub fn outlasting_the_controller(self) -> Self {
        Self { needs_the_controller: false, ..self }
    }

    /// Returns false while the API server is away. It fails only if the server goes on refusing.
    pub async fn refresh(&mut self, records: &mut [NodeDrain]) -> anyhow::Result<bool> {
        if let Err(failure) = self.read(records).await {
            let is_refusal = failure.code().is_some_and(|code| code < 500 && code != 429);
            self.refused_since = is_refusal.then(|| self.refused_since.unwrap_or_else(Instant::now));
            if self.refused_since.is_some_and(|since| since.elapsed() >= PATIENCE) {
                return Err(super::about_records(failure));
            }
            if !std::mem::replace(&mut self.is_away, true) {
                warn(format!("{failure}; trying again"));
            }
            self.without_controller_since = None;
            return Ok(false);
        }
        self.is_away = false;
        self.refused_since = None;
        if self.format == Format::Text {
            self.show(records);
        }
        self.look_for_the_controller().await.map(|()| true)
    }

    async fn read(&self, records: &mut [NodeDrain]) -> Result<(), Failure> {
        let (kube, api) = (self.kube, self.kube.all::<NodeDrain>());
        let versions = if records.len() > READ_ONE_BY_ONE { open_versions(kube).await? } else { HashMap::new() };
        let may_change = |record: &&mut NodeDrain| record.is_open() || stage(record) == RollStage::UnderWay;
        for record in records.iter_mut().filter(may_change) {
            let name = record.name_any();
            if versions.get(&name) == record.metadata.resource_version.as_ref() {
                continue;
            }
            match kube.read(api.get(&name)).await {
                // A server that does not serve the kind yet answers 404 too, without a name.
                Err(failure) if failure.is_not_found() && is_about(&failure, &name) => {
                    let status = record.status.take().unwrap_or_default();
                    record.status = Some(ledger::ended(status, Ending::Deleted, Kube::now()));
                }
                live => *record = live?,
            }
        }
        Ok(())
    }

    fn show(&mut self, records: &[NodeDrain]) {
        let (mut has_shown_the_queue, mut all) = (false, RollProgress::default());
        for record in records {
            all.add(stage(record));
            // The first of the nodes that wait says what they all wait for.
            let is_waiting = record.status.as_ref().is_some_and(|it| it.postponed && it.started_at.is_none());
            if !(is_waiting && record.is_open() && std::mem::replace(&mut has_shown_the_queue, true)) {
                self.show_if_changed(record.name_any(), progress(record));
            }
        }
        if records.len() > 1 {
            self.show_if_changed(String::new(), vec![format!("{}: {all}", text::count(records.len(), "node"))]);
        }
    }

    fn show_if_changed(&mut self, key: String, lines: Vec<String>) {
        if self.shown.insert(key, lines.clone()).as_ref() != Some(&lines) {
            lines.iter().for_each(say);
        }
    }

    async fn look_for_the_controller(&mut self) -> anyhow::Result<()> {
        if self.looked_for_controller_at.elapsed() < LOOK_FOR_CONTROLLER_EVERY {
            return Ok(());
        }
        self.looked_for_controller_at = Instant::now();
        match (no_controller_runs(self.kube).await, self.without_controller_since) {
            (false, _) => self.without_controller_since = None,
            (true, None) => {
                warn(NO_CONTROLLER);
                self.without_controller_since = Some(Instant::now());
            }
            (true, Some(since)) => ensure!(since.elapsed() < PATIENCE || !self.needs_the_controller, NO_CONTROLLER),
        }
        Ok(())
    }
}

fn is_about(failure: &Failure, name: &str) -> bool {
    failure.status().and_then(|status| status.details.as_ref()).is_some_and(|details| details.name == name)
}

fn stage(record: &NodeDrain) -> RollStage {
    record.status.as_ref().map_or(RollStage::Waiting, RollStage::of)
}

/// A node was not drained, or a pod was not seen to stop in time.
pub fn has_problems(records: &[NodeDrain]) -> bool {
    let troubled = |status: &Status| {
        status.ended_undrained()
            || !(status.is_final() || status.phase == Some(Phase::Drained))
            || status.pods.iter().any(|pod| pod.outcome != Some(Outcome::Stopped))
    };
    records.iter().filter_map(|record| record.status.as_ref()).any(troubled)
}

/// Shows progress until each record is `done`, or until Ctrl-C.
pub async fn follow(
    kube: &Kube,
    records: &mut [NodeDrain],
    format: Format,
    done: fn(&Status) -> bool,
) -> anyhow::Result<Exit> {
    let watching = async {
        let mut follower = Follower::new(kube, format);
        while !(follower.refresh(records).await? && records.iter().all(|it| it.status.as_ref().is_some_and(done))) {
            tokio::time::sleep(POLL).await;
        }
        let was_cut_short = |status: &Status| status.ending == Some(Ending::Deleted) && status.drained_at.is_none();
        if let Some(record) = records.iter().find(|record| record.status.as_ref().is_some_and(was_cut_short)) {
            bail!("nodedrain/{} was deleted, which cancels the drain", record.name_any());
        }
        Ok(Exit::unless(has_problems(records)))
    };
    tokio::select! {
        exit = watching => exit,
        _ = tokio::signal::ctrl_c() => {
            note("Stopped watching. The drain goes on: `lifeboat cancel` ends it.");
            Ok(Exit::Interrupted)
        }
    }
}

async fn open_versions(kube: &Kube) -> Result<HashMap<String, String>, Failure> {
    let version = |record: PartialObjectMeta<NodeDrain>| record.metadata.name.zip(record.metadata.resource_version);
    Ok(kube.list(&kube.all(), super::open_records(), version).await?.into_iter().collect())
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
