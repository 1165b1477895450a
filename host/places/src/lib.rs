//! Says where things are on the host: the user's home, hotcell's own folders, and the workspace.
//!
//! A command finds its [`Places`] once, from the environment and `--workspace`, and hands them to
//! every library above. They name each workspace's state folder, tell which folders have had a
//! cell, and choose programs for the host that no cell could have left there.
//!
//! [`make_private_folder`] and [`write_private_file`] write hotcell's own state for the owner
//! alone. [`case`] refuses disks on which no path rule would hold. An [`Origin`] tells whose a state
//! folder is, and whether that workspace is still there.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod aliases;
pub mod case;
mod origin;
mod programs;

use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use hotcell_text::{escaped_path, hex};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

pub use self::aliases::Alias;
pub use self::origin::{Origin, Presence};

/// The folders that one command works with. Every path is absolute with its symlinks resolved, but
/// those `as_named`. hotcell's own folders may not exist yet.
#[derive(Debug, Clone)]
pub struct Places {
    /// The user's home folder.
    pub home: PathBuf,
    /// `$HOME` as the user has it.
    pub home_as_named: PathBuf,
    /// The folder of the user's policies, `$XDG_CONFIG_HOME/hotcell`.
    pub config: PathBuf,
    /// The folder of all that hotcell keeps, `$XDG_STATE_HOME/hotcell`.
    pub state: PathBuf,
    /// The folder of sockets: `$XDG_RUNTIME_DIR/hotcell`, else one in `state`.
    pub runtime: PathBuf,
    /// The config, state and runtime folders as the environment names them.
    pub own_as_named: [PathBuf; 3],
    /// The folder that a cell works on.
    pub workspace: PathBuf,
    /// `--workspace` and `$PWD`, made absolute with their symlinks left in.
    pub reached_by: Vec<PathBuf>,
}

impl Places {
    /// Reads the environment. Without a `workspace`, it takes the git work tree around the current
    /// folder, else that folder.
    pub fn find(workspace: Option<&Path>) -> Result<Self> {
        let home_as_named = env::home_dir()
            .filter(|home| home.is_absolute())
            .context("the home folder is unknown; set HOME to an absolute path")?;
        let home = resolved(&home_as_named);
        let ours = |variable: &str| {
            let base = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            base.map(|base| base.join("hotcell"))
        };
        let config = ours("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config/hotcell"));
        let state = ours("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state/hotcell"));
        let runtime = ours("XDG_RUNTIME_DIR").unwrap_or_else(|| state.join("run"));
        Ok(Self {
            config: resolved(&config),
            state: resolved(&state),
            runtime: resolved(&runtime),
            own_as_named: [config, state, runtime],
            workspace: find_workspace(workspace, &home)?,
            reached_by: aliases::ways(workspace),
            home,
            home_as_named,
        })
    }

    /// Refuses a workspace that would hand a cell the machine, the home folder or hotcell itself.
    pub fn check_workspace(&self) -> Result<()> {
        let what = if self.workspace == Path::new("/") {
            "is the root folder"
        } else if self.workspace == self.home {
            "is the home folder"
        } else if self.home.starts_with(&self.workspace) {
            "holds the home folder"
        } else if self.own_folders().iter().any(|own| self.workspace.starts_with(own)) {
            "is one of hotcell's own folders"
        } else {
            return Ok(());
        };
        bail!(
            "the workspace {} {what}, which a cell must not have\n\
             Change to a project's folder, or name one with --workspace.",
            escaped_path(&self.workspace)
        )
    }

    /// Whether `path` is, or lies in, this workspace or one that has had a cell.
    pub fn is_in_a_workspace(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace)
            || self.workspaces_above(&path.join("any")).next().is_some()
    }

    /// Gives the config, state and runtime folders, which no cell may see.
    pub fn own_folders(&self) -> [&Path; 3] {
        [&self.config, &self.state, &self.runtime]
    }

    /// Spells the workspace as a file name: its own name, and a hash of its path.
    pub fn workspace_key(&self) -> String {
        let name = self.workspace.file_name().unwrap_or_default().to_string_lossy();
        let plain = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let name: String = name.chars().filter(plain).skip_while(|&c| c == '-').take(24).collect();
        let hash = Sha256::digest(self.workspace.as_os_str().as_bytes());
        format!("{}-{}", if name.is_empty() { "cell" } else { &name }, hex(&hash[..8]))
    }

    /// Gives the folder of all that lasts for this workspace. The `v1` is the version of its
    /// layout.
    pub fn workspace_state(&self) -> PathBuf {
        self.workspace_states().join(self.workspace_key())
    }

    /// Gives the folder that holds every workspace's [`Self::workspace_state`].
    pub fn workspace_states(&self) -> PathBuf {
        self.state.join("workspaces/v1")
    }

    /// Gives the folder where the hands keep this workspace's todo lists, documents and memories.
    pub fn workflow_state(&self) -> PathBuf {
        self.workspace_state().join("workflow")
    }

    /// The file that says which settings `init` has written, in every workspace.
    pub fn init_receipts(&self) -> PathBuf {
        self.state.join("init/receipts.json")
    }

    /// Gives the same places with another workspace.
    pub fn at(&self, workspace: &Path) -> Self {
        Self { workspace: workspace.to_owned(), ..self.clone() }
    }

    /// Lists the folders above `path` that have been the workspace of a cell, innermost first.
    pub fn workspaces_above<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let above = path.ancestors().skip(1).take_while(|at| !self.home.starts_with(at));
        above.filter(|folder| self.at(folder).workspace_state().exists())
    }
}

/// Makes `path`, and what is missing above it, for the owner alone.
pub fn make_private_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", escaped_path(path)))
}

/// Replaces the file at `path` in one step, for the owner alone, and makes its folder if needed.
pub fn write_private_file(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    make_private_folder(folder)?;
    let write = || -> io::Result<()> {
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        io::Write::write_all(&mut staged, content)?;
        staged.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", escaped_path(path)))
}

/// `path` with the symlinks resolved in as much of it as exists.
pub fn resolved(path: &Path) -> PathBuf {
    // Nothing in a closed folder could be resolved either.
    let is_closed = |error| Errno::from_io_error(&error) == Some(Errno::ACCESS);
    if path.is_absolute() && hotcell_fs::is_direct(path).unwrap_or_else(is_closed) {
        return path.components().collect();
    }
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (Err(_), Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    }
}

fn find_workspace(given: Option<&Path>, home: &Path) -> Result<PathBuf> {
    if let Some(given) = given {
        let name = escaped_path(given);
        let real =
            fs::canonicalize(given).with_context(|| format!("cannot use the workspace {name}"))?;
        ensure!(real.is_dir(), "the workspace {name} is not a folder");
        return Ok(real);
    }
    let here = env::current_dir().context("cannot find the current folder")?;
    // A repository of dotfiles at the home folder is not the project.
    let mut above = here.ancestors().take_while(|folder| !home.starts_with(folder));
    let tree = above.find(|folder| folder.join(".git").exists());
    Ok(tree.unwrap_or(&here).to_owned())
}
