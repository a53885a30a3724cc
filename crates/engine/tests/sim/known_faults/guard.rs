//! The guard gives way, or does too much.

use lifeboat_judge::{
    Rule, Subject,
    history::{Action, Actor, Hindrance, HindranceKind, NoticeKind, Pod, Scope},
};

use super::KnownFault;
use crate::story::Event;

pub(super) static FAULTS: &[KnownFault] = &[
    KnownFault {
        name: "slow or failed review lets the last pod go",
        rules: &[Rule::LastReadyPodTaken],
        is_cause: |case| {
            let Subject::Pod(pod) = case.subject else { return false };
            // While the watch on the Leases lags, the guard takes it that there is no leader.
            let is_blind = |it: &Hindrance| it.kind == HindranceKind::LaggingWatch && it.scope == Scope::Everything;
            let is_cause = |it: &Hindrance| {
                (it.scope == Scope::Review(pod) || is_blind(it)) && it.span.overlaps(case.just_before())
            };
            case.stopped_by() == Some(Actor::Drainer) && case.history.hindrances.iter().any(is_cause)
        },
    },
    KnownFault {
        name: "two replicas vouch for each other",
        rules: &[Rule::LastReadyPodTaken],
        is_cause: |case| {
            let is_evicted_too =
                |pod: &&Pod| pod.stop.is_some_and(|it| it.by == Actor::Drainer && case.around().contains(it.at));
            case.stopped_by() == Some(Actor::Drainer) && case.pods().filter(is_evicted_too).count() > 1
        },
    },
    KnownFault {
        name: "autoscaler buys room twice",
        rules: &[Rule::MoreNodesBought],
        is_cause: |case| case.history.writes.iter().any(|write| matches!(write.action, Action::Detach { .. })),
    },
    KnownFault {
        name: "descheduler tries one pod after another",
        rules: &[Rule::MorePodsMoved, Rule::MoreDowntime],
        is_cause: |case| {
            case.has_event(|it| matches!(it, Event::Descheduler { .. }))
                && case.history.pods.iter().any(|pod| !pod.refusals.is_empty())
        },
    },
    KnownFault {
        name: "guard holds a pod until its machine goes",
        rules: &[Rule::LessTimeToStop],
        is_cause: |case| {
            let is_unheard = |node: usize| {
                case.history.nodes[node].has_notice(&[NoticeKind::InterruptionUnknownToLifeboat], case.at)
            };
            case.pod().is_some_and(|pod| !pod.refusals.is_empty() && pod.node.is_some_and(is_unheard))
        },
    },
];
