//! The limits that stop Lifeboat from making a wide failure worse: the brake, and the cap on repairs.

use crate::{
    policy::{Brake, RepairCap},
    util::time::{Timestamp, secs},
};

/// Which of the two brakes are on. When many nodes fail at once, the cause is seldom in the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Brakes {
    /// Too many nodes are silent, which points at the network. Lifeboat then acts only on proof.
    pub silence: bool,
    /// Too many nodes are unhealthy. Lifeboat then drains and repairs no more of them.
    pub health: bool,
}

/// `troubled` and `total` both leave out machines that died by themselves and are proven off.
pub fn engages(brake: Brake, troubled: usize, total: usize) -> bool {
    troubled > brake.nodes && troubled * 100 > total * brake.percent
}

pub fn may_repair(cap: RepairCap, earlier: impl IntoIterator<Item = Timestamp>, now: Timestamp) -> bool {
    earlier.into_iter().filter(|at| now.duration_since(*at) < secs(3600)).count() < cap.0
}
