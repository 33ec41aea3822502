//! The Runner's journal. A line that begins with `+` gets its checksum, so that its JSON is read.

use std::fs;

use holdover_runner::internals::Store;

use crate::identity;

pub fn check(lines: &[u8]) {
    let summed = lines.split(|byte| *byte == b'\n').map(|line| match line.strip_prefix(b"+") {
        Some(json) => [format!("{:08x} ", crc32fast::hash(json)).as_bytes(), json].concat(),
        None => line.to_vec(),
    });
    let content = summed.collect::<Vec<_>>().join(&b'\n');
    let dir = std::env::temp_dir().join("journal");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("journal"), &content).unwrap();

    let read = || Store::open(&dir, &identity()).map(|it| serde_json::to_string(&it.1).unwrap());
    match read() {
        Ok(state) => assert_eq!(read().unwrap(), state, "the rewritten file"),
        Err(_) => assert_eq!(fs::read(dir.join("journal")).unwrap(), content, "a refused file"),
    }
}
