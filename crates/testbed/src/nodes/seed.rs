//! A machine's own drive: a tar archive of its boot script, settings, credentials and images.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{Image, name, network::HOST, workload};
use crate::{Testbed, control_plane::kubeconfig, process, repository};

/// When the machine shuts down, the kubelet gives ordinary pods this many seconds, and critical ones the rest.
const SHUTDOWN_SECONDS: u64 = 10;
const CRITICAL_SHUTDOWN_SECONDS: u64 = 20;

/// Returns the archives' names, in the testbed's folder.
pub async fn archive_images(bed: &Testbed, images: &[Image<'_>]) -> Result<Vec<String>> {
    let mut archives = Vec::new();
    for (index, (program, name)) in images.iter().enumerate() {
        let archive = format!("image-{index}.tar");
        if program.extension().is_some_and(|it| it == "tar") {
            std::fs::copy(program, bed.plane.path(&archive))?;
        } else {
            let mut command = bed.plane.command("tools/image.sh");
            command.arg(program).arg(name).arg(bed.plane.path(&archive));
            process::run(command).await?.success()?;
        }
        archives.push(archive);
    }
    Ok(archives)
}

pub async fn write(bed: &Testbed, number: usize, nodes: usize, instance: &str, images: &[String]) -> Result<PathBuf> {
    let (node, server) = (name(number), format!("https://{HOST}:{}", bed.plane.port));
    let peers: Vec<_> = (1..=nodes).filter(|peer| *peer != number).map(|peer| peer.to_string()).collect();
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": format!("aws:///us-east-1a/{instance}"),
        "cgroupDriver": "cgroupfs",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "localStorageCapacityIsolation": false,
        "shutdownGracePeriod": format!("{}s", SHUTDOWN_SECONDS + CRITICAL_SHUTDOWN_SECONDS),
        "shutdownGracePeriodCriticalPods": format!("{CRITICAL_SHUTDOWN_SECONDS}s"),
    });
    let containerd = format!(
        "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = \"{}\"\ncni.bin_dir = \"/usr/lib/cni\"\n",
        workload::IMAGE
    );
    let as_user = |user: &str| kubeconfig(user, &server, &format!("token-of-{user}")).to_string();
    let files = [
        ("settings", format!("NAME={node} NUMBER={number} PEERS='{}' IMAGES='{}'", peers.join(" "), images.join(" "))),
        ("boot.sh", std::fs::read_to_string(repository().join("crates/testbed/nodes/boot.sh"))?),
        ("containerd.toml", containerd),
        ("kubelet.json", kubelet.to_string()),
        ("kubelet.kubeconfig", as_user(&format!("system:node:{node}"))),
        ("kube-proxy.kubeconfig", as_user("system:kube-proxy")),
    ];
    let (seed, mut tar) = (bed.plane.path(&format!("{node}.tar")), bed.plane.command("tar"));
    tar.current_dir(bed.plane.path("")).arg("-cf").arg(&seed).args(images);
    for (file, content) in files {
        bed.plane.write(file, content)?;
        tar.arg(file);
    }
    process::run(tar).await?.success()?;
    Ok(seed)
}
