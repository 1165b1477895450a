//! Lets a running cell see more.

use anyhow::Result;
use hotcell_guard::{Activity, GrantedPath};
use hotcell_link::Call;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::{Request, Shields};

use super::{Role, Walls};

impl Walls {
    /// Sends the `request` that is made of the shields for `opening`, ahead of any later shield.
    /// Returns its call, and the trees that the cell saw before.
    pub fn open(
        &self,
        places: &Places,
        policy: &Policy,
        opening: &GrantedPath,
        request: impl FnOnce(Shields) -> Request,
    ) -> Result<(Call, Vec<Exposed>)> {
        let mut state = self.state();
        if let GrantedPath::Tree(tree) = opening {
            state.mounts.announce(&tree.guest)?;
            state.folders.add(&tree.host, Role::Mount);
            state.guard.watcher().into_iter().for_each(|watcher| state.folders.wake(watcher));
        }
        self.refresh(&mut state, Activity::Settling);
        let moment = if state.working > 0 { Activity::Settling } else { Activity::Idle };
        let before = state.guard.trees().to_vec();
        let opened = state.guard.apply_grant(places, policy, opening, moment).and_then(|changes| {
            self.notes.add(changes.notes);
            Ok((self.link.open(&request(changes.shields), None)?, before))
        });
        // The guard counts on shields that the hands never got.
        opened
            .inspect_err(|cause| self.link.lose(format!("a grant could not be guarded: {cause:#}")))
    }

    /// For an opening that the hands did not make.
    pub fn shut(&self, opening: &GrantedPath, before: Vec<Exposed>) {
        match opening {
            GrantedPath::Tree(_) => self.state().guard.set_trees(before),
            // The guard has given up its mask, and would not renew it.
            GrantedPath::File { .. } => {
                self.link.lose("a private file could not be granted".into())
            }
        }
    }
}
