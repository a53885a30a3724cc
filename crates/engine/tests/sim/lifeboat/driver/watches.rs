//! Tells the leader's watches of each change, in order and sometimes late.

use std::collections::BTreeSet;

use lifeboat_core::model::{
    pod::{Key, PodView},
    workload::WorkloadRef,
};
use lifeboat_engine::{Change, Input, RequestId};
use lifeboat_judge::history::{HindranceKind, Scope};

use super::{Due, Feed, REQUEST_TIMEOUT, Run};
use crate::{
    lifeboat::{
        objects::{self, node_name, stamp, workload_named},
        reads,
    },
    story::Span,
    world,
};

impl Run<'_> {
    pub(super) fn list_pods(&mut self, watch: RequestId, host: Option<usize>) {
        let pods = self.world.pods_where(|pod| if host.is_some() { pod.host == host } else { pod.guarded.is_some() });
        let pods: Vec<_> = pods.into_iter().map(|pod| objects::pod_now(&self.world, pod)).collect();
        let listed =
            Change::Listed(pods.iter().map(|pod| -> Key { (pod.namespace.clone(), pod.name.clone()) }).collect());
        for change in pods.into_iter().map(|pod| Change::Found(Box::new(pod))).chain([listed]) {
            self.feed(Feed::Pods(watch), Input::Pods(watch, change));
        }
    }

    pub(super) fn tell_of_workload(&mut self, watch: RequestId, key: &WorkloadRef) {
        let state = Box::new(reads::workload(&self.world, key, self.world.now));
        self.feed(Feed::Workload(workload_named(&key.name)), Input::Workload(watch, state));
    }

    pub(super) fn tell_the_watches(&mut self) {
        let (changes, of_records) =
            (std::mem::take(&mut self.world.changes), std::mem::take(&mut self.records.changes));
        if self.leader.is_none() {
            return;
        }
        let (story, mut workloads) = (self.world.story, BTreeSet::new());
        for change in changes {
            match change {
                world::Change::Node(host, node) => {
                    let kind = if node.exists { Change::Applied } else { Change::Deleted };
                    self.feed(Feed::Nodes, Input::Node(kind(Box::new(objects::node(story, host, &node)))));
                }
                world::Change::Heartbeat(host) => {
                    self.feed(Feed::Leases, Input::Heartbeat(node_name(host), stamp(self.world.now)));
                }
                world::Change::Budget(workload) => {
                    let budget = objects::budget(&self.world, workload).expect("it has one");
                    self.feed(Feed::Budgets, Input::Budget(Change::Applied(Box::new(budget))));
                }
                world::Change::Workload(workload) => _ = workloads.insert(workload),
                world::Change::Pod { index, object, was_guarded } => {
                    workloads.insert(object.workload);
                    let view = Box::new(objects::pod(story, index, &object));
                    if was_guarded || object.guarded.is_some() {
                        let kind =
                            if object.exists && object.guarded.is_some() { Change::Applied } else { Change::Deleted };
                        self.tell_pod_watches(None, &kind(view.clone()));
                    }
                    if object.host.is_some() {
                        let kind = if object.exists { Change::Applied } else { Change::Deleted };
                        self.tell_pod_watches(object.host, &kind(view));
                    }
                }
            }
        }
        let followed = self.leader.iter().flat_map(|leader| &leader.followed);
        let changed = followed.filter(|(_, key)| workloads.contains(&workload_named(&key.name)));
        for (watch, key) in changed.map(|(watch, key)| (*watch, key.clone())).collect::<Vec<_>>() {
            self.tell_of_workload(watch, &key);
        }
        for input in of_records {
            self.feed(if matches!(input, Input::Closed(_)) { Feed::ClosedRecords } else { Feed::OpenRecords }, input);
        }
    }

    fn tell_pod_watches(&mut self, host: Option<usize>, change: &Change<PodView>) {
        let watches = self.leader.iter().flat_map(|leader| &leader.pod_watches).filter(|(_, on)| **on == host);
        for watch in watches.map(|(id, _)| *id).collect::<Vec<_>>() {
            if self.chance(self.world.story.weather.lagging, 1000) {
                // A watch that has expired loses the change, and lists again.
                let span = Span::new(self.world.now, self.world.now + 1);
                self.trace.hindered(HindranceKind::LaggingWatch, span, host.map(Scope::Node));
                self.list_pods(watch, host);
            } else {
                self.feed(Feed::Pods(watch), Input::Pods(watch, change.clone()));
            }
        }
    }

    pub(super) fn feed(&mut self, feed: Feed, input: Input) {
        let (now, lags) = (self.world.now, self.chance(self.world.story.weather.lagging, 1000));
        let lag = if lags { self.rng.i64(500..8000) } else { self.rng.i64(1..10) };
        let is_late = feed == Feed::ClosedRecords && self.world.story.weather.closings_go_unanswered;
        let lag = if is_late { REQUEST_TIMEOUT } else { lag };
        let Some(leader) = &mut self.leader else { return };
        let backlog = leader.backlog.entry(feed).or_default();
        let outage = self.world.story.outage.filter(|outage| outage.contains(now));
        *backlog = (outage.map_or(now, |outage| outage.to) + lag).max(*backlog);
        let at = *backlog;
        if lags {
            let host =
                if let Feed::Pods(watch) = feed { leader.pod_watches.get(&watch).copied().flatten() } else { None };
            let scope = if let Feed::Workload(workload) = feed { Scope::Workload(workload) } else { Scope::Everything };
            let scope = host.map_or(scope, Scope::Node);
            self.trace.hindered(HindranceKind::LaggingWatch, Span::new(now, at), [scope]);
        }
        self.schedule(at, Due::Input(self.leaders, Box::new(input)));
    }
}
