//! Tells `hotcell policy explain` what a cell would see of one file.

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
    let grants = policy.granted.iter().filter(|top| !top.starts_with(&places.workspace));
    let read_only = |top: &PathBuf| Exposed::new(top, top, false);
    let exposed: Vec<_> = grants.chain([&places.workspace]).map(read_only).collect();
    if !file.is_file() || !exposed.iter().any(|tree| file.starts_with(&tree.host)) {
        return Ok(Verdict::Open);
    }
    let (guard, _) = Guard::start_with(
        places,
        policy,
        &exposed,
        Suspects::new(places).without_saving(),
        Follows::Nothing,
    )?;
    let mask = guard.enforcers.masks.hidden().get(file);
    Ok(match mask.map(|mask| (&mask.secret, &mask.cover)) {
        Some((Secret::Content(..), Cover::StandIn { content, .. })) => {
            Verdict::Cleaned(content.clone())
        }
        Some((Secret::Content(_, cause), _)) => Verdict::Withheld(*cause),
        _ => Verdict::Open,
    })
}
