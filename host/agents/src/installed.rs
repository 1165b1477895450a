//! The copy of an agent that `--install` has made for cells.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Agent, StateMount};
use hotcell_text::hex;
use sha2::{Digest, Sha256};

use crate::shelf::{Held, Shelf};

/// Where a cell has the copy, both when it is installed and when it runs.
pub const PREFIX: &str = "/run/hotcell-agent";
/// The part of a version's folder that cells get.
const FILES: &str = "files";

/// The versions that this process uses, by their shelves. They are held until it ends, so an
/// update takes nothing from a running agent, and a reload finds what the start found.
static IN_USE: Mutex<BTreeMap<PathBuf, Held>> = Mutex::new(BTreeMap::new());

/// One version of an agent's copy. An installer wrote it, so the host follows no symlink in it.
pub struct Installed {
    files: PathBuf,
}

impl Installed {
    pub fn in_folder(version: &Path) -> Self {
        Self { files: version.join(FILES) }
    }

    pub fn find(agent: &Agent, places: &Places) -> Result<Option<Self>> {
        let Some(shelf) = shelf_of(agent, places).filter(|path| path.exists()) else {
            return Ok(None);
        };
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        if !in_use.contains_key(&shelf)
            && let Some(held) = Shelf::open(&shelf)?.current()?
        {
            in_use.insert(shelf.clone(), held);
        }
        Ok(in_use.get(&shelf).map(|held| Self::in_folder(&held.path)))
    }

    /// Gives the host's path of the program of this name, if the copy has one.
    pub fn on_host(&self, program: &str) -> Option<PathBuf> {
        let path = self.files.join("bin").join(program);
        (!program.contains('/') && hotcell_fs::exists(&path)).then_some(path)
    }

    /// As [`Self::on_host`], for the path in a cell.
    pub fn in_cell(&self, program: &str) -> Option<PathBuf> {
        self.on_host(program).map(|_| Path::new(PREFIX).join("bin").join(program))
    }

    pub fn mount(&self, writable: bool) -> StateMount {
        StateMount { host: self.files.clone(), guest: PREFIX.into(), writable }
    }
}

/// The command is part of the name, so that one workspace's table cannot replace the program that
/// other workspaces run.
pub fn shelf_of(agent: &Agent, places: &Places) -> Option<PathBuf> {
    let hash = Sha256::digest(agent.install.as_ref()?);
    Some(Shelf::path(places, &format!("programs/{}-{}", agent.name, hex(&hash[..8]))))
}
