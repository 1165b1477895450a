//! Protects what git's settings lead to: the files that they include, and hooks folders.

use std::path::{Path, PathBuf};

use hotcell_git::{allowed, layout, paths};

use super::Repositories;
use crate::pass::Pass;
use crate::protected::{Protected, Reason};

impl Repositories {
    /// Protects what the configuration of `folder` includes, and the hooks that it names.
    pub(super) fn follow_config(
        &mut self,
        folder: &Path,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let own = ["config", "config.worktree"].map(|name| folder.join(name));
        let reach = paths::reach(own.to_vec(), &self.home, |file| {
            if !own.iter().any(|own| own == file) {
                protected.name(file, &Reason::GitConfig, pass);
            }
            self.configs.insert(hotcell_fs::trace(file).end, folder.to_owned());
            true
        });
        if reach.names_files || reach.files.len() > own.len() {
            self.changed |= self.naming_files.insert(folder.to_owned());
        }
        let top = layout::configured_top(folder).filter(|top| pass.state.search.mounts.writes(top));
        protected.changed |= self.configured_tops.get(folder) != top.as_ref();
        match top {
            Some(top) => self.configured_tops.insert(folder.to_owned(), top),
            None => self.configured_tops.remove(folder),
        };
        for hooks in reach.hooks.iter().filter(|it| it.is_relative()) {
            protected.changed |= self.relative_hooks.insert(hooks.clone());
        }
        if reach.hooks.is_empty() {
            return;
        }
        let users = self.trees.iter().filter(|(_, tree)| {
            layout::common_folder(&tree.folder) == folder || tree.folder == folder
        });
        // A bare repository runs its hooks from its own folder.
        for base in users.map(|(top, _)| top.as_path()).chain([folder]) {
            protect_hooks(&reach.hooks, base, protected, pass);
        }
    }

    /// The tops and git folders of the work trees whose settings may name files outside the cell.
    /// The settings of a read-only `workspace` are not followed, so it is always among them.
    pub fn reaching_out(&self, workspace: &Path) -> Vec<(PathBuf, PathBuf)> {
        let names_files = |folder: &Path| {
            let mut owners = layout::linked_from(folder).into_iter().chain([folder]);
            owners.any(|it| self.naming_files.contains(it))
        };
        let trees =
            self.trees.iter().filter(|(top, it)| *top == workspace || names_files(&it.folder));
        trees.map(|(top, tree)| (top.clone(), tree.folder.clone())).collect()
    }

    /// Whether the hooks of the git `folder` are at the relative path `way`, or beneath that.
    pub fn has_hooks_by(&self, folder: &Path, way: &Path) -> bool {
        self.global_hooks.iter().chain(&self.shared_hooks(folder)).any(|it| it.starts_with(way))
    }

    /// The hooks folders that `folder` gets from its repository. Each work tree has its own copy of a
    /// relative one.
    pub(super) fn shared_hooks(&self, folder: &Path) -> Vec<PathBuf> {
        let files =
            vec![layout::common_folder(folder).join("config"), folder.join("config.worktree")];
        paths::reach(files, &self.home, |_| true).hooks
    }
}

pub(super) fn protect_hooks(
    hooks: &[PathBuf],
    base: &Path,
    protected: &mut Protected,
    pass: &mut Pass,
) {
    for path in hooks.iter().map(|path| base.join(path)) {
        // A folder that holds the work tree cannot be read-only, so each hook in it is protected.
        let end = hotcell_fs::trace(&path).end;
        if base.starts_with(&end) || pass.state.search.mounts.workspace.starts_with(&end) {
            for hook in &allowed::LISTS.hooks {
                protected.name(&path.join(hook), &Reason::GitHooks, pass);
            }
            continue;
        }
        protected.name(&path, &Reason::GitHooks, pass);
        // Husky's hooks in `.husky/_` only run their namesakes in `.husky`.
        if let Some(parent) = path.parent().filter(|parent| path.ends_with("_") && *parent != base)
        {
            protected.name(parent, &Reason::GitHooks, pass);
        }
    }
}
