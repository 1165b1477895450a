//! What the kernel says about a file.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags, StatxTimestamp};

use crate::{forced, open};

/// Seconds since 1970, and nanoseconds within the second.
pub type Time = (i64, u32);

/// Tells one file from another, whatever their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The number of the file system's device, which may differ after a restart.
    pub device: u64,
    /// The inode's number, which a new file may get as soon as this one is deleted.
    pub inode: u64,
    /// When the file was made, if its file system records that. It tells such files apart.
    pub born: Option<Time>,
}

/// The metadata of a file at one moment. If two are equal, the file did not change between them,
/// unless it did so within one tick of the kernel's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    /// Whether it is a regular file, a folder, a symlink or something else.
    pub kind: FileType,
    /// Which file it is.
    pub identity: Identity,
    /// The permission bits, with the set-id and sticky bits.
    pub mode: u32,
    /// The id of the user who owns the file.
    pub owner: u32,
    /// The id of the file's group.
    pub group: u32,
    /// How many names the file has.
    pub links: u32,
    /// The length of the content in bytes.
    pub size: u64,
    /// The mtime, which the file's owner can set at will.
    pub modified: Time,
    /// The ctime, which every change moves and no program can set.
    pub changed: Time,
}

impl Stat {
    /// Examines an open file. A descriptor opened with `O_PATH` will do.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, OsStr::new(""))
    }

    /// Examines `name` in `folder`, and not what it leads to if it is a symlink.
    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat = rustix::fs::statx(folder, name, flags, wanted)?;
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            identity: Identity {
                device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
                born: has_birth.then_some(time(stat.stx_btime)),
            },
            mode: u32::from(stat.stx_mode) & 0o7777,
            owner: stat.stx_uid,
            group: stat.stx_gid,
            links: stat.stx_nlink,
            size: stat.stx_size,
            modified: time(stat.stx_mtime),
            changed: time(stat.stx_ctime),
        })
    }

    /// Whether this is a regular file with hard links, through which it can change unseen.
    pub fn has_other_names(&self) -> bool {
        self.kind.is_file() && self.links > 1
    }
}

/// Examines an absolute path, past any mode that the user could change. It gives `None` if nothing
/// is there, or if the way there leads through a symlink.
pub fn stat(path: &Path) -> Option<Stat> {
    forced(path, || open(path, OFlags::PATH)).and_then(Stat::of).ok()
}

/// Whether [`stat`] finds anything at `path`. A dangling symlink counts.
pub fn exists(path: &Path) -> bool {
    stat(path).is_some()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn a_symlink_is_examined_itself_and_hides_what_lies_behind_it() {
        let scratch = Scratch::with(&["real/file"]);
        scratch.link("link", "real");
        assert_eq!(stat(&scratch.at("real/file")).unwrap().size, 9);
        assert!(stat(&scratch.at("link")).unwrap().kind.is_symlink());
        assert!(Stat::at(&scratch.root, "link".as_ref()).unwrap().kind.is_symlink());
        assert!(!exists(&scratch.at("link/file")));
    }

    #[test]
    fn a_file_keeps_its_identity_under_another_name() {
        let scratch = Scratch::with(&["one", "other"]);
        fs::hard_link(scratch.at("one"), scratch.at("same")).unwrap();
        let [one, same, other] = ["one", "same", "other"].map(|it| stat(&scratch.at(it)).unwrap());
        assert_eq!(one.identity, same.identity);
        assert_ne!(one.identity, other.identity);
        assert!(one.has_other_names() && !other.has_other_names());
    }
}
