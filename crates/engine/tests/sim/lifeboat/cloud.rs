//! The cloud's messages to Lifeboat, and its answers to Lifeboat's calls.

use lifeboat_core::{
    hook::{Instance, group_affiliation},
    model::{
        notice::{self, Cause, Notice},
        provider_id::provider_key,
    },
    proof::{PowerReport, PowerState},
    util::time::secs,
};
use lifeboat_engine::{ProviderRequest, Reply};
use lifeboat_judge::history::Action;
use lifeboat_provider::{
    HookAction,
    message::{Signal, Target},
};

use super::{
    objects::{host_named, provider_id, whole},
    trace::Trace,
};
use crate::{
    story::{Event, SECOND, Story, WrongAnswer},
    world::{
        Power, World,
        cloud::{self, HOOK_TIMEOUT, Message},
    },
};

/// No renewal holds a machine for longer.
const HOOK_CEILING: i64 = 12_000;

/// Its times are on the cloud's clock.
pub fn signal(story: &Story, message: &Message) -> Signal {
    let (host, on_its_clock) = (message.host, |at| whole(at + story.cloud_ahead_by));
    let time = on_its_clock(message.sent_at);
    let of = |cause: Cause| Notice::new(&format!("{cause}/{host}"), cause, "queue", time, "");
    let mut notice = match message.event {
        Event::SpotWarning { hibernates } => Notice { resumable: hibernates, ..of(Cause::Interruption) },
        Event::ShutdownMessage => of(Cause::Shutdown).probably_by(time),
        Event::Maintenance { .. } => of(Cause::Maintenance),
        Event::MaintenanceWithdrawn => Notice { withdrawn: true, ..of(Cause::Maintenance) },
        Event::ScaleIn | Event::AnotherClustersScaleIn => {
            let instance = cloud::hooked_instance(host, message.event);
            let id = format!("hook/{instance}");
            let hook =
                notice::Hook { group: group_of(&instance).into(), name: "terminate".into(), instance, token: None };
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
            Reply::PowerReports(subjects.iter().map(|it| read_power(world, host_named(&it.node))).collect())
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
        ProviderRequest::DescribeInstances(ids) => Reply::Instances(ids.iter().map(|id| describe(id)).collect()),
        ProviderRequest::ReadHookTimeout(_) => {
            Reply::HookTimeout { timeout: secs(HOOK_TIMEOUT / SECOND), ceiling: secs(HOOK_CEILING) }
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
                world.hooks[hook].lapses_at = world.now + HOOK_TIMEOUT;
            }
            Reply::Hook(HookAction::Waiting)
        }
        ProviderRequest::ReadStatuses => panic!("no witness in a story reports status checks"),
    }
}

pub fn hook_of(world: &World, hook: &notice::Hook) -> usize {
    world.hooks.iter().position(|it| it.instance == hook.instance).expect("a hook of the story")
}

fn read_power(world: &World, host: usize) -> PowerReport {
    let (host, reuses_names) = (&world.hosts[host], world.story.reuses_names);
    // Only Compute Engine answers so for a machine that was deleted.
    let absent = PowerReport::absent(if reuses_names { PowerState::Destroyed } else { PowerState::Unknown });
    let state = match (host.wrong_answer, host.power) {
        (Some(WrongAnswer::Absent), _) => return absent,
        (None, Power::Destroyed) if reuses_names => return absent,
        (Some(WrongAnswer::Off), _) | (None, Power::Stopped) => PowerState::Stopped,
        (None, Power::On) => PowerState::On,
        (None, Power::Hibernating) => PowerState::Frozen,
        (None, Power::Destroyed) => PowerState::Destroyed,
    };
    let started_at = Some(whole(host.started_at + world.story.cloud_ahead_by));
    PowerReport { state, instance_id: host.instance_id.clone(), started_at, ..PowerReport::default() }
}

/// Both clusters use the default tag, so only the group tells their instances apart.
fn describe(id: &str) -> Instance {
    Instance { has_managed_tag: true, affiliations: [group_affiliation(group_of(id))].into(), ..Instance::default() }
}

fn group_of(instance: &str) -> &'static str {
    if instance.contains("theirs") { "theirs" } else { "ours" }
}
