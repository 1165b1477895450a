//! Protects what the person's git settings lead to: the files that they include, and hooks folders.

use std::path::{Path, PathBuf};

use hotcell_git::{allowed, layout, paths};

use super::Repositories;
use crate::pass::Pass;
use crate::protected::{Protected, Reason};

impl Repositories {
    /// The person wrote or restored a part of a repository that work made.
    pub(super) fn adopt_part(
        &mut self,
        path: &Path,
        reason: &Reason,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        protected.name(path, reason, true, pass);
        if let (Reason::GitConfig, Some(folder)) = (reason, path.parent()) {
            self.follow_files(vec![path.to_owned()], folder, protected, pass);
        }
    }

    pub(super) fn follow_config(
        &mut self,
        folder: &Path,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        // A file that work put where there was none is on its way to the quarantine.
        let files = ["config", "config.worktree"].map(|name| folder.join(name));
        let files = files.into_iter().filter(|file| protected.owner(file).is_some()).collect();
        self.follow_files(files, folder, protected, pass);
    }

    /// Protects what the person's configuration `files` of `folder` include, and the hooks they name.
    fn follow_files(
        &mut self,
        files: Vec<PathBuf>,
        folder: &Path,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let reach = paths::reach(files, &self.home, |file| {
            protected.name(file, &Reason::GitConfig, true, pass);
            let end = hotcell_fs::trace(file).end;
            let trusted = is_persons(&end, protected, pass);
            self.configs.insert(end, folder.to_owned());
            trusted
        });
        if reach.hooks.is_empty() {
            return;
        }
        let users = self.trees.iter().filter(|(_, tree)| {
            layout::common_folder(&tree.folder) == folder || tree.folder == folder
        });
        // A bare repository runs its hooks from its own folder.
        for base in users.map(|(top, _)| top.as_path()).chain([folder]) {
            protect_hooks(&reach.hooks, base, true, protected, pass);
        }
    }

    /// The hooks folders that `folder` gets from a repository of the person's. Each work tree has
    /// its own copy of a relative one.
    pub(super) fn shared_hooks(
        &self,
        folder: &Path,
        protected: &Protected,
        pass: &Pass,
    ) -> Vec<PathBuf> {
        let common = layout::common_folder(folder);
        if self.folders.get(&common).is_none_or(|known| known.made_by_work) {
            return Vec::new();
        }
        let files = vec![common.join("config"), folder.join("config.worktree")];
        let trusted = |file: &Path| is_persons(&hotcell_fs::trace(file).end, protected, pass);
        paths::reach(files, &self.home, trusted).hooks
    }
}

pub(super) fn protect_hooks(
    hooks: &[PathBuf],
    base: &Path,
    adopt: bool,
    protected: &mut Protected,
    pass: &mut Pass,
) {
    for path in hooks.iter().map(|path| base.join(path)) {
        // A folder that holds the work tree cannot be read-only, so each hook in it is protected.
        let end = hotcell_fs::trace(&path).end;
        if base.starts_with(&end) || pass.state.search.mounts.workspace.starts_with(&end) {
            for hook in &allowed::LISTS.hooks {
                protected.name(&path.join(hook), &Reason::GitHooks, adopt, pass);
            }
            continue;
        }
        protected.name(&path, &Reason::GitHooks, adopt, pass);
        // Husky's hooks in `.husky/_` only run their namesakes in `.husky`.
        if let Some(parent) = path.parent().filter(|parent| path.ends_with("_") && *parent != base)
        {
            protected.name(parent, &Reason::GitHooks, adopt, pass);
        }
    }
}

/// `file` has no symlink in it.
fn is_persons(file: &Path, protected: &Protected, pass: &Pass) -> bool {
    pass.by_person(file) || protected.owner(file).is_some()
}
