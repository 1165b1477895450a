//! Files that hold the path of a folder whose settings the host then obeys.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use hotcell_git::is_git_folder;

use crate::git::resolve_without_symlinks;
use crate::pass::Pass;
use crate::protected::{Protected, Reason};
use crate::search::Search;

#[derive(Clone, Copy)]
pub enum Pointer {
    /// It leads to a `folder` of this name, which has the file `settings`.
    Share {
        folder: &'static str,
        settings: &'static str,
    },
    JujutsuRepository,
    GitStore,
}

impl Pointer {
    /// Protects the settings that `file` leads to, also where no search goes.
    pub fn follow(self, file: &Path, content: &[u8], protected: &mut Protected, pass: &mut Pass) {
        let target = file.with_file_name(OsStr::from_bytes(content.trim_ascii_end()));
        match self {
            Self::Share { settings, .. } => {
                protected.name(&target.join(settings), &Reason::Included, pass);
            }
            Self::JujutsuRepository => {
                // No rule reaches a repository outside the workspace.
                let is_outside = !pass.state.search.reaches(&hotcell_fs::trace(&target).end);
                let names = ["config.toml", "config-id", "store/git_target"];
                for name in &names[..if is_outside { names.len() } else { 1 }] {
                    protected.name(&target.join(name), &Reason::Included, pass);
                }
            }
            Self::GitStore => {
                protected.pin(&target, file, &Reason::GitPointer, pass);
                let folder = hotcell_fs::trace(&target).end;
                if pass.state.search.mounts.writes(&folder) {
                    pass.watch_path_once(&folder.join("HEAD"));
                }
            }
        }
    }

    /// Whether work's `file` leads straight to a folder whose settings are checked.
    pub fn is_harmless(self, file: &Path, content: &[u8], search: &Search) -> bool {
        let path = Path::new(OsStr::from_bytes(content));
        // A later cell could make a symlink of a folder that the path enters and leaves again.
        let is_up = |part: &Component| *part == Component::ParentDir;
        let is_straight = !path.components().skip_while(is_up).any(|part| is_up(&part));
        // Some programs trim the path, and others do not.
        let is_plain = is_straight && content.trim_ascii() == content;
        let Some(target) =
            resolve_without_symlinks(&file.with_file_name(path)).filter(|_| is_plain)
        else {
            return false;
        };
        let is_folder = hotcell_fs::stat(&target).is_some_and(|stat| stat.kind.is_dir());
        search.reaches(&target.join("HEAD"))
            && match self {
                // Mercurial may take a relative path from the folder in which it was started.
                Self::Share { folder, .. } => {
                    is_folder && path.is_absolute() && target.ends_with(folder)
                }
                Self::JujutsuRepository => is_folder && target.ends_with(".jj/repo"),
                Self::GitStore => hotcell_fs::exists(&target) && is_git_folder(&target),
            }
    }
}
