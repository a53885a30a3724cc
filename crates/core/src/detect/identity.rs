//! Which Node, which machine and which boot a notice is about.

use std::cmp::Reverse;

use crate::{
    hook::Instance,
    model::{
        heartbeat::{Candidate, SUSPECT_AFTER},
        node::{HOSTNAME_LABEL, Machine, NodeView},
        notice::{Cause, Notice},
        status::{HookState, Witness},
    },
    proof::{
        self, PowerReport,
        trust::{Doubt, RatedReading},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

/// No machine stops, starts and rejoins unseen within this time.
const FRESH_FOR: SignedDuration = secs(120);
/// The earliest last safe moment of a two-minute warning, and the 10 s in which its message comes again.
const LAST_CHANCE: SignedDuration = secs(75);

/// A notice as it comes from a cloud.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub notice: &'a Notice,
    /// The deadline if the machine turns out to be a spot machine.
    pub spot_deadline: Option<Timestamp>,
    /// The notice is void if the machine can be migrated live.
    pub unless_it_migrates: bool,
}

/// How much placing a notice depends on a power reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadingNeed {
    None,
    /// Worth a short wait.
    Helpful,
    Required,
}

/// What came of asking about a machine's power.
#[derive(Clone, Copy, Debug)]
pub enum Asked<'a> {
    /// There was no need, or no witness.
    Nobody,
    NoAnswerYet,
    Answered(&'a RatedReading),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// Store this notice for this boot.
    Store(Box<(Machine, Notice)>),
    /// It is about an earlier boot or machine, or about maintenance that is over.
    Stale,
    /// It is about a machine that has no Node, or none yet.
    Foreign,
    /// The machine will be migrated, and does not stop.
    Void,
    /// Not known yet: leave the message in the queue.
    AskAgain,
}

/// What becomes of a notice when its node reports a new boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterReboot {
    Ends,
    /// It still holds, and moves to a record for the new boot.
    Outlasts,
    AwaitsReading,
}

/// Of the Nodes that claim one machine, those that get a notice. A machine that registers under a new name leaves a
/// stale Node behind, and until that misses a heartbeat either could be the live one. A hook goes to one Node only,
/// since the first to be drained would complete it.
pub fn addressees<'a>(mut nodes: Vec<Candidate<'a>>, notice: &Notice) -> Vec<Candidate<'a>> {
    let rank = |node: &Candidate| (!node.is_another_than(notice), node.exists, node.is_heard());
    let best = nodes.iter().map(rank).max();
    nodes.retain(|node| Some(rank(node)) == best);
    let latest = nodes.iter().filter_map(|node| node.liveness.heartbeat).max();
    nodes.retain(|node| node.liveness.heartbeat.is_none_or(|own| Some(own.plus(SUSPECT_AFTER)) >= latest));
    nodes.sort_by_key(|node| Reverse((node.came_up_at(), node.liveness.heartbeat)));
    if notice.hook.is_some() {
        nodes.truncate(1);
    }
    nodes
}

/// Whether a Node without a cloud's `providerID` is this instance. Private DNS names repeat across networks, so as in
/// aws-node-termination-handler the instance needs the managed tag. A hook needs none, lest it end before the drain.
pub fn is_named_after(node: &NodeView, instance: &Instance, is_hook: bool) -> bool {
    let host = instance.private_dns_name.split('.').next().unwrap_or_default();
    let mut names = [Some(node.name.as_str()), node.labels.get(HOSTNAME_LABEL)].into_iter().flatten();
    (is_hook || instance.has_managed_tag)
        && node.machine.is_unclaimed()
        && !host.is_empty()
        && names.any(|name| *name == instance.private_dns_name || name == host)
}

/// Whether a notice for a machine without a Node would still matter to the next leader, should the Node register.
pub fn is_worth_handing_on(notice: &Notice, now: Timestamp) -> bool {
    matches!(notice.cause, Cause::Interruption | Cause::Maintenance)
        && notice.deadline.is_none_or(|deadline| now < deadline)
}

/// Whether a notice would still hold if its Node were deleted and the same boot registered it again.
pub fn outlasts_its_node(notice: &Notice, now: Timestamp) -> bool {
    let is_over = notice.origin().is_given_once() && notice.deadline.max(notice.until).is_some_and(|end| end <= now);
    let is_about_the_node = notice.hook.is_some() || matches!(notice.cause, Cause::Manual | Cause::Unreachable);
    !(notice.withdrawn || notice.drill || is_about_the_node || is_over)
}

impl Arrival<'_> {
    pub fn reading_need(&self, node: &Candidate, now: Timestamp) -> ReadingNeed {
        let notice = self.notice;
        let in_doubt = now.duration_since(notice.time) >= FRESH_FOR
            || node.came_up_at() > Some(notice.time)
            || self.unless_it_migrates
            || node.is_another_than(notice);
        if notice.withdrawn || notice.drill {
            ReadingNeed::None
        } else if in_doubt {
            ReadingNeed::Required
        } else if notice.cause == Cause::Interruption && notice.instance_id.is_none() {
            // A fresh spot warning waits for nothing.
            ReadingNeed::None
        } else {
            ReadingNeed::Helpful
        }
    }

    pub fn place(&self, node: &Candidate, asked: Asked, now: Timestamp) -> Placement {
        let (mut notice, machine) = (self.notice.clone(), node.view.machine.clone());
        if is_maintenance_over(&notice, node, now) {
            return Placement::Stale;
        }
        let rated = match asked {
            Asked::Answered(rated) => rated,
            Asked::NoAnswerYet
                if self.reading_need(node, now) == ReadingNeed::Required && !self.cannot_wait(node, now) =>
            {
                return Placement::AskAgain;
            }
            _ if node.is_another_than(&notice) => return Placement::Foreign,
            _ => return Placement::Store(Box::new((machine, notice))),
        };
        let report = &rated.reading.report;
        if proof::predates(&notice, report) {
            return place_late(notice, node, report, now);
        }
        if node.is_another_than(&notice) {
            // Either the machine is gone, or it is a newcomer whose Node is yet to come.
            return Placement::Foreign;
        }
        if self.unless_it_migrates && report.live_migrates {
            return Placement::Void;
        }
        // If the machine is off and the Node lives on, another machine has taken the Node over.
        if notice.is_terminal() && rated.says_off() && rated.reading.witness == Witness::Cloud {
            match rated.weigh(std::slice::from_ref(&notice), node.liveness).1 {
                Some(Doubt::Distrusted) => return Placement::Stale,
                Some(Doubt::NotSilentYet) if !rated.agrees_with(&notice, node.liveness) => return Placement::AskAgain,
                _ => {}
            }
        }
        if report.spot {
            notice.deadline = self.spot_deadline.or(notice.deadline);
        }
        Placement::Store(Box::new((machine, notice)))
    }

    /// A stated deadline is so near that waiting for the cloud's answer would cost the pods their notice.
    fn cannot_wait(&self, node: &Candidate, now: Timestamp) -> bool {
        let is_near = |deadline: Timestamp| (deadline.minus(LAST_CHANCE)..deadline).contains(&now);
        let last_known = PowerReport { started_at: node.started_at, ..PowerReport::default() };
        !self.notice.inferred
            && !self.unless_it_migrates
            && self.notice.deadline.is_some_and(is_near)
            && !proof::predates(self.notice, &last_known)
    }
}

/// A notice about a boot that has ended. It matters only where that boot's pods may be left under a reused name.
fn place_late(notice: Notice, node: &Candidate, report: &PowerReport, now: Timestamp) -> Placement {
    if !proof::ends_a_named_boot(&notice) {
        return Placement::Stale;
    }
    let (mut machine, start) = (node.view.machine.clone(), report.started_at.unwrap_or(now));
    if node.liveness.heartbeat >= Some(start) {
        let (provider_id, instance_id) = (machine.provider_id, notice.instance_id.clone());
        machine = Machine { provider_id, instance_id, replaced_at: Some(start), ..Machine::default() };
    }
    Placement::Store(Box::new((machine, notice)))
}

/// The window has closed, or the node has been down and come back since it opened.
fn is_maintenance_over(notice: &Notice, node: &Candidate, now: Timestamp) -> bool {
    let came_back = |start: Timestamp| start <= now && node.came_up_at() >= Some(start);
    notice.cause == Cause::Maintenance
        && !notice.withdrawn
        && (notice.until.is_some_and(|end| end < now) || notice.deadline.is_some_and(came_back))
}

/// What becomes of a notice that was stored for the boot `before`. Only a reading from after the reboot may be given.
pub fn after_reboot(
    notice: &Notice,
    hooks: &[HookState],
    before: &Machine,
    after: &Machine,
    asked: Asked,
    now: Timestamp,
) -> AfterReboot {
    let is_same_machine = before.is_same_machine(after) && !notice.names_another_than(after);
    if !notice.origin().speaks_of_the_machine() || notice.withdrawn || notice.drill || !is_same_machine {
        return AfterReboot::Ends;
    }
    let is_ahead = notice.deadline.is_some_and(|deadline| deadline > now);
    let outlasts = match (notice.cause, asked) {
        _ if notice.hook.is_some() => !hooks.iter().any(|hook| hook.notice == notice.id && hook.done),
        (Cause::Maintenance, _) => is_ahead,
        // The warning came while the machine was starting, or only its operating system has restarted since.
        (Cause::Interruption | Cause::Shutdown, Asked::Answered(rated)) if is_ahead => {
            let report = &rated.reading.report;
            report.started_at.is_some() && !proof::predates(notice, report)
        }
        (Cause::Interruption | Cause::Shutdown, Asked::NoAnswerYet) if is_ahead => return AfterReboot::AwaitsReading,
        _ => false,
    };
    if outlasts { AfterReboot::Outlasts } else { AfterReboot::Ends }
}
