//! `lifeboat status`: what is going on now. It reads only Leases and open records, so a cluster's size does not slow it.

mod screen;

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use kube::{ResourceExt, core::DeserializeGuard};
use lifeboat_api::{NodeDrain, names};
use lifeboat_cluster::{kube::Kube, objects::Lease, store::leases};
use lifeboat_core::{
    model::{notice::Cause, pause::Pause, pod_entry::PodEntry, reason::Code, status::Phase},
    util::time::Timestamp,
};
use lifeboat_engine::{FinishingPod, Roll, SilentNode};
use serde::Serialize;
use serde_json::json;

use super::{controller, held_lease};
use crate::{
    cli::{Format, StatusArgs},
    terminal::{Exit, plain, say, say_json, wrap},
};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const SOURCES: [&str; 3] = ["sqs", "pubsub", "ec2-status"];

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    leader: Option<Replica>,
    standby: Option<Replica>,
    dry_run: bool,
    sources: Vec<Provider>,
    expects_agents: bool,
    witnesses: Vec<Provider>,
    /// The nodes whose witness is distrusted.
    distrusted: Vec<String>,
    /// The first of the nodes that send no heartbeats and that nothing has proven off, and how many there are.
    silent: Vec<SilentNode>,
    silent_count: usize,
    policy_problem: Option<String>,
    webhook_problem: Option<String>,
    pause: Option<Pause>,
    brake: Option<String>,
    /// The waits of planned work that only a person can end, each with what to do.
    stalls: Vec<String>,
    rolls: Vec<Roll>,
    /// The first of the pods whose evictions the guard holds so that they can finish their work, and how many there are.
    finishing: Vec<FinishingPod>,
    finishing_count: usize,
    /// Those that need a person come first.
    drains: Vec<DrainRow>,
    /// The nearest deadline comes first, as it does when turns are given.
    queue: Vec<DrainRow>,
    ahead: Vec<DrainRow>,
}

#[derive(PartialEq, Serialize)]
struct Replica {
    name: String,
    node: Option<String>,
    version: String,
}

#[derive(PartialEq, Serialize)]
struct Provider {
    name: String,
    problem: Option<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct DrainRow {
    node: String,
    record: String,
    cause: Option<Cause>,
    phase: Option<Phase>,
    deadline: Option<Timestamp>,
    pods_left: Option<i32>,
    message: String,
    /// The pods that have not been asked to stop, or cannot go, each with its reason.
    waiting: Vec<WaitingPod>,
    needs_a_person: bool,
}

#[derive(PartialEq, Serialize)]
struct WaitingPod {
    pod: String,
    reason: String,
}

pub async fn status(kube: &Kube, args: StatusArgs) -> anyhow::Result<Exit> {
    let (overview, format) = (Overview::read(kube).await?, args.output.output);
    let exit = Exit::unless(overview.needs_a_person());
    match format {
        _ if args.watch => return Ok(watch(kube, overview, format).await),
        Format::Json => say_json(&json!(overview)),
        Format::Text => say(screen::draw(&overview, Kube::now())),
    }
    Ok(exit)
}

/// A terminal is drawn afresh each time, and anything else gets each change. It ends when its reader has gone.
async fn watch(kube: &Kube, first: Overview, format: Format) -> Exit {
    let is_redrawn = format == Format::Text && std::io::stdout().is_terminal();
    let (mut shown, mut latest) = (None, Ok::<_, String>(first));
    loop {
        let page = match (&latest, format) {
            (Ok(overview), Format::Json) => json!(overview).to_string(),
            (Ok(overview), Format::Text) => screen::draw(overview, Kube::now()) + "\n",
            (Err(error), Format::Json) => json!({"error": error}).to_string(),
            (Err(error), Format::Text) => wrap(0, &format!("Trying again: {}", plain(error))),
        };
        let clear = if is_redrawn { CLEAR_SCREEN } else { "" };
        if (is_redrawn || shown.as_ref() != Some(&latest)) && writeln!(anstream::stdout(), "{clear}{page}").is_err() {
            return Exit::Fine;
        }
        shown = Some(latest);
        tokio::time::sleep(WATCH_EVERY).await;
        latest = Overview::read(kube).await.map_err(|error| format!("{error:#}"));
    }
}

impl Overview {
    async fn read(kube: &Kube) -> anyhow::Result<Self> {
        let open = |listed: DeserializeGuard<NodeDrain>| listed.0.ok().filter(NodeDrain::is_open);
        let records =
            async { kube.list_quickly(&kube.all(), super::open_records(), open).await.map_err(super::about_records) };
        let (mut overview, mut records) = tokio::try_join!(Self::of_the_controller(kube), records)?;
        records.sort_by_key(|record| (record.created(), record.name_any()));
        let mut nodes = std::collections::HashSet::new();
        // A node's open records share one status.
        let is_shown = |it: &NodeDrain| it.spec.dry_run == overview.dry_run && nodes.insert(it.spec.node_name.clone());
        for record in records.into_iter().filter(is_shown).collect::<Vec<_>>() {
            let status = record.status.clone().unwrap_or_default();
            let list = match status.condition("Blocked") {
                Some(blocked) if blocked.reason == "AwaitingTurn" => &mut overview.queue,
                Some(blocked) if blocked.reason == "UnreadableLimit" => &mut overview.queue,
                _ if status.phase == Some(Phase::Pending) && status.cause != Some(Cause::Unreachable) => {
                    &mut overview.ahead
                }
                _ => &mut overview.drains,
            };
            list.push(DrainRow::of(&record, status));
        }
        for list in [&mut overview.drains, &mut overview.queue, &mut overview.ahead] {
            list.sort_by_key(|it| {
                (!it.needs_a_person, it.phase == Some(Phase::Drained), it.deadline.unwrap_or(Timestamp::MAX))
            });
        }
        Ok(overview)
    }

    async fn of_the_controller(kube: &Kube) -> anyhow::Result<Self> {
        let (live, dry) = tokio::try_join!(held_lease(kube, names::LEASE), held_lease(kube, names::DRY_RUN_LEASE))?;
        let dry_run = live.is_none() && dry.is_some();
        let Some(lease) = live.or(dry) else {
            return Ok(Self { pause: controller::pause(kube).await, ..Self::default() });
        };
        let (standby, namespace) = (lease.name_any() + names::STANDBY_SUFFIX, lease.namespace().unwrap_or_default());
        let (standby, pause, notes) = tokio::try_join!(
            held_lease(kube, &standby),
            controller::pause_in(kube, &namespace),
            leases::notes(kube, &lease)
        )?;
        let provider =
            |(name, problem): (String, String)| Provider { name, problem: Some(problem).filter(|it| !it.is_empty()) };
        let providers = lease.report().providers.into_iter().map(provider);
        let (sources, witnesses) = providers.partition(|it| SOURCES.contains(&&*it.name));
        Ok(Self {
            leader: Some(Replica::of(&lease)),
            standby: standby.filter(|it| it.holder() != lease.holder()).as_ref().map(Replica::of),
            dry_run,
            sources,
            expects_agents: lease.report().agent_labels.is_some(),
            witnesses,
            distrusted: notes.distrusted,
            silent: notes.silent,
            silent_count: notes.silent_count.unwrap_or(0),
            policy_problem: lease.report().policy_problem,
            webhook_problem: lease.report().webhook_problem,
            pause,
            brake: notes.brake,
            stalls: notes.stalls,
            rolls: notes.rolls,
            finishing: notes.finishing,
            finishing_count: notes.finishing_count.unwrap_or(0),
            ..Self::default()
        })
    }

    fn needs_a_person(&self) -> bool {
        self.leader.is_none()
            || self.sources.iter().chain(&self.witnesses).any(|provider| provider.problem.is_some())
            || self.policy_problem.is_some()
            || self.webhook_problem.is_some()
            || self.brake.is_some()
            || !self.stalls.is_empty()
            || self.drains.iter().any(|drain| drain.needs_a_person)
    }
}

impl Replica {
    fn of(lease: &Lease) -> Self {
        let report = lease.report();
        Self { name: lease.holder().unwrap_or_default().to_owned(), node: report.node, version: report.version }
    }
}

impl DrainRow {
    fn of(record: &NodeDrain, status: lifeboat_core::model::status::Status) -> Self {
        let waits = |pod: &&PodEntry| pod.gone_at.is_none() && !pod.reason.is_empty();
        let mut waiting: Vec<_> = status.pods.iter().filter(waits).collect();
        // The screen has room for a few, and these only wait for the others.
        waiting.sort_by_key(|pod| pod.code() == Some(Code::AfterOtherPods));
        let waiting = waiting.into_iter().map(|pod| WaitingPod { pod: pod.full_name(), reason: pod.reason.clone() });
        // Under a deadline, a pod's wait ends by itself.
        let is_held = status.deadline.is_none() && status.held_too_long_at().is_some_and(|at| at <= Kube::now());
        let needs_a_person = is_held
            || status.needs_a_fence()
            || status.phase == Some(Phase::Stuck)
            || status.pending_pods.as_ref().is_some_and(|pods| !pods.is_empty());
        Self {
            needs_a_person,
            node: record.spec.node_name.clone(),
            record: record.name_any(),
            cause: status.cause,
            phase: status.phase,
            deadline: status.deadline,
            pods_left: status.pods_left,
            waiting: waiting.collect(),
            message: status.message,
        }
    }
}
