//! Decides whether a path that a rule matches is hidden, or stays readable because the cell already
//! knows its bytes.

use std::path::Path;

use hotcell_fs::Stat;
use hotcell_protocol::message::Cover;
use sha2::{Digest, Sha256};

use super::Masks;
use crate::Activity;
use crate::git::Repositories;
use crate::mount_map::MountMap;
use crate::pass::Pass;
use crate::search::Search;
use crate::watch::Trigger;

/// A larger file is not compared with what the cell knows, and stays hidden.
pub const LARGEST_COMPARED: u64 = 8 << 20;

impl Masks {
    /// Hides or shows each path that a visit has queued.
    pub fn judge(&mut self, repositories: &mut Repositories, pass: &mut Pass) {
        let due = pass.state.search.originals_first(std::mem::take(&mut self.due));
        for (path, (secret, trigger)) in due {
            let Some(stat) = hotcell_fs::stat(&path).filter(|stat| !stat.kind.is_symlink()) else {
                continue;
            };
            // A `.env` that was there before work ran may be the copy of one that is gone.
            let is_old = || pass.by_person(&path) || self.is_judged(&path);
            if self.is_stray(&path, &stat, &pass.state.search)
                && !(stat.kind.is_file() && secret.is_a_guess() && is_old())
            {
                continue;
            }
            if secret.is_a_guess() && stat.kind.is_file() {
                // Asked first: git writes the index after the files, and then drops its lock.
                let checking_out = repositories.is_busy_around(&path);
                if self.is_known(&path, repositories) {
                    self.show(&path, Some(&stat), pass);
                    continue;
                }
                let unfinished = checking_out || (trigger == Trigger::Opened && stat.links == 1);
                if unfinished && !self.hidden.contains_key(&path) && pass.defer(&path) {
                    continue;
                }
                if pass.activity != Activity::Idle && !self.hidden.contains_key(&path) {
                    self.announce(&path);
                }
            }
            let tracked = stat.kind.is_file().then(|| repositories.decoy_for(&path)).flatten();
            self.hide(&path, &stat, secret, tracked.unwrap_or(Cover::Hide), pass);
        }
    }

    /// Whether `path` lies in a build's output, and is no copy of a file that is hidden elsewhere.
    /// A build's own files must stay removable, and a mask holds the folders above it in place.
    pub fn is_stray(&self, path: &Path, stat: &Stat, search: &Search) -> bool {
        let has_original = || {
            let mut namesakes = self.hidden.keys().filter(|it| it.file_name() == path.file_name());
            namesakes.any(|namesake| !search.is_in_output(namesake))
        };
        search.is_in_output(path)
            && !self.is_named(path)
            && !(stat.kind.is_file() && has_original())
    }

    /// Takes the file at `path` for the cell's own, in later cells too.
    pub fn trust(&mut self, path: &Path, stat: &Stat, pass: &mut Pass) {
        if let Ok(content) = hotcell_fs::read(path, LARGEST_COMPARED)
            && let Err(note) =
                self.remember(path, &Sha256::digest(content).into(), &pass.state.search.mounts)
        {
            pass.note(note);
        }
        self.show(path, Some(stat), pass);
    }

    /// Records that the cell knows the content with this `digest`, which it wrote to `path`. The
    /// error is a note that says why later cells will not know it.
    pub fn remember(
        &mut self,
        path: &Path,
        digest: &[u8; 32],
        mounts: &MountMap,
    ) -> Result<(), String> {
        self.known.remember(digest).map_err(|error| {
            format!("{} will be private to later cells: {error:#}.", mounts.shown(path))
        })
    }

    fn is_known(&mut self, path: &Path, repositories: &mut Repositories) -> bool {
        let Ok(content) = hotcell_fs::read(path, LARGEST_COMPARED) else { return false };
        // A mask comes off only for bytes that the cell knows. An empty file is about to be filled.
        if content.is_empty() {
            return !self.hidden.contains_key(path) || self.known.has(&content);
        }
        self.knows(path, &content, repositories)
    }

    /// Whether the cell has seen `content`, which is what the file at `path` holds.
    pub fn knows(&mut self, path: &Path, content: &[u8], repositories: &mut Repositories) -> bool {
        if repositories.has_blob_around(path, content) {
            // It stays known when work takes it out of the index.
            self.known.learn(content);
            return true;
        }
        self.known.has(content)
    }
}
