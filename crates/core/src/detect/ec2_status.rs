//! What a cloud says of a machine when it is asked, and sends no message about: failed checks and scheduled maintenance.

use super::polled;
use crate::{
    model::{
        labels::Labels,
        notice::{Cause, Notice, Origin, STATUS_SOURCE},
    },
    policy::{Action, Policy},
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// A reboot fails the checks for a minute or so.
const IMPAIRED_FOR: SignedDuration = secs(120);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineStatus {
    /// Checks that make the machine unhealthy, each with the time since which it has failed.
    pub failed_checks: Vec<(String, Timestamp)>,
    /// The same for checks that may concern only one pod, and are only reported.
    pub warnings: Vec<(String, Timestamp)>,
    /// Each id names one start time. Their own times mean nothing.
    pub maintenance: Vec<Notice>,
    /// All these times are on the cloud's clock, which is this far ahead of Lifeboat's.
    pub clock_ahead_by: SignedDuration,
}

impl MachineStatus {
    /// The notices that it comes to now. An id is never used for anything else, so a cancelled one stays cancelled.
    pub fn notices(&self, policy: &Policy, labels: &Labels, now: Timestamp) -> Vec<Notice> {
        let failing = |(check, since): &(String, Timestamp), informational| {
            let (id, text) =
                (format!("status/{check}/{}", since.as_second()), format!("EC2's {check} check is failing"));
            let notice = Notice { informational, ..Notice::new(&id, Cause::Unhealthy, STATUS_SOURCE, now, &text) };
            (now.plus(self.clock_ahead_by) >= since.plus(IMPAIRED_FOR)).then_some(notice)
        };
        let failed = self.failed_checks.iter().filter_map(|it| failing(it, false));
        let warnings = self.warnings.iter().filter_map(|it| failing(it, true));
        let scheduled = |it: &Notice| Notice { time: now, ..it.clone().on_our_clock(self.clock_ahead_by) };
        let all = failed.chain(warnings).chain(self.maintenance.iter().map(scheduled));
        all.filter(|notice| policy.settings(notice.cause, labels).action != Action::Ignore).collect()
    }
}

/// The notices to add to, or withdraw from, those `recorded`.
pub fn changes(mut current: Vec<Notice>, recorded: &[Notice], now: Timestamp) -> Vec<Notice> {
    // AWS Health announces the same maintenance under another id, and sooner says when it moves. The copy is still
    // recorded, as withdrawn, so that it does not start the drain anew after a cancellation.
    for notice in current.iter_mut().filter(|notice| notice.cause == Cause::Maintenance) {
        notice.withdrawn = recorded.iter().any(|it| it.origin() == Origin::Queue && it.has_the_window_of(notice));
    }
    let has_ceased = |notice: &Notice| {
        notice.origin() == Origin::Ec2Status && current.iter().all(|it| it.withdrawn || it.id != notice.id)
    };
    let is_news = |notice: &Notice| recorded.iter().all(|known| known.id != notice.id);
    polled::changes(&current, recorded, has_ceased, is_news, now)
}
