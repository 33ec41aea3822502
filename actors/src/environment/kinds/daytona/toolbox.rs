//! A shell in a sandbox. The toolbox gives a command no stdin, so a wrapper makes one.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use holdover_protocol::credential::nonce;

use super::api::{Api, Sandbox};
use crate::environment::Fault;
use crate::environment::kinds::shell::{Input, Shell};
use crate::environment::kinds::subprocess::Output;

/// Opens the file `$0` as stdin, removes it, and runs the rest.
const FROM_FILE: &str = r#"exec <"$0" && rm -f "$0" && exec "$@""#;
/// Linux lets one variable hold 128 KiB.
const VARIABLE_BYTES: usize = 100_000;

pub(super) struct ToolboxShell {
    pub api: Api,
    pub sandbox: Sandbox,
    pub uploads: PathBuf,
}

#[async_trait]
impl Shell for ToolboxShell {
    async fn run(&self, line: &str, stdin: Input<'_>, limit: Duration) -> Result<Output, Fault> {
        let (script, zeroth, variables) = match stdin {
            Input::Request(json) => {
                let (script, variables) = from_variables(json);
                (script, "holdover".into(), variables)
            }
            Input::Program(bytes) => {
                let file = self.uploads.join(nonce()).to_string_lossy().into_owned();
                self.api.upload(&self.sandbox, &file, bytes, limit).await?;
                (FROM_FILE.into(), file, BTreeMap::new())
            }
        };
        let wrapper = shlex::try_join(["sh", "-c", &script, &zeroth]).map_err(Fault::new)?;
        let command = format!("{wrapper} {line}");
        let done = self.api.execute(&self.sandbox, &command, &variables, limit).await?;
        Ok(Output { code: done.exit_code, stderr: done.result.clone(), stdout: done.result })
    }
}

/// A script that pipes `text` into its arguments, and the variables that it takes the text from.
/// `printf` is built into the shell, so no command line shows it.
fn from_variables(mut text: &str) -> (String, BTreeMap<String, &str>) {
    let (mut script, mut variables) = (String::from("printf %s"), BTreeMap::new());
    while !text.is_empty() {
        let name = format!("HOLDOVER_INPUT_{}", variables.len());
        let (part, rest) = text.split_at(text.floor_char_boundary(VARIABLE_BYTES));
        let _ = write!(script, r#" "${name}""#);
        variables.insert(name, part);
        text = rest;
    }
    (script + r#" | "$@""#, variables)
}

#[cfg(test)]
mod tests {
    use super::from_variables;

    #[test]
    fn a_request_longer_than_one_variable_arrives_as_it_is() {
        let text = r#"-€ $(false) `false` %s \n '" * "#.repeat(10_000);
        let (script, variables) = from_variables(&text);
        let mut shell = std::process::Command::new("sh");
        let output = shell.args(["-c", &script, "test", "cat"]).envs(variables).output().unwrap();
        assert!(output.stdout == text.as_bytes());
    }
}
