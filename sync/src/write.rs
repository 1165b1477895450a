//! Changes a tree in two moves: a change is staged, and then it lands.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotcell_fs::{TemporaryName, open_folder};
use hotcell_protocol::message::{Miss, Node, NodeKind, Step};
use rustix::fs::{self, AtFlags, Mode, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;

use crate::node::{self, alike, is_folder};
use crate::scope::STAGED_PREFIX;
use crate::{Staged, Tree, failed};

/// A change that is staged whole, and waits for [`Tree::land`]. Dropping it takes it back.
pub struct Ready {
    path: PathBuf,
    over: Option<Node>,
    change: Change,
}

enum Change {
    Remove,
    Folder {
        mode: u32,
    },
    /// A symlink, or a file with its description from when it was whole.
    Put(TemporaryName<Arc<OwnedFd>>, Option<Node>),
}

impl Tree {
    /// Stages a step, and lands its change if it was the last.
    pub fn apply(&mut self, step: &Step) -> Result<Option<Node>, Miss> {
        self.stage(step)?.map_or(Ok(None), |ready| self.land(ready))
    }

    /// Takes in one step of a change, and gives `None` while its file needs more steps.
    pub fn stage(&mut self, step: &Step) -> Result<Option<Ready>, Miss> {
        let path = step.path.as_path();
        if !self.scope.holds(path) {
            return Err(Miss::Failed("it is not part of the copy".into()));
        }
        let change = match &step.to {
            None => Change::Remove,
            Some(to) => match &to.kind {
                NodeKind::Folder => Change::Folder { mode: node::folder_mode(to.mode) },
                NodeKind::Symlink(target) => {
                    let made = |folder| {
                        Ok(TemporaryName::symlink(folder, STAGED_PREFIX, target.as_path())?)
                    };
                    Change::Put(self.staging_folder(path).and_then(made).map_err(failed)?, None)
                }
                NodeKind::File => match self.stage_file(step, to).map_err(failed)? {
                    Some(change) => change,
                    None => return Ok(None),
                },
            },
        };
        Ok(Some(Ready { path: path.to_owned(), over: step.over.clone(), change }))
    }

    /// Makes a staged change, unless its path has changed since the change was planned. It returns
    /// what is at the path now.
    pub fn land(&mut self, ready: Ready) -> Result<Option<Node>, Miss> {
        let Ready { path, over, change } = ready;
        if !alike(node::node_beneath(&self.root, &path).map_err(failed)?.as_ref(), over.as_ref()) {
            return Err(self.changed(&path));
        }
        let now = match (&over, change) {
            (None, Change::Remove) => None,
            (_, change) => self.make(&path, over, change).map_err(failed)?,
        };
        self.snapshots.remove(&path);
        self.remember(&path, now.clone());
        Ok(now)
    }

    /// Whether `ready` is a file with the bytes of the one at `path`.
    pub fn has_bytes_of(&self, path: &Path, ready: &Ready) -> bool {
        let Change::Put(temporary, Some(node)) = &ready.change else { return false };
        let compare = || -> io::Result<bool> {
            let ours = node::open_file(&self.root, path)?;
            let (folder, name) = temporary.place();
            let theirs = node::open_file(folder, Path::new(name))?;
            let block = |file: &std::fs::File| {
                let mut bytes = Vec::new();
                file.take(1 << 16).read_to_end(&mut bytes).map(|_| bytes)
            };
            let mut same = ours.metadata()?.len() == node.size;
            while same {
                let next = block(&ours)?;
                same = next == block(&theirs)?;
                if next.is_empty() {
                    break;
                }
            }
            Ok(same)
        };
        compare().unwrap_or(false)
    }

    fn stage_file(&mut self, step: &Step, to: &Node) -> io::Result<Option<Change>> {
        let path = step.path.as_path();
        let staged = match self.partial.take() {
            _ if step.offset == 0 => Staged::new(self.staging_folder(path)?, STAGED_PREFIX, 0o600)?,
            Some((begun, staged)) if begun == path => staged,
            _ => return Err(io::Error::other("its start is missing")),
        };
        let mut file = staged.file();
        let end = step.offset.saturating_add(step.bytes.len() as u64);
        if file.metadata()?.len() != step.offset || end > to.size {
            return Err(io::Error::other("its parts do not fit together"));
        }
        file.write_all(&step.bytes)?;
        if end < to.size {
            self.partial = Some((path.to_owned(), staged));
            return Ok(None);
        }
        fs::fchmod(file, Mode::from(to.mode & 0o777))?;
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec {
                tv_sec: to.mtime.0,
                tv_nsec: to.mtime.1.min(999_999_999).into(),
            },
        };
        fs::futimens(file, &times)?;
        let node = node::node_of(file)?.map(|node| Node { ctime: None, ..node });
        Ok(Some(Change::Put(staged.close()?, node)))
    }

    fn make(&self, path: &Path, over: Option<Node>, change: Change) -> io::Result<Option<Node>> {
        let folder = self.parent(path)?;
        let name = path.file_name().unwrap_or_default();
        let over_folder = is_folder(over.as_ref());
        let remove = || {
            let flags = if over_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            fs::unlinkat(&folder, name, flags)
        };
        match change {
            Change::Remove => match remove() {
                Err(Errno::NOTEMPTY) => Ok(over),
                removed => Ok(removed.map(|()| None)?),
            },
            Change::Folder { mode } => {
                if over.is_some() && !over_folder {
                    remove()?;
                }
                let made = enter(&folder, name)?;
                // The group that a folder hands down is this machine's business.
                let kept = fs::fstat(&made)?.st_mode & Mode::SGID.bits();
                fs::fchmod(&made, Mode::from(mode | kept))?;
                node::node_of(made)
            }
            Change::Put(temporary, staged) => {
                if over_folder {
                    remove()?;
                } else if over.is_none()
                    && fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
                {
                    return Err(io::Error::other("something else is in its place"));
                }
                temporary.replace(&folder, name)?;
                // The rename moved its ctime. Any other difference is somebody's write, to be found later.
                let now = node::node_at(&folder, name)?;
                Ok(if staged.is_none() || alike(now.as_ref(), staged.as_ref()) {
                    now
                } else {
                    staged
                })
            }
        }
    }

    /// State lands all at once, so its changes wait together and share one descriptor. Elsewhere
    /// the file's own folder may be on another file system than the root.
    fn staging_folder(&self, path: &Path) -> io::Result<Arc<OwnedFd>> {
        if self.scope.is_state() { Ok(self.root.clone()) } else { self.parent(path).map(Arc::new) }
    }

    /// Opens the folder that holds `path`, and makes what is missing of it.
    fn parent(&self, path: &Path) -> io::Result<OwnedFd> {
        let parent = path.parent().unwrap_or(path);
        match open_folder(&self.root, parent) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                parent.iter().try_fold(self.root.try_clone()?, |folder, name| enter(&folder, name))
            }
            opened => opened,
        }
    }
}

fn enter(folder: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    match fs::mkdirat(folder, name, Mode::from(0o755)) {
        Ok(()) | Err(Errno::EXIST) => open_folder(folder, Path::new(name)),
        Err(cause) => Err(cause.into()),
    }
}
