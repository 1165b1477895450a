//! How names and values appear in messages, digests and the trust store.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hotcell_text::escaped;

/// A value from a policy file, short and safe enough for a message.
pub fn quoted(text: &str) -> String {
    let head: String = text.chars().take(120).collect();
    format!("\"{}{}\"", escaped(&head), if head.len() < text.len() { "…" } else { "" })
}

/// `path` as text that no other path has, even if it is not UTF-8.
pub fn spelled(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', r"\\"));
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// `text` as a string of both JSON and TOML.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
