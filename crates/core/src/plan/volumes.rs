//! Whether the volumes of the pods that have left are detached from the node.

use super::planner::Planner;
use crate::{
    model::{
        pod::{Key, PodView},
        reads::Answer,
    },
    util::time::{Shift, SignedDuration, Timestamp},
};

/// When the last pod with a volume left, if it is worth waiting for that volume. A wait ends after `patience` anyway, so
/// nothing is read from then on.
pub(super) fn still_attached_since(p: &Planner, patience: SignedDuration) -> Option<Timestamp> {
    let s = p.inputs;
    let left_at = s.status.departed_with_claims().filter_map(|pod| pod.gone_at).max()?;
    if p.reached(left_at.plus(patience)) {
        return None;
    }
    // A volume that a DaemonSet's pod shares stays attached.
    let running = s.pods.unwrap_or_default().iter().filter(|pod| !pod.finished);
    let in_use: Vec<_> = running.flat_map(PodView::claim_keys).collect();
    let claims =
        s.status.departed_with_claims().flat_map(|pod| pod.claims.iter().map(|it| (pod.namespace.clone(), it.clone())));
    let is_detached = |key: Key| match (p.answers.claim(key), p.answers.attachments(())) {
        (Answer::Known(claim), Answer::Known(attached)) => {
            let volume = claim.as_ref().and_then(|claim| claim.volume.clone());
            volume.is_none_or(|volume| !attached.contains(&(s.node_name().to_owned(), volume)))
        }
        _ => false,
    };
    // Counting them asks for all the claims at once.
    let attached = claims.filter(|key| !in_use.contains(key) && !is_detached(key.clone())).count();
    (attached > 0).then_some(left_at)
}
