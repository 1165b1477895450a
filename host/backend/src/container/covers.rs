//! Shields as the engine's mounts. They are fixed once the container runs, so
//! this also tells when they no longer fit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};
use hotcell_protocol::message::{Cover, HANDS_FOLDER, Reach, Shields};
use hotcell_text::escaped_path;

use super::binds::Binds;
use super::scratch::Scratch;
use crate::Renewal;

/// The file that a cover sits on. Inode numbers come back quickly, so its birth counts too.
type Identity = (u64, Option<SystemTime>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Covered {
    mask: Option<Cover>,
    read_only: bool,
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
        covers.take(shields);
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
            if about.is_symlink() {
                if reach == Reach::Writable {
                    bail!(
                        "{} is a private or protected symlink, which a container cannot hold in place\n\
                         Replace it with the file itself, or use the native backend.",
                        escaped_path(&host)
                    );
                }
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
                Some(_) => binds.add(&file_mask, path, Reach::Hidden),
                None if reach != Reach::Writable => {}
                None if covered.read_only => binds.add(&host, path, Reach::ReadOnly),
                None => drop(pinned.insert(path.as_path())),
            }
            pinned.extend(path.ancestors().skip(1));
        }
        covers.points = covers.pin(&pinned, binds, scratch)?;
        Ok(covers)
    }

    /// Takes what the guard asks for now.
    pub fn renew(&mut self, shields: &Shields) -> Renewal {
        self.take(shields);
        self.wanted.retain(|path, wanted| {
            self.launched.get(path).cloned().unwrap_or_default().differs_from(wanted)
        });
        // The kernel drops a cover when the host replaces its file. And a protected file that is
        // new to us is the person's, so the guard would let running work's changes to it stand.
        let dropped = |path: &&PathBuf| match self.launched.get(*path) {
            Some(old) if old.identity != self.wanted[*path].identity => true,
            old => self.wanted[*path].read_only && !old.is_some_and(|old| old.read_only),
        };
        let why = |path: &Path| {
            format!(
                "a container's mounts cannot change, and the cover on {} must",
                escaped_path(path)
            )
        };
        match (self.wanted.keys().find(dropped), self.wanted.keys().next()) {
            (Some(path), _) => Renewal::EndNow(why(path)),
            (None, Some(path)) => Renewal::EndBeforeNextCall(why(path)),
            (None, None) => Renewal::Current,
        }
    }

    fn take(&mut self, shields: &Shields) {
        let lifts = shields.lift.iter().map(|path| (path.as_path(), None));
        for (path, cover) in lifts
            .chain(shields.raise.iter().map(|shield| (shield.path.as_path(), Some(&shield.cover))))
        {
            let before = self.launched.get(path).cloned().unwrap_or_default();
            let covered = self.wanted.entry(path.to_owned()).or_insert(before);
            match cover {
                None => covered.mask = None,
                Some(Cover::ReadOnly) => covered.read_only = true,
                Some(Cover::Pin) => {}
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

    /// The host's files that are mounted read-only.
    pub fn protected_files(&self) -> impl Iterator<Item = PathBuf> {
        let protected = self.launched.iter().filter(|(_, covered)| covered.read_only);
        protected.filter_map(|(path, _)| self.trees.host_of(path)).filter(|host| host.is_file())
    }
}

impl Covered {
    /// What does not exist needs no cover, and a file that was never masked needs no lift.
    fn differs_from(&self, wanted: &Self) -> bool {
        let is_needed = |covered: &Self| covered.mask.is_some() || covered.read_only;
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
