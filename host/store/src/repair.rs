//! Mends a store from what is sound in its damaged packs, from the workspace and from other stores.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_places::write_private_file;
use hotcell_text::escaped_path;

use super::dropped::{self, DROPPED};
use super::format::{CURRENT, FORMAT};
use super::verify::Check;
use super::{Digest, Finding, READERS, Store, Writer, stores_beside};

/// Ends the name of a damaged pack that a repair could not make good.
pub(super) const ASIDE: &str = ".damaged";

impl Store {
    /// Mends what the check `first` found. Returns what was mended, and then what remains.
    pub(super) fn repair(
        &self,
        first: Check,
        refill: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Finding>> {
        let aside = self.salvage(&first)?;
        let (mut last, mut trouble) = (self.check()?, None);
        if !last.lacking.is_empty() {
            let unread =
                |error| Finding::warning("workspace", format!("it cannot be read: {error:#}"));
            trouble = refill().err().map(unread);
            last = self.check()?;
        }
        // A manifest that is found may name more that is lacking.
        while self.borrow(&last.lacking)? {
            last = self.check()?;
        }
        if last.lacking.is_empty() {
            aside.iter().try_for_each(fs::remove_file)?;
        }
        let subjects = |findings: &[Finding]| -> HashSet<_> {
            findings.iter().map(|finding| finding.subject.clone()).collect()
        };
        let remaining = subjects(&last.findings);
        let mended = first.findings.into_iter().filter(|it| !remaining.contains(&it.subject));
        Ok(mended.map(|it| it.mended(true)).chain(last.findings).chain(trouble).collect())
    }

    /// Copies what is sound in each damaged pack, and sets the pack aside. Returns where.
    fn salvage(&self, check: &Check) -> Result<Vec<PathBuf>> {
        for (path, mode) in &check.open {
            fs::set_permissions(path, fs::Permissions::from_mode(*mode))
                .with_context(|| format!("cannot set the mode of {}", escaped_path(path)))?;
        }
        let _readers = self.take_lock(READERS, File::try_lock)?;
        let mut writer = Writer::new(self.clone());
        let lock = writer.lock()?;
        write_private_file(&self.folder.join(FORMAT), CURRENT)?;
        if dropped::read(&self.folder).is_err() {
            // What it listed now counts as lost.
            fs::remove_file(self.folder.join(DROPPED))?;
        }
        let mut aside = Vec::new();
        for path in &check.damaged_packs {
            let Ok(file) = File::open(path) else { continue };
            let mut pack = writer.pack();
            pack.salvage(&file)?;
            // A second name first: the copy may take this one, and no moment is without the objects.
            let second = path.with_extension(&ASIDE[1..]);
            let _ = fs::remove_file(&second);
            let _ = fs::hard_link(path, &second).map(|()| aside.push(second));
            writer.announce(&lock)?;
            let copy = writer.add(&lock, pack, true)?.map(|name| writer.objects().path(name));
            if copy.as_ref() != Some(path) {
                fs::remove_file(path)?;
            }
        }
        Ok(aside)
    }

    /// Copies objects from the stores of other workspaces. False if they have none of them.
    fn borrow(&self, lacking: &BTreeSet<Digest>) -> Result<bool> {
        if lacking.is_empty() {
            return Ok(false);
        }
        let others = stores_beside(&self.folder).into_iter().filter(|other| *other != self.folder);
        let others: Vec<_> = others.filter_map(|other| Self::at(other).ok()?.read().ok()).collect();
        let mut writer = Writer::new(self.clone());
        let lock = writer.lock()?;
        let mut pack = writer.pack();
        let objects = writer.objects();
        for &digest in lacking.iter().filter(|digest| !objects.has(digest)) {
            let mut holders = others.iter().filter(|other| other.objects.lists(&digest));
            // A copy that is damaged there too leaves the object lacking, which the check reports.
            holders
                .any(|it| pack.copy_object(&it.objects, digest, &|it| objects.lists(it)).is_ok());
        }
        Ok(writer.add(&lock, pack, true)?.is_some())
    }
}
