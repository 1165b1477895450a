//! Decides whether a path that a rule matches is hidden, or stays readable because the cell already
//! knows its bytes.

use std::path::Path;

use hotcell_fs::Stat;
use hotcell_protocol::message::{Cover, Notice};

use super::{Masks, Secret};
use crate::Activity;
use crate::git::Repositories;

use crate::pass::Pass;
use crate::search::Search;
use crate::version::is_stand_in;

/// A larger file is not compared with what the cell knows, and stays hidden.
pub const LARGEST_COMPARED: u64 = 8 << 20;

impl Masks {
    /// Hides or shows each path that a visit has queued.
    pub fn judge(&mut self, repositories: &mut Repositories, pass: &mut Pass) {
        let due = pass.state.search.originals_first(std::mem::take(&mut self.due));
        for (path, secret) in due {
            let Some(stat) = hotcell_fs::stat(&path).filter(|stat| !stat.kind.is_symlink()) else {
                continue;
            };
            // A `.env` that was there before work ran may be the copy of one that is gone.
            let is_old = || pass.activity == Activity::Idle || self.is_judged(&path);
            if self.is_stray(&path, &stat, &pass.state.search)
                && !(stat.kind.is_file() && secret.is_a_guess() && is_old())
            {
                continue;
            }
            // The system's secrets are hidden whatever they hold.
            let may_be_known = stat.kind.is_file() && !matches!(secret, Secret::Roots);
            let content =
                may_be_known.then(|| hotcell_fs::read(&path, LARGEST_COMPARED).ok()).flatten();
            let is_known = content.as_ref().is_some_and(|content| match secret.is_a_guess() {
                true => self.knows(&path, content, repositories),
                false => matches!(secret, Secret::Pattern(_)) && self.known.has_at(&path, content),
            });
            if is_known {
                self.show(&path, Some(&stat), pass);
                continue;
            }
            // An empty file may be about to be filled, so work must not get to open that very file.
            let is_empty = content.is_some_and(|content| content.is_empty());
            let is_shown_empty = is_empty && (secret.is_a_guess() || is_stand_in(&stat));
            let empty =
                is_shown_empty.then_some(Cover::StandIn { content: Vec::new(), executable: false });
            let was_closed = self.hidden.get(&path).is_some_and(|it| {
                it.is_on(&stat)
                    && matches!(
                        it.cover,
                        Cover::Hide | Cover::Notice(Notice { tracked_size: None, .. })
                    )
            });
            let withheld = || self.withheld(&path, &stat, &secret, repositories, pass);
            let cover = empty.filter(|_| !was_closed).unwrap_or_else(withheld);
            self.hide(&path, &stat, secret, cover, pass);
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

    /// Records that `content` at `path` is the cell's own, for later cells too.
    pub fn remember(&mut self, path: &Path, content: &[u8], pass: &mut Pass) {
        if let Err(error) = self.known.remember(path, content) {
            let name = pass.state.search.mounts.shown(path);
            pass.note(format!("{name} will be private to later cells: {error:#}."));
        }
    }

    /// Whether a cell wrote what the file at `path` holds to that very path.
    pub fn is_as_written(&self, path: &Path) -> bool {
        hotcell_fs::read(path, LARGEST_COMPARED).is_ok_and(|it| self.known.has_at(path, &it))
    }

    /// Whether the cell has seen `content`, which is what the file at `path` holds.
    pub fn knows(&mut self, path: &Path, content: &[u8], repositories: &mut Repositories) -> bool {
        // Any index may have an empty file, and the person's may be about to be filled.
        if content.is_empty() {
            return self.known.has_at(path, content);
        }
        if repositories.has_blob_around(path, content) {
            // It stays known when work takes it out of the index.
            self.known.learn(content);
            return true;
        }
        self.known.has(content)
    }
}
