//! Control planes that tests use one after another, since starting one costs more CPU than the average test does.
//!
//! A test has its control plane to itself. Only etcd and the API server pass to the next test, after a [`Baseline`]
//! has reset them. The controller manager and the scheduler remember nodes and pods, so each test starts its own.

use std::ops::{Deref, DerefMut};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;

use crate::{Options, api::text, control_plane::ControlPlane, eventually, reset::Baseline};

/// Nothing drops these. Their processes and folders go when this process does, as `process::on_exit` arranges.
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

/// A control plane that returns to the pool when it is dropped, if it may be used again.
pub struct PooledPlane {
    /// It is only taken on drop.
    plane: Option<ControlPlane>,
    reuse: Option<(Setup, Baseline)>,
}

/// What cannot be changed once a control plane runs, so that a test can only take one where it is the same.
#[derive(PartialEq)]
struct Setup {
    crds: Vec<Value>,
    heap_growth_percent: u16,
}

struct Idle {
    plane: ControlPlane,
    setup: Setup,
    baseline: Baseline,
}

/// Puts a control plane in the pool when it is dropped.
struct Returning(Option<Idle>);

impl PooledPlane {
    /// A control plane that serves these CRDs and holds nothing of any test. Its controllers are not started.
    pub(crate) async fn take(options: &Options, crds: Vec<Value>) -> Result<Self> {
        let setup = Setup { crds, heap_growth_percent: options.heap_growth_percent };
        while options.is_pooled()
            && let Some(Idle { mut plane, setup, baseline }) = take_idle(&setup)
        {
            match baseline.restore(&mut plane).await {
                Ok(()) => return Ok(Self { plane: Some(plane), reuse: Some((setup, baseline)) }),
                Err(reason) => println!("--- an earlier test's control plane is not used again: {reason:#}"),
            }
        }
        let plane = ControlPlane::start(options).await?;
        for crd in &setup.crds {
            define(&plane, crd).await?;
        }
        let reuse = if options.is_pooled() { Some((setup, Baseline::record(&plane).await?)) } else { None };
        Ok(Self { plane: Some(plane), reuse })
    }
}

fn take_idle(setup: &Setup) -> Option<Idle> {
    let mut idle = IDLE.lock();
    let index = idle.iter().position(|idle| idle.setup == *setup)?;
    Some(idle.remove(index))
}

async fn define(plane: &ControlPlane, crd: &Value) -> Result<()> {
    plane.api.apply(crd.clone()).await?;
    let spec = &crd["spec"];
    let [group, version, plural] = [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]].map(text);
    let path = format!("/apis/{group}/{version}/{plural}");
    eventually("the CRD is served", 60, async || plane.api.list(&path).await.ok()).await.map(drop)
}

impl Deref for PooledPlane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("it is only taken on drop")
    }
}

impl DerefMut for PooledPlane {
    fn deref_mut(&mut self) -> &mut ControlPlane {
        self.plane.as_mut().expect("it is only taken on drop")
    }
}

impl Drop for PooledPlane {
    fn drop(&mut self) {
        let (Some(mut plane), Some((setup, baseline))) = (self.plane.take(), self.reuse.take()) else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        plane.stop_controllers();
        // A replica or a task of the test may outlive its testbed, and must not reach the next test's cluster. This task
        // never ends, so it is dropped with the test's runtime, by when they have all gone.
        let returning = Returning(Some(Idle { plane, setup, baseline }));
        runtime.spawn(async move {
            let _returning = returning;
            std::future::pending::<()>().await;
        });
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        IDLE.lock().extend(self.0.take());
    }
}
