//! The cores and the network namespace that these tests share.

use std::process::Command;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::prelude::*;

static HOST: RwLock<()> = RwLock::const_new(());

/// For a test with simulated kubelets. Makes sure that the namespace has no uplink, and gives it its loopback.
pub async fn share() -> Result<RwLockReadGuard<'static, ()>> {
    let shared = HOST.read().await;
    let is_isolated = ip("-brief link show up")?.lines().all(|line| line.starts_with("lo "));
    ensure!(is_isolated, "other programs run only in a network namespace with no uplink: run `make test-beside`");
    ip("link set lo up")?;
    Ok(shared)
}

/// For a test with real nodes, which take every core and add a bridge to the namespace.
pub async fn take_whole() -> RwLockWriteGuard<'static, ()> {
    HOST.write().await
}

fn ip(arguments: &str) -> Result<String> {
    let output = Command::new("ip").args(arguments.split(' ')).output().context("these tests need `ip` on PATH")?;
    ensure!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
