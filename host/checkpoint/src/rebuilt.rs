//! Which folders the journal leaves out: those of dependencies and builds, if git ignores them.
//!
//! Work may first change what says so, as `rm -rf .git ./*` does. So a folder is left out only if
//! that holds now, and also held before the changes that the journal has.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::Index;
use hotcell_git::layout::{Tops, common_folder, folder_of, gitfile_path, linked_to, linked_top};
use hotcell_guard::{is_bulk, is_rebuilt};
use hotcell_store::Entry;
use rustix::fs::OFlags;

use super::ignores::{Ignores, LARGEST_IGNORE_FILE, Patterns, Repositories};
use super::looker::stored_bytes;
use super::settings::Settings;
use super::stamp::{file_id, microseconds};
use super::watch::{DirtyPaths, Watch};
use crate::tracker::Tracker;

/// What is known of the repositories, apart from the tracker's, which a checkpoint must recheck.
#[derive(Default)]
pub struct Rebuilt(Repositories);

impl Tracker {
    /// Whether no change beneath `folder` is recorded.
    pub fn leaves_out(&mut self, settings: &Settings, folder: &Path) -> Result<bool> {
        let mut names = folder.iter().take_while(|name| *name != ".git");
        if !names.any(is_rebuilt) {
            return Ok(false);
        }
        let users = settings.guard.started()?.ask(|guard| guard.user_excludes(&self.places));
        let (workspace, Rebuilt(repositories)) = (self.places.workspace.clone(), &mut self.rebuilt);
        repositories.recheck(&workspace, &mut DirtyPaths::default());
        let include = Patterns::parse(settings.policy.checkpoint.include.join("\n").as_bytes());
        let mut levels = folder.ancestors().map(|it| it.as_os_str().as_bytes());
        let on_disk = |at: &Path| ignore_file(&workspace.join(at));
        if levels.find_map(|it| include.verdict(it, true).filter(|_| !it.is_empty())) == Some(true)
            || include.may_match_beneath(folder.as_os_str().as_bytes(), &|| false)
            || !is_ignored(repositories, (&workspace, folder), &users, on_disk)
        {
            return Ok(false);
        }
        let Some(stat) = hotcell_fs::stat(&workspace.join(folder)) else { return Ok(true) };
        self.collect(settings)?;
        // Work that has made the folder cannot have lost anything there.
        let born_us = microseconds(file_id(&stat).1);
        let former = |path: &Path| {
            self.journal.table.former(path).filter(|(author, _)| born_us < *author).map(|it| it.1)
        };
        let bytes = |entry: &Entry| stored_bytes(self.writer.objects(), Some(entry));
        let tops = Tops::of(&self.places);
        let had_files_there = |top: &Path| {
            let (dot_git, rest) = (top.join(".git"), folder.strip_prefix(top).unwrap_or(folder));
            let (old, dot_git) = (former(&dot_git).flatten(), workspace.join(&dot_git));
            let pointed_to = old.and_then(bytes).and_then(|text| gitfile_path(&dot_git, &text));
            let git = pointed_to.map(|it| hotcell_fs::trace(&it).end);
            let git = git.or_else(|| folder_of(&workspace.join(top))).unwrap_or(dot_git);
            match tops.name_of(&git.join("index")).and_then(|index| former(&index)?) {
                // The rules above a work tree do not hold in it.
                _ if old.is_some() && !rest.iter().any(is_rebuilt) => true,
                Some(index) => Index::of(&git, bytes(index)).may_track_beneath(rest),
                None => old.is_some() && Index::read(&git).may_track_beneath(rest),
            }
        };
        let as_it_was = |at: &Path| match former(&at.join(".gitignore")) {
            Some(entry) => {
                let is_read = |it: &&Entry| it.size() <= Some(LARGEST_IGNORE_FILE);
                entry.filter(is_read).and_then(bytes).unwrap_or_default()
            }
            None => on_disk(at),
        };
        Ok(!folder.ancestors().any(had_files_there)
            && is_ignored(&mut self.rebuilt.0, (&workspace, folder), &users, as_it_was))
    }
}

/// Whether git ignores `folder` and has nothing in it. `rules` gives a folder's `.gitignore`.
fn is_ignored(
    repositories: &mut Repositories,
    (workspace, folder): (&Path, &Path),
    users: &[u8],
    rules: impl Fn(&Path) -> Vec<u8>,
) -> bool {
    let mut ignores = Ignores::default().with(Path::new(""), users);
    let (mut path, mut is_ignored) = (PathBuf::new(), false);
    let has_git = |path: &Path| hotcell_fs::exists(&workspace.join(path).join(".git"));
    for name in folder {
        if has_git(&path)
            && let Some(own) = repositories.enter(workspace, &path, users, &Watch::new(false))
        {
            (ignores, is_ignored) = (own, false);
        }
        ignores = ignores.with(&path, &rules(&path));
        path.push(name);
        is_ignored |= ignores.matches(path.as_os_str().as_bytes(), true);
    }
    // Python's tools and environments ignore themselves.
    let ignores_itself = || {
        let own = Patterns::parse(&rules(folder));
        [&b"any"[..], b".gitignore"].iter().all(|name| own.verdict(name, false) == Some(true))
    };
    let has_work_tree = |top: &Path| {
        let common = folder_of(&workspace.join(top)).map(|it| common_folder(&it));
        let mut linked =
            common.iter().flat_map(|it| linked_to(it)).filter_map(|it| linked_top(&it));
        linked.any(|it| it.starts_with(workspace.join(folder)))
    };
    (is_ignored || ignores_itself())
        && !has_git(folder)
        && match &ignores.top {
            Some(top) => {
                !repositories.tracks(top, folder.as_os_str().as_bytes()) && !has_work_tree(top)
            }
            // No index tells whether a `build` or a `dist` has sources.
            None => folder.iter().any(is_bulk),
        }
}

fn ignore_file(folder: &Path) -> Vec<u8> {
    let (file, mut text) = (hotcell_fs::open(&folder.join(".gitignore"), OFlags::PATH), Vec::new());
    let _ = file
        .and_then(hotcell_fs::reopen)
        .map(|it| it.take(LARGEST_IGNORE_FILE).read_to_end(&mut text));
    text
}
