//! Changes files, all of them or none.
//!
//! A tool first builds a [`Draft`] in memory, which locks each file that it
//! meets. `commit` then makes it real, and takes back every step if one fails.
//!
//! The lock is `flock` on the file itself, so it holds across cells and needs no
//! file of its own. Nobody waits while holding one: a tool that meets a locked
//! file drops its draft and starts again, for a bounded time.

mod commit;
mod draft;
mod staged;

use std::collections::HashMap;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Change, FileReply};
use rustix::fs::OFlags;
use rustix::io::Errno;

pub use self::draft::{Draft, Node, SlotId};
use super::cause::{Cause, Failure};
use super::locate::Goal;

/// For a file that stays as it is, and in all while others take their turns at it.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Lets `plan` fill a draft, and commits it. `plan` may run more than once.
pub fn transact<T>(
    cancelled: &dyn Fn() -> bool,
    plan: impl Fn(&mut Draft) -> Result<T, Failure>,
) -> Result<(T, Vec<Change>), Failure> {
    let began = Instant::now();
    let (mut seen, mut last_change) = (HashMap::new(), began);
    let mut is_patient = |path: &Path| {
        let stamp = path.metadata().and_then(|about| about.modified()).ok();
        if seen.insert(path.to_owned(), stamp).is_some_and(|before| before != stamp) {
            last_change = Instant::now();
        }
        last_change.elapsed() < PATIENCE && began.elapsed() < LONGEST_WAIT
    };
    loop {
        let mut draft = Draft::default();
        let outcome = plan(&mut draft).and_then(|planned| {
            if cancelled() {
                return Err((Default::default(), Errno::CANCELED.into()));
            }
            commit::commit(&draft)?;
            Ok((planned, draft.changes()))
        });
        drop(draft);
        match outcome {
            Err((path, Cause::Contended)) if is_patient(&path) && !cancelled() => {
                // Uneven, so that two patches that each want the other's file fall out of step.
                // Ever longer, since each try keeps the brain from the tool that has the lock.
                let waited = began.elapsed();
                let longest = 4999 + waited.min(PATIENCE).as_micros() as u64 / 16;
                sleep(Duration::from_micros(200 + waited.as_nanos() as u64 % longest));
            }
            outcome => return outcome,
        }
    }
}

/// Creates a file, or gives it new content.
pub fn write(
    path: &Path,
    content: &[u8],
    cancelled: &dyn Fn() -> bool,
) -> Result<FileReply, Failure> {
    let (file, _) = transact(cancelled, |draft| {
        let slot = draft.open(path, Goal::File, OFlags::WRONLY)?;
        let node = draft.take(slot).unwrap_or_default();
        draft.put(slot, Node { content: Some(content.to_vec()), ..node });
        Ok(WirePath::new(draft.path(slot)))
    })?;
    Ok(FileReply::Written(file))
}
