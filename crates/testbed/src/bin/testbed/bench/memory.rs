//! The peak memory under the inputs that cost the most.

use anyhow::Result;
use lifeboat_testbed::{
    Options, Replica, Testbed,
    fleet::Platform,
    manifests::{With, cluster_object, pod, volume},
    pause, until,
};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::names;

pub async fn run() -> Result<()> {
    let bed = Testbed::start(Options { is_test: false, controllers: false, ..Options::default() }).await?;
    messages(&bed, "10 messages of 145,000 objects", 10, &json!(vec![json!({"": 0}); 145_000]).to_string()).await?;
    let within_limits = json!({"values": vec![json!({"": 0}); 9_990], "text": "x".repeat(950_000)});
    messages(&bed, "200 messages just within the limits", 200, &within_limits.to_string()).await?;
    stalled_clients(&bed).await?;
    attachments(&bed).await
}

fn report(what: &str, lifeboat: &Replica) -> Result<()> {
    println!("{what}: peak {:.0} MiB, {} open files", lifeboat.memory("VmHWM")?, lifeboat.open_files()?);
    lifeboat.signal("TERM")
}

async fn messages(bed: &Testbed, what: &str, count: usize, body: &str) -> Result<()> {
    (0..count).for_each(|_| bed.aws.send(body));
    let lifeboat = bed.lifeboat().leading().await?;
    until("the queue is empty", async || bed.aws.depth() == 0).await?;
    report(what, &lifeboat)
}

async fn stalled_clients(bed: &Testbed) -> Result<()> {
    let lifeboat = bed.lifeboat().leading().await?;
    let (header, mut clients) = (format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(300_000)), Vec::new());
    for _ in 0..1050 {
        let mut client = TcpStream::connect(("127.0.0.1", lifeboat.port)).await?;
        // The controller may hang up before it has all of it.
        let _ = client.write_all(header.as_bytes()).await;
        clients.push(client);
    }
    pause(1.0).await;
    report("1,050 clients that stall in a 300 KB header", &lifeboat)
}

async fn attachments(bed: &Testbed) -> Result<()> {
    let nodes = names("node", 30);
    bed.fleet.add_all(&nodes, Platform::Ec2).await?;
    let attachment = |name: String| {
        let spec = json!({"attacher": "csi", "nodeName": "elsewhere", "source": {"persistentVolumeName": name}});
        cluster_object("storage.k8s.io/v1", "VolumeAttachment", &name, spec)
    };
    bed.apply_all(names("volume", 5000).into_iter().map(attachment)).await?;
    // Each node has a pod with a volume, since an empty one gives no reason to read the attachments.
    bed.apply_all(nodes.iter().flat_map(|node| volume(node).into_iter().chain([pod(node, node).claiming(node)])))
        .await?;
    let lifeboat = bed.lifeboat().leading().await?;
    let instances: Vec<_> = nodes.iter().map(|node| bed.fleet.instance_id(node)).collect();
    instances.iter().for_each(|instance| bed.aws.begin_hook("asg-terminate-direct", instance));
    until("the hooks are completed", async || instances.iter().all(|it| bed.aws.hook(it).completed.is_some())).await?;
    report("30 nodes scaled in beside 5,000 VolumeAttachments", &lifeboat)
}
