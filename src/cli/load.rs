//! `holdover load`: runs the load simulator, and prints its report.

use anyhow::Result;
use holdover_load::Load;

use super::{Exit, signals, terminal};

pub fn run(load: &Load) -> Result<Exit> {
    let running = async { load.run(&signals::stop_requests()?).await };
    let Some(report) = actix::System::new().block_on(running)? else {
        return Ok(Exit::Interrupted);
    };
    if load.json {
        terminal::json(&serde_json::to_value(&report)?)?;
    } else {
        terminal::say(report.table())?;
    }
    Ok(if report.passed { Exit::Success } else { Exit::Error })
}
