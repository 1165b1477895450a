//! Questions about stored trees. The cost of each follows its answer, not the trees' size.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use super::tree::Manifest;
use super::{Digest, Entry, MOST_DEPTH, Objects, Why, part_of};

/// One path at the two ends of a change. Nothing is said of what lies beneath one that is left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    /// The path, from the top of the workspace.
    pub path: PathBuf,
    /// What the earlier tree has there, if anything.
    pub before: Option<Entry>,
    /// What the later tree has there, if anything.
    pub after: Option<Entry>,
}

impl Difference {
    /// Returns the one or two entries that exist, the earlier first.
    pub fn ends(&self) -> impl Iterator<Item = &Entry> {
        self.before.iter().chain(&self.after)
    }

    /// Says whether the checkpoints hold the path at one end at least.
    pub fn is_kept(&self) -> bool {
        self.ends().any(|entry| entry.left_out().is_none())
    }

    /// Says why the path is left out, if it is at either end.
    pub fn left_out(&self) -> Option<Why> {
        self.ends().find_map(Entry::left_out)
    }

    /// Says whether the path is a folder at every end where it exists.
    pub fn is_of_folders(&self) -> bool {
        self.ends().all(Entry::is_folder)
    }

    /// Returns `added`, `deleted` or `modified`, as results word it.
    pub fn name(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }
}

/// Reads stored trees, and keeps each manifest that it has read for the next question.
pub struct Trees<'a> {
    objects: &'a Objects,
    read: RefCell<HashMap<Digest, Rc<Manifest>>>,
}

impl<'a> Trees<'a> {
    /// Returns one that has read nothing yet.
    pub fn of(objects: &'a Objects) -> Self {
        Self { objects, read: RefCell::default() }
    }

    /// Returns the objects that it reads from.
    pub fn objects(&self) -> &'a Objects {
        self.objects
    }

    /// Lists what differs between two trees. It is sorted by path, so a folder comes before what is
    /// in it.
    pub fn differences(&self, before: Digest, after: Digest) -> Result<Vec<Difference>> {
        let mut found = Vec::new();
        self.compare(Some(before), Some(after), Path::new(""), &mut found)?;
        found.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// Returns what `tree` has at `path`. What lies beneath something that is left out is left out
    /// too.
    pub fn entry(&self, tree: Digest, path: &Path) -> Result<Option<Entry>> {
        let (mut folder, mut found) = (Some(tree), None);
        for name in path {
            let Some(manifest) = folder else { return Ok(None) };
            found = self.child(manifest, name)?;
            if let Some(Entry::LeftOut(_)) = found {
                break;
            }
            folder = manifest_of(found.as_ref());
        }
        Ok(found)
    }

    /// Lists each path that `tree` leaves out, with the reason.
    pub fn left_out(&self, tree: Digest) -> Result<Vec<(PathBuf, Why)>> {
        let (mut found, mut folders) = (Vec::new(), vec![(PathBuf::new(), tree)]);
        while let Some((path, manifest)) = folders.pop() {
            for (name, entry) in self.entries(Some(manifest))? {
                match entry {
                    Entry::LeftOut(why) => found.push((path.join(name), why)),
                    Entry::Folder { sealed, .. } if sealed.totals.left_out > 0 => {
                        folders.push((path.join(name), sealed.manifest));
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    fn compare(
        &self,
        before: Option<Digest>,
        after: Option<Digest>,
        folder: &Path,
        found: &mut Vec<Difference>,
    ) -> Result<()> {
        if before == after {
            return Ok(());
        }
        ensure!(folder.iter().count() <= MOST_DEPTH, "a stored tree is too deep");
        if let (Some(before), Some(after)) = (before, after)
            && let (Manifest::Parts(before), Manifest::Parts(after)) =
                (&*self.manifest(before)?, &*self.manifest(after)?)
        {
            for (before, after) in before.iter().zip(after).filter(|(a, b)| a != b) {
                self.compare_entries(&self.part(*before)?, &self.part(*after)?, folder, found)?;
            }
            return Ok(());
        }
        self.compare_entries(&self.entries(before)?, &self.entries(after)?, folder, found)
    }

    fn compare_entries(
        &self,
        before: &[(OsString, Entry)],
        after: &[(OsString, Entry)],
        folder: &Path,
        found: &mut Vec<Difference>,
    ) -> Result<()> {
        let names: BTreeSet<_> = before.iter().chain(after).map(|(name, _)| name).collect();
        for name in names {
            let (before, after) = (named(before, name), named(after, name));
            if before == after {
                continue;
            }
            let path = folder.join(name);
            let difference = Difference { path, before: before.cloned(), after: after.cloned() };
            if difference.left_out().is_none() {
                self.compare(manifest_of(before), manifest_of(after), &difference.path, found)?;
            }
            if !Entry::alike(before, after) {
                found.push(difference);
            }
        }
        Ok(())
    }

    fn child(&self, folder: Digest, name: &OsStr) -> Result<Option<Entry>> {
        let manifest = match &*self.manifest(folder)? {
            Manifest::Parts(parts) => parts[usize::from(part_of(name))],
            Manifest::Entries(_) => folder,
        };
        let Manifest::Entries(entries) = &*self.manifest(manifest)? else { bail!(SPLIT_AGAIN) };
        Ok(named(entries, name).cloned())
    }

    /// Sorted by name.
    fn entries(&self, folder: Option<Digest>) -> Result<Vec<(OsString, Entry)>> {
        let Some(folder) = folder else { return Ok(Vec::new()) };
        let Manifest::Parts(parts) = &*self.manifest(folder)? else { return self.part(folder) };
        let mut all = Vec::new();
        for part in parts {
            all.extend(self.part(*part)?);
        }
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }

    fn part(&self, part: Digest) -> Result<Vec<(OsString, Entry)>> {
        let Manifest::Entries(entries) = &*self.manifest(part)? else { bail!(SPLIT_AGAIN) };
        Ok(entries.clone())
    }

    fn manifest(&self, digest: Digest) -> Result<Rc<Manifest>> {
        if let Some(manifest) = self.read.borrow().get(&digest) {
            return Ok(Rc::clone(manifest));
        }
        let manifest = Rc::new(Manifest::read(self.objects, digest)?);
        self.read.borrow_mut().insert(digest, Rc::clone(&manifest));
        Ok(manifest)
    }
}

const SPLIT_AGAIN: &str = "a part of a stored folder has parts of its own";

fn named<'a>(entries: &'a [(OsString, Entry)], name: &OsStr) -> Option<&'a Entry> {
    let place = entries.binary_search_by(|(other, _)| other.as_os_str().cmp(name)).ok()?;
    Some(&entries[place].1)
}

fn manifest_of(entry: Option<&Entry>) -> Option<Digest> {
    if let Some(Entry::Folder { sealed, .. }) = entry { Some(sealed.manifest) } else { None }
}
