//! The deadlines that servers and Runners go by.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// How long a silent server keeps its runs. It is renewed at a third of this.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// How long a Runner goes on without any server.
    #[serde(with = "humantime_serde")]
    pub reconnect_grace: Duration,
    /// How long a Runner has to connect and open its agent's session.
    #[serde(with = "humantime_serde")]
    pub start_timeout: Duration,
    /// How long an agent has to heed a Stop before it is ended.
    #[serde(with = "humantime_serde")]
    pub stop_deadline: Duration,
}
