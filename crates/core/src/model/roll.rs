//! How far a roll has got. A roll is the drains that one command asked for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    status::{Ending, Phase, Status},
    turn::Turn,
};

/// Where one node of a roll stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RollStage {
    Waiting,
    UnderWay,
    Done,
    GivenUp,
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollProgress {
    pub done: usize,
    pub under_way: usize,
    pub waiting: usize,
    pub given_up: usize,
    pub cancelled: usize,
}

impl RollStage {
    pub fn of(status: &Status) -> Self {
        match (status.ending, status.phase) {
            (Some(Ending::GivenUp), _) => Self::GivenUp,
            _ if status.ended_undrained() => Self::Cancelled,
            _ if status.turn.as_ref().is_some_and(Turn::is_running) => Self::UnderWay,
            (Some(_), _) => Self::Done,
            _ if status.awaits_turn() => Self::Waiting,
            (_, None | Some(Phase::Pending)) => Self::Waiting,
            (_, Some(Phase::Cordoned)) if status.postponed => Self::Waiting,
            (_, Some(Phase::Drained | Phase::Cordoned)) => Self::Done,
            (_, Some(_)) => Self::UnderWay,
        }
    }
}

impl RollProgress {
    pub fn add(&mut self, stage: RollStage) {
        *match stage {
            RollStage::Waiting => &mut self.waiting,
            RollStage::UnderWay => &mut self.under_way,
            RollStage::Done => &mut self.done,
            RollStage::GivenUp => &mut self.given_up,
            RollStage::Cancelled => &mut self.cancelled,
        } += 1;
    }

    pub fn nodes(&self) -> usize {
        self.done + self.under_way + self.waiting + self.given_up + self.cancelled
    }
}

impl fmt::Display for RollProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { done, under_way, waiting, given_up, cancelled } = self;
        write!(f, "{done} done, {under_way} under way, {waiting} waiting, {given_up} given up")?;
        if *cancelled > 0 { write!(f, ", {cancelled} cancelled") } else { Ok(()) }
    }
}
