//! The `main` of a process that is a Runner and nothing else.

use std::ffi::OsString;

use clap::Parser;

/// Holdover's built-in Runner. A server starts it; it is not run by hand.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    invocation: crate::Invocation,
}

/// Gives the exit status. The first of `arguments` is the program's name.
pub fn main(arguments: Vec<OsString>) -> u8 {
    on_a_runtime(arguments)
}

/// Apart from [`main`], since tokio's macro takes no arguments on a function of that name.
#[tokio::main(flavor = "current_thread")]
async fn on_a_runtime(arguments: Vec<OsString>) -> u8 {
    let Cli { invocation } = Cli::parse_from(arguments);
    // A program that embeds Holdover may have installed its own of each.
    let log = tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr);
    // Below warnings, libraries quote what an agent sends.
    let _ = log.with_env_filter("warn,holdover=info").try_init();
    #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
    let _ = rustls::crypto::ring::default_provider().install_default();
    match crate::run(invocation).await {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("holdover-runner: {error}");
            1
        }
    }
}
