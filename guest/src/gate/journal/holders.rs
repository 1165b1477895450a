//! Finds in `/proc` which files this process and those beneath it can still write to.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use hotcell_protocol::message::Claim;
use rustix::fs::{self, AtFlags, StatxFlags};

use super::book::Open;
use crate::gate::find::{ABOUT, claim_on};
use crate::processes::{numbers_at, read_at};

/// Those of `files` that are open for writing, each with the path of such a descriptor, or that are
/// mapped for writing.
pub fn find(proc: &OwnedFd, files: &[Open]) -> HashMap<Claim, Option<String>> {
    let mut search = Search { proc, missing: HashMap::new(), found: HashMap::new() };
    for open in files {
        *search.missing.entry(open.file).or_default() |= open.may_be_mapped;
    }
    files.iter().flat_map(|open| &open.holder).for_each(|link| search.try_descriptor(link));
    // A descriptor can pass to a new process behind one walk.
    for _ in 0..2 {
        search.walk();
    }
    search.found
}

struct Search<'a> {
    proc: &'a OwnedFd,
    /// With whether each may be mapped.
    missing: HashMap<Claim, bool>,
    found: HashMap<Claim, Option<String>>,
}

impl Search<'_> {
    /// We come first, since a descriptor passes from us to work.
    fn walk(&mut self) {
        let ours = rustix::process::getpid().as_raw_pid();
        let mut processes = vec![ours];
        while let Some(process) = processes.pop().filter(|_| !self.missing.is_empty()) {
            let threads = self.numbers(&format!("{process}/task"));
            // The first thread may have ended before the others.
            let Some(living) = threads.last() else { continue };
            for number in self.numbers(&format!("{living}/fd")) {
                self.try_descriptor(&format!("{living}/fd/{number}"));
            }
            if process != ours && self.missing.values().any(|may_be_mapped| *may_be_mapped) {
                self.try_mappings(
                    &read_at(self.proc, &format!("{living}/maps")).unwrap_or_default(),
                );
            }
            let children =
                |thread| read_at(self.proc, &format!("{process}/task/{thread}/children"));
            // Only our first thread has children.
            let parents = if process == ours { &[ours][..] } else { &threads };
            let lists: Vec<String> = parents.iter().filter_map(children).collect();
            if process == ours && lists.is_empty() {
                // The kernel keeps no such lists. Landlock hides what other leases have open.
                processes.extend(self.numbers(".").into_iter().filter(|it| *it != ours));
            }
            let numbers = lists.iter().flat_map(|list| list.split_whitespace());
            processes.extend(numbers.filter_map(|number| number.parse::<i32>().ok()));
        }
    }

    fn numbers(&self, folder: &str) -> Vec<i32> {
        numbers_at(self.proc, folder).unwrap_or_default()
    }

    fn try_descriptor(&mut self, link: &str) {
        let Ok(about) = fs::statx(self.proc, link, AtFlags::STATX_DONT_SYNC, ABOUT) else { return };
        // The mode of the link tells how the file was opened.
        let writes = || {
            let link = fs::statx(self.proc, link, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MODE);
            link.is_ok_and(|link| link.stx_mode & 0o200 != 0)
        };
        let file = claim_on(&about);
        if self.missing.contains_key(&file) && writes() {
            self.missing.remove(&file);
            self.found.insert(file, Some(link.to_owned()));
        }
    }

    fn try_mappings(&mut self, maps: &str) {
        for inode in maps.lines().filter_map(shared_for_writing) {
            let mapped = self.missing.extract_if(|file, _| file.inode == inode);
            self.found.extend(mapped.map(|(file, _)| (file, None)));
        }
    }
}

/// The inode in a row of `maps`, if writes to that memory reach it.
fn shared_for_writing(row: &str) -> Option<u64> {
    let mut fields = row.split_whitespace();
    let [_, b'w', _, b's'] = fields.nth(1)?.as_bytes() else { return None };
    fields.nth(2)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::super::places::Place;
    use super::*;
    use crate::gate::find::examine;

    #[test]
    fn only_a_descriptor_for_writing_holds_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let (proc, guest) = (File::open("/proc").unwrap().into(), folder.path().join("a"));
        fs::mknodat(fs::CWD, &guest, fs::FileType::RegularFile, 0o600.into(), 0).unwrap();
        let reader = File::open(&guest).unwrap();
        let place = Place { path: b"a".into(), guest: guest.clone(), is_left_out: false };
        let files = [Open::new(place, claim_on(&examine(&reader).unwrap()), true)];
        assert_eq!(find(&proc, &files).len(), 0);
        let _writer = File::create(&guest).unwrap();
        assert!(find(&proc, &files)[&files[0].file].is_some());
    }

    #[test]
    fn only_a_shared_writable_mapping_holds_a_file() {
        let row =
            |access| shared_for_writing(&format!("7f00-7f10 {access} 00000000 08:01 42 /a b"));
        assert_eq!(["rw-s", "rw-p", "r--s"].map(row), [Some(42), None, None]);
    }
}
