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
pub(crate) fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    path_in(file, &hotcell_fs::read(file, LARGEST_POINTER).ok()?, prefix)
}

/// Where the file `dot_git` would say that the git folder is, if it had this `content`.
pub fn gitfile_path(dot_git: &Path, content: &[u8]) -> Option<PathBuf> {
    path_in(dot_git, content, "gitdir: ")
}

fn path_in(file: &Path, content: &[u8], prefix: &str) -> Option<PathBuf> {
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

/// The git folders of the work trees that are linked to the common `folder`.
pub fn linked_to(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder.join("worktrees")).into_iter().flatten().flatten().map(|it| it.path())
}

/// The git folder that has `folder` among those of its linked work trees. It goes by the path alone,
/// so neither need exist.
pub fn linked_from(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|all| all.ends_with("worktrees"))?.parent()
}

/// The top of the work tree that the git folder of a `linked` one names.
pub fn linked_top(linked: &Path) -> Option<PathBuf> {
    Some(hotcell_fs::trace(pointer(&linked.join("gitdir"), "")?.parent()?).end)
}

/// Where `core.worktree` says that the work tree of `folder` is.
pub fn configured_top(folder: &Path) -> Option<PathBuf> {
    let files = ["config", "config.worktree"].into_iter();
    let mut settings = files.flat_map(|name| config::read(&folder.join(name)));
    let value = settings.rfind(|setting| setting.is("core", "worktree"))?.value?;
    Some(hotcell_fs::trace(&folder.join(OsStr::from_bytes(&value))).end)
}

/// Where the paths of a change start. If the workspace's git folder lies outside of it, as that of a
/// linked work tree does, that folder's files are named as if they were beneath `.git`.
#[derive(Debug, Clone)]
pub struct Tops {
    /// The top of the workspace.
    pub workspace: PathBuf,
    /// The common git folder, if that is outside.
    pub outer: Option<PathBuf>,
}

impl Tops {
    /// Finds those of the workspace in `places`.
    pub fn of(places: &Places) -> Self {
        Self { workspace: places.workspace.clone(), outer: git_folders(places).0.pop() }
    }

    /// Returns the folder that `path` starts from, and the way on from there.
    pub fn split<'a>(&self, path: &'a Path) -> (&Path, &'a Path) {
        match (&self.outer, path.strip_prefix(".git")) {
            (Some(outer), Ok(rest)) if !rest.as_os_str().is_empty() => (outer, rest),
            _ => (&self.workspace, path),
        }
    }

    /// Returns the absolute path.
    pub fn join(&self, path: &Path) -> PathBuf {
        let (top, rest) = self.split(path);
        top.join(rest)
    }

    /// As [`Self::join`], but `.git` is the folder and not the file that points to it.
    pub fn git_folder(&self, path: &Path) -> PathBuf {
        self.outer.clone().filter(|_| path == Path::new(".git")).unwrap_or_else(|| self.join(path))
    }

    /// Returns the name of the absolute `path`, if it lies beneath either top.
    pub fn name_of(&self, path: &Path) -> Option<PathBuf> {
        let beneath = |top| path.strip_prefix(top).ok().filter(|it| !it.as_os_str().is_empty());
        let in_outer = || Some(Path::new(".git").join(beneath(self.outer.as_ref()?)?));
        beneath(&self.workspace).map(Path::to_owned).or_else(in_outer)
    }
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
        linked_from(&folder) == Some(&common) && linked_top(&folder).as_ref() == Some(workspace)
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
