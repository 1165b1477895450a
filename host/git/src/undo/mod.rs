//! What git's files mean to an undo, which takes a change back file by file.
//!
//! [`part_of`] tells a file's part by its name, and [`take_back`] merges as that part needs.
//! [`ref_moves`] says what the files that an undo is about to write do to the refs.

mod clashes;
mod index;
mod index_file;
mod lines;
mod moves;
mod packed;
mod part;
mod reflog;
mod refs;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use gix_hash::ObjectId;

pub use self::index::indexes_agree;
pub use self::moves::{RefMove, present_value, ref_moves};
pub use self::part::{Part, part_of, stash_of_log};
pub use self::reflog::newest_in;
pub use self::refs::{lacks_object, loose_value, packed_values};

/// Takes the change from `before` to `after` out of `now`. None is a conflict. `part` is None for a
/// file outside git folders.
///
/// An index is written anew even if `now` is `after`, so the result has the entries of `before` but
/// not its bytes.
pub fn take_back(part: Option<Part>, before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    match part {
        _ if before == after => Some(now.to_vec()),
        Some(Part::Index) => index::take_back(before, after, now),
        _ if now == after => Some(before.to_vec()),
        Some(Part::Log) => Some(reflog::take_back(before, after, now)),
        // A loose ref cannot be read as a list of refs, and so is a conflict.
        Some(Part::Ref) => packed::take_back(before, after, now),
        _ if now == before => Some(now.to_vec()),
        _ => lines::take_back(before, after, now),
    }
}

/// Returns the ids, in hex, that an index or a reflog names if it is `coming` and not if it is
/// `present`.
pub fn new_ids(part: Part, present: &[u8], coming: &[u8]) -> Vec<String> {
    let ids = if part == Part::Index { index::ids_in } else { reflog::ids_in };
    let present = HashSet::<_>::from_iter(ids(present));
    let is_new = |id: &ObjectId| !id.is_null() && !id.is_empty_blob() && !present.contains(id);
    ids(coming).into_iter().filter(is_new).map(|id| id.to_string()).collect()
}

/// Which version of one item, such as a ref, outlasts an undo.
#[derive(PartialEq, Eq)]
enum Outcome {
    /// The present one stays.
    Kept,
    /// The one from before the change comes back.
    Restored,
}

impl Outcome {
    /// None if the item was changed again after the change.
    fn of<T: PartialEq>(before: T, after: T, now: T) -> Option<Self> {
        if before == after || before == now {
            return Some(Self::Kept);
        }
        (now == after).then_some(Self::Restored)
    }
}
