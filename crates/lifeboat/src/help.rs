//! The top-level help, which lists the commands by task. clap can only list them under one heading.

use std::fmt::Write;

use clap::{Command, CommandFactory};

use crate::cli::Cli;

const TASKS: [(&str, &[&str]); 4] = [
    ("See what goes on, and what it cost", &["status", "explain", "report", "check"]),
    ("Drain nodes", &["drain", "cancel", "pause", "resume"]),
    ("Recover", &["fence", "release"]),
    ("Set up", &["doctor", "policy", "run", "crd", "completions"]),
];

pub fn command() -> Command {
    let command = Cli::command();
    let (heading, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (task, names) in TASKS {
        let _ = writeln!(template, "\n{heading}{task}:{heading:#}");
        for (name, about) in names.iter().filter_map(|name| Some((name, command.find_subcommand(name)?.get_about()?))) {
            let _ = writeln!(template, "  {literal}{name:12}{literal:#} {about}");
        }
    }
    command.help_template(format!("{template}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_command_that_is_not_hidden_is_under_a_task() {
        let command = Cli::command();
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name);
        assert_eq!(BTreeSet::from_iter(shown), TASKS.iter().flat_map(|(_, names)| *names).copied().collect());
    }
}
