//! Fills the nodes with pods before a run.

use anyhow::Result;
use lifeboat_testbed::{
    Testbed,
    api::{BUDGETS, DEPLOYMENTS, NODES, PODS, RECORDS},
    eventually,
    fleet::PodLife,
    manifests::{With, budget, deployment, pods},
    pause,
};
use serde_json::json;

use super::names;

const DEPLOYMENT_COUNT: usize = 10;

pub async fn populate(bed: &Testbed, nodes: &[String], pods_each: usize, deployments: bool) -> Result<Vec<PodLife>> {
    reset(bed, nodes).await?;
    let total = nodes.len() * pods_each;
    let lingering = |workload: serde_json::Value| workload.grace(600).stops_in(600);
    let on_victims = |pod: &PodLife| pod.node != "spare" && pod.gone_at.is_none();
    if deployments {
        // One replica of each is safe, and the budgets are open, so that every contender has the same work.
        let apps = names("app", DEPLOYMENT_COUNT);
        let budgets = apps.iter().map(|app| budget(app, app, json!({"minAvailable": 1})));
        bed.fleet
            .place(&["spare"], apps.len(), apps.iter().map(|app| lingering(deployment(app, 1))).chain(budgets))
            .await?;
        bed.cordon("spare", true).await?;
        for app in &apps {
            bed.patch(&format!("{DEPLOYMENTS}/{app}"), json!({"spec": {"replicas": 1 + total / apps.len()}})).await?;
        }
    } else {
        bed.apply_all(nodes.iter().flat_map(|node| pods(node, pods_each)).map(lingering)).await?;
    }
    eventually("the pods are Ready", 900, async || {
        (bed.fleet.count(|pod| on_victims(pod) && pod.ready) >= total).then_some(())
    })
    .await?;
    pause(if deployments { 3.0 } else { 0.0 }).await;
    let mut pods = bed.fleet.history(on_victims);
    // Spreads the floor's requests over the budgets.
    pods.sort_by(|a, b| a.uid.cmp(&b.uid));
    Ok(pods)
}

/// Clears away the run before, if there was one.
async fn reset(bed: &Testbed, nodes: &[String]) -> Result<()> {
    if bed.fleet.count(|_| true) == 0 {
        return Ok(());
    }
    bed.aws.purge();
    let sets = "/apis/apps/v1/namespaces/default/replicasets";
    for path in [RECORDS, DEPLOYMENTS, sets, BUDGETS] {
        bed.delete(path).await?;
    }
    // One request for many pods can time out, and is then sent again.
    let emptied = async || {
        let _ = bed.send("DELETE", PODS, "application/json", &json!({"gracePeriodSeconds": 0})).await;
        (bed.fleet.count(|pod| pod.gone_at.is_none()) == 0).then_some(())
    };
    eventually("the pods are gone", 900, emptied).await?;
    let metadata = json!({"annotations": {"lifeboat.sh/marks": null}, "labels": {"node.kubernetes.io/exclude-from-external-load-balancers": null}});
    for node in nodes.iter().map(String::as_str).chain(["spare"]) {
        bed.patch(&format!("{NODES}/{node}"), json!({"metadata": metadata, "spec": {"unschedulable": false}})).await?;
    }
    bed.fleet.lock().pods.clear();
    Ok(())
}
