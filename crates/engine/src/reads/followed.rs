//! The workloads that are followed by a watch. All who follow one share its watch, which ends with the last of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use lifeboat_core::model::workload::WorkloadRef;

use crate::{
    effects::{Effects, outbox::Class, part::Part},
    io::{
        Output, RequestId,
        request::{Request, Watched},
    },
};

/// A watch goes on for as long as one of these is kept. So a drain or an attempt that is dropped cannot leave one behind.
pub type Interest = Arc<RequestId>;

#[derive(Default)]
pub struct Followed {
    interests: BTreeMap<WorkloadRef, Weak<RequestId>>,
    by_watch: BTreeMap<RequestId, WorkloadRef>,
}

impl Followed {
    pub fn follow(&mut self, key: &WorkloadRef, effects: &mut Effects) -> Option<Interest> {
        if let Some(interest) = self.interests.get(key).and_then(Weak::upgrade) {
            return Some(interest);
        }
        // A replacement takes seconds to start, so the requests that begin one go first.
        let id = effects.submit(Part::Reads, Request::Watch(Watched::Workload(key.clone())), Class::Refresh)?;
        let interest = Arc::new(id);
        self.interests.insert(key.clone(), Arc::downgrade(&interest));
        self.by_watch.insert(id, key.clone());
        Some(interest)
    }

    pub fn has(&self, key: &WorkloadRef) -> bool {
        self.interests.get(key).is_some_and(|interest| interest.strong_count() > 0)
    }

    pub fn workload_of(&self, watch: RequestId) -> Option<&WorkloadRef> {
        self.by_watch.get(&watch).filter(|key| self.is_wanted(watch, key))
    }

    pub fn watches(&self) -> impl Iterator<Item = RequestId> {
        self.by_watch.keys().copied()
    }

    /// Ends the watches that nobody wants any longer, and returns their workloads.
    pub fn end_unwanted(&mut self, effects: &mut Effects) -> Vec<WorkloadRef> {
        self.interests.retain(|_, interest| interest.strong_count() > 0);
        let unwanted: Vec<_> = self.watches().filter(|id| self.workload_of(*id).is_none()).collect();
        let end = |id: RequestId| {
            if effects.outbox.withdraw(id).is_none() {
                effects.outputs.push_back(Output::StopWatch(id));
            }
            self.by_watch.remove(&id)
        };
        unwanted.into_iter().filter_map(end).collect()
    }

    fn is_wanted(&self, watch: RequestId, key: &WorkloadRef) -> bool {
        self.interests.get(key).and_then(Weak::upgrade).is_some_and(|interest| *interest == watch)
    }
}
