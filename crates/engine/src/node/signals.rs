//! The notices that come in no message: those of a Node's own taints, conditions, silence, power and agent, and those that
//! outlast its reboot.

use std::time::Duration;

use lifeboat_core::{
    detect::{
        agent,
        identity::{self, AfterReboot, Asked},
        signals,
    },
    model::{
        node::Machine,
        notice::{Cause, Notice},
        status::{Finding, Status},
    },
    policy::Action,
    proof::{Evidence, PowerState},
    util::time::Timestamp,
};

use super::{drain::Drain, readings::Readings, snapshot::NodeSnapshot};
use crate::{
    cache::CachedNode,
    context::Context,
    effects::{call::Call, outbox::Class},
    io::{
        RequestId,
        reply::{Fault, Reply},
        request::Request,
    },
};

const RELIST_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Signals {
    /// Whether the machine left pods behind, and its last heartbeat when that was asked.
    pods_left: Option<(Option<Timestamp>, bool)>,
    listing: Call,
    listing_for: Option<Timestamp>,
}

#[derive(Default)]
pub struct Raised {
    /// Notices that no record holds yet, each with its boot.
    pub unsaved: Vec<(Machine, Notice)>,
    pub stated_stop: Option<Notice>,
    pub proven_off: bool,
    has_rebooted: bool,
    awaits_reading: bool,
}

impl Raised {
    /// The node has rebooted, and a notice that may outlast that is not yet in the new boot's record.
    pub fn is_carrying_over(&self) -> bool {
        self.has_rebooted && (self.awaits_reading || !self.unsaved.is_empty())
    }
}

impl Signals {
    pub fn raise(
        &mut self,
        drain: Option<&Drain>,
        readings: &Readings,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) -> Raised {
        match (&snapshot.known, drain) {
            (None, _) => Raised::default(),
            (_, Some(drain)) if drain.status.is_final() => Raised::default(),
            (Some(known), Some(drain)) if !drain.machine.is_same_boot(&known.view.machine) => {
                carry_over(known, drain, readings, snapshot, cx)
            }
            (Some(known), _) => self.of_the_node(known, drain, readings, snapshot, cx),
        }
    }

    fn of_the_node(
        &mut self,
        known: &CachedNode,
        drain: Option<&Drain>,
        readings: &Readings,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) -> Raised {
        let (node, is_deleted) = (&known.view, known.deleted_at.is_some());
        let recorded = drain.map(|drain| drain.notices(cx)).unwrap_or_default();
        let (reading, _) = readings.weighed(&recorded, snapshot);
        let evidence = Evidence {
            machine: &node.machine,
            notices: &recorded,
            status: &Status { proof: drain.and_then(|drain| drain.status.proof.clone()), ..Status::default() },
            liveness: snapshot.liveness,
            reading: reading.as_ref(),
            fence: drain.and_then(Drain::fence),
        };
        let proof = evidence.proof(snapshot.now);
        let is_draining =
            drain.and_then(|drain| drain.plan.active.as_ref()).is_some_and(|it| it.settings.action == Action::Drain);
        let policy = &cx.config.policy;
        // A silent node that is not dead by this proof can be so by its silence, once the proof has expired.
        if let Some(proof) = proof.as_ref().filter(|proof| drain.is_none() && proof.expires > snapshot.now) {
            cx.effects.wake_at_wall(&snapshot.part, proof.expires);
        }
        let is_dead = match proof {
            _ if node.is_still_marked_off(snapshot.liveness.heartbeat) => false,
            Some(_) if is_draining => false,
            Some(proof) if is_deleted || proof.finding == Finding::Replaced => {
                self.has_pods_left(snapshot, cx) == Some(true)
            }
            Some(_) => true,
            None => {
                !is_deleted
                    && signals::is_given_up(node, snapshot.liveness, policy, snapshot.now)
                    && !cx.shared.fleet.brakes.silence
            }
        };
        let mut changes = signals::changes(node, snapshot.liveness, policy, is_dead, &recorded, snapshot.now);
        let stated_stop = drain.and(readings.latest()).and_then(|latest| signals::stated_stop(latest, &recorded));
        changes.extend(stated_stop.clone());
        if !node.is_still_marked_off(snapshot.liveness.heartbeat) {
            changes.extend(cx.shared.statuses.changes(node, &recorded, cx.cache, cx.config, snapshot.now));
            if let Some(state) = cx.cache.agent(&snapshot.name) {
                changes.extend(agent::changes(state, node, policy, &recorded, snapshot.now));
            }
        }
        let is_cancelled_silence = |notice: &Notice| {
            let is_silence = notice.cause == Cause::Unreachable && !notice.withdrawn;
            is_silence && cx.cache.is_dealt_with(&snapshot.name, notice, cx.config.dry_run)
        };
        if proof.is_some()
            && changes.iter().any(is_cancelled_silence)
            && cx.cache.was_cancelled_in_repair(&snapshot.name, snapshot.liveness.heartbeat)
        {
            let notice = signals::powered_off(snapshot.liveness.heartbeat, snapshot.now);
            changes.extend(recorded.iter().all(|known| known.id != notice.id).then_some(notice));
        }
        // What a deleted Node last said is no news.
        changes.retain(|notice| !is_deleted || notice.cause == Cause::Unreachable);
        changes.retain(|notice| !cx.cache.is_dealt_with(&snapshot.name, notice, cx.config.dry_run));
        let unsaved = changes.into_iter().map(|notice| (node.machine.clone(), notice)).collect();
        Raised { unsaved, stated_stop, proven_off: proof.is_some(), ..Raised::default() }
    }

    /// The cloud goes on sending news of a machine that is gone, which is worth no record once its pods are gone too.
    /// `None` means that this is not known yet.
    pub fn is_gone_with_no_pods_left(
        &mut self,
        readings: &Readings,
        snapshot: &NodeSnapshot,
        cx: &mut Context,
    ) -> Option<bool> {
        let Some(known) = &snapshot.known else { return Some(false) };
        let state = readings.latest().map(|latest| latest.reading.report.state);
        let is_off = matches!(state, Some(PowerState::Stopped | PowerState::Destroyed));
        match known.deleted_at {
            _ if is_off && known.view.is_still_marked_off(snapshot.liveness.heartbeat) => Some(true),
            Some(_) => self.has_pods_left(snapshot, cx).map(|any| !any),
            None => Some(false),
        }
    }

    pub fn left_nothing(&self, snapshot: &NodeSnapshot) -> bool {
        self.pods_left == Some((snapshot.liveness.heartbeat, false))
    }

    fn has_pods_left(&mut self, snapshot: &NodeSnapshot, cx: &mut Context) -> Option<bool> {
        if !self.left_nothing(snapshot) && self.listing.is_ready(&snapshot.part, cx.effects) {
            let list = Request::ListLeaving { node: snapshot.name.clone(), consistent: false };
            self.listing.begin(cx.effects.submit(snapshot.part.clone(), list, Class::Read));
            self.pods_left = None;
            self.listing_for = snapshot.liveness.heartbeat;
        }
        self.pods_left.filter(|(heartbeat, _)| *heartbeat == snapshot.liveness.heartbeat).map(|(_, any)| any)
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, cx: &Context) {
        if let (true, Ok(Reply::Pods(pods))) = (self.listing.end(id, RELIST_AFTER, cx.effects), result) {
            self.pods_left = Some((self.listing_for, !pods.is_empty()));
        }
    }
}

/// The notices of the old boot's drain that still hold, and are not yet in a record for the new boot.
fn carry_over(known: &CachedNode, drain: &Drain, readings: &Readings, snapshot: &NodeSnapshot, cx: &Context) -> Raised {
    let machine = &known.view.machine;
    let asked = match readings.latest().filter(|latest| Some(latest.reading.asked_at) >= known.rebooted_at) {
        Some(rated) => Asked::Answered(rated),
        None if cx.config.witness_for(&known.view).is_some() => Asked::NoAnswerYet,
        None => Asked::Nobody,
    };
    let successors =
        cx.cache.open(&snapshot.name).iter().filter(|record| record.boot().is_some_and(|it| it.is_same_boot(machine)));
    let saved: Vec<_> = successors.flat_map(|record| &record.notices).collect();
    let mut raised = Raised { has_rebooted: true, ..Raised::default() };
    for notice in drain.notices(cx).into_iter().filter(|_| known.deleted_at.is_none()) {
        if saved.iter().any(|other| other.id == notice.id && other.time >= notice.time) {
            continue;
        }
        match identity::after_reboot(&notice, &drain.status.hooks, &drain.machine, machine, asked, snapshot.now) {
            AfterReboot::Outlasts => raised.unsaved.push((machine.clone(), notice)),
            AfterReboot::AwaitsReading => raised.awaits_reading = true,
            AfterReboot::Ends => {}
        }
    }
    raised
}
