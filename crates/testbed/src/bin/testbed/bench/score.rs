//! What a race's runs come to.

use super::{Samples, contender::Contender};

pub struct Run {
    pub all_asked: f64,
    pub all_cordoned: f64,
    /// Pods that had not been asked when the warning ran out.
    pub missed: usize,
    /// The API server's, the rest of the control plane's, the testbed's and the contender's. The floor runs inside the
    /// testbed.
    pub cpu: [f64; 4],
    /// The API server's from then until it is at rest. That has the annotations, the Events and the records' status.
    pub cpu_afterwards: f64,
    pub requests: f64,
    /// The seconds that those requests waited for a seat, together.
    pub queued: f64,
    pub peak_memory: Option<f64>,
}

fn samples(runs: &[Run], figure: impl Fn(&Run) -> f64) -> Samples {
    runs.iter().map(figure).collect()
}

pub fn print(scores: &[(Contender, Vec<Run>)], pods: usize) {
    let time = |runs: &[Run]| samples(runs, |run| run.all_asked);
    let floors = scores.iter().filter(|(contender, _)| matches!(contender, Contender::Floor(_))).map(|(_, runs)| runs);
    let floor = floors.min_by(|a, b| time(a).median().total_cmp(&time(b).median()));
    for (contender, runs) in scores {
        let median = |figure: &dyn Fn(&Run) -> f64| samples(runs, figure).median();
        let mut line = format!("{contender:<19} {}", time(runs));
        if let Some(floor) = floor {
            // Each run is held to the floor of its own round, when the machine was about as busy.
            let ratios: Samples = runs.iter().zip(floor).map(|(run, floor)| run.all_asked / floor.all_asked).collect();
            line += &format!("; {:.2} x floor ({})", ratios.median(), ratios.range());
        }
        line += &format!("; cordoned after {:.0}%", median(&|run| run.all_cordoned / run.all_asked * 100.0));
        let peak = runs.iter().filter_map(|run| run.peak_memory).reduce(f64::max);
        line.extend(peak.map(|peak| format!("; peak {peak:.1} MiB")));
        let missed = runs.iter().map(|run| run.missed).max().filter(|missed| *missed > 0);
        line.extend(missed.map(|missed| format!("; {missed} pods were not asked in time")));
        let [api_server, others, testbed, own] =
            std::array::from_fn(|index| median(&|run| run.cpu[index]) * 1000.0 / pods as f64);
        println!(
            "{line}\n{:19} for each pod: {:.2} requests; {:.1} ms waiting for a seat; ms of CPU: API server \
             {api_server:.2}, etcd and controllers {others:.2}, testbed {testbed:.2}, own process {own:.2}, \
             API server afterwards {:.2}",
            "",
            median(&|run| run.requests) / pods as f64,
            median(&|run| run.queued) * 1000.0 / pods as f64,
            median(&|run| run.cpu_afterwards) * 1000.0 / pods as f64,
        );
    }
}
