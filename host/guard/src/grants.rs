//! The guard's part in a grant: it starts to guard a new tree, or gives up the mask on one file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::Cover;

use super::git::UserGit;
use super::mount_map::MountMap;
use super::pass::Pass;
use super::protected::Reason;
use super::watch::Trigger;
use super::{
    Activity, Changes, Guard, host_paths, host_scan, make_own_folders, protect_settings, scan_roots,
};

/// What a person has granted to a running cell.
pub enum GrantedPath {
    /// A file or folder that is about to be mounted in the cell.
    Tree(Exposed),
    /// A hidden file of the workspace. One that is only to be read keeps its mask, beneath a mount.
    File {
        /// The file, by its path on the host.
        path: PathBuf,
        /// Whether work may change the file.
        writable: bool,
    },
}

impl Guard {
    /// Returns the covers that `granted` needs under the widened `policy`. After an error the cell
    /// must end.
    pub fn apply_grant(
        &mut self,
        places: &Places,
        policy: &Policy,
        granted: &GrantedPath,
        activity: Activity,
    ) -> Result<Changes> {
        self.state.search.rules = policy.paths.clone();
        self.enforcers.protected.changed = true;
        let changes = match granted {
            GrantedPath::Tree(tree) => self.add_tree(places, policy, tree, activity),
            GrantedPath::File { path, writable } => self.release_file(path, *writable, activity),
        };
        Ok(self.completed(changes?))
    }

    fn release_file(&mut self, path: &Path, writable: bool, activity: Activity) -> Result<Changes> {
        let mut pass = Pass::new(&mut self.state, activity);
        self.enforcers.masks.release(path);
        if writable {
            pass.lift(path);
        } else if let Some(rule) = pass.state.search.protected(path, false).cloned() {
            self.enforcers.protected.name(path, &Reason::Rule(rule), &mut pass);
        }
        pass.visit(path.to_owned(), Trigger::Seen);
        self.enforcers.run_queue(&mut pass);
        pass.finish()
    }

    fn add_tree(
        &mut self,
        places: &Places,
        policy: &Policy,
        tree: &Exposed,
        activity: Activity,
    ) -> Result<Changes> {
        let mounts = &mut self.state.search.mounts;
        let before = MountMap::clone(mounts);
        mounts.trees.retain(|old| old.guest != tree.guest);
        mounts.trees.push(tree.clone());
        make_own_folders(places, mounts)?;
        let user_git = UserGit::read(places);
        self.state.search.take_grants(&policy.granted);
        let roots = scan_roots(places, &self.state.search);

        let enforcers = &mut self.enforcers;
        let mut pass = Pass::new(&mut self.state, activity);
        // The mounts beneath the tree come along with their covers. It would hide the others.
        let is_carried = |path: &Path| {
            let mut inner = before.trees.iter().filter(|old| old.host == old.guest);
            inner.any(|old| {
                old.guest != tree.guest
                    && old.guest.starts_with(&tree.guest)
                    && path.starts_with(&old.host)
            })
        };
        let needs_cover = |path: &&PathBuf| path.starts_with(&tree.host) && !is_carried(path);
        for hidden in enforcers.masks.hidden().keys().filter(needs_cover) {
            pass.visit(hidden.clone(), Trigger::Seen);
        }
        let drafts = pass.state.drafts.table.iter().filter(|(path, _)| needs_cover(path));
        let drafts: Vec<_> =
            drafts.map(|(path, draft)| (path.clone(), draft.name.clone())).collect();
        drafts.into_iter().for_each(|(path, name)| pass.raise(&path, Cover::Draft(name)));
        // Nothing was protected in those that work could only read.
        enforcers.repositories.forget_where(|path| needs_cover(&path) && !before.writes(path));

        protect_settings(places, policy, &user_git, enforcers, &mut pass);
        for root in roots.iter().filter(|root| !self.roots.contains(root) || **root == tree.host) {
            pass.watch_path(root);
            pass.visit(root.clone(), Trigger::Opened);
        }
        self.roots = roots;
        self.host_scan.expire();
        self.host_scan.run(&mut enforcers.masks, &mut enforcers.protected, &mut pass);
        host_scan::hide_bound_sockets(
            &host_paths::bound_socket_paths(),
            &mut enforcers.masks,
            &mut pass,
        );
        enforcers.run_queue(&mut pass);
        pass.finish()
    }

    /// The trees that the guard takes the cell to see.
    pub fn trees(&self) -> &[Exposed] {
        &self.state.search.mounts.trees
    }

    /// Narrows the guard to `trees`, as when the mount of a granted tree has failed.
    pub fn set_trees(&mut self, trees: Vec<Exposed>) {
        let search = &mut self.state.search;
        search.mounts.trees = trees;
        search.take_grants(&search.granted().cloned().collect::<Vec<_>>());
        self.roots.retain(|root| search.mounts.sees(root));
        self.enforcers.protected.changed = true;
    }

    /// The host path that the cell has at `guest`, and whether its writes there reach the host.
    pub fn shown_at(&self, guest: &Path) -> Option<(PathBuf, bool)> {
        let mounts = &self.state.search.mounts;
        mounts.host(guest).zip(mounts.tree_at(guest).map(|tree| tree.writable))
    }

    /// Whether some mount lets work write to this host path, covers aside.
    pub fn is_writable(&self, host: &Path) -> bool {
        self.state.search.mounts.writes(host)
    }
}
