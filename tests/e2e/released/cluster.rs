//! Whole clusters as commit eb706ce left them, and their restoration on a new control plane.

use lifeboat_core::util::time::{SignedDuration, Timestamp};
use lifeboat_testbed::rollouts;

use super::stored;
use crate::prelude::*;

/// `tests/fixtures/README.md` says what each has.
pub const ALL: [&str; 11] = [
    "bmcs",
    "brake-and-pause-of-all",
    "clouds",
    "detached-by-holder",
    "detached-by-label",
    "dry-run",
    "guarded",
    "leaders-notes",
    "paused",
    "records",
    "roll",
];

pub fn captured(name: &str) -> Value {
    stored(&format!("eb706ce/{name}"))
}

/// A testbed with this build's CRD and roles, whose cluster is the captured one as if that had been captured just now.
/// `values` are Helm's flags. The machines run and heartbeat, but for those that are `silent`.
///
/// The objects go straight into etcd, as those of a backup do, since the API server would give them new UIDs and
/// creation times. Kubernetes's controllers start only then, so that they never see half a cluster.
pub async fn restore(name: &str, values: &'static [&'static str], silent: &[&str]) -> Result<Testbed> {
    let options = Options { controllers: false, values, ..Options::default() };
    let (mut bed, cluster) = (Testbed::start(options.clone()).await?, captured(name));
    if items(&cluster["objects"]).iter().any(|object| object["kind"] == "Rollout") {
        rollouts::define(&bed, "argoproj.io", "Rollout").await?;
    }
    let age = SignedDuration::from_secs(from_now(0).duration_since(time(&cluster["capturedAt"])).as_secs());
    for object in items(&shifted(&cluster["objects"], age)?) {
        if object["kind"] == "Node" {
            let name = text(&object["metadata"]["name"]);
            let machine = ec2_machine(|machine| {
                machine.instance_id = text(&object["spec"]["providerID"]).replace("aws:///us-east-1a/", "");
                machine.kubelet_runs = !silent.contains(&name);
            });
            bed.fleet.lock().machines.insert(name.to_owned(), machine);
        }
        let mut object = object.clone();
        if object["kind"] == "StatefulSet" {
            // Another version of Kubernetes gives the same template another revision, and would replace the pods.
            object["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        }
        bed.plane.etcd.put(&key_in_etcd(&object), &object.to_string()).await?;
    }
    bed.plane.start_controllers(&options)?;
    let running = items(&cluster["objects"]).iter().filter(|object| object["status"]["phase"] == "Running");
    let running = running.filter(|pod| !silent.contains(&text(&pod["spec"]["nodeName"])));
    bed.fleet.serving(running.count(), |_| true).await?;
    Ok(bed)
}

fn key_in_etcd(object: &Value) -> String {
    let resource = match text(&object["kind"]) {
        "Node" => "minions".to_owned(),
        "NodeDrain" => "lifeboat.sh/nodedrains".to_owned(),
        "PodHolder" => "lifeboat.sh/podholders".to_owned(),
        "Rollout" => "argoproj.io/rollouts".to_owned(),
        kind => format!("{}s", kind.to_lowercase()),
    };
    let name = text(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/registry/{resource}/{namespace}/{name}"),
        None => format!("/registry/{resource}/{name}"),
    }
}

/// Moves every time in a fixture by the same amount, also in the JSON of an annotation.
pub fn shifted(value: &Value, by: SignedDuration) -> Result<Value> {
    // Whole seconds leave the digits after the second as they were stored, so that the text can be compared.
    let by = SignedDuration::from_secs(by.as_secs());
    let shift = |part: &str| {
        let Ok(time) = part.parse::<Timestamp>() else { return part.to_owned() };
        // A Lease's times must have exactly six digits after the second.
        let digits = part.split_once('.').map_or(0, |(_, fraction)| fraction.len() - "Z".len());
        format!("{:.digits$}", time + by)
    };
    let shift_escaped = |part: &str| part.strip_suffix('\\').map_or_else(|| shift(part), |inner| shift(inner) + "\\");
    Ok(serde_json::from_str(&value.to_string().split('"').map(shift_escaped).collect::<Vec<_>>().join("\""))?)
}
