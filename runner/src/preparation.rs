//! The command that readies a workspace, once for each session.

use std::io::ErrorKind;
use std::path::Path;

use holdover_protocol::command::ProviderDescriptor;

use crate::files;
use crate::log::Log;
use crate::process::Program;
use crate::provider::{ProviderError, RunnerContext};
use crate::redact::Redactor;

/// Holds the id of the run that began the command, until it holds [`DONE`].
const MARKER: &str = "prepared";
const DONE: &str = "done";

/// Runs the command, unless it has succeeded before. A run never begins it twice, since nobody
/// knows what the first try left behind. The task's next run may try again.
pub async fn prepare(
    descriptor: &ProviderDescriptor,
    context: &RunnerContext,
    run: &str,
) -> Result<(), ProviderError> {
    let Some(preparation) = &descriptor.preparation else { return Ok(()) };
    let dir = &context.session_dir;
    let disk = |error| {
        ProviderError::Failed(format!("cannot use {}: {error}", dir.join(MARKER).display()))
    };
    let begun = format!("begun by {run}");
    match std::fs::read_to_string(dir.join(MARKER)) {
        Ok(marker) if marker == DONE => return Ok(()),
        Ok(marker) if marker == begun => {
            return Err(ProviderError::Refused(
                "its prepare command did not finish under an earlier Runner. The task's next run tries it again".into(),
            ));
        }
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(disk(error)),
        _ => {}
    }
    let mark = |text: &str| {
        files::create_dir(dir)
            .and_then(|()| files::replace(dir, MARKER, text.as_bytes()))
            .map_err(disk)
    };
    let mut environment = context.environment.clone();
    environment.extend(preparation.env.iter().map(|(name, value)| (name.into(), value.into())));
    let program = Program {
        command: &preparation.command,
        workspace: Path::new(&descriptor.cwd),
        environment: &environment,
        log: &Log::new("prepare", Redactor::new(&context.environment, descriptor)),
    };
    mark(&begun)?;
    match program.spawn()?.exited().await {
        exit if exit.is_success() => mark(DONE).map(drop),
        exit => Err(ProviderError::Refused(format!("its prepare command {exit}"))),
    }
}
