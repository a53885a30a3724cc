//! Plays a story without Lifeboat. The cloud's notices go unheard, and a person who wants a drain runs `kubectl drain`.

use lifeboat_judge::History;

use crate::{
    story::{Event, Order, RELEASE_AFTER, SECOND, SET_UP_AT, Story, Time},
    world::{World, drainers},
};

const KUBECTL_DRAIN: Event = Event::SomeoneDrains { retries: true };

/// Returns the twin's history and its log. `reboots` are the commands that the roll ran with Lifeboat.
pub fn play(story: &Story, with_lifeboat: &History, reboots: &[(Time, usize, Event)]) -> (History, Vec<String>) {
    let mut events = [translate(story, with_lifeboat), reboots.to_vec()].concat();
    events.sort_by_key(|(at, ..)| *at);
    let (mut world, mut events) = (World::new(story), events.into_iter().peekable());
    for second in (SET_UP_AT..=with_lifeboat.span.to).step_by(SECOND as usize) {
        while let Some((at, host, event)) = events.next_if(|(at, ..)| *at <= second) {
            world.now = at;
            world.happen(host, event);
            world.note_state();
        }
        world.now = second;
        world.tick();
        for pod in drainers::due(&mut world) {
            drainers::admitted(&mut world, pod);
        }
        world.note_state();
        world.changes.clear();
    }
    (world.history(), world.log)
}

fn translate(story: &Story, with_lifeboat: &History) -> Vec<(Time, usize, Event)> {
    let mut events = Vec::new();
    for &(at, node, event) in &story.events {
        let later = story.events.iter().filter(|it| it.0 > at);
        let cancelled_at = later.filter(|it| (it.1, it.2) == (node, Event::RecordsDeleted)).map(|it| it.0).min();
        match event {
            // Beside planned work, a manual drain is subject to its pauses and its turns.
            Event::ManualDrain { deadline } if story.planned.nodes.is_empty() => {
                let ends_at = cancelled_at.into_iter().chain(deadline.map(|it| it + RELEASE_AFTER)).min();
                events.push((at, node, KUBECTL_DRAIN));
                // The person deletes the pods that are left at their deadline.
                let deadline = deadline.filter(|deadline| Some(*deadline) < ends_at);
                events.extend(deadline.map(|deadline| (deadline, node, Event::SomeoneDeletesItsPods)));
                events.extend(ends_at.map(|at| (at, node, Event::SomeoneUncordons)));
            }
            // The person takes each node of a roll when Lifeboat did. Other rules judge the turns themselves.
            Event::Planned(Order::Drain) | Event::ManualDrain { .. } => {
                // Once they have cancelled, Lifeboat can still cordon the node for a reason of its own.
                let turns = with_lifeboat.nodes[node].drained_by_lifeboat.iter();
                for turn in turns.filter(|turn| turn.to > at && cancelled_at.is_none_or(|end| turn.from < end)) {
                    events.extend([(turn.from.max(at), node, KUBECTL_DRAIN), (turn.to, node, Event::SomeoneUncordons)]);
                }
            }
            _ => events.push((at, node, event)),
        }
    }
    events
}
