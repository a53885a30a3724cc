//! Runs the commands of each install page as they are written, in a copy of the checkout.

use std::process::Command;

use anyhow::Context;
use lifeboat_testbed::{
    cloud::{
        azure::Azure,
        gcp::{SUBSCRIPTION, TOPIC},
        moto::Moto,
    },
    process::{self, Process},
    repository, tool,
};

use crate::{
    pages::{Variables, blocks, commands, run_lines, shell, without_the_chart},
    prelude::*,
};

async fn follow(bed: &Testbed, page: &str, variables: Variables) -> Result<String> {
    run_lines(bed, page, commands(&blocks(page, "sh")?.concat()), variables).await
}

fn with(mut variables: Variables, more: &[(&str, &str)]) -> Variables {
    variables.extend(more.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    variables
}

#[tokio::test]
async fn the_first_drain() -> Result<()> {
    let bed = without_the_chart(&["a", "b"], Platform::Metal).await?;
    assert_has(&follow(&bed, "first-drain.md", Vec::new()).await?, "replaced first");
    assert!(!bed.is_marked("a").await && !bed.is_marked("b").await);
    Ok(())
}

#[tokio::test]
async fn the_first_drain_stops_where_lifeboat_is_installed() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "b"]).await?;
    let outcome = follow(&bed, "first-drain.md", Vec::new()).await;
    assert_has(&format!("{:#}", outcome.err().context("the page ran to its end")?), "AlreadyExists");
    Ok(())
}

/// A controller in the namespace `default`, with an administrator's rights, as on the page about a first drain.
fn run_by_hand(bed: &Testbed) -> Result<Process> {
    let mut command = bed.command(&["run", "--listen=127.0.0.1:0", "--namespace=default"]);
    Process::start(&mut command, &bed.plane.path("by-hand.log"))
}

#[tokio::test]
async fn a_controller_in_a_second_namespace_begins_only_when_the_first_has_gone() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let installed = bed.lifeboat().leading().await?;

    let second = run_by_hand(&bed)?;

    let has_decided = async || ["leading", "not starting"].iter().any(|words| second.log().contains(words));
    until("it leads, or says why not", has_decided).await?;
    assert_has(&second.log(), "another Lifeboat runs in the namespace lifeboat");
    installed.signal("TERM")?;
    until("it leads", async || second.log().contains("leading")).await
}

#[tokio::test]
async fn a_tenants_lease_of_the_same_name_does_not_keep_a_controller_from_restarting() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let first = bed.lifeboat().leading().await?;
    let held = json!({"holderIdentity": "tenant", "renewTime": format!("{:.6}", from_now(15))});
    bed.apply(object("coordination.k8s.io/v1", "Lease", "lifeboat", held)).await?;

    first.signal("TERM")?;

    assert!(!bed.lifeboat().leading().await?.log().contains("not starting"));
    Ok(())
}

#[tokio::test]
async fn bare_metal() -> Result<()> {
    let bed = without_the_chart(&["a", "b"], Platform::Metal).await?;
    assert_has(&follow(&bed, "install-bare-metal.md", Vec::new()).await?, "ok    permissions");
    Ok(())
}

#[tokio::test]
async fn eks_beside_another_clusters_stack() -> Result<()> {
    let bed = without_the_chart(&[], Platform::Ec2).await?;
    let moto = Moto::start(&bed).await?;
    moto.add_node(&bed, "a").await?;
    moto.add_node(&bed, "b").await?;
    let variables = [("AWS_ENDPOINT_URL", &*moto.url), ("YOUR_ROLE_ARN", "arn:aws:iam::123456789012:role/admin")];
    let variables = with(Vec::new(), &variables);

    assert_has(&follow(&bed, "install-eks.md", variables.clone()).await?, "ok    drill: recorded");

    let deploy = commands(&blocks("install-eks.md", "sh")?.concat())
        .into_iter()
        .find(|line| line.starts_with("aws cloudformation deploy"));
    let for_another = format!("CLUSTER=other; {}", deploy.context("no stack is made")?);
    process::run(shell(&bed, &variables, &for_another)?).await?.success()?;
    let queues = moto.sqs.list_queues().queue_name_prefix("lifeboat-").send().await?;
    assert_eq!(queues.queue_urls().len(), 4, "each has its queue and its dead letters");
    Ok(())
}

#[tokio::test]
async fn gke() -> Result<()> {
    let bed = without_the_chart(&["a", "b"], Platform::Gce).await?;
    let gcp = Gcp::start(&bed).await?;
    let outputs = [
        ("PROJECT", "demo-project"),
        ("OUTPUT_subscription", SUBSCRIPTION),
        ("OUTPUT_topic", TOPIC),
        ("OUTPUT_service_account", "lifeboat-shop@demo-project.iam.gserviceaccount.com"),
    ];
    assert_has(&follow(&bed, "install-gke.md", with(gcp.environment(), &outputs)).await?, "ok    drill: recorded");
    Ok(())
}

#[tokio::test]
async fn aks() -> Result<()> {
    let bed = without_the_chart(&["a", "b"], Platform::Azure).await?;
    let azure = Azure::start(&bed).await?;
    let outputs = [("GROUP", "shop"), ("OUTPUT_client_id", "00000000-0000-0000-0000-000000000001")];
    assert_has(&follow(&bed, "install-aks.md", with(azure.environment(), &outputs)).await?, "ok    agents");
    Ok(())
}

#[test]
fn the_chart_takes_the_values_of_the_flux_and_argo_cd_examples() -> Result<()> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&blocks("gitops.md", "yaml")?.join("---\n"))?;
    for place in ["/spec/values", "/spec/source/helm/valuesObject"] {
        let values = objects.iter().find_map(|it| it.pointer(place)).context(place)?;
        let given = values.as_object().context(place)?.iter().map(|(key, value)| format!("--set-json={key}={value}"));
        let mut helm = Command::new(tool("helm")?);
        helm.args(["template", "lifeboat", "charts/lifeboat", "--kube-version=1.34.3"]).args(given);
        let output = helm.env_clear().current_dir(repository()).output()?;
        assert_has(&String::from_utf8([output.stdout, output.stderr].concat())?, "kind: DaemonSet");
    }
    Ok(())
}
