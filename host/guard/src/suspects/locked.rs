//! Reads suspect files, also those whose mode locks their owner out.
//!
//! Such a file can only be read by lifting its mode for a moment. Running work could open it in that
//! moment, or set a mode that is then taken for ours and put back. So no mode is lifted unless the
//! wall needs it: a file that work wrote waits until no work runs, and any other is opened once for
//! each change.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use hotcell_fs::{Identity, Stat, forced, is_refusal, open, read_whole, reopen};
use rustix::fs::OFlags;

use super::Claims;

/// Beyond these, a file is opened whenever it is judged.
const MOST_FILES: usize = 4096;
const MOST_BYTES: usize = 8 << 20;

/// What is known of the locked files that were met since work last rested.
#[derive(Default)]
pub struct LockedFiles {
    /// Work's own, which were not read. They stay work's after their claims have ended.
    waiting: HashMap<Identity, (PathBuf, Stat)>,
    /// The content of the others, and how each file was left.
    opened: HashMap<Identity, (Stat, Vec<u8>)>,
    opened_bytes: usize,
}

impl LockedFiles {
    /// As [`hotcell_fs::read`]. With `claims`, a locked file of work's own gives the refusal, and
    /// waits. The caller must have no cover on that file, since it would seem to hold no secret.
    pub fn read(
        &mut self,
        path: &Path,
        limit: u64,
        claims: Option<&mut Claims>,
    ) -> io::Result<Vec<u8>> {
        let handle = forced(path, || open(path, OFlags::PATH))?;
        let refusal = match reopen(handle.try_clone()?) {
            Err(error) if is_refusal(&error) => error,
            file => return read_whole(&file?, limit),
        };
        let stat = Stat::of(&handle)?;
        if stat.owner != rustix::process::geteuid().as_raw() {
            return Err(refusal);
        }
        if stat.size == 0 {
            return Ok(Vec::new());
        }
        if stat.size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if let Some(claims) = claims {
            // Work may have made and filled the file since this pass began.
            claims.read();
            if self.is_waiting(&stat) || (claims.has(&stat) && self.waiting.len() < MOST_FILES) {
                self.waiting.insert(stat.identity, (path.to_owned(), stat));
                return Err(refusal);
            }
        }
        match self.opened.get(&stat.identity) {
            Some((left, content)) if *left == stat => Ok(content.clone()),
            _ => {
                let content = hotcell_fs::read(path, limit)?;
                self.keep(&stat, Stat::of(&handle)?, path, &content);
                Ok(content)
            }
        }
    }

    /// Lifting a mode moves the ctime, so the gate asks about the file again. That question must
    /// find the file as it was left.
    fn keep(&mut self, before: &Stat, after: Stat, path: &Path, content: &[u8]) {
        if self.opened.len() >= MOST_FILES || self.opened_bytes + content.len() > MOST_BYTES {
            (self.opened, self.opened_bytes) = Default::default();
        }
        if has_same_content(before, &after) && hotcell_fs::stat(path) == Some(after) {
            self.opened_bytes += content.len();
            self.opened.insert(after.identity, (after, content.to_vec()));
        }
    }

    /// Whether work wrote `file` while it was locked, and nobody has written it since.
    pub fn is_waiting(&self, file: &Stat) -> bool {
        self.waiting.get(&file.identity).is_some_and(|(_, then)| has_same_content(then, file))
    }

    /// Whether `file` was left unread, in this version or in one that work has written since.
    pub fn has_waited(&self, file: &Stat) -> bool {
        self.waiting.contains_key(&file.identity)
    }

    /// `file` was written, perhaps within the tick of the clock in which it was read.
    pub fn written(&mut self, file: &Stat) {
        self.opened.remove(&file.identity);
    }

    /// The files to judge once no work runs.
    pub fn waiting(&self) -> impl Iterator<Item = &PathBuf> {
        self.waiting.values().map(|(path, _)| path)
    }
}

fn has_same_content(then: &Stat, now: &Stat) -> bool {
    (then.size, then.modified) == (now.size, now.modified)
}
