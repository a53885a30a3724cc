//! `lifeboat check`: what an interruption would break, by workload.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use lifeboat_cluster::{client::Kube, survey::survey};
use lifeboat_core::{forecast::Risk, policy::Policy, text::count};
use serde_json::json;

use crate::{
    cli::{Check, Format},
    terminal::{DOUBTFUL, Exit, STRONG, paint, plain, say, say_json},
};

pub async fn check(kube: &Kube, policy: &Policy, args: Check) -> anyhow::Result<Exit> {
    let found = survey(kube, policy, args.node.as_deref(), args.notice).await?;
    let found = found.with_context(|| format!("there is no node {:?}", args.node.unwrap_or_default()))?;
    let mut workloads: BTreeMap<(&str, String), (usize, BTreeSet<&Risk>)> = BTreeMap::new();
    for (pod, forecast) in found.pods.iter().filter(|(_, forecast)| !forecast.risks.is_empty()) {
        let workload = pod.workload_label().unwrap_or_else(|| format!("Pod/{}", pod.name));
        let (pods, risks) = workloads.entry((&pod.namespace, workload)).or_default();
        *pods += 1;
        risks.extend(&forecast.risks);
    }
    if args.output.output == Format::Json {
        let items = workloads.iter().map(|((namespace, workload), (pods, risks))| {
            json!({"namespace": namespace, "workload": workload, "pods": pods, "risks": risks})
        });
        say_json(&json!({"nodes": found.nodes, "pods": found.pods.len(), "workloads": items.collect::<Vec<_>>()}));
        return Ok(Exit::unless(!workloads.is_empty()));
    }
    for ((namespace, workload), (pods, risks)) in &workloads {
        say(format!("{} ({})", paint(STRONG, plain(&format!("{namespace}/{workload}"))), count(*pods, "pod")));
        for Risk { kind, detail, fix } in risks {
            say(format!("  {}: {detail}\n    fix: {fix}", paint(DOUBTFUL, format!("{kind:?}"))));
        }
    }
    let (pods, nodes) = (count(found.pods.len(), "pod"), count(found.nodes, "node"));
    say(format!(
        "{} at risk with {:#} of notice ({pods} on {nodes}).",
        count(workloads.len(), "workload"),
        args.notice
    ));
    Ok(Exit::unless(!workloads.is_empty()))
}
