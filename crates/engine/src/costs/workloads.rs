//! The workloads that some drain has touched. Each has one watch and one log, however many drains touch it, so that an
//! outage which they share is counted once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lifeboat_core::{
    ledger::serving::ServingLog,
    model::workload::{WorkloadRef, WorkloadState},
    util::{
        periods::{Period, Periods},
        time::Timestamp,
    },
};

use crate::{context::Context, reads::Interest};

/// Bounds the memory in a storm of any size. Further workloads get their watch when one of these is done.
const MOST_WATCHED: usize = 2000;
/// Each watch begins with two reads, which must not take the API server's time from the evictions.
const MOST_BEGINNING: usize = 16;
/// A watch that has brought no reading by then no longer counts as beginning.
const BEGINS_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FollowedWorkloads {
    pub leading_since: Timestamp,
    by_key: BTreeMap<WorkloadRef, FollowedWorkload>,
    /// The Jobs whose failure has been told. A Job fails once, however many drains took its pods.
    pub failed_jobs: BTreeSet<WorkloadRef>,
}

pub struct FollowedWorkload {
    pub log: ServingLog,
    /// The outages that the metrics have counted.
    pub counted: Periods,
    /// The periods of the entries of which people have been told.
    told: Periods,
    /// With when it was asked for.
    watch: Option<(Interest, Duration)>,
    is_wanted: bool,
}

impl FollowedWorkloads {
    pub fn new(leading_since: Timestamp) -> Self {
        Self { leading_since, ..Self::default() }
    }

    /// Keeps the workload followed through the next [`review`](Self::review).
    pub fn want(&mut self, key: &WorkloadRef, now: Timestamp) -> &mut FollowedWorkload {
        let workload = self.by_key.entry(key.clone()).or_insert_with(|| FollowedWorkload {
            log: ServingLog::new(self.leading_since, now),
            counted: Periods::default(),
            told: Periods::default(),
            watch: None,
            is_wanted: true,
        });
        workload.is_wanted = true;
        workload
    }

    pub fn get(&mut self, key: &WorkloadRef) -> Option<&mut FollowedWorkload> {
        self.by_key.get_mut(key)
    }

    /// Returns whether the workload is followed.
    pub fn see(&mut self, key: &WorkloadRef, state: &WorkloadState, cx: &Context) -> bool {
        let workload = self.by_key.get_mut(key).filter(|workload| workload.watch.is_some());
        workload.map(|it| it.log.see(state, cx.effects.now.wall, &|node| cx.signs_of(node))).is_some()
    }

    /// Ends the watches that nobody has wanted since the last review, and begins those that are missing.
    pub fn review(&mut self, cx: &mut Context) {
        self.by_key.retain(|_, workload| std::mem::take(&mut workload.is_wanted));
        let (now, steady) = (cx.effects.now.wall, cx.effects.now.steady);
        let is_beginning = |it: &&FollowedWorkload| {
            !it.log.has_reading() && it.watch.as_ref().is_some_and(|(_, at)| steady < *at + BEGINS_WITHIN)
        };
        let watched = self.by_key.values().filter(|workload| workload.watch.is_some()).count();
        let beginning = self.by_key.values().filter(is_beginning).count();
        let mut room = MOST_WATCHED.saturating_sub(watched).min(MOST_BEGINNING.saturating_sub(beginning));
        for (key, workload) in &mut self.by_key {
            let is_shared = workload.watch.is_none() && cx.shared.reads.is_followed(key);
            if is_shared || (workload.watch.is_none() && room > 0) {
                room -= usize::from(!is_shared);
                workload.watch = cx.shared.reads.follow(key, cx.effects).map(|interest| (interest, steady));
                if let Some(state) = cx.shared.reads.as_followed(key) {
                    workload.log.see(state, now, &|node| cx.signs_of(node));
                }
            }
            workload.log.review(now, cx.cache.heartbeats.is_live(now), &|node| cx.signs_of(node));
        }
    }
}

impl FollowedWorkload {
    /// Whether people have yet to be told of this period. Another drain's entry may have covered it.
    pub fn is_news(&mut self, period: Period) -> bool {
        let is_news = self.told.within(period).is_empty();
        self.told.add(period);
        is_news
    }
}
