//! Reading a file or stdin whole, up to a limit.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::terminal;

/// `what` tells a person at a terminal what the command is waiting for.
pub fn stdin(what: &str, max_bytes: u64) -> Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        terminal::note(format_args!("Reading {what} from stdin. Ctrl-D ends it."));
    }
    read(io::stdin(), max_bytes).with_context(|| format!("cannot read {what} from stdin"))
}

pub fn file(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let open_and_read = || {
        let file = File::open(path)?;
        check_size(file.metadata()?.len(), max_bytes)?;
        read(file, max_bytes)
    };
    open_and_read().with_context(|| format!("cannot read {}", path.display()))
}

fn read(source: impl Read, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    check_size(size as u64, max_bytes).map(|()| bytes)
}

fn check_size(size: u64, max_bytes: u64) -> Result<()> {
    ensure!(size <= max_bytes, "it is over {} MiB", max_bytes >> 20);
    Ok(())
}
