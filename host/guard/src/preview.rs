//! Says what a cell would see of its workspace, without starting one.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_credentials::Verdict;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::Cover;

use super::masks::Secret;
use super::suspects::Suspects;
use super::{Follows, Guard};

/// What a cell that started now would see of `file`, going by the file's name and content.
///
/// `file` has no symlink in it. The answer comes from a guard of its own, which sees no work and
/// no writable folder, and so moves nothing and stores nothing.
pub fn preview_file(places: &Places, policy: &Policy, file: &Path) -> Result<Verdict> {
    let exposed = searched_trees(places, policy);
    if !file.is_file() || !exposed.iter().any(|tree| file.starts_with(&tree.host)) {
        return Ok(Verdict::Open);
    }
    let guard = idle_guard(places, policy, &exposed)?;
    let mask = guard.enforcers.masks.hidden().get(file);
    Ok(match mask.map(|mask| (&mask.secret, &mask.cover)) {
        Some((Secret::Content(..), Cover::StandIn { content, .. })) => {
            Verdict::Cleaned(content.clone())
        }
        Some((Secret::Content(_, cause), _)) => Verdict::Withheld(*cause),
        _ => Verdict::Open,
    })
}

/// Lists the host's paths that a cell that started now would find masked.
pub fn preview_masks(places: &Places, policy: &Policy) -> Result<Vec<PathBuf>> {
    Ok(idle_guard(places, policy, &searched_trees(places, policy))?.masked().cloned().collect())
}

fn searched_trees(places: &Places, policy: &Policy) -> Vec<Exposed> {
    let grants = policy.granted.iter().filter(|top| !top.starts_with(&places.workspace));
    grants.chain([&places.workspace]).map(|top| Exposed::new(top, top, false)).collect()
}

fn idle_guard(places: &Places, policy: &Policy, exposed: &[Exposed]) -> Result<Guard> {
    let suspects = Suspects::new(places).without_saving();
    Ok(Guard::start_with(places, policy, exposed, suspects, Follows::Nothing)?.0)
}
