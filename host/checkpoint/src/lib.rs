//! Takes checkpoints of a workspace, and undoes changes. docs/undo.md describes the behaviour.
//!
//! There are two ways in. A brain keeps a [`History`], implements [`Owner`], and uses
//! [`LiveCheckpoints`] to put an [`OpenChange`] around each call that could write. A command on the
//! host opens [`OfflineCheckpoints`]. Both turn a [`RevertRequest`] into a [`RevertPlan`], carry
//! that out, and return a [`RevertReport`]. A [`VisibleHistory`] is the part of the store that a
//! person or an agent may use, [`choice`] picks a change in it, and [`wording`] words the results.
//!
//! Inside, the `journal` has what each call and job has changed, from the notes of the gates and
//! from what the `looker` reads. `recording` keeps it, and `publish` puts its changes in the log.
//! For a checkpoint of the whole workspace, the `watch` says which paths may have changed, a
//! `survey` examines those, and `reading` stores their content. What no author accounts for is then
//! a change of its own. The `tracker` drives all of that. It blocks, so a brain runs it on one
//! thread apart, and a call that changed nothing never goes there.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod apply;
mod cache;
pub mod changes;
pub mod choice;
mod databases;
mod ignores;
mod journal;
mod live;
mod looker;
mod nodes;
mod offline;
pub mod parsers;
mod plan;
mod planted;
mod privacy;
mod publish;
mod reading;
mod rebuilt;
mod recording;
mod revert;
mod rights;
mod settings;
mod sqlite;
mod stamp;
mod survey;
mod tracker;
mod visible;
mod watch;
pub mod wording;
mod work_list;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

pub use self::live::{
    CheckpointMode, Errands, Harvesting, History, LiveCheckpoints, OpenChange, Owner,
};
pub use self::offline::OfflineCheckpoints;
pub use self::plan::{NotRestored, RevertPlan, RevertRequest};
pub use self::revert::RevertReport;
pub use self::settings::SharedGuard;
pub use self::visible::{VisibleHistory, Withdrawn};

/// How many characters of a command line a checkpoint keeps, and how many a label may have.
const LONGEST_TEXT: usize = 200;

/// Refuses a label that is too long, or that could be taken for a checkpoint's number.
fn checked_label(label: Option<String>) -> Result<Option<String>> {
    let Some(label) = label else { return Ok(None) };
    ensure!(
        (1..=LONGEST_TEXT).contains(&label.chars().count()) && label.parse::<u64>().is_err(),
        "a label has 1 to {LONGEST_TEXT} characters, and is not a number"
    );
    Ok(Some(label))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
