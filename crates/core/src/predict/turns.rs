//! Plays a queue ahead of time, for `lifeboat drain --dry-run`.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::workload::{WorkloadRef, WorkloadState},
    schedule::{Inspection, Place, QueuePass, QueuedNode, Unavailable},
    util::time::Timestamp,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TurnForecast {
    /// The nodes that would be drained together, in order.
    pub steps: Vec<Vec<String>>,
    /// The nodes that would not get a turn as things stand, each with the reason.
    pub held: Vec<(String, String)>,
}

/// It supposes that the turns of one step end together, and that every pod finds a place on a node that stays. `down`
/// has the pool's nodes that are down, and `control_plane_down` those of the control plane.
pub fn forecast_turns(
    mut queue: Vec<QueuedNode>,
    workloads: &BTreeMap<String, Vec<(WorkloadRef, WorkloadState)>>,
    limit: usize,
    [down, control_plane_down]: [&BTreeSet<String>; 2],
    stays: impl Fn(&str) -> bool,
) -> TurnForecast {
    queue.sort_by(|one, other| (&one.zone, &one.node).cmp(&(&other.zone, &other.node)));
    let unavailable = |nodes: &BTreeSet<String>| nodes.iter().map(|node| (node.clone(), Unavailable::Down)).collect();
    let mut steps = Vec::new();
    loop {
        let mut granted = BTreeSet::new();
        let pass = QueuePass::new(limit, unavailable(down), Timestamp::UNIX_EPOCH);
        let places =
            pass.beside(BTreeSet::new(), unavailable(control_plane_down)).admit(&queue, &mut granted, |node, going| {
                let own = workloads.get(node).map_or(&[][..], Vec::as_slice);
                Inspection::of(node, own, |other| stays(other) && !going.contains(other))
            });
        if granted.is_empty() {
            let why = |(queued, place): (QueuedNode, Place)| match place {
                Place::Waiting(why) => Some((queued.node, why)),
                _ => None,
            };
            return TurnForecast { steps, held: queue.into_iter().zip(places).filter_map(why).collect() };
        }
        queue.retain(|queued| !granted.contains(&queued.node));
        steps.push(granted.into_iter().collect());
    }
}
