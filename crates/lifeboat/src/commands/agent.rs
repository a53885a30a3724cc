//! `lifeboat agent`: reads this machine's metadata service, and relays what it announces in the node's AgentReport.
//!
//! It keeps no connection to the API server, and writes nothing there while nothing changes.

use std::time::{Duration, Instant};

use anyhow::bail;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use lifeboat_cluster::{
    kube::{Failure, Kube},
    objects::Node,
    store::agent_reports,
};
use lifeboat_core::{
    detect::relay::{Relay, TopicReading},
    model::{
        agent::{AgentState, Topic},
        node::NodeView,
        provider_id::Cloud,
    },
    util::{
        clock::Offset,
        time::{Shift, Timestamp},
    },
};
use lifeboat_metadata::Metadata;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use crate::{
    cli::{AgentArgs, ClusterArgs},
    process,
    terminal::Exit,
};

/// A notice waits this long at most for a fresh look at the Node.
const LOOK_TIMEOUT: Duration = Duration::from_millis(700);
/// A write that hangs is given up after this long, and sent again on a new connection.
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The longest pause between two tries to relay an event. Anything else can wait for `LONGEST_PAUSE`.
const EVENT_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Just after a reboot, the Node may still name the boot before. For this long, a report with events is looked at again.
const NODE_MAY_LAG: Duration = Duration::from_secs(120);
/// Someone may have deleted or overwritten the report. Each agent adds up to as much again, so that they spread out.
const REREAD_AFTER: Duration = Duration::from_secs(300);

struct Agent {
    /// It makes no request itself. Each write has a connection of its own, which cannot have died while it was idle.
    kube: Kube,
    metadata: Metadata,
    relay: Mutex<Relay>,
    changed: Notify,
    started: (Timestamp, Instant),
}

/// What the agent last knew of the cluster.
struct Known {
    node: NodeView,
    stored: Option<AgentState>,
}

pub async fn run(cluster: &ClusterArgs, args: AgentArgs) -> anyhow::Result<Exit> {
    process::start_logging(&args.log);
    let metadata = Metadata::new(&args.metadata_endpoint, args.preemption_notice)?;
    let (kube, shutdown) = (cluster.connect().await?, process::on_signal()?);
    let Some(found) = shutdown.run_until_cancelled(find_out(&kube, &args)).await else { return Ok(Exit::Fine) };
    let (cloud, mut known) = found?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = args.node_name, %cloud, "started");

    let topics = lifeboat_metadata::topics(cloud);
    let names: Vec<_> = topics.iter().map(|(topic, _)| *topic).collect();
    let relay = Mutex::new(Relay::new(&names, known.stored.as_ref(), &known.node.machine));
    let agent = Agent { kube, metadata, relay, changed: Notify::new(), started: (Kube::now(), Instant::now()) };
    let reading = join_all(topics.into_iter().map(|(topic, every)| agent.keep_reading(topic, every)));
    let working = async { tokio::join!(agent.metadata.switch_on(cloud), reading, agent.keep_relaying(&mut known)) };
    shutdown.run_until_cancelled(working).await;
    if let Err(error) = agent.relay_once(&mut known, true).await {
        tracing::warn!("cannot note that this agent has stopped: {error}");
    }
    Ok(Exit::Fine)
}

/// Waits until the API server answers and the cloud is known. A cloud's controller sets the `providerID` only after the
/// node has registered, and on a machine of no cloud an agent that exited would be started again and again.
async fn find_out(credentials: &Kube, args: &AgentArgs) -> anyhow::Result<(Cloud, Known)> {
    let (mut pause, mut told) = (FIRST_PAUSE, String::new());
    loop {
        let kube = credentials.apart()?;
        let problem = match look(&kube, &args.node_name).await {
            Err(failure) if failure.is_not_found() => bail!("there is no node {:?}", args.node_name),
            Err(failure) => failure.to_string(),
            Ok(node) => match args.cloud.or(node.machine.provider_id.as_deref().and_then(Cloud::of)) {
                Some(cloud) => match agent_reports::stored(&kube, &node).await {
                    Ok(stored) => return Ok((cloud, Known { node, stored })),
                    Err(failure) => failure.to_string(),
                },
                None => format!(
                    "the node's providerID, {:?}, names no machine of AWS, Google Cloud or Azure: if it is one, set --cloud",
                    node.machine.provider_id.unwrap_or_default()
                ),
            },
        };
        drop(kube);
        if std::mem::replace(&mut told, problem) != told {
            tracing::warn!("reading nothing yet, because {told}");
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn look(kube: &Kube, name: &str) -> Result<NodeView, Failure> {
    Ok(kube.read(kube.all::<Node>().get(name)).await?.into_default_view())
}

impl Agent {
    fn now(&self) -> Timestamp {
        self.started.0.plus(self.started.1.elapsed().try_into().unwrap_or_default())
    }

    /// A read that hangs delays no later one.
    async fn keep_reading(&self, topic: Topic, every: Duration) {
        let (mut ticks, mut reads, mut is_failing) = (interval(every), FuturesUnordered::new(), false);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let read = async |asked_at| (asked_at, self.metadata.read(topic).await);
        loop {
            let (asked_at, result) = tokio::select! {
                _ = ticks.tick() => {
                    reads.push(read(self.now()));
                    continue;
                }
                Some(done) = reads.next() => done,
            };
            match (&result, std::mem::replace(&mut is_failing, result.is_err())) {
                (Err(error), false) => tracing::error!(%topic, "cannot read the metadata service: {error}"),
                (Ok(_), true) => tracing::info!(%topic, "the metadata service answers again"),
                _ => {}
            }
            let now = self.now();
            let reading = result.map_err(|error| error.to_string()).map(|(events, date)| {
                let clock_ahead_by = date.map(|date| Offset::of(date.exchange(now)));
                TopicReading { events, clock_ahead_by }
            });
            if self.relay.lock().take(topic, reading, asked_at, now) {
                self.changed.notify_one();
            }
        }
    }

    async fn keep_relaying(&self, known: &mut Known) {
        let (mut retry_in, mut told) = (None, String::new());
        let at_rest = REREAD_AFTER + REREAD_AFTER.mul_f64(f64::from(self.started.0.subsec_nanosecond()).abs() / 1e9);
        loop {
            let names_a_boot = known.stored.as_ref().is_some_and(|stored| stored.machine.is_some());
            let look_again = (names_a_boot && self.started.1.elapsed() < NODE_MAY_LAG).then_some(WRITE_TIMEOUT);
            let pause = retry_in.or(look_again);
            tokio::select! {
                () = self.changed.notified() => {}
                () = async { sleep(pause.unwrap_or(at_rest)).await; self.reread(known).await } => {}
            }
            if !self.relay.lock().has_a_report() {
                continue;
            }
            retry_in = match self.relay_once(known, false).await {
                Ok(()) => None,
                Err(error) => {
                    if std::mem::replace(&mut told, error.to_string()) != told {
                        tracing::error!("cannot write this node's AgentReport: {error}");
                    }
                    let longest = if self.relay.lock().has_events() { EVENT_PAUSE } else { LONGEST_PAUSE };
                    Some(retry_in.map_or(FIRST_PAUSE, |pause: Duration| pause * 2).min(longest))
                }
            };
        }
    }

    async fn reread(&self, known: &mut Known) {
        // After a failed write nothing is known to be stored, and the next write must not wait for a read.
        if known.stored.is_some()
            && let Ok(kube) = self.kube.apart()
            && let Ok(Ok(stored)) = timeout(WRITE_TIMEOUT, agent_reports::stored(&kube, &known.node)).await
        {
            known.stored = stored;
        }
    }

    async fn relay_once(&self, known: &mut Known, is_stopping: bool) -> anyhow::Result<()> {
        let kube = self.kube.apart()?;
        if let Ok(Ok(node)) = timeout(LOOK_TIMEOUT, look(&kube, &known.node.name)).await {
            if !node.machine.is_same_machine(&known.node.machine) {
                bail!("another machine has taken the node's name");
            }
            known.stored = known.stored.take().filter(|_| node.machine.node_uid == known.node.machine.node_uid);
            known.node = node;
        }
        let report = self.relay.lock().report(&known.node.machine, Kube::now().duration_since(self.now()));
        let report = AgentState { stopped: is_stopping, ..report };
        if known.stored.as_ref() != Some(&report) {
            // A write that fails may have been stored all the same.
            known.stored = None;
            let writing = timeout(WRITE_TIMEOUT, agent_reports::store(&kube, &known.node, &report));
            writing.await.map_err(|_| Failure::TimedOut).flatten().map_err(explain)?;
            tracing::info!(events = %serde_json::json!(report.events), "reported");
            known.stored = Some(report);
        }
        Ok(())
    }
}

fn explain(failure: Failure) -> anyhow::Error {
    let missing = "its CRD is not installed: set the chart's agent.enabled, or run `lifeboat crd | kubectl apply -f -`";
    if failure.is_not_found() { anyhow::anyhow!(missing) } else { failure.into() }
}
