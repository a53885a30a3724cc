//! An operator's fence counts only once it has been held against the machine's witness.

use lifeboat_core::{
    model::status::{Fence, Status, Witness},
    proof::{self, FenceVerdict},
    util::time::Timestamp,
};

use super::{readings::Readings, snapshot::NodeSnapshot};
use crate::{context::Context, io::stored::RecordView};

#[derive(Default)]
pub struct Fencing {
    pub accepted: Option<Fence>,
    /// The time of a fence that waits for a reading, and when this leader first saw it.
    pending: Option<(Timestamp, Timestamp)>,
}

impl Fencing {
    pub fn awaits_reading(&self) -> bool {
        self.pending.is_some()
    }

    /// `record` is the one that holds the latest fence.
    pub fn check(
        &mut self,
        record: Option<&RecordView>,
        status: &mut Status,
        readings: &Readings,
        snapshot: &NodeSnapshot,
        cx: &Context,
    ) {
        let pending = self.pending.take();
        let fence = record.and_then(|it| it.status.fence.as_ref()).filter(|it| Some(it.at) > status.refused_fence);
        let Some(fence) = fence else { return self.accepted = None };
        let was_accepted = self.accepted.as_ref() == Some(fence)
            || status.proof.as_ref().is_some_and(|proof| (proof.witness, proof.at) == (Witness::Operator, fence.at));
        let has_witness = snapshot.known.as_ref().is_some_and(|known| cx.config.witness_for(&known.view).is_some());
        let seen_at = pending.filter(|(at, _)| *at == fence.at).map_or(snapshot.now, |(_, seen_at)| seen_at);
        let verdict = match !was_accepted && has_witness && !record.is_some_and(|record| record.overrules_witness) {
            true => proof::check_fence(seen_at, readings.latest(), readings.failed),
            false => FenceVerdict::Accepted,
        };
        self.accepted = (verdict == FenceVerdict::Accepted).then(|| fence.clone());
        match verdict {
            FenceVerdict::Refused => status.refused_fence = Some(fence.at),
            FenceVerdict::AwaitsReading => self.pending = Some((fence.at, seen_at)),
            FenceVerdict::Accepted => {}
        }
    }
}
