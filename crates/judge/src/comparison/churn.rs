//! No more pods are moved, and no more nodes are bought.

use super::excuses;
use crate::{
    history::{History, Pod},
    verdict::{Rule, Subject, Verdict},
};

impl History {
    /// The pods that ran, and that were asked to stop or were lost with their machines.
    pub fn moved_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.disrupted_at().is_some_and(|at| self.span.contains(at)))
    }

    pub fn nodes_bought(&self) -> usize {
        self.nodes.iter().filter(|node| node.was_bought).count()
    }
}

pub(super) fn check(history: &History, twin: &History, verdict: &mut Verdict) {
    let (with, without) = (history.nodes_bought(), twin.nodes_bought());
    if with > without {
        let text = format!("{with} nodes were bought, and {without} without Lifeboat");
        verdict.find(Rule::MoreNodesBought, Subject::Cluster, history.span.to, text);
    }
    // A drainer may pick another workload's pod than in the twin, so only the total can be compared.
    let (with, without) = (history.moved_pods().count(), twin.moved_pods().count());
    let surplus = with.saturating_sub(without);
    let excuse = |pod: &Pod| Some(excuses::for_disruption(history, twin, pod)?.1);
    let excuses: Vec<_> = history.moved_pods().filter_map(excuse).take(surplus).collect();
    if excuses.len() < surplus {
        let text = format!("{with} pods were moved, and {without} without Lifeboat");
        return verdict.find(Rule::MorePodsMoved, Subject::Cluster, history.span.to, text);
    }
    for excuse in excuses {
        verdict.excuse(excuse);
    }
}
