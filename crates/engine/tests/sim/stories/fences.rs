//! An operator's fence, where the machine's witness does not answer.

use crate::{
    script::*,
    story::{CallKind, Event, Failure, SECOND, Span},
};

/// The first node is fenced at second 150. Each reading that is asked for between these seconds times out.
fn fenced(trouble: Event, witness_hangs: [i64; 2]) -> Played {
    let mut story = cluster(2).with(stateful_set(1)).at(50, 0, trouble).at(150, 0, Event::Fence);
    let span = Span::new(witness_hangs[0] * SECOND, witness_hangs[1] * SECOND);
    story.failures.push((CallKind::ReadPower, Failure::TimesOut, span));
    story.play_until(250)
}

#[test]
fn a_fence_waits_for_a_witness_that_is_only_slow() {
    assert_eq!(fenced(Event::KubeletHangs, [145, 225]).times_of("Lifeboat: force"), Vec::<i64>::new());
}

#[test]
fn a_fence_holds_where_the_witness_went_down_with_the_machine() {
    let played = fenced(Event::Stop, [50, 250]);
    assert!((166..220).contains(&played.time_of("Lifeboat: force")), "{}", played.report());
}
