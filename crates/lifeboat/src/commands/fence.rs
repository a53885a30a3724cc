//! `lifeboat fence`: an operator's word that a machine is off.

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use k8s_openapi::api::{
    authorization::v1::SelfSubjectAccessReview,
    core::v1::{PersistentVolume, PersistentVolumeClaim},
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use lifeboat_api::{NodeDrain, NodeDrainSpec, names};
use lifeboat_cluster::{
    kube::Kube,
    objects::{Lease, Pod},
    store::records::create,
    tools::release::on_node,
};
use lifeboat_core::model::receipts::record_name;
use lifeboat_core::{
    detect::signals,
    model::{
        heartbeat::SUSPECT_AFTER,
        node::NodeView,
        notice::{Notice, OPERATOR_SOURCE},
        pod::PodView,
        status::{self, Ending, Phase, Status},
    },
    util::{text, time::Timestamp},
};
use serde_json::json;

use super::{NO_CONTROLLER, about_records, no_controller_runs, progress::follow};
use crate::{
    cli::{FenceArgs, Format},
    terminal::{self, Exit, note, say_json},
};

pub async fn fence(kube: &Kube, args: FenceArgs) -> anyhow::Result<Exit> {
    ensure!(may_fence(kube).await?, "fencing needs the lifeboat-fence role: you may not patch nodedrains/status");
    let node = super::node(kube, &args.node).await?;
    let heartbeat = last_heartbeat(kube, &node).await?;
    let pods = kube.list(&kube.all(), on_node(&node.name), Pod::leaving).await?;
    for pod in &pods {
        if has_local_data(kube, pod).await {
            terminal::warn(format!(
                "{}/{} has a local volume, whose data stays on the machine",
                pod.namespace, pod.name
            ));
        }
    }
    if !args.yes {
        confirm(&node.name, pods.len())?;
    }
    ensure!(read_heartbeat(kube, &node.name).await? == heartbeat, "{}", alive(&node.name));

    let author = super::author(kube, &args.why).await;
    // The controller reckons the fence's ten minutes on the API server's clock, and this machine's may be wrong.
    let now = Kube::now();
    let attestation =
        status::Fence { by: author.by.clone(), at: now, boot_id: node.machine.boot_id.clone(), heartbeat };
    let name = record_name(&node.name, &format!("fence/{now}"));
    let summary = text::line(&format!("fenced {author}"), 256);
    let notices = vec![Notice { summary, ..signals::silence(heartbeat, OPERATOR_SOURCE, now) }];
    let spec = NodeDrainSpec { node_name: node.name, machine: Some(node.machine), notices, ..NodeDrainSpec::default() };
    let mut record = NodeDrain::new(&name, spec);
    record.set_author(&author);
    record.annotations_mut().extend(args.overrule_witness.then(|| (names::OVERRULES_WITNESS.into(), "true".into())));
    create(kube, &record).await.map_err(about_records)?;
    let patch = Patch::Merge(json!({"status": {"fence": attestation}}));
    let mut records =
        [kube.write(kube.all::<NodeDrain>().patch_status(&name, &PatchParams::default(), &patch)).await?];
    note(format!("nodedrain/{} attests that the machine is off", records[0].name_any()));

    let exit = if no_controller_runs(kube).await {
        terminal::warn(format!("{NO_CONTROLLER}. The attestation holds for 10 minutes."));
        Exit::Problems
    } else {
        let done = |status: &Status| status.is_final() || status.phase == Some(Phase::Stuck) || is_refused(status);
        let followed = follow(kube, &mut records, args.output.output, done).await?;
        if records[0].status.as_ref().is_some_and(is_refused) {
            bail!(
                "the cloud or the fence device reads the machine of {} as on, so nothing was forced. Turn it off first. \
                 If that reading is of another machine, repeat with --overrule-witness",
                args.node
            );
        }
        let freed = records[0].status.as_ref().is_some_and(|status| status.ending == Some(Ending::MachineOff));
        if followed == Exit::Interrupted { followed } else { Exit::unless(!freed) }
    };
    if args.output.output == Format::Json {
        say_json(&json!(records[0]));
    }
    Ok(exit)
}

fn is_refused(status: &Status) -> bool {
    status.fence.as_ref().is_some_and(|fence| status.refused_fence >= Some(fence.at))
}

async fn may_fence(kube: &Kube) -> anyhow::Result<bool> {
    let attributes =
        json!({"group": "lifeboat.sh", "resource": "nodedrains", "subresource": "status", "verb": "patch"});
    let review: SelfSubjectAccessReview = serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}))?;
    Ok(kube
        .write(kube.all().create(&PostParams::default(), &review))
        .await?
        .status
        .is_some_and(|status| status.allowed))
}

fn alive(node: &str) -> String {
    format!("{node} still heartbeats, so its machine is not off; use `lifeboat drain {node}`")
}

async fn read_heartbeat(kube: &Kube, node: &str) -> anyhow::Result<Option<Timestamp>> {
    Ok(kube.get(&kube.within::<Lease>(Lease::NODE_NAMESPACE), node).await?.and_then(|lease| lease.renewed()))
}

/// Fails if the node heartbeats. Clocks can differ, so a stamp that looks old is not enough by itself.
async fn last_heartbeat(kube: &Kube, node: &NodeView) -> anyhow::Result<Option<Timestamp>> {
    let (heartbeat, began) = (read_heartbeat(kube, &node.name).await?, Kube::now());
    if node.unreachable_since().is_some() && heartbeat.is_none_or(|at| began.duration_since(at) >= SUSPECT_AFTER) {
        return Ok(heartbeat);
    }
    ensure!(heartbeat.is_some(), "{} has no Lease, and Kubernetes does not find it unreachable", node.name);
    note(format!("Listening for a heartbeat from {} for {SUSPECT_AFTER:#}.", node.name));
    let listening = Instant::now();
    while listening.elapsed() < SUSPECT_AFTER.unsigned_abs() {
        tokio::time::sleep(Duration::from_millis(500)).await;
        ensure!(read_heartbeat(kube, &node.name).await? == heartbeat, "{}", alive(&node.name));
    }
    Ok(heartbeat)
}

async fn has_local_data(kube: &Kube, pod: &PodView) -> bool {
    for claim in &pod.claims {
        let claim = kube.get(&kube.within::<PersistentVolumeClaim>(&pod.namespace), claim).await.ok().flatten();
        let Some(name) = claim.and_then(|claim| claim.spec?.volume_name) else { continue };
        let volume =
            kube.get(&kube.all::<PersistentVolume>(), &name).await.ok().flatten().and_then(|volume| volume.spec);
        if volume.is_some_and(|spec| spec.local.is_some() || spec.host_path.is_some()) {
            return true;
        }
    }
    pod.local_data
}

fn confirm(node: &str, pods: usize) -> anyhow::Result<()> {
    let stakes = format!("This force-deletes {}. If the machine still runs, they run twice", text::count(pods, "pod"));
    if !std::io::stdin().is_terminal() {
        bail!("{stakes}. Make sure that it is off, then repeat with --yes");
    }
    note(format!("{stakes}.\nType the node's name to confirm that it is off:"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim() == node, "not confirmed; nothing was changed");
    Ok(())
}
