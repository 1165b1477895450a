//! The widenings that a person has accepted, kept for each workspace where no cell can reach.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use hotcell_places::{Places, write_private_file};
use hotcell_text::{escaped_path, shell_word};
use serde::{Deserialize, Serialize};

use super::widening::Widening;
use super::wording::spelled;

const VERSION: u64 = 1;

/// How many widenings a refusal lists. `hotcell trust` lists all.
const LISTED: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Trust {
    version: u64,
    workspace: String,
    /// Keys and values.
    widenings: BTreeSet<(String, String)>,
}

impl Trust {
    /// A damaged record trusts nothing, so the person is asked again.
    pub fn of(places: &Places) -> Result<Self> {
        let file = file(places);
        let name = escaped_path(&file);
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            other => other.with_context(|| format!("cannot read {name}"))?,
        };
        let record: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if record["version"].as_u64().is_some_and(|version| version > VERSION) {
            bail!("{name} was written by a newer hotcell\nUpgrade hotcell, or remove that file.");
        }
        let ours = |trust: &Self| trust.workspace == spelled(&places.workspace);
        Ok(serde_json::from_value(record).ok().filter(ours).unwrap_or_default())
    }

    pub fn covers(&self, widening: &Widening) -> bool {
        self.widenings.contains(&entry(widening))
    }
}

/// Trusts these widenings for the workspace, in place of those that were trusted before.
pub fn trust_widenings(places: &Places, widenings: &[Widening]) -> Result<()> {
    let trust = Trust {
        version: VERSION,
        workspace: spelled(&places.workspace),
        widenings: widenings.iter().map(entry).collect(),
    };
    write_private_file(&file(places), &serde_json::to_vec_pretty(&trust)?)
}

/// Refuses to go on while anything is `untrusted`.
pub fn require(untrusted: &[Widening], places: &Places) -> Result<()> {
    if untrusted.is_empty() {
        return Ok(());
    }
    let mut list: String = untrusted.iter().take(LISTED).map(|w| format!("  {w}\n")).collect();
    if untrusted.len() > LISTED {
        list += &format!("  and {} more\n", untrusted.len() - LISTED);
    }
    bail!(
        "the workspace's hotcell.toml widens access in ways that are not trusted\n{list}\
         A person can review and accept them on the host: hotcell trust --workspace {}",
        shell_word(&places.workspace.to_string_lossy())
    )
}

fn entry(widening: &Widening) -> (String, String) {
    (widening.key.to_owned(), widening.value.clone())
}

fn file(places: &Places) -> PathBuf {
    places.state.join("trust").join(places.workspace_key() + ".json")
}
