//! Judges the file that names the repositories whose objects git borrows. A later cell gets those,
//! so work may name only what this workspace has.

use std::path::Path;

use hotcell_git::{alternates, layout};

use super::Judge;
use super::verdict::Verdict;
use crate::protected::Reason;
use crate::version::Version;

impl Judge<'_, '_> {
    /// `path` is the alternates file of a git folder.
    pub(super) fn verdict_on_alternates(
        &self,
        path: &Path,
        host: Option<&Version>,
        wanted: &Version,
    ) -> Verdict {
        let (mounts, places) = (&self.pass.state.search.mounts, &self.ledger.places);
        let own = layout::folder_of(&mounts.workspace).map(|it| layout::common_folder(&it));
        let own = own.and_then(|it| Version::at(&it.join(alternates::FILE)).ok()?);
        let is_in_workspace = path.starts_with(&mounts.workspace);
        // A clone of the workspace copies its lines.
        let is_known = |entry: &Path| {
            let mut files = host.into_iter().chain(own.iter().filter(|_| is_in_workspace));
            files.any(|file| alternates::entries(&file.bytes).any(|known| known == entry))
        };
        let is_own = |entry: &Path| {
            let trace = hotcell_fs::trace(entry);
            let is_fixed = |link: &Path| {
                !link.starts_with("/proc")
                    && !mounts.writes(link)
                    && !places.is_in_a_workspace(link)
            };
            let mut tops = mounts.outer_git.iter().chain([&mounts.workspace]);
            trace.detours.is_empty()
                && trace.links.iter().all(|link| is_fixed(link))
                && tops.any(|top| {
                    trace.end.starts_with(top) && (is_in_workspace || path.starts_with(top))
                })
        };
        let is_harmless = |entry: &Path| entry.is_absolute() && (is_known(entry) || is_own(entry));
        let is_harmless = alternates::entries(&wanted.bytes).all(is_harmless);
        Verdict::lands_if(is_harmless && !wanted.is_symlink(), &Reason::GitAlternates)
    }
}

/// Whether the alternates `file` means the same wherever its repository is moved.
pub(super) fn may_move(file: &Version) -> bool {
    alternates::entries(&file.bytes).all(Path::is_absolute)
}
