//! Takes a control plane back to how it was before any test used it, or says why that cannot be done.
//!
//! A reset only removes what was added. It does so in etcd, where no finalizer, webhook or grace period can hold an
//! object back, and the API server sees each deletion through its watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{control_plane::ControlPlane, eventually};

/// The resources whose objects may be removed, by their folder in etcd and their path in the API.
///
/// A test that leaves any other kind spoils its control plane. That is meant for those which the API server goes on
/// acting on after they are deleted, such as CRDs, quotas and admission policies.
const REMOVABLE: &[(&str, &str)] = &[
    ("clusterrolebindings", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"),
    ("clusterroles", "/apis/rbac.authorization.k8s.io/v1/clusterroles"),
    ("configmaps", "/api/v1/configmaps"),
    ("controllerrevisions", "/apis/apps/v1/controllerrevisions"),
    ("controllers", "/api/v1/replicationcontrollers"),
    ("csinodes", "/apis/storage.k8s.io/v1/csinodes"),
    ("daemonsets", "/apis/apps/v1/daemonsets"),
    ("deployments", "/apis/apps/v1/deployments"),
    ("endpointslices", "/apis/discovery.k8s.io/v1/endpointslices"),
    ("events", "/api/v1/events"),
    ("flowschemas", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"),
    ("ingress", "/apis/networking.k8s.io/v1/ingresses"),
    ("ipaddresses", "/apis/networking.k8s.io/v1/ipaddresses"),
    ("jobs", "/apis/batch/v1/jobs"),
    ("leases", "/apis/coordination.k8s.io/v1/leases"),
    ("lifeboat.sh/agentreports", crate::cloud::metadata::REPORTS),
    ("lifeboat.sh/nodedrains", crate::api::RECORDS),
    ("lifeboat.sh/podholders", crate::api::HOLDERS),
    ("minions", crate::api::NODES),
    ("mutatingwebhookconfigurations", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"),
    ("namespaces", "/api/v1/namespaces"),
    ("persistentvolumeclaims", "/api/v1/persistentvolumeclaims"),
    ("persistentvolumes", "/api/v1/persistentvolumes"),
    ("poddisruptionbudgets", "/apis/policy/v1/poddisruptionbudgets"),
    ("pods", "/api/v1/pods"),
    ("priorityclasses", "/apis/scheduling.k8s.io/v1/priorityclasses"),
    ("prioritylevelconfigurations", "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"),
    ("replicasets", "/apis/apps/v1/replicasets"),
    ("rolebindings", "/apis/rbac.authorization.k8s.io/v1/rolebindings"),
    ("roles", "/apis/rbac.authorization.k8s.io/v1/roles"),
    ("secrets", "/api/v1/secrets"),
    ("serviceaccounts", "/api/v1/serviceaccounts"),
    ("services/specs", "/api/v1/services"),
    ("statefulsets", "/apis/apps/v1/statefulsets"),
    ("validatingwebhookconfigurations", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"),
    ("volumeattachments", "/apis/storage.k8s.io/v1/volumeattachments"),
];

/// The keys that the API server rewrites by itself: its own Lease, and its lists of the addresses and ports in use.
const REWRITTEN_BY_THE_SERVER: [&str; 2] = ["leases/kube-system/apiserver-", "ranges/"];

/// A reset takes a fraction of a second. One that takes this long has met a server that hangs.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// A control plane as it was before its first test.
pub(crate) struct Baseline {
    server_ids: [Option<u32>; 2],
    /// The revision at which each key was last written.
    revisions: BTreeMap<String, String>,
    files: BTreeSet<PathBuf>,
}

impl Baseline {
    pub(crate) async fn record(plane: &ControlPlane) -> Result<Self> {
        // The API server writes a few objects just after it is ready.
        let mut last = None;
        let settled = async || {
            crate::pause(0.2).await;
            let now = plane.etcd.revisions().await.ok()?;
            last.replace(now.clone()).filter(|last| *last == now)
        };
        let revisions = eventually("the API server has stopped writing", 60, settled).await?;
        Ok(Self { server_ids: plane.server_ids(), revisions, files: files(plane)? })
    }

    /// Succeeds only once etcd, the API server's caches and the folder hold just what they held at first.
    pub(crate) async fn restore(&self, plane: &mut ControlPlane) -> Result<()> {
        ensure!(plane.server_ids() == self.server_ids, "etcd or the API server was stopped");
        plane.reconnect().await?;
        tokio::time::timeout(TIME_LIMIT, self.remove_objects(plane)).await.context("the reset hung")??;
        for path in files(plane)?.difference(&self.files) {
            if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }?;
        }
        Ok(())
    }

    async fn remove_objects(&self, plane: &ControlPlane) -> Result<()> {
        let added = self.added_keys(plane).await?;
        let resource = |key: &String| {
            let found = REMOVABLE.iter().find(|(folder, _)| is_in(folder, key));
            found.with_context(|| format!("{key} cannot be removed safely"))
        };
        let resources = added.iter().map(resource).collect::<Result<BTreeSet<_>>>()?;
        plane.etcd.delete(&added).await?;
        for (folder, path) in resources {
            // Controllers make their first list from the cache, which is what version 0 asks for.
            let cached = format!("{path}?resourceVersion=0");
            let expected = self.revisions.keys().filter(|key| is_in(folder, key)).count();
            let has_caught_up = async || (plane.api.list(&cached).await.ok()?.len() == expected).then_some(());
            eventually(&format!("the cache of {folder} has caught up"), 10, has_caught_up).await?;
        }
        let late = self.added_keys(plane).await?;
        ensure!(late.is_empty(), "something still writes: {late:?}");
        Ok(())
    }

    /// Fails if one of the first objects was changed or deleted.
    async fn added_keys(&self, plane: &ControlPlane) -> Result<Vec<String>> {
        let is_compared = |key: &String| !REWRITTEN_BY_THE_SERVER.iter().any(|start| key.starts_with(start));
        let mut now = plane.etcd.revisions().await?;
        for (key, revision) in self.revisions.iter().filter(|(key, _)| is_compared(key)) {
            ensure!(now.remove(key).as_ref() == Some(revision), "{key} was changed");
        }
        Ok(now.into_keys().filter(is_compared).collect())
    }
}

fn is_in(folder: &str, key: &str) -> bool {
    key.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

fn files(plane: &ControlPlane) -> Result<BTreeSet<PathBuf>> {
    std::fs::read_dir(plane.path(""))?.map(|entry| Ok(entry?.path())).collect()
}
