//! Notes what holds at each moment, and makes the judge's history of it.

use lifeboat_judge::{
    FOREVER, Spans,
    history::{History, NodeState, Observed, Roll, Settings},
};

use super::{Power, World};
use crate::story::{
    Admission, CANCELLED_AT, Event, FAR_OFF, GUARD_TIMEOUT, Order, REPAIR_AFTER, Span, Story, THE_END, WINDOWS,
    WorkloadSpec, is_troubled,
};

impl World<'_> {
    /// It must be called after everything that changes the world.
    pub fn note_state(&mut self) {
        let now = self.now;
        for host in self.hosts.iter_mut().filter(|host| host.node.exists || host.heartbeat > super::LONG_AGO) {
            if !host.is_heard(now) {
                host.truth.silent.set(host.heartbeat, true);
            }
            let (node, truth) = (&host.node, &mut host.truth);
            truth.hibernating.set(now, host.power == Power::Hibernating);
            truth.not_ready.set(now, !node.exists || node.is_ready != Some(true));
            truth.misread.set(now, host.wrong_answer.is_some());
            truth.drained_by_lifeboat.set(now, node.exists && node.is_cordoned && node.marks.is_some());
        }
        for pod in self.pods.iter_mut().filter(|pod| pod.truth.gone_at.is_none_or(|at| at == now)) {
            let is_running = pod.truth.runs.last().is_some_and(|run| run.end.is_none() && run.told_at.is_none());
            let is_awake = pod.object.host.is_some_and(|host| self.hosts[host].power == Power::On);
            pod.truth.ready.set(now, pod.object.is_ready());
            pod.truth.serving.set(now, pod.object.is_ready() && is_running && is_awake);
            pod.truth.withdrawn.set(now, pod.object.is_active() && pod.object.withdrawn_at.is_some());
            pod.truth.detached.set(now, pod.object.exists && pod.object.detached_at.is_some());
        }
        let spare_quota = self.quota_left().map(|left| left.saturating_sub(self.cpus_still_to_be_made()));
        let is_quota_spoken_for = |cpus: usize| spare_quota.is_some_and(|spare| spare < cpus);
        for (index, spec) in self.story.workloads.iter().enumerate() {
            let (is_shut, is_full) =
                (self.spare_pods(index).is_some_and(|spare| spare < 1), is_quota_spoken_for(spec.cpus));
            let is_below_floor = self.spare_pods(index).is_some_and(|spare| spare < 0);
            let truth = &mut self.controllers[index].truth;
            truth.below_floor.set(now, is_below_floor);
            truth.budget_shut.set(now, is_shut);
            truth.quota_full.set(now, is_full);
            truth.evictions_hang.set(now, spec.admission == Admission::HangsOnEvictions && is_troubled(now));
            truth.updates_hang.set(now, spec.admission == Admission::HangsOnUpdates && is_troubled(now));
            truth.updates_refused.set(now, spec.admission == Admission::Refuses && is_troubled(now));
        }
    }

    /// Those of the pods that workloads want, and have not been able to make yet.
    fn cpus_still_to_be_made(&self) -> usize {
        let of = |(index, spec): (usize, &WorkloadSpec)| {
            let made = self
                .objects()
                .filter(|pod| pod.workload == index && pod.is_active() && pod.detached_at.is_none())
                .count();
            self.controllers[index].replicas.saturating_sub(made) * spec.cpus
        };
        self.story.workloads.iter().enumerate().map(of).sum()
    }

    /// Notes the obstacles that the controllers, the scheduler and the kubelets have met in this second.
    pub(super) fn note_obstacles(&mut self) {
        for controller in &mut self.controllers {
            let (met, truth) = (std::mem::take(&mut controller.obstacles), &mut controller.truth);
            for (obstacle, _) in &met {
                if truth.obstacles.iter().all(|(known, _)| known != obstacle) {
                    truth.obstacles.push((*obstacle, Spans::default()));
                }
            }
            for (obstacle, spans) in &mut truth.obstacles {
                spans.set(self.now, met.iter().any(|(it, _)| it == obstacle));
            }
            truth.blocked_by_detached_pod.set(self.now, met.iter().any(|(_, is_detached_pod)| *is_detached_pod));
        }
    }

    /// All of the history but what Lifeboat did and met.
    pub fn history(&self) -> History {
        let story = self.story;
        let node = |(index, host): (usize, &super::Host)| {
            let node = &host.node;
            let flags = [
                ("note", node.marks.is_some()),
                ("exclusion", node.is_excluded_from_balancers),
                ("conditions", !node.news.conditions.is_empty()),
                ("note of its pods", node.news.pods_told.is_some()),
            ];
            let at_end = NodeState {
                is_cordoned: node.is_cordoned,
                is_cordoned_by_others: host.is_cordoned_by_others,
                marks: node.taints.iter().map(|taint| taint.key.clone()).chain(names(flags)).collect(),
                has_placeholders: self.placeholders.contains(&index),
            };
            lifeboat_judge::history::Node { at_end, ..host.truth.clone() }
        };
        let pod = |(index, pod): (usize, &super::Pod)| {
            let flags = [
                ("detachment", pod.object.detached_at.is_some()),
                ("notice", pod.object.told.is_some()),
                ("withdrawal", pod.object.withdrawn_at.is_some()),
                ("holder", self.holders.contains_key(&index)),
                ("guard", pod.object.guarded.as_ref().is_some_and(|mark| mark.gave_up_at.is_none())),
            ];
            lifeboat_judge::history::Pod { marks: names(flags).collect(), ..pod.truth.clone() }
        };
        History {
            span: Span::new(0, self.now),
            observed: Observed {
                power: true,
                heartbeats: true,
                alerts: true,
                serving: true,
                final_state: self.now >= THE_END,
            },
            settings: Settings {
                guard_timeout: GUARD_TIMEOUT,
                replaces_first: !story.never_replaces_first,
                replace_timeout: story.replace_timeout,
                repair_after: story.repair.map(|_| REPAIR_AFTER),
                ..Settings::default()
            },
            nodes: self.hosts.iter().enumerate().map(node).collect(),
            workloads: self.controllers.iter().map(|controller| controller.truth.clone()).collect(),
            pods: self.pods.iter().enumerate().map(pod).collect(),
            hooks: self.hooks.iter().map(|hook| hook.truth).collect(),
            pauses: self.pauses.clone(),
            roll: roll(story),
            ..History::default()
        }
    }
}

fn names<const N: usize>(flags: [(&str, bool); N]) -> impl Iterator<Item = String> {
    flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned())
}

fn roll(story: &Story) -> Option<Roll> {
    let planned = &story.planned;
    let first = |matches: fn(&Event) -> bool| story.events.iter().filter(|it| matches(&it.2)).map(|it| it.0).min();
    let ordered_at = first(|it| matches!(it, Event::Planned(Order::Drain) | Event::Maintenance { begins: FAR_OFF }))?;
    let reloaded_at = first(|it| *it == Event::Planned(Order::Reload)).unwrap_or(FOREVER);
    let under_windows = Span::new(0, if planned.has_window { reloaded_at } else { 0 });
    Some(Roll {
        nodes: planned.nodes.iter().copied().filter(|node| story.has_only_planned_work(*node)).collect(),
        limit: planned.limit,
        reboots: !planned.reboots.is_empty(),
        is_alone: (0..story.nodes.len()).all(|node| story.has_only_planned_work(node)),
        span: Span::new(ordered_at, CANCELLED_AT),
        outside_windows: Spans::from(under_windows).without(&WINDOWS.into_iter().collect()),
    })
}
