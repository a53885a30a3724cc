//! Notices for machines that have no Node, kept for a while in case one is just registering.

use std::collections::VecDeque;

use lifeboat_core::{
    detect::identity,
    util::time::{SignedDuration, Timestamp, secs},
};
use lifeboat_provider::message::{Signal, Target};

use crate::io::stored::EarlyNotice;

/// Longer than a machine takes from launch to registration.
const KEEP_FOR: SignedDuration = secs(600);
/// About 2 MiB.
const MOST: usize = 4096;
/// What the notices for the next leader may take of the 256 KiB of a Lease's annotations. It is about 500 of them.
const MOST_BYTES_FOR_SUCCESSOR: usize = 160 * 1024;
/// What one of them takes besides its own text.
const BYTES_PER_ENTRY: usize = 240;

#[derive(Default)]
pub struct Parked(VecDeque<(Timestamp, Signal)>);

impl Parked {
    pub fn park(&mut self, signal: Signal, since: Timestamp) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((since, signal));
    }

    pub fn inherit(&mut self, notices: &[EarlyNotice]) {
        for EarlyNotice { machine, notice, received, unless_it_migrates } in notices.iter().cloned() {
            self.park(Signal { unless_it_migrates, ..Signal::new(Target::Machine(machine), notice) }, received);
        }
    }

    /// Takes out the signals whose Node has appeared, and drops the old ones.
    pub fn claim(&mut self, now: Timestamp, has_node: impl Fn(&Signal) -> bool) -> Vec<(Timestamp, Signal)> {
        let mut claimed = Vec::new();
        self.0.retain(|parked @ (since, signal)| {
            let (recent, found) = (is_recent(*since, now), has_node(signal));
            claimed.extend((recent && found).then(|| parked.clone()));
            recent && !found
        });
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        claimed
    }
}

/// Adds a notice to those for the next leader, and returns its entry if it is worth one. A machine that has had no Node
/// for longer is more likely another cluster's, so the oldest of the least pressing cause give way.
pub fn hand_on(list: &mut Vec<EarlyNotice>, signal: &Signal, received: Timestamp) -> Option<EarlyNotice> {
    let Signal { target: Target::Machine(machine), notice, unless_it_migrates, .. } = signal.clone() else {
        return None;
    };
    if let Some(known) = list.iter().find(|known| known.machine == machine && known.notice == notice) {
        return Some(known.clone());
    }
    let early = EarlyNotice { machine, notice, received, unless_it_migrates };
    if !identity::is_worth_handing_on(&early.notice, received) {
        return None;
    }
    list.insert(list.partition_point(|known| known.notice.cause < early.notice.cause), early.clone());
    let mut bytes = 0;
    list.retain(|EarlyNotice { machine, notice, .. }| {
        bytes += BYTES_PER_ENTRY + machine.len() + notice.id.len() + notice.summary.len();
        bytes <= MOST_BYTES_FOR_SUCCESSOR
    });
    Some(early)
}

/// An entry stays after its Node has appeared, since storing the notice may yet fail.
pub fn expire(list: &mut Vec<EarlyNotice>, now: Timestamp) {
    list.retain(|early| is_recent(early.received, now) && identity::is_worth_handing_on(&early.notice, now));
}

fn is_recent(since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since) < KEEP_FOR
}
