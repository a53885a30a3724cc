//! The chart, as Helm renders it.

use std::{collections::BTreeMap, process::Command};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    NAMESPACE, Testbed,
    api::{items, text},
    process, repository, tool,
};

/// The objects of the release `lifeboat`, without its hooks. Helm runs once for each set of `flags`, so a file that they
/// name must not change.
pub async fn render(flags: &[&str]) -> Result<Vec<Value>> {
    static RENDERED: Mutex<BTreeMap<Vec<String>, Vec<Value>>> = Mutex::const_new(BTreeMap::new());
    let (mut rendered, key) = (RENDERED.lock().await, Vec::from_iter(flags.iter().map(|flag| (*flag).to_owned())));
    if let Some(objects) = rendered.get(&key) {
        return Ok(objects.clone());
    }
    let mut helm = Command::new(tool("helm")?);
    helm.env_clear().current_dir(repository());
    helm.args(["template", "lifeboat", "charts/lifeboat", "--namespace", NAMESPACE, "--no-hooks"]).args(flags);
    let objects: Vec<Value> = serde_saphyr::from_multiple(&process::run(helm).await?.success()?)?;
    rendered.insert(key, objects.clone());
    Ok(objects)
}

/// Takes every rule about a resource out of the controller's role, as someone who writes their own might leave it out.
pub async fn revoke(bed: &Testbed, resource: &str) -> Result<()> {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lifeboat";
    let role = bed.get(ROLE).await?;
    let kept = items(&role["rules"]).iter().filter(|rule| !items(&rule["resources"]).contains(&json!(resource)));
    bed.patch(ROLE, json!({"rules": kept.collect::<Vec<_>>()})).await
}

pub(crate) fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// Whether the object is an account, or says what an account may do or what priority it or its pods have.
pub(crate) fn grants_access(object: &Value) -> bool {
    ["Role", "RoleBinding", "Account", "FlowSchema", "LevelConfiguration", "Class"]
        .iter()
        .any(|end| text(&object["kind"]).ends_with(end))
}
