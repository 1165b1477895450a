//! The commands on checkpoints.

mod checkpoint;
mod diff;
mod revert;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hotcell_checkpoint::{OfflineCheckpoints, wording};
use hotcell_places::{Places, resolved};
use hotcell_store::Store;

use super::options::CellOptions;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Take a checkpoint of the workspace, or list them
    Checkpoint(checkpoint::Args),
    /// Show what a change did to the workspace's files
    Diff(diff::Args),
    /// Take back one change, and keep later ones
    Undo(revert::UndoArgs),
    /// Return the workspace's files to a checkpoint
    Restore(revert::RestoreArgs),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Checkpoint(args) => checkpoint::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Undo(args) => revert::undo(args),
            Self::Restore(args) => revert::restore(args),
        }
    }
}

#[derive(clap::Args)]
struct Options {
    /// The folder that is meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,

    /// A policy file, or the name of a shipped policy, to lay over the others
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    fn cell(&self) -> CellOptions {
        let (workspace, policy) = (self.workspace.clone(), self.policy.clone());
        CellOptions { workspace, policy, backend: None, image: None }
    }

    /// Without `--workspace`, a work tree that has lost its `.git` is still found by its checkpoints.
    fn places(&self) -> Result<Places> {
        let places = self.cell().places()?;
        let has_some = |places: &Places| Store::open(places).is_ok_and(|it| it.folder().exists());
        if self.workspace.is_some() || has_some(&places) || places.workspace.join(".git").exists() {
            return Ok(places);
        }
        let mut above = places.workspaces_above(&places.workspace).map(|above| places.at(above));
        Ok(above.find(has_some).unwrap_or_else(|| places.clone()))
    }

    fn open(&self, places: &Places) -> Result<OfflineCheckpoints> {
        OfflineCheckpoints::open(
            places.clone(),
            hotcell_policy::load(places, &self.cell().request())?,
        )
    }

    /// For a command that has nothing to do without a checkpoint, and so must not take the first.
    fn open_existing(&self, places: &Places) -> Result<OfflineCheckpoints> {
        ensure!(
            Store::open(places)?.newest_first()?.next().is_some(),
            "this workspace has no checkpoints\n\
             They are taken in `mcp` and lasting cells, by `run --checkpoint` and by `hotcell checkpoint`."
        );
        self.open(places)
    }
}

/// Paths start at the current folder if that is in the workspace, and else at the workspace.
fn from_workspace(places: &Places, given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let here = std::env::current_dir().ok().filter(|here| here.starts_with(&places.workspace));
    let one = |path: &PathBuf| {
        let path = here.as_ref().unwrap_or(&places.workspace).join(path);
        // The workspace itself may have been named through a symlink.
        wording::beneath(&places.workspace, &path)
            .or_else(|_| wording::beneath(&places.workspace, &resolved(&path)))
    };
    given.iter().map(one).collect()
}

fn age(time_ms: u64) -> String {
    super::figures::span(hotcell_record::now().saturating_sub(time_ms)) + " ago"
}
