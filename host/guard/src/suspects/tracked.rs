//! Judges a file that git tracks, but in other bytes. Only a credential that git lacks is a secret.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hotcell_credentials::{Cause, Suspicion, Verdict};
use hotcell_git::tracked;
use hotcell_protocol::message::Cover;

use crate::git::Repositories;

/// None if git has nothing of the file, as after `git add --intent-to-add`.
pub fn examine(
    path: &Path,
    suspicion: Suspicion,
    content: &io::Result<Vec<u8>>,
    repositories: &mut Repositories,
) -> Option<(Suspicion, Verdict)> {
    let Cover::Decoy { size, mtime, .. } = repositories.decoy_for(path)? else { return None };
    // Line ends and filters make the bytes of an unchanged file differ from its blob.
    let is_unchanged =
        path.symlink_metadata().is_ok_and(|it| (it.len(), it.mtime()) == (size, mtime));
    if is_unchanged && !suspicion.is_tracked() {
        return Some((suspicion, Verdict::Open));
    }
    let mut versions = repositories.tops_around(path).map(|top| tracked::versions(top, path));
    let versions =
        versions.find(|it| it.iter().any(|it| it.as_ref().is_none_or(|it| !it.is_empty())))?;
    let readable: Vec<_> = versions.iter().flatten().map(Vec::as_slice).collect();
    let suspicion = suspicion.of_tracked();
    Some(match suspicion.examine(content, &readable) {
        // The cell's git would commit a cleaned copy. It takes its own version for unchanged.
        Verdict::Cleaned(_) => match readable.first() {
            Some(version) => (suspicion, Verdict::Cleaned(version.to_vec())),
            None => (suspicion, Verdict::Withheld(Cause::Credential)),
        },
        verdict => (suspicion, verdict),
    })
}
