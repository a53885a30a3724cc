//! The questions by which a fault is recognised.

use lifeboat_judge::{
    SECOND, Span, Subject, TOLERANCE, Time,
    history::{Actor, History, NoticeKind, Obstacle, Pod, Workload},
};

use crate::{
    script::Played,
    story::{Event, Placement},
};

/// One finding in its story.
pub(super) struct Case<'a> {
    pub played: &'a Played,
    pub history: &'a History,
    pub subject: Subject,
    pub at: Time,
}

impl Case<'_> {
    pub fn around(&self) -> Span {
        Span::new(self.at - TOLERANCE, self.at + TOLERANCE)
    }

    pub fn just_before(&self) -> Span {
        Span::new(self.at - SECOND, self.at)
    }

    /// The time around the finding in which its workload was short of pods.
    pub fn shortage(&self) -> Span {
        self.workload().and_then(|it| self.history.short_of_pods(it).around(self.at)).unwrap_or(self.around())
    }

    /// When Lifeboat evicted the pod for a cloud's notice, if that was before its last safe moment.
    pub fn evicted_early_at(&self, pod: &Pod) -> Option<Time> {
        use NoticeKind::{Guess, Interruption, Maintenance, ScaleIn};
        let at = pod.stop.filter(|stop| stop.by == Actor::Lifeboat)?.at;
        let has_notice = self.history.nodes[pod.node?].has_notice(&[Interruption, Maintenance, ScaleIn, Guess], at);
        (has_notice && pod.is_running(at - 1) && !self.history.is_out_of_time(pod, at)).then_some(at)
    }

    /// The finding's workload, or those of the pods that waited on its node.
    pub fn waiting_workloads(&self) -> impl Iterator<Item = &Workload> {
        let waits = |pod: &&Pod| pod.node.map(Subject::Node) == Some(self.subject) && pod.unasked().contains(self.at);
        let on_the_node = self.history.pods.iter().filter(waits).map(|pod| pod.workload);
        on_the_node.chain(self.workload()).map(|workload| &self.history.workloads[workload])
    }

    pub fn met_in_shortage(&self, obstacle: Obstacle) -> bool {
        self.workload().is_some_and(|it| self.history.workloads[it].held_up_by(obstacle).overlaps(self.shortage()))
    }

    pub fn pod(&self) -> Option<&Pod> {
        if let Subject::Pod(pod) = self.subject { Some(&self.history.pods[pod]) } else { None }
    }

    /// The pods of its workload, or all pods if it is about the whole cluster.
    pub fn pods_at_stake(&self) -> impl Iterator<Item = &Pod> {
        self.history.pods.iter().filter(|pod| self.workload().is_none_or(|workload| pod.workload == workload))
    }

    pub fn stopped_by(&self) -> Option<Actor> {
        Some(self.pod()?.stop?.by)
    }

    pub fn workload(&self) -> Option<usize> {
        if let Subject::Workload(workload) = self.subject { Some(workload) } else { Some(self.pod()?.workload) }
    }

    /// All the pods of its workload.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.workload().into_iter().flat_map(|workload| self.history.pods_of(workload))
    }

    pub fn placement(&self) -> Option<Placement> {
        Some(self.played.story.workloads[self.workload()?].placement)
    }

    pub fn has_event(&self, matches: impl Fn(Event) -> bool) -> bool {
        self.played.story.events.iter().any(|(at, _, event)| *at <= self.at && matches(*event))
    }

    /// Whether its workload had this obstacle at the time.
    pub fn meets(&self, obstacle: Obstacle) -> bool {
        self.workload().is_some_and(|it| self.history.workloads[it].held_up_by(obstacle).overlaps(self.around()))
    }

    /// Whether its workload would have been down for no longer than in the twin, but for these obstacles.
    pub fn explains_downtime(&self, obstacles: &[Obstacle]) -> bool {
        let Some(workload) = self.workload() else { return false };
        let held_up = obstacles.iter().map(|it| self.history.workloads[workload].held_up_by(*it));
        let rest = held_up.fold(self.history.downtime(workload), |rest, spans| rest.without(&spans));
        rest.total() <= self.played.twin.downtime(workload).total() + TOLERANCE
    }
}
