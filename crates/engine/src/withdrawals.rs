//! What the leader remembers of each pod that it withdraws from its Services. Drains and the guard both keep it here, so
//! that their pods share what a budget allows. A pod that is not evicted after all is restored from here, whatever has
//! become of the part that withdrew it.
//!
//! It imports only `io`, `cache` and `effects`.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_core::{
    model::pod::{BudgetView, PodView},
    plan::PodStep,
    replace::PodChange,
    withdraw::{BudgetShares, Withdrawal, WithdrawalStage},
};

use crate::{
    cache::Cache,
    effects::{
        Effects,
        outbox::{Class, Outbox},
        part::Part,
    },
    io::{
        RequestId,
        reply::{Fault, FaultKind, Reply},
        request::{PodRef, Request},
    },
};

/// A pod whose eviction has not gone through this long after it was due goes back into its Services.
const EVICTION_PATIENCE: Duration = Duration::from_secs(5);
/// After that, a pod whose withdrawals have failed gets another try.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Withdrawals {
    /// By namespace and UID.
    pods: BTreeMap<String, BTreeMap<String, Withdrawn>>,
    /// A pod has given its share of a budget back or has been restored, so some plan may go on.
    pub has_news: bool,
}

struct Withdrawn {
    pod: PodRef,
    node: String,
    budget: Option<String>,
    /// The part that may call it off.
    by: Part,
    so_far: Withdrawal,
    /// The last request to withdraw it, and that to restore it.
    asking: RequestId,
    restoring: Option<RequestId>,
    restore_at: Option<Duration>,
    /// It is to be restored, which has to wait if the request to withdraw it has no answer yet.
    is_called_off: bool,
    /// Its drain has been paused or has ended, so the next one gets its own tries.
    begins_afresh: bool,
    asked_at: Duration,
}

impl Withdrawals {
    pub fn of(&self, pod: &PodView, budget: Option<&BudgetView>, outbox: &Outbox) -> (Withdrawal, BudgetShares) {
        let Some(pods) = self.pods.get(&pod.namespace) else { return Default::default() };
        let has_a_share = |it: &Withdrawn| it.so_far.stage != WithdrawalStage::InService || outbox.has(it.asking);
        let is_under = |it: &&Withdrawn| it.pod.uid != pod.uid && it.budget.as_ref() == budget.map(|it| &it.name);
        let others = budget.map_or(0, |_| pods.values().filter(is_under).filter(|it| has_a_share(it)).count());
        let own = pods.get(&pod.uid);
        (
            own.map(|it| it.so_far.clone()).unwrap_or_default(),
            BudgetShares { itself: own.is_some_and(has_a_share), others },
        )
    }

    pub fn submitted(&mut self, id: RequestId, pod: &PodView, budget: Option<&BudgetView>, by: &Part, now: Duration) {
        let pods = self.pods.entry(pod.namespace.clone()).or_default();
        let earlier = pods.remove(&pod.uid);
        let (mut so_far, restore_at) = earlier.map(|it| (it.so_far, it.restore_at)).unwrap_or_default();
        if so_far.patches == 0 {
            so_far.budget_version = budget.map(|budget| budget.version.clone());
        }
        let withdrawn = Withdrawn {
            pod: PodRef::from(pod),
            node: pod.node.clone(),
            budget: budget.map(|budget| budget.name.clone()),
            by: by.clone(),
            so_far,
            asking: id,
            restoring: None,
            restore_at,
            is_called_off: false,
            begins_afresh: false,
            asked_at: now,
        };
        pods.insert(pod.uid.clone(), withdrawn);
    }

    /// Has the pod restored at once, if it is `by` that withdrew it.
    pub fn call_off(&mut self, pod: &PodView, by: &Part, effects: &mut Effects) {
        if let Some(withdrawn) = self.find(&pod.namespace, &pod.uid).filter(|it| it.by == *by) {
            withdrawn.restore_now(effects);
        }
    }

    /// The same, because `by` has ceased to move pods.
    pub fn call_off_with_drain(&mut self, pod: &PodView, by: &Part, effects: &mut Effects) {
        if let Some(withdrawn) = self.find(&pod.namespace, &pod.uid).filter(|it| it.by == *by) {
            withdrawn.begins_afresh = true;
            withdrawn.so_far.restorations = withdrawn.so_far.restorations.min(1);
            withdrawn.restore_now(effects);
        }
    }

    pub fn restore(&mut self, pod: &PodView, effects: &mut Effects) {
        if let Some(withdrawn) = self.find(&pod.namespace, &pod.uid) {
            withdrawn.restore_now(effects);
        }
    }

    /// Takes in the reply to any request, whichever part has made it.
    pub fn replied(&mut self, request: &Request, result: &Result<Reply, Fault>, effects: &mut Effects) {
        let (pod, step) = if let Request::Step { pod, step, .. } = request {
            (pod, Some(step))
        } else if let Request::Restore { pod } = request {
            (pod, None)
        } else {
            return;
        };
        let Some(withdrawn) = self.find(&pod.namespace, &pod.uid) else { return };
        let fault = result.as_ref().err().map(|fault| fault.kind);
        match step {
            Some(PodStep::Change(PodChange::Detach { .. } | PodChange::Renew(_) | PodChange::HandBack(_))) => return,
            Some(PodStep::Withdraw { lasts }) => withdrawn.answered(lasts.unsigned_abs(), result, effects),
            // A restoration that failed is not repeated, since the kubelet does the same within 10 s.
            None => {
                let so_far = &mut withdrawn.so_far;
                *so_far = Withdrawal {
                    has_failed: so_far.has_failed,
                    restorations: if withdrawn.begins_afresh { 1 } else { so_far.restorations + 1 },
                    ..Withdrawal::default()
                };
                withdrawn.restoring = None;
            }
            Some(_) if matches!(fault, None | Some(FaultKind::Gone)) => {
                withdrawn.restoring.map(|id| effects.outbox.withdraw(id));
                self.pods.get_mut(&pod.namespace).map(|pods| pods.remove(&pod.uid));
            }
            Some(_) if matches!(fault, Some(FaultKind::Budget | FaultKind::SeveralBudgets | FaultKind::Refused)) => {
                withdrawn.restore_now(effects);
            }
            Some(_) => return,
        }
        self.has_news = true;
    }

    pub fn reconcile(&mut self, cache: &Cache, effects: &mut Effects) {
        for withdrawn in self.pods.values_mut().flat_map(BTreeMap::values_mut) {
            let is_due = |at: &mut Duration| effects.reached(&Part::Withdrawals, *at);
            if withdrawn.restore_at.take_if(is_due).is_none() {
                continue;
            }
            // Kubernetes marks the pods of an unreachable node as not Ready, and that must stand.
            if cache.node(&withdrawn.node).is_some_and(|node| node.unreachable_since().is_none()) {
                let request = Request::Restore { pod: withdrawn.pod.clone() };
                withdrawn.restoring = effects.submit(Part::Withdrawals, request, Class::Pod);
            }
            withdrawn.so_far.stage =
                if withdrawn.restoring.is_some() { WithdrawalStage::Restoring } else { WithdrawalStage::InService };
            withdrawn.so_far.has_failed |= withdrawn.restoring.is_none();
            self.has_news = true;
        }
    }

    pub fn forget_the_old(&mut self, now: Duration) {
        self.pods.retain(|_, pods| {
            pods.retain(|_, it| it.so_far.stage != WithdrawalStage::InService || now < it.asked_at + REMEMBERED_FOR);
            !pods.is_empty()
        });
    }

    fn find(&mut self, namespace: &str, uid: &str) -> Option<&mut Withdrawn> {
        self.pods.get_mut(namespace)?.get_mut(uid)
    }
}

impl Withdrawn {
    fn answered(&mut self, lasts: Duration, result: &Result<Reply, Fault>, effects: &mut Effects) {
        let (version, lasts) = match result {
            Ok(Reply::Withdrawn { version }) => (version.clone(), lasts),
            // The budget has refused the dry run. If this was the second patch, the kubelet has undone the first.
            Err(Fault { kind: FaultKind::Budget | FaultKind::Gone, .. }) => {
                self.so_far.stage = WithdrawalStage::InService;
                self.so_far.patches = 0;
                self.restore_at = None;
                return;
            }
            // The patch may have landed all the same.
            Ok(_) | Err(_) => {
                self.so_far.has_failed = true;
                (String::new(), Duration::ZERO)
            }
        };
        self.so_far.stage = WithdrawalStage::Withdrawn { since: effects.now.wall, version };
        self.so_far.patches += 1;
        let patience = if self.is_called_off { Duration::ZERO } else { lasts + EVICTION_PATIENCE };
        self.restore_at = Some(effects.now.steady + patience);
        effects.wake_now(&Part::Withdrawals);
    }

    fn restore_now(&mut self, effects: &mut Effects) {
        self.is_called_off = true;
        if let Some(at) = &mut self.restore_at {
            *at = effects.now.steady;
            effects.wake_now(&Part::Withdrawals);
        }
    }
}
