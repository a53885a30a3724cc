//! `lifeboat drain --dry-run`: it runs the planner on the live cluster, and changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kube::api::ListParams;
use lifeboat_core::{
    forecast::{Forecast, outlooks},
    node::NodeView,
    notice::Notice,
    pod::{BudgetView, Facts, Key, Lookup, PodView},
    policy::Policy,
    turn::Replicas,
};
use lifeboat_engine::Reply;

use crate::{
    execute::{
        lookups,
        replicators::{self, ReplicatorState},
        workloads,
    },
    kube::{Failure, Kube},
    objects::{Budget, Pod},
    tools::release::on_node,
};

/// What the planner needs to know of some nodes' pods.
pub struct Snapshot {
    pods: HashMap<String, Vec<PodView>>,
    budgets: HashMap<String, Vec<BudgetView>>,
    deployments: HashMap<Key, Lookup<ReplicatorState>>,
    claims: HashMap<Key, Lookup<bool>>,
}

impl Snapshot {
    pub async fn take(kube: &Kube, nodes: &BTreeSet<&str>) -> Result<Self, Failure> {
        let mut budgets: HashMap<String, Vec<BudgetView>> = HashMap::new();
        for budget in kube.list(&kube.all(), ListParams::default(), |budget: Budget| Some(budget.into_view())).await? {
            budgets.entry(budget.namespace.clone()).or_default().push(budget);
        }
        let mut pods: HashMap<String, Vec<PodView>> = HashMap::new();
        let only = nodes.first().filter(|_| nodes.len() == 1).map(|node| on_node(node));
        let leaving = |pod: Pod| Some((nodes.get(pod.node_name())?.to_string(), pod.leaving()?));
        for (node, pod) in kube.list(&kube.all(), only.unwrap_or_default(), leaving).await? {
            pods.entry(node).or_default().push(pod);
        }
        let in_deployments = || pods.values().flatten().filter(|pod| pod.replicator().is_some());
        let deployments = in_deployments().filter_map(PodView::replicator).collect();
        let deployments =
            lookups::read_all(deployments, |_| false, async |key| replicators::read(kube, key).await).await?;
        let claims = lookups::read_all(
            in_deployments().flat_map(PodView::claim_keys).collect(),
            |_| false,
            async |key| {
                let Reply::Claim { single_writer, .. } = lookups::claim(kube, key).await? else { return Ok(None) };
                Ok(single_writer)
            },
        )
        .await?;
        Ok(Self { pods, budgets, deployments, claims })
    }

    /// Reads each workload once, and gives those of each node that has any.
    pub async fn workloads(&self, kube: &Kube) -> Result<BTreeMap<String, Vec<(Key, Replicas)>>, Failure> {
        let keys = |pods: &[PodView]| pods.iter().filter_map(PodView::service_workload).collect::<BTreeSet<_>>();
        let all = workloads::read_all(kube, self.pods.values().flat_map(|pods| keys(pods)).collect()).await?;
        let on_node = |(node, pods): (&String, &Vec<PodView>)| {
            let own = keys(pods);
            (node.clone(), all.iter().filter(|(key, _)| own.contains(key)).cloned().collect())
        };
        Ok(self.pods.iter().map(on_node).collect())
    }

    /// What a notice would do to the pods of `node`, while the nodes that are `going` are drained.
    pub fn forecast(
        &self,
        node: &NodeView,
        notice: &Notice,
        policy: &Policy,
        going: impl Fn(&str) -> bool,
    ) -> Vec<(PodView, Forecast)> {
        let pods = self.pods.get(&node.name).map_or(&[][..], Vec::as_slice);
        let view = |key: Key| Some((key.clone(), self.deployments.get(&key)?.map(|reading| reading.view(&going))));
        let claim = |key: Key| Some((key.clone(), self.claims.get(&key)?.clone()));
        let facts = Facts {
            deployments: pods.iter().filter_map(PodView::replicator).filter_map(view).collect(),
            single_writer: pods.iter().flat_map(PodView::claim_keys).filter_map(claim).collect(),
        };
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| &pod.namespace).collect();
        let budgets: Vec<_> =
            namespaces.into_iter().filter_map(|name| self.budgets.get(name)).flatten().cloned().collect();
        let mut outlooks = outlooks(node, pods, &budgets, &facts, notice, policy);
        pods.iter().filter_map(|pod| Some((pod.clone(), outlooks.remove(&pod.uid)?.forecast))).collect()
    }
}
