//! What a drain would break, by workload. `check`, `drain --dry-run` and `run --dry-run` all answer from here.
//!
//! `pods` runs the controller's planner on one node, which is all that `run --dry-run` can know. For the two commands,
//! which read the whole `cluster`, `placement` adds whether each replacement would find room, and `downtime` whether its
//! workload would go on serving. `turns` plays the queue, to find which nodes go together.
//!
//! It imports only `util`, `model`, `policy`, `schedule`, `replace`, `withdraw`, `plan` and `ledger`.

mod candidates;
mod cluster;
mod downtime;
mod index;
mod lost_work;
mod placement;
mod pods;
mod requests;
mod risk;
mod scenario;
mod spread;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use self::{candidates::Candidates, index::Index, placement::Room, scenario::Scenario};
use crate::{
    model::pod::{Key, PodView},
    policy::Policy,
};

pub use self::{
    cluster::{AntiAffinityTerm, Cluster, Host, PlacedPod, PodNeeds, Spread, ToleratedValue, Toleration},
    pods::{PodForecast, look_ahead},
    requests::needs_a_sleep,
    risk::{AcceptedRisks, Risk, RiskKind, RiskSeverity},
    scenario::Supposition,
    turns::{TurnForecast, forecast_turns},
};

#[derive(Debug, Default, PartialEq)]
pub struct Prediction {
    pub nodes: usize,
    /// Those that a drain would move.
    pub pods: usize,
    /// By namespace and `Kind/name`. A workload that is not here is safe.
    pub workloads: BTreeMap<Key, WorkloadRisks>,
}

#[derive(Debug, Default, PartialEq)]
pub struct WorkloadRisks {
    /// The names of the pods that run a risk.
    pub pods: BTreeSet<String>,
    /// The first that was found of each kind.
    pub risks: BTreeMap<RiskKind, Risk>,
    /// What could not be judged.
    pub doubts: BTreeSet<String>,
}

/// Gives one prediction for each of `groups`. A group is a set of nodes that go together, by their index in the cluster,
/// while all the others stay.
pub fn predict(
    cluster: &Cluster,
    policy: &Policy,
    groups: &[BTreeSet<usize>],
    supposition: Supposition,
) -> Vec<Prediction> {
    let now = supposition.notice.time;
    let index = Index::new(cluster, policy, now);
    let candidates = Candidates::new(&index);
    let predict = |going| {
        let scenario = Scenario::new(&index, policy, supposition, going);
        let rooms = placement::place(&scenario, &candidates);
        let mut prediction =
            Prediction { nodes: scenario.going.len(), pods: scenario.leaving.len(), ..Prediction::default() };
        for (pod, forecast) in &scenario.leaving {
            prediction.judge_pod(&cluster.pods[*pod], forecast.as_ref(), rooms.get(pod));
        }
        downtime::judge(&scenario, &rooms, &mut prediction);
        lost_work::judge(&scenario, &mut prediction);
        requests::judge(&scenario, &mut prediction);
        prediction
    };
    groups.iter().map(predict).collect()
}

impl Prediction {
    /// Adds up the predictions for several groups. Of two risks of one kind for a workload, the first is kept.
    pub fn sum(predictions: Vec<Self>) -> Self {
        let mut sum = Self::default();
        for Self { nodes, pods, workloads } in predictions {
            sum.nodes += nodes;
            sum.pods += pods;
            for (key, WorkloadRisks { pods, risks, doubts }) in workloads {
                let workload = sum.workloads.entry(key).or_default();
                workload.pods.extend(pods);
                workload.doubts.extend(doubts);
                for (kind, risk) in risks {
                    workload.risks.entry(kind).or_insert(risk);
                }
            }
        }
        sum
    }

    /// Makes errors of the risks of these kinds and notes of the rest, unless their workload has accepted them.
    pub fn weigh(&mut self, errors: &[RiskKind], accepted: &BTreeMap<Key, AcceptedRisks>) {
        for (key, workload) in &mut self.workloads {
            for risk in workload.risks.values_mut() {
                risk.severity = match errors.contains(&risk.kind) {
                    _ if accepted.get(key).is_some_and(|it| it.kinds.contains(&risk.kind)) => RiskSeverity::Accepted,
                    true => RiskSeverity::Error,
                    false => RiskSeverity::Note,
                };
            }
        }
    }

    fn judge_pod(&mut self, pod: &PlacedPod, forecast: Option<&PodForecast>, room: Option<&Room>) {
        let view = &pod.view;
        for Risk { kind, detail, fix, .. } in forecast.iter().flat_map(|forecast| &forecast.risks) {
            self.warn(view, *kind, detail.clone(), fix);
        }
        if let Some(Room::None(why)) = room {
            let detail = format!("a replacement has nowhere to go until a node is added: {why}");
            self.warn(view, RiskKind::NoRoom, detail, "keep spare room that suits it, or let it run on more nodes");
        }
        if let Some(Room::ByPreemption) = room {
            let detail = "a replacement has room only by preempting pods of a lower priority".to_owned();
            self.warn(view, RiskKind::NoRoom, detail, "keep spare room that suits it, unless those pods may be lost");
        }
        if let Some(Room::Unsure(doubt)) = room.filter(|_| !pod.needs.unknown.is_empty()) {
            self.doubt(view, doubt.clone());
        }
        if let Some(problem) = &view.annotation_problem {
            self.doubt(view, problem.to_string());
        }
        if !pod.local_data.is_empty() {
            let detail = format!("it would lose what it keeps on the node, in {}", pod.local_data.join(" and "));
            let fix = "keep it on a network volume, unless it may be lost";
            self.warn(view, RiskKind::LocalData, detail, fix);
        }
    }

    fn warn(&mut self, pod: &PodView, kind: RiskKind, detail: String, fix: &'static str) -> &mut Risk {
        let workload = self.of(pod);
        workload.pods.insert(pod.name.clone());
        workload.risks.entry(kind).or_insert(Risk::new(kind, detail, fix))
    }

    fn doubt(&mut self, pod: &PodView, doubt: String) {
        self.of(pod).doubts.insert(doubt);
    }

    fn of(&mut self, pod: &PodView) -> &mut WorkloadRisks {
        self.workloads.entry(key_of(pod)).or_default()
    }
}

impl WorkloadRisks {
    /// That of its worst risk, if it has any.
    pub fn severity(&self) -> Option<RiskSeverity> {
        self.risks.values().map(|risk| risk.severity).min()
    }
}

/// Where a prediction has the pod's risks. A pod that has no owner is a workload of its own.
pub fn key_of(pod: &PodView) -> Key {
    (pod.namespace.clone(), pod.workload_label().unwrap_or_else(|| format!("Pod/{}", pod.name)))
}
