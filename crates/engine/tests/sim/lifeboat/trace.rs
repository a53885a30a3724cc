//! Notes what Lifeboat did and what hindered it, for the judge and for the log.

use std::hash::{DefaultHasher, Hash};

use lifeboat_core::{
    model::{reads::Read, status::Ending, workload::WorkloadRef},
    plan::PodStep,
    replace::PodChange,
};
use lifeboat_engine::{
    About, Announcement, EventReason, Gauges, Occasion,
    ProviderRequest::{CompleteHook, CutPower, DescribeInstances, ReadHookTimeout, ReadPower, RenewHook, RestorePower},
    Request, Severity, Watched,
};
use lifeboat_judge::{
    Spans,
    history::{Action, Hindrance, HindranceKind, Message, Scope, Write},
};

use super::{
    cloud::hook_of,
    objects::{host_named, pod_with, workload_named},
    reads::selected_workload,
    records::Records,
};
use crate::{
    story::{Span, Time},
    world::World,
};

#[derive(Default)]
pub struct Trace {
    pub writes: Vec<Write>,
    pub hindrances: Vec<Hindrance>,
    /// There is one for each acknowledgement.
    pub messages: Vec<Message>,
    pub has_leader: Spans,
    /// The last that were announced.
    pub gauges: Gauges,
    /// It takes in every write with its time, as the API server sees it.
    pub hash: DefaultHasher,
}

impl Trace {
    pub fn wrote(&mut self, at: Time, action: Action) {
        self.writes.push(Write { at, action });
    }

    pub fn add_to_hash(&mut self, at: Time, write: &str) {
        (at, write).hash(&mut self.hash);
    }

    pub fn hindered(&mut self, kind: HindranceKind, span: Span, scopes: impl IntoIterator<Item = Scope>) {
        self.hindrances.extend(scopes.into_iter().map(|scope| Hindrance { span, kind, scope }));
    }
}

/// Notes an Event that asks for a person. It counts when it is sent, since Events are best effort.
pub fn note_event(world: &mut World, request: &Request) {
    if let Request::Event { about: About::Node { name, .. }, severity: Severity::Warning, reason, .. } = request
        && *reason != EventReason::DrainStarted
    {
        world.hosts[host_named(name)].truth.warning_events.push(world.now);
    }
}

/// Notes a notification that asks for a person.
pub fn note_announcement(world: &mut World, announcement: &Announcement) {
    let Announcement::Milestone { occasion, node, text, .. } = announcement else { return };
    world.log(format_args!("notification {occasion}: {text}"));
    if matches!(occasion, Occasion::Blocked | Occasion::NeedsFence | Occasion::BrakeEngaged) {
        for host in world.hosts.iter_mut().filter(|host| node.is_empty() || host.truth.name == *node) {
            host.truth.notifications.push(world.now);
        }
    }
}

pub fn name_of(about: &About) -> &str {
    match about {
        About::Node { name, .. } | About::Pod { name, .. } => name,
        About::Workload { workload, .. } => &workload.name,
        About::OwnLease => "the Lease",
    }
}

/// What may have to wait if this request is slow or fails.
pub fn scopes(world: &World, records: &Records, request: &Request) -> Vec<Scope> {
    let node = |name: &str| vec![Scope::Node(host_named(name))];
    let host_of = |name: &str| records.all().find(|record| record.name == name).map(|it| host_named(&it.node));
    match request {
        Request::Step { pod, .. } | Request::GetPod { pod } | Request::SetGuard { pod, .. } => {
            vec![Scope::Pod(pod_with(&pod.uid))]
        }
        Request::HandBack { pod } | Request::Restore { pod } => vec![Scope::Pod(pod_with(&pod.uid))],
        Request::Read(Read::Services(_)) => {
            let is_replicated = |it: &usize| world.story.workloads[*it].is_replicated();
            (0..world.controllers.len()).filter(is_replicated).map(Scope::Workload).collect()
        }
        Request::Read(Read::QuotaLeft(_)) => (0..world.controllers.len()).map(Scope::Workload).collect(),
        Request::Read(Read::Workload(WorkloadRef { name, .. }) | Read::Claim((_, name)) | Read::Pod((_, name)))
        | Request::Read(Read::Job((_, name)))
        | Request::Read(Read::AdmissionOfNewPods((_, name)) | Read::RefusalOfEviction((_, name)))
        | Request::Watch(Watched::Workload(WorkloadRef { name, .. })) => {
            vec![Scope::Workload(workload_named(name))]
        }
        Request::Read(Read::ReadyPods(query)) => vec![Scope::Workload(selected_workload(query))],
        Request::CreateRecord { node: name, .. }
        | Request::Watch(Watched::Node(name))
        | Request::ListDetached { node: Some(name) }
        | Request::Read(Read::WorkloadsOn(name) | Read::Node(name)) => node(name),
        Request::ListLeaving { node: name, .. } | Request::Read(Read::PodsOn(name)) if !name.is_empty() => node(name),
        Request::PatchMarks { to, .. } => node(&to.name),
        Request::LeaveTombstone { digest, .. } => node(&digest.node),
        Request::AddNotice { record, .. } => Vec::from_iter(host_of(&record.name).map(Scope::Node)),
        Request::GetRecord { name } => Vec::from_iter(host_of(name).map(Scope::Node)),
        Request::CreateClosedRecord { digest, .. } => vec![Scope::Status(host_named(&digest.node))],
        Request::WriteStatus { record, .. }
        | Request::WriteWorkloads { record, .. }
        | Request::CloseRecord { record, .. }
        | Request::AmendDigest { record, .. }
        | Request::EndTurn { record, .. } => Vec::from_iter(host_of(&record.name).map(Scope::Status)),
        Request::Provider(ReadPower { subjects, .. }) => subjects.iter().flat_map(|it| node(&it.node)).collect(),
        Request::Provider(CutPower { subject, .. } | RestorePower { subject, .. }) => node(&subject.node),
        Request::Provider(ReadHookTimeout(hook) | RenewHook(hook) | CompleteHook(hook)) => {
            Vec::from_iter(world.hooks[hook_of(world, hook)].truth.node.map(Scope::Node))
        }
        Request::Provider(DescribeInstances(_)) | Request::Read(Read::Attachments(()) | Read::HasBalancers(())) => {
            world.hooks.iter().filter_map(|hook| hook.truth.node).map(Scope::Node).collect()
        }
        Request::Watch(Watched::Guarded) => vec![Scope::Everything],
        // No pod may wait for any other request, such as one for an Event or a placeholder.
        _ => Vec::new(),
    }
}

/// A line for the log, if the request changes something that matters.
pub fn describe(request: &Request) -> Option<String> {
    Some(match request {
        Request::CreateRecord { name, notice, .. } => format!("create {name} for {}", notice.id),
        Request::AddNotice { record, notice } => {
            format!("add {} to {}{}", notice.id, record.name, if notice.withdrawn { ", withdrawn" } else { "" })
        }
        Request::CloseRecord { record, change, .. } if change.to.ending == Some(Ending::GivenUp) => {
            format!("give up {}: {}", record.name, change.to.message)
        }
        Request::CloseRecord { record, change, .. } => format!("close {}: {}", record.name, change.to.message),
        Request::LeaveTombstone { name, .. } => format!("leave the tombstone {name}"),
        Request::PatchMarks { to, .. } => {
            let (name, has_marks, taints) = (&to.name, to.marks.is_some(), to.taints.len());
            format!("mark {name}: own marks {has_marks}, cordon {}, taints {taints}", to.unschedulable)
        }
        Request::Step { pod, step, .. } => {
            let verb = match step {
                PodStep::Evict { .. } => "evict",
                PodStep::Override { .. } => "override",
                PodStep::Delete { .. } => "delete",
                PodStep::Withdraw { .. } => "withdraw",
                PodStep::Change(PodChange::Detach { .. }) => "detach",
                PodStep::Change(PodChange::Renew(_)) => "protect",
                PodStep::Change(PodChange::HandBack(_)) => return Some(format!("hand {} back", pod.name)),
                PodStep::Force { .. } => "force",
            };
            format!("{verb} {} (uid {})", pod.name, pod.uid)
        }
        Request::Restore { pod } => format!("readmit {} to its Services", pod.name),
        Request::TellPod { pod, notice: Some(notice) } => format!("tell {} of {notice:?}", pod.name),
        Request::TellPod { pod, notice: None } => format!("untell {}", pod.name),
        Request::PatchNews { from, to } => {
            let conditions: Vec<_> = to.conditions.iter().filter(|it| it.is_true).map(|it| it.kind).collect();
            format!("publish {conditions:?} on {}, pods told {}", from.name, to.pods_told.is_some())
        }
        Request::EndTurn { record, .. } => format!("end the turn of {}", record.name),
        Request::HandBack { pod } => format!("hand {} back", pod.name),
        Request::SetGuard { pod, .. } => format!("unguard {}", pod.name),
        Request::SetPlaceholders { node, pods, .. } => format!("reserve room for {pods:?} of {node}"),
        Request::Provider(RenewHook(hook)) => format!("renew the hook of {}", hook.instance),
        Request::Provider(CompleteHook(hook)) => format!("complete the hook of {}", hook.instance),
        Request::Provider(CutPower { subject, .. }) => format!("cut the power of {}", subject.node),
        Request::Provider(RestorePower { subject, .. }) => format!("restore the power of {}", subject.node),
        _ => return None,
    })
}
