//! A directory that stands in for a payment provider, with an entry for each idempotency key.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use holdover::{BoxError, Call, Receipt, Tool, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::fs;

const VOID: &str = "void";

#[derive(Deserialize, JsonSchema)]
pub struct Charge {
    /// The amount, in US cents.
    cents: u32,
}

#[derive(Serialize)]
pub struct Paid {
    cents: u32,
}

#[derive(Clone)]
pub struct Till(PathBuf);

impl Till {
    pub fn open(dir: impl Into<PathBuf>) -> io::Result<Self> {
        let dir = dir.into();
        std::fs::create_dir_all(&dir).map(|()| Self(dir))
    }

    pub fn charge_tool(&self) -> Tool<Charge, Paid> {
        let (charging, looking) = (self.clone(), self.clone());
        let charge = move |input, call| charging.clone().charge(input, call);
        Tool::new("charge", "Charge the customer's card.", charge)
            .lookup(move |call| looking.clone().look_up(call))
    }

    async fn charge(self, Charge { cents }: Charge, call: Call) -> Result<Paid, ToolError> {
        match self.record(&call.key, &cents.to_string()).await?.as_str() {
            VOID => Err(ToolError::failed("That payment was called off.")),
            _ => Ok(Paid { cents }),
        }
    }

    /// Voiding the key keeps a charge that is still on its way from landing after the answer.
    async fn look_up(self, call: Call) -> Result<Receipt<Paid>, BoxError> {
        Ok(match self.record(&call.key, VOID).await?.as_str() {
            VOID => Receipt::Voided,
            cents => Receipt::Found(Paid { cents: cents.parse()? }),
        })
    }

    /// Gives the key's first entry. It is a symlink, which is made whole and only once.
    async fn record(&self, key: &str, entry: &str) -> io::Result<String> {
        let path = self.0.join(key);
        match fs::symlink(entry, &path).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(fs::read_link(path).await?.display().to_string()),
        }
    }
}
