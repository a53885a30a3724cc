//! The real binary beside other people's programs. `make test-beside` runs these, and is given each program's paths.
//!
//! Each program has one module. Such programs listen on every interface, so a test first makes sure that it runs in a
//! network namespace with no uplink, by `host::share` or by starting a `nodes::Cluster`.

mod argo;
mod cluster_autoscaler;
mod comparison;
mod descheduler;
mod host;
mod karpenter;
mod program;

mod prelude {
    pub use anyhow::{Context, Result, ensure};
    pub use lifeboat_testbed::{
        Options, Testbed,
        api::{NODES, items, text},
        manifests::*,
        nodes::until,
        pause,
        process::free_port,
    };
    pub use serde_json::{Value, json};

    pub use crate::program::{Program, given, install_crds};
}
