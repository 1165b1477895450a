//! Appends notes to an author's files in the folder of drafts.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use hotcell_protocol::encode;
use hotcell_protocol::message::journal::{Author, Mark, NOTES_PREFIX, Note};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::places::wire;

/// A file of this length is handed to the brain.
const FULL: u64 = 4 << 20;
/// Staged notes of this length are not worth batching further, or keeping for a full disk.
const BATCH: usize = 1 << 20;

#[derive(Default)]
pub struct Sheet {
    author: Author,
    file: Option<File>,
    next_number: u64,
    length: u64,
    staged: Vec<u8>,
    /// How much of what is staged outlasts a failed write.
    kept: usize,
    latest: u64,
    has_filled: bool,
    has_told_of_backlog: bool,
    /// Whether the last write failed.
    pub is_failing: bool,
}

impl Sheet {
    pub fn new(author: Author) -> Self {
        Self { author, ..Self::default() }
    }

    /// The time, at least two nanoseconds after any that it has returned before.
    pub fn now(&mut self) -> u64 {
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        self.latest = clock.max(self.latest + 2);
        self.latest
    }

    pub fn stage(&mut self, path: &[u8], mark: Mark) {
        let time = self.now();
        self.stage_at(time, path, mark);
    }

    pub fn stage_at(&mut self, time: u64, path: &[u8], mark: Mark) {
        let note = encode(&Note { time, path: wire(path), mark });
        self.staged.extend((note.len() as u32).to_le_bytes());
        self.staged.extend(note);
    }

    /// No errand could stand in for the staged notes, so they wait for a write that succeeds.
    pub fn keep(&mut self) {
        if !(self.is_failing && self.has_batch()) {
            self.kept = self.staged.len();
        }
    }

    pub fn has_batch(&self) -> bool {
        self.staged.len() >= BATCH
    }

    /// Writes all of the staged notes, or none.
    pub fn write(&mut self, drafts: &OwnedFd) -> bool {
        if self.staged.is_empty() {
            return true;
        }
        let mut written = self.append(drafts);
        // The limit on a file's size is inherited from whoever started the cell.
        if self.length > 0
            && written.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::FileTooLarge)
        {
            self.file = None;
            written = self.append(drafts);
        }
        self.is_failing = written.is_err();
        if !self.is_failing {
            self.kept = 0;
        }
        self.staged.truncate(self.kept);
        self.staged.shrink_to(BATCH / 16);
        !self.is_failing
    }

    /// Whether a file was left for the next since this was last asked.
    pub fn take_filled(&mut self) -> bool {
        std::mem::take(&mut self.has_filled)
    }

    /// Whether kept notes could not be written. It says so once.
    pub fn take_backlog(&mut self) -> bool {
        self.is_failing && self.kept > 0 && !std::mem::replace(&mut self.has_told_of_backlog, true)
    }

    fn append(&mut self, drafts: &OwnedFd) -> io::Result<()> {
        let file = match self.file.take().filter(|_| self.length < FULL) {
            Some(file) => file,
            None => self.next_file(drafts)?,
        };
        let file = self.file.insert(file);
        let written = file.write_all_at(&self.staged, self.length);
        match written {
            Ok(()) => self.length += self.staged.len() as u64,
            // Nothing may follow a torn note.
            Err(_) if file.set_len(self.length).is_err() => self.file = None,
            Err(_) => {}
        }
        written
    }

    fn next_file(&mut self, drafts: &OwnedFd) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        // A container's user may not be the brain's, and our umask is the last caller's.
        let mode = Mode::from_raw_mode(0o666);
        loop {
            let name = format!("{NOTES_PREFIX}{}-{}", self.author, self.next_number);
            match fs::openat(drafts, name, flags, mode) {
                Err(Errno::EXIST) => self.next_number += 1,
                made => {
                    let file = made?;
                    let _ = fs::fchmod(&file, mode);
                    self.has_filled |= self.length > 0;
                    (self.next_number, self.length) = (self.next_number + 1, 0);
                    return Ok(file.into());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use hotcell_protocol::decode;
    use hotcell_protocol::message::journal::Sight;

    use super::*;

    fn notes_in(file: &Path) -> Vec<Note> {
        let (bytes, mut notes) = (std::fs::read(file).unwrap(), Vec::new());
        let mut rest = &bytes[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let note;
            (note, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            notes.push(decode(note).unwrap());
        }
        notes
    }

    #[test]
    fn a_full_file_is_handed_over_once_the_next_exists() {
        let folder = tempfile::tempdir().unwrap();
        let (drafts, mut sheet) = (File::open(&folder).unwrap().into(), Sheet::new(7));
        let mut filled = Vec::new();
        for _ in 0..5 {
            sheet.stage(b"a", Mark::Before(Sight::Symlink(wire(&vec![b'x'; 1 << 20]))));
            assert!(sheet.write(&drafts));
            filled.push(sheet.take_filled());
        }
        assert_eq!(filled, [false, false, false, false, true]);
        let files = ["notes-7-0", "notes-7-1"].map(|name| notes_in(&folder.path().join(name)));
        assert_eq!(files.each_ref().map(Vec::len), [4, 1]);
        assert!(files.concat().is_sorted_by(|one, next| one.time < next.time));
    }

    #[test]
    fn only_kept_notes_outlast_a_failed_write() {
        let folder = tempfile::tempdir().unwrap();
        let no_folder = tempfile::tempfile().unwrap().into();
        let mut sheet = Sheet::new(7);
        sheet.stage(b"kept", Mark::Before(Sight::Nothing));
        sheet.keep();
        sheet.stage(b"dropped", Mark::After(Sight::Nothing));
        assert!(!sheet.write(&no_folder));
        assert!(sheet.write(&File::open(&folder).unwrap().into()));
        let notes = notes_in(&folder.path().join("notes-7-0"));
        assert_eq!(notes.into_iter().map(|it| it.path).collect::<Vec<_>>(), [wire(b"kept")]);
    }
}
