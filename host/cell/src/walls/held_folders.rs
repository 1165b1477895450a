//! Whether the folders that a cell stands on are still at their paths.
//!
//! A mount follows its folder, while the guard and the checkpoints go by paths. Once the two part,
//! the guard looks where the cell is not, so the cell must end.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{Places, resolved};
use hotcell_policy::Policy;
use hotcell_text::escaped_path;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::{OFlags, fstat};

/// The folders of one cell. Its walls ask before each look of the guard.
#[derive(Default)]
pub struct HeldFolders(Vec<Folder>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Workspace,
    /// A granted folder, a writable mount, or a git folder outside the workspace.
    Mount,
    /// The cell's home, or its workflow state.
    State,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Workspace, Self::Mount, Self::State];
}

struct Folder {
    path: PathBuf,
    role: Role,
    /// While it is open, no other folder gets the inode.
    handle: OwnedFd,
    identity: (u64, u64),
}

impl HeldFolders {
    /// Comes before anything is mounted, so that a swap during the launch shows too.
    pub fn of(places: &Places, policy: &Policy) -> Result<Self> {
        let workspace = Folder::open(&places.workspace, Role::Workspace).with_context(|| {
            format!("cannot use the workspace {}", escaped_path(&places.workspace))
        })?;
        let mut folders = Self(vec![workspace]);
        let writable = policy.mounts.iter().filter(|mount| mount.mode == hotcell_policy::Mode::Rw);
        for path in writable.map(|mount| &mount.host).chain(&policy.granted) {
            folders.add(path, Role::Mount);
        }
        Ok(folders)
    }

    /// A file is passed over, since editors save by replacing it.
    pub fn add(&mut self, path: &Path, role: Role) {
        if self.0.iter().all(|folder| folder.path != path) {
            self.0.extend(Folder::open(&resolved(path), role));
        }
    }

    /// Makes the guard's `watcher` readable when a folder that the guard looks after is moved, or
    /// one above it. The guard passes over such events. An inotify instance of our own would take
    /// milliseconds to close. Without a watch, the move is found at the guard's next look.
    pub fn wake(&self, watcher: BorrowedFd<'_>) {
        let guarded = self.0.iter().filter(|folder| folder.role != Role::State);
        for path in guarded.flat_map(|folder| folder.path.ancestors()) {
            let _ = inotify::add_watch(watcher, path, WatchFlags::MOVE_SELF | WatchFlags::MASK_ADD);
        }
    }

    /// What became of the first folder in one of these `roles` that has left its path.
    pub fn lost(&self, roles: &[Role]) -> Option<String> {
        self.0.iter().filter(|folder| roles.contains(&folder.role)).find_map(Folder::fate)
    }

    pub fn has_lost(&self, path: &Path) -> bool {
        self.0.iter().any(|folder| folder.path == path && folder.fate().is_some())
    }
}

impl Folder {
    /// It follows no symlink, as the guard does not.
    fn open(path: &Path, role: Role) -> io::Result<Self> {
        let handle = hotcell_fs::open(path, OFlags::PATH | OFlags::DIRECTORY)?;
        let about = fstat(&handle)?;
        Ok(Self { path: path.to_owned(), role, handle, identity: (about.st_dev, about.st_ino) })
    }

    fn fate(&self) -> Option<String> {
        let is_replaced = match Self::open(&self.path, self.role) {
            Ok(now) if now.identity != self.identity => true,
            Err(error) if hotcell_fs::is_absence(&error) => false,
            // A lack of descriptors, say, tells nothing of the folder.
            _ => return None,
        };
        let is_deleted = fstat(&self.handle).is_ok_and(|about| about.st_nlink == 0);
        let fate = match (is_deleted, is_replaced) {
            // Nothing can appear in a deleted folder, and the cell can work without this one.
            (true, false) if self.role == Role::Mount => return None,
            (true, false) => "was deleted",
            (true, true) => "was deleted and made anew",
            (false, _) => "was moved",
        };
        let what = match self.role {
            Role::Workspace => "the workspace",
            Role::Mount => "the mounted folder",
            Role::State => "hotcell's state folder",
        };
        Some(format!("{what} {} {fate}", escaped_path(&self.path)))
    }
}
