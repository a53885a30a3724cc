//! The cloud and the people: they make the story's events happen, and the cloud answers Lifeboat's calls.

use lifeboat_core::{
    hook::{Instance, group_affiliation},
    node::provider_key,
    notice::{self, Cause, Notice, OPERATOR_SOURCE},
    proof::{PowerReport, PowerState},
    receipts,
    time::{SignedDuration, Timestamp, secs},
};
use lifeboat_engine::{Change, Input, Reply, Request};
use lifeboat_provider::{
    HookAction,
    message::{Signal, Target},
};

use crate::{
    planned::FAR_OFF,
    roll::Reboot,
    story::{Event, SECOND, Time, WrongAnswer},
    world::{End, Hook, How, QueuedMessage, Watched, World, stamp, whole},
};

/// From power-on to the kubelet's first heartbeat.
pub const BOOT_TIME: Time = 20 * SECOND;
const HOOK_TIMEOUT: Time = 120 * SECOND;
const FOREIGN_INSTANCE: &str = "i-theirs";

pub fn happen(world: &mut World, host: usize, event: Event) {
    world.log(format_args!("node-{host}: {event:?}"));
    let (now, power) = (world.now, world.hosts[host].power);
    let notice = |cause: Cause| Notice::new(&format!("{cause}/{host}"), cause, "queue", whole(now), "");
    match event {
        Event::SpotWarning { hibernates } => {
            send(
                world,
                host,
                Notice { resumable: hibernates, ..notice(Cause::Interruption) },
                Some(now + 120 * SECOND),
            );
        }
        Event::ShutdownMessage => send(world, host, notice(Cause::Shutdown).probably_by(whole(now)), None),
        Event::Maintenance { begins } => send(world, host, notice(Cause::Maintenance), Some(begins)),
        Event::MaintenanceWithdrawn => {
            send(world, host, Notice { withdrawn: true, ..notice(Cause::Maintenance) }, None)
        }
        Event::ScaleIn => begin_hook(world, host, format!("i-{host}")),
        Event::AnotherClustersScaleIn => begin_hook(world, host, FOREIGN_INSTANCE.to_owned()),
        Event::Redelivery => {
            world.queue.iter_mut().filter(|it| it.host == host).for_each(|it| it.visible_at = Some(now))
        }
        Event::ManualDrain { deadline } => {
            let mut record = world.new_record(&format!("manual-{host}"), &format!("node-{host}"));
            let implied = Notice::new("manual", Cause::Manual, OPERATOR_SOURCE, record.created, "");
            record.implied = Some(Notice { deadline: deadline.map(stamp), ..implied });
            world.put_record(record);
            world.hosts[host].deadlines.extend(deadline);
            world.hosts[host].has_cause = true;
        }
        Event::Planned(order) => crate::planned::give(world, host, order),
        Event::RecordsDeleted => {
            let node = &world.hosts[host].node.name;
            for (_, record) in
                world.records.extract_if(.., |_, record| record.node == *node && !record.labelled_finished)
            {
                world.changes.push(Watched::Cluster(Input::Record(Change::Deleted(Box::new(record.clone())))));
                let receipts = world.hosts[host].node.marks.as_ref().map_or("", |marks| &marks.receipts);
                world.cancelled.extend(record.notices.iter().filter(|it| receipts::cover(receipts, it)).cloned());
                world.deleted_records.push(record);
            }
        }
        Event::SomeoneDeletesItsPods => {
            for pod in world.pods_where(|pod| pod.is_on(host)) {
                world.ask_to_stop(pod, world.pods[pod].view.grace.max(1), None);
            }
        }
        Event::SomeoneDrains { retries } => crate::drainer::begin(world, host, retries),
        Event::SomeoneUncordons => crate::drainer::end(world, host),
        Event::Scale { workload, replicas } => world.replicas[workload] = replicas,
        Event::SystemShutsDown => crate::kubernetes::begin_shutdown(world, host),
        Event::Stop => cut_power(world, host, PowerState::Stopped),
        Event::Destroy => cut_power(world, host, PowerState::Destroyed),
        Event::Hibernate => (world.hosts[host].power, world.hosts[host].kubelet_from) = (PowerState::Frozen, None),
        Event::Start => start(world, host),
        Event::KubeletHangs => (world.hosts[host].kubelet_from, world.hosts[host].has_cause) = (None, true),
        Event::KubeletRecovers => world.hosts[host].kubelet_from = (power == PowerState::On).then_some(now),
        Event::NodeIsDeleted => {
            let host = &mut world.hosts[host];
            (host.is_deleted, host.kubelet_from) = (true, Some(now + 20 * SECOND));
            world.changes.push(Watched::Cluster(Input::Node(Change::Deleted(Box::new(host.node.clone())))));
        }
        Event::WitnessSays(answer) => world.hosts[host].wrong_answer = answer,
    }
}

/// Ends the hooks that have not been renewed in time.
pub fn tick(world: &mut World) {
    let lapsed = world.hooks.iter().filter(|(_, hook)| hook.ended_at.is_none() && world.now >= hook.lapses_at);
    for instance in lapsed.map(|(instance, _)| instance.clone()).collect::<Vec<_>>() {
        world.log(format_args!("the hook of {instance} lapses"));
        end_hook(world, &instance);
    }
}

/// `None` if the request is not one for the cloud.
pub fn answer(world: &mut World, request: &Request) -> Option<Reply> {
    Some(match request {
        Request::ReadPower { subjects, .. } => {
            Reply::PowerReports(subjects.iter().map(|it| observe(world, world.host_named(&it.node))).collect())
        }
        Request::DescribeInstances(ids) => Reply::Instances(ids.iter().map(|id| describe(id)).collect()),
        Request::ReadHookTimeout(_) => {
            Reply::HookTimeout { timeout: secs(HOOK_TIMEOUT / SECOND), ceiling: secs(HOOK_TIMEOUT / 10) }
        }
        Request::RenewHook(hook) | Request::CompleteHook(hook) => {
            let held = world.hooks.get_mut(&hook.instance).expect("a hook of the story");
            if held.ended_at.is_some() {
                return Some(Reply::Hook(HookAction::Over));
            }
            held.lapses_at = world.now + HOOK_TIMEOUT;
            if let Request::CompleteHook(_) = request {
                end_hook(world, &hook.instance);
            }
            Reply::Hook(HookAction::Waiting)
        }
        _ => return None,
    })
}

fn send(world: &mut World, index: usize, mut notice: Notice, deadline: Option<Time>) {
    let host = &mut world.hosts[index];
    (notice.instance_id, notice.deadline) = (host.instance_id.clone(), deadline.map(whole).or(notice.deadline));
    let own = provider_key(host.node.machine.provider_id.as_ref().expect("it has one"));
    let machine = notice.hook.as_ref().map_or(own, |hook| &hook.instance).to_owned();
    host.has_cause |= machine == own;
    host.deadlines.extend(deadline);
    let on_its_clock = |at: Timestamp| at + SignedDuration::from_millis(world.story.cloud_ahead_by);
    (notice.time, notice.deadline) = (on_its_clock(notice.time), notice.deadline.map(on_its_clock));
    let (signal, visible_at) = (Signal::new(Target::Machine(machine), notice), Some(world.now));
    world.queue.push(QueuedMessage { signal, host: index, boot: host.boot, visible_at });
}

fn begin_hook(world: &mut World, host: usize, instance: String) {
    let held = Hook {
        host: (instance != FOREIGN_INSTANCE).then_some(host),
        lapses_at: world.now + HOOK_TIMEOUT,
        ended_at: None,
    };
    world.hooks.insert(instance.clone(), held);
    let notice = Notice::new(&format!("hook/{instance}"), Cause::ScaleIn, "queue", whole(world.now), "");
    let hook = notice::Hook { group: group_of(&instance).into(), name: "terminate".into(), instance, token: None };
    send(world, host, Notice { hook: Some(hook), ..notice }, None);
}

fn end_hook(world: &mut World, instance: &str) {
    let hook = world.hooks.get_mut(instance).expect("a hook of the story");
    hook.ended_at = Some(world.now);
    if let Some(host) = hook.host {
        cut_power(world, host, PowerState::Destroyed);
    }
}

fn cut_power(world: &mut World, index: usize, power: PowerState) {
    let (now, host) = (world.now, &mut world.hosts[index]);
    (host.power, host.power_since, host.kubelet_from, host.has_cause) = (power, now, None, true);
    host.shutdown_began = None;
    for pod in world.pods.iter_mut().filter(|pod| pod.host == Some(index) && pod.alive_since.is_some()) {
        let had = pod.told_at.map_or(0, |told_at| now - told_at);
        (pod.alive_since, pod.end) = (None, Some(End { how: How::WithItsMachine, at: now, had }));
    }
}

/// Without a cut of its power, the cloud sees nothing of it.
pub fn reboot(world: &mut World, index: usize, reboot: Reboot) {
    cut_power(world, index, PowerState::Stopped);
    let (now, host) = (world.now, &mut world.hosts[index]);
    if !reboot.cuts_power {
        host.power = PowerState::On;
        host.boot += 1;
        host.kubelet_from = reboot.takes.map(|takes| now + takes);
    }
}

fn start(world: &mut World, index: usize) {
    let (now, host) = (world.now, &mut world.hosts[index]);
    match host.power {
        PowerState::Destroyed if !world.story.reuses_names => return,
        PowerState::Frozen => host.kubelet_from = Some(now + SECOND),
        _ => {
            let awaits_maintenance = host.deadlines.contains(&FAR_OFF);
            (host.boot, host.kubelet_from, host.has_cause) = (host.boot + 1, Some(now + BOOT_TIME), awaits_maintenance);
        }
    }
    if host.power == PowerState::Destroyed {
        host.instance_id = Some(format!("{index}0{}", host.boot));
    }
    (host.power, host.power_since, host.started_at) = (PowerState::On, now, now);
}

fn observe(world: &World, host: usize) -> PowerReport {
    let (host, reuses_names) = (&world.hosts[host], world.story.reuses_names);
    // Only Compute Engine answers so for a machine that was deleted.
    let absent = PowerReport::absent(if reuses_names { PowerState::Destroyed } else { PowerState::Unknown });
    let state = match (host.wrong_answer, host.power) {
        (Some(WrongAnswer::Absent), _) => return absent,
        (None, PowerState::Destroyed) if reuses_names => return absent,
        (Some(WrongAnswer::Off), _) => PowerState::Stopped,
        (None, power) => power,
    };
    PowerReport {
        state,
        instance_id: host.instance_id.clone(),
        started_at: Some(whole(host.started_at + world.story.cloud_ahead_by)),
        ..PowerReport::default()
    }
}

/// Both clusters use the default tag, so only the group tells their instances apart.
fn describe(id: &str) -> Instance {
    let mut instance = Instance::default();
    (instance.has_managed_tag, instance.affiliations) = (true, [group_affiliation(group_of(id))].into());
    instance
}

fn group_of(instance: &str) -> &'static str {
    if instance == FOREIGN_INSTANCE { "theirs" } else { "ours" }
}
