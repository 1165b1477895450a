//! Events, and the hash chain that ties each to all before it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hotcell_text::hex;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

const HASH_DIGITS: usize = 64;

/// One thing that happened in a run. The fields are in the order of their names, so that its JSON
/// is canonical.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// An object whose keys depend on the kind.
    pub fields: Value,
    /// What happened, such as `command` or `exit`. docs/record.md lists the kinds.
    pub kind: String,
    /// Its place in the run, counted from 1.
    pub seq: u64,
    /// When it happened, in milliseconds since 1970.
    pub time: u64,
}

/// An event as it is stored. These are bytes, so that damage can be copied and then be found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// The SHA-256, in hex, of the hash before it, a newline and the body.
    pub hash: Vec<u8>,
    /// The event, as canonical JSON.
    pub body: Vec<u8>,
}

impl Event {
    /// Returns one of the fields, if that is a string.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// Says whether the event ends its run.
    pub fn is_last(&self) -> bool {
        matches!(self.kind.as_str(), "end" | "killed")
    }
}

impl Link {
    /// Chains `event` to `previous`, which is the hash of the link before, or the run's id for the
    /// first. It sorts the keys of the fields, as the record keeps them.
    pub fn after(previous: &[u8], event: &mut Event) -> Self {
        event.fields.sort_all_objects();
        let body = serde_json::to_vec(event).expect("JSON values can be written");
        Self { hash: hash(previous, &body), body }
    }

    /// Says whether the hash is right for the body and the hash `previous`.
    pub fn follows(&self, previous: &[u8]) -> bool {
        self.hash == hash(previous, &self.body)
    }

    /// Parses the body, unless that is damaged. It does not check the hash.
    pub fn event(&self) -> Option<Event> {
        serde_json::from_slice(&self.body).ok()
    }

    /// Makes the link that ends a run whose brain died after this one. It is the same whoever makes
    /// it.
    pub fn killed_after(&self) -> Option<Self> {
        let last = self.event().filter(|last| !last.is_last())?;
        let (fields, kind) = (serde_json::json!({}), "killed".to_owned());
        Some(Self::after(
            &self.hash,
            &mut Event { fields, kind, seq: last.seq.saturating_add(1), ..last },
        ))
    }

    /// Reads a spool's line, without its newline. A line of another form gives a link that follows
    /// nothing.
    pub fn from_line(line: &[u8]) -> Self {
        match line.split_at_checked(HASH_DIGITS) {
            Some((hash, [b' ', body @ ..])) => Self { hash: hash.to_vec(), body: body.to_vec() },
            _ => Self { hash: Vec::new(), body: line.to_vec() },
        }
    }

    /// Appends the link as a spool's line, with its newline.
    pub fn write_line(&self, to: &mut Vec<u8>) {
        for part in [&self.hash[..], b" ", &self.body, b"\n"] {
            to.extend_from_slice(part);
        }
    }
}

fn hash(previous: &[u8], body: &[u8]) -> Vec<u8> {
    let hasher = Sha256::new().chain_update(previous).chain_update(b"\n").chain_update(body);
    hex(&hasher.finalize()).into_bytes()
}

/// Returns the time as events and checkpoints have it, in milliseconds since 1970.
pub fn now() -> u64 {
    Timestamp::now().as_millisecond().try_into().unwrap_or(0)
}

/// Sets `field` to the path as text. One that is not UTF-8 is also given exactly, beside it.
pub fn set_path(fields: &mut Value, field: &str, path: &Path) {
    fields[field] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        let exact = BASE64_STANDARD.encode(path.as_os_str().as_bytes());
        fields[format!("{field}_base64")] = exact.into();
    }
}

pub fn get_path(fields: &Value, field: &str) -> Option<PathBuf> {
    match fields.get(format!("{field}_base64")) {
        Some(exact) => {
            Some(OsString::from_vec(BASE64_STANDARD.decode(exact.as_str()?).ok()?).into())
        }
        None => fields.get(field)?.as_str().map(PathBuf::from),
    }
}
