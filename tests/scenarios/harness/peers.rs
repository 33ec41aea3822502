//! Programs of other projects that some scenarios need.

use std::io::Write;
use std::path::Path;

/// A command that `tests/install-peers` recorded.
pub fn installed(name: &str) -> Option<Vec<String>> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("../peers/{name}.command"));
    let text = std::fs::read_to_string(file).ok();
    let command = text.map(|text| text.lines().map(String::from).collect());
    or_skip(command, &format!("{name}, which tests/install-peers installs"))
}

/// Reports a missing peer, or fails the test if peers are required.
pub fn or_skip<T>(peer: Option<T>, name: &str) -> Option<T> {
    if peer.is_none() {
        assert!(std::env::var_os("HOLDOVER_REQUIRE_PEERS").is_none(), "this test needs {name}");
        let thread = std::thread::current();
        let line = format!("SKIPPED: {} needs {name}\n", thread.name().unwrap_or("a test"));
        // `eprintln!` would be captured, and shown only for a failure.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    peer
}
