//! Lists, fetched a page at a time.

use anyhow::Result;
use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::{Value, json};

use super::Api;
use crate::cli::output::{self, Column, items};
use crate::cli::{Exit, terminal};

const PAGE: u32 = 500;
const MOST: u32 = 100_000;

#[derive(Args)]
pub struct Paging {
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MOST)))]
    limit: u32,
    /// List them all, up to 100,000
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on from where an earlier list ended
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
}

impl Paging {
    /// Joins pages into one reply of the same shape. `key` names the list in it.
    pub async fn fetch(
        self,
        api: &Api,
        path: &[&str],
        filter: &impl Serialize,
        key: &str,
    ) -> Result<Value> {
        let wanted = if self.all { MOST } else { self.limit } as usize;
        let (mut all, mut cursor) = (Vec::new(), self.cursor);
        while all.len() < wanted {
            let limit = (wanted - all.len()).min(PAGE as usize);
            let request = api.client.get(path).query(filter).query(&[("limit", limit)]);
            let page = request.query(&[("cursor", &cursor)]).send().await?;
            all.extend_from_slice(items(&page[key]));
            cursor = page["next_cursor"].as_str().map(str::to_owned);
            if cursor.is_none() || items(&page[key]).is_empty() {
                break;
            }
        }
        Ok(json!({ key: all, "next_cursor": cursor }))
    }
}

impl Api {
    /// Prints the list that `key` names in `reply` as a table.
    pub(super) fn list(&self, reply: &Value, key: &str, columns: &[Column]) -> Result<Exit> {
        self.list_with(reply, key, |items| output::table(items, columns))
    }

    pub(super) fn list_with(
        &self,
        reply: &Value,
        key: &str,
        print: impl FnOnce(&[Value]) -> Result<()>,
    ) -> Result<Exit> {
        self.show(reply, || {
            match items(&reply[key]) {
                [] => terminal::note(format_args!("No {key}.")),
                found => print(found)?,
            }
            if let Some(cursor) = reply["next_cursor"].as_str() {
                terminal::note(format_args!("For more, add --cursor {cursor}"));
            }
            Ok(())
        })
    }
}
