//! What the policy's rules come to for one cause on one node, with the default of each key.

use super::{
    parse::Span,
    rule::{Action, Rule},
};
use crate::{
    model::notice::Cause,
    util::time::{SignedDuration, secs},
};

/// Each field is the policy key of the same name, which `docs/reference/policy.md` describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub action: Action,
    pub lead: Option<SignedDuration>,
    pub deadline: Option<SignedDuration>,
    pub margin: SignedDuration,
    pub min_grace: SignedDuration,
    pub max_grace: Option<SignedDuration>,
    pub replace_first: bool,
    /// This is `None` unless a rule sets it. Only a timeout that a person chose may cost a workload its last Ready pod.
    pub replace_timeout: Option<SignedDuration>,
    /// How long load balancers take to begin or cease to use a pod or a node.
    pub balancer_delay: SignedDuration,
    /// How long a pod is out of its Services before it is evicted.
    pub withdraw_for: SignedDuration,
    /// How long the guard may hold an eviction.
    pub guard_timeout: SignedDuration,
    pub reserve_capacity: bool,
    pub release_after: SignedDuration,
    pub repair: bool,
    pub repair_after: SignedDuration,
    /// Whether a machine that repair has powered off is started again.
    pub power_on: bool,
    pub settle: SignedDuration,
    pub give_up_after: Option<SignedDuration>,
}

impl Settings {
    pub(super) fn default_for(cause: Cause) -> Self {
        Self {
            action: if cause == Cause::Rebalance { Action::Report } else { Action::Drain },
            lead: (cause == Cause::Maintenance).then_some(secs(2 * 3600)),
            deadline: None,
            margin: secs(5),
            min_grace: secs(10),
            max_grace: None,
            replace_first: true,
            replace_timeout: None,
            // This is longer than the 10 s in which a typical health check takes a node out.
            balancer_delay: secs(15),
            // A busy kube-proxy syncs once a second, and the change has to reach it first.
            withdraw_for: secs(3),
            // This lets an autoscaler add a node, and is well short of the 15 minutes after which an EKS upgrade fails.
            guard_timeout: secs(300),
            reserve_capacity: false,
            // Maintenance and people often run late, and a reclaimed machine does not.
            release_after: secs(if matches!(cause, Cause::Maintenance | Cause::Manual) { 6 * 3600 } else { 600 }),
            repair: false,
            repair_after: secs(120),
            power_on: false,
            settle: SignedDuration::ZERO,
            give_up_after: None,
        }
    }

    pub(super) fn amended(self, rule: &Rule) -> Self {
        let span = |span: Option<Span>| span.map(|span| span.0);
        Self {
            action: rule.action.unwrap_or(self.action),
            lead: span(rule.lead).or(self.lead),
            deadline: span(rule.deadline).or(self.deadline),
            margin: span(rule.margin).unwrap_or(self.margin),
            min_grace: span(rule.min_grace).unwrap_or(self.min_grace),
            max_grace: span(rule.max_grace).or(self.max_grace),
            replace_first: rule.replace_first.unwrap_or(self.replace_first),
            replace_timeout: span(rule.replace_timeout).or(self.replace_timeout),
            balancer_delay: span(rule.balancer_delay).unwrap_or(self.balancer_delay),
            withdraw_for: span(rule.withdraw_for).unwrap_or(self.withdraw_for),
            guard_timeout: span(rule.guard_timeout).unwrap_or(self.guard_timeout),
            reserve_capacity: rule.reserve_capacity.unwrap_or(self.reserve_capacity),
            release_after: span(rule.release_after).unwrap_or(self.release_after),
            repair: rule.repair.unwrap_or(self.repair),
            repair_after: span(rule.repair_after).unwrap_or(self.repair_after),
            power_on: rule.power_on.unwrap_or(self.power_on),
            settle: span(rule.settle).unwrap_or(self.settle),
            give_up_after: span(rule.give_up_after).or(self.give_up_after),
        }
    }
}
