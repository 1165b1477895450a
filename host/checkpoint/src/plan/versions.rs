//! What one path is to hold once an edit is taken back, given what it holds now.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use hotcell_git::undo::{Part, indexes_agree, part_of, stash_of_log, take_back};
use hotcell_store::{Digest, Edit, Entry};

use crate::looker::Looker;

/// No larger file is merged, but for git's index.
const LARGEST_MERGED: u64 = 16 << 20;

pub enum Wanted {
    /// What is there stays.
    Nothing,
    /// What was there before the edit.
    Former,
    /// This, which keeps what others have changed since.
    Merged(Option<Entry>),
    Conflict,
}

/// The results of merges, which are in the looker's pack and cannot be read from there yet.
#[derive(Default)]
pub struct Merges(HashMap<Digest, Vec<u8>>);

/// Each `git gc` writes these anew.
fn is_list_of_objects(path: &Path) -> bool {
    path.ancestors().any(|it| it.ends_with("objects/info")) || path.ends_with("multi-pack-index")
}

impl Merges {
    pub fn wanted(
        &mut self,
        edit: &Edit,
        now: &Option<Entry>,
        looker: &mut Looker,
    ) -> Result<Wanted> {
        let Edit { before, after, path, .. } = edit;
        let is_like = |end: &Option<Entry>| Entry::alike(now.as_ref(), end.as_ref());
        let is_folder = |end: &Option<Entry>| end.as_ref().is_some_and(Entry::is_folder);
        let part = part_of(path).map(|(_, part)| part);
        Ok(match part {
            _ if is_like(before) => Wanted::Nothing,
            _ if is_like(after) => Wanted::Former,
            // It is a database, whose log the change has written.
            _ if before == after => Wanted::Conflict,
            // Of a folder only the mode can differ, and the later one holds.
            _ if is_folder(now) && is_folder(before) => Wanted::Nothing,
            _ if is_folder(now) && is_folder(after) => Wanted::Former,
            Some(Part::Object) if now.is_none() => Wanted::Former,
            Some(Part::Object) if before.is_none() || is_list_of_objects(path) => Wanted::Nothing,
            Some(Part::Scratch) => Wanted::Nothing,
            Some(Part::Log) if now.is_none() && stash_of_log(path).is_none() => Wanted::Nothing,
            Some(Part::Index) if self.is_same_index(now, after, looker) => Wanted::Former,
            _ => match self.merged(part, [before, after, now], looker)? {
                Some(merged) => Wanted::Merged(merged),
                None => Wanted::Conflict,
            },
        })
    }

    fn is_same_index(&self, a: &Option<Entry>, b: &Option<Entry>, looker: &Looker) -> bool {
        let [a, b] = [a, b].map(|end| self.bytes(end.as_ref()?.content()?, looker));
        a.zip(b).is_some_and(|(a, b)| indexes_agree(&a, &b))
    }

    fn merged(
        &mut self,
        part: Option<Part>,
        ends: [&Option<Entry>; 3],
        looker: &mut Looker,
    ) -> Result<Option<Option<Entry>>> {
        // A log that is missing has no lines, and an index that was missing had no entries.
        let is_first_index = part == Some(Part::Index) && ends[1..].iter().all(|it| it.is_some());
        let empty =
            (part == Some(Part::Log) || is_first_index).then(|| (0o644, 0, Digest::of(b"")));
        let files = ends.map(|end| match *end {
            Some(Entry::File { mode, size, content }) => Some((mode, size, content)),
            None => empty,
            _ => None,
        });
        let [Some(before), Some(after), Some(now)] = files else { return Ok(None) };
        let changed_bits = if empty.is_some() { 0 } else { before.0 ^ after.0 };
        let mode = now.0 & !changed_bits | before.0 & changed_bits;
        let with = |(_, size, content)| Ok(Some(Some(Entry::File { mode, size, content })));
        if before.2 == after.2 {
            return with(now);
        } else if now.2 == after.2 || now.2 == before.2 {
            return if ends[0].is_some() { with(before) } else { Ok(Some(None)) };
        }
        let text = |(_, size, content)| match size {
            0 => Some(Vec::new()),
            _ if size > LARGEST_MERGED && part != Some(Part::Index) => None,
            _ => self.bytes(content, looker),
        };
        let merged = || take_back(part, &text(before)?, &text(after)?, &text(now)?);
        let Some(merged) = merged() else { return Ok(None) };
        Ok(Some(Some(self.keep(merged, mode, looker)?)))
    }

    /// Stores a version that the undo has put together.
    pub fn keep(&mut self, bytes: Vec<u8>, mode: u32, looker: &mut Looker) -> Result<Entry> {
        let (size, content) = (bytes.len() as u64, looker.keep(&bytes)?);
        self.0.insert(content, bytes);
        Ok(Entry::File { mode, size, content })
    }

    pub fn bytes(&self, content: Digest, looker: &Looker) -> Option<Vec<u8>> {
        self.0.get(&content).cloned().or_else(|| looker.bytes(content))
    }
}
