//! The questions by which a fault is recognised.

use lifeboat_judge::{
    Span, Subject, TOLERANCE, Time,
    history::{Actor, History, NoticeKind, Obstacle, Pod},
};

use crate::script::Played;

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

    pub fn met_in_shortage(&self, obstacle: Obstacle) -> bool {
        self.workload().is_some_and(|it| self.history.workloads[it].held_up_by(obstacle).overlaps(self.shortage()))
    }

    pub fn pod(&self) -> Option<&Pod> {
        if let Subject::Pod(pod) = self.subject { Some(&self.history.pods[pod]) } else { None }
    }

    pub fn workload(&self) -> Option<usize> {
        if let Subject::Workload(workload) = self.subject { Some(workload) } else { Some(self.pod()?.workload) }
    }

    /// All the pods of its workload.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.workload().into_iter().flat_map(|workload| self.history.pods_of(workload))
    }
}
