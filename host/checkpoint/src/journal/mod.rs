//! The changes that are in no checkpoint yet, with their authors.
//!
//! Each gate writes `notes`. Whoever holds the store's lock takes them in, and keeps the `table`
//! that they make in the journal's file. So any brain or command can go on from there, whichever
//! was killed. When an author ends, or someone asks, `closing` makes a change of its rows.

pub mod closing;
pub mod notes;
mod seen;
mod table;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_fs::Stat;
use hotcell_places::write_private_file;
use hotcell_store::{Digest, Entry, JOURNAL};
use hotcell_text::escaped_path;
use serde::{Deserialize, Serialize};

pub use self::seen::{Look, Place, Seen};
pub use self::table::{Input, Pending, Row, Table};

/// A file that is smaller is never written anew to make it shorter.
const WORTH_SHORTENING: u64 = 1 << 20;

pub struct Journal {
    path: PathBuf,
    pub table: Table,
    /// How much was taken in of each file of notes, by its name.
    pub cursors: BTreeMap<String, u64>,
    /// The file, and how much of it the table has. While it is open, no other gets its inode.
    file: Option<(File, u64)>,
    /// How long the file's first line is.
    first_line: u64,
    unsaved: Vec<Input>,
    saved_cursors: BTreeMap<String, u64>,
}

/// One line of the file. The first has the whole table, and each other what came since.
#[derive(Default, Serialize, Deserialize)]
struct Line {
    cursors: BTreeMap<String, u64>,
    inputs: Vec<Input>,
    /// What `gc` must keep.
    objects: Vec<Digest>,
    table: Option<Table>,
}

impl Journal {
    pub fn of(store: &Path) -> Self {
        let (table, cursors, file, first_line, unsaved, saved_cursors) = Default::default();
        Self { path: store.join(JOURNAL), table, cursors, file, first_line, unsaved, saved_cursors }
    }

    pub fn take(&mut self, input: Input) {
        self.table.take(input.clone());
        self.unsaved.push(input);
    }

    /// Reads what others have added. The store's lock must be held.
    pub fn catch_up(&mut self) -> Result<()> {
        self.read().with_context(|| format!("cannot read {}", escaped_path(&self.path)))
    }

    fn read(&mut self) -> io::Result<()> {
        let present = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let identity = |file: &File| Stat::of(file).ok().map(|it| it.identity);
        if present.as_ref().map(identity) != self.file.as_ref().map(|(file, _)| identity(file)) {
            *self = Self::of(self.path.parent().unwrap_or(&self.path));
            self.file = present.map(|file| (file, 0));
        }
        let Some((file, offset)) = &mut self.file else { return Ok(()) };
        file.seek(SeekFrom::Start(*offset))?;
        let (mut lines, mut text) = (BufReader::new(&*file), Vec::new());
        while lines.read_until(b'\n', &mut text)? > 0 && text.ends_with(b"\n") {
            // A line that a power cut has damaged costs only what it had.
            if let Ok(Line { cursors, inputs, table, .. }) = serde_json::from_slice(&text) {
                if let Some(table) = table {
                    (self.table, self.first_line) = (table, text.len() as u64);
                }
                inputs.into_iter().for_each(|input| self.table.take(input));
                (self.saved_cursors, self.cursors) = (cursors.clone(), cursors);
            }
            *offset += std::mem::take(&mut text).len() as u64;
        }
        Ok(())
    }

    /// Writes what was taken since the last time. The store must have the objects that it names.
    pub fn save(&mut self) -> Result<()> {
        if !self.unsaved.is_empty() || self.cursors != self.saved_cursors {
            self.write().with_context(|| format!("cannot write {}", escaped_path(&self.path)))?;
            (self.unsaved, self.saved_cursors) = (Vec::new(), self.cursors.clone());
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        if self.table.len() == 0 && self.cursors.is_empty() {
            return Ok(self.file.take().map_or(Ok(()), |_| fs::remove_file(&self.path))?);
        }
        let (cursors, longest) = (self.cursors.clone(), 2 * self.first_line + WORTH_SHORTENING);
        if let Some((file, offset)) = self.file.as_mut().filter(|(_, length)| *length < longest) {
            let objects = self.unsaved.iter().filter_map(content_of).collect();
            let text =
                text_of(&Line { cursors, inputs: self.unsaved.clone(), objects, table: None })?;
            file.write_all_at(&text, *offset)?;
            *offset += text.len() as u64;
            return Ok(());
        }
        let objects = self.table.rows().flat_map(contents_of).collect();
        let table = Some(self.table.clone());
        let text = text_of(&Line { cursors, inputs: Vec::new(), objects, table })?;
        let mut options = File::options();
        options.read(true).write(true).mode(0o600);
        let file = if self.file.is_some() {
            write_private_file(&self.path, &text)?;
            options.open(&self.path)?
        } else {
            let file = options.create(true).open(&self.path)?;
            file.write_all_at(&text, 0).inspect_err(|_| _ = fs::remove_file(&self.path))?;
            file
        };
        (self.file, self.first_line) = (Some((file, text.len() as u64)), text.len() as u64);
        Ok(())
    }
}

fn text_of(line: &Line) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(line).map(|text| [&text[..], b"\n"].concat())
}

fn content_of(input: &Input) -> Option<Digest> {
    let (Input::Before { seen, .. } | Input::After { seen, .. }) = input else { return None };
    seen.entry()?.content()
}

fn contents_of(row: &Row) -> Vec<Digest> {
    let Row::Edit(Pending { before, after, .. }) = row else { return Vec::new() };
    let ends = [before.clone(), after.as_ref().and_then(Seen::entry)];
    ends.iter().flatten().filter_map(Entry::content).collect()
}
