//! The list of live cells: a file for each, which its brain keeps locked.
//!
//! It lies in the state folder and says where each socket is, so processes find
//! each other whether or not they have the same `XDG_RUNTIME_DIR`. Whoever reads
//! or changes it holds one more lock, so an entry that is seen is whole, and its
//! socket listens.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::{escaped_path, shell_word};
use serde::{Deserialize, Serialize};

use super::{Name, socket};

/// The `v1` is the version of the entries.
const FOLDER: &str = "cells/v1";
const ENTRY: &str = "json";
const LOG: &str = "log";
/// How long another process may hold the whole list.
const PATIENCE: Duration = Duration::from_secs(10);

/// What made a cell, and so what ends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// `hotcell up`, or a client that named a cell. It ends when it is idle or is stopped.
    Lasting,
    /// An editor's `hotcell mcp`.
    Mcp,
    /// Codex's `hotcell exec-server`.
    Executor,
    /// One `hotcell call`.
    Call,
    /// One `hotcell run`, `shell`, `agent` or `loop`.
    Run,
    /// Another MCP server, which `init --wrap` put in a cell. Only its name chooses it.
    Wrapped,
}

impl Kind {
    /// The word that `ls` and the record show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lasting => "lasting",
            Self::Mcp => "mcp",
            Self::Executor => "executor",
            Self::Call => "call",
            Self::Run => "run",
            Self::Wrapped => "wrapped",
        }
    }
}

/// A live cell, as its file in the registry describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The cell's name, which no other live cell has.
    pub name: Name,
    /// What made the cell.
    pub kind: Kind,
    /// The id of the brain's process, for people. hotcell never signals it.
    pub pid: u32,
    /// When the brain started.
    pub started: SystemTime,
    workspace: OsString,
    socket: OsString,
    /// Where it was read from.
    #[serde(skip)]
    file: PathBuf,
}

impl Entry {
    /// The folder that the cell works on.
    pub fn workspace(&self) -> &Path {
        Path::new(&self.workspace)
    }

    pub(super) fn socket(&self) -> &Path {
        Path::new(&self.socket)
    }

    /// Fails, with the remedy, unless the cell works on `workspace`.
    pub fn demand_workspace(&self, workspace: &Path) -> Result<()> {
        ensure!(
            self.workspace() == workspace,
            "the cell {} works on {}, not on {}\nChoose another name, or say --workspace {}.",
            self.name,
            escaped_path(self.workspace()),
            escaped_path(workspace),
            shell_word(&self.workspace.to_string_lossy())
        );
        Ok(())
    }

    /// Whether the registry still has it.
    pub(super) fn is_listed(&self) -> bool {
        let now = fs::read(&self.file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        now.is_some_and(|now: Self| now.socket == self.socket)
    }
}

/// One user's live cells, of all workspaces.
pub struct Registry {
    folder: PathBuf,
    sockets: PathBuf,
}

/// A name that is ours. Dropping it gives the name up.
pub struct Claim {
    pub entry: Entry,
    locked: File,
}

impl Registry {
    /// The registry in the state folder of `places`.
    pub fn of(places: &Places) -> Self {
        Self { folder: places.state.join(FOLDER), sockets: places.runtime.clone() }
    }

    /// Lists the live cells, sorted by name.
    pub async fn live(&self) -> Result<Vec<Entry>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let _whole = self.lock().await?;
        self.read(false)
    }

    /// Finds the cell called `name`, or else the only one of `workspace`.
    pub async fn find(&self, name: Option<&Name>, workspace: &Path) -> Result<Entry> {
        let live = self.live().await?;
        let meant = |entry: &&Entry| match name {
            Some(name) => entry.name == *name,
            None => entry.workspace() == workspace && entry.kind != Kind::Wrapped,
        };
        let found: Vec<_> = live.iter().filter(meant).cloned().collect();
        let missing = match (&found[..], name) {
            ([only], _) => return Ok(only.clone()),
            ([], Some(name)) => format!("no cell is called {name}"),
            ([], None) => format!("the workspace {} has no cell", escaped_path(workspace)),
            _ => return Err(several(&found, workspace)),
        };
        if live.is_empty() {
            bail!("{missing}\nStart one with `hotcell up`.");
        }
        bail!("{missing}\nStart one with `hotcell up`, or choose with --cell:{}", listed(&live))
    }

    /// Clears what dead brains left, then enters a cell and listens for it. `None` if the name is
    /// taken, or if a lasting cell without a name is asked for and the workspace has one.
    pub(super) async fn claim(
        &self,
        name: Option<&Name>,
        kind: Kind,
        workspace: &Path,
        started: SystemTime,
    ) -> Result<Option<(Claim, UnixListener)>> {
        let _whole = self.lock().await?;
        let live = self.read(true)?;
        let is_free = |name: &Name| live.iter().all(|entry| entry.name != *name);
        let rival = |entry: &Entry| entry.kind == Kind::Lasting && entry.workspace() == workspace;
        let name = match name {
            Some(name) => Some(name.clone()).filter(is_free),
            None if kind == Kind::Lasting && live.iter().any(rival) => None,
            None => Name::made_from(workspace).find(is_free),
        };
        let Some(name) = name else { return Ok(None) };
        // Never used twice, so a client cannot reach a later cell of the same name by mistake.
        let (pid, since) = (std::process::id(), started.duration_since(SystemTime::UNIX_EPOCH));
        let socket = format!("{pid}-{:x}.sock", since.unwrap_or_default().as_nanos());
        let socket = self.sockets.join(socket).into();
        let path = self.folder.join(format!("{name}.{ENTRY}"));
        let (workspace, file) = (workspace.into(), path.clone());
        let entry = Entry { name, kind, pid, started, workspace, socket, file };
        let write = || -> io::Result<File> {
            let mut file = private().create_new(true).open(&path)?;
            file.try_lock()?;
            file.write_all(&serde_json::to_vec(&entry)?)?;
            Ok(file)
        };
        let locked = write().with_context(|| format!("cannot write {}", escaped_path(&path)))?;
        let claim = Claim { entry, locked };
        let listener = socket::listen(claim.entry.socket())?;
        Ok(Some((claim, listener)))
    }

    async fn lock(&self) -> Result<File> {
        socket::own_folder(&self.folder)?;
        let path = self.folder.join(".lock");
        let failed = || format!("cannot lock {}", escaped_path(&path));
        let file = private().create(true).open(&path).with_context(failed)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    ensure!(began.elapsed() < PATIENCE, "{}: another hotcell holds it", failed());
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                locked => return locked.map(|()| file).with_context(failed),
            }
        }
    }

    fn read(&self, clear_dead: bool) -> Result<Vec<Entry>> {
        let failed = |path: &Path| format!("cannot read {}", escaped_path(path));
        let mut live = Vec::new();
        for found in fs::read_dir(&self.folder).with_context(|| failed(&self.folder))? {
            let path = found?.path();
            if path.extension().is_none_or(|extension| extension != ENTRY) {
                continue;
            }
            let file = match File::open(&path) {
                // A brain leaves without the lock on the whole.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.with_context(|| failed(&path))?,
            };
            let entry = serde_json::from_reader::<_, Entry>(BufReader::new(&file));
            let entry = entry.map(|entry| Entry { file: path.clone(), ..entry });
            match file.try_lock_shared() {
                Err(TryLockError::WouldBlock) => live.push(entry.with_context(|| failed(&path))?),
                Err(TryLockError::Error(error)) => return Err(error).context(failed(&path)),
                Ok(()) if clear_dead => remove(&path, entry.ok().as_ref()),
                Ok(()) => {}
            }
        }
        live.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(live)
    }
}

impl Claim {
    /// False once its entry was deleted or moved away. The name may be another cell's by then.
    pub fn stands(&self) -> bool {
        match (self.entry.file.metadata(), self.locked.metadata()) {
            (Ok(there), Ok(ours)) => (there.dev(), there.ino()) == (ours.dev(), ours.ino()),
            (Err(error), _) => error.kind() != io::ErrorKind::NotFound,
            (_, Err(_)) => true,
        }
    }

    /// A file that goes with the entry.
    pub fn open_log(&self) -> io::Result<File> {
        private().create(true).truncate(true).open(self.entry.file.with_extension(LOG))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.stands() {
            remove(&self.entry.file, Some(&self.entry));
        }
    }
}

/// The entry goes last, so that the next start finishes what a crash here leaves undone.
fn remove(path: &Path, entry: Option<&Entry>) {
    let is_socket = |at: &&Path| at.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    let socket = entry.map(Entry::socket).filter(is_socket);
    for file in socket.into_iter().chain([&*path.with_extension(LOG), path]) {
        let _ = fs::remove_file(file);
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

pub fn several(cells: &[Entry], workspace: &Path) -> anyhow::Error {
    let (workspace, cells) = (escaped_path(workspace), listed(cells));
    anyhow::anyhow!("the workspace {workspace} has several cells\nChoose with --cell:{cells}")
}

fn listed(cells: &[Entry]) -> String {
    let line = |entry: &Entry| {
        format!(
            "\n  {} ({}, on {})",
            entry.name,
            entry.kind.name(),
            escaped_path(entry.workspace())
        )
    };
    cells.iter().map(line).collect()
}
