//! The stored list of a repository's tips, in the order in which they were first seen.
//!
//! The file is text. Its first line gives the version. Each other line is `host ID`, `cell ID`,
//! `doubted START` for the refs whose names start so, or `distrusted`. Brains only append to it, under `flock`, and cut off a torn last line first.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use hotcell_text::escaped_path;

use super::remotes::Doubted;

const HEADING: &str = "hotcell tips 1\n";
const DISTRUSTED: &str = "distrusted\n";
/// About 700,000 tips. A repository whose log grows beyond this no longer vouches.
const LARGEST: u64 = 32 << 20;
/// Nor does one with more doubted starts.
const MOST_DOUBTED: usize = 1000;

/// Who first pointed a ref at a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Cell,
}

pub type Entry = (ObjectId, Side);

/// As much of the file as this brain has read.
pub struct Log {
    path: PathBuf,
    length: u64,
    entries: Vec<Entry>,
    ids: HashSet<ObjectId>,
    doubted: Doubted,
    is_distrusted: bool,
}

/// A log that is up to date, and that no other brain can change until this is dropped.
pub struct Locked<'a> {
    log: &'a mut Log,
    file: File,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        let (entries, ids, doubted) = Default::default();
        Self { path, length: 0, entries, ids, doubted, is_distrusted: false }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether a cell made the repository, or the log may lack a cell's tip.
    pub fn is_distrusted(&self) -> bool {
        self.is_distrusted
    }

    /// Waits for other brains, and reads what they appended.
    pub fn lock(&mut self) -> io::Result<Locked<'_>> {
        let file = self.catch_up().map_err(|error| self.explain(&error))?;
        Ok(Locked { log: self, file })
    }

    fn catch_up(&mut self) -> io::Result<File> {
        let mut file = open(&self.path)?;
        rustix::io::retry_on_intr(|| {
            rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive)
        })?;
        if file.metadata()?.len() < self.length {
            // The file was removed or cut, and the cells' tips with it. This brain still has them.
            let lines =
                self.entries.iter().map(line).chain(self.doubted.0.iter().map(|it| doubt(it)));
            let mark = if self.is_distrusted { DISTRUSTED } else { "" };
            let text = [HEADING, mark, &lines.collect::<String>()].concat();
            file.set_len(0)?;
            file.write_all(text.as_bytes())?;
            self.length = text.len() as u64;
        }
        let mut text = Vec::new();
        file.seek(SeekFrom::Start(self.length))?;
        file.read_to_end(&mut text)?;
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            match line.ends_with(b"\n") {
                true => self.take(line)?,
                // Its writer failed, so the write that it announces never landed.
                false => file.set_len(self.length)?,
            }
        }
        if self.length == 0 {
            file.write_all(HEADING.as_bytes())?;
            self.take(HEADING.as_bytes())?;
        }
        Ok(file)
    }

    fn take(&mut self, line: &[u8]) -> io::Result<()> {
        if self.length == 0 && line.starts_with(b"hotcell tips ") && line != HEADING.as_bytes() {
            return Err(io::Error::other("a newer version of hotcell wrote it"));
        }
        self.length += line.len() as u64;
        if let Some(start) = line.strip_prefix(b"doubted ") {
            self.doubted.0.push(String::from_utf8_lossy(start.trim_ascii_end()).into_owned());
            return Ok(());
        }
        let id = |prefix: &[u8]| ObjectId::from_hex(line.strip_prefix(prefix)?.trim_ascii()).ok();
        match (id(b"host ").map(|id| (id, Side::Host))).or(id(b"cell ").map(|id| (id, Side::Cell)))
        {
            Some(entry) => self.entries.extend(self.ids.insert(entry.0).then_some(entry)),
            // A damaged line may have been a cell's tip.
            None => self.is_distrusted |= line != HEADING.as_bytes(),
        }
        Ok(())
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        let path = escaped_path(&self.path);
        io::Error::new(error.kind(), format!("cannot keep the log of git's tips {path}: {error}"))
    }
}

impl Locked<'_> {
    pub fn entries(&self) -> &[Entry] {
        self.log.entries()
    }

    pub fn is_distrusted(&self) -> bool {
        self.log.is_distrusted
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.log.ids.contains(id)
    }

    /// Appends the entries whose ids are new.
    pub fn append(&mut self, entries: impl Iterator<Item = Entry>) -> io::Result<()> {
        let mut fresh = HashSet::new();
        let entries = entries.filter(|(id, _)| !self.has(id) && fresh.insert(*id));
        let text: String = entries.map(|entry| line(&entry)).collect();
        match self.log.length + text.len() as u64 > LARGEST {
            true => self.distrust(),
            false => self.write(&text),
        }
    }

    pub fn doubted(&self) -> &Doubted {
        &self.log.doubted
    }

    pub fn doubt(&mut self, start: &str) -> io::Result<()> {
        match &self.log.doubted.0 {
            known if known.iter().any(|it| it == start) => Ok(()),
            known if known.len() >= MOST_DOUBTED => self.distrust(),
            _ => self.write(&doubt(start)),
        }
    }

    pub fn distrust(&mut self) -> io::Result<()> {
        self.write(DISTRUSTED)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        if self.log.is_distrusted {
            return Ok(());
        }
        self.file.write_all(text.as_bytes()).map_err(|error| self.log.explain(&error))?;
        text.split_inclusive('\n').try_for_each(|line| self.log.take(line.as_bytes()))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Closing would not do while a child that another thread forked has the descriptor.
        let _ = self.file.unlock();
    }
}

fn line((id, side): &Entry) -> String {
    match side {
        Side::Host => format!("host {id}\n"),
        Side::Cell => format!("cell {id}\n"),
    }
}

fn doubt(start: &str) -> String {
    format!("doubted {start}\n")
}

/// Opens a private file for reading and appending, and makes it and its folder if need be.
pub fn open(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).append(true).create(true).mode(0o600).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            open()
        }
        (other, _) => other,
    }
}
