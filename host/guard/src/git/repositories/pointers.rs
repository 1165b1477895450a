//! `.git` files and symlinks, which lead to more that is protected.

use std::path::Path;

use hotcell_fs::Stat;
use hotcell_git::layout;

use super::Repositories;
use crate::pass::Pass;
use crate::protected::{Protected, Reason};
use crate::version::is_stand_in;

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
        if is_stand_in(stat) {
            return;
        }
        let end = hotcell_fs::trace(path).end;
        // A symlink leads to another such file, or to a whole git folder, which must stay writable.
        if end != path && hotcell_fs::stat(&end).is_some_and(|stat| stat.kind.is_file()) {
            protected.name(&end, &Reason::GitPointer, pass);
        }
        let target = layout::gitfile_target(&end).unwrap_or_else(|| path.to_owned());
        protected.pin(path, path, &Reason::GitPointer, pass);
        protected.pin(&target, path, &Reason::GitPointer, pass);
        let folder = hotcell_fs::trace(&target).end;
        self.add_tree(top, &folder, protected, pass);
        for folder in [layout::common_folder(&folder), folder] {
            if !pass.state.search.mounts.sees(&folder) || self.folders.contains_key(&folder) {
                continue;
            }
            match hotcell_fs::stat(&folder) {
                Some(stat) if stat.kind.is_dir() && layout::is_git_folder(&folder) => {
                    self.found_folder(&folder, &stat, protected, pass);
                    if !pass.state.search.reaches(&folder.join("HEAD")) {
                        pass.list(&folder);
                    }
                }
                // Work could make it, where no scan may go.
                _ => pass.watch_path_once(&folder.join("HEAD")),
            }
        }
    }
}
