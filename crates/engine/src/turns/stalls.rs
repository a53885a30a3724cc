//! Tells people of the waits of planned work that only they can end: by an Event, a notification, a metric and `status`.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    schedule::{Stall, StallKind},
    util::text,
};

use crate::{
    context::Context,
    io::announcement::{Announcement, BlockedTurn, EventReason, Occasion, Severity},
};

/// All the notes must fit into one annotation.
const MOST_NOTED: usize = 10;

#[derive(Default)]
pub struct Stalls {
    /// When each began, and when it was last looked at.
    known: BTreeMap<(String, StallKind), (Duration, Duration)>,
}

impl Stalls {
    /// `current` has all the stalls that there are now.
    pub fn update(&mut self, current: Vec<Stall>, cx: &mut Context) {
        let (now, earlier) = (cx.effects.now.steady, std::mem::take(&mut self.known));
        let (mut blocked_turns, mut noted) = (Vec::new(), Vec::new());
        for stall in current {
            let key = (stall.node.clone(), stall.kind);
            let (since, looked_at) = earlier.get(&key).copied().unwrap_or((now, now));
            self.known.insert(key, (since, now));
            let shown_at = since + stall.kind.shown_after().unsigned_abs();
            let called_at = since + stall.kind.needs_a_person_after().unsigned_abs();
            if looked_at < shown_at && shown_at <= now {
                warn(&stall, cx);
            }
            // A drain that a pod holds has sent a notification of its own, and a dry run sends none.
            if looked_at < called_at && called_at <= now && stall.kind != StallKind::PodHeld && !cx.config.dry_run {
                notify(&stall, cx);
            }
            noted.extend((called_at <= now).then(|| text::line(&stall.message, 1024)));
            let (namespace, workload) = stall.culprit;
            blocked_turns.extend((shown_at <= now).then_some(BlockedTurn { namespace, workload }));
        }
        noted.truncate(MOST_NOTED);
        cx.shared.notes.stalls = noted;
        cx.shared.fleet.blocked_turns = blocked_turns;
    }
}

fn warn(Stall { node, message, .. }: &Stall, cx: &mut Context) {
    let uid = cx.cache.known(node).and_then(|known| known.view.machine.node_uid.as_ref());
    cx.effects.tell((node, uid), None, Severity::Warning, EventReason::TurnBlocked, message);
}

fn notify(Stall { node, message, .. }: &Stall, cx: &mut Context) {
    let open = cx.cache.open(node).first();
    let closed = || cx.cache.all_closed().find(|it| it.turn.is_some() && it.digest.node == *node).map(|it| &it.name);
    cx.effects.announce(Announcement::Milestone {
        occasion: Occasion::Blocked,
        text: format!("The turn of {node} is blocked: {message}"),
        record: open.map(|it| &it.name).or_else(closed).cloned().unwrap_or_default(),
        status: Box::new(open.map(|it| it.status.clone()).unwrap_or_default()),
        node: node.clone(),
    });
}
