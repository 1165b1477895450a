//! Which workspace a state folder belongs to, and whether that workspace is still there.
//!
//! The folder's name has only a hash of the path. So each launch leaves the path in it, with the
//! disk that the workspace is on: a path is also missing while its disk is not mounted.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FsWord, StatxAttributes, StatxFlags};

use super::{Places, write_private_file};

const TMPFS: FsWord = 0x0102_1994;
const OVERLAYFS: FsWord = 0x794c_7630;

/// Where the workspace of a state folder was last seen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The workspace's path.
    pub workspace: PathBuf,
    disk: Option<Disk>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Disk {
    mount_point: PathBuf,
    id: u64,
}

/// What is at a workspace's path now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// Something has that name.
    There,
    /// Nothing has, on the disk where the workspace was.
    Gone,
    /// The path cannot be looked at, or its disk may not be mounted.
    OutOfSight,
}

impl Origin {
    /// The file in a state folder that holds the workspace's path, its disk's mount point and that
    /// disk's id, each ended by a NUL. The last two are empty if they are not known.
    pub const FILE: &str = "origin-v1";

    /// Leaves the origin of the workspace of `places` in its state folder. If that fails, the state
    /// is only kept for longer.
    pub fn note(places: &Places) -> Self {
        let workspace = places.workspace.clone();
        let origin = Self { disk: Disk::of(&workspace), workspace };
        let (file, bytes) = (places.workspace_state().join(Self::FILE), origin.to_bytes());
        if !fs::read(&file).is_ok_and(|stored| stored == bytes) {
            let _ = write_private_file(&file, &bytes);
        }
        origin
    }

    /// Reads the origin in the folder `state`, unless it has none or a damaged one.
    pub fn read(places: &Places, state: &Path) -> Option<Self> {
        let origin = Self::from_bytes(&fs::read(state.join(Self::FILE)).ok()?)?;
        (places.at(&origin.workspace).workspace_state() == state).then_some(origin)
    }

    /// Looks for the workspace.
    pub fn presence(&self, places: &Places) -> Presence {
        for path in self.workspace.ancestors() {
            return match path.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Ok(_) if path == self.workspace => Presence::There,
                Ok(about) if about.is_dir() && self.is_on_disk_of(path, places) => Presence::Gone,
                _ => Presence::OutOfSight,
            };
        }
        Presence::OutOfSight
    }

    /// Whether the workspace was on the disk of `nearest`, the last folder that is left of its path.
    fn is_on_disk_of(&self, nearest: &Path, places: &Places) -> bool {
        if self.disk.is_some() {
            return self.disk == Disk::of(nearest);
        }
        // An idle mount point is an empty folder, or is removed from a folder of the system's.
        let is_own = nearest.starts_with(&places.home) || nearest.starts_with("/tmp");
        is_own && fs::read_dir(nearest).is_ok_and(|mut names| names.next().is_some())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let point = self.disk.as_ref().map(|disk| disk.mount_point.as_os_str()).unwrap_or_default();
        let id = self.disk.as_ref().map(|disk| format!("{:x}", disk.id)).unwrap_or_default();
        [self.workspace.as_os_str().as_bytes(), point.as_bytes(), id.as_bytes(), b""].join(&0)
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let fields: Vec<_> = bytes.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
        let [workspace, point, id, _] = fields[..] else { return None };
        let disk = match point.is_empty() {
            true => None,
            false => {
                let id = u64::from_str_radix(id.to_str()?, 16).ok()?;
                Some(Disk { mount_point: point.into(), id })
            }
        };
        Some(Self { workspace: workspace.into(), disk })
    }
}

impl Disk {
    /// The mount that `folder` is on, if `folder` exists.
    fn of(folder: &Path) -> Option<Self> {
        for path in folder.ancestors() {
            let about = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty()).ok()?;
            if about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) || path == "/" {
                // These get a new id at each mount.
                let id = match rustix::fs::statfs(path).ok()?.f_type {
                    TMPFS | OVERLAYFS => 0,
                    _ => rustix::fs::statvfs(path).ok()?.f_fsid,
                };
                return Some(Self { mount_point: path.to_owned(), id });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens() {
        let disk = Some(Disk { mount_point: "/mnt".into(), id: 0x1f });
        for (bytes, disk) in
            [(&b"/mnt/caf\xe9\0/mnt\x001f\0"[..], disk), (b"/mnt/caf\xe9\0\0\0", None)]
        {
            let origin = Origin { workspace: OsStr::from_bytes(b"/mnt/caf\xe9").into(), disk };
            assert_eq!(origin.to_bytes(), bytes);
            assert_eq!(Origin::from_bytes(bytes), Some(origin));
        }
        assert_eq!(Origin::from_bytes(b"/mnt/cut\0/m"), None);
    }

    #[test]
    fn a_workspace_is_gone_only_from_the_disk_that_it_was_on() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let places = Places { home: home.clone(), ..Places::find(Some(&home)).unwrap() };
        fs::create_dir(home.join("empty")).unwrap();
        std::os::unix::fs::symlink("nowhere", home.join("link")).unwrap();
        let presence = |path: &str, disk: &Option<Disk>| {
            Origin { workspace: home.join(path), disk: disk.clone() }.presence(&places)
        };
        let same = Disk::of(&home);
        assert_eq!(presence("link", &same), Presence::There);
        assert_eq!(presence("empty/a/b", &same), Presence::Gone);
        assert_eq!(presence("link/a", &same), Presence::OutOfSight);
        let unmounted = Some(Disk { mount_point: home.join("empty"), id: 1 });
        assert_eq!(presence("empty/a", &unmounted), Presence::OutOfSight);
        let exchanged = same.map(|disk| Disk { id: !disk.id, ..disk });
        assert_eq!(presence("a", &exchanged), Presence::OutOfSight);
        assert_eq!(presence("a", &None), Presence::Gone);
        assert_eq!(presence("empty/a", &None), Presence::OutOfSight);
    }
}
