//! Opens, examines, walks and watches files that somebody else may be changing.
//!
//! Work in a cell can swap any name for a symlink or a FIFO, or take away a mode, between two of
//! our system calls. The brain and the hands therefore reach files through this library, which
//! follows no symlink unasked and waits for no FIFO or lease.
//!
//! [`open`], [`open_beneath`] and [`open_name`] turn a path into a descriptor, and [`Stat`] says
//! what the descriptor names. A [`Listing`] holds the names in one folder, a [`Walk`] lists a whole
//! tree, and a [`Feed`] reports the names that change afterwards. [`follow_links`] resolves a path
//! and records the symlinks on the way. [`Unlocked`] and [`forced`] get past modes that lock the
//! owner out. A [`Staged`] file gets its name only when it is whole. A [`Roll`] remembers files
//! whatever becomes of their names.
//!
//! Which files matter, and what to do about them, is for the callers to decide.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod decoy;
mod feed;
mod java;
mod links;
mod listing;
mod open;
mod path_map;
mod read;
mod remove;
mod roll;
mod sockets;
mod staged;
mod stat;
#[cfg(test)]
mod testing;
mod unlock;
mod walk;

pub use self::decoy::{make_decoy, make_readable_decoy};
pub use self::feed::{Drained, Event, Feed};
pub use self::java::{LARGEST_JAVA_STORE, java_store_names, java_stores};
pub use self::links::{
    MOST_LINKS, Trace, follow_links, is_direct, trace, trace_without, without_dots,
};
pub use self::listing::{Entry, Listing, names_in};
pub use self::open::{
    handle_path, is_absence, is_refusal, open, open_beneath, open_file, open_folder, open_name,
    reopen,
};
pub use self::path_map::{beneath, remove_beneath};
pub use self::read::{read, read_following, read_lossy_at, read_whole};
pub use self::remove::{Removal, remove_tree};
pub use self::roll::Roll;
pub use self::sockets::{bound_name, bound_sockets};
pub use self::staged::{Staged, TemporaryName, random_name, rename_to_free};
pub use self::stat::{Identity, Stat, Time, exists, stat};
pub use self::unlock::{Unlocked, forced, lockouts, open_own_file, set_mode};
pub use self::walk::{Finds, Threads, Walk};
