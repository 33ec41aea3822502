//! Work that the server does a page at a time, summed up as one reply.

use anyhow::{Result, bail};
use serde_json::Value;

use super::Api;

impl Api {
    /// Repeats a request from each `next_cursor` until there is none, and sums the replies.
    pub(super) async fn post_pages(&self, path: &[&str], mut body: Value) -> Result<Value> {
        let mut total = Value::Null;
        loop {
            let page = self.client.post(path).body(&body).send().await;
            match page {
                Err(error) if !total.is_null() => bail!("{error}. Run it again to do the rest"),
                page => merge(&mut total, page?),
            }
            if total["next_cursor"].is_null() {
                return Ok(total);
            }
            body["cursor"] = total["next_cursor"].clone();
        }
    }
}

/// Adds a page's counts and lists to those so far. Anything else is the latest page's.
pub(super) fn merge(total: &mut Value, page: Value) {
    match (total, page) {
        (Value::Object(total), Value::Object(page)) => {
            for (key, value) in page {
                merge(total.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(total), Value::Array(page)) => total.extend(page),
        (total, page) => {
            let sum = total.as_u64().zip(page.as_u64()).map(|(a, b)| a.saturating_add(b));
            *total = sum.map_or(page, Value::from);
        }
    }
}
