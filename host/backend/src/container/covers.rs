//! Shields as the engine's mounts. They are fixed once the container runs, so
//! this also tells when they no longer fit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use hotcell_protocol::message::{Cover, HANDS_FOLDER, Reach, Shields};
use hotcell_text::escaped_path;

use super::binds::Binds;
use super::scratch::Scratch;

/// The file that a cover sits on. Inode numbers come back quickly, so its birth counts too.
type Identity = (u64, Option<SystemTime>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Covered {
    mask: Option<Cover>,

    identity: Option<Identity>,
}

pub struct Covers {
    /// The trees that the covers lie in.
    trees: Binds,
    launched: BTreeMap<PathBuf, Covered>,
    /// What the guard has asked for since, where that differs.
    wanted: BTreeMap<PathBuf, Covered>,
    /// The mount points that were made in a closed folder of the scratch folder.
    pub points: Vec<PathBuf>,
}

impl Covers {
    /// Adds the mounts for `shields` to `binds`.
    pub fn raise(shields: &Shields, binds: &mut Binds, scratch: &Scratch) -> Result<Self> {
        let (launched, wanted, points) = Default::default();
        let mut covers = Self { trees: binds.clone(), launched, wanted, points };
        covers.note(shields);
        covers.launched = std::mem::take(&mut covers.wanted);
        // The engine's mounts are not `nodev`, so /dev/null would read as an empty file.
        let (file_mask, folder_mask) = (scratch.file("mask", b"", 0)?, scratch.folder("void", 0)?);
        let mut pinned = BTreeSet::new();
        for (number, (path, covered)) in covers.launched.iter().enumerate() {
            let (Some(host), Some((_, reach))) = (covers.trees.host_of(path), binds.around(path))
            else {
                continue;
            };
            let Ok(about) = fs::symlink_metadata(&host) else { continue };
            if reach == Reach::Hidden {
                continue;
            }
            // An engine would follow it. The gate holds it in place, or the harvest does.
            if about.is_symlink() {
                continue;
            }
            match &covered.mask {
                Some(_) if about.is_dir() => binds.add(&folder_mask, path, Reach::Hidden),
                Some(Cover::StandIn { content, executable }) => {
                    let mode = if *executable { 0o755 } else { 0o644 };
                    let file = scratch.file(format!("stand-in-{number}"), content, mode)?;
                    binds.add(&file, path, Reach::ReadOnly);
                }
                &Some(Cover::Decoy { size, mtime, executable }) => {
                    binds.add(
                        &decoy(scratch, number, size, mtime, executable)?,
                        path,
                        Reach::Hidden,
                    );
                }
                Some(Cover::Notice(it)) => {
                    let name = scratch.file(format!("notice-{number}"), b"", 0o600)?;
                    let file = File::options().write(true).open(&name)?;
                    hotcell_fs::make_readable_decoy(
                        &file,
                        &it.bytes(),
                        it.size(),
                        it.mtime,
                        it.executable,
                    )?;
                    binds.add(&name, path, Reach::ReadOnly);
                }
                Some(_) => binds.add(&file_mask, path, Reach::Hidden),
                None if reach != Reach::Writable => {}

                None => drop(pinned.insert(path.as_path())),
            }
            pinned.extend(path.ancestors().skip(1));
        }
        covers.points = covers.pin(&pinned, binds, scratch)?;
        Ok(covers)
    }

    /// Why the mounts no longer do, if they do not. Gates cover all but a socket, and cannot take a
    /// mask off, which may wait until the cell `is_idle`.
    pub fn outdated(&self, is_idle: bool) -> Option<String> {
        let is_due = |(path, wanted): &(&PathBuf, &Covered)| {
            let launched = self.launched.get(*path).filter(|old| old.identity == wanted.identity);
            match (launched.and_then(|old| old.mask.as_ref()), &wanted.mask) {
                (Some(_), None) => is_idle,
                _ => {
                    let about =
                        self.trees.host_of(path).and_then(|host| fs::symlink_metadata(host).ok());
                    about.is_some_and(|about| about.file_type().is_socket())
                }
            }
        };
        let (path, _) = self.wanted.iter().find(is_due)?;
        Some(format!(
            "a container's mounts cannot change, and the cover on {} must",
            escaped_path(path)
        ))
    }

    /// Takes what the guard asks for now.
    pub fn take(&mut self, shields: &Shields) {
        self.note(shields);
        self.wanted.retain(|path, wanted| {
            self.launched.get(path).cloned().unwrap_or_default().differs_from(wanted)
        });
    }

    fn note(&mut self, shields: &Shields) {
        let lifts = shields.lift.iter().map(|path| (path.as_path(), None));
        for (path, cover) in lifts
            .chain(shields.raise.iter().map(|shield| (shield.path.as_path(), Some(&shield.cover))))
        {
            let before = self.launched.get(path).cloned().unwrap_or_default();
            let covered = self.wanted.entry(path.to_owned()).or_insert(before);
            match cover {
                None => covered.mask = None,
                Some(Cover::Pin | Cover::Draft(_)) => {}
                Some(mask) => covered.mask = Some(mask.clone()),
            }
            let about = self.trees.host_of(path).and_then(|host| fs::symlink_metadata(host).ok());
            covered.identity = about.map(|about| (about.ino(), about.created().ok()));
        }
    }

    /// The kernel refuses to rename a mount point of any view of a folder. So each writable
    /// tree is bound a second time, beneath a folder that nobody may enter, and mounted on there.
    fn pin(
        &self,
        paths: &BTreeSet<&Path>,
        binds: &mut Binds,
        scratch: &Scratch,
    ) -> Result<Vec<PathBuf>> {
        let closed = Path::new(HANDS_FOLDER).join("pins");
        let mut twins = BTreeMap::new();
        for &path in paths {
            let Some((top, Reach::Writable)) = binds.around(path).filter(|(top, _)| *top != path)
            else {
                continue;
            };
            let (Some(tree), Some(host)) = (self.trees.host_of(top), self.trees.host_of(path))
            else {
                continue;
            };
            let count = twins.len();
            let twin = closed.join(twins.entry(top).or_insert(count).to_string());
            binds.add(&tree, &twin, Reach::Unreachable);
            binds.add(&host, twin.join(path.strip_prefix(top)?), Reach::Unreachable);
        }
        let points: Vec<PathBuf> =
            twins.values().map(|number| format!("pins/{number}").into()).collect();
        if !points.is_empty() {
            points.iter().try_for_each(|point| scratch.folder(point, 0o700).map(drop))?;
            binds.add(&scratch.folder("pins", 0)?, closed, Reach::Hidden);
        }
        Ok(points)
    }
}

impl Covered {
    /// What does not exist needs no cover, and a file that was never masked needs no lift.
    fn differs_from(&self, wanted: &Self) -> bool {
        let is_needed = |covered: &Self| covered.mask.is_some();
        wanted.identity.is_some() && (is_needed(self) || is_needed(wanted)) && self != wanted
    }
}

fn decoy(
    scratch: &Scratch,
    number: usize,
    size: u64,
    mtime: i64,
    executable: bool,
) -> Result<PathBuf> {
    let path = scratch.file(format!("decoy-{number}"), b"", 0o600)?;
    hotcell_fs::make_decoy(&File::options().write(true).open(&path)?, size, mtime, executable)?;
    Ok(path)
}
