//! The error for a key that does not exist, with the nearest one that does.

use anyhow::{Error, anyhow};

use super::{KEYS, sections};
use crate::document::Item;
use crate::mount;
use crate::wording::quoted;

pub fn unknown(item: &Item) -> Error {
    fn last(key: &str) -> &str {
        key.rsplit('.').next().unwrap_or(key)
    }
    let key: String = item.key.to_lowercase().chars().take(100).collect();
    let known = KEYS.iter().map(|key| key.name).chain(sections());
    let known = known.chain(mount::KEYS);
    // The last name counts most, which finds a right key under the wrong heading.
    let likeness =
        |name: &str| 2.0 * strsim::jaro(last(&key), last(name)) + strsim::jaro_winkler(&key, name);
    // A name in capitals there is a variable, not a misspelt key.
    let is_variable = item.key.strip_prefix("env.").is_some_and(|name| {
        !name.contains(char::is_lowercase) && KEYS.iter().all(|known| known.name != key)
    });
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    let nearest = if is_variable { "env.set" } else { nearest };
    let place = match nearest.split_once('.') {
        None if key.contains('.') && sections().all(|section| section != nearest) => {
            ", at the top of the file"
        }
        _ => "",
    };
    anyhow!(
        "{}: unknown key {}\nThe nearest known key is \"{nearest}\"{place}.",
        item.origin(),
        quoted(&item.key)
    )
}

/// As [`unknown`], in a `table` whose name is the user's choice.
pub fn unknown_among(item: &Item, table: &str, known: &[&str]) -> Error {
    let key: String = item.key[table.len() + 1..].to_lowercase().chars().take(100).collect();
    let likeness = |name: &&&str| strsim::jaro(&key, name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    anyhow!(
        "{}: unknown key {}\nThe nearest known key is \"{table}.{}\".",
        item.origin(),
        quoted(&item.key),
        nearest.unwrap_or(&"")
    )
}
