//! A node can attach only so many volumes of one CSI driver. This counts them as one more resource, which a node offers
//! and a pod asks for.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PodSpec, Volume},
    storage::v1::CSINode,
};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::{model::pod::Key, predict::Cluster};

use super::allowed;
use crate::kube::{Failure, Kube};

/// By claim, the pods that mount it, each by its index in the cluster.
pub type Mounts = HashMap<Key, Vec<usize>>;

/// By node and driver.
type Limits = HashMap<(String, String), i32>;

/// The names of a pod's claims. Kubernetes names the claim of an ephemeral volume after the pod and the volume.
pub fn claims(pod: &str, spec: &PodSpec) -> impl Iterator<Item = String> {
    let claim = move |volume: &Volume| match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{pod}-{}", volume.name)),
    };
    spec.volumes.iter().flatten().filter_map(claim)
}

pub async fn add(kube: &Kube, cluster: &mut Cluster, mounts: &Mounts) -> Result<(), Failure> {
    match allowed(read(kube).await)? {
        Some((limits, drivers)) => count(cluster, mounts, &limits, &drivers),
        None => {
            for pod in mounts.values().flatten().collect::<BTreeSet<_>>() {
                cluster.pods[*pod].needs.unknown.push("a volume, and the nodes' limits on volumes could not be read");
            }
        }
    }
    Ok(())
}

/// The limits, and the driver of each claim. The volumes are listed only if some node has a limit.
async fn read(kube: &Kube) -> Result<(Limits, HashMap<Key, String>), Failure> {
    let limits_of = |node: CSINode| {
        let name = node.name_any();
        let drivers = node.spec.drivers.into_iter();
        Some(Vec::from_iter(drivers.filter_map(|it| Some(((name.clone(), it.name), it.allocatable?.count?)))))
    };
    let limits: Limits =
        kube.list(&kube.all(), ListParams::default(), limits_of).await?.into_iter().flatten().collect();
    if limits.is_empty() {
        return Ok(Default::default());
    }
    let drivers = kube.list(&kube.all(), ListParams::default(), claim_and_driver).await?;
    Ok((limits, drivers.into_iter().collect()))
}

fn claim_and_driver(volume: PersistentVolume) -> Option<(Key, String)> {
    let spec = volume.spec?;
    // A cloud's disk from before CSI is served by that cloud's CSI driver, and counts against its limit.
    let driver = match spec.csi {
        Some(csi) => csi.driver,
        None if spec.aws_elastic_block_store.is_some() => "ebs.csi.aws.com".to_owned(),
        None if spec.gce_persistent_disk.is_some() => "pd.csi.storage.gke.io".to_owned(),
        None if spec.azure_disk.is_some() => "disk.csi.azure.com".to_owned(),
        None => return None,
    };
    let claim = spec.claim_ref?;
    Some(((claim.namespace?, claim.name?), driver))
}

fn count(cluster: &mut Cluster, mounts: &Mounts, limits: &Limits, drivers: &HashMap<Key, String>) {
    let resource = |driver: &str| format!("room for volumes of {driver}");
    let limited: BTreeSet<_> = limits.keys().map(|(_, driver)| driver).collect();
    for host in &mut cluster.hosts {
        for driver in &limited {
            let limit = limits.get(&(host.view.name.clone(), driver.to_string()));
            host.allocatable.insert(resource(driver), limit.map_or(f64::INFINITY, |limit| f64::from(*limit)));
        }
    }
    for (claim, pods) in mounts {
        let Some(driver) = drivers.get(claim).filter(|driver| limited.contains(driver)) else { continue };
        if let [pod] = pods[..] {
            *cluster.pods[pod].needs.requests.entry(resource(driver)).or_default() += 1.0;
            continue;
        }
        // A shared volume counts once on each node, so what one of its pods needs depends on where the others go.
        for host in pods.iter().map(|pod| cluster.pods[*pod].host).collect::<BTreeSet<_>>() {
            *cluster.hosts[host].allocatable.entry(resource(driver)).or_default() -= 1.0;
        }
        for pod in pods {
            cluster.pods[*pod].needs.unknown.push("a shared volume that counts against a node's limit");
        }
    }
}

#[cfg(test)]
mod tests {
    use lifeboat_core::predict::{Host, PlacedPod};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shared_volume_counts_once_on_its_node_and_a_node_without_a_limit_takes_any_number() {
        let (hosts, pods) = (vec![Host::default(); 2], vec![PlacedPod::default(); 2]);
        let mut cluster = Cluster { hosts, pods, ..Cluster::default() };
        cluster.hosts[0].view.name = "limited".to_owned();

        let claim = ("shop".to_owned(), "shared".to_owned());
        let limits = [(("limited".to_owned(), "disk".to_owned()), 4)].into();

        count(&mut cluster, &[(claim.clone(), vec![0, 1])].into(), &limits, &[(claim, "disk".to_owned())].into());

        let room: Vec<_> = cluster.hosts.iter().map(|host| host.allocatable["room for volumes of disk"]).collect();
        assert_eq!(room, [3.0, f64::INFINITY]);
    }

    #[test]
    fn an_ephemeral_volume_has_a_claim_too() {
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": "kept"}},
            {"name": "scratch", "ephemeral": {}},
            {"name": "tmp", "emptyDir": {}},
        ]);
        let spec = serde_json::from_value(json!({"containers": [], "volumes": volumes})).unwrap();
        assert_eq!(Vec::from_iter(claims("web-0", &spec)), ["kept", "web-0-scratch"]);
    }
}
