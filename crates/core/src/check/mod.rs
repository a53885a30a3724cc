//! What an interruption would break, by workload. The planner says what would be done with each pod, `placement` says
//! whether its replacement would find room, and `downtime` whether its workload would go on serving.

mod cluster;
mod downtime;
mod index;
mod placement;

use std::collections::{BTreeMap, BTreeSet};

pub use cluster::{Cluster, Host, Needs, Repulsion, Resident, Resources, Toleration};
use serde::Serialize;

use self::{index::Index, placement::Room};
use crate::{
    forecast::{self, Outlook, Risk, RiskKind},
    notice::{Cause, Notice, OPERATOR_SOURCE},
    pod::{DeploymentView, Facts, Key, PodView},
    policy::Policy,
    text,
    time::{Shift, SignedDuration, Timestamp},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Downtime,
    NoRoom,
    SlowStart,
    LocalData,
    LostWork,
    BarePod,
    SeveralBudgets,
    BudgetNeverOpens,
    GraceCut,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Danger {
    pub kind: Kind,
    pub detail: String,
    pub fix: &'static str,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdicts {
    pub nodes: usize,
    /// Those that a drain would move.
    pub pods: usize,
    /// By namespace and `Kind/name`. A workload that is not here is safe.
    pub workloads: BTreeMap<Key, Verdict>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// The names of the pods that run a risk.
    pub pods: BTreeSet<String>,
    /// The first that was found of each kind.
    pub risks: BTreeMap<Kind, Danger>,
    /// What could not be judged.
    pub doubts: BTreeSet<String>,
}

/// Some nodes that get one notice together.
struct Scenario<'a> {
    index: &'a Index<'a>,
    notice: &'a Notice,
    going: &'a BTreeSet<usize>,
    /// By their index in the cluster. A pod that the policy leaves on its machine has no outlook.
    leaving: BTreeMap<usize, Option<Outlook>>,
}

/// Each of `groups` is a set of nodes that go together, by their index in the cluster, while all the others stay.
pub fn check(
    cluster: &Cluster,
    policy: &Policy,
    groups: &[BTreeSet<usize>],
    notice: SignedDuration,
    now: Timestamp,
) -> Verdicts {
    let notice = Notice::new("check", Cause::Interruption, OPERATOR_SOURCE, now, "").by(now.plus(notice));
    let (index, mut verdicts) = (Index::new(cluster), Verdicts::default());
    for going in groups {
        let mut scenario = Scenario { index: &index, notice: &notice, going, leaving: BTreeMap::new() };
        going.iter().for_each(|host| scenario.plan(*host, policy));
        (verdicts.nodes, verdicts.pods) = (verdicts.nodes + going.len(), verdicts.pods + scenario.leaving.len());
        let rooms = placement::place(&scenario);
        for (pod, outlook) in &scenario.leaving {
            verdicts.judge_pod(&cluster.pods[*pod], outlook.as_ref(), rooms.get(pod), now);
        }
        downtime::judge(&scenario, &rooms, &mut verdicts);
    }
    verdicts
}

impl Scenario<'_> {
    fn plan(&mut self, host: usize, policy: &Policy) {
        let (index, cluster) = (self.index, self.index.cluster);
        let moved = index.on_host[host].iter().copied().filter(|pod| cluster.pods[*pod].is_moved_by_a_drain());
        let (mut facts, mut budgets, mut views) = (Facts::default(), BTreeSet::<usize>::new(), Vec::new());
        for pod in moved.clone() {
            let view = &cluster.pods[pod].view;
            if let Some((key, found)) = view.replicator().and_then(|key| cluster.facts.deployments.get_key_value(&key))
            {
                let ready_elsewhere = self.is_served_elsewhere(pod);
                let found = found.map(|it| DeploymentView { ready_elsewhere, ..it.clone() });
                facts.deployments.insert(key.clone(), found);
            }
            let claims = view.claim_keys().filter_map(|key| cluster.facts.single_writer.get_key_value(&key));
            facts.single_writer.extend(claims.map(|(key, found)| (key.clone(), found.clone())));
            budgets.extend(&index.budgets_of[pod]);
            views.push(view.clone());
        }
        let budgets: Vec<_> = budgets.into_iter().map(|budget| cluster.budgets[budget].clone()).collect();
        let mut outlooks = forecast::outlooks(&cluster.hosts[host].view, &views, &budgets, &facts, self.notice, policy);
        self.leaving.extend(moved.map(|pod| (pod, outlooks.remove(&cluster.pods[pod].view.uid))));
    }

    /// Whether the pod's workload has a Ready pod on a node that stays.
    fn is_served_elsewhere(&self, pod: usize) -> bool {
        let stays = |host: usize| !self.going.contains(&host) && self.index.cluster.hosts[host].is_staying();
        self.index.serving_peers(pod).any(|(_, peer)| stays(peer.host))
    }
}

impl Verdicts {
    fn judge_pod(&mut self, pod: &Resident, outlook: Option<&Outlook>, room: Option<&Room>, now: Timestamp) {
        let view = &pod.view;
        for Risk { kind, detail, fix } in outlook.iter().flat_map(|outlook| &outlook.forecast.risks) {
            let kind = match kind {
                // That is judged for the workload as a whole.
                RiskKind::Downtime => continue,
                RiskKind::BarePod => Kind::BarePod,
                RiskKind::SeveralBudgets => Kind::SeveralBudgets,
                RiskKind::BudgetNeverOpens => Kind::BudgetNeverOpens,
                RiskKind::GraceCut => Kind::GraceCut,
            };
            self.warn(view, kind, detail.clone(), fix);
        }
        if let Some(Room::None(why)) = room {
            let detail = format!("a replacement has nowhere to go until a node is added: {why}");
            self.warn(view, Kind::NoRoom, detail, "keep spare room that suits it, or let it run on more nodes");
        }
        if let Some(Room::ByPreemption) = room {
            let detail = "a replacement has room only by preempting pods of a lower priority".to_owned();
            self.warn(view, Kind::NoRoom, detail, "keep spare room that suits it, unless those pods may be lost");
        }
        if let Some(Room::Unsure(doubt)) = room.filter(|_| !pod.needs.unknown.is_empty()) {
            self.doubt(view, doubt.clone());
        }
        if !pod.local_data.is_empty() {
            let detail = format!("it would lose what it keeps on the node, in {}", pod.local_data.join(" and "));
            let fix = "keep the data on a network volume; if it may be lost, annotate the pod \
                       cluster-autoscaler.kubernetes.io/safe-to-evict=true";
            self.warn(view, Kind::LocalData, detail, fix);
        }
        if let Some(since) = view.running_since.filter(|_| view.runs_once && view.workload.is_some()) {
            let detail = format!("it has run for {}, and would start over", text::span(now.duration_since(since)));
            self.warn(
                view,
                Kind::LostWork,
                detail,
                "have it save its progress, or keep it off machines that can be taken",
            );
        }
    }

    fn warn(&mut self, pod: &PodView, kind: Kind, detail: String, fix: &'static str) {
        let verdict = self.of(pod);
        verdict.pods.insert(pod.name.clone());
        verdict.risks.entry(kind).or_insert(Danger { kind, detail, fix });
    }

    fn doubt(&mut self, pod: &PodView, doubt: String) {
        self.of(pod).doubts.insert(doubt);
    }

    fn of(&mut self, pod: &PodView) -> &mut Verdict {
        let workload = pod.workload_label().unwrap_or_else(|| format!("Pod/{}", pod.name));
        self.workloads.entry((pod.namespace.clone(), workload)).or_default()
    }
}
