//! What `init` did to each file, kept in the state folder so that `--remove` can undo just that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use hotcell_places::{Places, write_private_file};
use hotcell_text::escaped_path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::edit::Step;

pub const VERSION: u64 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipts {
    version: u64,
    /// By the file's path.
    pub files: BTreeMap<String, Receipt>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The set-ups that need the change. It is undone with the last of them.
    pub holders: BTreeSet<String>,
    pub created: bool,
    /// How many of the folders above it were made for it.
    pub folders: usize,
    pub steps: Vec<Step>,
    /// The file's text without the steps, and a digest of it with them. Undoing steps gives back
    /// the same settings, but only this gives back the same bytes.
    pub exact: Option<(String, String)>,
}

impl Receipts {
    pub fn folder(places: &Places) -> PathBuf {
        places.state.join("init")
    }

    pub fn load(places: &Places) -> Result<Self> {
        Ok(read_record(&places.init_receipts())?.unwrap_or_default())
    }

    pub fn save(&self, places: &Places) -> Result<()> {
        let stamped = Self { version: VERSION, files: self.files.clone() };
        let file = places.init_receipts();
        write_private_file(&file, &serde_json::to_vec_pretty(&stamped)?)
    }
}

/// One of hotcell's own JSON files. A damaged one counts as missing.
pub fn read_record<T: DeserializeOwned>(file: &std::path::Path) -> Result<Option<T>> {
    let name = escaped_path(file);
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot read {name}"))?,
    };
    let record: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    ensure!(
        record["version"].as_u64().is_none_or(|version| version <= VERSION),
        "{name} was written by a newer hotcell\nUpgrade hotcell, or remove that file."
    );
    Ok(serde_json::from_value(record).ok())
}
