//! `lifeboat pause` and `lifeboat resume`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use kube::ResourceExt;
use lifeboat_cluster::{kube::Kube, store::leases};
use lifeboat_core::model::pause::Pause;
use lifeboat_core::schedule;
use lifeboat_core::{
    model::status::{Phase, Status},
    schedule::pending_during_pause,
    util::time::Shift,
};
use serde_json::json;

use super::{NO_CONTROLLER, controller, no_controller_runs};
use crate::{
    cli::{Format, PauseArgs, ResumeArgs},
    terminal::{Exit, note, plain, say, say_json, warn},
};

/// The leader looks for Pending pods within a second of the pause.
const PENDING_TRIES: usize = 20;
const POLL: Duration = Duration::from_millis(250);

pub async fn pause(kube: &Kube, args: PauseArgs) -> anyhow::Result<Exit> {
    ensure!(args.lasting.is_none_or(|lasting| lasting.is_positive()), "--for 0 would pause nothing");
    let namespace = namespace(kube, &args.place).await?;

    let (earlier, now) = (controller::pause_in(kube, &namespace).await?, Kube::now());
    let pause = Pause {
        author: super::author(kube, &args.why).await,
        since: Some(now),
        until: args.lasting.map(|lasting| now.plus(lasting)),
        all: args.all,
    };
    leases::pause(kube, &namespace, &pause).await?;
    if let Some(earlier) = earlier {
        note(format!("This replaces an earlier pause: {}.", plain(&earlier.to_string())));
    }
    let mut pending = BTreeMap::new();
    if no_controller_runs(kube).await {
        warn(format!("{NO_CONTROLLER}. The pause applies when one starts."));
    } else {
        // The pause is in force by now, whether or not this can be read.
        pending = pending_pods(kube, pause.all).await.unwrap_or_else(|error| {
            warn(format!("cannot tell whether the pause leaves a pod Pending: {error}"));
            BTreeMap::new()
        });
    }
    let meanwhile = match pause.all {
        true => "No pod is moved, even off a machine that is about to go.",
        false => "Urgent drains still go ahead.",
    };
    match args.place.output.output {
        Format::Json => say_json(&json!({"pause": pause, "pendingPods": pending})),
        Format::Text => say(format!("From now on, {}. {meanwhile}", plain(&pause.to_string()))),
    }
    for (node, pods) in pending.iter().filter(|_| args.place.output.output == Format::Text) {
        say(format!("{}.", plain(&pending_during_pause(node, pods))));
    }
    Ok(Exit::Fine)
}

/// By node, the pods that have left it in a drain that is now paused, and that cannot run elsewhere.
async fn pending_pods(kube: &Kube, holds_all: bool) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
    let is_paused = |record: &lifeboat_api::NodeDrain| {
        // The status is written after the evictions, so it may not show them yet.
        let may_have_evicted = |status: &Status| {
            let has_begun = status.started_at.is_some() || status.turn.is_some();
            status.phase.is_none() || (has_begun && status.phase != Some(Phase::Cordoned))
        };
        let is_urgent = record.notices().iter().any(|it| !it.withdrawn && schedule::is_urgent(it, Kube::now()));
        record.is_open() && record.status.as_ref().is_none_or(may_have_evicted) && (holds_all || !is_urgent)
    };
    let mut found = Vec::new();
    for _ in 0..PENDING_TRIES {
        let records = super::records(kube, super::open_records(), is_paused).await?;
        found = records.into_iter().map(|it| (it.spec.node_name, it.status.and_then(|it| it.pending_pods))).collect();
        if found.iter().all(|(_, pods)| pods.is_some()) {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(found.into_iter().filter_map(|(node, pods)| Some((node, pods.filter(|pods| !pods.is_empty())?))).collect())
}

pub async fn resume(kube: &Kube, args: ResumeArgs) -> anyhow::Result<Exit> {
    let namespace = namespace(kube, &args).await?;
    let ended = controller::pause_in(kube, &namespace).await?;
    leases::resume(kube, &namespace)
        .await
        .or_else(|failure| if failure.is_not_found() { Ok(()) } else { Err(failure) })?;
    match (args.output.output, ended) {
        (Format::Json, ended) => say_json(&json!({"ended": ended})),
        (Format::Text, Some(ended)) => say(format!("Ended the pause {}.", plain(&ended.author.to_string()))),
        (Format::Text, None) => say("Nothing was paused."),
    }
    Ok(Exit::Fine)
}

/// A pause in any other namespace than the controller's would hold nothing.
async fn namespace(kube: &Kube, args: &ResumeArgs) -> anyhow::Result<String> {
    let running = controller::held_lease(kube, lifeboat_api::names::LEASE).await?.and_then(|lease| lease.namespace());
    if let Some((given, running)) = args.namespace.as_ref().zip(running.as_ref()) {
        ensure!(given == running, "Lifeboat runs in namespace {running}, and not in {given}");
    }
    let last = controller::last_lease(kube).await?.and_then(|lease| lease.namespace());
    args.namespace
        .clone()
        .or(running)
        .or(last)
        .context("Lifeboat has never run here: name its namespace with --namespace")
}
