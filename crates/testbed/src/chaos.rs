//! Storms under faults, on the real control plane.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use crate::{
    Replica, Testbed,
    api::{DEPLOYMENTS, NODES, PODS, RECORDS, text},
    fleet::{Platform, Power},
    manifests::{With, cluster_object, deployment, node_drain, pods, stateful_set},
    notices, pause,
    proxy::Proxy,
    server::{Fault, Sink},
    until,
};

const FLOW: &str = "flowcontrol.apiserver.k8s.io/v1";

#[derive(Clone, Copy, Debug)]
enum Trouble {
    KillLeader,
    PauseLeader,
    RestartApiServer,
    HangApiServer,
    ShedLoad,
    StallConnections,
    Queue(Fault),
    Cloud(Fault),
    Webhook(Fault),
}

const TROUBLES: [Trouble; 12] = [
    Trouble::KillLeader,
    Trouble::PauseLeader,
    Trouble::RestartApiServer,
    Trouble::HangApiServer,
    Trouble::ShedLoad,
    Trouble::StallConnections,
    Trouble::Queue(Fault::Error),
    Trouble::Queue(Fault::Hang),
    Trouble::Cloud(Fault::Error),
    Trouble::Cloud(Fault::Hang),
    Trouble::Webhook(Fault::Error),
    Trouble::Webhook(Fault::Hang),
];

struct Arena {
    replicas: Vec<Replica>,
    proxy: Proxy,
    sink: Sink,
    bed: Testbed,
}

/// Plays one round for each seed. The seed picks the trouble and its timing.
pub async fn play(seeds: impl IntoIterator<Item = u64>) -> Result<()> {
    let bed = Testbed::with_nodes(&["stable-0", "stable-1", "stable-2"]).await?;
    let mut arena =
        Arena { replicas: Vec::new(), proxy: Proxy::start(bed.plane.port).await?, sink: Sink::start().await?, bed };
    for seed in seeds {
        let trouble = TROUBLES[(seed % TROUBLES.len() as u64) as usize];
        let played = arena.round(seed, trouble).await;
        played.with_context(|| format!("seed {seed}, {trouble:?}\n{}", arena.recent_logs()))?;
        println!("seed {seed}: {trouble:?}: ok");
    }
    Ok(())
}

impl Arena {
    async fn round(&mut self, seed: u64, trouble: Trouble) -> Result<()> {
        while self.replicas.len() < 2 {
            let launch =
                self.bed.lifeboat().through(self.proxy.port).variable("LIFEBOAT_WEBHOOK_URL", &self.sink.server.url);
            self.replicas.push(launch.ready().await?);
        }
        let mut rng = Rng::with_seed(seed);
        // Two are reclaimed, one dies in mid-drain, one gets an untrue message, and one has its drain cancelled.
        let nodes = ["reclaimed", "removed", "dies", "untrue", "cancelled"].map(|fate| format!("{fate}-{seed}"));
        let [reclaimed, removed, dies, untrue, cancelled] = &nodes;
        self.populate(&nodes).await?;
        let leader = self.leader().await?;

        let (bed, delay) = (&self.bed, rng.f64() * 0.5);
        bed.apply(node_drain(cancelled, cancelled)).await?;
        let storm = async {
            pause(0.25).await;
            for node in [reclaimed, removed, dies, reclaimed] {
                bed.warn(node, 120);
            }
            bed.aws.send(&notices::terminated(&bed.fleet.instance_id(untrue)));
            pause(1.0).await;
            bed.fleet.set_power(dies, Power::Stopped);
            bed.aws.send(
                &notices::aws("state-terminated", &bed.fleet.instance_id(dies), notices::from_now(0))
                    .replace("terminated", "stopped"),
            );
        };
        let troubled = async {
            pause(delay).await;
            self.inflict(trouble, leader).await
        };
        tokio::join!(storm, troubled).1?;
        if matches!(trouble, Trouble::KillLeader) {
            self.replicas.remove(leader);
        }
        self.bed.delete(&format!("{RECORDS}/{cancelled}")).await?;
        self.settle(&nodes).await
    }

    async fn populate(&self, nodes: &[String]) -> Result<()> {
        self.bed.fleet.add_all(nodes, Platform::Ec2).await?;
        for node in nodes {
            let there =
                json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
            let prefer = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]}});
            let managed = [stateful_set(node).stops_in(2), deployment(&format!("web-{node}"), 1)];
            let bare = pods(&format!("{node}-bare"), 4)
                .map(|pod| pod.with_spec(json!({"nodeName": node})).stops_in(2))
                .collect::<Vec<_>>();
            self.bed
                .apply_all(
                    managed.map(|workload| workload.with_spec(json!({"affinity": prefer}))).into_iter().chain(bare),
                )
                .await?;
        }
        self.bed.fleet.serving(nodes.len() * 6, |pod| nodes.iter().any(|node| pod.name.contains(node))).await
    }

    async fn leader(&self) -> Result<usize> {
        let find = async || {
            for (index, replica) in self.replicas.iter().enumerate() {
                if replica.metric("leader").await == 1.0 {
                    return Some(index);
                }
            }
            None
        };
        crate::eventually("a replica leads", 120, find).await
    }

    async fn inflict(&self, trouble: Trouble, leader: usize) -> Result<()> {
        let (bed, leader) = (&self.bed, &self.replicas[leader]);
        let signal_api_server = |name| bed.plane.api_server.lock().as_ref().context("no API server")?.signal(name);
        let (calls, action, fault) = match trouble {
            Trouble::KillLeader => return leader.signal("KILL"),
            Trouble::PauseLeader => {
                leader.signal("STOP")?;
                pause(10.0).await;
                return leader.signal("CONT");
            }
            Trouble::RestartApiServer => {
                bed.plane.stop_api_server();
                return bed.plane.start_api_server().await;
            }
            Trouble::HangApiServer => {
                signal_api_server("STOP")?;
                pause(8.0).await;
                return signal_api_server("CONT");
            }
            Trouble::ShedLoad => return self.shed_load().await,
            Trouble::StallConnections => {
                self.proxy.cut();
                pause(1.0).await;
                self.proxy.mend();
                return Ok(());
            }
            Trouble::Queue(fault) => (&bed.aws.calls, "DeleteMessageBatch", fault),
            Trouble::Cloud(fault) => (&bed.aws.calls, "DescribeInstances", fault),
            Trouble::Webhook(fault) => (&self.sink.calls, "post", fault),
        };
        let receives = matches!(trouble, Trouble::Queue(_)).then_some("ReceiveMessage");
        receives.iter().chain([&action]).for_each(|action| calls.set_fault(action, Some(fault)));
        pause(4.0).await;
        receives.iter().chain([&action]).for_each(|action| calls.set_fault(action, None));
        Ok(())
    }

    /// Gives Lifeboat's account next to no seats, and rejects what does not fit.
    async fn shed_load(&self) -> Result<()> {
        let limited =
            json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        let everything =
            json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
        let subject =
            json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": crate::NAMESPACE, "name": "lifeboat"}});
        let rules = json!([{"subjects": [subject], "resourceRules": [everything]}]);
        let schema = json!({"priorityLevelConfiguration": {"name": "shed"}, "matchingPrecedence": 100, "rules": rules});
        self.bed
            .apply(cluster_object(
                FLOW,
                "PriorityLevelConfiguration",
                "shed",
                json!({"type": "Limited", "limited": limited}),
            ))
            .await?;
        self.bed.apply(cluster_object(FLOW, "FlowSchema", "shed", schema)).await?;
        pause(5.0).await;
        self.bed.delete(&format!("/apis/{FLOW}/flowschemas/shed")).await?;
        self.bed.delete(&format!("/apis/{FLOW}/prioritylevelconfigurations/shed")).await
    }

    async fn settle(&self, nodes: &[String; 5]) -> Result<()> {
        let (bed, [reclaimed, removed, dies, untrue, cancelled]) = (&self.bed, nodes);
        for node in [reclaimed, removed, untrue] {
            bed.record_in(node, "Drained").await?;
        }
        for node in [reclaimed, removed] {
            bed.fleet.set_power(node, Power::Terminated);
            bed.aws.send(&notices::terminated(&bed.fleet.instance_id(node)));
        }
        bed.delete(&format!("{NODES}/{removed}")).await?;
        for record in bed.records(untrue).await? {
            bed.delete(&format!("{RECORDS}/{}", text(&record["metadata"]["name"]))).await?;
        }
        for node in [reclaimed, removed, dies] {
            bed.record_in(node, "Completed").await?;
            until(&format!("{node} has no pod"), async || {
                bed.fleet.count(|pod| pod.node == *node && pod.gone_at.is_none()) == 0
            })
            .await?;
        }
        for node in [untrue, cancelled] {
            until(&format!("{node} has no mark"), async || !bed.is_marked(node).await).await?;
        }
        until("no pod is detached", async || bed.fleet.count(|pod| pod.detached && pod.gone_at.is_none()) == 0).await?;
        until("the queue is empty", async || bed.aws.depth() == 0).await?;
        for node in [reclaimed, removed] {
            ensure!(
                json!(bed.records(node).await?).to_string().contains("Interruption"),
                "the warning for {node} was lost"
            );
        }
        // A StatefulSet starts a second copy only once the first is removed, so this rules that out too.
        let forced = bed.fleet.lock().forced_alive.clone();
        ensure!(forced.is_empty(), "removed while their processes ran: {forced:?}");
        self.clear(nodes).await
    }

    async fn clear(&self, nodes: &[String]) -> Result<()> {
        for path in [DEPLOYMENTS, "/apis/apps/v1/namespaces/default/statefulsets", PODS] {
            self.bed.delete(path).await?;
        }
        until("every pod is gone", async || self.bed.list(PODS).await.is_ok_and(|pods| pods.is_empty())).await?;
        for node in nodes {
            self.bed.fleet.set_power(node, Power::Terminated);
            // One of them is gone already.
            let _ = self.bed.delete(&format!("{NODES}/{node}")).await;
        }
        Ok(())
    }

    fn recent_logs(&self) -> String {
        let tail = |replica: &Replica| {
            let log = replica.log();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("pod outcome")).collect();
            lines[lines.len().saturating_sub(30)..].join("\n")
        };
        self.replicas.iter().map(tail).collect::<Vec<_>>().join("\n---\n")
    }
}
