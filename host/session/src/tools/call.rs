//! What a tool works with during one call.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hotcell_cell::Cell;
use hotcell_cell::jobs::Jobs;
use tokio::sync::mpsc;

use crate::locks::Locks;
use crate::rights::Rights;
use crate::settings::room;

/// The session makes one for each call, and redacts the tool's outcome afterwards.
pub struct Call {
    pub cell: Arc<Cell>,
    /// What the caller may do. Commands and file operations go through these.
    pub rights: Rights,
    /// The scope, which is absolute. Every relative path starts here.
    pub cwd: PathBuf,
    /// Takes a line now and then while the call waits, if the caller wants any.
    pub progress: Option<mpsc::Sender<String>>,
    pub jobs: Arc<Jobs>,
    /// The `workflow` locks that the caller holds.
    pub locks: Arc<Locks>,
    pub max_output: u64,
}

impl Call {
    /// How many bytes of output the result may hold.
    pub fn room(&self, asked: Option<u64>) -> usize {
        room(asked.unwrap_or(self.max_output))
    }

    /// The absolute path in the cell that an argument means. `~` is the home folder, as in a shell.
    pub fn path(&self, given: &str) -> Result<PathBuf> {
        ensure!(!given.contains('\0'), "a path cannot hold a NUL character");
        Ok(match Path::new(given).strip_prefix("~") {
            Ok(rest) => self.cell.places().home_as_named.join(rest),
            Err(_) => self.cwd.join(given),
        })
    }
}
