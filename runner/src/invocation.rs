//! What a process was started as. The Runner's helpers are the Runner's own program with another
//! flag, so they work wherever it does: alone, as `holdover runner`, or inside an application.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};

use crate::Options;

/// Followed by the Runner's pid and a command.
pub(crate) const KEEPER: &str = "keep-for";
/// Followed by the name of the Runner's socket.
pub(crate) const BRIDGE: &str = "bridge-tools";

/// The arguments of [`crate::run`]: a Runner's [`Options`], or those of one of its helpers.
#[derive(Debug, Clone)]
pub struct Invocation(pub(crate) Role);

#[derive(Debug, Clone)]
pub(crate) enum Role {
    Runner(Box<Options>),
    Keeper { runner: OsString, command: Vec<OsString> },
    Bridge { socket: String },
}

impl Args for Invocation {
    fn augment_args(command: Command) -> Command {
        let helper = |name| Arg::new(name).long(name).hide(true).exclusive(true);
        let keeper = helper(KEEPER).num_args(2..).allow_hyphen_values(true);
        Options::augment_args(command)
            .arg(keeper.value_parser(value_parser!(OsString)))
            .arg(helper(BRIDGE))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Invocation {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut kept = matches.get_many::<OsString>(KEEPER).into_iter().flatten().cloned();
        Ok(Self(match (kept.next(), matches.get_one::<String>(BRIDGE)) {
            (Some(runner), _) => Role::Keeper { runner, command: kept.collect() },
            (None, Some(socket)) => Role::Bridge { socket: socket.clone() },
            (None, None) => Role::Runner(Box::new(Options::from_arg_matches(matches)?)),
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// The program and the arguments that start a helper. The path names the running build, even after
/// a deploy has replaced or removed its file.
pub(crate) fn helper(flag: &str, value: &str) -> (String, Vec<String>) {
    let given = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
    let args = before_own_flags(given).chain([format!("--{flag}"), value.into()]);
    (format!("/proc/{}/exe", std::process::id()), args.collect())
}

fn before_own_flags(args: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let options = Options::augment_args(Command::new("runner"));
    args.take_while(move |given| {
        let name = given.strip_prefix("--").and_then(|flag| flag.split('=').next());
        let mut names = options
            .get_arguments()
            .flat_map(|flag| flag.get_all_aliases().into_iter().flatten().chain(flag.get_long()));
        !names.any(|ours| Some(ours) == name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_is_reached_as_the_runner_was() {
        for (given, kept) in [
            ("--state-dir /s", ""),
            ("runner --run-id=r --state-dir /s", "runner"),
            (
                "--config app.toml --holdover-runner --run-id r",
                "--config app.toml --holdover-runner",
            ),
        ] {
            let before = before_own_flags(given.split(' ').map(String::from));
            assert_eq!(before.collect::<Vec<_>>().join(" "), kept);
        }
    }

    #[test]
    fn a_kept_command_may_have_any_arguments() {
        let given = ["runner", "--keep-for", "7", "git", "--help", "--", "--state-dir", "-x", ""];
        let matches = Invocation::augment_args(Command::new("runner")).get_matches_from(given);
        let Ok(Invocation(Role::Keeper { command, .. })) = Invocation::from_arg_matches(&matches)
        else {
            panic!("not a keeper")
        };
        assert_eq!(command, given[3..]);
    }
}
