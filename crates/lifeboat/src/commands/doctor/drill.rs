//! Sends a test notice through the real queue, and waits for its record.

use std::time::{Duration, Instant};

use anyhow::bail;
use lifeboat_api::NodeDrain;
use lifeboat_cluster::{kube::Kube, tools::release::on_node};

use lifeboat_provider::message::drill_body;

use super::{CheckResult, CheckStatus};
use crate::{cli::DoctorArgs, commands, providers};

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(kube: &Kube, node: &str, args: &DoctorArgs) -> anyhow::Result<CheckResult> {
    commands::node(kube, node).await?;
    let (now, began) = (Kube::now(), Instant::now());
    let id = format!("drill/{}", now.as_microsecond());
    let body = drill_body(&id, node, now);
    let sent = match (&args.pubsub_topic, &args.sqs_queue_url) {
        (Some(topic), _) => providers::gcp::send(topic, &body).await,
        (None, Some(url)) => providers::aws::send(url, &body).await,
        (None, None) => bail!("--drill needs --sqs-queue-url or --pubsub-topic"),
    };
    if let Err(error) = sent {
        let fix = "the drill uses your own cloud credentials: they need sqs:SendMessage or pubsub.topics.publish";
        return Ok(CheckResult::new("drill", CheckStatus::Failed, format!("not sent: {error:#}"), fix));
    }
    let holds_it = |record: &NodeDrain| record.spec.notices.iter().any(|notice| notice.id == id);
    while began.elapsed() < PATIENCE {
        if !commands::records(kube, on_node(node), holds_it).await?.is_empty() {
            return Ok(CheckResult::ok(
                "drill",
                format!("recorded {:.2} s after it was sent", began.elapsed().as_secs_f64()),
            ));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let fix = "check that the controller reads this queue, and that nothing else does";
    Ok(CheckResult::new("drill", CheckStatus::Failed, format!("not recorded within {} s", PATIENCE.as_secs()), fix))
}
