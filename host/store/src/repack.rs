//! Rewrites packs: to join small ones, to leave out what nothing needs, and to bring those of
//! version 1 to version 2. A pack is removed only when its successor is on disk.

use std::collections::HashSet;
use std::fs::{self, File};

use anyhow::{Context, Result};
use hotcell_places::write_private_file;

use super::index::{self, Row, Version};
use super::lookup::Pack;
use super::{Digest, JOINED, PackWriter, Writer};

const SMALL_PACK: u64 = 4 << 20;
/// Old packs are removed whenever a new one has this size, so that little free space is needed.
const FULL_PACK: u64 = 256 << 20;

/// A pack, and the rows to copy from it.
type Chosen = (Digest, Vec<Row>);

pub fn is_small(pack: &Pack) -> bool {
    pack.layout.start < SMALL_PACK
}

impl Writer {
    /// Joins the small packs, and keeps every object.
    pub(super) fn join_small(&mut self, lock: &File) -> Result<()> {
        let mut chosen = Vec::new();
        for pack in self.objects().packs().iter().filter(|pack| is_small(pack)) {
            let index = index::read_index(&File::open(&pack.path)?, pack.name)?;
            chosen.extend(index.map(|(_, rows)| (pack.name, rows)));
        }
        let joined = self.join(lock, chosen, None);
        self.catch_up()?;
        joined
    }

    /// Joins the packs that are small, of version 1, or have objects that are not `needed`.
    pub(super) fn repack(&mut self, lock: &File, needed: &HashSet<Digest>) -> Result<()> {
        self.announce(lock)?;
        let mut chosen = Vec::new();
        for pack in self.objects().packs() {
            let index = index::read_index(&File::open(&pack.path)?, pack.name)?;
            let Some((version, mut rows)) = index else { continue };
            rows.retain(|row| needed.contains(&row.digest));
            let has_waste = (rows.len() as u64) < pack.layout.count;
            if rows.is_empty() {
                // At once, which makes room on a full disk.
                fs::remove_file(&pack.path)?;
            } else if is_small(pack) || has_waste || version == Version::One {
                chosen.push((pack.name, rows));
            }
        }
        let joined = self.join(lock, chosen, Some(needed));
        self.catch_up()?;
        joined
    }

    fn join(
        &mut self,
        lock: &File,
        chosen: Vec<Chosen>,
        needed: Option<&HashSet<Digest>>,
    ) -> Result<()> {
        let (mut pack, mut copied, mut written) =
            (self.pack(), Vec::new(), HashSet::<Digest>::new());
        for (name, rows) in chosen {
            let objects = self.objects();
            // A chunk of an old object may rely on a copy only if that is sound and will stay.
            let is_stored = |chunk: &Digest| {
                written.contains(chunk)
                    || (needed.is_none_or(|needed| needed.contains(chunk))
                        && objects.find(*chunk).is_ok_and(|(file, row)| row.is_sound(&file)))
            };
            let (file, mut is_sound) = (File::open(objects.path(name))?, true);
            for row in rows {
                is_sound &=
                    pack.copy_row(&file, &row, &is_stored).with_context(|| self.unwritable())?;
            }
            // A damaged pack stays for `verify` to find.
            copied.extend(is_sound.then_some(name));
            if pack.end() >= FULL_PACK {
                written.extend(pack.digests());
                let full = std::mem::replace(&mut pack, self.pack());
                self.replace(lock, &std::mem::take(&mut copied), full, false)?;
            }
        }
        self.replace(lock, &copied, pack, needed.is_none())
    }

    /// With `keeps_all`, other writers are told that no object has gone, which spares them a scan.
    fn replace(
        &mut self,
        lock: &File,
        old: &[Digest],
        pack: PackWriter,
        keeps_all: bool,
    ) -> Result<()> {
        let Some(new) = self.add(lock, pack, true)? else { return Ok(()) };
        if keeps_all {
            let names: Vec<_> = [new].iter().chain(old).flat_map(|name| name.0).collect();
            let _ = write_private_file(&self.store().folder.join(JOINED), &names);
        }
        let mut replaced = old.iter().filter(|name| **name != new);
        Ok(replaced.try_for_each(|name| fs::remove_file(self.objects().path(*name)))?)
    }
}
