//! The `holdover` command.

mod cli;

use std::process::ExitCode;

/// With glibc's allocator, a takeover of thousands of runs takes about a third more CPU.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    #[allow(deprecated)] // Only because ring has no post-quantum key exchange.
    rustls::crypto::ring::default_provider().install_default().expect("nothing else installs one");
    cli::Cli::from_arguments().run()
}
