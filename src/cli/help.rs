//! The list of commands, under headings, and completions for shells.

use std::fmt::Write;

use anyhow::Result;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Exit, terminal};

/// Each heading, after the command that it comes before. clap itself has one list only.
const HEADINGS: [(&str, &str); 7] = [
    ("demo", "Run Holdover"),
    ("run", "Start and watch runs"),
    ("stop", "Act on runs"),
    ("decisions", "Decide"),
    ("token", "Companies"),
    ("servers", "Operate"),
    ("keygen", "Tools"),
];

/// The whole command line.
pub fn command() -> Command {
    let command = Cli::command();
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut list = String::new();
    for each in command.get_subcommands().filter(|each| !each.is_hide_set()) {
        let name = each.get_name();
        if let Some((_, heading)) = HEADINGS.iter().find(|(first, _)| *first == name) {
            let _ = writeln!(list, "\n{header}{heading}:{header:#}");
        }
        let about = each.get_about().cloned().unwrap_or_default();
        let _ = writeln!(list, "  {literal}{name:<12}{literal:#} {about}");
    }
    let options = format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{options}"))
}

#[derive(Args)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(holdover completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "holdover", &mut script);
        terminal::print(&String::from_utf8(script)?).map(|()| Exit::Success)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_has_every_heading_and_fits_a_terminal() {
        command().debug_assert();
        let help = command().render_help().to_string();
        for (first, heading) in HEADINGS {
            assert!(help.contains(&format!("\n{heading}:\n  {first} ")), "{help}");
        }
        assert!(help.lines().all(|line| line.len() <= 80), "{help}");
    }
}
