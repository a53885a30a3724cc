//! Output for people. Colour is dropped where there is no terminal.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anstyle::{AnsiColor, Style};
use lifeboat_core::{model::pod_entry::Outcome, util::text};

pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const STRONG: Style = Style::new().bold();

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Fine = 0,
    Problems = 3,
    Interrupted = 130,
}

impl Exit {
    pub fn unless(problems: bool) -> Self {
        if problems { Self::Problems } else { Self::Fine }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Prints a line. A reader that has gone, like `head`, is no error.
pub fn say(line: impl Display) {
    let _ = writeln!(anstream::stdout(), "{line}");
}

pub fn note(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn warn(line: impl Display) {
    note(format!("{}: {line}", paint(DOUBTFUL, "warning")));
}

pub fn fail(error: anyhow::Error) -> ExitCode {
    note(format!("{}: {}", paint(BAD, "error"), plain(&format!("{error:#}"))));
    ExitCode::FAILURE
}

/// A script that was started from a terminal has that as its input, but seldom as its output too.
pub fn is_attended() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

/// Fails unless the answer is yes.
pub fn confirm(question: impl Display) -> anyhow::Result<()> {
    let _ = write!(anstream::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "not confirmed; nothing was changed");
    Ok(())
}

pub fn say_json(value: &serde_json::Value) {
    say(format!("{value:#}"));
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Text from the cluster, which must not steer the terminal.
pub fn plain(text: &str) -> String {
    text::line(text, 2000)
}

/// Fits a paragraph into 80 columns. Its later lines are indented a little more than its first.
pub fn wrap(indent: usize, text: &str) -> String {
    let (first, later) = (" ".repeat(indent), " ".repeat(indent + 2));
    let options = textwrap::Options::new(80).initial_indent(&first).subsequent_indent(&later);
    // Names have hyphens, and must stay whole so that they can be copied.
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

pub fn style_of(outcome: Option<Outcome>) -> Style {
    match outcome {
        Some(Outcome::Stopped) => GOOD,
        Some(Outcome::Overran | Outcome::Unknown) | None => DOUBTFUL,
        Some(Outcome::Lost | Outcome::Stuck) => BAD,
    }
}
