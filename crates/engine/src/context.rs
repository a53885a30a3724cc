//! What the leader lends to each of its parts while that runs.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    hook::Instance,
    ledger::serving::NodeSigns,
    model::status::Status,
    proof::trust::Trust,
    schedule::Outlook,
    util::time::{Shift, SignedDuration},
};
use lifeboat_provider::message::Signal;

use crate::{
    cache::{Cache, CachedNode},
    effects::{Effects, part::Part},
    fleet::Fleet,
    io::{
        announcement::Handling,
        config::EngineConfig,
        request::RecordRef,
        stored::{Notes, RecordView},
    },
    power::{Power, Ticket, ec2_status::Ec2Status},
    reads::{
        Reads,
        instances::{Instances, NotDescribed, WhichInstance},
    },
    replacements::Replacements,
    withdrawals::Withdrawals,
};

pub struct Context<'a> {
    pub config: &'a EngineConfig,
    pub cache: &'a mut Cache,
    pub trust: &'a mut Trust,
    pub effects: &'a mut Effects,
    pub shared: &'a mut Shared,
}

/// The part of a leader's state that is not any one node's or message's.
#[derive(Default)]
pub struct Shared {
    pub power: Power,
    pub reads: Reads,
    pub replacements: Replacements,
    pub withdrawals: Withdrawals,
    pub instances: Instances,
    pub statuses: Ec2Status,
    pub fleet: Fleet,
    pub notes: Notes,
    /// Notices that still hold, of records that were closed because their Node was deleted.
    pub without_a_node: Vec<Signal>,
    /// What became of the notices that the intake offered to nodes, by job.
    pub offers_handled: Vec<(u64, Handling)>,
    /// The drains whose status has changed since the costs last looked, by the UID of their first record.
    pub accounts: BTreeMap<String, DrainAccount>,
    /// The records of other people's drains that an earlier leader began, for the guard to go on with.
    pub unfinished_guard_records: Vec<RecordView>,
}

/// What a drain has done so far, for the part that finds out what that costs.
pub struct DrainAccount {
    pub node: String,
    pub records: Vec<RecordRef>,
    pub status: Arc<Status>,
    /// Describes the notice that leads it.
    pub notice: String,
    /// What its record said when this leader first saw it. Only the first account has that.
    pub stored: Option<Box<Status>>,
}

impl Context<'_> {
    /// The cache's outlook for a node, and what only the leader knows: which nodes it is about to cordon.
    pub fn outlook(&self, name: &str) -> Outlook {
        let is_next = self.effects.outbox.is_held_for(name) || self.shared.fleet.turn_of(name).is_some();
        let cached = self.cache.outlook(name, &self.config.policy, self.effects.now.wall);
        if is_next { cached.max(Outlook::Draining) } else { cached }
    }

    /// The same, for one plan. That asks about the node of every peer of every pod, so each is worked out only once.
    pub fn outlooks(&self) -> impl Fn(&str) -> Outlook {
        let known = RefCell::new(HashMap::<String, Outlook>::new());
        move |name| {
            let earlier = known.borrow().get(name).copied();
            earlier.unwrap_or_else(|| *known.borrow_mut().entry(name.to_owned()).or_insert(self.outlook(name)))
        }
    }

    pub fn signs_of(&self, name: &str) -> NodeSigns {
        let (now, heartbeats) = (self.effects.now.wall, &self.cache.heartbeats);
        let Some(known) = self.cache.known(name) else { return NodeSigns { is_quiet: true, ..NodeSigns::default() } };
        let (node, liveness) = (&known.view, heartbeats.of(name, now));
        let is_off = node.is_still_marked_off(liveness.heartbeat)
            || self.shared.fleet.reports.get(name).is_some_and(|report| report.proven_off);
        // The condition has whole seconds, so the middle of that second is the nearest guess.
        let changed_at = node.ready.since.map(|at| at.plus(SignedDuration::from_millis(500)).min(now));
        NodeSigns {
            heard_at: heartbeats.last_heard(name),
            is_quiet: liveness.overdue || node.unreachable_since().is_some(),
            shutdown_at: changed_at.filter(|_| node.shutting_down),
            down_at: changed_at.filter(|_| node.unreachable_since().is_some()).or(is_off.then_some(now)),
            rebooted_at: known.rebooted_at,
        }
    }

    pub fn tell_the_costs(&mut self, id: &str, mut account: DrainAccount) {
        let unread = self.shared.accounts.remove(id);
        account.stored = account.stored.or(unread.and_then(|it| it.stored));
        self.shared.accounts.insert(id.to_owned(), account);
        self.effects.wake_now(&Part::Costs);
    }

    pub fn ask_power(&mut self, known: &CachedNode, asker: Part) -> Option<Ticket> {
        self.shared.power.ask(known, asker, self.config, self.cache, self.effects)
    }

    pub fn describe(&mut self, which: WhichInstance, since: Duration, part: &Part) -> Result<Instance, NotDescribed> {
        self.shared.instances.describe(which, since, part, self.cache, self.effects)
    }
}
