//! The program that `lifeboat drain … -- COMMAND` runs for each node.

use std::{
    ffi::{OsStr, OsString},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use anyhow::{Context, ensure};

use crate::cli::Format;

const NODE_VARIABLE: &str = "LIFEBOAT_NODE";

#[derive(Clone)]
pub struct NodeCommand {
    program: OsString,
    arguments: Vec<OsString>,
    format: Format,
}

impl NodeCommand {
    /// `None` if there are no `words`. A slip in the program's name is refused before any node is drained for it.
    pub fn new(words: &[OsString], format: Format) -> anyhow::Result<Option<Self>> {
        let Some((program, arguments)) = words.split_first() else { return Ok(None) };
        ensure!(
            is_program(program),
            "there is no program {program:?}. No shell reads the command: for one, write -- sh -c '…'. Nothing was changed"
        );
        Ok(Some(Self { program: program.clone(), arguments: arguments.to_vec(), format }))
    }

    pub async fn run(&self, node: &str) -> anyhow::Result<()> {
        let mut command = tokio::process::Command::new(&self.program);
        // Several can run at once, so none may read the terminal's input.
        command.args(&self.arguments).env(NODE_VARIABLE, node).stdin(Stdio::null());
        if self.format == Format::Json {
            command.stdout(std::io::stderr());
        }
        let status = command.status().await.with_context(|| format!("the command for {node} could not be started"))?;
        ensure!(status.success(), "the command for {node} failed ({status})");
        Ok(())
    }
}

fn is_program(name: &OsStr) -> bool {
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    match std::env::var_os("PATH") {
        _ if name.as_encoded_bytes().contains(&b'/') => is_executable(Path::new(name)),
        Some(folders) => std::env::split_paths(&folders).any(|folder| is_executable(&folder.join(name))),
        // Without PATH, the C library searches a default list of folders, which is not known here.
        None => true,
    }
}
