//! Has the cloud describe instances, to find their Nodes and to tell whose their lifecycle hooks are.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{hook::Instance, model::provider_id::is_ec2_instance};

use super::lookups::{Lookups, MaxAge};
use crate::{
    cache::Cache,
    effects::{Effects, part::Part},
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::ProviderRequest,
    },
};

/// A scale-in brings many hooks at once, and they share one reading of the cluster's own instances.
const OWN_INSTANCES_LAST: Duration = Duration::from_secs(30);
const INSTANCE_LASTS: Duration = Duration::from_secs(5);
/// Instances that are wanted while this many calls are under way share the next one.
const MOST_CALLS: usize = 2;
const MOST_PER_CALL: usize = 200;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhichInstance {
    WithId(String),
    /// The instances that are Nodes here, as one whose affiliations are all of theirs.
    OurOwn,
}

/// Why there is no description.
#[derive(Clone, Copy, PartialEq)]
pub enum NotDescribed {
    /// A read is under way, and the asker will be woken.
    Reading,
    Failed,
    /// Lifeboat lacks the permission, so asking again would not help.
    Denied,
}

#[derive(Default)]
pub struct Instances {
    lookups: Lookups<WhichInstance, Instance>,
    unsent: Vec<String>,
    /// The ids that each call is for. The call for the cluster's own instances is not here.
    sent: BTreeMap<RequestId, Vec<String>>,
}

impl Instances {
    /// The answer may have been asked for a little before `since`.
    pub fn describe(
        &mut self,
        which: WhichInstance,
        since: Duration,
        part: &Part,
        cache: &Cache,
        effects: &mut Effects,
    ) -> Result<Instance, NotDescribed> {
        let lasts = if which == WhichInstance::OurOwn { OWN_INSTANCES_LAST } else { INSTANCE_LASTS };
        let max_age = MaxAge { asked_since: since.saturating_sub(lasts), refresh_after: lasts };
        let why_not = match self.lookups.get(&which, max_age.asked_since) {
            Some(Ok(instance)) => return Ok(instance.clone()),
            Some(Err(fault)) if fault.kind == FaultKind::Denied => NotDescribed::Denied,
            Some(Err(_)) => NotDescribed::Failed,
            None => NotDescribed::Reading,
        };
        if self.lookups.want(&which, max_age, part, effects) {
            match which {
                WhichInstance::OurOwn => {
                    let ids = cache.machines().filter(|key| is_ec2_instance(key)).cloned().collect();
                    effects.call_provider(Part::Instances, ProviderRequest::DescribeInstances(ids));
                }
                WhichInstance::WithId(id) => {
                    self.unsent.push(id);
                    effects.wake_now(&Part::Instances);
                }
            }
        }
        Err(why_not)
    }

    pub fn send_gathered(&mut self, effects: &mut Effects) {
        while !self.unsent.is_empty() && self.sent.len() < MOST_CALLS {
            let ids: Vec<_> = self.unsent.drain(..self.unsent.len().min(MOST_PER_CALL)).collect();
            let call = effects.call_provider(Part::Instances, ProviderRequest::DescribeInstances(ids.clone()));
            self.sent.extend(call.map(|call| (call, ids)));
        }
    }

    pub fn replied(&mut self, id: RequestId, result: Result<Reply, Fault>, effects: &mut Effects) {
        let found = result
            .and_then(|reply| if let Reply::Instances(all) = reply { Ok(all) } else { Err(Fault::wrong_reply()) });
        if let Some(ids) = self.sent.remove(&id) {
            for (index, id) in ids.into_iter().enumerate() {
                let instance = found.as_ref().map(|all| all.get(index).cloned().unwrap_or_default());
                self.lookups.answered(&WhichInstance::WithId(id), instance.map_err(Fault::clone), effects);
            }
        } else {
            let as_one = |all: Vec<Instance>| Instance {
                affiliations: all.into_iter().flat_map(|instance| instance.affiliations).collect(),
                ..Instance::default()
            };
            self.lookups.answered(&WhichInstance::OurOwn, found.map(as_one), effects);
        }
        self.send_gathered(effects);
    }

    pub fn forget_the_old(&mut self, now: Duration) {
        self.lookups.forget_the_old(now);
    }
}
