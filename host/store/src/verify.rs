//! Checks every byte of a store: its packs, its checkpoints with their trees and changes, and its
//! modes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_text::escaped_path;

use super::dropped::{self, DROPPED};
use super::format::{CURRENT, FORMAT, PREVIOUS};
use super::index::{self, START, Span, Version};
use super::log::LogEntry;
use super::record::Form;
use super::repair::ASIDE;
use super::tree::Manifest;
use super::{
    Change, Digest, Entry, Id, JOURNAL, LOG, LONGEST_PATH, MOST_DEPTH, Objects, PACKS, Store,
    Totals, names_in, pack,
};
use crate::Finding;

/// One pass over a store.
#[derive(Default)]
pub(super) struct Check {
    pub findings: Vec<Finding>,
    /// The size of each object that matches its hash.
    sound: HashMap<Digest, u64>,
    /// The lists of chunks that match their own hash. Each joins `sound` if its chunks are there.
    lists: HashMap<Digest, u64>,
    /// The chunks of those that do not.
    broken: HashMap<Digest, Vec<Digest>>,
    dropped: BTreeSet<Digest>,
    has_current_pack: bool,
    pub damaged_packs: Vec<PathBuf>,
    /// Objects that a checkpoint needs in vain.
    pub lacking: BTreeSet<Digest>,
    /// None for a manifest beneath which something could not be read.
    totals: HashMap<Digest, Option<Totals>>,
    /// Files and folders that others could use, with the modes that they should have.
    pub open: Vec<(PathBuf, u32)>,
}

impl Store {
    /// Checks the whole store, and returns what is wrong. Given `refill`, it also repairs: `refill`
    /// must take a checkpoint, which stores whatever the workspace has and the store lacks.
    pub fn verify(&self, refill: Option<&dyn Fn() -> Result<()>>) -> Result<Vec<Finding>> {
        let first = self.check()?;
        let Some(refill) = refill.filter(|_| !first.findings.is_empty() && !self.bundled) else {
            return Ok(first.findings);
        };
        self.repair(first, refill)
    }

    pub(super) fn check(&self) -> Result<Check> {
        let mut check = Check::default();
        if !self.folder.exists() {
            return Ok(check);
        }
        // Held from before the log is listed, so that no collection comes between.
        let mut reader = self.read()?;
        let (log, pending) = (self.log()?, self.journal_objects());
        reader.objects.refresh()?;
        for name in names_in(&self.folder.join(PACKS))? {
            let (path, subject) = (self.folder.join(PACKS).join(&name), self.subject(PACKS));
            match pack::name_of(&name) {
                Some(name) => check.pack(&path, name)?,
                None if name.ends_with(ASIDE) => {}
                None => check.stray(format!("{subject}/{name}")),
            }
        }
        check.chunked(&reader.objects, self.bundled);
        // After the packs, because a writer changes this file before it adds one.
        let is_true =
            |text: Vec<u8>| text == CURRENT || (text == PREVIOUS && !check.has_current_pack);
        if !fs::read(self.folder.join(FORMAT)).map_or(log.is_empty(), is_true) {
            check.error(self.subject(FORMAT), "it is damaged or missing");
        }
        match dropped::read(&self.folder) {
            Ok(dropped) => check.dropped = dropped,
            Err(error) => check.error(self.subject(DROPPED), format!("{error:#}")),
        }
        let mut strays = names_in(&self.folder.join(LOG))?;
        strays.retain(|name| LogEntry::parse(name).is_none());
        strays.iter().for_each(|name| check.stray(format!("{}/{name}", self.subject(LOG))));
        for (place, logged) in log.iter().enumerate() {
            let previous = place.checked_sub(1).map(|place| &log[place]);
            check.checkpoint(self, &reader.objects, logged, previous);
        }
        match pending {
            Ok(pending) => pending.into_iter().for_each(|digest| {
                check.require(digest, || "a change that is in no checkpoint yet needs it".into());
            }),
            Err(error) => {
                check.findings.push(Finding::warning(self.subject(JOURNAL), format!("{error:#}")));
            }
        }
        if !self.bundled {
            check.modes(&self.folder)?;
        }
        Ok(check)
    }

    fn subject(&self, name: &str) -> String {
        match self.bundled {
            true => name.to_owned(),
            false => self.folder.join(name).to_string_lossy().into_owned(),
        }
    }
}

impl Check {
    fn error(&mut self, subject: String, problem: impl Into<String>) {
        self.findings.push(Finding::error(subject, problem));
    }

    fn stray(&mut self, subject: String) {
        self.findings.push(Finding::warning(subject, "hotcell wrote no file of this name"));
    }

    fn pack(&mut self, path: &Path, name: Digest) -> Result<()> {
        let unreadable = || format!("cannot read {}", escaped_path(path));
        let file = File::open(path).with_context(unreadable)?;
        let mut problems = Vec::new();
        let index = index::read_index(&file, name).with_context(unreadable)?;
        let version = index.as_ref().map(|(version, _)| *version);
        let versions = version.map_or(vec![Version::One, Version::Two], |version| vec![version]);
        let heading = index::read(&file, Span { offset: 0, size: START }).unwrap_or_default();
        if !versions.iter().any(|version| heading == version.heading()) {
            problems.push("its heading is damaged".to_owned());
        }
        if index.is_none() {
            problems.push("its index is damaged".to_owned());
        }
        self.has_current_pack |= version == Some(Version::Two);
        for row in index.into_iter().flat_map(|(_, rows)| rows) {
            if !row.is_sound(&file) {
                problems.push(format!("its object {:.12} does not match its hash", row.digest));
            } else if row.form == Form::Chunks {
                self.lists.insert(row.digest, row.size);
            } else {
                self.sound.insert(row.digest, row.size);
            }
        }
        if !problems.is_empty() {
            self.damaged_packs.push(path.to_owned());
        }
        problems.into_iter().for_each(|problem| self.error(format!("pack {name:.12}"), problem));
        Ok(())
    }

    /// Each chunk and each list has matched its hash, which finds any damage. Only the hash of the
    /// whole finds a list that was written wrong, so it is taken of what comes `from_elsewhere`.
    fn chunked(&mut self, objects: &Objects, from_elsewhere: bool) {
        for (digest, size) in std::mem::take(&mut self.lists) {
            let chunks = objects.chunks(digest).unwrap_or_default();
            let add = |sum: u64, chunk| sum.checked_add(*self.sound.get(chunk)?);
            if chunks.iter().try_fold(0, add) != Some(size) {
                self.broken.insert(digest, chunks);
            } else if !from_elsewhere || objects.copy(digest, io::sink()).is_ok() {
                self.sound.insert(digest, size);
            }
        }
    }

    fn checkpoint(
        &mut self,
        store: &Store,
        objects: &Objects,
        logged: &LogEntry,
        previous: Option<&LogEntry>,
    ) {
        let subject = format!("checkpoint {}", logged.id);
        let checkpoint = match store.parse(logged) {
            Ok(checkpoint) => checkpoint,
            Err(error) => return self.error(subject, format!("{error:#}")),
        };
        // A bundle has only some, and a collection takes the oldest.
        if let Some(previous) = previous.filter(|it| !store.bundled || logged.id - it.id <= 1)
            && checkpoint.parent != Some(previous.digest)
        {
            let problem = "the chain is broken: the checkpoint before it is missing or is another";
            self.error(subject.clone(), problem);
        }
        let top = |tree| self.folder(objects, logged.id, tree, Path::new(""), false);
        let totals = checkpoint.tree.and_then(top);
        if totals.is_some_and(|totals| totals != checkpoint.totals()) {
            self.error(subject, "its counts are not those of its tree");
        }
        if let Some(change) = checkpoint.change {
            self.change(objects, logged.id, change);
        }
    }

    fn change(&mut self, objects: &Objects, id: Id, digest: Digest) {
        if self.require(digest, || format!("it is the change of checkpoint {id}")).is_none() {
            return;
        }
        match Change::read(objects, digest) {
            Ok(change) => {
                for edit in change.edits() {
                    for file in edit.held().filter(|end| end.content().is_some()) {
                        self.entry(objects, id, file, &edit.path);
                    }
                }
            }
            Err(error) => self.error(format!("object {digest:.12}"), format!("{error:#}")),
        }
    }

    fn folder(
        &mut self,
        objects: &Objects,
        id: Id,
        manifest: Digest,
        path: &Path,
        is_part: bool,
    ) -> Option<Totals> {
        if let Some(totals) = self.totals.get(&manifest) {
            return *totals;
        }
        self.size_of(id, manifest, path)?;
        let subject = format!("object {manifest:.12}");
        let is_near = path.iter().count() <= MOST_DEPTH && path.as_os_str().len() <= LONGEST_PATH;
        let each: Vec<_> = match Manifest::read(objects, manifest) {
            Ok(Manifest::Parts(parts)) if !is_part => {
                parts.iter().map(|part| self.folder(objects, id, *part, path, true)).collect()
            }
            Ok(Manifest::Entries(entries)) if is_near => entries
                .iter()
                .map(|(name, it)| self.entry(objects, id, it, &path.join(name)))
                .collect(),
            other => {
                let why = other.err().map_or("it lies too deep".to_owned(), |it| format!("{it:#}"));
                self.error(subject, why);
                vec![None]
            }
        };
        let totals = each.into_iter().sum();
        self.totals.insert(manifest, totals);
        totals
    }

    fn entry(&mut self, objects: &Objects, id: Id, entry: &Entry, path: &Path) -> Option<Totals> {
        let agrees = match entry {
            Entry::File { content, .. } if self.dropped.contains(content) => true,
            Entry::File { size, content, .. } => {
                self.size_of(id, *content, path).is_none_or(|found| found == *size)
            }
            Entry::Folder { sealed, .. } => {
                self.folder(objects, id, sealed.manifest, path, false)? == sealed.totals
            }
            Entry::Symlink { .. } | Entry::LeftOut(_) => true,
        };
        if !agrees {
            let problem = format!("it gives a wrong size or count for {}", path.display());
            self.error(format!("checkpoint {id}"), problem);
        }
        Some(entry.totals())
    }

    fn size_of(&mut self, id: Id, digest: Digest, path: &Path) -> Option<u64> {
        let what = || Path::new(".").join(path);
        self.require(digest, || format!("checkpoint {id} needs it for {}", what().display()))
    }

    /// Returns the object's size, or else reports that it is lost, and why that matters.
    fn require(&mut self, digest: Digest, why: impl FnOnce() -> String) -> Option<u64> {
        let size = self.sound.get(&digest).copied();
        if size.is_none() && self.lacking.insert(digest) {
            // Another version of the file may have the chunks that this one lacks.
            let chunks = self.broken.remove(&digest).into_iter().flatten();
            self.lacking.extend(chunks.filter(|chunk| !self.sound.contains_key(chunk)));
            self.error(format!("object {digest:.12}"), format!("it is lost, and {}", why()));
        }
        size
    }

    fn modes(&mut self, path: &Path) -> Result<()> {
        // A writer may have renamed what it staged.
        let Ok(about) = fs::symlink_metadata(path) else { return Ok(()) };
        let subject = path.to_string_lossy().into_owned();
        if about.is_symlink() {
            self.findings.push(Finding::warning(subject, "it is a symlink"));
        } else if about.uid() != rustix::process::geteuid().as_raw() {
            self.error(subject, "it belongs to another user");
        } else if about.mode() & 0o077 != 0 {
            let mode = about.mode() & 0o777;
            self.error(subject, format!("its mode is {mode:03o}, which lets others in"));
            self.open.push((path.to_owned(), if about.is_dir() { 0o700 } else { 0o600 }));
        }
        if about.is_dir() {
            names_in(path)?.iter().try_for_each(|name| self.modes(&path.join(name)))?;
        }
        Ok(())
    }
}
