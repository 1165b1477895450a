//! `.git` and `commondir` files. The person's lead to more that is theirs, and work's may lead only
//! to a git folder that is checked.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::layout;

use super::Repositories;
use super::settings::protect_hooks;
use crate::git::cell_made;
use crate::pass::Pass;
use crate::protected::{Protected, Reason};

impl Repositories {
    /// `path` is the `.git` of `top`, and no folder.
    pub(super) fn found_gitfile(
        &mut self,
        path: &Path,
        top: &Path,
        stat: &Stat,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let persons = pass.by_person(path)
            || protected.owner(path).is_some()
            || protected.recognises(path, stat, pass);
        if !persons {
            return self.found_pointer(path);
        }
        self.pointers.remove(path);
        // A symlink leads to a whole git folder, which must stay writable.
        if stat.kind.is_symlink() {
            protected.pin(path, &Reason::GitPointer, pass);
        }
        let end = hotcell_fs::trace(path).end;
        if hotcell_fs::stat(&end).is_some_and(|stat| stat.kind.is_file()) {
            protected.name(path, &Reason::GitPointer, true, pass);
        }
        let target = layout::gitfile_target(&end).unwrap_or_else(|| path.to_owned());
        protected.pin(&target, &Reason::GitPointer, pass);
        let folder = hotcell_fs::trace(&target).end;
        self.add_tree(top, &folder, true, protected, pass);
        for folder in [layout::common_folder(&folder), folder] {
            if !pass.state.search.mounts.sees(&folder) || self.folders.contains_key(&folder) {
                continue;
            }
            match hotcell_fs::stat(&folder) {
                Some(stat) if stat.kind.is_dir() && layout::is_git_folder(&folder) => {
                    self.found_folder(&folder, &stat, true, protected, pass);
                    if !pass.state.search.reaches(&folder.join("HEAD")) {
                        pass.list(&folder);
                    }
                }
                // Work could make it, where no scan may go.
                _ => pass.watch_path(&folder.join("HEAD")),
            }
        }
    }

    pub(super) fn found_pointer(&mut self, path: &Path) {
        self.pointers.insert(path.to_owned(), ());
        self.unchecked.insert(path.to_owned());
    }

    pub(super) fn check_pointer(
        &mut self,
        pointer: &Path,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let Some(parent) = pointer.parent().filter(|_| hotcell_fs::exists(pointer)) else { return };
        let is_gitfile = pointer.file_name() == Some(OsStr::new(".git"));
        let target = if is_gitfile {
            layout::gitfile_target(pointer)
        } else {
            layout::commondir_target(parent)
        };
        let known = |folder: &PathBuf| {
            let identity = hotcell_fs::stat(folder).map(|stat| stat.identity);
            self.folders.get(folder).is_some_and(|known| Some(known.identity) == identity)
        };
        match target.as_deref().and_then(cell_made::resolve_without_symlinks).filter(known) {
            Some(folder) if is_gitfile => self.add_tree(parent, &folder, false, protected, pass),
            Some(_) => {
                let hooks = self.shared_hooks(parent, protected, pass);
                let users = self.trees.iter().filter(|(_, tree)| tree.folder == parent);
                for top in users.map(|(top, _)| top) {
                    protect_hooks(&hooks, top, false, protected, pass);
                }
            }
            // Git writes the pointer before the folder that it points to.
            None if pass.defer(pointer) => {}
            None => pass.quarantine(
                pointer,
                "it would lead the host's git to a folder whose configuration hotcell has not checked",
            ),
        }
    }
}
