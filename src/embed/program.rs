//! Making the application's own executable the built-in Runner.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// The first argument of a process that is to be a Runner.
const MARK: &str = "--holdover-runner";

/// The program that is started as the built-in Runner, a process that outlives its server.
#[derive(Debug, Clone)]
pub struct Runner(pub(crate) Vec<String>);

impl Runner {
    /// This very executable, so that there is no second one to install.
    ///
    /// **Call it first in `main`.** In a process that Holdover has started as a Runner it does the
    /// Runner's work and exits. Whatever comes before it runs in every Runner too, with an empty
    /// environment and arguments that are not yours.
    pub fn this_program() -> io::Result<Self> {
        Self::this_program_after(&[])
    }

    /// Another program with its first arguments, such as `["/usr/bin/holdover", "runner"]`.
    pub fn command(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(command.into_iter().map(Into::into).collect())
    }

    /// `leading` are the arguments that make this executable reach this call.
    pub(crate) fn this_program_after(leading: &[&str]) -> io::Result<Self> {
        let arguments: Vec<OsString> = std::env::args_os().skip(1 + leading.len()).collect();
        if arguments.first().is_some_and(|first| first == MARK) {
            // On a thread of its own, as the caller may be inside a runtime.
            let runner = std::thread::spawn(|| holdover_runner::main(arguments));
            std::process::exit(runner.join().map_or(101, i32::from));
        }
        let not_text = |path| format!("{} is not UTF-8", PathBuf::from(path).display());
        let program = std::env::current_exe()?.into_os_string().into_string();
        let program = program.map_err(|path| io::Error::other(not_text(path)))?;
        Ok(Self::command([&[program.as_str()], leading, &[MARK]].concat()))
    }
}
