//! The workspace by descriptor. Work may swap any name in it at any moment.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hotcell_fs::handle_path;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

const SECOND: i64 = 1_000_000_000;

/// While a file's stamp stays the same, so does its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// Both in nanoseconds.
    pub mtime: i64,
    pub ctime: i64,
}

/// An inode's number and birth, which is 0 where the filesystem records none.
pub type Identity = (u64, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: FileType,
    pub mode: u32,
    pub links: u32,
    pub owner: (u32, u32),
    pub identity: Identity,
    pub stamp: Stamp,
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, OsStr::new(""))
    }

    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let stat = fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: fs::StatxTimestamp| {
            time.tv_sec.saturating_mul(SECOND).saturating_add(time.tv_nsec.into())
        };
        let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        let (mtime, ctime) = (time(stat.stx_mtime), time(stat.stx_ctime));
        Ok(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: u32::from(stat.stx_mode) & 0o7777,
            links: stat.stx_nlink,
            owner: (stat.stx_uid, stat.stx_gid),
            identity: (stat.stx_ino, if has_birth { time(stat.stx_btime) } else { 0 }),
            stamp: Stamp { inode: stat.stx_ino, size: stat.stx_size, mtime, ctime },
        })
    }
}

impl Stamp {
    /// Whether a write from now on could leave this stamp, because the clock has not moved on.
    /// Some filesystems count only every other second.
    pub fn is_racy(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let margin = if self.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
        self.ctime.saturating_add(margin) >= now.tv_sec * SECOND + now.tv_nsec
    }
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Follows no symlink. A relative `path` cannot lead out of `from`.
pub fn open(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let beneath = if path.is_absolute() { ResolveFlags::empty() } else { ResolveFlags::BENEATH };
    let resolve = ResolveFlags::NO_SYMLINKS | beneath;
    Ok(fs::openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

/// It may turn out to be no regular file. A mode that keeps its owner out is lifted for a moment.
pub fn open_file(from: impl AsFd, path: &Path) -> io::Result<File> {
    // Without NONBLOCK, a FIFO or a lease on the file would make us wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match open(&from, path, flags) {
        Err(error) if is_refusal(&error) => {
            let (handle, mut unlocked) = (open(from, path, OFlags::PATH)?, Unlocked::default());
            unlocked.grant(&handle, 0o400)?;
            Ok(fs::open(handle_path(&handle), flags, Mode::empty())?.into())
        }
        other => Ok(other?.into()),
    }
}

pub fn names_in(folder: &OwnedFd) -> io::Result<Vec<OsString>> {
    let listing = open(folder, Path::new("."), OFlags::RDONLY | OFlags::DIRECTORY)?;
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let (mut entries, mut names) = (RawDir::new(listing, &mut buffer), Vec::new());
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    Ok(names)
}

pub fn set_mode(handle: &OwnedFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(handle_path(handle), Mode::from_raw_mode(mode))?)
}

/// The user's files whose modes were widened, each with its old mode and the one that it has for
/// now. Dropping this puts the old ones back.
#[derive(Default)]
pub struct Unlocked(Vec<(OwnedFd, u32, u32)>);

impl Unlocked {
    /// A handle on a folder, in which its owner has `rights` for now.
    pub fn folder(&mut self, from: impl AsFd, path: &Path, rights: u32) -> io::Result<OwnedFd> {
        let handle = open(from, path, OFlags::PATH | OFlags::DIRECTORY)?;
        self.grant(&handle, rights)?;
        Ok(handle)
    }

    fn grant(&mut self, handle: &OwnedFd, rights: u32) -> io::Result<()> {
        let Stat { mode, owner: (owner, _), .. } = Stat::of(handle)?;
        if mode & rights != rights && owner != 0 && owner == rustix::process::geteuid().as_raw() {
            let second = handle.try_clone()?;
            set_mode(handle, mode | rights)?;
            self.0.push((second, mode, mode | rights));
        }
        Ok(())
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (handle, old, wider) in self.0.iter().rev() {
            // Work may have set a mode of its own meanwhile.
            if Stat::of(handle).is_ok_and(|now| now.mode == *wider) {
                let _ = set_mode(handle, *old);
            }
        }
    }
}
