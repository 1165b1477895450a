//! A draft records what some paths hold, and what they are to hold once it is committed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Change, ChangeKind};
use rustix::fs::{
    AtFlags, FileType, FlockOperation, OFlags, Stat, flock, fstat, readlinkat, statat,
};
use rustix::io::Errno;

use crate::files::cause::{Cause, Failure};
use crate::files::locate::{Goal, Place, locate_without};
use crate::files::read;

/// The most that is read of one file, and of all that one call changes.
pub const MAX_FILE: u64 = 32 << 20;
const MAX_TOTAL: u64 = 256 << 20;

pub type SlotId = usize;

#[derive(Default)]
pub struct Draft {
    pub(super) slots: Vec<Slot>,
    by_path: HashMap<PathBuf, SlotId>,
    /// Device and inode. A second name of one file must not wait for our own lock.
    locked: HashSet<(u64, u64)>,
    bytes_read: u64,
    /// Folders that the change leaves empty are removed, if they lie beneath this one.
    pub prune_beneath: Option<PathBuf>,
}

/// One real path.
pub(super) struct Slot {
    pub place: Place,
    pub found: Found,
    pub planned: Option<Node>,
    /// The plan depends on what the file held.
    pub was_read: bool,
}

pub(super) enum Found {
    Nothing,
    Folder,
    Link(Vec<u8>),
    File(Rc<File>, Stat),
}

/// A file or a symlink that is to be.
#[derive(Clone, Default)]
pub struct Node {
    /// Where it was found, unless it is new. It keeps that file's identity and attributes.
    pub origin: Option<SlotId>,
    /// Absent while it is the origin's.
    pub content: Option<Vec<u8>>,
    pub is_link: bool,
    /// Absent while it is the origin's.
    pub executable: Option<bool>,
}

impl Draft {
    /// Finds and locks what is at `path`, as the draft so far would leave it.
    pub fn open(&mut self, path: &Path, goal: Goal, access: OFlags) -> Result<SlotId, Failure> {
        let gone = |real: &Path| self.by_path.get(real).is_some_and(|&id| self.is_vacated(id));
        let place = locate_without(path, goal, &gone)?;
        if let Some(&id) = self.by_path.get(&place.path) {
            return Ok(id);
        }
        let found = self.find(&place, goal, access).map_err(|cause| (place.path.clone(), cause))?;
        let id = self.slots.len();
        let is_link = matches!(found, Found::Link(_));
        let planned = (is_link || matches!(found, Found::File(..))).then(|| Node {
            origin: Some(id),
            is_link,
            ..Node::default()
        });
        self.by_path.insert(place.path.clone(), id);
        self.slots.push(Slot { place, found, planned, was_read: false });
        Ok(id)
    }

    fn find(&mut self, place: &Place, goal: Goal, access: OFlags) -> Result<Found, Cause> {
        if !place.missing.is_empty() {
            return Ok(Found::Nothing);
        }
        let kind = match statat(&place.folder, &place.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            named => FileType::from_raw_mode(named?.st_mode),
        };
        match kind {
            FileType::RegularFile => {}
            _ if goal != Goal::Name => return Err(Cause::Contended),
            FileType::Directory => return Ok(Found::Folder),
            _ => {
                return Ok(Found::Link(
                    readlinkat(&place.folder, &place.name, Vec::new())?.into_bytes(),
                ));
            }
        }
        let file = place.open(access)?;
        let stat = fstat(&file)?;
        // Any other error means that this file system has no locks.
        if self.locked.insert((stat.st_dev, stat.st_ino))
            && flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
        {
            return Err(Cause::Contended);
        }
        require_named(place, &file)?;
        let stat = fstat(&file)?;
        Ok(Found::File(Rc::new(file), stat))
    }

    pub fn path(&self, id: SlotId) -> &Path {
        &self.slots[id].place.path
    }

    pub fn blame(&self, id: SlotId, cause: impl Into<Cause>) -> Failure {
        (self.path(id).to_owned(), cause.into())
    }

    pub fn holds(&self, id: SlotId) -> bool {
        self.slots[id].planned.is_some()
    }

    /// Takes away what is to be at a path.
    pub fn take(&mut self, id: SlotId) -> Result<Node, Failure> {
        self.slots[id].planned.take().ok_or_else(|| match self.slots[id].found {
            Found::Folder => self.blame(id, Cause::NotAFile("a folder")),
            _ => self.blame(id, Errno::NOENT),
        })
    }

    pub fn put(&mut self, id: SlotId, node: Node) {
        self.slots[id].planned = Some(node);
    }

    /// Whether a file was found here that is now to be nowhere.
    pub fn is_deleted_file(&self, id: SlotId) -> bool {
        matches!(self.slots[id].found, Found::File(..))
            && self.slots.iter().all(|slot| slot.origin() != Some(id))
    }

    /// Whether what was found here does not stay.
    pub(super) fn is_vacated(&self, id: SlotId) -> bool {
        let slot = &self.slots[id];
        matches!(slot.found, Found::File(..) | Found::Link(_)) && slot.origin() != Some(id)
    }

    pub fn content(&mut self, node: &Node) -> Result<Vec<u8>, Failure> {
        let (None, Some(id)) = (&node.content, node.origin) else {
            return Ok(node.content.clone().unwrap_or_default());
        };
        let content =
            self.slots[id].found.content(MAX_FILE).map_err(|cause| self.blame(id, cause))?;
        self.slots[id].was_read = true;
        self.bytes_read += content.len() as u64;
        if self.bytes_read > MAX_TOTAL {
            let why = format!("the files together exceed {} MiB; split the patch", MAX_TOTAL >> 20);
            return Err(self.blame(id, Cause::Unfit(why)));
        }
        Ok(content)
    }

    /// A new file like `node`.
    pub fn copy(&mut self, node: &Node) -> Result<Node, Failure> {
        let inherited = node.origin.and_then(|id| match &self.slots[id].found {
            Found::File(_, stat) => Some(stat.st_mode & 0o100 != 0),
            _ => None,
        });
        let executable = node.executable.or(inherited);
        Ok(Node {
            origin: None,
            content: Some(self.content(node)?),
            is_link: node.is_link,
            executable,
        })
    }

    pub(super) fn changes(&self) -> Vec<Change> {
        let surviving: HashSet<_> = self.slots.iter().filter_map(Slot::origin).collect();
        let change = |(id, slot): (SlotId, &Slot)| {
            let path = WirePath::new(&slot.place.path);
            let Some(node) = &slot.planned else {
                let deleted = self.is_vacated(id) && !surviving.contains(&id);
                return deleted.then_some(Change { path, kind: ChangeKind::Deleted });
            };
            let kind = match node.origin {
                Some(from) if from != id => {
                    ChangeKind::Moved { from: WirePath::new(self.path(from)) }
                }
                Some(_) if node.content.is_none() && node.executable.is_none() => return None,
                None if !self.is_vacated(id) => ChangeKind::Added,
                _ => ChangeKind::Updated,
            };
            Some(Change { path, kind })
        };
        self.slots.iter().enumerate().filter_map(change).collect()
    }
}

impl Slot {
    pub fn origin(&self) -> Option<SlotId> {
        self.planned.as_ref()?.origin
    }

    /// Commands and editors take no lock, so what they did meanwhile has to be noticed.
    pub fn require_unchanged(&self) -> Result<(), Cause> {
        let Found::File(file, then) = &self.found else { return Ok(()) };
        require_named(&self.place, file)?;
        let stamp = |stat: &Stat| (stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        if self.was_read && stamp(then) != stamp(&fstat(file)?) {
            return Err(Cause::Contended);
        }
        Ok(())
    }
}

impl Found {
    pub fn content(&self, limit: u64) -> Result<Vec<u8>, Cause> {
        match self {
            Self::File(file, _) => read::whole(file, limit),
            Self::Link(target) => Ok(target.clone()),
            Self::Nothing | Self::Folder => Err(Errno::NOENT.into()),
        }
    }
}

/// A lock is worth nothing on a file that its last holder replaced.
fn require_named(place: &Place, file: &File) -> Result<(), Cause> {
    let held = fstat(file)?;
    match statat(&place.folder, &place.name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(named) if (named.st_dev, named.st_ino) == (held.st_dev, held.st_ino) => Ok(()),
        _ => Err(Cause::Contended),
    }
}
