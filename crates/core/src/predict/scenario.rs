//! Some nodes that get one notice together, and what the planner would do with their pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    index::Index,
    pods::{PodForecast, look_ahead},
};
use crate::{
    model::{heartbeat::Liveness, notice::Notice, status::Status, turn::Turn},
    plan::{Inputs, Replacement},
    policy::Policy,
    replace::{QuotaLoans, Tries},
    schedule::{FleetView, Outlook},
    util::time::Shift,
};

/// What is supposed to happen to each group of nodes.
#[derive(Clone, Copy)]
pub struct Supposition<'a> {
    /// Its time is the present.
    pub notice: &'a Notice,
    /// The nodes go in turns, so a workload's last Ready pod waits for another.
    pub takes_turns: bool,
}

pub(super) struct Scenario<'a> {
    pub index: &'a Index<'a>,
    pub supposition: Supposition<'a>,
    /// The nodes that go, by their index in the cluster.
    pub going: &'a BTreeSet<usize>,
    /// Their pods, by their index in the cluster. A pod that the policy leaves on its machine has no forecast.
    pub leaving: BTreeMap<usize, Option<PodForecast>>,
}

impl<'a> Scenario<'a> {
    pub fn new(index: &'a Index, policy: &Policy, supposition: Supposition<'a>, going: &'a BTreeSet<usize>) -> Self {
        let empty = Self { index, supposition, going, leaving: BTreeMap::new() };
        // The nodes share each namespace's quota, so each is told how many replacements those before it have begun.
        let (mut leaving, mut begun) = (BTreeMap::new(), HashMap::new());
        for host in going {
            for (pod, forecast) in empty.plan(*host, policy, &begun) {
                if forecast.as_ref().is_some_and(|it| it.replacement == Replacement::Underway) {
                    *begun.entry(&index.cluster.pods[pod].view.namespace).or_default() += 1;
                }
                leaving.insert(pod, forecast);
            }
        }
        Self { leaving, ..empty }
    }

    pub fn outlook(&self, host: usize) -> Outlook {
        if self.going.contains(&host) { Outlook::Draining } else { self.index.outlooks[host] }
    }

    /// Whether the pod is still there when the replacements are placed, as one that is replaced first is.
    pub fn remains(&self, pod: usize) -> bool {
        self.leaving.get(&pod).is_none_or(|forecast| forecast.as_ref().is_none_or(PodForecast::is_replaced_first))
    }

    /// Whether the pod's workload has a Ready pod on a node that keeps serving.
    pub fn is_served_elsewhere(&self, pod: usize) -> bool {
        self.index.serving_peers(pod).any(|(_, peer)| self.outlook(peer.host).keeps_serving())
    }

    fn plan(&self, host: usize, policy: &Policy, begun: &HashMap<&String, usize>) -> Vec<(usize, Option<PodForecast>)> {
        let (index, cluster, notice) = (self.index, self.index.cluster, self.supposition.notice);
        let moved = index.on_host[host].iter().copied().filter(|pod| cluster.pods[*pod].is_moved_by_a_drain());
        let pods: Vec<_> = moved.clone().map(|pod| cluster.pods[pod].view.clone()).collect();
        let budgets: BTreeSet<_> = moved.clone().flat_map(|pod| &index.budgets_of[pod]).collect();
        let budgets: Vec<_> = budgets.into_iter().map(|budget| cluster.budgets[*budget].clone()).collect();
        let (node, now) = (&cluster.hosts[host].view, notice.time);
        // Under a `lead`, the drain begins that long before the deadline, however early the notice comes.
        let lead = policy.settings(notice.cause, &node.labels).lead;
        let deadline = notice.deadline.map(|at| lead.map_or(at, |lead| at.min(now.plus(lead))));
        let notice = &Notice { deadline, ..notice.clone() };
        // The question is what happens once the drain begins, so the node has been let through its window and its queue.
        let let_through = Turn { ended_at: Some(now), ..Turn::new(now) };
        let (_, forecasts) = look_ahead(&Inputs {
            now,
            policy,
            own_pod: None,
            machine: &node.machine,
            notices: std::slice::from_ref(notice),
            status: &Status { turn: Some(let_through), ..Status::default() },
            node: Some(node),
            labels: &node.labels,
            node_refusal: None,
            tainted_at: None,
            hooks_first_expiry: None,
            liveness: Liveness::default(),
            reading: None,
            doubt: None,
            fence: None,
            pods: Some(&pods),
            pods_seen_since_cordon: false,
            budgets: &budgets,
            failed_steps: &HashMap::new(),
            tries_of: &|_| Tries::default(),
            loans_beside: &|pod, _| {
                let unseen = begun.get(&pod.namespace).copied().unwrap_or(0);
                QuotaLoans { unseen, is_any_out: unseen > 0, ..QuotaLoans::default() }
            },
            withdrawal_of: &|_, _| Default::default(),
            fleet: &FleetView { is_turn_stored: true, ..FleetView::default() },
            outlook_of: &|name| index.host_named.get(name).map_or(Outlook::Urgent, |host| self.outlook(*host)),
            deadline_of: &|name| {
                deadline.filter(|_| index.host_named.get(name).is_some_and(|it| self.going.contains(it)))
            },
            turn_of: &|_| None,
            answers: &index.answers,
        });
        let mut forecasts: HashMap<_, _> = forecasts.into_iter().map(|it| (it.uid.clone(), it)).collect();
        let planned = moved.map(|pod| (pod, forecasts.remove(&cluster.pods[pod].view.uid)));
        // A pod that the policy does not move leaves only if its machine goes.
        planned.filter(|(_, forecast)| forecast.is_some() || deadline.is_some()).collect()
    }
}
