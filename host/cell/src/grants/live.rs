//! A running cell takes another policy.

use std::path::Path;
use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result};
use hotcell_guard::GrantedPath;
use hotcell_policy::{Access, Policy};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{LiveMount, Request};
use hotcell_text::escaped_path;

use super::claim::identity_at;
use super::{Claim, Difference, Grants};
use crate::Cell;

impl Cell {
    /// The requests and grants of this cell and of those before it.
    pub fn grants(&self) -> &Grants {
        &self.continuity().grants
    }

    /// Whether work has this access with no further grant.
    pub fn has(&self, access: &Access) -> bool {
        let shown = |path: &Path, needed: bool| {
            let shown = self.walls.consult(|guard| guard.shown_at(path));
            shown.is_some_and(|(host, writable)| host == path && writable >= needed)
        };
        match access {
            // The system folders and the toolchains are in no policy.
            Access::Path { path, writable } if !path.starts_with(&self.places.workspace) => {
                shown(path, *writable) && self.explain_path(path, *writable).is_none()
            }
            _ => self.policy().gives(&self.places, access),
        }
    }

    /// Follows `next` in all that `difference` has as live, and returns how many connections that
    /// cut. A tree that `claim` names is mounted only if it is the one that was checked.
    pub async fn adopt(
        &self,
        next: &Arc<Policy>,
        difference: &Difference,
        claim: Option<&Claim>,
    ) -> Result<usize> {
        for opening in &difference.openings {
            self.open(opening, next, claim.and_then(Claim::identity)).await?;
        }
        let mut cut = 0;
        if difference
            .live
            .iter()
            .any(|key| key.starts_with("network.") || key.starts_with("secrets."))
        {
            match self.relay().apply(next).await {
                Ok(closed) => cut = closed.connections,
                Err(error) => {
                    let _ = self.relay().apply(&self.policy()).await;
                    return Err(error);
                }
            }
        }
        self.lending.follow(&self.policy(), next);
        *self.policy.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(next);
        self.renew_git_config();
        Ok(cut)
    }

    async fn open(
        &self,
        opening: &GrantedPath,
        next: &Policy,
        seen: Option<(u64, u64)>,
    ) -> Result<()> {
        let (host, guest, writable) = match opening {
            GrantedPath::Tree(tree) => (&tree.host, &tree.guest, tree.writable),
            GrantedPath::File { writable: true, .. } => {
                let lifting = self.walls.open(&self.places, next, opening, Request::Shield)?;
                return Ok(lifting.0.answer().await.map(drop)?);
            }
            // On top of its mask. Taking that off first would leave it writable for a moment.
            GrantedPath::File { path, writable: false } => (path, path, false),
        };
        let failed = || format!("cannot mount {}", escaped_path(host));
        let (device, inode) = seen.map_or_else(|| identity_at(host), Ok).with_context(failed)?;
        let mount_helper =
            self.mount_helper.as_ref().context("this cell cannot mount as it runs")?;
        mount_helper.pass(&self.places, host, writable).await.with_context(failed)?;
        let target = WirePath::new(guest);
        let graft =
            |shields| Request::AddMount(LiveMount { target, writable, device, inode, shields });
        let (grafting, before) = self.walls.open(&self.places, next, opening, graft)?;
        let grafted = grafting.answer().await;
        Ok(grafted.map(drop).inspect_err(|_| self.walls.shut(opening, before))?)
    }

    pub(super) fn work_could_change(&self, file: &Path) -> bool {
        self.walls.consult(|guard| guard.is_writable(file))
            && self.explain_path(file, true).is_none()
    }

    /// Whether the variables that `policy` gives are still those that commands get.
    pub(super) fn has_env_of(&self, policy: &Policy) -> bool {
        let given = policy.env.for_cell(&self.places);
        given.is_ok_and(|given| super::fingerprint(&given) == self.given_env)
    }
}
