//! The answer to one eviction. Every doubt leads to "allow", which is what would happen without Lifeboat.

use std::collections::{BTreeMap, BTreeSet};

use super::{Guarded, Outlook, is_exempt};
use crate::{
    node::NodeView,
    pod::{BudgetView, DeploymentView, Key, PodView},
    policy::Policy,
    replacement, text,
    time::{Timestamp, to_second},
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

/// An eviction with all that has been read for it so far. `None` means "not read yet".
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub eviction: Eviction,
    pub has_leader: bool,
    pub is_paused: bool,
    /// The pod with its node's name, unless there is no such pod.
    pub pod: Option<Option<(String, PodView)>>,
    /// The budgets that cover it.
    pub budgets: Vec<BudgetView>,
    /// The nodes of the other Ready pods that its controller owns.
    pub peers: Option<BTreeSet<String>>,
    /// Its own node as the API server has it now. A drain's first evictions can overtake the watch on its cordon.
    pub fresh_outlook: Option<Outlook>,
    /// Its replicator with the nodes of that one's Ready pods, unless it is gone.
    pub replicator: Option<Option<(DeploymentView, BTreeSet<String>)>>,
    pub single_writer: BTreeMap<Key, bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With the reason.
    Allow(&'static str),
    Ask(Question),
    /// With the message for the caller, and the mark that the pod must get first.
    Hold(String, Option<Box<Guarded>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Pod,
    Peers,
    Node,
    Replicator(Key),
    Claim(Key),
}

/// `node` gives a Node from the cache, with its outlook.
pub fn judge<'a>(
    case: &Case,
    policy: &Policy,
    node: impl Fn(&str) -> (Option<&'a NodeView>, Outlook),
    now: Timestamp,
) -> Verdict {
    let Case { eviction, .. } = case;
    let needs_no_pod = [
        (eviction.is_lifeboats, "it is Lifeboat's own"),
        // A dry run that is refused would be repeated for ever, since it leads to no replacement.
        (eviction.is_dry_run, "it is a dry run"),
        (eviction.grace == Some(0), "the caller wants the pod gone at once"),
        (!case.has_leader, "no leader could replace the pod"),
        (case.is_paused, "Lifeboat is paused"),
    ];
    if let Some(why) = first(needs_no_pod) {
        return Verdict::Allow(why);
    }
    let (node_name, pod) = match &case.pod {
        None => return Verdict::Ask(Question::Pod),
        Some(Some((on, pod))) if eviction.uid.as_ref().is_none_or(|uid| *uid == pod.uid) => (on, pod),
        Some(_) => return Verdict::Allow("the pod is gone"),
    };
    let (Some(own_node), Outlook::Stays | Outlook::MayBeDrained) = node(node_name) else {
        return Verdict::Allow("its node is dead, or goes too soon to wait");
    };
    let is_hopeless = |budget: &BudgetView| budget.desired_healthy > budget.expected;
    if let Some(why) = first([
        (!pod.ready || pod.termination.is_some(), "the pod does not serve"),
        (is_exempt(pod, own_node, policy), "the pod or its node is exempt"),
        (case.budgets.len() > 1 || case.budgets.iter().any(is_hopeless), "no replacement would open its budgets"),
    ]) {
        return Verdict::Allow(why);
    }
    let is_new = pod.guarded.is_none();
    let (by, grace) = (text::line(&eviction.user, 256), eviction.grace.filter(|grace| *grace > 0));
    let mark = pod.guarded.clone().unwrap_or(Guarded { since: now, by, grace, ..Guarded::default() });
    let until = mark.times_out_at(policy.guard_timeout(&own_node.labels), now);
    if mark.gave_up_at.is_some() || now >= until {
        return Verdict::Allow("the guard has given up on the pod");
    }
    let why = match is_new && pod.detached_at.is_none() {
        true => need(case, pod, node_name, |name| node(name).1),
        false => Ok("its replacement is not in service yet".to_owned()),
    };
    why.map_or_else(
        |verdict| verdict,
        |why| {
            let message = format!(
                "Lifeboat is replacing pod {}/{} first, because {why}. It evicts the pod itself once the replacement \
                 is Ready, and lets evictions through from {} if that takes longer",
                pod.namespace,
                pod.name,
                to_second(until)
            );
            Verdict::Hold(message, is_new.then(|| Box::new(mark)))
        },
    )
}

/// Why the pod has to be replaced first, or else what to answer. The cheapest reads come first.
fn need(case: &Case, pod: &PodView, own_node: &str, outlook: impl Fn(&str) -> Outlook) -> Result<String, Verdict> {
    const HAS_PEER: Verdict = Verdict::Allow("another pod of its workload stays Ready");
    let ask = Verdict::Ask;
    let key = pod.replicator().ok_or(Verdict::Allow("its workload cannot start a replacement first"))?;
    // A budget that is shut only for the moment opens again by itself, and the API server makes the caller wait for it.
    let strict = case.budgets.iter().find(|budget| budget.never_opens());
    let stays_elsewhere = |name: &String| name != own_node && outlook(name) == Outlook::Stays;
    if strict.is_none() {
        let peers = case.peers.as_ref().ok_or(ask(Question::Peers))?;
        let may_stay_here = peers.contains(own_node) && outlook(own_node) == Outlook::Stays;
        if peers.iter().any(stays_elsewhere)
            || (may_stay_here && case.fresh_outlook.ok_or(ask(Question::Node))? == Outlook::Stays)
        {
            return Err(HAS_PEER);
        }
    }
    let found = case.replicator.as_ref().ok_or(ask(Question::Replicator(key)))?;
    let (view, ready_on) =
        found.as_ref().filter(|it| it.0.replicas > 0).ok_or(Verdict::Allow("its workload is gone"))?;
    if strict.is_none() && ready_on.iter().any(stays_elsewhere) {
        return Err(HAS_PEER);
    }
    let mut single_writer = pod.inline_disk;
    for claim in pod.claim_keys() {
        single_writer |= *case.single_writer.get(&claim).ok_or(ask(Question::Claim(claim.clone())))?;
    }
    match (replacement::obstacle(pod, view, single_writer), strict) {
        (Some(obstacle), _) => Err(Verdict::Allow(obstacle)),
        (None, Some(budget)) => Ok(format!("budget {} has no replica to spare", budget.name)),
        (None, None) => Ok("its workload has no other Ready pod that is staying".to_owned()),
    }
}

fn first<const N: usize>(reasons: [(bool, &'static str); N]) -> Option<&'static str> {
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}
