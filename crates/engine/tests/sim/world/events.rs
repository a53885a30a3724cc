//! Makes a story's events happen, and notes those that are a reason to move pods.

use lifeboat_judge::{
    FOREVER,
    history::{Actor, Notice, NoticeKind, Pause},
};

use super::{DeletionKind, Instance, NodeObject, Power, World, cloud, drainers, kubelet};
use crate::story::{Event, Order, Reboot, SECOND, Span, Time};

pub const SPOT_NOTICE: Time = 120 * SECOND;

impl World<'_> {
    /// Does all of an event but its effect on Lifeboat's own objects, such as its records.
    pub fn happen(&mut self, host: usize, event: Event) {
        self.log(format_args!("node-{host}: {event:?}"));
        self.note_notice(host, event);
        let now = self.now;
        match event {
            Event::SpotWarning { .. }
            | Event::ShutdownMessage
            | Event::Maintenance { .. }
            | Event::NetworkMaintenance { .. }
            | Event::UndatedWarning
            | Event::UndatedMaintenance
            | Event::RebalanceRecommendation => cloud::send(self, host, event),
            Event::MaintenanceIsListed { begins } => self.hosts[host].listed_maintenance = Some(begins),
            Event::GkeMarks { taint, label } => {
                self.change_node(host, |node| (node.has_gkes_taint, node.has_gkes_label) = (taint, label));
            }
            Event::Ails(ailment) => self.change_node(host, |node| node.ailment = Some(ailment)),
            Event::Heals => {
                self.end_notices(host, |kind| kind == NoticeKind::Guess);
                self.change_node(host, |node| node.ailment = None);
            }
            Event::MaintenanceWithdrawn => {
                self.end_notices(host, |kind| kind == NoticeKind::Maintenance);
                cloud::send(self, host, event);
            }
            Event::ScaleIn | Event::AnotherClustersScaleIn | Event::NamedHook(_) | Event::WarmPoolLaunch => {
                cloud::begin_hook(self, host, event);
                cloud::send(self, host, event);
            }
            Event::Redelivery => {
                for message in self.queue.iter_mut().filter(|message| message.host == host) {
                    message.visible_at = Some(now);
                }
            }
            Event::ManualDrain { .. }
            | Event::RecordsDeleted
            | Event::ManualDrainDeleted
            | Event::LeaderIsKilled
            | Event::Fence => {}
            Event::Planned(Order::Drain | Order::Reload) => {}
            Event::Planned(Order::Pause { all, until }) => {
                self.pauses.push(Pause { span: Span::new(now, until.unwrap_or(FOREVER)), is_of_all_work: all });
            }
            Event::Planned(Order::Resume) => {
                for pause in &mut self.pauses {
                    pause.span.to = pause.span.to.min(now);
                }
            }
            Event::SomeoneDeletesItsPods => {
                for pod in self.pods_where(|pod| pod.is_on(host)) {
                    self.delete(pod, DeletionKind::Plain, Actor::Person);
                }
            }
            Event::SomeoneDrains { retries } => drainers::drain(self, host, retries),
            Event::SomeoneElseIsWarned => drainers::drain(self, host, true),
            Event::SomeoneUncordons => {
                self.end_notices(host, |kind| kind == NoticeKind::OtherDrainer);
                drainers::uncordon(self, host);
            }
            Event::SomeoneReportsADrain(is_so) => {
                self.change_node(host, |node| node.has_others_drain_condition = is_so)
            }
            Event::AutoscalerRemoves => drainers::begin_removal(self, host),
            Event::Descheduler { limit } => drainers::deschedule(self, host, limit),
            Event::SomeoneEvicts { workload } => {
                let pods = self.pods_where(|pod| pod.workload == workload);
                for host in pods.iter().filter_map(|pod| self.pods[*pod].object.host).collect::<Vec<_>>() {
                    self.add_notice(host, NoticeKind::SomeEvictions, None);
                }
                drainers::evict_all(self, pods, false);
            }
            Event::Scale { workload, replicas } => self.controllers[workload].replicas = replicas,
            Event::Orphan { workload } => self.controllers[workload].is_orphaned = true,
            Event::Delete { workload } => {
                self.controllers[workload].is_orphaned = true;
                self.controllers[workload].replicas = 0;
            }
            Event::OpenBudget { workload } => self.controllers[workload].min_available = Some(0),
            Event::BindBlindly { workload, pods } => self.controllers[workload].blind_bindings = (host, pods),
            Event::Prune => {
                let detached = self.pods_where(|pod| pod.detached_at.is_some());
                for pod in detached.into_iter().filter(|pod| !self.holders.contains_key(pod)).collect::<Vec<_>>() {
                    self.delete(pod, DeletionKind::Plain, Actor::Pruner);
                }
            }
            Event::HoldersDeleted => {
                for pod in std::mem::take(&mut self.holders).into_keys() {
                    if self.pods[pod].object.is_active() {
                        self.change_pod(pod, |pod| pod.detached_at = None);
                    }
                }
            }
            Event::SystemShutsDown if self.hosts[host].is_heard(now) => kubelet::begin_shutdown(self, host),
            Event::SystemShutsDown => {}
            Event::Stop => cloud::cut_power(self, host, Power::Stopped),
            Event::Destroy => cloud::cut_power(self, host, Power::Destroyed),
            Event::Hibernate => {
                self.hosts[host].power = Power::Hibernating;
                self.hosts[host].kubelet_from = None;
            }
            Event::Start => cloud::start(self, host),
            Event::Reboot(_) if self.objects().any(|pod| pod.is_on(host)) => {}
            Event::Reboot(reboot) => cloud::reboot(self, host, reboot),
            Event::SystemRestarts => cloud::reboot(self, host, Reboot { takes: Some(2 * SECOND), cuts_power: false }),
            Event::RuntimeFails => kubelet::fail_runtime(self, host),
            Event::RuntimeRecovers => self.hosts[host].is_runtime_down = false,
            Event::LeaseIsDeleted => self.hosts[host].has_lease = false,
            Event::SuccessorRegisters => cloud::register_successor(self, host),
            Event::StaleNodeAppears { of } => self.change_node(host, |node| {
                let (uid, instance) = (node.uid.clone(), Instance::OfHost(of));
                *node =
                    NodeObject { exists: true, uid, created: now, ready_since: now, instance, ..NodeObject::default() };
            }),
            Event::KubeletHangs => self.hosts[host].kubelet_from = None,
            Event::KubeletRecovers if self.hosts[host].power == Power::On => {
                self.hosts[host].kubelet_from.get_or_insert(now);
            }
            Event::KubeletRecovers => {}
            Event::NodeIsDeleted => {
                self.hosts[host].kubelet_from = Some(now + 20 * SECOND);
                self.change_node(host, |node| node.exists = false);
            }
            Event::WitnessSays(answer) => self.hosts[host].wrong_answer = answer,
        }
    }

    fn note_notice(&mut self, host: usize, event: Event) {
        let planned = &self.story.planned;
        let (kind, deadline) = match event {
            Event::SpotWarning { .. } => (NoticeKind::Interruption, event.deadline(self.now)),
            Event::SomeoneElseIsWarned => (NoticeKind::InterruptionUnknownToLifeboat, Some(self.now + SPOT_NOTICE)),
            Event::ShutdownMessage
            | Event::NetworkMaintenance { .. }
            | Event::UndatedWarning
            | Event::UndatedMaintenance
            | Event::RebalanceRecommendation
            | Event::GkeMarks { taint: true, .. }
            | Event::GkeMarks { label: true, .. }
            | Event::Ails(_) => (NoticeKind::Guess, None),
            Event::Maintenance { begins } | Event::MaintenanceIsListed { begins } => {
                (NoticeKind::Maintenance, Some(begins))
            }
            Event::ScaleIn | Event::NamedHook("lifeboat") => (NoticeKind::ScaleIn, None),
            Event::SystemShutsDown => (NoticeKind::SystemShutdown, Some(self.now + kubelet::SHUTDOWN_GRACE)),
            // A roll's window applies to every manual drain, and its limit to every drain of its nodes.
            Event::ManualDrain { deadline }
                if planned.is_roll && (planned.has_window || planned.nodes.contains(&host)) =>
            {
                (NoticeKind::Roll, deadline)
            }
            Event::ManualDrain { deadline } => (NoticeKind::Manual, deadline),
            Event::Planned(Order::Drain) => (NoticeKind::Roll, None),
            Event::SomeoneDrains { .. } | Event::AutoscalerRemoves => (NoticeKind::OtherDrainer, None),
            Event::Descheduler { .. } => (NoticeKind::SomeEvictions, None),
            _ => return,
        };
        self.add_notice(host, kind, deadline);
    }

    fn add_notice(&mut self, host: usize, kind: NoticeKind, deadline: Option<Time>) {
        self.hosts[host].truth.notices.push(Notice { kind, stands: Span::since(self.now), deadline });
    }

    pub fn end_notices(&mut self, host: usize, ends: impl Fn(NoticeKind) -> bool) {
        for notice in self.hosts[host].truth.notices.iter_mut().filter(|notice| ends(notice.kind)) {
            notice.stands.to = notice.stands.to.min(self.now);
        }
    }
}

impl Event {
    /// The deadline that the cloud states in a message about this event.
    pub fn deadline(self, sent_at: Time) -> Option<Time> {
        match self {
            Self::SpotWarning { hibernates: true } => Some(sent_at),
            Self::SpotWarning { hibernates: false } => Some(sent_at + SPOT_NOTICE),
            Self::Maintenance { begins } => Some(begins),
            _ => None,
        }
    }
}
