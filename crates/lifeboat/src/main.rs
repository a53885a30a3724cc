//! The `lifeboat` binary: the controller, and the commands that people run beside it.

mod admin;
mod cli;
mod commands;
mod connections;
#[cfg(test)]
#[path = "../../../tests/fuzz.rs"]
mod fuzz;
mod guard;
mod help;
mod notify;
mod policy_file;
mod process;
mod providers;
mod terminal;
mod values_file;

use std::process::ExitCode;

use clap::FromArgMatches;

fn main() -> ExitCode {
    let cli = cli::Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    // The work is all waiting, and each further thread costs memory on a large node.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(commands::execute(cli));
        runtime.shutdown_background();
        result
    });
    result.map_or_else(terminal::fail, ExitCode::from)
}
