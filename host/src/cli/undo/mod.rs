//! The commands on checkpoints.

mod checkpoint;
mod diff;
mod revert;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hotcell_checkpoint::{OfflineCheckpoints, RevertPlan, wording};
use hotcell_fs::Unlocked;
use hotcell_places::{Places, resolved};
use hotcell_session::control::Registry;
use hotcell_store::Store;

use super::options::CellOptions;
use super::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Take a checkpoint of the workspace, or list them
    Checkpoint(checkpoint::Args),
    /// Show what a change did to the workspace's files
    Diff(diff::Args),
    /// Take back what one call or job did, and keep all else
    Undo(revert::UndoArgs),
    /// Return the workspace's files to a checkpoint
    Restore(revert::RestoreArgs),
    /// Go through a run's calls with their diffs, and undo a call or a file
    Review(super::review::Args),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Checkpoint(args) => checkpoint::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Undo(args) => revert::undo(args),
            Self::Restore(args) => revert::restore(args),
            Self::Review(args) => super::review::run(args),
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

    fn places(&self) -> Result<Places> {
        places_of(&self.cell())
    }

    fn open(&self, places: &Places) -> Result<OfflineCheckpoints> {
        // The change to undo may have closed the workspace, as `chmod -R 644 .` does.
        let mut unlocked = Unlocked::default();
        let _ = unlocked.top(&places.workspace, 0o100);
        let policy = hotcell_policy::load(places, &self.cell().request())?;
        OfflineCheckpoints::open(places.clone(), policy)
    }

    /// For a command that has nothing to do without a checkpoint, and so must not take the first.
    fn open_existing(&self, places: &Places) -> Result<OfflineCheckpoints> {
        ensure!(
            has_changes(places, &Store::open(places)?)?,
            "this workspace has no checkpoints\n\
             One is taken when work in a cell changes a file, and by `hotcell checkpoint`."
        );
        self.open(places)
    }

    /// Opens the store, with a change for what each call and job has done so far.
    fn caught_up(&self, places: &Places) -> Result<Store> {
        let store = Store::open(places)?;
        if OfflineCheckpoints::has_pending(places, &store)
            && let Err(error) = self.open(places).and_then(|mut offline| offline.catch_up())
        {
            output::note(&format!("The latest changes may be missing: {error:#}."));
        }
        Ok(store)
    }
}

/// Without `--workspace`, a work tree that has lost its `.git` is still found by its checkpoints.
pub fn places_of(options: &CellOptions) -> Result<Places> {
    let places = options.places()?;
    let has_some = |places: &Places| {
        Store::open(places).is_ok_and(|it| has_changes(places, &it).unwrap_or(true))
    };
    if options.workspace.is_some() || places.workspace.join(".git").exists() || has_some(&places) {
        return Ok(places);
    }
    let mut above = places.workspaces_above(&places.workspace).map(|above| places.at(above));
    Ok(above.find(has_some).unwrap_or_else(|| places.clone()))
}

fn has_changes(places: &Places, store: &Store) -> Result<bool> {
    Ok(store.newest_first()?.next().is_some() || OfflineCheckpoints::has_pending(places, store))
}

/// Ends the work that has files of `plan` open, and returns once it is gone.
pub async fn end_jobs(places: &Places, plan: &RevertPlan) -> Result<()> {
    for (run, job) in
        BTreeSet::from_iter(plan.in_use.iter().filter_map(|(_, it)| Some((&it.run, it.job?))))
    {
        Registry::of(places).end_job(run, job).await?;
    }
    Ok(())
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
