//! The proof rule: when a machine counts as off, so that its pods may be deleted by force.
//!
//! A witness is the cloud, BMC or fence webhook that reports a machine's power. [`trust`] says how far to believe it,
//! [`binding`] makes sure that a BMC is the node's own, and [`brake`] stops Lifeboat when too many nodes fail at once.
//!
//! It imports only `util`, `model` and `policy`.

pub mod binding;
pub mod brake;
pub mod trust;

use self::{binding::FoundBy, trust::RatedReading};
use crate::{
    model::{
        heartbeat::Liveness,
        node::Machine,
        notice::Notice,
        status::{Fence, Finding, Status, Witness},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// Shorter than any machine takes to boot and start a pod.
pub const READING_LIFE: SignedDuration = secs(10);
/// Long enough for a controller that is itself being rescheduled to find the attestation.
pub const FENCE_LIFE: SignedDuration = secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PowerState {
    /// Running or starting.
    On,
    /// On its way down; the guest may still run.
    Stopping,
    /// Hibernated or suspended: its processes can come back.
    Frozen,
    /// Off, and able to start again.
    Stopped,
    /// Off for good.
    Destroyed,
    /// The provider has no such machine, or gave a state that promises nothing.
    #[default]
    Unknown,
}

/// What a provider says of a machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PowerReport {
    pub state: PowerState,
    /// Only where a name can pass to another machine.
    pub instance_id: Option<String>,
    pub started_at: Option<Timestamp>,
    pub spot: bool,
    pub live_migrates: bool,
    /// The provider has no such machine. The state is `Destroyed` only where a deleted machine looks like this.
    pub absent: bool,
    /// The provider reports `Stopped` for a reclaimed machine whether it was stopped or hibernated.
    pub may_be_frozen: bool,
    /// When a stop that is under way will cut the power, where the provider states it.
    pub stops_by: Option<Timestamp>,
    pub found_by: FoundBy,
}

impl PowerReport {
    pub fn absent(state: PowerState) -> Self {
        Self { state, absent: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub report: PowerReport,
    pub witness: Witness,
    pub asked_at: Timestamp,
    /// The node's last heartbeat when the question was sent.
    pub heartbeat: Option<Timestamp>,
}

/// Permission to use force. It holds only while the node's heartbeat is overdue, and only until `expires`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proof {
    pub witness: Witness,
    pub finding: Finding,
    pub at: Timestamp,
    pub expires: Timestamp,
    pub heartbeat: Option<Timestamp>,
}

impl Proof {
    pub fn holds(&self, liveness: Liveness, now: Timestamp) -> bool {
        liveness.overdue && (liveness.heartbeat.is_none() || liveness.heartbeat == self.heartbeat) && now < self.expires
    }
}

/// Everything that bears on whether one boot is over.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub machine: &'a Machine,
    pub notices: &'a [Notice],
    pub status: &'a Status,
    pub liveness: Liveness,
    pub reading: Option<&'a Reading>,
    pub fence: Option<&'a Fence>,
}

impl Evidence<'_> {
    pub fn proof(&self, now: Timestamp) -> Option<Proof> {
        let holds = |proof: &Proof| proof.holds(self.liveness, now);
        self.read_off().filter(holds).or(self.attested().filter(holds))
    }

    fn read_off(&self) -> Option<Proof> {
        let reading = self.reading?;
        let finding = match (self.replaced_at(), reading.report.state) {
            // The newcomer's kubelet may adopt the pods, so it must not have been heard from.
            (Some(start), _) => (self.liveness.heartbeat < Some(start)).then_some(Finding::Replaced)?,
            (None, PowerState::Stopped) => Finding::Stopped,
            (None, PowerState::Destroyed) => Finding::Destroyed,
            (None, _) => return None,
        };
        let (at, heartbeat) = (reading.asked_at, reading.heartbeat);
        Some(Proof { witness: reading.witness, finding, at, expires: at.plus(READING_LIFE), heartbeat })
    }

    fn attested(&self) -> Option<Proof> {
        let fence = self.fence.filter(|fence| fence.boot_id == self.machine.boot_id)?;
        Some(Proof {
            witness: Witness::Operator,
            finding: Finding::Stopped,
            at: fence.at,
            expires: fence.at.plus(FENCE_LIFE),
            heartbeat: fence.heartbeat,
        })
    }

    /// When another machine or boot took this one's name, if that is known.
    pub fn replaced_at(&self) -> Option<Timestamp> {
        if self.machine.replaced_at.is_some() {
            return self.machine.replaced_at;
        }
        let reading = self.reading?;
        let present = reading.report.instance_id.as_ref()?;
        let noticed = || self.notices.iter().find_map(|notice| notice.instance_id.as_ref());
        if self.machine.instance_id.as_ref().or_else(noticed).is_some_and(|ours| ours != present) {
            return Some(reading.report.started_at.unwrap_or(reading.asked_at));
        }
        // A machine seen off and then on is a restart between readings, which frees nothing.
        let seen_off = self.status.proof.as_ref().is_some_and(|proof| proof.finding == Finding::Stopped);
        let ended_before = |start: &Timestamp| self.notices.iter().any(|n| ends_a_named_boot(n) && n.time < *start);
        reading
            .report
            .started_at
            .filter(|start| reading.report.state == PowerState::On && !seen_off && ended_before(start))
    }
}

/// Whether a later start than this notice means that the processes it concerned are gone.
pub fn ends_a_named_boot(notice: &Notice) -> bool {
    notice.is_terminal() && !notice.resumable && notice.instance_id.is_some()
}

/// Whether a notice is about an earlier boot, or an earlier machine, than the one reported.
pub fn predates(notice: &Notice, report: &PowerReport) -> bool {
    notice.instance_id.as_ref().zip(report.instance_id.as_ref()).is_some_and(|(named, present)| named != present)
        // Notice times may be cut to whole seconds.
        || report.started_at.is_some_and(|start| notice.time.as_second() < start.as_second())
}

/// A witness that is down is the usual reason to fence, but one that is slow, or fails now and then, must still be heard.
/// It counts as down once so many readings in a row have failed, and it has gone on failing for so long after the fence.
/// One that fails three readings in ten passes for down once in 170,000 fences.
const FAILURES_OF_A_DOWN_WITNESS: u32 = 10;
const FENCE_PATIENCE: SignedDuration = secs(16);

/// The readings of one machine that have failed or timed out since its witness last answered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FailedReadings {
    pub count: u32,
    /// When the last of them was asked for, and when it failed.
    pub asked_at: Timestamp,
    pub failed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FenceVerdict {
    Accepted,
    /// The witness reads the machine as on.
    Refused,
    AwaitsReading,
}

/// Holds an operator's word against the machine's witness. Only a reading from after the fence was `seen_at` counts, and
/// the mere passing of time decides nothing.
pub fn check_fence(seen_at: Timestamp, latest: Option<&RatedReading>, failed: FailedReadings) -> FenceVerdict {
    let is_down = failed.count >= FAILURES_OF_A_DOWN_WITNESS
        && failed.asked_at >= seen_at
        && failed.failed_at >= seen_at.plus(FENCE_PATIENCE);
    match latest.filter(|latest| latest.reading.asked_at >= seen_at) {
        Some(latest) if latest.says_running() => FenceVerdict::Refused,
        None if !is_down => FenceVerdict::AwaitsReading,
        _ => FenceVerdict::Accepted,
    }
}
