//! The `holdover` command.

mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
    rustls::crypto::ring::default_provider().install_default().expect("nothing else installs one");
    cli::Cli::from_arguments().run()
}
