//! Karpenter with its kwok provider. `KARPENTER` is the path of that binary, and `KARPENTER_CRDS` that of a folder with
//! Karpenter's CRDs and the provider's.

mod cluster;
mod disruptions;
mod spot;

use crate::{comparison::single_replica, prelude::*};

/// Single replicas that fill this many machines of 64 CPUs, two to each.
fn filling(nodes: usize) -> impl Iterator<Item = Value> {
    (0..2 * nodes).flat_map(|number| single_replica(&format!("web-{number}"), 30))
}
