//! A tool that is a function of the application, and what each way of ending proves.

use std::time::Duration;

use super::ToolOutcome;
use super::request::{Finding, LOOKUP_TIMEOUT, MAX_ERROR_BYTES, Reply};
use crate::application::{Application, Call, Receipt, ToolError};

pub(super) async fn call(application: &Application, call: &Call, timeout: Duration) -> Reply {
    // The run may have been admitted by another release of the application.
    let Some(function) = application.functions.get(&call.tool) else { return Reply::Refused };
    match application.run(&function.call, call.clone(), timeout).await {
        Ok(Ok(result)) => Reply::Definite(ToolOutcome::success(result)),
        Ok(Err(ToolError::Failed(message))) => {
            let end = message.floor_char_boundary(MAX_ERROR_BYTES);
            Reply::Definite(ToolOutcome::error(&message[..end]))
        }
        Ok(Err(ToolError::Unavailable)) => Reply::Refused,
        Ok(Err(ToolError::Unknown(error))) | Err(error) => {
            tracing::warn!(run = %call.run, tool = call.tool, %error, "a call's outcome is unknown");
            Reply::Unknown
        }
    }
}

pub(super) async fn look_up(application: &Application, call: &Call) -> Finding {
    let hook = application.functions.get(&call.tool).and_then(|it| it.look_up.as_ref());
    let Some(hook) = hook else { return Finding::Nothing };
    match application.run(hook, call.clone(), LOOKUP_TIMEOUT).await.flatten() {
        Ok(Receipt::Found(result)) => Finding::Happened(ToolOutcome::success(result)),
        Ok(Receipt::Voided) => Finding::Voided,
        Ok(Receipt::NotFound) => Finding::Nothing,
        Err(error) => {
            tracing::warn!(run = %call.run, tool = call.tool, %error, "a receipt lookup failed");
            Finding::Nothing
        }
    }
}
