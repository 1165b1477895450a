//! Reading and changing one value in the text of a settings file, and leaving the rest as it is.
//!
//! The text has no byte-order mark and its lines end in LF: `as_edited` and `as_saved` convert.

mod json;
mod toml;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

pub use self::json::keys_in_order;

const BOM: &str = "\u{feff}";

/// A key is the names that lead to a value. `set` makes the tables on the way.
pub trait Syntax {
    /// Reads the whole file as a value.
    fn parse(&self, text: &str) -> Result<Value>;
    /// The value at `key` as it is written.
    fn source(&self, text: &str, key: &[String]) -> Result<String>;
    /// Returns `text` with `value` at `key`.
    fn set(&self, text: &str, key: &[String], value: &Value) -> Result<String>;
    /// Replaces the value at `key` by what `source` gave.
    fn restore(&self, text: &str, key: &[String], source: &str) -> Result<String>;
    /// Returns `text` without `key`.
    fn remove(&self, text: &str, key: &[String]) -> Result<String>;
    /// Returns `text` with `item` added to the list at `list`.
    fn push(&self, text: &str, list: &[String], item: &Value) -> Result<String>;
    /// Returns `text` without the item at `index` of the list at `list`.
    fn pull(&self, text: &str, list: &[String], index: usize) -> Result<String>;
}

/// None for a file that is only ever written whole.
pub fn of(path: &Path) -> Option<&'static dyn Syntax> {
    match path.extension()?.to_str()? {
        "json" | "jsonc" => Some(&json::Json),
        "toml" if !path.ends_with("hotcell.toml") => Some(&toml::Toml),
        _ => None,
    }
}

/// A saved file without its byte-order mark and with LF line ends, as the syntaxes edit it.
pub fn as_edited(saved: &str) -> String {
    saved.strip_prefix(BOM).unwrap_or(saved).replace("\r\n", "\n")
}

/// `edited` with the mark and the line ends of `saved`. New lines end as its first does.
pub fn as_saved(edited: &str, saved: &str) -> String {
    let end = |line: &str| if line.ends_with("\r\n") { "\r\n" } else { "\n" };
    let ends: Vec<_> = saved.split_inclusive('\n').map(end).collect();
    let mut text = String::from(if saved.starts_with(BOM) { BOM } else { "" });
    let old = as_edited(saved);
    for line in TextDiff::from_lines(old.as_str(), edited).iter_all_changes() {
        if line.tag() != ChangeTag::Delete {
            let end = ends.get(line.old_index().unwrap_or(0)).unwrap_or(&"\n");
            text += &line.value().replace('\n', end);
        }
    }
    text
}
