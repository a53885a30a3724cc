//! Takes reviews forward, and remembers the little that one review leaves for the next. Each replica has its own.

use std::collections::BTreeMap;

use lifeboat_core::{
    guard::{self, Case, Verdict},
    model::{pod::GuardMark, reads::Answers},
    schedule::Outlook,
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

use super::{
    callers::Callers,
    review::{Review, ReviewStep},
};
use crate::{
    cache::{Cache, CachedNode},
    io::{
        announcement::{About, EventReason, Severity},
        config::EngineConfig,
        request::{PodRef, Request},
    },
};

/// For how long evictions on one node are refused because they cannot be judged.
const DELAYS_AT_MOST: SignedDuration = secs(30);
/// Trouble that comes after this long without any has that time anew.
const TROUBLE_ENDS_AFTER: SignedDuration = secs(60);
/// A replacement that a hold began may have room in the quota for about this long.
const LOANS_LAST: SignedDuration = secs(300);

#[derive(Default)]
pub struct Reviewer {
    /// By node, the first and the last time that a review could not be judged.
    troubles: BTreeMap<String, (Timestamp, Timestamp)>,
    /// By namespace.
    last_held_at: BTreeMap<String, Timestamp>,
    callers: Callers,
}

impl Reviewer {
    pub fn next_step(
        &mut self,
        review: &mut Review,
        cache: &Cache,
        config: &EngineConfig,
        now: Timestamp,
    ) -> ReviewStep {
        let step = self.judge(review, cache, config, now);
        if !matches!(step, ReviewStep::Ask(_)) {
            self.remember(review, &step, cache, config, now);
        }
        step
    }

    fn remember(
        &mut self,
        review: &mut Review,
        step: &ReviewStep,
        cache: &Cache,
        config: &EngineConfig,
        now: Timestamp,
    ) {
        let Some(pod) = review.pod.as_deref() else { return };
        if !pod.replacement_reuses_name() && pod.annotation_problem.is_none() {
            return;
        }
        let is_budget_shut = cache.budgets(&pod.namespace).any(|budget| budget.covers(pod) && budget.allowed == 0);
        let is_refused = matches!(step, ReviewStep::Hold(_) | ReviewStep::Delay(_))
            || (is_budget_shut && pod.termination.is_none() && !cache.outlook(&pod.node, &config.policy, now).stays());
        let is_first_try = self.callers.tried(&review.eviction, pod, is_refused, now);
        if let Some(problem) = pod.annotation_problem.as_deref().filter(|_| is_first_try) {
            let (about, severity, reason) = (About::viewed_pod(pod), Severity::Warning, EventReason::AnnotationIgnored);
            review.warning =
                Some(Box::new(Request::Event { about, severity, reason, message: problem.to_owned(), at: now }));
        }
    }

    fn judge(&mut self, review: &mut Review, cache: &Cache, config: &EngineConfig, now: Timestamp) -> ReviewStep {
        self.last_held_at.retain(|_, at| now < at.plus(LOANS_LAST));
        let case = Case {
            now,
            policy: &config.policy,
            eviction: &review.eviction,
            leader_guards: cache.leader_guards && !config.dry_run,
            is_paused: cache.is_paused(now),
            has_marked_it_passing: review.has_marked_it_passing,
            cannot_be_marked: review.cannot_be_marked,
            may_have_loans: self.last_held_at.contains_key(&review.eviction.namespace),
            refused_uid: self.callers.refused_uid(&review.eviction, now),
            site_of: &|name| cache.site(name, config, now),
            budgets_of: &|pod| cache.budgets(&pod.namespace).filter(|budget| budget.covers(pod)).collect(),
        };
        let answers = Answers::new(&review.answers);
        let verdict = guard::judge(&case, &answers);
        let missing = answers.take_asked().into_keys().find(|read| !review.answers.contains_key(read));
        // A new mark names the pod's version, so it fails if the pod has changed since.
        let can_be_wrong = !matches!(verdict, Verdict::NeedsAnswer | Verdict::Hold { mark: Some(_), .. });
        if can_be_wrong && review.has_old_answers() {
            review.drop_old_answers();
            return self.judge(review, cache, config, now);
        }
        let request = match verdict {
            Verdict::Allow(why) => return ReviewStep::Allow(why),
            Verdict::Gone(message) => return ReviewStep::Gone(message),
            Verdict::NeedsAnswer => missing.map(Request::Read),
            Verdict::Hold { mark: Some(_), .. } if review.cannot_be_marked => {
                return doubt(review, "the cluster refuses the guard's mark on the pod");
            }
            // The leader may only be slow, like the API server, or a standby may be about to take over.
            Verdict::Hold { .. } if !cache.heartbeats.is_live(now) => {
                return self.cannot_judge(review, "no leader is heard", cache, config, now);
            }
            Verdict::MarkAsPassing(mark) => marking(review, mark),
            Verdict::Hold { mark: Some(mark), .. } if !review.is_marked => marking(review, mark),
            Verdict::Hold { refusal, .. } => {
                self.last_held_at.insert(review.eviction.namespace.clone(), now);
                return refusal.map_or(ReviewStep::Promise, ReviewStep::Hold);
            }
        };
        match request.filter(|_| review.may_ask()) {
            Some(request) => ReviewStep::Ask(Box::new(request)),
            None => self.cannot_judge(review, "a request failed, or took too long", cache, config, now),
        }
    }

    /// Slow is not down. Whoever drains a node tries again after a refusal, so for a while that is the safer answer.
    fn cannot_judge(
        &mut self,
        review: &Review,
        why: &'static str,
        cache: &Cache,
        config: &EngineConfig,
        now: Timestamp,
    ) -> ReviewStep {
        self.troubles.retain(|_, (_, last)| now < last.plus(TROUBLE_ENDS_AFTER));
        let is_drained = |name: &&str| {
            let has_time = || cache.site(name, config, now).is_some_and(|site| site.can_wait(&config.policy, now));
            cache.outlook(name, &config.policy, now) != Outlook::Stays && has_time()
        };
        // A pod that could not be read may be on any of the nodes that are being drained.
        let nodes: Vec<_> = match &review.pod {
            Some(pod) => vec![pod.node.as_str()],
            None => cache.nodes().filter_map(CachedNode::live).map(|node| node.name.as_str()).collect(),
        };
        let note = |node: &str| {
            let (first, last) = self.troubles.entry(node.to_owned()).or_insert((now, now));
            *last = now;
            first.plus(DELAYS_AT_MOST)
        };
        match nodes.into_iter().filter(is_drained).map(note).max().filter(|until| now < *until) {
            Some(_) => ReviewStep::Delay(format!(
                "Lifeboat cannot tell yet whether pod {}/{} has to be replaced first, because {why}. Try again. If that \
                 goes on for {DELAYS_AT_MOST:#}, it lets evictions through",
                review.eviction.namespace, review.eviction.name
            )),
            None => doubt(review, why),
        }
    }
}

fn doubt(review: &Review, why: &'static str) -> ReviewStep {
    ReviewStep::Doubt(review.pod.as_deref().map(About::viewed_pod), why)
}

fn marking(review: &Review, mark: GuardMark) -> Option<Request> {
    let pod = review.pod.as_deref()?;
    // The review's own mark has changed the version that it read.
    let version = (!review.has_marked_it_passing).then(|| pod.version.clone());
    Some(Request::SetGuard { pod: PodRef::from(pod), version, mark: Some(mark) })
}
