//! Writes a file of objects: a heading, their records end to end, their index, and where that
//! starts. The file is named by the SHA-256 of the last two.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hotcell_protocol::message::Reserve;

use super::index::{self, Row, Span, Version};
use super::record::{Form, Record};
use super::{Digest, create_private};

const BUFFERED: usize = 512 << 10;

pub fn file_name(name: Digest) -> String {
    format!("{name}.pack")
}

pub fn name_of(file_name: &str) -> Option<Digest> {
    Digest::parse(file_name.strip_suffix(".pack")?)
}

/// Gathers new objects into a pack, for [`Writer::add`](crate::Writer::add). If it is dropped
/// before that, it leaves nothing behind.
pub struct PackWriter {
    staging: PathBuf,
    file: Option<File>,
    /// What follows the first `written` bytes.
    buffer: Vec<u8>,
    written: u64,
    rows: Vec<Row>,
    held: HashSet<Digest>,
}

impl PackWriter {
    pub(super) fn new(staging: PathBuf) -> Self {
        let (file, written, rows, held) = Default::default();
        Self { staging, file, buffer: Version::Two.heading().to_vec(), written, rows, held }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn has(&self, digest: &Digest) -> bool {
        self.held.contains(digest)
    }

    pub(super) fn digests(&self) -> &HashSet<Digest> {
        &self.held
    }

    /// Appends a record, unless this pack has its object.
    pub(super) fn push(&mut self, record: &Record) -> io::Result<()> {
        let Record { digest, size, checksum, ref bytes } = *record;
        if self.held.insert(digest) {
            let span = Span { offset: self.end(), size: bytes.len() as u64 };
            self.rows.push(Row { digest, span, size, checksum, form: Form::of(size, span.size) });
            self.append(bytes)?;
        }
        Ok(())
    }

    /// Puts it in `folder`, and returns its name.
    pub(super) fn finish(mut self, folder: &Path, durable: bool) -> io::Result<Digest> {
        let end = self.end();
        let tail = index::tail(&mut self.rows, end);
        self.buffer.extend_from_slice(&tail);
        self.flush()?;
        if let Some(file) = self.file.as_ref().filter(|_| durable) {
            file.sync_all()?;
        }
        let name = Digest::of(&tail);
        fs::rename(&self.staging, folder.join(file_name(name)))?;
        self.file = None;
        Ok(name)
    }

    pub(super) fn end(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFERED { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(create_private(&self.staging)?),
        };
        if self.written > 0 {
            leave_room(file, self.written, self.buffer.len() as u64)?;
        }
        file.write_all_at(&self.buffer, self.written)?;
        self.written = self.end();
        self.buffer.clear();
        Ok(())
    }
}

/// A job that was stopped at a disk's reserve leaves much new data, and its copy must not take the
/// rest. The reserve is there for checkpoints too, so a pack may use half, and a small one more.
fn leave_room(pack: &File, size: u64, more: u64) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(pack)?;
    let kept = size.min(Reserve::DEFAULT.on(disk.f_blocks * disk.f_frsize) / 2);
    match (disk.f_bavail * disk.f_frsize).saturating_sub(more) < kept {
        true => Err(rustix::io::Errno::NOSPC.into()),
        false => Ok(()),
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(&self.staging);
        }
    }
}
