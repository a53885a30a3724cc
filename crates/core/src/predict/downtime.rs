//! Whether a workload whose Ready pods are all on the nodes that go has a Ready pod throughout.

use std::collections::{HashMap, HashSet};

use super::{Prediction, placement::Room, pods::PodForecast, risk::RiskKind, scenario::Scenario};
use crate::{
    model::{
        pod::{BudgetView, PodView},
        reads::Answers,
        workload::Obstacle,
    },
    plan::Replacement,
    util::{
        text::span,
        time::{SignedDuration, secs},
    },
};

/// From a notice until the replacement has its node.
const LEAD_IN: SignedDuration = secs(5);
/// A pod that took longer than this has more likely been unready at some time since.
const LONGEST_START: SignedDuration = secs(3600);

/// What decides a workload's availability, from the best to the worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Availability {
    Serves,
    Unknown(String),
    /// It is replaced first, and may be down all the same. With the reason and the fix.
    MayHaveAGap(&'static str, &'static str),
    StartsTooSlowly {
        takes: SignedDuration,
        has: SignedDuration,
    },
    HasNoRoom,
    /// With the reason and the fix.
    NotReplacedFirst(&'static str, &'static str),
}

pub(super) fn judge(scenario: &Scenario, rooms: &HashMap<usize, Room>, prediction: &mut Prediction) {
    let (index, mut judged) = (scenario.index, HashSet::new());
    for pod in scenario.leaving.keys().copied() {
        let view = &index.cluster.pods[pod].view;
        let is_service = view.ready && view.service_workload().is_some();
        if !is_service || !judged.insert(index.workload_of[pod]) || scenario.is_served_elsewhere(pod) {
            continue;
        }
        let leaving = index.serving_peers(pod).filter(|(peer, _)| scenario.leaving.contains_key(peer));
        let Some(best) = leaving.clone().map(|(peer, _)| availability(scenario, peer, rooms)).min() else { continue };
        let mut warn = |kind, detail: String, fix| {
            leaving.clone().for_each(|(_, peer)| _ = prediction.warn(&peer.view, kind, detail.clone(), fix));
        };
        let is_single = index.serving_peers(pod).nth(1).is_none();
        let overlaps = scenario.leaving[&pod].as_ref().is_some_and(PodForecast::is_replaced_first);
        if is_single && overlaps && !matches!(best, Availability::NotReplacedFirst(..)) {
            let detail = "its pod is replaced first, so the old and the new one run side by side".to_owned();
            warn(RiskKind::Overlap, detail, "if they must not, annotate the pod lifeboat.sh/replace-first=false");
        }
        match best {
            Availability::Serves => {}
            Availability::Unknown(why) => prediction.doubt(view, why),
            Availability::StartsTooSlowly { takes, has } => {
                let (takes, has) = (span(takes), span(has));
                let detail = format!("a pod takes {takes} to become Ready, and the old one can wait only {has}");
                warn(RiskKind::SlowStart, detail, "make it start faster, or lower its grace period");
                warn(
                    RiskKind::Downtime,
                    "its replacement would be Ready too late".to_owned(),
                    Obstacle::OutOfTime.fix(),
                );
            }
            Availability::MayHaveAGap(why, fix) => warn(RiskKind::MayBeDown, why.to_owned(), fix),
            Availability::HasNoRoom => {
                warn(RiskKind::Downtime, "no node has room for its replacement".to_owned(), Obstacle::OutOfTime.fix());
            }
            Availability::NotReplacedFirst(why, fix) => warn(RiskKind::Downtime, why.to_owned(), fix),
        }
    }
}

impl From<Obstacle> for Availability {
    fn from(obstacle: Obstacle) -> Self {
        Self::NotReplacedFirst(obstacle.describe(), obstacle.fix())
    }
}

fn availability(scenario: &Scenario, pod: usize, rooms: &HashMap<usize, Room>) -> Availability {
    let (index, view) = (scenario.index, &scenario.index.cluster.pods[pod].view);
    let Some(forecast) = &scenario.leaving[&pod] else {
        return Availability::NotReplacedFirst(
            "the policy does not drain its node",
            "give the node a rule whose action is drain",
        );
    };
    if !forecast.is_replaced_first() {
        return availability_without_overlap(scenario, pod, view, forecast);
    }
    let workload = view.replicator().and_then(|key| Answers::new(&index.answers).workload(key).known());
    if workload.is_some_and(|it| it.keeps_apart) && matches!(rooms.get(&pod), Some(Room::None(_))) {
        return Obstacle::InTheWay.into();
    }
    // Later unreadiness only ever makes a start look longer.
    let takes =
        index.serving_peers(pod).filter_map(|(_, peer)| peer.started_in).min().filter(|it| *it <= LONGEST_START);
    let has = forecast.stays_until.map(|until| until.duration_since(forecast.moves_at) - LEAD_IN);
    let with_overlap = match (rooms.get(&pod), takes, has) {
        // With no limit, the old pod serves for as long as its replacement takes, even if that is for ever.
        (_, _, None) => Availability::Serves,
        (Some(Room::None(_)), ..) => Availability::HasNoRoom,
        (_, Some(takes), Some(has)) if takes > has => Availability::StartsTooSlowly { takes, has: has.max(secs(0)) },
        (Some(Room::ByPreemption), ..) => Availability::Unknown(
            "whether a replacement is Ready in time: it must wait for the pods that it preempts to stop".to_owned(),
        ),
        (Some(Room::Unsure(why)), ..) => Availability::Unknown(why.clone()),
        (_, None, _) => Availability::Unknown(
            "whether a replacement is Ready in time: its pods do not show how long they took to start".to_owned(),
        ),
        _ => Availability::Serves,
    };
    let gap = if workload.is_some_and(|it| it.accepts_a_gap) {
        Availability::MayHaveAGap(
            "it is down if a new pod is not Ready within 30 s of starting, as when only the holder of a lock is Ready: its \
             rollout allows every pod to be unavailable, so the old pod is then evicted",
            "if two of its pods can be Ready at once, set maxUnavailable to 0 in its rollout strategy",
        )
    } else if forecast.replacement == Replacement::AwaitsQuota && forecast.stays_until.is_some() {
        Availability::MayHaveAGap(
            "the namespace's quota lacks room for all the replacements at once, so they take turns, and the \
             time may run out before this one's",
            "raise the quota by one pod for each such workload of a node",
        )
    } else {
        Availability::Serves
    };
    with_overlap.max(gap)
}

fn availability_without_overlap(
    scenario: &Scenario,
    pod: usize,
    view: &PodView,
    forecast: &PodForecast,
) -> Availability {
    let (index, answers) = (scenario.index, Answers::new(&scenario.index.answers));
    let is_any_unread = view.claim_keys().any(|key| answers.claim(key).known().is_none())
        || answers.quota_left(view.namespace.clone()).is_failed();
    let is_unread = view.replicator().is_some_and(|key| answers.workload(key).is_failed() || is_any_unread);
    if is_unread && forecast.replacement == Replacement::None {
        return Availability::Unknown(
            "whether it is replaced first: its owner, its claims, the quotas or Lifeboat's rights could not be read"
                .to_owned(),
        );
    }
    let replicas = index.serving_peers(pod).count();
    let mut budgets = index.budgets_of[pod].iter().map(|budget| &index.cluster.budgets[*budget]);
    let keeps_a_pod = |budget: &&BudgetView| usize::try_from(budget.allowed).is_ok_and(|allowed| allowed < replicas);
    // Without a deadline, nothing takes the pod that a turn or a budget keeps.
    let is_kept_by_the_turn = scenario.supposition.takes_turns && replicas > 1;
    let is_one_kept = is_kept_by_the_turn || budgets.clone().any(|it| keeps_a_pod(&it));
    if is_one_kept && !forecast.has_deadline {
        return Availability::Serves;
    }
    if is_kept_by_the_turn {
        let doubt = "whether a replacement is Ready before the deadline takes the last pod";
        return Availability::Unknown(doubt.to_owned());
    }
    if let Some(budget) = budgets.find(|budget| budget.allowed > 0 && keeps_a_pod(budget)) {
        let name = &budget.name;
        return Availability::Unknown(format!(
            "whether a replacement is Ready before budget {name} has to give up the last pod"
        ));
    }
    match forecast.replacement {
        Replacement::Impossible(Obstacle::OutOfTime, _) => Availability::NotReplacedFirst(
            "its grace period leaves no time to replace it first",
            "lower its grace period, or keep it off machines with short notice",
        ),
        Replacement::Impossible(Obstacle::RolloutIsUpdating, _) => Availability::Unknown(
            "whether it stays up: its Rollout is in the middle of an update, and has pods in another ReplicaSet"
                .to_owned(),
        ),
        Replacement::Impossible(obstacle, _) => obstacle.into(),
        _ if view.do_not_disrupt.is_some() => Availability::NotReplacedFirst(
            "an annotation keeps it from being moved until the machine is about to go",
            "remove the annotation, or keep it off nodes that can be taken",
        ),
        _ => Obstacle::OtherOwner.into(),
    }
}
