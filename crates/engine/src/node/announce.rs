//! Works out what to tell people about a drain, from how its status changes.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_core::{
    model::{
        pause::Author,
        pod_entry::{Outcome, PodAction, PodEntry},
        reason::Code,
        status::{Ending, Phase, ProofRecord, Status, Witness},
        workload::Owner,
    },
    plan::{Decision, Need, Plan, Replacement},
    schedule::DRAIN_SLOT,
    util::time::{Timestamp, to_second},
};

use crate::{
    effects::{Effects, part::Part},
    io::announcement::{About, Announcement, EventReason as Reason, Occasion, Severity},
};

pub struct Announcer {
    node: String,
    node_uid: Option<String>,
    record: String,
    dry_run: bool,
    /// A resumed drain does not repeat what an earlier leader said.
    has_told_of_start: bool,
    told_proof: Option<ProofRecord>,
    evicted_one: bool,
    last_summary: Option<String>,
    /// These are not taken over from an earlier leader, which may have gone before it could tell anyone.
    asked_for_fence: bool,
    notified_of_block: bool,
    warned_of_block: bool,
    /// The deadline with which people were told that the drain waits.
    scheduled_for: Option<Option<Timestamp>>,
    /// By UID, with whether the metrics have counted the pod.
    stuck: BTreeMap<String, bool>,
    /// The UIDs of the pods that are not replaced first for a reason that their owners know of.
    never_replaced: BTreeSet<String>,
    pub fenced_by: Option<Author>,
}

impl Announcer {
    pub fn new(node: &str, node_uid: Option<String>, record: &str, status: &Status, dry_run: bool) -> Self {
        Self {
            node: node.to_owned(),
            node_uid,
            record: record.to_owned(),
            dry_run,
            has_told_of_start: status.started_at.is_some(),
            told_proof: status.proof.clone(),
            evicted_one: status.started_at.is_some(),
            last_summary: matches!(status.phase, Some(Phase::Drained | Phase::Stuck)).then(|| status.summary()),
            asked_for_fence: false,
            notified_of_block: false,
            warned_of_block: false,
            stuck: status.pods_with(Outcome::Stuck).map(|pod| (pod.uid.clone(), !awaits_proof(pod))).collect(),
            scheduled_for: (status.phase == Some(Phase::Pending)).then_some(status.deadline),
            never_replaced: BTreeSet::new(),
            fenced_by: None,
        }
    }

    /// Announces the drain's start, and proof that the machine is off. Both wait while it `awaits_pods`, since the end of a
    /// node that has none is nothing to warn of.
    pub fn began(&mut self, status: &Status, plan: &Plan, what: &str, awaits_pods: bool, effects: &mut Effects) {
        if awaits_pods || self.dry_run {
            return;
        }
        let is_only_cordoned = status.ending.is_none() && !plan.agenda.needs.contains(&Need::Pods);
        let severity = if status.pods.is_empty() && !is_only_cordoned { Severity::Normal } else { Severity::Warning };
        let has_started = status.started_at.is_some();
        if !std::mem::replace(&mut self.has_told_of_start, has_started) && has_started {
            let (cause, deadline) = cause_and_deadline(status, plan, what);
            let anyway = status.turn.as_ref().and_then(|turn| turn.started_anyway.as_ref());
            let anyway = anyway.map(|why| format!("; {why}")).unwrap_or_default();
            self.say(
                severity,
                Reason::DrainStarted,
                &format!("{cause}; {deadline}{anyway}; record {}", self.record),
                effects,
            );
            if severity == Severity::Warning {
                self.milestone(
                    Occasion::Started,
                    format!("Draining {}. {cause}; {deadline}{anyway}", self.node),
                    status,
                    effects,
                );
            }
        }
        if let Some(proof) = status.proof.as_ref().filter(|_| self.told_proof != status.proof) {
            self.told_proof = Some(proof.clone());
            let fenced = self.fenced_by.as_ref().filter(|_| proof.witness == Witness::Operator);
            let fenced = fenced.map(|author| format!("; fenced {author}")).unwrap_or_default();
            // The machine of a node that has been drained is meant to go.
            let (severity, then) = match status.pods.iter().any(|pod| pod.gone_at.is_none_or(|at| at >= proof.at)) {
                true => (Severity::Warning, "freeing its pods"),
                false => (Severity::Normal, "it has no pods left"),
            };
            self.say(severity, Reason::ProvenOff, &format!("{proof}{fenced}; {then}"), effects);
        }
    }

    /// Announces what changed from `before` to `status`. `what` describes the leading notice.
    pub fn progressed(&mut self, before: &Status, status: &Status, plan: &Plan, what: &str, effects: &mut Effects) {
        let (cause, deadline) = cause_and_deadline(status, plan, what);
        // A drain that has gone back to waiting can be held by something else when it begins again.
        if status.started_at.is_none() {
            (self.asked_for_fence, self.notified_of_block, self.warned_of_block) = (false, false, false);
        }
        // A node that gets its turn at once has not waited.
        let is_undecided = (plan.turn.request.is_some() && !plan.turn.is_queued) || plan.turn.current.is_some();
        if plan.hold.is_none() {
            self.scheduled_for = None;
        } else if !is_undecided && self.scheduled_for.replace(status.deadline) != Some(status.deadline) {
            self.say(
                Severity::Normal,
                Reason::DrainScheduled,
                &format!("{cause}; {deadline}; {}", status.message),
                effects,
            );
        }
        if before.refused_fence != status.refused_fence {
            let by = self.fenced_by.as_ref().map(|author| format!(" {author}")).unwrap_or_default();
            let message = format!("the fence{by} is refused: the cloud or the fence device reads the machine as on");
            self.say(Severity::Warning, Reason::FenceRefused, &message, effects);
        }
        if plan.power.stays_off && before.ending.is_none() {
            self.say(Severity::Warning, Reason::LeftOff, &status.message, effects);
        }
        self.name_stuck_pods(status, plan, effects);
        self.name_finishing_pods(before, status, effects);
        if let (None, Some(drained), Some(started), Some(cause)) =
            (before.drained_at, status.drained_at, status.started_at, status.cause)
        {
            effects.announce(Announcement::Drained(cause, drained.duration_since(started)));
        }
        match status.ending {
            Some(Ending::ReportOnly) => self.say(Severity::Normal, Reason::NoticeReported, &cause, effects),
            Some(Ending::DryRun) => {
                self.say(
                    Severity::Normal,
                    Reason::DryRun,
                    &format!("{cause}; {deadline}; {}", status.message),
                    effects,
                );
            }
            Some(Ending::GivenUp) => self.gave_up(status, effects),
            Some(ending) if ending.phase() == Phase::Cancelled => self.cancelled(before, status, effects),
            Some(_) if status.started_at.is_some() => self.finished(status, effects),
            None if matches!(status.phase, Some(Phase::Drained | Phase::Stuck)) => self.finished(status, effects),
            _ => {}
        }
    }

    /// Each leader tells of it once. A wait for a turn or a pause is meant to be, so that does not count.
    pub fn tell_if_blocked(&mut self, status: &Status, part: &Part, effects: &mut Effects) {
        if status.needs_a_fence() && !std::mem::replace(&mut self.asked_for_fence, true) {
            self.say(Severity::Warning, Reason::NeedsFence, &status.message, effects);
            let text = format!("{} needs a fence. {}", self.node, status.message);
            self.milestone(Occasion::NeedsFence, text, status, effects);
        }
        let Some((blocked, due)) = status.held_pod().zip(status.held_too_long_at()) else { return };
        if effects.now.wall < due {
            return effects.wake_at_wall(part, due);
        }
        // Under a near deadline, the wait ends by itself. That of a lifecycle hook can be two days away.
        if status.deadline.is_some_and(|at| at.duration_since(effects.now.wall) <= DRAIN_SLOT) {
            return;
        }
        if !std::mem::replace(&mut self.warned_of_block, true) {
            let (what, node) = (&blocked.message, &self.node);
            let message = format!("{what}. Mend that, or end the drain with: lifeboat cancel {node}");
            self.say(Severity::Warning, Reason::DrainBlocked, &message, effects);
        }
        if !std::mem::replace(&mut self.notified_of_block, true) {
            let text = format!("The drain of {} is blocked. {}", self.node, blocked.message);
            self.milestone(Occasion::Blocked, text, status, effects);
        }
    }

    pub fn cancelled(&self, before: &Status, status: &Status, effects: &mut Effects) {
        if before.phase.is_some() {
            self.say(Severity::Normal, Reason::DrainCancelled, &status.message, effects);
        }
        if before.started_at.is_some() && !status.pods.is_empty() {
            self.milestone(
                Occasion::Finished,
                format!("Cancelled the drain of {}: {}", self.node, status.message),
                status,
                effects,
            );
        }
    }

    fn gave_up(&self, status: &Status, effects: &mut Effects) {
        effects.announce(Announcement::GaveUp);
        let message = format!("{}. Mend that, and drain {} again", status.message, self.node);
        self.say(Severity::Warning, Reason::DrainGivenUp, &message, effects);
        self.milestone(Occasion::Finished, format!("Gave up the drain of {}: {message}", self.node), status, effects);
    }

    pub fn powering_off(&self, status: &Status, effects: &mut Effects) {
        effects.announce(Announcement::Repair);
        self.say(Severity::Warning, Reason::PoweringOff, "repair: powering the machine off", effects);
        self.milestone(Occasion::Repair, format!("Repairing {}: powering its machine off", self.node), status, effects);
    }

    pub fn powering_on(&self, effects: &mut Effects) {
        self.say(
            Severity::Normal,
            Reason::PoweringOn,
            "repair: its pods are freed; starting the machine again",
            effects,
        );
    }

    pub fn note_obstacles(&mut self, plan: &Plan) {
        for pod in &plan.pods {
            if matches!(pod.replacement, Replacement::Impossible(obstacle, _) if obstacle.is_expected()) {
                self.never_replaced.insert(pod.uid.clone());
            }
        }
    }

    pub fn acted(&mut self, status: &Status, uid: &str, action: PodAction, effects: &mut Effects) {
        let Some(pod) = status.pods.iter().find(|pod| pod.uid == uid) else { return };
        if action != PodAction::Detached && !std::mem::replace(&mut self.evicted_one, true) {
            effects.announce(Announcement::FirstEviction(
                effects.now.wall.duration_since(status.started_at.unwrap_or_default()),
            ));
        }
        let node = &self.node;
        if let Some(why) = &pod.not_replaced_because
            && matches!(action, PodAction::Evicted | PodAction::Overridden)
        {
            let severity = if self.never_replaced.remove(uid) { Severity::Normal } else { Severity::Warning };
            let message = format!("node {node} is being drained; this pod was not replaced first, because {why}");
            effects.event(About::pod(pod), severity, Reason::NotReplacedFirst, &message);
        }
        match action {
            PodAction::Detached => {
                let message = format!("node {node} is being drained; this pod serves until its replacement is Ready");
                effects.event(About::pod(pod), Severity::Normal, Reason::ReplacingFirst, &message);
            }
            PodAction::Overridden => {
                effects.announce(Announcement::BudgetOverridden);
                let why = pod.blocked_by.as_ref().map_or("its eviction did not go through".to_owned(), |by| {
                    format!("{by} kept it from being evicted")
                });
                let grace = pod.grace_given.unwrap_or_default();
                let message = format!(
                    "node {node} is about to go, and {why}. Lifeboat deleted the pod, so that it has {grace} s to stop first"
                );
                effects.event(About::pod(pod), Severity::Warning, Reason::BudgetOverridden, &message);
            }
            PodAction::Evicted | PodAction::Deleted | PodAction::ForceDeleted | PodAction::AlreadyTerminating => {}
        }
    }

    pub fn departed(&self, pod: &PodEntry, workload: Option<&Owner>, effects: &mut Effects) {
        self.tell_outcome(pod, self.stuck.get(&pod.uid) != Some(&true), effects);
        if pod.outcome == Some(Outcome::Overran) {
            let message = format!("pod {} on node {}: {}", pod.name, self.node, pod.reason);
            let owner =
                workload.cloned().map(|workload| About::Workload { namespace: pod.namespace.clone(), workload });
            for about in [About::pod(pod)].into_iter().chain(owner) {
                effects.event(about, Severity::Warning, Reason::GraceOverrun, &message);
            }
        }
    }

    fn tell_outcome(&self, pod: &PodEntry, is_counted: bool, effects: &mut Effects) {
        effects.announce(Announcement::PodOutcome { node: self.node.clone(), pod: Box::new(pod.clone()), is_counted });
    }

    fn name_finishing_pods(&self, before: &Status, status: &Status, effects: &mut Effects) {
        let may_finish = |pod: &&PodEntry| pod.code() == Some(Code::MayFinish) && !self.dry_run;
        let known: BTreeSet<_> = before.pods.iter().filter(may_finish).map(|pod| &pod.uid).collect();
        for pod in status.pods.iter().filter(may_finish).filter(|pod| !known.contains(&pod.uid)) {
            let message = format!("node {} is being drained; this pod is {}", self.node, pod.reason);
            effects.news_event(About::pod(pod), Reason::FinishingFirst, &message);
        }
    }

    fn name_stuck_pods(&mut self, status: &Status, plan: &Plan, effects: &mut Effects) {
        for pod in status.pods_with(Outcome::Stuck) {
            if self.stuck.contains_key(&pod.uid) {
                continue;
            }
            // A pod that waits for proof is counted when it is freed.
            self.stuck.insert(pod.uid.clone(), !awaits_proof(pod));
            self.tell_outcome(pod, !awaits_proof(pod), effects);
            // Pods that wait for proof share the Node's NeedsFence Event.
            if plan.pods.iter().any(|it| it.uid == pod.uid && matches!(it.decision, Decision::Stuck(_))) {
                let message = format!("cannot be removed from node {}: {}", self.node, pod.reason);
                effects.event(About::pod(pod), Severity::Warning, Reason::PodStuck, &message);
            }
        }
    }

    fn finished(&mut self, status: &Status, effects: &mut Effects) {
        let summary = status.summary();
        if self.last_summary.replace(summary.clone()).as_ref() == Some(&summary) {
            return;
        }
        let is_clean = status.pods.iter().all(|pod| pod.outcome == Some(Outcome::Stopped));
        let mut message = status.ending.map_or(summary.clone(), |ending| format!("{summary}; {ending}"));
        let was_fenced = status.proof.as_ref().is_some_and(|proof| proof.witness == Witness::Operator);
        message.extend(self.fenced_by.as_ref().filter(|_| was_fenced).map(|author| format!("; fenced {author}")));
        self.say(if is_clean { Severity::Normal } else { Severity::Warning }, Reason::DrainFinished, &message, effects);
        if !status.pods.is_empty() {
            self.milestone(Occasion::Finished, format!("Drained {}. {message}", self.node), status, effects);
        }
    }

    fn say(&self, severity: Severity, reason: Reason, message: &str, effects: &mut Effects) {
        effects.tell((&self.node, self.node_uid.as_ref()), Some(&self.record), severity, reason, message);
    }

    fn milestone(&self, occasion: Occasion, text: String, status: &Status, effects: &mut Effects) {
        if !self.dry_run {
            let (node, record, status) = (self.node.clone(), self.record.clone(), Box::new(status.clone()));
            effects.announce(Announcement::Milestone { occasion, node, record, text, status });
        }
    }
}

fn cause_and_deadline(status: &Status, plan: &Plan, what: &str) -> (String, String) {
    let cause = status.cause.map(|cause| format!("{cause}: {what}")).unwrap_or_default();
    let deadline = match status.deadline {
        Some(at) => format!("deadline {}", to_second(at)),
        None if plan.active.as_ref().is_some_and(|drain| drain.awaits_hook) => {
            "the limit of its lifecycle hook is being read".to_owned()
        }
        None => "no deadline".to_owned(),
    };
    (cause, deadline)
}

fn awaits_proof(pod: &PodEntry) -> bool {
    matches!(pod.code(), Some(Code::NoProof | Code::KubeletSilent))
}
