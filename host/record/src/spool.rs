//! The file to which one brain appends its run, until that is folded into the database.
//!
//! The brain locks it before writing the header and holds the lock for life, so a spool that has a
//! header and no lock will never grow.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hotcell_text::escaped_path;

use super::event::Link;
use super::{Layout, is_run_id};

const MAGIC: &str = "hotcell-run";
const VERSION: u32 = 1;
const OPEN: &[u8] = b"hotcell-run 1 open\n";
/// Written over the first, so that a spool which has lost its end does not pass for a killed run's.
pub const DONE: &[u8] = b"hotcell-run 1 done\n";

pub struct Appender {
    file: File,
    path: PathBuf,
    /// Up to the last whole line.
    length: u64,
    /// Whether its name is known to be on the disk.
    is_named: bool,
}

impl Appender {
    pub fn create(layout: &Layout, id: &str) -> io::Result<Self> {
        let path = layout.spool(id);
        let create = || File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = create().or_else(|_| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(layout.spools())?;
            create()
        })?;
        if let Err(error) = file.lock().and_then(|()| file.write_all_at(OPEN, 0)) {
            let _ = fs::remove_file(&path);
            return Err(error);
        }
        Ok(Self { file, path, length: OPEN.len() as u64, is_named: false })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// After an error, the next line goes where this one began.
    pub fn append(&mut self, link: &Link) -> io::Result<()> {
        let mut line = Vec::with_capacity(link.hash.len() + link.body.len() + 2);
        link.write_line(&mut line);
        if let Err(error) = self.file.write_all_at(&line, self.length) {
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += line.len() as u64;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        if !self.is_named {
            // Its folder, the record's and the state folder may all be new.
            for folder in self.path.ancestors().skip(1).take(3) {
                File::open(folder)?.sync_all()?;
            }
            self.is_named = true;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.write_all_at(DONE, 0)
    }
}

/// Reads the events of one run's spool, which its brain may still be writing.
pub struct Reader {
    file: File,
    offset: u64,
    previous: Vec<u8>,
    /// As of the last read: whether its brain still lives.
    pub is_live: bool,
    /// Whether its brain said that it wrote the last event.
    pub is_done: bool,
}

impl Reader {
    /// `None` if there is no such spool, or it is only being made.
    pub fn open(path: &Path, id: &str) -> Result<Option<Self>> {
        let failed = || format!("cannot read {}", escaped_path(path));
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.with_context(failed)?,
        };
        let mut header = Vec::new();
        (&file).take(OPEN.len() as u64).read_to_end(&mut header).with_context(failed)?;
        if header.len() < OPEN.len() {
            return Ok(None);
        }
        let is_live = is_locked(&file);
        // Again, since the brain may have rewritten it and left meanwhile.
        file.read_exact_at(&mut header, 0).with_context(failed)?;
        let is_done = header == DONE;
        let text = String::from_utf8_lossy(&header);
        match text.strip_prefix(MAGIC).and_then(|rest| rest.split(' ').nth(1)?.parse().ok()) {
            Some(version @ 2_u32..) => bail!(
                "{} has version {version}, and this hotcell knows {VERSION}\nUpgrade hotcell.",
                escaped_path(path)
            ),
            Some(VERSION) if is_done || is_live || header == OPEN => {}
            _ => bail!("{} has a damaged first line", escaped_path(path)),
        }
        let (offset, previous) = (OPEN.len() as u64, id.as_bytes().to_vec());
        Ok(Some(Self { file, offset, previous, is_live, is_done }))
    }

    /// The links that were added since the last call.
    pub fn read(&mut self) -> io::Result<Vec<Link>> {
        // First, so that nothing can follow what is read from a spool that is called dead.
        self.is_live = self.is_live && is_locked(&self.file);
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(self.offset))?;
        self.file.read_to_end(&mut bytes)?;
        let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
        let (lines, tail) = bytes.split_at(whole);
        let lines = lines.split_inclusive(|&byte| byte == b'\n');
        let mut links: Vec<_> =
            lines.map(|line| Link::from_line(&line[..line.len() - 1])).collect();
        self.offset += whole as u64;
        if let Some(last) = links.last() {
            self.previous.clone_from(&last.hash);
        }
        // A write that was cut short is no event. A whole event with a wrong newline is a damaged one.
        if let [line @ .., _] = tail
            && Link::from_line(line).follows(&self.previous)
        {
            links.push(Link::from_line(tail));
            self.offset += tail.len() as u64;
        }
        Ok(links)
    }
}

/// Where locks cannot be asked about, a run counts as live, so that its spool is never removed.
pub fn is_locked(file: &File) -> bool {
    file.try_lock_shared().and_then(|()| file.unlock().map_err(fs::TryLockError::Error)).is_err()
}

/// The runs that have a spool.
pub fn list(layout: &Layout) -> Result<Vec<String>> {
    let entries = match fs::read_dir(layout.spools()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => {
            other.with_context(|| format!("cannot list {}", escaped_path(&layout.spools())))?
        }
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| is_run_id(name)).collect())
}
