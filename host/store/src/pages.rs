//! Goes through the log in order, with memory that does not grow with the log.
//!
//! A folder lists its names in no order. So each page lists the whole folder, and keeps only the
//! names that come next.

use std::collections::BTreeSet;

use anyhow::Result;

use super::log::LogEntry;
use super::{Id, LOG, Store, each_name};

/// How many entries are in memory at once. They take about 1 MiB.
const PAGE: usize = if cfg!(test) { 3 } else { 16_384 };

#[derive(Clone, Copy)]
pub enum Direction {
    OldestFirst,
    NewestFirst,
}

/// The entries of a store's log, from the checkpoint `first` on.
pub(super) struct Pages<'a> {
    store: &'a Store,
    first: Id,
    direction: Direction,
    page: BTreeSet<LogEntry>,
    /// Whether entries were left for a later page.
    has_more: bool,
    handed_out: Option<LogEntry>,
}

impl<'a> Pages<'a> {
    pub fn open(store: &'a Store, first: Id, direction: Direction) -> Result<Self> {
        let page = BTreeSet::new();
        let mut pages = Self { store, first, direction, page, has_more: false, handed_out: None };
        pages.read_page().map(|()| pages)
    }

    fn read_page(&mut self) -> Result<()> {
        let is_to_come = |entry: &LogEntry| match (self.handed_out, self.direction) {
            _ if entry.id < self.first => false,
            (None, _) => true,
            (Some(last), Direction::OldestFirst) => *entry > last,
            (Some(last), Direction::NewestFirst) => *entry < last,
        };
        let (mut page, mut has_more) = (BTreeSet::new(), false);
        each_name(&self.store.folder.join(LOG), |name| {
            page.extend(LogEntry::parse(name).filter(is_to_come));
            if page.len() > PAGE {
                has_more = true;
                match self.direction {
                    Direction::OldestFirst => page.pop_last(),
                    Direction::NewestFirst => page.pop_first(),
                };
            }
        })?;
        (self.page, self.has_more) = (page, has_more);
        Ok(())
    }
}

impl Iterator for Pages<'_> {
    type Item = Result<LogEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.is_empty()
            && std::mem::take(&mut self.has_more)
            && let Err(error) = self.read_page()
        {
            return Some(Err(error));
        }
        self.handed_out = match self.direction {
            Direction::OldestFirst => self.page.pop_first(),
            Direction::NewestFirst => self.page.pop_last(),
        };
        self.handed_out.map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Digest;

    #[test]
    fn each_entry_comes_once_and_in_order_however_many_pages_there_are() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::at(scratch.path().to_owned()).unwrap();
        fs::create_dir(scratch.path().join(LOG)).unwrap();
        for count in 1..=3 * PAGE as Id + 1 {
            let entry = LogEntry { id: count, digest: Digest::of(b"") };
            fs::write(store.path_of(&entry), "").unwrap();
            let ids = |first, direction| -> Vec<_> {
                let pages = Pages::open(&store, first, direction).unwrap();
                assert!(pages.page.len() <= PAGE);
                pages.map(|entry| entry.unwrap().id).collect()
            };
            assert_eq!(ids(0, Direction::OldestFirst), Vec::from_iter(1..=count));
            assert_eq!(ids(2, Direction::NewestFirst), Vec::from_iter((2..=count).rev()));
        }
    }
}
