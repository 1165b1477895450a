//! Keeps two loops off one workspace.

use std::fs::{File, TryLockError};
use std::io::read_to_string;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::{Context, Result, bail};
use hotcell_places::{Places, make_private_folder};
use hotcell_text::{escaped, escaped_path};

/// The right to run a loop on a workspace. The kernel frees it when the brain dies, and its file is
/// where no cell can see it.
pub struct Lock(File);

impl Lock {
    /// Takes the lock without waiting. The refusal names the run that holds it.
    pub fn take(places: &Places) -> Result<Self> {
        make_private_folder(&places.workspace_state())?;
        let path = places.workspace_state().join("loop.lock");
        let failure = || format!("cannot lock {}", escaped_path(&path));
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(&path).with_context(failure)?;
        match file.try_lock() {
            Ok(()) => file.set_len(0).with_context(failure).map(|()| Self(file)),
            Err(TryLockError::Error(cause)) => Err(cause).with_context(failure),
            Err(TryLockError::WouldBlock) => {
                let holder = read_to_string(&file).ok().filter(|run| !run.is_empty());
                bail!(
                    "another loop is working on {}{}\n\
                     Wait for it, stop it, or give this one a worktree of its own.",
                    escaped_path(&places.workspace),
                    holder.map(|run| format!(", as run {}", escaped(&run))).unwrap_or_default()
                )
            }
        }
    }

    /// Writes the id of the holder's run, which a refusal then names.
    pub fn sign(&self, run: &str) {
        let _ = self.0.write_all_at(run.as_bytes(), 0);
    }
}
