//! What becomes of the work of pods that run once.

use std::collections::BTreeMap;

use super::{Prediction, risk::RiskKind, scenario::Scenario};
use crate::{
    ledger::advice::{FIX_FOR_A_FAILED_JOB, FIX_FOR_LOST_PROGRESS},
    model::{pod::PodView, reads::Answers},
    util::text::{count, span},
};

pub(super) fn judge(scenario: &Scenario, prediction: &mut Prediction) {
    let (index, now) = (scenario.index, scenario.supposition.notice.time);
    let mut by_workload = BTreeMap::<usize, Vec<&PodView>>::new();
    for (pod, forecast) in &scenario.leaving {
        let view = &index.cluster.pods[*pod].view;
        if !view.runs_once || view.workload.is_none() || view.running_since.is_none() {
            continue;
        }
        match forecast.as_ref().and_then(|it| it.time_to_finish) {
            Some(time) => prediction.doubt(view, format!("whether it finishes in the {} that it is given", span(time))),
            None => by_workload.entry(index.workload_of[*pod]).or_default().push(view),
        }
    }
    for pods in by_workload.values() {
        let job = pods[0].workload.as_ref().filter(|owner| owner.kind == "Job");
        let answer = job.map(|job| Answers::new(&index.answers).job((pods[0].namespace.clone(), job.name.clone())));
        let spare = answer.and_then(|answer| answer.known()?.as_ref()?.spare_pods).filter(|spare| *spare < pods.len());
        let has_run_for =
            span(now.duration_since(pods.iter().filter_map(|pod| pod.running_since).min().unwrap_or(now)));
        let (detail, fix) = match spare {
            Some(0) => ("it would fail for good, since it may lose no pod".to_owned(), FIX_FOR_A_FAILED_JOB),
            Some(spare) => (
                format!("it would fail for good, since it may lose only {}", count(spare, "pod")),
                FIX_FOR_A_FAILED_JOB,
            ),
            None => (format!("it has run for {has_run_for}, and would start over"), FIX_FOR_LOST_PROGRESS),
        };
        for pod in pods {
            prediction.warn(pod, RiskKind::LostWork, detail.clone(), fix);
        }
    }
}
