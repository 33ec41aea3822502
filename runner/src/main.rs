//! The Runner alone, as `holdover runner` runs it.

use std::process::ExitCode;

fn main() -> ExitCode {
    holdover_runner::main(std::env::args_os().collect()).into()
}
