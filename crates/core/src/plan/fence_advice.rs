//! What to tell the person who has to get a silent node's pods freed: which machine it is, what its witness says of it,
//! and the one command to run next.

use super::inputs::Inputs;
use crate::{
    model::{
        provider_id::{AWS_SCHEME, AZURE_SCHEME, GCE_SCHEME, is_ec2_instance, provider_key},
        status::Witness,
    },
    proof::{PowerState, Reading},
    util::text,
};

/// `held` is the number of pods that wait for proof.
pub(super) fn explain(s: &Inputs, held: usize) -> String {
    let provider_id = s.machine.provider_id.as_deref().unwrap_or_default();
    let machine = match provider_key(provider_id) {
        "" => "the machine".to_owned(),
        key if is_ec2_instance(key) => format!("instance {}", text::line(key, 64)),
        key => format!("machine {}", text::line(key, 300)),
    };
    let fence = format!("Make sure that the machine is off, then run: lifeboat fence {}", s.node_name());
    let what_next = match s.reading.map(|reading| (witness(reading, provider_id), &reading.report)) {
        None => format!("No cloud or fence device has given the power of {machine}. {fence}"),
        Some((witness, report)) => match report.state {
            PowerState::On => {
                let how =
                    stop_command(provider_id, report.spot).map(|command| format!(": {command}")).unwrap_or_default();
                format!(
                    "{witness} reads {machine} as running, so a fence would be refused. Power it off, and Lifeboat frees the pods{how}"
                )
            }
            PowerState::Stopping => {
                format!("{witness} reads {machine} as stopping. Lifeboat frees the pods once it is off")
            }
            PowerState::Frozen => {
                format!("{witness} reads {machine} as hibernated, so its pods can wake again. {fence}")
            }
            PowerState::Stopped | PowerState::Destroyed | PowerState::Unknown => {
                format!("{witness} gives no reading of {machine} that proves it off. {fence}")
            }
        },
    };
    format!("{} cannot be freed without proof. {what_next}", text::count(held, "pod"))
}

fn witness(reading: &Reading, provider_id: &str) -> &'static str {
    match reading.witness {
        Witness::Cloud if provider_id.starts_with(GCE_SCHEME) => "Compute Engine",
        Witness::Cloud if provider_id.starts_with(AZURE_SCHEME) => "Azure",
        Witness::Cloud if provider_id.starts_with(AWS_SCHEME) => "EC2",
        Witness::Cloud | Witness::Operator => "The cloud",
        Witness::Bmc => "Its BMC",
        Witness::Webhook => "Its fence device",
    }
}

/// Whoever registers a Node chooses its `providerID`, and people paste this command into a shell. So there is none for an
/// id that has any character which a shell could act on.
fn stop_command(provider_id: &str, is_spot: bool) -> Option<String> {
    let (scheme, path) = provider_id.split_once("://")?;
    let parts: Vec<_> = path.trim_start_matches('/').split('/').collect();
    let is_plain =
        |part: &&str| !part.starts_with('-') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !parts.iter().all(is_plain) || path.len() > 300 {
        return None;
    }
    match (scheme, &parts[..]) {
        // A one-time spot instance cannot be stopped.
        ("aws", [.., id]) if is_ec2_instance(id) && is_spot => {
            Some(format!("aws ec2 terminate-instances --instance-ids {id}"))
        }
        ("aws", [.., id]) if is_ec2_instance(id) => Some(format!("aws ec2 stop-instances --force --instance-ids {id}")),
        ("gce", [project, zone, name]) => {
            Some(format!("gcloud compute instances stop {name} --zone {zone} --project {project}"))
        }
        ("azure", [_, subscription, _, group, _, _, _, set, _, index]) => Some(format!(
            "az vmss stop --skip-shutdown --subscription {subscription} --resource-group {group} --name {set} --instance-ids {index}"
        )),
        ("azure", [_, _, _, _, _, _, _, _]) => Some(format!("az vm stop --skip-shutdown --ids /{}", parts.join("/"))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cloud_has_its_own_command_and_an_id_that_a_shell_could_act_on_has_none() {
        let azure = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
        for (provider_id, is_spot, expected) in [
            ("aws:///us-east-1a/i-01", false, Some("aws ec2 stop-instances --force --instance-ids i-01")),
            ("aws:///us-east-1a/i-01", true, Some("aws ec2 terminate-instances --instance-ids i-01")),
            ("gce://shop/z-a/n-1", false, Some("gcloud compute instances stop n-1 --zone z-a --project shop")),
            (
                &format!("{azure}/virtualMachineScaleSets/pool/virtualMachines/3"),
                false,
                Some("az vmss stop --skip-shutdown --subscription s --resource-group g --name pool --instance-ids 3"),
            ),
            ("aws:///us-east-1a/i-01;reboot", false, None),
            ("gce://shop/z-a/--quiet", false, None),
            ("k3s://worker-1", false, None),
        ] {
            assert_eq!(stop_command(provider_id, is_spot).as_deref(), expected, "{provider_id}");
        }
    }
}
