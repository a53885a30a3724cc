//! Plays one scenario on two control planes, of which one has Lifeboat, and measures what each cluster went through.

use std::{
    fmt,
    time::{Duration, Instant},
};

use lifeboat_testbed::{
    Replica,
    api::{HOLDERS, PODS},
    availability::Availability,
    fleet::{End, PodLife},
    guard::{ENABLED, Guard},
};

use crate::{host, prelude::*};

/// A cluster that has not come to rest in this time is taken never to.
const PATIENCE: Duration = Duration::from_secs(300);
/// Karpenter spares a new node for 20 s, looks for work every 10 s, and checks a decision for 15 s before it acts.
pub const AUTOSCALER_QUIET: Duration = Duration::from_secs(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Without,
    With,
}

/// The measurement of a cluster, from the moment before it is disturbed.
pub struct Trial<'a> {
    bed: &'a Testbed,
    pub began: Instant,
    availability: Availability,
    machines: Vec<String>,
}

pub struct Outcome {
    /// Added up over the Services.
    pub downtime: Duration,
    pub went_down: Vec<String>,
    pub nodes_launched: usize,
    /// How many there are at the end.
    pub nodes: usize,
    /// The new pods that ran.
    pub pods_moved: usize,
    /// The pods that were given less than their grace, or whose machine went while they ran.
    pub cut_short: Vec<String>,
    /// When the last change was, if there was a last one.
    pub at_rest_after: Option<Duration>,
    /// The holders, and the pods and nodes with a mark of Lifeboat's.
    pub left_behind: Vec<String>,
}

/// Returns what the scenario gave without Lifeboat, and with it.
pub async fn compare<T: fmt::Display>(scenario: impl AsyncFn(Side) -> Result<T>) -> Result<(T, T)> {
    let _host = host::share().await?;
    let (without, with) = tokio::join!(scenario(Side::Without), scenario(Side::With));
    let (without, with) = (without.context("without Lifeboat")?, with.context("with Lifeboat")?);
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    println!("=== {test}\n=== without Lifeboat: {without}\n=== with Lifeboat:    {with}");
    Ok((without, with))
}

/// A testbed with no nodes, whose chart has the guard.
pub async fn testbed_for_guard() -> Result<Testbed> {
    Testbed::start(Options { values: ENABLED, ..Options::default() }).await
}

/// One pod behind a Service, which takes 10 s to start.
pub fn single_replica(name: &str, cpus: u32) -> [Value; 2] {
    [deployment(name, 1).needing_cpus(cpus).annotated(START_SECONDS, 10), service(name)]
}

/// Creates the objects, and waits until their pods serve. Only the replacements of those pods take time to start.
pub async fn deploy(bed: &Testbed, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    let objects = Vec::from_iter(objects);
    let wanted = bed.fleet.count(is_serving) + objects.iter().filter(|it| it["kind"] == "Deployment").count();
    bed.apply_all(objects).await?;
    until("the workloads serve", async || {
        bed.fleet.skip_start_times();
        bed.fleet.count(is_serving) >= wanted
    })
    .await
}

fn is_serving(pod: &PodLife) -> bool {
    pod.ready && pod.asked_at.is_none()
}

impl Side {
    /// Starts Lifeboat with its guard and the default policy, on the side that has it.
    pub async fn guard(self, bed: &Testbed) -> Result<Option<(Guard, Replica)>> {
        match self {
            Self::Without => Ok(None),
            Self::With => Guard::start(bed, "{}").await.map(Some),
        }
    }
}

impl<'a> Trial<'a> {
    pub async fn begin(bed: &'a Testbed) -> Result<Self> {
        let services = bed.list("/api/v1/namespaces/default/services").await?;
        let services = services.iter().filter(|service| service["spec"]["selector"].is_object()).count();
        let availability = Availability::watch(bed, services).await?;
        let machines = bed.fleet.lock().machines.keys().cloned().collect();
        Ok(Self { bed, began: Instant::now(), availability, machines })
    }

    pub fn pods_created(&self) -> usize {
        self.bed.fleet.count(|pod| pod.created_at > Some(self.began))
    }

    pub fn pods_moved(&self) -> usize {
        self.bed.fleet.count(|pod| pod.created_at > Some(self.began) && pod.started_at.is_some())
    }

    /// Waits until an autoscaler has removed one of the first nodes, and has no more to do.
    pub async fn end_after_a_node_goes(&self) -> Result<Outcome> {
        until("a node is removed", async || {
            let Ok(nodes) = self.bed.list(NODES).await else { return false };
            let is_gone = |name: &String| nodes.iter().all(|node| node["metadata"]["name"] != **name);
            self.machines.iter().any(is_gone) || self.began.elapsed() > PATIENCE
        })
        .await?;
        self.outcome(self.rest(AUTOSCALER_QUIET).await?).await
    }

    /// Waits until every pod serves, no node is being drained, and nothing has changed for `quiet`. Returns when the last
    /// change was, or nothing if the cluster does not come to rest.
    pub async fn rest(&self, quiet: Duration) -> Result<Option<Duration>> {
        let (mut last, mut changed_at) = (None, Instant::now());
        while changed_at - self.began < PATIENCE {
            let now = self.settled_names().await?;
            if now.is_none() || now != last {
                (last, changed_at) = (now, Instant::now());
            } else if changed_at.elapsed() >= quiet {
                return Ok(Some(changed_at - self.began));
            }
            pause(1.0).await;
        }
        Ok(None)
    }

    /// The names of the nodes and the pods, unless one of them is on its way in or out.
    async fn settled_names(&self) -> Result<Option<Vec<String>>> {
        let (nodes, pods) = (self.bed.list(NODES).await?, self.bed.fleet.history(|pod| pod.gone_at.is_none()));
        let is_staying = |node: &Value| {
            node["metadata"]["deletionTimestamp"].is_null()
                && node["spec"]["unschedulable"] != true
                && items(&node["spec"]["taints"]).is_empty()
        };
        let is_settled = nodes.iter().all(is_staying) && pods.iter().all(is_serving);
        let mut names = Vec::from_iter(nodes.iter().map(name_of).chain(pods.into_iter().map(|pod| pod.name)));
        names.sort();
        Ok(is_settled.then_some(names))
    }

    pub async fn outcome(&self, at_rest_after: Option<Duration>) -> Result<Outcome> {
        self.print_pods();
        let is_cut_short = |pod: &PodLife| {
            pod.end.is_some_and(|(_, end)| end != End::Clean || pod.grace.is_none_or(|grace| grace < pod.own_grace))
        };
        let machines = self.bed.fleet.lock().machines.len();
        Ok(Outcome {
            downtime: self.availability.downtime(),
            went_down: self.availability.went_down(),
            nodes_launched: machines - self.machines.len(),
            nodes: self.bed.list(NODES).await?.len(),
            pods_moved: self.pods_moved(),
            cut_short: self.bed.fleet.history(is_cut_short).into_iter().map(|pod| pod.name).collect(),
            at_rest_after,
            left_behind: self.left_behind().await?,
        })
    }

    async fn left_behind(&self) -> Result<Vec<String>> {
        let mut left = Vec::from_iter(self.bed.list(HOLDERS).await?.iter().map(|it| format!("holder {}", name_of(it))));
        for pod in self.bed.list(PODS).await? {
            let marks = json!(["labels", "annotations", "ownerReferences"].map(|key| &pod["metadata"][key]));
            if ["lifeboat.sh", "do-not-disrupt"].iter().any(|mark| marks.to_string().contains(mark)) {
                left.push(format!("pod {}", name_of(&pod)));
            }
        }
        // Karpenter puts the same exclusion label as Lifeboat on a node that it is deleting.
        let nodes = self.bed.list(NODES).await?;
        for node in nodes.iter().filter(|node| node["metadata"]["deletionTimestamp"].is_null()).map(name_of) {
            if self.bed.is_marked(&node).await {
                left.push(format!("node {node}"));
            }
        }
        Ok(left)
    }

    fn print_pods(&self) {
        let mut pods = self.bed.fleet.history(|_| true);
        pods.sort_by_key(|pod| pod.created_at);
        let second = |at: Option<Instant>| at.map_or("-".into(), |at| (at - self.began).as_secs().to_string());
        println!("--- pods: the seconds at which each was created, asked to stop and gone");
        for pod in pods {
            let [created, asked, gone] = [pod.created_at, pod.asked_at, pod.gone_at].map(second);
            println!("{created:>4} {asked:>4} {gone:>4}  {} on {}", pod.name, pod.node);
        }
    }
}

fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"]).to_owned()
}

impl Outcome {
    /// Lifeboat kept up what went down without it, and that cost nothing.
    pub fn assert_spared_the_downtime_of(&self, without: &Self) {
        assert!(!without.went_down.is_empty(), "the scenario takes nothing down even without Lifeboat");
        assert_eq!(self.went_down, [""; 0], "these went down");
        self.assert_cost_no_more_than(without);
    }

    pub fn assert_cost_no_more_than(&self, without: &Self) {
        assert!(without.at_rest_after.is_some(), "the scenario does not come to rest even without Lifeboat");
        assert!(self.nodes_launched <= without.nodes_launched, "more nodes were launched");
        assert!(self.pods_moved <= without.pods_moved, "more pods were moved");
        self.assert_ended_cleanly();
    }

    pub fn assert_ended_cleanly(&self) {
        assert_eq!(self.cut_short, [""; 0], "these did not have their grace");
        assert!(self.at_rest_after.is_some(), "the cluster did not come to rest");
        assert_eq!(self.left_behind, [""; 0], "these were left behind");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { downtime, nodes_launched, pods_moved, cut_short, left_behind, .. } = self;
        let rest = self.at_rest_after.map_or("not at rest".into(), |after| format!("at rest after {after:.0?}"));
        write!(
            out,
            "down {:.0} s, nodes launched {nodes_launched}, pods moved {pods_moved}, ",
            downtime.as_secs_f64()
        )?;
        write!(out, "pods cut short {}, left behind {}, {rest}", cut_short.len(), left_behind.len())
    }
}
