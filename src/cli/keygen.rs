//! `holdover keygen`: random values for keys, tokens and signing secrets.

use anyhow::Result;
use clap::Args;
use holdover_config::MasterKey;

use super::{Exit, terminal};

#[derive(Args)]
pub struct Keygen {
    /// Print a signing secret for a tool or a webhook (whsec_…)
    #[arg(long)]
    webhook: bool,
}

impl Keygen {
    pub fn run(self) -> Result<Exit> {
        let prefix = if self.webhook { "whsec_" } else { "" };
        terminal::say(format_args!("{prefix}{}", secret()))?;
        Ok(Exit::Success)
    }
}

/// 32 bytes in base64, from a cryptographic generator that the system seeds.
pub fn secret() -> String {
    MasterKey::from(rand::random::<[u8; 32]>()).to_base64()
}
