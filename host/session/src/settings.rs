//! What a client chooses for its whole session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_cell::Cell;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileCall, FileOp, FileReply};
use serde::{Deserialize, Serialize};

use crate::Principal;
use crate::tools::misfit;

/// How many bytes of output or file content a tool's result holds, unless the client says.
pub const DEFAULT_MAX_OUTPUT: u64 = 16 << 10;
const LEAST_OUTPUT: u64 = 64;
const MOST_OUTPUT: u64 = 4 << 20;

/// How many bytes of output a result holds when `asked` are asked for.
pub(crate) fn room(asked: u64) -> usize {
    asked.clamp(LEAST_OUTPUT, MOST_OUTPUT) as usize
}

/// A session's settings. A session on a joined cell sends them with each request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// For whom the session acts.
    pub principal: Principal,
    /// Where commands run and relative paths start.
    pub folder: Folder,
    /// The most output or file content in one result.
    pub max_output: u64,
    /// A [`token`](crate::token) that names the holder of the session's locks. Without one, the
    /// cell holds them.
    pub connection: Option<String>,
}

impl Settings {
    /// Settings for `principal`, who works at the workspace's top.
    pub fn new(principal: Principal) -> Self {
        Self {
            principal,
            folder: Folder { started_in: None, given: None },
            max_output: DEFAULT_MAX_OUTPUT,
            connection: None,
        }
    }

    /// Settings for `principal`, who works in `cwd` as seen from this process's current folder.
    pub fn from_here(principal: Principal, cwd: Option<PathBuf>) -> Self {
        let started_in = std::env::current_dir().ok().map(Into::into);
        Self { folder: Folder { started_in, given: cwd.map(Into::into) }, ..Self::new(principal) }
    }
}

/// A working folder, as it was asked for. serde takes no path that is not UTF-8, so these are strings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folder {
    /// The host folder that the client was started in, which counts only if it lies in the workspace.
    started_in: Option<OsString>,
    /// From there, or else from the workspace.
    given: Option<OsString>,
}

impl From<&Path> for Folder {
    fn from(given: &Path) -> Self {
        Self { started_in: None, given: Some(given.into()) }
    }
}

impl Folder {
    /// The absolute path in a cell on `workspace`.
    pub(crate) fn within(&self, workspace: &Path) -> PathBuf {
        let here =
            self.started_in.as_ref().map(Path::new).filter(|here| here.starts_with(workspace));
        let start = here.unwrap_or(workspace);
        self.given
            .as_ref()
            .map_or_else(|| start.to_owned(), |given| start.join(given).components().collect())
    }

    /// Where a tool's call works. The cell resolves it, so that one folder has one name.
    pub(crate) async fn scoped(&self, cell: &Cell, scope: Option<&str>) -> Result<PathBuf> {
        let folder = self.within(&cell.places().workspace);
        if scope.is_none() && self.given.is_none() {
            return Ok(folder);
        }
        let op = FileOp::Scope { path: WirePath::new(scope.unwrap_or(".")) };
        match cell.file(FileCall::new(WirePath::new(folder), op)).await? {
            FileReply::Scope(real) if real.as_path().is_absolute() => Ok(real.as_path().to_owned()),
            _ => Err(misfit()),
        }
    }
}
