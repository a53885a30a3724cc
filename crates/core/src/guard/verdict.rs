//! The answer to one eviction. Every doubt leads to "allow", which is what would happen without Lifeboat.

use crate::{
    model::{
        node::NodeView,
        notice::Cause,
        pod::{BudgetView, GuardMark, PodView},
        reads::{Answer, Answers, PodQuery},
    },
    policy::{Action, Policy},
    replace,
    schedule::Outlook,
    util::{
        text,
        time::{Timestamp, to_second},
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Eviction {
    pub namespace: String,
    pub name: String,
    /// The UID that the caller made a precondition.
    pub uid: Option<String>,
    pub user: String,
    pub grace: Option<i64>,
    pub is_dry_run: bool,
    pub is_lifeboats: bool,
}

/// An eviction, with what a replica's cache says of the cluster.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    pub eviction: &'a Eviction,
    pub has_leader: bool,
    pub is_paused: bool,
    pub node: &'a dyn Fn(&str) -> Option<&'a NodeView>,
    /// The outlook of the node with this name, if its Node is as given.
    pub outlook_of: &'a dyn Fn(&str, Option<&NodeView>) -> Outlook,
    /// The budgets that cover a pod.
    pub budgets_of: &'a dyn Fn(&PodView) -> Vec<&'a BudgetView>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With the reason.
    Allow(&'static str),
    /// One of the reads that were asked for has no answer. There is little time, so the cheapest are asked for first.
    NeedsAnswer,
    Hold {
        /// This is for the caller.
        message: String,
        /// The pod has to get this mark first, unless it has one.
        mark: Option<GuardMark>,
    },
}

pub fn judge(case: &Case, answers: &Answers) -> Verdict {
    hold(case, answers).unwrap_or_else(|other| other)
}

/// The verdict that holds the eviction. Any other comes as the error, so that `?` can end the search.
fn hold(case: &Case, answers: &Answers) -> Result<Verdict, Verdict> {
    let Case { now, policy, eviction, .. } = *case;
    allow_if_any([
        (eviction.is_lifeboats, "it is Lifeboat's own"),
        // A dry run that is refused would be repeated for ever, since it leads to no replacement.
        (eviction.is_dry_run, "it is a dry run"),
        (eviction.grace == Some(0), "the caller wants the pod gone at once"),
        (!case.has_leader, "no leader could replace the pod"),
        (case.is_paused, "Lifeboat is paused"),
    ])?;
    let pod = answered(answers.pod((eviction.namespace.clone(), eviction.name.clone())))?.as_deref();
    let pod = pod.filter(|pod| eviction.uid.as_ref().is_none_or(|uid| *uid == pod.uid));
    let pod = pod.ok_or(Verdict::Allow("the pod is gone"))?;
    let node = (case.node)(&pod.node).filter(|_| case.outlook(&pod.node) != Outlook::Urgent);
    let node = node.ok_or(Verdict::Allow("its node is dead, or goes too soon to wait"))?;
    // To the policy's rules, someone else's drain is a manual one.
    let settings = policy.settings(Cause::Manual, &node.labels);
    let opts_in = policy.pod_settings(pod).replace_first.unwrap_or(pod.namespace != "kube-system");
    let budgets = (case.budgets_of)(pod);
    let can_never_open = |budget: &&BudgetView| budget.desired_healthy > budget.expected;
    allow_if_any([
        (!pod.ready || pod.termination.is_some(), "the pod does not serve"),
        (settings.action == Action::Ignore || !settings.replace_first || !opts_in, "the pod or its node is exempt"),
        (budgets.len() > 1 || budgets.iter().any(can_never_open), "no replacement would open its budgets"),
    ])?;
    let is_new = pod.guarded.is_none();
    let (by, grace) = (text::line(&eviction.user, 256), eviction.grace.filter(|grace| *grace > 0));
    let mark = pod.guarded.clone().unwrap_or(GuardMark { since: now, by, grace, gave_up_at: None });
    let until = mark.times_out_at(settings.guard_timeout, now);
    allow_if_any([(mark.gave_up_at.is_some() || now >= until, "the guard has given up on the pod")])?;
    let why = match is_new && pod.detached_at.is_none() {
        true => why_replace_first(case, pod, &budgets, answers)?,
        false => "its replacement is not in service yet".to_owned(),
    };
    let message = format!(
        "Lifeboat is replacing pod {}/{} first, because {why}. It evicts the pod itself once the replacement is Ready, \
         and lets evictions through from {} if that takes longer",
        pod.namespace,
        pod.name,
        to_second(until)
    );
    Ok(Verdict::Hold { message, mark: is_new.then_some(mark) })
}

fn why_replace_first(
    case: &Case,
    pod: &PodView,
    budgets: &[&BudgetView],
    answers: &Answers,
) -> Result<String, Verdict> {
    const HAS_PEER: Verdict = Verdict::Allow("another pod of its workload stays Ready");
    let key = pod.replicator().ok_or(Verdict::Allow("its workload cannot start a replacement first"))?;
    // A budget that is shut only for the moment opens again by itself, and the API server makes the caller wait for it.
    let strict = budgets.iter().find(|budget| budget.never_opens());
    let stays_elsewhere = |node: &str| node != pod.node && case.outlook(node).stays();
    if strict.is_none() {
        let mut peers = answered(answers.ready_pods(PodQuery::like(pod)))?.iter().filter(|peer| peer.name != pod.name);
        if peers.clone().any(|peer| stays_elsewhere(&peer.node)) {
            return Err(HAS_PEER);
        }
        if peers.any(|peer| peer.node == pod.node) && case.outlook(&pod.node).stays() {
            // A drain's first evictions can overtake the watch on its cordon, so the Node is read afresh.
            let node = answered(answers.node(pod.node.clone()))?;
            if (case.outlook_of)(&pod.node, node.as_deref()).stays() {
                return Err(HAS_PEER);
            }
        }
    }
    let workload = answered(answers.workload(key))?;
    allow_if_any([(workload.wants_no_pods(), "its workload is gone")])?;
    if strict.is_none() && workload.is_ready_on(stays_elsewhere) {
        return Err(HAS_PEER);
    }
    match (replace::obstacle(pod, workload, answered(replace::has_single_writer(pod, answers))?), strict) {
        (Some(obstacle), _) => Err(Verdict::Allow(obstacle.describe())),
        (None, Some(budget)) => Ok(format!("budget {} has no replica to spare", budget.name)),
        (None, None) => Ok("its workload has no other Ready pod that is staying".to_owned()),
    }
}

impl Case<'_> {
    fn outlook(&self, node: &str) -> Outlook {
        (self.outlook_of)(node, (self.node)(node))
    }
}

fn answered<T>(answer: Answer<T>) -> Result<T, Verdict> {
    answer.known().ok_or(Verdict::NeedsAnswer)
}

fn allow_if_any<const N: usize>(reasons: [(bool, &'static str); N]) -> Result<(), Verdict> {
    reasons.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, reason)| Err(Verdict::Allow(reason)))
}
