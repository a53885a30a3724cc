//! Whether the controller's service account may do all that it needs to.

use futures::future::try_join_all;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use lifeboat_api::names;
use lifeboat_cluster::kube::Kube;

use super::{CheckResult, CheckStatus};
use crate::commands::account::{Account, Right};

const LEASES: &str = "coordination.k8s.io";
/// Group, resource and verbs, across the cluster.
const NEEDED: [(&str, &str, &str); 15] = [
    ("", "nodes", "get list watch"),
    ("", "pods", "list watch"),
    ("", "events", "create"),
    ("", "persistentvolumeclaims", "get"),
    ("", "replicationcontrollers", "get"),
    ("", "resourcequotas", "list"),
    ("", "services", "list"),
    ("apps", "deployments", "get"),
    ("apps", "replicasets", "get"),
    ("apps", "statefulsets", "get"),
    ("policy", "poddisruptionbudgets", "list watch"),
    ("storage.k8s.io", "volumeattachments", "list"),
    (LEASES, "leases", "list watch"),
    ("lifeboat.sh", "nodedrains", "get list watch create patch delete"),
    ("lifeboat.sh", "nodedrains/status", "patch"),
];
/// The chart gives a dry run none of these.
const NEEDED_LIVE: [(&str, &str, &str); 4] = [
    ("", "nodes", "patch"),
    ("", "pods", "patch delete"),
    ("", "pods/eviction", "create"),
    ("", "pods/status", "patch"),
];
/// The kinds that the chart gives rights for only on request: group, version, kind, verb, what is lost, and the fix.
const OPTIONAL: [[&str; 6]; 2] = [
    ["argoproj.io", "v1alpha1", "Rollout", "get", "their pods are not replaced first", "set the chart's rbac.rollouts"],
    [
        "networking.k8s.io",
        "v1",
        "Ingress",
        "list",
        "a pod behind one does not outlast its replacement's start",
        "set the chart's rbac.ingresses",
    ],
];

pub async fn check(kube: &Kube) -> anyhow::Result<Vec<CheckResult>> {
    let account = Account::find(kube).await?;
    let (is_dry_run, namespace, name) = (account.is_dry_run, &account.namespace, &account.name);
    let wide = NEEDED
        .iter()
        .chain(NEEDED_LIVE.iter().filter(|_| !is_dry_run))
        .flat_map(|(group, resource, verbs)| verbs.split(' ').map(|verb| (*group, *resource, verb, "", "")));
    let lease = if is_dry_run { names::DRY_RUN_LEASE } else { names::LEASE };
    let for_policy = format!("{lease}{}", names::POLICY_SUFFIX);
    let for_notes = format!("{lease}{}", names::NOTES_SUFFIX);
    let own = [
        ("get", lease),
        ("patch", lease),
        ("patch", &for_policy),
        ("get", &for_notes),
        ("patch", &for_notes),
        ("create", ""),
    ];
    let own = own.map(|(verb, lease)| (LEASES, "leases", verb, namespace.as_str(), lease));
    let lacks = async |right @ (_, path, verb, ..): Right| {
        anyhow::Ok((!account.may(kube, right).await?).then(|| format!("{verb} {path}")))
    };
    let missing: Vec<_> = try_join_all(wide.chain(own).map(&lacks)).await?.into_iter().flatten().collect();
    let fix = "upgrade the chart with rbac.create=true, or add them to your roles; see docs/upgrading.md";
    let mut findings = vec![match missing.is_empty() {
        true => CheckResult::ok("permissions", format!("{namespace}/{name} has all that it needs")),
        false => CheckResult::new(
            "permissions",
            CheckStatus::Failed,
            format!("{namespace}/{name} may not {}", missing.join(", ")),
            fix,
        ),
    }];
    for [group, version, kind, verb, loss, fix] in OPTIONAL {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::all_with(kube.client(), &resource);
        let is_in_use = kube.read(api.list(&ListParams::default().limit(1))).await.is_ok_and(|it| !it.items.is_empty());
        if is_in_use && lacks((group, &resource.plural, verb, "", "")).await?.is_some() {
            let detail = format!("the cluster has {}, which Lifeboat may not read, so {loss}", resource.plural);
            findings.push(CheckResult::new(&resource.plural, CheckStatus::Warning, detail, fix));
        }
    }
    Ok(findings)
}
