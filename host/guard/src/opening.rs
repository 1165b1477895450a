//! The guard's part in a grant: it takes a new tree into its care, or gives up one mask.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::Cover;

use super::git::UserGit;
use super::protected::Reason;
use super::round::Round;
use super::sight::Sight;
use super::watch::Sign;
use super::{Changes, Guard, Moment, machine, make_own_folders, name_settings, scan_roots, survey};

pub enum Opening {
    Tree(Exposed),
    /// A hidden file of the workspace. One that is only to be read keeps its mask, beneath a mount.
    File {
        path: PathBuf,
        writable: bool,
    },
}

impl Guard {
    /// The shields that `opening` needs. After an error the cell must end.
    pub fn open(
        &mut self,
        places: &Places,
        policy: &Policy,
        opening: &Opening,
        moment: Moment,
    ) -> Result<Changes> {
        self.ground.search.rules = policy.paths.clone();
        let changes = match opening {
            Opening::Tree(tree) => self.take_in(places, policy, tree, moment),
            Opening::File { path, writable } => self.give_up(path, *writable, moment),
        };
        Ok(self.completed(changes?))
    }

    fn give_up(&mut self, path: &Path, writable: bool, moment: Moment) -> Result<Changes> {
        let mut round = Round::new(&mut self.ground, moment);
        self.keepers.masks.release(path);
        if writable {
            round.lift(path);
        } else if let Some(rule) = round.ground.search.protected(path, false).cloned() {
            self.keepers.protected.name(path, &Reason::Rule(rule), true, &mut round);
        }
        round.visit(path.to_owned(), Sign::Seen);
        self.keepers.work_off(&mut round);
        round.finish()
    }

    fn take_in(
        &mut self,
        places: &Places,
        policy: &Policy,
        tree: &Exposed,
        moment: Moment,
    ) -> Result<Changes> {
        let sight = &mut self.ground.search.sight;
        let before = Sight { workspace: sight.workspace.clone(), trees: sight.trees.clone() };
        sight.trees.retain(|old| old.guest != tree.guest);
        sight.trees.push(tree.clone());
        make_own_folders(places, sight)?;
        let user_git = UserGit::read(places, sight, &mut Vec::new());
        self.ground.search.take_grants(&policy.granted);
        let roots = scan_roots(places, &self.ground.search);

        let keepers = &mut self.keepers;
        let mut round = Round::new(&mut self.ground, moment);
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
        for hidden in keepers.masks.hidden().keys().filter(needs_cover) {
            round.visit(hidden.clone(), Sign::Seen);
        }
        for covered in keepers.protected.covered().filter(needs_cover) {
            round.raise(covered, Cover::ReadOnly);
        }
        // Nothing was protected in those that work could only read.
        keepers.repositories.forget_where(|path| needs_cover(&path) && !before.writes(path));
        round.sight_of_work = Some(before);
        name_settings(places, policy, &user_git, keepers, &mut round);
        for root in roots.iter().filter(|root| !self.roots.contains(root) || **root == tree.host) {
            round.keep_in_view(root);
            round.visit(root.clone(), Sign::Opened);
        }
        self.roots = roots;
        self.survey.expire();
        self.survey.run(&mut keepers.masks, &mut keepers.protected, &mut round);
        survey::hide_bound(&machine::bound_paths(), &mut keepers.masks, &mut round);
        keepers.work_off(&mut round);
        round.finish()
    }

    pub fn trees(&self) -> &[Exposed] {
        &self.ground.search.sight.trees
    }

    /// Takes back [`Self::open`] of a tree.
    pub fn see_only(&mut self, trees: Vec<Exposed>) {
        let search = &mut self.ground.search;
        search.sight.trees = trees;
        search.take_grants(&search.granted().cloned().collect::<Vec<_>>());
        self.roots.retain(|root| search.sight.sees(root));
    }

    /// The host path that the cell has at `guest`, and whether its writes there reach the host.
    pub fn shown_at(&self, guest: &Path) -> Option<(PathBuf, bool)> {
        let sight = &self.ground.search.sight;
        sight.host(guest).zip(sight.tree_at(guest).map(|tree| tree.writable))
    }

    /// Whether some mount lets work write to this host path, covers aside.
    pub fn is_writable(&self, host: &Path) -> bool {
        self.ground.search.sight.writes(host)
    }
}
