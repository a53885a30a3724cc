//! The questions about a history that several rules ask.

use crate::{
    history::{Action, End, History, Node, Notice, NoticeKind, Obstacle, Pod, Run, Scope, Workload},
    time::{FOREVER, SECOND, Span, Spans, TOLERANCE, Time},
    verdict::Excuse,
};

/// A heartbeat is overdue this long after the last one.
pub(crate) const OVERDUE_AFTER: Time = 12 * SECOND;

impl History {
    pub fn pods_of(&self, workload: usize) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| pod.workload == workload)
    }

    pub fn pods_on(&self, node: usize) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| pod.node == Some(node))
    }

    /// When the workload had no pod that was Ready and not stopping.
    pub fn downtime(&self, workload: usize) -> Spans {
        Spans::from(self.span).without(&self.pods_of(workload).flat_map(|pod| pod.serving.iter()).collect())
    }

    /// When fewer of the workload's pods served than at the start, or none did.
    pub fn short_of_pods(&self, workload: usize) -> Spans {
        let spans = || self.pods_of(workload).flat_map(|pod| pod.serving.iter());
        let count = |at: Time| spans().filter(|span| span.contains(at)).count();
        let mut changes: Vec<_> = spans().flat_map(|span| [span.from, span.to]).chain([self.span.from]).collect();
        changes.sort_unstable();
        let mut short = Spans::default();
        for at in changes.into_iter().filter(|at| self.span.contains(*at)) {
            short.set(at, count(at) < count(self.span.from).max(1));
        }
        short
    }

    /// How many of the workload's pods the API showed as Ready.
    pub fn ready_count(&self, workload: usize, at: Time) -> usize {
        self.pods_of(workload).filter(|pod| pod.ready.contains(at)).count()
    }

    /// When Lifeboat was kept from dealing with this node, or with this pod on it.
    pub fn hindered(&self, node: Option<usize>, pod: Option<usize>) -> Spans {
        let of_status = self.hindrances.iter().filter(|it| node.is_some_and(|node| it.scope == Scope::Status(node)));
        self.hindered_from_moving(node, pod).iter().chain(of_status.map(|it| it.span)).collect()
    }

    /// The same, without the trouble that only keeps a status from being written.
    pub(crate) fn hindered_from_moving(&self, node: Option<usize>, pod: Option<usize>) -> Spans {
        let applies = |scope| match scope {
            Scope::Status(_) => false,
            Scope::Everything => true,
            Scope::Node(it) => node == Some(it),
            Scope::Workload(it) => pod.is_some_and(|pod| self.pods[pod].workload == it),
            Scope::Pod(it) => pod == Some(it),
        };
        self.hindrances.iter().filter(|it| applies(it.scope)).map(|it| it.span).collect()
    }

    /// Whether Lifeboat, acting `at`, may not yet have known of something that happened `since`.
    pub(crate) fn is_news(&self, since: Time, at: Time, node: Option<usize>, pod: Option<usize>) -> bool {
        Spans::from(Span::new(since, at)).without(&self.hindered(node, pod)).total() <= TOLERANCE
    }

    pub(crate) fn excuse_if_news(&self, since: Time, at: Time, node: usize, pod: Option<usize>) -> Option<Excuse> {
        self.is_news(since, at, Some(node), pod).then_some(Excuse::NewsHadNotArrived)
    }

    pub(crate) fn all_work_paused(&self) -> Spans {
        self.pauses.iter().filter(|pause| pause.is_of_all_work).map(|pause| pause.span).collect()
    }

    /// Each deadline that the node's present boot has had by this time, with when it ceased to stand.
    pub(crate) fn deadlines(&self, index: usize, at: Time) -> Vec<(Time, Time)> {
        let node = &self.nodes[index];
        // A guess becomes a deadline once a second signal confirms it.
        let overdue = |span: &Span| span.from + OVERDUE_AFTER <= at.min(span.to);
        let confirmed_until = node.silent.iter().filter(overdue).map(|span| span.to).max();
        let deadline = |notice: &Notice| match notice.kind {
            NoticeKind::Guess => confirmed_until.map(|until| (notice.stands.from, until.min(notice.stands.to))),
            NoticeKind::InterruptionUnknownToLifeboat => None,
            _ => notice.deadline.map(|deadline| (deadline, notice.stands.to)),
        };
        node.notices_of_boot(at).filter_map(deadline).collect()
    }

    /// The latest time until which a deadline stood that leaves this pod no time to wait, if there was one.
    pub(crate) fn out_of_time_until(&self, pod: &Pod, at: Time) -> Option<Time> {
        let is_near = |deadline: Time| at >= deadline - self.settings.margin - pod.grace - TOLERANCE;
        let deadlines = self.deadlines(pod.node?, at).into_iter();
        deadlines.filter(|(deadline, _)| is_near(*deadline)).map(|(_, until)| until).max()
    }

    pub fn is_out_of_time(&self, pod: &Pod, at: Time) -> bool {
        self.out_of_time_until(pod, at).is_some_and(|until| at < until)
    }

    /// When a pod that has asked to finish first could be left to do so: for that long from the start of each drain.
    pub(crate) fn time_to_finish_first(&self, pod: &Pod) -> Spans {
        let (Some(limit), Some(node)) = (self.workloads[pod.workload].finish_first, pod.node) else {
            return Spans::default();
        };
        let starts =
            self.nodes[node].drained_by_lifeboat.iter().map(|drain| drain.from).chain(pod.refusals.first().copied());
        starts.map(|start| Span::new(start, start + limit)).collect()
    }

    /// When Lifeboat first detached the pod, withdrew it or asked it to stop.
    pub fn first_moved_at(&self, pod: usize) -> Option<Time> {
        self.writes.iter().filter(|write| write.action.moved_pod() == Some(pod)).map(|write| write.at).min()
    }
}

impl Action {
    /// The pod that it detaches, withdraws or asks to stop.
    pub fn moved_pod(&self) -> Option<usize> {
        match *self {
            Self::Evict { pod, .. } | Self::Delete { pod, .. } | Self::Detach { pod } | Self::Withdraw { pod } => {
                Some(pod)
            }
            _ => None,
        }
    }

    /// The pod that it asks to stop, and the grace that it gives.
    pub fn stopped_pod(&self) -> Option<(usize, Time)> {
        match *self {
            Self::Evict { pod, grace } | Self::Delete { pod, grace, .. } => Some((pod, grace)),
            _ => None,
        }
    }
}

impl Node {
    pub(crate) fn boot_began(&self, at: Time) -> Time {
        self.boots.iter().copied().filter(|boot| *boot <= at).max().unwrap_or(-FOREVER)
    }

    /// The notices that had come by this time, and that concern the boot which then ran.
    pub fn notices_of_boot(&self, at: Time) -> impl Iterator<Item = &Notice> {
        let boot = self.boot_began(at);
        let outlasts = move |it: &Notice| it.kind == NoticeKind::Maintenance && it.deadline > Some(boot);
        self.notices.iter().filter(move |it| it.stands.from <= at && (it.stands.from >= boot || outlasts(it)))
    }

    pub fn has_notice(&self, kinds: &[NoticeKind], at: Time) -> bool {
        self.notices_of_boot(at).any(|notice| kinds.contains(&notice.kind) && notice.stands.contains(at))
    }

    /// When its kubelet could not stop a pod.
    pub fn out_of_reach(&self) -> Spans {
        self.silent.iter().chain(self.off.iter()).chain(self.hibernating.iter()).collect()
    }
}

impl Notice {
    /// Whether a drain may still be open for it, though the machine is well.
    pub(crate) fn keeps_drain_open(&self, at: Time) -> bool {
        let is_by_hand = matches!(self.kind, NoticeKind::Manual | NoticeKind::Roll);
        self.stands.contains(at) && (is_by_hand || self.deadline.is_some_and(|deadline| at < deadline))
    }
}

impl Workload {
    pub fn held_up_by(&self, obstacle: Obstacle) -> Spans {
        self.obstacles.iter().filter(|(kind, _)| *kind == obstacle).flat_map(|(_, spans)| spans.iter()).collect()
    }
}

impl Pod {
    /// The last run that had begun by this time.
    pub fn run_at(&self, at: Time) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.started_at <= at)
    }

    pub fn is_running(&self, at: Time) -> bool {
        self.run_at(at).is_some_and(|run| run.end.is_none_or(|(ended, _)| at < ended))
    }

    /// From when it got its node until it left the API, or had finished.
    pub fn on_node(&self) -> Span {
        let finished = self.reported_at.filter(|reported| self.stop.is_none_or(|stop| stop.at > *reported));
        Span::new(self.placed_at.unwrap_or(FOREVER), finished.or(self.gone_at).unwrap_or(FOREVER))
    }

    /// The same, but only until someone asked it to stop.
    pub fn unasked(&self) -> Span {
        let Span { from, to } = self.on_node();
        Span::new(from, self.stop.map_or(to, |stop| stop.at.min(to)))
    }

    /// When it was first asked to stop or lost its processes, unless it never ran or it completed its work.
    pub fn disrupted_at(&self) -> Option<Time> {
        match self.runs.first()?.end {
            Some((_, End::Completed)) => None,
            end => end.map(|(at, _)| at).into_iter().chain(self.stop.map(|stop| stop.at)).min(),
        }
    }
}
