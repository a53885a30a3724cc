//! A pod's volume claim is read for as long as a decision depends on it.

use crate::{
    script::*,
    story::{CallKind, Claim, Event, Failure, WorkloadSpec},
};

fn claiming(claim: Claim) -> WorkloadSpec {
    WorkloadSpec { claim: Some(claim), ..deployment(1) }
}

#[test]
fn a_claim_whose_read_has_failed_is_read_again() {
    let story = cluster(2).with(claiming(Claim::Shared)).at(50, 0, DRAIN);
    let played = story.failing(CallKind::ReadClaim, Failure::Error, 50..51).play_until(100);
    assert_eq!((played.times_of("ReadClaim fails"), played.time_of("detach w0-0")), (vec![50], 51));
    assert_eq!(played.downtime(0), 0);
}

/// An answer that nobody asks for is forgotten after 40 s.
#[test]
fn a_node_that_needs_a_fence_because_of_a_claim_goes_on_needing_it() {
    let story = cluster(2).with(claiming(Claim::SingleWriter)).at(50, 0, Event::KubeletHangs);
    let early = story.play_until(120);
    early.status_in(0, "NeedsFence");
    assert!(early.entry(0, 0)["reason"].to_string().contains("it has a single-writer volume"));

    assert_eq!(story.play_until(300).status(0)["conditions"], early.status(0)["conditions"]);
}
