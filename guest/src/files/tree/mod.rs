//! Walks folders, for `search` and `list_dir`.
//!
//! The `ignore` crate's own walker goes by paths and reads any `.gitignore`,
//! even a FIFO or an endless one. This one holds each folder open, follows no
//! symlink, and takes only the matching from that crate.

mod list;
mod queue;
mod rules;
mod search;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use hotcell_fs::Listing;
use hotcell_protocol::MAX_MESSAGE;
use rustix::fs::FileType;

pub use self::list::list;
use self::rules::Rules;
pub use self::search::search;
use super::cause::Cause;
use super::locate::{Place, open_folder};

/// A walk then answers with what it has.
const MOST_TIME: Duration = Duration::from_secs(10);
/// Of one folder. A test could not afford to make so many.
const MOST_NAMES: usize = if cfg!(test) { 50 } else { 500_000 };
/// What a hit or an entry costs of the answer's size, beside its path and text.
const OVERHEAD: usize = 24;

struct Folder {
    handle: OwnedFd,
    /// Absolute.
    path: PathBuf,
    rules: Rules,
}

struct Names {
    /// In order.
    sorted: Vec<(OsString, FileType)>,
    complete: bool,
}

impl Folder {
    /// The top of a walk. Without `honour`, nothing in it counts as ignored.
    fn top(place: &Place, honour: bool) -> Result<(Self, Names), Cause> {
        let rules = if honour { Rules::above(&place.path) } else { Rules::none() };
        Self::read(open_folder(&place.folder, &place.name)?, place.path.clone(), &rules)
    }

    fn enter(&self, name: &OsStr) -> Result<(Self, Names), Cause> {
        Self::read(open_folder(&self.handle, name)?, self.path.join(name), &self.rules)
    }

    fn read(handle: OwnedFd, path: PathBuf, outer: &Rules) -> Result<(Self, Names), Cause> {
        let mut listing = Listing::default();
        listing.read(&handle, MOST_NAMES + 1)?;
        let mut sorted: Vec<_> =
            listing.entries().map(|entry| (entry.name.to_owned(), entry.kind)).collect();
        sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let rules = outer.within(&path, |name| {
            sorted.binary_search_by(|entry| entry.0.as_os_str().cmp(name.as_ref())).is_ok()
        });
        Ok((Self { handle, path, rules }, Names { complete: sorted.len() <= MOST_NAMES, sorted }))
    }

    /// Whether a walk leaves this name out.
    fn passes_over(&self, name: &OsStr, is_folder: bool) -> bool {
        name == ".git" || self.rules.ignore(&self.path, name, is_folder)
    }
}

fn room(max_bytes: u64) -> usize {
    max_bytes.min(MAX_MESSAGE as u64 / 4) as usize
}

#[cfg(test)]
mod tests {
    use hotcell_protocol::message::{Cut, FileReply};

    use super::*;
    use crate::files::locate::{Goal, locate};

    #[test]
    fn a_folder_is_read_only_so_far() {
        let scratch = tempfile::tempdir().unwrap();
        let listed = |count: usize| {
            (0..count)
                .for_each(|it| std::fs::write(scratch.path().join(it.to_string()), "").unwrap());
            let place = locate(scratch.path(), Goal::Tree).ok().unwrap();
            match list(&place, 1, 1 << 20) {
                Ok(FileReply::Listed { entries, cut }) => (entries.len(), cut),
                _ => panic!("it is not listed"),
            }
        };
        assert_eq!(listed(MOST_NAMES), (MOST_NAMES, None));
        assert_eq!(listed(2 * MOST_NAMES), (MOST_NAMES + 1, Some(Cut::Oversized)));
    }
}
