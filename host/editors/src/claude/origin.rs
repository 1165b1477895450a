//! Hands the origin of a call from Claude Code's hook to the server.
//!
//! A subagent shares its parent's connection, and MCP's roots follow only the parent. A hook is
//! told each caller's folder. It leaves that in a file that is named after the call, and the server
//! gets the same name in the request's `_meta`. An argument would not do, since a model writes those.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hotcell_places::{Places, write_private_file};
use hotcell_text::hex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::launch;

/// A call that a person refused never reaches the server. One that they were asked about may come
/// much later.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Who makes a call, and where. The fields have the names that Claude Code gives a hook.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// The folder in which the caller believes that it works.
    pub cwd: PathBuf,
    /// The file with the session's history.
    pub transcript_path: Option<PathBuf>,
    /// The caller's name, if it is a subagent.
    pub agent_id: Option<String>,
}

impl Origin {
    /// Leaves this for the server that is about to get the call `id`.
    pub fn leave(&self, places: &Places, id: &str) -> Result<()> {
        for old in fs::read_dir(folder(places)).into_iter().flatten().flatten() {
            let age = old.metadata().and_then(|it| it.modified()).map(|time| time.elapsed());
            if age.is_ok_and(|age| age.is_ok_and(|age| age > LONGEST_WAIT)) {
                let _ = fs::remove_file(old.path());
            }
        }
        write_private_file(&file(places, id), &serde_json::to_vec(self)?)
    }

    /// Takes what the hook left for the call `id`. There is nothing if the hook did not run.
    pub fn take(places: &Places, id: &str) -> Option<Self> {
        let file = file(places, id);
        let bytes = fs::read(&file).ok()?;
        let _ = fs::remove_file(file);
        serde_json::from_slice(&bytes).ok()
    }
}

/// The hook and the server may have different XDG variables, and this folder ignores them.
fn folder(places: &Places) -> PathBuf {
    places.home.join(launch::FOLDER).join("calls-v1")
}

fn file(places: &Places, id: &str) -> PathBuf {
    folder(places).join(hex(&Sha256::digest(id)))
}
