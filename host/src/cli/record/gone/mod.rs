//! The part of `gc` that collects the state of workspaces that are gone.
//!
//! A state folder first moves out of the way in one step, so that no later cell finds half of it.
//! What was set aside is then removed, by this `gc` or, after a kill or a machine's silence, the next.

mod census;
mod removal;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use hotcell_places::{Origin, Places, Presence, make_private_folder};
use hotcell_record::Run;
use hotcell_store::KEPT_AGE;
use hotcell_text::escaped_path;
use serde::Serialize;

use self::census::Census;
use super::{counted, size};

/// An empty file in a state folder, from when `gc` first found its workspace gone.
const MISSED: &str = "missed";

#[derive(Default, Serialize)]
pub struct Report {
    workspaces: Workspaces,
    copies: Copies,
    /// Whether something on this machine could not be removed.
    #[serde(skip)]
    pub has_failed: bool,
}

#[derive(Default, Serialize)]
struct Workspaces {
    removed: u64,
    /// Those that are gone, but were used within the age or still have a cell.
    kept: u64,
    /// Those whose path is not known, or whose disk may not be mounted.
    unsure: u64,
    freed_bytes: u64,
    /// The paths of those that were removed.
    paths: Vec<String>,
    #[serde(skip)]
    exact_paths: Vec<PathBuf>,
}

#[derive(Default, Serialize)]
struct Copies {
    removed: u64,
    /// Those that could not be removed this time.
    kept: u64,
}

/// Sets aside the state of each workspace that is gone and was not used within `age`. Unless a
/// person chose that age, it also counts from when the workspace was first missed, since an idle
/// one may only be moved for a moment.
pub fn set_aside(
    places: &Places,
    runs: &[Run],
    age: Option<Duration>,
    notes: &mut Vec<String>,
) -> Report {
    let (mut report, census) = (Report::default(), Census::take(places, runs));
    for state in folders_in(&places.workspace_states()) {
        let origin = census.origin(&state);
        let found = origin.map(|origin| (origin.presence(places), origin));
        let workspaces = &mut report.workspaces;
        let missed = state.join(MISSED);
        if age.is_none() && matches!(found, Some((Presence::Gone, _))) {
            // The census takes it for a use.
            let _ = File::create_new(&missed);
        }
        match found {
            Some((Presence::There, _)) => _ = fs::remove_file(missed),
            None | Some((Presence::OutOfSight, _)) => workspaces.unsure += 1,
            Some((Presence::Gone, _))
                if census.was_used_within(&state, age.unwrap_or(KEPT_AGE)) =>
            {
                workspaces.kept += 1
            }
            Some((Presence::Gone, origin)) => match move_away(&state, &origin, places) {
                Ok(false) => workspaces.kept += 1,
                Ok(true) => {
                    workspaces.removed += 1;
                    workspaces.paths.push(origin.workspace.to_string_lossy().into_owned());
                    workspaces.exact_paths.push(origin.workspace);
                }
                // Another `gc` was first.
                Err(_) if !state.exists() => {}
                Err(error) => report.fail(&state, &error, notes),
            },
        }
    }
    report
}

/// False if a cell of the workspace lives, or the workspace is back.
fn move_away(state: &Path, origin: &Origin, places: &Places) -> Result<bool> {
    // Each cell shares a lock on this folder from before its launch, so none starts meanwhile.
    let cells = match File::open(state.join("drafts")) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    if cells.as_ref().is_some_and(|cells| cells.try_lock().is_err())
        || origin.presence(places) != Presence::Gone
    {
        return Ok(false);
    }
    make_private_folder(&aside(places))?;
    let key = places.at(&origin.workspace).workspace_key();
    fs::rename(state, aside(places).join(format!("{key}-{}", hotcell_fs::random_name()?)))?;
    Ok(true)
}

/// The folder of the state that is being removed.
fn aside(places: &Places) -> PathBuf {
    places.workspace_states().with_file_name("gone-v1")
}

/// A symlink is no folder here.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    let mut folders: Vec<_> = folders.map(|it| it.path()).collect();
    folders.sort();
    folders
}

impl Report {
    fn fail(&mut self, folder: &Path, error: &anyhow::Error, notes: &mut Vec<String>) {
        let folder = escaped_path(folder);
        notes.push(format!("{folder}, whose workspace is gone, could not be removed: {error:#}."));
        self.has_failed = true;
    }

    /// There are none if every workspace is in its place.
    pub fn lines(&self) -> Vec<String> {
        let Workspaces { removed, kept, unsure, freed_bytes, .. } = self.workspaces;
        let mut lines = Vec::new();
        if removed + kept + freed_bytes > 0 {
            let (removed, freed) = (counted(removed, "missing workspace"), size(freed_bytes));
            lines.push(format!(
                "Removed the state of {removed} ({freed}), and kept that of {kept} for now."
            ));
        }
        let paths = self.workspaces.exact_paths.iter();
        lines.extend(paths.map(|path| format!("  {}", escaped_path(path))));
        if unsure > 0 {
            let unsure = counted(unsure, "workspace");
            lines.push(format!(
                "Kept the state of {unsure} whose path is not known or whose disk is not there."
            ));
        }
        let Copies { removed, kept } = self.copies;
        if removed + kept > 0 {
            let noun = if removed == 1 { "copy" } else { "copies" };
            lines.push(format!("Removed {removed} {noun} on other machines, and kept {kept}."));
        }
        lines
    }
}
