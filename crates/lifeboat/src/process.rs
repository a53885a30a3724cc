//! What the two commands that run for good have in common: their log, and the signals that end them.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::{
    cli::{Format, LogArgs},
    terminal::Exit,
};

// Only Lifeboat's own lines: at debug level, its libraries print request headers.
pub fn start_logging(args: &LogArgs) {
    let filter = EnvFilter::new(format!("off,lifeboat={}", args.log_level));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match args.log_format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
}

/// The first signal asks for an orderly end, and the second ends the process at once.
pub fn on_signal() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let requested = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if requested.is_cancelled() {
                std::process::exit(Exit::Interrupted as i32);
            }
            requested.cancel();
        }
    });
    Ok(shutdown)
}
