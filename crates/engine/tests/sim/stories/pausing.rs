//! What a pause holds, and what goes on after it.

use super::{assert_has, with_no_room_until};
use crate::{
    script::*,
    story::{Event, Order, SECOND},
};

const RESUME: Event = Event::Planned(Order::Resume);

fn pause(all: bool) -> Event {
    Event::Planned(Order::Pause { all, until: None })
}

#[test]
fn a_pause_hands_a_detached_pod_back_and_the_drain_replaces_it_afterwards() {
    let story = with_no_room_until(95).with(deployment(1).on(0)).at(50, 0, DRAIN);
    let story = story.at(70, 0, pause(false)).at(100, 0, RESUME);
    let paused = story.play_until(90);
    assert_eq!([paused.time_of("detach w0-0"), paused.time_of("hand w0-0 back")], [50, 70]);
    let left: Vec<_> = paused.history.pods.iter().map(|pod| pod.gone_at.is_none()).collect();
    assert_eq!(left, [true, false], "only the old pod is left");
    assert!(paused.history.pods[0].marks == ["notice"] && paused.history.nodes[0].at_end.is_cordoned);

    let played = story.play_until(150);
    played.status_in(0, "Drained");
    assert_eq!((played.fewest_ready(0), played.downtime(0)), (1, 0));
}

#[test]
fn a_pause_of_all_work_records_notices_and_renews_hooks_and_moves_nothing() {
    let story = cluster(3).with(stateful_set(3)).at(45, 0, pause(true)).at(50, 0, WARNING).at(50, 1, Event::ScaleIn);
    let story = story.at(50, 2, Event::Destroy).at(50, 2, Event::ShutdownMessage).at(100, 0, RESUME);
    let paused = story.play_until(99);
    for node in 0..3 {
        let blocked = paused.blocked(node);
        assert!(blocked.starts_with("Paused"), "{blocked}");
        assert_has(&blocked, "all work is paused");
    }
    paused.time_of("renew the hook of i-1");
    paused.assert_never("complete the hook");
    assert!(paused.graces(0).is_empty() && !paused.is_marked(0) && !paused.is_marked(2), "{}", paused.report());

    let played = story.play_until(140);
    played.time_of("complete the hook of i-1");
    assert!(played.history.pods[..3].iter().all(|pod| pod.gone_at >= Some(100 * SECOND)), "{}", played.report());
}
