//! Nodes full of pods, which are the same at the start of each run.

use anyhow::{Result, ensure};
use lifeboat_testbed::{
    Testbed,
    api::{BUDGETS, DEPLOYMENTS, NODES, PODS, RECORDS},
    etcd::Snapshot,
    eventually,
    fleet::{Platform, PodLife},
    lifelike,
    manifests::{With, budget, deployment, pods},
};
use serde_json::{Value, json};

use super::{names, settle};

const DEPLOYMENT_COUNT: usize = 10;

pub struct Stage<'a> {
    pub bed: &'a Testbed,
    pub nodes: Vec<String>,
    pods_each: usize,
    deployments: bool,
    /// Writing bare pods back to etcd is quicker than making them anew.
    snapshot: Option<Snapshot>,
}

impl<'a> Stage<'a> {
    pub async fn new(bed: &'a Testbed, nodes: usize, pods_each: usize, deployments: bool) -> Result<Self> {
        let nodes = names("victim", nodes);
        bed.fleet.add_all(&[&nodes[..], &["spare".to_owned()]].concat(), Platform::Ec2).await?;
        Ok(Self { bed, nodes, pods_each, deployments, snapshot: None })
    }

    /// Clears away the run before, and gives the pods of the next.
    pub async fn set(&mut self) -> Result<Vec<PodLife>> {
        let bed = self.bed;
        bed.aws.purge();
        bed.delete(RECORDS).await?;
        match &self.snapshot {
            Some(snapshot) => {
                bed.plane.etcd.restore(snapshot).await?;
                settle(self.bed).await?;
                bed.fleet.lock().pods.values_mut().for_each(|pod| (pod.asked_at, pod.grace) = (None, None));
            }
            None if self.deployments => self.deploy().await?,
            None => {
                bed.apply_all(self.nodes.iter().flat_map(|node| pods(node, self.pods_each)).map(lingering)).await?;
                self.await_pods().await?;
                self.snapshot = Some(bed.plane.etcd.snapshot(&["pods", "minions"]).await?);
            }
        }
        let mut pods = bed.fleet.history(is_on_a_victim);
        ensure!(pods.len() == self.total(), "{} pods are left of {}", pods.len(), self.total());
        // Spreads the floor's requests over the budgets.
        pods.sort_by(|a, b| a.uid.cmp(&b.uid));
        Ok(pods)
    }

    fn total(&self) -> usize {
        self.nodes.len() * self.pods_each
    }

    async fn await_pods(&self) -> Result<()> {
        let are_ready = async || self.bed.fleet.count(|pod| is_on_a_victim(pod) && pod.ready) >= self.total();
        eventually("the pods are Ready", 900, async || are_ready().await.then_some(())).await?;
        settle(self.bed).await
    }

    /// One replica of each is safe, and the budgets are open, so that every contender has the same work.
    async fn deploy(&self) -> Result<()> {
        self.undeploy().await?;
        let (bed, apps) = (self.bed, names("app", DEPLOYMENT_COUNT));
        let budgets = apps.iter().map(|app| budget(app, app, json!({"minAvailable": 1})));
        let workloads = apps.iter().map(|app| lingering(deployment(app, 1)));
        bed.fleet.place(&["spare"], apps.len(), workloads.chain(budgets)).await?;
        // A cordon would say that the replicas there are about to go too, and Lifeboat would replace every pod first.
        let full = json!([{"key": "example.com/full", "effect": "NoSchedule"}]);
        bed.patch(&format!("{NODES}/spare"), json!({"spec": {"taints": full}})).await?;
        for app in &apps {
            let replicas = 1 + self.total() / apps.len();
            bed.patch(&format!("{DEPLOYMENTS}/{app}"), json!({"spec": {"replicas": replicas}})).await?;
        }
        self.await_pods().await
    }

    async fn undeploy(&self) -> Result<()> {
        let bed = self.bed;
        for path in [DEPLOYMENTS, "/apis/apps/v1/namespaces/default/replicasets", BUDGETS] {
            bed.delete(path).await?;
        }
        // One request for many pods can time out, and is then sent again.
        let emptied = async || {
            let _ = bed.send("DELETE", PODS, "application/json", &json!({"gracePeriodSeconds": 0})).await;
            (bed.fleet.count(|pod| pod.gone_at.is_none()) == 0).then_some(())
        };
        eventually("the pods are gone", 900, emptied).await?;
        let metadata = json!({
            "annotations": {"lifeboat.sh/marks": null},
            "labels": {"node.kubernetes.io/exclude-from-external-load-balancers": null},
        });
        for node in self.nodes.iter().map(String::as_str).chain(["spare"]) {
            let unmarked = json!({"metadata": metadata, "spec": {"unschedulable": false, "taints": null}});
            bed.patch(&format!("{NODES}/{node}"), unmarked).await?;
        }
        bed.fleet.lock().pods.clear();
        Ok(())
    }
}

fn lingering(workload: Value) -> Value {
    lifelike::pod(workload).grace(600).stops_in(600)
}

fn is_on_a_victim(pod: &PodLife) -> bool {
    pod.node != "spare" && pod.gone_at.is_none()
}
