//! No workload that asks to be spread over zones ends up in fewer of them.

use std::collections::BTreeSet;

use super::excuses;
use crate::{
    history::{History, Obstacle},
    verdict::{Rule, Subject, Verdict},
};

pub(super) fn check(history: &History, twin: &History, verdict: &mut Verdict) {
    let end = history.span.to;
    for (index, workload) in history.workloads.iter().enumerate().filter(|(_, it)| it.wants_zones) {
        let zones = |run: &History| {
            let serving = run.pods_of(index).filter(|pod| pod.serving.contains(end));
            serving.filter_map(|pod| run.nodes[pod.node?].zone).collect::<BTreeSet<_>>().len()
        };
        let (with, without) = (zones(history), zones(twin));
        if with < without {
            let lacks_room = workload.held_up_by(Obstacle::NoRoom).contains(end);
            let excuse = excuses::for_lack_of_room(history, twin, index, end).filter(|_| lacks_room);
            let text = format!("{} ends in {with} zones, and in {without} without Lifeboat", workload.name);
            verdict.find_unless(excuse, Rule::WorsePlacement, Subject::Workload(index), end, text);
        }
    }
}
