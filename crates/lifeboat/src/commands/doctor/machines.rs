//! Each node with its BMC, going by what the leader has published.

use kube::{ResourceExt, api::ListParams};
use lifeboat_api::names;
use lifeboat_cluster::{
    kube::Kube,
    objects::{Lease, Node},
};
use lifeboat_core::{
    model::node::NodeView,
    proof::binding::{self, Bindings},
    util::text::count,
};
use lifeboat_provider::device::{Device, Inventory};

use super::{CheckResult, CheckStatus};

const BINDING_HELP: &str = "see docs/redfish.md#which-bmc-a-node-has";

pub async fn check(kube: &Kube, leader: &Lease) -> anyhow::Result<Vec<CheckResult>> {
    let (api, name) =
        (kube.within::<Lease>(&leader.namespace().unwrap_or_default()), leader.name_any() + names::MACHINES_SUFFIX);
    let lease = kube.get(&api, &name).await?;
    let Some((inventory, lease)) = lease.as_ref().and_then(Lease::devices).zip(lease) else {
        return Ok(vec![CheckResult::new(
            "BMCs",
            CheckStatus::Warning,
            "the leader has not published them",
            "see its log",
        )]);
    };
    let nodes = kube.list(&kube.all(), ListParams::default(), |node: Node| Some(node.into_default_view())).await?;
    let mut findings = Vec::from_iter(inventory.problem.as_ref().map(|problem| {
        let fix = "correct the file; a replica that starts before then reads no BMC";
        let meanwhile = if inventory.devices.is_empty() { "no BMC is read" } else { "the last good one still applies" };
        CheckResult::new("inventory", CheckStatus::Failed, format!("{meanwhile}: {problem}"), fix)
    }));
    findings.extend(inventory.devices.iter().filter_map(|device| {
        let fix = "check its entry; pin a fingerprint only once you know that it is that BMC's";
        Some(CheckResult::new(&format!("BMC {}", device.url), CheckStatus::Failed, device.problem.as_ref()?, fix))
    }));
    let bindings = lease.bindings();
    findings.extend(nodes.iter().filter_map(|node| of_node(node, &nodes, &inventory, &bindings)));
    findings.extend(
        (inventory.left_out > 0)
            .then(|| CheckResult::ok("BMCs", format!("{} not listed", count(inventory.left_out, "more BMC")))),
    );
    Ok(findings)
}

/// `None` for a cloud's node, and for one whose BMC may be among those that are not listed.
fn of_node(node: &NodeView, nodes: &[NodeView], inventory: &Inventory, bindings: &Bindings) -> Option<CheckResult> {
    let (check, uuid) = (format!("node {}", node.name), binding::uuid_of(node));
    let systems = inventory.devices.iter().flat_map(|device| device.systems.iter().map(move |system| (device, system)));
    let found: Vec<(&Device, _)> = systems.filter(|(_, system)| Some(system.0) == uuid).collect();
    let named = inventory.devices.iter().find(|device| device.node.as_ref() == Some(&node.name));
    let twin = || nodes.iter().find(|other| other.name != node.name && binding::uuid_of(other) == uuid);
    let why = match (&found[..], named) {
        ([], None) if !node.machine.is_unclaimed() || inventory.left_out > 0 => return None,
        _ if uuid.is_none() => "it reports no usable system UUID".to_owned(),
        ([], None) => "no BMC that answers has a system with its UUID".to_owned(),
        (_, Some(named)) if found.iter().all(|(device, _)| *device != named) => {
            format!("the inventory names {} for it, where no system with its UUID was found", named.url)
        }
        ([(device, system)], _) => match (&device.node, twin()) {
            (_, Some(twin)) => format!("node {} reports the same system UUID", twin.name),
            (Some(other), _) if *other != node.name => {
                format!("the inventory gives its BMC, {}, to node {other}", device.url)
            }
            (None, _) if bindings.is_broken(node) => {
                "its UUID has changed, or its system read as off while it ran".to_owned()
            }
            (None, _) if !bindings.is_bound(node) => {
                format!("{} has not read it as on while it heartbeated", device.url)
            }
            _ => {
                let when = if device.problem.is_some() { " when it last answered" } else { "" };
                return Some(CheckResult::ok(&check, format!("BMC {}, power {}{when}", device.url, system.1)));
            }
        },
        _ => "several systems have its UUID".to_owned(),
    };
    Some(CheckResult::new(&check, CheckStatus::Warning, format!("unbound: {why}"), BINDING_HELP))
}
