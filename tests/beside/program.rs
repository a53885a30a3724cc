//! Finds and runs a program that `make test-beside` was given.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use lifeboat_testbed::process::Process;

use crate::prelude::*;

const LINES_SHOWN: usize = 40;

/// A running program, which prints the end of its log when it is dropped.
pub struct Program {
    name: &'static str,
    process: Process,
}

impl Program {
    pub fn start(bed: &Testbed, name: &'static str, command: &mut Command) -> Result<Self> {
        Ok(Self { name, process: Process::start(command, &bed.plane.path(&format!("{name}.log")))? })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let log = self.process.log();
        let lines: Vec<_> = log.lines().collect();
        println!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n"));
    }
}

/// The path that `make test-beside` was given in this variable.
pub fn given(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).filter(|path| !path.is_empty());
    let path = PathBuf::from(path.with_context(|| format!("this test needs `make test-beside {variable}=PATH`"))?);
    // A relative path begins where make runs.
    let found = lifeboat_testbed::repository().join(&path).canonicalize();
    found.with_context(|| format!("cannot find {variable}={}", path.display()))
}

/// Installs the CRDs of a folder. The folder may also have a `kustomization.yaml`, which is no object.
pub async fn install_crds(bed: &Testbed, folder: &Path) -> Result<()> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "yaml") && !path.ends_with("kustomization.yaml") {
            files.push(format!("--filename={}", path.display()));
        }
    }
    ensure!(!files.is_empty(), "{} has no .yaml file with a CRD", folder.display());
    let files: Vec<_> = files.iter().map(String::as_str).collect();
    for action in [&["create"][..], &["wait", "--for=condition=Established"]] {
        bed.plane.run("kubectl", &[action, &files].concat()).await?.success()?;
    }
    Ok(())
}
