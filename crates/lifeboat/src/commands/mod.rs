//! One module per command, and the lookups that several share.

mod account;
mod agent;
mod cancel;
mod census;
mod check;
mod controller;
mod doctor;
mod drain;
mod explain;
mod fence;
mod guard_certificate;
mod harm;
mod node_command;
mod pause;
mod policy;
mod preview;
mod progress;
mod release;
mod report;
mod roll;
mod run;
mod status;
mod tenant;
mod timeline;

use anyhow::{Context, ensure};
use clap::CommandFactory;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    api::{ListParams, PostParams},
    core::DeserializeGuard,
};
use lifeboat_api::{NodeDrain, names};
use lifeboat_cluster::{
    kube::{Failure, Kube, MISSING_CRD},
    objects::Node,
};
use lifeboat_core::model::{node::NodeView, pause::Author};

use self::controller::{NO_CONTROLLER, held_lease, no_controller_runs};
use crate::{
    cli::{Cli, Command, NodesArgs, WhyArgs},
    policy_file,
    terminal::{Exit, say},
};

pub async fn execute(Cli { command, cluster }: Cli) -> anyhow::Result<Exit> {
    match command {
        Command::Run(args) => run::run(&cluster, *args).await,
        Command::Agent(args) => agent::run(&cluster, args).await,
        Command::Status(args) => status::status(&cluster.connect().await?, args).await,
        Command::Report(args) => report::report(&cluster.connect().await?, args).await,
        Command::Drain(args) => drain::drain(&cluster.connect().await?, args).await,
        Command::Fence(args) => fence::fence(&cluster.connect().await?, args).await,
        Command::Explain(args) => explain::explain(&cluster.connect().await?, args).await,
        Command::Release(args) => release::release(&cluster.connect().await?, args).await,
        Command::Check(args) => {
            let given = args.policy.policy.as_deref().map(|path| policy_file::load(path, true)).transpose()?;
            let kube = cluster.connect().await?;
            check::check(&kube, given, args).await
        }
        Command::Cancel(args) => cancel::cancel(&cluster.connect().await?, args).await,
        Command::Pause(args) => pause::pause(&cluster.connect().await?, args).await,
        Command::Resume(args) => pause::resume(&cluster.connect().await?, args).await,
        Command::Policy(args) => policy::show(&cluster, args).await,
        Command::Doctor(args) => doctor::doctor(&cluster.connect().await?, args).await,
        Command::GuardCertificate(args) => guard_certificate::ensure(&cluster.connect().await?, args).await,
        Command::Crd => {
            let documents: Result<Vec<_>, _> = lifeboat_api::crds()?.iter().map(serde_saphyr::to_string).collect();
            say(documents?.join("---\n").trim_end());
            Ok(Exit::Fine)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lifeboat", &mut script);
            say(String::from_utf8(script)?);
            Ok(Exit::Fine)
        }
    }
}

async fn node(kube: &Kube, name: &str) -> anyhow::Result<NodeView> {
    let node = kube.get(&kube.all::<Node>(), name).await?.with_context(|| format!("there is no node {name:?}"))?;
    Ok(node.into_default_view())
}

/// The records that match and that `keep` wants, oldest first.
async fn records(kube: &Kube, params: ListParams, keep: impl Fn(&NodeDrain) -> bool) -> anyhow::Result<Vec<NodeDrain>> {
    let listed =
        kube.list(&kube.all(), params, |record: DeserializeGuard<NodeDrain>| record.0.ok().filter(&keep)).await;
    let mut records = listed.map_err(about_records)?;
    records.sort_by_key(|record| (record.created(), record.status.as_ref().and_then(|status| status.started_at)));
    Ok(records)
}

fn open_records() -> ListParams {
    ListParams::default().labels(&format!("!{}", names::FINISHED))
}

fn about_records(failure: Failure) -> anyhow::Error {
    if failure.is_not_found() { anyhow::anyhow!(MISSING_CRD) } else { failure.into() }
}

async fn nodes(kube: &Kube, chosen: &NodesArgs) -> anyhow::Result<Vec<NodeView>> {
    let mut nodes = Vec::new();
    for name in &chosen.names {
        nodes.push(node(kube, name).await?);
    }
    if let Some(selector) = &chosen.selector {
        let view = |node: Node| Some(node.into_default_view());
        nodes = kube.list(&kube.all(), ListParams::default().labels(selector), view).await?;
        ensure!(!nodes.is_empty(), "no node matches {selector:?}");
    }
    nodes.sort_by(|one, other| one.name.cmp(&other.name));
    nodes.dedup_by(|one, other| one.name == other.name);
    Ok(nodes)
}

async fn author(kube: &Kube, why: &WhyArgs) -> Author {
    let review = kube.write(kube.all().create(&PostParams::default(), &SelfSubjectReview::default())).await;
    let user = review.ok().and_then(|review| review.status?.user_info?.username);
    Author::new(user.as_deref().unwrap_or("unknown"), why.reason.as_deref().unwrap_or_default())
}
