//! Finds the repository that a workspace belongs to. Its work trees share saved grants, trust and
//! package caches.
//!
//! A `.git` file can come with an archive, so it proves nothing. The repository must name the
//! workspace in return, which takes the right to write in its git folder. A cell that was given
//! that right must not gain the repository's grants by it. So a folder stays out if it has had a
//! cell while it was no linked work tree, or if it lies in a workspace of another project.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hotcell_git::layout;
use hotcell_places::{Origin, Places, write_private_file};

/// A file in a workspace's state, with the [`identity`] of the folder that had a cell while it was
/// no linked work tree.
const UNLINKED: &str = "unlinked-v1";

/// Gives the places whose state and files stand for the whole repository: those of its main work
/// tree, or of its git folder if it has none. For any other workspace they are `places` itself.
pub fn repository(places: &Places) -> Places {
    places.at(&proven_main(places).unwrap_or_else(|| places.workspace.clone()))
}

/// Notes what a cell finds at its launch, before any work runs, for [`repository`] and for `gc`.
pub fn note_repository(places: &Places) -> anyhow::Result<()> {
    if let Some(main) = proven_main(places) {
        Origin::note(&places.at(&main));
    } else if claimed_main(places).is_none() && !was_unlinked(places) {
        let file = places.workspace_state().join(UNLINKED);
        write_private_file(&file, identity(&places.workspace).as_bytes())?;
    }
    Ok(())
}

fn proven_main(places: &Places) -> Option<PathBuf> {
    let main = claimed_main(places).filter(|_| !was_unlinked(places))?;
    // The cells of a folder that holds the repository could change its code anyway.
    let is_akin = |above: &Path| {
        main.starts_with(above) || proven_main(&places.at(above)).as_ref() == Some(&main)
    };
    let is_clear = places.workspaces_above(&places.workspace).all(is_akin);
    is_clear.then_some(main)
}

/// The repository that has the workspace among its linked work trees.
fn claimed_main(places: &Places) -> Option<PathBuf> {
    hotcell_fs::stat(&places.workspace.join(".git")).filter(|it| it.kind.is_file())?;
    let common = hotcell_git::git_folders(places).0.pop()?;
    // A submodule's git folder is outside too, and is its own.
    layout::folder_of(&places.workspace).filter(|own| *own != common)?;
    match common.ends_with(".git") {
        true => common.parent().map(Path::to_owned),
        // The files of a work tree can be made to look like a bare repository.
        false => (!hotcell_fs::exists(&common.join(".git"))).then_some(common),
    }
}

fn was_unlinked(places: &Places) -> bool {
    let noted = fs::read(places.workspace_state().join(UNLINKED));
    noted.is_ok_and(|noted| noted == identity(&places.workspace).as_bytes())
}

/// Tells a folder from a later one at the same path. No cell can replace its own workspace.
fn identity(folder: &Path) -> String {
    let Ok(about) = fs::metadata(folder) else { return String::new() };
    let born = about.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{} {}", about.ino(), born.unwrap_or_default().as_nanos())
}
