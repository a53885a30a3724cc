//! The cloud's messages to Lifeboat, and its answers to Lifeboat's calls.

use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    hook::{Instance, group_affiliation},
    model::{
        notice::{self, Cause, Notice, STATUS_SOURCE},
        provider_id::provider_key,
    },
    proof::{PowerReport, PowerState},
    util::time::secs,
};
use lifeboat_engine::{ProviderRequest, Reply};
use lifeboat_judge::history::Action;
use lifeboat_provider::{
    HookAction, Subject,
    message::{self, Signal, Target},
};

use super::{
    objects::{host_named, provider_id, whole},
    trace::Trace,
};
use crate::{
    story::{Event, SECOND, Story, WrongAnswer},
    world::{
        self, Power, World,
        cloud::{self, Message},
    },
};

/// No renewal holds a machine for longer.
const HOOK_CEILING: i64 = 12_000;

/// The message as a provider would have decoded it.
pub fn decoded(story: &Story, message: &Message) -> message::Message {
    let signal = signal(story, message);
    match signal.notice.hook.clone().filter(|_| message.event == Event::WarmPoolLaunch) {
        Some(hook) => message::Message::Launch { hook, time: signal.notice.time, joins_cluster: false },
        None => message::Message::Signals(vec![signal]),
    }
}

/// Its times are on the cloud's clock.
pub fn signal(story: &Story, message: &Message) -> Signal {
    let (host, on_its_clock) = (message.host, |at| whole(at + story.cloud_ahead_by));
    let time = on_its_clock(message.sent_at);
    let of = |cause: Cause| Notice::new(&format!("{cause}/{host}"), cause, "queue", time, "");
    let mut notice = match message.event {
        Event::SpotWarning { hibernates } => Notice { resumable: hibernates, ..of(Cause::Interruption) },
        Event::ShutdownMessage => of(Cause::Shutdown).probably_by(time),
        Event::Maintenance { .. } | Event::UndatedMaintenance => of(Cause::Maintenance),
        Event::NetworkMaintenance { begins } => of(Cause::Maintenance).probably_by(on_its_clock(begins)),
        Event::UndatedWarning => of(Cause::Interruption).probably_by(on_its_clock(message.sent_at + 120 * SECOND)),
        Event::RebalanceRecommendation => of(Cause::Rebalance),
        Event::MaintenanceWithdrawn => Notice { withdrawn: true, ..of(Cause::Maintenance) },
        Event::ScaleIn | Event::AnotherClustersScaleIn | Event::NamedHook(_) | Event::WarmPoolLaunch => {
            let (instance, name) = cloud::hook_of_event(host, message.event);
            let id = format!("hook/{}", if matches!(message.event, Event::NamedHook(_)) { name } else { &instance });
            let hook = notice::Hook { group: group_of(&instance).into(), name: name.into(), instance, token: None };
            Notice { id, hook: Some(hook), ..of(Cause::ScaleIn) }
        }
        other => panic!("the cloud sends no message about {other:?}"),
    };
    notice.instance_id.clone_from(&message.instance_id);
    notice.deadline = message.event.deadline(message.sent_at).map(on_its_clock).or(notice.deadline);
    let own = provider_key(&provider_id(story, host)).to_owned();
    Signal::new(Target::Machine(notice.hook.as_ref().map_or(own, |hook| hook.instance.clone())), notice)
}

pub fn answer(world: &mut World, trace: &mut Trace, request: &ProviderRequest) -> Reply {
    match request {
        ProviderRequest::ReadPower { subjects, .. } => {
            Reply::PowerReports(subjects.iter().map(|it| read_power(world, it)).collect())
        }
        ProviderRequest::CutPower { subject, .. } => {
            let node = host_named(&subject.node);
            trace.wrote(world.now, Action::PowerOff { node });
            if matches!(world.hosts[node].power, Power::On | Power::Hibernating) {
                cloud::cut_power(world, node, Power::Stopped);
            }
            Reply::Done
        }
        ProviderRequest::RestorePower { subject, .. } => {
            cloud::start(world, host_named(&subject.node));
            Reply::Done
        }
        ProviderRequest::DescribeInstances(ids) => {
            Reply::Instances(ids.iter().map(|id| describe(world.story, id)).collect())
        }
        ProviderRequest::ReadHookTimeout(_) => {
            Reply::HookTimeout { timeout: secs(cloud::hook_timeout(world.story) / SECOND), ceiling: secs(HOOK_CEILING) }
        }
        ProviderRequest::RenewHook(named) | ProviderRequest::CompleteHook(named) => {
            let hook = hook_of(world, named);
            if world.hooks[hook].truth.ended_at.is_some() {
                return Reply::Hook(HookAction::Over);
            }
            if let ProviderRequest::CompleteHook(_) = request {
                trace.wrote(world.now, Action::CompleteHook { hook });
                cloud::end_hook(world, hook);
            } else {
                trace.wrote(world.now, Action::RenewHook { hook });
                world.hooks[hook].lapses_at = world.now + cloud::hook_timeout(world.story);
            }
            Reply::Hook(HookAction::Waiting)
        }
        ProviderRequest::ReadStatuses => {
            Reply::Statuses((0..world.hosts.len()).filter_map(|host| status(world, host)).collect())
        }
    }
}

pub fn hook_of(world: &World, hook: &notice::Hook) -> usize {
    world.hooks.iter().position(|it| it.instance == hook.instance && it.name == hook.name).expect("a hook of the story")
}

/// The machine's key and its status, if there is anything to say of it.
fn status(world: &World, host: usize) -> Option<(String, MachineStatus)> {
    let begins = whole(world.hosts[host].listed_maintenance? + world.story.cloud_ahead_by);
    let notice = Notice::new(&format!("listed/{host}"), Cause::Maintenance, STATUS_SOURCE, begins, "").by(begins);
    let key = provider_key(&provider_id(world.story, host)).to_owned();
    Some((key, MachineStatus { maintenance: vec![notice], ..MachineStatus::default() }))
}

fn read_power(world: &World, subject: &Subject) -> PowerReport {
    let named = host_named(&subject.node);
    let index = match world.hosts[named].node.instance {
        world::Instance::OfHost(other) => other,
        world::Instance::Successor if subject.provider_id == Some(provider_id(world.story, named)) => {
            return PowerReport { state: PowerState::Destroyed, ..PowerReport::default() };
        }
        world::Instance::Own | world::Instance::Successor => named,
    };
    let (host, reuses_names, spot) = (&world.hosts[index], world.story.reuses_names, world.story.nodes[index].is_spot);
    // Only Compute Engine answers so for a machine that was deleted.
    let absent = PowerReport::absent(if reuses_names { PowerState::Destroyed } else { PowerState::Unknown });
    let state = match (host.wrong_answer, host.power) {
        (Some(WrongAnswer::Absent), _) => return absent,
        (None, Power::Destroyed) if reuses_names => return absent,
        (Some(WrongAnswer::Off), _) | (None, Power::Stopped) => PowerState::Stopped,
        (None, Power::On) => PowerState::On,
        (None, Power::Hibernating) if spot => PowerState::Stopped,
        (None, Power::Hibernating) => PowerState::Frozen,
        (Some(WrongAnswer::Destroyed), _) | (None, Power::Destroyed) => PowerState::Destroyed,
    };
    let started_at = Some(whole(host.started_at + world.story.cloud_ahead_by));
    let (instance_id, may_be_frozen) = (host.instance_id.clone(), spot && state == PowerState::Stopped);
    PowerReport { state, instance_id, started_at, spot, may_be_frozen, ..PowerReport::default() }
}

/// Both clusters use the default tag, so only the group tells their instances apart.
fn describe(story: &Story, id: &str) -> Instance {
    let affiliations = [group_affiliation(group_of(id))].into();
    Instance { has_managed_tag: !story.lacks_managed_tag, affiliations, ..Instance::default() }
}

fn group_of(instance: &str) -> &'static str {
    if instance.contains("theirs") { "theirs" } else { "ours" }
}
