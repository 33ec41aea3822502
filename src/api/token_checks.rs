//! Shares the checks that a revocation sets off. Every viewer hears of it at once, and together
//! they must not fill the request pool, which runs need too.

use std::collections::HashMap;

use holdover_storage::{StorageError, TokenId};
use tokio::sync::{Mutex, watch};

/// Sends one statement at a time, and one for each token.
pub(crate) struct TokenChecks(Mutex<Findings>);

/// What has been read since the last revocation.
struct Findings {
    revocations: watch::Receiver<()>,
    /// An error stands for every token, or each would wait in turn for a database that is away.
    is_live: Result<HashMap<TokenId, bool>, StorageError>,
}

impl TokenChecks {
    pub fn new(revocations: watch::Receiver<()>) -> Self {
        Self(Mutex::new(Findings { revocations, is_live: Ok(HashMap::new()) }))
    }

    /// Whether `token` has outlived the last revocation. `read` is awaited if that is not known.
    pub(super) async fn is_live(
        &self,
        token: TokenId,
        read: impl Future<Output = Result<bool, StorageError>>,
    ) -> Result<bool, StorageError> {
        let mut findings = self.0.lock().await;
        if findings.revocations.borrow_and_update().has_changed() {
            findings.is_live = Ok(HashMap::new());
        }
        let known = findings.is_live.as_mut().map_err(|error| error.clone())?;
        if let Some(is_live) = known.get(&token) {
            return Ok(*is_live);
        }
        let answer = read.await;
        match &answer {
            Ok(is_live) => _ = known.insert(token, *is_live),
            Err(error) => findings.is_live = Err(error.clone()),
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_token_is_read_once_for_each_revocation_and_one_at_a_time() {
        let revocations = watch::Sender::new(());
        let checks = TokenChecks::new(revocations.subscribe());
        let (token, other) = (TokenId::generate(), TokenId::generate());
        let check =
            |token, stored| checks.is_live(token, ready(stored)).now_or_never().map(Result::ok);

        assert_eq!(check(token, Ok(true)), Some(Some(true)));
        assert_eq!(check(token, Ok(false)), Some(Some(true)));
        revocations.send_replace(());
        assert_eq!(check(other, Err(StorageError::timed_out())), Some(None));
        assert_eq!(check(token, Ok(true)), Some(None));
        revocations.send_replace(());
        assert_eq!(check(token, Ok(false)), Some(Some(false)));

        let mut slow = Box::pin(checks.is_live(other, pending()));
        assert!(slow.as_mut().now_or_never().is_none());
        assert_eq!(check(TokenId::generate(), Ok(true)), None);
    }
}
