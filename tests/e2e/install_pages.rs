//! Runs the commands of each install page as they are written, in a copy of the checkout.

use std::process::Command;

use anyhow::Context;
use lifeboat_testbed::{
    cloud::{
        azure::Azure,
        gcp::{SUBSCRIPTION, TOPIC},
        metadata::Metadata,
        moto::Moto,
    },
    process::{self, Process},
    replica::binary,
    repository, tool,
};

use crate::prelude::*;

type Variables = Vec<(String, String)>;

/// The page's blocks of code in this language.
fn blocks(page: &str, language: &str) -> Result<Vec<String>> {
    let page = std::fs::read_to_string(repository().join("docs").join(page))?;
    let blocks = page.split("```").skip(1).step_by(2);
    Ok(blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect())
}

/// The page's `sh` blocks, a command at a time.
fn commands(page: &str) -> Result<Vec<String>> {
    let script = blocks(page, "sh")?.concat().replace("\\\n", "");
    Ok(script.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect())
}

/// A shell that has the variables of the commands before it.
fn shell(bed: &Testbed, variables: &Variables, line: &str) -> Result<Command> {
    let mut bash = bed.plane.command("bash");
    let programs = [binary(), tool("helm")?].map(|path| path.with_file_name("").display().to_string()).join(":");
    let script = format!(
        "set -eao pipefail; PATH={programs}:$PATH; . tests/deploy/page-shell.sh; . ./state\n{line}\nexport -p >state"
    );
    bash.current_dir(bed.plane.path("checkout")).args(["-c", &script]).envs(variables.iter().cloned());
    bash.envs([("REGISTRY", "registry.example.com"), ("CLUSTER", "shop"), ("SOME_NODE", "a")]);
    Ok(bash)
}

async fn copy_the_checkout(bed: &Testbed) -> Result<()> {
    let script = r#"mkdir -p checkout/tests mirror && cd checkout && touch state token ca.crt
        cp -r "$0/charts" "$0/deploy" . && cp -r "$0/tests/deploy" tests
        cp -rs "$0"/.tools/env/plugins/* ../mirror/registry.opentofu.org
        printf 'provider_installation {\n filesystem_mirror { path = "%s" }\n}\n' "$HOME/mirror" >"$HOME/.tofurc""#;
    let mut bash = bed.plane.command("bash");
    bash.current_dir(bed.plane.path("")).args(["-ec", script]).arg(repository().canonicalize()?);
    process::run(bash).await?.success().map(drop)
}

/// Starts an agent for each node, if the chart has made their DaemonSet.
async fn start_agents(bed: &Testbed) -> Result<Vec<(Process, Metadata)>> {
    let mut agents = Vec::new();
    if bed.get("/apis/apps/v1/namespaces/lifeboat/daemonsets/lifeboat-agent").await.is_ok() {
        for node in items(&bed.get("/api/v1/nodes").await?["items"]) {
            let platform = match text(&node["spec"]["providerID"]).split(':').next() {
                Some("aws") => Platform::Ec2,
                Some("gce") => Platform::Gce,
                _ => Platform::Azure,
            };
            let metadata = Metadata::start(platform).await?;
            agents.push((bed.agent(text(&node["metadata"]["name"]), &metadata, &[]).await?, metadata));
        }
    }
    Ok(agents)
}

/// Returns what the commands printed. In a kubelet's place, it runs the controller and the agents as the chart says.
async fn follow(bed: &Testbed, page: &str, variables: Variables) -> Result<String> {
    copy_the_checkout(bed).await?;
    bed.plane.write("checkout/values.yaml", blocks(page, "yaml")?.first().map_or("", String::as_str))?;
    // A namespace that Helm creates has no level.
    let unlabelled = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    bed.patch("/api/v1/namespaces/lifeboat", unlabelled).await?;
    let mut agents = Vec::new();
    let (mut printed, mut is_outdated, mut _controller, mut _by_hand) = (String::new(), false, None, None);
    for line in commands(page)? {
        is_outdated |= line.starts_with("helm ");
        if line.starts_with("lifeboat run") {
            let started =
                Process::start(&mut shell(bed, &variables, &format!("exec {line}"))?, &bed.plane.path("run.log"))?;
            until("it leads", async || started.log().contains("leading")).await.with_context(|| started.log())?;
            _by_hand = Some(started);
            continue;
        }
        if line.starts_with("lifeboat ") && std::mem::take(&mut is_outdated) {
            if agents.is_empty() {
                agents = start_agents(bed).await?;
            }
            _controller.take().iter().try_for_each(|earlier: &Replica| earlier.signal("TERM"))?;
            let cloud =
                variables.iter().filter(|(name, _)| !name.starts_with("LIFEBOAT_") || name.ends_with("_ENDPOINT"));
            _controller = Some(
                bed.lifeboat().cloud(cloud.cloned().collect()).flags(&rendered_arguments(bed).await?).leading().await?,
            );
            // As the pages say, the controller takes a moment to reach its cloud.
            until("doctor passes", async || bed.cli(&["doctor"]).await.is_ok_and(|it| it.code == Some(0))).await?;
        }
        printed += &process::run(shell(bed, &variables, &line)?).await?.success().context(line)?;
    }
    Ok(printed)
}

async fn without_the_chart(nodes: &[&str], platform: Platform) -> Result<Testbed> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(nodes, platform).await.map(|()| bed)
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

    let deploy = commands("install-eks.md")?.into_iter().find(|line| line.starts_with("aws cloudformation deploy"));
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
    assert_has(&follow(&bed, "install-aks.md", with(azure.environment(), &outputs)).await?, "ok    permissions");
    Ok(())
}
