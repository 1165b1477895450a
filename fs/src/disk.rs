//! Looking at files that a cell may be changing: no symlink is followed unasked, no FIFO is
//! opened, and no mode that the user could change keeps us out.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

/// Tells one file from another, whatever their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    /// Inode numbers are reused at once. Not every filesystem records a birth.
    pub born: Option<(i64, u32)>,
}

/// What `stat` said. Two equal looks mean that the file did not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: FileType,
    pub identity: Identity,
    pub mode: u32,
    pub owner: u32,
    pub links: u32,
    pub size: u64,
    pub changed: (i64, u32),
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, OsStr::new(""))
    }

    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat = rustix::fs::statx(folder, name, flags, wanted)?;
        let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Self {
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            identity: Identity {
                device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
                born: has_birth.then_some((stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)),
            },
            mode: u32::from(stat.stx_mode) & 0o7777,
            owner: stat.stx_uid,
            links: stat.stx_nlink,
            size: stat.stx_size,
            changed: (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
        })
    }

    pub fn has_other_names(&self) -> bool {
        self.kind.is_file() && self.links > 1
    }
}

/// Opens an absolute path that has no symlink in it. With `PATH`, it may end in one.
pub fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// None if nothing is there, or if the way there leads through a symlink.
pub fn stat(path: &Path) -> Option<Stat> {
    forced(path, || open(path, OFlags::PATH)).and_then(Stat::of).ok()
}

pub fn exists(path: &Path) -> bool {
    stat(path).is_some()
}

/// The content of a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = forced(path, || reopen(open(path, OFlags::PATH)?))?;
    let size = file.metadata()?.len();
    let mut content = Vec::new();
    if size <= limit {
        content.reserve(size as usize + 1);
        file.take(limit + 1).read_to_end(&mut content)?;
    }
    if size.max(content.len() as u64) > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

/// Opens for reading what `handle` names, if that is a regular file.
pub fn reopen(handle: OwnedFd) -> io::Result<File> {
    if !Stat::of(&handle)?.kind.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, whoever holds a lease on the file could make us wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(handle_path(&handle), flags, Mode::empty())?.into())
}

/// Runs `operation`, which concerns `path`. If a mode refuses it, gives the owner's rights back
/// to `path` and the folders above it, tries again, and restores their modes.
pub fn forced<T>(path: &Path, operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let is_refused = |result: &io::Result<T>| {
        result.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::ACCESS))
    };
    let mut result = operation();
    let mut relocked = false;
    for _ in 0..MOST_UNLOCKINGS {
        if !is_refused(&result) {
            return result;
        }
        let unlocked = Unlocked::down_to(path);
        result = operation();
        // Work can set no mode on this way, so another try would end the same.
        if unlocked.0.is_empty() {
            break;
        }
        relocked |= unlocked.was_undone();
    }
    if relocked && is_refused(&result) {
        LOCKOUTS.fetch_add(1, Ordering::Relaxed);
    }
    result
}

/// Work may set a mode just as we do. That it does so every time is no accident.
const MOST_UNLOCKINGS: usize = 16;

static LOCKOUTS: AtomicU64 = AtomicU64::new(0);

/// How often `forced` has lost to a program that kept taking the rights away. To most callers that
/// looks as if nothing were there, so no conclusion holds during which this number rose.
pub fn lockouts() -> u64 {
    LOCKOUTS.load(Ordering::Relaxed)
}

/// The user's files on a way, each with its old mode and the one that it has for now.
struct Unlocked(Vec<(OwnedFd, u32, u32)>);

impl Unlocked {
    fn down_to(path: &Path) -> Self {
        let user = rustix::process::geteuid().as_raw();
        let mut unlocked = Vec::new();
        let steps: Vec<_> = path.ancestors().enumerate().collect();
        for (height, step) in steps.into_iter().rev() {
            let Ok(handle) = open(step, OFlags::PATH) else { break };
            let Ok(stat) = Stat::of(&handle) else { break };
            let needed = match stat.kind {
                FileType::Directory if height <= 1 => 0o700,
                FileType::Directory => 0o100,
                FileType::RegularFile => 0o400,
                _ => 0,
            };
            let wider = stat.mode | needed;
            if stat.owner == user && (wider == stat.mode || set_mode(&handle, wider).is_ok()) {
                unlocked.push((handle, stat.mode, wider));
            }
        }
        Self(unlocked)
    }

    fn was_undone(&self) -> bool {
        self.0.iter().any(|(handle, _, wider)| Stat::of(handle).is_ok_and(|now| now.mode != *wider))
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (handle, old, wider) in &self.0 {
            // Work may have set a mode of its own meanwhile.
            if old != wider && Stat::of(handle).is_ok_and(|stat| stat.mode == *wider) {
                let _ = set_mode(handle, *old);
            }
        }
    }
}

pub fn set_mode(handle: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::chmod(handle_path(handle), Mode::from_raw_mode(mode))?)
}

/// Where a path leads on the host, and through what.
#[derive(Debug, Default)]
pub struct Trace {
    /// It has no symlink in it, and need not exist.
    pub end: PathBuf,
    pub links: Vec<PathBuf>,
    /// Symlinks that were taken for plain names.
    pub doomed: Vec<PathBuf>,
    /// Folders that were entered and left again by `..`.
    pub detours: Vec<PathBuf>,
}

/// As many symlinks as the kernel follows.
const MOST_LINKS: usize = 40;

pub fn trace(path: &Path) -> Trace {
    trace_without(path, &|_| false)
}

/// Where `path` will lead once the symlinks that are `doomed` are gone.
pub fn trace_without(path: &Path, doomed: &dyn Fn(&Path) -> bool) -> Trace {
    let plain = !path.components().any(|part| part == Component::ParentDir)
        && match open(path, OFlags::PATH).and_then(Stat::of) {
            Ok(stat) => !stat.kind.is_symlink(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
    let mut trace = Trace::default();
    if plain {
        trace.end = path.components().collect();
    } else {
        trace.follow(path, doomed);
    }
    trace
}

impl Trace {
    fn follow(&mut self, path: &Path, doomed: &dyn Fn(&Path) -> bool) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.detours.push(self.end.clone());
                    self.end.pop();
                }
                _ => {
                    self.end.push(part);
                    if self.links.len() < MOST_LINKS
                        && self.doomed.iter().all(|link| !self.end.starts_with(link))
                        && let Ok(target) = forced(&self.end, || fs::read_link(&self.end))
                    {
                        if doomed(&self.end) {
                            self.doomed.push(self.end.clone());
                            continue;
                        }
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.follow(&target, doomed);
                    }
                }
            }
        }
    }
}

/// The keys of `map` that are `path` or lie beneath it.
pub fn beneath<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    path: &'a Path,
) -> impl Iterator<Item = &'a PathBuf> {
    use std::ops::Bound::{Included, Unbounded};
    let from_there = map.range::<Path, _>((Included(path), Unbounded));
    from_there.map(|(key, _)| key).take_while(move |key| key.starts_with(path))
}

/// Takes `path` and what lies beneath it out of `map`, and returns those keys.
pub fn remove_beneath<T>(map: &mut BTreeMap<PathBuf, T>, path: &Path) -> Vec<PathBuf> {
    let gone: Vec<_> = beneath(map, path).cloned().collect();
    for key in &gone {
        map.remove(key);
    }
    gone
}

/// A name for an open file, for the calls that take no descriptor.
pub fn handle_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Sixteen hexadecimal digits that nobody can guess.
pub fn random_name() -> io::Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}
