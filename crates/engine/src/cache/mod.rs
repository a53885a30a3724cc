//! What every replica knows of the cluster: nodes, heartbeats, the agents' reports, budgets, records and a pause.
//!
//! It imports only `io`.

mod clocks;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lifeboat_core::{
    detect::agent,
    guard::Site,
    model::{
        agent::AgentState,
        heartbeat::{Candidate, Heartbeats, Liveness},
        node::NodeView,
        notice::Notice,
        pause::Pause,
        pod::{BudgetView, Key},
        provider_id::provider_key,
        receipts,
        roll::RollStage,
    },
    policy::Policy,
    proof::binding::Bindings,
    schedule::Outlook,
    util::{
        is_newer,
        time::{SignedDuration, Timestamp, secs},
    },
};
use lifeboat_provider::message::Target;

use self::clocks::Clocks;
use crate::io::{
    Change,
    config::EngineConfig,
    stored::{ClosedRecord, RecordView},
};

/// How long a deleted Node or record is remembered. Kubernetes removes a deleted Node's pods within this time.
const MEMORY: SignedDuration = secs(120);

#[derive(Default)]
pub struct Cache {
    /// These and the closed records are boxed, since a map keeps about half of its places empty.
    nodes: BTreeMap<String, Box<CachedNode>>,
    /// Pairs of a machine's key and a Node's name. A stale Node and a live one can claim the same machine.
    by_machine: BTreeSet<(String, String)>,
    /// The Nodes that have no cloud's providerID.
    unclaimed: BTreeSet<String>,
    pub heartbeats: Heartbeats,
    pub clocks: Clocks,
    /// By the node's name.
    agents: BTreeMap<Box<str>, AgentState>,
    budgets: BTreeMap<String, BTreeMap<String, BudgetView>>,
    open: BTreeMap<String, Vec<Arc<RecordView>>>,
    /// UIDs of records that were closed or deleted, so that a late answer does not put them back.
    departed: BTreeMap<String, Timestamp>,
    /// By name.
    closed: BTreeMap<String, Box<ClosedRecord>>,
    pub pause: Option<Pause>,
    /// As they are stored. A leader works on a copy of its own.
    pub bindings: Bindings,
    /// What the leader's last renewal said.
    pub leader_guards: bool,
    /// The nodes whose Node, heartbeat or records have changed since this was last emptied.
    pub changed: BTreeSet<String>,
    /// Some node's outlook has changed, which bears on the drains of the others.
    pub outlooks_changed: bool,
    /// The nodes that someone else has begun to drain, since this was last emptied.
    pub newly_drained: Vec<String>,
}

#[derive(Clone)]
pub struct CachedNode {
    pub view: Arc<NodeView>,
    /// When Lifeboat saw a new boot take the name.
    pub rebooted_at: Option<Timestamp>,
    pub deleted_at: Option<Timestamp>,
    /// When Lifeboat saw someone else cordon it, or taint it for a drain.
    pub drained_since: Option<Timestamp>,
}

impl CachedNode {
    /// The Node, unless it has been deleted.
    pub fn live(&self) -> Option<&NodeView> {
        self.deleted_at.is_none().then_some(&self.view)
    }

    pub fn candidate(&self, liveness: Liveness) -> Candidate<'_> {
        Candidate::new(&self.view, self.deleted_at.is_none(), liveness, self.rebooted_at)
    }
}

impl Cache {
    pub fn known(&self, name: &str) -> Option<&CachedNode> {
        self.nodes.get(name).map(Box::as_ref)
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.known(name)?.live()
    }

    /// Includes recently deleted Nodes.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &CachedNode> + Clone {
        self.nodes.values().map(Box::as_ref)
    }

    pub fn find(&self, target: &Target) -> Vec<&CachedNode> {
        match target {
            Target::Node(name) => self.known(name).into_iter().collect(),
            Target::Machine(key) => {
                let claims = self.by_machine.range((key.clone(), String::new())..).take_while(|(of, _)| of == key);
                claims
                    .filter_map(|(_, name)| self.known(name))
                    .filter(|known| key_of(&known.view) == Some(key))
                    .collect()
            }
        }
    }

    /// The keys of the machines that Nodes claim.
    pub fn machines(&self) -> impl Iterator<Item = &String> {
        self.by_machine.iter().map(|(key, _)| key)
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = &CachedNode> {
        self.unclaimed.iter().filter_map(|name| self.known(name))
    }

    pub fn candidate<'a>(&self, known: &'a CachedNode, now: Timestamp) -> Candidate<'a> {
        known.candidate(self.heartbeats.of(&known.view.name, now))
    }

    /// Its machine was proven off, and has not been heard since.
    pub fn is_marked_off(&self, node: &NodeView, now: Timestamp) -> bool {
        // This is asked of every node each second, and finding its heartbeat is the costly part.
        node.marks.is_some() && node.is_still_marked_off(self.heartbeats.of(&node.name, now).heartbeat)
    }

    pub fn outlook(&self, name: &str, policy: &Policy, now: Timestamp) -> Outlook {
        Outlook::of(self.node(name), self.heartbeats.of(name, now), self.notices(name), policy, now)
    }

    /// A node as the guard sees it.
    pub fn site<'a>(&'a self, name: &str, config: &'a EngineConfig, now: Timestamp) -> Option<Site<'a>> {
        let known = self.known(name)?;
        Some(Site {
            node: known.live()?,
            liveness: self.heartbeats.of(name, now),
            notices: self.notices(name).collect(),
            drained_since: known.drained_since,
            heard_clouds: &config.heard_clouds,
            has_agent: self.agent(name).is_some_and(AgentState::is_listening),
        })
    }

    pub fn agent(&self, node: &str) -> Option<&AgentState> {
        self.agents.get(node)
    }

    pub fn has_agents(&self) -> bool {
        !self.agents.is_empty()
    }

    /// The notices that the node's agent relays now.
    pub fn relayed(&self, node: &NodeView, policy: &Policy) -> Vec<Notice> {
        self.agent(&node.name).map(|state| agent::notices(state, node, policy)).unwrap_or_default()
    }

    pub fn agent_changed(&mut self, change: Change<(String, AgentState)>) {
        match change {
            Change::Found(report) | Change::Applied(report) => {
                let (node, state) = *report;
                self.agents.insert(node.as_str().into(), state);
                self.changed.insert(node);
            }
            Change::Deleted(report) => drop(self.agents.remove(report.0.as_str())),
            Change::Listed(keys) => self.agents.retain(|node, _| keys.contains(&cluster_key(node))),
        }
    }

    fn notices(&self, node: &str) -> impl Iterator<Item = &Notice> + use<'_> {
        self.open(node).iter().flat_map(|record| record.notices.iter().chain(&record.implied))
    }

    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.holds(now))
    }

    pub fn budgets(&self, namespace: &str) -> impl Iterator<Item = &BudgetView> {
        self.budgets.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    /// A node's open records, oldest first.
    pub fn open(&self, node: &str) -> &[Arc<RecordView>] {
        self.open.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn all_open(&self) -> impl Iterator<Item = &Arc<RecordView>> {
        self.open.values().flatten()
    }

    pub fn all_closed(&self) -> impl Iterator<Item = &ClosedRecord> + Clone {
        self.closed.values().map(Box::as_ref)
    }

    pub fn has_closed(&self, name: &str) -> bool {
        self.closed.contains_key(name)
    }

    /// The nodes of one command's records, open or closed, each with the number of records that the command made.
    pub fn batch(&self, id: &str) -> impl Iterator<Item = (&str, usize)> + Clone {
        let open = self.open.values().flatten().map(|record| (&record.node, &record.batch));
        let all = open.chain(self.closed.values().map(|record| (&record.digest.node, &record.batch)));
        all.filter_map(move |(node, batch)| batch.as_ref().filter(|(own, _)| own == id).map(|it| (node.as_str(), it.1)))
    }

    /// The ids of the commands to which this node's turn belongs.
    pub fn batches_in_turn<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a str> {
        let closed = self.closed.values().filter(move |record| record.turn.is_some() && record.digest.node == node);
        let all = self.open(node).iter().map(|record| &record.batch).chain(closed.map(|record| &record.batch));
        all.flatten().map(|(id, _)| id.as_str())
    }

    /// Whether a release whose turns did not wait for nodes has given one in this roll.
    pub fn is_roll_without_returns(&self, id: &str) -> bool {
        let open = self.all_open().map(|record| (&record.batch, &record.status.turn));
        let mut all = open.chain(self.closed.values().map(|record| (&record.batch, &record.turn)));
        all.any(|(batch, turn)| {
            turn.as_ref().is_some_and(|turn| turn.until.is_none()) && batch.as_ref().is_some_and(|(own, _)| own == id)
        })
    }

    /// Whether a closed record has dealt with this notice.
    pub fn is_dealt_with(&self, node: &str, notice: &Notice, dry_run: bool) -> bool {
        let digests = self.closed.values().map(|closed| &closed.digest);
        digests.filter(|it| it.node == node && it.dry_run == dry_run).any(|it| receipts::cover(&it.receipts, notice))
    }

    /// Whether a drain of this node was cancelled after repair had cut the power, with no heartbeat since.
    pub fn was_cancelled_in_repair(&self, node: &str, heartbeat: Option<Timestamp>) -> bool {
        let mut digests = self.closed.values().map(|closed| &closed.digest);
        digests.any(|it| it.node == node && it.stage == Some(RollStage::Cancelled) && it.repaired_at > heartbeat)
    }

    pub fn node_changed(&mut self, change: Change<NodeView>, now: Timestamp) {
        match change {
            Change::Found(view) => self.put_node(*view, now),
            Change::Applied(view) => self.put_node_if_newer(*view, now),
            Change::Deleted(view) => self.delete_node(&view.name, now),
            Change::Listed(keys) => {
                let gone: Vec<_> =
                    self.nodes.keys().filter(|name| !keys.contains(&cluster_key(name))).cloned().collect();
                gone.iter().for_each(|name| self.delete_node(name, now));
            }
        }
    }

    /// Takes in a Node that may be older than the cached one: the answer to a write can overtake the watch.
    pub fn put_node_if_newer(&mut self, view: NodeView, now: Timestamp) {
        let is_stale = |known: &CachedNode| {
            !is_newer(&view.version, &known.view.version)
                || (known.deleted_at.is_some() && known.view.machine.node_uid == view.machine.node_uid)
        };
        if !self.known(&view.name).is_some_and(is_stale) {
            self.put_node(view, now);
        }
    }

    fn put_node(&mut self, mut view: NodeView, now: Timestamp) {
        let before = self.nodes.get(&view.name).map(Box::as_ref);
        let rebooted = before.is_some_and(|before| !before.view.machine.is_same_boot(&view.machine));
        if let Some(before) = before.filter(|_| !rebooted) {
            view.keep_condition_times(&before.view);
        }
        let rebooted_at = rebooted.then_some(now).or(before.and_then(|before| before.rebooted_at));
        let outlook = |node: &NodeView| Outlook::without_notices(node, Liveness::default());
        let (was, is) = (before.and_then(CachedNode::live).map_or(Outlook::Urgent, outlook), outlook(&view));
        self.outlooks_changed |= was != is;
        let mut drained_since = before.and_then(|before| before.drained_since).filter(|_| !is.stays());
        if was.stays() && is == Outlook::MayBeDrained {
            drained_since = Some(now);
            self.newly_drained.push(view.name.clone());
        }
        self.by_machine.extend(key_of(&view).map(|key| (key.to_owned(), view.name.clone())));
        if view.machine.is_unclaimed() {
            self.unclaimed.insert(view.name.clone());
        } else {
            self.unclaimed.remove(&view.name);
        }
        self.heartbeats.observe_node(&view, rebooted, now);
        self.changed.insert(view.name.clone());
        let name = view.name.clone();
        let known = CachedNode { view: Arc::new(view), rebooted_at, deleted_at: None, drained_since };
        self.nodes.insert(name, Box::new(known));
    }

    fn delete_node(&mut self, name: &str, now: Timestamp) {
        if let Some(known) = self.nodes.get_mut(name) {
            known.deleted_at.get_or_insert(now);
            self.heartbeats.observe_deletion(name, now);
            self.changed.insert(name.to_owned());
            self.outlooks_changed = true;
        }
    }

    pub fn budget_changed(&mut self, change: Change<BudgetView>) {
        match change {
            Change::Found(budget) | Change::Applied(budget) => {
                self.budgets.entry(budget.namespace.clone()).or_default().insert(budget.name.clone(), *budget);
                return;
            }
            Change::Deleted(budget) => {
                drop(self.budgets.get_mut(&budget.namespace).map(|all| all.remove(&budget.name)))
            }
            Change::Listed(keys) => self.budgets.values_mut().for_each(|budgets| {
                budgets.retain(|_, budget| keys.contains(&(budget.namespace.clone(), budget.name.clone())));
            }),
        }
        self.budgets.retain(|_, budgets| !budgets.is_empty());
    }

    /// A dry run and a live controller each keep to their own records.
    pub fn record_changed(&mut self, change: Change<RecordView>, dry_run: bool, now: Timestamp) {
        match change {
            Change::Found(record) | Change::Applied(record) if record.dry_run == dry_run => self.put_record(*record),
            Change::Found(_) | Change::Applied(_) => {}
            // This watch also reports a record that gets the finished label as deleted.
            Change::Deleted(record) => {
                // Of a record that can no longer be read, the watch gives only the name and the UID.
                let cached = self.all_open().find(|it| it.uid == record.uid).cloned();
                self.retire_record(cached.as_deref().unwrap_or(&record), now);
            }
            Change::Listed(keys) => {
                // The list may be older than a record that it lacks, so that one may come back.
                let lacking: Vec<_> =
                    self.all_open().filter(|it| !keys.contains(&cluster_key(&it.name))).cloned().collect();
                lacking.iter().for_each(|record| self.drop_record(record));
            }
        }
    }

    pub fn put_record(&mut self, record: RecordView) {
        if self.departed.contains_key(&record.uid) {
            return;
        }
        self.changed.insert(record.node.clone());
        let records = self.open.entry(record.node.clone()).or_default();
        match records.iter_mut().find(|known| known.uid == record.uid) {
            Some(known) if is_newer(&record.version, &known.version) => *known = Arc::new(record),
            Some(_) => {}
            None => records.push(Arc::new(record)),
        }
        records.sort_by(|one, other| (one.created, &one.name).cmp(&(other.created, &other.name)));
    }

    /// The record is known to be closed or deleted.
    pub fn retire_record(&mut self, record: &RecordView, now: Timestamp) {
        self.departed.insert(record.uid.clone(), now);
        self.drop_record(record);
    }

    fn drop_record(&mut self, record: &RecordView) {
        if let Some(records) = self.open.get_mut(&record.node) {
            records.retain(|known| known.uid != record.uid);
            if records.is_empty() {
                self.open.remove(&record.node);
            }
        }
        self.changed.insert(record.node.clone());
    }

    pub fn closed_changed(&mut self, change: Change<ClosedRecord>) {
        match change {
            Change::Found(record) => self.put_closed(*record),
            // The node's marks stay until the record that they name is known to be closed.
            Change::Applied(record) => {
                self.changed.insert(record.digest.node.clone());
                self.put_closed(*record);
            }
            Change::Deleted(record) => drop(self.closed.remove(&record.name)),
            Change::Listed(keys) => self.closed.retain(|name, _| keys.contains(&cluster_key(name))),
        }
    }

    /// Changes a closed record as a write has, before the watch shows that.
    pub fn amend_closed(&mut self, name: &str, amend: impl FnOnce(&mut ClosedRecord)) {
        if let Some(record) = self.closed.get_mut(name) {
            amend(record);
        }
    }

    pub fn remove_closed(&mut self, name: &str) {
        self.closed.remove(name);
    }

    pub fn put_closed(&mut self, record: ClosedRecord) {
        self.closed.insert(record.name.clone(), Box::new(record));
    }

    pub fn forget_the_departed(&mut self, now: Timestamp) {
        let recent = |at: Timestamp| now.duration_since(at) < MEMORY;
        let Self { nodes, by_machine, unclaimed, heartbeats, open, departed, .. } = self;
        nodes.retain(|name, known| known.deleted_at.is_none_or(recent) || open.contains_key(name));
        by_machine.retain(|(key, name)| nodes.get(name).is_some_and(|known| key_of(&known.view) == Some(key)));
        unclaimed.retain(|name| nodes.contains_key(name));
        heartbeats.retain(|name, heard| nodes.contains_key(name) || recent(heard));
        departed.retain(|_, at| recent(*at));
    }
}

fn cluster_key(name: &str) -> Key {
    (String::new(), name.to_owned())
}

fn key_of(node: &NodeView) -> Option<&str> {
    node.machine.provider_id.as_deref().map(provider_key)
}
