//! `lifeboat run`: wires the controller to its providers, its admin server and the process's signals.

use std::time::Duration;

use anyhow::{Context, bail};
use lifeboat_cluster::{Config, Controller, kube::Kube, store::leases};
use tokio_util::sync::CancellationToken;

use crate::{
    admin,
    cli::{ClusterArgs, RunArgs},
    connections::listen,
    guard, notify,
    policy_file::FileAtStart,
    process, providers,
    terminal::Exit,
};

const LEASE_TRIES: usize = 5;
/// How long the notifications that still wait get after the handover. The chart gives a replica 10 s to exit.
const LAST_NOTIFICATIONS: Duration = Duration::from_secs(7);

pub async fn run(cluster: &ClusterArgs, args: RunArgs) -> anyhow::Result<Exit> {
    process::start_logging(&args.log);
    let policy_file = args.policy.policy.clone().and_then(FileAtStart::at);
    let policy_problem = policy_file.as_ref().and_then(FileAtStart::problem);
    let webhook = notify::set_up(&args.webhook);
    // Someone who tries a file out with no cluster at hand wants to hear what is wrong with the file.
    let kube_config =
        cluster.config().await.map_err(|error| match policy_problem.as_ref().or(webhook.problem.as_ref()) {
            Some(problem) => error.context(problem.clone()),
            None => error,
        })?;
    let (providers, provider_problems) = providers::build(&args).await?;
    let namespace = args.namespace.unwrap_or_else(|| kube_config.default_namespace.clone());

    // A bad file stops only the first start in a namespace. Later it would leave the cluster without a controller as soon
    // as the replicas restart, which is most likely just when a node has died.
    let other_problem = provider_problems.first().or(webhook.problem.as_ref());
    let published = match policy_problem.as_ref().or(other_problem) {
        Some(problem) => last_good_policy(&kube_config, &namespace, args.dry_run).await.context(problem.clone())?,
        None => None,
    };
    if let (Some(problem), None) = (other_problem, &published) {
        bail!("{problem}");
    }
    let start = policy_file.as_ref().map(|file| file.start(published)).transpose()?.unwrap_or_default();

    let config = Config {
        namespace,
        node_name: args.node_name,
        pod_name: args.pod_name,
        dry_run: args.dry_run,
        policy: start.policy.clone(),
        guards: args.guard_listen.is_some(),
        agent_labels: args.expect_agents,
        placeholder_image: args.placeholder_image,
        placeholder_priority_class: args.placeholder_priority_class,
    };
    let controller = Controller::new(kube_config, config, providers, webhook.outlet)?;
    controller.set_policy(start.policy.clone(), &start.file);
    if let Some(problem) = start.problem.clone() {
        controller.refuse_policy(problem);
    }
    if let Some(file) = policy_file {
        file.follow(&start, controller.clone());
    }
    for problem in provider_problems {
        controller.complain("files", format!("no power readings come from this source until it is mended: {problem}"));
    }
    if let Some(problem) = &webhook.problem {
        controller.report_webhook_problem(problem);
    }
    let exiting = CancellationToken::new();
    let posting = webhook.notifier.map(|it| tokio::spawn(it.run(controller.metrics().clone(), exiting.clone())));
    if let Some((address, tls_dir)) = args.guard_listen.zip(args.guard_tls_dir) {
        guard::serve(listen(address)?, tls_dir, controller.clone())?;
    }
    let listener = listen(args.listen)?;
    let shutdown = process::on_signal()?;
    let (version, listen) = (env!("CARGO_PKG_VERSION"), listener.local_addr()?);
    tracing::info!(version, %listen, dry_run = args.dry_run, "started");
    tokio::spawn(admin::serve(listener, controller.clone()));
    controller.run(&shutdown).await;
    exiting.cancel();
    if let Some(posting) = posting
        && tokio::time::timeout(LAST_NOTIFICATIONS, posting).await.is_err()
    {
        tracing::warn!("gave up on a notification, and on any behind it: this replica has to exit");
    }
    Ok(Exit::Fine)
}

/// It gives up soon, since no probe is answered meanwhile. The kubelet starts the replica again.
async fn last_good_policy(config: &kube::Config, namespace: &str, dry_run: bool) -> anyhow::Result<Option<Vec<u8>>> {
    let kube = Kube::connect(config.clone())?;
    for _ in 1..LEASE_TRIES {
        match leases::last_good_policy(&kube, namespace, dry_run).await {
            Ok(published) => return Ok(published),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    leases::last_good_policy(&kube, namespace, dry_run).await.context("cannot look for the last good policy")
}
