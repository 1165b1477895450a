//! Taking a grant back everywhere: a saved one is in a file, and in each cell that has read it.

use anyhow::{Result, bail};
use hotcell_cell::grants::{Grant, GrantStatus};
use hotcell_places::{Places, resolved};
use hotcell_text::escaped;

use super::{AccessCommand, other_cells};
use crate::Change;
use crate::control::{CellEnded, Client};

impl Client {
    /// Takes back the grant that `word` names, or all. The repository's other cells lose a saved
    /// grant too.
    pub async fn revoke(&self, word: Option<&str>) -> Result<Change> {
        let grant = match word {
            Some(word) => Some(as_listed(word, &self.access(AccessCommand::List).await?.grants)),
            None => None,
        };
        let mut change = self.access(AccessCommand::Revoke { grant }).await?.change;
        let places = Places::find(None)?.at(self.entry().workspace());
        revoke_elsewhere(&places, Some(self), &mut change).await?;
        Ok(change)
    }
}

/// `word`, or the canonical path if that is how a grant is listed.
fn as_listed(word: &str, grants: &[GrantStatus]) -> String {
    let path = std::path::absolute(word).map(|path| resolved(&path).to_string_lossy().into_owned());
    let is_listed = |word: &str| grants.iter().any(|grant| grant.answers_to(word));
    path.ok().filter(|path| !is_listed(word) && is_listed(path)).unwrap_or_else(|| word.to_owned())
}

/// The repository's other cells may have read a saved grant too.
async fn revoke_elsewhere(
    places: &Places,
    first: Option<&Client>,
    change: &mut Change,
) -> Result<()> {
    let saved: Vec<_> = change.grants.iter().filter(|it| it.saved).cloned().collect();
    // A cell may have read a path when it was saved in another mode, which has another id.
    let is_meant = |theirs: &GrantStatus| {
        let path = theirs.subject.path.as_ref().filter(|_| theirs.saved);
        saved
            .iter()
            .any(|it| it.id == theirs.id || path.is_some() && it.subject.path.as_ref() == path)
    };
    if saved.is_empty() {
        return Ok(());
    }
    for other in other_cells(places, first).await? {
        let name = &other.entry().name;
        let revoking = async {
            let mut gone = true;
            for _ in &saved {
                let grants = other.access(AccessCommand::List).await?.grants;
                if let Some(GrantStatus { id, .. }) = grants.iter().find(|it| is_meant(it)) {
                    let theirs = other
                        .access(AccessCommand::Revoke { grant: Some(id.clone()) })
                        .await?
                        .change;
                    let ended = theirs.ended_jobs.len();
                    change
                        .notes
                        .push(format!("The cell {name} lost {id} too, and {ended} of its jobs."));
                    gone &= theirs.gone;
                }
            }
            anyhow::Ok(gone)
        };
        match revoking.await {
            Ok(gone) => change.gone &= gone,
            Err(error) if error.is::<CellEnded>() => {}
            Err(error) => {
                change.gone = false;
                change.notes.push(format!("The cell {name} may still have it: {error:#}"));
            }
        }
    }
    Ok(())
}

/// Takes back the saved grant that `word` names, or all, in a workspace where no cell runs.
pub async fn forget_saved_grants(places: &Places, word: Option<&str>) -> Result<Change> {
    let saved =
        hotcell_policy::saved_grants(places)?.into_iter().map(|it| Grant::saved(places, it));
    let mut saved: Vec<_> = saved.collect();
    if let Some(word) = word {
        let listed = as_listed(word, &saved.iter().map(Grant::status).collect::<Vec<_>>());
        saved.retain(|grant| grant.status().answers_to(&listed));
        if saved.is_empty() {
            bail!("this workspace has no running cell, and no saved grant {}", escaped(word));
        }
    }
    for grant in &saved {
        hotcell_policy::forget_grant(places, &grant.claim.access)?;
    }
    let grants = saved.iter().map(Grant::status).collect();
    let mut change = Change { grants, gone: true, ..Change::default() };
    revoke_elsewhere(places, None, &mut change).await?;
    Ok(change)
}
