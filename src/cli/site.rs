//! `holdover site` and `holdover task`, which take a server's request on a Runner's machine.

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use holdover_actors::environment::{Host, MAX_REQUEST_BYTES, Site};

use super::{Exit, input, runtime, serve, signals};

/// Container platforms pass a secret more readily as a variable than on stdin.
const LAUNCH_VARIABLE: &str = "HOLDOVER_LAUNCH";

/// This machine, with this program as its built-in Runner.
pub fn here() -> Result<Site> {
    let host = Host::current().context("Runners need Linux's /proc")?;
    Ok(Site::new(host, vec![serve::program()?, "runner".into()]))
}

/// `holdover site`: one request on stdin, and its reply on stdout.
pub fn answer() -> Result<Exit> {
    let (site, request) = (here()?, read_request()?);
    let reply = runtime()?.block_on(site.answer(&request));
    // A login script may have left a line unfinished.
    writeln!(io::stdout(), "\n{reply}")?;
    Ok(Exit::Success)
}

/// `holdover task`: lives as long as the Runner that it launches.
pub fn task() -> Result<Exit> {
    let site = here()?;
    serve::prepare_process()?;
    let given = std::env::var_os(LAUNCH_VARIABLE).map(OsStringExt::into_vec);
    let request = given.map_or_else(read_request, Ok)?;
    runtime()?.block_on(async {
        site.run_task(&request, &signals::stop_requests()?).await?;
        Ok(Exit::Success)
    })
}

fn read_request() -> Result<Vec<u8>> {
    input::stdin("a server's request", MAX_REQUEST_BYTES as u64)
}
