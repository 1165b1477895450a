//! Records each life of a brain as a run of hash-chained events, and reads the runs back.
//! docs/record.md gives the events and the formats.
//!
//! A brain hands each [`Event`] to its [`Recorder`], whose writer thread redacts the event and
//! appends it to the run's own spool file as a [`Link`]. So brains share no lock, and none of them
//! opens SQLite. Whoever opens the [`Archive`] folds the spools into the database, and so does the
//! `gc` that a brain starts now and then. The archive gives each [`Run`], alone or with its events
//! as a [`Chain`].
//!
//! On top of that, [`artifacts`] sums up the files that a run changed, [`check`] verifies and
//! repairs the record, and [`bundle`] packs one run with its checkpoints for another machine.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod archive;
pub mod artifacts;
mod bound;
pub mod bundle;
pub mod check;
mod database;
mod event;
mod expiry;
mod follower;
pub mod parsers;
mod recorder;
mod redact;
mod run;
mod spool;
#[cfg(test)]
mod tests;
mod touched;
mod upkeep;
mod writer;

use std::path::PathBuf;

use hotcell_places::Places;

pub use self::archive::Archive;
pub use self::event::{Event, Link, now, set_path};
pub use self::expiry::Expired;
pub use self::follower::Follower;
pub use self::recorder::Recorder;
pub use self::run::{Chain, Run, State, command_line};
pub use self::touched::{Change, metadata_without_symlinks};
pub use self::upkeep::start_gc;

const ID_DIGITS: usize = 12;

/// Where the runs are kept.
struct Layout {
    root: PathBuf,
}

impl Layout {
    fn of(places: &Places) -> Self {
        Self { root: places.state.join("runs") }
    }

    fn database(&self) -> PathBuf {
        self.root.join("runs.db")
    }

    fn spools(&self) -> PathBuf {
        self.root.join("spool")
    }

    /// The path of a run's spool. An id from a damaged row leads to no other file.
    fn spool(&self, id: &str) -> PathBuf {
        self.spools().join(if is_run_id(id) { id } else { "none" })
    }

    /// The file whose time is that of the last `gc`.
    fn stamp(&self) -> PathBuf {
        self.root.join("last-gc")
    }
}

fn is_run_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Notes that `gc` has run. The next run passes on `note`, unless that is empty.
pub fn note_gc(places: &Places, note: &str) {
    upkeep::stamp_now(&Layout::of(places), note);
}
