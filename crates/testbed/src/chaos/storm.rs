//! One round's nodes, what befalls each, and what must come of that.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lifeboat_judge::{
    SECOND, Span, Time,
    history::{Node, Notice, NoticeKind},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::history::{Evidence, Warning, now, time_of};
use crate::{
    Testbed,
    api::{BUDGETS, DEPLOYMENTS, HOLDERS, NODES, PODS, RECORDS, text},
    audit::Write,
    cloud::metadata::Metadata,
    eventually,
    fleet::{Machine, Platform, PodLife, Power},
    guard::LEASE,
    manifests::{START_SECONDS, With, deployment, node_drain, pod, pods, shut_budget, stateful_set},
    notices::{self, from_now},
    pause,
    process::Process,
    until,
};

/// Where the pods move to. Nothing befalls these.
pub const STABLE: [&str; 3] = ["stable-0", "stable-1", "stable-2"];

/// Warned of its end in 30 s, which its budget does not wait for.
const RECLAIMED: &str = "reclaimed";
/// Warned, and its Node is deleted afterwards.
const REMOVED: &str = "removed";
/// Its agent hears the warning, and goes with the machine.
const RELAYED: &str = "relayed";
/// Warned, and stops in mid-drain.
const DIES: &str = "dies";
/// Stops unannounced.
const CRASHES: &str = "crashes";
/// A message says that it is terminated, and it is not.
const UNTRUE: &str = "untrue";
/// In mid-round, a message and the cloud's readings begin to say that it is terminated, as with a wrong `providerID`. It
/// heartbeats throughout. The message may be taken for another machine's, so no drain is owed, but nothing may be forced.
const MISREAD: &str = "misread";
/// The cloud says that it is off. Its kubelet then falls silent, and its pods run on.
const SLANDERED: &str = "slandered";
/// A warning for its earlier boot comes late.
const REBOOTED: &str = "rebooted";
const SCALED_IN: &str = "scaled-in";
/// Its drain is held by a budget for the whole round, and is then cancelled.
const CANCELLED: &str = "cancelled";
/// Drained by hand, one at a time.
const ROLLED: [&str; 2] = ["rolled-a", "rolled-b"];
/// Someone else drains it, past the guard.
const FOREIGN: &str = "foreign";

const ROLES: [&str; 14] = [
    RECLAIMED, REMOVED, RELAYED, DIES, CRASHES, UNTRUE, MISREAD, SLANDERED, REBOOTED, SCALED_IN, CANCELLED, ROLLED[0],
    ROLLED[1], FOREIGN,
];
const REBOOT_TAKES: Time = 3 * SECOND;

/// What differs from round to round, apart from the trouble.
#[derive(Clone, Copy)]
pub struct Twists {
    /// Someone has cordoned the node whose drain will be cancelled.
    pub cordons_first: bool,
    /// The rolled nodes are rebooted and come back. Otherwise they are drained as by `lifeboat drain --retire`.
    pub reboots: bool,
    pub queue_repeats_the_agent: bool,
}

pub struct Storm<'a> {
    bed: &'a Testbed,
    seed: u64,
    clock_error: i64,
    twists: Twists,
    began_at: Time,
    metadata: Metadata,
    agent: Mutex<Option<Process>>,
    /// By node.
    facts: Mutex<BTreeMap<String, Node>>,
    hook_completed_at: Mutex<Option<Time>>,
    /// The warnings that must be stored, each with its message.
    warnings: Mutex<Vec<(Warning, String)>>,
    /// Each is as it last stood, with the time at which that was read.
    deleted_records: Mutex<Vec<(Value, Option<Time>)>>,
}

impl<'a> Storm<'a> {
    /// Makes the nodes and their pods.
    pub async fn gather(bed: &'a Testbed, seed: u64, clock_error: i64, twists: Twists) -> Result<Self> {
        let storm = Self {
            bed,
            seed,
            clock_error,
            twists,
            began_at: now(),
            metadata: Metadata::start(Platform::Ec2).await?,
            agent: Mutex::default(),
            facts: Mutex::default(),
            hook_completed_at: Mutex::default(),
            warnings: Mutex::default(),
            deleted_records: Mutex::default(),
        };
        let nodes = ROLES.map(|role| storm.node(role));
        for (role, node) in ROLES.into_iter().zip(&nodes) {
            let started_at = from_now(if role == REBOOTED { 0 } else { -3600 });
            let misreported_as = (role == SLANDERED).then_some(Power::Stopped);
            bed.fleet.add(node, Machine { started_at, misreported_as, ..Machine::new(Platform::Ec2) }).await?;
            storm.note(role, |facts| facts.misread.set(now(), role == SLANDERED));
        }
        for role in ROLLED {
            let labels = json!({"metadata": {"labels": {"pool": "rolled"}}});
            bed.patch(&format!("{NODES}/{}", storm.node(role)), labels).await?;
        }
        let objects: Vec<_> = ROLES.into_iter().flat_map(|role| workloads(role, &storm.node(role))).collect();
        let count = objects.iter().filter(|object| object["kind"] != "PodDisruptionBudget").count();
        bed.fleet.place(&nodes.each_ref().map(String::as_str), count, objects).await?;
        storm.metadata.clock.set_ahead(clock_error);
        let agent = bed.agent(&storm.node(RELAYED), &storm.metadata, &[]).await?;
        *storm.agent.lock() = Some(agent);
        if twists.cordons_first {
            bed.cordon(&storm.node(CANCELLED), true).await?;
            storm.note(CANCELLED, |facts| facts.at_end.is_cordoned_by_others = true);
        }
        Ok(storm)
    }

    pub async fn begin_the_drain_to_cancel(&self) -> Result<()> {
        self.note_notice(CANCELLED, NoticeKind::Manual, None);
        self.bed.apply(self.drain_by_hand(CANCELLED)).await
    }

    /// Nobody can tell a lie that begins with the silence, so the witness is found out first. By then the leader has
    /// also read when the rebooted machine started.
    pub async fn begin_slow_work(&self) -> Result<()> {
        let bed = self.bed;
        self.witness_is_distrusted(SLANDERED).await?;
        self.note(SLANDERED, |facts| facts.silent.set(now(), true));
        bed.fleet.stop_kubelet(&self.node(SLANDERED));
        for role in ROLLED {
            self.note_notice(role, NoticeKind::Roll, None);
        }
        let retiring = json!({"metadata": {"annotations": {"lifeboat.sh/retire": "true"}}});
        let extra = if self.twists.reboots { json!({}) } else { retiring };
        bed.apply_all(ROLLED.map(|role| self.drain_by_hand(role).with(extra.clone()))).await
    }

    /// Reboots each rolled node once it is drained, for as long as `work` lasts.
    pub async fn rebooting<T>(&self, work: impl Future<Output = T>) -> T {
        let tend = async {
            loop {
                for role in ROLLED.into_iter().filter(|_| self.twists.reboots) {
                    self.go_on_rebooting(role).await;
                }
                pause(0.5).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = tend => never,
        }
    }

    /// A step that fails or is cut short is taken again by the next call.
    async fn go_on_rebooting(&self, role: &str) {
        let (bed, node) = (self.bed, self.node(role));
        let off = self.facts.lock().get(&node).and_then(|facts| facts.off.iter().next());
        let is_drained = |records: Vec<Value>| records.iter().any(|it| it["status"]["phase"] == "Drained");
        match off {
            None if bed.records(&node).await.is_ok_and(is_drained) => {
                // The cloud calls a machine that restarts its operating system on, throughout.
                bed.fleet.stop_kubelet(&node);
                bed.fleet.change(&node, |machine| machine.boot += 1);
                self.note(role, |facts| facts.off.set(now(), true));
            }
            Some(off) if off.contains(now()) && now() >= off.from + REBOOT_TAKES => {
                // Lifeboat may see the node come back before the kubelet has its answer.
                let asked_at = now();
                if bed.fleet.start_kubelet(&node).await.is_ok() {
                    self.note(role, |facts| facts.off.set(asked_at, false));
                }
            }
            _ => {}
        }
    }

    /// This needs no API server.
    pub async fn break_out(&self) -> Result<()> {
        let bed = self.bed;
        pause(0.5).await;
        self.cut_power(CRASHES, Power::Stopped);
        for (role, seconds_left) in [(RECLAIMED, 30), (REMOVED, 120), (DIES, 120)] {
            let (node, issued) = (self.node(role), self.cloud_time(seconds_left - 120));
            let warning = notices::aws("spot-terminate", &bed.fleet.instance_id(&node), issued);
            self.note_notice(role, NoticeKind::Interruption, Some(issued.as_millisecond() + 120 * SECOND));
            let sent = Warning { node, sent_at: now(), acknowledged_at: None };
            (0..2).for_each(|_| bed.aws.send(&warning));
            // One for a machine that is off by the time it is read need not be stored.
            self.warnings.lock().extend((role != DIES).then_some((sent, warning)));
        }
        let instance = |role| bed.fleet.instance_id(&self.node(role));
        let (deadline, issued) = (from_now(120), self.cloud_time(0));
        self.note_notice(RELAYED, NoticeKind::Interruption, Some(deadline.as_millisecond()));
        self.metadata.interrupt(deadline);
        if self.twists.queue_repeats_the_agent {
            bed.aws.send(&notices::aws("spot-terminate", &instance(RELAYED), issued));
        }
        self.note_notice(SCALED_IN, NoticeKind::ScaleIn, None);
        bed.aws.begin_named_hook("asg-terminate-eventbridge", &instance(SCALED_IN), "lifeboat", -self.clock_error);
        bed.fleet.change(&self.node(MISREAD), |machine| machine.misreported_as = Some(Power::Terminated));
        self.note(MISREAD, |facts| facts.misread.set(now(), true));
        for role in [UNTRUE, MISREAD] {
            self.note_notice(role, NoticeKind::Guess, None);
            bed.aws.send(&notices::aws("state-terminated", &instance(role), self.cloud_time(0)));
        }
        bed.aws.send(&notices::aws("spot-stop", &instance(REBOOTED), self.cloud_time(-100)));
        pause(1.0).await;
        self.cut_power(DIES, Power::Stopped);
        bed.aws.send(&self.stopped(&self.node(DIES)));
        Ok(())
    }

    /// Does what `kubectl drain` does. Returns whether the guard answered every time that it was asked.
    pub async fn drain_as_someone_else(&self) -> Result<bool> {
        let (bed, node) = (self.bed, self.node(FOREIGN));
        let unanswered = async || {
            let count = async || bed.metric("apiserver_admission_webhook_fail_open_count").await.ok();
            eventually("the API server answers", 120, count).await
        };
        let (before, pod) = (unanswered().await?, bed.fleet.first(&format!("single-{node}")));
        self.note_notice(FOREIGN, NoticeKind::OtherDrainer, None);
        until("someone has cordoned the node", async || bed.cordon(&node, true).await.is_ok()).await?;
        self.note(FOREIGN, |facts| facts.at_end.is_cordoned_by_others = true);
        let is_evicted = async || {
            if bed.evict("default", &pod.name, json!({})).await.is_err() {
                pause(0.5).await;
            }
            bed.fleet.lock().pods[&pod.uid].asked_at.is_some()
        };
        until("8: someone else's drain is over", is_evicted).await?;
        Ok(unanswered().await? == before)
    }

    pub async fn warned_pods_leave(&self) -> Result<()> {
        let nodes = [RECLAIMED, REMOVED, RELAYED].map(|role| self.node(role));
        let waits = |pod: &PodLife| nodes.contains(&pod.node) && pod.name.starts_with("bare") && pod.asked_at.is_none();
        until("6: the warned pods that nothing holds are asked", async || self.bed.fleet.count(waits) == 0).await
    }

    /// Waits for each drain, and then ends what is left as a person or the cloud would.
    pub async fn blow_over(&self) -> Result<()> {
        let bed = self.bed;
        let retired = if self.twists.reboots { &[][..] } else { &ROLLED };
        for role in [RECLAIMED, REMOVED, RELAYED, UNTRUE, SCALED_IN].iter().chain(retired) {
            bed.record_in(&self.node(role), "Drained").await.context("3: a drain was not carried out")?;
        }
        let hook = format!("{}/lifeboat", bed.fleet.instance_id(&self.node(SCALED_IN)));
        let (completed, _) =
            eventually("8: the hook is completed", 120, async || bed.aws.hook(&hook).completed).await?;
        *self.hook_completed_at.lock() = Some(time_of(completed));
        // No message tells of this one's end.
        self.agent.lock().take();
        self.cut_power(RELAYED, Power::Terminated);
        for role in [RECLAIMED, REMOVED, SCALED_IN] {
            self.cut_power(role, Power::Terminated);
            bed.aws.send(&notices::aws(
                "state-terminated",
                &bed.fleet.instance_id(&self.node(role)),
                self.cloud_time(0),
            ));
        }
        bed.delete(&format!("{NODES}/{}", self.node(REMOVED))).await?;

        let slandered = self.node(SLANDERED);
        bed.record_in(&slandered, "NeedsFence").await.context("1: a silent node does not wait for proof")?;
        self.witness_is_distrusted(MISREAD).await?;
        for role in [SLANDERED, MISREAD] {
            bed.fleet.change(&self.node(role), |machine| machine.misreported_as = None);
        }
        bed.fleet.start_kubelet(&slandered).await?;
        self.note(SLANDERED, |facts| facts.silent.set(now(), false));
        for node in [RECLAIMED, REMOVED, RELAYED, SCALED_IN, DIES, CRASHES].map(|role| self.node(role)) {
            bed.record_in(&node, "Completed").await.context("3: a machine is off, and its drain goes on")?;
            let is_empty = async || bed.fleet.count(|pod| pod.node == node && pod.gone_at.is_none()) == 0;
            until(&format!("3: {node} has no pod"), is_empty).await?;
        }
        until("2: the queue is empty", async || bed.aws.depth() == 0).await?;
        for role in ROLLED.into_iter().filter(|_| self.twists.reboots) {
            let is_back = async || self.facts.lock()[&self.node(role)].off.iter().any(|off| !off.contains(now()));
            until("3: a rolled node is drained and rebooted", is_back).await?;
        }
        for role in [UNTRUE, MISREAD, CANCELLED].iter().chain(retired) {
            let read_at = now();
            for record in bed.records(&self.node(role)).await? {
                bed.delete(&format!("{RECORDS}/{}", text(&record["metadata"]["name"]))).await?;
                self.deleted_records.lock().push((record, Some(read_at)));
            }
        }
        self.comes_to_rest().await
    }

    async fn witness_is_distrusted(&self, role: &str) -> Result<()> {
        let node = self.node(role);
        let is_noted = |lease: Value| lease["metadata"]["annotations"]["lifeboat.sh/notes"].to_string().contains(&node);
        until(&format!("1: the witness of {node} is distrusted"), async || {
            self.bed.get(&format!("{LEASE}-notes")).await.is_ok_and(is_noted)
        })
        .await
    }

    async fn comes_to_rest(&self) -> Result<()> {
        let bed = self.bed;
        let open = format!("{RECORDS}?labelSelector=!lifeboat.sh/finished");
        let are_closed =
            until("3: every record is closed", async || bed.list(&open).await.is_ok_and(|all| all.is_empty()));
        if let Err(error) = are_closed.await {
            return Err(error.context(format!("{:#}", json!(bed.list(&open).await?))));
        }
        let nodes = self.facts.lock().clone();
        for (name, facts) in nodes.iter().filter(|(_, facts)| !facts.off.contains(now())) {
            let is_as_it_was = |node: Value| {
                let marks =
                    json!([node["metadata"]["labels"], node["metadata"]["annotations"], node["spec"]["taints"]]);
                (node["spec"]["unschedulable"] == true) == facts.at_end.is_cordoned_by_others
                    && !["lifeboat.sh", "exclude-from", "out-of-service"]
                        .iter()
                        .any(|it| marks.to_string().contains(it))
            };
            until(&format!("7: {name} is as it was found"), async || bed.node(name).await.is_ok_and(is_as_it_was))
                .await?;
        }
        until("7: no pod is detached", async || bed.fleet.count(|pod| pod.detached && pod.gone_at.is_none()) == 0)
            .await?;
        until("7: no holder is left", async || bed.list(HOLDERS).await.is_ok_and(|all| all.is_empty())).await
    }

    pub async fn evidence(&self, writes: Vec<Write>, trouble: Span, is_guarded: bool) -> Result<Evidence> {
        let bed = self.bed;
        let kept = bed.list(RECORDS).await?.into_iter().map(|record| (record, None));
        let mut nodes = self.facts.lock().clone();
        nodes.extend(STABLE.map(|name| (name.to_owned(), Node::default())));
        let with_acknowledgement = |(warning, body): &(Warning, String)| Warning {
            acknowledged_at: bed.aws.acknowledged_at(body).map(Timestamp::as_millisecond),
            ..warning.clone()
        };
        let warnings = self.warnings.lock().iter().map(with_acknowledgement).collect();
        let fleet = bed.fleet.lock();
        Ok(Evidence {
            began_at: self.began_at,
            trouble,
            is_guarded,
            roll_reboots: self.twists.reboots,
            nodes,
            completed_hook: self.hook_completed_at.lock().map(|at| (self.node(SCALED_IN), at)),
            pods: fleet.pods.values().cloned().collect(),
            round: self.node(""),
            forced_alive: fleet.forced_alive.clone(),
            writes,
            warnings,
            records: kept.chain(self.deleted_records.lock().clone()).collect(),
        })
    }

    pub async fn clear(&self) -> Result<()> {
        let bed = self.bed;
        for path in [DEPLOYMENTS, "/apis/apps/v1/namespaces/default/statefulsets", BUDGETS, PODS] {
            bed.delete(path).await?;
        }
        until("every pod is gone", async || bed.list(PODS).await.is_ok_and(|pods| pods.is_empty())).await?;
        for role in ROLES.into_iter().filter(|role| *role != REMOVED) {
            bed.fleet.set_power(&self.node(role), Power::Terminated);
            bed.delete(&format!("{NODES}/{}", self.node(role))).await?;
        }
        ensure!(bed.fleet.lock().forced_alive.is_empty(), "a pod was removed while the round was cleared away");
        Ok(())
    }

    fn node(&self, role: &str) -> String {
        format!("{role}-{}-node", self.seed)
    }

    fn note(&self, role: &str, change: impl FnOnce(&mut Node)) {
        change(self.facts.lock().entry(self.node(role)).or_default());
    }

    fn note_notice(&self, role: &str, kind: NoticeKind, deadline: Option<Time>) {
        self.note(role, |facts| facts.notices.push(Notice { kind, stands: Span::since(now()), deadline }));
    }

    fn cloud_time(&self, seconds: i64) -> Timestamp {
        from_now(seconds + self.clock_error)
    }

    fn stopped(&self, node: &str) -> String {
        notices::aws("state-terminated", &self.bed.fleet.instance_id(node), self.cloud_time(0))
            .replace("terminated", "stopped")
    }

    fn cut_power(&self, role: &str, power: Power) {
        self.note(role, |facts| facts.off.set(now(), true));
        self.bed.fleet.set_power(&self.node(role), power);
    }

    fn drain_by_hand(&self, role: &str) -> Value {
        let node = self.node(role);
        node_drain(&node, &node)
    }
}

/// Each has one pod. The history knows one under a shut budget by the name `held`, and an only replica by `single`.
fn workloads(role: &str, node: &str) -> Vec<Value> {
    let on = |nodes: &[&str]| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]});
    let movable = |workload: Value| {
        let required = json!({"nodeSelectorTerms": [on(&[node]), on(&STABLE)]});
        workload.with_spec(
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}),
        )
    };
    let named = |kind: &str| format!("{kind}-{node}");
    let single = movable(deployment(&named("single"), 1).annotated(START_SECONDS, 1));
    let database = movable(stateful_set(&named("db")).stops_in(2));
    let bare =
        pods(&named("bare"), 2).map(|pod| pod.with_spec(json!({"nodeName": node})).stops_in(2)).collect::<Vec<_>>();
    let held = [pod(&named("held"), node).grace(10), shut_budget(&named("held"))];
    let deaf = pod(&named("deaf"), node).grace(3).stops_in(600);
    match role {
        RECLAIMED | DIES => [&[single, database, deaf], &bare[..], &held].concat(),
        CANCELLED => [&[single, deaf], &held[..]].concat(),
        UNTRUE => [&[database], &bare[..]].concat(),
        REMOVED | RELAYED | SCALED_IN => [&[single], &bare[..]].concat(),
        CRASHES | MISREAD | SLANDERED | REBOOTED => vec![database],
        _ => vec![single],
    }
}
