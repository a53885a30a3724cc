//! Whether the controller's service account may do all that it needs to.

use futures::future::try_join_all;
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    apps::v1::Deployment,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use lifeboat_api::names;
use lifeboat_cluster::kube::Kube;

use super::{CheckResult, CheckStatus};
use crate::commands::account::{Account, Right};

const DRY_RUN_PODS: &str = "dry-run pods";
const LEASES: &str = "coordination.k8s.io";
/// Group, resource and verbs, across the cluster.
const NEEDED: [(&str, &str, &str); 17] = [
    ("", "nodes", "get list watch"),
    ("", "pods", "list watch"),
    ("", "events", "create"),
    ("", "persistentvolumeclaims", "get"),
    ("", "replicationcontrollers", "get"),
    ("", "resourcequotas", "list"),
    ("", "services", "list"),
    ("apps", "deployments", "get list watch"),
    ("apps", "replicasets", "get list watch"),
    ("apps", "statefulsets", "get"),
    ("batch", "jobs", "get"),
    ("policy", "poddisruptionbudgets", "list watch"),
    ("storage.k8s.io", "volumeattachments", "list"),
    (LEASES, "leases", "list watch"),
    ("lifeboat.sh", "nodedrains", "get list watch create patch delete"),
    ("lifeboat.sh", "nodedrains/status", "patch"),
    ("lifeboat.sh", "podholders", "get list"),
];
/// The chart gives a dry run none of these.
const NEEDED_LIVE: [(&str, &str, &str); 6] = [
    ("lifeboat.sh", "podholders", "create delete"),
    ("", "nodes/status", "patch"),
    ("", "nodes", "patch"),
    ("", "pods", "patch delete"),
    ("", "pods/eviction", "create"),
    ("", "pods/status", "patch"),
];
/// The kinds that matter only where a cluster has some: group, version, kind, verb, and what is lost without the right.
const OPTIONAL: [[&str; 5]; 2] = [
    ["argoproj.io", "v1alpha1", "Rollout", "get", "their pods are not replaced first"],
    ["networking.k8s.io", "v1", "Ingress", "list", "a pod behind one does not outlast its replacement's start"],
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
    let fix = &format!(
        "helm upgrade {} charts/lifeboat --namespace {namespace} --reuse-values --set rbac.create=true, or add to your \
         own roles as docs/upgrading.md says",
        release(kube, namespace).await?
    );
    let mut findings = vec![match missing.is_empty() {
        true => CheckResult::ok("permissions", format!("{namespace}/{name} has all that it needs")),
        false => CheckResult::new(
            "permissions",
            CheckStatus::Failed,
            format!("{namespace}/{name} may not {}", missing.join(", ")),
            fix,
        ),
    }];
    for [group, version, kind, verb, loss] in OPTIONAL {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::all_with(kube.client(), &resource);
        let is_in_use = kube.read(api.list(&ListParams::default().limit(1))).await.is_ok_and(|it| !it.items.is_empty());
        if is_in_use && lacks((group, &resource.plural, verb, "", "")).await?.is_some() {
            let detail = format!("the cluster has {}, which Lifeboat may not read, so {loss}", resource.plural);
            findings.push(CheckResult::new(&resource.plural, CheckStatus::Warning, detail, fix));
        }
    }
    if !is_dry_run {
        findings.push(dry_run_pods(kube, &account).await.unwrap_or_else(CheckResult::unchecked(DRY_RUN_PODS)));
    }
    Ok(findings)
}

/// The name of the Helm release in this namespace.
async fn release(kube: &Kube, namespace: &str) -> anyhow::Result<String> {
    let instance = |found: Deployment| found.labels().get("app.kubernetes.io/instance").cloned();
    let releases =
        kube.list(&kube.within(namespace), ListParams::default().labels(names::CONTROLLER), instance).await?;
    Ok(releases.into_iter().min().unwrap_or_else(|| "lifeboat".to_owned()))
}

/// The right to create pods is optional, and far too wide unless an admission policy limits it to dry runs.
async fn dry_run_pods(kube: &Kube, account: &Account) -> anyhow::Result<CheckResult> {
    if !account.may(kube, ("", "pods", "create", "", "")).await? {
        let detail = "off, so a pod that cannot be replaced first is evicted even if no new one would be admitted";
        return Ok(CheckResult::ok(DRY_RUN_PODS, detail));
    }
    let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
    let limiting = |policy: ValidatingAdmissionPolicy| {
        let spec = serde_json::to_string(&policy.spec).ok()?;
        (spec.contains(&format!("'{user}'")) && spec.contains("request.dryRun")).then(|| policy.name_any())
    };
    let policies = kube.list(&kube.all(), ListParams::default(), limiting).await?;
    let enforced = |binding: ValidatingAdmissionPolicyBinding| {
        let spec = binding.spec?;
        let denies = spec.validation_actions?.iter().any(|action| action == "Deny");
        spec.policy_name.filter(|name| denies && policies.contains(name))
    };
    Ok(match kube.list(&kube.all(), ListParams::default(), enforced).await?.pop() {
        Some(policy) => CheckResult::ok(DRY_RUN_PODS, format!("allowed, and {policy} denies real ones")),
        None => CheckResult::new(
            DRY_RUN_PODS,
            CheckStatus::Warning,
            format!("{user} may create pods anywhere, and no admission policy was found that limits it to dry runs"),
            "apply the chart's policy, or take the right away; see docs/reference/security.md#dry-run-pods",
        ),
    })
}
