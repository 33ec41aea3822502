//! The Runner alone, as `holdover runner` runs it.

use std::process::ExitCode;

use clap::Parser;

/// Holdover's built-in Runner. A server starts it; it is not run by hand.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    options: holdover_runner::Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { options } = Cli::parse();
    tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
    rustls::crypto::ring::default_provider().install_default().expect("nothing else installs one");
    match holdover_runner::run(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("holdover-runner: {error}");
            ExitCode::FAILURE
        }
    }
}
