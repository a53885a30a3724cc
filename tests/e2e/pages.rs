//! Runs commands from the manual as they are written, in a copy of the checkout.

use std::process::Command;

use anyhow::Context;
use lifeboat_testbed::{
    cloud::metadata::Metadata,
    guard::Guard,
    process::{self, Process},
    replica::binary,
    repository, tool,
};

use crate::{platforms::running_hooks, prelude::*};

pub type Variables = Vec<(String, String)>;

/// The page's blocks of code in this language.
pub fn blocks(page: &str, language: &str) -> Result<Vec<String>> {
    let page = std::fs::read_to_string(repository().join("docs").join(page))?;
    let blocks = page.split("```").skip(1).step_by(2);
    Ok(blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect())
}

pub fn commands(script: &str) -> Vec<String> {
    script.replace("\\\n", "").lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// A shell that has the variables of the commands before it.
pub fn shell(bed: &Testbed, variables: &Variables, line: &str) -> Result<Command> {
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
    let script = r#"mkdir -p checkout/tests mirror && cd checkout && touch state token ca.crt password
        cp -r "$0"/{charts,deploy,tools,LICENSE,README.md} . && cp -r "$0/tests/deploy" tests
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

/// The API server cannot reach a simulated pod, so the guard's webhook is pointed at this replica.
async fn start_controller(bed: &Testbed, cloud: Variables) -> Result<Replica> {
    let arguments = rendered_arguments(bed).await?;
    let (guards, others): (Vec<_>, Vec<_>) = arguments.into_iter().partition(|it| it.starts_with("--guard-"));
    if guards.is_empty() {
        return bed.lifeboat().cloud(cloud).flags(&others).leading().await;
    }
    let guard = Guard::new(bed).await?;
    let replica = guard.lifeboat(bed).cloud(cloud).flags(&others).leading().await?;
    guard.register(bed, &replica).await.map(|()| replica)
}

/// Returns what the commands printed. In a kubelet's place, it runs the controller and the agents as the chart says.
pub async fn run_lines(bed: &Testbed, page: &str, lines: Vec<String>, variables: Variables) -> Result<String> {
    copy_the_checkout(bed).await?;
    if let Some(file) = blocks(page, "yaml")?.first() {
        let name = file.lines().next().and_then(|line| line.strip_prefix("# ")).unwrap_or("values.yaml");
        bed.plane.write(&format!("checkout/{name}"), file)?;
    }
    // A namespace that Helm creates has no level.
    let unlabelled = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    bed.patch("/api/v1/namespaces/lifeboat", unlabelled).await?;
    let mut agents = Vec::new();
    let (mut printed, mut is_outdated, mut _controller, mut _by_hand) = (String::new(), false, None, None);
    for line in lines {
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
            _controller = Some(start_controller(bed, cloud.cloned().collect()).await?);
            // As the pages say, the controller takes a moment to reach its cloud.
            until("doctor passes", async || bed.cli(&["doctor"]).await.is_ok_and(|it| it.code == Some(0))).await?;
        }
        printed += &running_hooks(bed, process::run(shell(bed, &variables, &line)?)).await.context(line)?;
    }
    Ok(printed)
}

pub async fn without_the_chart(nodes: &[&str], platform: Platform) -> Result<Testbed> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(nodes, platform).await.map(|()| bed)
}
