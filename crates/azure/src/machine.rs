//! What a providerID and Resource Manager's answers say of a virtual machine.

use lifeboat_core::proof::{PowerReport, PowerState};
use serde_json::Value;

/// The machine's path in Resource Manager. A kubelet can choose its own providerID, so only a machine's path is taken.
pub fn path(provider_id: &str) -> Option<&str> {
    let path = provider_id.strip_prefix("azure://")?;
    let lower = path.to_lowercase();
    let parts: Vec<_> = lower.strip_prefix('/')?.split('/').collect();
    let is_name = |part: &&str| {
        !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
    };
    let is_machine = matches!(
        parts[..],
        ["subscriptions", _, "resourcegroups", _, "providers", "microsoft.compute", ref rest @ ..]
            if matches!(rest, ["virtualmachines", _] | ["virtualmachinescalesets", _, "virtualmachines", _])
    );
    (is_machine && parts.iter().all(is_name)).then_some(path)
}

pub fn observe(machine: &Value) -> PowerReport {
    let properties = &machine["properties"];
    let statuses = properties["instanceView"]["statuses"].as_array().into_iter().flatten();
    let codes: Vec<_> = statuses.filter_map(|status| status["code"].as_str()).map(str::to_lowercase).collect();
    let code = |kind: &str| codes.iter().find_map(|code| code.strip_prefix(kind));
    let state = match (code("powerstate/"), code("provisioningstate/")) {
        (Some("running" | "starting"), _) => PowerState::On,
        // A hibernated machine has the power code `deallocated` too, but it can resume with its pods running.
        _ if code("hibernationstate/") == Some("hibernated") => PowerState::Frozen,
        (Some("stopping" | "deallocating"), _) => PowerState::Stopping,
        // Either can show for a moment while the machine starts.
        (Some("stopped" | "deallocated"), Some("succeeded")) => PowerState::Stopped,
        _ => PowerState::Unknown,
    };
    // Azure tells no time of the last start. This at least shows a new machine that has an old one's id.
    let started_at = properties["timeCreated"].as_str().and_then(|time| time.parse().ok());
    PowerReport { state, started_at, spot: properties["priority"] == "Spot", ..PowerReport::default() }
}

/// For a 404. A group or a subscription that is missing says nothing of the machine.
pub fn absent(code: &str) -> PowerReport {
    PowerReport::absent(if matches!(code, "ResourceNotFound" | "NotFound") {
        PowerState::Destroyed
    } else {
        PowerState::Unknown
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_machine_that_has_finished_stopping_and_is_not_hibernated_is_off() {
        for (codes, state) in [
            ("ProvisioningState/succeeded PowerState/deallocated", PowerState::Stopped),
            ("provisioningstate/Succeeded powerstate/Stopped", PowerState::Stopped),
            ("ProvisioningState/updating PowerState/stopped", PowerState::Unknown),
            ("ProvisioningState/succeeded PowerState/deallocated HibernationState/Hibernated", PowerState::Frozen),
            ("ProvisioningState/updating PowerState/deallocating", PowerState::Stopping),
            ("ProvisioningState/updating PowerState/starting", PowerState::On),
            ("ProvisioningState/succeeded", PowerState::Unknown),
        ] {
            let statuses: Vec<_> = codes.split(' ').map(|code| json!({"code": code})).collect();
            assert_eq!(
                observe(&json!({"properties": {"instanceView": {"statuses": statuses}}})).state,
                state,
                "{codes}"
            );
        }
    }

    #[test]
    fn only_a_machines_provider_id_gives_a_path() {
        let group = "azure:///subscriptions/s/resourceGroups/MC_g/providers/Microsoft.Compute";
        for (rest, is_machine) in [
            ("virtualMachines/vm-1", true),
            ("virtualMachineScaleSets/pool/virtualMachines/12", true),
            ("virtualMachineScaleSets/pool", false),
            ("virtualMachines/..", false),
            ("virtualMachines/vm-1?api-version=1", false),
            ("virtualMachines/vm-1/delete", false),
        ] {
            assert_eq!(path(&format!("{group}/{rest}")).is_some(), is_machine, "{rest}");
        }
    }

    #[test]
    fn no_edit_of_a_provider_id_leads_a_request_elsewhere() {
        let group = "azure:///subscriptions/1/resourceGroups/nodes/providers/Microsoft.Compute";
        let samples =
            [format!("{group}/virtualMachines/one"), format!("{group}/virtualMachineScaleSets/pool/virtualMachines/0")];
        crate::fuzz::edits_of(&samples.each_ref().map(String::as_str), |id| {
            let Some(path) = path(id) else { return false };
            let url = reqwest::Url::parse(&format!("https://azure.example{path}")).unwrap();
            assert!(
                url.query().is_none()
                    && url.fragment().is_none()
                    && url.path().split('/').count() == path.split('/').count()
            );
            true
        });
    }
}
