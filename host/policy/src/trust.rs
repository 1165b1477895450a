//! The widenings that a person has accepted, kept for each repository where no cell can reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use hotcell_places::{Places, write_private_file};
use hotcell_text::{escaped_path, shell_word};
use serde::{Deserialize, Serialize};

use super::repository;
use super::widening::Widening;
use super::wording::{literal, spelled};

const VERSION: u64 = 1;

/// How many widenings a refusal lists. `hotcell trust` lists all.
const LISTED: usize = 8;

/// The keys whose values may name a file of the work tree, of which each work tree has its own.
const WITH_PATHS: [&str; 4] = ["mount", "extends", "env.files", "network.ca_files"];

/// What was accepted in this workspace, and in the other work trees of its repository.
#[derive(Default)]
pub struct Trust {
    workspace: String,
    records: Vec<Record>,
}

/// What was last accepted in one work tree.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    workspace: String,
    /// Keys and values.
    widenings: BTreeSet<(String, String)>,
}

impl Trust {
    pub fn of(places: &Places) -> Result<Self> {
        let (main, mut records) = (repository(places), Vec::new());
        for owner in
            [places].into_iter().chain((main.workspace != places.workspace).then_some(&main))
        {
            let record = Record::read(&file(owner))?;
            records.extend(record.filter(|it| it.workspace == spelled(&owner.workspace)));
        }
        for linked in fs::read_dir(linked_folder(&main)).into_iter().flatten().flatten() {
            records.extend(Record::read(&linked.path())?);
        }
        Ok(Self { workspace: spelled(&places.workspace), records })
    }

    pub fn covers(&self, widening: &Widening) -> bool {
        self.records.iter().any(|record| {
            let value = match WITH_PATHS.contains(&widening.key) {
                true => moved(&widening.value, &self.workspace, &record.workspace),
                false => Some(widening.value.clone()),
            };
            value.is_some_and(|value| record.widenings.contains(&(widening.key.into(), value)))
        })
    }
}

impl Record {
    /// A damaged record trusts nothing, so the person is asked again.
    fn read(file: &Path) -> Result<Option<Self>> {
        let name = escaped_path(file);
        let bytes = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {name}"))?,
        };
        let record: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if record["version"].as_u64().is_some_and(|version| version > VERSION) {
            bail!("{name} was written by a newer hotcell\nUpgrade hotcell, or remove that file.");
        }
        Ok(serde_json::from_value(record).ok())
    }
}

/// How the work tree `to` would spell a `value` of the work tree `from`. It has no spelling for one
/// that reaches into `to`: what was trusted there was a work tree's use of its own files.
fn moved(value: &str, from: &str, to: &str) -> Option<String> {
    let starts = |top: &str| {
        let whole = literal(top);
        [format!("{}/", &whole[..whole.len() - 1]), whole]
    };
    let ([from_part, from_whole], [to_part, to_whole]) = (starts(from), starts(to));
    let others = value.replace(&from_part, "").replace(&from_whole, "");
    let pieces: Vec<_> =
        value.split(&from_part).map(|it| it.replace(&from_whole, &to_whole)).collect();
    (!others.contains(&to_part) && !others.contains(&to_whole)).then(|| pieces.join(&to_part))
}

/// Trusts these widenings for the repository, in place of those that were trusted in this work tree
/// before.
pub fn trust_widenings(places: &Places, widenings: &[Widening]) -> Result<()> {
    let record = Record {
        version: VERSION,
        workspace: spelled(&places.workspace),
        widenings: widenings.iter().map(|it| (it.key.to_owned(), it.value.clone())).collect(),
    };
    let (bytes, main, own) =
        (serde_json::to_vec_pretty(&record)?, repository(places), file(places));
    if main.workspace == places.workspace {
        return write_private_file(&own, &bytes);
    }
    write_private_file(&linked_folder(&main).join(places.workspace_key() + ".json"), &bytes)?;
    match fs::remove_file(&own) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", escaped_path(&own))),
    }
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

/// Holds the records of a repository's linked work trees, which outlast them.
fn linked_folder(main: &Places) -> PathBuf {
    file(main).with_extension("worktrees")
}

fn file(places: &Places) -> PathBuf {
    places.state.join("trust").join(places.workspace_key() + ".json")
}
