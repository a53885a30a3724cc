//! What the commands learn of the running controller, from its Leases.

use std::time::Duration;

use anyhow::{Context, bail};
use kube::{ResourceExt, api::ListParams};
use lifeboat_api::names;
use lifeboat_cluster::{
    kube::{Failure, Kube},
    objects::Lease,
    store::leases::last_good_policy,
};
use lifeboat_core::{model::pause::Pause, policy::Policy, util::time::secs};

use crate::terminal::warn;

pub const NO_CONTROLLER: &str = "no Lifeboat controller is running; `lifeboat doctor` says why";
/// A new leader publishes its policy at once, and says so with its next renewal.
const POLICY_TRIES: usize = 20;
const POLL: Duration = Duration::from_millis(250);

/// The Leases of that name, in any namespace.
async fn leases(kube: &Kube, name: &str) -> Result<Vec<Lease>, Failure> {
    let named = format!("metadata.name={name},metadata.namespace!={}", Lease::NODE_NAMESPACE);
    kube.list(&kube.all(), ListParams::default().fields(&named), Some).await
}

/// The Lease of that name, if a live replica holds it. Anyone with a namespace can make such a Lease, so the oldest
/// counts.
pub async fn held_lease(kube: &Kube, name: &str) -> Result<Option<Lease>, Failure> {
    Ok(oldest_held(&leases(kube, name).await?).cloned())
}

fn oldest_held(leases: &[Lease]) -> Option<&Lease> {
    // The extra 13 s keep a change of leader from looking as if no controller ran.
    let is_held = |lease: &&Lease| {
        let patience = secs(13 + lease.duration().as_secs().cast_signed());
        lease.holder().is_some() && lease.renewed().is_some_and(|at| Kube::now().duration_since(at) < patience)
    };
    leases.iter().filter(is_held).min_by_key(|lease| lease.creation_timestamp())
}

/// This is false if the Leases cannot be read, so that a user without that permission is not stopped.
pub async fn no_controller_runs(kube: &Kube) -> bool {
    matches!(held_lease(kube, names::LEASE).await, Ok(None))
}

/// The Lease of the live controller that ran last, whether or not it still runs.
pub async fn last_lease(kube: &Kube) -> Result<Option<Lease>, Failure> {
    let leases = leases(kube, names::LEASE).await?;
    Ok(oldest_held(&leases).or_else(|| renewed_last(&leases)).cloned())
}

fn renewed_last(leases: &[Lease]) -> Option<&Lease> {
    leases.iter().max_by_key(|lease| lease.renewed())
}

/// The pause that is in force beside this Lease.
pub async fn pause_in(kube: &Kube, namespace: &str) -> Result<Option<Pause>, Failure> {
    let lease = kube.get(&kube.within::<Lease>(namespace), names::PAUSE_LEASE).await?;
    Ok(lease.map(|lease| lease.pause()).filter(|pause| pause.holds(Kube::now())))
}

/// The pause that is in force. It is also `None` if the Leases cannot be read.
pub async fn pause(kube: &Kube) -> Option<Pause> {
    pause_in(kube, &last_lease(kube).await.ok()??.namespace()?).await.ok()?
}

/// The policy that the controller has, or had when it last ran. Where none has ever run, it warns and gives the default.
pub async fn policy(kube: &Kube) -> anyhow::Result<Policy> {
    match published(kube).await.context("cannot read the controller's policy")? {
        Some(file) => {
            Policy::read(&file[..]).context("the controller's policy is from a newer version than this command")
        }
        None => {
            warn("going by the default policy, since no controller has published one");
            Ok(Policy::default())
        }
    }
}

async fn published(kube: &Kube) -> anyhow::Result<Option<Vec<u8>>> {
    for _ in 0..POLICY_TRIES {
        let live = leases(kube, names::LEASE).await?;
        let running = match oldest_held(&live) {
            Some(lease) => Some(lease.clone()),
            None => held_lease(kube, names::DRY_RUN_LEASE).await?,
        };
        if running.as_ref().is_some_and(|lease| !lease.report().has_published_policy) {
            tokio::time::sleep(POLL).await;
            continue;
        }
        let Some(lease) = running.as_ref().or_else(|| renewed_last(&live)) else { return Ok(None) };
        let is_dry_run = lease.name_any() == names::DRY_RUN_LEASE;
        return Ok(last_good_policy(kube, &lease.namespace().unwrap_or_default(), is_dry_run).await?);
    }
    bail!("it has not published it; its log says why")
}
