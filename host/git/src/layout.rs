//! How git finds a repository's folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::config;

const LARGEST_POINTER: u64 = 8 << 10;

/// Whether git might take `folder` for a git folder. It errs towards yes.
pub fn is_git_folder(folder: &Path) -> bool {
    let has = |name| hotcell_fs::exists(&folder.join(name));
    folder.ends_with(".git")
        || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))))
}

/// The path in a file that holds one after `prefix`, from that file's folder.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let content = hotcell_fs::read(file, LARGEST_POINTER).ok()?;
    let mut path = content.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    let is_path = !path.is_empty() && !path.contains(&0);
    is_path.then(|| file.with_file_name("").join(OsStr::from_bytes(path)))
}

/// Where a `.git` that is a file or a symlink says that the git folder is.
pub fn gitfile_target(dot_git: &Path) -> Option<PathBuf> {
    let Ok(target) = std::fs::read_link(dot_git) else { return pointer(dot_git, "gitdir: ") };
    Some(dot_git.with_file_name("").join(target))
}

/// What the `commondir` of a linked worktree's git folder says.
pub fn commondir_target(folder: &Path) -> Option<PathBuf> {
    pointer(&folder.join("commondir"), "")
}

/// The folder with the configuration, hooks and objects that `folder` uses.
pub fn common_folder(folder: &Path) -> PathBuf {
    commondir_target(folder).map_or_else(|| folder.to_owned(), |path| hotcell_fs::trace(&path).end)
}

/// The git folder of the work tree at `top`.
pub fn folder_of(top: &Path) -> Option<PathBuf> {
    let end = hotcell_fs::trace(&top.join(".git")).end;
    if hotcell_fs::stat(&end)?.kind.is_dir() {
        return Some(end);
    }
    Some(hotcell_fs::trace(&pointer(&end, "gitdir: ")?).end)
}

/// Where `core.worktree` says that the work tree of `folder` is.
pub fn configured_top(folder: &Path) -> Option<PathBuf> {
    let files = ["config", "config.worktree"].into_iter();
    let mut settings = files.flat_map(|name| config::read(&folder.join(name)));
    let value = settings.rfind(|setting| setting.is("core", "worktree"))?.value?;
    Some(hotcell_fs::trace(&folder.join(OsStr::from_bytes(&value))).end)
}

/// The folders outside the workspace that its repository needs, and a note for one that is refused.
/// A `.git` file can come with an archive and name any folder, so that folder must name the
/// workspace in return.
pub fn git_folders(places: &Places) -> (Vec<PathBuf>, Vec<String>) {
    let workspace = &places.workspace;
    let Some(folder) = folder_of(workspace) else { return Default::default() };
    let common = common_folder(&folder);
    if common.starts_with(workspace) && folder.starts_with(workspace) {
        return Default::default();
    }
    let links_back = if common == folder {
        configured_top(&folder).is_some_and(|top| top == *workspace)
    } else {
        let named = pointer(&folder.join("gitdir"), "")
            .and_then(|file| Some(hotcell_fs::trace(file.parent()?).end));
        folder.parent() == Some(&common.join("worktrees")) && named.as_ref() == Some(workspace)
    };
    if links_back && is_git_folder(&common) && !places.home.starts_with(&common) {
        return (vec![common], Vec::new());
    }
    let note = format!(
        "The workspace's .git leads to {}, which does not name the workspace as its work tree, so \
         the cell does not get it and git will not work there. A person can run `git worktree \
         repair` on the host, or add that folder to the policy as a [[mount]] with mode = \"rw\".",
        escaped_path(&folder)
    );
    (Vec::new(), vec![note])
}
