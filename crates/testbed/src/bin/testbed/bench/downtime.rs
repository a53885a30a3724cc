//! Follows single replicas off their nodes, for how long each has no pod that is Ready and not stopping.

use std::{collections::HashMap, time::Instant};

use lifeboat_testbed::{Testbed, pause};

use super::Samples;

const SAMPLE_EVERY: f64 = 0.01;
/// Half a minute more than a spot warning gives.
const LIMIT: f64 = 150.0;

#[derive(Default)]
struct Move {
    seconds_down: f64,
    replaced_at: Option<Instant>,
    asked_at: Option<Instant>,
}

pub struct Downtime {
    pub workloads_down: usize,
    /// Of all workloads together.
    pub seconds_down: f64,
    /// From a replacement's readiness to the old pod being withdrawn or asked to stop, for the workloads that stayed up.
    pub delays: Samples,
    /// Until every workload had moved, or the time was up.
    pub took: f64,
    pub unmoved: usize,
}

/// Returns once each of `apps` serves from another node than `victims`, and none of its pods is left to stop there.
pub async fn follow(bed: &Testbed, apps: &[String], victims: &[String]) -> Downtime {
    let mut moves: HashMap<&str, Move> = apps.iter().map(|app| (app.as_str(), Move::default())).collect();
    let began = Instant::now();
    let mut last = began;
    let unmoved = loop {
        pause(SAMPLE_EVERY).await;
        let (fleet, now) = (bed.fleet.lock(), Instant::now());
        // For each workload: whether it serves, whether it serves elsewhere, and whether it still has a pod to stop.
        let mut seen: HashMap<&str, [bool; 3]> = HashMap::new();
        for pod in fleet.pods.values() {
            let Some(moved) = moves.get_mut(pod.app.as_str()) else { continue };
            let (serves, is_old) = (pod.ready && pod.asked_at.is_none(), victims.contains(&pod.node));
            let [is_up, is_replaced, remains] = seen.entry(&pod.app).or_default();
            *is_up |= serves;
            *is_replaced |= serves && !is_old;
            *remains |= is_old && pod.asked_at.is_none();
            moved.asked_at = moved.asked_at.max(pod.withdrawals.first().copied().or(pod.asked_at).filter(|_| is_old));
        }
        let mut unmoved = 0;
        for (app, moved) in &mut moves {
            let [is_up, is_replaced, remains] = seen.get(app).copied().unwrap_or_default();
            moved.seconds_down += if is_up { 0.0 } else { (now - last).as_secs_f64() };
            moved.replaced_at = moved.replaced_at.or(is_replaced.then_some(now));
            unmoved += usize::from(remains || !is_replaced);
        }
        last = now;
        if unmoved == 0 || (now - began).as_secs_f64() > LIMIT {
            break unmoved;
        }
    };
    let delay = |it: &Move| Some(it.asked_at?.saturating_duration_since(it.replaced_at?).as_secs_f64());
    Downtime {
        workloads_down: moves.values().filter(|it| it.seconds_down > 0.0).count(),
        seconds_down: moves.values().map(|it| it.seconds_down).sum(),
        delays: moves.values().filter(|it| it.seconds_down == 0.0).filter_map(delay).collect(),
        took: (last - began).as_secs_f64(),
        unmoved,
    }
}

impl std::fmt::Display for Downtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} down, for {:.1} s in all; ", self.workloads_down, self.seconds_down)?;
        match self.unmoved {
            0 => write!(f, "all moved in {:.1} s", self.took)?,
            unmoved => write!(f, "{unmoved} had NOT moved after {:.0} s", self.took)?,
        }
        if !self.delays.0.is_empty() {
            let (median, worst) = (self.delays.median(), self.delays.worst());
            write!(f, "; withdrawn or evicted {median:.2} s after the replacement was Ready, at worst {worst:.2} s")?;
        }
        Ok(())
    }
}
