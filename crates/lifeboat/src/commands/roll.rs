//! `lifeboat drain … -- COMMAND`: runs the command for each node once it is drained, and stops the roll if that fails.
//!
//! The controller gives the turns. So if this process dies, no more nodes are drained than the limit allows.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use lifeboat_api::NodeDrain;
use lifeboat_cluster::kube::Kube;
use lifeboat_core::model::{
    status::{Ending, Phase, Status},
    turn::{Turn, Until},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use super::{
    cancel::end_drains,
    drain::is_settled,
    node_command::NodeCommand,
    progress::{Follower, POLL, has_problems},
};
use crate::{
    cli::{Format, WhyArgs},
    terminal::{Exit, note, warn},
};

pub struct Terms {
    pub command: NodeCommand,
    pub retires: bool,
    /// How many commands may run at once. A limit of the policy's allows more by giving more turns.
    pub at_once: usize,
    pub control_plane: BTreeSet<String>,
}

struct CommandRoll {
    terms: Terms,
    /// The nodes for which the command has been started.
    begun: BTreeSet<String>,
    /// Those for which it still runs. A command can outlast its node's turn, and may yet fail.
    unfinished: BTreeSet<String>,
    running: JoinSet<anyhow::Result<String>>,
}

pub async fn run(kube: &Kube, records: &mut [NodeDrain], terms: Terms, format: Format) -> anyhow::Result<Exit> {
    let mut roll = CommandRoll { terms, begun: BTreeSet::new(), unfinished: BTreeSet::new(), running: JoinSet::new() };
    let mut terminate = signal(SignalKind::terminate())?;
    let is_interrupted = tokio::select! {
        result = roll.follow(kube, records, format) => result.map(|()| false),
        _ = tokio::signal::ctrl_c() => Ok(true),
        _ = terminate.recv() => Ok(true),
    };
    // Nobody would run the command for these nodes now. One for which it failed stays drained, and keeps its turn.
    let left_out: Vec<_> = records.iter().filter(|record| !roll.begun.contains(&record.spec.node_name)).collect();
    let open: Vec<_> = left_out.iter().copied().filter(|record| record.is_open()).cloned().collect();
    if !open.is_empty() {
        let why = WhyArgs { reason: Some("the roll has ended".to_owned()) };
        end_drains(kube, open, Ending::Cancelled, &why, true).await?.note();
    }
    let stopped = "The roll is stopped. A node for which the command was begun stays cordoned until it is rebooted, or \
                   you run `lifeboat cancel NODE`";
    match is_interrupted {
        Ok(false) => {
            for node in left_out.iter().map(|record| &record.spec.node_name) {
                warn(format!("the command did not run for {node}; `lifeboat explain {node}` says why"));
            }
            Ok(Exit::unless(!left_out.is_empty() || has_problems(records)))
        }
        Ok(true) => {
            note(format!("{stopped}."));
            Ok(Exit::Interrupted)
        }
        Err(error) => {
            for failure in roll.running.join_all().await.into_iter().filter_map(Result::err) {
                warn(format!("{failure:#}"));
            }
            Err(anyhow!("{error:#}. {stopped}"))
        }
    }
}

impl CommandRoll {
    async fn follow(&mut self, kube: &Kube, records: &mut [NodeDrain], format: Format) -> anyhow::Result<()> {
        let mut follower = Follower::new(kube, format).outlasting_the_controller();
        loop {
            let is_current = follower.refresh(records).await?;
            while let Some(ended) = self.running.try_join_next() {
                self.unfinished.remove(&ended??);
            }
            if is_current && !self.begin_commands(records)? && self.running.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Returns whether the command may yet have to run for another node.
    fn begin_commands(&mut self, records: &[NodeDrain]) -> anyhow::Result<bool> {
        let turns = records.iter().filter_map(|record| record.status.as_ref()?.turn.as_ref());
        let at_once = self.terms.at_once.max(turns.filter(|turn| is_within_the_limit(turn)).count());
        let mut has_more = false;
        for record in records {
            let node = &record.spec.node_name;
            match &record.status {
                _ if self.begun.contains(node) => {}
                Some(status) if self.is_cleared(node, status)? => {
                    let control_plane = &self.terms.control_plane;
                    let is_second = control_plane.contains(node) && !control_plane.is_disjoint(&self.unfinished);
                    if self.unfinished.len() < at_once && !is_second {
                        self.begin(node);
                    } else {
                        has_more = true;
                    }
                }
                status => has_more |= !status.as_ref().is_some_and(|it| is_settled(it) && !it.is_paused()),
            }
        }
        Ok(has_more)
    }

    /// A node can be drained without a turn, as after a spot warning. Only a turn allows it to be taken down as well.
    fn is_cleared(&self, node: &str, status: &Status) -> anyhow::Result<bool> {
        if status.phase != Some(Phase::Drained) || status.awaits_turn() || status.is_paused() {
            return Ok(false);
        }
        ensure!(
            status.turn.as_ref().is_none_or(|turn| turn.until.is_some() || !turn.is_running()),
            "the turn of {node} would not wait for it to come back, since the controller or the CRD is older than this \
             command: upgrade them first"
        );
        let lasts = |turn: &Turn| is_within_the_limit(turn) && turn.until == Some(Until::NodeIsBack);
        Ok(self.terms.retires || status.turn.as_ref().is_some_and(lasts))
    }

    fn begin(&mut self, node: &str) {
        note(format!("{node} is drained; running the command"));
        let (command, node) = (self.terms.command.clone(), node.to_owned());
        self.begun.insert(node.clone());
        self.unfinished.insert(node.clone());
        self.running.spawn(async move { command.run(&node).await.map(|()| node) });
    }
}

fn is_within_the_limit(turn: &Turn) -> bool {
    turn.is_running() && turn.started_anyway.is_none()
}
